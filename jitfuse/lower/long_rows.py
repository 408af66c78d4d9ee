"""Lets threads share the folds along a few long rows, as those of a softmax or a norm.

Such a row is always folded in stretches, whose results are then folded in order. With few threads, one kernel does that
a row at a time, while the row is in the caches. With more threads than rows, each pass over the rows becomes a phase,
in which every stretch of every row is a task. Both come from the same vectorised loops, so they give the same bits.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Body, Compute, Fold, If, Immediate, Load, Loop, Position, Statement, Store, walk
from jitfuse.lower.blocks import EVERYONE, Temporary
from jitfuse.lower.terms import BOOL, I64

_FEW_ROWS, _ROWS_FOR_THREADS = 8, 64
_ENOUGH_TASKS, _MOST_STRETCHES = 256, 64
_SHORTEST_STRETCH = 8192  # items
_SHORTEST_ROW = 4 * _SHORTEST_STRETCH + 1  # beyond those that a kernel keeps in scratch memory
_MOST_PASSES = 8


def _loops(body: Body) -> list[Loop]:
    return [statement for statement in body if isinstance(statement, Loop)]


def _items(loop: Loop) -> int:
    return ix.bounds(loop.extent)[0] * max(map(_items, _loops(loop.body)), default=1)


def _is_pass(statement: Statement) -> bool:
    return isinstance(statement, Loop) and _items(statement) >= _SHORTEST_ROW


def _stores(statement: Statement) -> bool:
    return any(isinstance(inner, Store) for inner in walk((statement,)))


def _result_of(fold: Fold) -> tuple[np.dtype, str]:
    """Return the dtype of a fold's result, and the fold of several such results."""
    return (I64, "add") if fold.op == "count" else (fold.dtype, fold.op)


def _depends_on_order(fold: Fold) -> bool:
    return fold.dtype.kind == "f" and not fold.op.startswith("arg")


def _mixes_positions_with_floats(loop: Loop) -> bool:
    """Return whether a fused pass would need stretches for one fold, and cannot have them for another."""
    return any(map(_depends_on_order, loop.folds)) and any(fold.op.startswith("arg") for fold in loop.folds)


def _as_stretch(loop: Loop, stretch: ix.Var) -> Loop:
    """Return the loop over one stretch. Its folds leave their results under other names."""
    body = tuple(replace(s, name=f"{s.name}_part") if isinstance(s, Fold) else s for s in loop.body)
    return replace(loop, body=body, share=(stretch.index, stretch.extent))


