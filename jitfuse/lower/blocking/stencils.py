"""Tiles a stencil loop in time: chooses the height of its bands, the length of its blocks, and its most tiles."""

from __future__ import annotations

import math
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.blocking.frame import Signature
from jitfuse.codegen.blocking.wavefront import Wavefront
from jitfuse.codegen.instructions import instructions_in
from jitfuse.codegen.loops import Buffer, sizes_in
from jitfuse.ir.node import Input, Node
from jitfuse.ir.strides import Layouts
from jitfuse.lower.blocking.iteration import Iteration, accesses
from jitfuse.lower.blocking.shadows import add_shadows
from jitfuse.lower.blocking.skew import placed, skewed
from jitfuse.plan.memory import nbytes_of
from jitfuse.target import costs

# What a thread may count on having to itself in each level of the cache.
_FIRST_CACHE_BYTES, _SECOND_CACHE_BYTES, _THIRD_CACHE_BYTES = 32 << 10, 640 << 10, 6 << 20
_ENOUGH_ITERATIONS = 4  # of a block that stays in the second cache, for it to beat a longer one in the third
_MOST_ITERATIONS = 256
_MOST_DOUBLINGS = 10  # of the number of tiles
_SERIAL_SHARE = 1 / 4  # of the work, at most, may be in stages that cannot be cut


def _pitch(node: Node, buffer: Buffer, layouts: Layouts) -> int | None:
    """Return the addresses from one index of an array's slowest axis to the next, if they are known."""
    every = node.strides if isinstance(node, Input) else layouts.strides[node]  # the body may only hand an input on
    strides = [stride for stride, extent in zip(every, node.shape) if extent != 1]
    if not all(isinstance(stride, int) for stride in strides):
        return None
    return max([1, *map(abs, strides)]) * (node.dtype.itemsize // buffer.dtype.itemsize)


def _iterations(kernel: Wavefront, row_bytes: int, iteration_ns: float) -> int:
    """Return the most iterations of a block, so that the rows between its first stage and its last stay in cache."""
    second, third = (
        (nbytes // row_bytes - kernel.band - kernel.width) // kernel.slopes[1] + 1 if kernel.slopes[1] else nbytes
        for nbytes in (_SECOND_CACHE_BYTES, _THIRD_CACHE_BYTES)
    )
    fitting = max(second if second >= _ENOUGH_ITERATIONS else third, _ENOUGH_ITERATIONS)
    return max(min(fitting, _MOST_ITERATIONS, int(costs.LONGEST_BLOCK_NS / iteration_ns)), 1)


def _tiles(kernel: Wavefront, iterations: int, iteration_ns: float) -> int:
    """Return the number of tiles beyond which more threads lose, since narrower tiles make for shorter blocks."""
    slope = sum(kernel.slopes)
    work_ns = iteration_ns / 2  # the estimate is for kernels that are neither aligned nor in cache
    copies_ns = work_ns * bool(kernel.shadows)  # in each block

    def time_ns(tiles: int) -> float:
        block = min((kernel.rows // tiles - kernel.width) // slope + 1, iterations) if slope else iterations
        return (work_ns + copies_ns / block) / tiles + 2 * costs.HANDOVER_NS * math.log2(tiles) / block

    choices = {min(round(2 ** (step / 4)), kernel.rows // kernel.width) for step in range(4 * _MOST_DOUBLINGS + 1)}
    return min(sorted(choices), key=time_ns)


def wavefront(iteration: Iteration, layouts: Layouts, iteration_ns: float, fastmath: bool) -> Wavefront | None:
    """Return the kernel, unless a stage needs rows that lie far from its own. This changes the iteration."""
    pitches: dict[Buffer, int] = {}
    for buffer, memory in iteration.memories.items():
        if not isinstance(memory, Node) or not (pitch := _pitch(memory, buffer, layouts)):
            return None
        pitches[buffer] = pitch
    largest = max(nbytes_of(iteration.memories[buffer]) for buffer in iteration.written)
    shadows = add_shadows(iteration)
    pitches |= {shadow.buffer: pitches[shadow.array] for shadow in shadows}
    written = iteration.written.union(*(shadow[:2] for shadow in shadows))
    grids = {buffer for buffer in written if 16 * nbytes_of(iteration.memories[buffer]) >= largest}

    before = [stage for shadow in shadows for stage in shadow.before]
    bodies = [*before, *iteration.stages, *(stage for shadow in shadows for stage in shadow.after)]
    stages = [placed(body, pitches, grids) for body in bodies]
    repeated = range(len(before), len(before) + len(iteration.stages))
    work = [ix.estimate(instructions_in(stage.body)) for stage in stages]
    if sum(work[at] for at in repeated if stages[at].rows == 1) > _SERIAL_SHARE * sum(work):
        return None
    rows = max(stage.row + stage.rows for stage in stages)
    pairs = tuple((shadow.array, shadow.buffer) for shadow in shadows)
    if not (found := skewed(stages, repeated, pitches, written, iteration.cycles + pairs, rows)):
        return None

    stages, slopes, is_periodic = found
    used = {each.buffer for stage in stages if 2 * stage.rows > rows for each in accesses(stage.body)}
    row_bytes = max(sum(pitches[buffer] * buffer.dtype.itemsize for buffer in used), 1)
    counter = iteration.repeat.counter
    sizes = tuple(symbol for symbol in sizes_in(*bodies) if symbol != counter)
    signature = Signature(tuple(iteration.memories), sizes, counter, iteration.cycles, 0, fastmath)
    first, own, last = map(
        tuple, (stages[: repeated.start], stages[repeated.start : repeated.stop], stages[repeated.stop :])
    )
    band = max(_FIRST_CACHE_BYTES // row_bytes, 1)
    kernel = Wavefront(signature, own, pairs, first, last, rows, is_periodic, band, slopes, 1)
    if 2 * (kernel.width + sum(slopes)) > rows:
        return None
    iterations = _iterations(kernel, row_bytes, iteration_ns)
    tiles = _tiles(kernel, min(iterations, ix.estimate(iteration.repeat.count)), iteration_ns)
    return replace(kernel, signature=replace(signature, most_iterations=iterations), blocks=tiles)
