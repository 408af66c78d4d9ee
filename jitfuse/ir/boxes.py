"""Writes an array with a box of new items as a concatenation."""

from __future__ import annotations

import itertools
import math
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Concatenate, Map, Node, Order, Reindex, Shape

_LEAST_REBUILT_SHARE = 0.6


def rebuilt(graph: Graph, old: Node, order: Order, region: Shape, mapping: Map, value: Node) -> Node | None:
    """Return the contents after a write as a pure value, if the region is a box that covers most of the buffer.

    Unlike an update, that fuses with its neighbours, and a stencil that reads the old contents needs no copy.
    """
    if any(symbols.symbols_in((region, mapping, old.shape))):
        is_whole = ix.same_form((region, mapping), (old.shape, ix.axes(old.shape)))
        return graph.elementwise("copy", graph.broadcast(value, region)) if is_whole else None
    if not old.size or math.prod(region) < _LEAST_REBUILT_SHARE * old.size:
        return None
    corner = [ix.offset_of(index) for index in mapping]
    along: list[Any] = [ix.lone_atom(index - start) for index, start in zip(mapping, corner)]
    if any(ix.variables(index) and not isinstance(var, ix.Var) for index, var in zip(mapping, along)):
        return None
    box = tuple(var.extent if var else 1 for var in along)
    inverse = dict(zip(along, ix.axes(box)))
    inside = graph.reindex(graph.broadcast(value, region), box, [inverse.get(var, 0) for var in ix.axis_vars(region)])
    result = graph.elementwise("copy", inside)
    for axis in reversed(order):
        parts, end = [], corner[axis] + box[axis]
        for start, stop in ((0, corner[axis]), (end, old.shape[axis])):
            shape = (*result.shape[:axis], stop - start, *result.shape[axis + 1 :])
            origin = (*corner[:axis], start, *corner[axis + 1 :])
            parts.append(graph.reindex(old, shape, [i + o for i, o in zip(ix.axes(shape), origin)]))
        if box[axis] != old.shape[axis]:
            shape = (*result.shape[:axis], old.shape[axis], *result.shape[axis + 1 :])
            operands = [part for part in (parts[0], result, parts[1]) if part.shape[axis]]
            result = graph.add(Concatenate(operands, shape, old.dtype, axis=axis))
        corner[axis] = 0
    return result


def replaced_box(node: Node) -> tuple[Node, Map, Node] | None:
    """Undo `rebuilt`: return the old contents, the place of the box that is new, and its items."""
    whole, corner, olds = node, [0] * node.ndim, set[Node]()
    while isinstance(node, Concatenate):
        inner = [at for at, part in enumerate(node.operands) if not isinstance(part, Reindex)]
        if len(inner) != 1:
            break
        starts = list(itertools.accumulate((part.shape[node.axis] for part in node.operands), initial=0))
        for part, start in zip(node.operands, starts):
            if isinstance(part, Reindex):
                origin = [at + start * (axis == node.axis) for axis, at in enumerate(corner)]
                if not ix.same_form(part.map, tuple(i + at for i, at in zip(ix.axes(part.shape), origin))):
                    return None
                olds.add(part.viewed)
        corner[node.axis] += starts[inner[0]]
        node = node.operands[inner[0]]
    if len(olds) != 1 or not ix.same_form((old := olds.pop()).shape, whole.shape):
        return None
    return old, tuple(i + at for i, at in zip(ix.axes(node.shape), corner)), node
