"""The bins of one axis of a histogram: their edges, and the bin in which each value falls.

Where bins are even, or nearly so, arithmetic finds the edge that is nearest to a value. One comparison with that very
edge then decides between the bins on its two sides, so a value on an edge or next to one falls where NumPy puts it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Operand, Raw, Weak
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import cast, constant, elementwise, positions
from jitfuse.ops.core.program import current
from jitfuse.ops.counting.tally import likely
from jitfuse.ops.dynamic import extents
from jitfuse.ops.indexing.searching import searchsorted
from jitfuse.ops.shapes.grids import counting

MOST_BINS = 1 << 30  # so that an int32 numbers them, which all processors convert floats to in vectors
_MOST_LATE_BINS = 1 << 20

# The least width of an even bin, in roundings of its edges. All errors together, ours or NumPy's, then stay below a
# third of a bin.
_LEAST_WIDTH = 32
_MOST_UNEVENNESS = 0.25  # of given edges, in bins
_FINEST_LOGARITHMIC_SCALE = 2.0**30  # bins for a factor of e
_MOST_COMPARED_EDGES = 48  # each value is compared with all of so few


class Bins(NamedTuple):
    """The bins of some values. A value's place means nothing unless it is inside."""

    edges: Array
    count: ix.Extent
    places: Array  # as int32
    is_inside: Array


def require_real(x: Array) -> None:
    if x.dtype.char not in "bBhHiIlLqQfd":
        raise Unsupported(f"a histogram of {x.dtype}")


def is_count(bins: Raw) -> bool:
    """Return whether an argument is a single number, and so no sequence."""
    if isinstance(bins, str):
        raise Unsupported("a histogram whose number of bins is estimated")
    return convert.is_number(bins) or (isinstance(bins, Array | np.ndarray | np.generic) and not bins.ndim)


def _count(bins: Raw) -> ix.Extent:
    program = current()
    if extents.is_late(bins := convert.weak(bins) if type(bins) is Array else bins):
        bins = extents.as_extent(bins, _MOST_LATE_BINS)
    elif type(bins) is Array and program.is_late(bins.node):
        raise NeedsFlow("a histogram whose number of bins depends on the data")
    count = convert.static(bins)
    count = count if type(count) is ix.Expr else operator.index(count)
    program.exit_if_below(count, 1, "a histogram with no bins")
    if not 1 <= count < MOST_BINS:
        raise Unsupported("a histogram with no bins, or with too many")
    return count


def _as_number(size: ix.Index, dtype: np.dtype) -> Array:
    return constant(size, dtype) if isinstance(size, int) else cast(positions((), size), dtype)


def _fits(end: Operand, info: np.iinfo) -> bool:
    if type(end) is Weak:
        return end.within(info.min, info.max)
    return type(end) is Array or info.min <= end <= info.max


def _outer_edges(x: Array, limits: Raw) -> tuple[Operand, Operand]:
    """Return the first and the last edge, with the types that NumPy gives them."""
    if limits is None:
        current().exit_if_below(x.size, 1, "a histogram of nothing, with no range")
        if x.size == 0:
            return 0, 1
        first, last = (cast(end, convert.result_type(end, 1.0)) for end in (x.min(), x.max()))
        is_point = x.min() == x.max()
        return xp.where(is_point, first - 0.5, first)[()], xp.where(is_point, last + 0.5, last)[()]
    first, last = map(convert.operand, limits)
    for end in (first, last):
        require_real(convert.asarray(end))
        if type(end) is Array and end.ndim:
            raise Unsupported("a histogram whose range holds arrays")
        if (dtype := convert.result_type(first, last)).kind in "iu" and not _fits(end, np.iinfo(dtype)):
            raise Unsupported("a histogram with one end of its range beyond the dtype of the other")
    if {type(first), type(last)} <= {int, float} and first == last:
        return first - 0.5, last + 0.5
    return first, last


def _by_nearest_edge(x: Array, turns: Array, count: ix.Extent, edge_at: Callable[[Array], Array]) -> Array:
    """Return the bin of each value, given about how many bins it lies from the first edge."""
    nearest, last = elementwise("rint", turns), _as_number(count - 1, turns.dtype)
    nearest = elementwise("where", nearest < last, nearest, last)  # the last bin holds both its edges
    return cast(nearest, np.int32) - cast(x < edge_at(nearest), np.int32)


