"""Arrays whose items follow from their positions: ranges, grids and triangles. They fuse, and take no memory."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import Shape
from jitfuse.ops.core import convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Operand, Raw, Weak, new
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.numeric import stand_in, xp
from jitfuse.ops.core.registry import Member, call, implements
from jitfuse.ops.shapes.assignment import converted
from jitfuse.ops.shapes.creation import memory_order, on_cpu, zeros
from jitfuse.ops.shapes.joining import join
from jitfuse.ops.shapes.views import (
    arranged,
    as_shape,
    at_least,
    broadcast,
    diagonal,
    existing,
    flatten,
    integer,
    reshape,
)


def counting(shape: Shape, axis: int = 0) -> Array:
    """Return each item's index along an axis."""
    return primitives.positions(shape, ix.axes(shape)[axis])


def progression(values: np.ndarray) -> Array:
    """Return a vector that NumPy has made, as a formula of the position where that gives the same bits."""
    if len(values) > 2 and values.dtype.char in "bBhHiIlLqQfd":
        with np.errstate(all="ignore"):
            first, step = values[0], values[1] - values[0]
        if values.dtype.kind == "f":
            formula = primitives.cast(counting(values.shape), values.dtype)
            formula = primitives.elementwise("multiply", formula, primitives.constant(step))
            formula = primitives.elementwise("add", formula, primitives.constant(first))
        elif max(abs(int(first)), abs(int(values[-1]))) < 2**61:
            expr = int(first) + (int(values[1]) - int(first)) * ix.axes(values.shape)[0]
            formula = primitives.cast(primitives.positions(values.shape, expr), values.dtype)
        else:
            return primitives.constant(values)
        if convert.static(formula).tobytes() == values.tobytes():
            return formula
    return primitives.constant(values)


