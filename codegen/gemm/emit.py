"""Turns a `Gemm` into LLVM IR: the loops over runs of tasks, and over the blocks of the depth."""

from __future__ import annotations

import itertools

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I32, I64, Module, Pointer, Vec, intrinsic, where
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import Emitter, load_sizes, scratch_items
from jitfuse.codegen.gemm.block import Block, BlockEmitter
from jitfuse.codegen.gemm.kernel import BATCH, SUMS, Cut, Gemm, Method, OpenCut
from jitfuse.codegen.gemm.mirror import mirror
from jitfuse.codegen.gemm.tile import LINE
from jitfuse.codegen.loops import Buffer
from jitfuse.codegen.tasks import divide, only_if, private_memory, times


def _enter(scope: Emitter, cut: Cut, number: Vec) -> Vec:
    """Set the variables of a block, and return its size."""
    values, count = scope.values, scope.index(ix.maximum(cut.block.extent, 1))
    is_alone = ix.same_form(cut.outer.extent, 1)
    values[cut.outer.text], values[cut.block.text] = (scope.index(0), number) if is_alone else divide(number, count)
    if isinstance(cut, OpenCut):
        extent = scope.index(cut.extent)
        units = divide(extent + (cut.unit - 1), cut.unit)[0]
        start, end = (divide((values[cut.block.text] + k) * units, count)[0] for k in (0, 1))
        values[cut.start.text] = start
        values[cut.turns.text] = intrinsic("smin", end * cut.unit, extent) - start * cut.unit
        return values[cut.turns.text] * cut.inner
    if cut.full == cut.last:
        return scope.index(cut.full)
    return where(values[cut.block.text].eq(cut.block.extent - 1), scope.index(cut.last), cut.full)


class _RunEmitter:
    """Emits one thread's work, which is the tasks from `first` to `end`."""

    def __init__(self, gemm: Gemm, scope: Emitter, first: Vec, end: Vec) -> None:
        self.gemm, self.scope, self.fn, self.first, self.end = gemm, scope, scope.fn, first, end
        self.blocks = BlockEmitter(gemm, scope)
        self.layers, self.across = (scope.index(ix.maximum(cut.count, 1)) for cut in (gemm.depth, gemm.columns))

    def _place(self, task: Vec) -> tuple[Vec, Vec, Vec]:
        """Return a task's matrix, and its blocks of rows and of columns."""
        gemm = self.gemm
        if not gemm.symmetric:
            rest, column = divide(task, self.across)
            return *divide(rest, self.scope.index(gemm.rows.count)), column
        side = range(gemm.rows.count)
        pairs = [(row, column) for column in side for row in range(column)] + list(zip(side, side))
        pair, batch = divide(task, gemm.batch)
        row, column = (self.fn.table(numbers, I32).at(pair).load().to(I64) for numbers in zip(*pairs))
        return batch, row, column

    def run(self, task: Vec) -> Vec:
        """Emit the run that starts with a task, and return its length."""
        gemm, fn, scope, blocks = self.gemm, self.fn, self.scope, self.blocks
        scope.values[BATCH], row, column = self._place(task)
        length = fn.index(1)
        if gemm.longest_run > 1:
            length = intrinsic("smin", intrinsic("smin", self.across - column, self.end - task), gemm.longest_run)
        rows, sums = _enter(scope, gemm.rows, row), scope.pointers[gemm.sums.buffer]
        with times(fn, self.layers) as layer:
            depth = _enter(scope, gemm.depth, layer)
            if ix.bounds(gemm.depth.count)[0] < 1:  # one block with no terms then clears the sums
                depth = where(scope.index(gemm.depth.count) > 0, depth, 0)
            blocks.pack(gemm.a, gemm.rows, gemm.tile.rows, rows, depth)
            is_sparse = blocks.find_nonzeros(rows, depth) if gemm.method == Method.SPARSE else None
            with times(fn, length) as number:
                later = self._next_of_b(task, column, length, layer, number)
                columns = _enter(scope, gemm.columns, column + number)
                if gemm.b.is_packed and not gemm.packs_in_tiles:
                    keeps = self.layers.constant == self.across.constant == 1 != gemm.rows.count
                    with only_if(row.eq(0) | task.eq(self.first) if keeps else None):  # the last task had the same B
                        blocks.pack(gemm.b, gemm.columns, gemm.tile.columns, columns, depth)
                own = sums.at(scope.index(gemm.sums.start) + number * gemm.sums.room)
                block = Block(rows, columns, depth, layer, own, later)
                with only_if(None if is_sparse is None else ~blocks.skip_zeros(block, is_sparse)):
                    if gemm.symmetric:
                        blocks.multiply_square(block, row.eq(column))
                    else:
                        blocks.multiply(block)
                if gemm.epilogue:
                    scope.pointers[Buffer(SUMS, own.dtype)] = own
                    with only_if(None if self.layers.constant == 1 else (layer + 1).eq(self.layers)):
                        self._finish(block, row, column)
        return length

    def _next_of_b(self, task: Vec, column: Vec, length: Vec, layer: Vec, number: Vec) -> Pointer | None:
        """Return the block of B that the thread needs after this one, if the tiles can prefetch it."""
        gemm, source = self.gemm, self.gemm.b.source
        if gemm.method not in (Method.DEEP, Method.SPARSE) or gemm.symmetric or not source:
            return None
        is_regular = any(ix.same_form(step, gemm.tile.parts) for step in (source.across, source.along))
        if not is_regular or self.layers.constant == self.across.constant == 1:
            return None
        stays, deepens = number + 1 < length, layer + 1 < self.layers
        is_last, after = (task + length).eq(self.end), column + length
        onward = where(is_last, after - 1, where(after < self.across, after, 0))
        scope = self.scope.inner()
        _enter(scope, gemm.columns, where(stays, column + number + 1, where(deepens, column, onward)))
        _enter(scope, gemm.depth, where(stays, layer, where(deepens, layer + 1, where(is_last, layer, 0))))
        return scope.pointers[source.buffer].at(scope.index(source.start))

    def _finish(self, block: Block, row: Vec, column: Vec) -> None:
        """Run the epilogue. A block above a diagonal also serves its mirror image, and one on it is made whole."""
        gemm, fn, scope = self.gemm, self.fn, self.scope
        if not gemm.symmetric:
            return self.blocks.run(gemm.epilogue, block.rows, block.columns)
        with fn.loop(row.eq(column).to(I64), 2) as turn:
            with fn.when(turn.eq(1)):
                extent = intrinsic("smax", block.rows, block.columns)
                mirror(block.sums, ix.most(gemm.sums.pitch), extent, gemm.tile.parts, row.eq(column))
            is_first = turn.eq(0)
            rows = _enter(scope, gemm.rows, where(is_first, row, column))
            self.blocks.run(gemm.epilogue, rows, _enter(scope, gemm.columns, where(is_first, column, row)))


