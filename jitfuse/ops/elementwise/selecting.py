"""Choosing among values item by item."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ops.core.array import Array, Operand, Raw, result_order
from jitfuse.ops.core.convert import as_dtype, operand, result_type
from jitfuse.ops.core.numeric import ABSENT, fresh, stand_in, xp
from jitfuse.ops.core.primitives import cast, check_range, elementwise
from jitfuse.ops.core.registry import Method, implements
from jitfuse.ops.elementwise.ufuncs import fits, pinned


def _order_of(*operands: Operand) -> tuple[int, ...]:
    arrays = [x for x in operands if type(x) is Array]
    return result_order(len(broadcast_shapes(*(x.shape for x in arrays))), arrays)


def _has_bfloat16(*operands: Operand) -> bool:
    return any(type(x) is Array and x.dtype.kind == "V" for x in operands)


@implements(np.where)
def _where(condition: Array, /, *choices: Operand) -> Any:
    return where(condition, *choices) if choices else xp.nonzero(condition)


def where(condition: Array, x: Operand, y: Operand) -> Array:
    dtype = result_type(x, y)
    if _has_bfloat16(x, y) and any(type(v) is not Array or v.dtype.kind != "V" for v in (x, y)):
        if any(type(v) is Array and not v.ndim for v in (x, y)):  # NumPy promotes such a mix by value
            raise Unsupported("np.where of bfloat16 and another dtype, with a scalar")
        dtype = np.where(True, stand_in(pinned(x)), stand_in(pinned(y))).dtype
    if not (fits(x, dtype) and fits(y, dtype)):
        raise Unsupported(f"np.where with a Python int that does not fit {dtype}")
    chosen = elementwise("where", cast(condition, bool), as_dtype(x, dtype), as_dtype(y, dtype))
    return fresh(chosen, _order_of(condition, x, y), scalar=False)


@implements(Method("clip"))
def clip_method(a: Array, /, min: Operand | None = None, max: Operand | None = None, out: Raw = None) -> Array:
    # A Python int beyond the end of an integer dtype bounds nothing.
    low = None if min is None or (not fits(min, a.dtype) and pinned(min) < 0) else min
    high = None if max is None or (not fits(max, a.dtype) and pinned(max) > 0) else max
    if low is None:
        return xp.positive(a, out=out) if high is None else xp.minimum(a, high, out=out)
    if high is None:
        return xp.maximum(a, low, out=out)
    dtype = np.clip(stand_in(a), stand_in(low), stand_in(high)).dtype
    if dtype.kind == "c":
        raise Unsupported("clipping complex numbers")
    clipped = xp.minimum(xp.maximum(cast(a, dtype), as_dtype(low, dtype)), as_dtype(high, dtype), out=out)
    return fresh(clipped, _order_of(a, low, high)) if out is None else clipped


@implements(np.clip)
def clip(
    a: Array, a_min: Raw = ABSENT, a_max: Raw = ABSENT, out: Raw = None, *, min: Raw = ABSENT, max: Raw = ABSENT
) -> Array:
    bounds: list[Any] = [a_min, a_max]
    if a_min is ABSENT and a_max is ABSENT:
        bounds = [None if bound is ABSENT else bound for bound in (min, max)]
    elif a_min is ABSENT or a_max is ABSENT or min is not ABSENT or max is not ABSENT:
        raise TypeError("clip takes a_min and a_max, or else min and max")
    low, high = (None if bound is None else operand(bound) for bound in bounds)
    return clip_method(a, low, high, out)


def _first_true(conditions: Sequence[Array], choices: Sequence[Operand], default: Operand) -> Array:
    dtype = result_type(*choices, default)
    if _has_bfloat16(*choices, default) or not all(fits(x, dtype) for x in (*choices, default)):
        raise Unsupported(f"a choice of bfloat16, or of a Python int that does not fit {dtype}")
    result = as_dtype(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = where(condition, as_dtype(choice, dtype), result)
    return result


def _choices(choices: Raw) -> list[Operand]:
    if not isinstance(choices, list | tuple | Array) or not len(choices):
        raise Unsupported("choices that are not a list, a tuple or an array with some items")
    return [operand(choice) for choice in choices]


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Raw, default: Operand = 0) -> Array:
    if any(condition.dtype != bool for condition in condlist):
        raise TypeError("a condition is not bool")
    return fresh(_first_true(condlist, _choices(choicelist), default), scalar=False)


@implements(np.choose)
def choose(a: Array, choices: Raw, *, mode: str = "raise") -> Array:
    options = _choices(choices)
    if not np.can_cast(a.dtype, np.int64) or mode not in ("raise", "wrap", "clip") or len(options) > 32:
        raise Unsupported("np.choose with such an index or mode, or with so many choices")
    index, last = cast(a, np.int64), len(options) - 1
    index = index % len(options) if mode == "wrap" else index
    result = _first_true([index <= k for k in range(last + 1)], options, options[last])
    if mode == "raise" and result.size:
        check_range(index, 0, last, ValueError, "invalid entry in choice array")
    return fresh(result)


@implements(Method("choose"))
def _choose_method(a: Array, choices: Raw, /, *, mode: str = "raise") -> Array:
    return choose(a, choices, mode=mode)
