"""Choosing and finding items."""

from __future__ import annotations

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import I64, Vec, where
from jitfuse.translate import arrays, elementwise, stacking, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.library.registry import an_array, an_option, translates
from jitfuse.translate.values import Lazy, Number, Value, View


def _line(a: Value) -> View | Lazy:
    if len(an_array(a).shape) != 1 or a.dtype.kind == "c":
        raise Unsupported(f"a search in an array of {a.dtype} with {len(a.shape)} axes")
    return a


@translates(np.flatnonzero)
def _flatnonzero(flow: Flow, a: Value, /) -> View:
    worth.save(flow, worth.AN_ARRAY_OPERATION)
    flow.data_reads += 1
    return arrays.positions(flow, _line(a))


@translates(np.nonzero, "nonzero")
def _nonzero(flow: Flow, a: Value, /) -> tuple[View]:
    return (_flatnonzero(flow, a),)


@translates(np.where)
def _where(flow: Flow, condition: Value, /, *choices: Value) -> Value:
    return elementwise.apply(flow, np.where, condition, *choices) if choices else _nonzero(flow, condition)


def _precedes(a: Vec, b: Vec) -> Vec:
    """NaN comes last."""
    return (a < b) | (b.ne(b) & a.eq(a))


@translates(np.searchsorted, "searchsorted")
def _searchsorted(flow: Flow, a: Value, v: Value, side: Value = None) -> Number:
    items, side = arrays.in_memory(flow, _line(a)), "left" if side is None else an_option(flow, side)
    dtype = np.promote_types(items.dtype, stacking.common_dtype([v]))
    if side not in ("left", "right") or dtype.kind == "c":
        raise Unsupported(f"searchsorted of {values.describe(v)}, on the side {side!r}")
    worth.save(flow, worth.AN_ARRAY_OPERATION)
    flow.data_reads += 1
    (key,), source = (
        elementwise.converted(flow, v, dtype).parts,
        arrays.lazy(flow, elementwise.converted(flow, items, dtype)),
    )
    low, high = flow.variable(flow.index(0)), flow.variable(items.shape[0])
    zeros = flow.call("llvm.ctlz.i64", [items.shape[0], flow.const(False, np.dtype(bool))], I64, 1)
    with flow.loop(zeros, 64), flow.when(low.value < high.value):
        middle = (low.value + high.value) >> 1
        (item,) = source.item([middle], 1)
        is_beyond = _precedes(item, key) if side == "left" else ~_precedes(key, item)
        low.set(where(is_beyond, middle + 1, low.value))
        high.set(where(is_beyond, high.value, middle))
    return Number(np.int64, (low.value,))
