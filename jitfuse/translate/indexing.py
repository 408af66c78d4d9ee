"""Subscripts of arrays: integers, slices, None, an ellipsis, and at most one index array or mask with one axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen.builder import BOOL, I64, U64, Vec, intrinsic, where
from jitfuse.translate import arrays, elementwise, kinds, numbers, stacking, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import ELLIPSIS, NONE, Display, Lazy, List, Number, Value, View


@dataclasses.dataclass(frozen=True, eq=False)
class Slice:
    start: Value = NONE
    stop: Value = NONE
    step: Value = NONE


class _Selection(NamedTuple):
    view: View
    picks: View | None = None  # positions along one of its axes
    axis: int = 0
    is_item: bool = False


def position(flow: Flow, index: Vec, extent: Vec) -> Vec:
    """Counted from the start, and in range."""
    if index.constant is not None:
        index = index + extent if index.constant < 0 else index
        flow.back_out_if(index.bits(U64) >= extent.bits(U64))
        return index
    result = flow.variable(index)
    with flow.when(index.bits(U64) >= extent.bits(U64), rare=True):
        result.set(index + extent)
        flow.back_out_if((index >= 0) | (result.value < 0))
    return result.value


def span(flow: Flow, key: Slice, extent: Vec) -> tuple[Vec, Vec, Vec]:
    """The first position, the step, and the count."""
    step = flow.index(1) if key.step == NONE else numbers.integer(flow, key.step)
    if key.start == key.stop == key.step == NONE:
        return flow.index(0), step, extent
    falls = step < 0
    lowest = where(falls, extent.like(-1), 0)
    highest = extent + lowest

    def bound(value: Value, default: Vec) -> Vec:
        if value == NONE:
            return default
        given = numbers.integer(flow, value)
        return where(given < 0, intrinsic("smax", given + extent, lowest), intrinsic("smin", given, highest))

    start, stop = bound(key.start, where(falls, highest, lowest)), bound(key.stop, where(falls, lowest, highest))
    count = numbers.turn_count(flow, start, stop, step)
    return where(count > 0, start, 0), step if step.constant == 1 else where(count > 0, step, 1), count


def _picks(flow: Flow, key: Value, extent: Vec) -> View:
    key = key if values.is_array(key) else stacking.array(flow, key)
    if len(key.shape) != 1 or key.dtype.kind not in "biu" or key.dtype == U64:
        raise Unsupported(f"an index array of {key.dtype} with {len(key.shape)} axes")
    if key.dtype == BOOL:
        flow.back_out_if(key.shape[0].ne(extent))
        return arrays.positions(flow, key)
    picks = arrays.computed(flow, elementwise.converted(flow, key, I64))
    with arrays.each_index(flow, picks.shape) as index:
        arrays.store(picks, index, (position(flow, arrays.load(picks, index)[0], extent),))
    return picks


def _is_fancy(key: Value) -> bool:
    return values.is_array(key) or isinstance(key, Display | List)


def gives_a_view(key: Value) -> bool:
    keys = key if type(key) is tuple else (key,)
    return all(isinstance(each, Slice) or values.is_number(each) or each in (NONE, ELLIPSIS) for each in keys)


def fixed(flow: Flow, key: Value) -> Value:
    """So that it means the same after a write."""
    if type(key) is tuple:
        return tuple(fixed(flow, each) for each in key)
    return arrays.in_memory(flow, key) if isinstance(key, Lazy) else key


def _expanded(key: Value, ndim: int) -> list[Value]:
    keys = list(key) if type(key) is tuple else [key]
    missing = ndim - sum(k not in (NONE, ELLIPSIS) for k in keys)
    fancy = [at for at, k in enumerate(keys) if _is_fancy(k) or values.is_number(k)]
    if missing < 0 or keys.count(ELLIPSIS) > 1:
        raise Unsupported("too many indices")
    if any(map(_is_fancy, keys)) and (sum(map(_is_fancy, keys)) > 1 or fancy[-1] - fancy[0] >= len(fancy)):
        raise Unsupported("several index arrays")
    at = keys.index(ELLIPSIS) if ELLIPSIS in keys else len(keys)
    return [*keys[:at], *[Slice()] * missing, *keys[at + 1 :]]


def _is_fixed(key: Slice) -> bool:
    return all(bound == NONE or getattr(bound, "literal", None) is not None for bound in (key.start, key.stop))


def _selection(flow: Flow, view: View, key: Value) -> _Selection:
    axes, keys = iter(zip(view.shape, view.strides)), _expanded(key, len(view.shape))
    data, kept, picks, picked = view.data, list[tuple[Vec, Vec]](), None, 0
    for each in keys:
        extent, stride = (flow.index(1), flow.index(0)) if each == NONE else next(axes)
        if isinstance(each, Slice):
            start, step, extent = span(flow, each, extent)
            data, stride = data + start * stride, stride if step.constant == 1 else stride * step
        elif _is_fancy(each):
            picks, picked = _picks(flow, each, extent), len(kept)
        elif each != NONE:
            data += position(flow, numbers.integer(flow, each), extent) * stride
            continue
        kept.append((extent, stride))
    if not all(each == NONE or (isinstance(each, Slice) and _is_fixed(each)) for each in keys):
        view = dataclasses.replace(view, roots=view.roots - {kinds.LARGE})
    is_item = not kept and ELLIPSIS not in (key if type(key) is tuple else (key,))
    worth.save(flow, worth.AN_INDEX if is_item else worth.AN_ARRAY_OPERATION if picks else worth.A_CALL)
    return _Selection(arrays.part_of(view, [n for n, _ in kept], [s for _, s in kept], data), picks, picked, is_item)


def _picked(selection: _Selection, index: Sequence[Vec]) -> list[Vec]:
    assert selection.picks
    axis = selection.axis
    return [*index[:axis], *arrays.load(selection.picks, [index[axis]]), *index[axis + 1 :]]


def _picked_shape(selection: _Selection) -> arrays.Shape:
    assert selection.picks
    shape, axis = selection.view.shape, selection.axis
    return (*shape[:axis], *selection.picks.shape, *shape[axis + 1 :])


def get(flow: Flow, array: View | Lazy, key: Value) -> Value:
    selection = _selection(flow, arrays.in_memory(flow, array), key)
    view = selection.view
    if selection.is_item:
        flow.data_reads += 1
        return Number(view.dtype.type, arrays.load(view, []))
    if selection.picks is None:
        return view
    source, result = arrays.lazy(flow, view), arrays.new(flow, view.dtype, _picked_shape(selection))
    arrays.pay_for(flow, source, result.shape)
    with arrays.each_index(flow, result.shape) as index:
        arrays.store(result, index, arrays.load(view, _picked(selection, index)))
    if len(result.shape) == 1:
        return result
    is_c_ordered = source.is_c_ordered & (selection.axis == 0)  # NumPy puts the picked axis first in memory
    return dataclasses.replace(arrays.lazy(flow, result), is_c_ordered=is_c_ordered)


def _source(flow: Flow, value: Value, dtype: np.dtype) -> View | Lazy:
    if values.is_array(value):
        return elementwise.converted(flow, value, dtype)
    if not values.is_number(value):
        return stacking.array(flow, value, dtype)
    return arrays.repeated(flow, dtype, (), elementwise.converted(flow, value, dtype, is_store=True).parts)


def put(flow: Flow, array: View | Lazy, key: Value, value: Value) -> None:
    selection = _selection(flow, arrays.in_memory(flow, array), key)
    view, source = selection.view, _source(flow, value, array.dtype)
    if selection.picks is None:
        return arrays.assign(flow, view, source)
    arrays.require_fit(flow, source.shape, shape := _picked_shape(selection))
    source = arrays.lazy(flow, arrays.computed(flow, source) if source.shape else source)
    arrays.pay_for(flow, source, shape)
    with arrays.each_index(flow, shape) as index:
        arrays.overwrite(flow, view, _picked(selection, index), source.item(index, 1))
