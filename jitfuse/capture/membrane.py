"""The way in. Whatever traced code reads from outside is wrapped here, and while planning becomes a guard.

A `slot` is where the guards hold an object. It is None once the call cannot be a plan, and then nothing is guarded.
"""

from __future__ import annotations

import builtins
import cmath
import collections
import copy
import functools
import math
import operator
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse import _runtime
from jitfuse._runtime import MISSING
from jitfuse.base import limits
from jitfuse.base.errors import Source, Unsupported
from jitfuse.capture import bytecode, callables, containers, frames, objects, shadows, values
from jitfuse.capture.exits import Exits
from jitfuse.capture.number import Number
from jitfuse.capture.proxy import PROXIES, Handler, handler_of
from jitfuse.capture.tracer import Tracer
from jitfuse.ops.pointwise import Truth
from jitfuse.ops.purity import is_pure
from jitfuse.ops.registry import DEFINITIONS, Member, definition_of

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace

Role = Callable[[], bytecode.Role]

_BY_TYPE: dict[type, type[Handler]] = {
    list: containers.List, set: containers.Set, 
    _runtime.Dispatcher: callables.Compiled, functools.partial: callables.Partial,
    **dict.fromkeys([dict, collections.defaultdict, collections.OrderedDict], containers.Dict),
}  # fmt: skip
_MATHS = frozenset(
    value for module in (math, cmath) for value in vars(module).values() if isinstance(value, types.BuiltinFunctionType)
)
_COMMON = frozenset({*_BY_TYPE, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc})
_TRUTHS = {key.function: key for key in DEFINITIONS if isinstance(key, Truth)}
_METHOD_PARTS = operator.attrgetter("__func__"), operator.attrgetter("__self__")
_ARRAY_KIND = operator.attrgetter("dtype", "flags.aligned", "strides")
_CLASS_NOTES = frozenset({"_abc_impl", "_field_defaults", "_is_protocol"})
_STATIC = (
    types.FunctionType,
    staticmethod,
    classmethod,
    property,
    types.MemberDescriptorType,
    type(vars(Source)["line"]),
)


def _other() -> bytecode.Role:
    return "other"


