"""Runs the adapters of `jitfuse.wrappers` for one trace, and has the library do each step that they refuse."""

from __future__ import annotations

import functools
import operator
import re
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse import wrappers
from jitfuse._runtime import MISSING
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.membrane import containers, mapping, objects
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.frontend.membrane.sequences import LONG
from jitfuse.frontend.membrane.wrapped import Refusal, Wrapped
from jitfuse.frontend.phase import EAGER, PLANNING, Need
from jitfuse.frontend.stand_ins.number import Number, pinned
from jitfuse.frontend.stand_ins.proxy import PROXIES, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.ranges import Range, pinned_range
from jitfuse.frontend.stand_ins.tracer import Tracer, possible_types
from jitfuse.ops.core.array import Raw
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Member, Method, implements, name_of
from jitfuse.ops.dynamic import unions
from jitfuse.wrappers import ABSENT, TRACING, W, Wrapper

# Traced code may hold these as they are. They concern the adapter for times, as does text that names such a dtype.
_TIMES = frozenset({np.datetime64, np.timedelta64, np.dtypes.DateTime64DType, np.dtypes.TimeDelta64DType})
_TIME_DTYPE = re.compile(r"[<>=]?([Mm]8|datetime64|timedelta64)\[")
_STATEMENTS = (operator.setitem, operator.delitem, setattr)
_NESTING = 3  # of the lists in which wrappers are looked for


@implements(wrappers.refuse_if)
def _leave_to_python(condition: Raw, reason: str) -> None:
    current().leave_to_python(unions.truth(condition), reason)


class _Constant(DefaultHandler):
    """An object of an adapter's own in a field, such as a function."""


class _Changes(dict[Any, Any]):
    """The owner of the stores to a given object, which it passes on. The guards make one for each call."""

    def __init__(self, write: Callable[[Any, Any, Any], None], real: Any) -> None:
        self._write, self._real = write, real

    def __setitem__(self, key: Any, value: Any) -> None:
        self._write(self._real, key, value)
        super().__setitem__(key, value)


def _handler(wrapper: Wrapper) -> Wrapped:
    return wrapper._fields_  # type: ignore[return-value]


def _classes(values: Any, depth: int = 0) -> Iterator[type[Wrapper]]:
    """Yield the class of each wrapper among some arguments."""
    for value in values:
        kind = type(value)
        if kind is WrapperProxy:
            yield handler_of(value).cls  # type: ignore[attr-defined]
        elif issubclass(kind, Wrapper):
            yield kind
        elif kind in _TIMES or (kind is str and _TIME_DTYPE.match(value)):
            yield wrappers.wrapper_for(np.timedelta64(0, "s")) or Wrapper
        elif (kind is list or kind is tuple) and depth < _NESTING:
            yield from _classes(value[:LONG], depth + 1)


def _may_keep(values: Sequence[Any], function: Any) -> bool:
    """Return whether a step may keep or change a list or a dict that it is given, as only the user's own code would."""

    def is_theirs(value: Any, depth: int = 0) -> bool:
        if type(value) in (list, tuple, dict):
            items = value.values() if type(value) is dict else value
            return depth < _NESTING and all(is_theirs(item, depth + 1) for item in items)
        if type(value) is WrapperProxy:
            handler = handler_of(value)
            holds_objects = handler.kind is np.ndarray and not handler.local and handler.real.dtype.hasobject
            return kinds.is_library_class(handler.kind) and not holds_objects
        return type(value) in (Tracer, Number, slice) or kinds.is_inert(value) or isinstance(value, np.generic)

    return not all(map(is_theirs, values[function is operator.call :]))


