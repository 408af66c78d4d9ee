"""Histograms of one or more dimensions. Values outside the bins are counted in a spare one, so none is picked out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core import convert, fp_errors
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.numeric import fresh, xp
from jitfuse.ops.core.primitives import cast, constant, elementwise, positions
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.counting import bins as binning
from jitfuse.ops.counting.bins import Bins
from jitfuse.ops.counting.tally import in_step, tally

_NUMPYS_BLOCK = 1 << 16  # it sums the integer weights of this many values as floats
_LARGEST_WEIGHT = 2.0**970  # no running sum of these overflows


def _int32(size: ix.Index) -> Array:
    return cast(positions((), size), np.int32)


def _in_memory_order(a: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Return the values and weights with their axes in the order in which the values lie in memory."""
    binning.require_real(a)
    if weights is not None:
        a, weights = in_step(a, weights)
    if a.ndim < 2:
        return (a, weights) if a.ndim else (a.reshape(1), None if weights is None else weights.reshape(1))
    order = a.order_for("K")
    return a.transpose(order), None if weights is None else weights.transpose(order)


def _bins(a: Array, bins: Raw, limits: Raw) -> Bins:
    return binning.even(a, bins, limits, follows_values=True) if binning.is_count(bins) else binning.given(a, bins)


def _summands(weights: Array, are_even: bool) -> Array:
    """Return the weights in the dtype in which they are summed. Python gets those for which NumPy's way matters.

    With edges that are given, NumPy takes differences of running sums, in the weights' own dtype.
    """
    if weights.dtype.char not in ("ilqfd" if are_even else "ilqd"):
        raise Unsupported(f"a histogram with these bins and weights of {weights.dtype}")
    is_float = weights.dtype.kind == "f"
    if is_float != are_even and weights.size != 0:
        most = _LARGEST_WEIGHT if is_float else min(np.iinfo(weights.dtype).max, 2**53) // _NUMPYS_BLOCK
        is_tame = (abs(cast(weights, np.float64)) <= float(most)).all()
        current().leave_to_python((~is_tame).node, "a histogram with weights that are huge or not finite")
    return cast(weights, np.float64 if is_float else np.int64)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Array, bins: Raw = 10, range: Raw = None, weights: Array | None = None) -> Array:
    with fp_errors.unwatched():
        return _bins(_in_memory_order(a, weights)[0], bins, range).edges


@implements(np.histogram)
def histogram(
    a: Array, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Array | None = None
) -> tuple[Array, Array]:
    a, weights = _in_memory_order(a, weights)
    with fp_errors.unwatched():
        summands = None if weights is None else _summands(weights, binning.is_count(bins))
        edges, count, places, is_inside = _bins(a, bins, range)
        table = tally(elementwise("where", is_inside, places, _int32(count)), summands, count + 1)
        counts = table.reindexed((count,), ix.axes((count,)))
        counts = counts if weights is None else cast(counts, weights.dtype)
    fp_errors.watch_finite(counts)
    if density:
        counts = counts / cast(xp.diff(edges), np.float64) / counts.sum()
    return counts, edges


def _of_columns(
    columns: Sequence[Array], bins: Sequence[Raw], limits: Raw, density: Any, weights: Array | None
) -> tuple[Array, list[Array]]:
    """Return the histogram of points, given a vector for each coordinate. It is the inside of a table with a rim."""
    if not columns or any(x.ndim != 1 for x in columns):
        raise Unsupported("a histogram whose coordinates are not vectors")
    if weights is not None:
        if not np.can_cast(weights.dtype, np.float64):
            raise TypeError("the weights are not real")
        *columns, weights = in_step(*columns, cast(weights, np.float64))
    dtype, axes = np.result_type(*(x.dtype for x in columns)), list[Bins]()
    ranges = [None] * len(columns) if limits is None else _items(limits)
    with fp_errors.unwatched():
        for x, own, ends in zip(in_step(*columns), bins, ranges, strict=True):
            binning.require_real(x := cast(x, dtype))
            axes.append(binning.even(x, own, ends, False) if binning.is_count(own) else binning.given(x, own))
        shape, order = tuple(axis.count for axis in axes), layout.c_order(len(axes))
        if (size := math.prod(extent + 2 for extent in shape)) >= binning.MOST_BINS:
            raise Unsupported("a histogram with too many bins")
        if ix.most(size) >= binning.MOST_BINS and current().is_from_data(size):
            raise Unsupported("a histogram with several numbers of bins that depend on the data")
        steps = layout.dense_strides(tuple(extent + 2 for extent in shape), order)
        places = sum((axis.places * _int32(step) for axis, step in zip(axes, steps)), _int32(sum(steps)))
        is_inside = functools.reduce(operator.and_, (axis.is_inside for axis in axes))
        table = cast(tally(elementwise("where", is_inside, places, constant(0, np.int32)), weights, size), np.float64)
    counts = table.viewed(shape, [ix.dot(ix.axes(shape), steps) + sum(steps)], tuple(8 * step for step in steps))
    for axis in (axis for axis in axes if current().watched):
        fp_errors.watch_finite(xp.diff(axis.edges))  # NumPy finds the widths whether it needs them or not
    if density:
        total = counts.sum()
        for number, axis in enumerate(axes):
            counts = counts / xp.diff(axis.edges)[(slice(None), *[None] * (len(axes) - 1 - number))]
        counts = fresh(counts / total)
    return counts, [axis.edges for axis in axes]


def _items(sequence: Raw) -> list[Raw]:
    if not isinstance(sequence, list | tuple | Array | np.ndarray):
        raise Unsupported(f"a histogram with a {type(sequence).__name__} for a sequence")
    return list(sequence)


@implements(np.histogramdd)
def histogramdd(
    sample: Raw, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Array | None = None
) -> tuple[Array, list[Array]]:
    if isinstance(sample, Array | np.ndarray):
        points = convert.asarray(sample)
        columns = list(points.T) if points.ndim == 2 else [points]
    else:
        columns = [convert.asarray(column) for column in _items(sample)]
    each = [bins] * len(columns) if binning.is_count(bins) else _items(bins)
    return _of_columns(columns, each, range, density, weights)


@implements(np.histogram2d)
def histogram2d(
    x: Array, y: Array, bins: Raw = 10, range: Raw = None, density: Any = None, weights: Array | None = None
) -> tuple[Array, Array, Array]:
    if binning.is_count(bins):
        each = [bins, bins]
    elif (bins.shape[0] if type(bins) is Array else len(bins)) > 2:
        each = [convert.asarray(bins)] * 2
    else:
        each = _items(bins)
    counts, (x_edges, y_edges) = _of_columns([x, y], each, range, density, weights)
    return counts, x_edges, y_edges
