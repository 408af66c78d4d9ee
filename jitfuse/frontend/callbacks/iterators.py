"""The iterator of a loop whose items a plan gets from Python, one callback at a time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Underway:
    """If the plan exits, Python's own loop goes on with it from where it is."""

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
