"""Ufuncs of other packages, and the few functions of scipy.special that compile. Nothing here imports SciPy."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import fresh, xp
from jitfuse.ops.core.primitives import cast
from jitfuse.ops.core.registry import FINDERS
from jitfuse.ops.elementwise import ufuncs
from jitfuse.ops.elementwise.real_loops import LOOPS


def _peak(x: Array, axis: Any) -> Array:
    if x.dtype.char not in "fd" or not x.ndim or x.size == 0:
        raise Unsupported("a softmax or logsumexp of anything but a float32 or float64 array with some items")
    return xp.max(x, axis, keepdims=True)


def softmax(x: Array, axis: Any = None) -> Array:
    weights = xp.exp(x - _peak(x, axis))
    return weights / xp.sum(weights, axis, keepdims=True)


def log_softmax(x: Array, axis: Any = None) -> Array:
    peak = _peak(x, axis)
    shifted = x - xp.where(xp.isfinite(peak), peak, 0)
    return shifted - xp.log(xp.sum(xp.exp(shifted), axis, keepdims=True))


def logsumexp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Define `logsumexp`. The largest terms are counted apart from the others, whose small sum log1p then keeps."""
    peak = _peak(a, axis)
    ties = cast(xp.sum(a == peak, axis, keepdims=True), a.dtype)
    rest = xp.sum(xp.where(a == peak, 0, xp.exp(a - peak)), axis, keepdims=True)
    result = xp.log1p(rest / ties) + xp.log(ties) + peak
    result = result if keepdims else xp.squeeze(result, axis)
    return fresh(result, result.order_for("K"))


def _in_double(formula: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: formula(*(cast(x, np.float64) for x in operands))


def _times_log(log: Callable[[Array], Array]) -> Callable[..., Array]:
    return _in_double(lambda x, y: xp.where((x == 0) & (y == y), 0.0, x * log(y)))


@_in_double
def _entr(x: Array) -> Array:
    return xp.where(x > 0, -x * xp.log(x), xp.where(x == 0, 0.0, xp.where(x < 0, -np.inf, x)))


@_in_double
def _rel_entr(x: Array, y: Array) -> Array:
    """The logarithm is taken so that it loses nothing where the ratio is near 1, nor where that is out of range."""
    ratio = x / y
    is_normal = (ratio > np.float64(np.finfo(float).tiny)) & (ratio < np.inf)
    log = xp.where((ratio > 0.5) & (ratio < 2), xp.log1p((x - y) / y), xp.log(xp.where(is_normal, ratio, x)))
    inside = x * xp.where(is_normal, log, log - xp.log(y))
    outside = xp.where((x != x) | (y != y), np.nan, xp.where((x == 0) & (y >= 0), 0.0, np.inf))
    return xp.where((x > 0) & (y > 0), inside, outside)


_FORMULAS = {"entr": _entr, "rel_entr": _rel_entr, "xlogy": _times_log(xp.log), "xlog1py": _times_log(xp.log1p)}
_PRIMITIVES = ("erf", "erfc", "expit")
_COMPOSED: dict[str, Callable[..., Any]] = {"softmax": softmax, "log_softmax": log_softmax, "logsumexp": logsumexp}
COMPILED = sorted([*_PRIMITIVES, *_FORMULAS, *_COMPOSED])  # for the docs

_ufunc_definition = functools.lru_cache(maxsize=256)(ufuncs.definition)


def _find(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", None)
    compiles = name in COMPILED and getattr(sys.modules.get("scipy.special"), name, None) is function
    if not isinstance(function, np.ufunc):
        return _COMPOSED.get(str(name)) if compiles else None
    if compiles:
        ufuncs.FORMULAS[function] = {"f": _FORMULAS[name]} if name in _FORMULAS else LOOPS[function.__name__]
    return _ufunc_definition(function) if function.signature is None else None


FINDERS.append(_find)
