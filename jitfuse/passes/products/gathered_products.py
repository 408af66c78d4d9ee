"""Computes only those items of a product that a gather takes from it, where that is cheaper than computing all."""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import analyse, seen_through
from jitfuse.ir.graph import Graph, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Contract, Gather, Node, Reindex, Shape
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.matcher import is_private
from jitfuse.target.products import share_worth_gathering


def _gathered(graph: Graph, operand: Node, at: list[ix.Index], full: Shape, picks: dict[ix.Var, Node]) -> Node:
    """Return `operand[at]`, with extent 1 along the axes of `full` that it does not depend on."""
    source, mapping = seen_through(operand, broadcast_index(at, operand.shape))
    used = frozenset().union(*map(ix.variables, mapping))
    indices = {pick: index for pick, index in picks.items() if pick in used}
    own = tuple(var.extent if var in used else 1 for var in ix.axis_vars(full))
    shape = broadcast_shapes(own, *(index.shape for index in indices.values()))
    if not indices:
        return graph.reindex(source, shape, mapping)
    return graph.add(Gather([source, *indices.values()], shape, source.dtype, map=mapping, picks=tuple(indices)))


def _moved(graph: Graph, gather: Gather, source: Node, indices: list[Node]) -> Node | None:
    contract = source.viewed
    if not (product := analyse(contract)).is_concrete or not isinstance(gather.size, int):
        return None
    depth = broadcast_shapes(*(operand.shape for operand in contract.operands))[contract.ndim :]
    full = (*gather.shape, *depth)
    kept = ix.compose(source.map, source.shape, gather.map) if isinstance(source, Reindex) else gather.map
    at = [*kept, *ix.axes(full)[gather.ndim :]]
    picks = {
        pick: graph.reindex(index, (*index.shape, *[1] * len(depth)), ix.axes(index.shape))
        for pick, index in zip(gather.picks, indices)
    }
    a, b = (_gathered(graph, operand, at, full, picks) for operand in contract.operands)
    if broadcast_shapes(a.shape, b.shape) != full:
        return None
    # Whole rows or columns still make a product of matrices. Single items make one dot product each.
    is_tiled = math.prod(full) > max(a.size, b.size)
    in_vectors = all(any(ix.stride(x.address, loop) == 1 for loop in product.depth) for x in (product.a, product.b))
    if gather.size > contract.size * share_worth_gathering(product, contract.dtype, is_tiled, in_vectors):
        return None
    graph.source = contract.source
    return graph.add(Contract([a, b], gather.shape, gather.dtype, op=contract.op, reduced=len(depth)))


def gather_before_products(graph: Graph) -> Graph:
    def is_candidate(node: Node) -> bool:
        if not isinstance(node, Gather) or not isinstance(contract := node.operands[0].viewed, Contract):
            return False
        chain = frozenset([node, node.operands[0]])
        return bool(contract.reduced) and all(is_private(graph, n, chain) for n in (contract, node.operands[0]))

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        return _moved(new, node, operands[0], operands[1:]) if isinstance(node, Gather) and node in candidates else None

    candidates = set(filter(is_candidate, graph))
    return remove_dead_code(graph.rewritten(rewrite)) if candidates else graph
