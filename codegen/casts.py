"""Conversions between dtypes, as NumPy does them."""

import numpy as np

from jitfuse.codegen.builder import F32, F64, I32, I64, U16, U32, U64, Vec, is_real, where


def _is_short_float(dtype: np.dtype) -> bool:
    return dtype.kind not in "biu" and not is_real(dtype)


def _widen(x: Vec) -> Vec:
    bits = x.bits(U16).to(U32)
    if x.dtype != np.float16:
        return (bits << 16).bits(F32)
    shifted = (bits & 0x7FFF) << 13
    normal = shifted + where(shifted >= 0x7C00 << 13, bits.like(224 << 23), 112 << 23)
    subnormal = ((shifted + (113 << 23)).bits(F32) - 2.0**-14).bits(U32)
    return (where(shifted < 1 << 23, subnormal, normal) | ((bits & 0x8000) << 16)).bits(F32)


def _round_off(bits: Vec, count: int) -> Vec:
    """Return `bits >> count`, rounded to the nearest, with ties to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _narrow(x: Vec, dtype: np.dtype) -> Vec:
    """Narrow to 16 bits with integers. LLVM's own way fails to link on some processors, or flushes denormals."""
    if dtype != np.float16:
        x = x.to(F32)
        return where(x.isnan(), 0x7FC0, _round_off(x.bits(U32), 16)).to(U16).bits(dtype)
    word, fraction, bias = (U32, 23, 127) if x.dtype == F32 else (U64, 52, 1023)
    size = abs(x)
    normal = _round_off(size.bits(word) - ((bias - 15) << fraction), fraction - 10)
    subnormal = (size + 2.0 ** (fraction - 24)).bits(word) & 0x7FF  # the addition rounds to multiples of 2**-24
    bits = where(size < 2.0**-14, subnormal, where(size < 65520.0, normal, 0x7C00))
    sign = (x.bits(word) >> (8 * word.itemsize - 16)) & 0x8000
    return (where(x.isnan(), 0x7E00, bits) | sign).to(U16).bits(dtype)


def cast(x: Vec, dtype: np.dtype) -> Vec:
    if x.dtype == dtype:
        return x
    if _is_short_float(x.dtype):
        return cast(_widen(x), dtype)
    if _is_short_float(dtype):
        return _narrow(x if x.dtype == F64 else x.to(F32), dtype)
    if is_real(x.dtype) and dtype.kind in "iu":
        # By way of a wider signed type, so that a negative or slightly large value wraps, as it does in NumPy on x86.
        if dtype == U64:
            return where(x < 0, x.to(I64).bits(U64), x.to(U64))
        return x.to(I64 if dtype in (U32, I64) else I32).to(dtype)
    return x.to(dtype)