def _is_same_memory(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or a.dtype != b.dtype:
        return False
    return a.__array_interface__ == b.__array_interface__ if type(a) is np.ndarray else a.tobytes() == b.tobytes()


class Wrapping:
    def __init__(self, membrane: Membrane) -> None:
        self.membrane, self._trace = membrane, membrane.trace
        self._handlers: weakref.WeakKeyDictionary[Wrapped, None] = weakref.WeakKeyDictionary()
        self._constants: dict[int, Any] = {}
        self._reads: dict[Any, Any] = {}  # those of no object, such as a library's options
        self._is_running = False  # whether the caller is an adapter
        self.has_stores = False
        self.has_looped = False  # over what an object gave in its own place
        self.store_in_python = ""  # the last assignment that was left to a callback, whose effect tracing cannot see
        self.is_on = self._trace.history.options.enabled("wrappers")

    def forget(self) -> None:
        self.after_effect()
        self._constants.clear()

    def class_for(self, value: Any) -> type[Wrapper] | None:
        return wrappers.wrapper_for(value) if self.is_on else None

    def handler(self, cls: type[Wrapper], real: Any = MISSING, slot: int | None = None) -> Wrapped:
        self._handlers[handler := Wrapped(self, cls, real, slot)] = None
        return handler

    def views(self) -> list[Wrapped]:
        return [handler for handler in self._handlers if handler.is_view]

    def before_effect(self) -> None:
        for handler in self.views():
            self._trace.outbound.unwrap(handler.proxy)

    def after_effect(self) -> None:
        self._reads.clear()
        for handler in list(self._handlers):
            if handler.notes and not handler.is_view:  # a view is left only if the effect is to be an exit
                handler.notes.clear()
            if not handler.local:
                handler.forget_reads()

    # Between traced code, adapters and fields

    def _inward(self, value: Any, depth: int = 0) -> Any:
        """Return what an adapter gets for a value of traced code. Short lists and dicts from outside are read."""
        kind = type(value)
        if kind is WrapperProxy:
            return handler_of(value).wrapper  # type: ignore[attr-defined]
        if kind in PROXIES:
            (handler := handler_of(value)).used_as_data()  # type: ignore[attr-defined]
            is_plain = type(handler) in (containers.List, containers.Dict) and type(handler.real) in (list, dict)
            return self._inward(handler.snapshot(), depth) if is_plain and len(handler.real) <= LONG else value  # type: ignore[attr-defined]
        if depth > _NESTING or kind not in (list, tuple, dict):
            return value
        if kind is dict:
            return {key: self._inward(item, depth + 1) for key, item in value.items()}
        if kinds.ATOMS.issuperset(map(type, value)):
            return kind(value)
        return kind([self._inward(item, depth + 1) for item in value])

    def _outward(self, value: Any, depth: int = 0) -> Any:
        """Return what traced code gets for a value of an adapter."""
        kind = type(value)
        if issubclass(kind, Wrapper):
            handler = _handler(value)
            if handler.local and handler.kind is None:
                raise Unsupported
            return handler.proxy if handler.local else self.membrane.wrap(handler.real, handler.slot)
        if depth <= _NESTING and kinds.is_namedtuple(kind):
            return tuple.__new__(kind, [self._outward(item, depth + 1) for item in value])
        if depth > _NESTING or kind not in (list, tuple, dict):
            return value
        if kind is dict:
            return {key: self._outward(item, depth + 1) for key, item in value.items()}
        return kind([self._outward(item, depth + 1) for item in value])

    def to_field(self, value: Any) -> Any:
        kind = type(value)
        if kind is Tracer or kind in kinds.ATOMS or kind is Number or kind in PROXIES:
            return value
        if kind is tuple:
            return tuple([self.to_field(item) for item in value])
        if issubclass(kind, Wrapper):
            return _handler(value).proxy
        if kind in (list, dict, set):
            raise TypeError(f"a field of a wrapper cannot hold a {kind.__name__}")
        if kinds.is_inert(value) or issubclass(kind, np.number | np.bool_):
            return value
        if id(value) not in self._constants:
            self._constants[id(value)] = _Constant(self.membrane, value, self.membrane.constant(value)).proxy
        return self._constants[id(value)]

    def from_field(self, value: Any) -> Any:
        kind = type(value)
        if kind is WrapperProxy:
            return handler_of(value).wrapper  # type: ignore[attr-defined]
        if kind is tuple:
            return tuple([self.from_field(item) for item in value])
        return handler_of(value).real if kind in PROXIES and type(handler_of(value)) is _Constant else value

    # Running adapters

    def running(self, function: Callable[..., Any], *args: Any, is_adapter: bool = True) -> Any:
        token, before, self._is_running = TRACING.set(self), self._is_running, is_adapter
        try:
            return function(*args)
        finally:
            TRACING.reset(token)
            self._is_running = before

    def from_number(self, cls: type[Wrapper], constants: tuple[Any, ...], scalar: Any) -> Any:
        return _handler(self.running(cls, *constants, scalar)).proxy

    def attempt(self, cls: type[Wrapper], function: Callable[..., Any], args: Sequence[Any], kwargs: Any = None) -> Any:
        """Return what traced code gets from a function of an adapter, or a `Refusal`."""
        trace = self._trace
        if trace.error_state and trace.phase is not PLANNING:  # a tape that NumPy replays would lose `np.errstate`
            trace.go_eager("a container of arrays is used, and floating-point errors may raise")
        if trace.phase is EAGER or trace.finished or not self.is_on:
            return Refusal()
        if not wrappers.takes(function, args, kwargs or {}):
            return Refusal("with these arguments")

        def run() -> Any:
            given = [self._inward(arg) for arg in args]
            return self._outward(function(*given, **{name: self._inward(x) for name, x in (kwargs or {}).items()}))

        try:
            result = self.running(run)
        except Unsupported as refusal:
            return Refusal(str(refusal))
        except Exception as error:
            return Refusal(error=error)
        trace.estimate.note_adapted(cls._tracing_ns_, cls._overhead_ns_)
        return result

    def by_library(self, refusal: Refusal, what: str, function: Any, args: Sequence[Any], kwargs: Any = None) -> Any:
        what += f" raises {refusal.error!r}" if refusal.error else f" {refusal.why}" if refusal.why else ""
        if self._trace.flow and function in _STATEMENTS:
            # An exit would keep what a loop goes over alive, unlike Python, and copy-on-write can tell.
            # A callback would build a long list item by item.
            if self.has_looped or any(type(arg) is list and len(arg) > LONG for arg in args):
                raise self._trace.flow.abort(Reason(what, frames.source()), is_fatal=True)
            self.store_in_python = what
        if refusal.error or function not in _STATEMENTS:  # a callback can give a number, but no container
            is_call = type(function) is Method or function is operator.call
            self._trace.give_up_plan(what, need=Need.ARRAYS if is_call and not refusal.error else None)
        if not (keeps := function in _STATEMENTS or _may_keep((*args, *(kwargs or {}).values()), function)):
            self.before_effect()
        try:
            result = self._trace.effect(what, function, args, kwargs, keeps)
        finally:
            self.after_effect()
        if refusal.error:  # the library saw nothing wrong with the call
            self._trace.fail(refusal.error)
        return result

    def concerns(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> bool:
        """Return whether a call of NumPy has a wrapper among its arguments."""
        values = (*args, *kwargs.values()) if kwargs else args
        if not self._handlers and str not in (found := set(map(type, values))):
            return not _TIMES.isdisjoint(found)
        return any(_classes(values))

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        """Return the result of an operator or a call of NumPy that has wrappers among its arguments."""
        classes = list(dict.fromkeys(_classes((*args, *(kwargs or {}).values()))))

        def by_first_taker(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
            for cls in classes[:-1]:
                try:
                    return cls._apply_(function, args, kwargs)
                except Unsupported:
                    continue
            return classes[-1]._apply_(function, args, kwargs)

        if self._is_running:
            return by_first_taker(args, kwargs or {})
        found = self.attempt(classes[0], _applied, (by_first_taker, *args), kwargs)
        if type(found) is not Refusal:
            return found
        owners = (handler_of(arg).description for arg in args if type(arg) is WrapperProxy)  # type: ignore[attr-defined]
        return self.by_library(found, f"{name_of(function)} of {next(owners, 'a container')}", function, args, kwargs)

    # What adapters ask for

    def fields_for(self, wrapper: Wrapper) -> Wrapped:
        (handler := self.handler(type(wrapper))).note_wrapper(wrapper)
        return handler

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._trace.apply(function, args, kwargs)

    def call_ufunc(self, ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return self._trace.apply(ufunc if method == "__call__" else Member(ufunc, method), args, kwargs)

    def constant(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind is tuple:
            return tuple(map(self.constant, value))
        if kind is slice:
            return slice(*self.constant((value.start, value.stop, value.step)))
        if kind is Tracer and issubclass(value.__class__, int | np.integer):
            return operator.index(value)
        if kind in PROXIES and isinstance(handler := handler_of(value), objects.Class):
            return handler.real
        if kind is Number or kind is Range:
            return pinned(value) if kind is Number else pinned_range(value)
        if kinds.is_inert(value) or issubclass(kind, np.generic):
            return value
        raise Unsupported("with an option that is not a constant")

    def types_of(self, value: Any) -> tuple[type, ...]:
        return possible_types(value) if type(value) is Tracer else (value.__class__,)

    def _read(self, function: Callable[..., Any], args: Sequence[Any], take: Callable[[Any, int | None], Any]) -> Any:
        """Call a function now and in the guards, once for each of its uses, and return `take(result, slot)`."""
        given = {at: _handler(arg) for at, arg in enumerate(args) if issubclass(type(arg), Wrapper)}
        if any(handler.local for handler in given.values()):
            raise Unsupported
        first = next(iter(given.values()), None)
        parts = [
            (None if given[at] is first else given[at]) if at in given else (type(x), x) for at, x in enumerate(args)
        ]
        key, reads = (take.__name__, function, *parts), first.reads if first else self._reads
        if key not in reads:
            value, slot = function(*(given[at].real if at in given else x for at, x in enumerate(args))), None
            if self._trace.still_planning():
                guards = self._trace.guards
                slots = [given[at].slot if at in given else guards.constant(x, repr(x)) for at, x in enumerate(args)]
                if None in slots:
                    raise Unsupported
                name = f"{name_of(function).strip('_')}({', '.join(guards.names[slot] for slot in slots)})"  # type: ignore[index]
                slot = guards.read("call", slots, function, name, (take.__name__, id(function)))  # type: ignore[arg-type]
            reads[key] = take(value, slot)
        return reads[key]

    def _answer(self, value: Any, slot: int | None) -> Any:
        if slot is not None:  # not as "equal", which an entry of segments drops, though later reads rest on it
            self._trace.guards.test("identical", [slot, self._trace.guards.constant(value, repr(value))])
        return value

    def _object(self, value: Any, slot: int | None) -> Wrapper:
        if slot is not None:
            self._trace.guards.comparisons[slot] = operator.is_
        return self.handler(Wrapper, value, slot).wrapper

    def _data(self, value: Any, slot: int | None) -> Any:
        kind = type(value)
        is_plain = kind in (int, float) or (issubclass(kind, np.ndarray | np.generic) and not kinds.objection(value))
        if not is_plain and (cls := wrappers.wrapper_for(value)) in (None, Wrapper):
            self.membrane.test("type", slot, kind)
            if cls and issubclass(kind, np.ndarray | np.generic):
                self.handler(cls, value, slot).guard()
            return ABSENT
        if slot is not None and kind not in (int, float):
            self._trace.guards.comparisons[slot] = _is_same_memory if is_plain or kind is np.ndarray else operator.is_
            if issubclass(kind, np.generic):
                self._trace.guards.data_scalars.add(slot)
        return self._inward(self.membrane.wrap(value, slot))

    def ask(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return self._read(function, args, self._answer)

    def read(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return self._read(function, args, self._object)

    def read_data(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        if (found := self._read(function, args, self._data)) is ABSENT:
            raise Unsupported("with data that do not compile")
        return found

    def store(self, wrapper: Wrapper, key: Hashable, value: Any) -> None:
        handler, trace = _handler(wrapper), self._trace
        if handler.slot is None or not trace.still_planning():
            raise Unsupported
        if not handler.changes:
            make = functools.partial(_Changes, handler.cls._store_)
            handler.changes = make(handler.real), trace.guards.make("call", [handler.slot], make)
        if not trace.journal.store(handler.changes[0], handler.changes[1], key, self.to_field(value)):
            raise Unsupported
        self.has_stores = True

    def stored(self, wrapper: Wrapper, key: Hashable) -> Any:
        changes = _handler(wrapper).changes
        value = self._trace.journal.find(changes[0], key) if changes else MISSING
        return ABSENT if value is MISSING else self.from_field(value)

    def stored_keys(self, wrapper: Wrapper) -> list[Any]:
        return self._trace.journal.keys_of(changes[0]) if (changes := _handler(wrapper).changes) else []

    def stretch(self) -> Hashable:
        trace = self._trace
        return trace.segment.repeats, tuple(trace.symbols.predicates), trace.flow.statements if trace.flow else 0

    def made(self, cls: type[W]) -> list[W]:
        return [each.wrapper for each in self._handlers if each.local and issubclass(each.cls, cls)]  # type: ignore[misc]

    def follow(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        if not mapping.may_follow(self.membrane, function):
            raise Unsupported("with a function that jitfuse cannot follow")
        with mapping.following(self.membrane, function):
            traced = mapping.traced(self.membrane, function)
            return self._inward(self.running(traced, *map(self._outward, args), is_adapter=False))


def _applied(by_first_taker: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return by_first_taker(args, kwargs)


def _call_adapted(handler: DefaultHandler, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    wrapping: Any = handler.membrane.wrapping
    found = wrapping.attempt(next(_classes(args), Wrapper), wrappers.definition_of(handler.real), args, kwargs)
    if type(found) is not Refusal:
        return found
    return wrapping.by_library(
        found, f"a call of {name_of(handler.real)}", operator.call, (handler.proxy, *args), kwargs
    )


class AdaptedFunction(DefaultHandler):
    """A library's function for which an adapter has a definition."""

    is_guarded_by_identity = True
    leads_to_users_code = False
    call = _call_adapted


class AdaptedClass(objects.Class):
    """A library's class for whose constructor an adapter has a definition."""

    call = _call_adapted
