"""Sums of an item's neighbours times weights.

A short sum is written out in the order in which ndimage adds, so it has the same bits. That order decides how a result
is truncated to an integer. A long sum is a reduction, whose order is free.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.convert import asarray, static
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.primitives import cast, constant, elementwise, reduce
from jitfuse.ops.core.program import current
from jitfuse.ops.scipy.neighbours import Neighbours, stored

Weights: TypeAlias = Any  # an Array, or an ndarray if they are known while compiling

_MOST_TERMS = 33  # of a sum that is written out although a reduction would do
_MOST_ORDERED_TERMS = 90
_LONGEST_CHAIN = 45
_NEGLIGIBLE = float(np.finfo(np.float64).eps)  # ndimage ignores a weight, or a difference of two, that is no larger


def as_weights(weights: Array, dtype: Any) -> Weights:
    """Return the weights in a dtype, with a shape that holds no symbols."""
    if weights.dtype.kind == "c" or weights.size == 0:
        raise Unsupported("a filter with complex weights, or with none")
    weights = cast(weights, dtype)
    if current().is_constant(weights.node):
        return static(weights)
    return weights.reshape([operator.index(extent) for extent in weights.shape])


def _is_written_out(terms: int, needs_order: bool) -> bool:
    if needs_order and terms > _MOST_ORDERED_TERMS:
        raise Unsupported("a long filter whose results are truncated to integers")
    return needs_order or terms <= _MOST_TERMS


def _times(items: Array, weight: Weights) -> Array:
    return items if type(weight) is not Array and weight == 1 else elementwise("multiply", items, asarray(weight))


def _total(terms: Iterable[Array]) -> Array:
    """Add terms one after another. A chain that is too long for one kernel is cut by storing the sum so far."""
    total, *rest = terms
    for count, term in enumerate(rest, 1):
        total = elementwise("add", stored(total) if count % _LONGEST_CHAIN == 0 else total, term)
    return total


def _summed(windows: Array, ndim: int) -> Array:
    """Sum over all axes of an array but the first `ndim`."""
    return reduce("add", windows, range(ndim, windows.ndim))[(..., *[0] * (windows.ndim - ndim))]


def _symmetries(weights: Weights) -> list[Any]:
    """Return whether ndimage takes a line of weights to be even about its middle, and whether to be odd."""
    half = len(weights) // 2
    if len(weights) % 2 == 0 or not half:
        return [bool(len(weights) % 2), False]
    left, right = weights[:half], weights[:half:-1]
    with np.errstate(all="ignore"):
        return [~(abs(gap) > _NEGLIGIBLE).any() for gap in (right - left, right + left)]


def line_sum(item: Callable[[int], Array], weights: Weights) -> Array:
    """Write out the sum of `item(k) * weights[k]` as `correlate1d` does, which first pairs items of equal weight."""
    last, half = len(weights) - 1, len(weights) // 2
    items = [item(step) for step in range(len(weights))]

    def in_pairs(join: Callable[[Array, Array], Array]) -> Array:
        pairs = (_times(join(items[step], items[last - step]), weights[step]) for step in range(half))
        return _total([_times(items[half], weights[half]), *pairs])

    def one_by_one() -> Array:
        return _total(_times(items[step], weights[step]) for step in (last, *range(last)))

    is_even, is_odd = _symmetries(weights)
    if type(is_even) is not Array:
        return in_pairs(operator.add if is_even else operator.sub) if is_even or is_odd else one_by_one()
    sign = xp.where(is_even, 1.0, -1.0)
    return xp.where(is_even | is_odd, in_pairs(lambda left, right: left + sign * right), one_by_one())


def along_line(near: Neighbours, weights: Weights, needs_order: bool) -> Array:
    """Return the sums of `correlate1d`, for neighbours along one axis."""
    is_even, is_odd = _symmetries(weights)
    size, half = len(weights), len(weights) // 2
    is_paired = type(is_even) is not Array and (is_even or is_odd)
    if _is_written_out(half + 1 if is_paired else size, needs_order):
        return line_sum(lambda step: near.at([step]), weights)
    weights = asarray(weights)
    if size % 2:
        mirrored = xp.where(asarray(is_even), weights[::-1], xp.where(asarray(is_odd), -weights[::-1], weights))
        weights = xp.where(constant(np.arange(size) > half), mirrored, weights)
    return _summed(near.all() * weights, len(near.shape))


def over_block(
    near: Neighbours, weights: Weights, needs_order: bool = False, skips: bool = False, flipped: bool = False
) -> Array:
    """Return the sums over whole windows, from zero and in the C order of the weights.

    With `skips`, a negligible weight adds nothing even to NaN. With `flipped`, the first weight is for the last item.
    """
    zero, is_known = constant(0, weights.dtype), type(weights) is not Array
    counts = abs(weights) > _NEGLIGIBLE if skips else np.ones(weights.shape, bool)
    places: Sequence[Any] = np.argwhere(counts if is_known else np.ones(weights.shape, bool)).tolist()
    if not _is_written_out(len(places), needs_order):
        products = near.all(flipped) * asarray(weights)
        is_masked = skips and not (is_known and counts.all())
        return _summed(xp.where(asarray(counts), products, zero) if is_masked else products, len(near.shape))

    def term(place: Sequence[int]) -> Array:
        steps = [size - 1 - at for size, at in zip(weights.shape, place)] if flipped else place
        product = _times(near.at(steps), weights[tuple(place)])
        return elementwise("where", counts[tuple(place)], product, zero) if type(counts) is Array else product

    return xp.broadcast_to(_total([zero, *map(term, places)]), near.shape)
