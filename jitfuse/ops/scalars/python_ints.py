"""Python's ints, when they are known only in mid-plan. Each has bounds, and where int64 may not do, the plan exits."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import Constant, Elementwise, Node, Reduce, Reindex
from jitfuse.ops.core import convert, fp_errors
from jitfuse.ops.core.array import INT64, Array, Bounds, Raw, Weak, as_python, new
from jitfuse.ops.core.primitives import cast, constant, elementwise
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import call

EXACT_IN_FLOATS = 2**53
_LARGEST_COUNT = 2**44
_SURELY_IN_INT64 = 9.2e18
_OUTGROWS = "a Python int that may outgrow 64 bits"
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_MONOTONIC: dict[Any, Any] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.negative: operator.neg,
    np.positive: operator.pos, np.invert: operator.invert,
}  # fmt: skip


def magnitude(node: Node) -> int:
    """Return a bound on the items of an integer value."""
    whole = 1 if node.dtype == bool else int(np.iinfo(node.dtype).max) + 1
    if node.op.startswith("arg"):
        return node.operands[0].most_items
    if isinstance(node, Reindex) or (node.op in ("copy", "cast") and node.operands[0].dtype.kind in "biu"):
        inner = magnitude(node.operands[0]) if isinstance(node, Reindex | Elementwise) else whole
        return whole if node.dtype.kind == "u" else min(whole, inner)
    if isinstance(node, Elementwise) and node.op in ("floor_divide", "remainder"):
        return magnitude(node.operands[node.op == "remainder"])
    if isinstance(node, Constant):
        return max(abs(int(node.value.min(initial=0))), int(node.value.max(initial=1)))
    if isinstance(node, Reduce) and node.op == "add":
        return min(whole, magnitude(node.operands[0]) * node.operands[0].most_items)
    return whole


def bounds_of(x: int | Weak) -> Bounds:
    """Return the bounds of an int or a bool. The guards keep one of the call's own within those of a count."""
    if not isinstance(x, Weak):
        return int(x), int(x)
    if x.bounds or x.type is bool:
        return x.bounds or (0, 1)
    return (-_LARGEST_COUNT, _LARGEST_COUNT) if x.within(-_LARGEST_COUNT, _LARGEST_COUNT) else bounds_of(x.pin())


def python_int(value: Array, bounds: Bounds) -> Array:
    return dataclasses.replace(as_python(value), bounds=(max(bounds[0], INT64[0]), min(bounds[1], INT64[1])))


def from_integer(x: Array) -> Array:
    """Return `int(x)` for a NumPy integer or bool."""
    reach = magnitude(x.node)
    if x.dtype == np.uint64:
        current().exit_if((x > INT64[1]).node, _OUTGROWS)
    return python_int(cast(x, np.int64), (0 if x.dtype.kind in "bu" else -reach, reach))


def from_float(x: Array, rounding: str = "trunc") -> Array:
    """Return a float64 as an int. Python raises where it is not finite."""
    with fp_errors.unwatched():
        current().exit_if((~(abs(x) < _SURELY_IN_INT64)).node, _OUTGROWS)
        whole = cast(x if rounding == "trunc" else elementwise(rounding, x), np.int64)
    return python_int(whole, (-int(_SURELY_IN_INT64), int(_SURELY_IN_INT64)))


def _overflows(ufunc: Any, a: Array, b: Array | None = None) -> Node:
    if b is None:
        return (a == INT64[0]).node
    return current().graph.elementwise(f"{ufunc.__name__}_overflows", a.node, b.node, dtype=bool)


def _may_wrap(x: Raw) -> bool:
    return type(x) is Weak and isinstance(x.node, Elementwise) and x.node.may_wrap


def _as_int64(x: Raw) -> Array:
    """Return an operand for Python's own arithmetic, which unlike NumPy's takes an int of any size."""
    return new(x.node) if _may_wrap(x) else convert.number_as(x, np.dtype(np.int64))


