"""Stand-ins for the builtins that would see through a tracer or a proxy, or that lose a parameter."""

from __future__ import annotations

import builtins
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection.kinds import Unknown
from jitfuse.frontend.membrane import containers
from jitfuse.frontend.phase import PLANNING
from jitfuse.frontend.rolling import iterables
from jitfuse.frontend.stand_ins.facades import Facade, is_stand_in_method
from jitfuse.frontend.stand_ins.number import Number, calculate, is_arithmetic, is_number, symbolic
from jitfuse.frontend.stand_ins.proxy import PROXIES, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer, look_alike, possible_types, type_of
from jitfuse.ops.core.convert import leaves

_NAMES = """abs all any ascii bin chr delattr divmod format getattr hash hex issubclass iter next
    oct ord repr round setattr sorted sum"""

# These work only through special methods, so traced code may have them as they are.
TRANSPARENT = frozenset({
    *(getattr(builtins, name) for name in _NAMES.split()),
    *(value for value in vars(operator).values() if isinstance(value, types.BuiltinFunctionType)),
    functools.reduce,
}) - {operator.concat, operator.iconcat}  # fmt: skip


def _known(proxy: Any) -> Any:
    """Return the object behind a proxy, for code that depends on its type."""
    if type(real := handler_of(proxy).real) is Unknown:
        handler_of(proxy).traced_class()
    return real


def real_type(value: Any) -> type:
    kind = type(value)
    if kind in PROXIES:
        return handler_of(value).kind if kind is WrapperProxy else type(_known(value))
    if kind is types.MethodType and is_stand_in_method(value):
        return type(_look_alike(value))
    return type_of(value) if kind is Tracer else value.__class__ if kind is Number or issubclass(kind, Facade) else kind


def real_classes(classes: Any) -> Any:
    if type(classes) is tuple:
        return tuple(map(real_classes, classes))
    return _known(classes) if type(classes) in PROXIES else classes


def _look_alike(value: Any) -> Any:
    """Return a real object of the type that a stand-in stands for."""
    if type(value) is Tracer:
        return look_alike(value)
    if type(value) is types.MethodType and is_stand_in_method(value):
        return getattr(_look_alike(value.__self__), value.__name__)
    return _known(value) if type(value) in PROXIES else value._real if type(value) is Number else value


def _isinstance(trace: BaseTrace, value: Any, classes: Any, /) -> bool:
    classes = real_classes(classes)
    if type(value) in PROXIES and any(getattr(cls, "_is_protocol", False) for cls in leaves(classes)):
        return trace.effect("a test against a protocol", isinstance, (value, classes), keeps=False)
    if type(value) is Tracer and len(kinds := possible_types(value)) > 1:
        outcomes = {isinstance(kind(), classes) for kind in kinds}
        if len(outcomes) == 1:
            return outcomes.pop()
    return isinstance(_look_alike(value), classes)


def _hasattr(trace: BaseTrace, value: Any, name: str, /) -> bool:
    return hasattr(value if type(value) in PROXIES else _look_alike(value), name)


def _len(trace: BaseTrace, value: Any, /) -> Any:
    """Return a length that may be a stand-in, where `len` itself would insist on a real int."""
    if type(value) in PROXIES and hasattr(handler := handler_of(value), "length"):
        return handler.length()
    return value.__len__() if type(value) is Tracer else len(value)


def _is_a_time(value: Any) -> bool:
    return type(value) is WrapperProxy and real_type(value) in (np.datetime64, np.timedelta64)


