"""A list from outside as data. The guards pack it into columns, and the scripts after the plan store what they hold."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.frontend.flow.lists.usage import Usage
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.ops.core.array import from_caller
from jitfuse.ops.dynamic import list_items, lists


class _Stored:
    """What the real list had from the plan, or gave it, when the two last agreed."""

    def note(self, usage: Usage, length: int, columns: Sequence[np.ndarray]) -> None:
        is_rewritten = usage.is_whole and usage.is_written
        self.length, self.columns = length, [column[:length].copy() for column in columns if is_rewritten]


def _load(usage: Usage, items: list[Any], stored: _Stored, size: np.ndarray, *columns: np.ndarray) -> bool:
    taken = usage.needed(items)
    size[...] = len(taken)
    fits = 2 * len(taken) < len(columns[0]) and list_items.pack(usage.item, taken, columns)
    stored.note(usage, len(taken), columns)
    return fits


def _changed(old: Sequence[np.ndarray], new: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Return the positions, among the first few, at which some column has other bits than it had."""
    differs = np.zeros(count, bool)
    for a, b in zip(old, new):
        bits = np.dtype(f"u{min(a.itemsize, 8)}")
        differs |= (a[:count].view(bits) != b[:count].view(bits)).reshape(count, a.itemsize // bits.itemsize).any(1)
    return np.flatnonzero(differs)


def _store(usage: Usage, items: list[Any], stored: _Stored, size: np.ndarray, *columns: np.ndarray) -> None:
    """Bring the real list up to date, and keep what other code has done to other items. This may be repeated."""
    length, done = int(size), stored.length
    kept = min(length, done)
    if usage.is_whole:
        changed = _changed(stored.columns, columns, min(kept, len(items), len(stored.columns[0])))
        new = list_items.unpack(usage.item, 0, len(changed), *(column[changed] for column in columns))
        collections.deque(map(items.__setitem__, changed.tolist(), new), 0)
    added = list_items.unpack(usage.item, kept, length, *columns)
    items[slice(kept, done) if usage.is_whole else slice(len(items), None)], stored.length = added, length
    stored.note(usage, length, columns)


def _skipped(items: list[Any], stored: _Stored) -> int:
    return len(items) - stored.length


class Buffers:
    """The arrays that each call makes for one list. The program must be active."""

    def __init__(self, values: Values, usage: Usage, items: list[Any], slot: int) -> None:
        guards = values.trace.guards
        arrays = [np.empty((), np.int64), *(np.empty(usage.capacity, dtype) for dtype in usage.item.dtypes)]
        _load(usage, items, stored := _Stored(), *arrays)
        self.packed_items = stored.length  # in this call
        slots = [guards.make("empty", (), guards.layout(a.dtype, a.shape, a.strides)) for a in arrays]
        self.usage, self.slot, self._slots = usage, slot, [slot, guards.make("call", (), _Stored), *slots]
        guards.test("is", [guards.make("call", self._slots, functools.partial(_load, usage))], True)
        if usage.is_whole and not usage.is_written:
            guards.calculate(len, slot)  # for polls to read again
        skipped = Number(values.trace, _skipped(items, stored), guards.make("call", self._slots[:2], _skipped))
        self.skipped = None if usage.is_whole else skipped  # how many items come before those in the columns
        size, *columns = map(from_caller, slots, arrays)
        self.value = lists.List(usage.item, size, columns)
        for array in self.value.arrays:
            array.storage.is_made = True  # type: ignore[attr-defined]

    def add_store(self, script: Script) -> None:
        if self.usage.is_written:
            script.build("call", self._slots, functools.partial(_store, self.usage))