def _first_task(gemm: Gemm, part: Vec, blocks: Vec) -> Vec:
    work = part * blocks / part.fn.parts
    if not gemm.symmetric:
        return work
    # The tasks above the diagonal come first, and each stands for two blocks.
    above = gemm.batch * gemm.rows.count * (gemm.rows.count - 1) // 2
    return where(work < 2 * above, work >> 1, work - above)


def to_llvm(gemm: Gemm, cpu: Cpu) -> str:
    module = Module(cpu)
    fn = module.function(gemm.fastmath)
    pointers = {b: fn.argument(position, b.dtype).formatted(b.format) for position, b in enumerate(gemm.buffers)}
    rows = sorted((pair for body in gemm.bodies for pair in scratch_items(body).items()), key=lambda pair: pair[1])
    pointers |= {buffer: fn.allocate(buffer.dtype, items) for buffer, items in dict(rows).items()}
    sizes = [-(-items * buffer.dtype.itemsize // LINE) * LINE for buffer, items in gemm.private]
    scope = Emitter(fn, pointers, load_sizes(fn, gemm.sizes, len(gemm.buffers)))
    first, end = (_first_task(gemm, part, scope.index(gemm.blocks)) for part in (fn.part, fn.part + 1))
    with fn.when(first < end), private_memory(fn, sum(sizes)) as memory:
        for (buffer, _), offset in zip(gemm.private, itertools.accumulate(sizes, initial=0)):
            pointers[buffer] = Pointer(fn, memory.at(offset).ref, buffer.dtype)
        task = fn.variable(first)
        with fn.do_while() as go_on_if:
            task.set(task.value + _RunEmitter(gemm, scope, first, end).run(task.value))
            go_on_if(task.value < end)
    return str(module)
