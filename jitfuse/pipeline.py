"""Graph in, plan out: every stage, in order."""

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.ir.graph import Graph
from jitfuse.lower.assemble import Assembled, assemble
from jitfuse.lower.groups import GroupLowering
from jitfuse.partition.partition import partition
from jitfuse.passes.frozen_work import Compiler
from jitfuse.passes.order import optimise_control_flow, optimise_data_flow
from jitfuse.plan.steps import Lowered
from jitfuse.target.machine import Target


def compile_graph(graph: Graph, options: Options, target: Target, compile_once: Compiler) -> Assembled:
    """Compile the graph of a call for a target, up to machine code. `compile_once` is for work on frozen arrays."""

    def lower(graph: Graph) -> Lowered:
        """Turn the graph of the call, or the body of a region, into steps."""
        graph, rule_outcomes = optimise_data_flow(graph, options, target, compile_once)
        parts = partition(graph, options)
        steps = [groups.lower(group, graph, parts.layouts, lower) for group in parts.groups]
        return Lowered(graph, parts, steps, rule_outcomes)

    groups = GroupLowering(options, target)
    lowered = lower(optimise_control_flow(graph, options))
    if target.gpu:
        with LOADING:
            from jitfuse.lower.gpu.offload import offload
        offload(lowered, options, target.cpu)
    return assemble(lowered, graph.outputs, options, target)
