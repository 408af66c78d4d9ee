"""The kernel of a stencil loop that is tiled in time.

The rows of the grid lie on a circle, so that periodic boundaries are no special case. The circle is cut into one tile
for each thread. In phase 0 each tile runs all that needs nothing of its neighbours, which is fewer rows in each
iteration: a trapezoid. Phase 1 fills the triangles between the trapezoids. Inside either shape, a band of rows goes
through all iterations before the next band starts, and each stage lags behind those whose rows it needs.
"""

from __future__ import annotations

import textwrap
from contextlib import nullcontext
from fractions import Fraction

from jitfuse.codegen.blocking.frame import Frame, Signature, address_of, greatest, least
from jitfuse.codegen.blocking.ranges import emit_body, emit_range
from jitfuse.codegen.builder import U8, Module, Pointer, Vec, where
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.emit import Emitter, scratch_items
from jitfuse.codegen.loops import Body, Buffer, Loop
from jitfuse.codegen.records import record
from jitfuse.codegen.tasks import divide

PAGE = 4096  # a shadow has this many bytes to spare


@record
class Stage:
    """One outermost loop or store of an iteration, which is the last statement of `body`, with all that it needs."""

    body: Body
    row: int = 0  # at which it starts
    rate: Fraction = Fraction(0)  # the rows for each iteration of its loop, or 0 if it runs as a whole
    # In the first iteration of a block, how far it stays from the lower end of a trapezoid, and from the upper end.
    lags: tuple[int, int] = (0, 0)

    @property
    def rows(self) -> int:
        loop = self.body[-1]
        return int((loop.extent - 1) * self.rate) + 1 if isinstance(loop, Loop) else 1

    def __str__(self) -> str:
        statements = textwrap.indent("\n".join(map(str, self.body)), "  ")
        return f"stage at row {self.row}, rate {self.rate}, lags {self.lags}:\n{statements}"


@record
class Wavefront:
    signature: Signature
    stages: tuple[Stage, ...]
    # An array that is updated in place, and a buffer like it. They swap after each iteration of a block.
    shadows: tuple[tuple[Buffer, Buffer], ...]
    before: tuple[Stage, ...]  # each block, to fill the shadows
    after: tuple[Stage, ...]  # a block that ends with the arrays in their shadows, to copy them back
    rows: int  # of the circle
    is_periodic: bool  # whether a stage at one end of the rows depends on one at the other
    band: int
    slopes: tuple[int, int]  # by which all lags grow from one iteration to the next
    blocks: int  # the most tiles that are worth a thread each

    @property
    def width(self) -> int:
        """The fewest rows of a tile, for a block of one iteration."""
        stages = self.before + self.stages + self.after
        return max(sum(max(stage.lags[end] for stage in stages) for end in (0, 1)), 1)

    def __str__(self) -> str:
        lines = [f"wavefront{self.signature}", *(f"shadow {a.name} in {b.name}" for a, b in self.shadows)]
        lines += [f"{self.rows} rows in up to {self.blocks} tiles, bands of {self.band}, slopes {self.slopes}"]
        lines += ["periodic"] if self.is_periodic else []
        for title, stages in (("before", self.before), ("each iteration", self.stages), ("after", self.after)):
            lines += [f"{title}:", *(textwrap.indent(str(stage), "  ") for stage in stages)] if stages else []
        return "\n".join(lines)

    def to_llvm(self, cpu: Cpu) -> str:
        module = Module(cpu)
        _Emitter(self, Frame(module.function(self.signature.fastmath), self.signature)).emit()
        return str(module)


