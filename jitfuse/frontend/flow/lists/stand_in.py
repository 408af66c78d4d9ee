"""What traced code holds in place of a list that is a value of the plan."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usage, Usages, joined, type_of_items
from jitfuse.frontend.flow.values import Values, is_tuple
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.membrane import containers
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import SequenceProxy, handler_of
from jitfuse.ops.dynamic import lists
from jitfuse.ops.dynamic.list_items import ItemType

METHODS = ("append", "extend", "pop", "clear", "copy")


def planned(value: Any) -> PlannedList | None:
    """Return the handler of a stand-in for such a list, and None for anything else."""
    return handler if type(value) is SequenceProxy and type(handler := handler_of(value)) is PlannedList else None


def known_items(value: Any) -> Sequence[Any] | None:
    """Return the items of a tuple or a list whose length is the same on every call, and None for anything else."""
    if type(value) is SequenceProxy and type(handler := handler_of(value)) is containers.List:
        return handler.snapshot()
    return value if type(value) is list or is_tuple(value) else None


class PlannedList(DefaultHandler):
    """`_<name>` answers the special method or the method of that name. A list from outside has a slot."""

    proxy_type = SequenceProxy

    def __init__(
        self, values: Values, usages: Usages, origin: Hashable, value: lists.List, real: Any, slot: int | None = None
    ) -> None:
        super().__init__(values.trace.membrane, real, slot)
        self._values, self._usages, self.origin, self.value = values, usages, origin, value
        self.planned = value if slot is None else None
        self.skipped: Number | None = None  # how many items of a list from outside the plan does without

    @contextlib.contextmanager
    def _operation(self, last: int | None = None, writes: bool = False) -> Iterator[None]:
        """It needs only the `last` few items, if that is given."""
        usage, program = self._usages[self.origin], self._values.program
        if self.slot is not None:
            if not usage.is_whole:
                usage = usage._replace(is_whole=True) if last is None else usage._replace(last=max(usage.last, last))
            self._learn(usage._replace(is_written=usage.is_written or writes))
        assert self.trace.flow
        self.trace.flow.before_operation()
        program.graph.source = frames.source()
        try:
            with program.active():
                yield
        except Unsupported as error:
            self.trace.give_up_plan(str(error))

    def _learn(self, usage: Usage) -> None:
        if usage != self._usages[self.origin]:
            self._usages[self.origin] = usage
            raise ListsChanged

    def admit(self, seen: ItemType | None, count: int = 0) -> None:
        """Make sure that the list can hold items of a type, and this many of them."""
        if not (item := joined(self.value.item, seen)):
            raise Unsupported("a list whose length the data decide, with items that are not numbers or like tuples")
        usage = self._usages[self.origin]
        self._learn(usage._replace(item=item, capacity=max(usage.capacity, count)))

    def fields_of(self, item: Any) -> list[Any]:
        self.admit(type_of_items(self._values, [item]))
        return list(map(self._values.operand, item if is_tuple(item) else [item]))

    def _traced(self, fields: Sequence[Any]) -> Any:
        items, cls = list(map(self._values.traced, fields)), self.value.item.tuple_class
        return tuple.__new__(cls, items) if cls else items[0]

    def _integer(self, value: Any) -> lists.Int:
        return lists.integer(self._values.operand(value))

    def _ends(self, key: slice) -> tuple[lists.Int | None, lists.Int | None, int]:
        start, stop = (None if end is None else self._integer(end) for end in (key.start, key.stop))
        return start, stop, range(0, 0, 1 if key.step is None else operator.index(key.step)).step

    # For the interpreter

    def count(self, last: int | None = None) -> Any:
        """Return how many items the plan holds."""
        with self._operation(last):
            return self._values.traced(self.value.python_length())

    def length(self) -> Any:
        return self.count(last=0) if self.skipped is None else self.count(last=0) + self.skipped

    def item_at(self, position: Any) -> Any:
        """Return the item at a position that is known to be in range."""
        with self._operation():
            return self._traced(self.value.get(self._integer(position)))

    def backwards(self) -> tuple[tuple[Callable[[], Any]], Callable[[Any], Any]]:
        """Return what counts the items of `reversed`, and what gives the one at a position."""
        length, size = self.count(), self.value.size.storage
        writes = size.writes

        def count() -> Any:
            if size.writes != writes:
                raise Unsupported("a list whose length changes while it is reversed")
            return length

        return (count,), lambda position: self.item_at(length - 1 - position)

    def require_items(self) -> None:
        with self._operation():
            self.value.position(0)

    def to_array(self) -> Any:
        with self._operation():
            return self._values.traced(self.value.to_array())

    # For traced code

    def attribute(self, name: str) -> Any:
        return self.bound(name) if name in METHODS else self._refuse(name)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self._refuse(name) if kwargs else getattr(self, f"_{name}")(*args)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        return (
            self.call_method(name, args, {})
            if name in ("getitem", "setitem", "delitem", "iadd")
            else self._refuse(f"__{name}__")
        )

    def _refuse(self, name: str) -> Any:
        self.trace.give_up_plan(f"list.{name} on a list whose length the data decide")
        raise Unsupported("a list that outlived its trace")

    def _append(self, item: Any) -> None:
        self._extend([item])

    def _extend(self, items: Any) -> None:
        known = known_items(items)
        with self._operation(last=0, writes=True):
            if other := planned(items):
                with other._operation():
                    self.admit(other.value.item)
                    self.value.extend(other.value)
            elif known is None:
                self._refuse("extend")
            elif known:
                self.value.append(*map(self.fields_of, known))

    def _iadd(self, items: Any) -> Any:
        self._extend(items)
        return self.proxy

    def _pop(self, index: Any = -1) -> Any:
        with self._operation(writes=True):
            return self._traced(self.value.pop(self._integer(index)))

    def _clear(self) -> None:
        with self._operation(writes=True):
            self.value.resize(0)

    def _copy(self) -> Any:
        return self._getitem(slice(None))

    def _getitem(self, key: Any) -> Any:
        first = key.start if type(key) is slice and key.stop is key.step is None else key
        with self._operation(-first if type(first) is int and first < 0 else None):
            if type(key) is not slice:
                return self._traced(self.value.get(self.value.position(self._integer(key))))
            return PlannedList(self._values, self._usages, self.origin, self.value.sliced(*self._ends(key)), []).proxy

    def _setitem(self, key: Any, item: Any) -> None:
        with self._operation(writes=True):
            fields = self.fields_of(item)
            self.value.set(self.value.position(self._integer(key)), fields)

    def _delitem(self, key: Any) -> None:
        if type(key) is not slice:
            self._pop(key)
            return
        with self._operation(writes=True):
            if (ends := self._ends(key))[2] != 1:
                raise Unsupported("`del` of a list's slice with a step")
            self.value.delete(*self.value.span(*ends))
