"""A container from outside as data. The guards pack it into columns, and scripts after the plan store them."""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.frontend.effects.results import Guarded
from jitfuse.frontend.flow.lists.usage import Usage
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.ops.core.array import Array, Recipe, from_caller
from jitfuse.ops.dynamic import hash_tables, list_items, lists, pools
from jitfuse.ops.dynamic.list_items import Column

_COUNT = Column(np.dtype(np.int64))
_KEY_COST = 5  # as a multiple of what packing an item of a list takes


class _Stored:
    """What the real container had from the plan, or gave it, when the two last agreed."""

    is_counted = False  # by a meter
    copy: Any = None  # of what it held when a callback began
    length: int
    cost: int  # of packing it, in items of a list of numbers
    lists: list[list[Any]]  # in the container, by their handles

    def note(self, length: int, columns: Sequence[np.ndarray], is_rewritten: bool) -> None:
        self.length, self.columns = length, [column[:length].copy() for column in columns if is_rewritten]

    def changed(self, columns: Sequence[np.ndarray], count: int) -> np.ndarray:
        """Return the positions, among the first few, at which some column has other bits than it had."""
        differs = np.zeros(count := min([count, *map(len, self.columns)]), bool)
        for a, b in zip(self.columns, columns) if count else ():
            bits = np.dtype(f"u{min(a.itemsize, 8)}")
            differs |= (a[:count].view(bits) != b[:count].view(bits)).reshape(count, -1).any(1)
        return np.flatnonzero(differs)


def _load_list(usage: Usage, items: Any, stored: _Stored, size: Any, first: Any, *columns: np.ndarray) -> bool:
    taken = usage.needed(items) if type(items) is list else list(items)
    size[...], first[...], stored.cost = len(taken), 0, len(taken)
    fits = 2 * len(taken) < usage.capacity and list_items.pack(usage.item, taken, columns)
    stored.note(len(taken), columns, usage.is_whole and usage.is_written and not usage.is_ring)
    floats = (column[: len(taken)] for column in columns if usage.is_heap and column.dtype.kind == "f")
    return fits and not any(np.isnan(column).any() for column in floats)


def _store_list(usage: Usage, items: Any, stored: _Stored, size: Any, first: Any, *columns: np.ndarray) -> None:
    """Bring the real list up to date, and keep what other code has done to other items. This may be repeated."""
    length, done = int(size), stored.length
    if usage.is_ring:
        now = list_items.unpack(usage.item, lists.places_of(usage.capacity, int(first), length), columns)
        items.clear()
        return items.extend(now)
    kept = min(length, done)
    if usage.is_whole:
        changed = stored.changed(columns, min(kept, len(items)))
        collections.deque(map(items.__setitem__, changed.tolist(), list_items.unpack(usage.item, changed, columns)), 0)
    added = list_items.unpack(usage.item, slice(kept, length), columns)
    place = slice(kept, done) if usage.is_whole else slice(len(items), None)
    items[place], stored.length = added, length  # with no call between the two, at which a signal's handler could run
    stored.note(length, columns, usage.is_whole)


def _skipped(items: list[Any], stored: _Stored) -> int:
    return len(items) - stored.length


def _load_table(layout: hash_tables.Layout, real: Any, stored: _Stored, *arrays: np.ndarray) -> bool:
    size, present, bits, index, *columns = arrays
    size[...] = present[...] = len(real)
    stored.cost = _KEY_COST * len(real)
    fits = 2 * len(real) < layout.capacity and layout.pack(real, bits, index, columns)
    stored.note(len(real), columns, layout.value is not None)
    return fits


def _store_table(layout: hash_tables.Layout, real: Any, stored: _Stored, *arrays: np.ndarray) -> None:
    """Do to the real dict or set what the plan has done since the last time."""
    size, _, _, _, *columns = arrays
    if layout.value is not None:
        changed = stored.changed(columns, stored.length)
        for key in layout.keys_gone(changed, columns):
            real.pop(key, None)
        layout.replay(real, changed, columns)
    layout.replay(real, slice(stored.length, int(size)), columns)
    stored.note(int(size), columns, layout.value is not None)


def _load_lists(usage: Usage, real: Any, stored: _Stored, starts: Any, lengths: Any, *columns: np.ndarray) -> bool:
    stored.lists = inner = list(real.values() if isinstance(real, dict) else real)
    if set(map(type, inner)) - {list} or len(inner) > len(starts):
        return False
    lengths[: len(inner)] = counts = np.fromiter(map(len, inner), np.int64, len(inner))
    starts[: len(inner)] = np.cumsum(counts) - counts
    items: list[Any] = functools.reduce(operator.iconcat, inner, [])
    stored.cost = len(items) * max(len(columns), 1)
    return list_items.pack(usage.item, items, columns)


