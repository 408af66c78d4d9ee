"""The order of the passes on loops, branches and exits."""

from jitfuse.base.options import Options
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Exit
from jitfuse.ir.regions import Region
from jitfuse.ir.verify import verify
from jitfuse.passes.regions.arm_buffers import branch_on_large_choices, carry_alternatives, read_latest_versions
from jitfuse.passes.regions.cold_work import sink_cold_work
from jitfuse.passes.regions.double_buffering import double_buffer
from jitfuse.passes.regions.fission import split_loops
from jitfuse.passes.regions.folding import fold_conditions
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.independent_turns import run_independent_turns_at_once
from jitfuse.passes.regions.induction import substitute_induction_variables
from jitfuse.passes.regions.loop_products import multiply_before_loops
from jitfuse.passes.regions.merge_branches import merge_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.narrowing import narrow_by_ranges
from jitfuse.passes.regions.polls import drop_lone_polls, drop_short_polls
from jitfuse.passes.regions.rewriting import rewrite_bodies
from jitfuse.passes.regions.unroll import unroll_elementwise_repeats
from jitfuse.passes.regions.unused_fills import skip_unused_fills
from jitfuse.passes.regions.unused_results import remove_unused_results
from jitfuse.passes.regions.wrapping import wrap_masked_ints
from jitfuse.passes.regions.write_through import write_through
from jitfuse.passes.runner import Passes


def optimise_regions(graph: Graph, options: Options) -> Graph:
    """Run the passes that look into the bodies of loops and branches."""
    passes = Passes(graph, options)
    passes.run_all(drop_short_polls, remove_unused_results)
    verify(passes.graph)
    passes.run_if("simplify", wrap_masked_ints, narrow_by_ranges)
    if passes.graph.has(Region | Exit):
        passes.graph = _inside_out(passes.graph, options)
        passes.run_if("fusion", double_buffer if options.is_for_gpu else write_through)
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
    passes.run_if("independent_turns", run_independent_turns_at_once, multiply_before_loops, split_loops)
    passes.run_if("fusion", unroll_elementwise_repeats)
    return passes.graph


def spare_work_around_regions(passes: Passes) -> None:
    """Run the passes on the work that one graph does for its regions and exits."""
    passes.run_all(read_latest_versions, sink_cold_work)
    passes.run_if("unused_fills", skip_unused_fills)
