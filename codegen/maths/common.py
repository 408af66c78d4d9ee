"""What the families share: the layout of floats, polynomials, and the side path."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jitfuse.codegen.builder import F32, F64, I32, I64, U32, U64, Operand, Vec, fma, where
from jitfuse.codegen.maths.coefficients import DOUBLE, SINGLE
from jitfuse.codegen.records import record


@record
class Format:
    real: np.dtype
    signed: np.dtype
    unsigned: np.dtype
    fraction: int  # bits below the exponent
    bias: int
    tables: dict[str, tuple[float, ...]]

    @property
    def sign(self) -> int:
        return 1 << (8 * self.real.itemsize - 1)

    @property
    def rounder(self) -> float:
        """The number whose addition rounds a small one to an integer, and leaves that in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction

    def encode(self, value: float) -> int:
        return int(np.array(value, self.real).view(self.unsigned))


_FORMATS = {F32: Format(F32, I32, U32, 23, 127, SINGLE), F64: Format(F64, I64, U64, 52, 1023, DOUBLE)}


def format_of(x: Vec) -> Format:
    return _FORMATS[x.dtype]


def by_width(x: Vec, single: float, double: float) -> float:
    return single if x.dtype == F32 else double


def raw(x: Vec) -> Vec:
    return x.bits(format_of(x).unsigned)


def sign_bit(x: Vec) -> Vec:
    return raw(x) & format_of(x).sign


def is_negative(x: Vec) -> Vec:
    """Return whether the sign bit is set, as it is in -0.0."""
    return x.bits(format_of(x).signed) < 0


def flip(x: Vec, sign: Vec) -> Vec:
    return (raw(x) ^ sign).bits(x.dtype)


def with_sign(x: Vec, source: Vec) -> Vec:
    """Return `x`, made negative where `source` is."""
    return (raw(x) | sign_bit(source)).bits(x.dtype)


def at_most(x: Vec, limit: Operand) -> Vec:
    """Return the minimum, or `x` if either is NaN: one instruction on x86."""
    return where(x > limit, limit, x)


def at_least(x: Vec, limit: Operand) -> Vec:
    return where(x < limit, limit, x)


def beyond(x: Vec, limit: float) -> Vec:
    """Return whether `x` is NaN or greater than `limit` in size. Integer instructions leave the multipliers free."""
    form = format_of(x)
    return (x.bits(form.signed) & (form.sign - 1)) > form.encode(limit)


def power_of_two(n: Vec) -> Vec:
    """Return 2**n for an integer in the range of normal exponents."""
    form = format_of(n)
    return (raw(n + (form.rounder + form.bias)) << form.fraction).bits(n.dtype)


def polynomial(x: Vec, table: str | Sequence[float]) -> Vec:
    """Return the polynomial with these coefficients, or those of this name, constant term first."""
    terms: list[Operand] = list(format_of(x).tables[table] if isinstance(table, str) else table)

    def horner(variable: Vec, coefficients: Sequence[Operand]) -> Vec:
        return x.like(functools.reduce(lambda total, term: fma(total, variable, term), reversed(coefficients)))

    if len(terms) > 8:
        # Two chains halve the latency. The first terms decide the rounding error, so they stay in one.
        square = x * x
        terms[2:] = [horner(square, terms[2::2]), horner(square, terms[3::2])]
    return horner(x, terms)


def odd_polynomial(x: Vec, square: Vec, table: str) -> Vec:
    return fma(x * square, polynomial(square, table), x)


def patched(result: Vec, unusual: Vec, repair: Callable[[], Vec]) -> Vec:
    """Return `result`, or `repair()` if any lane is unusual. That must not change a bit of the usual lanes."""
    merged = result.fn.variable(result)
    with result.fn.when(unusual.any(), rare=True):
        merged.set(repair())
    return merged.value
