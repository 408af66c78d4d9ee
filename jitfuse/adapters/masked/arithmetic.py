"""The operators of masked arrays, and the elementwise functions of `np.ma`, which also take plain operands."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.adapters.masked.decisions import FALSE, TRUE, any_of, either
from jitfuse.adapters.masked.parts import (
    NONE,
    Optional,
    Parts,
    converted,
    data_of,
    fill_of,
    first_masked,
    mask_items,
    mask_of,
    mask_to_write,
    overlaid,
    present,
    scalar,
    shrunk,
    union,
    with_fill,
)
from jitfuse.wrappers import Unsupported

DOMAINS: dict[Any, Any] = vars(np.ma.core)["ufunc_domain"]  # those of one operand are plain NumPy, and so can be traced

_TINY = np.float64(np.finfo(float).tiny)


def is_unsafe_quotient(a: Any, b: Any) -> Any:
    """Return where `abs(a) * tiny >= abs(b)`. Denormal products are slow, so those that cannot matter are left out."""
    a, b = np.absolute(a), np.absolute(b)
    with np.errstate(all="ignore"):
        return a * np.where((a < 1) & (b > _TINY), 0.0, _TINY) >= b


def unary(function: np.ufunc, a: Any) -> Any:
    data, mask = data_of(a), mask_of(a)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = function(data)
    if domain := DOMAINS[function]:
        mask = present(union(~np.isfinite(result), domain(data), mask.array))
    if not result.ndim:
        return scalar(result, mask.array)
    if mask.array is not None and np.can_cast(data.dtype, result.dtype, "same_kind"):
        result = overlaid(result, data, mask.array)
    return first_masked(a).derived(result, mask)


def binary(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    first, second = data_of(a), data_of(b)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = ufunc(first, second)
    if not result.ndim:
        return result
    if (exists := any_of(mask_of(a).exists, mask_of(b).exists)) is FALSE:
        return first_masked(a, b).derived(result)
    mask = mask_items(a) | mask_items(b)
    return first_masked(a, b).derived(overlaid(result, first, mask), present(mask, exists))


def division(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """Return a quotient or a remainder, which is masked where it is not finite or the divisor is too small."""
    first, second = data_of(a), data_of(b)
    with np.errstate(divide="ignore", invalid="ignore"):
        result = ufunc(first, second)
    mask = union(~np.isfinite(result), mask_of(a).array, mask_of(b).array, is_unsafe_quotient(first, second))
    if not result.ndim:
        return scalar(result, mask)
    result = overlaid(result, 0, mask)
    if np.can_cast(first.dtype, result.dtype):
        result += mask * first
    return first_masked(a, b).derived(result, present(mask))


def power(a: Any, b: Any) -> Any:
    base, exponent = data_of(a), data_of(b)
    if not (base.ndim or exponent.ndim):
        raise Unsupported
    with np.errstate(divide="ignore", invalid="ignore"):
        data = np.power(base, exponent)
    if (mask := union(mask_of(a).array, mask_of(b).array)) is not None:
        data = np.where(mask, base, data)
    result, is_invalid = first_masked(a).derived(data), ~np.isfinite(data)
    if data.dtype.kind in "fc":
        fill = fill_of(result, is_invalid.any())
        result.data = overlaid(data, fill, is_invalid)
    elif mask is None:
        return result
    result.mask = shrunk(union(mask, is_invalid))
    return result


def comparison(compare: Callable[[Any, Any], Any], a: Parts, b: Any) -> Parts:
    """Return `compare(a, b)`. For equality, two masked items are equal, and unequal to any other."""
    result, masks = compare(a.data, data_of(b)), (a.mask.array, mask_of(b).array)
    mask: Optional = NONE
    if (either_masked := union(*masks)) is not None:
        if compare in (operator.eq, operator.ne):
            result = np.where(either_masked, compare(*(FALSE if each is None else each for each in masks)), result)
        mask = present(mask_items(a) | mask_items(b), either_masked.any())
    return a.derived(result, mask, fill=converted(a.fill, bool))


def in_place(function: Callable[[Any, Any], Any], a: Parts, b: Any) -> Parts:
    """Do `a += b` or the like, which leaves the data under the mask as they were."""
    other, more = data_of(b), mask_of(b).array
    if function in (operator.itruediv, operator.ifloordiv):
        more = union(more, is_unsafe_quotient(a.data, other))
    if more is not None:
        if np.broadcast_shapes(a.data.shape, more.shape) != a.data.shape:
            raise Unsupported
        mask = mask_to_write(a, TRUE if a.mask.exists is TRUE else more.any())
        if mask is not None:
            mask |= more
    if a.mask.array is not None:
        neutral = other.dtype.type(function not in (operator.iadd, operator.isub))
        other = np.where(a.mask.array, neutral, other)
    function(a.data, other)
    return a


def power_in_place(a: Parts, b: Any) -> Parts:
    """Do `a **= b`. Items that become invalid are masked in the old mask, which a new one then replaces."""
    if mask_of(b).array is not None or not a.data.flags.writeable:
        raise Unsupported
    old, exponent, data = a.mask, data_of(b), a.data.copy("K")
    with np.errstate(divide="ignore", invalid="ignore"):
        data **= exponent if old.array is None else np.where(old.array, exponent.dtype.type(1), exponent)
    is_invalid = ~np.isfinite(data)
    if data.dtype.kind in "fc":
        data = with_fill(data, fill_of(a, is_invalid.any()), is_invalid)
    mask = is_invalid if old.array is None else either(is_invalid.any(), old.array | is_invalid, old.array)
    a.change(mask=shrunk(mask))
    if old.array is not None:
        old.array[...] = old.array | (is_invalid & old.exists)
    a.data[...] = data
    return a
