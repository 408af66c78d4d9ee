"""Python's side of a path: the variables, the objects that traced code has made, and the stores that wait.

Arrays are no part of it. Paths exclude one another, and an arm that does not run changes nothing, so all paths share
one sequence of versions of each array.
"""

from __future__ import annotations

import functools
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.effects.journal import APPENDED, Journal
from jitfuse.frontend.flow.values import Alternatives, Values, is_same, is_tuple, structure_of
from jitfuse.frontend.inspection.cells import contents as cell_contents
from jitfuse.frontend.inspection.kinds import ATOMS, is_inert
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import Cursor, Facade
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import CallersStorage, Storage

Contents = dict[Any, Any]
Position = tuple[Any, ...]  # the id of a holder, and a key in it

_MOST_VALUES = 20_000
_ORDER_VARIES = "new attributes or keys whose order depends on the data"
_HOLDERS = (types.CellType, list, dict, set, Journal)
_NUMBERS = (Tracer, Number, int, float, complex, np.generic)
_FIELDS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    types.MethodType: ("__func__", "__self__"),
    types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    functools.partial: ("func", "args", "keywords"),
}
_UNFIT_ITEMS: dict[type, str] = {dict: "dicts", str: "strings"}  # for a list of the plan


class LengthVaries(Unsupported):
    """A list has different lengths in two states, or a dict or a set has different keys."""

    def __init__(
        self,
        list_id: int,
        items: list[Any],
        is_appended: bool = False,
        keys: Sequence[Any] = (),
        lengths: tuple[int, int] = (0, 0),
    ) -> None:
        """If they were `appended` to a list from outside, the items are only the new ones."""
        unfit = next((_UNFIT_ITEMS[type(item)] for item in items if type(item) in _UNFIT_ITEMS), None)
        what = f"a growing list of {unfit}" if unfit else "a list whose length depends on the data"
        super().__init__("a container whose keys depend on the data" if keys else what)
        self.lengths = lengths
        self.list_id, self.items, self.is_appended, self.keys = list_id, items, is_appended, keys


def _contents(holder: Any) -> Contents:
    kind = type(holder)
    if kind is types.CellType:
        return {"": cell_contents(holder)}
    if kind is Journal:
        return holder.waiting()
    if kind is not list and not all(map(is_inert, holder)):
        raise Unsupported("a dict or a set whose keys are objects")
    return dict(enumerate(holder)) if kind is list else dict.fromkeys(holder) if kind is set else dict(holder)


def _is_appended(key: Any) -> bool:
    return type(key) is tuple and len(key) == 2 and key[1] is APPENDED


def assign(cell: types.CellType, value: Any) -> None:
    """Bind a variable, or unbind it if the value is MISSING."""
    cell.cell_contents = value
    if value is MISSING:
        del cell.cell_contents


def _put(holder: Any, contents: Contents) -> None:
    if type(holder) is types.CellType:
        assign(holder, contents[""])
    elif type(holder) is Journal:
        holder.replace_waiting(contents)
    elif type(holder) is list:
        holder[:] = contents.values()
    elif type(holder) is not set or holder != contents.keys():  # filling a set again could change its order
        holder.clear()
        holder.update(contents)


def _is_a_number(proxy: Any) -> bool:
    return type(proxy) is WrapperProxy and structure_of(proxy) is not None


def holder_of(value: Any) -> Any:
    """Return what holds the contents of a container or an instance that traced code made, and otherwise None."""
    if type(value) in PROXIES:
        return handler_of(value).fields if handler_of(value).local and not _is_a_number(value) else None
    return value if type(value) in _HOLDERS else None


def _parts(value: Any) -> Iterable[Any]:
    """Return what an object that cannot change holds."""
    kind = type(value)
    if kind in PROXIES:
        handler: Any = handler_of(value)
        if handler.local and _is_a_number(value):
            return [handler.handle]
        return [handler.instance] if type(handler.real) is super else handler.arrays
    if kind is Alternatives:
        return [part for case in value.cases for part in case]
    if kind in _FIELDS:
        return [getattr(value, name) for name in _FIELDS[kind]]
    if is_tuple(value):
        return value
    if kind in holders.BOUND_BY_C or kind in holders.DICT_VIEWS:
        return [part for part in holders.sources(value) if type(part) is not types.ModuleType]
    if issubclass(kind, Facade) and kind is not Cursor:
        return [value._owner]
    if kind is Number or is_inert(value) or issubclass(kind, np.generic | type):
        return ()
    raise Unsupported(f"a {value.__class__.__name__}, whose state cannot be read, is in use across a test of the data")


