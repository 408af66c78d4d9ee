"""Sums, extremes and the like, of a whole array or along one axis."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import BOOL, F64, I64, Vec, where
from jitfuse.translate import arrays, elementwise, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.library.registry import an_array, an_option, translates
from jitfuse.translate.values import NONE, Lazy, Number, Parts, Value

_FEWEST_PAIRED = 8  # items that NumPy does not simply add one after another
_COUNT = type(np.count_nonzero(np.ones(1)))


def reduced(flow: Flow, source: Lazy, axis: int | None, dtype: np.dtype, fold: Callable[[Lazy], Parts]) -> Value:
    worth.save(flow, 2 * worth.AN_ARRAY_OPERATION)
    ndim = len(source.shape)
    if axis is not None and (type(axis) is not int or not -ndim <= axis < ndim):
        raise Unsupported(f"axis {axis} of an array with {ndim}")
    if axis is None or ndim == 1:
        flow.data_reads += 1
        return Number(dtype.type, fold(source))
    at = axis % ndim
    flow.back_out_if(source.shape[at].eq(0), "a reduction of no items")
    result = arrays.new(flow, dtype, source.shape[:at] + source.shape[at + 1 :])
    with arrays.each_index(flow, result.shape) as outer:
        line = dataclasses.replace(
            source,
            shape=(source.shape[at],),
            item=lambda index, lanes: source.item([*outer[:at], index[-1], *outer[at:]], lanes),
            is_dense=source.is_dense & (at == ndim - 1),
        )
        arrays.store(result, outer, fold(line))
    return result if ndim == 2 else dataclasses.replace(arrays.lazy(flow, result), is_c_ordered=source.is_c_ordered)


def _in_order(flow: Flow, op: str, start: Vec, source: Lazy) -> Parts:
    arrays.pay_for(flow, dataclasses.replace(source, cost=source.cost + 2), source.shape)
    total = flow.variable(start)
    with arrays.each_index(flow, source.shape) as index:
        total.set(compute(op, source.dtype, total.value, *source.item(index, 1)))
    return (total.value,)


def _real_sum(flow: Flow, source: Lazy) -> Vec:
    count, total = arrays.size(flow, source.shape), flow.variable(zero := flow.const(0, source.dtype))
    with flow.when(count < _FEWEST_PAIRED):
        total.set(*_in_order(flow, "add", zero, source))
    with flow.when(count >= _FEWEST_PAIRED):
        items = arrays.computed(flow, source)
        total.set(flow.call_at(flow.words(source.dtype.name), [items.data, count], source.dtype))
    return total.value


def total(flow: Flow, source: Lazy) -> Parts:
    if source.dtype.kind not in "fc":
        return _in_order(flow, "add", flow.const(0, source.dtype), source)

    def part(k: int) -> Lazy:
        dtype = values.part_dtype(source.dtype)
        return dataclasses.replace(source, dtype=dtype, item=lambda index, lanes: (source.item(index, 1)[k],))

    return (_real_sum(flow, source),) if source.dtype.kind == "f" else tuple(_real_sum(flow, part(k)) for k in (0, 1))


def _as(flow: Flow, a: Value, like: Callable[[np.ndarray], np.generic]) -> Lazy:
    """In the dtype that a function of it has."""
    return arrays.lazy(flow, elementwise.converted(flow, a, like(np.ones(1, an_array(a).dtype)).dtype))


def _real(flow: Flow, a: Value) -> Lazy:
    if an_array(a).dtype.kind == "c":
        raise Unsupported("this reduction of complex numbers")
    return arrays.lazy(flow, a)


@translates(np.sum, "sum")
def sum_(flow: Flow, a: Value, axis: Value = NONE) -> Value:
    source = _as(flow, a, np.sum)
    return reduced(flow, source, an_option(flow, axis), source.dtype, partial(total, flow))


@translates(np.prod, "prod")
def _prod(flow: Flow, a: Value, axis: Value = NONE) -> Value:
    source = _real(flow, _as(flow, a, np.prod))
    fold = partial(_in_order, flow, "multiply", flow.const(1, source.dtype))
    return reduced(flow, source, an_option(flow, axis), source.dtype, fold)


def _mean_of(flow: Flow, source: Lazy) -> Vec:
    flow.back_out_if((count := arrays.size(flow, source.shape)).eq(0))
    return (_real_sum(flow, source).to(F64) / count.to(F64)).to(source.dtype)


def _variance_of(flow: Flow, source: Lazy) -> Vec:
    mean = _mean_of(flow, source)

    def square(index: arrays.Shape, lanes: int) -> Parts:
        deviation = source.item(index, lanes)[0] - mean
        return (deviation * deviation,)

    return _mean_of(flow, dataclasses.replace(source, item=square, cost=source.cost + 2))  # type: ignore[arg-type]


def _statistic(of: Callable[[Flow, Lazy], Vec], flow: Flow, a: Value, axis: Value = NONE) -> Value:
    source = _real(flow, _as(flow, a, np.mean))
    worth.save(flow, 2 * worth.AN_ARRAY_OPERATION)
    return reduced(flow, source, an_option(flow, axis), source.dtype, lambda line: (of(flow, line),))


translates(np.mean, "mean")(partial(_statistic, _mean_of))
translates(np.var, "var")(partial(_statistic, _variance_of))
translates(np.std, "std")(partial(_statistic, lambda flow, a: compute("sqrt", a.dtype, _variance_of(flow, a))))


def _first(flow: Flow, source: Lazy) -> Vec:
    flow.back_out_if(arrays.size(flow, source.shape).eq(0))
    return source.item([flow.index(0)] * len(source.shape), 1)[0]


def _extreme(op: str, flow: Flow, a: Value, axis: Value = NONE) -> Value:
    source = _real(flow, a)
    return reduced(flow, source, an_option(flow, axis), a.dtype, lambda x: _in_order(flow, op, _first(flow, x), x))


def _place_of_extreme(beats: Callable[[Vec, Vec], Vec], flow: Flow, a: Value, axis: Value = NONE) -> Value:
    def search(source: Lazy) -> Parts:
        arrays.pay_for(flow, dataclasses.replace(source, cost=source.cost + 3), source.shape)
        best, place, count = map(flow.variable, (_first(flow, source), flow.index(0), flow.index(0)))
        with arrays.each_index(flow, source.shape) as index:
            (item,) = source.item(index, 1)
            with flow.when(~beats(best.value, item), rare=True):  # the first NaN wins
                is_better = best.value.eq(best.value)
                place.set(where(is_better, count.value, place.value))
                best.set(where(is_better, item, best.value))
            count.set(count.value + 1)
        return (place.value,)

    source = dataclasses.replace(_real(flow, a), is_c_ordered=flow.const(True, BOOL))
    return reduced(flow, source, an_option(flow, axis), I64, search)


translates(np.max, np.amax, "max")(partial(_extreme, "maximum"))
translates(np.min, np.amin, "min")(partial(_extreme, "minimum"))
translates(np.argmax, "argmax")(partial(_place_of_extreme, operator.ge))
translates(np.argmin, "argmin")(partial(_place_of_extreme, operator.le))


def _logical(op: str, flow: Flow, a: Value, axis: Value = NONE) -> Value:
    fold = partial(_in_order, flow, op, flow.const(op == "bitwise_and", BOOL))
    return reduced(flow, _as(flow, a, np.any), an_option(flow, axis), BOOL, fold)


any_ = translates(np.any, "any")(partial(_logical, "bitwise_or"))
translates(np.all, "all")(partial(_logical, "bitwise_and"))


@translates(np.count_nonzero)
def _count_nonzero(flow: Flow, a: Value) -> Number:
    return Number(_COUNT, sum_(flow, _as(flow, a, np.any)).parts)


@translates(np.cumsum, "cumsum")
def _cumsum(flow: Flow, a: Value) -> Value:
    source = _real(flow, _as(flow, a, np.sum))
    if len(source.shape) != 1:
        raise Unsupported("cumsum of an array with several axes")
    worth.save(flow, 2 * worth.AN_ARRAY_OPERATION)
    arrays.pay_for(flow, source, source.shape)
    result, running = arrays.new(flow, source.dtype, source.shape), flow.variable(flow.const(-0.0, source.dtype))
    with arrays.each_index(flow, source.shape) as index:
        running.set(running.value + source.item(index, 1)[0])
        arrays.store(result, index, (running.value,))
    return result
