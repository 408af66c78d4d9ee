"""Saves the rows and columns of its target that an update in place also reads, as `a -= a[0]` does.

The update can then overwrite its target as it goes. Otherwise its whole result would be stored first, and copied.
"""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Elementwise, Node, Reindex, Shape, Update

_LARGEST_SHARE = 0.25  # of the items that are written
_FEWEST_ITEMS = 256


def _without_repeats(view: Reindex) -> Shape:
    """Return the shape of a view with extent 1 for each axis that it is broadcast along."""
    used = frozenset().union(*map(ix.variables, view.map))
    return tuple(var.extent if var in used else 1 for var in ix.axis_vars(view.shape))


def _crossing_views(write: Update) -> list[Reindex]:
    """Return the views of a write's target that may show one item of its region while it stores another."""
    found, seen = dict[Reindex, None](), {*write.operands[1:]}
    nodes = list(write.operands[1:])
    for node in nodes:
        if isinstance(node, Elementwise) and node.order is None and ix.same_form(node.shape, write.region):
            nodes += [operand for operand in node.operands if operand not in seen]
            seen.update(node.operands)
        elif isinstance(node, Reindex) and node.operands[0] is write.operands[0]:
            read = ix.compose(node.map, node.shape, broadcast_index(ix.axes(write.region), node.shape))
            is_apart = any(low > 0 or high < 0 for low, high in map(ix.gap, read, write.map))
            if not is_apart and not ix.same_form(read, write.map):
                found[node] = None
    return list(found)


def _items(shape: Shape) -> int:
    return math.prod(map(ix.estimate, shape))


def save_crossed_rows(graph: Graph) -> Graph:
    saved: set[Node] = set()
    for write in graph:
        if isinstance(write, Update) and (items := _items(write.region)) >= _FEWEST_ITEMS:
            views = [view for view in _crossing_views(write) if view not in write.operands]
            if sum(_items(_without_repeats(view)) for view in views) <= _LARGEST_SHARE * items:
                saved.update(views)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node not in saved or not isinstance(node, Reindex):
            return None
        shape = _without_repeats(node)
        view = new.reindex(operands[0], shape, ix.compose(node.map, node.shape, ix.axes(shape)))
        return new.broadcast(new.elementwise("copy", view, order=c_order(len(shape))), node.shape)

    return graph.rewritten(rewrite) if saved else graph
