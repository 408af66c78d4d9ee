"""A tuple, a list or a dict under a subscript, whose index or key only the plan may know."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.stand_in import planned, real_container, real_list
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple
from jitfuse.ops.dynamic import unions
from jitfuse.ops.scalars.python_ints import python_int

_MOST_SELECTED = 32  # items; more must be numbers of one type, which make a table
_MOST_GUARDED = 8  # items of a list from outside
_LONG_LIST = "an item of a long list, at a place that depends on the data"


def picked(values: Values, items: list[Any], index: Any) -> Any:
    """Return the item at an index that is in range, or `Alternatives` if the items differ in kind."""
    trace, kinds = values.trace, set(map(type, items))
    if all(map(is_tuple, items)) and len(kinds) == 1 and len(set(map(len, items))) == 1:
        fields = [picked(values, list(column), index) for column in zip(*items)]
        return next((field for field in fields if type(field) is Alternatives), tuple.__new__(kinds.pop(), fields))
    if kinds == {float} or (kinds == {int} and max(map(abs, items)) < 2**53):
        item = trace.apply(np.array, (items,))[index]
        if kinds == {float}:
            return item.item()
        with values.program.active():
            return values.traced(python_int(values.operand(item), (min(items), max(items))))
    if len(items) > _MOST_SELECTED:
        trace.give_up_plan(_LONG_LIST)
    position = index % len(items)
    tests = [position == at for at in range(len(items))]
    with values.program.active():
        return values.select([(unions.truth(values.operand(test)), x) for test, x in zip(tests, items)])


class Subscriptable:
    def __init__(self, lists: Lists, items: Any, may_vary: bool) -> None:
        """If an item `may_vary`, it may be given as `Alternatives`."""
        self._trace, self._values, self._lists = lists.values.trace, lists.values, lists
        self._items, self._may_vary = items, may_vary

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._values.is_late(key) or (type(self._items) is dict and self._lists.is_unknown_key(key)):
            self._lists.learn(self._items, value, key=key)
        self._items[key] = value

    def __delitem__(self, key: Any) -> None:
        if self._values.is_late(key):
            self._lists.learn(self._items, key=key)
        del self._items[key]

    def __getitem__(self, key: Any) -> Any:
        if handler := planned(self._items):
            return handler.answer("getitem", (key,)) if self._may_vary else self._items[key]
        is_late, real = self._values.is_late(key), real_list(self._items) or []
        if not isinstance(real_container(self._items), list | None):
            if is_late:
                self._lists.learn(self._items, key=key)
            return self._items[key]
        if is_late and any(type(item) is list or planned(item) for item in real[:1]):
            self._lists.learn(self._items)
        if is_late and (type(key) is slice or len(real) > (_MOST_SELECTED if real is self._items else _MOST_GUARDED)):
            self._lists.learn(self._items)
        if type(key) is slice:
            return self._lists.made(self._items[key], self._lists.here())
        if not is_late or not issubclass(key.__class__, int | np.integer) or not self._items:
            return self._items[key]
        if len(real) > _MOST_SELECTED and type(real[0]) is list:  # before a guard is added for each
            self._trace.give_up_plan(_LONG_LIST)
        index = self._trace.apply(int, (key,))
        with self._values.program.active():
            outside = self._values.operand((index < -len(self._items)) | (index >= len(self._items)))
            self._values.program.exit_if(unions.truth(outside), "an index is out of range")
        if type(found := picked(self._values, list(self._items), index)) is Alternatives:
            self._lists.learn(self._items)
            self._trace.give_up_plan("an item of a list, whose kind depends on the data")
        return found
