"""Lowers each group by the code for its kind of step."""

from collections.abc import Callable

from jitfuse.base.options import Options
from jitfuse.base.stages import stage
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Define, Exit, Mark, OneDnn, Routine
from jitfuse.ir.regions import Region
from jitfuse.ir.strides import Layouts
from jitfuse.lower.gemm.step import lower_gemm
from jitfuse.lower.loop_step import lower_loop
from jitfuse.lower.onednn_step import lower_onednn
from jitfuse.lower.python_steps import lower_check, lower_exit, lower_host, lower_mark
from jitfuse.lower.regions.body import lower_region
from jitfuse.lower.routines.step import lower_routine
from jitfuse.lower.sizes import lower_define
from jitfuse.partition.group import Group
from jitfuse.plan.steps import Lowered, Step
from jitfuse.target.machine import Target


@stage("lowering")
def lower_group(
    group: Group, graph: Graph, layouts: Layouts, options: Options, target: Target, lower: Callable[[Graph], Lowered]
) -> Step:
    """Return the step of a group of `graph`. `lower` compiles the body of a region."""
    if group.product:
        return lower_gemm(group, layouts, options, target)
    if group.is_loop:
        return lower_loop(group, layouts, options, target)
    (node,) = group.nodes
    match node:
        case Region():
            return lower_region(group, layouts, options, lower)
        case OneDnn():
            return lower_onednn(group, layouts)
        case Mark():
            return lower_mark(group)
        case Check():
            return lower_check(group, layouts)
        case Exit():
            return lower_exit(group, layouts)
        case Routine():
            return lower_routine(group, layouts, target.cpu)
        case Define():
            return lower_define(group, layouts, target.cpu)
    return lower_host(group, graph, layouts)
