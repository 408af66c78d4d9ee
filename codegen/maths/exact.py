"""Functions with one right answer, to the bit."""

import math

from jitfuse.codegen.builder import Vec, fma, intrinsic, libm, where
from jitfuse.codegen.maths.common import at_least, at_most, format_of, power_of_two, raw, sign_bit, with_sign


def _rest(size: Vec, step: Vec, quotient: Vec) -> Vec:
    """Return the remainder of a division whose quotient is small enough to be rounded to within 1."""
    rest = fma(-intrinsic("trunc", quotient), step, size)
    return rest + where(rest < 0, step, 0)  # the quotient was rounded up to an integer


def fmod(x: Vec, y: Vec) -> Vec:
    if not x.fn.cpu.has_fma:
        return libm("fmod", x, y)
    fn, form, step = x.fn, format_of(x), abs(y)
    size = fn.variable(abs(x))
    quotient, limit, fraction = fn.variable(size.value / step), 2.0**form.fraction, 2**form.fraction - 1
    with fn.when((quotient.value > limit).any(), rare=True):
        # Long division: each turn takes off a multiple of the step times a power of two.
        digits = raw(where(step < 1, step * (2 * limit), step)) & fraction
        with fn.do_while() as go_on_if:
            left = size.value
            is_long = (quotient.value > limit) & (step > 0) & (left < math.inf)
            multiple = ((raw(left) & ~fraction) | digits).bits(x.dtype) * (2 / limit)
            size.set(where(is_long, _rest(left, multiple, left / multiple), left))
            quotient.set(size.value / step)
            go_on_if((is_long & (quotient.value > limit)).any())
    rest = _rest(size.value, step, quotient.value)
    return with_sign(where(size.value < step, size.value, rest), x)  # the step may be infinite


def nextafter(x: Vec, y: Vec) -> Vec:
    bits = raw(x)
    moved = where(x.eq(0), sign_bit(y) | 1, where((x < y) ^ (x < 0), bits + 1, bits - 1))
    return where(x.isnan(), x, where((x < y) | (x > y), moved.bits(x.dtype), y))


def ldexp(x: Vec, n: Vec) -> Vec:
    """Return x * 2**n, where `n` is a float that holds an integer."""
    bias, steps = format_of(x).bias, []
    for _ in range(3):
        steps.append(at_most(at_least(n, 1 - bias), bias))
        n = n - steps[-1]
    # The largest step comes last, so whatever an earlier one rounded ends as zero, and nothing is rounded twice.
    for step in reversed(steps):
        x = x * power_of_two(step)
    return x
