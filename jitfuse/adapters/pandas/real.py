"""What the guards read of pandas's real objects, and how results are made. Only this file uses its private names."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import as_strided
from pandas._config.config import _global_config
from pandas.core.internals.managers import SingleBlockManager, create_block_manager_from_column_arrays

from jitfuse.base.filters import raising_warnings

IS_PANDAS_2 = pd.__version__.startswith("2.")
_IS_KNOWN = hasattr(pd.Series, "_from_mgr")  # from pandas 2.1
_MODE, _FUTURE = _global_config["mode"], _global_config.get("future", {})
_TIMES = (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray)

INDEXERS = {name: type(getattr(pd.Series(dtype=float), name)) for name in ("loc", "iloc", "at", "iat")}

center_of_mass_of = operator.attrgetter("_com")
index_of, columns_of, name_of = map(operator.attrgetter, ("index", "columns", "_name"))


def copies_on_write() -> bool | None:
    """Return whether pandas copies on write, or None if its options are such that nothing should be compiled."""
    setting = _MODE["copy_on_write"] if IS_PANDAS_2 else True
    is_usual = _IS_KNOWN and setting != "warn" and not (_MODE.get("use_inf_as_na") or _FUTURE.get("python_scalars"))
    return setting if is_usual else None


@functools.cache
def gives_self_in_place(method: str) -> bool | None:
    """Return whether a method returns its table under `inplace=True`, or None if pandas warns of that option."""
    sample = pd.Series([1.0])
    arguments: dict[str, list[Any]]
    arguments = {"where": [sample > 0], "mask": [sample > 0], "replace": [1, 2], "clip": [0], "fillna": [0]}
    try:
        with raising_warnings():
            return getattr(sample, method)(*arguments.get(method, []), inplace=True) is not None
    except Warning:
        return None


def is_plain(table: Any) -> bool:
    """Return whether a Series or a frame has no attrs or flags, which its results would inherit."""
    is_bare = not table._attrs and table._flags._allows_duplicate_labels
    if IS_PANDAS_2 and is_bare:  # it hands out the same Series for a column again, with whatever was set on that
        cached = table._item_cache.copy().items()  # to which another thread may add
        return not any(is_same_name(column._name, key) is False or column._attrs for key, column in cached)
    return is_bare


def lends_columns(frame: Any) -> bool:
    """Return whether someone holds a Series that a frame of pandas 2 would hand out again, until it is copied."""
    return any(sys.getrefcount(frame._item_cache.get(key)) > 2 for key in list(frame._item_cache))


def has_frequency(index: Any) -> bool:
    return getattr(index, "freq", None) is not None


def _array(values: Any) -> np.ndarray | None:
    if type(values) is np.ndarray:
        return values if values.dtype.char in "?bBhHiIlLqQfdFD" else None
    return values._ndarray if type(values) in _TIMES and type(values.dtype) is type(values._ndarray.dtype) else None


def values_of(series: Any) -> np.ndarray | None:
    return _array(series._values)


def items_of(index: Any) -> np.ndarray | None:
    return None if type(index) is pd.MultiIndex else _array(index._values)


def _position(frame: Any, key: Any) -> int | None:
    """Return the position of the one column with a plain key, or -1 if there could be one and is none."""
    columns = frame.columns
    if type(columns) not in (pd.Index, pd.RangeIndex) or not columns.is_unique:
        return None
    try:
        return columns.get_loc(key)
    except KeyError:
        return -1


def has_column(frame: Any, key: Any) -> bool | None:
    return None if (position := _position(frame, key)) is None else position >= 0


def column_of(frame: Any, key: Any) -> np.ndarray | None:
    position = _position(frame, key)
    return None if position is None or position < 0 else _array(frame._get_column_array(position))


def block_of(frame: Any) -> np.ndarray | None:
    """Return a frame's values with a column in each row, if they are one array of numbers."""
    blocks = frame._mgr.blocks
    if len(blocks) != 1 or type(values := blocks[0].values) is not np.ndarray:
        return None
    return _array(values) if blocks[0].mgr_locs.indexer == slice(0, len(values), 1) else None


def has_own_attribute(table: Any, name: str) -> bool:
    return name in vars(table)


def may_hold_name(index: Any, name: str) -> bool:
    return bool(index._can_hold_identifiers_and_holds_name(name))


