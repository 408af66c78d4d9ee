"""How a frame holds its columns, and which of them it shares with others."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.adapters.pandas import items, labels, loans, real
from jitfuse.adapters.pandas.methods import Methods
from jitfuse.adapters.pandas.series import EARLIER_COLUMNS, Series
from jitfuse.wrappers import (
    ABSENT,
    Later,
    Unsupported,
    ask,
    call,
    constant,
    is_given,
    made,
    notes,
    read,
    read_data,
    require,
    store,
    stored,
    stored_keys,
    unless,
)

MOST_COLUMNS = 64  # that are traced one by one


def plain_key(key: Any) -> Any:
    require(isinstance(key, str | int) and type(key := constant(key)) in (str, int))
    return key


class Opaque(Later):
    """Some rows of a column that does not compile, such as one of strings."""

    _is_view_ = True


class Columns(Methods):
    """A frame with the columns `header`. A made one has either a `block` of all its values, or `parts`.

    A part is an array of its own, a Series that is another frame's column, or an `Opaque`.
    """

    block: Any
    parts: Any
    header: Any
    _store_ = staticmethod(real.assign_column)

    def __init__(self, values: Any, keys: real.Keys, rows: Any, is_fresh: bool = False) -> None:
        self.block, self.parts = (None, values) if type(values) is tuple else (values, None)
        self.header, self.rows, self.is_fresh, self.is_slice = labels.Fixed(keys), rows, is_fresh, False
        self.shows_block = False  # whether its parts are columns of one block in pandas

    def _unwrap_(self) -> None:
        super()._unwrap_()
        self.header = read(real.columns_of, self)

    def _rewrap_(self) -> tuple[Any, ...]:
        build: Callable[..., Any]
        if self.block is not None:
            build, values = real.frame_of_block, self.block
        else:
            is_shared = self.shows_block and all(isinstance(part, Series) for part in self.parts)
            build, values = real.frame_of_one_block if is_shared else real.frame, self.parts
        recipe = build, values, self.header, self.rows, self.is_fresh
        return loans.with_loan(self, recipe) if labels.copies_on_write() else self._with_cached_columns(recipe)

    def _with_cached_columns(self, recipe: tuple[Any, ...]) -> tuple[Any, ...]:
        """Have the columns that are in use pass their writes on to the frame, as they do in pandas 2."""
        columns = [(key, each) for key, each in notes(self).get(EARLIER_COLUMNS, {}).items() if is_given(each)]
        columns += [(each.key, each) for each in self._views(ABSENT)]
        return (real.with_cached_columns, tuple(columns), *recipe) if columns else recipe

    @property
    def _is_view_(self) -> bool:
        return loans.matters(self) or EARLIER_COLUMNS in notes(self)

    def _storage(self) -> Any:
        return None if is_given(self) else self.block if self.parts is None else next(iter(self.parts), None)

    def _owner(self) -> tuple[Any, tuple[Any, ...] | None]:
        return self, self._keys().items

    def _memory(self, keys: Any) -> Any:
        if len(keys) == 1:
            return self._column(keys[0])
        if is_given(self):
            with contextlib.suppress(Unsupported):
                return read_data(real.shared_block, self, keys).T if set(keys).isdisjoint(stored_keys(self)) else None
            return None
        steps = real.even_steps([*map(self._keys().items.index, keys)])
        return self.block[:, steps] if self.block is not None and steps else None

    def _keys(self) -> real.Keys:
        keys = labels.keys_of(self.header)
        for key in stored_keys(self) if is_given(self) else ():
            keys = keys.plus(key)
        return keys

    def _has(self, key: Any) -> bool:
        if not is_given(self):
            return key in self._keys().items
        self.rows  # noqa: B018  which checks that it is a plain one
        require((found := stored(self, key) is not ABSENT or ask(real.has_column, self, key)) is not None)
        return found

    def _part(self, key: Any) -> Any:
        """Return what the frame holds for a column, or None if that is what the real frame has."""
        if is_given(self):
            return None if (values := stored(self, key)) is ABSENT else values
        position = self._keys().items.index(key)
        return self.parts[position] if self.block is None else self.block[:, position]

    def _column(self, key: Any) -> Any:
        if (part := self._part(key)) is None:
            return read_data(real.column_of, self, key)
        if isinstance(part, Opaque):
            raise Unsupported("with data that do not compile")
        return part._values() if isinstance(part, Series) else part

    def _each(self, function: Callable[[Any], Any], keys: Sequence[Any] | None = None) -> tuple[Any, ...]:
        keys = self._keys().items if keys is None else keys
        if len(keys) > MOST_COLUMNS:
            raise Unsupported("with so many columns")
        return tuple([function(key) for key in keys])

    def _views(self, key: Any) -> list[Series]:
        """Return the Series that are one column, or any column for `ABSENT`."""
        return [each for each in made(Series) if each.source is self and key in (ABSENT, each.key)]

    def _are_one_block(self, keys: tuple[Any, ...]) -> bool:
        if not is_given(self):
            return self._is_one_block()
        return all(self._part(key) is None for key in keys) and ask(real.are_one_block, self, keys)

    def _series(self, key: Any) -> Series:
        require(self._has(key))
        is_cow = labels.copies_on_write()
        if not is_cow and (cached := self._views(key)):
            return cached[0]
        part = self._part(key)
        result = Series(None if part is None else self._column(key), self.rows, key, self.is_fresh or is_cow)
        result.source, result.key = self, key
        if isinstance(part, Series):  # the memory is a third frame's
            result.data, result.source = result.data.copy(), None
        return loans.lend(self, result, (key,)) if loans.is_borrower(self) else result

    def _shared(self, key: Any) -> Any:
        """Return a part for another frame that has this column."""
        if self._part(key) is None and labels.copies_on_write():
            return self._series(key)
        part = self._part(key)
        if isinstance(part, Series) and not is_given(part) and part.data is None:
            return part.source._series(part.key)
        return self._picked(key, slice(None), copies=True)

    def _picked(self, key: Any, rows: Any, copies: bool) -> Any:
        try:
            values = self._column(key)[rows]
        except Unsupported:
            bounds = (rows.start, rows.stop, rows.step) if type(rows) is slice else (rows.copy(),)
            part = self._series(key) if (part := self._part(key)) is None else part
            return Opaque(real.picked, part, copies, *bounds)
        return values.copy() if copies and type(rows) is slice else values

    def _block(self) -> Any:
        """Return all the values, if they are one array."""
        if not is_given(self):
            is_one = self.block is None and len(self.parts) == 1 and isinstance(self.parts[0], np.ndarray)
            return self.parts[0][:, None] if is_one else self.block
        try:
            return (
                None
                if self._keys() is not labels.keys_of(self.header) or stored_keys(self)
                else read_data(real.block_of, self).T
            )
        except Unsupported:
            return None

    def _matrix(self, promotes: bool = False) -> Any:
        """Return all the values as one array, or None if their dtypes differ and cannot or may not all be floats."""
        if (block := self._block()) is not None:
            return block
        columns = self._each(self._column)
        dtypes = {each.dtype.str if isinstance(each, np.ndarray) else None for each in columns}
        is_promoted = promotes and "<f8" in dtypes and all(each and each[1] in "iuf" for each in dtypes)
        return np.stack(columns).T if is_promoted or (len(dtypes) == 1 and None not in dtypes) else None

    def _has_one_dtype(self, others: Sequence[Any]) -> bool:
        return all(each._matrix() is not None for each in (self, *others) if isinstance(each, Columns))

    def _exposed(self) -> Any:
        if (block := loans.shown(self)) is None and (block := self._block()) is not None:
            loans.note_shown(*self._owner())
        if block is not None:
            return labels.exposed(block)
        require((values := self._matrix(promotes=True)) is not None)
        if is_given(self) or not self.shows_block:
            return values
        if not labels.copies_on_write():  # a write to the array reaches the frame
            require(not self._views(ABSENT))
            self.block, self.parts = values, None
        return labels.exposed(values)

    def _is_one_block(self) -> bool:
        return self._block() is not None or (not is_given(self) and self.shows_block)

    def _length(self) -> Any:
        return super()._length() if is_given(self) or self.block is None else self.block.shape[0]

    def _put(self, key: Any, values: Any) -> None:
        """Make an array that nothing else holds a column."""
        views = self._views(key)
        for view in views:
            view._values()
        if is_given(self):
            store(self, key, values)
        else:
            keys = self._keys().plus(key)
            parts = self._each(lambda each: values if each == key else self._part(each), keys.items)
            self.block, self.parts, self.shows_block = None, parts, False
            self.header = self.header if keys is self._keys() else labels.Fixed(keys)
        for view in views:
            view._detach()
        loans.ended(self, key)

    def _new_column(self, value: Any) -> Any:
        if isinstance(value, Series):
            labels.require_equal(self.rows, value.rows)
            return value._values().copy()
        length = self._length()
        unless(length == 0, "there are no rows")
        value = value.data if type(value) is labels.Computed and not is_given(value) else value
        if items.is_scalar(value):
            return call(np.full, length, value)
        require(items.is_array(value) and value.ndim == 1)
        unless(value.shape[0] != length, "the lengths differ")
        return value.copy()

    def _is_writeable(self, key: Any) -> bool:
        """Return whether pandas would write to a column where it is."""
        part = self._part(key)
        if not labels.copies_on_write():
            return True
        loans.before_writing(self, key)
        if loans.is_shown(self, key) and any(self._are_one_block((key, view.key)) for view in self._views(ABSENT)):
            return False  # pandas counts the users of a block, and not of a column
        return not (self._views(key) or isinstance(part, Series)) and (
            part is not None or ask(real.is_unshared, self, key)
        )
