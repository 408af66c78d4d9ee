"""Powers and roots. A result that the format can hold exactly comes out exact."""

import math

from jitfuse.codegen.builder import F32, F64, Vec, fma, intrinsic, libm, where
from jitfuse.codegen.maths.coefficients import DOUBLE, SINGLE
from jitfuse.codegen.maths.common import (
    at_least,
    at_most,
    by_width,
    format_of,
    is_negative,
    patched,
    polynomial,
    power_of_two,
    with_sign,
)
from jitfuse.codegen.maths.exponential import LOG2E, exp2_parts, scale, shift
from jitfuse.codegen.maths.logarithm import split

_THIRD = 1 / 3
_THIRD_LOW = 2.0**-54 / 3  # what rounding took from it


def _single_power(size: Vec, y: Vec) -> Vec:
    """Return a float32 power by way of float64, in which short polynomials leave bits to spare."""
    e, m = split(size)
    f = (m - 1).to(F64)
    s = f / (f + 2)
    exponent = y.to(F64) * fma(s, polynomial(s * s, SINGLE["power_log"]), e.to(F64))
    value, rounded = exp2_parts(at_most(at_least(exponent, -200), 200), SINGLE["power_exp"])
    return (value * shift(value.like(1), rounded)).to(F32)


def _half_log(size: Vec) -> tuple[Vec, Vec]:
    """Return log(size) / 2 = e log(2) / 2 + atanh(s) as a sum of two floats, good to 64 bits."""
    e, m = split(size)
    f = m - 1
    s = f / (f + 2)
    z = s * s
    cube = s * z
    cube_low = fma(s, fma(s, s, -z), fma(s, z, -cube))
    series = polynomial(z, DOUBLE["power_log"])
    factor = fma(z, series, _THIRD)
    factor_low = fma(z, series, _THIRD - factor) + _THIRD_LOW
    atanh = fma(cube, factor, s)
    low = fma(cube, factor_low, fma(cube_low, factor, fma(cube, factor, s - atanh)))
    # The division's remainder, over f + 2 and times the slope of atanh, is remainder / (2 + 2 s).
    remainder = fma(-s, f, fma(s, -2, f))
    low = fma(remainder * fma(s, -0.5, 0.5), fma(z, z, z) + 1, low)
    ln2_high, ln2_low = (part / 2 for part in DOUBLE["ln2"])
    high = fma(e, ln2_high, atanh)
    return high, fma(e, ln2_low, fma(e, ln2_high, -high) + atanh + low)


def _double_power(size: Vec, y: Vec) -> Vec:
    log_high, log_low = _half_log(size)
    twice = y + y
    x = twice * log_high
    x_low = fma(twice, log_low, fma(twice, log_high, -x))
    rounder = format_of(x).rounder
    rounded = fma(x, LOG2E, rounder)
    n = rounded - rounder
    high, low = fma(n, -DOUBLE["ln2"][0], x), fma(n, -DOUBLE["ln2"][1], x_low)
    r = high + low
    # Every rounding but the last is carried along, so that an exact power is not missed.
    leading = r + 1
    lost = fma(high - r + low, leading, 1 - leading + r)
    return scale(leading + fma(r * r, polynomial(r, "expm1"), lost), rounded, x)


def power(x: Vec, y: Vec) -> Vec:
    if x.dtype == F64 and not x.fn.cpu.has_fma:
        return libm("pow", x, y)
    size = abs(x)
    result = (_single_power if x.dtype == F32 else _double_power)(size, y)

    def corners() -> Vec:
        magnitude = where(y.eq(0) | size.eq(1), 1, result)  # these made 0 * inf, or met NaN
        whole, half = intrinsic("trunc", y).eq(y), y * 0.5
        signed = where(whole & intrinsic("trunc", half).ne(half), with_sign(magnitude, x), magnitude)
        return where(~whole & (x < 0) & (x > -math.inf), math.nan, signed)

    return patched(result, is_negative(x) | result.isnan(), corners)


def cbrt(x: Vec) -> Vec:
    e, m = split(abs(x))
    rounder = format_of(x).rounder
    rounded = fma(e, _THIRD, rounder)
    left = fma(rounded - rounder, -3, e)  # -1, 0 or 1
    cube = m * power_of_two(left)
    up, down = 2**_THIRD, 2**-_THIRD
    root = polynomial(m, "cbrt") * polynomial(left, (1, (up - down) / 2, (up + down) / 2 - 1))
    for _ in range(1 if x.dtype == F32 else 2):  # Newton's method
        square = root * root
        root = fma(fma(square, root, -cube) / square, -_THIRD, root)
    return where(abs(e) < math.inf, with_sign(shift(root, rounded), x), x)


def hypot(x: Vec, y: Vec) -> Vec:
    def length(a: Vec, b: Vec) -> Vec:
        return intrinsic("sqrt", fma(a, a, b * b))

    large, small = at_least(abs(x), abs(y)), at_most(abs(y), abs(x))  # a NaN survives in one of them
    limit, step = by_width(x, 2.0**50, 2.0**480), by_width(x, 2.0**90, 2.0**600)
    huge, tiny = ~(large < limit) | small.isnan(), large < 1 / limit

    def rescaled() -> Vec:
        before, after = (where(huge, a, where(tiny, 1 / a, x.like(1))) for a in (1 / step, step))
        return where(large.eq(math.inf) | small.eq(math.inf), math.inf, length(large * before, small * before) * after)

    return patched(length(large, small), huge | tiny, rescaled)