class LongRows:
    """The body of a kernel, as loops over a few rows around passes over each."""

    def __init__(self, body: Body) -> None:
        self._whole, self._row_loops, self._before = body, list[Loop](), list[Statement]()
        while len(loops := _loops(body)) == 1 and loops[0] is body[-1] and self._is_over_rows(loops[0]):
            self._row_loops.append(loops[0])
            self._before += body[:-1]
            body = loops[0].body
        self._row, self.passes = body, [loop for loop in _loops(body) if _is_pass(loop)]
        self.count = math.prod(loop.extent for loop in self._row_loops)
        limits = (min(_items(p) // _SHORTEST_STRETCH, ix.bounds(p.extent)[0] // p.lanes) for p in self.passes)
        self._stretch = ix.Var("stretch", min(_MOST_STRETCHES, -(-_ENOUGH_TASKS // self.count), *limits))

    def _is_over_rows(self, loop: Loop) -> bool:
        is_plain = not (loop.ordered or loop.folds or loop.share) and loop.lanes == 1 and isinstance(loop.extent, int)
        return is_plain and 0 < loop.extent * math.prod(each.extent for each in self._row_loops) < _ROWS_FOR_THREADS

    @property
    def can_be_shared(self) -> bool:
        """True if the passes fold, and every phase can repeat the rest of a row's work."""
        if not (any(loop.folds for loop in self.passes) and len(self.passes) <= _MOST_PASSES):
            return False
        accesses = [s for s in walk(self._whole) if isinstance(s, Load | Store)]
        stored = {s.buffer for s in accesses if isinstance(s, Store)}
        rest = (*self._before, *(s for s in self._row if not _is_pass(s)))
        return (
            self._stretch.extent > 1
            and not any(loop.ordered or loop.share for loop in _loops(self._row))
            and all(s.buffer.is_argument for s in accesses)
            and not any(map(_mixes_positions_with_floats, self.passes))
            and not any(isinstance(s, Load) and s.buffer in stored for s in walk(rest))
            and not any(_stores(s) and (s in self._before or (isinstance(s, Loop) and s.folds)) for s in rest)
        )

    def wants_phases(self, threads: int) -> bool:
        """Return whether there are too few rows for the threads. One pass that cannot end early has nothing to lose."""
        is_plain_pass = len(self.passes) == 1 and all(map(_depends_on_order, self.passes[0].folds))
        return self.count < max(threads, _FEW_ROWS if is_plain_pass else 0)

    def fused(self) -> Body:
        """Return the body that does a row at a time. Only the folds of floats depend on the stretches."""
        body: list[Statement] = []
        for statement in self._row:
            if isinstance(statement, Loop) and _is_pass(statement) and any(map(_depends_on_order, statement.folds)):
                totals = (Fold(f.name, *_result_of(f), f"{f.name}_part") for f in statement.folds)
                statement = Loop(self._stretch, (_as_stretch(statement, self._stretch), *totals))
            body.append(statement)
        return _inside(self._whole, len(self._row_loops), tuple(body))

    def in_phases(self, temporary: Temporary) -> list[Body]:
        """Return a phase for each pass that folds, and one for the rest."""
        row: ix.Index = 0
        for loop in self._row_loops:
            row = row * loop.extent + loop.var.index
        first = row * self._stretch.extent
        phases, known, pending, once = list[Body](), list[Statement](), list[Statement](), list[Statement]()
        for statement in self._row:
            if not (isinstance(statement, Loop) and _is_pass(statement)):
                (once if _stores(statement) else known).append(statement)
                pending += [] if _stores(statement) else [statement]
                continue
            pending.append(_as_stretch(statement, self._stretch))
            if statement.folds:
                loop, saving, combining = self._results(statement, first, temporary)
                phases.append(self._as_tasks((*pending[:-1], loop, *saving)))
                known += combining
                pending = list(known)
        if not any(isinstance(statement, Loop) and statement.share for statement in pending):
            return [*phases, _inside(self._whole, len(self._row_loops), (*known, *once))]
        is_first = (
            Position("own_stretch", self._stretch.index),
            Immediate("zero", I64, I64.type(0)),
            Compute("is_first", BOOL, "equal", ("own_stretch", "zero")),
        )
        return [*phases, self._as_tasks((*pending, *((*is_first, If("is_first", tuple(once))) if once else ())))]

    def _results(self, loop: Loop, first: ix.Index, temporary: Temporary) -> tuple[Loop, Body, Body]:
        """Return a pass over one stretch, what stores its results, and what later makes the row's totals of them."""
        other, items = ix.Var("other", self._stretch.extent), self.count * self._stretch.extent
        stretch, saving, folding, picking = _as_stretch(loop, self._stretch), [], list[Statement](), []
        for fold in loop.folds:
            (dtype, op), part, total = _result_of(fold), f"{fold.name}_part", fold.name
            if op.startswith("arg"):  # the row's position is that of the first stretch with the extreme
                positions, total = temporary(I64, items), f"{fold.name}_stretch"
                saving.append(Store(positions, first + self._stretch.index, part))
                picking.append(Load(fold.name, positions, first + ix.Var(total, other.extent).index))
                extreme = Fold(part := f"{fold.name}_extreme", dtype, f"{op[3:]}imum", fold.value)
                stretch = replace(stretch, body=(*stretch.body, extreme))
            saving.append(Store(results := temporary(dtype, items), first + self._stretch.index, part))
            folding += Load(part, results, first + other.index), Fold(total, dtype, op, part)
        return stretch, tuple(saving), (Loop(other, tuple(folding)), *picking)

    def _as_tasks(self, body: Body) -> Body:
        """Return a loop that threads share, with the body for each stretch of each row."""
        task, places = ix.Var("task", self.count * self._stretch.extent), []
        rest = task.index
        for var in reversed([*(loop.var for loop in self._row_loops), self._stretch]):
            places.append(Position(var.text, rest % var.extent))
            rest //= var.extent
        return (Loop(task, (*places, *self._before, *body), share=EVERYONE),)


def _inside(whole: Body, depth: int, row: Body) -> Body:
    """Return a body with other statements inside its last loops, this many deep."""
    if not depth:
        return row
    loop = whole[-1]
    assert isinstance(loop, Loop)
    return *whole[:-1], replace(loop, body=_inside(loop.body, depth - 1, row))
