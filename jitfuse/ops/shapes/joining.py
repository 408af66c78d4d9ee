"""Arrays put side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import Order
from jitfuse.ops.core import convert, primitives
from jitfuse.ops.core.array import Array, Raw, new
from jitfuse.ops.core.registry import implements
from jitfuse.ops.shapes.views import as_axis, at_least, at_least_3d, expand_dims, ravel

_LARGE_BLOCK = 2 * 512 * 512  # above this NumPy fills one array, where otherwise it concatenates level by level


def _joint_order(arrays: Sequence[Array]) -> Order:
    """Return the memory order of a join: an axis goes outside another only if all arrays long in both have it so."""
    order: list[int] = []
    for axis in range(arrays[0].ndim):
        place = len(order)
        for position, other in reversed(list(enumerate(order))):
            voters = [x for x in arrays if x.shape[axis] != 1 and x.shape[other] != 1]
            if any(abs(x.strides[axis]) <= abs(x.strides[other]) for x in voters):
                break
            if voters:
                place = position
        order.insert(place, axis)
    return tuple(order)


def join(
    arrays: Sequence[Array], axis: int, out: Array | None = None, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    axis = as_axis(axis, arrays[0].ndim)
    if out is not None and (dtype is not None or out.is_scalar):
        raise TypeError("out must be an array, and cannot come with a dtype")
    dtype = out.dtype if out is not None else convert.result_type(*arrays) if dtype is None else np.dtype(dtype)
    if not all(np.can_cast(x.dtype, dtype, casting) for x in arrays):
        raise TypeError("the casting rule forbids this")
    result = primitives.concatenate([primitives.cast(x, dtype) for x in arrays], axis, _joint_order(arrays))
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError("out has the wrong shape")
    if any(out.may_overlap(x) for x in arrays):  # NumPy copies one piece after another
        raise Unsupported("a concatenation into one of its own pieces")
    out.assign(result)
    return out


@implements(np.concatenate)
def concatenate(
    arrays: Raw, /, axis: Any = 0, out: Raw = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if not isinstance(arrays, list | tuple | Array) or any(map(convert.is_number, arrays)):
        raise Unsupported("a concatenation of anything but a sequence of arrays")
    pieces = [convert.asarray(x) for x in arrays]
    if axis is None and out is not None:
        raise Unsupported("a flat concatenation with out")
    return join(
        [ravel(x) for x in pieces] if axis is None else pieces, 0 if axis is None else axis, out, dtype, casting
    )


@implements(np.stack)
def stack(
    arrays: Sequence[Array], axis: int = 0, out: Raw = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    if not arrays or any(x.shape != arrays[0].shape for x in arrays):
        raise ValueError("the arrays must have one shape")
    return join([expand_dims(x, axis) for x in arrays], axis, out, dtype, casting)


@implements(np.hstack)
def hstack(tup: Sequence[Array], *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return join([at_least(x, 1) for x in tup], 1 if tup[0].ndim > 1 else 0, None, dtype, casting)


@implements(np.vstack)
def vstack(tup: Sequence[Array], *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return join([at_least(x, 2) for x in tup], 0, None, dtype, casting)


@implements(np.dstack)
def dstack(tup: Sequence[Array]) -> Array:
    return join([at_least_3d(x) for x in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    return join([x if x.ndim > 1 else at_least(x, 2).T for x in tup], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


def _depth(blocks: Raw) -> int:
    if type(blocks) is tuple:
        raise TypeError("blocks must be in lists")
    if type(blocks) is not list:
        return 0
    (depth,) = set(map(_depth, blocks))
    return depth + 1


@implements(np.block)
def block(arrays: Raw) -> Array:
    depth, leaves = _depth(arrays), [convert.asarray(leaf) for leaf in convert.leaves(arrays)]
    ndim, dtype, remaining = max(depth, *(leaf.ndim for leaf in leaves)), convert.result_type(*leaves), iter(leaves)
    is_large = depth * sum(leaf.size for leaf in leaves) > _LARGE_BLOCK

    def joined(blocks: Raw, level: int) -> Array:
        if level:
            return join([joined(item, level - 1) for item in blocks], -level)
        leaf = at_least(next(remaining), ndim)
        return primitives.cast(leaf, dtype) if is_large else leaf

    result = joined(arrays, depth)
    if depth and not is_large:
        return result
    is_fortran = is_large and all(x.is_contiguous("F") for x in leaves) and not all(x.is_contiguous() for x in leaves)
    return new(result.node, result.order_for("F" if is_fortran else "C"))
