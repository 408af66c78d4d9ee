"""pandas's constructors and functions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from jitfuse.adapters.pandas import items, labels, loans, real
from jitfuse.adapters.pandas.frame import Frame
from jitfuse.adapters.pandas.series import Series, plain_name
from jitfuse.adapters.pandas.table import Table, flag
from jitfuse.wrappers import ABSENT, call, constant, implements, is_a, require, unless


def _rows(index: Any, length: Any) -> Any:
    """Return the index for data of some length, or for any length if that is None."""
    if index is None:
        require(length is not None)
        return labels.Counted(length)
    require(isinstance(index, labels.Index))
    if length is not None:
        unless(labels.length(index) != length, "the lengths differ")
    return index


def _array(data: Any) -> Any:
    """Return an array for a list of numbers of one kind, and anything else as it is."""
    if type(data) is list:
        require(data and all(is_a(item, float) for item in data))
        return call(np.array, data)
    return data


def _converted(values: Any, dtype: Any) -> Any:
    """Return values in a dtype to which a constructor converts them just as NumPy does."""
    if dtype is None:
        return values
    result = items.converted(values, dtype)
    require(result.dtype.kind == "f" or result.dtype == values.dtype)
    return values if result.dtype == values.dtype else result


def _copies(copy: Any) -> bool:
    return labels.copies_on_write() if copy is None else flag(copy)


@implements(pd.Series)
def series(data: Any, index: Any = None, dtype: Any = None, name: Any = None, copy: Any = None) -> Series:
    copies, name, data = _copies(copy), plain_name(name), _array(data)
    if isinstance(data, Series):
        require(index is None or (isinstance(index, labels.Index) and labels.are_equal(index, data.rows, in_all=True)))
        require(labels.copies_on_write() or copies or index is None)
        values = _converted(items.numbers(data._values()), dtype)
        is_shared = values.dtype == data.dtype and not (copy is not None and copies)
        values = values.copy() if copies or labels.copies_on_write() else values
        result = Series(
            values, data.rows, data.label if name is None else name, data.is_fresh or labels.copies_on_write()
        )
        return loans.lend(data, result) if is_shared else result
    if items.is_scalar(data):
        require(index is not None)
        rows = _rows(index, None)
        unless((length := labels.length(rows)) == 0, "there are no rows")
        require(items.is_array(values := call(np.full, length, data)))
        return Series(_converted(values, dtype), rows, name)
    require(items.is_array(data) and data.ndim == 1)
    values = _converted(data, dtype)
    result = Series(values.copy() if copies else values, _rows(index, data.shape[0]), name)
    return result if copies else loans.on_an_array(result)


def _keys(names: Any, of_dict: bool = False) -> real.Keys:
    if isinstance(names, labels.Index):
        return labels.keys_of(names)
    require(type(names) in (list, range) and all(type(name) in (str, int) for name in constant(list(names))))
    require(keys := real.keys_for(names if type(names) is range else constant(names), of_dict))
    return keys  # type: ignore[return-value]


def _of_columns(columns: dict[Any, Any], index: Any) -> Frame:
    values = [_array(value) for value in columns.values()]
    tables, arrays = [each for each in values if isinstance(each, Series)], list(filter(items.is_array, values))
    if tables:
        rows = tables[0].rows if index is None else _rows(index, None)
        for table in tables:
            labels.require_equal(rows, table.rows, in_all=index is None)
    else:
        rows = _rows(index, arrays[0].shape[0] if arrays else None)
    blank = Frame((), _keys(range(0)), rows)
    parts = dict(zip(columns, map(blank._new_column, values)))
    result = blank._with(_keys(list(columns), of_dict=True), parts.__getitem__)
    result.is_fresh = index is None and bool(tables) and tables[0].is_fresh
    return result


@implements(pd.DataFrame)
def frame(data: Any = None, index: Any = None, columns: Any = None, *, copy: Any = None) -> Frame:
    copies = _copies(copy)
    if data is None:
        require(columns is None)
        return Frame((), _keys(range(0)), labels.Counted(0) if index is None else _rows(index, None))
    if type(data) is dict:
        require(data and columns is None and copy is None)
        return _of_columns(data, index)
    require(items.is_array(data) and data.ndim == 2)
    keys = _keys(range(constant(data.shape[1])) if columns is None else columns)
    unless(data.shape[1] != len(keys.items), "the shapes differ")
    result = Frame(data.T.copy().T if copies else data, keys, _rows(index, data.shape[0]))
    result.header = columns if isinstance(columns, labels.Index) else result.header
    return result if copies else loans.on_an_array(result)


def _is_missing(value: Any) -> Any:
    if isinstance(value, Table):
        return value.isna()
    require(items.is_array(value) or items.is_scalar(value))
    return value != value if items.is_array(value) or type(value != value) is bool else call(bool, value != value)


implements(pd.isna)(_is_missing)


@implements(pd.notna)
def _is_present(value: Any) -> Any:
    if isinstance(value, Table):
        return value.notna()
    require(items.is_array(value) or items.is_scalar(value))
    return value == value if items.is_array(value) or type(value == value) is bool else call(bool, value == value)


@implements(pd.concat)
def _side_by_side(objs: Any, *, axis: Any = 0) -> Frame:
    require(constant(axis) in (1, "columns") and type(objs) in (list, tuple) and objs)
    require(all(isinstance(each, Series) for each in objs))
    for each in objs:
        labels.require_equal(objs[0].rows, each.rows, in_all=True)
    names = [labels.plain_name_of(each.label) for each in objs]
    keys = _keys(range(len(objs)) if set(names) == {None} else names)
    result = Frame(parts := tuple(each._values().copy() for each in objs), keys, objs[0].rows, True)
    return result if labels.copies_on_write() else result._with(keys, dict(zip(keys.items, parts)).__getitem__)


def _to_frame(self: Series, name: Any = ABSENT) -> Frame:
    key = labels.plain_name_of(self.label) if name is ABSENT else plain_name(name)
    require(labels.copies_on_write())
    keys = _keys(range(1) if key is None and name is ABSENT else [key])
    return Frame((self._values().copy(),), keys, self.rows, True)


Series.to_frame = _to_frame  # type: ignore[attr-defined]
