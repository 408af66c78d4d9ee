"""The wrapper of a Series.

Under copy-on-write, whatever pandas would share is copied here, which costs nothing once it is fused. Only a frame's
column is not, so that a loop may fetch it in each turn. Without copy-on-write, memory is shared as pandas shares it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jitfuse.adapters.pandas import items, labels, loans, mapping, real, reductions, times
from jitfuse.adapters.pandas.methods import Methods
from jitfuse.adapters.pandas.table import flag
from jitfuse.ops.core.array import ARITHMETIC
from jitfuse.wrappers import (
    ABSENT,
    Unsupported,
    Wrapper,
    ask,
    constant,
    is_a,
    is_given,
    made,
    notes,
    read,
    read_data,
    register,
    require,
    store,
    stored,
    unless,
)

EARLIER_COLUMNS = "columns"  # the key of a frame's note of those that may be made before it is
_EMPTY = "there is nothing to reduce"
_VALUES = "values"  # the key of a store
_IN_PLACE = frozenset(getattr(operator, f"__i{name}__") for name in ARITHMETIC if name != "matmul")


def plain_name(name: Any) -> Any:
    require(type(name := constant(name)) in (str, int, type(None)))
    return name


class Items(Wrapper):
    """What a loop over a Series goes over: its array as it was at the start, whatever becomes of the Series."""

    _type_ = real.Numbers

    def __init__(self, values: Any) -> None:
        self.values = items.numbers(values)

    def _rewrap_(self) -> tuple[Any, ...]:
        return real.Numbers, self.values

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        require(function is len)
        return args[0].values.shape[0]

    def _item_(self, position: Any) -> Any:
        return None if position is None else self.values[position].item()


def before_copying() -> None:
    """Refuse a write that seems to need a copy, if the only other holder may be a loop, which in Python is none."""
    if made(Items):
        raise Unsupported("in a loop over a Series")


@register(pd.Series)
class Series(Methods):
    """A Series named `label`.

    One that is a column has its frame as `source`, and its `key`. Its `data` are None while that frame is a given one
    and has the same column. Once the frame has another, the source is True, as the memory may still be shared.
    Without copy-on-write it then remembers its frame as `former`.
    """

    source: Any
    _store_ = staticmethod(real.replace_values)

    def __init__(self, data: Any, rows: Any, label: Any = None, is_fresh: bool = False) -> None:
        self.data, self.rows, self.label, self.is_fresh, self.source, self.key = data, rows, label, is_fresh, None, None
        self.former = None

    def _unwrap_(self) -> None:
        super()._unwrap_()
        self.label, self.source = read(real.name_of, self), None

    def _rewrap_(self) -> tuple[Any, ...]:
        if self.data is None:
            return operator.getitem, self.source, self.key
        if self.former is not None:
            return real.former_column, self.data, self.former, self.key
        if isinstance(self.source, Wrapper) and not labels.copies_on_write():
            if is_given(self.source):
                return real.former_column, self.data, self.source, self.key
            notes(self.source).setdefault(EARLIER_COLUMNS, {})[self.key] = self
        return loans.with_loan(self, (real.series, self.data, self.rows, self.label, self.is_fresh, self._is_column()))

    def _is_column(self) -> bool:
        return self.source is not None and (self.data is None or labels.copies_on_write())

    @property
    def _is_view_(self) -> bool:
        return self._is_column() or loans.matters(self)

    def _values(self) -> Any:
        if is_given(self):
            self.rows  # noqa: B018  which checks that it is a plain one
            return read_data(real.values_of, self) if (values := stored(self, _VALUES)) is ABSENT else values
        return read_data(real.column_of, self.source, self.key) if self.data is None else self.data

    def _detach(self) -> None:
        """Keep a column's values, as its frame is about to have others."""
        self.data, self.former, self.source = self._values(), None if labels.copies_on_write() else self.source, True

    def _length(self) -> Any:
        try:
            return self._values().shape[0]
        except Unsupported:
            return super()._length()

    def _storage(self) -> Any:
        return None if is_given(self) else self.data

    def _owner(self) -> tuple[Any, tuple[Any, ...] | None]:
        return (self.source, (self.key,)) if isinstance(self.source, Wrapper) else (self, None)

    def _memory(self, keys: Any) -> Any:
        return self._values()

    def _shown(self) -> Any:
        """Return the array that pandas would have, which may be another table's."""
        if (values := loans.shown(self)) is None:
            loans.note_shown(*self._owner())
        return self._values() if values is None else values

    def _exposed(self) -> Any:
        return labels.exposed(self._shown())

    def _like(self, values: Any) -> Series:
        return Series(values, self.rows, self.label, self.is_fresh)._with_labels_of(self)

    def _part_of(self, other: Any) -> Any:
        kind, rows = labels.resolved(self.rows)
        is_of_all = kind is labels.Selected and isinstance(other, Series) and labels.are_equal(rows.base, other.rows)
        if not is_of_all or labels.may_have_frequency(other.rows):  # which pandas's join may take away
            return other
        require(labels.is_unique(rows.base) and items.numbers(self._values(), "f").dtype == np.float64)
        return Series(items.numbers(other._values(), "iuf")[rows.mask], self.rows, other.label)

    def _operand(self, other: Any, is_strict: bool = False) -> Any:
        if isinstance(other, Series):
            labels.require_equal(self.rows, other.rows, is_strict)
            return other._values()
        if isinstance(other, labels.Index):
            require(not is_strict)
            other = labels.values_of(other)
        if items.is_array(other) or (times.is_time(other) and getattr(other, "ndim", 0) > 0):
            require(other.ndim == 1)
            unless(other.shape[0] != self._length(), "the lengths differ")
        else:
            require(other is None or items.is_scalar(other) or times.is_time(other) or type(other) is str)
        return other

    def _map(self, function: Callable[..., Any], *others: Any, axis: int = 1, is_strict: bool = False) -> Series:
        return self._like(function(self._values(), *(self._operand(other, is_strict) for other in others)))

    def _named_after(self, others: Sequence[Any]) -> Series:
        for other in others:
            if isinstance(other, Series | labels.Index):
                name = other.label if isinstance(other, Series) else labels.name_of(other)
                self.label = labels.common_name(self.label, name)
        return self

    def _reduce(self, function: Callable[..., Any], axis: Any, *options: Any) -> Any:
        values, axis = self._values(), self._axis(axis)
        if times.is_time(values) and function in (reductions.least, reductions.greatest):
            return times.extreme(values, function is reductions.least, *options)
        result = function(items.numbers(values), axis, *options)  # first, so that it shares a pass with the tests
        if function is reductions.mean:  # with no items, the NaN is Python's
            unless(reductions.count(values, 0, *options) == 0 if values.dtype.kind == "f" else self._is_empty(), _EMPTY)
        elif function in (reductions.variance, reductions.deviation, reductions.least, reductions.greatest):
            unless(self._is_empty(), _EMPTY)
        return result

    # Reading and writing

    def _take(self, key: Any, indexer: str = "") -> Series:
        taken = self._values()[key]
        is_shared = type(key) is slice and labels.copies_on_write()
        result = Series(taken.copy() if is_shared else taken, self._rows_at(key, taken, indexer), self.label)
        return loans.lend(self, result, rows=key) if is_shared else result

    def _row(self, indexer: str, key: Any) -> Any:
        if type(key) is str and indexer not in ("iloc", "iat"):
            require(key in (keys := labels.keys_of(self.rows).items))
            return keys.index(key)
        return super()._row(indexer, key)

    def _get(self, indexer: str, key: Any) -> Any:
        row = self._row(indexer, key)
        return (
            self._take(row, indexer) if type(row) is slice or items.is_array(row) else items.item(self._values(), row)
        )

    def _replace(self, values: Any) -> None:
        if is_given(self):
            store(self, _VALUES, values)
        else:
            self.data, self.source, self.key = values, None, None
        loans.ended(self)

    def _is_writeable(self) -> bool:
        """Return whether pandas would write to the values where they are."""
        if not labels.copies_on_write():  # a column is also put back into its frame, even if that has another by now
            require(not ask(real.writes_back, self) if is_given(self) else self.former is None)
            return True
        loans.before_writing(self)
        if is_given(self):
            return stored(self, _VALUES) is not ABSENT or ask(real.is_unshared, self, None)
        return self.source is None

    def _set(self, indexer: str, key: Any, value: Any) -> None:
        values = self._values()
        write = self._written(values, indexer, self._row(indexer, key), value)
        if self._is_writeable():
            write(values)
            loans.ended(self)
            return
        before_copying()
        write(values := values.copy())
        self._replace(values)

    def _overwrite(self, result: Series) -> None:
        require((values := self._values()).dtype == result.data.dtype)
        if self._is_writeable():
            values[...] = result.data
            loans.ended(self)
        else:
            self._replace(result.data)

    def _become(self, other: Series) -> None:
        if labels.copies_on_write():
            return self._replace(other.data)
        if other.data.dtype == (values := self._values()).dtype and self._is_writeable():
            return operator.setitem(values, ..., other.data)
        require(not is_given(self) and self.source is None)
        self._replace(other.data)

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function in _IN_PLACE and items.is_array(array := args[0]) and isinstance(other := args[1], Series):
            other._operand(array)
            return loans.on_an_array(other._like(function(array, items.numbers(other._values(), "biufc"))))
        if function is iter:
            return Items(args[0]._shown())
        return super()._apply_(function, args, kwargs)

    # Attributes

    def _getattr_(self, name: str) -> Any:
        require(not (is_given(self) and ask(real.has_own_attribute, self, name)) and not name.startswith("_"))
        kind, rows = labels.resolved(self.rows)
        while kind in (labels.Selected, labels.Sliced):
            kind, rows = labels.resolved(rows.base)
        is_label = (
            ask(real.may_hold_name, rows, name) if kind is None else kind is labels.Fixed and name in rows.keys.items
        )
        return self._get("loc", name) if is_label else ABSENT

    def _setattr_(self, name: str, value: Any) -> None:
        require(name == "name" and not is_given(self) and (self.source is None or labels.copies_on_write()))
        label = plain_name(value)
        self.data, self.label = self._values(), label

    @property
    def name(self) -> Any:
        return self.label

    @property
    def dtype(self) -> Any:
        return self._values().dtype

    @property
    def ndim(self) -> int:
        return 1

    @property
    def T(self) -> Series:
        return self

    @property
    def size(self) -> Any:
        return self._length()

    @property
    def shape(self) -> tuple[Any]:
        return (self._length(),)

    @property
    def empty(self) -> Any:
        return self._length() == 0

    # Methods

    def rename(self, index: Any) -> Series:
        label, result = plain_name(index), self.copy()
        result.label = label
        return loans.lend(self, result)

    def reset_index(self, *, drop: Any) -> Series:
        require(flag(drop))
        return loans.lend(self, Series(self._values().copy(), labels.Counted(self._length()), self.label))

    def dropna(self) -> Series:
        require(not labels.counts_from_zero(self.rows) or not real.IS_PANDAS_2)
        return self._take(~items.is_missing(self._values()))

    def between(self, left: Any, right: Any, inclusive: Any = "both") -> Series:
        require((inclusive := constant(inclusive)) in ("both", "left", "right", "neither"))
        above = self._operate(operator.ge if inclusive in ("both", "left") else operator.gt, left, False)
        below = self._operate(operator.le if inclusive in ("both", "right") else operator.lt, right, False)
        return above._operate(operator.and_, below, False)

    def quantile(self, q: Any = 0.5) -> Any:
        require(is_a(q, float))
        unless(q < 0, "q is out of range"), unless(q > 1, "q is out of range")  # type: ignore[func-returns-value]
        return reductions.quantile(self._values(), q)

    def argmin(self) -> Any:
        return reductions.position(np.argmin, self._values())

    def argmax(self) -> Any:
        return reductions.position(np.argmax, self._values())

    def dot(self, other: Any) -> Any:
        require(not items.is_scalar(other) and other is not None)
        return np.dot(items.numbers(self._values()), items.numbers(self._operand(other)))

    def apply(self, func: Any, *, args: Any = ()) -> Series:
        if isinstance(func, np.ufunc):
            require(not args)
            unless(self._is_empty(), "there are no items")
            with np.errstate(all="ignore"):
                return func(self)
        return self._like(mapping.each(func, Items(self._values()), self._length(), args))

    def map(self, func: Any, /) -> Series:
        return self._like(mapping.each(func, Items(self._values()), self._length(), ()))
