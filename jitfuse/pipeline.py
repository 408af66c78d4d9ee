"""Graph in, plan out: every stage, in order."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jitfuse.base.options import Options
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Define, Exit, Mark, OneDnn
from jitfuse.ir.regions import Region
from jitfuse.ir.verify import verify
from jitfuse.lower.assemble import Plan, assemble
from jitfuse.lower.gemm.step import lower_gemm
from jitfuse.lower.loop_step import lower_loop
from jitfuse.lower.onednn.operands import final_layouts
from jitfuse.lower.onednn.select import select_onednn
from jitfuse.lower.onednn.step import lower_onednn
from jitfuse.lower.python_steps import lower_check, lower_exit, lower_host, lower_mark
from jitfuse.lower.regions.body import lower_region
from jitfuse.lower.sizes import lower_define
from jitfuse.lower.steps import Lowered, Step
from jitfuse.partition.group import Group
from jitfuse.partition.layouts import Layouts
from jitfuse.partition.partition import partition
from jitfuse.passes.apply_rules import apply_rules
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.delay_checks import delay_checks
from jitfuse.passes.direct_checks import direct_checks
from jitfuse.passes.expand_contractions import expand_contractions
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.gather_convolutions import gather_convolutions
from jitfuse.passes.gathered_products import gather_before_products
from jitfuse.passes.independent_turns import run_independent_turns_at_once
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.relabel_outputs import relabel_outputs
from jitfuse.passes.repeats import hoist_invariants
from jitfuse.passes.select_gemm import select_gemm
from jitfuse.passes.simplify import simplify
from jitfuse.passes.split_depth import split_depth
from jitfuse.passes.unroll import unroll_elementwise_repeats
from jitfuse.passes.unused_fills import skip_unused_fills


@stage("passes")
@on_large_stack
def compile_graph(graph: Graph, options: Options) -> Plan:
    return assemble(_lower_graph(_loosen_repeats(remove_dead_code(graph), options), options), graph.outputs, options)


def _loosen_repeats(graph: Graph, options: Options) -> Graph:
    """From the innermost out."""
    graph = hoist_invariants(graph, lambda body: _loosen_repeats(body, options))
    graph = run_independent_turns_at_once(graph) if options.enabled("independent_turns") else graph
    return unroll_elementwise_repeats(graph) if options.enabled("fusion") else graph


def _lower_graph(graph: Graph, options: Options) -> Lowered:
    """The graph of a call, or the body of a repeat."""

    def optional(switch: str, rewrite: Callable[[Graph], Graph], graph: Graph) -> Graph:
        return rewrite(graph) if options.enabled(switch) else graph

    def compile_once(work: Graph) -> Callable[..., Any]:
        return compile_graph(work, replace(options, rules=())).first_result

    def pack_once(graph: Graph) -> Graph:
        return hoist_frozen_work(graph, packing_only=not options.enabled("frozen_work"))

    graph = remove_dead_code(graph)
    verify(graph)
    graph, verdicts = apply_rules(graph, options.rules)
    graph = optional("convolutions", gather_convolutions, graph)
    graph = optional("simplify", simplify, graph)
    graph = remove_dead_code(optional("common_subexpressions", merge_common_subexpressions, graph))
    graph = remove_dead_code(optional("unused_fills", skip_unused_fills, graph))
    graph = optional("frozen_work", lambda graph: hoist_frozen_work(graph, compile_once), graph)
    if options.enabled("fusion"):
        graph = optional("gathered_products", gather_before_products, graph)
    if options.enabled("onednn"):
        graph = pack_once(select_onednn(graph, options))
    if options.enabled("gemm"):
        graph = pack_once(select_gemm(optional("split_depth", split_depth, graph)))
    graph = optional("relabel_outputs", relabel_outputs, expand_contractions(graph))
    graph = optional("direct_checks", direct_checks, graph)
    graph = remove_dead_code(own_buffers(delay_checks(remove_dead_code(graph))))
    graph = final_layouts(graph)
    verify(graph)
    parts = partition(graph, options)
    steps = [_lower(group, graph, parts.layouts, options) for group in parts.groups]
    return Lowered(graph, parts, steps, verdicts)


@stage("lowering")
def _lower(group: Group, graph: Graph, layouts: Layouts, options: Options) -> Step:
    if group.product:
        return lower_gemm(group, layouts, options)
    if group.is_loop:
        return lower_loop(group, layouts, options)
    (node,) = group.nodes
    match node:
        case Region():
            return lower_region(group, layouts, options, lambda body: _lower_graph(body, options))
        case OneDnn():
            return lower_onednn(group, layouts)
        case Mark():
            return lower_mark(group)
        case Check():
            return lower_check(group, layouts)
        case Exit():
            return lower_exit(group, layouts)
        case Define():
            return lower_define(group, layouts)
    return lower_host(group, graph, layouts)
