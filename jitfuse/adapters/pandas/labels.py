"""The labels of rows and columns. They are looked into only to tell that two are equal and need no aligning."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jitfuse.adapters.pandas import items, real, times
from jitfuse.adapters.pandas.definitions import are_same_masks, read_only
from jitfuse.wrappers import (
    Unsupported,
    Wrapper,
    ask,
    call,
    constant,
    is_a,
    is_given,
    made,
    read,
    read_data,
    register,
    require,
    unless,
)

_ON_VALUES = items.ARITHMETIC | items.RELATIONS
_AS_ARRAYS = frozenset({np.array, np.bincount, np.diff, np.interp, np.isin, np.unique, np.where})


def copies_on_write() -> bool:
    if (setting := ask(real.copies_on_write)) is None:
        raise Unsupported("under these options of pandas")
    return setting


def exposed(values: Any) -> Any:
    """Return the array that pandas hands out for its own values."""
    return read_only(values) if copies_on_write() else values


def _before_a_change() -> None:
    """Have the indexes that come from others made now, before pandas changes the name or frequency of one of those."""
    for table in made(Wrapper):
        if getattr(table, "is_fresh", False):
            table._make_index()
    for index in made(Index):
        index.is_due = True


@register(pd.Index, when=lambda index: type(index).__module__.partition(".")[0] == "pandas")
class Index(Wrapper):
    """Any index that exists. Its subclasses are those that a call makes, until they exist too."""

    @property
    def _type_(self) -> Any:
        kind = _class_of(self.base)
        return pd.Index if kind is pd.RangeIndex and type(self) is Selected else kind

    @property
    def _is_view_(self) -> bool:
        return getattr(self, "is_due", False)

    def _setattr_(self, name: str, value: Any) -> None:
        _before_a_change()
        raise Unsupported

    @property
    def size(self) -> Any:
        return length(self)

    @property
    def shape(self) -> tuple[Any]:
        return (length(self),)

    @property
    def values(self) -> Any:
        return exposed(_items(self))

    def to_numpy(self) -> Any:
        return self.values

    def tolist(self) -> list[Any]:
        return list(keys_of(self).items)

    to_list = tolist

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function in _ON_VALUES or isinstance(function, np.ufunc):
            require(not kwargs)
            return _computed(function, args)
        if function in _AS_ARRAYS and not kwargs and any(isinstance(arg, Index) for arg in args):
            return call(function, *(items.numbers(values_of(x)) if isinstance(x, Index) else x for x in args))
        if function is np.asarray and len(args) == 1 and not kwargs:
            return _items(args[0])
        require(not kwargs and isinstance(index := args[0], Index))
        if function is operator.getitem and is_a(args[1], int) and not is_a(args[1], bool):
            return items.item(values_of(index), args[1])
        if function is len:
            return length(index)
        if function is iter:
            return keys_of(index).items
        if function is operator.contains and type(key := constant(args[1])) in (str, int):
            return key in keys_of(index).items
        raise Unsupported

    def _item_(self, position: Any) -> Any:
        require(counts_from_zero(self))
        return position


class View(Index):
    """A new object for the labels of another."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def _rewrap_(self) -> tuple[Any, ...]:
        return operator.methodcaller("view"), self.base


class Selected(Index):
    """The labels under a mask. The ways to `select` them differ in the class and the frequency that they give."""

    def __init__(self, base: Any, mask: Any, select: Callable[[Any, Any], Any]) -> None:
        self.base, self.mask, self.select = base, mask.copy(), select

    def _rewrap_(self) -> tuple[Any, ...]:
        return self.select, self.base, self.mask


class Sliced(Index):
    def __init__(self, base: Any, key: slice, count: Any) -> None:
        self.base, self.bounds, self.count = base, (key.start, key.stop, key.step), count

    def _rewrap_(self) -> tuple[Any, ...]:
        return _sliced, self.base, *self.bounds


class Counted(Index):
    """The default index."""

    _type_ = pd.RangeIndex

    def __init__(self, count: Any) -> None:
        self.count = count

    def _rewrap_(self) -> tuple[Any, ...]:
        return pd.RangeIndex, self.count


class Fixed(Index):
    """Labels that the plan knows, such as the names of columns."""

    def __init__(self, keys: real.Keys) -> None:
        self.keys = keys

    @property
    def _type_(self) -> Any:
        return self.keys.kind

    def _rewrap_(self) -> tuple[Any, ...]:
        return real.Keys.index, self.keys


class Computed(Index):
    """The result of work on an index. pandas itself makes one of times, by the call `origin`, for its frequency."""

    _is_view_ = True  # of the name that an operand has now

    def __init__(self, data: Any, label: Any, origin: tuple[Any, ...] = ()) -> None:
        self.data, self.label, self.origin = data, label, origin

    @property
    def _type_(self) -> Any:
        return {"M": pd.DatetimeIndex, "m": pd.TimedeltaIndex}.get(self.data.dtype.kind, pd.Index)

    def _rewrap_(self) -> tuple[Any, ...]:
        return self.origin or (_named, self.data, self.label)


def _named(values: np.ndarray, name: Any) -> Any:
    return pd.Index(values, name=name, copy=False)


def values_of(index: Any) -> Any:
    """Return the items of an index of times or of numbers, other than a range."""
    kind, index = resolved(index)
    if kind is Selected or kind is Sliced:
        return values_of(index.base)[index.mask if kind is Selected else slice(*index.bounds)]
    if kind is Computed:
        return index.data
    require(kind is None and _class_of(index) in (pd.Index, pd.DatetimeIndex, pd.TimedeltaIndex))
    values = read_data(real.items_of, index)
    return values if times.is_time(values) else items.numbers(values, "iuf")