def _contents(usage: Usage, real: Any) -> Any:
    """Return what the plan rests on, as lists."""
    if isinstance(real, dict):
        return list(real), list(real.values()), getattr(real, "default_factory", None)
    if not usage.is_whole:
        return len(real), usage.needed(real)
    return real if type(real) is list else list(real)


def _copy(usage: Usage, real: Any, stored: _Stored) -> None:
    if usage.pool and stored.copy is None:
        stored.copy = list(map(list.copy, stored.lists))
    elif not usage.pool and (usage.is_written or stored.copy is None):
        stored.copy = copy.copy(_contents(usage, real))


class Buffers:
    """The arrays that each call makes for one container. The program must be active."""

    def __init__(self, values: Values, usage: Usage, real: Any, slot: int) -> None:
        self._values, self.usage, self.real, self.slot = values, usage, real, slot
        self._skipped: Number | None = None
        self._is_measured = False  # whether the length of a list counts, of which only the last items are packed
        self.packed_items = 0  # in this call

    def _inputs(self, load: Any, store: Any, shapes: Sequence[Column]) -> list[Array] | None:
        """Return an input of each dtype and shape, or None if `load` finds that they cannot hold the container."""
        guards, arrays = self._values.trace.guards, [np.empty(shape, dtype) for dtype, shape in shapes]
        if not load(self.real, stored := _Stored(), *arrays):
            return None
        slots = [guards.make("empty", (), guards.layout(a.dtype, a.shape, a.strides)) for a in arrays]
        self._slots, self._store = [self.slot, guards.make("call", (), _Stored), *slots], store
        self.packed_items = stored.cost
        guards.test("type", [self.slot], type(self.real))
        guards.test("is", [guards.make("call", self._slots, load)], True)
        if self.usage.is_whole and not self.usage.is_written:
            guards.calculate(len, self.slot)  # for polls to read again
        if not self.usage.is_whole:
            place = guards.make("call", self._slots[:2], _skipped)
            self._skipped = Number(self._values.trace, _skipped(self.real, stored), place)
        inputs = list(map(from_caller, slots, arrays))
        for array in inputs:
            array.storage.is_made = array.storage.value.stays_on_host = True  # type: ignore[attr-defined]
        return inputs

    def skipped(self) -> Number:
        """Return how many items come before those in the columns."""
        assert self._skipped is not None
        self._is_measured = True
        return self._skipped

    def _columns(self, kind: list_items.Kind) -> list[Column]:
        return [Column(dtype, (self.usage.capacity, *shape)) for dtype, shape in kind.columns]

    def as_list(self) -> lists.List | None:
        usage = self.usage
        load, store = (functools.partial(function, usage) for function in (_load_list, _store_list))
        if not (inputs := self._inputs(load, store, [_COUNT, _COUNT, *self._columns(usage.item)])):
            return None
        return lists.List(usage.item, usage.capacity, inputs[0], inputs[1] if usage.is_ring else None, inputs[2:])

    def as_table(self, layout: hash_tables.Layout) -> hash_tables.Table | None:
        load, store = (functools.partial(function, layout) for function in (_load_table, _store_table))
        index = Column(hash_tables.INDEX_DTYPE, (layout.slots,))
        if not (inputs := self._inputs(load, store, [_COUNT, _COUNT, _COUNT, index, *self._columns(layout.entry)])):
            return None
        entries = lists.List(layout.entry, layout.capacity, inputs[0], None, inputs[4:])
        return hash_tables.Table(layout, entries, *inputs[1:4])

    def as_pool(self) -> pools.PackedLists | None:
        """Return the lists that the container holds. The usage is theirs."""
        usage, table = self.usage, Column(np.dtype(np.int64), (self.usage.capacity,))
        if not (
            inputs := self._inputs(
                functools.partial(_load_lists, usage), None, [table, table, *self._columns(usage.item)]
            )
        ):
            return None
        return pools.PackedLists(
            usage.item,
            inputs[0],
            inputs[1],
            inputs[2:],
            Recipe(operator.attrgetter("lists"), (Guarded(self.stored_slot, None),)),
        )

    @property
    def stored_slot(self) -> int:
        return self._slots[1]

    @property
    def is_read(self) -> bool:
        return self.usage.is_whole or bool(self.usage.last) or self._is_measured

    def add_copy(self, script: Script) -> None:
        script.build("call", self._slots[:2], functools.partial(_copy, self.usage))

    def add_comparison(self, script: Script) -> None:
        if self.usage.pool:
            now = script.build("call", [self.stored_slot], operator.attrgetter("lists"))
        else:
            now = script.build("call", [self.slot], functools.partial(_contents, self.usage))
        script.test("identical", [now, script.build("call", [self.stored_slot], operator.attrgetter("copy"))])

    def add_store(self, script: Script) -> None:
        if self.usage.is_written:
            script.build("call", self._slots, self._store)
