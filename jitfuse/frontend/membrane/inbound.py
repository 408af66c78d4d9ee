"""The way in. Whatever traced code reads from outside is wrapped here, and while planning becomes a guard.

A `slot` is where the guards hold an object. It is None once the call cannot be a plan, and then nothing is guarded.
"""

from __future__ import annotations

import builtins
import enum
import math
import operator
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.frontend.guards import layouts
from jitfuse.frontend.guards.symbols import LARGEST_PARAMETER
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.inspection.cells import Cells, contents, may_be_rebound
from jitfuse.frontend.membrane import classes, containers, generators, handlers, objects, shadows
from jitfuse.frontend.membrane.release import Release
from jitfuse.frontend.stand_ins.number import Number
from jitfuse.frontend.stand_ins.proxy import PROXIES, Handler, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.tape import overlap
from jitfuse.frontend.tape.steps import Given

if TYPE_CHECKING:
    from jitfuse.frontend.trace import Trace

Role = Callable[[], bytecode.Role]  # asked only for a class, as it reads bytecode

_COMMON = frozenset({*handlers.BY_TYPE, types.FunctionType, types.BuiltinFunctionType, np.ufunc})
_SCALARS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")
_READ_BY_C = (BaseException, str, bytes, int, float, complex, tuple)  # for whose subclasses no proxy will do
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15
_METHOD_PARTS = operator.attrgetter("__func__"), operator.attrgetter("__self__")
_ARRAY_KIND = operator.attrgetter("dtype", "flags.aligned", "strides")


def _other() -> bytecode.Role:
    return "other"


def _held(traced: Any) -> Any:
    return traced() if type(traced) is weakref.ref else traced


