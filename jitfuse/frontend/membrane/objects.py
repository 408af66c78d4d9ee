"""Modules, classes and instances from outside. Attributes are resolved as Python would, one guarded read at a time."""

from __future__ import annotations

import operator
import types
from collections.abc import Mapping
from typing import Any

from jitfuse._runtime import MISSING, Dispatcher
from jitfuse.base.walks import Visit
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.membrane import classes, generators
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.numpy_calls import call_numpy
from jitfuse.frontend.membrane.reads import Membrane, reader
from jitfuse.frontend.membrane.shadows import CONSTRUCTORS, real_classes, real_type
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.stand_ins.proxy import PROXIES, BufferProxy, Proxy, handler_of
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS
from jitfuse.ops.core.purity import is_pure
from jitfuse.ops.core.registry import definition_of

_BINDS_LIKE_A_FUNCTION = 1 << 17
_BINARY = frozenset({*RELATIONS, *(prefix + name for name in [*ARITHMETIC, "divmod"] for prefix in ("", "r", "i"))})
_PLAIN_LOOKUP = (object.__getattribute__, types.SimpleNamespace.__getattribute__)


def lookup(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in (namespace := vars(base)):
            return namespace[name]
    return MISSING


def _is_compiled_function(value: Any) -> bool:
    return type(value) is Dispatcher and type(value._function) is types.FunctionType


_DATA: tuple[Any, ...] = range(0), [], (), "", {}, {}.values(), {}.items(), set()
_ITERATORS_OF_DATA = frozenset(type(iter(items)) for items in _DATA)


class Module(DefaultHandler):
    is_guarded_by_identity = True

    def attribute(self, name: str) -> Any:
        namespace = vars(self.real)
        if name not in namespace and kinds.is_library(namespace.get("__file__") or ""):
            getattr(self.real, name)  # a library may load a submodule on first use
        elif name not in namespace and "__getattr__" not in namespace and name != "__dict__":
            self.membrane.read_global(namespace, name)
            return getattr(self.real, name)
        if name not in namespace:
            return super().attribute(name)
        return self.membrane.read_global(namespace, name, f"{self.real.__name__}.")


class _Typed(DefaultHandler):
    def _find(self, cls: type, name: str) -> tuple[Any, int | None]:
        if self.trace.phase is not PLANNING:
            return lookup(cls, name), None
        slot = self.membrane.read("type_attribute", self.membrane.constant(cls, cls.__name__), (name, True), f".{name}")
        found = lookup(cls, name)
        if found is MISSING or (hasattr(type(found), "__get__") and type(found) is not types.FunctionType):
            self.membrane.test("is", slot, found)
        return found, slot

    def _bound(self, found: Any, slot: int | None, instance: Any, cls: type) -> Any:
        """Return what the descriptor protocol gives, or MISSING if only the descriptor itself can tell."""
        membrane, kind = self.membrane, type(found)
        if kind in (staticmethod, classmethod):
            function = membrane.wrap(found.__func__, membrane.constant(found.__func__))
            return (
                function
                if kind is staticmethod
                else types.MethodType(function, Class(membrane, cls, None).as_argument())
            )
        if kind is property and instance is not None and found.fget:
            return membrane.wrap(found.fget, membrane.constant(found.fget))(instance)
        if kind.__flags__ & _BINDS_LIKE_A_FUNCTION or _is_compiled_function(found):
            function = membrane.wrap(found, slot)
            return function if instance is None else types.MethodType(function, instance)
        return MISSING if hasattr(kind, "__get__") else membrane.wrap(found, slot, frames.role)


class Instance(_Typed):
    """An instance of a class.

    One that traced code made is `local` until it escapes. Till then it may hold tracers, and changing it is no effect.
    """

    def attribute(self, name: str) -> Any:
        cls = type(self.real)
        if self._find(cls, "__getattribute__")[0] not in _PLAIN_LOOKUP:
            return super().attribute(name)
        try:
            return self._plain_attribute(cls, name)
        except AttributeError:
            fallback, slot = self._find(cls, "__getattr__")
            if fallback is MISSING:
                raise
        return self.membrane.wrap(fallback, slot)(self.proxy, name)

    def _plain_attribute(self, cls: type, name: str) -> Any:
        membrane = self.membrane
        found, slot = self._find(cls, name)
        overrides = hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
        if type(found) is types.MemberDescriptorType and not kinds.is_library_class(found.__objclass__):
            if (value := self.trace.journal.find(self.real, found)) is not MISSING:
                return membrane.in_role(value, frames.role)
            try:
                value = found.__get__(self.real)
            except AttributeError:
                self.trace.give_up_plan(f"the slot {name} is empty")
                raise
            where = membrane.read("call", self.slot, reader(found), f".{name}")
            self.trace.sharing.note_read(self.real, found, value, where)
            return membrane.field(value, where, name, frames.role)
        if cls.__dictoffset__ and (name == "__dict__" or not overrides):
            namespace = object.__getattribute__(self.real, "__dict__")
            where = None if self.local else membrane.read("instance_dict", self.slot, None)
            if name == "__dict__":
                return namespace if self.local else membrane.wrap(namespace, where)
            value = (
                namespace.get(name, MISSING)
                if self.local
                else membrane.item(namespace, where, name, f".{name}", frames.role)
            )
            if value is not MISSING:
                return value
        if found is MISSING:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}", name=name, obj=self.real)
        value = self._bound(found, slot, self.proxy, cls)
        return DefaultHandler.attribute(self, name) if value is MISSING else value

    def _method(self, name: str) -> tuple[Any, Any]:
        """Return a special method as it is stored, and also bound if it is written in Python."""
        found, slot = self._find(type(self.real), f"__{name}__")
        in_python = type(found) is types.FunctionType or _is_compiled_function(found)
        return found, self._bound(found, slot, self.proxy, type(self.real)) if in_python else None

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        method = self._method("call")[1]
        return method(*args, **kwargs) if method else super().call(args, kwargs)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name == "next" and self.trace.phase is EAGER and type(self.real) in _ITERATORS_OF_DATA:
            return self.membrane.wrap(next(self.real))  # a `for` statement holds this one, out of reach
        other = handler_of(args[0]) if name in ARITHMETIC and type(args[0]) is Proxy else None
        if not isinstance(other, Instance) or type(other.real) is type(self.real):
            return self._special(name, args)
        # Python sees one type on both sides, so it tries no reflected operator itself.
        attempts = [(self, name, other), (other, f"r{name}", self)]
        mine, theirs = (lookup(type(side.real), f"__r{name}__") for side in (self, other))
        for side, method, operand in attempts[
            :: -1 if isinstance(other.real, type(self.real)) and mine is not theirs else 1
        ]:
            if (result := side._special(method, (operand.proxy,))) is not NotImplemented:
                break
        return result

    def _special(self, name: str, args: tuple[Any, ...]) -> Any:
        found, method = self._method(name)
        if method:
            result = method(*args)
            return self.trace.outbound.copy_out(result) if name in ("bool", "float", "int", "index") else result
        inherited = found is vars(object).get(f"__{name}__", MISSING)
        if name == "setattr" and (inherited or found is vars(types.SimpleNamespace).get("__setattr__")):
            return self._store(*args)
        if name == "ne" and inherited:
            equal = self.special("eq", args)
            return equal if equal is NotImplemented else not equal
        if name in _BINARY and inherited:
            return NotImplemented
        if name == "bool" and inherited:
            return self._method("len")[0] is MISSING or bool(self.special("len", ()))
        return super().special(name, args)

    def _store(self, name: str, value: Any) -> None:
        (found, slot), membrane = self._find(type(self.real), name), self.membrane
        if type(found) is property and found.fset:
            self.membrane.wrap(found.fset, self.membrane.constant(found.fset))(self.proxy, value)
        elif self.local and not hasattr(type(found), "__set__"):
            vars(self.real)[name] = value
        elif type(found) is types.MemberDescriptorType and not kinds.is_library_class(found.__objclass__):
            if not self.trace.journal.store(self.real, self.slot, found, value):
                super().special("setattr", (name, value))
        elif (
            hasattr(type(found), "__set__") or hasattr(type(found), "__delete__") or not type(self.real).__dictoffset__
        ):
            super().special("setattr", (name, value))
        else:
            membrane.test("type", slot, type(found))
            namespace, where = (
                object.__getattribute__(self.real, "__dict__"),
                membrane.read("instance_dict", self.slot, None),
            )
            if not membrane.store_item(namespace, where, name, value, f".{name}"):
                super().special("setattr", (name, value))


