"""The order in which the passes run. Those for one kind of node are imported when a graph first has one."""

import logging

from jitfuse.base.loading import LOADING
from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.base.rules import RuleOutcome
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Exit, GpuProduct, Native, OneDnn, Reindex
from jitfuse.ir.printer import show
from jitfuse.ir.regions import Region
from jitfuse.ir.verify import verify
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.delay_checks import delay_checks
from jitfuse.passes.direct_checks import direct_checks
from jitfuse.passes.early_reads import read_before_writing
from jitfuse.passes.frozen_work import Compiler, hoist_frozen_work
from jitfuse.passes.memory_routines import use_memory_routines
from jitfuse.passes.own_buffers import own_buffers
from jitfuse.passes.plain_operands import copy_awkward_operands
from jitfuse.passes.products.gather_convolutions import gather_convolutions
from jitfuse.passes.relabel_outputs import relabel_outputs
from jitfuse.passes.runner import Passes
from jitfuse.passes.saved_rows import save_crossed_rows
from jitfuse.passes.simplify import simplify
from jitfuse.target.machine import Target


def optimise_control_flow(graph: Graph, options: Options) -> Graph:
    if log.isEnabledFor(logging.DEBUG):
        log.debug("compiling:\n%s", show(graph))
    if not graph.has(Region | Exit):
        verify(graph := remove_dead_code(graph))
        return graph
    with LOADING:
        from jitfuse.passes.regions.order import optimise_regions
    return optimise_regions(graph, options)


def optimise_data_flow(
    graph: Graph, options: Options, target: Target, compile_once: Compiler
) -> tuple[Graph, list[RuleOutcome]]:
    """Prepare one graph, but not the bodies inside it, for the partitioner. `compile_once` compiles frozen work."""
    passes, rule_outcomes = Passes(remove_dead_code(graph), options), list[RuleOutcome]()
    if options.rules:
        with LOADING:
            from jitfuse.passes.rules.apply_rules import apply_rules
        passes.graph, rule_outcomes = apply_rules(passes.graph, options.rules)
    passes.run_if("convolutions", gather_convolutions)
    passes.run_if("simplify", simplify)
    passes.run_if("common_subexpressions", merge_common_subexpressions)
    passes.run(remove_dead_code)
    if any(isinstance(node, Reindex) and node.may_overlap for node in passes.graph):
        with LOADING:
            from jitfuse.passes.sliding_windows import share_window_work
        passes.run_if("sliding_windows", share_window_work)
    if passes.graph.has(Native):
        with LOADING:
            from jitfuse.passes.native.order import spare_routines
        spare_routines(passes)
    if any(isinstance(node, Elementwise) and node.selects for node in passes.graph):
        with LOADING:
            from jitfuse.passes.masks.compaction import compact_thin_masks
        passes.run_if("compaction", compact_thin_masks)
    if passes.graph.has(Region | Exit):
        with LOADING:
            from jitfuse.passes.regions.order import spare_work_around_regions
        spare_work_around_regions(passes)
    if options.enabled("frozen_work"):
        passes.run(hoist_frozen_work, compile_once)
    if passes.graph.has(Contract):
        with LOADING:
            from jitfuse.passes.products.order import route_products
            from jitfuse.passes.products.small_products import keep_small_products_in_registers
        if options.enabled("nests") and options.enabled("gemm"):
            passes.run(keep_small_products_in_registers, target.cpu)
        route_products(passes, options, target)
    passes.run_if("relabel_outputs", relabel_outputs)
    passes.run_if("direct_checks", direct_checks)
    passes.run_all(remove_dead_code, delay_checks, save_crossed_rows, read_before_writing, own_buffers)
    if not target.gpu:
        passes.run(use_memory_routines, target.threads)
    passes.run(copy_awkward_operands, options.is_for_gpu)
    passes.run(remove_dead_code)
    if passes.graph.has(OneDnn):
        with LOADING:
            from jitfuse.passes.onednn.operands import final_layouts
        passes.run(final_layouts)
    if passes.graph.has(GpuProduct):
        with LOADING:
            from jitfuse.passes.gpu_products.operands import readable_operands
        passes.run(readable_operands)
    verify(passes.graph, with_bodies=False)
    return passes.graph, rule_outcomes
