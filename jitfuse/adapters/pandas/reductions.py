"""pandas's reductions along one axis of an array. They skip NaN, and give NaN where there are too few items."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.adapters.pandas.items import numbers
from jitfuse.wrappers import require, unless


def _skips(values: Any, skipna: bool) -> bool:
    return numbers(values).dtype.kind == "f" and skipna


def _without_nan(values: Any, skipna: bool, neutral: float) -> Any:
    return np.where(values == values, values, neutral) if _skips(values, skipna) else values


def count(values: Any, axis: int, skipna: bool = True) -> Any:
    return (values == values if _skips(values, skipna) else np.ones_like(values, bool)).sum(axis)


def _nan_below(result: Any, items: Any, least: int) -> Any:
    if result.dtype.kind == "f":
        return np.where(items < least, np.nan, result)[()]
    unless(items < least, "there are too few integers")
    return result


def total(values: Any, axis: int, skipna: bool, min_count: int = 0) -> Any:
    result = _without_nan(values, skipna, 0).sum(axis)
    return _nan_below(result, count(values, axis, skipna), min_count) if min_count > 0 else result


def product(values: Any, axis: int, skipna: bool, min_count: int = 0) -> Any:
    result = _without_nan(values, skipna, 1).prod(axis)
    return _nan_below(result, count(values, axis, skipna), min_count) if min_count > 0 else result


def _as_floats(values: Any) -> Any:
    return values if numbers(values).dtype.kind == "f" else values.astype(np.float64)


def _quotient(total: Any, items: Any) -> Any:
    with np.errstate(all="ignore"):
        return total / items


def mean(values: Any, axis: int, skipna: bool) -> Any:
    items, result = count(values, axis, skipna), _as_floats(_without_nan(values, skipna, 0)).sum(axis)
    return _quotient(result, items.astype(result.dtype))


def variance(values: Any, axis: int, skipna: bool, ddof: int = 1) -> Any:
    dtype, items, wide = _as_floats(values).dtype, count(values, axis, skipna), values.astype(np.float64)
    centre = _quotient(_without_nan(wide, skipna, 0).sum(axis), items)
    squares = ((np.expand_dims(centre, axis) if values.ndim > 1 else centre) - wide) ** 2
    squares = np.where(wide == wide, squares, 0) if _skips(values, skipna) else squares
    result = _quotient(squares.sum(axis), items - ddof)
    return _nan_below(result, items, max(ddof + 1, 1)).astype(dtype)


def deviation(values: Any, axis: int, skipna: bool, ddof: int = 1) -> Any:
    return np.sqrt(variance(values, axis, skipna, ddof))


def _extreme(function: Callable[..., Any], sign: int, values: Any, axis: int, skipna: bool) -> Any:
    if (kind := numbers(values).dtype.kind) == "f":
        initial = sign * np.inf
    else:
        initial = sign > 0 if kind == "b" else np.iinfo(values.dtype).max if sign > 0 else np.iinfo(values.dtype).min
    result = function(_without_nan(values, skipna, initial), axis, initial=initial)
    return _nan_below(result, count(values, axis, skipna), 1)


least, greatest = functools.partial(_extreme, np.min, 1), functools.partial(_extreme, np.max, -1)


def position(function: Callable[..., Any], values: Any) -> Any:
    """Return where the first extreme of a column is, by `np.argmin` or `np.argmax`."""
    if numbers(values).dtype.kind == "f":
        unless((values != values).all() | np.isinf(values).any(), "there is no finite extreme")
    return function(_without_nan(values, True, np.inf if function is np.argmin else -np.inf))


def _has_numbers(values: Any, axis: int) -> Any:
    unless(count(values, axis) == 0, "there is no number to put in order")
    return _as_floats(numbers(values, "iuf"))


def median(values: Any, axis: int, skipna: bool) -> Any:
    require(skipna)
    return np.nanmedian(_has_numbers(values, axis), axis)


def quantile(values: Any, q: Any) -> Any:
    require(numbers(values).dtype in (np.float64, np.int64))
    return np.nanquantile(_has_numbers(values, 0), q)


def any_true(values: Any, axis: int, skipna: bool) -> Any:
    return _without_nan(values, skipna, 0).any(axis)


def all_true(values: Any, axis: int, skipna: bool) -> Any:
    return numbers(values).all(axis)
