"""NumPy's own ufuncs on masked arrays. They work on all the data, and `__array_wrap__` then finds the mask."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.adapters.masked.arithmetic import DOMAINS, is_unsafe_quotient
from jitfuse.adapters.masked.decisions import FALSE, either
from jitfuse.adapters.masked.parts import (
    Optional,
    Parts,
    checked,
    data_of,
    first_masked,
    mask_array,
    mask_items,
    mask_of,
    overlaid,
    present,
    raw_data,
    shrunk,
    union,
)
from jitfuse.wrappers import Unsupported, call, is_a

_FILLS: dict[Any, Any] = vars(np.ma.core)["ufunc_fills"]


def _joint_mask(operands: tuple[Any, ...]) -> Optional:
    """Return the mask that a result gets from its operands. That of a single operand is shared, not copied."""
    if len(operands) == 1:
        return present(mask_array(operands[0]))
    masks = [mask_of(operand).array for operand in operands]
    if all(mask is None for mask in masks):
        return Optional()
    if len(masks) > 2 and masks[2] is not None:  # NumPy may leave that one as it is, whatever its shape
        raise Unsupported
    first, *others = map(mask_items, operands)
    return shrunk(first if len(others) == 1 and others[0] is first else union(first, *others))


def _within_domain(ufunc: np.ufunc, operands: tuple[Any, ...], result: Any) -> tuple[Any, Optional]:
    """Return the data and the mask of a result, with the items masked and replaced that are outside the domain."""
    if len(operands) == 1:
        outside = union(DOMAINS[ufunc](operands[0].data), operands[0].mask.array)
        mask = outside if operands[0].mask.array is None else either(outside.any(), outside, mask_array(operands[0]))
        return overlaid(result, _FILLS[ufunc], outside), present(mask)
    masks = [mask_of(operand).array for operand in operands]
    if masks[0] is not None and masks[0] is masks[1]:
        raise Unsupported
    outside = is_unsafe_quotient(*map(data_of, operands))
    return overlaid(result, _FILLS[ufunc][-1], outside), shrunk(union(*masks, outside))


def wrapped(operands: tuple[Any, ...], result: Any, ufunc: Any = None) -> Parts:
    """Return the masked array for what a ufunc has made of the data of some operands."""
    data, mask = _within_domain(ufunc, operands, result) if DOMAINS.get(ufunc) else (result, _joint_mask(operands))
    return first_masked(*operands).derived(checked(data), mask, is_shared=FALSE)


def applied(ufunc: np.ufunc, *operands: Any, out: Any = None, **options: Any) -> Any:
    if len(operands) != ufunc.nin or ufunc.nout != 1 or ufunc.signature or options.keys() - {"dtype"}:
        raise Unsupported
    out = out[0] if type(out) is tuple else out
    data = list(map(raw_data, operands))
    if out is None:
        return wrapped(operands, call(ufunc, *data, **options), ufunc)
    if type(out) is not Parts:
        return call(ufunc, *data, out=raw_data(out), **options)
    if DOMAINS.get(ufunc) or not out.data.flags.writeable:
        raise Unsupported
    result = call(ufunc, *data, **options)
    if result.shape != out.data.shape or not np.can_cast(result.dtype, out.data.dtype, "same_kind"):
        raise Unsupported
    # NumPy copies the output's mask before it reads those of the operands.
    own = out.derived(out.data, out.mask if out.mask.array is None else out.mask._replace(array=out.mask.array.copy()))
    out.change(mask=_joint_mask(tuple(own if each is out else each for each in operands)), is_shared=FALSE)
    out.data[...] = result
    return out


def clip(a: Parts, min: Any = None, max: Any = None) -> Parts:
    if a.data.dtype.kind in "iu":  # NumPy drops a Python int that no item can pass
        limits = np.iinfo(a.data.dtype)
        min = None if is_a(min, int) and min <= limits.min else min
        max = None if is_a(max, int) and max >= limits.max else max
    operands = (a, *(bound for bound in (min, max) if bound is not None))
    return wrapped(operands, a.data.clip(raw_data(min), raw_data(max)))
