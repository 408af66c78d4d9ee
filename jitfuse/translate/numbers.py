"""Python's own arithmetic, and numbers as Python converts them."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, F64, I64, U64, Vec, intrinsic, where
from jitfuse.translate import values
from jitfuse.translate.choices import for_each_type
from jitfuse.translate.flow import Flow
from jitfuse.translate.formulas import Operand, compute, formula
from jitfuse.translate.values import Number, Value, python_bool, python_float, python_int

EXACT_INTS = 2**53
COMPARISONS: dict[Any, Callable[[Vec, Vec], Vec]] = {
    operator.eq: Vec.eq, operator.ne: Vec.ne,
    **{compare: compare for compare in (operator.lt, operator.le, operator.gt, operator.ge)},
}  # fmt: skip
_BITWISE = (operator.and_, operator.or_, operator.xor)
_CHECKED = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
_FLOORED = {operator.floordiv: np.floor_divide, operator.mod: np.remainder}
_LEAST_INT = -(2**63)


def _require(number: Value, dtype_kinds: str, what: str) -> None:
    if not isinstance(number, Number) or number.dtype.kind not in dtype_kinds:
        raise Unsupported(f"{values.describe(number)} as {what}")


def integer(flow: Flow, value: Value, dtype_kinds: str = "iu") -> Vec:
    """As an index or a size."""

    def convert(number: Number) -> Number:
        _require(number, dtype_kinds, "an integer")
        if number.dtype == U64:
            flow.back_out_if(number.parts[0].to(I64) < 0)
        return python_int(number.parts[0].to(I64))

    return for_each_type(flow, convert, value).parts[0]


def real(flow: Flow, value: Value) -> Vec:
    """As `float(value)`."""

    def convert(number: Number) -> Number:
        _require(number, "biuf", "a real number")
        literal = number.literal
        return python_float(compute(flow, "cast", F64, *number.parts) if literal is None else flow.const(literal, F64))

    return for_each_type(flow, convert, value).parts[0]


def truncated(flow: Flow, x: Vec) -> Vec:
    flow.back_out_if(~(abs(x) < 2.0**63))
    return x.to(I64)


def is_true(number: Number) -> Vec:
    first, *imaginary = (part.to(BOOL) for part in number.parts)
    if number.literal is not None:
        return first.fn.const(bool(number.literal), BOOL)
    return first | imaginary[0] if imaginary else first


def by_c(flow: Flow, name: str, *args: Vec) -> Vec:
    """The C library's function, which Python calls too. It may raise for a result that is not finite."""
    result = flow.call_libm(name, *args)
    flow.back_out_if(~(abs(result) < np.inf) & ~(args[0].isnan() | args[-1].isnan()))
    return result


def _checked(flow: Flow, function: Any, a: Vec, b: Vec) -> Vec:
    name = f"@llvm.{_CHECKED[function]}.with.overflow.i64"
    flow.module.declarations.add(f"declare {{i64, i1}} {name}(i64, i64)")
    pair = flow.emit(f"call {{i64, i1}} {name}({a}, {b})")
    flow.back_out_if(flow.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL, 1))
    return flow.value(f"extractvalue {{i64, i1}} {pair}, 0", I64, 1)


def _int_power(flow: Flow, a: Vec, n: Vec) -> Value:
    if n.constant == 2:
        return python_int(_checked(flow, operator.mul, a, a))
    estimate = by_c(flow, "pow", a.to(F64), n.to(F64))
    flow.back_out_if((abs(estimate) >= 2.0**62) | (abs(n) > EXACT_INTS))
    exact = python_int(compute(flow, "power", I64, a, n))
    if n.constant is None:
        return values.choose(n < 0, python_float(estimate), exact)
    return python_float(estimate) if n.constant < 0 else exact


def _on_ints(flow: Flow, function: Any, a: Vec, b: Vec) -> Value:
    if function in _CHECKED:
        return python_int(_checked(flow, function, a, b))
    if function in _BITWISE:
        return python_int(function(a, b))
    if function in _FLOORED:
        flow.back_out_if(b.eq(0) | (a.eq(_LEAST_INT) & b.eq(-1)))
        return python_int(compute(flow, _FLOORED[function].__name__, I64, a, b))
    if function is operator.truediv:
        flow.back_out_if(b.eq(0) | (abs(a).bits(U64) > EXACT_INTS) | (abs(b).bits(U64) > EXACT_INTS))
        return python_float(a.to(F64) / b.to(F64))
    if function is operator.pow:
        return _int_power(flow, a, b)
    if function not in (operator.lshift, operator.rshift):
        raise Unsupported(f"{function.__name__} of ints")
    flow.back_out_if(b < 0)
    if function is operator.rshift:
        return python_int(compute(flow, "right_shift", I64, a, b))
    shifted = compute(flow, "left_shift", I64, a, b)
    flow.back_out_if(compute(flow, "right_shift", I64, shifted, b).ne(a))
    return python_int(shifted)


