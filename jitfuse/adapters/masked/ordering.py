"""What needs the items in order. The masked ones come last."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.adapters.masked import items
from jitfuse.adapters.masked.parts import HARD_MASK, Parts, filled_items, is_set, mask_items, present
from jitfuse.wrappers import Unsupported, constant, unless


def argsort(a: Parts, axis: Any = ..., kind: Any = None) -> Any:
    if axis is ... and a.data.ndim > 1:  # for which NumPy warns
        raise Unsupported
    last = np.nan if a.data.dtype.kind == "f" else np.ma.minimum_fill_value(a.data.dtype)
    return filled_items(a, last).argsort(-1 if axis is ... else constant(axis), constant(kind))


def _median_along(values: Any, is_masked: Any, axis: int) -> Any:
    """Return the medians of floats in which the masked items are infinite. The axis is kept."""
    ordered, count = np.sort(values, axis), (~is_masked).sum(axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, at, axis) for at in (np.maximum(count - 1, 0) // 2, count // 2))
    last = np.take(ordered, [-1], axis)
    return np.where(np.isnan(last), last, np.where(count == 0, 0, low + high) / 2)


def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if type(a) is not Parts or a.data.dtype.kind != "f" or type(axis := constant(axis)) is tuple or a.data.size == 0:
        raise Unsupported
    unless(a.is_hard, HARD_MASK)  # by NumPy's sort, which then gives another median
    values, is_masked = filled_items(a, np.inf), mask_items(a)
    if axis is None or a.data.ndim == 1:
        if is_set(keepdims) or axis not in (None, 0, -1):
            raise Unsupported
        middle = _median_along(values.ravel(), is_masked.ravel(), 0)[0]
        unless(is_masked.all() | ~np.isfinite(middle), "the median of a masked array is not a finite number")
        return middle
    medians = _median_along(values, is_masked, axis).squeeze(axis).copy()
    result = Parts(medians, present(is_masked.all(axis) & a.mask.exists, a.mask.exists))
    return items.get_item(result, (*[slice(None)] * (axis % a.data.ndim), None)) if is_set(keepdims) else result
