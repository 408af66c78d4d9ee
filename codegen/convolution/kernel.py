"""A chain of layers that runs band by band of rows, as data. Its text is its key.

A task is one row of a strip of columns of an image, for a part of the channels. A thread takes consecutive tasks, and
works through them a band at a time. It keeps the rows that each layer reads in a ring of its own, between zeros.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.codegen.convolution.layer import Axis, Layer
from jitfuse.codegen.cpu import CACHE_LINE
from jitfuse.codegen.records import record

_LATENCY, _SLIDING_LATENCY = 4.2, 5.5  # cycles between two terms of one sum, which a sliding tile has close together
_WIDEST_PART_OF_ROW = 14
_PRODUCTS_THAT_DOUBLE = 1300


class Schedule(NamedTuple):
    """The cuts of the last layer's result, which change no bit. A chain has one strip and one part."""

    strip: int  # columns; the last strip overlaps the one before
    parts: int  # of the blocks of channels
    band: int  # rows


class Ring(NamedTuple):
    """The rows of a source that a thread holds. Row `y` is in slot `y % slots`, and one more slot stays zero."""

    slots: int
    columns: int
    channels: int
    is_planar: bool  # whether a channel's columns are consecutive, and not a column's channels
    line: int  # the items of a cache line

    def _pitch(self, items: int) -> int:
        """Return an odd number of lines, so that consecutive runs fall into different sets of a cache."""
        return 1 << (items - 1).bit_length() if items <= self.line else (-(-items // self.line) | 1) * self.line

    @property
    def pixel(self) -> int:
        return 1 if self.is_planar else self._pitch(self.channels)

    @property
    def channel(self) -> int:
        return self._pitch(self.columns) if self.is_planar else 1

    @property
    def row(self) -> int:
        return self._pitch(self.channels * self.channel if self.is_planar else self.columns * self.pixel)

    @property
    def items(self) -> int:
        return (self.slots + 1) * self.row + self.line


class Stage(NamedTuple):
    """A layer with the sizes in which a thread runs it."""

    layer: Layer
    strip: int
    band: int
    tile: int  # the columns whose sums are in registers at once; for Winograd's method, the squares
    pitch: int  # the columns in a row of the band's sums
    ring: Ring

    @property
    def squares(self) -> int:
        """The most squares of 2 x 2 positions in a band, rounded up to whole tiles."""
        return -(-(self.band // 2 * (self.pitch // 2)) // self.tile) * self.tile


def rows_of_a_task(layer: Layer) -> int:
    return 2 if layer.method.name == "winograd" else 1


def open_sums(layer: Layer) -> int:
    """Return the positions along a row to which a pixel adds, at most."""
    return -(-layer.geometry.across.taps // layer.geometry.across.stride)


class Term(NamedTuple):
    """A product in a row of taps. The pixel and the position are counted from a tile's first."""

    pixel: int
    position: int
    tap: int


def sliding_terms(layer: Layer, tile: int) -> tuple[list[Term], list[Term]]:
    """Return the terms of a tile by pixel: those that always count, and those that are known to lie in the padding."""
    return _terms(layer.geometry.across, tile, layer.method.skips_zeros)


@functools.lru_cache(maxsize=256)
def _terms(across: Axis, tile: int, skips_zeros: bool) -> tuple[list[Term], list[Term]]:
    pairs = itertools.product(range(tile), range(across.taps))
    terms = sorted(Term(position * across.stride + tap * across.dilation, position, tap) for position, tap in pairs)
    if tile < across.positions or not skips_zeros:
        return terms, []
    source = range(across.before, across.before + across.pixels)
    return [term for term in terms if term.pixel in source], [term for term in terms if term.pixel not in source]


def tile_cycles(layer: Layer, tile: int) -> float:
    """Estimate a tile's cycles for one tap of one channel, which are bound by arithmetic, by loads or by latency.

    Longer code counts as a little slower, since it takes longer to compile.
    """
    method, taps, latency = layer.method, 1, _LATENCY
    products, loads = tile * method.vectors, tile + method.vectors
    if method.name in ("sliding", "depthwise"):
        terms, taps, latency = sliding_terms(layer, tile)[0], layer.geometry.across.taps, _SLIDING_LATENCY
        products, loads = len(terms) * method.vectors, len({term.pixel for term in terms}) + taps * method.vectors
    cycles = max(products / 2, loads * 0.52, taps * latency) + loads * 0.02
    return cycles * (1 + products / _PRODUCTS_THAT_DOUBLE) / (taps * method.fold)


def widest_tile(layer: Layer, registers: int) -> int:
    held_taps = layer.geometry.across.taps if layer.method.name in ("sliding", "depthwise") else 1
    return (registers - 1) // layer.method.vectors - held_taps


@functools.lru_cache(maxsize=1024)
def best_tile(layer: Layer, columns: int, registers: int) -> int:
    """Return the width of the tiles that cover these columns soonest."""
    widest = min(widest_tile(layer, registers), columns)
    widths = {*range(1, min(widest, _WIDEST_PART_OF_ROW) + 1), *([widest] if widest == columns else [])}
    return min(sorted(widths), key=lambda tile: -(-columns // tile) * tile_cycles(layer, tile))


def _stage(layer: Layer, schedule: Schedule, is_planar: bool, itemsize: int, registers: int) -> Stage:
    (strip, parts, band), geometry, name = schedule, layer.geometry, layer.method.name
    if name == "sparse":
        tile, pitch = 1, strip + open_sums(layer) - 1
        columns = pitch * geometry.across.stride
    elif name == "winograd":
        pitch = strip + strip % 2
        tile, columns = best_tile(layer, band // 2 * (pitch // 2), registers), pitch + 2
    else:  # the last tile overlaps the one before, unless it has to add to sums
        tile = best_tile(layer, strip, registers)
        pitch = strip if layer.passes == 1 else -(-strip // tile) * tile
        columns = geometry.across.reach(pitch)
    if strip == geometry.across.positions:
        columns = max(columns, geometry.across.before + geometry.across.pixels)
    channels = geometry.groups * geometry.inputs // (parts if geometry.groups > 1 else 1)
    slots = min(geometry.down.reach(band), geometry.down.pixels)
    reads_items = name in ("dense", "sliding") and layer.method.fold == 1  # one by one, so in any order
    ring = Ring(slots, columns, channels, is_planar and reads_items, CACHE_LINE // itemsize)
    return Stage(layer, strip, band, tile, pitch, ring)


def stages_of(
    layers: Sequence[Layer], schedule: Schedule, is_planar: bool, itemsize: int, registers: int
) -> tuple[Stage, ...]:
    """Return the stages of a chain. `is_planar` says whether the columns of its source are consecutive."""
    stages: list[Stage] = []
    for number, layer in reversed(list(enumerate(layers))):
        stages.insert(0, _stage(layer, schedule, is_planar and not number, itemsize, registers))
        schedule = Schedule(layer.geometry.across.pixels, 1, stages[0].ring.slots)
    return tuple(stages)


def task_count(last: Layer, schedule: Schedule) -> int:
    geometry = last.geometry
    strips, rows = -(-geometry.across.positions // schedule.strip), -(-geometry.down.positions // rows_of_a_task(last))
    return geometry.images * strips * schedule.parts * rows


class Argument(NamedTuple):
    dtype: np.dtype
    strides: tuple[int, ...]  # in items; those of an image are along (image, row, column, channel)


@record
class Bands:
    arguments: tuple[Argument, ...]  # the result, the source, and then the operands of each layer
    stages: tuple[Stage, ...]
    schedule: Schedule
    fastmath: bool

    @property
    def blocks(self) -> int:
        """The number of tasks."""
        return task_count(self.stages[-1].layer, self.schedule)

    def __str__(self) -> str:
        arguments = ", ".join(f"{dtype}{list(strides)}" for dtype, strides in self.arguments)
        lines = [f"convolution({arguments})" + (" fastmath" if self.fastmath else ""), str(self.schedule)]
        for layer, strip, band, tile, pitch, ring in self.stages:
            lines += [str(layer.geometry), f"  {layer.method}", f"  {ring}"]
            lines.append(f"  {band} x {strip} positions, tile {tile}, pitch {pitch}")
            for number, (op, dtype, args, constant) in enumerate(layer.epilogue, 1 + layer.epilogue_operands):
                lines.append(f"  v{number}: {dtype} = {op}({constant.hex() or ', '.join(f'v{n}' for n in args)})")
        return "\n".join(lines)