class State:
    """The contents, at one moment, of every holder that can be reached from some roots."""

    def __init__(self, roots: Iterable[Any], values: Values) -> None:
        self.holders: dict[int, tuple[Any, Contents]] = {}
        self.references: Counter[int | Storage] = Counter()  # to each holder, by its id, and to each storage
        self.arrays: list[Array] = []
        self.has_wrappers = False
        waiting, budget, references = list(roots), _MOST_VALUES, self.references
        while waiting:
            if type(value := waiting.pop()) in ATOMS or value is MISSING:
                continue
            if (budget := budget - 1) < 0:
                raise Unsupported("too much state across a test of the data")
            if type(value) is Tracer or type(value) is Array:
                arrays: Iterable[Any] = dict.fromkeys(values.computed(value)) if type(value) is Tracer else [value]
                for array in arrays:
                    self.arrays.append(array)
                    references[array.storage] = references.get(array.storage, 0) + 1
            elif type(value) is types.CellType and values.trace.membrane.cells.original(value):
                continue  # the journal holds what is stored to a cell from outside
            elif (holder := holder_of(value)) is None:
                waiting += _parts(value)
            else:
                references[id(holder)] = references.get(id(holder), 0) + 1
                self.has_wrappers |= type(value) is WrapperProxy
                if id(holder) not in self.holders:
                    self.holders[id(holder)] = holder, (contents := _contents(holder))
                    waiting += contents.values()

    def restore(self) -> None:
        for holder, contents in self.holders.values():
            _put(holder, contents)

    @property
    def size(self) -> int:
        """How many values its holders have, with the items that wait to be appended."""
        found = [contents for _, contents in self.holders.values()]
        return sum(map(len, found)) + sum(len(v) for each in found for key, v in each.items() if _is_appended(key))

    def is_only_holder(self, array: Array) -> bool:
        return self.references[array.storage] <= 1 and not isinstance(array.storage, CallersStorage)


Leaf = Callable[[Position, Any, Any], Any]


def _check_order_of_keys(journal: Journal, waiting: Contents) -> None:
    """Refuse stores that add several keys to one dict, if the data decide whether, and so when, one of them is."""
    new = [place for place in waiting if journal.is_new(place)]
    for place in new:
        options = [option for _, option in value.cases] if type(value := waiting[place]) is Alternatives else ()
        if any(option is MISSING for option in options) and sum(other[0] == place[0] for other in new) > 1:
            raise Unsupported(_ORDER_VARIES)


def _check_same_order(journal: Journal, a: Contents, b: Contents) -> None:
    """Refuse two paths that have added the same keys to one dict in different orders."""
    both = {place for place in a.keys() & b.keys() if journal.is_new(place)}
    first, second = (sorted((p for p in side if p in both), key=lambda place: place[0]) for side in (a, b))
    if first != second:
        raise Unsupported(_ORDER_VARIES)


def _is_made_wrapper(value: Any) -> bool:
    return type(value) is WrapperProxy and holder_of(value) is not None


class _WrapperTwins:
    """Finds the made wrappers of two states that can be merged field by field, by the ids of their holders.

    Such a pair differs in nothing but arrays, numbers and other such pairs. Each exists on its own path alone, and
    wherever one state holds one of them, the other state holds its twin.
    """

    def __init__(self, first: State, second: State, ignored: frozenset[int]) -> None:
        self._first, self._second, self._barred = first, second, set[tuple[int, int]]()
        self.meetings: Counter[tuple[int, int]] = Counter()
        while first.has_wrappers and second.has_wrappers:
            self.meetings.clear()
            _Pairing(first, second, lambda at, a, b: a, ignored, self)
            met = self.meetings.items()
            unmatched = {(a, b) for (a, b), count in met if {first.references[a], second.references[b]} != {count}}
            if not unmatched:
                break
            self._barred |= unmatched
        self.meetings.clear()

    def are_twins(self, a: Any, b: Any) -> bool:
        mine, theirs = id(holder_of(a)), id(holder_of(b))
        if mine in self._second.holders or theirs in self._first.holders or (mine, theirs) in self._barred:
            return False
        own, other = self._first.holders[mine][1], self._second.holders[theirs][1]
        x, y = (cast(Any, handler_of(each)) for each in (a, b))
        is_alike = x.cls is y.cls and x.kind is y.kind and list(own) == list(other)
        return is_alike and all(map(self._may_merge, own.values(), other.values()))

    def _may_merge(self, a: Any, b: Any) -> bool:
        if a is not b and _is_made_wrapper(a) and _is_made_wrapper(b):
            return self.are_twins(a, b)
        return _differ_in_numbers_only(a, b)


