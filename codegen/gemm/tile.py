"""The innermost kernel: a few rows by a few vectors of sums, which stay in registers along the depth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from jitfuse.codegen.builder import BOOL, I32, Pointer, Vec, fma, intrinsic
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.tasks import divide

LINE = 64  # bytes
_MOST_ROWS = 8

Number: TypeAlias = Vec | int  # an int64, which may be known beforehand


class Tile(NamedTuple):
    """The shape of a tile, in items. A complex item is two `parts` along each axis, so it has four sums."""

    rows: int
    columns: int
    parts: int
    lanes: int

    @property
    def vectors(self) -> list[tuple[int, int]]:
        """The start and the lanes of each vector in a row. The last is cut short, so nothing is read past an edge."""
        width = self.columns * self.parts
        return [(start, min(self.lanes, width - start)) for start in range(0, width, self.lanes)]


def tile_for(columns: int, dtype: np.dtype, cpu: Cpu, rows: int = _MOST_ROWS) -> Tile:
    """Return the largest tile that leaves registers for one row of B and one item of A. For few rows it is wider."""
    parts, items, usual = 1 + (dtype.kind == "c"), cpu.vector_bytes // dtype.itemsize, cpu.registers // 8
    temporaries = (0 if cpu.has_fma else 1) if dtype.kind in "fc" else 1 if dtype.itemsize in (2, 4) else 5
    free, needed = cpu.registers - 1 - temporaries, -(-columns // items)
    vectors = needed if needed <= usual + 1 else min(max(usual, free // (rows * parts + 1)), 2 * usual, needed)
    height = min(free // vectors - 1, _MOST_ROWS) // parts
    return Tile(height, min(vectors * items, columns), parts, items * parts)


def dot_tile_for(columns: int, dtype: np.dtype, cpu: Cpu) -> Tile:
    """Return a tile of dot products, which has a whole vector of sums for each item. Its strips are nearly equal."""
    strips = -(-columns // (5 if cpu.registers > 16 else 3 if cpu.has_fma else 2))
    return Tile(4, -(-columns // strips), 1, cpu.vector_bytes // dtype.itemsize)


class Strip(NamedTuple):
    """A tile's rows of A, or its columns of B."""

    first: Pointer
    offsets: tuple[Number, ...]  # of each row or column; those of B are consecutive
    along: Number  # the step in depth


class Stream(NamedTuple):
    """Memory that later tiles will read. A tile prefetches it at a steady pace, so that the wait is hidden."""

    first: Pointer
    pace: Vec  # in items, for each iteration

    def prefetch(self, step: Vec) -> None:
        """Fetch a line into the second cache."""
        fn = step.fn
        fn.module.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        fn.do(f"call void @llvm.prefetch.p0(ptr {self.first.at(step * self.pace).ref}, i32 0, i32 2, i32 1)")


def first_lanes(count: Vec, lanes: int) -> Vec:
    """Return the mask of a vector's first lanes."""
    return count.fn.vector(range(lanes), I32) < intrinsic("smin", count, lanes).to(I32)


def _load(first: Pointer, lanes: int) -> Vec:
    """Load a vector. LLVM would put one of an odd length together from pieces, where one masked load does."""
    whole = 1 << (lanes - 1).bit_length()
    if whole == lanes or first.fn.cpu.vector_bytes < 32 or first.dtype.itemsize < 4:
        return first.load(lanes)
    return first.load_where(first.fn.vector([lane < lanes for lane in range(whole)], BOOL)).shuffle(range(lanes))


class Sums:
    """The registers of a tile. Its rows are `pitch` apart in memory, or lie at these offsets."""

    def __init__(self, tile: Tile, a: Strip, b: Strip, destination: Pointer, pitch: int | Sequence[Number]) -> None:
        self.tile, self.a, self.b, self.fn, dtype = tile, a, b, destination.fn, destination.dtype
        offsets = [row * pitch for row in range(tile.rows)] if isinstance(pitch, int) else pitch
        self.rows = [destination.at(offset) for offset in offsets]
        zeros = [self.fn.const(0, dtype, lanes) for _, lanes in tile.vectors]
        self.totals = [[self.fn.variable(zero) for zero in zeros] for _ in range(tile.rows * tile.parts)]
        self.lines = range(0, tile.columns * tile.parts, LINE // dtype.itemsize)

    def prefetch(self) -> None:
        for row in self.rows:
            for start in (*self.lines, self.lines.stop - 1):  # a row that is not aligned has one line more
                row.at(start).prefetch()

    def multiply(
        self, start: Number, stop: Number, together: int = 1, ahead: Number = 0,
        later: Stream | None = None, copy: Strip | None = None,
    ) -> None:  # fmt: skip
        """Multiply along the depth, `together` steps in a turn, and prefetch B this many items `ahead`.

        What is loaded of B is also stored in the `copy`, if there is one.
        """
        a, b = self.a, self.b
        rows = [a.first.at(offset) for offset in a.offsets]
        near = b.first.at(ahead) if isinstance(ahead, Vec) or ahead else None
        with self.fn.loop(start, stop, together) as first:
            if later:
                later.prefetch(divide(first, together)[0])
            for step in (first + step if step else first for step in range(together)):
                left, right = step * a.along, step * b.along
                if near:
                    for line in self.lines:
                        near.at(right).at(line).prefetch()
                vectors = [_load(b.first.at(right).at(column), lanes) for column, lanes in self.tile.vectors]
                if copy:
                    for (column, _), vector in zip(self.tile.vectors, vectors):
                        copy.first.at(step * copy.along).at(column).store(vector)
                for row, totals in zip(rows, self.totals):
                    item = row.at(left).load()
                    spread = {lanes: item.spread(lanes) for lanes in dict.fromkeys(v.lanes for v in vectors)}
                    for vector, total in zip(vectors, totals):
                        total.set(fma(spread[vector.lanes], vector, total.value))

    def combine_parts(self) -> None:
        """Turn the four sums of each complex item into its two parts, which halves the rows."""
        for by_real, by_imaginary in zip(self.totals[::2], self.totals[1::2]):
            for total, other in zip(by_real, by_imaginary):
                lanes = total.value.lanes
                turned = other.value.shuffle([lane ^ 1 for lane in range(lanes)])
                picks = [lane + lanes * (lane % 2) for lane in range(lanes)]
                total.set((total.value - turned).shuffle(picks, total.value + turned))
        self.totals = self.totals[::2]

    def add_stored(self) -> None:
        for row, totals in zip(self.rows, self.totals):
            for (column, lanes), total in zip(self.tile.vectors, totals):
                total.set(total.value + row.at(column).load(lanes))

    def store(self) -> None:
        for row, totals in zip(self.rows, self.totals):
            for (column, _), total in zip(self.tile.vectors, totals):
                row.at(column).store(total.value)
