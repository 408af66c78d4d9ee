"""What becomes of a value on its way into an array."""

from __future__ import annotations

import functools

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.numeric import refuse
from jitfuse.ops.shapes.views import arranged


@functools.cache
def too_large(char: str) -> str:
    """Return NumPy's message for an int that does not fit the C type by way of which it enters this dtype."""
    try:
        np.empty(1, char)[0] = 2**64
    except OverflowError as error:
        return str(error)
    raise AssertionError(char)


def _check_fits(scalar: Array, dtype: np.dtype) -> None:
    """Raise where a NumPy scalar does not fit a signed dtype: it goes in by way of a Python int, and cannot wrap."""
    limit, message = np.iinfo(np.promote_types(dtype, np.long)).max + 1, too_large(dtype.char)
    if scalar.dtype.kind == "f":
        wide = primitives.cast(scalar, np.float64)
        refuse(wide != wide, ValueError, "cannot convert float NaN to integer")
        refuse(abs(wide) == np.inf, OverflowError, "cannot convert float infinity to integer")
        refuse((wide >= float(limit)) | (wide + float(limit) <= -1), OverflowError, message)
    elif scalar.dtype.kind == "u" and np.iinfo(scalar.dtype).max >= limit:
        refuse(scalar >= limit, OverflowError, message)
    elif scalar.dtype.kind == "i" and np.iinfo(scalar.dtype).max >= limit:
        refuse((scalar >= limit) | (scalar < -limit), OverflowError, message)
    elif scalar.dtype.kind not in "iu":
        raise Unsupported(f"a {scalar.dtype} scalar stored in an integer array")
    info, message = np.iinfo(dtype), f"Python integer {{}} out of bounds for {dtype}"
    primitives.check_range(primitives.cast(scalar, np.int64), info.min, info.max, OverflowError, message)


def packed(value: Raw, dtype: np.dtype) -> Array:
    """Convert `value` as `x[...] = value` does."""
    if isinstance(value, np.generic):
        value = convert.asarray(value)
    if type(value) is Array and value.is_scalar and dtype.kind == "i" and not np.can_cast(value.dtype, dtype):
        _check_fits(value, dtype)
    return converted(value, dtype)


def converted(value: Raw, dtype: np.dtype) -> Array:
    """Convert `value` as `np.asarray(value, dtype)` does."""
    if dtype.kind not in "cb" and any(np.iscomplexobj(item) for item in convert.leaves(value)):
        raise Unsupported("a cast that discards an imaginary part, of which NumPy warns")
    return convert.asarray(value, dtype)


def without_leading_ones(value: Array, ndim: int) -> Array:
    """Drop the leading axes of one item that an assigned array may have beyond those of its destination."""
    extra = value.ndim - ndim
    if extra <= 0:
        return value
    if any(extent != 1 for extent in value.shape[:extra]):
        raise ValueError("the value does not broadcast to its destination")
    return arranged(value, range(extra, value.ndim))


def fitted(value: Raw, dtype: np.dtype, ndim: int, is_item: bool = False) -> Array:
    """Prepare `value` to be assigned to a basic index that leaves this many axes, or a single item."""
    array = packed(value, dtype)
    if array.ndim > ndim and (is_item or isinstance(value, list | tuple | range)):
        raise Unsupported("a sequence assigned to a single item")
    return without_leading_ones(array, ndim)
