"""The places where a plan hands over to Python. Each describes the frames there, and the stores that wait."""

from __future__ import annotations

import ast
import functools
import operator
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.effects.results import Guarded, Store, real_globals
from jitfuse.frontend.flow.anchors import Anchor, anchors_in, open_anchors
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.resume import Continuation, Jump, Point, Resumption
from jitfuse.frontend.flow.state import assign
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.cells import contents
from jitfuse.frontend.membrane import generators, objects, shadows
from jitfuse.frontend.stand_ins import holders
from jitfuse.frontend.stand_ins.facades import Facade, is_stand_in_method
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.trace import Trace
from jitfuse.ir.node import Node
from jitfuse.ops.core.array import Recipe

_CLOSURE = operator.attrgetter("__closure__")


def _function(code: types.CodeType, names: dict[str, Any], defaults: Any, keywords: Any, cells: Any) -> Any:
    function = types.FunctionType(code, names, None, defaults, cells)
    function.__kwdefaults__ = keywords
    return function


def _cells(frame: Frame, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells with which Python goes on, given other values for some variables."""
    others = {anchor.variable: anchor for anchor in anchors_in(frame)} | dict(variables)
    return frame.cells | {name: Recipe(types.CellType, (value,)) for name, value in others.items()}


class FrameObjects:
    """Resolves, for a `Description`, the objects that only running code holds."""

    def __init__(self, trace: Trace, values: Values, real_cells: Mapping[int, tuple[int, int]]) -> None:
        self._membrane, self._values, self._real_cells = trace.membrane, values, real_cells
        self._resolve = trace.journal.resolver(trace.recorder())
        self._recipes: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}  # by the ids of what they were resolved to
        self._assigned = 0  # how many of the cells
        self.has_met_an_array = False
        self.cells: list[types.CellType] = []  # which are made empty, since they may hold what holds them

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._recipes:
            found = self._recipe(value) or self._values.counted(value)
            self._recipes[id(value)] = value, (found := self._resolve(value) if found is None else found)
            self._originals[id(found)] = value
            self.has_met_an_array |= type(value) is Tracer and value.__class__ is np.ndarray
        return self._recipes[id(value)][1]

    def has_met(self, value: Any) -> bool:
        return id(value) in self._recipes

    def original(self, resolved: Any) -> Any:
        return self._originals.get(id(resolved), resolved)

    def _cell(self, cell: types.CellType) -> Recipe:
        if id(cell) not in self._membrane.cell_places:
            self.cells.append(cell)
        if not (place := self._membrane.cell_places.get(id(cell)) or self._real_cells.get(id(cell))):
            return Recipe(types.CellType, ())
        slot, position = place
        if slot is None:
            raise Unsupported("a closure that a later call could not find again")
        return Recipe(operator.getitem, (Recipe(_CLOSURE, (Guarded(slot, None),)), position))

    def _recipe(self, value: Any) -> Recipe | None:
        kind = type(value)
        if kind is Anchor:
            return value.recipe()
        if kind is types.CellType:
            return self._cell(value)
        if kind is types.FunctionType and type(value.__globals__) is frames.Scope and not vars(value):
            parts = real_globals(value.__globals__), value.__defaults__, value.__kwdefaults__, value.__closure__
            return Recipe(functools.partial(_function, value.__code__), parts)
        if kind is types.MethodType and not is_stand_in_method(value):
            return Recipe(types.MethodType, (value.__func__, value.__self__))
        if kind is types.MethodType or kind in holders.BOUND_BY_C:
            is_global = isinstance(value.__self__, types.ModuleType | None) and type(value.__self__) not in PROXIES
            return Recipe(lambda: value, ()) if is_global else Recipe(getattr, (value.__self__, value.__name__))
        if kind in PROXIES and isinstance(handler := handler_of(value), generators.DrawMethod):
            return Recipe(getattr, (handler.generator.proxy, handler.real.__name__))
        if kind in PROXIES and isinstance(handler := handler_of(value), objects.Super):
            return Recipe(super, (handler.real.__thisclass__, handler.instance))
        if kind is shadows.QuietErrors:
            return Recipe(functools.partial(np.errstate, **value.settings), ())
        if kind is slice:
            return Recipe(slice, (value.start, value.stop, value.step))
        if kind is set:
            return Recipe(set, (list(value),))
        if issubclass(kind, Facade) and hasattr(value, "_name"):
            return Recipe(operator.methodcaller(value._name), (value._owner,))
        return None

    def assignments(self) -> Iterator[Store]:
        """Yield the stores that fill the cells which have been met since the last time."""
        while self._assigned < len(self.cells):  # which grow as their contents are described
            cell, self._assigned = self.cells[self._assigned], self._assigned + 1
            if (value := contents(cell)) is not MISSING:
                yield Store(assign, cell, (), value)


class Exits:
    def __init__(self, trace: Trace, values: Values) -> None:
        self._trace, self._values = trace, values
        # The outermost frame's variables that are cells of a real closure, with its slot and their positions.
        self.real_cells: dict[str, tuple[int, int]] = {}
        self.at_arms: set[Reason] = set()  # of the exits at arms that do not compile, other than those that raise
        self.has_handlers = False  # around some loop
        self.sets_a_flag = False  # before some loop, as `self.running = True` does

    def frame_objects(self, frame: Frame) -> FrameObjects:
        *_, root = frame.stack()
        return FrameObjects(self._trace, self._values, {id(root.cells[n]): at for n, at in self.real_cells.items()})

    def continuation(
        self,
        frame: Frame,
        reason: Reason | None,
        is_done: bool = False,
        given: Mapping[ast.expr, Any] | None = None,
        jump: Jump | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> Recipe:
        """Return what goes on in Python at the frame's statement, or after it if that `is_done`.

        The other arguments are for the innermost frame: more expressions that have been evaluated, a jump that comes
        after the statement, and other values for some variables.
        """
        points, states = [], []
        call: int | None = None
        for each in frame.stack():
            assert each.statement
            nodes = each.snippet.nodes if each.snippet else []
            kept, names = {nodes[number]: x for number, x in each.kept.items()} | dict(given or {}), sorted(each.cells)
            cells = _cells(each, variables or {})
            waits_for = None if call is None else nodes[call]
            points.append(
                Point(each.routine, each.statement, is_done, names, list(kept), waits_for, jump and jump.kind)
            )
            values = (*kept.values(), *([jump.value] if jump else []))
            states.append((tuple(cells[name] for name in names), values, real_globals(each.scope)))
            call, is_done, given, jump, variables = each.call, False, None, None, None
        continuation = Continuation(points, self._trace.history.loops, reason, self._trace.on_exit)
        return Recipe(functools.partial(functools.partial, continuation), (tuple(states), tuple(open_anchors(frame))))

    def rest_of_generator(self, frame: Frame, statement: ast.Expr) -> Recipe:
        """Return what makes a generator that starts at this `yield` of a frame."""
        names, yielded = sorted(frame.cells), [value] if (value := statement.value.value) else []  # type: ignore[attr-defined]
        rest = Resumption(Point(frame.routine, statement, False, names, yielded, None), self._trace.history.loops)
        state = tuple(map(_cells(frame, {}).get, names)), (None,), real_globals(frame.scope)
        return Recipe(rest.bound, (state, None, None))

    def add(self, frame: Frame, condition: Node, reason: Reason | None, is_done: bool = False) -> None:
        """Exit where a condition holds. Python goes on at the frame's statement, or after it if that `is_done`.

        With no reason, it is a poll.
        """
        resolve, going_on = self.frame_objects(frame), self.continuation(frame, reason, is_done)
        self._trace.journal.add_exit(condition, reason, resolve, going_on, resolve.assignments())

    def add_poll(self, frame: Frame, condition: Node, has_handler: bool) -> None:
        self.has_handlers |= has_handler
        if frame.is_resumable:
            self.add(frame, condition, None)
        else:
            self._trace.journal.add_exit(condition, None, FrameObjects(self._trace, self._values, {}))
