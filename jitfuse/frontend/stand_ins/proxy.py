"""What traced code holds in place of an object from outside. Every operation goes to the proxy's handler."""

from __future__ import annotations

import operator
import os
import sys
import types
import weakref
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any

import numpy as np

from jitfuse._runtime import Exporter
from jitfuse.base.attributes import dict_of
from jitfuse.base.walks import Visit
from jitfuse.codegen.properties import cached_property
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.instances import fill, slots_of
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import Cursor, for_a_loop, method_maker
from jitfuse.frontend.stand_ins.owner import Owner
from jitfuse.frontend.stand_ins.tracer import CONCRETISERS
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, UNARY
from jitfuse.ops.core.registry import Member, Method

_COMPARISONS = {
    np.less: operator.lt, np.less_equal: operator.le, np.equal: operator.eq,
    np.greater: operator.gt, np.greater_equal: operator.ge, np.not_equal: operator.ne,
}  # fmt: skip


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: frames.as_written(function, other)(other, self)


# For each special method, the operation that leads to it.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in [*ARITHMETIC, *RELATIONS, *UNARY]},
    **{f"i{name}": getattr(operator, f"__i{name}__") for name in ARITHMETIC},
    **{f"r{name}": _reflected(getattr(operator, f"__{name}__")) for name in ARITHMETIC},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "contains")},
    **CONCRETISERS,
    "len": len, "iter": iter, "next": next, "reversed": reversed, "round": round, "fspath": os.fspath,
    "divmod": divmod, "rdivmod": _reflected(divmod), "setattr": setattr, "delattr": delattr, "dir": dir,
    "enter": Method("__enter__"), "exit": Method("__exit__"),
}  # fmt: skip


class Proxy:
    """Stands for an object.

    It subclasses nothing, so C code cannot read past it. It claims the real class, so `isinstance` can.
    """

    __slots__ = ("_handler",)

    def __getattribute__(self, name: str) -> Any:
        handler = handler_of(self)
        if name != "__class__":
            value = handler.attribute(name)
            return handler.trace.released(value, sys._getframe(1)) if handler.trace.phase is EAGER else value
        if handler.trace.phase is EAGER or type(sys._getframe(1).f_globals) is not frames.Scope:
            return handler.kind
        return handler.traced_class()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        value = (handler := handler_of(self)).call(args, kwargs)
        return handler.trace.released(value, sys._getframe(1)) if handler.trace.phase is EAGER else value


handler_of: Callable[[Proxy], Handler] = vars(Proxy)["_handler"].__get__
_set_handler = vars(Proxy)["_handler"].__set__


def _special(name: str) -> Callable[..., Any]:
    def special(self: Proxy, *args: Any) -> Any:
        value = (handler := handler_of(self)).special(name, args)
        if value is NotImplemented and name in ("eq", "ne") and args[0] is handler.real:  # Python would go by identity
            return name == "eq"
        if name == "iter" and (type(value) in PROXIES or type(value) is Cursor):
            value = for_a_loop(handler.trace, value)
        return handler.trace.released(value, sys._getframe(1)) if handler.trace.phase is EAGER else value

    return special


def _call_method(name: str, proxy: Proxy, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    value = (handler := handler_of(proxy)).call_method(name, args, kwargs)
    return handler.trace.released(value, sys._getframe(2)) if handler.trace.phase is EAGER else value


_method_named = method_maker(_call_method)


for _name in OPERATIONS:
    setattr(Proxy, f"__{_name}__", _special(_name))


@MutableSequence.register  # for `match`
class SequenceProxy(Proxy):
    __slots__ = ()


@MutableMapping.register
class MappingProxy(Proxy):
    __slots__ = ()


class BufferProxy(Proxy, Exporter):
    """A proxy that gives the real object's memory to C code that asks."""

    __slots__ = ()


class PassingProxy(Proxy):
    """A proxy that only traced code keeps alive."""

    __slots__ = ("__weakref__",)


class WrapperProxy(Proxy, Exporter):
    """The proxy of a container of arrays, to which NumPy defers. Only traced code keeps it alive."""

    __slots__ = ("__weakref__",)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if ufunc in _COMPARISONS and type(left := args[0]) is np.ndarray and not left.ndim and frames.is_comparing():
            # A NumPy scalar has made itself an array. It would have left the operator to the real container.
            return handler_of(self).trace.apply(_COMPARISONS[ufunc], (left[()], self))
        return handler_of(self).trace.apply(ufunc if method == "__call__" else Member(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return handler_of(self).trace.apply(function, args, kwargs)


PASSING = (PassingProxy, WrapperProxy)
PROXIES = frozenset({Proxy, SequenceProxy, MappingProxy, BufferProxy, *PASSING})


def real_of(value: Any) -> Any:
    """Return the object behind a proxy, and anything else as it is."""
    return handler_of(value).real if type(value) in PROXIES else value


class Handler:
    """The state behind a proxy. The membrane's subclasses say what each operation on it does."""

    trace: Owner
    real: Any
    slot: int | None  # where the guards hold the real object
    proxy_type: type[Proxy] = Proxy
    local = False  # made by traced code
    planned: Any = None  # for a list that traced code made and the plan holds, its value there
    leads_to_users_code = True  # so that a proxy is still of use once the call is eager
    _proxy: Proxy | weakref.ref[Proxy] | None

    @property
    def proxy(self) -> Any:
        proxy = self._proxy() if type(self._proxy) is weakref.ref else self._proxy
        if proxy is None:
            _set_handler(proxy := self.proxy_type(), self)
            self._proxy = weakref.ref(proxy) if self.proxy_type in PASSING else proxy
        return proxy

    @property
    def kind(self) -> type:
        """The class of the object that it stands for."""
        return type(self.real)

    @property
    def identity(self) -> object:
        """A key that tells it from the handlers that could not take its place in the next turn of a loop."""
        return id(self.real)

    def by_position(self) -> tuple[Any, Callable[[Any], Any], Any] | None:
        """Return how many items a loop over a container of arrays gets, what gives each, and what holds them."""
        return None

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.planned.arrays if self.planned else ()

    def forget(self) -> None:
        """Cut the cycle between handler and proxy, which would keep the real object until the next collection."""
        self._proxy = None

    def traced_class(self) -> Any:
        raise NotImplementedError

    def attribute(self, name: str) -> Any:
        raise NotImplementedError

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def bound(self, name: str) -> types.MethodType:
        """Return the stand-in for one of the real object's methods, which `call_method` answers."""
        return types.MethodType(_method_named(name), self.proxy)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The attributes of an instance that traced code has made. They are its own dict, unless it has slots."""
        return {} if slots_of(type(self.real)) else dict_of(self.real)

    @property
    def holds_stand_ins(self) -> bool:
        return self.local

    def escape(self) -> Visit:
        """Return the real object, for a walk that converts the stand-ins in it."""
        if self.local:
            self.local = False
            yield from holders.rewrite(self.fields)
            fill(self.real, self.fields)
        return self.real
