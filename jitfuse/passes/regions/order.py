"""The order of the passes that look into the bodies of loops and branches."""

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

from jitfuse.passes.runner import Passes


def optimise_regions(graph: Graph, options: Options) -> Graph:
    passes = Passes(graph, options)
    passes.run_all(drop_short_polls, remove_unused_results)
    verify(passes.graph)
    passes.graph = _inside_out(passes.graph, options)
    passes.run_all(drop_lone_polls, remove_unused_results)
    passes.run_if("simplify", branch_on_large_choices)
    return passes.graph


def _inside_out(graph: Graph, options: Options) -> Graph:
    """Simplify the loops and branches of a graph, from the innermost out."""
    passes = Passes(graph, options)
    passes.run_if("simplify", fold_conditions, merge_branches)
    if not passes.graph.has(Region):
        return passes.graph
    passes.run(hoist_invariants)  # first of all so that the bodies see the constants and views that they are given
    passes.graph = rewrite_bodies(passes.graph, lambda body: _inside_out(body, options))
    passes.run_if("simplify", substitute_induction_variables)
    passes.run_all(drop_short_polls, remove_unused_results, hoist_invariants)
    passes.run_if("simplify", fold_conditions, convert_branches, merge_masked_writes, carry_alternatives)
    passes.run_if("independent_turns", run_independent_turns_at_once, split_loops)
    passes.run_if("fusion", unroll_elementwise_repeats)
    return passes.graph


