"""The order of the passes on the body of a chain, which has been through the others as part of the graph around it."""

from jitfuse.base.options import Options
from jitfuse.codegen.index import Symbol
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node
from jitfuse.ir.symbols import symbols_of
from jitfuse.ir.verify import verify
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.runner import Passes
from jitfuse.target.machine import Target


def _reused(graph: Graph, counter: Symbol) -> set[Node]:
    """Return the values of a fixed shape that are the same in the next block."""
    changing: set[Node] = set()
    for node in graph:
        if counter in symbols_of(node) or not changing.isdisjoint(node.operands):
            changing.add(node)
    return {node for node in graph if node not in changing and isinstance(node.size, int)}


def optimise_block(graph: Graph, counter: Symbol, options: Options, target: Target) -> Graph:
    """Prepare the graph of one block for the partitioner. `counter` is the innermost of the chain's."""
    passes = Passes(graph, options)
    passes.run(select_gemm, target, _reused(graph, counter))
    passes.run(hoist_frozen_work, packing_only=True)
    passes.run_all(expand_contractions, remove_dead_code, own_buffers, remove_dead_code)
    verify(passes.graph)
    return passes.graph
