"""A tuple or a list, indexed by an int that only the plan knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse.capture.flow.values import Alternatives, Values, is_tuple
from jitfuse.capture.number import symbolic
from jitfuse.capture.tracer import Tracer
from jitfuse.ops import unions

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace

_MOST_SELECTED = 32  # items; more must be numbers of one type, which make a table


class Subscriptable:
    def __init__(self, trace: Trace, values: Values, items: Sequence[Any]) -> None:
        self._trace, self._values, self._items = trace, values, items

    def __getitem__(self, key: Any) -> Any:
        size = symbolic(key)
        is_late = type(key) is Tracer or (size is not None and self._trace.symbols.has_counter(size))
        if not is_late or not issubclass(key.__class__, int | np.integer) or not self._items:
            return self._items[key]
        index = self._trace.apply(int, (key,))
        with self._values.program.active():
            outside = self._values.operand((index < -len(self._items)) | (index >= len(self._items)))
            self._values.program.exit_if(unions.truth(outside), "an index is out of range")
        return self._picked(list(self._items), index)

    def _picked(self, items: list[Any], index: Any) -> Any:
        trace, values, kinds = self._trace, self._values, set(map(type, items))
        if all(map(is_tuple, items)) and len(kinds) == 1 and len(set(map(len, items))) == 1:
            return tuple.__new__(kinds.pop(), [self._picked(list(column), index) for column in zip(*items)])
        if kinds == {float} or (kinds == {int} and max(map(abs, items)) < 2**53):
            return trace.apply(np.array, (items,))[index].item()
        if len(items) > _MOST_SELECTED:
            trace.give_up_plan("an item of a long list, at a place that the data decide")
        position = index % len(items)
        tests = [position == at for at in range(len(items))]
        with values.program.active():
            found = values.select([(unions.truth(values.operand(test)), x) for test, x in zip(tests, items)])
        if type(found) is Alternatives:
            trace.give_up_plan("an item of a list, whose kind depends on the data")
        return found
