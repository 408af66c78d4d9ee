"""`cdist` and `pdist` of `scipy.spatial.distance`, as reductions over the features of all pairs of points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Empty, Scatter
from jitfuse.ops.core import fp_errors
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.numeric import ABSENT, by_numpy, fresh, leave_to_python, xp
from jitfuse.ops.core.primitives import cast, concatenate, elementwise, pick, positions, reduce
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Foreign, implements
from jitfuse.ops.scipy.neighbours import by_rows, stored

_MANY_FEATURES = 24  # from which vectors run along the features, and not across the second set of points
_FEWEST_READINGS = 8  # of the second set, for which it pays to copy it
_MOST_CACHED_ITEMS = 1 << 19
_CLASHING_COUNT, _SPARE_POINTS = 128, 8  # rows of a multiple of that length would share a few sets of the cache
_LEAST_SPREAD = 1e-6  # of a point's features, as a share of their mean, whose rounding then hardly shows

# A metric takes points whose features lie along the last axis, and that broadcast against each other.
Metric = Callable[[Array, Array], Array]


def _over_features(op: str, x: Array) -> Array:
    return reduce(op, x, [x.ndim - 1])


def _sum(x: Array) -> Array:
    return _over_features("add", x)


def _sqeuclidean(u: Array, v: Array) -> Array:
    gap = u - v
    return _sum(gap * gap)


def _chebyshev(u: Array, v: Array) -> Array:
    gap = abs(u - v)
    return _over_features("maximum", xp.where(gap > 0, gap, 0.0))  # SciPy passes over NaN


def _canberra(u: Array, v: Array) -> Array:
    scale = abs(u) + abs(v)
    return _sum(abs(u - v) / xp.where(scale == 0, 1.0, scale))


def _cosine(u: Array, v: Array) -> Array:
    return 1 - xp.clip(_sum(u * v) / (xp.sqrt(_sum(u * u)) * xp.sqrt(_sum(v * v))), -1.0, 1.0)


_METRICS: dict[str, Metric] = {
    "braycurtis": lambda u, v: _sum(abs(u - v)) / _sum(abs(u + v)),
    "canberra": _canberra,
    "chebyshev": _chebyshev,
    "cityblock": lambda u, v: _sum(abs(u - v)),
    "correlation": _cosine,
    "cosine": _cosine,
    "euclidean": lambda u, v: xp.sqrt(_sqeuclidean(u, v)),
    "hamming": lambda u, v: _sum(cast(u != v, np.float64)) / u.shape[-1],
    "sqeuclidean": _sqeuclidean,
}
_NORMS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}


def _metric(name: Any, p: Any) -> Metric:
    if type(name) is str and name in _METRICS and p is ABSENT:
        return _METRICS[name]
    p = 2 if p is ABSENT else p
    if type(name) is not str or name != "minkowski" or type(p) not in (int, float) or not p > 0:
        raise Unsupported(f"distances by the metric {name!r} with these options")
    return _METRICS[_NORMS[p]] if p in _NORMS else lambda u, v: xp.power(_sum(xp.power(abs(u - v), p)), 1 / p)


def centre_rows(x: np.ndarray) -> np.ndarray:
    return x - x.mean(axis=1, keepdims=True)


def _centred(x: Array) -> Array:
    """Subtract each point's mean. NumPy does so if the rounding of a mean may be all that is left of a point."""
    with fp_errors.unwatched():
        mean = _sum(x) / x.shape[-1]
        spread = _over_features("maximum", abs(centred := x - mean))
        is_plain = (spread > _LEAST_SPREAD * abs(mean)) & (spread < math.inf)
    try:
        leave_to_python(~is_plain, "a point's features are all but equal, or are not finite")
    except Unsupported:
        return by_numpy(centre_rows, x)
    return stored(centred)


def _points(x: Array, metric: str) -> Array:
    if x.ndim != 2 or x.size == 0 or x.dtype.char not in "?bBhHiIlLqQfd":
        raise Unsupported("distances between points of this shape or dtype")
    x = cast(by_rows(x), np.float64)
    return _centred(x) if metric == "correlation" else x


def _by_features(x: Array) -> Array:
    """Return a copy of the points in which the values of each feature lie side by side."""
    count = x.shape[0]
    if type(count) is int and count % _CLASHING_COUNT == 0:
        return stored(concatenate([x, x[:_SPARE_POINTS]], 0).T).T[:count]
    return stored(x.T).T


def _all_pairs(metric: Metric, first: Array, second: Array) -> Array:
    readings, count, features = map(ix.estimate, (first.shape[0], *second.shape))
    if features < _MANY_FEATURES and readings >= _FEWEST_READINGS and count * features <= _MOST_CACHED_ITEMS:
        second = _by_features(second)
    return metric(first[:, None], second[None])[..., 0]


@implements(Foreign("scipy.spatial.distance", "cdist"))
def cdist(XA: Array, XB: Array, metric: Any = "euclidean", *, p: Any = ABSENT) -> Array:
    measure, first, second = _metric(metric, p), _points(XA, metric), _points(XB, metric)
    if first.shape[1] != second.shape[1]:
        raise ValueError("the points differ in their numbers of features")
    with fp_errors.unwatched():
        return fresh(_all_pairs(measure, first, second))


@implements(Foreign("scipy.spatial.distance", "pdist"))
def pdist(X: Array, metric: Any = "euclidean", *, p: Any = ABSENT) -> Array:
    """Store the upper triangle of the distances from each point but the last to each but the first."""
    measure, points, graph = _metric(metric, p), _points(X, metric), current().graph
    if (rows := (first := points[:-1]).shape[0]) < 1:
        raise Unsupported("distances within a set of one point")
    with fp_errors.unwatched():
        square, size = _all_pairs(measure, first, points[1:]), rows * (rows + 1) // 2
        row, column = (positions(shape, sum(ix.axes(shape))) for shape in ((rows, 1), (1, rows)))
        starts, start = row * (positions((), 2 * rows - 1) - row) >> 1, pick(0, size - rows + 1)
    base, is_upper = graph.add(Empty((), (size,), np.float64)), elementwise("less_equal", row, column)
    operands = base, square.node, starts.node, is_upper.node
    triangle = Scatter(
        operands, (size,), np.float64, map=(start.index + ix.axes(square.shape)[1],), region=square.shape,
        picks=(start,), masked=True, distinct=True,
    )  # fmt: skip
    return new(graph.add(triangle))