def _items(index: Any) -> Any:
    return read_data(real.items_of, index) if is_given(index) else values_of(index)


def name_of(index: Any) -> Any:
    """Return the name of an index that has `values_of`."""
    kind, index = resolved(index)
    return read(real.name_of, index) if kind is None else index.label if kind is Computed else name_of(index.base)


def _computed(function: Any, args: Sequence[Any]) -> Any:
    """Apply an operator, or a ufunc of one operand, to indexes, arrays of numbers and scalars."""
    require(indexes := [arg for arg in args if isinstance(arg, Index)])
    operands = [values_of(arg) if isinstance(arg, Index) else arg for arg in args]
    for arg, values in zip(args, operands):
        if isinstance(arg, Index) or (items.is_array(arg) and arg.ndim == 1):
            unless(arg is not indexes[0] and values.shape[0] != length(indexes[0]), "the lengths differ")
        else:
            require(items.is_scalar(arg) or type(arg) in (str, times.Moment) or (times.is_time(arg) and not arg.ndim))
    if isinstance(function, np.ufunc):
        require(len(args) == function.nin == function.nout == 1)
        require((values := function(items.numbers(operands[0]))).dtype.char in "ilqfd")
    else:
        values = items.operate(function, *operands)
    if function in items.RELATIONS:
        return values
    name = common_name(name_of(indexes[0]), name_of(indexes[-1]))
    return Computed(values, name, (function, *args) if times.is_time(values) else ())


def _sliced(index: Any, *bounds: Any) -> Any:
    return index[slice(*bounds)]


def _class_of(index: Any) -> Any:
    return ask(type, index) if is_given(index) else index._type_


def resolved(index: Any) -> tuple[type | None, Any]:
    """Return the class of a made index, or None for a given one, and that index, looking through any views."""
    while not is_given(index) and type(index) is View:
        index = index.base
    return None if is_given(index) else type(index), index


def length(index: Any) -> Any:
    kind, index = resolved(index)
    if kind is Selected:
        return call(int, np.count_nonzero(index.mask))
    if kind is Computed:
        return index.data.shape[0]
    return read_data(len, index) if kind is None else len(index.keys.items) if kind is Fixed else index.count


def keys_of(index: Any) -> real.Keys:
    kind, index = resolved(index)
    if keys := ask(real.keys_of, index) if kind is None else index.keys if kind is Fixed else None:
        return keys
    raise Unsupported("with such labels")


def counts_from_zero(index: Any) -> bool:
    kind, index = resolved(index)
    return ask(real.counts_from_zero, index) if kind is None else kind is Counted


def is_unique(index: Any) -> bool:
    kind, index = resolved(index)
    if kind is Selected or kind is Sliced:
        return is_unique(index.base)
    return ask(real.is_unique, index) if kind is None else kind in (Counted, Fixed)


def may_have_frequency(index: Any) -> bool:
    kind, index = resolved(index)
    if kind is None:
        return ask(real.has_frequency, index)
    return index._type_ in (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)


def _are_same_bounds(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return all(x is y or (x is not None and y is not None and (x == y) is True) for x, y in zip(a, b))


def are_equal(a: Any, b: Any, in_all: bool = False) -> bool:
    """Return whether two indexes are sure to be equal, and if asked, to have the same name, class and dtype too."""
    (first, a), (second, b) = resolved(a), resolved(b)
    kinds = {first, second}
    if a is b or kinds == {None}:
        return a is b or ask(real.are_identical if in_all else real.are_equal, a, b)
    if kinds == {Selected}:
        return (
            (a.select is b.select or not in_all)
            and are_equal(a.base, b.base, in_all)
            and are_same_masks(a.mask, b.mask)
        )
    if kinds == {Sliced}:
        return are_equal(a.base, b.base, in_all) and _are_same_bounds(a.bounds, b.bounds)
    if kinds in ({Fixed}, {Fixed, None}):
        return keys_of(a) == keys_of(b) if in_all else keys_of(a).items == keys_of(b).items
    if in_all and kinds != {Counted}:
        return False
    return counts_from_zero(a) and counts_from_zero(b) and _are_same_bounds([length(a)], [length(b)])


def require_equal(a: Any, b: Any, in_all: bool = False) -> None:
    if not are_equal(a, b, in_all):
        if may_have_frequency(a) or may_have_frequency(b):  # which a join may take away
            _before_a_change()
        raise Unsupported("with labels that may have to be aligned")


def is_selection(index: Any, base: Any, mask: Any) -> bool:
    """Return whether an index is what a mask selects of another."""
    kind, index = resolved(index)
    return kind is Selected and are_equal(index.base, base) and are_same_masks(index.mask, mask)


def common_name(a: Any, b: Any) -> Any:
    """Return the name of the result of two Series. A name is a constant, or a given wrapper."""
    if a is None or b is None or a is b:
        return a if a is b else None
    are_constants = not isinstance(a, Wrapper) and not isinstance(b, Wrapper)
    require((is_same := real.is_same_name(a, b) if are_constants else ask(real.is_same_name, a, b)) is not None)
    return a if is_same else None


def plain_name_of(name: Any) -> Any:
    """Return a name as a constant, for which alone the plan then holds."""
    require((name := ask(real.plain_name, name) if isinstance(name, Wrapper) else name) is not ...)
    return name