def even(x: Array, bins: Raw, limits: Raw, follows_values: bool) -> Bins:
    """Return equal bins over a range. With `follows_values`, the dtype of the values has a say in that of the edges."""
    count, (first, last) = _count(bins), _outer_edges(x, limits)
    working = convert.result_type(first, last, 1.0)
    dtype = convert.result_type(first, last, x, 1.0) if follows_values else working
    start, stop = convert.as_dtype(first, working), convert.as_dtype(last, working)
    step = (stop - start) / _as_number(count, working)

    def edge_at(position: Array) -> Array:
        return cast(cast(position, working) * step + start, dtype)

    low, high, position = cast(start, dtype), cast(stop, dtype), counting((count + 1,))
    edges = elementwise("where", position == positions((), count), high, edge_at(position))

    narrowest = np.finfo(np.float32 if np.float32 in (working, dtype, follows_values and x.dtype) else np.float64)
    reach = xp.maximum(abs(start), abs(stop))
    least_step = (reach * float(narrowest.eps) + float(narrowest.tiny)) * _LEAST_WIDTH
    is_usual = (step >= least_step) & (reach <= float(narrowest.max) / 4)
    if follows_values and limits is not None:  # NumPy raises if a value that it keeps lies before the first edge
        is_usual = is_usual & (cast(convert.as_dtype(first, convert.result_type(x, first, 1.0)), dtype) >= low)
    current().leave_to_python((~is_usual).node, "a histogram whose range is empty, not finite or too finely divided")

    values = cast(x, np.result_type(x.dtype, dtype) if not follows_values else dtype)
    turns = (values - cast(low, values.dtype)) * (1 / cast(step, values.dtype))
    if limits is None:
        is_inside = constant(True)
    else:
        is_inside = (x >= first) & (x <= last) if follows_values else (values >= low) & (values <= high)
    return Bins(edges, count, _by_nearest_edge(values, turns, count, edge_at), is_inside)


def _nearly_even_places(x: Array, edges: Array, is_logarithmic: bool) -> Array | None:
    """Return the bin of each value, if the edges of the call being traced are nearly even. Python gets other calls."""

    def measured(values: Array) -> Array:
        wide = cast(values, np.float64)
        return elementwise("log", wide) if is_logarithmic else wide

    def edge_at(position: Array) -> Array:
        return primitives.gather(edges, x.shape, (pick.index,), {pick: cast(cast(position, np.int32), np.int64)})

    count, pick, origin = edges.size - 1, primitives.pick(0, edges.size), measured(edges[0])
    scale = _as_number(count, origin.dtype) / (measured(edges[-1]) - origin)
    # Rounding never puts two values in the other order, and the errors of a logarithm are far less than a bin.
    is_even = (abs((measured(edges) - origin) * scale - counting(edges.shape)) <= _MOST_UNEVENNESS).all() & (scale > 0)
    is_even = is_even & (scale < _FINEST_LOGARITHMIC_SCALE) if is_logarithmic else is_even
    if not likely(is_even):
        return None
    current().leave_to_python((~is_even).node, "a histogram whose edges are no longer even")
    return _by_nearest_edge(x, (measured(x) - origin) * scale, count, edge_at)


def _places(x: Array, edges: Array) -> Array:
    """Return the bin of each value, by the quickest way that suits the edges."""
    is_few = ix.most(edges.size) <= _MOST_COMPARED_EDGES
    for is_logarithmic in () if is_few or current().is_from_data(edges.size) else (False, True):
        if (places := _nearly_even_places(x, edges, is_logarithmic)) is not None:
            return places
    if is_few:
        return cast((x[..., None] >= edges[1:-1]).sum(-1), np.int32)
    return cast(searchsorted(edges[1:-1], x, "right"), np.int32)


def given(x: Array, bins: Any) -> Bins:
    """Return the bins between edges that the user gives."""
    program, edges = current(), convert.asarray(bins)
    require_real(edges)
    program.exit_if_below(edges.size, 2, "a histogram with no bins")
    if edges.ndim != 1 or not 2 <= edges.size <= MOST_BINS:
        raise Unsupported("a histogram whose edges are not a vector of two or more")
    if {x.dtype.kind, edges.dtype.kind} == {"i", "u"} and np.uint64 in (x.dtype, edges.dtype):
        raise Unsupported("a histogram that mixes uint64 with signed integers")
    dtype = np.result_type(x.dtype, edges.dtype)
    values, table = cast(x, dtype), cast(edges, dtype)
    program.leave_to_python((~(edges[:-1] <= edges[1:]).all()).node, "a histogram whose edges do not rise")
    return Bins(edges, edges.size - 1, _places(values, table), (values >= table[0]) & (values <= table[-1]))
