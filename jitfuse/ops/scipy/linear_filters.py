"""The filters of `scipy.ndimage` that add up neighbours. Each works in float64, and narrows after every axis."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, Operand, Raw
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import cast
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
from jitfuse.ops.scipy.neighbours import Neighbours, Window
from jitfuse.ops.scipy.weighted_sums import Weights, along_line, as_weights, line_sum, over_block

_MOST_NESTED_ITEMS = 9  # that filters along several axes read for one result, with nothing stored between them
_WIDEST_BELL = 4096


class _Line(NamedTuple):
    """A correlation along one axis."""

    axis: int
    weights: Weights
    window: Window


def _line(axis: int, weights: Weights, mode: Any, origin: Any = 0) -> _Line:
    if weights.ndim != 1:
        raise Unsupported("a filter along one axis whose weights are not a vector")
    return _Line(axis, weights, window(len(weights), origin, mode))


def _nested(near: Neighbours, lines: Sequence[_Line], dtype: np.dtype, later_steps: tuple[int, ...] = ()) -> Array:
    """Return the result of some lines as one expression, at these steps into the windows of the lines after them."""
    if not lines:
        return near.at(later_steps)

    def item(step: int) -> Array:
        return cast(_nested(near, lines[:-1], dtype, (step, *later_steps)), np.float64)

    return narrowed(line_sum(item, lines[-1].weights), dtype)


def _separable(x: Array, lines: Sequence[_Line], dtype: np.dtype, cval: Operand) -> Array:
    """Correlate along one axis after another."""
    fill, windows = fill_value(cval), {line.axis: line.window for line in lines}
    if not lines:
        return unfiltered(x, dtype)
    is_small = math.prod(each.size for each in windows.values()) <= _MOST_NESTED_ITEMS
    if is_small and all(line.window.mode != "constant" for line in lines[1:]):  # a fill value is not filtered
        return _nested(Neighbours(x, windows, fill), lines, dtype)
    for axis, weights, each in lines:
        x = narrowed(along_line(Neighbours(x, {axis: each}, fill), weights, dtype.kind != "f"), dtype)
    return x


def _flipped_origin(size: int, origin: Any) -> int:
    return size % 2 - 1 - whole(origin)


@image_filter("correlate1d")
def correlate1d(
    input: Array, weights: Array, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0,
    origin: int = 0,
) -> Array:  # fmt: skip
    line = _line(one_axis(axis, input.ndim), as_weights(weights, np.float64), mode, origin)
    return _separable(input, [line], output_dtype(output, input), cval)


@image_filter("convolve1d")
def convolve1d(
    input: Array, weights: Array, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0,
    origin: int = 0,
) -> Array:  # fmt: skip
    origin = _flipped_origin(operator.index(weights.shape[0]), origin)
    return correlate1d(input, weights[::-1], axis, output, mode, cval, origin)


@image_filter("correlate")
def correlate(
    input: Array, weights: Array, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, origin: Any = 0,
    *, axes: Any = None,
) -> Array:  # fmt: skip
    dtype, kernel = output_dtype(output, input), as_weights(weights, np.float64)
    near = Neighbours(input, block(input, kernel.shape, axes, for_each(origin, kernel.ndim), mode), fill_value(cval))
    return narrowed(over_block(near, kernel, needs_order=dtype.kind != "f", skips=True), dtype)


@image_filter("convolve")
def convolve(
    input: Array, weights: Array, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, origin: Any = 0,
    *, axes: Any = None,
) -> Array:  # fmt: skip
    origins = list(map(_flipped_origin, map(operator.index, weights.shape), for_each(origin, weights.ndim)))
    return correlate(input, xp.flip(weights), output, mode, cval, origins, axes=axes)


def _edges(across: list[float], x: Array, axis: int, output: Raw, mode: Any, cval: Operand) -> Array:
    """Take a central difference along one axis, and smooth it with some weights along the others."""
    axis, modes = one_axis(axis, x.ndim), for_each(mode, x.ndim)
    others = [_line(other, np.array(across), modes[other]) for other in range(x.ndim) if other != axis]
    return _separable(x, [_line(axis, np.array([-1.0, 0, 1]), modes[axis]), *others], output_dtype(output, x), cval)


@image_filter("sobel")
def sobel(input: Array, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0) -> Array:
    return _edges([1.0, 2, 1], input, axis, output, mode, cval)


@image_filter("prewitt")
def prewitt(input: Array, axis: int = -1, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0) -> Array:
    return _edges([1.0, 1, 1], input, axis, output, mode, cval)


def _axes_and_modes(x: Array, axes: Any, mode: Any) -> list[tuple[int, Any]]:
    axes = chosen_axes(axes, x.ndim)
    return list(zip(axes, for_each(mode, len(axes))))


@image_filter("laplace", ends_in_numpy=True)
def laplace(input: Array, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, *, axes: Any = None) -> Array:
    dtype, weights = output_dtype(output, input), np.array([1.0, -2, 1])
    lines = [_line(axis, weights, each) for axis, each in _axes_and_modes(input, axes, mode)]
    return functools.reduce(operator.add, [_separable(input, [line], dtype, cval) for line in lines])


def _bell(sigma: Any, order: Any, truncate: Any, radius: Any) -> np.ndarray:
    """Return the weights of a Gaussian or of its derivative. SciPy's response to an impulse has their very bits."""
    if not isinstance(sigma, int | float | np.integer | np.floating) or not 1e-15 < sigma < 1e15:
        raise Unsupported(f"a Gaussian filter with sigma={sigma!r}")
    reach = int(truncate * float(sigma) + 0.5) if radius is None else whole(radius)
    if not 0 <= reach <= _WIDEST_BELL:
        raise Unsupported(f"a Gaussian filter of radius {reach}")
    impulse, respond = np.eye(1, 2 * reach + 1, reach)[0], sys.modules["scipy.ndimage"].gaussian_filter1d
    with fp_errors.computing_constants():
        weights = respond(impulse, sigma, order=whole(order), mode="constant", truncate=truncate, radius=reach)[::-1]
    if not np.isfinite(weights).all():
        raise Unsupported("a Gaussian filter whose weights overflow")
    return weights


