"""Cuts the result of a product into tasks that fit the caches, and give each thread about the same work.

No item's bits depend on this cut, so it may follow the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm import sparse
from jitfuse.codegen.gemm.kernel import Method
from jitfuse.codegen.gemm.tile import Tile
from jitfuse.ir.contraction import size
from jitfuse.lower.gemm.blocks import Blocks, blocks_of
from jitfuse.lower.gemm.problem import Problem

_WIDEST = 1024
_TALL = 4  # times as many rows as columns
_LEAST_NARROW_DEPTH = 80  # with less, writing the sums takes so long that it had better go along their rows
_CACHED = 256 << 10  # bytes of a block that stays in the second cache beside others
_FRESH_SUMS = 96 << 10  # bytes of a block of sums that the epilogue finds close by
_SYMMETRIC_SIDE = 512
_SHARED_CACHE = 4 << 20  # bytes of B up to which it is likely to be in the last cache, beside other layers' weights
# What a task does besides multiplying takes as long as this many more rows or columns.
_FETCHING_PACKED_B, _FETCHING_B, _STARTING = 2, 8, 1
_FETCHING_A, _HANDING_OVER_ROWS = 8, 48  # the latter is from one layer's core to the next one's


class Cutter(NamedTuple):
    problem: Problem
    method: Method
    tile: Tile
    depth: Blocks
    threads: int
    cpu: Cpu

    @property
    def _line_bytes(self) -> int:
        """The bytes of one row of a block of A, or of one column of a block of B."""
        return self.problem.dtype.itemsize * self.depth.cut.full

    @property
    def _block_of_a(self) -> int:
        """The bytes of a block of A that is read again and again. Cores with AVX-512 have the larger second cache."""
        return _CACHED * (5 if self.cpu.vector_bytes == 64 else 3) // 2

    @property
    def _narrow(self) -> int:
        """The columns of a narrow block of B, which is prefetched while the one before it is multiplied."""
        if self.method == Method.SPARSE:
            return sparse.VECTORS * self.tile.lanes
        return self.tile.columns

    def _widths(self) -> Iterator[int]:
        """Yield the widths to try, from the best for the caches down to what many threads may need."""
        rows, columns, _ = self.problem.sizes
        widest = min(ix.most(size(self.problem.columns)), _WIDEST, 2 * _CACHED // self._line_bytes)
        is_tall = rows >= _TALL * columns and columns * self._line_bytes <= _CACHED
        is_deep = self.depth.cut.full >= _LEAST_NARROW_DEPTH and len(self.problem.columns) == 1
        is_narrow = self.method == Method.SPARSE or (self.method == Method.DEEP and is_deep and not is_tall)
        width = self._narrow if is_narrow else widest
        yield width
        while width > self.tile.columns and self.threads > 1 and self.method != Method.SPARSE:
            yield (width := max(width // 2, self.tile.columns))

    def _tallest(self, width: int) -> int:
        if width > self._narrow or width >= self.problem.sizes[1]:  # then a block of A is not read again
            room = _FRESH_SUMS if self.depth.cut.count == 1 else 2 * _CACHED
            height = room // (self.problem.dtype.itemsize * width)
        else:
            height = self._block_of_a // self._line_bytes
        return min(ix.most(size(self.problem.rows)), max(height, 4 * self.tile.rows))

    def _columns(self, width: int, spread: int = 1) -> Blocks:
        if self.method == Method.SPARSE:
            return Blocks("n", self.problem.columns, 0, width)
        return blocks_of("n", self.problem.columns, width + self.tile.columns - 1, self.tile.columns, spread)

    def _heights(self, tallest: int) -> Iterator[Blocks]:
        """Yield cuts of the rows, into more and more blocks."""
        loops, rows, unit = self.problem.rows, self.problem.sizes[0], self.tile.rows
        count = least = -(-rows // tallest)
        while True:
            height = -(-rows // count)
            yield blocks_of("m", loops, height + unit - 1, unit)
            if rows % count == 0 and height % unit:
                yield blocks_of("m", loops, height)
            if self.threads == 1 or height <= unit or count >= least + 2 * self.threads:
                return
            count += 1 + (count - least) // 8

    def _time(self, rows: Blocks, columns: Blocks, threads: int) -> float:
        """Estimate the time of the busiest thread, in multiply-adds for each step in depth."""
        down, across = rows.cut, columns.cut
        tasks = -(-self.problem.batch * down.count * across.count // threads)
        height, (_, width, depth) = down.full + (_STARTING if down.full % self.tile.rows else 0), self.problem.sizes
        is_near = self.problem.prepared and width * depth * self.problem.dtype.itemsize <= _SHARED_CACHE
        fetching_b = _FETCHING_PACKED_B if is_near else _FETCHING_B
        fetching_a = _HANDING_OVER_ROWS if self.problem.prepared else _FETCHING_A
        runs = -(-tasks // across.count)
        return tasks * (height + fetching_b) * (across.full + _STARTING) + runs * height * fetching_a

    def blocks(self) -> tuple[Blocks, Blocks]:
        """Return the blocks of rows and of columns."""
        problem, widths = self.problem, list(self._widths())
        if problem.is_concrete:
            choices = [(rows, self._columns(n)) for n in widths for rows in self._heights(self._tallest(n))]
            teams = (self.threads, self.threads * 3 // 2) if self.threads > 2 else (2,)  # the plan knows no more
            if self.threads == 1:
                return choices[0]
            return min(choices, key=lambda choice: sum(self._time(choice[0], choice[1], team) for team in teams))
        (down, across, _), batch, threads, unit = problem.sizes, problem.batch, self.threads, self.tile.rows
        spread = 1 if batch % threads == 0 or ix.bounds(batch)[0] >= 4 * threads else threads
        by_columns = across >= max(down, 2 * threads * self.tile.columns) and across >= threads * self._narrow
        rows = blocks_of("m", problem.rows, self._tallest(widths[0]) + unit - 1, unit, 1 if by_columns else spread)
        return rows, self._columns(widths[0], spread if by_columns else 1)

    def squares(self) -> tuple[Blocks, Blocks]:
        """Return equal blocks of rows and of columns, for a symmetric product."""
        problem, unit = self.problem, self.tile.columns
        side = min(problem.sizes[0], _SYMMETRIC_SIDE, self._block_of_a // self._line_bytes)
        while True:
            columns = blocks_of("n", problem.columns, side + unit - 1, unit)
            tasks = problem.batch * columns.cut.count**2
            is_small = side <= (4 * unit if tasks >= self.threads else unit)
            if is_small or tasks >= 0.92 * self.threads * -(-tasks // self.threads):
                return columns._replace(name="m", loops=problem.rows), columns
            side = side * 7 // 8
