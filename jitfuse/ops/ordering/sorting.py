"""Sorting and partitioning along an axis. `passes/native/` turns these into networks and selections where it can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ops.core.array import Array, Raw, new
from jitfuse.ops.core.convert import asarray, static
from jitfuse.ops.core.native import native, require_sorts
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import cast, check_within
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.dynamic import extents
from jitfuse.ops.indexing.selection import from_start
from jitfuse.ops.shapes.views import as_axis, at_least, integers, reshape

_NO_SUCH_RANK = "kth(={}) out of bounds ({})"
_MOST_RANKS = 7  # that the routine's options hold


def _along(op: str, a: Array, axis: Any, options: Sequence[ix.Index]) -> Array:
    require_sorts(a)
    axis, gives_positions = as_axis(axis, a.ndim), op.startswith("arg")
    rows = xp.moveaxis(a, axis, -1)
    dtype = np.intp if gives_positions else a.dtype
    result = native(op, [(rows, 1)], rows.shape[:-1], rows.shape[-1:], dtype, (0, *options))
    return new(xp.moveaxis(result, -1, axis).node, None if gives_positions else a.order_for("K"))


def _with_axis(a: Array, axis: Any) -> tuple[Array, Any]:
    return (a if a.ndim == 1 else reshape(a, (a.size,)), 0) if axis is None else (a, axis)


def _is_stable(kind: Any, stable: Any) -> int:
    np.sort([0], kind=kind, stable=stable)  # NumPy's own check
    if kind not in (None, "quicksort", "mergesort", "stable"):
        raise Unsupported(f"a sort with kind={kind!r}")
    return int(bool(stable) or kind in ("mergesort", "stable"))


@implements(np.sort)
def sort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _along("sort", *_with_axis(a, axis), [_is_stable(kind, stable)])


@implements(np.argsort)
def argsort(a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _along("argsort", *_with_axis(at_least(a, 1), axis), [_is_stable(kind, stable)])


def _partitioned(op: str, a: Array, kth: Raw, axis: Any) -> Array:
    length = a.shape[as_axis(axis, a.ndim)]
    if extents.is_late(kth):
        check_within(rank := cast(asarray(kth), np.int64), -length, length, ValueError, _NO_SUCH_RANK)
        return _along(op, a, axis, [extents.place(from_start(rank, length).node, length - 1, ("kth", rank.node))])
    given = np.array(kth := static(kth), object)
    is_plain = type(kth) is ix.Expr or (given.ndim < 2 and np.asarray(kth).dtype.kind == "i")
    if not is_plain or not 0 < given.size <= _MOST_RANKS or a.size == 0:
        raise Unsupported(f"{op} of nothing, or at anything but a few integers")
    ranks = integers(given.tolist())
    for rank in ranks:
        if ix.bounds(length - (rank + 1 if rank >= 0 else -rank))[0] < 0:
            check_within(asarray(rank), -length, length, ValueError, _NO_SUCH_RANK)
    return _along(op, a, axis, [ix.maximum(ix.minimum(k + length if k < 0 else k, length - 1), 0) for k in ranks])


@implements(np.partition)
def partition(a: Array, kth: Raw, axis: Any = -1) -> Array:
    a, axis = _with_axis(a, axis)
    return _partitioned("partition", a, kth, axis)


@implements(np.argpartition)
def argpartition(a: Array, kth: Raw, axis: Any = -1) -> Array:
    a, axis = _with_axis(at_least(a, 1), axis)
    return _partitioned("argpartition", a, kth, axis)


@implements(Method("argsort"))
def _argsort_method(a: Array, /, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return xp.argsort(a, axis, kind, stable=stable)


@implements(Method("argpartition"))
def _argpartition_method(a: Array, kth: Raw, /, axis: Any = -1) -> Array:
    return xp.argpartition(a, kth, axis)


@implements(Method("sort"))
def _sort_method(a: Array, /, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.require_writeable()
    a.assign(xp.sort(a, as_axis(axis, a.ndim), kind, stable=stable))


@implements(Method("partition"))
def _partition_method(a: Array, kth: Raw, /, axis: Any = -1) -> None:
    a.require_writeable()
    a.assign(xp.partition(a, kth, as_axis(axis, a.ndim)))
