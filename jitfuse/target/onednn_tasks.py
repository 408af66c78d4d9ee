"""Cuts a call of oneDNN into tasks: smaller calls, of which each computes a box of the result on one thread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jitfuse.ir.onednn import Call, Cuts, Slide, Tensor
from jitfuse.target import costs

_MOST_TASKS = 4  # for each thread
_CACHED_STAGE_BYTES = 128 << 10  # copying more than this for one task costs half as much again
_NARROW_SLOWNESS = {8: 1.8, 16: 1.2}  # by output channels, in blocks of 8: too few sums to hide their latency
_MOST_BLOCKS_AS_TAPS = 32  # some kernels are unrolled over their taps

Box = Mapping[int, range]  # the dimensions that are cut, and what is left of each


class Slice(NamedTuple):
    """The part of an array that a task uses, as runs of bytes at even steps."""

    offset: int
    run_bytes: int
    axes: tuple[tuple[int, int], ...]  # (extent, stride), slowest first
    is_copied: bool  # whether the task works on a dense copy

    @property
    def runs(self) -> int:
        return math.prod(extent for extent, _ in self.axes)


class Task(NamedTuple):
    call: Call
    slices: tuple[Slice, ...]  # of the result, and then of each operand


def block_of(tensor: Tensor, dim: int) -> int:
    """Return the number of items along a dimension that a tensor's format keeps together."""
    return math.prod([extent for own, extent in tensor.blocks if own == dim][1:])


