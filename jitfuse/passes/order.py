"""The order in which the passes run."""

import logging
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.base.rules import RuleOutcome
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Exit
from jitfuse.ir.printer import show
from jitfuse.ir.regions import Region
from jitfuse.ir.verify import verify
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.delay_checks import delay_checks
from jitfuse.passes.direct_checks import direct_checks
from jitfuse.passes.early_reads import read_before_writing
from jitfuse.passes.frozen_work import Compiler, hoist_frozen_work
from jitfuse.passes.masks.compaction import compact_thin_masks
from jitfuse.passes.memory_routines import use_memory_routines
from jitfuse.passes.onednn.operands import final_layouts
from jitfuse.passes.onednn.select import select_onednn
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.products.expand_contractions import expand_contractions
from jitfuse.passes.products.gather_convolutions import gather_convolutions
from jitfuse.passes.products.gathered_products import gather_before_products
from jitfuse.passes.products.select_gemm import select_gemm
from jitfuse.passes.products.split_depth import split_depth
from jitfuse.passes.regions.arm_buffers import branch_on_large_choices, carry_alternatives, read_latest_versions
from jitfuse.passes.regions.cold_work import sink_cold_work
from jitfuse.passes.regions.fission import split_loops
from jitfuse.passes.regions.folding import fold_conditions
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.independent_turns import run_independent_turns_at_once
from jitfuse.passes.regions.induction import substitute_induction_variables
from jitfuse.passes.regions.merge_branches import merge_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.polls import drop_lone_polls, drop_short_polls
from jitfuse.passes.regions.rewriting import rewrite_bodies
from jitfuse.passes.regions.unroll import unroll_elementwise_repeats
from jitfuse.passes.regions.unused_fills import skip_unused_fills
from jitfuse.passes.regions.unused_results import remove_unused_results
from jitfuse.passes.relabel_outputs import relabel_outputs
from jitfuse.passes.rules.apply_rules import apply_rules
from jitfuse.passes.simplify import simplify
from jitfuse.target.machine import Target

_Args = ParamSpec("_Args")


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
        passes.run_all(drop_lone_polls, remove_unused_results)
        passes.run_if("simplify", branch_on_large_choices)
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


def optimise_data_flow(
    graph: Graph, options: Options, target: Target, compile_once: Compiler
) -> tuple[Graph, list[RuleOutcome]]:
    """Prepare one graph, but not the bodies inside it, for the partitioner. `compile_once` compiles frozen work."""
    graph, rule_outcomes = apply_rules(remove_dead_code(graph), options.rules)
    passes, packing_only = _Passes(graph, options), not options.enabled("frozen_work")
    passes.run_if("convolutions", gather_convolutions)
    passes.run_if("simplify", simplify)
    passes.run_if("common_subexpressions", merge_common_subexpressions)
    passes.run(remove_dead_code)
    passes.run_if("compaction", compact_thin_masks)
    passes.run_all(read_latest_versions, sink_cold_work)
    passes.run_if("unused_fills", skip_unused_fills)
    if options.enabled("frozen_work"):
        passes.run(hoist_frozen_work, compile_once)
    if options.enabled("fusion"):
        passes.run_if("gathered_products", gather_before_products)
    if options.enabled("onednn"):
        passes.run(select_onednn, options, target)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    if options.enabled("gemm"):
        if options.enabled("split_depth"):
            passes.run(split_depth, target)
        passes.run(select_gemm, target)
        passes.run(hoist_frozen_work, packing_only=packing_only)
    passes.run(expand_contractions)
    passes.run_if("relabel_outputs", relabel_outputs)
    passes.run_if("direct_checks", direct_checks)
    passes.run_all(remove_dead_code, delay_checks, read_before_writing, own_buffers, use_memory_routines)
    passes.run_all(remove_dead_code, final_layouts)
    verify(passes.graph, with_bodies=False)
    return passes.graph, rule_outcomes
