"""Functions that show an array's memory in another shape: reshapes, transposes, broadcasts, flips and splits."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.graph import broadcast_index, broadcast_shapes
from jitfuse.ir.node import Order, Shape
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import Array, Raw, new, result_order
from jitfuse.ops.core.program import Map, current
from jitfuse.ops.core.registry import Attribute, Method, implements
from jitfuse.ops.dynamic import extents


def in_memory(x: Array) -> Array:
    """Return `x` as an array that can be viewed. A scalar is copied, so that no write reaches it."""
    return new(x.node) if x.is_scalar else x


def existing(value: Raw) -> Array:
    """Convert an argument of one of the few functions that take an array but not a list."""
    if not isinstance(value, Array | np.ndarray | np.generic):
        raise TypeError("an array is required")
    return convert.asarray(value)


def scalar_like(x: Array, result: Array) -> Array:
    """Return a 0-d result as a scalar if `x` is one, as a scalar's methods do."""
    return new(result.node, scalar=True) if x.is_scalar and not result.ndim else result


def read_only(x: Array) -> Array:
    return dataclasses.replace(x, writeable=False, is_view=True)


def integer(value: Any) -> Any:
    """Convert an extent or an axis to an integer. NumPy refuses bools there."""
    if isinstance(value, bool):
        raise TypeError("an integer is required")
    return value if isinstance(value, ix.Expr) else operator.index(value)


def integers(value: Any) -> Shape:
    is_sequence = isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim)
    return tuple(map(integer, value if is_sequence else [value]))


def as_shape(value: Any) -> Shape:
    shape = integers(value)
    if any(extent < 0 for extent in shape) or len(shape) > 64:
        raise ValueError("not a shape")
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    return normalize_axis_index(integer(axis), ndim)