@implements(np.arange)
def arange(*args: Any, **kwargs: Any) -> Array:
    if ix.Expr not in map(type, args[:2]):
        return progression(np.arange(*args, **kwargs))
    dtype = np.arange(*(0 if type(arg) is ix.Expr else arg * 0 for arg in args[:2]), *args[2:], **kwargs).dtype
    args = tuple(int(arg) if type(arg) is float and arg.is_integer() and repr(arg) != "-0.0" else arg for arg in args)
    start, stop = (0, args[0]) if len(args) == 1 else map(integer, args[:2])
    step = operator.index(args[2]) if len(args) == 3 else 1
    limit = 2**52 if dtype == np.float64 else 2**23
    is_exact = dtype == np.int64 or (dtype.char in "ilfd" and abs(start) < limit and abs(stop) < limit)
    if len(args) > 3 or not is_exact or any(type(arg) not in (int, ix.Expr) for arg in args):
        raise Unsupported("arange of a size that keeps changing, with these arguments")
    reach = stop - start if step > 0 else start - stop
    shape = ((reach - 1) // abs(step) + 1 if reach > 0 else 0,)
    return primitives.cast(primitives.positions(shape, start + step * ix.axes(shape)[0]), dtype)


def _may_vanish(span: Array, gaps: ix.Expr) -> bool:
    """Return whether a span may give a step of zero, for some value of a symbolic number of gaps."""
    if not is_known(span) or span.dtype.char not in "fd":
        return True
    return not np.all(np.abs(convert.static(span)) >= float(np.finfo(span.dtype).tiny) * min(ix.most(gaps), 2**63))


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    on_cpu(device)
    working = convert.result_type(start, stop, 1.0)
    if any(not convert.is_number(end) and end.dtype.kind == "V" for end in (start, stop)):
        raise Unsupported("linspace in bfloat16")
    start, stop = convert.as_dtype(start, working), convert.as_dtype(stop, working)
    (num,) = as_shape(num if type(num) is ix.Expr else operator.index(num))
    span, gaps = stop - start, num - 1 if endpoint else num
    position = counting((num, *[1] * span.ndim))
    count, step = primitives.cast(position, working), span / gaps if gaps > 0 else np.nan
    if type(step) is not Array:
        result = count * span
    elif type(gaps) is ix.Expr and not _may_vanish(span, gaps):
        result = count * step
    elif is_known(vanishes := (step == 0).any()):  # a step that underflows is applied in two parts
        result = count / gaps * span if convert.static(vanishes) else count * step
    else:
        result = primitives.elementwise("where", vanishes, count / gaps * span, count * step)
    result = result + start
    if endpoint and num > 1:
        result = new(primitives.elementwise("where", position == gaps, stop, result).node, result.order_for("K"))
    if dtype is not None:
        result = converted(np.floor(result) if np.dtype(dtype).kind in "iu" else result, np.dtype(dtype))
    result = result if axis == 0 else np.moveaxis(result, 0, axis)
    return (result, step) if retstep else result


def _define_constant(function: Any) -> None:
    @implements(function)
    def stored(*args: Any, **kwargs: Any) -> Any:
        with fp_errors.computing_constants():
            result = function(*args, **kwargs)
        return tuple(map(primitives.constant, result)) if type(result) is tuple else primitives.constant(result)


for _function in (np.logspace, np.geomspace, np.tril_indices, np.triu_indices):
    _define_constant(_function)


def _frequencies(function: Any, n: Any, d: Raw = 1.0) -> Array:
    if not isinstance(n := convert.static(n), int | np.integer | ix.Expr) or n < 1 or np.ndim(stand_in(d)):
        raise Unsupported(f"{function.__name__} with these arguments")
    if type(n) is ix.Expr:
        cycles = counting((n if function is np.fft.fftfreq else n // 2 + 1,))
        if function is np.fft.fftfreq:
            cycles = primitives.elementwise("where", cycles < (n + 1) // 2, cycles, cycles - n)
        d = float(d) if type(d) is int and abs(d) < 2**53 else d
    else:
        cycles = primitives.constant(np.rint(function(n) * n).astype(int))
        if type(d) not in (Array, Weak):
            return cycles * (1.0 / (n * d))
    return cycles * convert.weak(call(operator.truediv, 1.0, convert.weak(call(operator.mul, n, d))))


for _spacing in (np.fft.fftfreq, np.fft.rfftfreq):
    implements(_spacing)(functools.partial(_frequencies, _spacing))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Raw, k: int = 0) -> tuple[Array, ...]:
    rows, columns = existing(arr).shape
    return tuple(map(primitives.constant, np.tril_indices(rows, k, columns)))


@implements(np.triu_indices_from)
def triu_indices_from(arr: Raw, k: int = 0) -> tuple[Array, ...]:
    rows, columns = existing(arr).shape
    return tuple(map(primitives.constant, np.triu_indices(rows, k, columns)))


@implements(np.diag_indices)
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Raw) -> tuple[Array, ...]:
    arr = existing(arr)
    if arr.ndim < 2 or any(extent != arr.shape[0] for extent in arr.shape):
        raise ValueError("the array must be square")
    return diag_indices(arr.shape[0], arr.ndim)


def _diagonals(relation: str, rows: Any, columns: Any, k: Any) -> Array:
    """Return where the number of an item's diagonal stands in this relation to k."""
    shape = tuple(max(integer(n), 0) for n in (rows, rows if columns is None else columns))
    row, column = ix.axes(shape)
    return primitives.elementwise(
        relation, primitives.positions(shape, column - row), convert.asarray(integer(k), np.int64)
    )


@implements(np.eye)
def eye(N: int, M: Any = None, k: int = 0, dtype: Any = float, order: Any = "C", *, device: Any = None) -> Array:
    on_cpu(device)
    return new(primitives.cast(_diagonals("equal", N, M, k), dtype).node, memory_order(order, 2))


@implements(np.identity)
def identity(n: int, dtype: Any = None) -> Array:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: int, M: Any = None, k: int = 0, dtype: Any = float) -> Array:
    return primitives.cast(_diagonals("less_equal", N, M, k), dtype)


def _kept(relation: str, m: Array, k: int) -> Array:
    mask = _diagonals(relation, m.shape[-2:][0], m.shape[-1], k)
    return primitives.elementwise("where", mask, m, primitives.constant(0, m.dtype))


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return _kept("less_equal", m, k)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return _kept("greater_equal", m, k)


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k)
    (count,) = v.shape
    shape = (count + abs(integer(k)),) * 2
    if not count:
        return zeros(shape, v.dtype)
    return _kept("equal", v.reindexed(shape, [ix.minimum(ix.axes(shape)[0 if k >= 0 else 1], count - 1)]), k)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    return diag(flatten(v), k)


