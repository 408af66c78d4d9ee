"""Exponentials: x = n log(2) + r, a polynomial in r, and n added to the exponent."""

import math
from collections.abc import Callable

from jitfuse.codegen.builder import F32, Vec, fma, where
from jitfuse.codegen.maths.common import (
    at_least,
    beyond,
    by_width,
    format_of,
    patched,
    polynomial,
    power_of_two,
    raw,
    with_sign,
)

LN2 = math.log(2)
LOG2E = 1 / LN2


def reduce(x: Vec) -> tuple[Vec, Vec, Vec]:
    """Split x into n log(2) + r, and return n plus the format's rounder, n, and r."""
    form = format_of(x)
    high, low = form.tables["ln2"]
    rounded = fma(x, LOG2E, form.rounder)
    n = rounded - form.rounder
    return rounded, n, fma(n, -low, fma(n, -high, x))


def shift(value: Vec, rounded: Vec) -> Vec:
    """Return value * 2**n, if that is a normal number. `rounded` is n plus the format's rounder."""
    return (raw(value) + (raw(rounded) << format_of(value).fraction)).bits(value.dtype)


def scale(value: Vec, rounded: Vec, x: Vec, unit: float = LN2, smallest: float = 0.5) -> Vec:
    """Return value * 2**n over the whole range, where n is x / unit rounded and `value` is from `smallest` to 2."""
    form = format_of(x)

    def in_two_steps() -> Vec:
        half = (raw(rounded) >> 1) << form.fraction
        rest = (raw(rounded) << form.fraction) - half + form.encode(1)
        # Lanes far out of range hold rubbish. Zeroing them keeps slow denormals out of the product.
        outside = beyond(x, (form.bias + form.fraction + 2) * unit)
        product = where(outside, 0, (raw(value) + half).bits(x.dtype)) * rest.bits(x.dtype)
        return where(outside, at_least(x, 0) * 2.0**form.bias, product)

    return patched(shift(value, rounded), beyond(x, (form.bias - 1 + math.log2(smallest)) * unit), in_two_steps)


def near_overflow(result: Vec, x: Vec, limit: float, parts: Callable[[], tuple[Vec, Vec]]) -> Vec:
    """Return `result`, or where x is over the limit, value * 2**n for the value near 1 and the n that `parts` gives."""

    def in_two_steps() -> Vec:
        value, n = parts()
        top = format_of(x).bias + 2
        return where(x > limit, where(n < top, value * power_of_two(n - 2) * 4, math.inf), result)

    return patched(result, x > limit, in_two_steps)


def expm1_reduced(r: Vec) -> Vec:
    return fma(r * r, polynomial(r, "expm1"), r)


def exp(x: Vec) -> Vec:
    rounded, _, r = reduce(x)
    return scale(polynomial(r, (1, *format_of(x).tables["exp"])), rounded, x)


def closer_exp(x: Vec) -> Vec:
    """Return exp(x) for functions that add errors of their own: in float32, one more term halves that of `exp`."""
    if x.dtype != F32:
        return exp(x)
    rounded, _, r = reduce(x)
    return scale(expm1_reduced(r) + 1, rounded, x)


def exp2_parts(x: Vec, table: tuple[float, ...] = ()) -> tuple[Vec, Vec]:
    """Return the arguments of `shift` that give 2**x."""
    form = format_of(x)
    rounded = x + form.rounder
    return polynomial(x - (rounded - form.rounder), (1, *(table or form.tables["exp2"]))), rounded


def exp2(x: Vec) -> Vec:
    return scale(*exp2_parts(x), x, unit=1)


def expm1(x: Vec) -> Vec:
    _, n, r = reduce(at_least(x, -40))
    power, growth = power_of_two(n), expm1_reduced(r)
    result = with_sign(fma(power, growth, power - 1), x)
    return near_overflow(result, x, by_width(x, 88, 709), lambda: (growth + 1, n))


def expit(x: Vec) -> Vec:
    small = closer_exp(-abs(x))
    return where(x < 0, small, 1) / (small + 1)
