"""The items around each item of an array, with the rule that continues the array beyond its ends."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.node import Shape
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.primitives import cast, concatenate, constant, elementwise, positions
from jitfuse.ops.core.program import current
from jitfuse.ops.indexing.repetition import pad
from jitfuse.ops.shapes.views import broadcast, with_item

_SHORTEST_ROW = 32  # items, for which it pays to work out where a row lies
_LONGEST_UNROLLED_AXIS = 4
_MOST_TESTED_READS = 27  # each of which chooses between an item and the fill value
_WIDEST_PEELED_MARGIN = 1  # each item of a margin that is not stored becomes a loop of its own


class Window(NamedTuple):
    """The items along one axis that a result depends on. The first lies `before` places ahead of the result's own."""

    size: int
    before: int
    mode: str  # as `np.pad` names it
    growth: int = 0  # how much longer the result is than the array

    @property
    def margins(self) -> tuple[int, int]:
        return self.before, self.size - 1 - self.before + self.growth


def stored(x: Array) -> Array:
    """Return a copy in C order that the plan keeps in memory."""
    return new(current().graph.elementwise("copy", x.node, order=layout.c_order(x.ndim)))


def by_rows(x: Array) -> Array:
    """Return the array, or a copy of it if its axes do not lie in memory in C order."""
    long = [axis for axis in x.order_for("K") if not ix.same_form(x.shape[axis], 1)]
    return x if long == sorted(long) else stored(x)


def _inside(place: ix.Index, extent: ix.Extent, window: Window) -> ix.Index:
    """Return the place of the item that a boundary rule puts at a place which may lie outside the array."""
    if window.mode in ("constant", "edge") or extent == 1:
        return ix.clamp(place, extent)
    if window.mode == "wrap":
        return (place + window.before * extent) % extent
    repeats = int(window.mode == "symmetric")  # whether the item at an end comes twice
    period = 2 * (extent - 1 + repeats)
    is_near = max(window.margins) < extent
    place = ix.maximum(place, -repeats - place) if is_near else (place + window.before * period) % period
    return ix.clamp(ix.minimum(place, period - repeats - place), extent)


def padded(x: Array, axis: int, window: Window, fill: Array) -> Array:
    if window.mode != "constant":
        return pad(x, with_item([(0, 0)] * x.ndim, axis, window.margins), window.mode)
    before, after = (broadcast(fill, with_item(x.shape, axis, width)) for width in window.margins)
    return concatenate([before, x, after], axis)


def has_long_rows(shape: Shape, axis: int) -> bool:
    """Return whether enough items follow each place along an axis to fill several vectors."""
    return ix.estimate(math.prod(shape[axis + 1 :])) >= _SHORTEST_ROW


def _is_read_in_place(shape: Shape, axis: int) -> bool:
    """Return whether the boundary rule of an axis costs nothing in the innermost loop."""
    is_unrolled = axis == len(shape) - 1 and ix.most(shape[axis]) <= _LONGEST_UNROLLED_AXIS
    return is_unrolled or has_long_rows(shape, axis)


class Neighbours:
    """Reads an array through a window along some of its axes. What it gives has the dtype of the fill value."""

    def __init__(self, x: Array, windows: Mapping[int, Window], fill: Array) -> None:
        self.windows, self._fill = windows, fill
        self.shape = tuple(n + windows[axis].growth if axis in windows else n for axis, n in enumerate(x.shape))
        open_ended = [axis for axis, window in windows.items() if any(window.margins)]
        has_many_reads = math.prod(window.size for window in windows.values()) > _MOST_TESTED_READS
        in_place = [axis for axis in open_ended if _is_read_in_place(x.shape, axis)]
        self._mapped = [axis for axis in in_place if not (has_many_reads and windows[axis].mode == "constant")]
        if others := [axis for axis in open_ended if axis not in self._mapped]:
            x = cast(x, fill.dtype)
            for axis in others:
                x = padded(x, axis, windows[axis], fill)
            if max(max(windows[axis].margins) for axis in others) > _WIDEST_PEELED_MARGIN or len(others) > 1:
                x = stored(x)
        self._source = x

    def _read(self, shape: Shape, steps: Mapping[int, ix.Index]) -> Array:
        source, places, tests = self._source, list(ix.axes(shape)[: len(self.shape)]), []
        for axis, step in steps.items():
            places[axis] += step
            if axis in self._mapped:
                window, extent = self.windows[axis], source.shape[axis]
                place = places[axis] - window.before
                places[axis] = _inside(place, extent, window)
                if window.mode == "constant" and not ix.same_form(place, places[axis]):
                    used = ix.variables(place)
                    sparse = tuple(n if var in used else 1 for n, var in zip(shape, ix.axis_vars(shape)))
                    tests.append(elementwise("equal", positions(sparse, place - places[axis]), constant(0)))
        items = cast(source.reindexed(shape, places), self._fill.dtype)
        return elementwise("where", functools.reduce(operator.and_, tests), items, self._fill) if tests else items

    def at(self, steps: Sequence[int]) -> Array:
        """Return, for each result, the item that lies this far into each of its windows."""
        return self._read(self.shape, dict(zip(self.windows, steps, strict=True)))

    def all(self, flipped: bool = False) -> Array:
        """Return the windows, on further axes after those of the result."""
        shape = (*self.shape, *(window.size for window in self.windows.values()))
        steps = zip(self.windows.items(), ix.axes(shape)[len(self.shape) :])
        return self._read(shape, {axis: window.size - 1 - at if flipped else at for (axis, window), at in steps})
