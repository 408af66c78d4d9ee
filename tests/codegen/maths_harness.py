"""Runs the vector maths on arrays and measures its error. Shared by the tests and bench/accuracy.py."""

import ctypes
import functools

import mpmath
import numpy as np
import scipy.special

from jitfuse.codegen import builder, cache, cpu, jit, maths

HOST = cpu.host_cpu()
BASELINE = cpu.Cpu(HOST.triple, "x86-64", frozenset({"sse2"}))
BINARY = {"arctan2", "power", "hypot", "logaddexp", "logaddexp2", "fmod", "nextafter", "ldexp"}
EXACT = {"fmod", "nextafter", "ldexp"}
WIDE = np.longdouble

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def arity(name):
    return 2 if name in BINARY else 1


def module(name, dtype, lanes, target=HOST, flags=""):
    """A loop over `parts` items, which must be a multiple of `lanes`."""
    result = builder.Module(target)
    fn = result.function()
    fn.float_flags = flags
    out, *inputs = (fn.argument(k, np.dtype(dtype)) for k in range(1 + arity(name)))
    with fn.loop(0, fn.parts, lanes) as i:
        out.at(i).store(maths.FUNCTIONS[name](*(pointer.at(i).load(lanes) for pointer in inputs)))
    return str(result)


@functools.cache
def _library(name, dtype, lanes, target, flags):
    return cache.linked(jit.object_code(module(name, dtype, lanes, target, flags), target), target, 1)


def bind(name, *operands, lanes=None, target=HOST, flags=""):
    """A call that runs the kernel, and the array that it fills."""
    dtype, count = operands[0].dtype, len(operands[0])
    lanes = lanes or 2 * target.vector_bytes // dtype.itemsize
    padded = -(-count // lanes) * lanes
    arrays = [np.empty(padded, dtype), *(np.resize(operand, padded) for operand in operands)]
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    pointers.arrays = arrays
    entry = _ENTRY(_library(name, dtype, lanes, target, flags).addresses[0])
    return functools.partial(entry, pointers, 0, padded), arrays[0][:count]


def run(name, *operands, **options):
    call, out = bind(name, *operands, **options)
    call()
    return out


def plain(name, *operands):
    """NumPy's or SciPy's answer."""
    if name == "ldexp":
        operands = operands[0], operands[1].astype(np.int32)
    with np.errstate(all="ignore"):
        return (getattr(np, name, None) or getattr(scipy.special, name))(*operands)


def _by_mpmath(name, x):
    def one(value):
        if not 1e-30 < abs(value) < 30:  # linear, saturated or NaN
            return (
                WIDE(value) * WIDE("1.12837916709551257390") if name == "erf" and abs(value) < 1 else plain(name, value)
            )
        return WIDE(mpmath.nstr(getattr(mpmath, name)(value), 24))

    with mpmath.workprec(80):
        return np.array([one(value) for value in x.tolist()], WIDE)


def reference(name, *operands):
    """The answer to at least 11 more bits: from float64 for float32, and from long double or mpmath for float64."""
    single = operands[0].dtype == np.float32
    if name in ("erf", "erfc") and not single:
        return _by_mpmath(name, *operands)
    return plain(name, *(operand.astype(np.float64 if single else WIDE) for operand in operands))


@np.errstate(all="ignore")
def errors(name, got, *operands):
    """The error of each result in ulp. A wrong NaN, infinity or sign counts as an infinite error."""
    info = np.finfo(got.dtype)
    if name.startswith("logaddexp"):
        # As in NumPy, the operands' difference is rounded, and a negative operand may cancel the term added to it.
        x, y = operands
        term = reference(name, np.zeros_like(x), np.where(x == y, 0, -abs(x - y)))
        exact = np.maximum(x, y) + term
        size = np.maximum(abs(exact), term)
    else:
        exact = plain(name, *operands) if name in EXACT else reference(name, *operands)
        size = abs(exact)
    exponent = np.frexp(np.clip(size, info.tiny, info.max))[1]
    error = np.ldexp(abs(got - exact), info.nmant + 1 - exponent).astype(np.float64)
    rounded = exact.astype(got.dtype)
    error[np.isinf(rounded) & (got == rounded)] = 0
    error[np.isnan(error) | ((np.signbit(got) != np.signbit(exact)) & (size == abs(exact)))] = np.inf
    error[np.isnan(got) & np.isnan(exact)] = 0
    return error


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-20, info.eps, 0.5, 1 - info.epsneg, 1]
    sizes += [1 + info.eps, 1.5, 2, 3, 1000, 1 / info.eps + 1, 2 / info.eps, 1e30, info.max / 2, info.max]
    values = np.array([*sizes, np.inf, np.nan], dtype)
    payloads = (np.array(np.nan, dtype).view(f"u{values.itemsize}") + np.array([1, 255, 1023], "u2")).view(dtype)
    return np.concatenate([values, -values, payloads])


def special_operands(name, dtype):
    first = second = special_values(dtype)
    if name == "ldexp":
        second = np.array([0, 1, 24, 127, 128, 150, 277, 300, 1023, 1024, 1075, 2098, 2200, 2**30], dtype)
        second = np.concatenate([second, -second])
    return [grid.ravel() for grid in np.meshgrid(first, second)] if name in BINARY else [first]


@np.errstate(all="ignore")
def samples(name, dtype, count, seed=0):
    """About `count` arguments: any bit pattern, ordinary sizes, and the places where the function is hardest."""
    rng, info, each = np.random.default_rng(seed), np.finfo(dtype), count // 8
    reach = (info.nmant + 3 - info.minexp) * (1 if name.endswith("exp2") else np.log(2))

    def uniform(limit):
        return rng.uniform(-limit, limit, each)

    def sizes(low, high):
        return rng.choice([-1, 1], each) * np.exp2(rng.uniform(low, high, each))

    def mixture():
        if name in ("sin", "cos", "tan"):
            hard = np.rint(sizes(0, 30 if dtype == np.float32 else 45)) * WIDE("1.57079632679489661923")
        else:
            hard = uniform(np.sqrt(reach) if name == "erfc" else reach)
        patterns = np.frombuffer(rng.bytes(each * info.bits // 8), dtype) * 1  # quiets signalling NaNs
        near_one = rng.choice([-1, 1], each) + sizes(-info.nmant, 0)
        parts = [patterns, hard, near_one, uniform(1), uniform(2), uniform(10), sizes(-6, 2), sizes(-35, 35)]
        return np.concatenate([part.astype(dtype) for part in parts])

    x = mixture()
    if name not in BINARY:
        return [x]
    y = mixture()
    y[::2] = rng.permutation(y[::2])
    if name == "ldexp":
        y = np.rint(rng.uniform(-3, 3, len(x)) ** 3 * reach / 8).astype(dtype)
    if name == "power":  # results over the whole range, where the logarithm's error is magnified most
        x[::2] = abs(x[::2])
        y[::2] = rng.uniform(-reach, reach, len(x) // 2) / np.log(x[::2])
        y[1::4] = np.rint(y[1::4])
    if name == "fmod":  # quotients next to an integer
        x[::3] = y[::3] * np.rint(np.exp2(rng.uniform(0, info.nmant + 3, len(y[::3]))))
    return [x, y]
