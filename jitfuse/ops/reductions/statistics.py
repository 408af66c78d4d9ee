"""Means and spreads, and the forms of reductions that skip NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, Raw, as_python, result_order
from jitfuse.ops.core.convert import asarray, weak
from jitfuse.ops.core.numeric import ABSENT, delivered, fresh, is_inexact, refuse, stand_in, widened, xp
from jitfuse.ops.core.primitives import cast, filled, parts
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Method, call, implements
from jitfuse.ops.reductions import folds
from jitfuse.ops.reductions.folds import axes_of, count, without


def _checked_axes(a: Array, axis: Any, dtype: Any) -> tuple[int, ...]:
    if (not a.ndim and axis not in (None, ())) or (dtype is not None and np.dtype(dtype).kind not in "fc"):
        raise Unsupported("a mean along an axis of a scalar, or in a dtype that is not a float")
    return axes_of(a, axis)


def _items(a: Array, axes: tuple[int, ...], where: Raw, ddof: float = 0) -> Any:
    """Return the divisor of a mean or a variance: a number, or under a mask an array."""
    if current().is_from_data(size := count(a, axes)):
        current().exit_if_below(size, math.floor(ddof) + 1, "a mean or variance of too few items")
    if where is False or (not current().is_from_data(size) and size <= ddof):
        raise Unsupported("a mean or variance of too few items, of which NumPy warns")
    if where is not True:
        items = xp.sum(filled(a.shape, asarray(where)), axes, keepdims=True) - ddof
        fp_errors.warns_if(items <= 0)
        return xp.maximum(items, 0)
    return size - ddof


def _shared(total: Array, items: Any) -> Array:
    return cast(widened(total) / items, total.dtype)


@implements(np.mean, Method("mean"))
def mean(
    a: Array, axis: Any = None, dtype: Any = None, out: Raw = None, keepdims: bool = False, *, where: Raw = True
) -> Array:
    axes = _checked_axes(a, axis, dtype)
    result_dtype = dtype if dtype is not None else a.dtype if is_inexact(a) else np.dtype(np.float64)
    x = widened(a) if dtype is None and is_inexact(a) else cast(a, result_dtype)
    average = _shared(xp.sum(x, axes, keepdims=True, where=where), _items(a, axes, where))
    return delivered(without(cast(average, result_dtype), axes, keepdims, a), out)


def squared_magnitude(x: Array) -> Array:
    if x.dtype.kind != "c":
        return x * x
    fp_errors.watch_finite(x)  # NumPy may multiply by the conjugate
    real, imag = parts(x)
    return real * real + imag * imag


def _spread(
    finish: Callable[[Array], Array],
    /,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Raw = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Raw = True,
    mean: Array | None = None,
) -> Array:
    axes = _checked_axes(a, axis, dtype)
    if a.dtype.kind == "V" or (mean is not None and not (is_inexact(mean) and is_inexact(a))):
        raise Unsupported(f"this variance of {a.dtype}")
    dtype = np.float64 if dtype is None and not is_inexact(a) else dtype
    if mean is None:  # two passes: a large mean must not cancel
        mean = _shared(xp.sum(a, axes, dtype, keepdims=True, where=where), _items(a, axes, where))
    if (centred := a - mean).shape != a.shape:
        raise Unsupported("a variance whose mean= has more items than its data")
    total = xp.sum(squared_magnitude(centred), axes, dtype, keepdims=True, where=where)
    return delivered(without(finish(_shared(total, _items(a, axes, where, ddof))), axes, keepdims, a), out)


implements(np.var, Method("var"))(partial(_spread, lambda variance: variance))
implements(np.std, Method("std"))(partial(_spread, np.sqrt))


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, out: Raw = None, keepdims: bool = False) -> Array:
    return delivered(xp.max(a, axis, keepdims=keepdims) - xp.min(a, axis, keepdims=keepdims), out)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    is_python = type(np.count_nonzero(stand_in(a), axis, keepdims=keepdims)) is int  # before NumPy 2.3
    total = xp.sum(a.astype(bool, copy=False), axis, keepdims=keepdims)
    return as_python(total) if is_python else total


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: Array | None = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    axis = tuple(axis) if type(axis) is list else axis
    axes = _checked_axes(a, axis, None)
    if a.size == 0:
        raise Unsupported("an average of no items")
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = asarray(count(a, axes), result.dtype)
    else:
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
                raise ValueError("the weights do not fit the axes")
            weights = weights.transpose(np.argsort(axes).tolist())
            weights = weights.reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
        dtype = np.result_type(a.dtype, weights.dtype, *([] if is_inexact(a) else [np.float64]))
        scale = xp.sum(weights, axis, dtype, keepdims=keepdims)
        refuse(scale == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = xp.sum(xp.multiply(a, weights, dtype=dtype), axis, keepdims=keepdims) / scale
    if not returned:
        return result
    return result, fresh(filled(result.shape, scale), scale.order_for("K") if scale.shape == result.shape else None)


def _nan_as(value: float, a: Array) -> Array:
    if a.dtype.kind == "V":
        raise Unsupported(f"skipping NaN in {a.dtype}")
    if not is_inexact(a):
        return a
    return fresh(xp.where(xp.isnan(a), value, a), a.order_for("K"), a.is_scalar)  # NumPy works on a copy


def _skipping(function: Any, neutral: float, /, a: Array, *args: Raw, **kwargs: Raw) -> Array:
    return function(_nan_as(neutral, a), *args, **kwargs)


implements(np.nansum)(partial(_skipping, np.sum, 0))
implements(np.nanprod)(partial(_skipping, np.prod, 1))
implements(np.nancumsum)(partial(_skipping, np.cumsum, 0))
implements(np.nancumprod)(partial(_skipping, np.cumprod, 1))


def _nan_extreme(
    ufunc: Any, neutral: float, /, a: Array, axis: Any = None, out: Raw = None, keepdims: bool = False
) -> Array:
    if a.dtype.kind == "c":
        raise Unsupported("the extremes of complex numbers, skipping NaN")
    items = fresh(_nan_as(neutral, a), result_order(a.ndim, [a]))  # here NumPy makes no copy
    result = folds.extreme(ufunc, items, axis, None, keepdims, ABSENT)
    if is_inexact(a):
        fp_errors.warns_if(has_none := xp.all(xp.isnan(a), axis, keepdims=keepdims))
        result = xp.where(has_none, np.nan, result)
    return delivered(fresh(result, result_order(result.ndim, [result])), out)


def _nan_position(
    op: str, neutral: float, /, a: Array, axis: Any = None, out: Raw = None, *, keepdims: bool = False
) -> Array:
    result = folds.position_of(op, _nan_as(neutral, a), axis, keepdims=keepdims)
    if is_inexact(a):
        refuse(xp.all(xp.isnan(a), axis), ValueError, "All-NaN slice encountered")
    return delivered(result, out)


implements(np.nanmax)(partial(_nan_extreme, np.maximum, -np.inf))
implements(np.nanmin)(partial(_nan_extreme, np.minimum, np.inf))
implements(np.nanargmax)(partial(_nan_position, "argmax", -np.inf))
implements(np.nanargmin)(partial(_nan_position, "argmin", np.inf))


def _present(a: Array, axis: Any, dtype: Any, ddof: float = 0) -> Array:
    """Return a mask of the items that are not NaN."""
    _items(a, _checked_axes(a, axis, dtype), True, ddof)
    return fresh(_nan_as(0, a) == a, a.order_for("K"))


@implements(np.nanmean)
def nanmean(a: Array, axis: Any = None, dtype: Any = None, out: Raw = None, keepdims: bool = False) -> Array:
    if not is_inexact(a):
        return mean(a, axis, dtype, out, keepdims)
    items = xp.sum(_present(a, axis, dtype), axis, keepdims=keepdims)
    fp_errors.warns_if(items == 0)
    return delivered(_shared(xp.nansum(a, axis, dtype, keepdims=keepdims), items), out)


def _nan_spread(
    finish: Callable[[Array], Array],
    /,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Raw = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    if not is_inexact(a):
        return _spread(finish, a, axis, dtype, out, ddof, keepdims)
    present, axes = _present(a, axis, dtype, ddof), axes_of(a, axis)
    centred = xp.where(present, cast(a - nanmean(a, axis, dtype, keepdims=True), a.dtype), 0)
    items = _items(a, axes, present, ddof)
    variance = xp.where(
        items > 0, _shared(xp.sum(squared_magnitude(centred), axes, dtype, keepdims=True), items), np.nan
    )
    return delivered(without(finish(variance), axes, keepdims, present), out)


implements(np.nanvar)(partial(_nan_spread, lambda variance: variance))
implements(np.nanstd)(partial(_nan_spread, np.sqrt))


@implements(np.cov)
def cov(m: Array, y: Array | None = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    tables = [m] if y is None else [m, y]
    if any(x.ndim not in (1, 2) or x.size == 0 or (x.ndim == 2 and not rowvar and x.shape[0] == 1) for x in tables):
        raise Unsupported("the covariance of an array of this shape")
    dtype = np.result_type(np.float64, *(x.dtype for x in tables))
    rows = xp.concatenate([cast(x[None] if x.ndim == 1 else x if rowvar else x.T, dtype) for x in tables])
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof is not whole")
    freedom = _items(rows, (1,), True, (not bias) if ddof is None else ddof)
    centred = rows - mean(rows, 1, keepdims=True)
    share = weak(call(operator.truediv, 1.0, freedom)) if type(freedom) is ix.Expr else 1 / freedom
    return (xp.dot(centred, centred.conj().T) * share).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array | None = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if covariance.dtype.kind == "c":
        raise Unsupported("the correlation of complex numbers")
    if not covariance.ndim:
        return covariance / covariance
    spread = xp.sqrt(covariance.diagonal())
    return xp.clip(covariance / spread[:, None] / spread, -1, 1)
