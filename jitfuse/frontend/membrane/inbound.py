"""The way in: chooses the stand-in for each object that traced code reads from outside, and guards that choice."""

from __future__ import annotations

import enum
import math
import operator
import types
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime, wrappers
from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.guards import layouts
from jitfuse.frontend.guards.symbols import LARGEST_PARAMETER
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.membrane import classes, containers, generators, handlers, objects, shadows
from jitfuse.frontend.membrane.reads import Membrane, Role, held, other_role
from jitfuse.frontend.membrane.release import Release
from jitfuse.frontend.membrane.sequences import LONG, Sequences
from jitfuse.frontend.membrane.tripwire import Tripwire
from jitfuse.frontend.membrane.wrapping import AdaptedClass, Wrapping
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, PassingProxy, Proxy, handler_of
from jitfuse.frontend.stand_ins.ranges import Range, pinned_range
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.tape import overlap
from jitfuse.frontend.tape.operations import Opaque
from jitfuse.ops.core.array import INT64
from jitfuse.ops.shapes.memory import view_of

_COMMON = frozenset({*handlers.BY_TYPE, types.FunctionType, types.BuiltinFunctionType, np.ufunc})
_SCALARS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")
_READ_BY_C = (BaseException, str, bytes, int, float, complex, tuple)  # for whose subclasses no proxy will do
_CONTAINERS = frozenset(containers.METHODS)  # that a plan may hold as data
METHOD_PARTS = operator.attrgetter("__func__"), operator.attrgetter("__self__")
_DTYPE = operator.attrgetter("dtype")


