"""Looking values up in a sorted table, by a binary search: in line for a few, and by a routine for many."""

from __future__ import annotations

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Search
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.numeric import by_numpy, fresh, host_step, is_inexact, refuse, widened, xp
from jitfuse.ops.core.primitives import cast, constant, elementwise, filled, gather, pick, positions
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Method, implements

_LENGTHS = [(1 << bits) - 1 for bits in range(5, 66, 4)]  # the longest tables that plans with a symbolic size serve
_MANY_VALUES = 1024
_LONGEST_INLINED_TABLE = 4


def _item(table: Array, position: Array) -> Array:
    """Return the table's item at each position. A position beyond an end gives the item at that end."""
    var = pick(0, table.size)
    return gather(table, position.shape, (var.index,), {var: position})


def _are_many(count: ix.Extent) -> bool:
    """Return whether this call has many values. Either search is right for any number, so nothing is guarded."""
    sizes = current().sizes
    usual = count if not sizes else sizes.value(sizes.upper(count) if sizes.is_from_data(count) else count)
    return ix.most(usual) >= _MANY_VALUES


def _place(table: Array, values: Array, side: str) -> Array:
    def precedes(item: Array) -> Array:
        """Return where an item sorts before the values. NaN sorts last."""
        if side == "left":
            return ~(item >= values) & (item == item) if is_inexact(item) else item < values
        return (item <= values) | (values != values) if is_inexact(item) else item <= values

    start, length = constant(0), table.size
    if table.dtype != bool and ix.most(length) > _LONGEST_INLINED_TABLE and _are_many(values.size):
        flat = values if values.ndim == 1 else values.reshape(values.size)
        search = Search([table.node, flat.node], flat.shape, np.int64, is_right=side == "right")
        return new(current().graph.add(search)).reshape(values.shape)
    if current().is_from_data(length) or (type(length) is ix.Expr and length > 0):
        most = ix.most(length) if current().is_from_data(length) else next(n for n in _LENGTHS if length <= n)
        for bit in reversed(range(most.bit_length())):
            later = start + (1 << bit)
            start = xp.where((later <= positions((), length)) & precedes(_item(table, later - 1)), later, start)
        return start
    length = len(table)
    if not length:
        return filled(values.shape, start)
    while length > 1:
        middle = start + length // 2
        start, length = xp.where(precedes(_item(table, middle)), middle, start), length - length // 2
    return start + precedes(_item(table, start))


@implements(np.searchsorted, Method("searchsorted"))
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array | None = None) -> Array:
    dtype = np.result_type(a.dtype, v.dtype)
    if a.ndim != 1 or side not in ("left", "right"):
        raise Unsupported("a search in something other than a vector, or from an unknown side")
    if sorter is not None:
        return host_step("searchsorted", np.searchsorted, [a, v, sorter], lambda a, v, by: ((a, v, side, by), {}))
    if dtype.kind in "cV":
        return by_numpy(np.searchsorted, a, v, side=side)
    return fresh(_place(widened(cast(a, dtype)), widened(cast(v, dtype)), side))


@implements(np.digitize)
def digitize(x: Array, bins: Array, right: bool = False) -> Array:
    if bins.ndim != 1 or bins.size == 0 or "c" in (x.dtype.kind, bins.dtype.kind):
        raise Unsupported("np.digitize of complex numbers, or with bins that are not a vector with some items")
    side, edges = "left" if right else "right", cast(bins, np.float64)
    if bins.size == 1:
        return searchsorted(bins, x, side)
    rising = edges[0] <= _item(edges, xp.argmax(edges != edges[0]))  # the first edge that differs says which way
    upward = xp.where(rising, edges, -edges)
    refuse(upward[:-1] > upward[1:], ValueError, "bins must be monotonically increasing or decreasing")
    place = searchsorted(xp.where(rising, bins, bins[::-1]), x, side)
    return fresh(xp.where(rising, place, xp.subtract(bins.size, place)))


@implements(np.interp)
def interp(x: Array, xp: Array, fp: Array, left: Array | None = None, right: Array | None = None) -> Array:
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError("the table is not two vectors of one length")
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    if any(end.ndim for end in ends) or any(array.dtype.kind == "c" for array in (x, xp, fp, *ends)):
        raise Unsupported("np.interp of complex numbers, or with arrays for its ends")
    with fp_errors.unwatched():  # NumPy reports nothing here
        return fresh(_interpolated(*(cast(array, np.float64) for array in (x, xp, fp, *ends))))


# Whether NumPy's compiler fused the product with the sum, as it does on Arm. Rounded alone, the product here is 1.
_FUSES_INTERP = bool(np.interp(1 - 2.0**-30, [0, 1], [-1, 2.0**-30]))


def _along(slope: Array, distance: Array, height: Array) -> Array:
    return elementwise("fma", slope, distance, height) if _FUSES_INTERP else slope * distance + height


def _interpolated(x: Array, knots: Array, heights: Array, left: Array, right: Array) -> Array:
    after = _place(knots, x, "right")
    x0, x1, y0, y1 = (_item(table, position) for table in (knots, heights) for position in (after - 1, after))
    slope = (y1 - y0) / (x1 - x0)
    y = _along(slope, x - x0, y0)
    y = xp.where(y == y, y, _along(slope, x - x1, y1))  # an infinite height may give NaN from one side only
    y = xp.where((x == x0) | ((y != y) & (y0 == y1)), y0, y)
    y = xp.where(x > knots[-1], right, xp.where(x < knots[0], left, y))
    return xp.where(x == x, y, x) if knots.size > 1 else y
