"""The median of a few items is a network of minima and maxima, which fuses. Any other is a NumPy step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import by_numpy, fresh, xp
from jitfuse.ops.core.registry import implements
from jitfuse.ops.reductions.folds import axes_of

_MOST_ITEMS = 25


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Yield the pairs that Batcher's merge exchange puts in order, one after another."""
    top = 1 << max((count - 1).bit_length() - 1, 0)
    for bit in (top >> k for k in range(top.bit_length())):
        passes = [(bit, 0), *((step - bit, bit) for step in (top >> k for k in range(top.bit_length())) if step > bit)]
        for distance, side in passes:
            yield from ((at, at + distance) for at in range(count - distance) if at & bit == side)


@implements(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(a, tuple(axis) if type(axis) is list else axis)
    count = math.prod(a.shape[k] for k in axes)
    is_few = isinstance(count, int) and 0 < count <= _MOST_ITEMS and 0 < len(axes) < a.ndim
    if not is_few or a.dtype.kind not in "iuf" or a.size == 0:
        return by_numpy(np.median, a, axis=axis, keepdims=keepdims)
    along, kept = axes[0], [k for k in range(a.ndim) if k not in axes]
    if len(axes) > 1:  # as NumPy merges them, which decides the result's memory order
        a = a.transpose([*kept, *sorted(axes)])
        a, along = a.reshape((*a.shape[: len(kept)], count)), len(kept)
    items = [a[(*[slice(None)] * along, at)] for at in range(count)]
    order = tuple(k - (k > along) for k in a.order_for("K") if k != along)
    for low, high in _exchanges(count):  # a NaN spreads to every place
        items[low], items[high] = xp.minimum(items[low], items[high]), xp.maximum(items[low], items[high])
    middle = [xp.mean(item[None], 0) for item in items[(count - 1) // 2 : count // 2 + 1]]
    if len(middle) > 1:
        wide = [item.astype(np.promote_types(item.dtype, np.float32)) for item in middle]
        middle = [((wide[0] + wide[1]) / 2).astype(middle[0].dtype)]
    result = fresh(middle[0], order)
    return xp.expand_dims(result, axes) if keepdims else result
