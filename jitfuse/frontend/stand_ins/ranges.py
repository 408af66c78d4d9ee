"""What traced code holds in place of a range whose length is symbolic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse.frontend.stand_ins.facades import Facade, name_methods
from jitfuse.frontend.stand_ins.number import pinned
from jitfuse.ops.core.array import Recipe


class Range(Facade):
    """Stands for a range whose ends are sizes. NumPy gets it as a formula, and any other use pins them."""

    __slots__ = ("_owner",)

    def __init__(self, start: Any, stop: Any, step: int) -> None:
        self._owner = start, stop, step

    def _of(self, real: tuple[int, int, int]) -> range:
        return range(*real)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def __getattr__(self, name: str) -> Any:
        getattr(range, name)  # a name that no range has pins nothing
        return getattr(pinned_range(self), name)

    def recipe(self) -> Recipe:
        return Recipe(range, self._owner)


def pinned_range(value: Any) -> Any:
    return range(*map(pinned, value._owner)) if type(value) is Range else value


def _on_pinned_range(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(range, name)(*map(pinned_range, operands))


for _name in ("bool", "contains", "eq", "getitem", "hash", "iter", "len", "ne", "reduce_ex", "repr", "reversed"):
    setattr(Range, f"__{_name}__", _on_pinned_range(f"__{_name}__"))
name_methods(Range)
Range.__name__ = "range"  # as Python's own errors call it