def _is_numpys(value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType and values.package_of(value) not in ("numpy", "scipy"):
        return value in DEFINITIONS
    if kind is not types.FunctionType and kind is not types.BuiltinFunctionType:
        if values.package_of(kind) not in ("numpy", "scipy", "uarray") or kind.__hash__ is not object.__hash__:
            return False
    return (
        is_pure(value)
        or definition_of(value) is not None
        or Member(value, "__getitem__") in DEFINITIONS
        or is_pure(Member(value, "__getitem__"))
    )


class Membrane(Exits):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.depth = 0  # of calls of clones
        self.slots: dict[int, tuple[Any, int]] = {}  # by the id of a tuple from outside, as traced code holds it
        self.numbers: dict[int, Number] = {}
        self.classes: set[type] = set()  # that were handed out
        self.changeable: list[int] = []  # the slots of objects that `is` could tell apart

    def forget(self) -> None:
        for traced, *_ in self.known.values():
            if type(traced) in PROXIES:
                handler_of(traced).forget()
        for copied, _, real, _ in self.cells:
            if real is not MISSING:
                copied.cell_contents = real
        for held in (self.known, self.cells, self.slots, self.escaped, self.numbers):
            held.clear()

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

    # Reads

    def item(self, mapping: dict[Any, Any], slot: int | None, key: Any, suffix: str = "", role: Role = _other) -> Any:
        value = dict.get(mapping, key, MISSING)
        where = self.read("item", slot, key, suffix or f"[{key!r}]") if slot is not None else None
        if value is MISSING:
            self.test("is", where, MISSING)
            return value
        return self.wrap(value, where, role)

    def element(self, sequence: Sequence[Any], slot: int | None, position: int, depth: int = 0) -> Any:
        return self.wrap(sequence[position], self.read("element", slot, position, f"[{position}]"), depth=depth)

    def read_global(self, namespace: dict[str, Any], name: str, prefix: str = "") -> Any:
        if self.trace.planning:
            return self.item(namespace, self.constant(namespace), name, prefix + name, frames.role)
        value = namespace.get(name, MISSING)
        return value if value is MISSING else self.wrap(value, None, frames.role)

    def import_module(self, name: str, *args: Any) -> Any:
        module = builtins.__import__(name, *args)
        return self.item(sys.modules, self.constant(sys.modules), module.__name__, module.__name__)

    def cell(self, real: types.CellType, slot: int | None, code: types.CodeType, name: str) -> types.CellType:
        """The cell for a clone. After each effect it is brought up to date."""
        role = functools.partial(bytecode.role_of, code, name)
        copied = types.CellType()
        self.cells.append([copied, real, MISSING, role])
        self._fill(self.cells[-1], slot)
        return copied

    def _fill(self, pair: list[Any], slot: int | None) -> None:
        copied, real, seen, role = pair
        try:
            pair[2] = value = real.cell_contents
        except ValueError:
            pair[2] = MISSING
            self.test("is", slot, MISSING)
            del copied.cell_contents
        else:
            if value is not seen:
                copied.cell_contents = self.wrap(value, slot, role)

    def refresh_cells(self) -> None:
        for pair in self.cells:
            self._fill(pair, None)

    # Wrapping

    def wrap(
        self, value: Any, slot: int | None = None, role: Role = _other, depth: int = 0, argument: bool = False
    ) -> Any:
        kind, trace = type(value), self.trace
        if trace.finished:
            return value
        if kind is Tracer or kind is Number or kind in PROXIES:
            owner = handler_of(value).trace if kind in PROXIES else value._trace
            return value if owner is trace else self.wrap(owner.membrane.unwrap(value), slot, role)
        trace.ledger.crossings += 1
        if slot is not None and not trace.still_planning():
            slot = None
        if kind in values.ATOMS:
            return value if slot is None else self._atom(value, slot, argument)
        if known := self.known.get(id(value)):
            traced = known[0]() if type(known[0]) is weakref.ref else known[0]
            if traced is not None and not (trace.eager and (type(traced) is Tracer or value is np)):
                if slot is not None and known[1] is not None and known[1] != slot:
                    trace.guards.test("same", [known[1], slot])
                return traced
        if kind is np.ndarray:
            return self._array(value, slot)
        if kind in _COMMON:
            return self._object(value, slot)
        if issubclass(kind, type):
            return self._class(value, slot, role)
        if kind is tuple or values.is_namedtuple(kind):
            return self._tuple(value, slot, depth)
        if values.is_array_like(kind):
            return self._array(value, slot)
        if values.is_inert(value):
            self.test("equal" if kind in (range, slice, frozenset) else "is", slot, value)
            return value
        if kind is types.MethodType:
            self.test("type", slot, kind)
            function, owner = (
                self.wrap(part(value), self.read("call", slot, part), lambda: "owner") for part in _METHOD_PARTS
            )
            return types.MethodType(function, owner)
        return self._object(value, slot)

    def _atom(self, value: Any, slot: int, argument: bool) -> Any:
        guards, kind = self.trace.guards, type(value)
        if kind not in (int, float):
            guards.test("equal", [slot], value)
        elif (argument and kind is float) or self.trace.history.varies(guards.names[slot], value):
            guards.test("type", [slot], kind)
            return self.numbers.setdefault(slot, Number(self.trace, value, slot))
        else:
            guards.pin(slot, value)
        return value

    def _tuple(self, value: tuple[Any, ...], slot: int | None, depth: int) -> Any:
        kind = type(value)
        self.test("type", slot, kind)
        self.test("length", slot, len(value))
        if depth > limits.NESTING:
            self.trace.go_eager(f"tuples nested more than {limits.NESTING} deep")
            return value
        if kind is not tuple:
            self.hand_out_class(kind)
        items = [self.element(value, slot, position, depth + 1) for position in range(len(value))]
        traced = value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
        if slot is not None and value:
            self.slots.setdefault(id(traced), (traced, slot))
        if traced is not value and slot is not None:
            self.known[id(value)] = traced, slot, value
        return traced

    def _array(self, value: Any, slot: int | None) -> Any:
        trace = self.trace
        if trace.eager:
            return value
        if objection := values.objection(value):
            if slot is not None and type(value) is np.ndarray:
                trace.guards.test("equal", [trace.guards.read("call", [slot], _ARRAY_KIND)], _ARRAY_KIND(value))
            self.test("type", slot, type(value))
            trace.go_eager(*objection)
            return value
        tracer = Tracer(trace, value)
        if slot is not None:
            tracer._slot = slot
            trace.guards.array(slot, value)
        if type(value) is np.ndarray:
            self.known[id(value)] = (weakref.ref(tracer), None) if slot is None else (tracer, slot)
            self.changeable += [slot] if slot is not None else []
        return tracer

    def _class(self, cls: type, slot: int | None, role: Role) -> Any:
        self.test("is", slot, cls)
        plain = values.is_plain_class(cls)
        if (
            plain
            and cls not in shadows.CONSTRUCTORS
            and not issubclass(cls, np.generic | np.dtype)
            and role() != "owner"
        ):
            return cls
        if (use := role()) in ("called", "owner"):
            return objects.Class(self, cls, slot).proxy
        if use == "other" and not plain:
            self.hand_out_class(cls)
        return cls

    def in_role(self, value: Any, role: Role) -> Any:
        """A class that was passed as a proxy, for code that may need the real one."""
        if type(value) in PROXIES and type(handler := handler_of(value)) is objects.Class:
            return self._class(handler.real, handler.slot, role)
        return value

    def hand_out_class(self, cls: type) -> None:
        """Traced code gets the class itself and reads it unseen, so it is guarded whole, and its code watched for."""
        if cls in self.classes:
            return
        self.classes.add(cls)
        self.trace.tripwire.arm()
        if values.is_library_class(cls) and not values.is_namedtuple(cls):
            return self.trace.go_eager(f"the class {cls.__name__} is used as a value")
        for base in (base for base in cls.__mro__ if base.__module__ not in ("builtins", "abc", "typing")):
            namespace = vars(base)
            self.test("equal", self.read("call", self.constant(namespace), tuple), tuple(namespace))
            for name, value in namespace.items():
                if values.is_inert(value):
                    self.test("equal", self.read("type_attribute", self.constant(base), (name, True)), value)
                elif not (name.startswith("__") or name in _CLASS_NOTES or isinstance(value, _STATIC)):
                    return self.trace.go_eager(
                        f"the class {cls.__name__}, whose .{name} can change, is used as a value"
                    )

    def _object(self, value: Any, slot: int | None) -> Any:
        kind = type(value)
        builtin = kind is types.BuiltinFunctionType
        if builtin and (value in shadows.TRANSPARENT or value in shadows.FUNCTIONS):
            self.test("is", slot, value)
            return value if value in shadows.TRANSPARENT else self.shadow(value)
        if (
            kind is types.FunctionType
            and type(value.__globals__) is frames.Scope
            and value.__globals__.membrane is self
        ):
            return value
        if isinstance(
            value, BaseException | str | bytes | int | float | complex | tuple
        ):  # C code must see the real one
            self.test("type", slot, kind)
            self.trace.go_eager(f"a {kind.__name__} from outside")
            return value
        if kind in _BY_TYPE:
            handler = _BY_TYPE[kind]
        elif isinstance(value, types.ModuleType):
            handler = objects.Module
        elif builtin and (value is print or value in _MATHS):
            handler = callables.Reader if value is print else callables.Maths
        elif _is_numpys(value) or value is copy.copy or value is copy.deepcopy:
            handler = callables.NumPy
        else:
            handler = callables.Function if kind is types.FunctionType else objects.Instance
        if self.trace.eager and (handler in (callables.NumPy, callables.Maths) or value is np or value is math):
            return value
        made = handler(self, value, slot)
        made.guard()
        if slot is not None and handler not in (objects.Module, callables.NumPy, callables.Maths, callables.Reader):
            self.changeable.append(slot)
        self.adopt(made)
        return made.proxy

    def adopt(self, handler: Handler) -> None:
        self.known[id(handler.real)] = handler.proxy, handler.slot

    def shadow(self, builtin: Any) -> Any:
        return functools.partial(shadows.FUNCTIONS[builtin], self.trace)

    def super_of(self, cls: type, *instance: Any) -> Any:
        if not instance or type(instance[0]) not in PROXIES:
            return super(cls, *instance)
        return objects.Super(self, super(cls, handler_of(instance[0]).real), instance[0]).proxy

    def is_compiled_function(self, value: Any) -> bool:
        return type(value) is _runtime.Dispatcher and type(value._function) is types.FunctionType

    # For the tape

    def call_numpy(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function in _TRUTHS and not self.trace.eager:
            return bool(self.trace.apply(_TRUTHS[function], args, kwargs))
        if function is copy.copy or function is copy.deepcopy:
            if len(args) != 1 or kwargs or type(args[0]) is not Tracer:
                return self.trace.effect("a copy of an object", function, args, kwargs)
            return args[0].__copy__()
        if args and type(args[0]) is not Tracer and not kwargs and isinstance(function, np.ufunc | type):
            scalars = all(type(arg) in values.ATOMS or issubclass(type(arg), np.generic) for arg in args)
            if scalars and function is not np.ndarray:
                return function(*args)
        return self.trace.apply(function, args, kwargs)

    def plain(self, value: Any) -> Any:
        """What an operation's argument stands for, if it is not an array or a constant."""
        if type(value) in PROXIES:
            handler = handler_of(value)
            if isinstance(handler, containers.List):
                return handler.snapshot()
            if isinstance(handler, objects.Class) and values.is_plain_class(handler.real):
                return handler.real
        if isinstance(value, np.ndarray):  # traced code could change it unseen
            self.trace.go_eager("an array that was reached in a way that cannot be traced")
        raise Unsupported(f"a NumPy call on a {shadows.real_type(value).__name__}")
