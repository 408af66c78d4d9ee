"""The elementwise operations of the loop IR, with NumPy's answers for every operand. None of them traps.

One whose name starts with "libm_" calls the C library, a lane at a time.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from jitfuse.codegen import maths
from jitfuse.codegen.builder import (
    F32,
    F64,
    I32,
    I64,
    U64,
    Vec,
    aligned,
    fma,
    intrinsic,
    is_real,
    libm,
    overflows,
    pack,
    where,
)
from jitfuse.codegen.casts import cast

_LIMIT = 1 << 63  # of an int64


def _is_number(x: Vec) -> bool:
    return x.constant is not None and x.constant == x.constant


def _extreme(beats: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    def choose(a: Vec, b: Vec) -> Vec:
        if _is_number(b) and is_real(a.dtype):
            return where(beats(b, a), b, a)  # one instruction on x86
        best = where(beats(a, b), a, b)
        return where(a.isnan(), a, best) if is_real(a.dtype) and not _is_number(a) else best

    return choose


def _floored(a: Vec, b: Vec) -> Vec:
    awkward = b.eq(0) | b.eq(-1) if a.dtype.kind == "i" else b.eq(0)
    divisor = b if b.constant not in (None, 0, -1) else where(awkward, 1, b)
    quotient = a / divisor
    rest = a - quotient * divisor
    return where(
        awkward, a * b, quotient - (rest.ne(0) & ((rest ^ b) < 0) if a.dtype.kind == "i" else b.ne(b)).to(a.dtype)
    )


def _by_processor(a: Vec, b: Vec, wants_rest: bool = False) -> Vec:
    """Return the floored quotient or its remainder, a lane at a time."""

    def finished(quotient: Vec) -> Vec:
        return a - quotient * b if wants_rest else quotient

    def in_general() -> Vec:
        result = finished(_floored(a, b))
        return where(b.eq(0), 0, result) if wants_rest else result

    if b.constant is not None and b.constant > 0:  # the complement of a number has the complement of its quotient
        sign = a >> (8 * a.dtype.itemsize - 1) if a.dtype.kind == "i" else a.like(0)
        return finished((unsigned(a ^ sign) / unsigned(b)).bits(a.dtype) ^ sign)
    if a.lanes > 1 or b.lanes > 1:
        return in_general()
    result = a.fn.variable(a)  # branches keep the corrections out of a chain of divisions
    with a.fn.when(is_usual := (a >= 0) & (b > 0)):
        result.set(finished((unsigned(a) / unsigned(b)).bits(a.dtype)))
    with a.fn.when(~is_usual, rare=True):
        result.set(in_general())
    return result.value


def _through_floats(a: Vec, b: Vec, real: np.dtype) -> Vec:
    """Return the floored quotient of a dividend of at most 20 bits in float32, or 49 in float64.

    Half a unit more keeps it far enough from every integer that no rounding matters, so a divisor that is the same
    in every lane is inverted once. Adding `shift` moves an integer between a float's value and its low bits.
    """
    word = I32 if real == F32 else I64
    shift = a.fn.const(1.5 * 2.0 ** np.finfo(real).nmant, real)
    dividend = (a.to(word) + shift.bits(word)).bits(real) - shift if a.dtype.itemsize == 8 else a.to(real)
    divisor = b.to(real)
    dividend = dividend + where(divisor < 0, divisor.like(-0.5), 0.5)
    divisor = where(divisor.eq(0), np.inf, divisor)
    quotient = dividend * (1.0 / divisor) if b.lanes == 1 else dividend / divisor
    return ((intrinsic("floor", quotient) + shift).bits(word) - shift.bits(word)).to(a.dtype)


def _by_reciprocal(a: Vec, divisor: int) -> Vec:
    """Return the floored quotient of an int64 by a positive constant, from products of halves, which vectors have.

    The complement of a negative number has the complement of its quotient. That leaves 63 bits, for which a multiplier
    of 64 is exact (Granlund and Montgomery).
    """
    shift, sign = (divisor - 1).bit_length() - 1, a >> 63
    upper, lower = divmod((1 << (64 + shift)) // divisor + 1, 1 << 32)
    x = (a ^ sign).bits(U64)
    high, low = x >> 32, x & 0xFFFFFFFF
    middle = high * lower + ((low * lower) >> 32)
    carry = (low * upper + (middle & 0xFFFFFFFF)) >> 32
    return ((high * upper + (middle >> 32) + carry) >> shift).bits(I64) ^ sign


def _floor_divide(a: Vec, b: Vec) -> Vec:
    """Return the floored quotient of integers, which vectors cannot divide, and 0 for a divisor of 0."""
    if b.constant is not None and b.constant > 0 and int(b.constant).bit_count() == 1:
        return a >> (int(b.constant).bit_length() - 1)
    if a.lanes == b.lanes == 1 or (b.constant is not None and a.dtype.itemsize < 8):
        return _by_processor(a, b)  # by a constant, LLVM multiplies
    if a.dtype.itemsize < 8:
        return _through_floats(a, b, F32 if a.dtype.itemsize <= 2 else F64)
    has_reciprocal = b.constant is not None and 0 < b.constant < 1 << 63
    quotient = a.fn.variable(_through_floats(a, b, F64))
    with a.fn.when(((a + (1 << 49) * (a.dtype.kind == "i")).bits(U64) >> 50).ne(0).any(), rare=True):
        quotient.set(_by_reciprocal(a.bits(I64), int(b.constant)).bits(a.dtype) if has_reciprocal else _floored(a, b))
        if has_reciprocal and a.dtype.kind == "u":
            with a.fn.when((a.bits(I64) < 0).any(), rare=True):
                quotient.set(a / b)
    return quotient.value


def _remainder(a: Vec, b: Vec) -> Vec:
    if b.constant is not None and b.constant > 0 and int(b.constant).bit_count() == 1:
        return a & (int(b.constant) - 1)
    if a.lanes == b.lanes == 1:
        return _by_processor(a, b, wants_rest=True)
    return where(b.eq(0), 0, a - _floor_divide(a, b) * b)


def _fmod(a: Vec, b: Vec) -> Vec:
    rest = _remainder(a, b)
    return where(rest.ne(0) & ((a ^ b) < 0), rest - b, rest) if a.dtype.kind == "i" else rest


def unsigned(x: Vec) -> Vec:
    return x.bits(np.dtype(f"u{x.dtype.itemsize}"))


def _shift(a: Vec, count: Vec, left: bool) -> Vec:
    width = 8 * a.dtype.itemsize
    fits = unsigned(count) < width
    if not left and a.dtype.kind == "i":
        return a >> where(fits, count, width - 1)
    return where(fits, a << count if left else a >> count, 0)


def _integer_power(a: Vec, n: Vec) -> Vec:
    a, n = aligned(a, n)
    result, base, left = (a.fn.variable(v) for v in (a.like(1), a, where(n > 0, n, 0)))
    with a.fn.loop(0, 8 * a.dtype.itemsize), a.fn.when(left.value.ne(0).any()):
        result.set(where((left.value & 1).ne(0), result.value * base.value, result.value))
        base.set(base.value * base.value)
        left.set(left.value >> 1)
    return result.value


def _gcd(a: Vec, b: Vec) -> Vec:
    x, y = (a.fn.variable(unsigned(abs(v))) for v in aligned(a, b))
    with a.fn.loop(0, 12 * a.dtype.itemsize), a.fn.when(y.value.ne(0).any()):  # Euclid takes 1.44 steps a bit
        rest = _remainder(x.value, y.value)
        x.set(where(y.value.ne(0), y.value, x.value))
        y.set(rest)
    return x.value.bits(a.dtype)


def _confine(index: Vec, last: Vec, *length: Vec) -> Vec:
    """Return an index clamped from 0 to `last`. Given a length, a negative one first counts from the end.

    For a scalar this is a rare branch, so that a load need not wait for the arithmetic.
    """

    def confined() -> Vec:
        moved = where(index < 0, index + length[0], index) if length else index
        return _BY_NAME["minimum"](_BY_NAME["maximum"](moved, moved.like(0)), last)

    if any(each.lanes > 1 for each in (index, last, *length)):
        return confined()
    found = index.fn.variable(index)
    with index.fn.when(unsigned(index) > unsigned(last), rare=True):
        found.set(confined())
    return found.value


def _overflows(op: str, a: Vec, b: Vec) -> Vec:
    """Return whether the exact result of an operation on int64 lies outside that type."""
    if op != "subtract" and a.constant is not None:
        a, b = b, a
    if b.constant is not None and (op != "multiply" or b.constant > 0):  # then only `a` has to be compared
        fixed = -int(b.constant) if op == "subtract" else int(b.constant)
        if op == "multiply":
            least, most = -(_LIMIT // fixed), (_LIMIT - 1) // fixed
        else:
            least, most = -_LIMIT - fixed, _LIMIT - 1 - fixed
        return (a < max(least, -_LIMIT)) | (a > min(most, _LIMIT - 1))
    a, b = aligned(a, b)
    if a.lanes == 1:
        return overflows(op, a, b)
    if op != "multiply":
        result = a + b if op == "add" else a - b
        return ((a ^ result) & (b ^ result if op == "add" else a ^ b)) < 0
    found = a.fn.variable(abs(a.to(F64) * b.to(F64)) >= _LIMIT * 0.99)
    with a.fn.when(found.value.any(), rare=True):
        found.set(pack([overflows(op, a.lane(lane), b.lane(lane)) for lane in range(a.lanes)]))
    return found.value


def _times_i(parts: Vec) -> Vec:
    """Multiply by i the complex numbers whose parts are neighbouring lanes."""
    return parts.shuffle([parts.lanes + lane + 1 if lane % 2 == 0 else lane - 1 for lane in range(parts.lanes)], -parts)


def _makes_nan(result: Vec, *operands: Vec) -> Vec:
    return functools.reduce(operator.and_, [x.eq(x) for x in operands], result.isnan())


def _makes_infinity(result: Vec, *operands: Vec) -> Vec:
    return functools.reduce(operator.and_, [abs(x) < np.inf for x in operands], abs(result).eq(np.inf))


_BY_NAME: dict[str, Callable[..., Vec]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "negative": operator.neg, "absolute": abs, "where": where, "copy": lambda x: x,
    "equal": Vec.eq, "not_equal": Vec.ne,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor, "invert": operator.invert,
    "maximum": _extreme(operator.gt), "minimum": _extreme(operator.lt),
    "fma": fma, "times_i": _times_i, "makes_nan": _makes_nan, "makes_infinity": _makes_infinity,
    **{f"{op}_overflows": functools.partial(_overflows, op) for op in ("add", "subtract", "multiply")},
}  # fmt: skip
_ON_INTEGERS: dict[str, Callable[..., Vec]] = {
    "confine": _confine,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "left_shift": lambda a, n: _shift(a, n, left=True),
    "right_shift": lambda a, n: _shift(a, n, left=False),
    "power": _integer_power,
    "gcd": _gcd,
}
_INTRINSICS = {"sqrt", "floor", "ceil", "trunc", "rint", "copysign"}


def compute(op: str, dtype: np.dtype, *args: Vec) -> Vec:
    if op == "cast":
        return cast(args[0], dtype)
    if op == "bitcast":
        return args[0].to(dtype) if "b" in (dtype.kind, args[0].dtype.kind) else args[0].bits(dtype)
    if op == "bitwise_count":
        return intrinsic("ctpop", abs(args[0])).to(dtype)
    if op in _BY_NAME:
        return _BY_NAME[op](*args)
    if op.startswith("libm_"):
        name = op.removeprefix("libm_")
        return libm("pow" if name == "power" else name.replace("arc", "a"), *args)
    if op in _INTRINSICS:
        return intrinsic(op, *args)
    fn, flags = args[0].fn, args[0].fn.float_flags
    fn.float_flags = ""  # these functions depend on how each step rounds
    result = maths.FUNCTIONS[op](*aligned(*args)) if is_real(dtype) else _ON_INTEGERS[op](*args)
    fn.float_flags = flags
    return result