def long_blocks(blocks: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the axes of a format that have more than one item, and so decide where items lie."""
    return [block for block in blocks if block[1] > 1]


def _sliced(tensor: Tensor, box: Box, may_stride: bool = False) -> tuple[Tensor, Slice]:
    """Return a box of a tensor, which starts on whole blocks. Dimensions of one item are broadcast, and stay."""
    box = {dim: span for dim, span in box.items() if tensor.dims[dim] > 1 or not span}
    dims = tuple(len(box[dim]) if dim in box else extent for dim, extent in enumerate(tensor.dims))
    outermost = {dim: axis for axis, (dim, _) in reversed(list(enumerate(tensor.blocks)))}
    stride = np.dtype(tensor.dtype).itemsize
    offset, run_bytes, axes, blocks = 0, stride, list[tuple[int, int]](), list[tuple[int, int]]()
    for axis, (dim, whole) in reversed(list(enumerate(tensor.blocks))):
        extent = whole
        if dim in box and axis == outermost[dim]:
            block = block_of(tensor, dim)
            offset, extent = offset + box[dim].start // block * stride, -(-len(box[dim]) // block)
        if run_bytes == stride:
            run_bytes *= extent
        elif extent > 1:
            axes.insert(0, (extent, stride))
        blocks.insert(0, (dim, extent))
        stride *= whole
    part = Tensor(dims, tensor.blocks if axes and may_stride else tuple(blocks), tensor.dtype)
    return part, Slice(offset, run_bytes, tuple(axes), bool(axes) and not may_stride)


def _window(span: range, slide: Slide, taps: int, extent: int) -> tuple[range, Slide]:
    """Return the pixels that some positions of a convolution read along an axis, and the padding that is left."""
    start = span.start * slide.stride - slide.before
    stop = start + (len(span) - 1) * slide.stride + (taps - 1) * slide.dilation + 1
    pixels = range(max(start, 0), min(stop + slide.stride - 1, extent))  # whole strides suit more of oneDNN's kernels
    return pixels, slide._replace(before=max(-start, 0), after=max(stop - extent, 0))


def _is_grouped(call: Call) -> bool:
    return call.weights is not None and len(call.weights.dims) > len(call.result.dims)


def _convolution_boxes(call: Call, box: Box) -> tuple[Box, Box, tuple[Slide, ...]]:
    """Return the boxes of the source and the weights that a box of the result needs, and its slides."""
    assert call.weights
    source, weights, slides = dict(box), {}, list(call.slides)
    if (channels := source.pop(1, None)) and _is_grouped(call):
        _, outputs, inputs, *_ = call.weights.dims
        weights[0] = groups = range(channels.start // outputs, channels.stop // outputs)
        source[1] = range(groups.start * inputs, groups.stop * inputs)
    elif channels:
        weights[0] = channels
    for dim, taps in enumerate(call.weights.dims[-len(slides) :], 2):
        if dim in box:
            source[dim], slides[dim - 2] = _window(box[dim], slides[dim - 2], taps, call.source.dims[dim])
    return source, weights, tuple(slides)


def _with_blocks_as_taps(task: Task) -> Task:
    """Return a task that reads some pixels of a blocked source in place, if it is a pointwise convolution.

    The blocks of channels lie one after another, so they are the taps of a dilated convolution over a single block.
    """
    call, (result, source, *others) = task
    if not (call.weights and call.source.is_blocked and call.slides == (Slide(),) and len(source.axes) == 1):
        return task
    (images, inputs, pixels), block, outputs = call.source.dims, call.source.shape[-1], call.result.dims[1]
    taps, distance = inputs // block, source.axes[0][1] * pixels // source.run_bytes
    layout = ((0, outputs // block), (1, taps), (1, block), (0, block))
    is_pointwise = call.weights.dims == (outputs, inputs, 1) and long_blocks(call.weights.blocks) == long_blocks(layout)
    if not (is_pointwise and images == 1 and taps <= _MOST_BLOCKS_AS_TAPS):
        return task
    length = (taps - 1) * distance + pixels
    call = call._replace(
        source=call.source._replace(dims=(1, block, length), blocks=((0, 1), (1, 1), (2, length), (1, block))),
        weights=call.weights._replace(dims=(outputs, block, taps), blocks=(layout[0], (1, 1), (2, taps), *layout[2:])),
        slides=(Slide(dilation=distance),),
    )
    return Task(call, (result, source._replace(is_copied=False), *others))


def _task(call: Call, box: Box) -> Task:
    """Return the task for a box of the result. Only a convolution needs all its arrays to be dense."""
    slices = []

    def cut(tensor: Tensor, own: Box, may_stride: bool = False) -> Tensor:
        part, where = _sliced(tensor, own, may_stride)
        slices.append(where)
        return part

    def without(dim: int) -> Box:
        return {own: span for own, span in box.items() if own != dim}

    if call.weights is None:
        return Task(Call(call.kind, 1, cut(call.result, box, True), cut(call.source, box, True)), tuple(slices))
    is_matmul, channels = call.kind == "matmul", box.get(1)
    source, weights, slides = (without(2), without(1), ()) if is_matmul else _convolution_boxes(call, box)
    part = Call(
        call.kind,
        1,
        cut(call.result, box),
        cut(call.source, source, is_matmul),
        cut(call.weights, weights, is_matmul),
        slides,
        call.bias and cut(call.bias, box if is_matmul else {0: channels} if channels else {}),
        tuple(post_op._replace(operand=post_op.operand and cut(post_op.operand, box)) for post_op in call.post_ops),
    )
    if part.taps and call.taps:
        cut(call.taps, {len(slides): channels} if channels else {})
    return _with_blocks_as_taps(Task(part, tuple(slices)))


def _spans(cuts: Cuts, dims: tuple[int, ...]) -> dict[int, list[range]]:
    return {dim: list(itertools.starmap(range, itertools.pairwise((0, *at, dims[dim])))) for dim, at in cuts}


def tasks_of(call: Call) -> list[Task]:
    """Return the tasks of a call, in the order in which their results lie in memory."""
    spans = _spans(call.cuts, call.result.dims)
    return [_task(call, dict(zip(spans, box))) for box in itertools.product(*spans.values())]


def distinct_calls(call: Call) -> list[Call]:
    """Return the calls that a call's tasks make, each once."""
    return list(dict.fromkeys(task.call for task in tasks_of(call)))


def _time_ns(call: Call) -> float:
    """Estimate the time of a call with its cuts, as if every task were the largest."""
    spans = _spans(call.cuts, call.result.dims)
    part, slices = _task(call, {dim: max(own, key=len) for dim, own in spans.items()})
    staged = sum(where.runs * where.run_bytes for where in slices if where.is_copied)
    in_blocks_of_8 = part.result.is_blocked and part.result.shape[-1] == 8 and not _is_grouped(part)
    slowness = _NARROW_SLOWNESS.get(part.result.dims[1], 1) if in_blocks_of_8 else 1
    task_ns = costs.TASK_NS + part.multiply_adds * costs.MULTIPLY_ADD_NS * slowness
    task_ns += sum(where.runs * (costs.STAGED_RUN_NS + where.run_bytes * costs.READ_BYTE_NS) for where in slices)
    task_ns += staged * costs.STAGED_BYTE_NS * (1 if staged <= _CACHED_STAGE_BYTES else 1.5)
    return math.ceil(call.task_count / call.threads) * task_ns + costs.HANDOVER_NS * bool(spans)


def _units(call: Call, lanes: int) -> list[int]:
    """Return the multiples at which each dimension of the result may be cut, so that vectors and blocks stay whole."""
    units = [1] * len(call.result.dims)
    if call.weights is None:
        for tensor in (call.result, call.source):
            units[tensor.blocks[-1][0]] = 2 * lanes
    elif call.kind == "matmul":
        units[2] = 2 * lanes
    elif _is_grouped(call):
        units[1] = math.lcm(call.weights.dims[1] * block_of(call.weights, 0), lanes)
    else:
        units[1] = math.lcm(block_of(call.weights, 0), lanes)
    return units


def keeps_blocks_whole(call: Call) -> bool:
    """Return whether the cuts of a call fall between the blocks of its weights."""
    units = _units(call, 1)
    return all(place % units[dim] == 0 for dim, places in call.cuts for place in places)


def _counts(most: list[int], threads: int) -> set[tuple[int, ...]]:
    """Return the numbers of pieces for each dimension that are worth trying, given the most that each can have."""
    divisors = [count for count in range(1, threads + 1) if threads % count == 0]
    even: set[tuple[int, ...]] = {()}
    for limit in most:
        even = {(*counts, min(n, limit)) for counts in even for n in divisors if math.prod(counts) * n <= threads}
    # More tasks than threads even out a dimension that does not divide, and keep copies in the cache.
    finer = {
        (*counts[:dim], min(limit, room // math.prod(counts)), *counts[dim + 1 :])
        for room in (2 * threads, _MOST_TASKS * threads)
        for counts in even
        for dim, limit in enumerate(most)
        if counts[dim] == 1 and (dim == 0 or math.prod(counts) == 1)
    }
    return even | finer


def _cuts_at_multiples(call: Call, units: list[int]) -> set[Cuts]:
    order = list(dict.fromkeys(dim for dim, _ in call.result.blocks))
    most = [-(-call.result.dims[dim] // units[dim]) for dim in order]
    return {
        tuple(
            (dim, tuple(-(-k * blocks // count) * units[dim] for k in range(1, count)))
            for dim, blocks, count in zip(order, most, counts)
            if count > 1
        )
        for counts in _counts(most, call.threads)
    }


def ranked_cuts(call: Call, lanes: int) -> list[tuple[float, Cuts]]:
    """Return the ways to cut a call, with their estimated times. The quickest comes first, and no cut at all last."""
    units = _units(call, lanes)
    candidates = _cuts_at_multiples(call, units)
    if call.slides and not _is_grouped(call) and units[1] > 2 * lanes:
        # oneDNN picks the weights' block by the number of channels, so the tasks may agree only on a narrower one.
        candidates |= _cuts_at_multiples(call, [units[0], 2 * lanes, *units[2:]])
    ranked = sorted((_time_ns(call._replace(cuts=cuts)), cuts) for cuts in candidates)
    return ranked[: [cuts for _, cuts in ranked].index(()) + 1]
