"""The `math` module, by the C library as in Python, and NumPy's elementwise functions."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import Vec, intrinsic
from jitfuse.ops.ufuncs import UFUNCS
from jitfuse.translate import elementwise, kinds, numbers, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.library.builtins import whole
from jitfuse.translate.library.registry import translates
from jitfuse.translate.values import NONE, Number, Value, python_bool, python_float

_OF_ONE = "exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt erf erfc"
_BY_C = dict.fromkeys(_OF_ONE.split(), 1) | dict.fromkeys(["atan2", "hypot", "pow", "fmod"], 2)
_TESTS = {
    math.isnan: Vec.isnan, math.isinf: lambda x: abs(x).eq(np.inf), math.isfinite: lambda x: abs(x) < np.inf,
}  # fmt: skip
_EXACT = {
    math.fabs: abs, math.degrees: lambda x: x * (180 / math.pi), math.radians: lambda x: x * (math.pi / 180),
}  # fmt: skip


def _real(flow: Flow, x: Value) -> Vec:
    worth.save(flow, worth.AN_INDEX)
    return numbers.real(flow, x)


def _by_c(name: str, flow: Flow, /, *args: Value) -> Number:
    if len(args) != _BY_C[name]:
        raise Unsupported(f"math.{name} of {len(args)} numbers")
    return python_float(numbers.by_c(flow, name, *(_real(flow, x) for x in args)))


@translates(math.sqrt)
def _sqrt(flow: Flow, x: Value, /) -> Number:
    flow.back_out_if((real := _real(flow, x)) < 0)
    return python_float(intrinsic("sqrt", real))


@translates(math.log)
def _log(flow: Flow, x: Value, base: Value = None, /) -> Number:
    result = numbers.by_c(flow, "log", _real(flow, x))
    if base is not None:
        flow.back_out_if((divisor := numbers.by_c(flow, "log", _real(flow, base))).eq(0))
        result /= divisor
    return python_float(result)


@translates(math.copysign)
def _copysign(flow: Flow, x: Value, y: Value, /) -> Number:
    return python_float(intrinsic("copysign", _real(flow, x), _real(flow, y)))


def _rounded(rounding: str, flow: Flow, x: Value, /) -> Number:
    result = whole(flow, x, rounding)
    flow.back_out_if(abs(result.parts[0]) > numbers.EXACT_INTS)  # a NumPy integer goes by way of a float
    return result


def _simple(function: Any, wrap: Any, flow: Flow, x: Value, /) -> Number:
    return wrap(function(_real(flow, x)))


for _name in _BY_C:
    translates(getattr(math, _name))(partial(_by_c, _name))
for _name in ("floor", "ceil"):
    translates(getattr(math, _name))(partial(_rounded, _name))
for _table, _wrap in ((_TESTS, python_bool), (_EXACT, python_float)):
    for _function, _definition in _table.items():
        translates(_function)(partial(_simple, _definition, _wrap))


def _ufunc(ufunc: np.ufunc, flow: Flow, /, *args: Value) -> Value:
    if len(args) != ufunc.nin:
        raise Unsupported(f"{ufunc.__name__} with out=")
    return elementwise.apply(flow, ufunc, *args)


def _scalar(cls: type, flow: Flow, x: Value, /) -> Value:
    if not values.is_number(x):
        raise Unsupported(f"{cls.__name__} of {values.describe(x)}")
    return elementwise.apply(flow, cls, x)


for _function in UFUNCS:
    translates(_function)(partial(_ufunc, _function))
for _dtype in kinds.DTYPES.values():
    translates(_dtype.type)(partial(_scalar, _dtype.type))


@translates(np.clip)
def _clip(flow: Flow, a: Value, a_min: Value, a_max: Value) -> Value:
    worth.save(flow, 2 * worth.AN_ARRAY_OPERATION)
    return elementwise.apply(flow, np.clip, a, a_min, a_max)


@translates("clip")
def _clip_method(flow: Flow, a: Value, /, min: Value = NONE, max: Value = NONE) -> Value:
    return _clip(flow, a, min, max)


@translates(np.round, np.around)
def _round(flow: Flow, a: Value, decimals: Value = None) -> Value:
    if values.is_array(a) and a.dtype.kind != "f":  # which may give the array itself
        raise Unsupported(f"round of an array of {a.dtype}")
    return elementwise.apply(flow, np.round, a, decimals or values.constant(flow, 0))
