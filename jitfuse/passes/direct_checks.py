"""Lets the runtime test a few indices where the caller keeps them, so that no kernel has to find their extremes."""

from __future__ import annotations

import itertools

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Input, Node, Reduce, Reindex

_MOST_ITEMS = 2048  # more are folded in vectors


def _extreme(node: Node) -> Reduce | None:
    """Return the least or the greatest item of an array, if that is what this node checks."""
    if not isinstance(node, Check) or len(node.operands) > 1:
        return None
    value = node.operands[0].viewed
    if value.op == "cast":
        value = value.operands[0].viewed
    return value if isinstance(value, Reduce) and value.op in ("maximum", "minimum") and value.size == 1 else None


def _checks_all_items(first: Node, second: Node) -> bool:
    """Return whether two nodes check both ends of one array. One end alone says nothing of the other items."""
    if not (a := _extreme(first)) or not (b := _extreme(second)):
        return False
    return a.op != b.op and a.operands[0] is b.operands[0] and [*first.own_fields()] == [*second.own_fields()]


def _as_run(graph: Graph, items: Node) -> Node | None:
    """Return the items as a vector, if they are evenly spaced in an input."""
    source = items.viewed
    if not isinstance(source, Input) or items.dtype not in ("int32", "int64") or not isinstance(items.size, int):
        return None
    if items.size > _MOST_ITEMS:
        return None
    (turn,) = ix.axis_vars((items.size,))
    inner, index = items.size, []
    for extent in items.shape:
        inner //= extent
        index.append(turn.index // inner % extent)
    mapping = ix.compose(items.map, items.shape, index) if isinstance(items, Reindex) else index
    is_even = isinstance(ix.stride(ix.dot(mapping, source.strides), turn), int)
    return graph.reindex(items, (items.size,), index) if is_even else None


def direct_checks(graph: Graph) -> Graph:
    neighbours = itertools.pairwise(node for node in graph if node.is_effect)
    firsts = {node: pair[0] for pair in neighbours if _checks_all_items(*pair) for node in pair}
    made: dict[Node, Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node not in firsts:
            return None
        extreme = _extreme(node.with_operands(operands))
        if firsts[node] not in made and extreme and (run := _as_run(new, extreme.operands[0])):
            made[firsts[node]] = new.copy_of(node, [run])
        return made.get(firsts[node])

    return graph.rewritten(rewrite) if firsts else graph
