"""A clone has cells of its own, which hold wrapped values. They are brought up to date after each effect."""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Callable
from types import CellType, CodeType
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.codegen.records import structure


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


@functools.lru_cache(maxsize=64)
def _declared_nonlocal(text: str) -> frozenset[str]:
    lines = re.findall(r"\bnonlocal\b(.*)", text.replace("\\\n", " ")) if "nonlocal" in text else ()
    return frozenset(name for line in lines for name in re.findall(r"\w+", line))


@functools.lru_cache(maxsize=256)
def _in_file(code: CodeType, file: str) -> frozenset[str] | None:
    return _declared_nonlocal(text) if (text := "".join(linecache.getlines(file))) else None


def may_be_rebound(code: CodeType, name: str) -> bool:
    """Return whether another function may assign this free variable. Only one in the same file could."""
    declared = _in_file(code, code.co_filename)
    return name != "__class__" and (declared is None or name in declared)


@structure
class _Copy:
    cell: CellType
    original: CellType
    wrap: Callable[[Any, int | None], Any]
    variable: tuple[CodeType, str]
    seen: Any = MISSING
    wrapped: Any = MISSING  # what that was wrapped as
    slot: int | None = None  # of the original, if the guards hold that

    def update(self, slot: int | None) -> None:
        if (value := contents(self.original)) is not self.seen:
            self.seen = value
            if value is MISSING:
                del self.cell.cell_contents
            else:
                self.cell.cell_contents = self.wrapped = self.wrap(value, slot)


class Cells:
    def __init__(self) -> None:
        self._copies: dict[int, _Copy] = {}  # by the id of the copy, since cells compare by their contents

    def copy(
        self, original: CellType, slot: int | None, wrap: Callable[[Any, int | None], Any], code: CodeType, name: str
    ) -> CellType:
        made = _Copy(CellType(), original, wrap, (code, name))
        self._copies[id(made.cell)] = made
        made.update(slot)
        return made.cell

    def original(self, cell: CellType) -> CellType | None:
        return self._copies[id(cell)].original if id(cell) in self._copies else None

    def note_slot(self, cell: CellType, slot: int | None) -> None:
        self._copies[id(cell)].slot = slot

    def slot_of_original(self, cell: CellType) -> int | None:
        return self._copies[id(cell)].slot

    def show(self, stored: Callable[[CellType, Any], Any]) -> None:
        """Fill each copy that may be assigned with `stored(original, what it was copied with)`."""
        for made in (made for made in self._copies.values() if made.slot is not None):
            made.cell.cell_contents = value = stored(made.original, made.wrapped)
            if value is MISSING:
                del made.cell.cell_contents

    def has_copied(self, original: CellType) -> bool:
        return any(made.original is original for made in self._copies.values())

    def refresh(self) -> None:
        for made in list(self._copies.values()):
            made.update(None)

    def rewrap(self) -> None:
        """Wrap each value anew, now that the call is eager."""
        for made in list(self._copies.values()):
            if made.seen is not MISSING:
                made.cell.cell_contents = made.wrap(made.seen, None)

    def may_be_rebound(self) -> bool:
        return any(may_be_rebound(*made.variable) for made in self._copies.values())

    def release(self) -> None:
        """Put the real values into the copies, for a generator or a closure that outlives the call."""
        for made in self._copies.values():
            if made.seen is not MISSING:
                made.cell.cell_contents = made.seen
        self._copies.clear()
