"""Finds out whether packing a container from outside pays. That depends on how much of it the calls use."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.history import History
from jitfuse.ops.core.array import from_caller
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.scalar_code import Int, op
from jitfuse.target import costs

_MOST_OWED_NS = costs.ALLOWANCE_NS / 10  # either way

_LOSING: weakref.WeakKeyDictionary[History, set[str]] = weakref.WeakKeyDictionary()


def losing(history: History) -> set[str]:
    """Return the names of the containers that a function's plans no longer take as data."""
    return _LOSING.setdefault(history, set())


class _Balance:
    def __init__(self, names: set[str], name: str, retire: Callable[[], None]) -> None:
        self._names, self._name, self._retire, self._ns = names, name, retire, 0.0

    def start(self, uses: np.ndarray) -> bool:
        uses[...] = 0
        return self._name not in self._names

    def settle(self, saved_ns: float, uses: np.ndarray, *packed: Any) -> None:
        """Count a call, given what knows how many items it has packed. One that comes to a poll counts only once."""
        if packed[0].is_counted:
            return
        packed[0].is_counted = True
        cost_ns = costs.LIST_NS + sum(each.cost for each in packed) * costs.LIST_ITEM_NS
        gain_ns = max(saved_ns / 2, int(uses) * costs.PYTHON_STATEMENT_NS)  # two estimates, both kept low
        self._ns = min(self._ns + gain_ns - cost_ns, _MOST_OWED_NS)
        if self._ns < -_MOST_OWED_NS:
            self._names.add(self._name)
            self._retire()


class Meter:
    """Has the plan count its uses of one container. The program must be active."""

    def __init__(self, values: Values, name: str, packed: Sequence[int], retire: Callable[[], None]) -> None:
        """`packed` has the slots of the objects that know how many of its items a call has packed."""
        self._packed = packed
        guards, uses = values.trace.guards, np.zeros((), np.int64)
        self._balance = _Balance(losing(values.trace.history), name, retire)
        self._slot = guards.make("empty", (), guards.layout(uses.dtype, (), ()))
        guards.test("is", [guards.make("call", [self._slot], self._balance.start)], True)
        self._uses = from_caller(self._slot, uses)
        self._uses.storage.is_made = self._uses.storage.value.stays_on_host = True  # type: ignore[attr-defined]

    def add_count(self, script: Script, saved_ns: float) -> None:
        """Have a script count the call, given what its graph is estimated to save."""
        script.build("call", [self._slot, *self._packed], functools.partial(self._balance.settle, saved_ns))

    def count(self, uses: Int = 1) -> None:
        with code.unseen():
            code.assign(self._uses, op("add", code.read(self._uses), uses))
