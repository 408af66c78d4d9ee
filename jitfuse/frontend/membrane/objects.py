"""Modules, classes and instances from outside. Attributes are resolved as Python would, one guarded read at a time."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import operator
import threading
import types
from collections.abc import Mapping
from typing import Any

from jitfuse._runtime import MISSING, Dispatcher
from jitfuse.base.attributes import dict_of
from jitfuse.base.walks import Visit
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.inspection.instances import is_slot
from jitfuse.frontend.membrane import classes, generators
from jitfuse.frontend.membrane.default import DefaultHandler
from jitfuse.frontend.membrane.numpy_calls import call_numpy
from jitfuse.frontend.membrane.packages import enters_a_package, is_open_class
from jitfuse.frontend.membrane.reads import Membrane, reader
from jitfuse.frontend.membrane.shadows import CONSTRUCTORS, real_classes, real_type
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.stand_ins.proxy import (
    OPERATIONS,
    PROXIES,
    BufferProxy,
    MappingProxy,
    PassingProxy,
    Proxy,
    handler_of,
    real_of,
)
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS
from jitfuse.ops.core.purity import is_pure
from jitfuse.ops.core.registry import definition_of

_BINDS_LIKE_A_FUNCTION = 1 << 17
_CACHED = type(functools.cache(len))
_BINARY = frozenset({*RELATIONS, *(prefix + name for name in [*ARITHMETIC, "divmod"] for prefix in ("", "r", "i"))})
_PLAIN = (object, types.SimpleNamespace, threading.local)  # whose attributes work in the usual way
_PLAIN_LOOKUP, _PLAIN_STORE = ([getattr(cls, name) for cls in _PLAIN] for name in ("__getattribute__", "__setattr__"))


def lookup(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in (namespace := vars(base)):
            return namespace[name]
    return MISSING


def _of_this_thread(local: threading.local) -> dict[str, Any]:
    return threading.local.__getattribute__(local, "__dict__")


def _is_compiled_function(value: Any) -> bool:
    return type(value) is Dispatcher and type(value._function) is types.FunctionType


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

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in ("eq", "ne", "hash", "bool") and lookup(type(self.real), f"__{name}__") is vars(object).get(
            f"__{name}__", MISSING
        ):
            return hash(self.real) if name == "hash" else name == "bool" or NotImplemented
        return super().special(name, args)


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
        if kind.__flags__ & _BINDS_LIKE_A_FUNCTION or _is_compiled_function(found) or kind is _CACHED:
            function = membrane.wrap(found, slot)
            return function if instance is None else types.MethodType(function, instance)
        if type(getter := lookup(kind, "__get__")) is types.FunctionType and kind.__module__ != "functools":
            owner = Class(membrane, cls, None).as_argument()
            return membrane.wrap(getter, membrane.constant(getter))(membrane.wrap(found, slot), instance, owner)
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

    @property
    def _has_dict(self) -> bool:
        return bool(type(self.real).__dictoffset__) or type(self.real) is threading.local

    def _namespace(self) -> tuple[dict[str, Any], int | None]:
        """Return the instance's dict and its slot. That of a `threading.local` is the calling thread's."""
        if issubclass(type(self.real), threading.local):
            return _of_this_thread(self.real), self.membrane.read("call", self.slot, _of_this_thread)
        return dict_of(self.real), self.membrane.read("instance_dict", self.slot, None)

    def _plain_attribute(self, cls: type, name: str) -> Any:
        membrane = self.membrane
        found, slot = self._find(cls, name)
        overrides = hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
        if self.local and name in self.fields and (is_slot(found) or not overrides):
            return self.fields[name]
        if self.local and is_slot(found):
            found = MISSING
        elif is_slot(found):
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
        is_the_dict = name == "__dict__" and (found is MISSING or kinds.is_descriptor(found))
        if is_the_dict and self.local and cls.__dictoffset__:
            return self.fields if self.fields is dict_of(self.real) else DefaultHandler.attribute(self, name)
        if self._has_dict and not self.local and (is_the_dict or not overrides):
            namespace, where = self._namespace()
            if is_the_dict:
                return membrane.wrap(namespace, where)
            if (value := membrane.item(namespace, where, name, f".{name}", frames.role)) is not MISSING:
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
        other = handler_of(args[0]) if name in ARITHMETIC and type(args[0]) in (Proxy, PassingProxy) else None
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
        if name == "setattr" and found in _PLAIN_STORE:
            return self._store(*args)
        if name == "delattr" and inherited and self.local and args[0] in self.fields:
            return self.fields.__delitem__(args[0])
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
        elif self.local and (is_slot(found) or (self._has_dict and not hasattr(type(found), "__set__"))):
            self.fields[name] = value
        elif is_slot(found):
            if not self.trace.journal.store(self.real, self.slot, found, value):
                self._store_for_real(name, value)
        elif type(setter := lookup(type(found), "__set__")) is types.FunctionType:
            membrane.wrap(setter, membrane.constant(setter))(membrane.wrap(found, slot), self.proxy, value)
        elif hasattr(type(found), "__set__") or hasattr(type(found), "__delete__") or not self._has_dict:
            self._store_for_real(name, value)
        else:
            membrane.test("type", slot, type(found))
            if not membrane.store_item(*self._namespace(), name, value, f".{name}"):
                self._store_for_real(name, value)

    def _store_for_real(self, name: str, value: Any) -> None:
        """Make a store that the class's own `__setattr__`, if it has one, has already passed on."""
        stores = (vars(base).get("__setattr__") for base in type(self.real).__mro__)
        store = next(found for found in stores if found in _PLAIN_STORE)
        self.trace.effect(f"an assignment to .{name} of {self.description}", store, (self.proxy, name, value))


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
        if frame.f_code.co_name == "__new__" and issubclass(type(args[1]), type):  # the instance is to be traced
            args = args[0], Class(membrane, args[1], None).as_argument()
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
        if lookup(type(cls), "__call__") is type.__call__:
            self._find(cls, "__new__")
            if kinds.is_namedtuple(cls) and str(cls.__new__.__module__).startswith("namedtuple_"):
                classes.hand_out(membrane, cls)
                return cls(*args, **kwargs)
            if _can_be_local(self.trace, cls):
                following = self.trace.following(cls, kinds.public_name(cls.__module__, cls.__name__))
                with following if enters_a_package(self.trace, cls) else contextlib.nullcontext():
                    return self._instantiate(args, kwargs)
        return super().call(args, kwargs)

    def _instantiate(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if is_plain := lookup(self.real, "__new__") is object.__new__:
            made = _new_instance(self.membrane, self.real)
        else:
            made = self.attribute("__new__")(self.as_argument(), *args, **kwargs)
        if (
            type(made) in PROXIES
            and isinstance(instance := handler_of(made), Instance)
            and isinstance(instance.real, self.real)
        ):
            if (init := instance._method("init")[1]) and init(*args, **kwargs) is not None:
                raise TypeError("__init__() should return None")
            if not init and is_plain and (args or kwargs):
                raise TypeError(f"{self.real.__name__}() takes no arguments")
        elif self.real in type(real_of(made)).__mro__:  # `__new__` has given an object that is not traced
            self.trace.effect(f"a call of {self.real.__name__}.__init__", _initialise, (made, *args), kwargs)
        return made


def _initialise(instance: Any, /, *args: Any, **kwargs: Any) -> None:
    if type(instance).__init__(instance, *args, **kwargs) is not None:
        raise TypeError("__init__() should return None")


def _can_be_local(trace: BaseTrace, cls: type) -> bool:
    """Return whether an instance is no more than its attributes, so that a plan can make it when it is needed."""
    is_in_python = not any(map(kinds.is_compiled_class, cls.__mro__[:-1])) and not inspect.isabstract(cls)
    has_code = (init := lookup(cls, "__init__")) is object.__init__ or type(init) is types.FunctionType
    is_plain = is_in_python and has_code and cls is not object and not hasattr(cls, "__del__")
    return is_plain and trace.phase is not EAGER and is_open_class(trace, cls)


def _new_instance(membrane: Membrane, cls: type) -> Any:
    instance = Instance(membrane, object.__new__(cls), None)
    instance.local = True
    return membrane.adopt(instance)


class OfObject(DefaultHandler):
    """A method of `object` that a class calls to get past its own: `__new__`, `__setattr__` or `__getattribute__`."""

    is_guarded_by_identity = True

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        first: Any = real_classes(args[0]) if len(args) == 1 and not kwargs else None
        if self.real is object.__new__ and issubclass(type(first), type) and _can_be_local(self.trace, first):
            return _new_instance(self.membrane, first)
        if args and type(args[0]) in PROXIES and type(instance := handler_of(args[0])) is Instance and not kwargs:
            if self.real is object.__setattr__ and len(args) == 3 and type(args[1]) is str:
                return instance._store(*args[1:])
            if self.real is object.__getattribute__ and len(args) == 2 and type(args[1]) is str:
                return instance._plain_attribute(type(instance.real), args[1])
        return super().call(args, kwargs)


class ReadOnlyMapping(DefaultHandler):
    """A `types.MappingProxyType`, which is read as the mapping behind it is."""

    proxy_type = MappingProxy

    def _mapping(self) -> Any:
        return self.membrane.wrap(_behind(self.real), self.membrane.read("call", self.slot, _behind))

    def attribute(self, name: str) -> Any:
        return getattr(self._mapping(), name) if name in ("get", "keys", "values", "items") else super().attribute(name)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        is_read = name in ("getitem", "contains", "len", "iter", "reversed", "bool")
        return OPERATIONS[name](self._mapping(), *args) if is_read else super().special(name, args)


def _behind(view: types.MappingProxyType[Any, Any]) -> Any:
    return gc.get_referents(view)[0]


def handler_for(value: Any) -> type[DefaultHandler] | None:
    is_objects = any(value is each for each in (object.__new__, object.__setattr__, object.__getattribute__))
    return OfObject if is_objects else None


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
