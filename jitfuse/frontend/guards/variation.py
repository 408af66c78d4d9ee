"""Which numbers and sizes have varied between the calls of one function, and so should not be compiled in."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from jitfuse.base import limits
from jitfuse.base.options import Options

_VALUES_OF_AN_OPTION = 3
_SIZES_OF_THEIR_OWN, _SIZES_OF_A_SWEEP = 4, 8


class Variation:
    """The values that have been seen at each place from which guards read, by the name of the place."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._first_values: dict[str, Any] = {}
        self._varying: set[str] = set()
        self._seen: dict[str, set[Any]] = defaultdict(set)
        self._sizes: dict[str, set[int]] = defaultdict(set)
        self._changing: set[str] = set()
        self.packed_tuples: set[str] = set()  # the places whose tuples have gone to NumPy as arrays
        self.may_format = False  # whether traced code has had a `%`, which needs a real tuple
        self.is_hurried = False  # whether a size becomes a symbol at its second value, since further traces are dear

    def varies(self, name: str, number: float | bytes) -> bool:
        """Return whether the number that is read from this place has ever been another."""
        if self._first_values.setdefault(name, repr(number)) != repr(number):
            self._varying.add(name)
        return name in self._varying

    def expect_to_vary(self, name: str) -> None:
        self._varying.add(name)

    def keeps_changing(self, name: str, size: int) -> bool:
        """Return whether a size had better be a symbol. Sizes that lie far apart share no plan, and so wait longer."""
        seen = self._sizes[name]
        if name not in self._changing and size not in seen and self._options.enabled("symbolic_sizes"):
            is_near = any(other < 2 * size and size < 2 * other for other in seen)
            if len(seen) >= (1 if self.is_hurried else _SIZES_OF_THEIR_OWN if is_near else _SIZES_OF_A_SWEEP):
                self._changing.add(name)
            seen.add(size)
        return name in self._changing

    def keeps_striding(self, name: str, spacing: tuple[int, int]) -> bool:
        """Return whether a stride had better be a symbol. One plan serves all its values, however far apart."""
        if name not in self._changing and self._options.enabled("symbolic_sizes"):
            self._seen[name].add(spacing)
            if len(self._seen[name]) > (1 if self.is_hurried else _SIZES_OF_THEIR_OWN):
                self._changing.add(name)
        return name in self._changing

    def _is_among_first(self, name: str, value: Any, count: int) -> bool:
        seen = self._seen[name]
        if len(seen) < count:
            seen.add(value)
        return value in seen

    def may_pin(self, name: str, value: Any) -> bool:
        """Return whether one more plan for one more value is likely to be used again."""
        return self._is_among_first(name, value, limits.PINNED_VALUES) or self._options.strict

    def is_option(self, name: str, value: Any) -> bool:
        """Return whether a place has had so few values that it holds an option, and not data."""
        return self._is_among_first(name, repr(value), _VALUES_OF_AN_OPTION)