def _differ_in_numbers_only(a: Any, b: Any) -> bool:
    if is_tuple(a) and is_tuple(b):
        return len(a) == len(b) and all(map(_differ_in_numbers_only, a, b))
    return is_same(a, b) or all(issubclass(type(x), _NUMBERS) or structure_of(x) for x in (a, b))


class _Pairing:
    """Walks two states side by side."""

    def __init__(self, first: State, second: State, leaf: Leaf, ignored: frozenset[int], twins: _WrapperTwins) -> None:
        self.first, self.second, self.leaf, self.twins = first, second, leaf, twins
        self.changes: list[tuple[Any, Contents]] = []
        for key, (holder, contents) in first.holders.items():
            if key in second.holders and key not in ignored:
                self._holder(holder, contents, second.holders[key][1], 0)

    def _holder(self, holder: Any, a: Contents, b: Contents, depth: int) -> None:
        if type(holder) is Journal:
            _check_same_order(holder, a, b)
            a, b = (
                {place: side[place] if place in side else holder.original(place) for place in a | b} for side in (a, b)
            )
        elif type(holder) is list and len(a) != len(b):
            raise LengthVaries(id(holder), [*a.values(), *b.values()], lengths=(len(a), len(b)))
        elif list(a) != list(b):
            raise LengthVaries(id(holder), [] if type(holder) is set else [*a.values(), *b.values()], keys=[*a, *b])
        merged = {key: self._value((id(holder), key), a[key], b[key], depth) for key in a}
        may_vary = type(holder) in (types.CellType, Journal)
        if any(type(value) is Alternatives and (_is_appended(key) or not may_vary) for key, value in merged.items()):
            raise Unsupported("an item or an attribute whose kind of value depends on the data")
        if type(holder) is Journal:
            _check_order_of_keys(holder, merged)
        self.changes.append((holder, merged))

    def _are_twins(self, a: Any, b: Any) -> bool:
        """Return whether two objects are alike, and each exists on its own path alone and has one holder there."""
        sides = ((holder_of(a), self.first, self.second), (holder_of(b), self.second, self.first))
        if any(x is None or id(x) in other.holders or own.references[id(x)] != 1 for x, own, other in sides):
            return False
        keys = [list(own.holders[id(x)][1]) for x, own, _ in sides]
        classes = [handler_of(x).kind if type(x) in PROXIES else type(x) for x in (a, b)]
        return classes[0] is classes[1] and keys[0] == keys[1]

    def _value(self, position: Position, a: Any, b: Any, depth: int) -> Any:
        are_wrappers = _is_made_wrapper(a) and _is_made_wrapper(b)
        if a is not b and depth < limits.NESTING and (self.twins.are_twins if are_wrappers else self._are_twins)(a, b):
            mine, theirs = holder_of(a), holder_of(b)
            if are_wrappers:
                self.twins.meetings[id(mine), id(theirs)] += 1
                if self.twins.meetings[id(mine), id(theirs)] > 1:
                    return a
            self._holder(mine, self.first.holders[id(mine)][1], self.second.holders[id(theirs)][1], depth + 1)
            return a
        if _is_appended(position[-1]) and len(a) != len(b):
            raise LengthVaries(position[-1][0], [*a, *b], is_appended=True)
        return self.leaf(position, a, b)


def combine(first: State, second: State, leaf: Leaf, ignored: frozenset[int] = frozenset()) -> None:
    """Make current the state that has `leaf(position, a, b)` wherever both have a value, and the rest of each.

    The holders whose ids are `ignored` are as in the first. Nothing changes if this raises `Unsupported`.
    """
    changes = _Pairing(first, second, leaf, ignored, _WrapperTwins(first, second, ignored)).changes
    for holder, contents in (*second.holders.values(), *first.holders.values(), *changes):
        _put(holder, contents)