class _Emitter:
    def __init__(self, kernel: Wavefront, frame: Frame) -> None:
        self._kernel, self._frame, self._fn = kernel, frame, frame.fn
        self._is_triangle = frame.phase > 0
        fn = frame.fn
        for array, shadow in kernel.shadows:
            # Equal items are then equally aligned, yet a store to one never looks like a store to the other.
            start = frame.pointers[shadow]
            skipped = (address_of(frame.pointers[array]) - address_of(start) + PAGE // 2) & PAGE - 1
            frame.pointers[shadow] = Pointer(fn, Pointer(fn, start.ref, U8).at(skipped).ref, shadow.dtype)
        for stage in kernel.stages:
            for row, items in scratch_items(stage.body).items():
                frame.pointers[row] = fn.allocate(row.dtype, items + fn.cpu.vector_bytes)

    def _is_uncut(self, tiles: Vec) -> Vec:
        """Return whether one tile has all rows and no neighbour, so that it loses none and leaves no triangle."""
        return tiles < (1 if self._kernel.is_periodic else 2)

    def _plan(self) -> tuple[Vec, Vec]:
        """Return the numbers of tiles and iterations. Phase 0 chooses, as phase 1 may have other threads."""
        kernel, frame, fn = self._kernel, self._frame, self._fn
        tiles, most = least(fn.parts, kernel.blocks), fn.index(kernel.signature.most_iterations)
        if slope := sum(kernel.slopes):
            fitting = divide(divide(fn.index(kernel.rows), tiles)[0] - kernel.width, slope)[0] + 1
            most = where(self._is_uncut(tiles), most, least(fitting, most))
        chosen = tiles, frame.iterations(most, prefers_even=bool(kernel.shadows))
        tiles, iterations = (where(self._is_triangle, frame.notes.at(k).load(), own) for k, own in enumerate(chosen))
        with fn.when(fn.part.eq(0) & ~self._is_triangle):
            frame.notes.store(tiles)
            frame.notes.at(1).store(iterations)
            frame.advance(iterations)
        return tiles, iterations

    def emit(self) -> None:
        kernel, frame, fn = self._kernel, self._frame, self._fn
        tiles, iterations = self._plan()
        first, last = (divide(part * tiles, fn.parts)[0] for part in (fn.part, fn.part + 1))
        is_uncut = self._is_uncut(tiles)
        last = where(is_uncut & self._is_triangle, 0, last)
        if not kernel.is_periodic:  # the triangle at row 0 is then two, of which the other is at the last row
            first = where(self._is_triangle & first.eq(0) & (last > 0), -1, first)
        with fn.loop(first, last) as number:
            tile = where(number < 0, tiles, number)
            low, high = (divide(edge * kernel.rows, tiles)[0] for edge in (tile, tile + 1))
            widest = kernel.width + (iterations - 1) * sum(kernel.slopes)
            high = where(is_uncut, high + widest, high)
            end = where(self._is_triangle, low + widest, high)
            ends = where(is_uncut, -widest, low), where(self._is_triangle, low, high)
            with fn.loop(low, end, kernel.band) as front:
                scope = frame.scope()
                self._stages(scope, kernel.before, fn.index(0), front, ends)
                cycles = kernel.signature.cycles + kernel.shadows
                with frame.each_iteration(scope, frame.first, iterations, cycles) as (inside, iteration):
                    self._stages(inside, kernel.stages, iteration, front, ends)
                if kernel.after:
                    with fn.when((iterations & 1) > 0):
                        self._stages(scope, kernel.after, iterations - 1, front, ends)

    def _stages(
        self, scope: Emitter, stages: tuple[Stage, ...], iteration: Vec, front: Vec, ends: tuple[Vec, Vec]
    ) -> None:
        kernel, known = self._kernel, dict[tuple[int, int], tuple[Vec, Vec]]()
        for stage in stages:
            if stage.lags not in known:
                lower, upper = (iteration * slope + lag for slope, lag in zip(kernel.slopes, stage.lags))
                start = ends[0] + where(self._is_triangle, -upper, lower)
                stop = ends[1] + where(self._is_triangle, lower, -upper)
                known[stage.lags] = greatest(start, front - upper), least(stop, front - upper + kernel.band)
            self._stage(scope.inner(), stage, *known[stage.lags])

    def _stage(self, scope: Emitter, stage: Stage, start: Vec, stop: Vec) -> None:
        """Emit a stage for some rows. If the grid is periodic, those below zero are its last."""
        fn, rows, loop = self._fn, self._kernel.rows, stage.body[-1]
        if not (stage.rate and isinstance(loop, Loop)):
            row = fn.index(stage.row)
            row = where(start <= stage.row - rows, stage.row - rows, row) if self._kernel.is_periodic else row
            with fn.when((start <= row) & (row < stop)):
                emit_body(scope, stage.body)
            return

        def iteration_at(row: Vec) -> Vec:
            scaled = greatest(row - stage.row, 0) * stage.rate.denominator + (stage.rate.numerator - 1)
            return least(divide(scaled, stage.rate.numerator)[0], loop.extent)

        laps = fn.loop(where(start < 0, fn.index(-rows), 0), 1, rows) if self._kernel.is_periodic else nullcontext(0)
        with laps as lap:
            first, last = iteration_at(start - lap), iteration_at(stop - lap)
            with fn.when(first < last):
                emit_body(scope, stage.body[:-1])
                emit_range(scope, loop, first, last)
