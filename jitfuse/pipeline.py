"""Graph in, plan out: every stage, in order."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Define, Exit, Mark, OneDnn
from jitfuse.ir.printer import show
from jitfuse.ir.regions import Region
from jitfuse.ir.strides import Layouts
from jitfuse.ir.verify import verify
from jitfuse.lower.assemble import Plan, assemble
from jitfuse.lower.gemm.step import lower_gemm
from jitfuse.lower.loop_step import lower_loop
from jitfuse.lower.onednn_step import lower_onednn
from jitfuse.lower.python_steps import lower_check, lower_exit, lower_host, lower_mark
from jitfuse.lower.regions.body import lower_region
from jitfuse.lower.sizes import lower_define
from jitfuse.lower.steps import Lowered, Step
from jitfuse.partition.group import Group
from jitfuse.partition.partition import partition
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.delay_checks import delay_checks
from jitfuse.passes.direct_checks import direct_checks
from jitfuse.passes.early_reads import read_before_writing
from jitfuse.passes.frozen_work import hoist_frozen_work
from jitfuse.passes.onednn.operands import final_layouts
from jitfuse.passes.onednn.select import select_onednn
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.gather_convolutions import gather_convolutions
from jitfuse.passes.products.gathered_products import gather_before_products
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.products.split_depth import split_depth
from jitfuse.passes.regions.arm_buffers import carry_alternatives, read_latest_versions
from jitfuse.passes.regions.cold_work import sink_cold_work
from jitfuse.passes.regions.fission import split_loops
from jitfuse.passes.regions.folding import fold_conditions
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.independent_turns import run_independent_turns_at_once
from jitfuse.passes.regions.induction import substitute_induction_variables
from jitfuse.passes.regions.merge_branches import merge_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.polls import drop_short_polls
from jitfuse.passes.regions.rewriting import rewrite_bodies
from jitfuse.passes.regions.unroll import unroll_elementwise_repeats
from jitfuse.passes.regions.unused_fills import skip_unused_fills
from jitfuse.passes.regions.unused_results import remove_unused_results
from jitfuse.passes.relabel_outputs import relabel_outputs
from jitfuse.passes.rules.apply_rules import apply_rules
from jitfuse.passes.simplify import simplify

_Args = ParamSpec("_Args")


@stage("passes")
@on_large_stack
def compile_graph(graph: Graph, options: Options) -> Plan:
    return assemble(_lower_graph(optimise_control_flow(graph, options), options), graph.outputs, options)


class _Passes:
    """Takes a graph through passes, and with `JITFUSE_LOG=debug` prints it after each one that changes it."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self._options = graph, options

    def run(
        self, rewrite: Callable[Concatenate[Graph, _Args], Graph], *args: _Args.args, **kwargs: _Args.kwargs
    ) -> None:
        before, self.graph = self.graph, rewrite(self.graph, *args, **kwargs)
        if log.isEnabledFor(logging.DEBUG) and (text := show(self.graph)) != show(before):
            log.debug("after %s:\n%s", rewrite.__name__, text)

    def run_all(self, *rewrites: Callable[[Graph], Graph]) -> None:
        for rewrite in rewrites:
            self.run(rewrite)

    def run_if(self, switch: str, *rewrites: Callable[[Graph], Graph]) -> None:
        if self._options.enabled(switch):
            self.run_all(*rewrites)


def optimise_control_flow(graph: Graph, options: Options) -> Graph:
    """Run the passes that look into the bodies of loops and branches."""
    if log.isEnabledFor(logging.DEBUG):
        log.debug("compiling:\n%s", show(graph))
    passes = _Passes(graph, options)
    passes.run_all(drop_short_polls, remove_unused_results)
    verify(passes.graph)
    if passes.graph.has(Region | Exit):
        passes.graph = _optimise_regions(passes.graph, options)
        passes.run(remove_unused_results)
    return passes.graph


def _optimise_regions(graph: Graph, options: Options) -> Graph:
    """Simplify the loops and branches of a graph, from the innermost out."""
    passes = _Passes(graph, options)
    passes.run_if("simplify", fold_conditions, merge_branches)
    if not passes.graph.has(Region):
        return passes.graph
    passes.run(hoist_invariants)  # first of all so that the bodies see the constants and views that they are given
    passes.graph = rewrite_bodies(passes.graph, lambda body: _optimise_regions(body, options))
    passes.run_if("simplify", substitute_induction_variables)
    passes.run_all(drop_short_polls, remove_unused_results, hoist_invariants)
    passes.run_if("simplify", fold_conditions, convert_branches, merge_masked_writes, carry_alternatives)
    passes.run_if("independent_turns", run_independent_turns_at_once, split_loops)
    passes.run_if("fusion", unroll_elementwise_repeats)
    return passes.graph


def _lower_graph(graph: Graph, options: Options) -> Lowered:
    """Compile the graph of a call, or the body of a region."""

    def compile_once(work: Graph) -> Callable[..., Any]:
        return compile_graph(work, replace(options, rules=())).first_result

    graph, rule_outcomes = apply_rules(remove_dead_code(graph), options.rules)
    passes, packing_only = _Passes(graph, options), not options.enabled("frozen_work")
    passes.run_if("convolutions", gather_convolutions)
    passes.run_if("simplify", simplify)
    passes.run_if("common_subexpressions", merge_common_subexpressions)
    passes.run_all(remove_dead_code, read_latest_versions, sink_cold_work)
    passes.run_if("unused_fills", skip_unused_fills)
    if options.enabled("frozen_work"):
        passes.run(hoist_frozen_work, compile_once)
    if options.enabled("fusion"):
        passes.run_if("gathered_products", gather_before_products)
    if options.enabled("onednn"):
        passes.run(select_onednn, options)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    if options.enabled("gemm"):
        passes.run_if("split_depth", split_depth)
        passes.run(select_gemm)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    passes.run(expand_contractions)
    passes.run_if("relabel_outputs", relabel_outputs)
    passes.run_if("direct_checks", direct_checks)
    passes.run_all(remove_dead_code, delay_checks, read_before_writing, own_buffers, remove_dead_code, final_layouts)
    graph = passes.graph
    verify(graph, with_bodies=False)
    parts = partition(graph, options)
    steps = [_lower(group, graph, parts.layouts, options) for group in parts.groups]
    return Lowered(graph, parts, steps, rule_outcomes)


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
