"""Walks nested objects without recursion, since a user's may be cyclic, or deeper than the stack."""

from collections.abc import Callable, Generator
from typing import Any

# A visit yields each part that it wants converted, is sent the part's conversion, and returns its own.
Visit = Generator[Any, Any, Any]


class Walk:
    """Converts each object once. The visit of an object that a cycle may lead back to must `note` its result first."""

    def __init__(self, visit: Callable[[Any, "Walk"], Visit]) -> None:
        self._visit = visit
        self._results: dict[int, tuple[Any, Any]] = {}  # each with its object, which keeps the id taken

    def note(self, value: Any, result: Any) -> Any:
        """Return the object's conversion, which is `result` unless it has one already."""
        return self._results.setdefault(id(value), (result, value))[0]

    def __call__(self, root: Any) -> Any:
        stack, result = [(root, self._visit(root, self))], None
        while stack:
            try:
                part = stack[-1][1].send(result)
            except StopIteration as end:
                result = self.note(stack.pop()[0], end.value)
                continue
            if known := self._results.get(id(part)):
                result = known[0]
            else:
                stack.append((part, self._visit(part, self)))
                result = None
        return result
