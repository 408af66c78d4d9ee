"""Folds along axes: the methods of ufuncs, and the functions that are short for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import FOLDS
from jitfuse.ops.core import primitives
from jitfuse.ops.core.array import Array, Raw, Weak, result_order
from jitfuse.ops.core.convert import as_dtype, asarray, operand, result_type
from jitfuse.ops.core.numeric import ABSENT, by_numpy, delivered, fresh, is_half, stand_in, widened, xp
from jitfuse.ops.core.primitives import cast, constant, filled, from_parts, parts
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Member, Method, implements
from jitfuse.ops.core.selected import where_selected
from jitfuse.ops.elementwise.ufuncs import UFUNCS

_ON_BOOLS = {
    "add": "bitwise_or", "maximum": "bitwise_or", "fmax": "bitwise_or", "logical_or": "bitwise_or",
    "multiply": "bitwise_and", "minimum": "bitwise_and", "fmin": "bitwise_and", "logical_and": "bitwise_and",
    "logical_xor": "bitwise_xor",
}  # fmt: skip


def axes_of(x: Array, axis: Any) -> tuple[int, ...]:
    np.add.reduce(stand_in(x), axis)  # NumPy's own check, which lets a 0-d array have an axis 0
    return tuple(range(x.ndim)) if axis is None or not x.ndim else normalize_axis_tuple(axis, x.ndim)


def count(x: Array, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def without(kept: Array, axes: Sequence[int], keepdims: bool, like: Array | None = None) -> Array:
    """Turn a reduction that has kept all its axes into the result that NumPy gives, in the memory order of `like`."""
    left = [axis for axis in range(kept.ndim) if keepdims or axis not in axes]
    shape = tuple(kept.shape[axis] for axis in left)
    index = dict(zip(left, ix.axes(shape)))
    order = None if like is None else tuple(left.index(i) for i in result_order(like.ndim, [like]) if i in left)
    return fresh(kept.viewed(shape, [index.get(axis, 0) for axis in range(kept.ndim)]), order)


def _fold_for(ufunc: Any, dtype: np.dtype) -> str | None:
    """Return the primitive that does what the ufunc does in this dtype."""
    name = ufunc.__name__
    if dtype.kind == "b":
        name = _ON_BOOLS.get(name, name)
    elif dtype.kind in "iu":
        name = {"fmax": "maximum", "fmin": "minimum"}.get(name, name)
    elif (dtype.kind == "c" and name != "add") or (is_half(dtype) and name == "multiply"):
        return None
    return name if name in FOLDS else None


def _neutral(op: str, dtype: np.dtype) -> Array:
    if op not in ("maximum", "minimum"):
        return cast(constant(getattr(np, op).identity), dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    return constant(low if op == "maximum" else high, dtype)


def _folded(op: str, x: Array, axes: Sequence[int]) -> Array:
    if x.dtype.kind == "c":
        return from_parts(*(_folded(op, part, axes) for part in parts(x)))
    if x.size == 0:
        return filled(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), _neutral(op, x.dtype))
    if count(x, axes) == 1:
        return x + 0 if op == "add" else x  # a sum starts from 0.0, so it is never -0.0
    result = primitives.reduce(op, x, axes)
    if op in ("maximum", "minimum") and current().is_from_data(size := count(x, axes)):
        return primitives.unless_empty(result, size, _neutral(op, x.dtype))
    return result


def _may_be_negative_zero(value: Any) -> bool:
    if type(value) in (Array, Weak):
        return result_type(value).kind not in "biu"
    return any(part == 0 and math.copysign(1, part) < 0 for part in (value.real, value.imag))


def _signed_sum(x: Array, axes: Sequence[int]) -> Array:
    """Return the sum that starts from -0.0, and so is -0.0 where all the items are."""
    if x.dtype.kind == "c":
        return from_parts(*(_signed_sum(part, axes) for part in parts(x)))
    total = _folded("add", x, axes)
    return xp.where(_folded("bitwise_and", xp.signbit(x), axes) & (total == 0), -total, total)


def reduce(
    ufunc: Any,
    /,
    array: Array,
    axis: Any = 0,
    dtype: Any = None,
    out: Raw = None,
    keepdims: bool = False,
    initial: Raw = ABSENT,
    where: Raw = True,
) -> Array:
    masks = [] if where is True else [asarray(where)]
    start = [] if initial is ABSENT else [operand(initial)]
    if any(mask.dtype != bool for mask in masks) or any(type(s) is Array and s.ndim for s in start):
        raise Unsupported("a reduction whose mask is not bool, or whose initial value is not a scalar")
    if array.dtype.kind == "c" and dtype is not None and np.dtype(dtype).kind not in "bc":
        raise Unsupported("a cast that discards an imaginary part, of which NumPy warns")
    if masks and not start and ufunc.identity is None:
        raise ValueError("a masked reduction with no identity needs an initial value")
    options = {"initial": 1} if start else {}
    result_dtype = ufunc.reduce(stand_in(array), axis, dtype, None, keepdims, **options).dtype
    axes, op = axes_of(array, axis), _fold_for(ufunc, result_dtype)
    if op is None:
        if masks or start:
            raise Unsupported(f"{ufunc.__name__}.reduce in {result_dtype} with initial= or where=")
        return delivered(by_numpy(ufunc.reduce, array, axis=axis, dtype=dtype, keepdims=keepdims), out)
    if ufunc.identity is None and not start:
        current().exit_if_below(count(array, axes), 1, f"the {ufunc.__name__} of no items")
    x = widened(cast(array, result_dtype))
    keeps_sign = op == "add" and x.dtype.kind not in "iu" and any(map(_may_be_negative_zero, start))
    for mask in masks:
        neutral = _neutral(op, x.dtype)
        x = where_selected(filled(x.shape, mask), x, -neutral if keeps_sign else neutral)
    result = _signed_sum(x, axes) if keeps_sign else _folded(op, x, axes)
    for value in start:
        if type(value) is Array and result_dtype.kind in "iu" and not np.can_cast(value.dtype, result_dtype):
            raise Unsupported("an initial value that may not fit the dtype of its reduction")
        result = getattr(np, op)(widened(as_dtype(value, result_dtype)), result)
    return delivered(without(cast(result, result_dtype), axes, keepdims, array), out)


def accumulate(ufunc: Any, /, array: Array, axis: Any = 0, dtype: Any = None, out: Raw = None) -> Array:
    if array.dtype.kind == "c" and dtype is not None and np.dtype(dtype).kind not in "bc":
        raise Unsupported("a cast that discards an imaginary part, of which NumPy warns")
    result_dtype = ufunc.accumulate(stand_in(array), axis, dtype).dtype
    (along,), op = axes_of(array, axis), _fold_for(ufunc, result_dtype)
    if op is None or is_half(result_dtype):  # a 16-bit running total is rounded at every item
        return delivered(by_numpy(ufunc.accumulate, array, axis=axis, dtype=dtype), out)
    x = cast(array, result_dtype)
    if x.size and x.dtype.kind == "c":
        x = from_parts(*(primitives.scan(op, part, along) for part in parts(x)))
    elif x.size:
        x = primitives.scan(op, x, along)
    return delivered(fresh(x, result_order(x.ndim, [array])), out)


def outer(ufunc: Any, a: Array, b: Array, /, *, out: Raw = None, dtype: Any = None) -> Any:
    shape = (*a.shape, *[1] * b.ndim)
    return ufunc(a.viewed(shape, ix.axes(shape)[: a.ndim]), b, dtype=dtype, **({} if out is None else {"out": out}))


for _ufunc in UFUNCS:
    if _ufunc.nin == 2:
        implements(Member(_ufunc, "outer"))(partial(outer, _ufunc))
    if (_ufunc.nin, _ufunc.nout) == (2, 1):
        implements(Member(_ufunc, "reduce"))(partial(reduce, _ufunc))
        if _ufunc is not np.ldexp:  # NumPy has no loop for it
            implements(Member(_ufunc, "accumulate"))(partial(accumulate, _ufunc))


def total(
    ufunc: Any,
    /,
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Raw = None,
    keepdims: bool = False,
    initial: Raw = ABSENT,
    where: Raw = True,
) -> Array:
    return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def extreme(
    ufunc: Any,
    /,
    a: Array,
    axis: Any = None,
    out: Raw = None,
    keepdims: bool = False,
    initial: Raw = ABSENT,
    where: Raw = True,
) -> Array:
    return reduce(ufunc, a, axis, None, out, keepdims, initial, where)


def _truth(
    ufunc: Any, /, a: Array, axis: Any = None, *, out: Raw = None, keepdims: bool = False, where: Raw = True
) -> Array:
    return reduce(ufunc, a, axis, bool, out, keepdims, ABSENT, where)


def flattened(a: Array, axis: Any) -> tuple[Array, int]:
    """Return the array and the axis, for the functions that take no axis to mean the flattened array."""
    if axis is None or not a.ndim:
        a = a if a.ndim == 1 else a.reshape(a.size)
    return a, normalize_axis_index(0 if axis is None else axis, a.ndim)


def position_of(op: str, /, a: Array, axis: Any = None, out: Raw = None, *, keepdims: bool = False) -> Array:
    shape = getattr(np, op)(stand_in(a), axis, keepdims=keepdims).shape
    if a.dtype.kind in "cV" or a.size == 0:
        return delivered(by_numpy(getattr(np, op), a, axis=axis, keepdims=keepdims), out)
    current().exit_if_below(count(a, axes_of(a, axis)), 1, f"the {op} of no items")
    x, along = flattened(a, axis)
    found = primitives.reduce(op, widened(x), [along])
    if x.ndim == 1:
        return delivered(fresh(found.viewed(shape, [0])), out)
    return delivered(without(found, [along], keepdims), out)


def running(ufunc: Any, /, a: Array, axis: Any = None, dtype: Any = None, out: Raw = None) -> Array:
    return accumulate(ufunc, *flattened(a, axis), dtype, out)


def _cumulative(
    ufunc: Any, x: Array, /, *, axis: Any = None, dtype: Any = None, out: Raw = None, include_initial: bool = False
) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError("an array of several axes needs axis=")
    if type(axis) is tuple:
        raise Unsupported("a cumulative sum or product with a tuple as its axis")
    x, along = flattened(x, axis)
    result = accumulate(ufunc, x, along, dtype)
    if include_initial:
        first = xp.full_like(result, ufunc.identity, shape=(*x.shape[:along], 1, *x.shape[along + 1 :]))
        result = xp.concatenate([first, result], along)
    return delivered(result, out)


implements(np.sum, Method("sum"))(partial(total, np.add))
implements(np.prod, Method("prod"))(partial(total, np.multiply))
implements(np.max, np.amax, Method("max"))(partial(extreme, np.maximum))
implements(np.min, np.amin, Method("min"))(partial(extreme, np.minimum))
implements(np.any, Method("any"))(partial(_truth, np.logical_or))
implements(np.all, Method("all"))(partial(_truth, np.logical_and))
implements(np.argmax, Method("argmax"))(partial(position_of, "argmax"))
implements(np.argmin, Method("argmin"))(partial(position_of, "argmin"))
implements(np.cumsum, Method("cumsum"))(partial(running, np.add))
implements(np.cumprod, Method("cumprod"))(partial(running, np.multiply))
if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
    implements(np.cumulative_sum)(partial(_cumulative, np.add))
    implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
