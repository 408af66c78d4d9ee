"""Turns `Bands` into LLVM IR: the loops over a thread's tasks, their bands, and the layers of each band."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import pages
from jitfuse.codegen.builder import Function, Module, Mutable, Pointer, Vec, intrinsic
from jitfuse.codegen.convolution import dense, sparse, winograd
from jitfuse.codegen.convolution.band import Band, Block
from jitfuse.codegen.convolution.boxes import Box, View, advanced, map_box
from jitfuse.codegen.convolution.counters import DeepFunction
from jitfuse.codegen.convolution.kernel import Bands, Stage, rows_of_a_task
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.tasks import divide, only_if, private_memory, times

_METHODS = {"dense": dense, "sliding": dense, "depthwise": dense, "sparse": sparse, "winograd": winograd}


class _Memory(NamedTuple):
    """The bytes that a thread needs for a stage, in the order in which they lie."""

    ring: int
    scratch: int
    sums: int


def _memory(stage: Stage, itemsize: int) -> _Memory:
    name = stage.layer.method.name
    scratch = sparse.scratch_bytes(stage) if name == "sparse" else 0
    scratch += winograd.scratch_items(stage) * itemsize if name == "winograd" else 0
    sizes = stage.ring.items * itemsize, scratch, stage.band * stage.pitch * stage.layer.method.width * itemsize
    return _Memory(*(-(-nbytes // CACHE_LINE) * CACHE_LINE for nbytes in sizes))


def _reads_zeros(stage: Stage) -> bool:
    """Return whether a stage reads padding. What only idle lanes read is zero too, as stray bits could be slow."""
    geometry, method, *_ = stage.layer
    has_idle_lanes = stage.pitch > stage.strip or (geometry.is_depthwise and stage.ring.channels < method.lanes)
    return (
        geometry.down.is_padded or geometry.across.is_padded or has_idle_lanes or method.name in ("sparse", "winograd")
    )


class _BandsEmitter:
    def __init__(self, kernel: Bands, fn: Function, memory: Pointer, sizes: list[_Memory]) -> None:
        self.kernel, self.fn, self.sizes, dtype = kernel, fn, sizes, kernel.arguments[0].dtype
        self.pointers = [fn.argument(position, own.dtype) for position, own in enumerate(kernel.arguments)]
        self.first_operands = list(itertools.accumulate((s.layer.operand_count for s in kernel.stages), initial=2))
        offsets = itertools.accumulate((nbytes for own in sizes for nbytes in own), initial=0)
        places = [Pointer(fn, memory.at(offset).ref, dtype) for offset in offsets]
        self.rings, self.scratch, self.sums = (places[start::3] for start in range(3))
        geometry, strip = kernel.stages[-1].layer.geometry, kernel.schedule.strip
        self.lefts = [min(x, geometry.across.positions - strip) for x in range(0, geometry.across.positions, strip)]

    def clear(self) -> None:
        for stage, ring, size in zip(self.kernel.stages, self.rings, self.sizes):
            if _reads_zeros(stage):
                pages.fill(ring, self.fn.index(size.ring + size.scratch))

    def _argument(self, position: int, image: Vec, column: Vec | int = 0) -> View:
        images, rows, pixel, channel = self.kernel.arguments[position].strides
        first = advanced(self.pointers[position], image, images)
        return View(first, lambda at, row: advanced(at, row, rows), pixel, channel).shifted(column)

    def _ring(self, number: int) -> View:
        ring = self.kernel.stages[number].ring

        def in_row(first: Pointer, row: Vec) -> Pointer:
            return advanced(first, divide(row, ring.slots)[1], ring.row)

        return View(self.rings[number], in_row, ring.pixel, ring.channel)

    def _load_rows(self, image: Vec, left: Vec, channel: Vec, top: Vec, bottom: Vec) -> None:
        """Copy rows of the source into the first ring."""
        stage = self.kernel.stages[0]
        across, reach = stage.layer.geometry.across, stage.layer.geometry.across.reach(stage.strip)
        starts = [x * across.stride - across.before for x in self.lefts]
        counts = [min(start + reach, across.pixels) - max(start, 0) for start in starts]
        if len(starts) == 1:
            first, skipped, columns = self.fn.index(0), self.fn.index(across.before), self.fn.index(counts[0])
        else:
            start = left * across.stride - across.before
            first = intrinsic("smax", start, 0)
            skipped, columns = first - start, intrinsic("smin", start + reach, across.pixels) - first
        source = self._argument(1, image, first).shifted(channels=channel)
        box = Box(top, bottom, columns, min(counts), stage.ring.channels)
        map_box(box, self._ring(0).shifted(skipped), [source], lambda x: x, abs(source.channel) > abs(source.pixel))

    def _band(self, number: int, image: Vec, left: Vec, channel: Vec, top: Vec, bottom: Vec) -> Band:
        stages, first = self.kernel.stages, self.first_operands[number]
        skips = stages[number].layer.method.skips_zeros
        are_finite = abs(self.pointers[first + 1].load()) < np.inf if skips else None
        operands = [self._argument(k, image, left) for k in range(first + 1 + skips, self.first_operands[number + 1])]
        if number + 1 < len(stages):
            result = self._ring(number + 1).shifted(stages[number + 1].layer.geometry.across.before)
        else:
            result = self._argument(0, image, left)
        ring, weights, private = self.rings[number], self.pointers[first], (self.sums[number], self.scratch[number])
        return Band(stages[number], top, bottom, ring, channel, weights, are_finite, *private, result, operands)

    def _new_rows(self, top: Vec, bottom: Vec, held: list[Mutable]) -> list[tuple[Vec, Vec]]:
        """Return the rows to load, and then those for each stage to compute. `held` is where each ring's rows end."""
        rows = [(top, bottom)]
        for stage, end in zip(self.kernel.stages[::-1], held[::-1]):
            down, (top, bottom) = stage.layer.geometry.down, rows[0]
            stop = intrinsic("smin", bottom * down.stride + (down.reach(0) - down.before), down.pixels)
            rows.insert(0, (intrinsic("smax", top * down.stride - down.before, end.value), stop))
            end.set(intrinsic("smax", stop, 0))
        return rows

    def rows(self, number: Vec, start: Vec, stop: Vec) -> None:
        """Compute some rows of one part of a strip of an image, which `number` names."""
        fn, stages, (strip, parts, height) = self.fn, self.kernel.stages, self.kernel.schedule
        rest, part = divide(number, parts)
        image, left = divide(rest, len(self.lefts))
        if len(self.lefts) > 1:
            left = intrinsic("smin", left * strip, self.lefts[-1])
        is_cut = parts > 1 and stages[0].layer.geometry.groups > 1
        channel = part * stages[0].ring.channels if is_cut else fn.index(0)
        held = [fn.variable(fn.index(0)) for _ in stages]
        with fn.loop(start, stop, height) as top:
            rows = self._new_rows(top, intrinsic("smin", top + height, stop), held)
            self._load_rows(image, left, channel, *rows[0])
            for position, stage in enumerate(stages):
                band, blocks = self._band(position, image, left, channel, *rows[position + 1]), stage.layer.blocks
                if stage.layer.method.name == "sparse":
                    sparse.list_channels(band, *rows[position])
                elif stage.layer.method.name == "winograd":
                    winograd.transform_source(band)
                first, end = (divide((part + k) * blocks, parts)[0] for k in (0, 1))
                with times(fn, blocks) if parts == 1 else fn.loop(first, end) as block:
                    _METHODS[stage.layer.method.name].sum_block(Block(band, block))


def to_llvm(kernel: Bands, cpu: Cpu) -> str:
    module = Module(cpu)
    fn, last = module.function(kernel.fastmath, DeepFunction), kernel.stages[-1].layer
    sizes = [_memory(stage, kernel.arguments[0].dtype.itemsize) for stage in kernel.stages]
    first, end = (part * kernel.blocks / fn.parts for part in (fn.part, fn.part + 1))
    unit, height = rows_of_a_task(last), last.geometry.down.positions
    in_column = -(-height // unit)
    fn.return_if(first >= end, 0)
    with private_memory(fn, sum(map(sum, sizes))) as memory:
        emitter, task = _BandsEmitter(kernel, fn, memory, sizes), fn.variable(first)
        with fn.do_while() as go_on_if:
            number, start = divide(task.value, in_column)
            count = intrinsic("smin", in_column - start, end - task.value)
            # The padding moves from one strip to the next.
            with only_if(task.value.eq(first) if len(emitter.lefts) == 1 else None):
                emitter.clear()
            with fn.carrying(()):
                emitter.rows(number, start * unit, intrinsic("smin", (start + count) * unit, height))
            task.set(task.value + count)
            go_on_if(task.value < end)
    return str(module)
