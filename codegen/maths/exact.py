"""Functions with one right answer, to the bit."""

from jitfuse.codegen.builder import Vec, fma, intrinsic, libm, where
from jitfuse.codegen.maths.common import at_least, at_most, format_of, or_libm, power_of_two, raw, sign_bit, with_sign


def fmod(x: Vec, y: Vec) -> Vec:
    if not x.fn.cpu.has_fma:
        return libm("fmod", x, y)
    size, step = abs(x), abs(y)
    quotient = size / step
    rest = fma(-intrinsic("trunc", quotient), step, size)
    rest = rest + where(rest < 0, step, 0)  # the quotient was rounded up to an integer
    result = with_sign(where(size < step, size, rest), x)  # the step may be infinite
    return or_libm(result, (quotient > 2.0 ** format_of(x).fraction) & (step > 0), "fmod", x, y)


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