class Inbound(Membrane):
    release: Release
    wrapping: Wrapping

    def __init__(self, trace: BaseTrace, tripwire: Tripwire) -> None:
        super().__init__(trace, tripwire)
        self.release, self.wrapping = Release(self), Wrapping(self)
        self._sequences = Sequences(trace)
        self._changeable: list[int] = []
        self._whole: list[tuple[tuple[Any, ...], int]] = []  # the tuples that one guard compares, with their slots
        self._immutables: dict[int, dict[int, tuple[Any, Any]]] = {}  # by id and slot: what stands for each, and itself

    def forget(self) -> None:
        super().forget()
        self.release.end()
        self.wrapping.forget()
        self._immutables.clear()
        self._sequences.forget()
        self._whole.clear()

    def as_arrays(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> tuple[Sequence[Any], Mapping[str, Any] | None]:
        return self._sequences.as_arrays(function, args, kwargs)

    def wrap(
        self, value: Any, slot: int | None = None, role: Role = other_role, depth: int = 0, argument: bool = False
    ) -> Any:
        kind, trace = type(value), self.trace
        if trace.finished:
            return value
        if kind is Tracer or kind is Number or kind in PROXIES:
            owner = handler_of(value).trace if kind in PROXIES else value._trace
            return value if owner is trace else self.wrap(owner.outbound.unwrap(value), slot, role)
        trace.note_crossing()
        if slot is not None and not trace.still_planning():
            slot = None
        if kind in kinds.ATOMS or kind in _SCALARS:
            return value if slot is None else self._immutable(value, slot, depth, argument)
        if trace.phase is EAGER and (kind is np.ndarray or value is np or value is math or self.release.passes(kind)):
            return value
        if trace.phase is EAGER and self.release.is_library(value):
            return value
        if (known := self._known.get(id(value))) and (traced := held(known[0])) is not None:
            self._same(known[1], slot)
            return traced
        if kind in _COMMON:
            return self._object(value, slot)
        if kind is np.str_ or kind is np.bytes_:  # which C code reads as it does any text
            return value if slot is None else self._atom(value, slot, argument)
        if (kind is not np.ndarray or kinds.objection(value)) and (wrapper := self.wrapping.class_for(value)):
            return self._wrapped(wrapper, value, slot)
        if kinds.is_array_like(kind):
            return self._array(value, slot)
        if issubclass(kind, type):
            return self._class(value, slot, role)
        if kind is tuple or kinds.is_namedtuple(kind):
            return self._tuple(value, slot, depth) if slot is None else self._immutable(value, slot, depth, argument)
        if kind is types.MethodType:
            return self._method(value, slot)
        if kinds.is_inert(value):
            self.test("equal" if kind in (range, slice, frozenset) else "is", slot, value)
            if isinstance(value, enum.Enum):
                classes.guard_member(self, value)
        elif issubclass(kind, _READ_BY_C):
            self.test("type", slot, kind)
            trace.go_eager(f"a {kind.__name__} from outside")
        else:
            return self._object(value, slot)
        return value

    def _immutable(self, value: Any, slot: int, depth: int, argument: bool) -> Any:
        """Wrap a number or a tuple. Its identity is guarded only for code that asks, as `fill is np.nan` does."""
        self.compares_identity |= type(value) is float and value != value  # `in` finds a NaN by identity
        wrapped = self._immutables.setdefault(id(value), {})
        if (first := next(iter(wrapped), slot) if self.compares_identity else slot) in wrapped:
            self._same(first, slot)
            return wrapped[first][0]
        if isinstance(value, tuple):
            traced = self._tuple(value, slot, depth)
        elif type(value) is np.bool_ and self.compares_identity:
            self.test("is", slot, traced := value)
        else:
            traced = self._array(value, slot) if type(value) in _SCALARS else self._atom(value, slot, argument)
        wrapped[slot] = traced, value
        return traced

    def guard_identities(self) -> None:
        """Guard which objects are the same, among those that traced code could tell apart by `is` or by a store."""
        for value, slot in self._whole if self.compares_identity else ():
            self._items(value, slot, 0)
        firsts = [min(slots) for slots in self._immutables.values() if slots and self.compares_identity]
        groups = [self._changeable + firsts]
        if self.trace.journal.stores:
            groups.append([min(slots) for slots in self._dicts.values()])
            for slots in self._dicts.values():
                for slot in slots:
                    self._same(min(slots), slot)
        for group in groups:
            if len(group) > 1:
                self.trace.guards.test("distinct", group)

    def _atom(self, value: Any, slot: int, argument: bool) -> Any:
        trace, kind = self.trace, type(value)
        name, variation = trace.guards.names[slot], trace.history.variation
        is_size = kind is int and 0 <= value <= LARGEST_PARAMETER and variation.keeps_changing(name, value)
        if (argument and kind is float) or (kind in (int, float) and variation.varies(name, value)):
            trace.guards.test("type", [slot], kind)
            return Number(trace, value, slot, trace.symbols.parameter(slot, value) if is_size else None)
        trace.pin(slot, value)
        return value

    def _class(self, cls: type, slot: int | None, role: Role) -> Any:
        self.test("is", slot, cls)
        use, plain = "called" if cls is super else role(), kinds.is_plain_class(cls)
        is_shadowed = cls is type or cls is super or cls in shadows.CONSTRUCTORS
        is_recorded = is_shadowed or issubclass(cls, np.generic | np.dtype)
        is_recorded |= cls is np.ndarray and role is frames.role  # by its name, and not as the result of `type`
        if issubclass(cls, enum.Enum):
            for member in cls.__members__.values():
                classes.guard_member(self, member)
        if issubclass(cls, BaseException) and use == "called":
            use = "other"  # an exception must be real from the start
        if use == "owner" or (use == "called" and (is_recorded or not plain)):
            return (AdaptedClass if self.wrapping.is_on and wrappers.definition_of(cls) else objects.Class)(
                self, cls, slot
            ).proxy
        if use == "other" and not plain:
            classes.hand_out(self, cls)
        return cls

    def _method(self, method: types.MethodType, slot: int | None) -> types.MethodType:
        self.test("type", slot, types.MethodType)
        if generators.is_draw(method):
            function, owner = (self.read("call", slot, part) for part in METHOD_PARTS)
            self.test("is", function, method.__func__)
            return getattr(self.wrap(method.__self__, owner), method.__name__)
        function, owner = (
            self.wrap(part(method), self.read("call", slot, part), lambda: "owner") for part in METHOD_PARTS
        )
        return types.MethodType(function, owner)

    def _tuple(self, value: tuple[Any, ...], slot: int | None, depth: int) -> Any:
        kind = type(value)
        self.test("type", slot, kind)
        is_long = kind is tuple and len(value) > containers.SHORT
        if is_long and (whole := self._numbers(value, slot)) is not None:
            return whole
        self.test("length", slot, len(value))
        if depth > limits.NESTING:
            self.trace.go_eager(f"tuples nested more than {limits.NESTING} deep")
            return value
        if kind is not tuple:
            classes.hand_out(self, kind)
        items = self._items(value, slot, depth)
        is_real = all(map(operator.is_, items, value)) or (self.trace.phase is EAGER and self.release.passes(kind))
        traced = value if is_real else tuple.__new__(kind, items)
        if slot is not None and value:
            self._note_tuple(traced, slot, value)
        return traced

    def _items(self, value: tuple[Any, ...], slot: int | None, depth: int) -> list[Any]:
        return [self.element(value, slot, position, depth + 1) for position in range(len(value))]

    def _note_tuple(self, traced: tuple[Any, ...], slot: int, value: tuple[Any, ...]) -> None:
        self.trace.journal.note_origin(traced, slot, value)
        self._sequences.tuples[id(traced)] = traced, self.trace.guards.names[slot]

    def _numbers(self, value: tuple[Any, ...], slot: int | None) -> Any:
        """Wrap a tuple of numbers without reading each item, or return None.

        A long one is compared whole until it changes. One that changes, and has gone to NumPy, gets a proxy as a list
        does.
        """
        trace, variation = self.trace, self.trace.history.variation
        array = _runtime.pack(*INT64, value)
        if array is None or array.dtype.char not in "?lqd" or not (array.ndim == 1 or kinds.is_inert(value)):
            return None
        if slot is None:
            return value
        name = trace.guards.names[slot]
        if variation.varies(name, zlib.crc32(array.data)):
            if name not in variation.packed_tuples or variation.may_format or trace.flow:
                return None
            self.has_tuple_proxy = True
            self._changeable.append(slot)
            return self.adopt(containers.Tuple(self, value, slot))
        layouts.changing_axes(variation, f"np.array({name})", array)
        if array.size <= LONG or np.isnan(array).any():
            return None
        self.test("equal", slot, value)
        self._whole.append((value, slot))
        self._note_tuple(value, slot, value)
        return value

    def _wrapped(self, cls: type[wrappers.Wrapper], value: Any, slot: int | None) -> Any:
        if self.trace.phase is EAGER:
            return value
        (handler := self.wrapping.handler(cls, value, slot)).guard()
        self._changeable += [] if slot is None or issubclass(type(value), np.generic) else [slot]
        return self.adopt(handler)

    def _array(self, value: Any, slot: int | None) -> Any:
        trace = self.trace
        if trace.phase is EAGER:
            return value
        if objection := kinds.objection(value):
            self.test("type", slot, type(value))
            if type(value) is np.ndarray:
                self.test("equal", self.read("call", slot, _DTYPE), value.dtype)
            trace.go_eager(objection)
            return value
        is_view = (
            trace.shared_owners
            and slot is not None
            and type(value) is np.ndarray
            and overlap.owner_of(value) is not value
        )
        if is_view and id(overlap.owner_of(value)) in trace.shared_owners:
            return self._view(value, slot)
        tracer = Tracer(trace, value)
        if slot is not None:
            tracer._slot = slot
            layouts.guard_layout(trace.symbols, trace.history.variation, slot, value)
        if type(value) is np.ndarray:
            self.remember(value, tracer, slot)
            self._changeable += [] if slot is None else [slot]
        return tracer

    def _view(self, value: np.ndarray, slot: Any) -> Tracer:
        self.trace.guards.array(slot, value)
        self.test("equal", self.read("call", slot, overlap.offset_of), offset := overlap.offset_of(value))
        owner = self.wrap(overlap.owner_of(value), self.read("call", slot, overlap.owner_of, ".base"))
        tracer = self.trace.apply(view_of, (owner, value.shape, value.strides, offset))
        self.trace.journal.note_origin(tracer, slot, value)
        self.remember(value, tracer, slot)
        self._changeable.append(slot)
        return tracer

    def _object(self, value: Any, slot: int | None) -> Any:
        kind = type(value)
        if kind is types.BuiltinFunctionType and value in shadows.TRANSPARENT:
            self.test("is", slot, value)
            return value
        if kind is types.FunctionType and getattr(value.__globals__, "membrane", None) is self:
            return value  # one that traced code made
        flow = self.trace.flow
        if kind in _CONTAINERS and flow and slot is not None and (data := flow.lists.from_outside(value, slot)):
            self._changeable.append(slot)
            return self.adopt(data)
        handler = handlers.handler_for(value)(self, value, slot)
        if self.trace.phase is EAGER and not handler.leads_to_users_code:
            return value
        if slot is None and handler.proxy_type is Proxy and objects.lookup(kind, "__del__") is not _runtime.MISSING:
            handler.proxy_type = PassingProxy  # so that a file is closed, or a generator ended, when Python would do it
        handler.guard()
        if slot is not None and not handler.is_guarded_by_identity:
            self._changeable.append(slot)
        return self.adopt(handler)

    def as_callee(self, value: Any) -> Any:
        """Return a proxy for a real class or function that traced code holds and is about to call, if it needs one."""
        if type(value) is types.MethodType and kinds.is_namedtuple(cls := type(value.__self__)):
            return self._method_of_a_tuple(cls, value)
        is_real_function = type(value) is types.FunctionType and type(value.__globals__) is dict
        if (
            issubclass(type(value), type)
            or objects.handler_for(value)
            or (is_real_function and kinds.package_of(value) != "jitfuse")
        ):
            wrapped = self.wrap(value, self.constant(value, value.__name__), lambda: "called")
            return wrapped if type(wrapped) in PROXIES else value
        return value

    def _method_of_a_tuple(self, cls: type, method: types.MethodType) -> Any:
        """Return a named tuple's method with its function read from the class, so that guards cover that."""
        name = getattr(method.__func__, "__name__", "")
        if name.startswith("_") or vars(cls).get(name) is not method.__func__:
            return method
        function = getattr(self.wrap(cls, self.constant(cls), lambda: "called"), name)
        return types.MethodType(function, method.__self__) if type(function) in PROXIES else method

    def enter(self, code: types.CodeType) -> None:
        if names := bytecode.names_in(code) - self.names:
            self.names |= names
            for cls in list(self.handed_out):
                classes.guard_names(self, cls, names)

    def in_role(self, value: Any, role: Role) -> Any:
        if type(value) in PROXIES and isinstance(handler := handler_of(value), objects.Class):
            return self._class(handler.real, handler.slot, role)
        return value

    def plain(self, value: Any) -> Any:
        """Return what an operation's argument stands for, if it is neither an array nor a constant."""
        if type(value) in PROXIES:
            handler = handler_of(value)
            if isinstance(handler, containers.List):
                return handler.snapshot()
            if isinstance(handler, generators.RandomGenerator) and handler.slot is not None:
                return Opaque(handler.real, handler.slot)
            if isinstance(handler, objects.Class) and kinds.is_plain_class(handler.real):
                return handler.real
            handler.used_as_data()  # type: ignore[attr-defined]
        elif type(value) is Range:
            return pinned_range(value)
        elif issubclass(type(value), np.ndarray):  # traced code could change it unseen
            self.trace.go_eager("an array that was reached in a way that jitfuse cannot follow")
        raise Unsupported(f"a NumPy call on a {shadows.real_type(value).__name__}")
