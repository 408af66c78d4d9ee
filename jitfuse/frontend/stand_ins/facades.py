"""Stand-ins for the small objects that belong to another: its bound methods, flags, views and iterators."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from jitfuse.frontend.inspection import frames
from jitfuse.frontend.phase import EAGER
from jitfuse.frontend.stand_ins.owner import Owner


class Facade:
    """Stands for what `_of` makes from the real object behind `_owner`. Subclasses claim its class."""

    __slots__ = ()
    _owner: Any

    def _of(self, real: Any) -> Any:
        raise NotImplementedError


class Cursor(Facade):
    """An iterator over a stand-in. Once the real iterator has been made, the two share one position."""

    __slots__ = ("_count", "_items", "_kind", "_make", "_owner", "_real", "_trace")

    def __init__(
        self, trace: Owner, owner: Any, items: Iterator[Any], kind: type, make: Callable[[Any], Iterator[Any]]
    ) -> None:
        """Wrap the items. `make` gives the real iterator, of this `kind`, for the owner's real object."""
        self._trace, self._owner, self._items, self._kind, self._make = trace, owner, items, kind, make
        self._count, self._real = 0, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> Any:
        self._count += 1
        item = next(self._items)
        return self._trace.released(item, sys._getframe(1)) if self._trace.phase is EAGER else item

    def _of(self, real: Any) -> Iterator[Any]:
        if not self._real:
            self._items, self._real = self._make(real), True
            collections.deque(itertools.islice(self._items, self._count), 0)
        return self._items


def for_a_loop(trace: Owner, iterator: Any) -> Iterator[Any]:
    """Return what traced code gets for the stand-in of an iterator.

    A `for` statement holds its iterator where nothing can replace it. So it gets one that changes over by itself to the
    real iterator, once the membrane is suspended.
    """
    if trace.flow or trace.finished or not frames.starts_a_loop():
        return iterator

    def parts() -> Iterator[Iterator[Any]]:
        # No frame of ours may lie between the loop and the stand-in, which looks at its caller.
        yield map(next, itertools.takewhile(lambda _: not trace.is_suspended, itertools.repeat(iterator)))
        if trace.is_suspended:
            yield trace.outbound.unwrap(iterator)

    return itertools.chain.from_iterable(parts())


def name_methods(cls: type) -> None:
    """Give the methods that a factory has made for a stand-in's class the names under which they are found."""
    for name, function in vars(cls).items():
        if type(function) is types.FunctionType:
            function.__name__ = name


def method_maker(call: Callable[..., Any]) -> Callable[[str], Callable[..., Any]]:
    """Return what makes the function of a stand-in's bound method, which runs `call(name, self, args, kwargs)`."""

    @functools.cache
    def named(name: str) -> Callable[..., Any]:
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return call(name, self, args, kwargs)

        method.__name__ = name
        return method

    return named


def is_stand_in_method(method: types.MethodType) -> bool:
    """Return whether it stands for the method of the same name that its owner's real object has."""
    function = method.__func__
    return type(function) is types.FunctionType and function.__globals__.get("__package__") == __package__
