"""Has a sort or a partition give only the slice of its rows that is read, which the routine finds by selection."""

from __future__ import annotations

import functools
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.native import SLICED
from jitfuse.ir.node import Native, Node, Reindex


def _slice_read(graph: Graph, node: Native) -> tuple[ix.Index, ix.Extent] | None:
    """Return the start and the length of a short part of the rows, if nothing else is used."""
    views = [user for user in graph.users(node) if isinstance(user, Reindex)]
    if len(views) != len(graph.users(node)) or not views or any(node is output for output, _ in graph.outputs):
        return None
    firsts, lasts = zip(*(ix.span(view.map[-1]) for view in views))
    known = ix.symbols(node.shape[-1])
    for end in (*firsts, *lasts):
        if not ix.is_size(end) or any(symbol.slot is None and symbol not in known for symbol in ix.symbols(end)):
            return None
    start = functools.reduce(ix.minimum, firsts)
    length = functools.reduce(ix.maximum, lasts) - start + 1
    if any(symbol.slot is None for symbol in known | ix.symbols(length)) or ix.same_form(length, node.shape[-1]):
        return None
    if node.op.endswith("partition") and not (
        ix.same_form(length, 1) and any(ix.same_form(start, k) for k in node.options[1:])
    ):
        return None  # the order of its other items is the affair of NumPy's routine
    return start, length


def keep_read_slices(graph: Graph) -> Graph:
    sorts = (
        node for node in graph if isinstance(node, Native) and node.op in SLICED and ix.same_form(node.options[0], 0)
    )
    parts: dict[Node, tuple[ix.Index, ix.Extent]] = {node: part for node in sorts if (part := _slice_read(graph, node))}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Native) and node in parts:
            start, length = parts[node]
            shape, options = (*node.shape[:-1], length), (start, *node.options[1:])
            return new.add(replace(node, operands=operands, shape=shape, options=options))
        if isinstance(node, Reindex) and (part := parts.get(node.operands[0])):
            return new.reindex(operands[0], node.shape, (*node.map[:-1], node.map[-1] - part[0]))
        return None

    return graph.rewritten(rewrite) if parts else graph
