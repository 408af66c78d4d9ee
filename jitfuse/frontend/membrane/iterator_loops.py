"""Python's functions that make or consume an iterator, written as plain loops for tracing to follow.

Python goes on with them if a plan exits. Tracing takes a generator in only while one variable holds it, so none of them
uses its `items` after the loop has begun.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_NOTHING = object()


def _result(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except StopIteration:  # which ends a `map`
        return _NOTHING


def mapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        value = _result(function, item)
        if value is _NOTHING:
            return
        yield value


def mapped_pairs(function: Any, first: Any, second: Any) -> Iterator[Any]:
    for a, b in zip(first, second):
        value = _result(function, a, b)
        if value is _NOTHING:
            return
        yield value


def filtered(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        is_wanted = item if function is None else _result(function, item)
        if is_wanted is _NOTHING:
            return
        if is_wanted:
            yield item


def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def reduced(function: Any, items: Any, result: Any = _NOTHING, /) -> Any:
    for item in items:
        result = item if result is _NOTHING else function(result, item)
    if result is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def first(items: Any, default: Any = _NOTHING, /) -> Any:
    for item in items:
        return item
    if default is _NOTHING:
        raise StopIteration
    return default


def extreme(builtin: Callable[..., Any], items: Any, /, *, key: Any = None, default: Any = _NOTHING) -> Any:
    """Do what `min` or `max` does."""
    best, score, is_greatest = default, _NOTHING, builtin is max
    for item in items:
        own = item if key is None else key(item)
        if score is _NOTHING or (own > score if is_greatest else own < score):
            best, score = item, own
    if best is _NOTHING:
        return builtin(())
    return best


def collected(builtin: Callable[..., Any], items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, such as `sorted`, that takes all the items before it does anything with them."""
    found = []
    for item in items:
        found.append(item)
    return builtin(found, *args, **kwargs)


def as_array(items: Any, dtype: Any, count: Any = -1) -> Any:
    """Do what `np.fromiter` does."""
    found: list[Any] = []
    if count != 0:
        for item in items:
            found.append(item)
            if count > 0 and len(found) == count:
                break
    array = np.array(found, dtype)
    if array.ndim != 1 or len(found) < count:
        return np.fromiter(found, dtype, count)
    return array
