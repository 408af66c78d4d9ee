"""The iterators with which Python goes on, when a plan exits in a loop over something other than a sequence."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple


class Underway:
    """An iterator whose items a plan gets from Python, one callback at a time."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._iterator = iter(items)
        self._unused: list[tuple[bool, Any]] = []

    def pull(self, filler: Any) -> tuple[bool, Any]:
        """Return whether there is another item, and that item or else the filler."""
        for item in self:
            return True, item
        return False, filler

    def before(self, pulled: Any) -> Underway:
        """Give back what `pull` has returned, if it has, and return the iterator."""
        self._unused = [pulled] if type(pulled) is tuple else []
        return self

    def __iter__(self) -> Underway:
        return self

    def __next__(self) -> Any:
        if not self._unused:
            return next(self._iterator)
        has_item, item = self._unused.pop()
        if not has_item:
            raise StopIteration
        return item


class Later(NamedTuple):
    """A call, such as one of `enumerate`, that is part of the head of a loop."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]


def _evaluated(part: Any) -> Any:
    return part.function(*map(_evaluated, part.args), **part.options) if type(part) is Later else part


class Anchored(Underway):
    """The iterator that Python would have after some turns of a loop. It is made once all stores have been."""

    def __init__(self, head: Any, turns: int) -> None:
        super().__init__(())
        self._head, self._turns = head, turns

    def start(self) -> None:
        if self._head is not None:
            self._iterator, self._head = iter(_evaluated(self._head)), None
            collections.deque(itertools.islice(self._iterator, self._turns), 0)


class Waiting(Underway):
    """A generator that a plan has run up to a `yield`. It is made anew from there, when it is needed."""

    def __init__(self, rest: Callable[[], Generator[Any, Any, Any]]) -> None:
        super().__init__(self._items())
        self._rest = rest

    def generator(self) -> Generator[Any, Any, Any]:
        next(generator := self._rest())
        return generator

    def _items(self) -> Iterator[Any]:
        yield from self.generator()
