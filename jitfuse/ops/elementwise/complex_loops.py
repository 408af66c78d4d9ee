"""Complex ufuncs, composed from real parts. Those that are not here are host steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import elementwise, from_parts, parts
from jitfuse.ops.elementwise.real_loops import loop


def _on_parts(name: str, formula: Callable[..., Any]) -> None:
    """Define a complex ufunc by a formula that takes each operand as two parts, and gives two parts or a real."""

    def composed(*operands: Array) -> Array:
        result = formula(*(part for z in operands for part in parts(z)))
        return from_parts(*result) if isinstance(result, tuple) else result

    loop(name, "c")(composed)


with np.errstate(all="ignore"):  # this depends on the processor, and on how NumPy was built
    _FUSES_PRODUCTS = not np.isnan(np.multiply(*np.full((2, 16), 1e200 + 1e200j))).any()
    _SCALES_EXP = bool(np.isfinite(np.exp(710 + 1.5j).real))  # and this on the C library: that of Windows does not


def _multiply(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """Multiply as NumPy does. Its fused multiply-add on arrays gives an infinity where two products would give NaN."""
    if _FUSES_PRODUCTS and (a.ndim or c.ndim):
        return elementwise("fma", a, c, -(b * d)), elementwise("fma", a, d, b * c)
    return a * c - b * d, a * d + b * c


def _divide(a: Array, b: Array, c: Array, d: Array) -> tuple[Array, Array]:
    """Divide by Smith's method: scaling by the divisor's larger part keeps its square from overflowing."""
    wide, by_zero = abs(c) >= abs(d), (c == 0) & (d == 0)
    large, small = xp.where(wide, c, d), xp.where(wide, d, c)
    ratio = small / large
    scale = xp.where(by_zero, np.inf, 1 / (large + small * ratio))
    real = xp.where(wide, a + b * ratio, a * ratio + b)
    imag = xp.where(wide, b - a * ratio, b * ratio - a)
    return xp.where(by_zero, a, real) * scale, xp.where(by_zero, b, imag) * scale


def _reciprocal(c: Array, d: Array) -> tuple[Array, Array]:
    wide = abs(c) >= abs(d)
    large, small = xp.where(wide, c, d), xp.where(wide, d, c)
    ratio = small / large
    size = large + small * ratio
    return xp.where(wide, 1, ratio) / size, -xp.where(wide, ratio, 1) / size


def _exp(a: Array, b: Array) -> tuple[Array, Array]:
    huge = a > math.floor(math.log(np.finfo(a.dtype).max))  # exp(a) overflows, though a part of the result may not
    first = xp.exp(xp.where(huge, a * 0.5, a) if _SCALES_EXP else a)
    second = xp.where(huge, first, 1) if _SCALES_EXP else 1
    real, imag = xp.cos(b) * first * second, xp.sin(b) * first * second
    no_angle = xp.isinf(a) & ~xp.isfinite(b)
    imag = xp.where(no_angle & (a < 0), xp.copysign(0, b), imag)
    is_real = b == 0 if _SCALES_EXP else (b == 0) & ~xp.isfinite(a)
    return xp.where(no_angle, first, real), xp.where(is_real, b, imag)


for _name, _formula in {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": _reciprocal,
    "exp": _exp,
    "positive": lambda a, b: (a, b),
    "negative": lambda a, b: (-a, -b),
    "conjugate": lambda a, b: (a, -b),
    "rint": lambda a, b: (xp.rint(a), xp.rint(b)),
    "absolute": lambda a, b: xp.hypot(a, b),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda a, b: xp.isnan(a) | xp.isnan(b),
    "isinf": lambda a, b: xp.isinf(a) | xp.isinf(b),
    "isfinite": lambda a, b: xp.isfinite(a) & xp.isfinite(b),
}.items():
    _on_parts(_name, _formula)  # type: ignore[arg-type]
