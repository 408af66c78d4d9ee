"""Chooses which side of a product runs in vectors, how its tiles multiply, and what is packed."""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm import mirror, sparse
from jitfuse.codegen.gemm.kernel import MASKS, PARTIAL, SUMS, Destination, Gemm, Method, Operand, View
from jitfuse.codegen.gemm.tile import LINE, Tile, dot_tile_for, tile_for
from jitfuse.codegen.loops import Buffer
from jitfuse.ir.contraction import size, typical_size
from jitfuse.lower.gemm.blocks import Blocks, blocks_of
from jitfuse.lower.gemm.nests import ITEM, GemmSide, NestMaker, distance, padded
from jitfuse.lower.gemm.problem import Problem
from jitfuse.lower.gemm.tasks import Cutter
from jitfuse.lower.terms import Substitution, Terms
from jitfuse.target.products import dot_cycles

_DEEPEST = 256  # terms that are added in a row, which the manual promises
_DEEPEST_DOTS = 1024  # of which each lane adds only its share
_SHALLOWEST = 16  # rows of B that are streamed side by side
_WORTH_A_CALL = 512  # multiply-adds of vectors in a tile
_FEW_STRIPS = 4  # of A, up to which B is streamed
_MANY_STRIPS = 16  # of one operand, from which a copy of the other costs next to nothing
_PAGE, _FIRST_CACHE, _SECOND_CACHE = 4 << 10, 32 << 10, 512 << 10  # bytes, as are the next two
_PRIVATE_SUMS, _SUMS_IN_PLACE = 2 << 20, 8 << 20  # of a run


