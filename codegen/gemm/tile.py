"""The innermost kernel: a few rows by a few vectors of sums, which stay in registers along the depth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitfuse.codegen.builder import Pointer, Vec, fma
from jitfuse.codegen.cpu import Cpu

LINE = 64  # bytes
_MOST_ROWS = 8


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


class Strip(NamedTuple):
    """A tile's rows of A, or its columns of B."""

    first: Pointer
    offsets: tuple[int, ...]  # of each row or column; those of B are consecutive
    along: int  # the step in depth


class Sums:
    """The registers of a tile."""

    def __init__(self, tile: Tile, a: Strip, b: Strip, destination: Pointer, pitch: int) -> None:
        self.tile, self.a, self.b, self.fn, dtype = tile, a, b, destination.fn, destination.dtype
        self.rows = [destination.at(row * pitch) for row in range(tile.rows * tile.parts)]
        self.totals = [[self.fn.variable(self.fn.const(0, dtype, n)) for _, n in tile.vectors] for _ in self.rows]
        self.lines = range(0, tile.columns * tile.parts, LINE // dtype.itemsize)

    def prefetch(self) -> None:
        for row in self.rows:
            for start in self.lines:
                row.at(start).prefetch()

    def multiply(self, start: Vec | int, stop: Vec, together: int = 1, ahead: int = 0) -> None:
        """Multiply along the depth, `together` steps in a turn, and prefetch B this many items `ahead`."""
        a, b = self.a, self.b
        with self.fn.loop(start, stop, together) as first:
            left, right = a.first.at(first * a.along), b.first.at(first * b.along)
            for step in range(together):
                for line in self.lines if ahead else ():
                    right.at(step * b.along + ahead + line).prefetch()
                vectors = [right.at(step * b.along + column).load(lanes) for column, lanes in self.tile.vectors]
                for offset, totals in zip(a.offsets, self.totals):
                    item = left.at(step * a.along + offset).load()
                    spread = {lanes: item.spread(lanes) for lanes in dict.fromkeys(v.lanes for v in vectors)}
                    for vector, total in zip(vectors, totals):
                        total.set(fma(spread[vector.lanes], vector, total.value))

    def add_stored(self) -> None:
        for row, totals in zip(self.rows, self.totals):
            for (column, lanes), total in zip(self.tile.vectors, totals):
                total.set(total.value + row.at(column).load(lanes))

    def store(self) -> None:
        for row, totals in zip(self.rows, self.totals):
            for (column, _), total in zip(self.tile.vectors, totals):
                row.at(column).store(total.value)