def is_unshared(table: Any, key: Any) -> bool:
    """Return whether a write to a Series, or to a frame's column, would be made in place under copy-on-write."""
    return table._mgr._has_no_reference(0 if table.ndim == 1 else table.columns.get_loc(key))


def writes_back(series: Any) -> bool:
    """Return whether a Series of pandas 2 is a frame's column, to which each write is passed on."""
    return getattr(series, "_cacher", None) is not None


def are_one_block(frame: Any, keys: tuple[Any, ...]) -> bool:
    return len({frame._mgr.blknos[frame.columns.get_loc(key)] for key in keys}) == 1


def even_steps(positions: list[int]) -> slice | None:
    """Return the slice for some positions in a block, if there is one. pandas then takes them with no copy."""
    step = positions[1] - positions[0] if len(positions) > 1 else 1
    stop = positions[-1] + step
    is_even = positions == [*range(positions[0], stop, step)]
    return slice(positions[0], None if stop < 0 else stop, step) if is_even else None


def shared_block(frame: Any, keys: tuple[Any, ...]) -> np.ndarray | None:
    """Return the memory that a subset of a frame's columns shares with it, with a column in each row."""
    manager, positions = frame._mgr, [_position(frame, key) for key in keys]
    if any(at is None or at < 0 for at in positions) or len({manager.blknos[at] for at in positions}) > 1:
        return None
    values, rows = manager.blocks[manager.blknos[positions[0]]].values, even_steps(manager.blklocs[positions].tolist())
    return _array(values[rows]) if rows and type(values) is np.ndarray else None


def are_equal(a: Any, b: Any) -> bool:
    return a is b or a.equals(b)


def are_identical(a: Any, b: Any) -> bool:
    return a is b or (a.identical(b) and a.dtype == b.dtype)


def counts_from_zero(index: Any) -> bool:
    return type(index) is pd.RangeIndex and index.start == 0 and index.step == 1


def is_unique(index: Any) -> bool:
    return index.is_unique


def is_same_name(a: Any, b: Any) -> bool | None:
    are_plain = type(a) in (str, int, type(None)) and type(b) in (str, int, type(None))
    return a == b if are_plain else True if a is b and type(a) is tuple else None


def plain_name(name: Any) -> Any:
    return name if type(name) in (str, int, type(None)) else ...


class Keys:
    """A short index of distinct strings or ints, as a constant. Equal ones are one object."""

    def __init__(self, index: Any) -> None:
        self._index, self.items = index.view(), tuple(index.tolist())
        self._form = type(index), index.dtype, index.name, self.items, tuple(map(type, self.items))

    def __eq__(self, other: object) -> bool:
        return type(other) is Keys and self._form == other._form

    def __hash__(self) -> int:
        return hash(self._form)

    def __repr__(self) -> str:
        return str(list(self.items))

    @property
    def kind(self) -> type:
        return type(self._index)

    def index(self) -> Any:
        return self._index.view()

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def plus(self, key: Any) -> Keys:
        return self if key in self.items else _shared(Keys(self._index.insert(len(self.items), key)))

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def only(self, keys: tuple[Any, ...]) -> Keys:
        return _shared(Keys(self._index.take([self.items.index(key) for key in keys])))


@functools.lru_cache(maxsize=1024)
def _shared(keys: Keys) -> Keys:
    return keys


def keys_of(index: Any) -> Keys | None:
    if type(index) not in (pd.Index, pd.RangeIndex) or len(index) > 4096 or not index.is_unique:
        return None
    keys = Keys(index)
    return _shared(keys) if {*map(type, keys.items), type(index.name)} <= {str, int, type(None)} else None


@functools.lru_cache(maxsize=1024)
def keys_for(items: tuple[Any, ...] | range, of_dict: bool = False) -> Keys | None:
    """Return the columns that a frame gets from the keys of a dict, or from its constructor's `columns`."""
    columns = items if type(items) is range else list(items)
    return keys_of((pd.DataFrame({key: [] for key in items}) if of_dict else pd.DataFrame(columns=columns)).columns)


# Results. An index that `is_fresh` is a new object for the same labels, so that naming it renames no other.


