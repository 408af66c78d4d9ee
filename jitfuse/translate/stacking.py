"""Arrays from tuples and lists."""

from __future__ import annotations

import itertools

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.translate import arrays, elementwise, kinds, lists, values, worth
from jitfuse.translate.flow import Flow
from jitfuse.translate.values import Display, List, Value, View


def _leaves(value: Value) -> tuple[tuple[int, ...], list[Value]]:
    """And their shape."""
    if values.is_number(value):
        return (), [value]
    if not isinstance(value, tuple | Display):
        raise Unsupported(f"an array made from {values.describe(value)}")
    rows = list(map(_leaves, value if isinstance(value, tuple) else value.items))
    if len({shape for shape, _ in rows}) != 1:
        raise Unsupported("an array made from an empty or ragged sequence")
    return (len(rows), *rows[0][0]), [leaf for _, leaves in rows for leaf in leaves]


def _common_dtype(types: list[kinds.Type]) -> np.dtype:
    """Of an array of numbers of these types, if that is the same whichever kinds they are."""
    possible = {np.dtype(bool)}
    for type_ in types:
        dtypes = [np.dtype(kinds.NUMBER_TYPES[kind.tag]) for kind in type_]
        possible = set(itertools.starmap(np.promote_types, itertools.product(possible, dtypes)))
    if len(possible) > 1:
        raise Unsupported("an array whose dtype depends on the data")
    return possible.pop()


def common_dtype(numbers: list[Value]) -> np.dtype:
    if not all(map(values.is_number, numbers)):
        raise Unsupported("an array made from other things than numbers")
    return _common_dtype(list(map(values.type_of, numbers)))


def _from_list(flow: Flow, items: List, dtype: np.dtype | None) -> View:
    count = lists.length(flow, items)
    if not flow.learned.item or not all(kind.tag in kinds.NUMBER_TYPES for kind in flow.learned.item):
        raise Unsupported("an array made from a list that is empty, or may hold tuples")
    if dtype is None:
        flow.back_out_if(count.eq(0), "an array made from an empty list")
    result = arrays.new(flow, _common_dtype([flow.learned.item]) if dtype is None else dtype, (count,))
    with arrays.each_index(flow, result.shape) as index:
        item = elementwise.converted(flow, lists.load(flow, items, *index), result.dtype, is_store=True)
        arrays.store(result, index, item.parts)
    return result


def array(flow: Flow, value: Value, dtype: np.dtype | None = None) -> View:
    worth.save(flow, worth.AN_ARRAY_OPERATION)
    if isinstance(value, List):
        return _from_list(flow, value, dtype)
    shape, leaves = _leaves(value)
    if not shape and dtype is not None:
        raise Unsupported("an array made from one number")
    result = arrays.new(flow, common_dtype(leaves) if dtype is None else dtype, tuple(map(flow.index, shape)))
    for index, leaf in zip(np.ndindex(shape), leaves):
        item = elementwise.converted(flow, leaf, result.dtype, is_store=True)
        arrays.store(result, list(map(flow.index, index)), item.parts)
    return result
