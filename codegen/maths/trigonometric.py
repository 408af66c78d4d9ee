"""Circular functions and their inverses."""

import math

from jitfuse.codegen.builder import F32, F64, Vec, fma, intrinsic, where
from jitfuse.codegen.maths.coefficients import DOUBLE
from jitfuse.codegen.maths.common import (
    at_least,
    at_most,
    flip,
    format_of,
    is_negative,
    odd_polynomial,
    polynomial,
    raw,
    sign_bit,
    with_sign,
)
from jitfuse.codegen.maths.far_angles import TURNS, reduce_far


def _remainder(x: Vec, n: Vec, turn: float = 1) -> Vec:
    """Return x - n turn pi. With FMA, three parts of pi keep its relative accuracy next to every multiple.

    Without, it takes float64 and four parts, which are so short that their products with n are exact.
    """
    parts, dtype = format_of(x).tables["pi"], x.dtype
    if not x.fn.cpu.has_fma:
        parts, x, n = DOUBLE["short_pi"][: 3 if dtype == F32 else 4], x.to(F64), n.to(F64)
    for part in parts:
        x = fma(n, -turn * part, x)
    return x.to(dtype)


def _reduced(function: str, x: Vec) -> tuple[Vec, Vec]:
    """Split x, or for a cosine |x| + pi / 2, into r + n turn pi. Return r, and n plus the format's rounder."""
    rounder, turn = format_of(x).rounder, TURNS[function]
    if function == "cos":
        x = abs(x)
        rounded = fma(x, 1 / math.pi, 0.5) + rounder
        r = _remainder(x, rounded - rounder - 0.5)
    else:
        rounded = fma(x, 1 / (turn * math.pi), rounder)
        r = _remainder(x, rounded - rounder, turn)
    return reduce_far(function, x, r, rounded)


def _parity(rounded: Vec) -> Vec:
    """Return the lowest bit of a rounded integer, as a sign bit."""
    return raw(rounded) << (8 * rounded.dtype.itemsize - 1)


def _sine(r: Vec, rounded: Vec) -> Vec:
    """Return (-1)**n sin(r) for |r| up to pi / 2: one polynomial, where quarter turns would need two."""
    return flip(at_most(odd_polynomial(abs(r), r * r, "sin"), 1), sign_bit(r) ^ _parity(rounded))


def sin(x: Vec) -> Vec:
    return _sine(*_reduced("sin", x))


def cos(x: Vec) -> Vec:
    return _sine(*_reduced("cos", x))


def tan(x: Vec) -> Vec:
    form, (r, rounded) = format_of(x), _reduced("tan", x)
    q = polynomial(r * r, (1, *form.tables["cot"]))  # r cot(r)
    odd = _parity(rounded).bits(form.signed) < 0
    return where(odd, -q, r) / where(odd, r, q)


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
    rise, run = x.fn.variable(abs(y)), x.fn.variable(abs(x))
    total = rise.value + run.value
    with x.fn.when((is_huge := total.eq(math.inf)).any(), rare=True):
        # Beside an infinity, which stands for 1, any number is 0.
        scale = where(at_least(rise.value, run.value).eq(math.inf), 0, where(is_huge, 0.25, x.like(1)))
        for side in rise, run:
            side.set(where(is_huge, where(side.value.eq(math.inf), 1, side.value * scale), side.value))
    angle = _first_quadrant(rise.value, where(total.eq(0), 1, run.value))
    return with_sign(where(is_negative(x), math.pi - angle, angle), y)
