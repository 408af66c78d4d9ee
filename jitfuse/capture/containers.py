"""Lists and dicts from outside. Reading is guarded item by item, and changing is an effect."""

from __future__ import annotations

import collections
import operator
from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.capture import values
from jitfuse.capture.number import Number, pinned
from jitfuse.capture.proxy import OPERATIONS, Handler, MappingProxy, SequenceProxy
from jitfuse.capture.tracer import Tracer

_READING = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "add", "radd", "mul", "rmul", "or", "ror", "repr", "str", "format"}
)


class _Container(Handler):
    """`_<name>` answers the special method or the method of that name."""

    methods: tuple[str, ...] = ()
    copied_methods: tuple[str, ...] = ()

    def snapshot(self) -> Any:
        raise NotImplementedError

    def _len(self) -> int:
        self.membrane.test("length", self.slot, len(self.real))
        return len(self.real)

    def _bool(self) -> bool:
        return bool(self._len())

    def attribute(self, name: str) -> Any:
        if name in self.methods:
            return getattr(self, f"_{name}")
        if name in self.copied_methods:
            return getattr(self.snapshot(), name)
        if not callable(getattr(self.real, name)):
            return super().attribute(name)
        what = f"{type(self.real).__name__}.{name} on an object from outside"
        return lambda *args, **kwargs: self.trace.effect(
            what, getattr(type(self.real), name), (self.proxy, *args), kwargs
        )

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in ("getitem", "len", "bool", "iter", "reversed", "contains"):
            return getattr(self, f"_{name}")(*args)
        return OPERATIONS[name](self.snapshot(), *args) if name in _READING else super().special(name, args)


class List(_Container):
    proxy_type = SequenceProxy
    copied_methods = ("copy", "count", "index")

    def _item(self, position: int) -> Any:
        return self.membrane.element(self.real, self.slot, position)

    def snapshot(self) -> list[Any]:
        return list(self._iter())

    def _getitem(self, key: Any) -> Any:
        if type(key) is int and 0 <= key < len(self.real):
            return self._item(key)
        if type(key) is not slice and not hasattr(key, "__index__"):
            return [][key]
        key = (
            slice(*(None if end is None else operator.index(end) for end in (key.start, key.stop, key.step)))
            if type(key) is slice
            else operator.index(key)
        )
        if type(key) is int and not -self._len() <= key < len(self.real):
            return self.real[key]
        positions = range(self._len())[key]
        return self._item(positions) if isinstance(positions, int) else [self._item(position) for position in positions]

    def _iter(self) -> Iterator[Any]:
        position = 0
        while position < self._len():
            yield self._item(position)
            position += 1

    def _reversed(self) -> Iterator[Any]:
        return (self._item(position) for position in reversed(range(self._len())) if position < len(self.real))

    def _contains(self, item: Any) -> bool:
        return item in self._iter()


class _View:
    _mapping: Any

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))  # type: ignore[call-overload]

    def __repr__(self) -> str:
        return repr(getattr(dict(self._mapping), VIEWS[type(self)])())


class _Keys(_View, KeysView): ...


class _Values(_View, ValuesView): ...


class _Items(_View, ItemsView): ...


VIEWS: dict[type, str] = {_Keys: "keys", _Values: "values", _Items: "items"}


class Dict(_Container):
    proxy_type = MappingProxy
    methods = ("get", "keys", "values", "items", "copy")

    def _get(self, key: Any, default: Any = None, /) -> Any:
        key = pinned(key) if type(key) is Number else key
        if type(key) is Tracer or not values.is_inert(key):
            missing = (
                self.trace.effect("a dict key that is an object", operator.contains, (self.proxy, key), keeps=False)
                is False
            )
            return default if missing else self.membrane.wrap(self.real[self.trace.exits.copy_out(key)])
        value = self.membrane.item(self.real, self.slot, key)
        return default if value is MISSING else value

    def _getitem(self, key: Any) -> Any:
        if (value := self._get(key, MISSING)) is not MISSING:
            return value
        if type(self.real) is collections.defaultdict:
            return Handler.special(self, "getitem", (key,))
        raise KeyError(self.trace.exits.copy_out(key))

    def _contains(self, key: Any) -> bool:
        return self._get(key, MISSING) is not MISSING

    def _iter(self) -> Iterator[Any]:
        keys = tuple(self.real)
        if self.trace.planning and not values.is_inert(keys):
            self.trace.give_up_plan("a dict whose keys are objects")
        if type(self.real) is collections.OrderedDict:  # which has an order of its own
            self.membrane.test("equal", self.membrane.read("call", self.slot, tuple), keys)
        else:
            self.membrane.test("keys", self.slot, keys)
        return (key if type(key) is str else self.membrane.wrap(key) for key in self.real)

    def _reversed(self) -> Iterator[Any]:
        return reversed(list(self._iter()))

    def snapshot(self) -> dict[Any, Any]:
        return {key: self._getitem(key) for key in self._iter()}

    def _copy(self) -> Any:
        return (
            self.snapshot()
            if type(self.real) is dict
            else self.trace.effect("a copy of a dict", type(self.real).copy, (self.proxy,))
        )

    def _keys(self) -> _Keys:
        return _Keys(self.proxy)

    def _values(self) -> _Values:
        return _Values(self.proxy)

    def _items(self) -> _Items:
        return _Items(self.proxy)


class Set(Handler):
    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "contains" and values.is_inert(key := pinned(args[0])):
            if self.trace.planning and self.slot is not None:
                guards = self.trace.guards
                guards.test(
                    "is", [guards.read("call", [self.slot, guards.constant(key)], operator.contains)], key in self.real
                )
            return key in self.real
        if name in ("ror", "rand", "rsub", "rxor") and values.is_inert(members := frozenset(self.real)):
            self.membrane.test("equal", self.membrane.read("call", self.slot, frozenset), members)
            return OPERATIONS[name](set(members), *args)
        return super().special(name, args)
