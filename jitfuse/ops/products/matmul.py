"""Matrix products and their relatives."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.convert import asarray
from jitfuse.ops.core.numeric import by_numpy, delivered, fresh, stand_in, xp
from jitfuse.ops.core.primitives import cast, concatenate, constant, positions
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.products.contraction import Labelled, product


def _conjugated(x: Array) -> Array:
    return xp.conjugate(x) if x.dtype.kind == "c" else x


def _stacked(ufunc: Any, a: Array, b: Array, left: str, right: str, dtype: Any) -> Array:
    """Return a product whose last axes are labelled, with "k" summed, and whose other axes broadcast."""
    dtype = ufunc(stand_in(a), stand_in(b), dtype=dtype).dtype
    ranks = a.ndim - len(left), b.ndim - len(right)
    p, q = Labelled(a, [*range(-ranks[0], 0), *left]), Labelled(b, [*range(-ranks[1], 0), *right])
    if p.extents["k"] != q.extents["k"]:
        raise ValueError("the summed axes differ in length")
    batch = max(ranks)
    result = product(p, q, [*range(-batch, 0), *(left + right).replace("k", "")], dtype, ufunc.__name__)
    order = layout.common_order(batch, [(x.shape[:rank], x.strides[:rank]) for x, rank in zip((a, b), ranks)])
    return fresh(result, (*order, *range(batch, result.ndim)))


@implements(np.matmul)
def matmul(a: Array, b: Array, /, out: Raw = None, *, dtype: Any = None) -> Array:
    return delivered(_stacked(np.matmul, a, b, "ik" if a.ndim > 1 else "k", "kj" if b.ndim > 1 else "k", dtype), out)


@implements(operator.matmul, np.linalg.matmul)
def _matmul_operator(a: Array, b: Array, /) -> Array:
    return matmul(a, b)


@implements(operator.imatmul)
def _matmul_in_place(a: Raw, b: Array, /) -> Array:
    if b.ndim < 2:
        raise ValueError("an in-place product needs a matrix on the right")
    return matmul(asarray(a), b, a)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(a: Array, b: Array, /, *, axis: int = -1) -> Array:
    a, b = (xp.moveaxis(x, operator.index(axis), -1) for x in (a, b))
    return _stacked(np.vecdot, _conjugated(a), b, "k", "k", None)


if hasattr(np, "matvec"):  # from NumPy 2.2

    @implements(np.matvec)
    def matvec(a: Array, b: Array, /, out: Raw = None, *, dtype: Any = None) -> Array:
        return delivered(_stacked(np.matvec, a, b, "ik", "k", dtype), out)

    @implements(np.vecmat)
    def vecmat(a: Array, b: Array, /, out: Raw = None, *, dtype: Any = None) -> Array:
        return delivered(_stacked(np.vecmat, _conjugated(a), b, "k", "kj", dtype), out)


def _paired(a: Array, b: Array, left: Sequence[int], right: Sequence[int], name: str) -> Array:
    """Sum over pairs of axes. The result has the other axes of `a`, then those of `b`."""
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise ValueError("the summed axes differ in length")
    partner = dict(zip(right, left))
    labels = [partner.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in (*range(a.ndim), *labels) if label not in left]
    dtype = np.dot(np.ones(1, a.dtype), np.ones(1, b.dtype)).dtype
    return fresh(product(Labelled(a, range(a.ndim)), Labelled(b, labels), kept, dtype, name))


@implements(np.dot)
def dot(a: Array, b: Array, out: Raw = None) -> Array:
    if not (a.ndim and b.ndim):  # its zeros, NaNs and memory order depend on whether NumPy picks BLAS
        result = by_numpy(np.dot, a, b)
    else:
        result = _paired(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)], "dot")
    if out is not None and not (type(out) is Array and out.ndim and out.is_contiguous()):
        raise Unsupported("np.dot with an out= that is not a C-contiguous array")
    return delivered(result, out)


@implements(Method("dot"))
def _dot_method(a: Array, b: Array, /, out: Raw = None) -> Array:
    if a.is_scalar:
        raise AttributeError("a scalar has no dot method")
    return dot(a, b, out)


@implements(np.inner)
def inner(a: Array, b: Array, /) -> Array:
    return _paired(a, b, [a.ndim - 1], [b.ndim - 1], "inner") if a.ndim and b.ndim else by_numpy(np.inner, a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array, /) -> Array:
    if a.shape != b.shape:
        a, b = a.reshape(a.size), b.reshape(b.size)
    return _paired(_conjugated(a), b, range(a.ndim), range(b.ndim), "vdot")


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    result = _paired(a, b, left, right, "tensordot")
    return fresh(result if left or result.dtype == bool else result + 0, scalar=False)  # a sum is never -0.0


@implements(np.linalg.tensordot)
def _linalg_tensordot(a: Array, b: Array, /, *, axes: Any = 2) -> Array:
    return tensordot(a, b, axes)


@implements(np.outer)
def outer(a: Array, b: Array, out: Raw = None) -> Array:
    result = xp.multiply(a.reshape(a.size, 1), b.reshape(1, b.size), out=out)
    return fresh(result) if out is None else result


@implements(np.linalg.outer)
def _linalg_outer(a: Array, b: Array, /) -> Array:
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError("both operands must be vectors")
    return outer(a, b)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    if not (a.ndim and b.ndim):
        return a * b
    rank = max(a.ndim, b.ndim)
    a, b = (x if x.is_contiguous() else x.reshape(x.shape) for x in (a, b))
    labels = range(2 * rank)
    blocks = Labelled(a, labels[::2][-a.ndim :]).along(labels) * Labelled(b, labels[1::2][-b.ndim :]).along(labels)
    return blocks.reshape([m * n for m, n in zip(blocks.shape[::2], blocks.shape[1::2])])


@implements(np.trace, Method("trace"))
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Raw = None) -> Array:
    return xp.sum(xp.diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.trace)
def _linalg_trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array], *, out: Raw = None) -> Array:
    if len(arrays) == 2:
        return dot(arrays[0], arrays[1], out)
    first, *middle, last = arrays
    if out is not None or any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise Unsupported("multi_dot with out=, or of arrays that are not matrices")
    if len({x.dtype for x in arrays}) > 1 and any(x.dtype.char not in "fdFD" for x in arrays):
        raise Unsupported("multi_dot of mixed dtypes, whose overflow depends on the order of the products")
    sizes = [
        first.shape[0] if first.ndim == 2 else 1,
        *(x.shape[0] for x in arrays[1:]),
        last.size // max(len(last), 1),
    ]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the fewest multiplications for `arrays[start:stop]`, and where to split it for that."""
        splits = range(start + 1, stop)
        ends = sizes[start] * sizes[stop]
        return min(
            ((cheapest(start, k)[0] + cheapest(k, stop)[0] + ends * sizes[k], k) for k in splits), default=(0, 0)
        )

    def chain(start: int, stop: int) -> Array:
        split = cheapest(start, stop)[1]
        return dot(chain(start, split), chain(split, stop)) if split else arrays[start]

    return chain(0, len(arrays))


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("the matrices are not square")
    if (n := operator.index(n)) <= 0:
        return by_numpy(np.linalg.matrix_power, a, n=n)
    if n <= 3:
        return a if n == 1 else matrix_power(a, n - 1) @ a
    root = matrix_power(a @ a, n // 2)
    return a @ root if n % 2 else root


def _slid(name: str, signal: Array, kernel: Array, before: int, after: int) -> Array:
    """Return the dot products of `kernel` with each stretch of `signal`, and with some that hang over its ends."""
    dtype, n, m = np.dot(stand_in(signal), stand_in(kernel)).dtype, signal.size, kernel.size
    signal, kernel = cast(signal, dtype), cast(kernel, dtype)

    def stretch(start: int, length: int) -> Array:
        shape = (length, m)
        at = sum(ix.axes(shape)) + start
        if 0 <= start <= n - m:
            return product(Labelled(signal.viewed(shape, [at]), "ik"), Labelled(kernel, "k"), "i", dtype, name)
        # Padding the signal alone would turn an infinite weight into NaN.
        inside, zero = (positions(shape, at) >= 0) & (positions(shape, at) < n), constant(0, dtype)
        items = xp.where(inside, signal.reindexed(shape, [ix.clamp(at, n)]), zero)
        return product(Labelled(items, "ik"), Labelled(xp.where(inside, kernel, zero), "ik"), "i", dtype, name)

    stretches = [(-before, before), (0, n - m + 1), (n - m + 1, after)]
    return concatenate([stretch(start, length) for start, length in stretches if length], 0)


def _overhang(mode: str, a: Array, v: Array) -> tuple[int, int]:
    if (a.ndim, v.ndim) != (1, 1) or 0 in (a.size, v.size) or mode not in ("full", "same", "valid"):
        raise Unsupported("a convolution of anything but two vectors, in the mode 'full', 'same' or 'valid'")
    m = min(a.size, v.size)
    return {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}[mode]


def _is_mostly_overhang(items: int, a: Array, v: Array) -> bool:
    """Return whether many results hang over the ends, where our loops mask the taps that NumPy skips, and are slow."""
    return items > 64 and 16 * items > abs(a.size - v.size)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    before, after = _overhang(mode, a, v)
    if _is_mostly_overhang(before + after, a, v):
        return by_numpy(np.convolve, a, v, mode=mode)
    signal, kernel = (v, a) if v.size > a.size else (a, v)
    return _slid("convolve", signal, kernel[::-1], before, after)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    before, after = _overhang(mode, a, v)
    if _is_mostly_overhang(before + after, a, v):
        return by_numpy(np.correlate, a, v, mode=mode)
    if v.size > a.size:
        return fresh(_slid("correlate", _conjugated(v), a, before, after)[::-1])
    return _slid("correlate", a, _conjugated(v), before, after)
