"""The kernel of a recurrence whose rows are independent: each block of rows goes through all iterations by itself.

The rows are the lanes of the vectors. Where the recurrence runs along the contiguous axis of an array, a few columns of
the block at a time are transposed into a tile on the stack, and the iterations work on that.
"""

from __future__ import annotations

import math
import textwrap

from jitfuse.codegen import index as ix
from jitfuse.codegen.aligned import in_lanes
from jitfuse.codegen.blocking.frame import Frame, Signature, address_of, least, pointer_to
from jitfuse.codegen.blocking.transposes import Transposer
from jitfuse.codegen.builder import Module, Vec, where
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import Emitter
from jitfuse.codegen.loops import Body, Buffer, Loop
from jitfuse.codegen.records import record
from jitfuse.codegen.tasks import divide, only_if

COLUMN = ix.Var("column")  # in the address of a tile: the iterations since it was loaded
_SHORT_ROW_BYTES = 1024


@record
class Tile:
    """Column j of a tile holds the items at `address + direction * j`, for the first iteration since it was loaded."""

    buffer: Buffer  # its address is the column times the rows of a block, plus the row
    array: Buffer
    address: ix.Index
    direction: int
    halo: int  # the columns that it needs beyond one for each iteration
    is_loaded: bool  # if not, the iterations store each column after the halo before they read it
    stored: tuple[int, ...]  # the columns that the first iteration stores

    def __str__(self) -> str:
        notes = f"halo {self.halo}, {'loaded, ' if self.is_loaded else ''}stores {list(self.stored)}"
        return f"tile {self.buffer.name} of {self.array.name}[{self.address}], direction {self.direction}, {notes}"


