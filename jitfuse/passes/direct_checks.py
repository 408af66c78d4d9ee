"""Lets the runtime test a few indices where the caller keeps them, so that no kernel has to find their extremes."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Input, Node, Reduce, Reindex

_MOST_ITEMS = 2048  # more are folded in vectors


def _folded(value: Node) -> Node | None:
    """Return the array of which this is the least or the greatest item."""
    value = value.viewed
    if value.op == "cast":
        value = value.operands[0].viewed
    is_extreme = isinstance(value, Reduce) and value.op in ("maximum", "minimum") and value.size == 1
    return value.operands[0] if is_extreme else None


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
    made: dict[tuple[object, ...], Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Check) or len(operands) > 1 or not (items := _folded(operands[0])):
            return None
        key = (items, *node.own_fields())  # one pass over the items tests both ends
        if key not in made and (run := _as_run(new, items)):
            made[key] = new.copy_of(node, [run])
        return made.get(key)

    return graph.rewritten(rewrite) if any(isinstance(node, Check) for node in graph) else graph
