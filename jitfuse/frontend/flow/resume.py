"""Goes on in Python from where a plan has left off, with frames that are made afresh from the functions' source."""

from __future__ import annotations

import ast
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from jitfuse.base.errors import Reason, Source
from jitfuse.codegen.properties import cached_property
from jitfuse.codegen.records import structure
from jitfuse.frontend.syntax import heads, lifting, trees
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.frontend.syntax.routine import Routine
from jitfuse.frontend.syntax.snippets import with_cells
from jitfuse.frontend.syntax.trees import statements
from jitfuse.frontend.trace import OnExit

_INNER, _KEPT, _ERROR, _TOOLS = ".inner", ".kept", ".error", ".tools"

FrameState = tuple[Sequence[types.CellType], Sequence[Any]]  # its variables, and the values that it has kept


class LoopHooks(Protocol):
    """Has the loops that can be compiled by themselves."""

    callers: set[Source]  # the lines through which loops have been reached

    def hook(self, routine: Routine, loop: trees.Loop) -> object: ...

    def lift(self, function: Any) -> Any: ...


@structure
class Point:
    """Where one frame is."""

    routine: Routine
    names: dict[str, Any]  # its globals
    statement: ast.stmt
    is_done: bool  # whether the statement has run
    variables: list[str]
    kept: list[ast.expr]  # the parts of the statement that have been evaluated
    waits_for: ast.expr | None  # the part that the next frame gives the value of

    def _substituted(self, node: Any) -> Any:
        if self.waits_for and node is self.waits_for:
            return trees.expression("F()", node, F=_INNER)
        at = next((at for at, kept in enumerate(self.kept) if kept is node), None)
        return trees.mapped(node, self._substituted) if at is None else trees.expression(f"K[{at}]", node, K=_KEPT)


def _raise_unbound(routine: Routine) -> None:
    """Raise `UnboundLocalError` if the error that is being handled is for a variable of the routine's own."""
    error = sys.exception()
    if type(error) is NameError and error.name in routine.own and not getattr(error.__traceback__, "tb_next", None):
        message = f"cannot access local variable {error.name!r} where it is not associated with a value"
        raise UnboundLocalError(message) from None


