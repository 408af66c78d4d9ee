"""New arrays: conversions, copies and constant fills."""

from __future__ import annotations

import copy as copying
import math
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir import layout
from jitfuse.ir.node import Order, Shape
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Raw, new
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.shapes.assignment import converted, fitted, without_leading_ones
from jitfuse.ops.shapes.views import as_shape, at_least, existing, integer, scalar_like

_ADDRESS_SPACE = 2**47  # bytes


def _copied(x: Array, dtype: Any, order: str | None) -> Array:
    return new(converted(x, np.dtype(dtype)).node, x.order_for(order))


def _serves(x: Array, dtype: np.dtype, order: str | None) -> bool:
    """Return whether `x` needs no copy to have this dtype and order."""
    if x.dtype == dtype and x.dtype.char != dtype.char:
        raise Unsupported("a conversion between two names of one integer type")
    return x.dtype == dtype and (order in ("K", "A", None) or (order in ("C", "F") and x.is_contiguous(order)))


def on_cpu(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError("the device must be the CPU")


@implements(np.array)
def array(
    object: Raw, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Array:
    if isinstance(copy, np._CopyMode):
        copy = None if copy is np._CopyMode.IF_NEEDED else copy is np._CopyMode.ALWAYS
    if copy is not None and not isinstance(copy, bool):
        raise Unsupported(f"copy={copy!r}")
    if type(object) is Array and not object.is_scalar:
        dtype = object.dtype if dtype is None else np.dtype(dtype)
        if not copy and _serves(object, dtype, order):
            return at_least(object, integer(ndmin))
        result = _copied(object, dtype, "K" if order == "A" and dtype != object.dtype else order)
    else:
        result = convert.asarray(object) if dtype is None else converted(object, np.dtype(dtype))
        result = new(result.node, result.order_for(order))
    if copy is False:
        raise ValueError("a copy is needed")
    return at_least(result, integer(ndmin))


@implements(np.asarray, np.asanyarray)
def asarray(a: Raw, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None) -> Array:
    on_cpu(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Raw, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Raw, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Raw, order: Any = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@implements(Method("copy"))
def copy_method(a: Array, /, order: Any = "C") -> Array:
    return scalar_like(a, _copied(a, a.dtype, "C" if order is None else order))


@implements(Method("astype"))
def astype(
    a: Array, /, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    dtype = np.dtype(dtype)
    if not isinstance(copy, bool):
        raise Unsupported(f"copy={copy!r}")
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError("the casting rule forbids this")
    if not copy and _serves(a, dtype, order) and (order != "A" or a.is_contiguous() or a.is_contiguous("F")):
        return a
    return scalar_like(a, _copied(a, dtype, order))


@implements(np.astype)
def astype_function(x: Raw, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    on_cpu(device)
    return astype(existing(x), dtype, copy=copy)


def _define_scalar_type(kind: type) -> None:
    @implements(kind)
    def scalar(value: Raw = 0, /) -> Array:
        result = asarray(value, kind)
        return result if result.ndim else new(result.node, scalar=True)


for _kind in dict.fromkeys(np.dtype(code).type for code in "?bBhHiIlLqQefdFD"):
    _define_scalar_type(_kind)


def memory_order(order: Any, ndim: int) -> Order:
    if order not in ("C", "F", None):
        raise Unsupported(f"order={order!r}")
    return layout.c_order(ndim)[:: -1 if order == "F" else 1]


def _filled(shape: Shape, value: Raw, dtype: Any, order: Order) -> Array:
    if math.prod(extent or 1 for extent in shape if type(extent) is int) * np.dtype(dtype).itemsize >= _ADDRESS_SPACE:
        raise Unsupported("an array too large to allocate")  # NumPy raises at this line, and not where it is first used
    fill = _as_copied(value, np.dtype(dtype), "unsafe")
    return primitives.filled(shape, without_leading_ones(fill, len(shape)), order)


def _as_copied(value: Raw, dtype: np.dtype, casting: Any) -> Array:
    """Convert `value` as `np.copyto` does. A Python number takes the dtype directly, unless that is of a lower kind."""
    if convert.is_number(value) and convert.result_type(value, dtype) == dtype:
        if casting in ("no", "equiv") or (casting == "safe" and dtype.kind == "V"):
            raise Unsupported(f"a Python number with casting={casting!r}")
        np.can_cast(dtype, dtype, casting)  # refuses an unknown rule
        return convert.number_as(value, dtype)
    source = convert.as_dtype(value, convert.result_type(value, dtype)) if convert.is_number(value) else value
    source = convert.asarray(source)
    if not np.can_cast(source.dtype, dtype, casting):
        raise TypeError("the casting rule forbids this")
    return converted(source, dtype)


@implements(np.full)
def full(shape: Any, fill_value: Raw, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    on_cpu(device)
    shape = as_shape(shape)
    dtype = convert.asarray(fill_value).dtype if dtype is None else dtype
    return _filled(shape, fill_value, dtype, memory_order(order, len(shape)))


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    return full(shape, False, np.dtype(dtype), order, device=device)


@implements(np.ndarray)
def ndarray(shape: Any, dtype: Any = None, *, order: Any = None) -> Array:
    return zeros(shape, dtype, order or "C")


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Array:
    return full(shape, True, np.dtype(dtype), order, device=device)


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Raw,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    on_cpu(device)
    shape, axes = a.shape if shape is None else as_shape(shape), a.order_for(order)
    if len(shape) != a.ndim:
        is_fortran = order == "F" or (order == "A" and axes != layout.c_order(a.ndim))
        axes = memory_order("F" if is_fortran else "C", len(shape))
    return _filled(shape, fill_value, a.dtype if dtype is None else dtype, axes)


@implements(np.zeros_like, np.empty_like)
def zeros_like(
    a: Array, /, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return full_like(a, False, dtype, order, subok, shape, device=device)


@implements(np.ones_like)
def ones_like(
    a: Array, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return full_like(a, True, dtype, order, subok, shape, device=device)


@implements(Method("fill"))
def fill(a: Array, value: Raw, /) -> None:
    if a.is_scalar:
        raise Unsupported("fill on a NumPy scalar")
    a.require_writeable()
    a.assign(fitted(value, a.dtype, 0, is_item=True))


@implements(np.copyto)
def copyto(dst: Raw, src: Raw, casting: Any = "same_kind", where: Raw = True) -> None:
    if type(dst) is not Array:
        raise TypeError("the destination must be an array")
    value = without_leading_ones(_as_copied(src, dst.dtype, casting), dst.ndim)
    if where is not True:
        mask = convert.asarray(where)
        if mask.dtype != bool:
            raise Unsupported("a mask that is not of bools")
        value = primitives.elementwise("where", mask, value, dst)
    dst.assign(value)


@implements(copying.copy)
def shallow_copy(x: Array) -> Array:
    return x if x.is_scalar else x.copy("K")