def _on_axis(vector: Array, axis: int, ndim: int) -> Array:
    return arranged(vector, [0 if position == axis else None for position in range(ndim)])


@implements(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    container = type(np.meshgrid(0, copy=copy, sparse=sparse, indexing=indexing))  # type: ignore[call-overload]
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [_on_axis(reshape(x, -1), axis, len(xi)) for x, axis in zip(xi, axes)]
    if not sparse:
        grids = [broadcast(grid, broadcast_shapes(*(grid.shape for grid in grids))) for grid in grids]
    return container(new(grid.node) if copy else grid for grid in grids)


def _dense(grids: Any) -> Array:
    shape = broadcast_shapes(*(grid.shape for grid in grids))
    return primitives.concatenate([broadcast(grid, (1, *shape)) for grid in grids], 0)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape, dtype = as_shape(tuple(dimensions)), dtype if sparse else np.dtype(dtype)
    grids = tuple(_on_axis(arange(extent, dtype=dtype), axis, len(shape)) for axis, extent in enumerate(shape))
    return grids if sparse else _dense(grids) if grids else zeros(0, dtype)


def _symbolic_ranges(slices: Any) -> list[Array] | None:
    """Return what some slices count through, or None unless they are all of ints and one has a symbolic end."""
    if any(type(part) is not slice for part in slices):
        return None
    ends = [(0 if s.start is None else s.start, s.stop, 1 if s.step is None else s.step) for s in slices]
    kinds = set(map(type, convert.leaves(ends)))
    if ix.Expr not in kinds or kinds - {int, ix.Expr} or any(step <= 0 or stop <= start for start, stop, step in ends):
        return None
    return [arange(*triple) for triple in ends]


@implements(Member(np.ogrid, "__getitem__"))
def ogrid(key: Any, /) -> Any:
    if ranges := _symbolic_ranges(key if type(key) is tuple else [key]):
        return ranges[0] if type(key) is slice else tuple(_on_axis(x, axis, len(key)) for axis, x in enumerate(ranges))
    grids: Any = np.ogrid[key]
    if type(key) is slice:
        return progression(grids)
    return tuple(_on_axis(progression(grid.ravel()), axis, len(key)) for axis, grid in enumerate(grids))


@implements(Member(np.mgrid, "__getitem__"))
def mgrid(key: Any, /) -> Array:
    grids = ogrid(key)
    if type(key) is slice:
        return grids
    if len({grid.dtype for grid in grids}) != 1 or 0 in broadcast_shapes(*(grid.shape for grid in grids)):
        return primitives.constant(np.mgrid[key])
    return _dense(grids)


@implements(np.ix_)
def ix_(*args: Raw) -> tuple[Array, ...]:
    vectors = []
    for arg in args:
        vector = convert.asarray(arg)
        if vector.ndim != 1:
            raise ValueError("each index must be a vector")
        if vector.size == 0 and not isinstance(arg, Array | np.ndarray):
            vector = zeros(0, np.intp)
        if vector.dtype == bool and vector.size and not is_known(vector):
            vector = xp.nonzero(vector)[0]
        vectors.append(progression(np.flatnonzero(convert.static(vector))) if vector.dtype == bool else vector)
    return tuple(_on_axis(vector, axis, len(args)) for axis, vector in enumerate(vectors))


def _counted(part: slice) -> Array:
    return ranges[0] if (ranges := _symbolic_ranges([part])) else progression(np.r_[part])


def _pieces(key: Raw) -> list[Array]:
    """Return the pieces that `np.r_` and `np.c_` join, in their common dtype."""
    given = key if isinstance(key, tuple) else (key,)
    items = [_counted(convert.static(x)) if type(x) is slice else convert.operand(x) for x in given]
    dtype = convert.result_type(*items)
    return [convert.as_dtype(item, dtype) for item in items]


@implements(Member(np.r_, "__getitem__"))
def r_(key: Raw, /) -> Array:
    return join([at_least(piece, 1) for piece in _pieces(key)], 0)


@implements(Member(np.c_, "__getitem__"))
def c_(key: Raw, /) -> Array:
    return join([piece if piece.ndim > 1 else at_least(piece, 2).T for piece in _pieces(key)], -1)