class _Writer:
    """Writes the statements that are left of a routine."""

    def __init__(self, point: Point, loops: LoopHooks, finishes: bool) -> None:
        self.point, self.routine, self.loops, self.finishes = point, point.routine, loops, finishes
        self.tools: list[object] = []

    def tool(self, value: object, origin: ast.AST) -> ast.expr:
        self.tools.append(value)
        return trees.expression(f"T[{len(self.tools) - 1}]", origin, T=_TOOLS)

    def lifted(self, node: Any, is_under_way: bool = False) -> Any:
        """Return statements with a hook before each loop, and with calls that lead to hooks too."""
        if isinstance(node, list):
            return [each for part in node for each in _listed(self.lifted(part))]
        if isinstance(node, trees.SCOPES):
            return node
        new = trees.mapped(node, self.lifted)
        if isinstance(node, ast.Call) and not heads.is_iterator(node) and self._leads_to_a_loop(node):
            return trees.changed(
                new, func=trees.expression("L(F)", node, L=self.tool(self.loops.lift, node), F=new.func)
            )
        if not isinstance(node, trees.Loop) or node not in self.routine.locations:
            return new
        turns = position_of(node)
        if isinstance(node, ast.For) and is_under_way:
            new.iter = trees.expression("R(I, N)", node, R=self.tool(heads.remaining, node), I=new.iter, N=turns)
        first = [] if is_under_way else statements("N = 0", node, N=turns)
        hook = None if node is self.routine.root_loop else self.loops.hook(self.routine, node)
        return first + (lifting.hooked(new, self.tool(hook, node), self.routine, node) if hook else [new])

    def _leads_to_a_loop(self, call: ast.Call) -> bool:
        file = self.routine.definition.code.co_filename
        return any(Source(file, line) in self.loops.callers for line in range(call.lineno, (call.end_lineno or 0) + 1))

    def _other_turns(self, loop: trees.Loop) -> list[ast.stmt]:
        if loop is self.routine.root_loop and not self.finishes:
            return statements(f"return {lifting.AGAIN!r}", loop)
        return self.lifted(loop, is_under_way=True)

    def _rest_of_turn(self, loop: trees.Loop, body: list[ast.stmt]) -> list[ast.stmt]:
        template = "for ONCE in (0,): BODY\nelse: OTHERS"
        return statements(template, loop, ONCE=".once", BODY=body, OTHERS=self._other_turns(loop))

    def _current(self) -> list[ast.stmt]:
        point, node = self.point, self.point.statement
        if point.is_done:
            return statements("pass", node)
        if isinstance(node, ast.If | ast.While):
            test, orelse = self.lifted(point._substituted(node.test)), self.lifted(node.orelse)
            body = self.lifted(node.body)
            body = self._rest_of_turn(node, body) if isinstance(node, ast.While) else body
            return statements("if T: A\nelse: B", node, T=test, A=body, B=orelse)
        return _listed(self.lifted(point._substituted(node) if point.kept or point.waits_for else node))

    def _as_locals(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Return statements that raise what an unbound local does, though their variables are free ones."""
        node = self.point.statement
        tools = {"N": self.tool(NameError, node), "F": self.tool(functools.partial(_raise_unbound, self.routine), node)}
        return statements("try: BODY\nexcept N:\n F()\n raise", node, BODY=body, **tools)

    def body(self) -> list[ast.stmt]:
        node: Any = self.point.statement
        found = statements("if E is not None: raise E", node, E=_ERROR) + self._as_locals(self._current())
        while True:
            parent, field, block = self.routine.locations[node]
            found += self.lifted(block[block.index(node) + 1 :])
            if (node := parent) is None:
                return self._as_locals(found)
            if isinstance(node, trees.Loop) and field == "body":
                found = self._rest_of_turn(node, found)
            elif isinstance(node, ast.With):
                found = [trees.changed(node, body=found)]
            elif isinstance(node, ast.Try) and field != "finalbody":
                fields = {"body": found} if field == "body" else {"body": statements("pass", node), "orelse": found}
                others = {name: self.lifted(getattr(node, name)) for name in ("orelse", "finalbody")}
                found = [trees.changed(node, **others | fields)]


def _listed(found: Any) -> list[Any]:
    return found if isinstance(found, list) else [found]


class Resumption:
    """The rest of one frame. For a loop's routine that is the rest of one turn, unless it `finishes` the loop."""

    def __init__(self, point: Point, loops: LoopHooks, finishes: bool = False) -> None:
        self._point, self._loops, self._finishes = point, loops, finishes

    @cached_property
    def _compiled(self) -> tuple[types.CodeType, list[object]]:
        point, writer = self._point, _Writer(self._point, self._loops, self._finishes)
        code = with_cells(point.routine, writer.body(), [_TOOLS, _KEPT, _INNER, _ERROR], point.statement)
        return code, writer.tools

    def bound(
        self, state: FrameState, inner: Callable[[], Any] | None, error: BaseException | None
    ) -> Callable[[], Any]:
        (code, tools), cells = self._compiled, dict(zip(self._point.variables, state[0]))
        function = types.FunctionType(code, self._point.names, None, None, tuple(cells[n] for n in code.co_freevars))
        return functools.partial(function, tools, state[1], inner, error)


# Gives the result of a call that exits, from the reason, what finishes the call, and the outermost frame's cells.


class Continuation:
    """The rest of a call, for one exit."""

    def __init__(self, points: list[Point], loops: LoopHooks, reason: Reason | None, on_exit: OnExit) -> None:
        """The points are the innermost first."""
        self._frames = [Resumption(point, loops) for point in points]
        self._variables, self._reason, self._on_exit = points[-1].variables, reason, on_exit

    def __call__(self, states: Sequence[FrameState], error: BaseException | None) -> Any:
        run = None
        for frame, state in zip(self._frames, states):
            run, error = frame.bound(state, run, error), None
        assert run
        return self._on_exit(self._reason, run, dict(zip(self._variables, states[-1][0])))
