"""Chooses which side of a product runs in vectors, the sizes of its blocks, and what is packed."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jitfuse.base.threads import get_num_threads
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm.kernel import MIRRORED, Destination, Gemm, Operand
from jitfuse.codegen.gemm.tile import LINE, Tile, tile_for
from jitfuse.codegen.loops import Buffer
from jitfuse.ir.contraction import Loops, size, typical_size
from jitfuse.lower.gemm.blocks import Blocks, blocks_of
from jitfuse.lower.gemm.nests import GemmSide, NestMaker, distance, padded
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Substitution, Term, Terms
from jitfuse.target import costs

_DEEPEST = 256  # terms that are added in a row, as in BLAS. It must not depend on the number of threads
_SHALLOWEST = 16  # rows of B that are streamed side by side
_FEW_STRIPS = 4  # of A, up to which B is streamed
_FIRST_CACHE = 32 << 10  # bytes, as are the next three
_BLOCK_OF_B = 512 << 10
_SUMS_OF_ONE_LAYER = 96 << 10
_SUMS_OF_MANY_LAYERS = 2 << 20
_WIDEST = 1024
_SYMMETRIC_SIDE = 512


class Problem(NamedTuple):
    a: tuple[Term, ...]  # its parts
    b: tuple[Term, ...]
    dtype: np.dtype
    batch: ix.Extent
    rows: Loops
    columns: Loops
    depth: Loops
    sinks: list[Sink]  # the epilogue
    prepared: bool  # whether B was laid out for the tiles beforehand

    @property
    def transposed(self) -> Problem:
        return self._replace(a=self.b, b=self.a, rows=self.columns, columns=self.rows)

    @property
    def is_concrete(self) -> bool:
        return isinstance(self.batch * size((*self.rows, *self.columns, *self.depth)), int)

    def tile(self, cpu: Cpu) -> Tile:
        columns = size(self.columns)
        columns = columns if isinstance(columns, int) else -(-columns.high // LINE) * LINE
        return (
            tile_for(columns, self.dtype, cpu)
            if self.prepared
            else tile_for(columns, self.dtype, cpu, typical_size(self.rows))
        )

    def time_ns(self, cpu: Cpu) -> float:
        items = ix.estimate(self.batch) * typical_size(self.rows) * typical_size(self.columns)
        instructions = items * (typical_size(self.depth) * len(self.a) / 2 + 2) * self.dtype.itemsize / cpu.vector_bytes
        return instructions * costs.INSTRUCTION_NS

    def is_worth_threads(self, cpu: Cpu) -> bool:
        return self.time_ns(cpu) >= costs.THREADS_NS


def _cycles(problem: Problem, terms: Terms, cpu: Cpu) -> float:
    """Estimate the cycles for one matrix with vectors along its columns, to compare with its transpose."""
    rows, columns, depth = map(typical_size, (problem.rows, problem.columns, problem.depth))
    tile, last = problem.tile(cpu), problem.columns[-1]
    vectors, height, items = len(tile.vectors), min(rows, tile.rows), tile.lanes // tile.parts
    broadcasts = height * tile.parts
    step = max(broadcasts * vectors / 2, (broadcasts + vectors) / 2, 4)  # bound by arithmetic, loads or latency
    multiplying = step * depth * rows / height * math.ceil(columns / items) / vectors
    packing = depth * columns * tile.parts * (1 / tile.lanes if distance(problem.b[0], last) <= tile.parts else 1)
    stored = terms.load(problem.sinks[0].buffer, problem.sinks[0].address)
    return multiplying + packing + rows * columns * tile.parts * (distance(stored, last) > tile.parts)


def _is_symmetric(problem: Problem, terms: Terms, tile: Tile) -> bool:
    rows, columns = problem.rows, problem.columns
    if not problem.is_concrete or [loop.extent for loop in rows] != [loop.extent for loop in columns]:
        return False
    pays = typical_size(rows) >= 2 * tile.columns and typical_size(problem.depth) >= 32
    mirrored = Substitution(terms, {row: column.index for row, column in zip(rows, columns)})
    return pays and tuple(map(mirrored, problem.a)) == problem.b


def _cut(
    problem: Problem, tile: Tile, depth: Blocks, symmetric: bool, packs_a: bool, threads: int
) -> tuple[Blocks, Blocks]:
    """Return the largest blocks of rows and columns that fit the caches and give each thread about the same work."""
    itemsize = problem.dtype.itemsize
    # A is packed anew for each block of columns, which costs more than reading B from the next cache.
    width = min(ix.most(size(problem.columns)), _WIDEST, _BLOCK_OF_B * (1 + packs_a) // (itemsize * depth.cut.full))
    # Sums that are added to again and again should be many, since B is packed anew for each block of them.
    room = _SUMS_OF_ONE_LAYER if depth.cut.count == 1 else _SUMS_OF_MANY_LAYERS
    height = min(ix.most(size(problem.rows)), max(room // (itemsize * tile.parts * width), tile.rows))
    if not problem.is_concrete:
        batch, down, across = problem.batch, typical_size(problem.rows), typical_size(problem.columns)
        spread = 1 if batch % threads == 0 or ix.bounds(batch)[0] >= 4 * threads else threads
        by_columns = across >= max(down, 2 * threads * tile.columns)
        return (
            blocks_of("m", problem.rows, height + tile.rows - 1, tile.rows, 1 if by_columns else spread),
            blocks_of("n", problem.columns, width + tile.columns - 1, tile.columns, spread if by_columns else 1),
        )
    if symmetric:
        height = width = min(typical_size(problem.rows), _SYMMETRIC_SIDE // tile.parts)
    while True:
        rows = blocks_of("m", problem.rows, height + tile.rows - 1, tile.rows)
        columns = blocks_of("n", problem.columns, width + tile.columns - 1, tile.columns)
        if symmetric:
            rows = columns._replace(name="m", loops=problem.rows)
        tasks = problem.batch * rows.cut.count * columns.cut.count
        if tasks >= 0.92 * threads * -(-tasks // threads):
            return rows, columns
        if width > 4 * tile.columns and (symmetric or 4 * width >= height):
            width = width * 7 // 8
        elif height > 2 * tile.rows and not symmetric:
            height = height * 7 // 8
        else:
            return rows, columns


def _reads_well(operand: Operand, depth: int) -> bool:
    """Return whether a tile loses nothing by reading the operand where it lies."""
    itemsize = operand.buffer.dtype.itemsize
    step = abs(operand.along) * itemsize
    return step <= max(LINE // 4, len(operand.offsets) * itemsize) or step * depth <= _FIRST_CACHE


def _streaming(problem: Problem, tile: Tile, terms: Terms, cpu: Cpu) -> Blocks | None:
    """Return the blocks of depth in which to read B in place, if there are so few rows that packing would not pay."""
    if not isinstance(size(problem.depth), int):
        return None
    # Adding d terms in a row and then K / d of those sums bounds the error as well for this d as for `_DEEPEST`.
    depth = blocks_of("k", problem.depth, max(_SHALLOWEST, -(-typical_size(problem.depth) // _DEEPEST)))
    if typical_size(problem.rows) > _FEW_STRIPS * tile.rows or depth.cut.full > 2 * _SHALLOWEST:
        return None
    columns = blocks_of("n", problem.columns, _WIDEST, tile.columns)
    operand = NestMaker(terms, depth, cpu).in_place(GemmSide(problem.b, columns, tile.columns, in_vectors=True))
    return depth if operand and not _reads_well(operand, min(typical_size(problem.depth), _DEEPEST)) else None


def tiled(problem: Problem, terms: Terms, cpu: Cpu) -> Gemm:
    """Return the kernel for a product, still without its arguments."""
    if not problem.prepared and _cycles(problem.transposed, terms, cpu) < 0.9 * _cycles(problem, terms, cpu):
        problem = problem.transposed
    dtype, tile = problem.a[0].dtype, problem.tile(cpu)
    streaming, symmetric = _streaming(problem, tile, terms, cpu), _is_symmetric(problem, terms, tile)
    depth = streaming or blocks_of("k", problem.depth, _DEEPEST // tile.parts)
    maker, private, operands = NestMaker(terms, depth, cpu), [], []

    def in_place(side: GemmSide) -> Operand | None:
        operand = maker.in_place(side)
        return operand if operand and (streaming or _reads_well(operand, depth.cut.full)) else None

    packs_a = not in_place(GemmSide(problem.a, blocks_of("m", problem.rows, tile.rows), tile.rows, False))
    threads = get_num_threads() if problem.is_worth_threads(cpu) else 1
    rows, columns = _cut(problem, tile, depth, symmetric, packs_a, threads)
    for side in GemmSide(problem.a, rows, tile.rows, False), GemmSide(problem.b, columns, tile.columns, True):
        if (operand := in_place(side)) is None:
            operand, items = maker.packed(side, Buffer(f"packed_{side.blocks.name}", dtype))
            private.append((operand.buffer, items))
        operands.append(operand)

    sums, epilogue = None if symmetric else maker.result_in_place(problem.sinks, rows, columns), {}
    if sums is None:
        unit = MIRRORED if symmetric else 1
        height, width = (
            -(-room * tile.parts // unit) * unit for room in (rows.room(tile.rows), columns.room(tile.columns))
        )
        sums = Destination(Buffer("sums", dtype), 0, padded(width, dtype.itemsize))
        private.append((sums.buffer, height * sums.pitch))
        epilogue = maker.epilogue(problem.sinks, rows, columns, sums.pitch, tile.parts)
    (a, b), cuts = operands, (rows.cut, columns.cut, depth.cut)
    return Gemm((), tuple(private), tile, problem.batch, *cuts, a, b, sums, epilogue, symmetric, fastmath=False)
