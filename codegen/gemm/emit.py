"""A `Gemm` to LLVM IR: the loops over tasks, blocks and tiles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from jitfuse.codegen.builder import BOOL, I32, I64, U8, U64, Function, Module, Pointer, Vec, intrinsic, where
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import Scope, scratch_items
from jitfuse.codegen.gemm.kernel import BATCH, Cut, Gemm, Nests, Operand
from jitfuse.codegen.gemm.tile import LINE, Strip, Tile, multiply

_MOST_STACK_BYTES = 64 << 10
_OUT_OF_MEMORY = 1  # as the runtime knows it
_MIRRORED = 4  # the side of a square that is transposed in registers


def _divmod(number: Vec, divisor: int) -> tuple[Vec, Vec]:
    quotient = (number.bits(U64) / divisor).bits(I64)
    return quotient, number - quotient * divisor


@contextmanager
def _private_memory(fn: Function, nbytes: int) -> Iterator[Pointer]:
    """Not a part of the arena, because a plan does not know how many threads will run it."""
    if nbytes <= _MOST_STACK_BYTES:
        yield fn.allocate(U8, nbytes)
        return
    fn.module.declarations |= {"declare ptr @malloc(i64)", "declare void @free(ptr)"}
    block = fn.emit(f"call ptr @malloc(i64 {nbytes + LINE})")
    address = fn.value(f"ptrtoint ptr {block} to i64", I64, 1)
    fn.return_if(address.eq(0), _OUT_OF_MEMORY)
    yield Pointer(fn, block, U8).at(-address & (LINE - 1))
    fn.do(f"call void @free(ptr {block})")


class _Emitter:
    def __init__(self, gemm: Gemm, scope: Scope) -> None:
        self.gemm, self.scope, self.fn = gemm, scope, scope.fn
        self.sums = gemm.private[0][0]

    def _enter(self, cut: Cut, number: Vec) -> Vec:
        """Sets the variables of a block, and gives its size."""
        values = self.scope.values
        values[cut.outer.text], values[cut.block.text] = _divmod(number, cut.block.extent)
        if cut.full == cut.last:
            return self.fn.index(cut.full)
        return where(values[cut.block.text].eq(cut.block.extent - 1), self.fn.index(cut.last), cut.full)

    def _run(self, nests: Nests, *sizes: Vec) -> None:
        for expected, body in nests.items():
            with ExitStack() as stack:
                for size, value in zip(sizes, expected):
                    if size.constant is None:
                        stack.enter_context(self.fn.when(size.eq(value)))
                self.scope.inner().body(body)

    def task(self, task: Vec, first_task: Vec) -> None:
        gemm, fn = self.gemm, self.fn
        if gemm.symmetric:
            pairs = [(row, column) for column in range(gemm.rows.count) for row in range(column + 1)]
            batch, pair = _divmod(task, len(pairs))
            row, column = (fn.table(numbers, I32).at(pair).load().to(I64) for numbers in zip(*pairs))
        else:
            rest, row = _divmod(task, gemm.rows.count)
            batch, column = _divmod(rest, gemm.columns.count)
        self.scope.values[BATCH] = batch
        rows, columns = self._enter(gemm.rows, row), self._enter(gemm.columns, column)
        with fn.loop(0, gemm.depth.count) as layer:
            depth = self._enter(gemm.depth, layer)
            # With one block of depth, the task before has left the same block of B.
            with fn.when(row.eq(0) | task.eq(first_task) | (gemm.depth.count > 1)):
                self._run(gemm.b.packing, columns, depth)
            self._run(gemm.a.packing, rows, depth)
            adds = layer > 0 if gemm.depth.count > 1 else fn.const(False, BOOL)
            self._tiles(rows, columns, depth, adds, row.eq(column) if gemm.symmetric else None)
        if gemm.symmetric:
            self._finish_both(row, column, rows, columns)
        else:
            self._run(gemm.epilogue, rows, columns)

    def _strips(self, cut: Cut, size: Vec, width: int, first: Vec | int = 0) -> Iterator[tuple[Vec, int]]:
        """Opens a loop over the whole strips of a block, then a branch for each remainder: (its number, its width)."""
        whole, left = _divmod(size, width)
        if cut.full >= width:
            with self.fn.loop(first, whole) as number:
                yield number, width
        for remainder in sorted({size % width for size in cut.sizes} - {0}):
            with self.fn.when(left.eq(remainder)):
                yield whole, remainder

    def _tiles(self, rows: Vec, columns: Vec, depth: Vec, adds: Vec, on_diagonal: Vec | None) -> None:
        """A strip of A stays in the first cache while all of B's block streams past it from the second."""
        gemm, tile, pointers = self.gemm, self.gemm.tile, self.scope.pointers
        a, b = (pointers[operand.buffer].at(self.scope.index(operand.start)) for operand in (gemm.a, gemm.b))

        def strip(operand: Operand, block: Pointer, number: Vec) -> Strip:
            return Strip(block.at(number * operand.strip), operand.across, operand.along)

        for i, height in self._strips(gemm.rows, rows, tile.rows):
            first = 0 if on_diagonal is None else where(on_diagonal, _divmod(i * tile.rows, tile.columns)[0], 0)
            for j, width in self._strips(gemm.columns, columns, tile.columns, first):
                sums = pointers[self.sums].at(i * (tile.rows * gemm.pitch) + j * tile.columns)
                shape = Tile(height, width, tile.lanes)
                unrolled = shape == tile and gemm.depth.full >= 32
                multiply(shape, strip(gemm.a, a, i), strip(gemm.b, b, j), depth, sums, gemm.pitch, adds, unrolled)

    def _finish_both(self, row: Vec, column: Vec, rows: Vec, columns: Vec) -> None:
        """Runs the epilogue on a block above the diagonal and on its mirror image, or on a diagonal one made whole."""
        gemm, fn, pointers = self.gemm, self.fn, self.scope.pointers
        sums, side = pointers[self.sums], _MIRRORED
        with fn.loop(row.eq(column).to(I64), 2) as turn:
            with fn.when(turn.eq(1)):
                extent = intrinsic("smax", rows, columns)
                with fn.loop(0, extent, side) as i, fn.loop(i, extent, side) as j:
                    self._mirror(sums.at(i * gemm.pitch + j), sums.at(j * gemm.pitch + i), row.eq(column), i.eq(j))
            first = turn.eq(0)
            rows_now = self._enter(gemm.rows, where(first, row, column))
            self._run(gemm.epilogue, rows_now, self._enter(gemm.columns, where(first, column, row)))

    def _mirror(self, upper: Pointer, lower: Pointer, only_upper: Vec, same: Vec) -> None:
        """Exchanges two squares, transposed. With `only_upper`, what lay below the diagonal is dropped."""
        pitch, side = self.gemm.pitch, _MIRRORED
        above, below = ([square.at(row * pitch).load(side) for row in range(side)] for square in (upper, lower))
        for row, (down, up) in enumerate(zip(_transposed(above), _transposed(below))):
            upper.at(row * pitch).store(where(only_upper, above[row], up))
            kept = down.shuffle([lane + side * (lane >= row) for lane in range(side)], above[row])
            lower.at(row * pitch).store(where(only_upper & same, kept, down))


