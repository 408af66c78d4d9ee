"""Hints for arrays too large for the caches. They change no result."""

import dataclasses
from collections import Counter

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import CACHE_LINE
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import Body, Compute, Load, Loop, Prefetch, Statement, Store, walk

_LONG_ROW = 8192
_MOST_PREFETCHED_BYTES = 32 << 10  # of one array in each iteration


def stream(body: Body, buffers: set[str], vector: Loop | None = None) -> Body:
    """Mark the stores to these aligned buffers that write whole cache lines."""

    def marked(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            inner = stream(statement.body, buffers, statement if statement.lanes > 1 else None)
            return dataclasses.replace(statement, body=inner)
        if not isinstance(statement, Store) or statement.mask or not vector or statement.buffer.name not in buffers:
            return statement
        rest = statement.address - vector.var.index
        steps = [vector.lanes, ix.offset_of(rest), *(coefficient for _, coefficient in ix.terms_of(rest))]
        aligned = all(step * statement.buffer.dtype.itemsize % CACHE_LINE == 0 for step in steps)
        # A line that is written partly past the caches and partly through them is very slow.
        aligned &= vector.var.extent % vector.lanes == 0 or vector.var.high >= _LONG_ROW
        return dataclasses.replace(statement, streaming=aligned and vector.var not in ix.variables(rest))

    return tuple(map(marked, body))


def _work(loop: Loop) -> int:
    return sum(instructions_of(s.op, s.dtype) for s in loop.body if isinstance(s, Compute))


def prefetch(body: Body, buffers: set[str]) -> Body:
    """Let the busiest of several passes over a row prefetch the next row, so that the first need not wait for it."""

    def hinted(rows: Statement) -> Statement:
        if not isinstance(rows, Loop) or rows.lanes > 1:
            return rows
        passes = [statement for statement in rows.body if isinstance(statement, Loop) and statement.lanes > 1]
        if len(passes) < 2:
            return dataclasses.replace(rows, body=prefetch(rows.body, buffers))
        busiest = max(passes, key=_work)
        picks = {getattr(statement, "name", "") for statement in walk(rows.body)}
        hints = {
            Prefetch(load.buffer, load.address + step): loop.var.high * load.dtype.itemsize
            for loop in passes
            for load in loop.body
            if loop.var == busiest.var and isinstance(load, Load) and load.buffer.name in buffers
            if (step := ix.stride(load.address, rows.var)) and ix.stride(load.address, loop.var) == 1
            if not any(var.text in picks for var in ix.variables(load.address))
        }
        fetched = Counter[str]()
        for hint, nbytes in hints.items():
            fetched[hint.buffer.name] += nbytes
        hints = {hint: nbytes for hint, nbytes in hints.items() if fetched[hint.buffer.name] < _MOST_PREFETCHED_BYTES}
        fetching = dataclasses.replace(busiest, body=(*hints, *busiest.body))
        return dataclasses.replace(rows, body=tuple(fetching if s is busiest else s for s in rows.body))

    return tuple(map(hinted, body))
