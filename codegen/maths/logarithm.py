"""Logarithms: x = 2**e m with m near 1, and a polynomial for log(m)."""

import math
from collections.abc import Callable

from jitfuse.codegen.builder import F32, Vec, fma, where
from jitfuse.codegen.maths.common import format_of, patched, polynomial, raw, with_sign
from jitfuse.codegen.maths.exponential import LN2, LOG2E, closer_exp, exp2


def _centred(x: Vec) -> Vec:
    """Return the bits of `x`, moved so that the exponent steps at sqrt(2) and not at 2."""
    form = format_of(x)
    return raw(x) + (form.encode(1) - form.encode(math.sqrt(0.5)))


def _split_normal(x: Vec) -> tuple[Vec, Vec]:
    form = format_of(x)
    centred = _centred(x)
    m = ((centred & ((1 << form.fraction) - 1)) + form.encode(math.sqrt(0.5))).bits(x.dtype)
    # AVX2 cannot convert 64-bit integers, so the exponent becomes the low bits of a float.
    base = 2.0**form.fraction
    return ((centred >> form.fraction) | form.encode(base)).bits(x.dtype) - (base + form.bias), m


def _unusual(x: Vec) -> Vec:
    """Return whether `x` is anything but a positive normal number, by one signed comparison of the rotated range."""
    form = format_of(x)
    step = 1 << form.fraction
    return x.bits(form.signed) + step < 2 * step


def _special_logarithm(x: Vec) -> Vec:
    """Return the logarithm of zero, infinity, NaN or a negative number."""
    return where(x.eq(0), -math.inf, where(x < 0, math.nan, x))


def split(x: Vec) -> tuple[Vec, Vec]:
    """Return e, and m between sqrt(1/2) and sqrt(2). Where log(x) is not finite, e is log(x) and m is in range."""
    fn, form = x.fn, format_of(x)
    e, m = map(fn.variable, _split_normal(x))
    with fn.when(_unusual(x).any(), rare=True):
        denormal = raw(x) < 1 << form.fraction
        # A denormal's bits count its units. Reading them as an integer avoids slow arithmetic on it.
        base = 2.0**form.fraction
        units = (raw(x) | form.encode(base)).bits(x.dtype) - base
        exponent, mantissa = _split_normal(where(denormal, units, x))
        exponent = exponent - where(denormal, form.bias + form.fraction - 1, x.like(0))
        e.set(where((x > 0) & (x < math.inf), exponent, _special_logarithm(x)))
        m.set(mantissa)
    return e.value, m.value


def _log1p_reduced(f: Vec) -> Vec:
    if f.dtype == F32:
        return fma(f * f, polynomial(f, "log"), f)
    # log1p(f) = 2 atanh(s), and 2 s = f - s f, which keeps the error of the division out of the leading term.
    s = f / (f + 2)
    z = s * s
    return fma(s, fma(z, polynomial(z, "log"), -f), f)


def log(x: Vec) -> Vec:
    e, m = split(x)
    return fma(e, LN2, _log1p_reduced(m - 1))


def log2(x: Vec) -> Vec:
    e, m = split(x)
    return fma(_log1p_reduced(m - 1), LOG2E, e)


def log10(x: Vec) -> Vec:
    e, m = split(x)
    high, low = format_of(x).tables["log10_2"]  # two parts make the powers of ten exact
    return fma(e, high, fma(_log1p_reduced(m - 1), math.log10(math.e), e * low))


def _log1p_parts(x: Vec) -> tuple[Vec, Vec]:
    """Return e and log(m) for 1 + x, which must be finite and positive."""
    total = x + 1
    e, m = _split_normal(total)
    twice_inverse = (~_centred(total) & format_of(x).encode(math.inf)).bits(x.dtype)  # 2**(1 - e)
    lost = x - (total - 1)
    return e, _log1p_reduced(fma(lost, twice_inverse * 0.5, m - 1))


def unsigned_log1p(x: Vec) -> Vec:
    """Return log1p(x), except for the sign of zero."""
    e, rest = _log1p_parts(x)
    result = fma(e, LN2, rest)
    unusual = _unusual(x + 1)
    return patched(result, unusual, lambda: where(unusual, _special_logarithm(x + 1), result))


def log1p(x: Vec) -> Vec:
    return with_sign(unsigned_log1p(x), x)


def _larger_and_parts(x: Vec, y: Vec, exponential: Callable[[Vec], Vec]) -> tuple[Vec, Vec, Vec]:
    gap = where(x.eq(y), 0, -abs(x - y))  # equal infinities have no difference
    return where(x > y, x, y), *_log1p_parts(exponential(gap))


def logaddexp(x: Vec, y: Vec) -> Vec:
    larger, e, rest = _larger_and_parts(x, y, closer_exp)
    return larger + fma(e, LN2, rest)


def logaddexp2(x: Vec, y: Vec) -> Vec:
    larger, e, rest = _larger_and_parts(x, y, exp2)
    return larger + fma(rest, LOG2E, e)