def with_item(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def arranged(x: Array, axes: Sequence[int | None]) -> Array:
    """Return the view with these axes of `x`, and a new one for each None. Those left out must have extent 1."""
    shape = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    at = dict(zip(axes, ix.axes(shape)))
    strides = tuple(0 if axis is None else x.strides[axis] for axis in axes)
    return in_memory(x).viewed(shape, [at.get(axis, 0) for axis in range(x.ndim)], strides)


def along(x: Array, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


def _define_rearrangement(function: Any) -> None:
    @implements(function)
    def rearrange(a: Raw, *args: Any, **kwargs: Any) -> Array:
        a = existing(a) if function is np.rollaxis else convert.asarray(a)
        # NumPy rearranges a probe whose strides number its axes, and so does the checking of the arguments too.
        shape = [1 if extent == 1 else 0 for extent in a.shape]
        probe = np.ndarray(shape, np.uint8, bytes(1), strides=range(1, a.ndim + 1))
        result = function(probe, *args, **kwargs)
        return a if result is probe else scalar_like(a, arranged(a, [stride - 1 for stride in result.strides]))


for _function in (
    np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.matrix_transpose, np.linalg.matrix_transpose,
    Method("transpose"), Method("swapaxes"), Method("squeeze"), Attribute("T"), Attribute("mT"),
):  # fmt: skip
    _define_rearrangement(_function)


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    axis = axis if isinstance(axis, tuple | list) else (axis,)
    ndim, old = a.ndim + len(axis), iter(range(a.ndim))
    added = normalize_axis_tuple(axis, ndim)
    return arranged(a, [None if position in added else next(old) for position in range(ndim)])


def at_least(x: Array, ndim: int) -> Array:
    """Return `x` with new axes in front, if it has too few."""
    return in_memory(x) if x.ndim >= ndim else arranged(x, [*[None] * (ndim - x.ndim), *range(x.ndim)])


def at_least_3d(x: Array) -> Array:
    return x if x.ndim >= 3 else expand_dims(at_least(x, 2), 2)


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


@implements(np.atleast_1d)
def atleast_1d(*arys: Array) -> Any:
    return _one_or_all([at_least(x, 1) for x in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Array) -> Any:
    return _one_or_all([at_least(x, 2) for x in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Array) -> Any:
    return _one_or_all([at_least_3d(x) for x in arys])


def unravel(position: ix.Index, shape: Shape, order: Order) -> Map:
    """Return the index of the item that comes at this position when the axes vary in this order."""
    if 0 in shape:
        return (0,) * len(shape)
    quotients = [position // step for step in layout.dense_strides(shape, order)]
    slowest = next((axis for axis in order if shape[axis] != 1), None) if ix.symbols(position) else None
    return tuple(q if axis == slowest else q % shape[axis] for axis, q in enumerate(quotients))


def _reshape_map(old: Shape, shape: Shape, order: str) -> Map:
    direction = -1 if order == "F" else 1
    position = ix.dot(ix.axes(shape), layout.dense_strides(shape, layout.c_order(len(shape))[::direction]))
    return unravel(position, old, layout.c_order(len(old))[::direction])


def _resolved(shape: Shape, size: ix.Extent) -> Shape:
    """Return a shape with its one unknown extent worked out."""
    unknown = [axis for axis, extent in enumerate(shape) if extent < 0]
    if unknown:
        shape = with_item(shape, unknown[0], size // math.prod(with_item(shape, unknown[0], 1)))
    if math.prod(as_shape(shape)) != size:
        raise ValueError("the new shape has another size")
    return shape


def _in_rows(vector: Array, shape: Any) -> Array | None:
    """Return a view with whole rows, as for the shape (-1, 3), of a vector whose length the data decide."""
    first, *row = integers(shape) or (0,)
    if not ix.same_form(first, -1) or not all(type(n) is int and n > 0 for n in row) or (width := math.prod(row)) == 1:
        return None
    current().exit_if_below(-(vector.size % width), 0, "a vector does not divide into the rows of its new shape")
    shape = (extents.extent(extents.as_int64(vector.size // width), vector.size // width), *row)
    steps = layout.dense_strides(shape, layout.c_order(len(shape)))
    return in_memory(vector).viewed(shape, [ix.dot(ix.axes(shape), steps)], tuple(n * vector.strides[0] for n in steps))


@implements(np.reshape)
def reshape(a: Array, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Array:
    if order not in ("C", "F", "A", None) or not (copy is None or isinstance(copy, bool)):
        raise Unsupported(f"reshape with order={order!r} and copy={copy!r}")
    if order == "A":
        order = "F" if a.is_contiguous("F") and not a.is_contiguous() else "C"
    is_late = a.ndim == 1 and order != "F" and not copy and current().is_from_data(a.size)
    if is_late and (rows := _in_rows(a, shape)) is not None:
        return rows
    shape, way = _resolved(integers(shape), a.size), -1 if order == "F" else 1
    mapping = _reshape_map(a.shape, shape, order or "C")
    strides = layout.reshaped_strides(a.shape[::way], a.strides[::way], shape[::way], a.itemsize)
    if strides is not None and not copy:
        return scalar_like(a, in_memory(a).viewed(shape, mapping, strides[::way]))
    if copy is False:
        raise ValueError("the reshape needs a copy")
    return scalar_like(a, a.reindexed(shape, mapping, layout.c_order(len(shape))[::way]))


@implements(Method("reshape"))
def reshape_method(a: Array, /, *shape: Any, order: str | None = "C", copy: bool | None = None) -> Array:
    return reshape(a, shape if len(shape) > 1 else shape[0], order, copy=copy)


def _in_reading_order(a: Array, order: str | None) -> Array:
    return arranged(a, result_order(a.ndim, [a]) if order == "K" else a.order_for("C" if order is None else order))


@implements(Method("flatten"))
def flatten(a: Array, /, order: str | None = "C") -> Array:
    return reshape(_in_reading_order(a, order), (a.size,), copy=True)


@implements(np.ravel, Method("ravel"))
def ravel(a: Array, order: str | None = "C") -> Array:
    a = _in_reading_order(a, order)
    return reshape(a, (a.size,), copy=not a.is_contiguous())  # unlike reshape, it never gives a strided view


def broadcast(x: Array, shape: Shape) -> Array:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ValueError("the array does not broadcast to the shape")
    return in_memory(x).viewed(shape, broadcast_index(ix.axes(shape), x.shape))


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    return read_only(broadcast(array, as_shape(shape)))


def _warning_on_write(x: Array) -> Array:
    return dataclasses.replace(x, warns_on_write=x.writeable)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    shape = broadcast_shapes(*(x.shape for x in args))
    return tuple(in_memory(x) if x.shape == shape else _warning_on_write(broadcast(x, shape)) for x in args)


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(m.ndim))]


@implements(np.flipud)
def flipud(m: Array) -> Array:
    return flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(tuple(axes), m.ndim)
    turns = operator.index(k) % 4
    flipped = flip(m, [(), second, (first, second), first][turns])
    return flipped.swapaxes(first, second) if turns % 2 else flipped


@implements(np.diagonal, Method("diagonal"))
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return read_only(writeable_diagonal(a, integer(offset), *normalize_axis_tuple(integers((axis1, axis2)), a.ndim)))


@implements(np.linalg.diagonal)
def last_diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


def writeable_diagonal(a: Array, offset: int, rows: int, columns: int) -> Array:
    top, left = max(-offset, 0), max(offset, 0)
    others = [axis for axis in range(a.ndim) if axis not in (rows, columns)]
    shape = (*(a.shape[axis] for axis in others), max(min(a.shape[rows] - top, a.shape[columns] - left), 0))
    *outer, i = ix.axes(shape)
    at = dict(zip(others, outer)) | {rows: i + top, columns: i + left}
    return a.viewed(shape, [at[axis] for axis in range(a.ndim)])


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = as_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges = [0, *indices_or_sections, None]
    elif (count := int(indices_or_sections)) > 0:
        each, extra = ary.shape[axis] // count, ary.shape[axis] % count
        edges = [k * each + min(k, extra) for k in range(count + 1)]
    else:
        raise ValueError("the number of sections must be positive")
    return [along(ary, axis, start, stop) for start, stop in itertools.pairwise(edges)]


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("the sections are not equal")
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@implements(np.vsplit)
def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError("vsplit needs two axes")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


@implements(*([np.unstack] if hasattr(np, "unstack") else []))  # new in NumPy 2.1
def unstack(x: Raw, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = existing(x)
    axis = as_axis(axis, x.ndim)
    return tuple(x[(*[slice(None)] * axis, i)] for i in range(x.shape[axis]))
