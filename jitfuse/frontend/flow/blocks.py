"""Traces `try` and `with`. An error that the data decide leaves the plan, so only one raised now is caught."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Protocol

import numpy as np

from jitfuse._runtime import MISSING, Hooks
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.callbacks import Callbacks
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.generators import Generators
from jitfuse.frontend.flow.held import held
from jitfuse.frontend.flow.paths import Paths, To
from jitfuse.frontend.flow.requests import Requests
from jitfuse.frontend.flow.resume import Jump
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.membrane import shadows
from jitfuse.frontend.stand_ins.proxy import handler_of
from jitfuse.frontend.syntax import trees

_JUMPS: dict[Hashable, type[ast.stmt]] = {To.BREAK: ast.Break, To.CONTINUE: ast.Continue, To.RETURN: ast.Return}


class Thrown(BaseException):
    """Carries an exception of traced code through the interpreter, to a `try` or else to the end of its frame."""

    def __init__(self, error: Exception, target: ast.Try | None, handler: ast.ExceptHandler | None = None) -> None:
        self.error, self.target, self.handler = error, target, handler


class Statements(Protocol):
    """What these statements need of the interpreter."""

    frame: Any
    values: Values
    callbacks: Callbacks
    requests: Requests
    generators: Generators

    def block(self, body: list[ast.stmt]) -> Paths: ...

    def follow(self, paths: Paths, key: Hashable, run: Callable[[], Paths], is_arm: bool = False) -> Paths: ...

    def evaluate(self, node: ast.expr, is_direct: bool) -> Any: ...

    def effects(self) -> int: ...

    def forget_abort(self) -> None: ...


@contextlib.contextmanager
def _not_resumable(frame: Frame, condition: bool = True) -> Iterator[None]:
    frame.is_leaving, before = frame.is_leaving or condition, frame.is_leaving
    try:
        yield
    finally:
        frame.is_leaving = before


def manager_name(node: ast.With) -> str:
    return node.items[0].context_expr.id  # type: ignore[attr-defined]


class Blocks:
    def __init__(self, owner: Statements) -> None:
        self._owner, self._program = owner, owner.values.program
        self._regions: dict[tuple[int, ast.Try], object] = {}  # that was open when each running `try` began
        self.managers = 0  # that are open, and that an exception would meet

    # Exceptions

    def _matching(self, node: ast.Try, error: Exception | None) -> ast.ExceptHandler | None:
        for handler in node.handlers:
            if error is None or not handler.type:
                return handler
            if isinstance(error, shadows.real_classes(self._owner.evaluate(handler.type, is_direct=False))):
                return handler
        return None

    def _catcher(self, frame: Frame, error: Exception | None) -> tuple[ast.Try | None, Any] | None:
        """Return where in a frame an exception goes, or None unless it gets there with no other path waiting."""
        assert frame.statement
        for parent, field in frame.routine.enclosing(frame.statement):
            if isinstance(parent, ast.Try) and field == "body" and (handler := self._matching(parent, error)):
                return (parent, handler) if self._regions[id(frame), parent] is self._program.region else None
            is_quiet = isinstance(parent, ast.With) and type(frame[manager_name(parent)]) is shadows.QuietErrors
            if (isinstance(parent, ast.With) and not is_quiet) or getattr(parent, "finalbody", None):
                return None
        is_lone = frame.region is self._program.region and frame.caller and not frame.consume
        return (None, None) if is_lone and (frame.call is None or self.may_catch(frame.caller)) else None

    def may_catch(self, frame: Any) -> bool:
        """Return whether traced code might catch an exception that the running statement of a frame raises."""
        return self._catcher(frame, None) is not None

    def throw(self, frame: Frame, error: Exception) -> None:
        """Send an exception on its way, if traced code may catch it."""
        if not isinstance(error, Unsupported | NameError | Warning | RecursionError | MemoryError) and self.may_catch(
            frame
        ):
            snippet, kept = frame.snippet, dict(frame.kept)
            if found := self._catcher(frame, error):
                raise Thrown(error, *found)
            frame.snippet, frame.kept = snippet, kept

    def _handled(self, frame: Frame, handler: ast.ExceptHandler, error: Exception) -> Paths:
        try:
            raise error  # for the sake of a bare `raise`
        except Exception:
            if handler.name:
                frame[handler.name] = error
            with _not_resumable(frame):
                paths = self._owner.block(handler.body)

        def unbinding(target: Hashable) -> Paths:
            frame[str(handler.name)] = MISSING
            return {target: None}

        return self._on_each(paths, unbinding) if handler.name else paths

    def _on_each(self, paths: Paths, run: Callable[[Hashable], Paths]) -> Paths:
        """Trace something on each path, given where that leads."""

        def marked(target: Hashable) -> Paths:
            found = run(target)
            if target is not To.NEXT:  # Python could not go on after the last statement, and know of the jump
                self._owner.frame.statement = None
                found = {key: path and path._replace(last=None) for key, path in found.items()}
            return {(key,): path for key, path in found.items()}

        for target in list(paths):
            paths = self._owner.follow(paths, target, functools.partial(marked, target))
        return {key[0]: path for key, path in paths.items()}  # type: ignore[index]

    def try_(self, node: ast.Try) -> Paths:
        owner, frame = self._owner, self._owner.frame

        def finishing(target: Hashable) -> Paths:
            with _not_resumable(frame, target is not To.NEXT):
                return {target if key is To.NEXT else key: path for key, path in owner.block(node.finalbody).items()}

        jumps = ast.Return | ast.Break | ast.Continue
        if any(isinstance(part, jumps) for each in node.finalbody for part in trees.walk(each)):
            raise Unsupported("a jump in a `finally`")
        self._regions[id(frame), node], caught = self._program.region, None
        try:
            paths = owner.block(node.body)
        except Thrown as thrown:
            if thrown.target is not node:
                raise
            caught = thrown.handler, thrown.error
        if caught:
            paths = self._handled(frame, *caught)  # type: ignore[arg-type]
        elif node.orelse:
            paths = owner.follow(paths, To.NEXT, functools.partial(owner.block, node.orelse))
        return self._on_each(paths, finishing) if node.finalbody else paths

    # Context managers

    def needs_entering(self, manager: Any) -> bool:
        """Return False for a quiet `np.errstate` and for a generator, whose `__enter__` is not called."""
        if type(manager) is shadows.QuietErrors or self._owner.generators.is_fresh(manager):
            return False
        kind = None if held(manager) else shadows.real_type(manager)
        is_made = kind is contextlib._GeneratorContextManager and handler_of(manager).local
        if kind and (kind is np.errstate or is_made or not (hasattr(kind, "__enter__") and hasattr(kind, "__exit__"))):
            raise Unsupported(f"a `with` statement on a {kind.__name__}")
        return True

    def with_(self, node: ast.With) -> Paths:
        owner, frame = self._owner, self._owner.frame
        manager, target = frame[manager_name(node)], node.items[0].optional_vars
        if type(manager) is shadows.QuietErrors:
            if target:
                frame[target.id] = None  # type: ignore[attr-defined]
            owner.callbacks.contexts.append(functools.partial(np.errstate, **manager.settings))
            try:
                with manager:
                    return owner.block(node.body)
            finally:
                owner.callbacks.contexts.pop()
        self.managers += 1
        try:
            if owner.generators.is_fresh(manager):
                return self._managed(frame, node)
            paths = owner.block(node.body)
        finally:
            self.managers -= 1
        return self._on_each(paths, functools.partial(self._leave, frame, node, manager))

    def _managed(self, frame: Frame, node: ast.With) -> Paths:
        frame.statement = node
        if not (call := self._owner.generators.take(frame, manager_name(node))):
            raise Unsupported("a context manager whose generator is also used elsewhere")
        return self._owner.generators.managed(call, node, manager_name(node))

    def _leave(self, frame: Frame, node: ast.With, manager: Any, target: Hashable) -> Paths:
        owner = self._owner
        frame.statement, frame.snippet, before = node, None, owner.effects()
        if not held(manager):
            try:
                with _not_resumable(frame), Hooks(on=True):
                    type(manager).__exit__(manager, None, None, None)
                return {target: None}
            except Abort as abort:
                if abort.is_fatal or owner.effects() != before or handler_of(manager).local:
                    raise
                owner.forget_abort()
        jump = (
            Jump(_JUMPS[target], frame.result.cell_contents if target is To.RETURN else None)
            if target in _JUMPS
            else None
        )
        reason = Reason("the end of a `with` block", frame.source)
        owner.requests.leave_with(frame, node, manager, jump, reason)
        return {target: None}
