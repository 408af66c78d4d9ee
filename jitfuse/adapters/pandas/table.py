"""What Series and frames have in common: their rows, indexers, operators and ufuncs."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jitfuse.adapters.pandas import items, labels, numpy_calls, real
from jitfuse.ops.core.array import ARITHMETIC
from jitfuse.wrappers import Unsupported, Wrapper, ask, constant, is_a, made, notes, read, require, unless

_IN_PLACE = {getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__") for name in ARITHMETIC}
_TWINS = "twins"  # the key of a note
_BINARY = items.ARITHMETIC | items.LOGIC | items.RELATIONS
UNARY: dict[Any, Callable[[Any], Any]] = {
    operator.neg: items.negative,
    operator.pos: lambda values: items.numbers(values, "biufc").copy(),
    operator.abs: items.magnitude,
    operator.invert: lambda values: ~items.numbers(values, "biu"),
}
# The ufuncs that pandas takes for its operators.
_OPERATORS: dict[Any, Any] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow,
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor,
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.equal: operator.eq, np.not_equal: operator.ne,
    np.negative: operator.neg, np.positive: operator.pos, np.absolute: operator.abs,
}  # fmt: skip


def flag(value: Any) -> bool:
    require(type(value := constant(value)) is bool)
    return value


def integer(value: Any) -> int:
    require(type(value := constant(value)) is int)
    return value


def is_everything(row: Any) -> bool:
    return type(row) is slice and row.start is row.stop is row.step is None


class Indexer(Wrapper):
    """One of `loc`, `iloc`, `at` and `iat`."""

    def __init__(self, owner: Table, name: str) -> None:
        self.owner, self.name = owner, name

    @property
    def _type_(self) -> Any:
        return real.INDEXERS[self.name]

    def _rewrap_(self) -> tuple[Any, ...]:
        return getattr, self.owner, self.name

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        require(function in (operator.getitem, operator.setitem) and isinstance(args[0], Indexer))
        owner = args[0].owner
        return (owner._get if function is operator.getitem else owner._set)(args[0].name, *args[1:])


class Table(Wrapper):
    """A Series or a frame. `rows` is its index. If that `is_fresh`, the real object gets a view of it."""

    _overhead_ns_ = 25_000
    ndim: Any

    def _unwrap_(self) -> None:
        labels.copies_on_write()
        if not ask(real.is_plain, self):
            raise Unsupported("with attrs or flags")
        self.rows, self.is_fresh = read(real.index_of, self), False

    # What the two classes provide

    def _map(self, function: Callable[..., Any], *others: Any, axis: int = 1, is_strict: bool = False) -> Self:
        """Return the like table of `function(values, *operands)`, which works on one column or on many.

        A Series among the others runs along this axis of a frame. Labels must be equal, and if asked, identical.
        """
        raise NotImplementedError

    def _reduce(self, function: Callable[..., Any], axis: Any, *options: Any) -> Any:
        raise NotImplementedError

    def _take(self, key: Any, indexer: str = "") -> Self:
        """Return the rows that a mask or a slice of positions selects."""
        raise NotImplementedError

    def _get(self, indexer: str, key: Any) -> Any:
        """Index by one of the indexers, or by plain brackets if its name is empty."""
        raise NotImplementedError

    def _set(self, indexer: str, key: Any, value: Any) -> None:
        raise NotImplementedError

    def _become(self, other: Self) -> None:
        """Take the values of a new table with the same labels, as an in-place operator does."""
        raise NotImplementedError

    def _overwrite(self, result: Self) -> None:
        """Write the values of a new table with the same labels over its own, as `inplace=True` does."""
        raise NotImplementedError

    def _exposed(self) -> Any:
        """Return what `.values` gives."""
        raise NotImplementedError

    def _storage(self) -> Any:
        """Return a stand-in that is the same object for as long as a made table has the same arrays."""
        raise NotImplementedError

    def _owner(self) -> tuple[Any, tuple[Any, ...] | None]:
        """Return the table whose memory it shows, which may be itself, and which columns if that is a frame."""
        raise NotImplementedError

    def _memory(self, keys: Any) -> Any:
        """Return the one array that pandas would share for a Series, or for some columns, or else None."""
        raise NotImplementedError

    def _named_after(self, others: Sequence[Any]) -> Any:
        """Return a result of this table, with the name that it has in common with the others."""
        return self

    def _part_of(self, other: Any) -> Any:
        """Return what an in-place operator keeps of its operand."""
        return other

    # Rows

    def _length(self) -> Any:
        return labels.length(self.rows)

    def _is_empty(self) -> Any:
        kind, rows = labels.resolved(self.rows)
        return ~rows.mask.any() if kind is labels.Selected else self._length() == 0

    def _mask(self, key: Any) -> Any:
        """Return the bools of a key that is a mask of the rows, and None for any other key."""
        if isinstance(key, Table) and key.ndim == 1:
            labels.require_equal(self.rows, key.rows)
            return items.numbers(key._values(), "b")
        if not (items.is_array(key) and key.dtype == bool and key.ndim == 1):
            return None
        unless(key.shape[0] != self._length(), "a mask has another length")
        return key

    def _row(self, indexer: str, key: Any) -> Any:
        """Return the mask, the slice or the position that a key for the rows stands for."""
        by_position = indexer in ("iloc", "iat")
        if is_a(key, int | np.integer) and not is_a(key, bool):
            if not by_position:
                require(labels.counts_from_zero(self.rows))
                unless(key < 0, "a label is missing"), unless(key >= self._length(), "a label is missing")  # type: ignore[func-returns-value]
            return key
        require(indexer not in ("at", "iat"))
        if type(key) is slice:
            bounds = [each for each in (key.start, key.stop, key.step) if each is not None]
            require(all(is_a(each, int | np.integer) for each in bounds))
            require(by_position or not bounds or (not indexer and labels.counts_from_zero(self.rows)))
            return key
        require(not (by_position and isinstance(key, Table)) and (mask := self._mask(key)) is not None)
        return mask

    def _rows_at(self, key: Any, taken: Any, indexer: str) -> Any:
        """Return the index of the rows that a mask or a slice has taken."""
        if type(key) is slice:
            return labels.Sliced(self.rows, key, taken.shape[0])
        select = real.taken if indexer else operator.getitem if self.ndim == 1 else real.taken_of_frame
        return labels.Selected(self.rows, key, select)

    def _written(self, values: Any, indexer: str, row: Any, value: Any) -> Callable[[Any], None]:
        """Return what assigns to some rows of a column like `values`, once it is sure that pandas would do the same."""
        dtype, is_mask = items.numbers(values).dtype, items.is_array(row)
        if isinstance(value, Table) and is_everything(row):
            require(value.ndim == 1 and indexer == "loc")
            labels.require_equal(self.rows, value.rows)
            value = items.numbers(value._values())
        elif isinstance(value, Table):
            require(value.ndim == 1 and is_mask and indexer != "iloc" and dtype.kind == "f")
            is_part = labels.is_selection(value.rows, self.rows, row)
            require((is_part and indexer == "loc") or labels.is_unique(self.rows))
            if not is_part:
                labels.require_equal(self.rows, value.rows)
            value = items.numbers(value._values()) if is_part else items.numbers(value._values())[row]
        elif not items.is_scalar(value):
            require(items.is_array(value) and value.ndim == 1 and (is_mask or type(row) is slice))
            unless(value.shape[0] != (row.sum() if is_mask else values[row].shape[0]), "the lengths differ")
        value = items.held(value, dtype)
        return lambda target: operator.setitem(target, row, value)

    # Operators and NumPy's functions

    def _operate(self, function: Callable[[Any, Any], Any], other: Any, is_reflected: bool, axis: int = 1) -> Any:
        def operate(values: Any, operand: Any) -> Any:
            return items.operate(function, *((operand, values) if is_reflected else (values, operand)))

        return self._map(operate, other, axis=axis)._named_after([other])

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tables = [arg for arg in args if isinstance(arg, Table)]
        if kwargs or not tables:
            return numpy_calls.apply(function, args, kwargs, Table)
        first = max(tables, key=lambda table: table.ndim)
        if isinstance(function, np.ufunc):
            require(len(args) == function.nin and len({table.ndim for table in tables}) == 1)
            if function not in _OPERATORS:
                return first._call_ufunc(function, args)
            function = _OPERATORS[function]
        if function in _BINARY:
            return first._operate(function, args[first is args[0]], first is not args[0])
        if function in UNARY:
            return first.abs() if function is operator.abs else first._alone(UNARY[function])
        if function in _IN_PLACE and first is args[0] and _IN_PLACE[function] in _BINARY:
            first._become(first._operate(_IN_PLACE[function], first._part_of(args[1]), False))
            return first
        if function is operator.getitem and isinstance(args[0], Table):
            return args[0]._get("", args[1])
        if function is operator.setitem and isinstance(args[0], Table):
            return args[0]._set("", *args[1:])
        if function is len or function is round or function is copy.copy:
            return first._length() if function is len else first.round(*args[1:]) if function is round else first.copy()
        return numpy_calls.apply(function, args, kwargs, Table)

    def _call_ufunc(self, ufunc: np.ufunc, args: Sequence[Any]) -> Any:
        require(ufunc.nout == 1 and ufunc.signature is None)
        at = next(at for at, arg in enumerate(args) if arg is self)
        others = [*args[:at], *args[at + 1 :]]

        def apply(values: Any, *operands: Any) -> Any:
            given = (*operands[:at], values, *operands[at:])
            require(all(items.is_scalar(each) or items.is_array(each) for each in given))
            require(items.is_array(result := ufunc(*given)))
            return result

        require(self.ndim == 1 or not others or self._has_one_dtype(others))
        return self._map(apply, *others, is_strict=True)._named_after(others) if others else self._alone(apply)

    def _alone(self, function: Callable[[Any], Any]) -> Self:
        """Return the result of an operator or a ufunc of one operand."""
        result = self._map(function)
        return result._refreshed() if self.ndim == 2 and labels.copies_on_write() else result

    # Attributes

    def _with_labels_of(self, other: Table) -> Self:
        """Note that in pandas this new table has the very index of another."""
        if other.is_fresh:
            notes(self)[_TWINS] = notes(other).setdefault(_TWINS, object())
        return self

    def _refreshed(self) -> Self:
        """Give this new table indexes of its own."""
        self.is_fresh = True
        notes(self).pop(_TWINS, None)
        return self

    def _make_index(self) -> None:
        """Make the index that is to be its own, and share it with the tables that have the same in pandas."""
        if self.is_fresh:
            mark, rows = notes(self).get(_TWINS), labels.View(self.rows)
            twins = [each for each in made(Table) if notes(each).get(_TWINS) is mark] if mark else [self]
            for each in [each for each in twins if each.is_fresh and each.rows is rows.base]:
                each.rows, each.is_fresh = rows, False

    @property
    def index(self) -> Any:
        self._make_index()
        return self.rows

    @property
    def values(self) -> Any:
        return self._exposed()

    def to_numpy(self, dtype: Any = None, copy: Any = False) -> Any:
        values = self._exposed()
        return values.astype(values.dtype if dtype is None else constant(dtype), copy=flag(copy))

    loc, iloc, at, iat = (property(functools.partial(Indexer, name=name)) for name in ("loc", "iloc", "at", "iat"))

    def _axis(self, axis: Any, default: int = 0) -> int:
        number = {0: 0, "index": 0, "rows": 0, 1: 1, "columns": 1, None: default}.get(constant(axis))
        require(number is not None and (number < self.ndim or axis is None))
        return number  # type: ignore[return-value]
