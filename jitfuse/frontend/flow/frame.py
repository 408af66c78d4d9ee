"""A routine that is being traced. Its variables are cells, so that a path's state can be saved and put back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import field
from types import CellType
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Source
from jitfuse.codegen.records import structure
from jitfuse.frontend.flow.state import assign
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.inspection.frames import Scope
from jitfuse.frontend.syntax.routine import Routine
from jitfuse.frontend.syntax.snippets import Snippet


@structure
class Frame:
    routine: Routine
    cells: dict[str, CellType]
    scope: Scope
    caller: Frame | None
    # The number, in the caller's snippet, of the expression whose value it gives. None if other code lies between.
    call: int | None
    held: tuple[Any, ...] = ()  # what that other code may hold
    result: CellType = field(default_factory=CellType)
    statement: ast.stmt | None = None  # that is running, or else that ran last
    snippet: Snippet | None = None
    kept: dict[int, Any] = field(default_factory=dict)  # what the snippet has evaluated, by number
    effects: int = 0  # the count of writes, draws and stores when the snippet began, or last kept a value
    is_leaving: bool = False  # whether something is under way that Python could not take over, such as a handler
    consume: Callable[[Any], Any] | None = None  # for a generator: traces what its consumer does with an item
    generators: list[Frame] = field(default_factory=list)  # that wait at a `yield` while it has their item
    anchors: dict[ast.stmt, Any] = field(default_factory=dict)  # by loop: see `anchors.py`
    region: object = None  # of the plan, that was open when it began

    def __getitem__(self, name: str) -> Any:
        return contents(self.cells[name])

    def __setitem__(self, name: str, value: Any) -> None:
        assign(self.cells[name], value)

    def assign(self, name: str, value: Any) -> None:
        """Bind a variable or a global, as a snippet would."""
        (self if name in self.cells else self.scope)[name] = value

    def keep_only(self, live: frozenset[str]) -> None:
        for name in self.routine.own - live:
            assign(self.cells[name], MISSING)

    def stack(self) -> Iterator[Frame]:
        """Yield it and its callers, innermost first."""
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller

    @property
    def source(self) -> Source | None:
        return Source(self.routine.definition.code.co_filename, self.statement.lineno) if self.statement else None

    @property
    def is_resumable(self) -> bool:
        """Whether Python could go on from here, with frames that are made afresh."""
        return all(frame.call is not None and not frame.is_leaving for frame in self.stack())

    def roots(self) -> Iterator[Any]:
        for frame in self.stack():
            yield from (*frame.cells.values(), frame.result, *frame.kept.values(), *frame.held)
