"""Lowers a large draw to a step that makes NumPy's own numbers on the GPU."""

from __future__ import annotations

import functools

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64
from jitfuse.codegen.gpu.draws import kernels, layout
from jitfuse.codegen.gpu.kernel import WrittenKernel
from jitfuse.codegen.gpu.ptx import ptx_of
from jitfuse.ir.node import Host
from jitfuse.lower.gpu import ziggurats
from jitfuse.lower.gpu.launches import NotForGpu
from jitfuse.lower.regions.weight import drawn_into
from jitfuse.plan.data import GpuDraw, Launch
from jitfuse.plan.memory import Place, Size, Use, Window, Workspace, nbytes_of
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs


@functools.cache
def _rounds_twice() -> bool:
    """Return whether NumPy scales and shifts an item as the kernels do. Some of its builds fuse the two."""
    one, other = np.random.default_rng(0), np.random.default_rng(0)
    return np.array_equal(one.normal(0.1, 0.3, 64), 0.1 + 0.3 * other.standard_normal(64))


def _kernels(method: str, dtype: np.dtype) -> list[WrittenKernel]:
    if method == "random":
        return kernels.uniform_kernels(dtype)
    if ziggurat := ziggurats.measure(method, dtype):
        return kernels.ziggurat_kernels(ziggurat)
    raise NotForGpu("this NumPy draws in a way that the kernels do not know")


def lower_draw(step: Step) -> Step:
    """Return the step for the GPU, given that for the CPU, or raise `NotForGpu`."""
    node, result = step.group.only(Host), drawn_into(step)
    if result is None or ix.estimate(result.size) < costs.FEWEST_GPU_DRAWS:
        raise NotForGpu("few numbers are used")
    if (recipe := node.parallel) is None:
        raise NotForGpu("a GPU draws only uniform, normal and exponential numbers, from PCG64, with scalar parameters")
    if len(recipe.parameters) == 2 and not _rounds_twice():
        raise NotForGpu("this NumPy scales its numbers with a fused multiply-add")
    written = _kernels(recipe.method, result.dtype)
    scratch = Workspace(layout.scratch_bytes(layout.ziggurat_blocks(result.most_items) * (len(written) > 1)))
    given = [step.windows[at] for at in (0, *(at for at in recipe.parameters if isinstance(at, int)))]
    numbers = [Window(memory, 0, (I64, (), ())) for memory in (Size(result.size), Workspace(8), Workspace(8))]
    operands, read = [*numbers, *given], [window.memory for window in given]

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        words = (("size", 8),) * (1 + layout.PARAMETERS)
        launches = tuple(Launch(ptx_of(kernel), kernel.threads, words) for kernel in written)
        plan.add_uses(
            [(place, nbytes_of(m), int(Use.READ), None) for place, m in zip(places[-len(read) :], read)], False
        )
        for memory, address in zip(places[len(operands) :], places[1:3]):
            plan.add_exposure(memory, address)
        placed = [(place, window.layout) for place, window in zip(places, operands)]
        plan.add_gpu_draw(GpuDraw(recipe, result.dtype, launches), placed)

    windows = [*operands, step.windows[len(node.operands)], *map(Window, (scratch, *read))]
    notes = ["from NumPy's own stream" + ", and waits to learn how far that has moved" * (len(written) > 1)]
    details = {"kernel": written, "launches": len(written), "notes": notes}
    return Step("draw", step.group, windows, add_to, costs.GPU_DRAW_NS, details, on_gpu=True, by_value=read)
