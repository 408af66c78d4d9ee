"""The arrays that a rule's functions are called with. They are those of `ops`, but `+=` writes, as it does in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from jitfuse.ops.core.array import Array, define_operators
from jitfuse.ops.core.registry import Member, call


def _converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_converted(item, kind, convert) for item in value)
    return convert(value) if type(value) is kind else value


def _wrapped(value: Any) -> Any:
    return _converted(value, Array, _RuleArray)


def _unwrapped(value: Any) -> Any:
    return _converted(value, _RuleArray, lambda array: array._array)


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _wrapped(function(*_unwrapped(args), **{name: _unwrapped(value) for name, value in kwargs.items()}))


class _RuleArray:
    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        self._array = array

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return _apply(call, ufunc if method == "__call__" else Member(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _apply(call, function, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a rule cannot look at the values of its arrays")

    __bool__ = __float__ = __int__ = __array__

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return map(_wrapped, self._array)

    def __getitem__(self, key: Any) -> Any:
        return _apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _apply(operator.setitem, self, key, value)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._array, name)
        return (lambda *args, **kwargs: _apply(value, *args, **kwargs)) if callable(value) else _wrapped(value)


def _operator(function: Any, reflected: bool) -> Callable[..., Any]:
    return lambda *operands: _apply(call, function, *operands[:: -1 if reflected else 1])


define_operators(_RuleArray, _operator)


def call_with(function: Callable[..., Any], arguments: list[Array]) -> Any:
    return _unwrapped(function(*_wrapped(arguments)))
