"""The wrapper of a DataFrame."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jitfuse.adapters.pandas import items, labels, loans, mapping, real, reductions
from jitfuse.adapters.pandas.columns import MOST_COLUMNS, Opaque, plain_key
from jitfuse.adapters.pandas.rows import Rows
from jitfuse.adapters.pandas.series import Series
from jitfuse.adapters.pandas.table import flag, is_everything
from jitfuse.adapters.pandas.writing import Writable
from jitfuse.wrappers import (
    ABSENT,
    Wrapper,
    ask,
    constant,
    follow,
    is_given,
    register,
    require,
    unless,
)

_IN_FLOATS = (reductions.mean, reductions.variance, reductions.deviation, reductions.median, reductions.count)


@register(pd.DataFrame)
class Frame(Writable):
    """A DataFrame."""

    # Work on all columns

    def _operand(self, other: Any, axis: int, is_strict: bool) -> Any:
        """Return a frame, a scalar, or an array that broadcasts to the values."""
        if isinstance(other, Frame):
            labels.require_equal(self.rows, other.rows, is_strict)
            require(self._keys() == other._keys() if is_strict else self._keys().items == other._keys().items)
            return other
        if isinstance(other, Series):
            labels.require_equal(labels.Fixed(self._keys()) if axis else self.rows, other.rows)
            return items.numbers(other._values())[None] if axis else items.numbers(other._values())[:, None]
        if not items.is_array(other):
            require(other is None or items.is_scalar(other))
            return other
        require(other.ndim == 2 or (other.ndim == 1 and axis == 1))
        unless(other.shape[-1] != len(self._keys().items), "the shapes differ")
        if other.ndim == 2:
            unless(other.shape[0] != self._length(), "the shapes differ")
        return other if other.ndim == 2 else other[None]

    def _map(self, function: Callable[..., Any], *others: Any, axis: int = 1, is_strict: bool = False) -> Frame:
        keys, operands = self._keys(), [self, *(self._operand(other, axis, is_strict) for other in others)]
        require(keys.items)

        def column(key: Any, operand: Any) -> Any:
            if items.is_array(operand):
                return operand[:, keys.items.index(key) if operand.shape[1] > 1 else 0]
            return operand._column(key) if isinstance(operand, Frame) else operand

        values_of = Frame._matrix if is_strict and others else Frame._block  # a result has the blocks of its operands
        whole = [values_of(each) if isinstance(each, Frame) else each for each in operands]
        if any(values is None and each is not None for values, each in zip(whole, operands)):
            values = self._each(lambda key: function(*(column(key, operand) for operand in operands)))
            if all(x._is_one_block() if isinstance(x, Frame) else not items.is_array(x) for x in operands):
                values = _as_block(values)
        else:
            values = function(*whole)
        result = Frame(values, keys, self.rows, self.is_fresh)._with_labels_of(self)
        result.header = self._header()
        return result

    def _header(self) -> Any:
        """Return the index of its columns, with those that wait to be stored."""
        return self.header if self._keys() is labels.keys_of(self.header) else labels.Fixed(self._keys())

    def _header_of_result(self) -> Any:
        return labels.Fixed(self._keys()) if labels.copies_on_write() else self._header()

    def _refreshed(self) -> Frame:
        self.header = labels.Fixed(self._keys())
        return super()._refreshed()

    def _reduce(self, function: Callable[..., Any], axis: Any, *options: Any) -> Series:
        require(axis is not None)
        axis = self._axis(axis)
        if axis == 0 and function not in _IN_FLOATS and self._matrix() is None:
            return self._reduce_each(function, *options)
        require((values := self._matrix(promotes=axis == 1 or function in _IN_FLOATS)) is not None)
        require(
            axis == 1 or self._has_one_dtype(()) or "<f4" not in [each.dtype.str for each in self._each(self._column)]
        )
        unless(self._is_empty(), "there are no rows")
        result = function(values, axis, *options)
        if axis:
            return Series(result, self.rows, None, self.is_fresh)._with_labels_of(self)
        return Series(result, self._header_of_result())

    def _reduce_each(self, function: Callable[..., Any], *options: Any) -> Series:
        """Reduce each column in its own dtype, and only then give the results a common one."""
        require(self._matrix(promotes=True) is not None)
        unless(self._is_empty(), "there are no rows")
        results = self._each(lambda key: function(self._column(key), 0, *options))
        return Series(np.stack(results), self._header_of_result())

    # Reading

    def _with(self, keys: real.Keys, part: Callable[[Any], Any]) -> Frame:
        """Return a frame with the same rows. Columns of one dtype that are copied become one block, as in pandas."""
        return Frame(_as_block(self._each(part, keys.items)), keys, self.rows, True)

    def _only(self, keys: Sequence[Any]) -> Frame:
        keys = tuple(map(plain_key, keys))
        require(keys and len(set(keys)) == len(keys) and all(map(self._has, keys)))
        is_one_block = self._are_one_block(keys)
        if is_one_block and not (is_given(self) and labels.copies_on_write()):
            result = self._with(self._keys().only(keys), self._shared)
        else:
            result = Frame(self._each(self._shared, keys), self._keys().only(keys), self.rows, True)
        result.is_slice, result.shows_block = True, is_one_block
        result.is_fresh = self.is_fresh or labels.copies_on_write()
        return loans.lend(self, result, keys, is_subset=True)

    def _take(self, key: Any, indexer: str = "") -> Frame:
        copies = type(key) is slice and labels.copies_on_write()
        require(keys := self._keys())
        if (block := self._block()) is not None and (type(key) is slice or len(keys.items) > MOST_COLUMNS):
            values = taken = block[key].copy("K") if copies else block[key]
        else:
            values = self._each(lambda column: self._picked(column, key, copies))
            require((taken := next((each for each in values if not isinstance(each, Opaque)), None)) is not None)
            values = _as_block(values) if copies and self._is_one_block() else values
        result = Frame(values, keys, self._rows_at(key, taken, indexer))
        result.is_slice, result.shows_block = True, type(values) is tuple and self._is_one_block()
        result.header = self._header_of_result()
        return loans.lend(self, result, rows=key) if copies else result

    def _get(self, indexer: str, key: Any) -> Any:
        if not indexer and (isinstance(key, str | int) or type(key) is list):
            return self._only(key) if type(key) is list else self._series(plain_key(key))
        if not indexer and isinstance(key, Frame):
            return self.where(key)
        key, columns = key if indexer and type(key) is tuple and len(key) == 2 else (key, ABSENT)
        row = self._row(indexer, key)
        is_many = type(row) is slice or items.is_array(row)
        if columns is ABSENT:
            require(is_many)
            return self._take(row, indexer)
        if type(columns) is list:
            require(is_many and indexer == "loc")
            return self._only(columns)._take(row, indexer)
        column = self._series(self._column_at(indexer, columns))
        if is_everything(row):
            return column
        return column._take(row, indexer) if is_many else items.item(column._values(), row)

    def _getattr_(self, name: str) -> Any:
        require(not name.startswith("_") and not (is_given(self) and ask(real.has_own_attribute, self, name)))
        return self._series(name) if self._has(name) else ABSENT

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is iter:
            return args[0]._keys().items
        if function is operator.contains and isinstance(args[0], Frame):
            return args[0]._has(plain_key(args[1]))
        return super()._apply_(function, args, kwargs)

    # Attributes and methods

    @property
    def columns(self) -> Any:
        require(not is_given(self) or self._keys() is labels.keys_of(self.header))
        return self.header

    @property
    def ndim(self) -> int:
        return 2

    @property
    def shape(self) -> tuple[Any, int]:
        return self._length(), len(self._keys().items)

    @property
    def empty(self) -> Any:
        return not self._keys().items or self._length() == 0

    def copy(self, deep: Any = True) -> Frame:
        require(not (real.IS_PANDAS_2 and is_given(self) and ask(real.lends_columns, self)))
        if not flag(deep) or self._block() is not None:
            return super().copy(deep)
        return self._with(self._keys(), lambda key: self._picked(key, slice(None), copies=True))

    def assign(self, **columns: Any) -> Frame:
        result = Frame(self._each(self._shared), self._keys(), self.rows, True)
        if not any(map(_is_function, columns.values())):
            for key, value in columns.items():
                result._assign(key, value)
            return result
        return follow(_assigned, result, tuple(columns.items()), tuple(map(_is_function, columns.values())))

    def drop(self, *, columns: Any) -> Frame:
        dropped = tuple(map(plain_key, columns if type(columns) is list else [columns]))
        require(all(map(self._has, dropped)))
        result = self._only([key for key in self._keys().items if key not in dropped])
        result.is_slice = False
        return result

    def dropna(self, *, how: Any = "any", subset: Any = None) -> Frame:
        keys = self._keys().items if subset is None else [*map(plain_key, subset if type(subset) is list else [subset])]
        require((how := constant(how)) in ("any", "all") and keys and all(map(self._has, keys)))
        gaps = self._each(lambda key: items.is_missing(self._column(key)), keys)
        return self._take(~functools.reduce(operator.or_ if how == "any" else operator.and_, gaps))

    def reset_index(self, *, drop: Any) -> Frame:
        require(flag(drop) and self._keys().items)
        if self._block() is not None or not labels.copies_on_write():
            result = self.copy()
        else:
            result = Frame(self._each(self._shared), self._keys(), self.rows, True)
            result.shows_block = self._is_one_block()
        result.rows = labels.Counted(self._length())
        return loans.lend(self, result)

    def apply(self, func: Any, axis: Any = 0, *, args: Any = ()) -> Series:
        require(self._axis(axis) == 1 and self._keys().items)
        return Series(mapping.each(func, Rows(self), self._length(), args), self.rows, None, self.is_fresh)


def _as_block(parts: tuple[Any, ...]) -> Any:
    """Return columns as one array if they are arrays of one dtype, and otherwise as they are."""
    is_block = all(isinstance(each, np.ndarray) for each in parts) and len({each.dtype for each in parts}) == 1
    return np.stack(parts).T if is_block else parts


def _is_function(value: Any) -> bool:
    return not isinstance(value, Wrapper | np.ndarray) and not items.is_scalar(value)


def _assigned(frame: Any, columns: tuple[tuple[str, Any], ...], are_functions: tuple[bool, ...]) -> Any:
    for (key, value), is_function in zip(columns, are_functions):
        frame[key] = value(frame) if is_function else value
    return frame
