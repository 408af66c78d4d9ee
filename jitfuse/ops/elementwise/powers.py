"""Powers. A constant exponent becomes products and roots wherever those stay within 4 ulp."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import check_range, constant, elementwise, from_parts, parts
from jitfuse.ops.core.program import current
from jitfuse.ops.elementwise.real_loops import loop


def known(x: Array) -> Any:
    """Return the value of an array of one item, if it is the same in every call, or else None."""
    if x.size == 1 and current().is_constant(node := x.node):
        return current().peek(node).flat[0]
    return None


def _by_squaring(x: Array, n: int) -> Array:
    if n < 2:
        return x if n else constant(1, x.dtype)
    root = _by_squaring(x, n // 2)
    return root * root * x if n % 2 else root * root


@loop("power", "iu")
def _integer_power(x: Array, exponent: Array) -> Array:
    if x.size and exponent.dtype.kind == "i":
        message = "Integers to negative integer powers are not allowed."
        check_range(exponent, 0, np.iinfo(exponent.dtype).max, ValueError, message)
    n = known(exponent)
    return elementwise("power", x, exponent) if n is None else _by_squaring(x, int(n))


@loop("power float_power", "f")
def _float_power(x: Array, exponent: Array) -> Array:
    n = known(exponent)
    if n in (0, 1, 2, 3, 4):
        return _by_squaring(x, int(n))
    if n in (-1, -2, -3):  # the inverse comes first, so that nothing overflows on the way to a denormal
        inverse = 1 / x
        return inverse * inverse / x if n == -3 else _by_squaring(inverse, -int(n))
    # Unlike sqrt, pow takes -0.0 for 0.0, which adding zero does too, and -inf for inf.
    if n == -1.5:
        inverse = 1 / (x + 0)
        return inverse * xp.sqrt(inverse)
    if n in (-0.5, 0.5, 1.5, 2.5):
        x = xp.where(x == -np.inf, np.inf, x + 0)
        root = xp.sqrt(x)
        return 1 / root if n < 0 else root if n < 1 else _by_squaring(x, int(n)) * root
    return elementwise("power", x, exponent)


def power_or_root(x: Array, exponent: Array) -> Array:
    """Return the power as NumPy's loops do that take a square root for an exponent of one half."""
    n = known(exponent)
    if n is None:
        return xp.where(exponent == 0.5, xp.sqrt(x), _float_power(x, exponent))
    return xp.sqrt(x) if n == 0.5 else _float_power(x, exponent)


def complex_square_or_cube(z: Array, exponent: Array) -> Array:
    """Return a power as NumPy's loop does, by plain products, and with no sign on the parts of a zero."""
    a, b = parts(z)
    real, imag = a * a - b * b, a * b + b * a
    if known(exponent) == 3:
        real, imag = a * real - b * imag, a * imag + b * real
    is_zero = (a == 0) & (b == 0)
    return from_parts(xp.where(is_zero, 0, real), xp.where(is_zero, 0, imag))
