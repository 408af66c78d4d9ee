"""New arrays."""

from __future__ import annotations

import dataclasses
from functools import partial

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, I64
from jitfuse.translate import arrays, elementwise, indexing, numbers, stacking, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.library.registry import a_dtype, an_array, translates
from jitfuse.translate.values import NONE, Display, Lazy, Number, Value, View


def shape_of(flow: Flow, shape: Value) -> arrays.Shape:
    given = shape.items if isinstance(shape, Display) else shape if type(shape) is tuple else (shape,)
    extents = tuple(numbers.integer(flow, extent) for extent in given)
    for extent in extents:
        flow.back_out_if((extent < 0) | (extent > 2 ** min(31, 59 // len(extents))))
    return extents


def _filled(flow: Flow, shape: arrays.Shape, value: Value, dtype: np.dtype) -> Lazy:
    if not values.is_number(value):
        raise Unsupported(f"{values.describe(value)} as a fill value")
    worth.save(flow, worth.AN_ARRAY_OPERATION // 2)
    return arrays.repeated(flow, dtype, shape, elementwise.converted(flow, value, dtype, is_store=True).parts)


@translates(np.full)
def _full(flow: Flow, shape: Value, fill_value: Value, dtype: Value = NONE) -> Lazy:
    if (found := a_dtype(flow, dtype)) is None:
        found = stacking.common_dtype([fill_value])
    return _filled(flow, shape_of(flow, shape), fill_value, found)


@translates(np.full_like)
def _full_like(flow: Flow, a: Value, /, fill_value: Value, dtype: Value = NONE) -> Lazy:
    model = arrays.lazy(flow, an_array(a))
    result = _filled(flow, model.shape, fill_value, a_dtype(flow, dtype, model.dtype))
    return dataclasses.replace(result, is_c_ordered=model.is_c_ordered, roots=model.roots)


def _constant(number: int, flow: Flow, shape: Value, dtype: Value = NONE) -> Lazy:
    return _filled(flow, shape_of(flow, shape), values.constant(flow, number), a_dtype(flow, dtype, np.dtype(float)))


def _constant_like(number: int, flow: Flow, a: Value, /, dtype: Value = NONE) -> Lazy:
    return _full_like(flow, a, values.constant(flow, number), dtype)


translates(np.zeros, np.empty)(partial(_constant, 0))
translates(np.ones)(partial(_constant, 1))
translates(np.zeros_like, np.empty_like)(partial(_constant_like, 0))
translates(np.ones_like)(partial(_constant_like, 1))


@translates(np.array)
def _array(flow: Flow, source: Value, /, dtype: Value = NONE) -> View | Lazy:
    if not values.is_array(source):
        return stacking.array(flow, source, a_dtype(flow, dtype))
    worth.save(flow, worth.AN_ARRAY_OPERATION // 2)
    return arrays.lazy(flow, elementwise.converted(flow, source, a_dtype(flow, dtype, source.dtype)))


@translates(np.asarray)
def _asarray(flow: Flow, a: Value, dtype: Value = NONE) -> View | Lazy:
    return a if values.is_array(a) and a_dtype(flow, dtype, a.dtype) == a.dtype else _array(flow, a, dtype)


@translates("astype")
def _astype(flow: Flow, a: Value, /, dtype: Value) -> View | Lazy:
    if dtype == NONE:
        raise Unsupported("astype(None)")
    return _array(flow, a, dtype)


@translates(np.copy)
def _copy(flow: Flow, a: Value) -> View | Lazy:
    return _array(flow, an_array(a))


@translates("copy")
def _copy_in_c_order(flow: Flow, a: Value, /) -> Lazy:
    return dataclasses.replace(arrays.lazy(flow, _array(flow, a)), is_c_ordered=flow.const(True, BOOL))


@translates("fill")
def _fill(flow: Flow, a: Value, value: Value, /) -> Value:
    indexing.put(flow, a, values.ELLIPSIS, _filled(flow, (), value, a.dtype))
    return NONE


@translates(np.arange)
def _arange(flow: Flow, first: Value, second: Value = None, /) -> View:
    bounds = [values.constant(flow, 0), first] if second is None else [first, second]
    if any(not isinstance(bound, Number) or bound.dtype != I64 for bound in bounds):
        raise Unsupported("arange of anything but ints")
    start, stop = (bound.parts[0] for bound in bounds)
    result = arrays.new(flow, I64, (numbers.turn_count(flow, start, stop, flow.index(1)),))
    worth.save(flow, worth.AN_ARRAY_OPERATION // 2)
    arrays.pay_for(flow, arrays.lazy(flow, result), result.shape)
    with arrays.each_index(flow, result.shape) as index:
        arrays.store(result, index, (start + index[0],))
    return result
