"""`x[key]` and `x[key] = value`, and the functions that pick or place items by index."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core import convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Raw, new
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.program import CallersStorage, current
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.dynamic import extents
from jitfuse.ops.indexing import keys
from jitfuse.ops.indexing.repetition import resize
from jitfuse.ops.indexing.selection import (
    Selection,
    as_sizes,
    check_index,
    depends_on_data,
    from_start,
    is_mask,
    select,
    write_masked,
)
from jitfuse.ops.shapes.assignment import converted, fitted, without_leading_ones
from jitfuse.ops.shapes.creation import memory_order
from jitfuse.ops.shapes.grids import counting
from jitfuse.ops.shapes.views import (
    as_axis,
    as_shape,
    at_least,
    existing,
    in_memory,
    ravel,
    reshape,
    unravel,
    with_item,
)


def _selects_items(mask: Array, x: Array) -> bool:
    return is_mask(mask) and mask.ndim > 0 and ix.same_form(mask.shape, x.shape) and depends_on_data(mask)


@implements(operator.getitem)
def getitem(x: Array, key: Raw, /) -> Array:
    entries = keys.parse_for(x, key)
    arrays = [entry for entry in entries if type(entry) is Array]
    if all(map(keys.is_integer, entries)):
        return new((select(x, entries).read() if arrays else keys.sliced(x, entries)).node, scalar=True)
    if all(array.is_scalar and not is_mask(array) for array in arrays):
        return keys.sliced(x, as_sizes(x, entries))
    if len(entries) == 1 and current().control and _selects_items(arrays[0], x):
        return extents.compressed(x, arrays[0])
    selection = select(x, entries)
    return selection.read(selection.order)


@implements(operator.setitem)
def setitem(x: Array, key: Raw, value: Raw, /) -> None:
    x.require_writeable()
    entries = keys.parse_for(x, key)
    arrays = [entry for entry in entries if type(entry) is Array]
    if all(map(keys.is_integer, arrays)):
        if current().control and not all(map(keys.is_integer, entries)):
            entries, arrays = as_sizes(x, entries), []
        selection = select(x, entries) if arrays else None
        target = selection or keys.sliced(x, entries)
        value = fitted(value, x.dtype, len(target.shape), all(map(keys.is_integer, entries)))
        if isinstance(target, Selection):
            return target.write(value)
        return target.assign(extents.shaped_as(value, target.shape))
    value = converted(value, x.dtype)
    if not write_masked(x, entries, value):
        selection = select(x, entries)
        if value.size > 1 and not selection.has_last_write():
            raise Unsupported("assignment through index arrays that are transposed or reversed")
        selection.write(without_leading_ones(value, len(selection.shape)))


def _in_range(indices: Array, extent: int, axis: int, mode: str) -> Array:
    if indices.dtype.kind not in "biu" or mode not in ("raise", "wrap", "clip"):
        raise Unsupported(f"indices of dtype {indices.dtype} with mode={mode!r}")
    if indices.dtype in (bool, np.uint64) or mode != "raise":
        indices = primitives.cast(indices, np.int64)
    if mode == "raise":
        check_index(indices, extent, axis)
        return indices
    if mode == "wrap":
        return indices % extent
    return indices.clip(0, extent - 1)


@implements(np.take, Method("take"))
def take(a: Array, indices: Array, axis: Any = None, out: Raw = None, mode: str = "raise") -> Array:
    a, axis = (reshape(a, -1), 0) if axis is None else (at_least(a, 1), as_axis(axis, a.ndim or 1))
    if out is not None or (a.size == 0 and indices.size):
        raise Unsupported("take with out, or from an empty array")
    return new(Selection(a, {axis: _in_range(indices, a.shape[axis], axis, mode)}, axis).read().node, scalar=True)


def _key_along(arr: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.dtype.kind not in "iu" or indices.ndim != arr.ndim:
        raise ValueError("the indices must be integers, with as many axes as the array")
    grids = [counting(with_item([1] * arr.ndim, k, extent), k) for k, extent in enumerate(arr.shape)]
    return with_item(grids, as_axis(axis, arr.ndim), indices)


@implements(np.take_along_axis)
def take_along_axis(arr: Raw, indices: Raw, axis: Any = -1) -> Array:
    arr, axis = (ravel(existing(arr)), 0) if axis is None else (existing(arr), axis)
    return arr[_key_along(arr, existing(indices), axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Raw, indices: Raw, values: Raw, axis: Any) -> None:
    if axis is None:
        raise Unsupported("put_along_axis with axis=None")
    _destination(arr)[_key_along(arr, existing(indices), axis)] = values


def _destination(a: Raw) -> Array:
    if type(a) is not Array:
        raise TypeError("the destination must be an array")
    a.require_writeable()
    return a


def _cycled(values: Array, destination: Array, shape: Any) -> Array:
    """Return `values`, repeated as often as the shape needs."""
    if values.size == 0 or values.may_overlap(destination):  # NumPy may read them as it writes
        raise Unsupported("values that are empty, or part of their destination")
    return reshape(values, ()) if values.size == 1 else resize(values, shape)


@implements(np.put)
def put(a: Raw, ind: Array, v: Raw, mode: str = "raise") -> None:
    a, ind = _destination(a), reshape(ind, -1)
    if ind.dtype == np.uint64:
        raise Unsupported("put with uint64 indices")
    if a.size == 0 or ind.may_overlap(a):
        raise Unsupported("put into an empty array, or into its own indices")
    if mode == "raise" and isinstance(a.storage, CallersStorage) and ind.size > 1 and not is_known(ind):
        raise Unsupported("put into an argument, which NumPy leaves partly written if an index is out of bounds")
    values = _cycled(converted(v, a.dtype), a, ind.shape)
    index, pick = from_start(_in_range(ind, a.size, 0, mode), a.size), primitives.pick(0, a.size)
    a.scatter(ind.shape, unravel(pick.index, a.shape, layout.c_order(a.ndim)), {pick: index}, values)


@implements(Method("put"))
def put_method(a: Raw, indices: Array, values: Raw, /, mode: str = "raise") -> None:
    put(a, indices, values, mode)


@implements(np.putmask)
def putmask(a: Raw, /, mask: Array, values: Raw) -> None:
    a = _destination(a)
    if isinstance(values, Array | np.ndarray | np.generic) and not np.can_cast(values.dtype, a.dtype):
        raise Unsupported("putmask with values of a wider dtype")
    mask = reshape(primitives.cast(in_memory(mask), bool), a.shape)
    a.assign(primitives.elementwise("where", mask, _cycled(converted(values, a.dtype), a, a.shape), a))


@implements(np.place)
def place(arr: Raw, mask: Array, vals: Raw) -> None:
    arr = _destination(arr)
    if isinstance(vals, Array | np.ndarray | np.generic) and not np.can_cast(vals.dtype, arr.dtype):
        raise Unsupported("place with values of a wider dtype")
    flags, values = reshape(primitives.cast(mask, bool), -1), reshape(converted(vals, arr.dtype), -1)
    if arr.size == 0 or values.size == 0 or values.may_overlap(arr) or mask.may_overlap(arr):
        raise Unsupported("place with nothing, or with part of its destination")
    if values.size != 1:
        pick, turn = primitives.pick(0, values.size), primitives.scan("add", primitives.cast(flags, np.int64), 0) - 1
        with fp_errors.unwatched():
            values = primitives.gather(values, flags.shape, (pick.index,), {pick: turn % convert.asarray(values.size)})
        values = reshape(values, arr.shape)
    arr.assign(
        primitives.elementwise("where", reshape(flags, arr.shape), values if values.size > 1 else values[0], arr)
    )


@implements(np.fill_diagonal)
def fill_diagonal(a: Raw, val: Raw, wrap: bool = False) -> None:
    a = _destination(a)
    if a.ndim < 2 or (a.ndim > 2 and any(extent != a.shape[0] for extent in a.shape)):
        raise ValueError("the array must be a matrix or a cube")
    if wrap and a.shape[0] > a.shape[1]:
        raise Unsupported("fill_diagonal with wrap")
    shape = (min(a.shape),)
    a.viewed(shape, ix.axes(shape) * a.ndim).assign(_cycled(converted(val, a.dtype), a, shape))


@implements(np.compress)
def compress(condition: Array, a: Array, axis: Any = None) -> Array:
    if condition.ndim != 1:
        raise ValueError("the condition must be a vector")
    if not is_known(condition) and current().control:
        current().needs_long = ""  # any number of items may be chosen
        mask, items = primitives.cast(condition, bool), reshape(a, -1) if axis is None else a
        if axis in (None, 0, -1) and _selects_items(mask, items):
            return extents.compressed(items, mask)
        return take(a, extents.flat_nonzero(mask), axis)
    if not is_known(condition):
        raise NeedsFlow("compress, which gives a length that depends on the data")
    return take(a, primitives.constant(np.flatnonzero(convert.static(condition))), axis)


@implements(Method("compress"))
def compress_method(a: Array, /, condition: Array, axis: Any = None) -> Array:
    return compress(condition, a, axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(ravel(condition), arr)


@implements(np.unravel_index)
def unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    shape = as_shape(shape)
    if indices.dtype.kind not in "iu" or indices.dtype == np.uint64 or indices.size == 0 or not shape or 0 in shape:
        raise Unsupported("unravel_index of anything but integers, or with nothing to index")
    size = math.prod(shape)
    primitives.check_within(indices, 0, size, ValueError, "index {} is out of bounds for array with size {}")
    flat, steps = primitives.cast(indices, np.intp), layout.dense_strides(shape, memory_order(order, len(shape)))
    coordinates = [flat // step % extent for step, extent in zip(steps, shape)]
    if not indices.ndim:
        return tuple(coordinates)
    table = primitives.concatenate([coordinate[..., None] for coordinate in coordinates], indices.ndim)
    return tuple(table[..., axis] for axis in range(len(shape)))  # NumPy's too are the columns of one array