@record
class Sweep:
    signature: Signature
    rows: tuple[ix.Var, ...]  # the lanes run along the last
    stages: tuple[Body, ...]  # one that ends in a loop over the last of `rows` runs for the rows of a block
    tiles: tuple[Tile, ...]
    numbers: tuple[tuple[Buffer, int], ...]  # small buffers and their items. All blocks but the first have their own
    lanes: int
    height: int  # the most rows of a block
    columns: int  # the iterations for which a tile is loaded at once
    unit: int  # the rows that a thread gets at least, which are whole vectors

    @property
    def blocks(self) -> int:
        return math.prod(var.extent for var in self.rows[:-1]) * -(-self.rows[-1].extent // self.unit)

    def __str__(self) -> str:
        rows = ", ".join(f"{var} in {var.extent}" for var in self.rows)
        lines = [f"sweep{self.signature}", f"for {rows}: units of {self.unit} rows in blocks of {self.height}"]
        lines += [f"lanes {self.lanes}, {self.columns} columns at once", *map(str, self.tiles)]
        lines += [f"private {buffer.name}[{items}]" for buffer, items in self.numbers]
        stages = (textwrap.indent("\n".join(map(str, stage)), "  ") for stage in self.stages)
        return "\n".join(lines + [f"stage:\n{text}" for text in stages])

    def to_llvm(self, cpu: Cpu) -> str:
        module = Module(cpu)
        _Emitter(self, Frame(module.function(self.signature.fastmath), self.signature)).emit()
        return str(module)


class _Emitter:
    def __init__(self, kernel: Sweep, frame: Frame) -> None:
        self._kernel, self._frame, self._fn = kernel, frame, frame.fn
        self._transpose = Transposer(frame.fn, min(kernel.rows[-1].extent, kernel.unit))
        self._tiles = {
            tile: frame.fn.allocate(tile.buffer.dtype, (kernel.columns + tile.halo) * kernel.height)
            for tile in kernel.tiles
        }

    def emit(self) -> None:
        kernel, frame, fn = self._kernel, self._frame, self._fn
        iterations = frame.iterations(fn.index(kernel.signature.most_iterations))
        with fn.when(fn.part.eq(0)):
            frame.advance(iterations)
        *outer, inner = kernel.rows
        across = -(-inner.extent // kernel.unit)
        first, last = (divide(part * kernel.blocks, fn.parts)[0] for part in (fn.part, fn.part + 1))
        unit = fn.variable(first)
        with fn.when(first < last), fn.do_while() as go_on_if:
            scope = frame.scope()
            rest, position = divide(unit.value, across)
            for var in reversed(outer):
                rest, scope.values[var.text] = divide(rest, var.extent)
            for buffer, items in kernel.numbers:
                places = address_of(scope.pointers[buffer]), address_of(fn.allocate(buffer.dtype, items))
                scope.pointers[buffer] = pointer_to(where(unit.value.eq(0), *places), buffer)
            units = least(least(last - unit.value, across - position), kernel.height // kernel.unit)
            start = position * kernel.unit
            self._block(scope, start, least(start + units * kernel.unit, inner.extent), iterations)
            unit.set(unit.value + units)
            go_on_if(unit.value < last)

    def _block(self, scope: Emitter, start: Vec, stop: Vec, iterations: Vec) -> None:
        kernel, fn = self._kernel, self._fn
        scope.pointers |= {tile.buffer: pointer.at(-start) for tile, pointer in self._tiles.items()}
        if not kernel.tiles:
            return self._iterations(scope, start, stop, self._frame.first, iterations)
        for tile in (tile for tile in kernel.tiles if tile.halo):
            self._move(scope, tile, (start, stop), self._frame.first, 0, fn.index(tile.halo), is_load=True)
        cycled = [buffer for cycle in kernel.signature.cycles for buffer in cycle]
        places = {buffer: fn.variable(address_of(scope.pointers[buffer])) for buffer in cycled}
        done = fn.variable(fn.index(0))
        with fn.do_while() as go_on_if:
            first, count = self._frame.first + done.value, least(iterations - done.value, kernel.columns)
            scope.pointers |= {buffer: pointer_to(place.value, buffer) for buffer, place in places.items()}
            for tile in (tile for tile in kernel.tiles if tile.is_loaded):
                self._move(scope, tile, (start, stop), first, tile.halo, count, is_load=True)
            self._iterations(scope, start, stop, first, count)
            for tile, pointer in self._tiles.items():
                for column in tile.stored:
                    self._move(scope, tile, (start, stop), first, column, count, is_load=False)
                if tile.halo:
                    with fn.loop(0, tile.halo * kernel.height, kernel.lanes) as at:
                        pointer.at(at).store(pointer.at(count * kernel.height + at).load(kernel.lanes))
            for buffer, place in places.items():
                place.set(address_of(scope.pointers[buffer]))
            done.set(done.value + count)
            go_on_if(done.value < iterations)

    def _move(
        self, scope: Emitter, tile: Tile, rows: tuple[Vec, Vec], first: Vec, column: int, count: Vec, is_load: bool
    ) -> None:
        """Load or store some columns of a tile, whose first iteration is `first`."""
        kernel, inner = self._kernel, self._kernel.rows[-1]
        corner = scope.inner()
        corner.values |= {inner.text: rows[0], kernel.signature.counter.text: first}
        lowest = self._fn.index(column) if tile.direction > 0 else count + (column - 1)  # in the array
        pitch = ix.offset_of(ix.stride(tile.address, inner) or 0)
        is_short = abs(pitch) * tile.buffer.dtype.itemsize <= _SHORT_ROW_BYTES
        self._transpose(
            (scope.pointers[tile.array].at(corner.index(tile.address) + lowest * tile.direction), pitch),
            (self._tiles[tile].at(lowest * kernel.height), kernel.height * tile.direction),
            (rows[1] - rows[0], count),
            self._fn.index(kernel.height * pitch if is_short else kernel.columns * tile.direction),
            is_load,
        )

    def _iterations(self, scope: Emitter, start: Vec, stop: Vec, first: Vec, count: Vec) -> None:
        kernel, fn = self._kernel, self._fn
        left = kernel.rows[-1].extent % kernel.lanes
        whole = stop & -kernel.lanes
        with self._frame.each_iteration(scope, first, count, kernel.signature.cycles) as (iteration, number):
            iteration.values[COLUMN.text] = number
            for *setup, last in kernel.stages:
                (inside := iteration.inner()).body(tuple(setup))
                if not (isinstance(last, Loop) and last.var == kernel.rows[-1]):
                    inside.body((last,))
                    continue
                row = fn.variable(start)
                with only_if(start < whole if left else None), fn.do_while() as go_on_if:
                    in_lanes(inside, last, row.value, kernel.lanes).body(last.body)
                    row.set(row.value + kernel.lanes)
                    go_on_if(row.value < whole)
                if left:
                    with fn.when(whole < stop):
                        in_lanes(inside, last, whole, left).body(last.body)
