"""Medians and quantiles: the items at one or two ranks of each row, and NumPy's arithmetic on those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Order
from jitfuse.ops.core import convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Operand, new
from jitfuse.ops.core.native import comparable, native, restored
from jitfuse.ops.core.numeric import by_numpy, fresh, is_inexact, refuse, repeated_axes, xp
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.shapes.views import reshape

_SHORTEST_UNMASKED_ROW = 600  # below it, `nanmedian` of several rows adds the middle item to itself and halves that

# Before 2.4.1, NumPy worked out the ranks of float32 data in float32.
_RANKS_ARE_WIDE = np.lib.NumpyVersion(np.__version__) >= "2.4.1"


class _Rows:
    """The items of an array over which a statistic is taken, along a last axis."""

    def __init__(self, a: Array, axis: Any, skips_nan: bool, shows_zeros: bool = False) -> None:
        """If the result `shows_zeros` with their signs, the items are taken in NumPy's order."""
        self.a, self.skips_nan, self.shows_zeros = a, skips_nan and is_inexact(a), shows_zeros
        self.axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        if not self.axes or a.size == 0:
            raise Unsupported("an order statistic of nothing")
        self.kept = [k for k in range(a.ndim) if k not in self.axes]
        self.batch, self.length = tuple(a.shape[k] for k in self.kept), math.prod(a.shape[k] for k in self.axes)
        current().exit_if_below(self.length, 1, "an order statistic of nothing")
        order = a.order_for("C" if shows_zeros else "K")
        items = comparable(a).transpose([*self.kept, *(k for k in order if k in self.axes)])
        self.items = items if len(self.axes) == 1 else reshape(items, (*self.batch, self.length))
        self.count = convert.asarray(self.length)  # of the items that have a rank
        if self.skips_nan:
            self.count = xp.sum(self.items == self.items, -1, keepdims=True)
            fp_errors.warns_if(self.count == 0)

    def at(self, *ranks: Array) -> list[Array]:
        """Return the items at these ranks, which have one shape. NaN is last, and so is any item of a row of NaN."""
        width = ranks[0].shape[-1]
        joined = primitives.concatenate(ranks, ranks[0].ndim - 1)
        options = (int(len(ranks) > 1), int(self.skips_nan)) if self.shows_zeros else ()
        operands = [(self.items, 1), (joined, 1)]
        found = native("select", operands, self.batch, joined.shape[-1:], self.items.dtype, options)
        found = restored(found, self.a.dtype)
        return [found[..., at * width : (at + 1) * width] for at in range(len(ranks))]

    def with_nan(self, result: Array) -> Array:
        """Return a result, with NaN for the rows that hold one, unless those are skipped."""
        if self.skips_nan or not is_inexact(self.a):
            return result
        return xp.where(xp.any(self.items != self.items, -1, keepdims=True), np.nan, result)

    def kept_order(self) -> Order:
        """Return the memory order of the other axes, once NumPy has merged several into one."""
        a, kept = self.a, self.kept
        if len(self.axes) > 1 and len(kept) > 1:
            a, kept = reshape(a.transpose([*kept, *sorted(self.axes)]), (*self.batch, self.length)), [*range(len(kept))]
        if self.skips_nan and len(kept) > 1 and repeated_axes(a):
            raise Unsupported("nanmedian of a broadcast array, whose result's order follows from masked arrays")
        return tuple(kept.index(k) for k in a.order_for("K") if k in kept)

    def with_axes(self, result: Array, keepdims: bool) -> Array:
        return xp.expand_dims(result, [k - self.a.ndim for k in self.axes]) if keepdims else result


def _vector(x: Array) -> Array:
    return x if x.ndim else x[None]


