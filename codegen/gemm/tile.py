"""The innermost kernel: a few rows by a few vectors of sums, which stay in registers along the depth."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitfuse.codegen.builder import Pointer, Vec, fma
from jitfuse.codegen.cpu import Cpu

LINE = 64  # bytes
_MOST_ROWS = 8
_UNROLLED = 4
_STEPS_AHEAD = 8


class Tile(NamedTuple):
    rows: int
    columns: int
    lanes: int


def tile_for(columns: int, dtype: np.dtype, cpu: Cpu) -> Tile:
    """The largest that leaves registers for one row of B and one item of A."""
    lanes, usual = cpu.vector_bytes // dtype.itemsize, cpu.registers // 8
    needed = -(-columns // lanes)
    vectors = needed if needed <= usual + 1 else usual
    temporaries = (0 if cpu.has_fma else 1) if dtype.kind == "f" else 1 if dtype.itemsize in (2, 4) else 5
    rows = (cpu.registers - vectors - 1 - temporaries) // vectors
    return Tile(min(rows, _MOST_ROWS), min(vectors * lanes, columns), lanes)


class Strip(NamedTuple):
    """A tile's rows of A, or its columns of B. Steps are in items."""

    first: Pointer
    across: int
    along: int  # the depth


def multiply(tile: Tile, a: Strip, b: Strip, depth: Vec, sums: Pointer, pitch: int, adds: Vec, unrolled: bool) -> None:
    """Stores the tile's products in `sums`, or where `adds` holds, adds them to what is there."""
    fn, dtype = sums.fn, sums.dtype
    assert b.across == 1
    vectors = [(start, min(tile.lanes, tile.columns - start)) for start in range(0, tile.columns, tile.lanes)]
    cells = [(row, start, lanes) for row in range(tile.rows) for start, lanes in vectors]
    totals = {(row, start): fn.variable(fn.const(0, dtype, lanes)) for row, start, lanes in cells}
    lines = range(0, tile.columns, LINE // dtype.itemsize)

    def steps(first: Vec, count: int) -> None:
        left, right = a.first.at(first * a.along), b.first.at(first * b.along)
        for step in range(count):
            for start in lines if unrolled else ():
                right.at((step + _STEPS_AHEAD) * b.along + start).prefetch()
            loaded = {start: right.at(step * b.along + start).load(lanes) for start, lanes in vectors}
            for row in range(tile.rows):
                item = left.at(step * a.along + row * a.across).load()
                for start, _ in vectors:
                    totals[row, start].set(fma(item, loaded[start], totals[row, start].value))

    whole = fn.index(0)
    if unrolled:
        for row in range(tile.rows):
            for start in lines:
                sums.at(row * pitch + start).prefetch()
        whole = depth & -_UNROLLED
        with fn.loop(0, whole, _UNROLLED) as first:
            steps(first, _UNROLLED)
    with fn.loop(whole, depth) as first:
        steps(first, 1)
    if adds.constant is None:
        with fn.when(adds):
            for row, start, lanes in cells:
                totals[row, start].set(totals[row, start].value + sums.at(row * pitch + start).load(lanes))
    for row, start, _ in cells:
        sums.at(row * pitch + start).store(totals[row, start].value)
