"""NumPy's rules for strides and memory order."""

import functools
import math
from collections.abc import Sequence

from jitfuse.codegen.index import Expr, Extent
from jitfuse.ir.node import Order, Shape

Strides = tuple[Extent, ...]


def c_order(ndim: int) -> Order:
    return tuple(range(ndim))


def dense_strides(shape: Shape, order: Order, itemsize: int = 1) -> Strides:
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def is_dense(shape: Shape, strides: Strides, order: Order, itemsize: int = 1) -> bool:
    expected = dense_strides(shape, order, itemsize)
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, expected))


def order_of(strides: Strides) -> Order:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def common_order(ndim: int, operands: Sequence[tuple[Shape, Strides]]) -> Order:
    """Return the order of a result, from its operands' shapes and strides.

    C order wins where they disagree or say nothing.
    """
    if ndim < 2:
        return c_order(ndim)
    given = tuple([operand for operand in operands if operand[0]])
    has_symbols = any(Expr in map(type, (*shape, *strides)) for shape, strides in given)  # asking of them adds guards
    return (_common_order.__wrapped__ if has_symbols else _common_order)(ndim, given)


@functools.lru_cache(maxsize=1024)
def _common_order(ndim: int, operands: tuple[tuple[Shape, Strides], ...]) -> Order:
    steps = [
        [0] * (ndim - len(shape)) + [0 if n == 1 else abs(s) for n, s in zip(shape, strides)]
        for shape, strides in operands
    ]
    fastest_first: list[int] = []
    for axis in reversed(range(ndim)):
        place = len(fastest_first)
        for position in reversed(range(place)):
            other = fastest_first[position]
            votes = [step[axis] < step[other] for step in steps if step[axis] and step[other]]
            if votes and not all(votes):
                break
            if votes:
                place = position
        fastest_first.insert(place, axis)
    return tuple(reversed(fastest_first))


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape, itemsize: int) -> Strides | None:
    """Return the strides of a reshape in C order, or None if it has to copy."""
    if math.prod(shape) <= 1:
        return dense_strides(new_shape, c_order(len(new_shape)), itemsize)
    runs: list[tuple[Extent, Extent]] = []  # (items, stride) of the evenly spaced stretches, slowest first
    for extent, step in zip(shape, strides):
        if extent != 1:
            joins = runs and runs[-1][1] == step * extent
            runs.append((runs.pop()[0] * extent if joins else extent, step))
    result, (left, step) = [], runs.pop()
    for extent in reversed(new_shape):
        if left == 1 and runs and extent != 1:
            left, step = runs.pop()
        if left % extent:
            return None
        result.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(result))


def may_repeat_items(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """Return whether two indices might name the same memory."""
    reach = itemsize
    for step, extent in sorted((abs(s), n) for n, s in zip(shape, strides) if n > 1):
        if step < reach:
            return 0 not in shape
        reach += step * (extent - 1)
    return False
