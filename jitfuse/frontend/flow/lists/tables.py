"""What traced code holds in place of a dict or a set that is a value of the plan."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.flow.lists.sequences import PlannedList
from jitfuse.frontend.flow.lists.stand_in import InOrder, Planned, known_items
from jitfuse.frontend.flow.lists.usage import Usage, common
from jitfuse.frontend.flow.values import Alternatives
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.stand_ins.facades import Facade
from jitfuse.frontend.stand_ins.proxy import MappingProxy, handler_of
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.dynamic import lists
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.hash_tables import Table
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Optional, Rows, Tuples, holds

VIEWS = ("keys", "values", "items")


class View(Facade):
    """Stands for the keys, the values or the items of a dict of the plan, or of a real one that a loop goes over."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name

    def _of(self, real: Any) -> Any:
        return getattr(real, self._name)()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._of({}))

    def _refuse(self, *args: Any) -> Any:
        return handler_of(self._owner).refuse(f"{self._name}()")  # type: ignore[attr-defined]

    def __iter__(self) -> Any:
        return iter(self._of(self._owner)) if type(self._owner) is dict else self._refuse()

    __len__ = __bool__ = __contains__ = __reversed__ = __repr__ = __eq__ = __ne__ = __getattr__ = _refuse


def is_factory(value: Any) -> bool:
    """Return whether a plan can give a defaultdict its new values with a class, or a function that holds nothing."""
    if type(value) is types.FunctionType:
        return value.__name__ == "<lambda>" and not (value.__closure__ or value.__defaults__ or vars(value))
    return any(value is each for each in (int, float, bool, list))


def viewed(value: Any) -> tuple[Any, str]:
    """Return the dict behind a view and the name of the method that gives it, or else the value itself and no name."""
    is_view = issubclass(type(value), Facade) and getattr(type(value), "_name", "") in VIEWS
    return (value._owner, value._name) if is_view or type(value) is View else (value, "")


class PlannedTable(Planned):
    value: Table

    def _key(self, key: Any) -> lists.Parts:
        self.admit(key=self._converter.kind_of([key]))
        return self._converter.parts_of(self.usage.key, key)

    def _listed(self, origin: Hashable, kind: Kind, parts_at: Callable[[Node], lists.Parts]) -> PlannedList:
        with self.operation(uses_all=True), code.unseen():
            made = self._planner.new_list(origin, Usage(kind, likely=self.value.capacity - 1))
            if holds(kind, Rows):
                self._values.copied.note_shared()
            if self.usage.key is not NOTHING:
                self.value.list_into(made.value, lambda entry: lists.recast(parts_at(entry), kind, made.value.item))
                made.check_for_heap()
        return made

    def has(self, item: Any) -> Any:
        with self.operation():
            key = self._key(item)
            return self._python(conditions.negated(self.value.find(key).is_missing))

    def copied(self, origin: Hashable, cls: type) -> Any:
        """Return a new dict of some class with the same entries."""
        with self.operation(), code.unseen():
            own = self.usage
            usage = Usage(own.item, own.key, own.length, own.likely, removes=own.removes)
            made = self._planner.new_table(cls, origin, usage, self.factory if cls is not dict else None)
            self._planner.update(self.origin, common(own, made.usage))
            if holds(own.item, Rows):
                self._values.copied.note_shared()
            made.value.take_over(self.value, conditions.known(True))
        return made.proxy

    def _take_out(self, key: Any, must_be_there: bool) -> None:
        with self.operation(writes=True):
            self.require(removes=True)
            parts = self._key(key)
            if must_be_there:
                self.value.entry_of(parts)
            self.value.remove(self.value.find(parts))

    def _clear(self) -> None:
        if self.slot is not None:
            self.refuse("clear")
        with self.operation(writes=True):
            self.value.clear()


class PlannedSet(PlannedTable):
    def fill(self, keys: Sequence[Any], values: None) -> None:
        for key in keys:
            with self._values.program.active(), code.unseen():  # adding a key again does nothing
                self._add(key)

    def in_order(self, view: str) -> InOrder:
        return self.refuse("__iter__")

    def listed(self, origin: Hashable, view: str = "") -> PlannedList:
        """Return the items in the order in which they came, which is not Python's."""
        return self._listed(origin, self.usage.key, self.value.key_at)

    def _add(self, key: Any, /) -> None:
        with self.operation(writes=True):
            self.value.add(self._key(key))

    def _update(self, keys: Any, /) -> None:
        known = known_items(keys)
        self.refuse("update") if known is None else self.fill(known, None)

    def _discard(self, key: Any, /) -> None:
        self._take_out(key, must_be_there=False)

    def _remove(self, key: Any, /) -> None:
        self._take_out(key, must_be_there=True)


