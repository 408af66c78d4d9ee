"""Graph in, plan out: every stage, in order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jitfuse.base.options import Options
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.ir.graph import Graph
from jitfuse.lower.assemble import assemble
from jitfuse.lower.groups import lower_group
from jitfuse.partition.partition import partition
from jitfuse.passes.order import optimise_control_flow, optimise_data_flow
from jitfuse.plan.plan import Plan
from jitfuse.plan.steps import Lowered
from jitfuse.target.machine import Target


@stage("passes")
@on_large_stack
def compile_graph(graph: Graph, options: Options, target: Target) -> Plan:
    """Compile the graph of a call for a target."""

    def compile_once(frozen_work: Graph) -> Callable[..., Any]:
        return compile_graph(frozen_work, replace(options, rules=()), target).first_result

    def lower(graph: Graph) -> Lowered:
        """Turn the graph of the call, or the body of a region, into steps."""
        graph, rule_outcomes = optimise_data_flow(graph, options, target, compile_once)
        parts = partition(graph, options)
        steps = [lower_group(group, graph, parts.layouts, options, target, lower) for group in parts.groups]
        return Lowered(graph, parts, steps, rule_outcomes)

    return assemble(lower(optimise_control_flow(graph, options)), graph.outputs, options, target)
