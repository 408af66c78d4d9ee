"""Counting by integer keys, and making one key from several."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core import convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Raw, new, result_order
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.counting.tally import in_step, likely, tally
from jitfuse.ops.dynamic import extents
from jitfuse.ops.shapes.creation import memory_order
from jitfuse.ops.shapes.views import as_shape

# A length that the data decide may be this many times the number of keys, and so much more. Python makes longer ones.
_BINS_A_KEY, _SPARE_BINS = 4, 4096
_LONGEST_SAMPLE = 1 << 22  # there is also room for somewhat more than the call being traced needs, up to this length


def _greatest(keys: Array) -> Array:
    """Return the greatest key as a uint64, so that a negative one is greater than any other."""
    program, name = current(), ("greatest key", extents.same_items(keys.node))
    if not (known := program.has_added(name)):
        program.note_added(name, known := primitives.reduce("maximum", primitives.cast(keys, np.uint64), [0]).node)
    return new(known)


def _needed_length(greatest: Array, size: ix.Extent) -> Array:
    """Return the length that so many keys need, which is huge if one of them is negative."""
    length = primitives.cast(xp.minimum(greatest[0], 2**62), np.int64) + 1
    return primitives.unless_empty(length, size, primitives.constant(0))


def _require_room(keys: Array, length: ix.Extent) -> None:
    program, name = current(), ("keys fit", extents.same_items(keys.node), str(length))
    if not program.has_added(name):
        test = (_needed_length(_greatest(keys), keys.size) > primitives.positions((), length)).node
        program.leave_to_python(test, "bincount of a key that is negative, or greater than the plan's capacity")
        program.note_added(name, test)


def _length_from_data(keys: Array, least: ix.Extent, most: int | None, sample: int) -> ix.Extent:
    program = current()
    assert program.sizes
    unit = 1 << max(sample.bit_length() - 2, 0)  # a result that fills half of its room is handed over with no copy
    seen = (sample // unit + 2) * unit if sample <= _LONGEST_SAMPLE else 0
    room = ix.maximum(_BINS_A_KEY * program.sizes.upper(keys.size) + _SPARE_BINS, seen)
    room = ix.maximum(ix.minimum(room, most) if most else room, least)
    _require_room(keys, room)
    length = xp.maximum(_needed_length(_greatest(keys), keys.size), primitives.positions((), least))
    return extents.extent(length.node, room, ("bins", extents.same_items(keys.node), str(least)))


def _counts(keys: Array, weights: Array | None, least: ix.Extent) -> Array:
    """Return the counts. Their length is `least` wherever that looks meant, since their shape is then known."""
    program = current()
    most = {"b": 2, "u": 256**keys.itemsize}.get(keys.dtype.kind)
    if most and ix.bounds(least)[0] >= most:
        return tally(keys, weights, least)
    if is_known(keys) and not program.is_from_data(least):
        return tally(keys, weights, len(np.bincount(convert.static(keys), minlength=least)))
    greatest = likely(_greatest(keys))
    sample = 0 if greatest is None else int(greatest[0]) + 1
    if program.is_from_data(least) or (least > 1 and sample <= least):
        counts = tally(keys, weights, least)
        _require_room(keys, least)  # only now, so that the loop which counts can also find the greatest key
        return counts
    if not program.control:
        raise NeedsFlow("bincount, which gives a length that depends on the data")
    return tally(keys, weights, _length_from_data(keys, least, most, sample))


def _least_length(minlength: Raw) -> ix.Extent:
    if extents.is_late(minlength := convert.weak(minlength) if type(minlength) is Array else minlength):
        return extents.as_extent(minlength)
    if type(minlength) is Array and minlength.is_scalar and current().is_late(minlength.node):
        raise NeedsFlow("bincount, with a least length that depends on the data")
    least = convert.static(minlength)
    least = least if type(least) is ix.Expr else operator.index(least)
    if least < 0 or isinstance(minlength, bool):
        raise Unsupported("bincount with a least length that is negative, or a bool")
    return least


@implements(np.bincount)
def bincount(x: Array, /, weights: Array | None = None, minlength: Raw = 0) -> Array:
    if x.ndim != 1 or x.dtype.kind not in "biu" or x.dtype == np.uint64:
        raise Unsupported("bincount of anything but a vector of integers")
    least = _least_length(minlength)
    if weights is not None:
        if not np.can_cast(weights.dtype, np.float64):
            raise TypeError("the weights are not real")
        x, weights = in_step(x, weights)
        weights = primitives.cast(weights, np.float64)
        current().exit_if_below(x.size, 1, "bincount of no weights, whose sums NumPy gives as integers")
    if x.size == 0:
        return primitives.filled((least,), primitives.constant(0, np.intp))
    with fp_errors.unwatched():
        return _counts(x, weights, least)


def _coordinate(index: Array, extent: ix.Extent, mode: Any) -> Array:
    if index.dtype.kind not in "biu" or index.dtype == np.uint64 or mode not in ("raise", "wrap", "clip"):
        raise Unsupported(f"ravel_multi_index of {index.dtype} with mode={mode!r}")
    wide = primitives.cast(index, np.int64)
    if mode != "raise":
        return wide % extent if mode == "wrap" else wide.clip(0, extent - 1)
    primitives.check_within(wide, 0, extent, ValueError, "invalid entry in coordinates array")
    return wide


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Raw, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    if not isinstance(multi_index, list | tuple | Array | np.ndarray):
        raise Unsupported(f"ravel_multi_index of a {type(multi_index).__name__}")
    indices, shape = extents.aligned(*map(convert.asarray, multi_index)), as_shape(dims)
    modes = mode if isinstance(mode, list | tuple) else [mode] * len(shape)
    if not len(indices) == len(modes) == len(shape) > 0 or order not in ("C", "F"):
        raise Unsupported("ravel_multi_index with lengths that differ, or with this order")
    if any(extent <= 0 for extent in shape) or math.prod(shape) >= 2**62 or any(x.size == 0 for x in indices):
        raise Unsupported("ravel_multi_index of nothing, or into a shape that is empty or too large")
    steps = layout.dense_strides(shape, memory_order(order, len(shape)))
    first, *others = (_coordinate(*each) * step for *each, step in zip(indices, shape, modes, steps))
    flat = sum(others, first)
    return new(flat.node, result_order(flat.ndim, indices), scalar=True)
