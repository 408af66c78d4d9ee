"""The order of the passes on the body of a chain, which has been through the others as part of the graph around it."""

import numpy as np

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import COMPARISONS, Elementwise, Iota, Node
from jitfuse.ir.verify import verify
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.runner import Passes
from jitfuse.target.machine import Target


def _reused(graph: Graph, counter: ix.Symbol) -> set[Node]:
    """Return the values that are the same in the next block, apart from how many columns of them it takes."""
    changing: set[Node] = set()
    for node in graph:
        if counter in symbols.symbols_of(node) or not changing.isdisjoint(node.operands):
            changing.add(node)
    return set(graph) - changing


def _pack_all_columns(graph: Graph) -> Graph:
    """Pack an operand whole, and so only once, although each block reads only as many columns as it needs."""
    most = {symbol: symbol.high for symbol in symbols.definitions(graph)}

    def whole(new: Graph, node: Node) -> Node:
        if most.keys().isdisjoint(symbols.symbols_of(node)):
            return new.insert(node)
        return symbols.bind_node(new, node, [whole(new, operand) for operand in node.operands], most)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        return whole(new, node.with_operands(operands)) if isinstance(node, Elementwise) and node.packs else None

    return graph.rewritten(rewrite) if most else graph


def _compare_narrow_positions(graph: Graph) -> Graph:
    """Compare the positions that make a mask in 32 bits, so that they fill no more vectors than the scores do."""

    def is_narrow(node: Node) -> bool:
        ends = ix.bounds(node.expr) if isinstance(node, Iota) else (node.literal,)
        return node.dtype == np.int64 and all(end is not None and abs(int(end)) < 1 << 31 for end in ends)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node.op not in COMPARISONS or not all(is_narrow(operand.viewed) for operand in operands):
            return None
        return new.elementwise(node.op, *(new.elementwise("cast", operand, dtype=np.int32) for operand in operands))

    return graph.rewritten(rewrite)


def optimise_block(graph: Graph, counter: ix.Symbol, options: Options, target: Target) -> Graph:
    """Prepare the graph of one block for the partitioner. `counter` is the innermost of the chain's."""
    passes = Passes(graph, options)
    passes.run(_compare_narrow_positions)
    passes.run(select_gemm, target, _reused(graph, counter))
    passes.run(_pack_all_columns)
    passes.run(hoist_frozen_work, packing_only=True)
    passes.run_all(expand_contractions, remove_dead_code, own_buffers, remove_dead_code)
    verify(passes.graph)
    return passes.graph
