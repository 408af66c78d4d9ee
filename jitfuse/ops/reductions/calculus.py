"""Differences, derivatives and integrals of samples."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array, Operand, Raw
from jitfuse.ops.core.convert import asarray, is_number
from jitfuse.ops.core.numeric import ABSENT, by_numpy, fresh, is_inexact, refuse, xp
from jitfuse.ops.core.primitives import cast, concatenate
from jitfuse.ops.core.registry import implements


def _span(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), slice(start, stop))]


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Raw = ABSENT, append: Raw = ABSENT) -> Array:
    if operator.index(n) <= 0:
        raise Unsupported("a difference of an order below one")
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not ABSENT or append is not ABSENT:
        pieces = [asarray(x) for x in (prepend, a, append) if x is not ABSENT]
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = xp.concatenate([x if x.ndim else xp.broadcast_to(x, edge) for x in pieces], axis)
    for _ in range(n):
        later, earlier = _span(a, axis, 1, None), _span(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Array | None = None, to_begin: Array | None = None) -> Array:
    flat = ary.ravel()
    pieces = [x.ravel() for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    if not all(np.can_cast(x.dtype, flat.dtype, "same_kind") for x in pieces):
        raise TypeError("the ends do not fit the array's dtype")
    return concatenate([cast(x, flat.dtype) for x in pieces], 0)


def _derivative(f: Array, axis: int, step: Operand, edge_order: int) -> Array:
    n, weak = f.shape[axis], is_number(step)
    if n <= edge_order:
        raise ValueError("too few samples")
    step = asarray(step, np.float64) if weak else step
    if weak and edge_order == 2:
        refuse(step == 0, ZeroDivisionError, "float division by zero")

    def factor(value: Array) -> Array:
        """Give a factor the samples' dtype if it comes from a Python number, since Python's result would be one too."""
        return cast(value, f.dtype) if weak else value

    def sample(position: int) -> Array:
        return _span(f, axis, position, position + 1)

    def one_sided(start: int, weights: tuple[float, ...]) -> Array:
        if edge_order == 1:
            return (sample(start + 1) - sample(start)) / factor(step)
        first, second, third = (factor(w / step) * sample(start + k) for k, w in enumerate(weights))
        return first + second + third

    inside = (_span(f, axis, 2, None) - _span(f, axis, None, -2)) / factor(2.0 * step)
    pieces = one_sided(0, (-1.5, 2.0, -0.5)), inside, one_sided(n - 1 - edge_order, (0.5, -2.0, 1.5))
    return concatenate([cast(piece, f.dtype) for piece in pieces], axis)


@implements(np.gradient)
def gradient(f: Array, *varargs: Operand, axis: Any = None, edge_order: int = 1) -> Any:
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if f.dtype.kind in "bV" or edge_order not in (1, 2) or any(type(step) is complex for step in varargs):
        raise Unsupported("a gradient in this dtype, or with this edge_order")
    if any(type(step) is Array and step.ndim for step in varargs):  # NumPy picks a formula by whether they are even
        if any(map(is_number, varargs)):
            raise Unsupported("a gradient with both coordinates and Python numbers as its steps")
        return by_numpy(np.gradient, f, *varargs, axis=axis, edge_order=edge_order)
    steps = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    f = f if is_inexact(f) else cast(f, np.float64)
    slopes = [fresh(_derivative(f, i, h, edge_order), f.order_for("K")) for i, h in zip(axes, steps, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    if x is not None:
        dx = diff(x, axis=-1 if x.ndim == 1 else axis)
        if x.ndim == 1:
            dx = dx.reshape([dx.shape[0] if i == normalize_axis_index(axis, y.ndim) else 1 for i in range(y.ndim)])
    return xp.sum(dx * (_span(y, axis, 1, None) + _span(y, axis, None, -1)) / 2.0, axis)
