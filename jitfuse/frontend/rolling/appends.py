"""Lists that a loop only appends to. Each array that a turn adds becomes a row of a table, which the repeat fills."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.rolling.snapshot import Snapshot
from jitfuse.frontend.stand_ins.number import Number, number_for, symbolic
from jitfuse.frontend.stand_ins.tracer import Tracer, is_pending
from jitfuse.ir import layout
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import Storage
from jitfuse.ops.core.regions import Turn
from jitfuse.ops.shapes import tables

_MOST_PARTS = 64  # that a turn appends


def _parts(value: Any) -> Iterator[Any]:
    yield value
    for item in value if type(value) in (tuple, list) else ():
        yield from _parts(item)


def _rebuilt(value: Any, series: Mapping[int, list[Any]], turn: int) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_rebuilt(item, series, turn) for item in value])
    return series[id(value)][turn] if id(value) in series else value


def _fits_a_row(array: Array) -> bool:
    is_plain = array.writeable and not array.is_view and array.storage.order == layout.c_order(array.ndim)
    return is_plain and array.ndim > 0 and all(type(extent) is int and extent for extent in array.shape)


class Appends:
    """What one candidate turn appends to lists. Its methods are called in the order in which they are written."""

    def __init__(self, trace: BaseTrace, lists: Collection[list[Any]]) -> None:
        self._trace = trace
        self._starts = list({id(items): (items, len(items)) for items in lists}.values())
        self._earlier = Snapshot(trace, [("lists", list(lists), None)]).storages
        self._parts: list[tuple[int, Any]] = []  # each after the id of its list
        self._sizes: dict[int, ix.Index] = {}  # by the ids of the numbers
        self._held: dict[int, int] = {}  # for an array that a variable holds too: the turn that appends that very one
        self._tables: list[
            tuple[Tracer, type, list[Tracer]]
        ] = []  # each with the class of its rows, and what a turn adds to it

    def __bool__(self) -> bool:
        return bool(self._parts)

    def _array(self, tracer: Tracer) -> Any:
        return self._trace.recorder().values[tracer._index] if tracer._segment is self._trace.segment else None

    def can_roll(self, turn: Turn, moves: Mapping[Storage, Storage], snapshots: Collection[Snapshot]) -> bool:
        """Return whether nothing else could tell rows from the objects that real turns would append.

        `moves` gives what takes the place of each storage in the next turn.
        """
        new = ((id(items), part) for items, start in self._starts for item in items[start:] for part in _parts(item))
        self._parts, seen = list(itertools.islice(new, _MOST_PARTS + 1)), set[object]()
        leaving = moves.keys() - moves.values() - set(turn.written)
        if len(self._parts) > _MOST_PARTS or any(old in self._earlier for old in moves.keys() - leaving):
            return False
        for _, part in self._parts:
            if type(part) is list:
                if id(part) in seen or any(snapshot.holds(part) for snapshot in snapshots):
                    return False
                seen.add(id(part))
            elif type(part) is Tracer and is_pending(part):
                if type(array := self._array(part)) is not Array:
                    return False
                if not array.is_scalar:
                    old = next((old for old, new in moves.items() if new is array.storage), array.storage)
                    if not _fits_a_row(array) or old in seen or not (old in leaving or turn.made(old)):
                        return False
                    seen.add(old)
                    if old in moves:
                        self._held[id(part)] = 0 if old is array.storage else -1
            elif (size := symbolic(part)) is not None:
                self._sizes[id(part)] = size
            elif not (type(part) in (tuple, Number) or issubclass(type(part), np.generic) or kinds.is_inert(part)):
                return False
        return True

    def make_tables(self, count: int) -> None:
        if count * len(self._parts) > limits.APPENDED_ITEMS:
            raise Unsupported(f"more than {limits.APPENDED_ITEMS} items to append")
        alike: dict[tuple[Any, ...], list[Tracer]] = {}
        for owner, part in self._parts:
            if type(part) is Tracer and is_pending(part):
                alike.setdefault((owner, part.__class__, part._real.dtype, part._real.shape), []).append(part)
        for (_, kind, dtype, shape), items in alike.items():
            self._tables.append((self._trace.apply(np.empty, ((count * len(items), *shape), dtype)), kind, items))

    def fill(self, turn: Turn, counter: ix.Symbol) -> list[Storage]:
        """Have the turn write its rows of the tables, and return the tables' storages."""
        for table, _, items in self._tables:
            turn.collect(self._array(table).storage, counter, list(map(self._array, items)))
        return [self._array(table).storage for table, *_ in self._tables]

    def holds(self, tracer: Tracer) -> bool:
        return id(tracer) in self._held or any(tracer is table for table, *_ in self._tables)

    def extend(self, counter: ix.Symbol, count: int) -> None:
        """Append the items of all the turns to the lists, once the turn has become a repeat."""
        series = {
            key: [number_for(self._trace, ix.substitute(size, {counter: turn})) for turn in range(count)]
            for key, size in self._sizes.items()
        }
        for table, kind, items in self._tables:
            rows = self._trace.apply(tables.rows, (table, kind in (int, float)))
            for place, item in enumerate(items):
                series[id(item)] = rows[place :: len(items)]
                if id(item) in self._held:
                    series[id(item)][self._held[id(item)]] = item
        for items, start in self._starts:
            pattern = items[start:]
            items[start:] = [
                _rebuilt(item, series, turn) for turn in range(count if pattern else 0) for item in pattern
            ]
