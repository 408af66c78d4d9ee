"""Elementwise work on a box of rows, columns and channels. Arrays in another layout are transposed in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import access
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import Function, Pointer, Vec, intrinsic
from jitfuse.codegen.convolution.layer import Layer

_TRANSPOSED_BYTES = 16


def advanced(pointer: Pointer, count: Vec | int, stride: int) -> Pointer:
    """Return the address `count` strides further on."""
    known = count if isinstance(count, int) else count.constant if stride else 0
    return pointer.at(known * stride if known is not None else count if stride == 1 else count * stride)


class View(NamedTuple):
    """The rows of an image, wherever they lie."""

    first: Pointer
    row: Callable[[Pointer, Vec], Pointer]  # moves an address to the row of this number
    pixel: int
    channel: int

    def shifted(self, columns: Vec | int = 0, channels: Vec | int = 0) -> View:
        return self._replace(first=advanced(advanced(self.first, channels, self.channel), columns, self.pixel))

    def in_row(self, row: Vec) -> View:
        return self._replace(first=self.row(self.first, row))


class Box(NamedTuple):
    top: Vec
    bottom: Vec
    columns: Vec
    fewest_columns: int
    channels: int


@contextmanager
def covering(fn: Function, extent: Vec | int, width: int) -> Iterator[Vec]:
    """Emit a loop over the starts of runs that cover an extent. The last overlaps the one before, and needs no mask."""
    known = fn.index(extent).constant
    if known == width:
        with fn.carrying(()):
            yield fn.index(0)
        return
    with fn.loop(0, extent, width) as start:
        yield start if known is not None and known % width == 0 else intrinsic("smin", start, extent - width)


def finished(layer: Layer, total: Vec, *operands: Vec) -> Vec:
    """Return the value of a layer's epilogue."""
    values = [total, *operands]
    for op, dtype, args, constant in layer.epilogue:
        if op == "constant":
            values.append(total.fn.const(np.frombuffer(constant, dtype)[0], dtype))
        else:
            values.append(compute(op, dtype, *(values[arg] for arg in args)))
    return values[-1]


def _loaded(first: Pointer, along: int, across: int, lanes: int, count: int) -> list[Vec]:
    """Load `count` vectors that are `across` apart, and whose lanes are `along` apart."""
    if count > 1 and across == 1 and along not in (0, 1):
        return access.load_neighbours(first, along, count, lanes, False)
    places = [first.at(number * across) for number in range(count if across else 1)]
    vectors = [access.load(place, along, lanes) if along and lanes > 1 else place.load() for place in places]
    return vectors if across else vectors * count


def map_box(box: Box, write: View, reads: Sequence[View], function: Callable[..., Vec], is_planar: bool) -> None:
    """Store `function` of the items of `reads`. With `is_planar` the loop over channels is the outermost."""
    fn, itemsize = write.first.fn, write.first.dtype.itemsize
    by_channels = write.channel == 1 and box.channels > 1
    length, breadth = (box.channels, box.fewest_columns) if by_channels else (box.fewest_columns, box.channels)
    lanes, side = min(fn.cpu.vector_bytes // itemsize, 1 << length.bit_length() - 1), _TRANSPOSED_BYTES // itemsize

    def steps(view: View) -> tuple[int, int]:
        return (view.channel, view.pixel) if by_channels else (view.pixel, view.channel)

    transposes = any(along not in (0, 1) and across == 1 for along, across in map(steps, reads))
    count = side if transposes and min(lanes, breadth) >= side else 1
    channel_step, column_step = (lanes, count) if by_channels else (count, lanes)

    def by_channel(views: list[View]) -> Iterator[list[View]]:
        with covering(fn, box.channels, channel_step) as channel:
            yield [view.shifted(channels=channel) for view in views]

    def by_pixel(views: list[View]) -> Iterator[list[View]]:
        with fn.loop(box.top, box.bottom) as row:
            views = [view.in_row(row) for view in views]
            extent = box.columns if box.columns.constant is None else box.columns.constant
            with covering(fn, extent, column_step) as column:
                yield [view.shifted(columns=column) for view in views]

    outer, inner = (by_channel, by_pixel) if is_planar else (by_pixel, by_channel)
    for views in outer([write, *reads]):
        for target, *sources in inner(views):
            along, across = steps(target)
            for number, values in enumerate(zip(*(_loaded(v.first, *steps(v), lanes, count) for v in sources))):
                value = function(*values).spread(lanes)
                access.store(target.first.at(number * across), along if lanes > 1 else 1, value, False)