class Membrane:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.cells, self.release = Cells(), Release(trace)
        self._scopes: dict[tuple[int, int], frames.Scope] = {}
        self.depth = 0  # of calls of clones
        self.handed_out: set[type] = set()
        self._changeable: list[int] = []
        self._dicts: dict[int, dict[int, None]] = {}  # the slots of each that was read or stored to, by its id
        self.tuple_slots: dict[int, tuple[Any, int, Any]] = {}  # by the id of a tuple or a view, as traced
        self.cell_places: dict[int, tuple[int | None, int]] = {}  # by the id of a copy: a function's slot, a position
        self.compares_identity = False
        self._immutables: dict[int, list[tuple[Any, int, Any]]] = {}  # as `_known`, for each place that it came from
        # By the id of a real object: what traced code holds for it (weakly, for a tracer outside a plan), its slot,
        # and what else keeps that id taken.
        self._known: dict[int, tuple[Any, int | None, Any]] = {}

    def forget(self) -> None:
        for traced, _, _ in self._known.values():
            if type(traced) in PROXIES:
                handler_of(traced).forget()
        self.cells.release()
        self.release.end()
        for scope in self._scopes.values():
            scope.share_shown_warnings()
        for held in (self._known, self.tuple_slots, self._immutables, self._scopes):
            held.clear()

    def scope(self, function: Any) -> frames.Scope:
        """Return the globals for a clone of this function."""
        key = id(function.__globals__), id(function.__builtins__)
        if key not in self._scopes:
            self._scopes[key] = frames.Scope(self, function.__globals__, function.__builtins__)
        return self._scopes[key]

    def local_instances(self) -> list[Any]:
        """Return the instances that traced code has made and that have not escaped."""
        return [
            real for traced, _, real in self._known.values() if type(traced) in PROXIES and handler_of(traced).local
        ]

    def remember(self, real: Any, traced: Any, slot: int | None = None) -> None:
        """If `real` comes in again, traced code gets this same object for it."""
        if type(traced) is not Tracer or slot is not None:
            self._known[id(real)] = traced, slot, real
        elif id(real) not in self._known or self._known[id(real)][1] is None:
            self._known[id(real)] = weakref.ref(traced), None, None

    def stand_in_for(self, real: Any) -> Any:
        """Return what traced code was given for this object before the call went eager, or else the object."""
        known = self._known.get(id(real))
        return real if known is None or (traced := _held(known[0])) is None else traced

    # Guards

    def read(self, op: str, slot: int | None, constant: Any, suffix: str = "", absolute: bool = False) -> int | None:
        if slot is None or not self.trace.planning:
            return None
        guards = self.trace.guards
        return guards.read(op, [slot], constant, suffix if absolute else guards.names[slot] + suffix)

    def constant(self, value: Any, name: str = "") -> int | None:
        return self.trace.guards.constant(value, name) if self.trace.planning else None

    def test(self, op: str, slot: int | None, constant: Any) -> None:
        if slot is not None and self.trace.planning:
            self.trace.guards.test(op, [slot], constant)

    def _same(self, first: int | None, slot: int | None) -> None:
        if first is not None and slot is not None and first != slot:
            self.trace.guards.test("same", [first, slot])

    # Reads

    def item(self, mapping: dict[Any, Any], slot: int | None, key: Any, suffix: str = "", role: Role = _other) -> Any:
        self.note_dict(mapping, slot)
        if (value := self.trace.journal.find(mapping, key)) is not MISSING:
            return self.in_role(value, role)
        value = dict.get(mapping, key, MISSING)
        where = self.read("item", slot, key, suffix or f"[{key!r}]") if slot is not None else None
        self.trace.sharing.note_read(mapping, key, value, where)
        if value is MISSING:
            self.test("is", where, MISSING)
            return value
        return self.field(value, where, key, role)

    def field(self, value: Any, slot: int | None, name: Any, role: Role) -> Any:
        """A number that the running code is going to assign, as `self.t += 1` does, is a parameter from the start."""
        if slot is not None and type(value) in (int, float) and frames.assigns(name):
            self.trace.history.expect_to_vary(self.trace.guards.names[slot])
        return self.wrap(value, slot, role)

    def store_item(self, mapping: dict[Any, Any], slot: int | None, key: Any, value: Any, suffix: str = "") -> bool:
        """Whether the journal took it."""
        self.note_dict(mapping, slot)
        return self.trace.journal.store(mapping, slot, key, value, ("item", suffix or f"[{key!r}]"))

    def note_dict(self, mapping: dict[Any, Any], slot: int | None) -> None:
        if slot is not None:
            self._dicts.setdefault(id(mapping), {})[slot] = None

    def element(self, sequence: Sequence[Any], slot: int | None, position: int, depth: int = 0) -> Any:
        value, where = sequence[position], self.read("element", slot, position, f"[{position}]")
        if type(sequence) is list:
            self.trace.sharing.note_read(sequence, position % len(sequence), value, where)
        return self.wrap(value, where, depth=depth)

    def stored_at(self, owner: Any, slot: int, key: Any) -> Any:
        """Return the item of a dict or a list, or what an instance has in a slot, which is MISSING if there is none."""
        if isinstance(owner, dict | list):
            return self.item(owner, slot, key) if isinstance(owner, dict) else self.element(owner, slot, key)
        try:
            value = key.__get__(owner)
        except AttributeError:
            raise Unsupported(f"the slot {key.__name__} is empty") from None
        where = self.read("call", slot, objects.reader(key), f".{key.__name__}")
        self.trace.sharing.note_read(owner, key, value, where)
        return self.wrap(value, where)

    def read_global(self, namespace: dict[str, Any], name: str, prefix: str = "") -> Any:
        if type(value := namespace.get(name, MISSING)) is _LAZY_IMPORT:
            value = namespace[name] = value.resolve()
        if self.trace.planning:
            return self.item(namespace, self.constant(namespace), name, prefix + name, frames.role)
        return value if value is MISSING else self.wrap(value, None, frames.role)

    def import_module(self, name: str, *args: Any) -> Any:
        if self.trace.flow and name not in sys.modules:  # the call may never come this way
            self.trace.give_up_plan(f"the first import of {name or 'a module'}")
        module = builtins.__import__(name, *args)
        return self.item(sys.modules, self.constant(sys.modules), module.__name__, module.__name__)

    def cell(self, function: Any, function_slot: int | None, position: int) -> types.CellType:
        """Return what a clone of a function gets for one of its cells."""
        real, code = function.__closure__[position], function.__code__
        name = code.co_freevars[position]
        slot = self.read("cell", function_slot, position, name, absolute=True)
        if contents(real) is MISSING:
            self.test("is", slot, MISSING)
        if self.trace.eager and may_be_rebound(code, name):
            return real

        def wrap(value: Any, slot: int | None) -> Any:
            wrapped = self.wrap(value, slot, lambda: bytecode.role_of(code, name))
            return self.release.variable(wrapped, code, name) if self.trace.eager else wrapped

        made = self.cells.copy(real, slot, wrap, code, name)
        self.cell_places[id(made)] = function_slot, position
        return made

    # Wrapping

    def wrap(
        self, value: Any, slot: int | None = None, role: Role = _other, depth: int = 0, argument: bool = False
    ) -> Any:
        kind, trace = type(value), self.trace
        if trace.finished:
            return value
        if kind is Tracer or kind is Number or kind in PROXIES:
            owner = handler_of(value).trace if kind in PROXIES else value._trace
            return value if owner is trace else self.wrap(owner.exits.unwrap(value), slot, role)
        trace.ledger.crossings += 1
        if slot is not None and not trace.still_planning():
            slot = None
        if kind in kinds.ATOMS or kind in _SCALARS:
            return value if slot is None else self._immutable(value, slot, depth, argument)
        if trace.eager and (kind is np.ndarray or value is np or value is math or self.release.passes(kind)):
            return value
        if (known := self._known.get(id(value))) and (traced := _held(known[0])) is not None:
            self._same(known[1], slot)
            return traced
        if kind in _COMMON:
            return self._object(value, slot)
        if kinds.is_array_like(kind):
            return self._array(value, slot)
        if issubclass(kind, type):
            return classes.wrap_class(self, value, slot, role)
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
        """Which numbers and tuples are one object counts only for code that asks, as `fill is np.nan` does."""
        self.compares_identity |= type(value) is float and value != value  # `in` finds a NaN by identity
        for traced, first, _ in self._immutables.get(id(value), ()):
            if first == slot or self.compares_identity:
                self._same(first, slot)
                return traced
        if isinstance(value, tuple):
            traced = self._tuple(value, slot, depth)
        elif type(value) is np.bool_ and self.compares_identity:
            self.test("is", slot, traced := value)
        else:
            traced = self._array(value, slot) if type(value) in _SCALARS else self._atom(value, slot, argument)
        self._immutables.setdefault(id(value), []).append((traced, slot, value))
        return traced

    def guard_identities(self) -> None:
        """Of the objects that traced code could tell apart by `is`, or by a store to one of them."""
        groups = [self._changeable + [wrapped[0][1] for wrapped in self._immutables.values() if self.compares_identity]]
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
        name = trace.guards.names[slot]
        is_size = kind is int and 0 <= value <= LARGEST_PARAMETER and trace.history.keeps_changing(name, value)
        if (argument and kind is float) or (kind in (int, float) and trace.history.varies(name, value)):
            trace.guards.test("type", [slot], kind)
            return Number(trace, value, slot, trace.symbols.parameter(slot, value) if is_size else None)
        trace.pin(slot, value)
        return value

    def _method(self, method: types.MethodType, slot: int | None) -> types.MethodType:
        self.test("type", slot, types.MethodType)
        if generators.is_draw(method):
            function, owner = (self.read("call", slot, part) for part in _METHOD_PARTS)
            self.test("is", function, method.__func__)
            return getattr(self.wrap(method.__self__, owner), method.__name__)
        function, owner = (
            self.wrap(part(method), self.read("call", slot, part), lambda: "owner") for part in _METHOD_PARTS
        )
        return types.MethodType(function, owner)

    def _tuple(self, value: tuple[Any, ...], slot: int | None, depth: int) -> Any:
        kind = type(value)
        self.test("type", slot, kind)
        self.test("length", slot, len(value))
        if depth > limits.NESTING:
            self.trace.go_eager(f"tuples nested more than {limits.NESTING} deep")
            return value
        if kind is not tuple:
            self.hand_out(kind)
        items = [self.element(value, slot, position, depth + 1) for position in range(len(value))]
        is_real = all(map(operator.is_, items, value)) or (self.trace.eager and self.release.passes(kind))
        traced = value if is_real else tuple.__new__(kind, items)
        if slot is not None and value:
            self.tuple_slots.setdefault(id(traced), (traced, slot, value))
        return traced

    def _array(self, value: Any, slot: int | None) -> Any:
        trace = self.trace
        if trace.eager:
            return value
        if objection := kinds.objection(value):
            self.test("type", slot, type(value))
            if type(value) is np.ndarray:
                self.test("equal", self.read("call", slot, _ARRAY_KIND), _ARRAY_KIND(value))
            trace.go_eager(*objection)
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
            layouts.guard_layout(trace.symbols, trace.history, slot, value)
        if type(value) is np.ndarray:
            self.remember(value, tracer, slot)
            self._changeable += [] if slot is None else [slot]
        return tracer

    def _view(self, value: np.ndarray, slot: Any) -> Tracer:
        self.trace.guards.array(slot, value)
        self.test("equal", self.read("call", slot, overlap.offset_of), offset := overlap.offset_of(value))
        owner = self.wrap(overlap.owner_of(value), self.read("call", slot, overlap.owner_of, ".base"))
        tracer = self.trace.apply(overlap.view_of, (owner, value.shape, value.strides, offset))
        self.tuple_slots[id(tracer)] = tracer, slot, value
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
        if kind is list and flow and slot is not None and (data := flow.lists.from_outside(value, slot)):
            self._changeable.append(slot)
            return self.adopt(data)
        handler = handlers.handler_for(value)(self, value, slot)
        if self.trace.eager and not handler.leads_to_users_code:
            return value
        handler.guard()
        if slot is not None and not handler.is_guarded_by_identity:
            self._changeable.append(slot)
        return self.adopt(handler)

    def adopt(self, handler: Handler) -> Any:
        self.remember(handler.real, handler.proxy, handler.slot)
        return handler.proxy

    def hand_out(self, cls: type) -> None:
        classes.hand_out(self, cls)

    def in_role(self, value: Any, role: Role) -> Any:
        """A class that was passed as a proxy, for code that may need the real one."""
        if type(value) in PROXIES and type(handler := handler_of(value)) is objects.Class:
            return classes.wrap_class(self, handler.real, handler.slot, role)
        return value

    def super_of(self, cls: type, *instance: Any) -> Any:
        if not instance or type(instance[0]) not in PROXIES:
            return super(cls, *instance)
        return objects.Super(self, super(cls, handler_of(instance[0]).real), instance[0]).proxy

    def plain(self, value: Any) -> Any:
        """What an operation's argument stands for, if it is neither an array nor a constant."""
        if type(value) in PROXIES:
            handler = handler_of(value)
            if isinstance(handler, containers.List):
                return handler.snapshot()
            if isinstance(handler, generators.RandomGenerator) and handler.slot is not None:
                return Given(handler.real, handler.slot)
            if isinstance(handler, objects.Class) and kinds.is_plain_class(handler.real):
                return handler.real
        elif issubclass(type(value), np.ndarray):  # traced code could change it unseen
            self.trace.go_eager("an array that was reached in a way that cannot be traced")
        raise Unsupported(f"a NumPy call on a {shadows.real_type(value).__name__}")
