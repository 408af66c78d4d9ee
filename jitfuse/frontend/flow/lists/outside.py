"""A list from outside as data. The guards pack it into columns, and the scripts after the plan store what they hold."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitfuse.frontend.flow.lists.usage import Usage
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.ops.core.array import from_caller
from jitfuse.ops.dynamic import list_items, lists


def _load(usage: Usage, items: list[Any], stored: list[int], size: np.ndarray, *columns: np.ndarray) -> bool:
    taken = usage.needed(items)
    size[...] = len(taken)
    stored.append(len(taken))
    return 2 * len(taken) < len(columns[0]) and list_items.pack(usage.item, taken, columns)


def _store(usage: Usage, items: list[Any], stored: list[int], size: np.ndarray, *columns: np.ndarray) -> None:
    """Bring the real list up to date, and keep what other code has appended to it. A call may do this many times."""
    length, done = int(size), stored[0]
    new = list_items.unpack(usage.item, 0 if usage.is_whole else done, length, *columns)
    place = slice(done) if usage.is_whole else slice(len(items), None)
    items[place], stored[0] = new, length


def _skipped(items: list[Any], stored: list[int]) -> int:
    return len(items) - stored[0]


class Buffers:
    """The arrays that each call makes for one list. The program must be active."""

    def __init__(self, values: Values, usage: Usage, items: list[Any], slot: int) -> None:
        guards = values.trace.guards
        arrays = [np.empty((), np.int64), *(np.empty(usage.capacity, dtype) for dtype in usage.item.dtypes)]
        _load(usage, items, stored := list[int](), *arrays)
        slots = [guards.make("empty", (), guards.layout(a.dtype, a.shape, a.strides)) for a in arrays]
        self.usage, self.slot, self._slots = usage, slot, [slot, guards.make("list", (), None), *slots]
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
