"""Hands Python the least that tracing cannot follow: one call, the rest of one statement, or one item of a loop."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.callers import Caller, call_as_user, caller_on_line
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.callbacks import results
from jitfuse.frontend.callbacks.iterators import Underway
from jitfuse.frontend.callbacks.session import KEPT
from jitfuse.frontend.callbacks.sites import Place
from jitfuse.frontend.effects.results import real_globals
from jitfuse.frontend.flow.callbacks import Callbacks, Request
from jitfuse.frontend.flow.exits import Exits
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.held import held
from jitfuse.frontend.flow.reporting import operands_of
from jitfuse.frontend.flow.resume import Jump, substituted
from jitfuse.frontend.inspection import bytecode
from jitfuse.frontend.stand_ins.proxy import PROXIES, real_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import heads, trees, unseen_reads
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.frontend.syntax.snippets import with_cells
from jitfuse.ops.core.array import Recipe
from jitfuse.ops.core.registry import Method


def _file(frame: Frame) -> str:
    return frame.routine.definition.code.co_filename


def _place(frame: Frame, node: ast.expr | ast.stmt) -> Place:
    return _file(frame), node.end_lineno or 0, node.end_col_offset or 0


def _through(callers: Sequence[Caller], function: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
    """Return what makes a call from frames like the user's, whose lines warnings and log records name."""
    for caller in callers:
        function, args, kwargs = caller, (function, args, kwargs), {}
    return functools.partial(function, *args)


