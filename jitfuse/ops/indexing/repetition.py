"""Copies in which items move or come more than once: padding, rolls, tiles, repeats, insertions and deletions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Input, Order
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Raw, new
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.native import native
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.dynamic import extents, scalar_code
from jitfuse.ops.indexing.keys import wrapped
from jitfuse.ops.indexing.selection import Selection, check_index, is_mask
from jitfuse.ops.shapes.assignment import converted, packed, without_leading_ones
from jitfuse.ops.shapes.views import (
    along,
    as_axis,
    as_shape,
    at_least,
    broadcast,
    in_memory,
    integers,
    reshape,
    with_item,
)

_MOST_RUNS = 8  # each becomes a loop of its own
_MOST_COMPILED_IN = 256
_MOST_GROWTH, _ROOM = 16, 1 << 22  # a plan has room for so many times the items that it repeats, or for so many items


def _runs(x: Array, axis: int, indices: np.ndarray) -> list[Array]:
    """Return pieces that join to give the items at constant indices: evenly spaced views, or one gather for many."""
    pieces: list[Array] = []
    start = 0
    while start < len(indices):
        if len(pieces) == _MOST_RUNS:
            return [Selection(x, {axis: primitives.constant(indices)}, axis).read()]
        steps = np.diff(indices[start:])
        count = 1 + int(np.append(steps != steps[:1], True).argmax())
        shape = with_item(x.shape, axis, count)
        at = ix.axes(shape)
        step = int(steps[0]) if count > 1 else 0
        pieces.append(x.viewed(shape, with_item(at, axis, int(indices[start]) + step * at[axis])))
        start += count
    return pieces


def _taken(x: Array, axis: int, indices: np.ndarray, order: Order | None = None) -> Array:
    return primitives.concatenate(_runs(x, axis, indices) or [along(x, axis, 0, 0)], axis, order)


def _fill_values(values: Raw, x: Array) -> list[list[Array]]:
    """Return what pads each end of each axis. NumPy assigns NumPy scalars if all axes get the same, or else numbers."""
    table = in_memory(convert.asarray(values))
    if table.ndim < 3 and table.size in (1, 2) and table.shape != (2, 1):
        fills = [packed(item, x.dtype) for item in reshape(table, -1)]
        fills = [primitives.constant(convert.static(fill)) if is_known(fill) else fill for fill in fills]
        return [[fills[0], fills[-1]]] * x.ndim
    numbers = np.broadcast_to(convert.static(table), (x.ndim, 2)).tolist()
    return [[packed(number, x.dtype) for number in pair] for pair in numbers]


def _widths(given: Any, ndim: int) -> list[list[ix.Extent]]:
    """Return the width of the padding at each end of each axis."""
    leaves = list(convert.leaves(given))
    is_symbolic = ix.Expr in map(type, leaves) and {int, ix.Expr}.issuperset(map(type, leaves))
    table = np.array(given, object if is_symbolic else None)
    if not (is_symbolic or table.dtype.kind == "i") or any(width < 0 for width in table.flat):
        raise ValueError("the widths must be integers, and not negative")
    return np.broadcast_to(table, (ndim, 2)).tolist()


def _margins(x: Array, axis: int, widths: list[ix.Extent], mode: str) -> tuple[list[Array], list[Array]]:
    """Return the pieces of `x` that go before it, and those that go after it."""
    extent, skipped = x.shape[axis], int(mode == "reflect")
    if extent == 0 or (mode != "edge" and any(width > extent - skipped for width in widths)):
        first, last = map(operator.index, widths)
        sources = np.pad(np.arange(operator.index(extent)), (first, last), mode)  # type: ignore[call-overload]
        return _runs(x, axis, sources[:first]), _runs(x, axis, sources[len(sources) - last :])

    def run(width: ix.Extent, start: ix.Index, step: int) -> list[Array]:
        if width == 0:
            return []
        at = ix.axes(shape := with_item(x.shape, axis, width))
        return [x.viewed(shape, with_item(at, axis, start + step * at[axis]))]

    before, after = widths
    if mode == "edge":
        return run(before, 0, 0), run(after, extent - 1, 0)
    if mode == "wrap":
        return run(before, extent - before, 1), run(after, 0, 1)
    return run(before, before - 1 + skipped, -1), run(after, extent - 1 - skipped, -1)


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **kwargs: Raw) -> Array:
    if mode not in ("constant", "empty", "edge", "reflect", "symmetric", "wrap") or isinstance(pad_width, dict):
        raise Unsupported(f"pad with mode={mode!r}, or with widths in a dict")
    fills = _fill_values(kwargs.pop("constant_values", 0) if mode == "constant" else 0, array)
    if kwargs and (mode not in ("reflect", "symmetric") or kwargs != {"reflect_type": "even"}):
        raise Unsupported(f"pad with {', '.join(kwargs)}")
    result = array
    for axis, widths in enumerate(_widths(pad_width, array.ndim)):
        if mode in ("constant", "empty"):
            before, after = ([broadcast(v, with_item(result.shape, axis, n))] for v, n in zip(fills[axis], widths))
        else:
            before, after = _margins(result, axis, widths, mode)
        result = primitives.concatenate([*before, result, *after], axis)
    return new(result.node, array.order_for("A"))


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return new(reshape(roll(reshape(a, -1), shift, 0), a.shape).node)
    if a.ndim == 0:
        raise ValueError("there is no axis to roll")
    if convert.asarray(shift).dtype.kind not in "iu":
        raise Unsupported("a shift that is not an integer")
    totals, result = [0] * a.ndim, a
    for amount, position in zip(*np.broadcast_arrays(np.array(integers(shift), object), integers(axis))):
        totals[as_axis(position, a.ndim)] += amount
    for position, (total, extent) in enumerate(zip(totals, a.shape)):
        distance = abs(total) if abs(total) < extent else abs(total) % (extent or 1)
        if cut := distance and (extent - distance if total > 0 else distance):
            result = primitives.concatenate(
                [along(result, position, cut, None), along(result, position, 0, cut)], position
            )
    return new(result.node, a.order_for("K"))


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    axes = tuple(range(x.ndim)) if axes is None else integers(axes)
    if not axes:
        raise Unsupported("a shift along no axes")
    return roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Any = None) -> Array:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Any = None) -> Array:
    return _shifted(x, axes, -1)


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    reps = as_shape(reps)
    x = at_least(A, len(reps))
    shape = tuple(extent * count for extent, count in zip(x.shape, (1,) * (x.ndim - len(reps)) + reps))
    if x.size == 0 and any(count != 1 for count in reps):
        return reshape(x, shape)  # NumPy's is a view too
    mapping = [i % (extent or 1) for i, extent in zip(ix.axes(shape), x.shape)]
    return x.reindexed(shape, mapping, x.order_for("K") if shape == x.shape else None)


def _is_data(value: Raw) -> bool:
    """Return whether the plan reads counts or places. Given integers are compiled in until they change."""
    if extents.is_late(value):
        return True
    if (
        type(value) is not Array
        or value.ndim != 1
        or value.dtype.kind not in "bi"
        or value.size == 0
        or is_known(value)
    ):
        return False
    given, sizes = value.storage, current().sizes
    is_few = value.dtype != bool and type(size := given.value.size) is int and size <= _MOST_COMPILED_IN
    if (
        is_few
        and isinstance(given.value, Input)
        and not (sizes and sizes.has_varied(given.value.slot, current().peek(given.value).tobytes()))
    ):
        return False
    if not current().control:
        raise NeedsFlow("repeat or delete, which gives a length that depends on the data")
    return True


def _repeated_by_counts(a: Array, counts: Array, axis: int) -> Array:
    length, counts = a.shape[axis], primitives.cast(counts, np.int64)
    counts = broadcast(extents.shaped_as(counts, (length,)), (length,))
    most = max(_MOST_GROWTH * ix.most(length), _ROOM // max(ix.most(a.size) // ix.most(length), 1))
    current().exit_if(((counts < 0) | (counts > most)).any().node, "a count is negative, or too large for the plan")
    shape = (extents.as_extent(counts.sum(), most),)
    sources = native("expand", [(counts, 1)], (), shape, np.int64)
    return Selection(a, {axis: sources}, axis).read()


def _without(arr: Array, places: Array, axis: int) -> Array:
    """Delete where a mask holds, or at some indices."""
    length = arr.shape[axis]
    if is_mask(places):
        if (keep := ~extents.shaped_as(places, (length,))).shape != (length,):
            raise ValueError("the mask does not match the axis")
    else:
        check_index(places, length, axis)
        keep = primitives.filled((length,), primitives.constant(True))
        with scalar_code.unseen():
            Selection(keep, {0: places}, 0).write(primitives.constant(False))
    current().needs_long = ""  # any number of items may be left
    if arr.ndim == 1:
        return extents.compressed(arr, keep)
    kept = Selection(arr, {axis: extents.flat_nonzero(keep)}, axis)
    return kept.read(arr.order_for("A") if not is_mask(places) and places.size == 1 else kept.order)


@implements(np.repeat, Method("repeat"))
def repeat(a: Array, repeats: Raw, axis: Any = None) -> Array:
    a, axis = (in_memory(reshape(a, -1)), 0) if axis is None else (at_least(a, 1), as_axis(axis, a.ndim or 1))
    if _is_data(repeats) and a.size != 0:
        return _repeated_by_counts(a, convert.asarray(repeats), axis)
    repeats = convert.static(repeats)
    if np.size(repeats) != 1:
        return _taken(a, axis, np.repeat(np.arange(a.shape[axis]), repeats))
    count = repeats if type(repeats) is ix.Expr and repeats >= 0 else len(np.repeat(np.empty((1, 0)), repeats, 0))
    shape = with_item(a.shape, axis, a.shape[axis] * count)
    at = ix.axes(shape)
    return a.reindexed(shape, with_item(at, axis, at[axis] // (count or 1)))


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    shape = as_shape(new_shape)
    if a.size == 0:
        return primitives.filled(shape, primitives.constant(0, a.dtype))
    flat = (math.prod(shape),)
    return new(reshape(reshape(a, -1).reindexed(flat, [ix.axes(flat)[0] % a.size]), shape).node)


@implements(np.delete)
def delete(arr: Array, obj: Raw, axis: Any = None) -> Array:
    arr, axis = (reshape(arr, -1), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    if _is_data(obj) and arr.size != 0:
        return _without(arr, convert.asarray(obj), axis)
    obj = convert.static(obj)
    is_late = current().is_from_data(arr.shape[axis]) and type(obj) is not slice
    if is_late and (places := convert.asarray(obj)).dtype.kind == "i" and places.size and places.ndim < 2:
        return _without(arr, places, axis)
    if type(obj) in (int, ix.Expr):
        cut = wrapped(obj, arr.shape[axis])
        return primitives.concatenate(
            [along(arr, axis, 0, cut), along(arr, axis, cut + 1, None)], axis, arr.order_for("A")
        )
    kept = np.delete(np.arange(operator.index(arr.shape[axis])), obj)
    if type(obj) is slice or (np.size(obj) == 1 and np.asarray(obj).dtype != bool):
        return _taken(arr, axis, kept, arr.order_for("A"))
    return _taken(arr, axis, kept, Selection(arr, {axis: primitives.constant(kept)}, axis).order)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Raw, axis: Any = None) -> Array:
    arr, axis = (reshape(arr, -1), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    extent, values = arr.shape[axis], converted(values, arr.dtype)
    places = np.arange(*obj.indices(extent)) if type(obj) is slice else np.asarray(0 if type(obj) is ix.Expr else obj)
    if places.dtype == bool:
        raise Unsupported("insert at a mask")
    count = places.size
    if count == 1:  # any number of items can go in at one place
        values = at_least(values, arr.ndim)
        values = values if places.ndim else np.moveaxis(values, 0, axis)
        count = values.shape[axis]
    values = broadcast(without_leading_ones(values, arr.ndim), with_item(arr.shape, axis, count))
    if places.size == 1 and places.dtype.kind in "iu" and places.ndim < 2:
        cut: ix.Extent = obj if type(obj) is ix.Expr else places.item()
        if not -extent <= cut <= extent:
            raise IndexError("the index is out of bounds")
        pieces = [along(arr, axis, 0, cut), values, along(arr, axis, cut, None)]
        return primitives.concatenate(pieces, axis, arr.order_for("A"))
    sources = np.insert(np.arange(extent), obj, np.arange(extent, extent + count))
    return _taken(primitives.concatenate([arr, values], axis), axis, sources, arr.order_for("A"))
