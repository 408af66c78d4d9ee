"""The elementwise operations of the loop IR, with NumPy's answers for every operand. None of them traps."""

import operator
from collections.abc import Callable

import numpy as np

from jitfuse.codegen import maths
from jitfuse.codegen.builder import F32, F64, I32, U64, Vec, aligned, intrinsic, is_real, where
from jitfuse.codegen.casts import cast


def _is_number(x: Vec) -> bool:
    return x.constant is not None and x.constant == x.constant


def _extreme(beats: Callable[[Vec, Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    def choose(a: Vec, b: Vec) -> Vec:
        if _is_number(b) and is_real(a.dtype):
            return where(beats(b, a), b, a)  # one instruction on x86
        best = where(beats(a, b), a, b)
        return where(a.isnan(), a, best) if is_real(a.dtype) and not _is_number(a) else best

    return choose


def _truncated_division(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """C's quotient and remainder, but both are 0 for a divisor of 0, and the quotient wraps for -1."""
    signed = a.dtype.kind == "i"
    if b.constant is not None and b.constant not in (0, -1):
        quotient = a / b
        return quotient, a - quotient * b
    awkward = b.eq(0) | b.eq(-1) if signed else b.eq(0)
    divisor = where(awkward, 1, b)
    if a.dtype.itemsize <= 2 or a.dtype == I32:  # exact, and there is no vector division of integers
        real = F32 if a.dtype.itemsize <= 2 else F64
        quotient = (a.to(real) / divisor.to(real)).to(I32).to(a.dtype)
    else:
        quotient = a / divisor
    return where(awkward, a * b, quotient), a - quotient * divisor


def _floored_division(a: Vec, b: Vec) -> tuple[Vec, Vec]:
    if b.constant is not None and b.constant > 0 and int(b.constant).bit_count() == 1:
        return a >> (int(b.constant).bit_length() - 1), a & (int(b.constant) - 1)
    quotient, rest = _truncated_division(a, b)
    if a.dtype.kind == "u":
        return quotient, rest
    overshot = rest.ne(0) & ((rest ^ b) < 0)
    return quotient - overshot.to(a.dtype), where(overshot, rest + b, rest)


def _unsigned(x: Vec) -> Vec:
    return x.bits(np.dtype(f"u{x.dtype.itemsize}"))


def _shift(a: Vec, count: Vec, left: bool) -> Vec:
    width = 8 * a.dtype.itemsize
    fits = _unsigned(count) < width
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
    x, y = (a.fn.variable(_unsigned(abs(v))) for v in aligned(a, b))
    with a.fn.loop(0, 12 * a.dtype.itemsize), a.fn.when(y.value.ne(0).any()):  # Euclid takes 1.44 steps a bit
        rest = _truncated_division(x.value, y.value)[1]
        x.set(where(y.value.ne(0), y.value, x.value))
        y.set(rest)
    return x.value.bits(a.dtype)


def _high_product(a: Vec, b: Vec) -> Vec:
    """The upper half of the product of two uint64, from 32-bit products, which vectors have."""
    (a0, a1), (b0, b1) = ((v & 0xFFFFFFFF, v >> 32) for v in (a, b))
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


def _division_magic(divisor: Vec) -> Vec:
    """floor((2**64 - 1) / divisor), with which `divide_by_magic` needs no division. A divisor of 0 counts as 1."""
    return divisor.like(-1) / where(divisor.eq(0), 1, divisor)


def _divide_by_magic(a: Vec, divisor: Vec, magic: Vec) -> Vec:
    assert a.dtype == U64
    estimate = _high_product(a, magic)  # right, or one too small
    return estimate + (a - estimate * divisor >= divisor).to(U64)


_BY_NAME: dict[str, Callable[..., Vec]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "negative": operator.neg, "absolute": abs, "where": where, "copy": lambda x: x,
    "equal": Vec.eq, "not_equal": Vec.ne,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor, "invert": operator.invert,
    "maximum": _extreme(operator.gt), "minimum": _extreme(operator.lt),
}  # fmt: skip
_ON_INTEGERS: dict[str, Callable[..., Vec]] = {
    "floor_divide": lambda a, b: _floored_division(a, b)[0],
    "remainder": lambda a, b: _floored_division(a, b)[1],
    "fmod": lambda a, b: _truncated_division(a, b)[1],
    "left_shift": lambda a, n: _shift(a, n, left=True),
    "right_shift": lambda a, n: _shift(a, n, left=False),
    "power": _integer_power,
    "gcd": _gcd,
    "division_magic": _division_magic,
    "divide_by_magic": _divide_by_magic,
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
    if op in _INTRINSICS:
        return intrinsic(op, *args)
    if not is_real(dtype):
        return _ON_INTEGERS[op](*args)
    fn, flags = args[0].fn, args[0].fn.float_flags
    fn.float_flags = ""  # these functions depend on how each step rounds
    result = maths.FUNCTIONS[op](*aligned(*args))
    fn.float_flags = flags
    return result
