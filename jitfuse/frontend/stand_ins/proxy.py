"""What traced code holds in place of an object from outside. Every operation goes to the proxy's handler."""

from __future__ import annotations

import operator
import os
import sys
import types
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import TYPE_CHECKING, Any

from jitfuse._runtime import Exporter
from jitfuse.base.walks import Visit
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.kinds import is_library_class
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import method_maker
from jitfuse.frontend.stand_ins.tracer import LOOKS
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, UNARY
from jitfuse.ops.core.registry import Method, name_of

if TYPE_CHECKING:
    from jitfuse.frontend.membrane.inbound import Membrane


def _reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: frames.as_written(function, other)(other, self)


# For each special method, the operation that leads to it.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in [*ARITHMETIC, *RELATIONS, *UNARY]},
    **{f"i{name}": getattr(operator, f"__i{name}__") for name in ARITHMETIC},
    **{f"r{name}": _reflected(getattr(operator, f"__{name}__")) for name in ARITHMETIC},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "contains")},
    **LOOKS,
    "len": len, "iter": iter, "next": next, "reversed": reversed, "round": round, "fspath": os.fspath,
    "divmod": divmod, "rdivmod": _reflected(divmod), "setattr": setattr, "delattr": delattr, "dir": dir,
    "enter": Method("__enter__"), "exit": Method("__exit__"),
}  # fmt: skip

# Python insists on a real value of the right type from these.
_CONVERSIONS = frozenset({*LOOKS, "len", "contains", "fspath", "dir"})


class Proxy:
    """It subclasses nothing, so C code cannot read past it, and it claims the real class, so `isinstance` can."""

    __slots__ = ("_handler",)

    def __getattribute__(self, name: str) -> Any:
        handler = handler_of(self)
        if name != "__class__":
            value = handler.attribute(name)
            return handler.membrane.release.result(value, sys._getframe(1)) if handler.trace.eager else value
        cls, membrane = type(handler.real), handler.membrane
        if handler.trace.eager or type(sys._getframe(1).f_globals) is not frames.Scope:
            return cls
        return membrane.wrap(cls, membrane.constant(cls), frames.role)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        value = (handler := handler_of(self)).call(args, kwargs)
        return handler.membrane.release.result(value, sys._getframe(1)) if handler.trace.eager else value


handler_of: Callable[[Proxy], Handler] = vars(Proxy)["_handler"].__get__
_set_handler = vars(Proxy)["_handler"].__set__


def _special(name: str) -> Callable[..., Any]:
    def special(self: Proxy, *args: Any) -> Any:
        value = (handler := handler_of(self)).special(name, args)
        if value is NotImplemented and name in ("eq", "ne") and args[0] is handler.real:  # Python would go by identity
            return name == "eq"
        return handler.membrane.release.result(value, sys._getframe(1)) if handler.trace.eager else value

    return special


def _call_method(name: str, proxy: Proxy, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    value = (handler := handler_of(proxy)).call_method(name, args, kwargs)
    return handler.membrane.release.result(value, sys._getframe(2)) if handler.trace.eager else value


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
    """C code that asks for its memory gets the real object's."""

    __slots__ = ()


PROXIES = frozenset({Proxy, SequenceProxy, MappingProxy, BufferProxy})


class Handler:
    """The default is distrust: whatever is done with the object is an effect. Subclasses know better."""

    proxy_type: type[Proxy] = Proxy
    is_guarded_by_identity = False
    local = False  # made by traced code
    planned: Any = None  # for a list that traced code made and the plan holds, its value there
    leads_to_users_code = True  # so that a proxy is still of use once the call is eager

    def __init__(self, membrane: Membrane, real: Any, slot: int | None) -> None:
        self.membrane, self.trace, self.real, self.slot = membrane, membrane.trace, real, slot
        self._proxy: Proxy | None = None

    @property
    def proxy(self) -> Any:
        if self._proxy is None:
            self._proxy = self.proxy_type()
            _set_handler(self._proxy, self)
        return self._proxy

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.planned.arrays if self.planned else ()

    def forget(self) -> None:
        """Cuts the cycle between handler and proxy, which would keep the real object until the next collection."""
        self._proxy = None

    def guard(self) -> None:
        """Makes sure that on a later call the object in this slot would get the same treatment."""
        if self.is_guarded_by_identity:
            self.membrane.test("is", self.slot, self.real)
        else:
            self.membrane.test("type", self.slot, type(self.real))

    @property
    def name(self) -> str:
        return name_of(self.real) if is_library_class(type(self.real)) else f"a {type(self.real).__name__}"

    def attribute(self, name: str) -> Any:
        return self.trace.effect(f"reading .{name} of a {type(self.real).__name__}", getattr, (self.proxy, name))

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.trace.effect(f"a call of {self.name}", operator.call, (self.proxy, *args), kwargs)

    def special(self, name: str, args: tuple[Any, ...]) -> Any:
        what = f"an assignment to .{args[0]}" if name == "setattr" else f"__{name}__"
        result = self.trace.effect(f"{what} of a {type(self.real).__name__}", OPERATIONS[name], (self.proxy, *args))
        return self.trace.exits.copy_out(result) if name in _CONVERSIONS else result

    def bound(self, name: str) -> types.MethodType:
        """Return the stand-in for one of the real object's methods, which `call_method` answers."""
        return types.MethodType(_method_named(name), self.proxy)

    def call_method(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    @property
    def holds_stand_ins(self) -> bool:
        return self.local

    def escape(self) -> Visit:
        """Return the real object, for a walk that converts the stand-ins in it."""
        if self.local:
            self.local = False
            yield from holders.rewrite(vars(self.real))
        return self.real