def series(values: np.ndarray, index: Any, name: Any, is_fresh: bool = False, copies: bool = False) -> Any:
    array = _stored(values.copy() if copies else values)
    manager = SingleBlockManager.from_array(array, index.view() if is_fresh else index)
    result = pd.Series._from_mgr(manager, manager.axes)
    object.__setattr__(result, "_name", name)
    return result


class Numbers:
    """An array whose items come as Python's numbers, as those of a Series do in a loop."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> Any:
        return self._values.item(position)


def _share(block: Any, column: Any) -> None:
    if block.refs is not column._references:
        block.refs = column._references
        block.refs.add_reference(block)


def borrowing(lender: Any, keys: tuple[Any, ...] | None, make: Any, *args: Any) -> Any:
    """Return a new table that counts as sharing with another, so that a write to that one copies first."""
    result = make(*args)
    if keys is None:
        _share(result._mgr.blocks[0], lender)
    for key in keys or ():
        if key in lender.columns:  # and otherwise its store still waits
            number = 0 if result.ndim == 1 else result._mgr.blknos[_position(result, key)]
            _share(result._mgr.blocks[number], lender[key])
    return result


def former_column(values: np.ndarray, frame: Any, key: Any) -> Any:
    (result := series(values, frame.index, key))._set_as_cached(key, frame)
    return result


def with_cached_columns(columns: tuple[tuple[Any, Any], ...], make: Any, *args: Any) -> Any:
    result = make(*args)
    for key, column in columns:
        column._set_as_cached(key, result)
    return result


def _stored(values: Any) -> Any:
    return pd.array(values, copy=False) if type(values) is np.ndarray and values.dtype.kind in "mM" else values


def frame_of_block(values: np.ndarray, columns: Any, index: Any, is_fresh: bool) -> Any:
    return pd.DataFrame(values, index.view() if is_fresh else index, columns, copy=False)


def frame(parts: tuple[Any, ...], columns: Any, index: Any, is_fresh: bool) -> Any:
    """Return a frame of arrays that become its own, and of Series with which it shares until one is written."""
    arrays = [part._values if type(part) is pd.Series else _stored(part) for part in parts]
    references = [part._references if type(part) is pd.Series else None for part in parts]
    axes = [columns, index.view() if is_fresh else index]
    manager = create_block_manager_from_column_arrays(arrays, axes, False, references)
    return pd.DataFrame._from_mgr(manager, manager.axes)


def frame_of_one_block(parts: tuple[Any, ...], columns: Any, index: Any, is_fresh: bool) -> Any:
    """Return a frame of Series that are columns of one block. It shares that block if they are evenly spaced in it."""
    first, references = parts[0]._values, parts[0]._references
    if type(first) is not np.ndarray or len(parts) == 1:
        return frame(parts, columns, index, is_fresh)
    steps = set(np.diff([part._values.__array_interface__["data"][0] for part in parts]).tolist())
    if len(steps) > 1 or any(part._references is not references for part in parts):
        return frame_of_block(np.stack([part._values for part in parts]).T, columns, index, is_fresh)
    values = as_strided(first, (len(first), len(parts)), (*first.strides, *steps))
    result = frame_of_block(values, columns, index, is_fresh)
    _share(result._mgr.blocks[0], parts[0])
    return result


def taken(index: Any, mask: np.ndarray) -> Any:
    """Return the labels that `loc` and `iloc` give for a mask."""
    return index.view() if copies_on_write() and mask.all() else index.take(np.flatnonzero(mask))


def taken_of_frame(index: Any, mask: np.ndarray) -> Any:
    """Return the labels that a frame's brackets give for a mask."""
    return index.view() if mask.all() else index.take(np.flatnonzero(mask))


def picked(part: Any, copies: bool, *key: Any) -> Any:
    """Return some items of a column, by a mask or by the bounds of a slice."""
    values = part._values if type(part) is pd.Series else part
    items = values[key[0] if len(key) == 1 else slice(*key)]
    return items.copy() if copies else items


def replace_values(real: Any, key: Any, value: Any) -> None:
    real._mgr = series(value, real.index, None)._mgr


def assign_column(real: Any, key: Any, value: Any) -> None:
    if copies_on_write():
        real[key] = series(value, real.index, None)
    else:  # pandas would copy, and the column may already have been given out
        real._set_item_mgr(key, _stored(value))
