"""Chooses which side of a product runs in vectors, the sizes of its blocks, and what is packed."""

from __future__ import annotations

import math
from typing import NamedTuple

from jitfuse.base.threads import get_num_threads
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm.kernel import Gemm, Operand
from jitfuse.codegen.gemm.tile import LINE, Tile, tile_for
from jitfuse.codegen.loops import Buffer
from jitfuse.graph.contraction import Loops, size
from jitfuse.lower.gemm.blocks import Blocks, blocks_of
from jitfuse.lower.gemm.nests import NestMaker, Side, distance, padded
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Substitution, Term, Terms

_DEEPEST = 256  # terms that are added in a row, as in BLAS. It must not depend on the number of threads
_FIRST_CACHE = 32 << 10  # bytes, as are the next three
_BLOCK_OF_B = 256 << 10
_SUMS_OF_ONE_LAYER = 48 << 10
_SUMS_OF_MANY_LAYERS = 512 << 10
_WIDEST = 1024
_SYMMETRIC_SIDE = 192
_WORTH_THREADS = 12_000  # cycles


class Problem(NamedTuple):
    a: Term
    b: Term
    batch: int
    rows: Loops
    columns: Loops
    depth: Loops
    sinks: list[Sink]  # the epilogue

    @property
    def transposed(self) -> Problem:
        return self._replace(a=self.b, b=self.a, rows=self.columns, columns=self.rows)

    def cycles(self, cpu: Cpu) -> float:
        items = self.batch * size(self.rows) * size(self.columns)
        return items * (size(self.depth) / 2 + 2) * self.a.dtype.itemsize / cpu.vector_bytes

    def is_worth_threads(self, cpu: Cpu) -> bool:
        return self.cycles(cpu) >= _WORTH_THREADS


def _cost(problem: Problem, terms: Terms, cpu: Cpu) -> float:
    """About the cycles for one matrix, with vectors along its columns."""
    rows, columns, depth = map(size, (problem.rows, problem.columns, problem.depth))
    tile, last = tile_for(columns, problem.a.dtype, cpu), problem.columns[-1]
    vectors, height = -(-tile.columns // tile.lanes), min(rows, tile.rows)
    step = max(height * vectors / 2, (height + vectors) / 2, 4)  # bound by arithmetic, by loads or by latency
    multiplying = step * depth * max(rows / height, 1) * math.ceil(columns / tile.lanes) / vectors
    packing = depth * columns * (1 / tile.lanes if distance(problem.b, last) <= 1 else 1)
    stored = terms.load(problem.sinks[0].buffer, problem.sinks[0].address)
    return multiplying + packing + rows * columns * (distance(stored, last) > 1)


def _is_symmetric(problem: Problem, terms: Terms, tile: Tile) -> bool:
    rows, columns = problem.rows, problem.columns
    if [loop.extent for loop in rows] != [loop.extent for loop in columns]:
        return False
    pays = size(rows) >= 2 * tile.columns and size(problem.depth) >= 32
    return pays and Substitution(terms, {r: c.index for r, c in zip(rows, columns)})(problem.a) is problem.b


def _cut(problem: Problem, tile: Tile, depth: Blocks, symmetric: bool, threads: int) -> tuple[Blocks, Blocks]:
    """The largest blocks of rows and columns that fit the caches and give each thread about the same work."""
    itemsize = problem.a.dtype.itemsize
    width = min(size(problem.columns), _WIDEST, _BLOCK_OF_B // (itemsize * depth.cut.full))
    # Sums that are added to again and again should be many, since B is packed anew for each block of them.
    room = _SUMS_OF_ONE_LAYER if depth.cut.count == 1 else _SUMS_OF_MANY_LAYERS
    height = min(size(problem.rows), max(room // (itemsize * width), tile.rows))
    if symmetric:
        height = width = min(size(problem.rows), _SYMMETRIC_SIDE)
    while True:
        rows = blocks_of("m", problem.rows, height + tile.rows - 1, tile.rows)
        columns = blocks_of("n", problem.columns, width + tile.columns - 1, tile.columns)
        if symmetric:
            rows = columns._replace(name="m", loops=problem.rows)
        tasks = problem.batch * rows.cut.count * columns.cut.count
        tasks = (tasks + problem.batch * rows.cut.count) // 2 if symmetric else tasks
        if tasks >= 0.92 * threads * -(-tasks // threads):
            return rows, columns
        if width > 4 * tile.columns and (symmetric or 4 * width >= height):
            width = width * 7 // 8
        elif height > 2 * tile.rows and not symmetric:
            height = height * 7 // 8
        else:
            return rows, columns


def _reads_well(operand: Operand, side: Side, depth: int) -> bool:
    """Whether a tile loses nothing by reading the operand where it lies."""
    itemsize = operand.buffer.dtype.itemsize
    step = abs(operand.along) * itemsize
    return step <= max(LINE // 4, side.width * itemsize) or step * depth <= _FIRST_CACHE


def tiled(problem: Problem, terms: Terms, cpu: Cpu) -> Gemm:
    """The kernel, still without its arguments."""
    if _cost(problem.transposed, terms, cpu) < 0.9 * _cost(problem, terms, cpu):
        problem = problem.transposed
    dtype = problem.a.dtype
    tile, depth = tile_for(size(problem.columns), dtype, cpu), blocks_of("k", problem.depth, _DEEPEST)
    symmetric = _is_symmetric(problem, terms, tile)
    rows, columns = _cut(problem, tile, depth, symmetric, get_num_threads() if problem.is_worth_threads(cpu) else 1)

    # A symmetric block is transposed in squares of four.
    height, width = (-(-blocks.cut.full // 4) * 4 if symmetric else blocks.cut.full for blocks in (rows, columns))
    maker, pitch = NestMaker(terms, depth, cpu), padded(width, dtype.itemsize)
    private, operands = [(Buffer("sums", dtype), height * pitch)], []
    for side in Side(problem.a, rows, tile.rows, False), Side(problem.b, columns, tile.columns, True):
        operand = maker.in_place(side)
        if operand is None or not _reads_well(operand, side, depth.cut.full):
            operand, items = maker.packed(side, Buffer(f"packed_{side.blocks.name}", dtype))
            private.append((operand.buffer, items))
        operands.append(operand)
    a, b = operands
    epilogue = maker.epilogue(problem.sinks, rows, columns, pitch)
    cuts = rows.cut, columns.cut, depth.cut
    return Gemm((), tuple(private), tile, problem.batch, *cuts, a, b, pitch, epilogue, symmetric, fastmath=False)
