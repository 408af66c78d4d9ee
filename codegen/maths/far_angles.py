"""Reduces angles that are too large for three parts of pi, by Payne and Hanek's method in integers.

Of the bits of 1 / (2 pi), only 192 can change the fraction of a turn that an angle is, and its exponent says which.
The code is a helper, which is compiled once and linked to every kernel that takes a sine.
"""

import math

import numpy as np

from jitfuse.codegen.builder import F64, I64, U8, U64, Function, Module, Pointer, Vec, fma
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.maths.coefficients import DOUBLE, INVERSE_TURN, INVERSE_TURN_BITS
from jitfuse.codegen.maths.common import flip, format_of, raw, sign_bit

TURNS = {"sin": 1, "cos": 1, "tan": 0.5}  # the multiple of pi by which each function's argument is reduced
_WINDOW_BITS = 192


def _fraction_of_a_turn(x: Vec) -> str:
    """Return the fractional part of |x| / (2 pi) as an i128, for a finite float64 of at least 1."""
    fn, bits = x.fn, raw(abs(x))
    exponent = (bits >> 52).bits(I64) - 1075
    integer = ((bits & (2**52 - 1)) | 2**52) << (exponent & 7).bits(U64)  # so that the window starts at a byte
    table = fn.table(list(INVERSE_TURN.to_bytes(INVERSE_TURN_BITS // 8 + 8, "little")), U8)
    window = fn.emit(
        f"load i192, ptr {table.at((INVERSE_TURN_BITS - _WINDOW_BITS) // 8 - (exponent >> 3)).ref}, align 1"
    )
    product = fn.emit(f"mul i192 {window}, {fn.emit(f'zext {integer} to i192')}")
    return fn.emit(f"trunc i192 {fn.emit(f'lshr i192 {product}, 64')} to i128")


def _bits_from(fn: Function, number: str, lowest: int) -> Vec:
    return fn.value(f"trunc i128 {fn.emit(f'ashr i128 {number}, {lowest}')} to i64", I64, 1)


def _reduced(x: Vec, turn: float, is_cosine: bool) -> tuple[Vec, Vec]:
    """Return r and the parity of n, where x, or for a cosine |x| + pi / 2, is r + n turn pi."""
    fn, shift = x.fn, round(math.log2(2 / turn))
    fraction = fn.emit(f"add i128 {_fraction_of_a_turn(x)}, {2**126 if is_cosine else 0}")
    parity = _bits_from(fn, fn.emit(f"add i128 {fraction}, {2 ** (127 - shift)}"), 128 - shift) & 1
    rest = fn.emit(f"shl i128 {fraction}, {shift}")
    # Each of the three pieces converts exactly.
    high = _bits_from(fn, rest, 75).to(F64) * 2.0**-53
    middle = (_bits_from(fn, rest, 22) & (2**53 - 1)).to(F64) * 2.0**-106
    low = (_bits_from(fn, rest, 0) & (2**22 - 1)).to(F64) * 2.0**-128
    total, (pi_high, pi_low, _) = high + middle, (turn * part for part in DOUBLE["pi"])
    r = fma(total, pi_high, fma(total, pi_low, (high - total + middle + low) * pi_high))
    return r if is_cosine else flip(r, sign_bit(x)), parity


def limit_of(dtype: np.dtype, cpu: Cpu) -> float:
    """Return the size of the largest angle that vector code reduces."""
    return 2.0**32 if dtype == F64 and cpu.has_fma else 2.0**17


def to_llvm(name: str, cpu: Cpu) -> str:
    """Return the helper of this name. It takes `parts` angles, followed by as many remainders and rounded quotients."""
    *_, function, type_name = name.split("_")
    module, dtype = Module(cpu), np.dtype(type_name)
    fn = module.function()
    angles, count = Pointer(fn, "%args", dtype), fn.parts
    with fn.loop(0, count) as lane:
        x = (place := angles.at(lane)).load()
        with fn.when((abs(x) > limit_of(dtype, cpu)) & (abs(x) < math.inf)):
            r, parity = _reduced(x.to(F64), TURNS[function], is_cosine=function == "cos")
            place.at(count).store(r.to(dtype))
            place.at(count).at(count).store(parity.to(format_of(x).signed).bits(dtype))
    return str(module)


def reduce_far(function: str, x: Vec, r: Vec, rounded: Vec) -> tuple[Vec, Vec]:
    """Return the remainder and the rounded quotient, put right for large angles. Only the quotient's parity counts."""
    fn, name = x.fn, f"jitfuse_reduce_{function}_{x.dtype}"
    remainder, quotient = fn.variable(r), fn.variable(rounded)
    with fn.when((abs(x) > limit_of(x.dtype, fn.cpu)).any(), rare=True):
        slots = fn.allocate(x.dtype, 3 * x.lanes)
        for number, value in enumerate((x, r, rounded)):
            slots.at(number * x.lanes).store(value)
        fn.module.declarations.add(f"declare i32 @{name}(ptr, i64, i64) nounwind willreturn memory(argmem: readwrite)")
        fn.emit(f"call i32 @{name}(ptr {slots.ref}, i64 0, i64 {x.lanes})")
        remainder.set(slots.at(x.lanes).load(x.lanes))
        quotient.set(slots.at(2 * x.lanes).load(x.lanes))
    return remainder.value, quotient.value
