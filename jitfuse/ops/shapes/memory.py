"""Views that read memory in another way: windows, explicit strides, complex parts and other dtypes."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.symbols import symbols_in
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Operand, compiles, new
from jitfuse.ops.core.program import CallersStorage, current
from jitfuse.ops.core.registry import Attribute, Method, implements
from jitfuse.ops.dynamic import extents
from jitfuse.ops.shapes.views import as_shape, in_memory, integers, read_only, scalar_like, unravel


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    window, corners = as_shape(window_shape), list(x.shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if 0 in window:
        raise Unsupported("an empty window")
    for axis, extent in zip(axes, window, strict=True):
        if current().is_from_data(length := corners[axis]):
            current().exit_if_below(length, extent, "a window is larger than its array")
            corners[axis] = extents.extent(extents.as_int64(length - extent + 1), length - extent + 1)
            continue
        if corners[axis] < extent:
            raise ValueError("the window is larger than the array")
        corners[axis] -= extent - 1
    shape = (*corners, *window)
    mapping = list(ix.axes(shape)[: x.ndim])
    for axis, within in zip(axes, ix.axes(shape)[x.ndim :]):
        mapping[axis] += within
    view = in_memory(x).viewed(shape, mapping, (*x.strides, *(x.strides[axis] for axis in axes)))
    return view if writeable else read_only(view)


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Array, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Array:
    x, shape = in_memory(x), x.shape if shape is None else as_shape(tuple(shape))
    if strides is None and x.is_contiguous():
        strides = layout.dense_strides(shape, layout.c_order(len(shape)), x.itemsize)
    strides = x.strides if strides is None else integers(tuple(strides))
    storage, whole = x.storage, x.storage.value
    if x.part or x.dtype.kind == "V" or any(stride % x.itemsize for stride in strides):
        raise Unsupported("as_strided on parts of items")
    if any(symbols_in((whole.shape, shape, strides, x.offset))):
        raise Unsupported("as_strided with a size that keeps changing")
    if isinstance(storage, CallersStorage) and not layout.is_dense(
        whole.shape, storage.array.strides, storage.order, x.itemsize
    ):
        raise Unsupported("as_strided on an argument that has gaps")
    position = ix.dot(ix.axes(shape), [stride // x.itemsize for stride in strides]) + x.offset // x.itemsize
    low, high = ix.bounds(position)
    if 0 not in shape and (x.size == 0 or low < 0 or high >= whole.size):
        raise Unsupported("as_strided that reaches outside the array")
    mapping = unravel(position, whole.shape, storage.order)
    return dataclasses.replace(
        x, shape=shape, map=mapping, strides=strides, writeable=x.writeable and bool(writeable), is_view=True
    )


def _part(z: Array, part: str) -> Array:
    dtype = real_dtype(z.dtype)
    offset = z.offset + (dtype.itemsize if part == "imag" else 0)
    return scalar_like(z, dataclasses.replace(z, dtype=dtype, part=part, offset=offset, is_view=True))


@implements(np.real, Attribute("real"))
def real(val: Operand) -> Any:
    if convert.is_number(val):
        return convert.static(val).real
    return _part(val, "real") if val.dtype.kind == "c" else val


@implements(np.imag, Attribute("imag"))
def imag(val: Operand) -> Any:
    if convert.is_number(val):
        return convert.static(val).imag
    if val.dtype.kind == "c":
        return _part(val, "imag")
    zeros = primitives.filled(val.shape, primitives.constant(0, val.dtype), val.order_for("A"))
    return scalar_like(val, read_only(zeros))


@implements(Method("view"))
def view(a: Array, /, dtype: Any = ..., type: Any = np.ndarray) -> Array:
    if type is not np.ndarray:
        raise Unsupported("a view as another class")
    dtype = a.dtype if dtype is ... else np.ndarray if dtype is np.ndarray else np.dtype(dtype)
    if dtype is np.ndarray or dtype == a.dtype:
        return new(a.node, scalar=True) if a.is_scalar else dataclasses.replace(a, is_view=True)
    # Not every byte is a valid bool.
    if not compiles(dtype) or dtype.itemsize != a.itemsize or dtype.kind in "bc" or a.storage.value.dtype.kind == "c":
        raise Unsupported(f"a view of {a.dtype} as {dtype}")
    part = "" if dtype == a.storage.value.dtype else "bitcast"
    return scalar_like(a, dataclasses.replace(a, dtype=dtype, part=part, is_view=True))


def view_of(owner: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> np.ndarray:
    return np.ndarray(shape, owner.dtype, owner.ravel("K"), offset, strides)


@implements(view_of)
def _view_of(owner: Array, shape: Any, strides: Any, offset: int, /) -> Array:
    position = ix.dot(ix.axes(shape), [stride // owner.itemsize for stride in strides]) + offset // owner.itemsize
    return owner.viewed(shape, unravel(position, owner.shape, layout.order_of(owner.strides)), strides)