class Buffer(Instance):
    """An object with the buffer protocol, such as a `bytearray`."""

    proxy_type = BufferProxy

    def attribute(self, name: str) -> Any:
        return self._exported if name == "_exported" else super().attribute(name)

    def _exported(self) -> Any:
        self.trace.give_up_plan(f"the memory of a {type(self.real).__name__} is read")
        return self.real


def _type(membrane: Membrane, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return membrane.trace.effect("making a class", type, args, kwargs)
    cls = real_type(args[0])
    return membrane.wrap(cls, membrane.constant(cls), lambda: frames.role(of_result=True))


def _super(membrane: Membrane, /, *args: Any) -> Any:
    if not args:
        frame = next(frames.traced())
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    cls, *instance = real_classes(args[0]), *args[1:]
    if not instance or type(instance[0]) not in PROXIES:
        return super(cls, *instance)
    return Super(membrane, super(cls, handler_of(instance[0]).real), instance[0]).proxy


class Class(_Typed):
    """A class, for code that calls it or reads an attribute of it. Elsewhere a proxy would not do."""

    is_guarded_by_identity = True

    def as_argument(self) -> Any:
        """Return the proxy to pass as `cls`. The clone that gets it decides whether it can stay a proxy."""
        self.slot = self.membrane.constant(self.real, self.real.__name__)
        return self.proxy

    def attribute(self, name: str) -> Any:
        cls = self.real
        if name in ("__name__", "__qualname__", "__module__"):
            return self.membrane.wrap(
                getattr(cls, name), self.membrane.read("call", self.slot, operator.attrgetter(name))
            )
        found, slot = self._find(cls, name)
        value = (
            MISSING
            if found is MISSING or hasattr(type(lookup(type(cls), name)), "__set__")
            else self._bound(found, slot, None, cls)
        )
        return super().attribute(name) if value is MISSING else value

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        cls, membrane = self.real, self.membrane
        if cls is type or cls is super:
            return (_type if cls is type else _super)(membrane, *args, **kwargs)
        if cls in CONSTRUCTORS:
            return CONSTRUCTORS[cls](self.trace, *args, **kwargs)
        if cls is generators.RandomState:
            return generators.seeded(membrane, cls, *args, **kwargs)
        if is_pure(cls) or definition_of(cls):
            return call_numpy(self.trace, cls, args, kwargs)
        if kinds.is_plain_class(cls):
            return cls(*args, **kwargs)
        if type(cls).__call__ is type.__call__:
            new = self._find(cls, "__new__")[0]
            if kinds.is_namedtuple(cls) and str(cls.__new__.__module__).startswith("namedtuple_"):
                classes.hand_out(membrane, cls)
                return cls(*args, **kwargs)
            if self._can_be_local(cls, new):
                return self._instantiate(args, kwargs)
        return super().call(args, kwargs)

    def _can_be_local(self, cls: type, new: Any) -> bool:
        slots = any(vars(base).get("__slots__") for base in cls.__mro__)
        return (
            new is vars(object)["__new__"]
            and not (slots or hasattr(cls, "__del__") or kinds.is_library_class(cls) or self.trace.phase is EAGER)
            and type(lookup(cls, "__init__")) is types.FunctionType
        )

    def _instantiate(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        instance = Instance(self.membrane, object.__new__(self.real), None)
        instance.local = True
        self.membrane.adopt(instance)
        if instance._method("init")[1](*args, **kwargs) is not None:
            raise TypeError("__init__() should return None")
        return instance.proxy


class Super(_Typed):
    """The object `super(cls, instance)`, where the instance is a proxy."""

    def __init__(self, membrane: Membrane, real: Any, instance: Any) -> None:
        super().__init__(membrane, real, None)
        self.instance = instance

    def attribute(self, name: str) -> Any:
        membrane, owner = self.membrane, self.real.__self_class__
        for base in owner.__mro__[owner.__mro__.index(self.real.__thisclass__) + 1 :]:
            namespace = vars(base)
            slot = membrane.read("call", membrane.constant(name), namespace.get, f"{base.__name__}.{name}")
            if name not in namespace:
                membrane.test("is", slot, None)
                continue
            if base is object and name == "__init__":
                return self.bound(name)
            if hasattr(type(namespace[name]), "__get__"):
                membrane.test("is", slot, namespace[name])
            value = self._bound(namespace[name], slot, None if self.real.__self__ is owner else self.instance, owner)
            return super().attribute(name) if value is MISSING else value
        return super().attribute(name)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return object().__init__(*args, **kwargs)  # type: ignore[misc]

    @property
    def holds_stand_ins(self) -> bool:
        return True

    def escape(self) -> Visit:
        yield self.instance
        return self.real
