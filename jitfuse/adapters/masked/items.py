"""Reads and writes items, masks and fill values, and makes views and copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.adapters.masked.decisions import FALSE, TRUE, any_of
from jitfuse.adapters.masked.parts import (
    HARD_MASK,
    LATE_FILL,
    MASKED,
    NO_MASK,
    Parts,
    blank_mask,
    checked,
    converted,
    dtype_option,
    fill_of,
    filled_items,
    is_set,
    mask_of,
    mask_to_write,
    new_fill,
    plain,
    present,
    raw_data,
    require_soft,
    scalar,
)
from jitfuse.ops.probes import OVERLAPS_OUT_OF_STEP
from jitfuse.wrappers import Unsupported, call, constant, is_a, unless


def index_data(key: Any) -> Any:
    """Return an index with each masked array replaced by its data, which is all that NumPy looks at."""
    return tuple(map(raw_data, key)) if type(key) is tuple else raw_data(key)


def _with_axes(a: Parts) -> Parts:
    if not a.data.ndim:
        raise Unsupported("that gives a masked array with no axes")
    return a


def get_item(a: Parts, key: Any) -> Any:
    key = index_data(key)
    result = a.mapped(lambda array: array[key])
    if not isinstance(result.data, np.ndarray):
        return scalar(result.data, result.mask.array)
    result.is_shared = any_of(a.is_shared, a.mask.exists)
    return _with_axes(result)


def set_item(a: Parts, key: Any, value: Any) -> None:
    index = index_data(key)
    if value is MASKED:
        mask_to_write(a, TRUE)[index] = True
        return
    require_soft(a)
    data, new = raw_data(value), mask_of(value)
    if a.mask.exists is not TRUE and new.exists is not FALSE:
        # NumPy writes the data first, so nothing may change if that fails.
        if not a.data.flags.writeable:
            raise Unsupported
        blank_mask(a.data)[index] = new.array
        mask_to_write(a, new.exists)
    with np.errstate(over="ignore", invalid="ignore"):
        a.data[index] = data
    if a.mask.array is not None and (type(key) is not Parts or type(value) is Parts):
        a.mask.array[index] = False if new.array is None else new.array


def get_mask(a: Parts) -> Any:
    """Return the mask itself, or `nomask`."""
    if a.mask.array is None:
        return FALSE
    unless(~a.mask.exists, NO_MASK)
    return a.mask.array


def set_mask(a: Parts, mask: Any) -> None:
    mask = True if mask is MASKED else raw_data(mask)
    if not isinstance(mask, int | np.bool_) and not (isinstance(mask, np.ndarray) and mask.shape == a.data.shape):
        raise Unsupported
    if isinstance(mask, np.ndarray) and a.mask.array is not None and call(OVERLAPS_OUT_OF_STEP, mask, a.mask.array):
        raise Unsupported("from memory that it shares")  # NumPy then reads items that it has just written
    unless(a.is_hard, HARD_MASK)
    if (target := mask_to_write(a, mask if is_a(mask, np.bool_) else TRUE)) is not None:
        target[...] = mask


def get_fill(a: Parts) -> Any:
    return fill_of(a)[()]


def set_fill(a: Parts, value: Any = None) -> None:
    """Set the fill value. If there is one already it is written to, and so changes for all who have inherited it."""
    fill = new_fill(value, a.data.dtype)
    if a.fill.exists is TRUE:
        a.fill.array[()] = fill
    else:
        unless(a.fill.exists, LATE_FILL)
        a.change(fill=present(fill))


def rearranging(name: str) -> Callable[..., Parts]:
    """Return a method that does the same to the data and to the mask."""

    def method(a: Parts, /, *args: Any, **options: Any) -> Parts:
        plain([args, list(options.values())])
        return _with_axes(a.mapped(lambda array: getattr(array, name)(*args, **options)))

    return method


def viewed(function: Any, a: Parts, /, *args: Any, **options: Any) -> Parts:
    """Return what one of NumPy's functions gives that comes down to `reshape` or `transpose`."""
    plain([args, list(options.values())])
    return a.mapped(lambda array: function(array, *args, **options))


def flipped(function: Any, a: Parts, /, *args: Any, **options: Any) -> Parts:
    return get_item(viewed(function, a, *args, **options), ...)


def roll(a: Parts, shift: Any, axis: Any = None) -> Parts:
    require_soft(a)
    result = viewed(np.roll, a, shift, constant(axis))
    return result.derived(result.data, result.mask, fill=converted(a.fill, a.data.dtype))


def take(a: Parts, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    """Return items by their positions. Unlike indexing, this passes on no fill value."""
    taken = a.mapped(lambda array: array.take(plain(indices), constant(axis), mode=mode))
    if not taken.data.ndim:
        return scalar(taken.data, taken.mask.array)
    return Parts(taken.data, taken.mask, is_shared=taken.mask.exists)


def ravel(a: Parts, order: Any = "C") -> Parts:
    if order not in ("C", "F"):
        raise Unsupported
    return a.mapped(lambda array: array.ravel(order))


def astype(a: Parts, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> Parts:
    data = checked(a.data.astype(dtype_option(dtype), order=order, casting=casting, copy=is_set(copy)))
    return a if data is a.data else a.rebuilt(data, copies_mask=True)


def rounded(a: Parts, decimals: Any = 0) -> Parts:
    data = a.data.round(plain(decimals))
    return a.derived(data[...] if data is a.data else data, a.mask)


def component(a: Parts, data: Any) -> Parts:
    """Return the real or the imaginary part, which has a copy of the mask."""
    mask = a.mask
    return Parts(data[...], mask if mask.array is None else mask._replace(array=mask.array.copy("C")))


def compressed(a: Parts) -> Any:
    return a.data[...].ravel() if a.mask.array is None else a.data[~get_mask(a)]


def nonzero(a: Parts) -> Any:
    return filled_items(a, 0).nonzero()


def like(function: Any, a: Parts, *args: Any, **options: Any) -> Parts:
    """Return what `np.zeros_like` and its kin make, which has a copy of the mask."""
    if len(args) > 1 + (function is np.full_like) or options.keys() - {"dtype", "fill_value"}:
        raise Unsupported
    plain([args, list(options.values())])
    return a.rebuilt(checked(call(function, a.data, *args, **options)), copies_mask=True)
