"""Circular functions and their inverses."""

import math

from jitfuse.codegen.builder import Vec, fma, intrinsic, libm, where
from jitfuse.codegen.maths.common import (
    at_least,
    at_most,
    by_width,
    flip,
    format_of,
    is_negative,
    odd_polynomial,
    or_libm,
    polynomial,
    raw,
    sign_bit,
    with_sign,
)


def _remainder(x: Vec, n: Vec, turn: float = 1) -> Vec:
    """Return x - n turn pi. With FMA, three parts of pi keep its relative accuracy next to every multiple."""
    for part in format_of(x).tables["pi"]:
        x = fma(n, -turn * part, x)
    return x


def _too_large(x: Vec) -> Vec:
    return abs(x) > by_width(x, 2.0**17, 2.0**32)


def _parity(rounded: Vec) -> Vec:
    """Return the lowest bit of a rounded integer, as a sign bit."""
    return raw(rounded) << (8 * rounded.dtype.itemsize - 1)


def _sine(r: Vec, rounded: Vec) -> Vec:
    """Return (-1)**n sin(r) for |r| up to pi / 2: one polynomial, where quarter turns would need two."""
    return flip(at_most(odd_polynomial(abs(r), r * r, "sin"), 1), sign_bit(r) ^ _parity(rounded))


def sin(x: Vec) -> Vec:
    if not x.fn.cpu.has_fma:
        return libm("sin", x)
    rounder = format_of(x).rounder
    rounded = fma(x, 1 / math.pi, rounder)
    return or_libm(_sine(_remainder(x, rounded - rounder), rounded), _too_large(x), "sin", x)


def cos(x: Vec) -> Vec:
    if not x.fn.cpu.has_fma:
        return libm("cos", x)
    rounder, size = format_of(x).rounder, abs(x)
    rounded = fma(size, 1 / math.pi, 0.5) + rounder
    return or_libm(_sine(_remainder(size, rounded - rounder - 0.5), rounded), _too_large(x), "cos", x)


def tan(x: Vec) -> Vec:
    if not x.fn.cpu.has_fma:
        return libm("tan", x)
    form = format_of(x)
    rounded = fma(x, 2 / math.pi, form.rounder)
    r = _remainder(x, rounded - form.rounder, 0.5)
    q = polynomial(r * r, (1, *form.tables["cot"]))  # r cot(r)
    odd = _parity(rounded).bits(form.signed) < 0
    return or_libm(where(odd, -q, r) / where(odd, r, q), _too_large(x), "tan", x)


def _arcsin_reduced(size: Vec) -> Vec:
    """Return arcsin(size) up to 1/2, and half of arccos(size) from there on."""
    half_gap = fma(size, -0.5, 0.5)
    return odd_polynomial(at_most(intrinsic("sqrt", half_gap), size), at_most(half_gap, size * size), "arcsin")


def arcsin(x: Vec) -> Vec:
    size = abs(x)
    angle = _arcsin_reduced(size)
    return with_sign(where(size > 0.5, fma(angle, -2, math.pi / 2), angle), x)


def arccos(x: Vec) -> Vec:
    size = abs(x)
    angle = with_sign(_arcsin_reduced(size), x)
    return where(size > 0.5, fma(angle, 2, where(x < 0, math.pi, x.like(0))), math.pi / 2 - angle)


def _first_quadrant(rise: Vec, run: Vec) -> Vec:
    """Return arctan(rise / run), for operands that are not negative or both zero, and whose sum does not overflow."""
    low, high = at_most(rise, run), at_least(run, rise)
    # Near the diagonal, measure from it. The difference is exact there.
    diagonal = low + low > high
    q = (low - where(diagonal, high, 0)) / (high + where(diagonal, low, 0))
    angle = odd_polynomial(q, q * q, "arctan") + where(diagonal, math.pi / 4, q.like(0))
    return where(rise > run, math.pi / 2 - angle, angle)


def arctan(x: Vec) -> Vec:
    return with_sign(_first_quadrant(abs(x), x.like(1)), x)


def arctan2(y: Vec, x: Vec) -> Vec:
    rise, run = abs(y), abs(x)
    total = rise + run
    angle = _first_quadrant(rise, where(total.eq(0), 1, run))
    result = with_sign(where(is_negative(x), math.pi - angle, angle), y)
    return or_libm(result, total.eq(math.inf), "atan2", y, x)
