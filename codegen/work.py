"""Counts the tasks that a kernel's phase offers the threads, and the work in it that they do not share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import PART, Body, Compute, Fold, If, Immediate, Load, Loop, Position, Store, While

_VECTOR_BYTES, _MOVED_BYTES = 64, 12  # that an instruction's time computes on, and that it brings from the caches


class Work(NamedTuple):
    """Instructions. A branch counts as taken, and a `While` as one iteration."""

    shared: float
    serial: float  # of one thread alone, or of each thread over again
    tasks: int  # of the loop that has most of the shared work


class _Counter:
    def __init__(self, value_of: Callable[[ix.Index], int]) -> None:
        self._value_of = value_of
        self._by_part = {PART.text}  # the names whose values differ from part to part

    def _is_by_part(self, index: ix.Index) -> bool:
        return any(var.text in self._by_part for var in ix.variables(index))

    def _loop(self, loop: Loop, lanes: int) -> Work:
        inner, units = self.body(loop.body, lanes * loop.lanes), -(-max(self._value_of(loop.extent), 0) // loop.lanes)
        if not (loop.share and self._is_by_part(loop.share[0])):
            iterations = units / (max(self._value_of(loop.share[1]), 1) if loop.share else 1)
            return Work(iterations * inner.shared, iterations * (inner.serial + 1), inner.tasks)
        tasks = min(units * inner.tasks, ix.most(loop.share[1]))
        return Work(units * (inner.shared + inner.serial + 1), 0, max(tasks, 1))

    def body(self, body: Body, lanes: int) -> Work:
        parts, moved = [Work(0, 0, 1)], set()
        for statement in body:
            match statement:
                case Loop():
                    parts.append(self._loop(statement, lanes))
                case If() | While():
                    parts.append(self.body(statement.body, lanes))
                case Compute() | Fold():
                    vectors = max(lanes * statement.dtype.itemsize / _VECTOR_BYTES, 1)
                    parts.append(Work(0, vectors * instructions_of(statement.op, statement.dtype), 1))
                case Load() | Store():
                    each = _VECTOR_BYTES if statement.buffer in moved else _MOVED_BYTES  # as a stencil's loads overlap
                    parts.append(Work(0, max(lanes * statement.buffer.dtype.itemsize / each, 1), 1))
                    moved.add(statement.buffer)
                case Position() if self._is_by_part(statement.index):
                    self._by_part.add(statement.name)
                case _:
                    parts.append(Work(0, not isinstance(statement, Immediate), 1))
        heaviest = max(parts, key=lambda part: part.shared)
        return Work(sum(part.shared for part in parts), sum(part.serial for part in parts), heaviest.tasks)


def work_of(body: Body, value_of: Callable[[ix.Index], int] = ix.estimate) -> Work:
    """Return the work of a phase, with the value that a function gives for each size."""
    return _Counter(value_of).body(body, 1)