class PlannedDict(PlannedTable):
    proxy_type = MappingProxy
    specials = ("getitem", "setitem", "delitem")

    @property
    def likeness(self) -> object:
        return type(self.real), self.factory.__code__ if type(self.factory) is types.FunctionType else id(self.factory)

    def fill(self, keys: Sequence[Any], values: Sequence[Any]) -> None:
        for key, value in zip(keys, values):
            with self._values.program.active(), code.unseen():
                self._setitem(key, value)

    def _entry_at(self, view: str, position: Any) -> Any:
        with self.operation():
            entry = code.as_node(lists.integer(self._values.operand(position)))
            self.value.note_present(parts := self.value.key_at(entry), entry)
            key = self._converter.item_of(self.usage.key, parts)
            value = self._item(self.value.value_at(entry)) if view in ("values", "items") else None
            if view == "items" and type(value) is Alternatives:
                return Alternatives([(condition, (key, option)) for condition, option in value.cases])
            return (key, value) if view == "items" else value if view == "values" else key

    def in_order(self, view: str) -> InOrder:
        if self.usage.removes:
            raise Unsupported("a loop over a dict from which keys are removed")
        if self.usage.item is NOTHING:
            return lambda: 0, lambda position: None
        return self._steady_count("a loop goes over it"), functools.partial(self._entry_at, view)

    def listed(self, origin: Hashable, view: str = "") -> PlannedList:
        table, key, value = self.value, self.usage.key, self.usage.item
        if view != "items" or value is NOTHING:
            return self._listed(origin, *((value, table.value_at) if view in VIEWS[1:] else (key, table.key_at)))
        if isinstance(value, Optional):
            self.refuse("items()")
        return self._listed(origin, Tuples(tuple, (key, value)), lambda at: [*table.key_at(at), *table.value_at(at)])

    def _default(self) -> Any:
        if self.factory is list:
            return self._planner.new_list((self.origin, "default"), Usage()).proxy
        flow: Any = self.trace.flow
        before = flow.effects()
        value = flow.call(self.factory, (), {}) if type(self.factory) is types.FunctionType else self.factory()
        if flow.effects() != before:
            raise flow.abort(Reason("a defaultdict whose function has an effect", frames.source()), is_fatal=True)
        return value

    def _getitem(self, key: Any) -> Any:
        if type(self.real) is collections.Counter:
            return self._get(key, 0)
        if self.factory is None or (self.factory is list and self.slot is not None):
            with self.operation():
                parts = self._key(key)
                if self.usage.item is NOTHING:
                    raise Unsupported("a key of a dict that is always empty")
                return self._item(self.value.value_at(self.value.entry_of(parts)))
        with self.operation(writes=True), code.unseen():  # Python would find the key, if it did this again
            entry = self.value.add(self._key(key), lambda: self.parts_of(self._default()))
            return self._item(self.value.value_at(entry))

    def _setitem(self, key: Any, value: Any) -> None:
        with self.operation(writes=True):
            self.admit(self._converter.kind_of([value]), self._converter.kind_of([key]))
            parts = self.parts_of(value)
            self.value.set_value(self.value.add(self._key(key)), parts)

    def _delitem(self, key: Any) -> None:
        self._take_out(key, must_be_there=True)

    def _get(self, key: Any, default: Any = None, /) -> Any:
        with self.operation():
            parts = self._key(key)
            if self.usage.item is NOTHING:
                return default
            found = self.value.find(parts)
            value, is_missing = self._item(self.value.value_at(found.entry)), found.is_missing
            if is_missing.literal is not None:
                return value
            return self._values.select([(conditions.negated(is_missing), value), (is_missing, default)])

    def _setdefault(self, key: Any, default: Any = None, /) -> Any:
        with self.operation(writes=True):
            self.admit(self._converter.kind_of([default]), self._converter.kind_of([key]))
            parts = self.parts_of(default)
            return self._item(self.value.value_at(self.value.add(self._key(key), lambda: parts)))

    def _pop(self, key: Any, default: Any = MISSING, /) -> Any:
        if default is MISSING:
            with self.operation():
                self.value.entry_of(self._key(key))
        value = self._get(key, None if default is MISSING else default)
        self._take_out(key, must_be_there=False)
        return value

    def _copy(self) -> Any:
        return self.copied(self._planner.here(), type(self.real))

    def answer(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> Any:
        return View(self.proxy, name) if name in VIEWS and not (args or kwargs) else super().answer(name, args, kwargs)
