"""What each ufunc computes on real arrays that already have its loop's dtypes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitfuse.ir.node import COMPARISONS, ELEMENTWISE
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import cast, constant, elementwise

# By name, then by dtype kind.
LOOPS: dict[str, dict[str, Callable[..., Any]]] = {
    name: dict.fromkeys(kinds, partial(elementwise, name)) for name, kinds in ELEMENTWISE.items()
}


def loop(names: str, kinds: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        for name in names.split():
            LOOPS.setdefault(name, {}).update(dict.fromkeys(kinds, formula))
        return formula

    return register


def _bits(x: Array) -> Array:
    return elementwise("bitcast", x, dtype=f"i{x.itemsize}")


loop("add logical_or", "b")(partial(elementwise, "bitwise_or"))
loop("multiply logical_and", "b")(partial(elementwise, "bitwise_and"))
loop("logical_xor", "b")(partial(elementwise, "bitwise_xor"))
loop("logical_not", "b")(partial(elementwise, "invert"))
loop("logical_or", "iufc")(lambda a, b: cast(a, bool) | cast(b, bool))
loop("logical_and", "iufc")(lambda a, b: cast(a, bool) & cast(b, bool))
loop("logical_xor", "iufc")(lambda a, b: cast(a, bool) ^ cast(b, bool))
loop("logical_not", "iufc")(lambda x: ~cast(x, bool))

loop("positive conjugate", "iuf")(lambda x: x)
loop("absolute", "bu")(lambda x: x)
loop("floor ceil trunc", "biu")(lambda x: x)
loop("fabs", "f")(partial(elementwise, "absolute"))
loop("square", "iufc")(lambda x: x * x)
loop("reciprocal", "iuf")(lambda x: 1 / x)
loop("divmod", "iu")(lambda a, b: (a // b, a % b))

loop("isnan isinf", "biu")(lambda x: constant(False))
loop("isfinite", "biu")(lambda x: constant(True))
loop("isnan", "f")(lambda x: x != x)
loop("isinf", "f")(lambda x: abs(x) == np.inf)
loop("isfinite", "f")(lambda x: abs(x) < np.inf)
loop("signbit", "f")(lambda x: _bits(x) < 0)

loop("fmax", "biu")(partial(elementwise, "maximum"))
loop("fmin", "biu")(partial(elementwise, "minimum"))
loop("fmax", "f")(lambda a, b: xp.where((a >= b) | (b != b), a, b))
loop("fmin", "f")(lambda a, b: xp.where((a <= b) | (b != b), a, b))

loop("sign", "u")(lambda x: x > 0)
loop("sign", "i")(lambda x: xp.minimum(xp.maximum(x, -1), 1))
loop("sign", "f")(lambda x: xp.where(abs(x) > 0, xp.copysign(1, x), abs(x)))
loop("heaviside", "f")(lambda x, at_zero: xp.where(x == 0, at_zero, xp.where(x != x, x, x > 0)))

loop("deg2rad radians", "f")(lambda x: x * (x.dtype.type(np.pi) / 180))
loop("rad2deg degrees", "f")(lambda x: x * (180 / x.dtype.type(np.pi)))
loop("ldexp", "f")(lambda x, exponent: elementwise("ldexp", x, cast(exponent, x.dtype)))
loop("spacing", "f")(lambda x: xp.nextafter(x, xp.copysign(np.inf, x + 0)) - x)


def _compare(name: str, a: Array, b: Array) -> Array:
    if a.dtype.kind == b.dtype.kind:
        return elementwise(name, a, b)
    # int64 against uint64: a negative number is below them all, and the others compare as unsigned.
    signed, if_negative = (a, getattr(np, name)(-1, 0)) if a.dtype.kind == "i" else (b, getattr(np, name)(0, -1))
    unsigned = elementwise(name, cast(a, np.uint64), cast(b, np.uint64))
    return (signed < 0) | unsigned if if_negative else (signed >= 0) & unsigned


for _name in COMPARISONS:
    loop(_name, "iu")(partial(_compare, _name))


@loop("lcm", "iu")
def _lcm(a: Array, b: Array) -> Array:
    unsigned = f"u{a.itemsize}"  # holds the magnitude of the most negative number too
    return cast(abs(a), unsigned) // cast(xp.gcd(a, b), unsigned) * cast(abs(b), unsigned)


def _truncated_remainder(a: Array, b: Array) -> tuple[Array, Array]:
    """Return C's remainder, and where its sign is not the divisor's."""
    rest = xp.fmod(a, b)
    return rest, (rest != 0) & ((rest < 0) ^ (b < 0))


@loop("remainder", "f")
def _remainder(a: Array, b: Array) -> Array:
    rest, wraps = _truncated_remainder(a, b)
    return xp.where(wraps, rest + b, xp.copysign(rest, b))


@loop("floor_divide", "f")
def _floor_divide(a: Array, b: Array) -> Array:
    rest, wraps = _truncated_remainder(a, b)
    nearly_whole = (a - rest) / b - wraps
    below = xp.floor(nearly_whole)
    whole, quotient = below + (nearly_whole - below > 0.5), a / b
    return xp.where(b == 0, quotient, xp.where(nearly_whole == 0, xp.copysign(0, quotient), whole))


loop("divmod", "f")(lambda a, b: (_floor_divide(a, b), _remainder(a, b)))


@loop("modf", "f")
def _modf(x: Array) -> tuple[Array, Array]:
    whole = xp.trunc(x)
    return xp.copysign(xp.where(x == whole, 0, x - whole), x), whole


@loop("frexp", "f")
def _frexp(x: Array) -> tuple[Array, Array]:
    info = np.finfo(x.dtype)
    field, of_half = (1 << info.nexp) - 1, info.maxexp - 2  # the exponent's bits, and their value in 0.5
    denormal = abs(x) < float(info.smallest_normal)
    bits = _bits(xp.where(denormal, x * 2.0**64, x))
    exponent = ((bits >> info.nmant) & field) - of_half - cast(denormal, bits.dtype) * 64
    fraction = elementwise("bitcast", (bits & ~(field << info.nmant)) | (of_half << info.nmant), dtype=x.dtype)
    ordinary, of_infinity = xp.isfinite(x) & (x != 0), int(np.frexp(x.dtype.type(np.inf))[1])  # C leaves that open
    special = cast(x != 0, bits.dtype) * of_infinity if of_infinity else 0
    return xp.where(ordinary, fraction, x), xp.where(ordinary, exponent, special)