def _direct(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _callers(frame: Frame, line: int | None) -> list[Caller]:
    """Return a caller for each function that is running, innermost first. With no line, the first is left out."""
    found: list[Caller] = [] if line else [_direct]
    for each in frame.stack():
        if line:
            found.append(caller_on_line(each.routine.definition.code, line, each.scope.real))
        if each.caller and each.caller.snippet and each.call is not None:
            is_inlined = each.routine.definition is each.caller.routine.definition and not each.routine.is_function
            line = None if is_inlined else each.caller.snippet.nodes[each.call].lineno
    return [*found, call_as_user] if bytecode.may_name_a_caller(frame.routine.definition.code) else found


def _statement(code: types.CodeType, names: dict[str, Any], cells: tuple[types.CellType, ...]) -> Any:
    return types.FunctionType(code, names, None, None, cells)


def _likely_items(args: Sequence[Any]) -> results.Form:
    """Guess what the result of a call yields, if it is iterated over. A progress bar yields its argument's items."""
    first = args[0] if args else None
    if type(first) is Tracer and first.__class__ is np.ndarray and first.ndim == 1:
        return results.Scalar(first.dtype.type)
    return results.Scalar(int) if not held(first) and first.__class__ in (range, int) else results.Held()


def _may_name_variables(function: Any, args: Sequence[Any]) -> bool:
    """Return whether a call could know which variables to look up. A method needs text for that."""
    is_method = type(function) is types.MethodType and type(real_of(function.__self__)) is not types.ModuleType
    return not is_method or any(type(arg) in PROXIES or issubclass(type(arg), str | dict) for arg in args)


class Requests:
    """Each method raises `Unsupported` if there can be no such callback."""

    def __init__(self, callbacks: Callbacks, exits: Exits, may_exit: Callable[[], bool]) -> None:
        """`may_exit` says whether the plan could exit at the present statement instead."""
        self._callbacks, self._exits, self._may_exit = callbacks, exits, may_exit

    def _after(self, frame: Frame, reason: Reason, node: ast.expr) -> Callable[[Sequence[Recipe]], Recipe]:
        """Return what gives the continuation in which an expression of the running statement has been evaluated."""
        return lambda found: self._exits.continuation(frame, reason, given={node: found[0] if found else None})

    @staticmethod
    def _live(frame: Frame, node: ast.expr | None) -> list[Any]:
        """Return what traced code can reach once an expression, or else the running statement, is over."""
        statement, routine = frame.statement, frame.routine
        assert statement
        if node is not None and node is not getattr(statement, "value", None):
            return list(frame.roots())
        names = routine.liveness.after[statement] | (routine.variables - routine.own)
        names |= trees.mentioned(
            *getattr(statement, "targets", ()), *filter(None, [getattr(statement, "target", None)])
        )
        own = [frame.cells[name] for name in sorted(names) if name in frame.cells]
        return [*own, *frame.held, *(frame.caller.roots() if frame.caller else ())]

    def call(
        self,
        frame: Frame,
        number: int,
        reason: Reason,
        function: Any,
        args: Any,
        kwargs: Mapping[str, Any],
        is_data: bool,
    ) -> Any:
        """Have Python make a call of the running snippet, and return the result. One that `is_data` gives arrays."""
        assert frame.snippet
        node, kept = frame.snippet.nodes[number], dict(frame.kept)
        if unseen_reads.of(node) and _may_name_variables(function, (*args, *kwargs.values())):
            raise Unsupported(f"{reason.what}, which may look up its caller's variables")
        statement = getattr(frame.statement, "call", frame.statement)
        is_used = not (isinstance(statement, ast.Expr) and statement.value is node)
        self._callbacks.site(place := _place(frame, node)).gives_data |= is_data and is_used
        for inner in range(number + 1, frame.snippet.ends[number]):
            frame.kept.pop(inner, None)
        call = Recipe(functools.partial(_through, _callers(frame, node.lineno)), (function, args, dict(kwargs)))
        live, going_on = self._live(frame, node), self._after(frame, reason, node)
        request = Request(reason, call, place, is_used, live, going_on, operands=[function, *args, *kwargs.values()])
        try:
            result = self._callbacks.add(frame, request, self._may_exit())
        except Unsupported:
            frame.kept = kept
            raise
        if handler := held(result):
            handler.items = _likely_items(args)
        return result

    def _rest(self, frame: Frame, body: list[ast.stmt], origin: ast.AST) -> Recipe:
        """Return the call of some statements, in which all that the running snippet has evaluated is given."""
        if any(isinstance(part, ast.NamedExpr) for each in body for part in trees.walk(each)):
            raise Unsupported("an assignment expression in a statement that Python has to run")
        done = [frame.snippet.nodes[number] for number in frame.kept] if frame.snippet else []
        code = with_cells(frame.routine, [substituted(each, done, KEPT) for each in body], [KEPT], origin)
        cells = tuple(frame.cells[name] for name in code.co_freevars)
        function = Recipe(functools.partial(_statement, code), (real_globals(frame.scope), cells))
        arguments = (tuple(frame.kept.values()),)
        return Recipe(functools.partial(_through, _callers(frame, None)), (function, arguments, {}))

    def _without_kept(self, frame: Frame, node: ast.AST, request: Callable[[], Request]) -> Any:
        done = [frame.snippet.nodes[number] for number in frame.kept] if frame.snippet else []
        operands = [*frame.kept.values(), *operands_of(frame, [substituted(node, done, KEPT)])]
        kept, frame.kept = frame.kept, {}
        try:
            return self._callbacks.add(frame, request()._replace(operands=operands), self._may_exit())
        except Unsupported:
            frame.kept = kept
            raise

    def statement(self, frame: Frame, node: ast.stmt, reason: Reason) -> None:
        """Have Python run what is left of a statement that assigns no variable."""
        call, place = self._rest(frame, [node], node), _place(frame, node)

        def going_on(found: Sequence[Recipe]) -> Recipe:
            return self._exits.continuation(frame, reason, is_done=True)

        self._without_kept(frame, node, lambda: Request(reason, call, place, False, self._live(frame, None), going_on))

    def value(self, frame: Frame, node: ast.expr, reason: Reason, is_test: bool, is_text: bool) -> Any:
        """Have Python evaluate what is left of an expression. Of a test, only the truth is returned."""
        call = self._rest(frame, trees.statements("return not not V" if is_test else "return V", node, V=node), node)
        expected = results.Scalar(bool) if is_test else results.Held() if is_text else None
        going_on, place = self._after(frame, reason, node), _place(frame, node)
        return self._without_kept(
            frame, node, lambda: Request(reason, call, place, True, self._live(frame, node), going_on, expected)
        )

    def leave_with(self, frame: Frame, node: ast.With, manager: Any, jump: Jump | None, reason: Reason) -> None:
        """Have Python end a `with` block. `jump` is what the block was left by."""
        callers = _callers(frame, node.lineno)
        call = Recipe(functools.partial(_through, callers), (_EXIT, (manager, None, None, None), {}))

        def going_on(found: Sequence[Recipe]) -> Recipe:
            return self._exits.continuation(frame, reason, is_done=True, jump=jump)

        request = Request(reason, call, (_file(frame), node.lineno, -2), False, list(frame.roots()), going_on)
        request = request._replace(operands=[manager])
        self._callbacks.add(frame, request, may_exit=False)

    # Loops over an iterator that only Python can advance

    def _between_turns(self, frame: Frame, node: ast.For, reason: Reason, iterator: Recipe) -> Recipe:
        """Return the continuation that takes the other items of a loop from an iterator."""
        frame.statement, name = node.body[-1], position_of(node)
        return self._exits.continuation(frame, reason, is_done=True, variables={name: iterator})

    def iterator(self, frame: Frame, node: ast.For, reason: Reason) -> tuple[Any, Callable[[], tuple[Any, Any]]]:
        """Have Python start on a loop's items. Return its iterator, and what adds a callback for the next."""
        pattern, is_counted = node.iter, heads.is_iterator(node.iter) and heads.iterator_name(node.iter) == "enumerate"
        source = pattern.args[0] if is_counted and pattern.args else pattern  # type: ignore[attr-defined]
        if not isinstance(source, ast.Name):
            raise Unsupported(reason.what)
        guess = handler.items if (handler := held(frame[source.id])) else results.Held()
        place = _file(frame), node.lineno, -1
        frame.snippet, operands = None, list(operands_of(frame, [pattern]))
        start = Recipe(
            functools.partial, (_START, self._rest(frame, trees.statements("return V", node, V=pattern), node))
        )
        request = Request(
            reason, start, _place(frame, node), True, list(frame.roots()),
            lambda found: self._between_turns(frame, node, reason, found[0]), results.Held(), operands,
        )  # fmt: skip
        iterator = self._callbacks.add(frame, request, may_exit=False)

        def pull() -> tuple[Any, Any]:
            item = results.loosened(self._callbacks.expected(place, guess, reason, may_exit=False))
            form = results.Items(tuple, (results.Scalar(int), item)) if is_counted else item
            call = Recipe(functools.partial(_pulling, results.example(form)), (iterator,))

            def going_on(found: Sequence[Recipe]) -> Recipe:
                return self._between_turns(frame, node, reason, Recipe(Underway.before, (iterator, found[0])))

            pair = results.Items(tuple, (results.Scalar(bool), form))
            return self._callbacks.add(
                frame, Request(reason, call, place, True, list(frame.roots()), going_on, pair, [iterator]), False
            )

        return iterator, pull


def _pulling(filler: Any, iterator: Underway) -> Callable[[], Any]:
    return functools.partial(iterator.pull, filler)


_EXIT = Recipe(lambda: Method("__exit__"), ())
_START = Recipe(lambda: lambda evaluate: Underway(evaluate()), ())
