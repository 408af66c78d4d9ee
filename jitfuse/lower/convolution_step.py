"""Lowers a `Convolve` node to a kernel. Layers with equal sizes and strides get the same text, and so share one."""

from __future__ import annotations

from jitfuse.base.options import Options
from jitfuse.codegen.convolution import emit
from jitfuse.codegen.convolution.kernel import Argument, Bands, Stage, stages_of
from jitfuse.ir.convolve import Convolve
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Place, Window
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs
from jitfuse.target.convolution_tasks import best_schedule, dealt_tasks, is_worth_threads, planned_threads
from jitfuse.target.convolutions import layer_ns
from jitfuse.target.machine import Target

_FEWEST_PIECES = 8  # for each thread
_HOW = {
    "dense": "the direct sum",
    "sliding": "the direct sum",
    "sparse": "the direct sum without the zeros of its input",
    "depthwise": "depthwise",
    "winograd": "Winograd's F(2x2, 3x3)",
}


def _argument(window: Window) -> Argument:
    dtype, shape, strides = window.layout
    return Argument(dtype, tuple(stride // dtype.itemsize if n > 1 else 0 for n, stride in zip(shape, strides)))


def _note(stage: Stage) -> str:
    geometry, method, *_ = stage.layer
    channels = f"{geometry.source_shape[3]} to {geometry.result_shape[3]} channels"
    return f"{geometry.down.taps} x {geometry.across.taps}, {channels}: {_HOW[method.name]}"


def lower_convolution(group: Group, layouts: Layouts, options: Options, target: Target) -> Step:
    node, cpu, threads = group.only(Convolve), target.cpu, planned_threads(target)
    windows = [window_of(array, layouts) for array in (node, *node.operands)]
    arguments, itemsize = tuple(map(_argument, windows)), node.dtype.itemsize
    schedule, _ = best_schedule(node.layers, itemsize, cpu, threads)
    *_, pixel, channel = map(abs, arguments[1].strides)
    stages = stages_of(node.layers, schedule, not 0 < channel < pixel, itemsize, cpu.registers)
    kernel = Bands(arguments, stages, schedule, options.fastmath)
    source = KernelSource(str(kernel), 1, lambda: emit.to_llvm(kernel, cpu), costs.TILE_LINES // 2 * len(stages))
    time_ns = sum(layer_ns(layer, cpu) for layer in node.layers)
    threaded = kernel.blocks > 1 and is_worth_threads(node.layers, cpu)
    tasks = dealt_tasks(node.layers, schedule, itemsize, cpu, threads)
    # Between two pieces, a long step can hear a signal.
    pieces = min(int(time_ns // costs.KERNEL_PIECE_NS), kernel.blocks * 2 // max(schedule.band, 2))
    pieces = pieces if pieces >= _FEWEST_PIECES * threads else 0

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        plan.add_kernel(source, 0, places, threaded, pieces, tasks)

    details = {
        "kernel": kernel,
        "ops": list(node.ops),
        "source": list(node.sources),
        "methods": [layer.method.name for layer in node.layers],
        "notes": list(map(_note, stages)),
    }
    return Step("convolution", group, windows, add_to, time_ns, details)
