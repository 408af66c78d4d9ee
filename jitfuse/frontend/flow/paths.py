"""The paths that lead out of a statement, and how one of them is followed while the others wait."""

from __future__ import annotations

import ast
import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.flow.lists.planner import Lists, Side
from jitfuse.frontend.flow.lists.stand_in import planned
from jitfuse.frontend.flow.state import Position, State, combine
from jitfuse.frontend.flow.values import Values, is_same
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.regions import Arm


class To(enum.Enum):
    """Where a path leads."""

    NEXT = enum.auto()
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    TRUE = enum.auto()  # of a test
    FALSE = enum.auto()
    AFTER_LOOP = enum.auto()


class Path(NamedTuple):
    condition: Array  # given that the statement is reached
    state: State
    last: ast.stmt | None  # the statement that it ran last


# Of the conditions, exactly one holds. A lone path is None: it is always taken, and its state is the current one.
Paths = dict[Hashable, Path | None]


class Brancher:
    def __init__(
        self,
        values: Values,
        lists: Lists,
        capture: Callable[[], tuple[State, ast.stmt | None]],
        leave: Callable[[Path, str], bool],
    ) -> None:
        """`capture` gives the current state and statement. `leave` makes a path exit the plan, if it can."""
        self._values, self._program, self._capture, self._leave = values, values.program, capture, leave
        self._lists = lists

    def fork(self, cases: dict[Hashable, Node]) -> Paths:
        """Return a path from here for each condition. The program must be active."""
        possible = {key: node for key, node in cases.items() if node.literal is None or node.literal}
        if len(possible) <= 1:
            return dict.fromkeys(possible)
        state, last = self._capture()
        return {key: Path(new(node, scalar=True), state, last) for key, node in possible.items()}

    def captured(self, paths: Paths) -> dict[Hashable, Path]:
        with self._program.active():
            return {
                key: p or Path(new(conditions.known(True), scalar=True), *self._capture()) for key, p in paths.items()
            }

    @staticmethod
    def resumed(paths: Any) -> Paths:
        if len(paths) == 1 and (path := next(iter(paths.values()))):
            path.state.restore()
            return dict.fromkeys(paths)
        return paths

    def _merged(self, a: Path, b: Path) -> Path:
        values = self._values

        def is_private(array: Array) -> bool:
            return a.state.is_only_holder(array) and b.state.is_only_holder(array) and array.storage not in moved

        def leaf(position: Position, x: Any, y: Any) -> Any:
            if x is not y:
                x, y = self._lists.united(Side(x, a.state, first), Side(y, b.state, second))
            if is_same(x, y):
                return x
            if planned(x) or planned(y):
                self._lists.learn_together([x, y])
            return values.select([(first, x), (second, y)], is_private)

        moved = (a.state.references.keys() & b.state.references.keys()) - self._at_one_position(a.state, b.state)
        with self._program.active():
            first, second = values.node(a.condition), values.node(b.condition)
            try:
                combine(a.state, b.state, leaf)
            except Unsupported as error:
                self._lists.learn_from(error)
                for leaving, staying in sorted([(a, b), (b, a)], key=lambda pair: -pair[0].state.size):
                    if self._leave(leaving, str(error)):
                        return staying
                raise
            return Path(new(conditions.any_of([first, second]), scalar=True), self._capture()[0], b.last)

    def _at_one_position(self, a: State, b: State) -> set[Any]:
        """Return the storages that both states have in the same variable or item."""
        found = set()
        for key in a.holders.keys() & b.holders.keys():
            mine, theirs = a.holders[key][1], b.holders[key][1]
            for place in mine.keys() & theirs.keys():
                if mine[place] is not theirs[place]:
                    x, y = (self._values.storages(side[place]) for side in (mine, theirs))
                    found |= x & y
        return found

    def _add(self, paths: Any, key: Hashable, path: Path) -> None:
        paths[key] = self._merged(paths[key], path) if key in paths else path

    def renamed(self, paths: Paths, old: Hashable, new: Hashable) -> Paths:
        """Return the paths with the one that led to `old` leading to `new`, merged with any that already did."""
        if old in paths:
            paths = dict(paths)
            self._add(paths, new, paths.pop(old))  # type: ignore[arg-type]
        return self.resumed(paths)

    def follow(self, paths: Paths, key: Hashable, run: Callable[[], Paths]) -> Paths:
        """Return the paths with those that `run` gives, when it is traced under one of them, in that one's place."""
        if key not in paths or len(paths) == 1:
            return run() if key in paths else paths
        others = dict(paths)
        path = others.pop(key)
        assert path
        path.state.restore()
        with self._program.active():
            condition = self._values.node(path.condition)
        with Arm(self._program) as arm:
            found = self.captured(run())
            with self._program.active():
                arm.close(condition, [array for p in found.values() for array in (p.condition, *p.state.arrays)])
        for target, inner in found.items():
            with self._program.active():
                both = conditions.all_of([condition, self._values.node(inner.condition)])
                inner = inner._replace(condition=new(both, scalar=True))
            self._add(others, target, inner)
        return self.resumed(others)