def _median(skips_nan: bool, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if a.size == 0 and not skips_nan:  # of which NumPy warns
        return by_numpy(np.median, a, axis=axis, keepdims=keepdims)
    rows = _Rows(a, axis, skips_nan)
    count = _vector(rows.count)
    dtype = a.dtype if is_inexact(a) else np.dtype(np.float64)
    wide = np.promote_types(dtype, np.float32)
    if rows.skips_nan and dtype != wide:
        raise Unsupported("nanmedian of 16-bit floats")
    if not rows.skips_nan and type(rows.length) is int and rows.length % 2:
        middle = cast(rows.at(count // 2)[0], wide) + 0
    else:
        low, high = (cast(item, wide) for item in rows.at((count - 1) // 2, count // 2))
        is_single = count % 2 == 1
        if rows.skips_nan and rows.kept:
            is_single = is_single & (convert.asarray(rows.length) >= _SHORTEST_UNMASKED_ROW)
        middle = xp.where(is_single, low + 0, (low + 0 + high) / 2)
    is_by_rows = skips_nan and ix.bounds(rows.length)[0] >= _SHORTEST_UNMASKED_ROW
    result = fresh(rows.with_nan(cast(middle, dtype))[..., 0], None if is_by_rows else rows.kept_order())
    return rows.with_axes(result, keepdims)


def _plotting_position(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _rounded_up(index: Array, stays: Array | bool = True) -> Array:
    """Return the next rank, or the index itself where that is whole and `stays`."""
    below = xp.floor(index)
    return xp.where((index == below) & stays, below, below + 1)


# From the number of items and the quantile to a rank. That is whole for the first kind, and fractional for the second.
_PICKING: dict[str, Callable[[Array, Array], Array]] = {
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: _rounded_up(n * q - 1),
    "closest_observation": lambda n, q: _rounded_up(index := n * q - 1 - 0.5, cast(index, np.int64) % 2 == 1),
}
_INTERPOLATING: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _interpolated(rows: _Rows, count: Array, q: Array, method: str, dtype: np.dtype) -> Array:
    with fp_errors.unwatched():
        index, last = _INTERPOLATING[method](count, q), count - 1
        is_first, is_last, below = index < 0, index >= last, xp.floor(index)
        ranks = [cast(xp.where(is_first, 0, xp.where(is_last, last, rank)), np.int64) for rank in (below, below + 1)]
        weight = index - xp.where(is_first, 0, xp.where(is_last, -1, below))
        if method == "midpoint":
            weight = xp.where(index == below, 0.0, 0.5)
        elif method == "averaged_inverted_cdf":
            weight = xp.where(weight == 0, 0.5, 1.0)
    low, high = rows.at(*ranks)
    rise = high - low
    return xp.where(weight >= 0.5, high - rise * cast(1 - weight, dtype), low + rise * cast(weight, dtype))


def _quantile(
    whole: int,
    skips_nan: bool,
    a: Array,
    q: Operand,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    is_weak, q = convert.is_number(q), convert.asarray(q)
    if not (q.dtype == np.float64 or (q.dtype.kind in "iu" and whole > 1)) or q.ndim > 1 or q.size == 0:
        raise Unsupported("quantiles that are not a float64 or a vector of them")
    if a.dtype.char not in "bBhHiIlLqQfd" or method not in (*_PICKING, *_INTERPOLATING):
        raise Unsupported(f"quantiles of {a.dtype} with method={method!r}")
    if a.dtype == np.float32 and not (_RANKS_ARE_WIDE and (is_weak or (q.ndim and not skips_nan))):
        raise Unsupported("quantiles of float32, whose dtype or rounding depends on NaN or on the version of NumPy")
    rows, share = _Rows(a, axis, skips_nan, is_inexact(a)), _vector(q / whole if whole > 1 else q)
    message = f"{'Percentiles' if whole > 1 else 'Quantiles'} must be in the range [0, {whole}]"
    refuse(~((share >= 0) & (share <= 1)), ValueError, message)
    count = cast(rows.count, np.float64)
    if method in _PICKING:
        (result,) = rows.at(cast(_PICKING[method](count, share), np.int64))
    else:
        result = _interpolated(rows, count, share, method, np.result_type(a.dtype, 1.0 if is_weak else np.float64))
    result = rows.with_nan(result)
    if not q.ndim:
        return rows.with_axes(fresh(result[..., 0]), keepdims)
    order = (*range(1, result.ndim), 0) if skips_nan else None
    return rows.with_axes(new(xp.moveaxis(result, -1, 0).node, order), keepdims)


for _skips_nan, _prefix in enumerate(("", "nan")):
    implements(getattr(np, f"{_prefix}median"))(functools.partial(_median, bool(_skips_nan)))
    implements(getattr(np, f"{_prefix}quantile"))(functools.partial(_quantile, 1, bool(_skips_nan)))
    implements(getattr(np, f"{_prefix}percentile"))(functools.partial(_quantile, 100, bool(_skips_nan)))
