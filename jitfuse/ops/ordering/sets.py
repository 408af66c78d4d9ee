"""Distinct items, membership, and the operations on sets that follow from those."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ops.core import primitives
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.convert import is_known, static
from jitfuse.ops.core.native import comparable, native, restored
from jitfuse.ops.core.numeric import fresh, is_inexact, leave_to_python, xp
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.dynamic import extents
from jitfuse.ops.indexing.selection import Selection
from jitfuse.ops.shapes.views import as_axis, reshape

_MOST_COMPARED = 8  # members, with each of which an item is compared in line
_WIDEST_ROW = 64


def _flat(x: Array) -> Array:
    return x if x.ndim == 1 else reshape(x, (x.size,))


class _Wanted(NamedTuple):
    """The extras, in the routine's order."""

    firsts: bool = False
    counts: bool = False
    inverse: bool = False


class _Distinct:
    """The routine's result for one vector."""

    def __init__(self, items: Array, wanted: _Wanted, joins_nan: bool = True) -> None:
        self._items, self._wanted = items, wanted
        options = [int(flag) for flag in (*wanted, joins_nan)]
        room = 1 + (1 + sum(wanted)) * items.size
        self._table = native("unique", [(comparable(items), 1)], (), (room,), np.int64, options)
        self.count = self._table.viewed((), [0])

    def _section(self, number: int, length: ix.Extent) -> Array:
        start = ix.minimum(1, self._items.size) + number * self._items.size
        return self._table.reindexed((length,), [start + ix.axes((length,))[0]])

    def _short(self, number: int) -> Array:
        return self._section(number, extents.extent(self.count.node, self._items.size))

    def values(self) -> Array:
        bits = self._short(0)
        wide = primitives.elementwise("bitcast", bits, dtype=np.float64) if is_inexact(self._items) else bits
        return restored(wide, self._items.dtype)

    def firsts(self) -> Array:
        return self._short(1)

    def counts(self) -> Array:
        return self._short(1 + self._wanted.firsts)

    def inverse(self) -> Array:
        return self._section(sum(self._wanted), self._items.size)


def _negative_zeros(x: Array) -> Array:
    """Return where an item is -0.0. Which of two zeros stands for both is the affair of NumPy's sort."""
    return (x == 0) & xp.signbit(x)


def _labels(rows: Array) -> Array:
    """Return an integer for each row of a matrix, in the rows' own order."""
    if type(width := rows.shape[1]) is not int or width > _WIDEST_ROW:
        raise Unsupported(f"unique of rows with more than {_WIDEST_ROW} items")
    if is_inexact(rows):
        leave_to_python(rows != rows, "unique of rows that hold NaN")
    labels, ranked = rows[:, 0], _Wanted(inverse=True)
    for at in range(1, width):
        column = _Distinct(rows[:, at], ranked)
        labels = _Distinct(labels, ranked).inverse() * column.count + column.inverse()
    return labels


def _require_flow(*arrays: Array) -> None:
    if any(x.size == 0 or x.dtype.char not in "?bBhHiIlLqQfd" for x in arrays) or all(map(is_known, arrays)):
        raise Unsupported("the distinct items of constants, of nothing, or of this dtype")
    if not current().control:
        raise NeedsFlow("unique, which gives a length that depends on the data")


@implements(np.unique)
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    wanted = _Wanted(bool(return_index), bool(return_counts), bool(return_inverse))
    if not (sorted or any(wanted)):
        raise Unsupported("unique in the order of NumPy's own hash table")
    _require_flow(ar)
    if axis is None or (ar.ndim == 1 and as_axis(axis, 1) == 0):
        found = _Distinct(_flat(ar), wanted, bool(equal_nan))
        results, shape = [found.values()], ar.shape
    else:
        turned = xp.moveaxis(ar, axis := as_axis(axis, ar.ndim), 0)
        shape, has_zeros = turned.shape[:1], is_inexact(ar) and not wanted.firsts
        labels = _labels(reshape(turned, (*shape, math.prod(turned.shape[1:]))))
        found = _Distinct(labels, _Wanted(True, wanted.counts, wanted.inverse or has_zeros))
        rows = Selection(turned, {0: found.firsts()}, 0).read()
        if has_zeros:  # only a stable sort fixes which of some equal rows stands for all
            others = Selection(rows, {0: found.inverse()}, 0).read()
            leave_to_python(xp.signbit(others) != xp.signbit(turned), "rows differ only in the sign of a zero")
        results = [xp.moveaxis(rows, 0, axis)]
    if wanted.firsts:
        results.append(found.firsts())
    if wanted.inverse:
        results.append(found.inverse() if len(shape) == 1 else reshape(found.inverse(), shape))
    if wanted.counts:
        results.append(found.counts())
    return tuple(results) if len(results) > 1 else results[0]


def _define_named(function: Any, *extras: bool) -> None:
    @implements(function)
    def named(x: Array) -> Any:
        return type(function([0]))(*unique(x, *extras, equal_nan=False))


_define_named(np.unique_all, True, True, True)
_define_named(np.unique_inverse, False, True, False)
_define_named(np.unique_counts, False, False, True)


@implements(np.isin)
def isin(element: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False) -> Array:
    dtype = np.result_type(element.dtype, test_elements.dtype)
    loses_integers = dtype.kind == "f" and not is_inexact(element) and not is_inexact(test_elements)
    if assume_unique or loses_integers or dtype.kind not in "biuf":  # NumPy does not check that assumption
        raise Unsupported("isin with assume_unique, or of these dtypes")
    items, members = primitives.cast(element, dtype), _flat(primitives.cast(test_elements, dtype))
    if type(members.size) is int and members.size <= _MOST_COMPARED:
        nowhere = primitives.filled(items.shape, primitives.constant(False))
        found = functools.reduce(operator.or_, (items == member for member in members), nowhere)
    else:
        found = native("isin", [(_flat(comparable(items)), 1), (comparable(members), 1)], (), (items.size,), bool)
        found = found if items.ndim == 1 else reshape(found, items.shape)
    return fresh(~found if invert else found, scalar=False)


@implements(np.union1d)
def union1d(ar1: Array, ar2: Array) -> Array:
    return unique(xp.concatenate([_flat(ar1), _flat(ar2)]))


def _values(x: Array) -> Array:
    """Return the distinct items of one set of two, which may be a constant such as an `arange`."""
    return primitives.constant(np.unique(static(x))) if is_known(x) else unique(x)


@implements(np.setdiff1d)
def setdiff1d(ar1: Array, ar2: Array) -> Array:
    _require_flow(ar1, ar2)
    values = _values(ar1)
    return extents.compressed(values, isin(values, ar2, invert=True))


@implements(np.intersect1d)
def intersect1d(ar1: Array, ar2: Array) -> Array:
    _require_flow(ar1, ar2)
    if (dtype := np.result_type(ar1.dtype, ar2.dtype)).kind == "f" and ar1.dtype != ar2.dtype:  # items may merge
        raise Unsupported("intersect1d of these dtypes")
    if dtype.kind == "f":
        leave_to_python(_negative_zeros(ar1).any() | _negative_zeros(ar2).any(), "a set holds -0.0")
    values = _values(primitives.cast(ar1, dtype))
    return extents.compressed(values, isin(values, ar2))