def _tile(problem: Problem, cpu: Cpu) -> Tile:
    columns = size(problem.columns)
    columns = columns if isinstance(columns, int) else -(-columns.high // LINE) * LINE
    if problem.prepared:
        return tile_for(columns, problem.dtype, cpu)
    return tile_for(columns, problem.dtype, cpu, typical_size(problem.rows))


def _dot_cycles(problem: Problem, cpu: Cpu) -> float | None:
    """Return the cycles for a row of the result as dot products, if that is the way to make it."""
    _, columns, depth = problem.sizes
    is_suited = distance(problem.a[0], problem.depth[-1]) == 1 and isinstance(size(problem.columns), int)
    return dot_cycles(columns, depth, problem.dtype, cpu) if is_suited or problem.prepared else None


def _cycles(problem: Problem, terms: Terms, cpu: Cpu) -> float:
    """Estimate the cycles for one matrix with vectors along its columns, to compare with its transpose."""
    (rows, columns, depth), tile, last = problem.sizes, _tile(problem, cpu), problem.columns[-1]
    across, along = (distance(problem.b[0], loop) <= tile.parts for loop in (last, problem.depth[-1]))
    stored = terms.load(problem.sinks[0].buffer, problem.sinks[0].address)
    storing = rows * columns * tile.parts * (distance(stored, last) > tile.parts)
    if dots := _dot_cycles(problem, cpu):
        return rows * dots + depth * columns * (1 / tile.lanes if along else 1) + storing
    vectors, height, items = len(tile.vectors), min(rows, tile.rows), tile.lanes // tile.parts
    broadcasts = height * tile.parts
    step = max(broadcasts * vectors / 2, (broadcasts + vectors) / 2, 4)  # bound by arithmetic, loads or latency
    multiplying = step * depth * rows / height * math.ceil(columns / items) / vectors
    is_transposable = along and problem.b[0].op == "load"
    packing = depth * columns * tile.parts * (1 / tile.lanes if across else 4 / tile.lanes if is_transposable else 1)
    return multiplying + packing + storing


def _is_symmetric(problem: Problem, terms: Terms, tile: Tile) -> bool:
    rows, columns = problem.rows, problem.columns
    if not problem.is_concrete or [loop.extent for loop in rows] != [loop.extent for loop in columns]:
        return False
    pays = typical_size(rows) >= 2 * tile.columns and typical_size(problem.depth) >= 32
    mirrored = Substitution(terms, {row: column.index for row, column in zip(rows, columns)})
    return pays and tuple(map(mirrored, problem.a)) == problem.b


def _can_read(side: GemmSide, view: View, has_whole_strips: bool = False) -> bool:
    """Return whether tiles can read an operand where it lies. Only along the rows do they stop at a symbolic end."""
    if side.blocks.is_open and side.blocks.name == "n" and not has_whole_strips:
        return False
    steps = {"strips": view.across, "rows": view.along, "any": len(side.parts)}
    return ix.same_form(steps[side.layout], len(side.parts))


def _reads_well(side: GemmSide, view: View, depth: int) -> bool:
    """Return whether one tile loses nothing by reading the operand where it lies."""
    itemsize = view.buffer.dtype.itemsize
    step = abs(view.along) * itemsize if isinstance(view.along, int) else math.inf
    room = _FIRST_CACHE if side.layout == "strips" or step % 1024 == 0 else _SECOND_CACHE // 2
    return step <= max(LINE // 4, side.width * len(side.parts) * itemsize) or step * depth <= room


def _crowds_the_cache(view: View, rows: int) -> bool:
    """Return whether the rows of a block would fall into so few sets of the second cache that they do not fit."""
    pitch = ix.estimate(view.across) * view.buffer.dtype.itemsize
    return rows * math.gcd(pitch, 4 * _PAGE) > _SECOND_CACHE if pitch else False


def _streaming(problem: Problem, tile: Tile, terms: Terms, cpu: Cpu) -> Blocks | None:
    """Return the blocks of depth in which to read B in place, if there are so few rows that packing would not pay."""
    if not isinstance(size(problem.depth), int):
        return None
    # Adding d terms in a row and then K / d of those sums bounds the error as well for this d as for `_DEEPEST`.
    depth = blocks_of("k", problem.depth, max(_SHALLOWEST, -(-typical_size(problem.depth) // _DEEPEST)))
    if typical_size(problem.rows) > _FEW_STRIPS * tile.rows or depth.cut.full > 2 * _SHALLOWEST:
        return None
    side = GemmSide(problem.b, blocks_of("n", problem.columns, 16 * tile.columns, tile.columns), tile.columns, "strips")
    view = NestMaker(terms, depth, cpu).source(side)
    is_streamed = view and _can_read(side, view) and not _reads_well(side, view, min(problem.sizes[2], _DEEPEST))
    return depth if is_streamed else None


class _Tiler:
    """Makes the choices for one product, in order."""

    def __init__(self, problem: Problem, terms: Terms, cpu: Cpu, threads: int) -> None:
        self.problem, self.dtype, self.private = problem, problem.a[0].dtype, list[tuple[Buffer, int]]()
        self.tile = tile = _tile(problem, cpu)
        self.is_streaming = self.symmetric = False
        if _dot_cycles(problem, cpu):
            self.method, self.tile = Method.DOTS, dot_tile_for(problem.sizes[1], problem.dtype, cpu)
            self.depth = blocks_of("k", problem.depth, _DEEPEST_DOTS, LINE)
        elif problem.skips_zeros:
            self.method, self.depth = Method.SPARSE, blocks_of("k", problem.depth, _DEEPEST, sparse.CHUNK)
        else:
            streaming, self.symmetric = _streaming(problem, tile, terms, cpu), _is_symmetric(problem, terms, tile)
            self.is_streaming = streaming is not None
            self.depth = streaming or blocks_of("k", problem.depth, _DEEPEST)
            work = min(problem.sizes[2], self.depth.cut.full) * tile.rows * tile.parts * len(tile.vectors)
            self.method = Method.SHALLOW if streaming or work < _WORTH_A_CALL else Method.DEEP
        cutter = Cutter(problem, self.method, self.tile, self.depth, threads, cpu)
        self.rows, self.columns = cutter.squares() if self.symmetric else cutter.blocks()
        self.maker = NestMaker(terms, self.depth, cpu)

    def _own(self, name: str, items: int) -> Buffer:
        self.private.append((Buffer(name, self.dtype), items))
        return self.private[-1][0]

    def _is_better_packed(self, side: GemmSide, source: View) -> bool:
        (rows, columns, _), tile = self.problem.sizes, self.tile
        if self.is_streaming:
            return False
        if not _reads_well(side, source, self.depth.cut.full):
            return True
        if side.blocks is self.rows:
            is_reused = self.columns.cut.count != 1 and columns >= _MANY_STRIPS // 2 * tile.columns
            return is_reused and _crowds_the_cache(source, self.rows.cut.full)
        return not self.problem.prepared and min(rows, self.rows.cut.full) >= _MANY_STRIPS * tile.rows  # to align it

    def _operand(self, side: GemmSide) -> Operand:
        source, buffer = self.maker.source(side), Buffer(f"packed_{side.blocks.name}", self.dtype)
        copy = source and self.maker.copied(side, source, buffer)
        if source and _can_read(side, source, self.problem.prepared) and not self._is_better_packed(side, source):
            return Operand(source, source, {})
        operand, items = copy or self.maker.packed(side, buffer)
        self.private.append((buffer, items))
        return operand

    def _longest_run(self, a: Operand, room: int) -> int:
        """Return how many tasks share a block of A, given the bytes that their sums may take."""
        across, itemsize = ix.most(self.columns.cut.count), self.problem.dtype.itemsize
        if self.symmetric or self.depth.cut.count == 1:
            return 1 if self.symmetric else across
        if not a.is_packed and self.rows.cut.full * self.problem.sizes[2] * itemsize <= _SECOND_CACHE:
            room = _SECOND_CACHE // 2  # all of A stays in that cache, and then so do the sums
        return min(max(room // (self.rows.cut.full * self.columns.cut.full * itemsize), 1), across)

    def _private_sums(self, run: int) -> Destination:
        unit = mirror.SIDE if self.symmetric else 1
        height, width = (-(-n // unit) * unit for n in (self.rows.cut.full, self.columns.room(self.tile.columns)))
        pitch = padded(width * self.tile.parts, self.dtype.itemsize)
        if self.depth.cut.count == 1:  # then each task is finished before the next begins
            return Destination(self._own(SUMS, height * pitch), 0, pitch)
        return Destination(self._own(SUMS, height * pitch * run), 0, pitch, height * pitch)

    def gemm(self) -> Gemm:
        problem, tile, rows, columns, method = self.problem, self.tile, self.rows, self.columns, self.method
        by_rows = method in (Method.DOTS, Method.SPARSE)
        a = self._operand(GemmSide(problem.a, rows, tile.rows, "rows" if by_rows else "any"))
        b = self._operand(GemmSide(problem.b, columns, tile.columns, "rows" if method == Method.DOTS else "strips"))
        result = None if self.symmetric else self.maker.result_in_place(problem, rows, columns, tile.columns)
        run = self._longest_run(a, _SUMS_IN_PLACE if result else _PRIVATE_SUMS)
        sums, stored = result or self._private_sums(run), [(sink.term.op, sink.term.index) for sink in problem.sinks]
        if method == Method.SPARSE:
            self._own(MASKS, rows.cut.full * -(-self.depth.cut.full // sparse.CHUNK) * 8 // self.dtype.itemsize)
            self._own(PARTIAL, rows.cut.full * columns.cut.full)
        is_finished = result and stored == [("load", ITEM.index + part) for part in range(tile.parts)]
        epilogue = {} if is_finished else self.maker.epilogue(problem.sinks, rows, columns, sums.pitch, tile.parts)
        cuts, private = (rows.cut, columns.cut, self.depth.cut), tuple(self.private)
        return Gemm((), private, method, tile, problem.batch, *cuts, run, a, b, sums, epilogue, self.symmetric, False)


def tiled(problem: Problem, terms: Terms, cpu: Cpu, threads: int) -> Gemm:
    """Return the kernel for a product, still without its arguments."""
    if not problem.prepared and _cycles(problem.transposed, terms, cpu) < 0.9 * _cycles(problem, terms, cpu):
        problem = problem.transposed
    return _Tiler(problem, terms, cpu, threads).gemm()
