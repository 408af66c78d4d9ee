"""Reads what stands between the brackets of `x[...]`."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import Array, Raw, Weak, new
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import extents
from jitfuse.ops.shapes.views import in_memory

Key = list[Any]  # of None, Ellipsis, slices, ints or sizes, and Arrays of integers or bools


def _entry(item: Raw) -> Any:
    if item is None or item is ... or type(item) is ix.Expr:
        return item
    if type(item) is slice:
        step = convert.weak(item.step) if current().control else item.step
        parts = item.start, item.stop, step if extents.is_late(step) else item.step
        return slice(*(part if extents.is_late(part) else convert.static(part) for part in parts))
    if type(item) is Weak and item.type in (int, bool) and (item.is_late or current().control):
        item = dataclasses.replace(new(item.node, scalar=True), bounds=item.bounds)
    if not isinstance(item, Array | bool | np.bool_ | np.ndarray | list | tuple | range):
        return operator.index(item.pin() if type(item) is Weak else item)
    array = convert.asarray(item)
    if array.size == 0 and not isinstance(item, Array | np.ndarray):
        array = convert.asarray(array, np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError("an index array must hold integers or bools")
    if array.is_scalar and array.dtype != bool and is_known(array):
        return int(convert.static(array))
    return array


def axes_taken(entry: Any) -> int:
    """Return how many of the array's axes an entry indexes."""
    if entry is None or entry is ...:
        return 0
    return entry.ndim if type(entry) is Array and entry.dtype == bool else 1


def parse(key: Raw, ndim: int) -> Key:
    """Return a key's entries, with a slice for every axis left whole. An Ellipsis stays, as it rules out a scalar."""
    entries = [_entry(item) for item in (key if isinstance(key, tuple) else [key])]
    left = ndim - sum(map(axes_taken, entries))
    dots = [position for position, entry in enumerate(entries) if entry is ...]
    if left < 0 or len(dots) > 1:
        raise IndexError("too many indices")
    position = dots[0] if dots else len(entries)
    return [*entries[:position], *[slice(None)] * left, *entries[position:]]


def parse_for(x: Array, key: Raw) -> Key:
    """Parse a key for `x`. An integer becomes an array, which the plan checks, if the data decide its axis's extent."""
    entries, axis = parse(key, x.ndim), 0
    for position, entry in enumerate(entries):
        if type(entry) in (int, ix.Expr) and current().is_from_data(x.shape[axis]):
            entries[position] = dataclasses.replace(convert.asarray(entry), is_scalar=True, bounds=ix.bounds(entry))
        axis += axes_taken(entry)
    return entries


def is_integer(entry: Any) -> bool:
    return type(entry) in (int, ix.Expr) or (type(entry) is Array and entry.ndim == 0 and entry.dtype != bool)


def wrapped(index: int, extent: int) -> int:
    if not -extent <= index < extent:
        raise IndexError("the index is out of bounds")
    return index + extent if index < 0 else index


def _span(entry: slice, extent: ix.Extent) -> extents.Span:
    """Return a slice's first item, number of items and step, asking as little as possible of symbolic sizes."""
    if current().is_from_data(extent) or not {Array, Weak}.isdisjoint(map(type, (entry.start, entry.stop, entry.step))):
        return extents.span(entry, extent)
    step = 1 if entry.step is None else entry.step
    is_parameter = type(step) is ix.Expr and all(symbol.slot is not None for symbol in ix.symbols(step))
    step = step if is_parameter and abs(step) > 1 else range(0, 0, step).step
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(end: Any, default: ix.Extent) -> ix.Extent:
        if end is None:
            return default
        end = end if type(end) is ix.Expr else operator.index(end)
        if end < 0:
            return end + extent if end + extent >= low else low
        return end if end <= high else high

    start, stop = clamped(entry.start, low if step > 0 else high), clamped(entry.stop, high if step > 0 else low)
    reach = stop - start if step > 0 else start - stop
    return (start, (reach - 1) // abs(step) + 1, step) if reach > 0 else (0, 0, 1)


def sliced(x: Array, key: Key) -> Array:
    """Return the view that a key without arrays selects."""
    shape, strides, axis = [], [], 0
    starts: list[tuple[ix.Index, ix.Index, int | None]] = []  # for each axis of x: start, step, and its new axis
    for entry in key:
        if entry is None:
            shape.append(1)
            strides.append(0)
        elif type(entry) is slice:
            start, extent, step = _span(entry, x.shape[axis])
            starts.append((start, step, len(shape)))
            shape.append(extent)
            strides.append(x.strides[axis] * (step if ix.same_form(step, 1) or extent > 1 else 1))
        elif entry is not ...:
            starts.append((wrapped(entry, x.shape[axis]), 0, None))
        axis += axes_taken(entry)
    at = ix.axes(tuple(shape))
    mapping = [start if to is None else start + step * at[to] for start, step, to in starts]
    return in_memory(x).viewed(tuple(shape), mapping, tuple(strides))