@image_filter("gaussian_filter1d")
def gaussian_filter1d(
    input: Array, sigma: Any, axis: int = -1, order: int = 0, output: Raw = None, mode: Any = "reflect",
    cval: Operand = 0.0, truncate: Any = 4.0, *, radius: Any = None,
) -> Array:  # fmt: skip
    line = _line(one_axis(axis, input.ndim), _bell(sigma, order, truncate, radius), mode)
    return _separable(input, [line], output_dtype(output, input), cval)


@image_filter("gaussian_filter")
def gaussian_filter(
    input: Array, sigma: Any, order: Any = 0, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0,
    truncate: Any = 4.0, *, radius: Any = None, axes: Any = None,
) -> Array:  # fmt: skip
    axes = chosen_axes(axes, input.ndim)
    options = zip(axes, *(for_each(option, len(axes)) for option in (sigma, order, radius, mode)))
    lines = [_line(axis, _bell(s, o, truncate, r), m) for axis, s, o, r, m in options if s > 1e-15]
    return _separable(input, lines, output_dtype(output, input), cval)


def _derivative(x: Array, sigma: Any, order: int, axis: int, *args: Any, **options: Any) -> Array:
    return gaussian_filter(x, sigma, [order * (axis == each) for each in range(x.ndim)], *args, **options)


@image_filter("gaussian_laplace", ends_in_numpy=True)
def gaussian_laplace(
    input: Array, sigma: Any, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, *, axes: Any = None,
    truncate: Any = 4.0, radius: Any = None,
) -> Array:  # fmt: skip
    terms = _axes_and_modes(input, axes, mode)
    if len(terms) < input.ndim:
        given = dict(zip((axis for axis, _ in terms), for_each(sigma, len(terms))))
        sigma = [given.get(axis, 0) for axis in range(input.ndim)]
    curvatures = [
        _derivative(input, sigma, 2, axis, output, each, cval, truncate, radius=radius) for axis, each in terms
    ]
    return functools.reduce(operator.add, curvatures)


@image_filter("gaussian_gradient_magnitude", ends_in_numpy=True)
def gaussian_gradient_magnitude(
    input: Array, sigma: Any, output: Raw = None, mode: Any = "reflect", cval: Operand = 0.0, *, axes: Any = None,
    truncate: Any = 4.0, radius: Any = None,
) -> Array:  # fmt: skip
    output_dtype(output, input, allowed="fd")
    terms = _axes_and_modes(input, axes, mode)
    slopes = [_derivative(input, sigma, 1, axis, output, each, cval, truncate, radius=radius) for axis, each in terms]
    return xp.sqrt(functools.reduce(operator.add, [slope * slope for slope in slopes]))