def _on_floats(flow: Flow, function: Any, a: Vec, b: Vec) -> Vec:
    if function in _CHECKED:
        return function(a, b)
    if function is operator.pow and b.constant == 2:
        flow.back_out_if((a * a).eq(np.inf))
        return a * a
    if function is operator.pow:
        return by_c(flow, "pow", a, b)
    if function is not operator.truediv and function not in _FLOORED:
        raise Unsupported(f"{function.__name__} of floats")
    flow.back_out_if(b.eq(0))
    if function is operator.truediv:
        return a / b
    return formula(_FLOORED[function], Operand(np.float64), Operand(np.float64)).emit(flow, [(a,), (b,)])[0]


def _on_complex(flow: Flow, function: Any, x: Number, y: Number) -> Number:
    if function is operator.pow and y.literal == 2 and x.type is complex:
        square = _on_complex(flow, operator.mul, x, x)
        return _on_complex(flow, operator.mul, values.constant(flow, 1 + 0j), square)  # as Python's loop starts
    (a, b), (c, d) = (z.parts if z.type is complex else (real(flow, z), flow.const(0, F64)) for z in (x, y))
    if function in (operator.eq, operator.ne):
        return python_bool((a.eq(c) & b.eq(d)) ^ (function is operator.ne))
    is_mixed = sys.version_info >= (3, 14) and x.type is not y.type  # then a real number has no imaginary zero
    if function is operator.mul and is_mixed:
        parts = a * c, b * c if x.type is complex else a * d
    elif function is operator.mul:
        parts = a * c - b * d, a * d + b * c
    elif function in _CHECKED and is_mixed:
        parts = function(a, c), b if x.type is complex else d if function is operator.add else -d
    elif function in _CHECKED:
        parts = function(a, c), function(b, d)
    elif function is operator.truediv:
        flow.back_out_if(c.eq(0) & d.eq(0))
        wide = Operand(np.complex128)
        parts = formula(np.divide, wide, wide).emit(flow, [(a, b), (c, d)])  # type: ignore[assignment]
    else:
        raise Unsupported(f"{function.__name__} of complex numbers")
    if function in (operator.mul, operator.truediv):  # versions differ, and a power raises
        flow.back_out_if(~(abs(parts[0]) + abs(parts[1]) < np.inf))
    return Number(complex, parts)


def _unary(flow: Flow, function: Any, x: Number) -> Number:
    if x.type is complex and function is operator.abs:
        return python_float(by_c(flow, "hypot", *x.parts))
    if function is operator.invert and x.type is not int:
        raise Unsupported(f"~ of {values.describe(x)}")
    if x.type in (float, complex):
        return x if function is operator.pos else Number(x.type, tuple(map(function, x.parts)))
    a = x.parts[0].to(I64)
    if function in (operator.neg, operator.abs):
        flow.back_out_if(a.eq(_LEAST_INT))
    return python_int(a if function is operator.pos else function(a))


def _folded(flow: Flow, function: Any, literals: list[Any]) -> Number:
    try:
        return values.constant(flow, function(*literals))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise Unsupported(f"arithmetic that raises {type(error).__name__}") from None


def operate(flow: Flow, function: Any, *operands: Number) -> Value:
    """A function of the `operator` module."""
    literals, types = [x.literal for x in operands], {x.type for x in operands}
    is_quick = function not in (operator.pow, operator.lshift) or literals[-1] in range(-64, 64)
    if None not in literals and is_quick and function is not operator.invert:
        return _folded(flow, function, literals)
    if len(operands) == 1:
        return _unary(flow, function, *operands)
    if complex in types:
        return _on_complex(flow, function, *operands)
    if types == {bool} and function in _BITWISE:
        return python_bool(function(*(x.parts[0] for x in operands)))
    a, b = (real(flow, x) if float in types else x.parts[0].to(I64) for x in operands)
    if function not in COMPARISONS:
        return python_float(_on_floats(flow, function, a, b)) if float in types else _on_ints(flow, function, a, b)
    if types == {int, float}:  # which Python compares exactly
        flow.back_out_if(a.eq(b) & (abs(a) >= float(EXACT_INTS)))
    return python_bool(COMPARISONS[function](a, b))


def turn_count(flow: Flow, start: Vec, stop: Vec, step: Vec) -> Vec:
    """`len(range(start, stop, step))`."""
    if step.constant in (1, -1):
        return intrinsic(
            "smax", _checked(flow, operator.sub, *((stop, start) if step.constant > 0 else (start, stop))), 0
        )
    flow.back_out_if(step.eq(0) | step.eq(_LEAST_INT))
    span = _checked(flow, operator.sub, where(step > 0, stop, start), where(step > 0, start, stop))
    return where(span > 0, (span - 1) / abs(step) + 1, 0)
