"""What traced code holds in place of a Python int or float that is a parameter of the plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse.capture import frames
from jitfuse.capture.tracer import LOOKS, Tracer
from jitfuse.ops.array import define_operators
from jitfuse.ops.registry import Member

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace


class Number:
    """Arithmetic on it is done now, and again with the guards of each later call."""

    __slots__ = ("_real", "_slot", "_trace")

    def __init__(self, trace: Trace, real: float, slot: int) -> None:
        self._trace, self._real, self._slot = trace, real, slot

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __getattr__(self, name: str) -> Any:
        getattr(type(self._real), name)
        return self if name == "real" else getattr(pinned(self), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._trace.apply(ufunc if method == "__call__" else Member(ufunc, method), args, kwargs)

    def __round__(self, *digits: Any) -> Any:
        return calculate(self._trace, round, (self, *digits))


def is_number(value: Any) -> bool:
    return type(value) in (Number, int, float, bool, complex)


def pinned(value: Any) -> Any:
    """The value itself, which the plan then needs to stay the same."""
    if type(value) is not Number:
        return value
    value._trace.pin(value._slot, value._real)
    return value._real


def calculate(trace: Trace, function: Callable[..., Any], args: Sequence[Any], symbolic: bool = True) -> Any:
    """A pure C function of numbers. A comparison is guarded by its outcome, and not by its operands."""
    try:
        result = function(*(arg._real if type(arg) is Number else arg for arg in args))
    except Exception:  # which traced code may catch, and then goes another way for these values alone
        for arg in args:
            pinned(arg)
        raise
    if not trace.still_planning():
        return result
    script = trace.guards
    slots = [arg._slot if type(arg) is Number else script.constant(arg, repr(arg)) for arg in args]
    name = f"{function.__name__}({', '.join(script.names[slot] for slot in slots)})"
    slot = script.read("call", slots, function, name[:200])
    if type(result) is bool:
        script.test("is", [slot], result)
    elif symbolic and type(result) in (int, float):
        script.test("type", [slot], type(result))
        return Number(trace, result, slot)
    else:
        trace.pin(slot, result)
    return result


def _operate(self: Number, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    if all(map(is_number, operands)):
        return calculate(self._trace, pow if len(operands) == 3 else function, operands)
    if any(type(operand) is Tracer or isinstance(operand, np.generic) for operand in operands):
        return self._trace.apply(function, operands)
    if function.__name__ in ("eq", "ne") and any(type(operand) in (str, type(None)) for operand in operands):
        return NotImplemented
    return frames.as_written(function, operands[0])(*map(pinned, operands))


def _operator(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    return lambda *operands: _operate(operands[0], function, operands[:: -1 if reflected else 1])


def _looking(function: Callable[..., Any]) -> Callable[..., Any]:
    if function in (bool, int):
        return lambda self: calculate(self._trace, function, (self,), symbolic=False)
    return lambda self, *args: function(pinned(self), *args)


for _name, _function in LOOKS.items():
    setattr(Number, f"__{_name}__", _looking(_function))
define_operators(Number, _operator, in_place=False)
Number.__name__ = "number"  # as Python's own errors call it
