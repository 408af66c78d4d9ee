"""Counting by integer keys, and making one key from several."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.node import Node, Reindex
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Raw, new, result_order
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.counting.tally import in_step, likely, tally
from jitfuse.ops.dynamic import extents
from jitfuse.ops.shapes.assignment import is_known
from jitfuse.ops.shapes.creation import memory_order
from jitfuse.ops.shapes.views import as_shape

# A length that the data decide may be this many times the number of keys, and so much more. Python makes longer ones.
_BINS_A_KEY, _SPARE_BINS = 4, 4096
_LONGEST_SAMPLE = 1 << 22  # there is also room for twice the length of the call being traced, up to this one


def _identity(keys: Array) -> object:
    """Return a key that is the same for two vectors only if they are equal."""
    node = primitives.uncopied(keys.node)
    return (node.operands[0], str((node.shape, node.map))) if isinstance(node, Reindex) else node


def _needed_length(keys: Array) -> Array:
    """Return one more than the greatest key, 0 if there is none, and at least 2**62 if one is negative."""
    program, name = current(), ("bins needed", _identity(keys))
    if not (known := program.has_added(name)):
        unsigned = primitives.cast(keys, np.uint64)
        greatest = primitives.reduce("maximum", unsigned, [0]).viewed((), [0])
        greatest = primitives.elementwise("minimum", greatest, primitives.constant(2**62, np.uint64))
        length = primitives.cast(greatest, np.int64) + 1
        program.note_added(name, known := primitives.unless_empty(length, keys.size, primitives.constant(0)).node)
    return new(known)


def _require_at_most(needed: Array, length: ix.Extent) -> Node:
    program, name = current(), ("bins suffice", needed.node, str(length))
    if not (test := program.has_added(name)):
        test = (needed > primitives.positions((), length)).node
        program.leave_to_python(test, "bincount of a key that is negative, or greater than the plan has room for")
        program.note_added(name, test)
    return test


def _length(keys: Array, least: ix.Extent) -> ix.Extent:
    """Return the length of the counts. It is `least` wherever that looks meant, since the shape is then known."""
    program = current()
    most = {"b": 2, "u": 256**keys.itemsize}.get(keys.dtype.kind)
    if most and ix.bounds(least)[0] >= most:
        return least
    if is_known(keys) and not program.is_from_data(least):
        return len(np.bincount(convert.static(keys), minlength=least))
    needed = _needed_length(keys)
    sample = likely(needed)
    if program.is_from_data(least) or (least > 1 and (sample is None or int(sample) <= least)):
        _require_at_most(needed, least)
        return least
    if not program.control:
        raise NeedsFlow("bincount, which gives a length that depends on the data")
    assert program.sizes and sample is not None
    seen = 1 << int(sample).bit_length() + 1 if sample <= _LONGEST_SAMPLE else 0
    room = ix.maximum(_BINS_A_KEY * program.sizes.upper(keys.size) + _SPARE_BINS, seen)
    room = ix.maximum(ix.minimum(room, most) if most else room, least)
    _require_at_most(needed, room)
    length = primitives.elementwise("maximum", needed, primitives.positions((), least))
    return extents.extent(length.node, room, ("bins", needed.node, str(least)))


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
    return tally(x, weights, _length(x, least))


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
