"""A clone has cells of its own, which hold wrapped values. They are brought up to date after each effect."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType
from typing import Any

from jitfuse._runtime import MISSING


def contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return MISSING


@dataclass
class _Copy:
    cell: CellType
    original: CellType
    wrap: Callable[[Any, int | None], Any]
    seen: Any = MISSING

    def update(self, slot: int | None) -> None:
        if (value := contents(self.original)) is not self.seen:
            self.seen = value
            if value is MISSING:
                del self.cell.cell_contents
            else:
                self.cell.cell_contents = self.wrap(value, slot)


class Cells:
    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}  # by the id of the copy, since cells compare by their contents

    def copy(self, original: CellType, slot: int | None, wrap: Callable[[Any, int | None], Any]) -> CellType:
        made = _Copy(CellType(), original, wrap)
        self._copies[id(made.cell)] = made
        made.update(slot)
        return made.cell

    def original(self, cell: CellType) -> CellType | None:
        return self._copies[id(cell)].original if id(cell) in self._copies else None

    def refresh(self) -> None:
        for made in list(self._copies.values()):
            made.update(None)

    def release(self) -> None:
        """For a generator or a closure that outlives the call."""
        for made in self._copies.values():
            if made.seen is not MISSING:
                made.cell.cell_contents = made.seen
        self._copies.clear()