def _computed(op: str, operands: Sequence[Array], may_wrap: bool) -> Array:
    return new(current().graph.elementwise(op, *(x.node for x in operands), may_wrap=may_wrap))


def _bitwise_bounds(ufunc: Any, a: Bounds, b: Bounds) -> Bounds:
    if ufunc is np.bitwise_and and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    reach = 1 << max(end.bit_length() for end in (*a, *b))
    return 0 if min(a[0], b[0]) >= 0 else -reach, reach - 1


def _divided(ufunc: Any, a: Array, b: Array, of_a: Bounds, of_b: Bounds) -> Array:
    """The divisor has been checked for zero."""
    if of_a[0] == INT64[0] and of_b[0] <= -1 <= of_b[1]:
        current().exit_if((a == INT64[0]).node, _OUTGROWS)
    if ufunc is np.remainder:
        return python_int(call(ufunc, a, b), (min(of_b[0] + 1, 0), max(of_b[1] - 1, 0)))
    reach = max(map(abs, of_a))
    is_positive = of_b[0] > 0
    bounds = (min(of_a[0] // of_b[0], 0), max(of_a[1] // of_b[0], 0)) if is_positive else (-reach, reach)
    return python_int(call(ufunc, a, b), bounds)


def _shifted(ufunc: Any, left: Raw, right: Raw) -> Array:
    if not (right.within(0, 62) if type(right) is Weak else 0 <= right <= 62):
        raise Unsupported("a shift of a Python int by this much")
    a, b = map(_as_int64, (left, right))
    if ufunc is np.right_shift:
        low, high = bounds_of(left)
        return python_int(_computed("right_shift", (a, b), _may_wrap(left)), (min(low, 0), max(high, 0)))
    factor = python_int(elementwise("left_shift", constant(1, np.int64), b), (1, 1 << min(bounds_of(right)[1], 62)))
    return operate(np.multiply, left, convert.weak(factor))


def _power(base: Raw, exponent: Raw) -> Array:
    if type(base) is int and base == 2:
        return _shifted(np.left_shift, 1, exponent)
    if type(exponent) is not int or not 0 < exponent <= 8:
        raise Unsupported("this power of a Python int")
    one = operate(np.positive, base)
    return functools.reduce(lambda a, b: operate(np.multiply, convert.weak(a), b), [base] * (exponent - 1), one)


def operate(ufunc: Any, *operands: Raw) -> Array:
    """Apply an operator that gives an int to Python ints or bools. A divisor must have been checked for zero."""
    bounds = list(map(bounds_of, operands))
    if any(low < INT64[0] or high > INT64[1] for low, high in bounds):
        raise Unsupported(_OUTGROWS)
    if ufunc is np.power or ufunc in (np.left_shift, np.right_shift):
        return _power(*operands) if ufunc is np.power else _shifted(ufunc, *operands)
    arrays = list(map(_as_int64, operands))
    with fp_errors.unwatched():
        if ufunc in (np.floor_divide, np.remainder):
            return _divided(ufunc, *arrays, *bounds)  # type: ignore[arg-type]
        if ufunc in _BITWISE:
            low, high = _bitwise_bounds(ufunc, *bounds)
        else:
            ends = [_MONOTONIC.get(ufunc, abs)(*corner) for corner in itertools.product(*bounds)]
            low, high = 0 if ufunc is np.absolute else min(ends), max(ends)
        may_outgrow = ufunc not in _BITWISE and (low < INT64[0] or high > INT64[1])
        if len(arrays) == 2 and (may_outgrow or any(map(_may_wrap, operands))):
            result = _computed(ufunc.__name__, arrays, may_wrap=True)
        else:
            result = call(ufunc, *arrays)
        if may_outgrow:
            current().exit_if(_overflows(ufunc, *arrays), _OUTGROWS)
    return python_int(result, (low, high))
