"""Lists and dicts from outside. Reads are guarded, stores go to the journal, and other changes are effects."""

from __future__ import annotations

import collections
import functools
import heapq
import operator
import types
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING, pack
from jitfuse.base.errors import Reason
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.effects.journal import APPENDED
from jitfuse.frontend.inspection import frames, kinds, uses
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.stand_ins.facades import Cursor, Facade, for_a_loop
from jitfuse.frontend.stand_ins.number import Number, calculate, pinned
from jitfuse.frontend.stand_ins.proxy import OPERATIONS, MappingProxy, SequenceProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ops.core.array import ARITHMETIC, INT64, RELATIONS

SHORT = 8  # items, up to which a sequence from outside is read one item at a time
_FEW_ITEMS = 8
_LONG_LIST = 64  # items
_DEEPEST = 3  # of the tuples and lists in an item that a plan may hold
_READING = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "add", "radd", "mul", "rmul", "or", "ror", "repr", "str", "format"}
)
_WITH_AN_ARRAY = frozenset({*ARITHMETIC, *RELATIONS})

HEAP_FUNCTIONS = frozenset({heapq.heappush, heapq.heappop, heapq.heapify, heapq.heapreplace, heapq.heappushpop})


def _is_data(item: Any, depth: int = 0) -> bool:
    """Return whether an item looks like one that a plan can hold: a number, or a tuple or a list of such items."""
    if type(item) in (tuple, list) and depth < _DEEPEST:
        return all(_is_data(part, depth + 1) for part in item[: SHORT if type(item) is tuple else 1])
    return issubclass(type(item), int | float | np.number)


def _consider_keys_as_data(trace: BaseTrace, key: Any) -> None:
    """Have the call's control flow captured if a loop works with keys that change, which a plan can then hold."""
    parts = key if type(key) is tuple else [key]
    if any(type(part) is Tracer for part in parts) and frames.is_in_loop():
        trace.consider_flow("a key that depends on the data")