def _extreme(function: Any) -> Callable[..., Any]:
    def choose(trace: BaseTrace, /, *args: Any, **kwargs: Any) -> Any:
        """Trace a choice among numbers. If their types differ, a late guard is better, as it decides the type too."""
        numbers = args[0] if len(args) == 1 and type(args[0]) in (list, tuple) else args
        if len(numbers) > 1 and not kwargs and all(map(_is_a_time, numbers)):
            return trace.apply(function, tuple(numbers))
        is_select = len(numbers) > 1 and not kwargs and is_arithmetic(trace, numbers)
        if trace.flow and len(numbers) > 1 and not kwargs and all(map(is_number, numbers)):
            is_select = any(trace.symbols.has_counter(size) for size in map(symbolic, numbers) if size is not None)
        if is_select and (len({number.__class__ for number in numbers}) == 1 or trace.flow or not trace.may_branch()):
            return trace.apply(function, tuple(numbers))
        return function(*args, **kwargs)

    return choose


def _pow(trace: BaseTrace, /, *args: Any, **kwargs: Any) -> Any:
    """Compute `pow`, which tries no reflected method of a stand-in when it has a modulus."""
    if len(args) + len(kwargs) < 3:
        return pow(*args, **kwargs)
    if not kwargs and all(map(is_number, args)):
        return calculate(trace, pow, args)
    return trace.effect("pow with a modulus", pow, args, kwargs, keeps=False)


def _callable(trace: BaseTrace, value: Any, /) -> bool:
    return callable(_look_alike(value))


def _converting(kind: type) -> Callable[..., Any]:
    def convert(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(args[0]) is WrapperProxy and not kwargs:
            return trace.apply(kind, args)
        if len(args) == 1 and type(args[0]) is Number and not kwargs:
            return calculate(trace, kind, args)
        is_item = len(args) == 1 and type(args[0]) is Tracer and trace.phase is PLANNING and not args[0].ndim
        if is_item and not kwargs and (kind is float or trace.flow or trace.is_data(args[0])):
            return trace.apply(kind, args)
        return kind(*args, **kwargs)

    return convert


def _converting_in_flow(kind: type) -> Callable[..., Any]:
    def convert(trace: BaseTrace, *args: Any, **kwargs: Any) -> Any:
        is_traced = trace.flow and not kwargs and not {Tracer, Number}.isdisjoint(map(type, args))
        return trace.apply(kind, args) if is_traced else kind(*args, **kwargs)

    return convert


class QuietErrors(Facade):
    """An `np.errstate` that asks for no more than warnings, which compiled code does not give."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._owner, self.settings = None, settings
        self.state = np.errstate(**settings)

    def _of(self, real: None) -> np.errstate:
        return self.state

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.errstate

    def __enter__(self) -> None:
        self.state.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.state.__exit__(*exception)

    def __call__(self, function: Any) -> Any:
        return self.state(function)


def _errstate(trace: BaseTrace, /, **settings: Any) -> Any:
    if all(type(setting) is str and setting in ("ignore", "warn") for setting in settings.values()):
        return QuietErrors(settings)
    trace.go_eager("np.errstate asks for more than warnings")
    return np.errstate(**{name: trace.outbound.unwrap(setting) for name, setting in settings.items()})


def _ndindex(trace: BaseTrace, *shape: Any) -> Any:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    if all(issubclass(real_type(extent), int | np.integer) for extent in extents):
        return np.ndindex(tuple(map(operator.index, extents)))
    trace.go_eager("np.ndindex of something other than integers")
    return np.ndindex(*trace.outbound.unwrap(shape))


def _ndenumerate(trace: BaseTrace, /, *args: Any, **kwargs: Any) -> Any:
    trace.consider_flow("a loop over an iterator")  # which finds its items by position
    return trace.effect("a call of ndenumerate", np.ndenumerate, args, kwargs)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    isinstance: _isinstance,
    hasattr: _hasattr,
    callable: _callable,
    len: _len,
    pow: _pow,
    min: _extreme(min),
    max: _extreme(max),
}
CONSTRUCTORS: dict[Any, Callable[..., Any]] = {
    float: _converting(float), int: _converting(int), np.errstate: _errstate,
    np.ndindex: _ndindex, np.ndenumerate: _ndenumerate,
    bool: _converting_in_flow(bool), complex: _converting_in_flow(complex),
    **iterables.CONSTRUCTORS, **containers.CONSTRUCTORS,
}  # fmt: skip
