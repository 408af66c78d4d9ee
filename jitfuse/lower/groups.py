"""Lowers each group by the code for its kind of step. Equal groups, such as a network's layers, are lowered once.

The code for the rarer kinds is imported when a plan first needs it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.base.stages import stage
from jitfuse.codegen.properties import cached_property
from jitfuse.ir.convolve import Convolve
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Callback, Check, Define, Exit, GpuProduct, Mark, Node, OneDnn, Routine
from jitfuse.ir.regions import Chain, Region
from jitfuse.ir.strides import Layouts
from jitfuse.lower.forms import Form
from jitfuse.lower.loop_step import lower_loop
from jitfuse.lower.python_steps import lower_callback, lower_check, lower_exit, lower_host, lower_mark
from jitfuse.lower.sizes import lower_define
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Memory, Workspace
from jitfuse.plan.steps import Lowered, Step
from jitfuse.target.machine import Target


class GroupLowering:
    """Lowers the groups of one plan."""

    def __init__(self, options: Options, target: Target) -> None:
        self._options, self._target = options, target
        # By the key of a form, and then by its floats, with None for each that the kernel loads.
        self._steps: dict[Hashable, dict[tuple[bytes | None, ...], tuple[Step, Form]]] = defaultdict(dict)

    @cached_property
    def _on_one_thread(self) -> "GroupLowering":
        return GroupLowering(self._options, replace(self._target, is_serial=True))

    def _lower_anew(self, group: Group, layouts: Layouts, loaded: set[Node]) -> Step:
        if not group.product:
            return lower_loop(group, layouts, loaded, self._options, self._target)
        with LOADING:
            from jitfuse.lower.gemm.step import lower_gemm
        return lower_gemm(group, layouts, loaded, self._options, self._target)

    def _generated(self, group: Group, layouts: Layouts) -> Step:
        form = Form(group, layouts)
        steps, floats = self._steps[form.key], tuple[bytes | None, ...](form.floats.values())
        if floats not in steps:  # groups that differ only in some floats share a kernel that loads those
            floats = tuple(own if all(own == other[at] for other in steps) else None for at, own in enumerate(floats))
        if floats not in steps:
            loaded = {constant for constant, own in zip(form.floats, floats) if own is None}
            steps[floats] = self._lower_anew(group, layouts, loaded), form
        step, model = steps[floats]
        if model is form:
            return step
        own: dict[Memory, Memory] = dict(zip(model.memories, form.memories, strict=True))
        own |= {memory: Workspace(memory.nbytes) for memory, _, _ in step.windows if isinstance(memory, Workspace)}
        windows = [
            w._replace(memory=own[w.memory]) if isinstance(w.memory, Node | Workspace) else w for w in step.windows
        ]
        return replace(step, group=group, windows=windows)

    @stage("lowering")
    def lower(self, group: Group, graph: Graph, layouts: Layouts, lower: Callable[[Graph], Lowered]) -> Step:
        """Return the step of a group of `graph`. `lower` compiles the body of a region."""
        if group.is_loop:
            return self._generated(group, layouts)
        (node,) = group.nodes
        match node:
            case Chain():
                with LOADING:
                    from jitfuse.lower.chain_step import lower_chain
                return lower_chain(group, layouts, self._options, self._target, self._on_one_thread._generated)
            case Region():
                with LOADING:
                    from jitfuse.lower.regions.body import lower_region
                return lower_region(group, layouts, self._options, self._target.cpu, lower)
            case OneDnn():
                with LOADING:
                    from jitfuse.lower.onednn_step import lower_onednn
                return lower_onednn(group, layouts)
            case Convolve():
                with LOADING:
                    from jitfuse.lower.convolution_step import lower_convolution
                return lower_convolution(group, layouts, self._options, self._target)
            case GpuProduct():
                with LOADING:
                    from jitfuse.lower.gpu.libraries import lower_gpu_product
                return lower_gpu_product(group, layouts)
            case Mark():
                return lower_mark(group)
            case Check():
                return lower_check(group, layouts)
            case Callback():
                return lower_callback(group, graph, layouts)
            case Exit():
                return lower_exit(group, layouts)
            case Routine():
                with LOADING:
                    from jitfuse.lower.routines.step import lower_routine
                return lower_routine(group, layouts, self._target.cpu)
            case Define():
                return lower_define(group, layouts, self._target.cpu)
        return lower_host(group, graph, layouts)
