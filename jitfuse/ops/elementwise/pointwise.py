"""Functions that work item by item, but are not ufuncs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.base.floats import real_dtype
from jitfuse.codegen.records import record
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, Operand, Raw, Weak, result_order
from jitfuse.ops.core.convert import as_dtype, asarray, is_number, result_type
from jitfuse.ops.core.numeric import by_numpy, delivered, fresh, is_inexact, stand_in, xp
from jitfuse.ops.core.primitives import cast, constant, filled, from_parts, parts
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.scalars import python_numbers


def _standard(x: Array, name: str) -> None:
    if x.dtype.kind == "V":
        raise Unsupported(f"{name} of {x.dtype}")


def _by_part(function: Callable[[Array], Array], x: Array) -> Array:
    return from_parts(*map(function, parts(x))) if x.dtype.kind == "c" else function(x)


@implements(np.round, np.around, Method("round"))
def rounded(a: Array, decimals: int = 0, out: Raw = None) -> Array:
    _standard(a, "rounding")
    sample = stand_in(a)
    answer, decimals = np.round(sample, decimals), operator.index(decimals)
    if abs(decimals) > 22:
        raise Unsupported("rounding to a power of ten that a float does not hold exactly")
    scale, order = 10.0 ** abs(decimals), a.order_for("K" if a.dtype.kind == "c" else "A")
    if a.dtype.kind in "iu" and decimals >= 0:
        if answer is sample:  # before NumPy 2.4
            return delivered(a, out)
        result, order = a, a.order_for("K")
    elif decimals == 0:
        result = xp.rint(a)
        order = result.order_for("K")
    else:
        result = _by_part(lambda x: xp.rint(x * scale) / scale if decimals > 0 else xp.rint(x / scale) * scale, a)
    return delivered(fresh(cast(result, answer.dtype), order, isinstance(answer, np.generic)), out)


@implements(round)
def _builtin_round(number: Operand, ndigits: int | None = None) -> Array:
    if ndigits is None:
        return python_numbers.whole("rint", number)
    if type(number) is Weak and number.type is float and current().control and 0 <= ndigits <= 22:
        return python_numbers.rounded_to_digits(number, ndigits)
    if type(number) is not Array or not number.is_scalar or number.dtype.kind not in "iuf":
        raise Unsupported("round() to some digits of anything but a real NumPy scalar")
    return rounded(number, ndigits)


@implements(np.fix)
def fix(x: Array, out: Raw = None) -> Array:
    if np.fix(stand_in(x)).dtype != np.trunc(stand_in(x)).dtype:
        raise Unsupported(f"np.fix of {x.dtype}")
    return xp.trunc(x, out=out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Raw, copy: bool = True, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Array:
    array = asarray(x)
    _standard(array, "np.nan_to_num")
    if not copy and (array is not x or array.is_scalar):
        raise Unsupported("np.nan_to_num with copy=False on something other than an array")
    if any(type(value) is Array and value.ndim for value in (nan, posinf, neginf)):
        raise Unsupported("np.nan_to_num with an array as a replacement")

    def cleaned(part: Array) -> Array:
        largest = part.dtype.type(np.finfo(part.dtype).max)
        if posinf is None and neginf is None:
            finite = xp.clip(part, -largest, largest)
        else:
            finite = xp.where(part == np.inf, largest if posinf is None else as_dtype(posinf, part.dtype), part)
            finite = xp.where(part == -np.inf, -largest if neginf is None else as_dtype(neginf, part.dtype), finite)
        return xp.where(part != part, as_dtype(nan, part.dtype), finite)

    result = _by_part(cleaned, array) if is_inexact(array) else array
    if not copy and result is not array:
        array.assign(result)
    return array if array.ndim and not copy else fresh(result, array.order_for("K"))


def _is_infinity(sign: int, /, x: Array, out: Raw = None) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("a complex infinity has no sign")
    return xp.equal(x, sign * np.inf, out=out)


implements(np.isposinf)(partial(_is_infinity, 1))
implements(np.isneginf)(partial(_is_infinity, -1))


@implements(np.isreal)
def isreal(x: Array) -> Array:
    return parts(x)[1] == 0 if x.dtype.kind == "c" else by_numpy(np.isreal, x)


@implements(np.iscomplex)
def iscomplex(x: Array) -> Array:
    return parts(x)[1] != 0 if x.dtype.kind == "c" else fresh(filled(x.shape, constant(False)))


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    radians = xp.arctan2(*parts(z)[::-1]) if z.dtype.kind == "c" else xp.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians


@implements(np.sinc)
def sinc(x: Array) -> Array:
    if x.dtype.kind in "cV":
        return by_numpy(np.sinc, x)
    turn = np.pi * x
    sine = xp.sin(turn)
    with fp_errors.unwatched():
        return fresh(xp.where(turn == 0, 1, sine / turn), turn.order_for("K"))


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    if not p.ndim or not 0 < len(p) <= 64:
        return by_numpy(np.polyval, p, x)
    value = constant(0, x.dtype)
    for coefficient in p:
        value = value * x + coefficient
    return value


@implements(np.isclose)
def isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    if any(type(t) not in (int, float) or not np.isfinite(t) for t in (rtol, atol)) or (is_number(a) and is_number(b)):
        raise Unsupported("np.isclose of Python numbers alone, or with tolerances that are not finite Python numbers")
    if is_number(b):  # the tolerance is then a Python float too, and takes the dtype of the distance
        wide = asarray(b, complex if type(b) is complex else float)
        b = cast(wide, result_type(a, wide.dtype.type(1).item()))
        _standard(a, "np.isclose")
        tolerance, finite = cast(atol + rtol * abs(wide), real_dtype(b.dtype)), xp.isfinite(wide)
    else:
        _standard(b, "np.isclose")
        b = cast(b, result_type(b, 1.0))
        tolerance, finite = atol + rtol * abs(b), xp.isfinite(b)
    close = (abs(a - b) <= tolerance) & finite | (a == b)
    close = close | xp.isnan(asarray(a)) & xp.isnan(b) if equal_nan else close
    return fresh(close, result_order(close.ndim, [x for x in (a, b) if type(x) is Array]))


@record
class Truth:
    """Stands for `np.bool(function(...))`, where the function gives a Python bool, which no array can stand for.

    `bool()` of this is the function's own result.
    """

    function: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> np.bool:
        return np.bool(self.function(*args, **kwargs))


@implements(Truth(np.allclose))
def allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Array:
    return xp.all(isclose(a, b, rtol, atol, equal_nan))


@implements(Truth(np.array_equal))
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    if a1.shape != a2.shape:
        return asarray(np.False_)
    return xp.all((a1 == a2) | xp.isnan(a1) & xp.isnan(a2) if equal_nan else a1 == a2)


@implements(Truth(np.array_equiv))
def array_equiv(a1: Array, a2: Array) -> Array:
    try:
        broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return asarray(np.False_)
    return xp.all(a1 == a2)
