"""The order of the passes on routines."""

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Native, Node
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.native.networks import as_network
from jitfuse.passes.native.slices import keep_read_slices
from jitfuse.passes.native.small_matrices import as_elimination
from jitfuse.passes.runner import Passes
from jitfuse.passes.simplify import simplify

_MOST_WRITTEN_OUT = 12  # each takes long to compile, and more come only from turns that are not rolled


def write_out_short_rows(graph: Graph) -> Graph:
    if sum(isinstance(node, Native) for node in graph) > _MOST_WRITTEN_OUT:
        return graph

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Native) or node.is_final:
            return None
        return as_elimination(new, node, operands) if node.op == "lapack" else as_network(graph, new, node, operands)

    return graph.rewritten(rewrite)


def spare_routines(passes: Passes) -> None:
    passes.run_if("selection", keep_read_slices)
    passes.run_if("short_rows", write_out_short_rows, simplify, merge_common_subexpressions, remove_dead_code)
