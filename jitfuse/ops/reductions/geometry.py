"""Norms and cross products."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import by_numpy, fresh, is_inexact, stand_in, widened, xp
from jitfuse.ops.core.primitives import cast, concatenate
from jitfuse.ops.core.registry import implements
from jitfuse.ops.reductions.folds import without
from jitfuse.ops.reductions.statistics import squared_magnitude


def _length(x: Array, order: Any, axes: tuple[int, ...]) -> Array:
    """Return a vector norm, with its axes kept."""
    if order in (None, 2):
        return xp.sqrt(xp.sum(squared_magnitude(x), axes, keepdims=True))
    size = abs(x)
    if order in (np.inf, -np.inf):
        return (xp.max if order > 0 else xp.min)(size, axes, keepdims=True)
    if order in (0, 1):
        return xp.sum(size if order else cast(x != 0, size.dtype), axes, keepdims=True)
    return xp.sum(size**order, axes, keepdims=True) ** np.reciprocal(order, dtype=size.dtype)


def _stays_with_numpy(x: Array, order: Any) -> bool:
    return x.size == 0 or x.dtype.kind == "V" or type(order) not in (type(None), str, int, float)


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    np.linalg.norm(stand_in(x), ord, axis)
    axis = axis if axis is None or isinstance(axis, tuple) else int(axis)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if _stays_with_numpy(x, ord) or not x.ndim or (len(axes) == 2 and ord in (2, -2, "nuc")):
        return by_numpy(np.linalg.norm, x, ord=ord, axis=axis, keepdims=keepdims)
    x = x if is_inexact(x) else cast(x, np.float64)
    if ord in (None, "f", "fro") or len(axes) == 1:
        ord = None if isinstance(ord, str) else ord
        if axis is None and ord in (None, 2) and x.dtype == np.float16:  # a dot product does not round its terms
            return without(xp.sqrt(cast(xp.sum(widened(x) ** 2, keepdims=True), x.dtype)), axes, keepdims)
        return without(_length(x, ord, axes), axes, keepdims, x)
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    return without(_length(_length(x, 1, (summed,)), np.copysign(np.inf, ord), (compared,)), axes, keepdims, x)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if _stays_with_numpy(x, ord) or isinstance(ord, str) or not x.ndim or not isinstance(axis, int | None):
        return by_numpy(np.linalg.vector_norm, x, axis=axis, keepdims=keepdims, ord=ord)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return without(_length(x if is_inexact(x) else cast(x, np.float64), ord, axes), axes, keepdims, x)


@implements(np.cross)
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = np.promote_types(a.dtype, b.dtype)
    a, b = xp.moveaxis(cast(a, dtype), axisa, -1), xp.moveaxis(cast(b, dtype), axisb, -1)
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise Unsupported("a cross product of vectors that do not have three items")
    pairs = [(1, 2), (2, 0), (0, 1)]
    items = [a[..., i, None] * b[..., j, None] - a[..., j, None] * b[..., i, None] for i, j in pairs]
    result = fresh(concatenate(items, items[0].ndim - 1))
    return result if axisc == -1 else xp.moveaxis(result, -1, axisc)


@implements(np.linalg.cross)
def _linalg_cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    return cross(x1, x2, axis=axis)
