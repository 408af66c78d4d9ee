"""Assignments to the columns and the items of a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jitfuse.adapters.pandas import items, labels, loans
from jitfuse.adapters.pandas.columns import MOST_COLUMNS, Columns, plain_key
from jitfuse.adapters.pandas.series import Series, before_copying
from jitfuse.adapters.pandas.table import integer, is_everything
from jitfuse.wrappers import ABSENT, call, is_a, is_given, require, unless


class Writable(Columns):
    """A frame with its assignments."""

    def _column_at(self, indexer: str, key: Any) -> Any:
        if indexer not in ("iloc", "iat"):
            return plain_key(key)
        require(isinstance(key, int) and -len(keys := self._keys().items) <= (position := integer(key)) < len(keys))
        return keys[position]

    def _is_blank(self) -> bool:
        """Return whether it is `DataFrame()`, which takes the index of its first column."""
        if is_given(self) or self.parts != ():
            return False
        kind, rows = labels.resolved(self.rows)
        return kind is labels.Counted and type(rows.count) is int and rows.count == 0

    def _assign(self, key: Any, value: Any) -> None:
        self._has(key)
        if isinstance(value, Series) and self._is_blank():
            values = value._values().copy()
            self.rows, self.is_fresh = value.rows, True
            return self._put(key, values)
        self._put(key, self._new_column(value))

    def _assign_several(self, keys: Sequence[Any], value: Any) -> None:
        keys = tuple(map(plain_key, keys))
        require(0 < len(set(keys)) == len(keys) <= MOST_COLUMNS and value is not self and not self._is_blank())
        if isinstance(value, Columns):
            require(len(theirs := value._keys().items) == len(keys))
            labels.require_equal(self.rows, value.rows)
            columns = [value._column(key).copy() for key in theirs]
        elif items.is_array(value):
            require(value.ndim == 2)
            unless(value.shape[1] != len(keys), "the shapes differ")
            columns = [self._new_column(value[:, position]) for position in range(len(keys))]
        else:
            require(items.is_scalar(value))
            columns = [self._new_column(value) for _ in keys]
        for key in keys:  # all that could refuse comes before the first change
            self._has(key)
            for view in self._views(key):
                view._values()
        require(is_given(self) or len({*self._keys().items, *keys}) <= MOST_COLUMNS)
        for key, values in zip(keys, columns):
            self._put(key, values)

    def _set(self, indexer: str, key: Any, value: Any) -> None:
        require(is_given(self) or not self.is_slice or labels.copies_on_write())  # pandas 2 would warn
        if not indexer:
            return self._assign_several(key, value) if type(key) is list else self._assign(plain_key(key), value)
        require(type(key) is tuple and len(key) == 2)
        row, key = self._row(indexer, key[0]), self._column_at(indexer, key[1])
        if is_new := not self._has(key):
            if indexer == "loc" and is_everything(row) and not self._is_blank():
                return self._assign(key, value)
            require(indexer == "loc" and items.is_array(row) and not items.is_array(value))
            require(not isinstance(value, Series) or value.dtype == np.float64)
            require(is_a(value, Series | float) or type(value) is int)
            unless(~row.any(), "a new column gets no value")
        values = call(np.full, self._length(), np.nan) if is_new else self._column(key)
        write = self._written(values, indexer, row, value)
        if not is_new and self._is_writeable(key):
            write(values)
            loans.ended(self, key)
            return None
        if not is_new:
            before_copying()
        write(values := values.copy())
        self._put(key, values)

    def _setattr_(self, name: str, value: Any) -> None:
        require(not hasattr(pd.DataFrame, name) and self._getattr_(name) is not ABSENT)
        self._set("", name, value)

    def _overwrite(self, result: Columns) -> None:
        require(is_given(self) or not self.is_slice or labels.copies_on_write())
        keys = self._keys().items
        old, new = self._each(self._column), self._each(result._column)
        require([each.dtype for each in old] == [each.dtype for each in new] and all(map(self._is_writeable, keys)))
        require(all(each.flags.writeable for each in old))
        for target, values in zip(old, new):
            target[...] = values
        loans.ended(self)

    def _become(self, other: Columns) -> None:
        require(not is_given(self))
        for view in self._views(ABSENT):
            view._detach()
        self.block, self.parts, self.shows_block = other.block, other.parts, other.shows_block
        loans.ended(self)