def _transposed(rows: list[Vec]) -> list[Vec]:
    a, b, c, d = rows
    pairs = [[x.shuffle([odd, 4 + odd, 2 + odd, 6 + odd], y) for x, y in ((a, b), (c, d))] for odd in (0, 1)]
    return [top.shuffle([half, half + 1, half + 4, half + 5], bottom) for half in (0, 2) for top, bottom in pairs]


def to_llvm(gemm: Gemm, cpu: Cpu) -> str:
    module = Module(cpu)
    fn = module.function()
    fn.float_flags = " contract reassoc arcp" if gemm.fastmath else ""
    pointers = {buffer: fn.argument(position, buffer.dtype) for position, buffer in enumerate(gemm.buffers)}
    bodies = (*gemm.a.packing.values(), *gemm.b.packing.values(), *gemm.epilogue.values())
    rows = sorted((pair for body in bodies for pair in scratch_items(body).items()), key=lambda pair: pair[1])
    pointers |= {buffer: fn.allocate(buffer.dtype, items) for buffer, items in dict(rows).items()}
    sizes = [-(-items * buffer.dtype.itemsize // LINE) * LINE for buffer, items in gemm.private]
    first, end = ((part * gemm.tasks) / fn.parts for part in (fn.part, fn.part + 1))
    with _private_memory(fn, sum(sizes)) as memory:
        for (buffer, _), offset in zip(gemm.private, itertools.accumulate(sizes, initial=0)):
            pointers[buffer] = Pointer(fn, memory.at(offset).ref, buffer.dtype)
        with fn.loop(first, end) as task:
            _Emitter(gemm, Scope(fn, pointers, {})).task(task, first)
    return str(module)
