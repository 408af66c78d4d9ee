"""Makes a loop that runs a block of iterations at a time, for the runtime to walk in the place of the user's loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.blocking.frame import STATE_BYTES
from jitfuse.codegen.blocking.sweep import Sweep
from jitfuse.codegen.blocking.wavefront import Wavefront
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.node import Input
from jitfuse.ir.regions import Repeat
from jitfuse.lower.blocking.iteration import Iteration, iteration_of
from jitfuse.lower.blocking.stencils import wavefront
from jitfuse.lower.blocking.sweeps import sweep
from jitfuse.plan.memory import Memory, Place, Size, Window, Workspace
from jitfuse.plan.steps import RegionBody, Step
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs

_FEWEST_ITERATIONS = 3
_FEW_STAGES = 12
_MANY_TASKS = 128


def _note(kernel: Wavefront | Sweep) -> str:
    if isinstance(kernel, Wavefront):
        return f"tiled in time: each band of rows runs up to {kernel.signature.most_iterations} iterations at once"
    return f"in blocks of {kernel.height} independent rows{', on transposed tiles' if kernel.tiles else ''}"


def _walked(body: RegionBody, iteration: Iteration, kernel: Wavefront | Sweep, phases: int, cpu: Cpu) -> RegionBody:
    repeat, signature = iteration.repeat, kernel.signature
    block, counter = ix.Symbol(f"{repeat.counter}_block", repeat.counter.extent), Size(repeat.counter.index)
    state, test = Workspace(STATE_BYTES), Input((), (), bool)
    common: list[Memory] = [iteration.memories[buffer] for buffer in signature.buffers]
    common += [*(Size(size.index) for size in signature.sizes), Size(repeat.count), Size(block.index)]
    source = KernelSource(str(kernel), 1, lambda: kernel.to_llvm(cpu))

    # The runtime would give each thread several of many tasks, but each more tile of a wavefront costs a triangle.
    tasks = kernel.blocks if isinstance(kernel, Sweep) or kernel.blocks < _MANY_TASKS else 0

    def emit(plan: PlanWriter, places: Sequence[Place]) -> None:
        for phase in places[len(common) + 3 :]:
            arguments = [*places[: len(common)], phase, *places[len(common) : len(common) + 3]]
            plan.add_kernel(source, 0, arguments, kernel.blocks > 1, 0, tasks)

    steps = body.turn.steps
    windows = [Window(memory) for memory in (*common, state, counter, test, *map(Size, range(phases)))]
    time_ns = sum(step.time_ns for step in steps) * min(signature.most_iterations, ix.estimate(repeat.count))
    details = {"kernel": kernel, "notes": [_note(kernel)]}
    step = Step("loop", steps[0].group, windows, emit, time_ns, details, sets=(counter,))
    return RegionBody(
        replace(repeat, counter=block, test=len(body.inputs)),
        replace(body.turn, steps=[step, *(each for each in steps if each.is_poll)]),
        [*body.inputs, test],
        body.outside | {test: Workspace(1), state: state},
        body.cycles,
    )


def in_blocks(body: RegionBody, repeat: Repeat, options: Options, cpu: Cpu) -> RegionBody | None:
    """Return a loop that does the same work in blocks of iterations, if there is one and it pays."""
    iteration_ns = sum(step.time_ns for step in body.turn.steps)
    if ix.estimate(repeat.count) < _FEWEST_ITERATIONS or iteration_ns > costs.LONGEST_BLOCK_NS:
        return None
    if not (iteration := iteration_of(body, repeat)):
        return None
    # Each stage takes a while to compile, while equal kernels would be compiled once.
    if (len(iteration.stages) - _FEW_STAGES) * costs.KERNEL_NS / 8 > iteration_ns * ix.estimate(repeat.count):
        return None
    if options.enabled("sweeps") and (rows := sweep(iteration, iteration_ns, options.fastmath, cpu)):
        return _walked(body, iteration, rows, 1, cpu)
    if options.enabled("time_tiles") and not body.is_light:
        layouts = body.turn.partition.layouts
        if kernel := wavefront(iteration, layouts, iteration_ns, options.fastmath):
            return _walked(body, iteration, kernel, 2, cpu)
    return None
