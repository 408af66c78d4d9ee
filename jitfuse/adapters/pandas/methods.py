"""The methods of Series and frames that treat each column alike."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jitfuse.adapters.pandas import items, labels, loans, real, reductions
from jitfuse.adapters.pandas.table import UNARY, Table, flag, integer
from jitfuse.wrappers import ABSENT, constant, follow, require, unless


class Methods(Table):
    """A table with its public methods."""

    # Methods that keep the labels

    def copy(self, deep: Any = True) -> Self:
        require(flag(deep))
        return self._map(lambda values: values.copy("K") if values.ndim > 1 else values.copy())._refreshed()

    def _changed(self, function: Callable[..., Any], *others: Any, axis: int = 1) -> Self:
        """Return the result of a method. Unlike that of an operator, it has an index of its own under copy-on-write."""
        result = self._map(function, *others, axis=axis)
        return result._refreshed() if labels.copies_on_write() else result

    def astype(self, dtype: Any) -> Self:
        dtypes = set[np.dtype]()

        def convert(values: Any) -> Any:
            result = items.converted(values, dtype)
            dtypes.update((values.dtype, result.dtype))
            return result

        result = self._changed(convert)
        return loans.lend(self, result) if len(dtypes) == 1 else result

    def abs(self) -> Self:
        return self._changed(UNARY[operator.abs])

    def round(self, decimals: Any = 0) -> Self:
        return self._changed(lambda values: items.rounded(values, decimals))

    def isna(self) -> Self:
        return self._alone(items.is_missing)

    def notna(self) -> Self:
        return self._changed(lambda values: ~items.is_missing(values))

    isnull, notnull = isna, notna

    def _is_like(self, other: Any) -> bool:
        return other is None or items.is_scalar(other) or getattr(other, "ndim", None) == self.ndim

    def where(self, cond: Any, other: Any = np.nan) -> Self:
        require(self._is_like(cond) and self._is_like(other) and other is not None)
        return self._changed(items.where, cond, other)

    def mask(self, cond: Any, other: Any = np.nan) -> Self:
        require(self._is_like(cond) and self._is_like(other) and other is not None)
        return self._changed(lambda values, hides, x: items.where(values, ~items.numbers(hides, "b"), x), cond, other)

    def clip(self, lower: Any = None, upper: Any = None) -> Self:
        require(self._is_like(lower) and self._is_like(upper))
        return self._changed(items.clip, lower, upper)

    def fillna(self, value: Any) -> Self:
        require(
            items.is_scalar(value) or (isinstance(value, Table) and (self.ndim == 2 or labels.is_unique(self.rows)))
        )
        require(self.ndim == 1 or items.is_scalar(value) or value.ndim == 1)
        return self._changed(items.fill_missing, value)

    def replace(self, to_replace: Any, value: Any) -> Self:
        old = constant(to_replace)
        require(items.is_scalar(value))
        return self._changed(lambda values: items.replace(values, old if type(old) is tuple else (old,), value))

    def isin(self, values: Any) -> Self:
        require(type(values) in (list, tuple))
        return self._alone(lambda column: items.is_in(column, constant(values)))

    def shift(self, periods: Any = 1, *, fill_value: Any = ABSENT) -> Self:
        fill = () if fill_value is ABSENT else (fill_value,)
        return self._changed(lambda values: items.shift(values, periods, *fill))

    def diff(self, periods: Any = 1) -> Self:
        return self._changed(lambda values: items.difference(values, periods))

    def pct_change(self, periods: Any = 1, fill_method: Any = ABSENT) -> Self:
        require(fill_method is ABSENT or fill_method is None)

        def change(values: Any) -> Any:
            if real.IS_PANDAS_2 and fill_method is ABSENT:
                unless(items.is_missing(values), "pandas fills the gaps first")
            return items.operate(operator.truediv, values, items.shift(values, periods)) - 1

        return self._map(change)

    def head(self, n: Any = 5) -> Self:
        return loans.ended(self._take(slice(None, integer(n))))

    def tail(self, n: Any = 5) -> Self:
        require(n := integer(n))
        return loans.ended(self._take(slice(-n, None)))

    def pipe(self, func: Any, *args: Any) -> Any:
        require(callable(func))
        return follow(_piped, func, self, *args)

    # Reductions

    def count(self, axis: Any = 0) -> Any:
        return self._reduce(reductions.count, axis)

    def sum(self, axis: Any = 0, skipna: Any = True, *, min_count: Any = 0) -> Any:
        return self._reduce(reductions.total, axis, flag(skipna), integer(min_count))

    def prod(self, axis: Any = 0, skipna: Any = True, *, min_count: Any = 0) -> Any:
        return self._reduce(reductions.product, axis, flag(skipna), integer(min_count))

    def var(self, axis: Any = 0, skipna: Any = True, ddof: Any = 1) -> Any:
        return self._reduce(reductions.variance, axis, flag(skipna), integer(ddof))

    def std(self, axis: Any = 0, skipna: Any = True, ddof: Any = 1) -> Any:
        return self._reduce(reductions.deviation, axis, flag(skipna), integer(ddof))


def with_inplace(method: Callable[..., Any]) -> Callable[..., Any]:
    def changed(self: Methods, /, *args: Any, inplace: Any = False, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not flag(inplace):
            return result
        require((gives_self := real.gives_self_in_place(method.__name__)) is not None)
        self._overwrite(result)
        return self if gives_self else None

    signature = inspect.signature(method)
    option = inspect.Parameter("inplace", inspect.Parameter.KEYWORD_ONLY, default=False)
    changed.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    return changed


def _piped(function: Any, *args: Any) -> Any:
    return function(*args)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(self: Methods, *, axis: Any = 0, skipna: Any = True) -> Any:
        return self._reduce(function, axis, flag(skipna))

    return reduce


def _scan(ufunc: np.ufunc) -> Callable[..., Any]:
    def scan(self: Methods, axis: Any = 0, skipna: Any = True) -> Any:
        if self._axis(axis):
            require(self._block() is not None)
            unless(self._is_empty(), "there are no rows")
        return self._changed(lambda values: items.accumulated(values, ufunc, self._axis(axis), flag(skipna)))

    return scan


def _flexible(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[..., Any]:
    def operate(self: Methods, other: Any, *, axis: Any = None) -> Any:
        return self._operate(function, other, is_reflected, self._axis(axis, default=1))

    return operate


_REDUCTIONS = {
    "mean": reductions.mean, "median": reductions.median, "min": reductions.least, "max": reductions.greatest,
    "any": reductions.any_true, "all": reductions.all_true,
}  # fmt: skip
_SCANS = {"cumsum": np.add, "cumprod": np.multiply, "cummax": np.maximum, "cummin": np.minimum}
_SPELLINGS = {"div": operator.truediv, "divide": operator.truediv, "multiply": operator.mul, "subtract": operator.sub}

for _name in ("where", "mask", "clip", "fillna", "replace"):
    setattr(Methods, _name, with_inplace(getattr(Methods, _name)))
for _name, _function in _REDUCTIONS.items():
    setattr(Methods, _name, _reduction(_function))  # type: ignore[arg-type]
for _name, _ufunc in _SCANS.items():
    setattr(Methods, _name, _scan(_ufunc))
for _name, _operator in ({each.__name__: each for each in items.ARITHMETIC | items.RELATIONS} | _SPELLINGS).items():
    setattr(Methods, _name, _flexible(_operator, False))
    setattr(Methods, f"r{_name}", _flexible(_operator, True))
