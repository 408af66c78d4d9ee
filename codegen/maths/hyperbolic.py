"""Hyperbolic functions and their inverses."""

import math

from jitfuse.codegen.builder import Vec, fma, intrinsic, where
from jitfuse.codegen.maths.common import (
    at_most,
    by_width,
    format_of,
    odd_polynomial,
    polynomial,
    power_of_two,
    raw,
    with_sign,
)
from jitfuse.codegen.maths.exponential import LN2, LOG2E, near_overflow, reduce
from jitfuse.codegen.maths.logarithm import unsigned_log1p

_HUGE = 2.0**28  # from here on, sqrt(x * x + 1) is x


def tanh(x: Vec) -> Vec:
    """Return tanh(x). With |x| = n log(2) / 2 + r and q = r coth(r), exp(2 |x|) = 2**n (q + r) / (q - r).

    One division thus serves both that fraction and tanh's own, and q needs very few terms.
    """
    form = format_of(x)
    size = at_most(abs(x), by_width(x, 10, 20))
    rounder = form.rounder + form.bias - 1
    rounded = fma(size, 2 * LOG2E, rounder)
    r = fma(rounded - rounder, -LN2 / 2, size)  # tanh flattens faster than the error of this constant grows
    q = polynomial(r * r, (1, *form.tables["coth"]))
    h = (raw(rounded) << form.fraction).bits(x.dtype) - 0.5  # (2**n - 1) / 2
    top = fma(h, q, fma(h, r, r))
    return with_sign(top / (top + (q - r)), x)


def _sum_of_angles(x: Vec, name: str) -> Vec:
    """Return sinh or cosh of |x| = n log(2) + r, from those of the two terms."""
    size = abs(x)
    _, n, r = reduce(size)
    up, down = power_of_two(n - 1), power_of_two(-1 - n)
    same, other = (up - down, up + down) if name == "sinh" else (up + down, up - down)
    z = r * r
    odd, even = odd_polynomial(r, z, "sinh"), z * polynomial(z, "cosh")
    result = same + fma(other, odd, same * even)
    return near_overflow(result, size, by_width(x, 86, 707), lambda: (odd + even + 1, n - 1))


def sinh(x: Vec) -> Vec:
    return with_sign(_sum_of_angles(x, "sinh"), x)


def cosh(x: Vec) -> Vec:
    return _sum_of_angles(x, "cosh")


def _log1p_or_doubled(usual: Vec, x: Vec) -> Vec:
    """Return log1p(usual), or log(2 x) where `x` is so large that its square might overflow."""
    huge = x > _HUGE
    return unsigned_log1p(where(huge, x - 1, usual)) + where(huge, LN2, x.like(0))


def arcsinh(x: Vec) -> Vec:
    size = abs(x)
    ratio = size / (intrinsic("sqrt", fma(x, x, 1)) + 1)
    return with_sign(_log1p_or_doubled(fma(size, ratio, size), size), x)


def arccosh(x: Vec) -> Vec:
    excess = where(x < 1, math.nan, x - 1)
    return _log1p_or_doubled(excess + intrinsic("sqrt", fma(excess, excess, excess + excess)), x)


def arctanh(x: Vec) -> Vec:
    size = abs(x)
    twice = size + size
    # 2 a / (1 - a). For a small a, the rounding of 1 - a is kept out of the leading term.
    small = size < 0.5
    ratio = where(small, twice * size, twice) / (1 - size) + where(small, twice, 0)
    return with_sign(unsigned_log1p(ratio) * 0.5, x)