class _Container(DefaultHandler):
    """A list or a dict, whose method `_<name>` answers the special method or the method of that name."""

    methods: tuple[str, ...] = ()
    copied_methods: tuple[str, ...] = ()

    def snapshot(self) -> Any:
        raise NotImplementedError

    def _added(self) -> int:
        """Return how many new items wait in the journal."""
        raise NotImplementedError

    def _len(self) -> int:
        added = self._added()
        length, trace = len(self.real) + added, self.trace
        self.membrane.test("length", self.slot, len(self.real))
        name = (
            f"the length of {trace.guards.names[self.slot]}"
            if self.slot is not None and trace.phase is PLANNING
            else None
        )
        if name and not trace.history.variation.may_pin(name, len(self.real)):
            trace.give_up_plan(f"{name} is compiled in, and keeps changing")
        return length

    def length(self) -> Any:
        """Return the length, as a parameter if it varies, so that a growing history needs no new plans."""
        trace, added = self.trace, self._added()
        if self.slot is None or trace.phase is not PLANNING:
            return self._len()
        slot = trace.guards.calculate(len, self.slot)
        size = trace.symbols.parameter_if_changing(slot, length := len(self.real))
        if not trace.history.variation.varies(trace.guards.names[slot], length):
            return self._len()
        return calculate(trace, operator.add, (Number(trace, length, slot, size), added))

    def _bool(self) -> bool:
        if not self._added():
            self.membrane.test("is", self.membrane.read("call", self.slot, bool, " is not empty"), bool(self.real))
        return bool(self._added() or self.real)

    def _setitem(self, key: Any, value: Any) -> bool:
        """Offer a store to the journal, and return whether the journal took it."""
        raise NotImplementedError

    def _change(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        what = f"{type(self.real).__name__}.{name} on an object from outside"
        return self.trace.effect(what, getattr(type(self.real), name), (self.proxy, *args), kwargs)

    def attribute(self, name: str) -> Any:
        is_method = callable(getattr(self.real, name)) and hasattr(getattr(type(self.real), name, None), "__objclass__")
        return self.bound(name) if is_method else super().attribute(name)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if name in self.methods:
            return getattr(self, f"_{name}")(*args, **kwargs)
        if name in self.copied_methods:
            return getattr(self.snapshot(), name)(*args, **kwargs)
        return self._change(name, *args, **kwargs)

    def _made(self, container: Any) -> Any:
        """Return a new container of items as traced code gets it."""
        return self.membrane.release.everywhere(container) if self.trace.phase is EAGER else container

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "setitem" and self._setitem(*args):
            return None
        if name == "iter" and len(self.real) > _FEW_ITEMS:
            self.trace.unrolled = Reason("a loop over a list", frames.source())
        if name in ("getitem", "len", "bool", "iter", "reversed", "contains"):
            return getattr(self, f"_{name}")(*args)
        return OPERATIONS[name](self.snapshot(), *args) if name in _READING else super().special(name, args)


class List(_Container):
    proxy_type = SequenceProxy
    methods: tuple[str, ...] = ("append",)
    copied_methods: tuple[str, ...] = ("copy", "count", "index")

    @property
    def appended(self) -> tuple[Any, ...]:
        return () if (items := self.trace.journal.find(self.real, APPENDED)) is MISSING else items

    def _added(self) -> int:
        return len(self.appended)

    def _consider_as_data(self, reason: str) -> None:
        """Have the call's control flow captured if a loop works on a list of numbers, which a plan can then hold."""
        if self.real and _is_data(self.real[0]) and frames.is_in_loop():
            self.trace.consider_flow(reason)

    def _change(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("pop", "insert", "remove"):
            self._consider_as_data(f"list.{name} on an object from outside")
        return super()._change(name, *args, **kwargs)

    def _append(self, *args: Any) -> None:
        if len(args) != 1 or not self.trace.journal.append(self.real, self.slot, args):
            self._change("append", *args)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in _WITH_AN_ARRAY and type(args[0]) is Tracer and args[0].__class__ is np.ndarray:
            return NotImplemented  # so that the array's reflected method gets the whole list
        extends = name == "iadd" and type(args[0]) in (list, tuple)
        if extends and self.trace.journal.append(self.real, self.slot, tuple(args[0])):
            return self.proxy
        if name == "delitem" and self.trace.flow:
            self.trace.flow.lists.learn(self.proxy)
        return super().special(name, args)

    def _setitem(self, key: Any, value: Any) -> bool:
        if key.__class__ is not int or type(key) is Tracer:
            return False
        if type(key) is int and 0 < -key <= self._added():
            items = list(self.appended)
            items[key] = value
            return self.trace.journal.store(self.real, self.slot, APPENDED, tuple(items))
        position = pinned(key) + (self._len() if key < 0 else 0)
        if not 0 <= position < len(self.real):
            return False
        self.membrane.read("element", self.slot, position, f"[{position}]")  # which fails if it is not there
        return self.trace.journal.store(self.real, self.slot, position, value, ("element", f"[{position}]"))

    def _item(self, position: int) -> Any:
        if position >= len(self.real):
            return self.appended[position - len(self.real)]
        if (value := self.trace.journal.find(self.real, position)) is not MISSING:
            return value
        return self.membrane.element(self.real, self.slot, position)

    def snapshot(self) -> list[Any]:
        return self._made(list(self._in_order()))

    def _stretch(self, key: slice) -> Any:
        """Return a slice of numbers as a list from outside that the guards make, or None unless it may go to NumPy."""
        trace, frame, ends = self.trace, next(frames.traced(), None), (key.start, key.stop, key.step)
        if self.slot is None or trace.phase is not PLANNING or trace.flow or not frame or frames.is_in_loop():
            return None
        are_plain = all(end is None or (type(end) in (int, Number) and end.__class__ is int) for end in ends)
        if not are_plain or key.step is not None or type(self.real) is not list or trace.journal.keys_of(self.real):
            return None
        items = self.real[slice(*(end._real if type(end) is Number else end for end in ends))]
        is_data = len(items) > SHORT and (array := pack(*INT64, items)) is not None and array.ndim == 1
        if not is_data or uses.of_result(frame.f_code, frame.f_lasti) != {"passed on"}:
            return None
        guards = trace.guards
        slots = [end._slot if type(end) is Number else guards.constant(end, repr(end)) for end in ends[:2]]
        name = f"{guards.names[self.slot]}[{':'.join(guards.names[slot] for slot in slots)}]"
        where = guards.build("call", [self.slot, guards.calculate(slice, *slots)], operator.getitem, name)
        return self.membrane.wrap(items, where)

    def _getitem(self, key: Any) -> Any:
        if type(key) is slice and (stretch := self._stretch(key)) is not None:
            return stretch
        if type(key) is int and 0 <= key < len(self.real):
            return self._item(key)
        if type(key) is int and 0 < -key <= self._added():
            return self.appended[key]
        if (
            type(key) is int
            and 0 < -key - self._added() <= len(self.real)
            and {APPENDED} >= set(self.trace.journal.keys_of(self.real))
        ):
            return self.membrane.element(self.real, self.slot, key + self._added())
        is_tail = type(key) is slice and type(key.start) is int and key.stop is None and key.step is None
        if is_tail and 0 < -key.start <= len(self.real) + self._added():  # of any length from that one up
            return self._made([self._getitem(position) for position in range(key.start, 0)])
        if type(key) is Number and len(self.real) > SHORT and type(self.real[0]) is list:
            self._consider_as_data("lists in a list, at a place that changes between calls")
        if type(key) is not slice and not hasattr(key, "__index__"):
            return type(self.real)()[key]
        key = (
            slice(*(None if end is None else operator.index(end) for end in (key.start, key.stop, key.step)))
            if type(key) is slice
            else operator.index(key)
        )
        if type(key) is int and not -self._len() <= key < self._len():
            return type(self.real)()[key]
        positions = range(self._len())[key]
        return self._item(positions) if isinstance(positions, int) else self._made(list(map(self._item, positions)))

    def _iter(self) -> Iterator[Any]:
        return Cursor(self.trace, self.proxy, self._in_order(may_be_a_loop=True), type(iter(self.real)), iter)

    def _in_order(self, may_be_a_loop: bool = False) -> Iterator[Any]:
        position = 0
        while position < self._len():
            if may_be_a_loop and position == 1 and len(self.real) > _LONG_LIST:
                self._consider_as_data("a loop over a long list")
            yield self._item(position)
            position += 1

    def _reversed(self) -> Iterator[Any]:
        length = self._len()

        def real_iterator(real: list[Any]) -> Iterator[Any]:
            (iterator := reversed(real)).__setstate__(length - 1)
            return iterator

        items = (self._item(position) for position in reversed(range(length)) if position < self._len())
        return Cursor(self.trace, self.proxy, items, type(reversed(self.real)), real_iterator)

    def _contains(self, item: Any) -> bool:
        return item in self._iter()


class Tuple(List):
    """A long tuple of numbers that changes from call to call, and goes to NumPy."""

    methods, copied_methods = (), ("count", "index")
    leads_to_users_code = False

    def _made(self, container: Any) -> Any:
        return tuple(super()._made(container))

    def _setitem(self, key: Any, value: Any) -> bool:
        return False

    def _consider_as_data(self, reason: str) -> None:
        """Do nothing, since a trace of every path reads a tuple item by item too."""

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "hash":
            return hash(self.snapshot())
        if name in ("iadd", "imul"):
            return NotImplemented
        return super().special(name, args)


class _DictView(Facade):
    _mapping: Any
    _name: str  # of the dict's method

    @property
    def _owner(self) -> Any:
        return self._mapping

    def _of(self, real: Any) -> Any:
        return getattr(real, self._name)()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._of(handler_of(self._mapping).real))

    def _item(self, key: Any) -> Any:
        raise NotImplementedError

    def _cursor(self, start: Callable[[Any], Iterator[Any]]) -> Cursor:
        handler: Any = handler_of(self._mapping)
        keys = handler._keys_in_order() if start is iter else reversed(list(handler._keys_in_order()))
        kind = type(start(self._of(handler.real)))
        return Cursor(handler.trace, self._mapping, map(self._item, keys), kind, lambda real: start(self._of(real)))

    def __iter__(self) -> Iterator[Any]:
        return for_a_loop(handler_of(self._mapping).trace, self._cursor(iter))

    def __reversed__(self) -> Iterator[Any]:
        return self._cursor(reversed)

    def __repr__(self) -> str:
        return repr(self._of(type(handler_of(self._mapping).real)() | dict(self._mapping)))

    @property
    def mapping(self) -> types.MappingProxyType[Any, Any]:
        handler: Any = handler_of(self._mapping)
        return handler.trace.effect("the mapping of a view", getattr, (self, "mapping"))


class _Keys(_DictView, KeysView):
    _name = "keys"

    def _item(self, key: Any) -> Any:
        return key


class _Values(_DictView, ValuesView):
    _name = "values"

    def _item(self, key: Any) -> Any:
        return self._mapping[key]


class _Items(_DictView, ItemsView):
    _name = "items"

    def _item(self, key: Any) -> Any:
        handler: Any = handler_of(self._mapping)
        return handler._made((key, self._mapping[key]))


class Dict(_Container):
    proxy_type = MappingProxy
    methods = ("get", "keys", "values", "items", "copy")

    @property
    def _new_keys(self) -> list[Any]:
        self.membrane.note_dict(self.real, self.slot)
        stored = self.trace.journal.keys_of(self.real)
        for key in stored:
            if self.slot is not None and self.trace.phase is PLANNING:
                guards = self.trace.guards
                guards.test(
                    "is", [guards.calculate(operator.contains, self.slot, guards.constant(key))], key in self.real
                )
        return [key for key in stored if key not in self.real]

    def _added(self) -> int:
        return len(self._new_keys)

    def _setitem(self, key: Any, value: Any) -> bool:
        _consider_keys_as_data(self.trace, key)
        key = pinned(key) if type(key) is Number else key
        is_plain = type(key) in (str, int, bool, bytes) or (type(key) is tuple and {*map(type, key)} <= {str, int})
        return is_plain and self.membrane.store_item(self.real, self.slot, key, value)

    def _change(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        _consider_keys_as_data(self.trace, args[0] if args else None)
        return super()._change(name, *args, **kwargs)

    def _get(self, key: Any, default: Any = None, /) -> Any:
        _consider_keys_as_data(self.trace, key)
        key = pinned(key) if type(key) is Number else key
        if type(key) is Tracer or not kinds.is_inert(key):
            missing = (
                self.trace.effect("a dict key that is an object", operator.contains, (self.proxy, key), keeps=False)
                is False
            )
            return default if missing else self.membrane.wrap(self.real[self.trace.outbound.copy_out(key)])
        value = self.membrane.item(self.real, self.slot, key)
        return default if value is MISSING else value

    def _getitem(self, key: Any) -> Any:
        if (value := self._get(key, MISSING)) is not MISSING:
            return value
        if type(self.real) is collections.defaultdict:
            return DefaultHandler.special(self, "getitem", (key,))
        raise KeyError(self.trace.outbound.copy_out(key))

    def _contains(self, key: Any) -> bool:
        return self._get(key, MISSING) is not MISSING

    def _iter(self) -> Iterator[Any]:
        return self._keys()._cursor(iter)

    def _keys_in_order(self) -> Iterator[Any]:
        keys = tuple(self.real)
        if len(keys) > _LONG_LIST and _is_data(next(iter(self.real.items())), -1) and frames.has_control_flow():
            self.trace.consider_flow("a loop over a long dict")
        if self.trace.phase is PLANNING and not kinds.is_inert(keys):
            self.trace.give_up_plan("a dict whose keys are objects")
        if type(self.real) is collections.OrderedDict:  # which has an order of its own
            self.membrane.test("equal", self.membrane.read("call", self.slot, tuple), keys)
        else:
            self.membrane.test("keys", self.slot, keys)
        return self._in_order(self._new_keys)

    def _in_order(self, new: list[Any]) -> Iterator[Any]:
        count = len(self.real) + len(new)
        for key in (*self.real, *new) if new else self.real:
            yield key if type(key) is str else self.membrane.wrap(key)
            if len(self.real) + self._added() != count:
                raise RuntimeError("dictionary changed size during iteration")

    def _reversed(self) -> Iterator[Any]:
        return reversed(self._keys())

    def snapshot(self) -> dict[Any, Any]:
        return self._made({key: self._getitem(key) for key in self._keys_in_order()})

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


class Changing(DefaultHandler):
    """A container whose methods are effects, unless a plan holds it."""

    def attribute(self, name: str) -> Any:
        if self.trace.flow and name in METHODS[type(self.real)]:
            self.trace.flow.lists.learn(self.proxy)
        elif name in METHODS[type(self.real)] and frames.is_in_loop():
            self.trace.consider_flow(f"{type(self.real).__name__}.{name} on an object from outside")
        return super().attribute(name)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if self.trace.flow:
            self.trace.flow.lists.learn(self.proxy)
        elif name in ("bool", "len", "contains", "getitem", "setitem") and frames.is_in_loop():
            self.trace.consider_flow(f"__{name}__ of a {type(self.real).__name__}")
        return super().special(name, args)


class Set(Changing):
    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "contains" and kinds.is_inert(key := pinned(args[0])):
            if self.trace.phase is PLANNING and self.slot is not None:
                guards = self.trace.guards
                guards.test(
                    "is", [guards.read("call", [self.slot, guards.constant(key)], operator.contains)], key in self.real
                )
            return key in self.real
        if name in ("ror", "rand", "rsub", "rxor") and kinds.is_inert(members := frozenset(self.real)):
            self.membrane.test("equal", self.membrane.read("call", self.slot, frozenset), members)
            return OPERATIONS[name](set(members), *args)
        return super().special(name, args)


class HeapFunction(DefaultHandler):
    """A function of `heapq`, which is an effect unless a plan holds its list."""

    is_guarded_by_identity = True
    leads_to_users_code = False

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if frames.has_control_flow():
            self.trace.consider_flow(f"a call of {self.name}")
        return super().call(args, kwargs)


def _constructed(cls: type, trace: BaseTrace, /, *args: Any, **kwargs: Any) -> Any:
    """Make a container of the module `collections`, which is an effect unless a plan holds it."""
    if frames.has_control_flow():
        trace.consider_flow(f"a call of {cls.__name__}")
    return trace.effect(f"a call of {cls.__name__}", cls, args, kwargs)


_OF_DICTS = ("get", "setdefault", "pop", "keys", "values", "items", "clear", "copy")
# The methods that the containers of a plan have.
METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "extend", "pop", "clear", "copy", "insert", "remove", "index", "count", "reverse", "sort"),
    collections.deque: ("append", "appendleft", "extend", "pop", "popleft", "clear", "remove", "count", "reverse"),
    set: ("add", "discard", "remove", "update", "clear"),
    **dict.fromkeys((dict, collections.defaultdict, collections.Counter), _OF_DICTS),
}
BY_TYPE: dict[type, type[DefaultHandler]] = {
    list: List,
    set: Set,
    collections.deque: Changing,
    collections.Counter: Changing,
    dict: Dict,
    collections.defaultdict: Dict,
    collections.OrderedDict: Dict,
}
# What traced code calls in place of these classes, with the trace as the first argument.
CONSTRUCTORS: dict[Any, Callable[..., Any]] = {
    cls: functools.partial(_constructed, cls)
    for cls in (collections.deque, collections.defaultdict, collections.Counter)
}


def handler_for(function: Any) -> type[DefaultHandler] | None:
    """Return the handler of a function that works on containers, and None for anything else."""
    return HeapFunction if type(function) is types.BuiltinFunctionType and function in HEAP_FUNCTIONS else None
