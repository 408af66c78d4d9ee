"""The filters of `scipy.ndimage` that give the mean, the least or the greatest of the items in a window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array, Operand, Raw
from jitfuse.ops.core.convert import static
from jitfuse.ops.core.numeric import leave_to_python, xp
from jitfuse.ops.core.primitives import cast, concatenate, constant, elementwise, scan
from jitfuse.ops.core.program import current
from jitfuse.ops.scipy.images import (
    block,
    chosen_axes,
    fill_value,
    for_each,
    image_filter,
    narrowed,
    one_axis,
    output_dtype,
    unfiltered,
    whole,
    window,
)
from jitfuse.ops.scipy.neighbours import Neighbours, Window, has_long_rows, padded, stored
from jitfuse.ops.shapes.views import along

_MOST_WRITTEN_OUT = 21  # items of a window along one axis
_WINDOW_GROWTH = 8
_LARGEST_FOOTPRINT = 100

_Pass = tuple[int, Window]  # an axis, and the window along it


def _passes(x: Array, size: Any, origin: Any, mode: Any, axes: Any) -> list[_Pass]:
    axes = chosen_axes(axes, x.ndim)
    options = zip(axes, *(for_each(option, len(axes)) for option in (size, origin, mode)))
    return [(axis, window(n, shift, rule)) for axis, n, shift, rule in options if whole(n) > 1]


def _combined(op: str, items: Sequence[Array]) -> Array:
    """Combine items whose order does not matter, in a tree."""
    if len(items) == 1:
        return items[0]
    return elementwise(op, _combined(op, items[: len(items) // 2]), _combined(op, items[len(items) // 2 :]))


def _over_short_windows(op: str, x: Array, axis: int, each: Window, fill: Array) -> Array:
    near = Neighbours(x, {axis: each}, fill)
    return _combined(op, [near.at([step]) for step in range(each.size)])


def _over_long_windows(op: str, x: Array, axis: int, each: Window, fill: Array) -> Array:
    """Return the extremes of ever longer windows, each from a few shorter ones that may overlap."""
    found, size = padded(x, axis, each, fill), 1
    while size < each.size:
        more = min(size * _WINDOW_GROWTH, each.size) - size
        found, count = stored(found), found.shape[axis] - more
        found = _combined(op, [along(found, axis, start, start + count) for start in (*range(0, more, size), more)])
        size += more
    return found


def _running_sums(x: Array, axis: int, each: Window, fill: Array) -> Array:
    """Return the sums of the windows as SciPy has them. Each comes from the one before, so a NaN spoils all later."""
    line, size = padded(cast(x, np.float64), axis, each, fill), each.size
    changes = along(line, axis, size, None) - along(line, axis, 0, x.shape[axis] - 1)
    terms = concatenate([along(line, axis, 0, size), changes], axis)
    if not has_long_rows(x.shape, axis):  # a scan would choose among the pieces for each item
        terms = stored(terms)
    return along(scan("add", terms, axis), axis, size - 1, None) + 0


def _is_small_and_whole(fill: Array) -> bool:
    return current().is_constant(fill.node) and abs(value := float(static(fill))) < 2**32 and value.is_integer()


def _means(x: Array, passes: Sequence[_Pass], output: Raw, cval: Operand) -> Array:
    dtype, fill = output_dtype(output, x), fill_value(cval)
    for axis, each in passes:
        is_exact = x.dtype.kind != "f" and x.itemsize <= 4 and (each.mode != "constant" or _is_small_and_whole(fill))
        if is_exact and each.size <= _MOST_WRITTEN_OUT:
            sums = _over_short_windows("add", x, axis, each, fill)
        else:
            sums = _running_sums(x, axis, each, fill)
        x = narrowed(sums / each.size, dtype)
    return unfiltered(x, dtype)


@image_filter("uniform_filter1d")
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0,
    origin: int = 0,
) -> Array:  # fmt: skip
    return _means(input, [(one_axis(axis, input.ndim), window(size, origin, mode))], output, cval)


@image_filter("uniform_filter")
def uniform_filter(
    input: Array, size: Any = 3, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, origin: Any = 0,
    *, axes: Any = None,
) -> Array:  # fmt: skip
    return _means(input, _passes(input, size, origin, mode, axes), output, cval)


def _own_fill(cval: Array, dtype: np.dtype, windows: Sequence[Window]) -> Array:
    """Return the fill value in the dtype of the image, in which extremes are found."""
    if all(each.mode != "constant" for each in windows):
        return constant(0, dtype)
    given = np.float64(static(cval))
    with np.errstate(all="ignore"):
        if (fill := given.astype(dtype)) != given or 2**53 < abs(given) < np.inf:
            raise Unsupported("a filter whose cval does not fit the image's dtype")
    return constant(fill)


def _extremes(x: Array, output: Raw, cval: Operand, windows: Sequence[Window], find: Callable[[Array], Array]) -> Array:
    """Return `find(fill value)` as SciPy gives it, by way of float64."""
    dtype = output_dtype(output, x, allowed="?bBhHiIlLqfd")
    if not windows:
        return unfiltered(x, dtype)
    if not np.can_cast(x.dtype, dtype):
        raise Unsupported("a filter of extremes whose output is narrower than its input")
    if x.dtype.kind == "f":
        leave_to_python(xp.isnan(x), "the extremes of windows with NaN depend on SciPy's method")
    found = find(_own_fill(fill_value(cval), x.dtype, windows))
    return cast(cast(found, np.float64) if x.itemsize == 8 else found, dtype)


def _in_boxes(op: str, x: Array, passes: Sequence[_Pass], output: Raw, cval: Operand) -> Array:
    def find(fill: Array) -> Array:
        found = x
        for axis, each in passes:
            method = _over_short_windows if each.size <= _MOST_WRITTEN_OUT else _over_long_windows
            found = method(op, found, axis, each, fill)
        return found

    return _extremes(x, output, cval, [each for _, each in passes], find)


def _define_extreme_filters(op: str) -> None:
    @image_filter(f"{op}_filter1d")
    def along_one_axis(
        input: Array, size: int, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0,
        origin: int = 0,
    ) -> Array:  # fmt: skip
        return _in_boxes(op, input, [(one_axis(axis, input.ndim), window(size, origin, mode))], output, cval)

    @image_filter(f"{op}_filter")
    def along_several(
        input: Array, size: Any = None, footprint: Any = None, output: Raw = None, mode: Any = "reflect",
        cval: Operand = 0.0, origin: Any = 0, *, axes: Any = None,
    ) -> Array:  # fmt: skip
        if (size is None) == (footprint is None):
            raise Unsupported("a filter with both a size and a footprint, or with neither")
        chosen = np.asarray(True if footprint is None else footprint, bool)
        if not chosen.any():
            raise Unsupported("a filter with an empty footprint")
        if chosen.all():
            sizes = size if footprint is None else chosen.shape
            return _in_boxes(op, input, _passes(input, sizes, origin, mode, axes), output, cval)
        if len(places := np.argwhere(chosen).tolist()) > _LARGEST_FOOTPRINT:
            raise Unsupported("a filter with a large footprint")
        windows = block(input, chosen.shape, axes, for_each(origin, chosen.ndim), mode)

        def find(fill: Array) -> Array:
            return _combined(op, list(map(Neighbours(input, windows, fill).at, places)))

        return _extremes(input, output, cval, list(windows.values()), find)


_define_extreme_filters("minimum")
_define_extreme_filters("maximum")
