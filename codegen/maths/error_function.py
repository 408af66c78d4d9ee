"""The error function and its complement."""

from jitfuse.codegen.builder import Vec, fma, libm, where
from jitfuse.codegen.maths.common import at_most, by_width, polynomial, with_sign
from jitfuse.codegen.maths.exponential import exp2_parts, expm1_reduced, reduce, scale, shift


def erf(x: Vec) -> Vec:
    size = at_most(abs(x), by_width(x, 4, 6))
    near = fma(size, polynomial(size * size, "erf_near"), size)
    far = 1 - shift(*exp2_parts(polynomial(size - 1, "erf_far")))
    return with_sign(where(size >= 1, far, near), x)


def erfc(x: Vec) -> Vec:
    """Return erfc as exp(-x x) (1 + excess) / (1 + 2 x), where the excess is small and smooth on the half line."""
    if not x.fn.cpu.has_fma:
        return libm("erfc", x)
    size = at_most(abs(x), by_width(x, 10.25, 27.5))
    u = size / (size + 3)
    twice = size + size
    divisor = twice + 1
    exponent = -size * size
    # The roundings of the divisor and of the square go into the excess, where they cost nothing.
    lost = fma(size, size, exponent) + (twice - (divisor - 1)) / divisor
    excess = u * polynomial(u - 0.5, "erfc")
    excess = fma(-lost, excess + 1, excess)
    rounded, _, r = reduce(exponent)
    growth = expm1_reduced(r)
    result = scale((fma(growth, excess, excess) + growth + 1) / divisor, rounded, exponent, smallest=2.0**-7)
    return where(x < 0, 2 - result, result)
