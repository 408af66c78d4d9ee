"""Spares the copy of an output that is only a reshape or a transposition of another value."""

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Reindex


def _behind(output: Output) -> Output:
    node, order = output
    if not isinstance(node, Reindex) or node.size != (source := node.operands[0]).size or node.size == 0:
        return output
    strides = layout.dense_strides(node.shape, order)
    address = ix.dot(ix.axes(node.shape), strides)
    ranks = {ix.axes(node.shape)[axis]: node.ndim - place for place, axis in enumerate(order)}
    for candidate in (
        *([source.order] if source.order else []),
        layout.order_of(tuple(ranks.get(index, 0) for index in node.map)),
        layout.c_order(source.ndim),
    ):
        if ix.dot(node.map, layout.dense_strides(source.shape, candidate)) == address:
            return Output(source, candidate)
    return output


def relabel_outputs(graph: Graph) -> Graph:
    """Compute a value in the place of an output that only reshapes or transposes it, and so has the same bytes."""
    return Graph.of(graph, map(_behind, graph.outputs))
