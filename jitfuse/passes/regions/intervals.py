"""Interval arithmetic on integers and bools, as the graph's elementwise operations compute them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jitfuse.ir.node import COMPARISONS, OVERFLOWS

Interval: TypeAlias = tuple[int, int]  # the least value and the greatest

FALSE, TRUE, EITHER = (0, 0), (1, 1), (0, 1)
NEGATED = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
NEGATED |= {second: first for first, second in NEGATED.items()}
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "maximum": max, "minimum": min,
}  # fmt: skip
_COMPARE: dict[str, Callable[[int, int], bool]] = {
    "equal": operator.eq, "not_equal": operator.ne,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip


@functools.cache
def of_dtype(dtype: np.dtype) -> Interval:
    least = -(1 << 8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
    return least, 1 if dtype.kind == "b" else least + (1 << 8 * dtype.itemsize) - 1


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def union(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), max(a[1], b[1])


def narrowed(a: Interval, b: Interval) -> Interval:
    """Return what two intervals share. If that is nothing, the code is never reached, and the first will do."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else a


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def exactly(op: str, a: Interval, b: Interval) -> Interval:
    """Return the interval of a sum, a difference, a product or an extreme that does not wrap round."""
    return _corners(_MONOTONIC[op], a, b)


def _compared(op: str, a: Interval, b: Interval) -> Interval:
    low, high = exactly("subtract", a, b)
    outcomes = {_COMPARE[op](difference, 0) for difference in (low, high, min(max(0, low), high))}
    return int(min(outcomes)), int(max(outcomes))


def _bitwise(op: str, a: Interval, b: Interval) -> Interval:
    if a[0] == a[1] and b[0] == b[1]:
        value = {"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor}[op](a[0], b[0])
        return value, value
    if op == "bitwise_and" and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    reach = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*a, *b))
    if min(a[0], b[0]) < 0:
        return -reach, reach - 1
    return max(a[0], b[0]) if op == "bitwise_or" else 0, reach - 1


def _unwrapped(op: str, dtype: np.dtype, args: Sequence[Interval]) -> Interval | None:
    a, b = args[0], args[-1]
    match op:
        case "cast" if dtype.kind == "b":
            return _compared("not_equal", a, FALSE)
        case "copy" | "cast":
            return a
        case "where":
            return union(args[1], b) if a == EITHER else args[1] if a == TRUE else b
        case "invert":
            return exactly("subtract", (-1, -1) if dtype.kind == "i" else (of_dtype(dtype)[1],) * 2, a)
        case "negative":
            return -a[1], -a[0]
        case "absolute":
            return max(a[0], -a[1], 0), max(-a[0], a[1])
        case "bitwise_count":
            return 0, 64
        case "remainder" if b[0] >= 0:  # a divisor of zero gives zero
            if a[0] >= 0:
                return a if a[1] < b[0] else (0, min(a[1], max(b[1] - 1, 0)))
            return 0, max(b[1] - 1, 0)
        case "floor_divide" if b[0] > 0:
            return _corners(operator.floordiv, a, b)
        case "left_shift" | "right_shift" if contains((0, 8 * dtype.itemsize - 1), b):
            return _corners(operator.lshift if op == "left_shift" else operator.rshift, a, b)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            return _bitwise(op, a, b)
        case _ if op in OVERFLOWS:
            return FALSE if contains(of_dtype(np.dtype(np.int64)), exactly(OVERFLOWS[op], a, b)) else EITHER
    return exactly(op, a, b) if op in _MONOTONIC else _compared(op, a, b) if op in COMPARISONS else None


def result_of(op: str, dtype: np.dtype, args: Sequence[Interval]) -> Interval:
    """Return an interval that holds the result of an operation whose operands are integers or bools."""
    found, whole = _unwrapped(op, dtype, args), of_dtype(dtype)
    return found if found and contains(whole, found) else whole


def _without(a: Interval, b: Interval) -> Interval:
    if b[0] != b[1]:
        return a
    return narrowed(a, (a[0] + (a[0] == b[0]), a[1] - (a[1] == b[0])))


def given(comparison: str, a: Interval, b: Interval) -> tuple[Interval, Interval]:
    """Return the intervals of the operands of a comparison that holds."""
    if comparison == "equal":
        return narrowed(a, b), narrowed(b, a)
    if comparison == "not_equal":
        return _without(a, b), _without(b, a)
    if comparison.startswith("greater"):
        return given(comparison.replace("greater", "less"), b, a)[::-1]
    gap = int(comparison == "less")
    return narrowed(a, (a[0], b[1] - gap)), narrowed(b, (a[0] + gap, b[1]))
