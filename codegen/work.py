"""Counts the tasks that a kernel's phase offers the threads, and the work in it that they do not share."""

from __future__ import annotations

from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import PART, Body, Compute, Fold, If, Immediate, Load, Loop, Position, Store, While

_VECTOR_BYTES, _MOVED_BYTES = 64, 12  # that an instruction's time computes on, and that it brings from the caches


class Work(NamedTuple):
    """Instructions, with sizes at their usual values. A branch counts as taken, and a `While` as one iteration."""

    shared: float
    serial: float  # of one thread alone, or of each thread over again
    tasks: int  # of the loop that has most of the shared work


def _depends(index: ix.Index, names: set[str]) -> bool:
    return any(var.text in names for var in ix.variables(index))


def _of_loop(loop: Loop, by_part: set[str], lanes: int) -> Work:
    inner, units = _of_body(loop.body, by_part, lanes * loop.lanes), -(-max(ix.estimate(loop.extent), 0) // loop.lanes)
    if not (loop.share and _depends(loop.share[0], by_part)):
        iterations = units / (max(ix.estimate(loop.share[1]), 1) if loop.share else 1)
        return Work(iterations * inner.shared, iterations * (inner.serial + 1), inner.tasks)
    tasks = min(units * inner.tasks, ix.most(loop.share[1]))
    return Work(units * (inner.shared + inner.serial + 1), 0, max(tasks, 1))


def _of_body(body: Body, by_part: set[str], lanes: int) -> Work:
    parts = [Work(0, 0, 1)]
    for statement in body:
        match statement:
            case Loop():
                parts.append(_of_loop(statement, by_part, lanes))
            case If() | While():
                parts.append(_of_body(statement.body, by_part, lanes))
            case Compute() | Fold():
                vectors = max(lanes * statement.dtype.itemsize / _VECTOR_BYTES, 1)
                parts.append(Work(0, vectors * instructions_of(statement.op, statement.dtype), 1))
            case Load() | Store():
                parts.append(Work(0, max(lanes * statement.buffer.dtype.itemsize / _MOVED_BYTES, 1), 1))
            case Position() if _depends(statement.index, by_part):
                by_part.add(statement.name)
            case _:
                parts.append(Work(0, not isinstance(statement, Immediate), 1))
    heaviest = max(parts, key=lambda part: part.shared)
    return Work(sum(part.shared for part in parts), sum(part.serial for part in parts), heaviest.tasks)


def work_of(body: Body) -> Work:
    return _of_body(body, {PART.text}, 1)
