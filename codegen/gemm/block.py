"""Emits the work on one block of a product: packing its operands, and the loops over its tiles."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64, Pointer, Vec, intrinsic, where
from jitfuse.codegen.emit import Emitter
from jitfuse.codegen.gemm import helpers, microkernels, packing, sparse
from jitfuse.codegen.gemm.kernel import MASKS, PARTIAL, Cut, Gemm, Method, Nests, OpenCut, Operand, View
from jitfuse.codegen.gemm.tile import LINE, Number, Stream
from jitfuse.codegen.loops import Buffer
from jitfuse.codegen.tasks import divide, only_if, times

_STRIPS_AHEAD, _DOTS_AHEAD = 2, 8
_WORTH_A_TILE = 0.015  # of a product's work: what overhanging rows may waste before they get a lower tile
_FEW_ROWS = 48


class Block(NamedTuple):
    """The sizes of a block, and the places of its sums and of the next block of B."""

    rows: Vec
    columns: Vec
    depth: Vec
    layer: Vec  # its number along the depth
    sums: Pointer
    later: Pointer | None


def _all(*conditions: Vec | None) -> Vec | None:
    known = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, known) if known else None


def _known(value: Vec) -> Number:
    return value if value.constant is None else int(value.constant)


def tile_shapes(gemm: Gemm) -> list[tuple[int, int]]:
    """Return the rows and columns of each kind of tile: the full one, any narrower ones, and any lower ones."""
    tile, rows, columns = gemm.tile, gemm.rows, gemm.columns
    widths = [tile.columns]
    if not isinstance(columns, OpenCut):
        left = {size % tile.columns for size in (columns.full, columns.last)} - {0}
        widths = sorted(left | {min(columns.full, tile.columns)}, reverse=True)
    if isinstance(rows, OpenCut):
        is_few = gemm.method != Method.SHALLOW and rows.usual < _FEW_ROWS and tile.rows > 1
        tallest, lower = tile.rows, [tile.rows // 2] if is_few else []
    else:
        tallest, blocks, wasted = min(tile.rows, rows.full), ix.estimate(rows.block.extent), Counter[int]()
        for size, count in ((rows.full, blocks - 1), (rows.last, 1)):
            wasted[size % tile.rows] += count * (tallest - size % tile.rows)
        least = _WORTH_A_TILE * rows.full * blocks
        lower = sorted((height for height in wasted if height and wasted[height] >= least), reverse=True)
    return [(tallest, width) for width in widths] + [(height, widths[0]) for height in lower]


def _variants(shapes: list[tuple[int, int]], height: Vec, width: Vec) -> list[helpers.Variant]:
    """Return each shape of tile, with the condition under which it serves better than those before it."""
    widest = shapes[0][1]
    is_widest = width.eq(widest) if any(columns != widest for _, columns in shapes) else None
    others = [(width.eq(n) if n != widest else _all(height <= m, is_widest), (m, n)) for m, n in shapes[1:]]
    return [(None, shapes[0]), *others]


class BlockEmitter:
    def __init__(self, gemm: Gemm, scope: Emitter) -> None:
        self.gemm, self.scope, self.fn = gemm, scope, scope.fn

    def first(self, view: View) -> Pointer:
        return self.scope.pointers[view.buffer].at(self.scope.index(view.start))

    def _private(self, name: str) -> Pointer:
        return self.scope.pointers[Buffer(name, self.gemm.sums.buffer.dtype)]

    def run(self, nests: Nests, *sizes: Vec) -> None:
        """Emit the nest for a block of these sizes."""
        for expected, body in nests.items():
            with ExitStack() as stack:
                for size, value in zip(sizes, expected):
                    stack.enter_context(
                        only_if(size.eq(value) if size.constant is None and type(value) is int else None)
                    )
                self.scope.inner().body(body)

    def pack(self, operand: Operand, cut: Cut, width: int, size: Vec, depth: Vec) -> None:
        view, index, parts = operand.view, self.scope.index, self.gemm.tile.parts
        if operand.packing:
            if isinstance(cut, OpenCut) and operand is self.gemm.b:
                self._clear_overhang(view, width, size, depth)
            with only_if(depth > 0 if ix.bounds(self.gemm.depth.count)[0] < 1 else None):
                self.run(operand.packing, size, depth)
        elif operand.is_packed and (source := operand.source):
            first, copy = self.first(source), self.first(view)
            args: tuple[helpers.Argument, ...]
            if ix.same_form(view.across, parts) and ix.same_form(source.across, parts):
                args = depth, size * parts, first, index(source.along), copy, index(view.along), index(view.strip)
                helpers.call(packing.copy_strips, width * parts, *args)
            elif ix.same_form(view.across, parts):
                args = size, depth, first, index(source.across), copy, index(view.strip)
                helpers.call(packing.transpose_strips, width, parts, ix.most(view.along), *args)
            else:
                line = LINE // first.dtype.itemsize
                args = size, depth * parts, first, index(source.across), copy, index(view.across), index(line)
                helpers.call(packing.copy_strips, line, *args)

    def _clear_overhang(self, view: View, width: int, size: Vec, depth: Vec) -> None:
        """Clear the last strip of B, as stray bits could be slow subnormal numbers."""
        fn, (whole, left) = self.fn, divide(size, width)
        last = self.first(view).at(whole * self.scope.index(view.strip))
        with fn.when(left > 0), fn.loop(0, depth) as step:
            zeros = fn.const(0, last.dtype, width * self.gemm.tile.parts)
            last.at(step * self.scope.index(view.along)).store(zeros)

    def find_nonzeros(self, rows: Vec, depth: Vec) -> Vec:
        """Return whether the zeros of this block of A are worth skipping."""
        a = self.gemm.a.view
        args = rows, depth, self.first(a), self.scope.index(a.across), self._private(MASKS)
        return helpers.call(sparse.find_nonzeros, *args).ne(0)

    def skip_zeros(self, block: Block, is_sparse: Vec) -> Vec:
        """Multiply a block without its zeros if that is right and pays, and return whether it was."""
        gemm, fn, index = self.gemm, self.fn, self.scope.index
        a, b, done = gemm.a.view, gemm.b.view, fn.variable(is_sparse & block.columns.eq(gemm.columns.full))
        with fn.when(done.value):
            depth = gemm.depth.full * (gemm.depth.count - 1) + gemm.depth.last
            totals = self.first(b).at((depth - block.layer * gemm.depth.full) * gemm.tile.columns)
            status = helpers.call(
                sparse.skip_zeros, gemm.tile.columns, block.rows, block.depth, block.layer,
                self.first(a), index(a.across), self._private(MASKS), self.first(b), index(b.strip), totals,
                block.sums, index(gemm.sums.pitch), self._private(PARTIAL), block.later or self.first(b),
            )  # fmt: skip
            done.set(status.ne(0))
        return done.value

    def multiply(self, block: Block) -> None:
        """Emit a block's tiles. Each strip of A meets all the strips of B, of which a deep block often has one."""
        fn, tile = self.fn, self.gemm.tile
        across = self._strips(block.columns, tile.columns)
        with times(fn, self._strips(block.rows, tile.rows)) as i, times(fn, across) as j:
            self._tile(block, i, j, self._share_of(block.later, block, i, j, across) if block.later else None)

    def multiply_square(self, block: Block, on_diagonal: Vec) -> None:
        """Emit the tiles of a symmetric product's block, but none that lies wholly below the diagonal."""
        fn, tile, source = self.fn, self.gemm.tile, self.gemm.b.source
        with times(fn, self._strips(block.columns, tile.columns)) as j:
            rows = where(on_diagonal, intrinsic("smin", (j + 1) * tile.columns, block.rows), block.rows)
            with fn.loop(0, self._strips(rows, tile.rows)) as i:
                later = None
                if source and self.gemm.packs_in_tiles:
                    following = self.first(source).at((j + 1) * self.scope.index(source.strip))
                    later = self._share_of(following, block, i, fn.index(0), fn.index(1))
                self._tile(block, i, j, later)

    def _strips(self, size: Vec, width: int) -> Vec:
        return divide(self.fn.index(_known(size) + (width - 1)), width)[0]

    def _size_of_strip(self, size: Vec, number: Vec, width: int) -> Vec:
        if size.constant is not None and (size.constant <= width or size.constant % width == 0):
            return self.fn.index(min(size.constant, width))
        return intrinsic("smin", size - number * width, width)

    def _share_of(self, later: Pointer, block: Block, i: Vec, j: Vec, across: Vec) -> Stream:
        """Return what a tile prefetches of the next block of B. It is at most one line in each iteration."""
        gemm, source, index, tile = self.gemm, self.gemm.b.source, self.scope.index, self.gemm.tile
        assert source
        line, width = LINE // later.dtype.itemsize, tile.columns * tile.parts
        together = microkernels.steps_together(tile, self.fn.cpu)
        iterations, number = divide(block.depth, together)[0], i * across + j
        if ix.same_form(source.along, width):  # each strip is contiguous, and the whole tiles share it out
            pace = min(-(-width * together // max(gemm.rows.usual // tile.rows, 1)), line)
            return Stream(later.at(j * index(source.strip) + i * pace * iterations), index(pace))
        if ix.same_form(source.along, tile.parts):  # each tile takes a column
            column = intrinsic("smin", number, gemm.columns.full - 1)
            return Stream(later.at(column * index(source.across)), index(tile.parts * together))
        lines, stretch = divide(number, together)  # each tile takes one line of some rows
        start = intrinsic("smin", lines * line, (tile.columns if gemm.symmetric else gemm.columns.full) * tile.parts)
        return Stream(later.at(start + stretch * iterations * index(source.along)), index(source.along))

    def _tile(self, block: Block, i: Vec, j: Vec, later: Stream | None) -> None:
        gemm, index, tile = self.gemm, self.scope.index, self.gemm.tile
        a, b, pitch = gemm.a.view, gemm.b.view, index(gemm.sums.pitch)
        left, right = self.first(a).at(i * index(a.strip)), self.first(b).at(j * index(b.strip))
        corner = block.sums.at(i * tile.rows * pitch + j * (tile.columns * tile.parts))
        height = self._size_of_strip(block.rows, i, tile.rows)
        variants = _variants(tile_shapes(gemm), height, self._size_of_strip(block.columns, j, tile.columns))
        if gemm.method == Method.DOTS:
            args = height, block.depth, block.layer, left, index(a.across), right, index(b.across), corner, pitch
            far = a.strip if gemm.rows.full > tile.rows else _DOTS_AHEAD * tile.lanes
            helpers.call(microkernels.dot_products, *args, index(far), variants=variants)
            return
        if gemm.method != Method.SHALLOW:
            is_unrolled = microkernels.steps_together(tile, self.fn.cpu) > 1  # then known steps save instructions
            usual = (tile.parts, tile.rows * tile.parts, tile.columns * tile.parts) if is_unrolled else ()
            along, down = (x.along if isinstance(x.along, int) and x.along in usual else index(x.along) for x in (a, b))
            streams: list[helpers.Argument] = [*(later or (right, index(0)))]
            if gemm.packs_in_tiles and (source := gemm.b.source):
                streams += self.first(source).at(j * index(source.strip)), index(source.along), i.eq(0).to(I64)
            helpers.call(
                microkernels.outer_products, tile.parts, height, block.depth, block.layer,
                left, index(a.across), index(a.part) if tile.parts > 1 else 1, along, right, down, corner, pitch,
                0, *streams, variants=variants,
            )  # fmt: skip
            return
        # With several blocks of depth, B is streamed in place, and the lines that come next belong to later strips.
        ahead = _STRIPS_AHEAD * b.strip if gemm.depth.count != 1 and isinstance(b.strip, int) else 0
        across, along, down = (_known(index(step)) for step in (a.across, a.along, b.along))
        for number, (serves, (rows, columns)) in enumerate(variants):
            others = [~other for other, _ in variants[number + 1 :] if other is not None]
            lower = max((m for _, (m, n) in variants[number + 1 :] if n == columns), default=0)
            is_exact = not isinstance(gemm.rows, OpenCut) and not any(
                lower < size % tile.rows < rows for size in gemm.rows.sizes
            )
            with only_if(_all(serves, *others)):
                microkernels.outer_products(
                    rows, columns, tile.parts, rows if is_exact else height, _known(block.depth), _known(block.layer),
                    left, across, a.part, along, right, down, corner, _known(pitch), ahead,
                )  # fmt: skip
