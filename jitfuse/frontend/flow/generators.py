"""Traces a generator together with the `for` or `with` that consumes it: each `yield` runs that statement's block."""

from __future__ import annotations

import ast
import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from jitfuse.base.errors import Unsupported
from jitfuse.frontend.callbacks.iterators import Waiting
from jitfuse.frontend.flow.exits import Exits
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.paths import Brancher, Paths, To
from jitfuse.frontend.flow.state import State
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.stand_ins.facades import Facade
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.frontend.syntax.routine import Routine, generator_routine_of
from jitfuse.ops.core.array import Recipe


class Statements(Protocol):
    """What generators need of the interpreter."""

    frame: Any
    exits: Exits
    brancher: Brancher
    values: Values

    def state(self) -> State: ...

    def block(self, body: list[ast.stmt]) -> Paths: ...

    def follow(self, paths: Paths, key: Hashable, run: Callable[[], Paths], is_arm: bool = False) -> Paths: ...

    def new_frame(self, routine: Routine, function: types.FunctionType, args: Any, kwargs: Any) -> Frame: ...

    def frame_for(
        self, routine: Routine, cells: Any, variables: Mapping[str, Any], scope: Any, call: None
    ) -> Frame: ...


class _Outer(NamedTuple):
    """Where a path leads in the consumer. It passes through the generator's statements as a `return` would."""

    target: Hashable


class _Call(NamedTuple):
    generator: Any  # the real one, which has not started
    start: Callable[[], Frame]  # makes the frame in which to trace it


class _Suspended(Facade):
    """What the consumer's frame holds while its block runs. If the plan exits there, it becomes a real generator."""

    def __init__(self, frame: Frame, exits: Exits) -> None:
        self._owner, self._frame, self._exits = (tuple(frame.cells.values()), frame.held), frame, exits
        self._statement: Any = frame.statement

    def recipe(self) -> Recipe:
        return Recipe(Waiting, (self._exits.rest_of_generator(self._frame, self._statement),))


def _ends_with(routine: Routine, node: ast.stmt) -> bool:
    """Return whether only `finally` blocks and the ends of `with` blocks follow a statement."""
    for inner in (node, *(parent for parent, _ in routine.enclosing(node))):
        if routine.locations[inner].block[-1] is not inner or isinstance(inner, trees.Loop):
            return False
        if isinstance(inner, ast.Try) and inner.orelse:
            return False
    return True


class Generators:
    def __init__(self, owner: Statements) -> None:
        self._owner = owner
        self._calls: dict[int, _Call] = {}  # by the id of the generator

    def forget(self) -> None:
        self._calls.clear()

    def note(
        self, generator: Any, function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> None:
        if routine := generator_routine_of(function.__code__, function.__globals__.real):  # type: ignore[attr-defined]
            start = functools.partial(self._owner.new_frame, routine, function, args, kwargs)
            self._calls[id(generator)] = _Call(generator, start)

    def note_expression(self, generator: Any, routine: Routine, maker: Frame, parts: tuple[Any, ...]) -> None:
        """Take note of a generator expression, given the parts of its first `for`, which Python has evaluated."""
        variables = dict(zip(routine.parameters, parts))
        start = functools.partial(self._owner.frame_for, routine, maker.cells, variables, maker.scope, None)
        self._calls[id(generator)] = _Call(generator, start)

    def _call_of(self, value: Any) -> _Call | None:
        """Return the call that made a generator, or that of a context manager, if it can be traced from its start."""
        if type(value) in PROXIES and (handler := handler_of(value)).local:
            value = handler.fields.get("gen") if type(handler.real) is contextlib._GeneratorContextManager else None
        call = self._calls.get(id(value))
        return call if call and call.generator.gi_frame and not call.generator.gi_suspended else None

    def is_fresh(self, value: Any) -> bool:
        return self._call_of(value) is not None

    def take(self, frame: Frame, name: str) -> _Call | None:
        """Take such a generator out of a variable, unless something else holds it and could see that it has not run."""
        if not (call := self._call_of(value := frame[name])):
            return None
        frame[name] = None
        try:
            self._owner.state()  # which no state with a generator in it passes
        except Unsupported:
            frame[name] = value
            return None
        return self._calls.pop(id(call.generator))

    def _consume(self, call: _Call, holder: str, block: Callable[[Any], Paths]) -> Paths:
        """Trace a generator, and `block(item)` at each `yield`. Meanwhile the consumer has it in this variable."""
        owner, consumer = self._owner, self._owner.frame
        frame, statement = call.start(), consumer.statement

        def at_yield(item: Any) -> Paths:
            owner.frame, consumer[holder] = consumer, _Suspended(frame, owner.exits)
            consumer.generators.append(frame)
            try:
                paths = block(item)
                owner.frame = frame
                return self._released(paths, consumer, holder)
            finally:
                owner.frame, consumer.statement = consumer.generators.pop(), statement

        frame.consume, owner.frame = at_yield, frame
        try:
            paths = owner.brancher.renamed(owner.block(frame.routine.body), To.RETURN, To.NEXT)
        finally:
            owner.frame = consumer
        return {key: path and path._replace(last=None) for key, path in paths.items()}

    def _released(self, paths: Paths, consumer: Frame, holder: str) -> Paths:
        def release(target: Hashable) -> Paths:
            consumer[holder] = None
            return {target if target is To.NEXT else _Outer(target): None}

        for target in list(paths):
            paths = self._owner.follow(paths, target, functools.partial(release, target))
        return paths

    def _outside(self, paths: Paths) -> Paths:
        for key in [key for key in paths if type(key) is _Outer]:
            paths = self._owner.brancher.renamed(paths, key, key.target)
        return paths

    def loop(self, call: _Call, node: ast.For) -> Paths:
        owner, frame, rename = self._owner, self._owner.frame, self._owner.brancher.renamed

        def turn(item: Any) -> Paths:
            frame[node.target.id] = item  # type: ignore[attr-defined]
            return rename(owner.block(node.body), To.CONTINUE, To.NEXT)

        paths = rename(self._consume(call, position_of(node), turn), To.NEXT, To.FALSE)
        paths = rename(self._outside(paths), To.BREAK, To.AFTER_LOOP)
        return rename(owner.follow(paths, To.FALSE, lambda: owner.block(node.orelse)), To.AFTER_LOOP, To.NEXT)

    def managed(self, call: _Call, node: ast.With, holder: str) -> Paths:
        owner, frame, targets = self._owner, self._owner.frame, list[Hashable]()
        region = owner.values.program.region

        def block(item: Any) -> Paths:
            generator = frame[holder]._frame
            if targets or owner.values.program.region is not region:
                raise Unsupported("a context manager that may yield more or less than once")
            if target := node.items[0].optional_vars:
                frame[target.id] = item  # type: ignore[attr-defined]
            is_last, paths = _ends_with(generator.routine, generator.statement), owner.block(node.body)
            if len(paths) > 1 and not is_last:
                raise Unsupported("a `with` block on a generator, whose way out depends on the data")
            targets.append(next(iter(paths)) if len(paths) == 1 else To.NEXT)
            return {To.NEXT: None} if len(paths) == 1 else paths

        paths = self._consume(call, holder, block)
        if not targets:
            raise Unsupported("a context manager that does not yield")
        return self._outside(owner.brancher.renamed(paths, To.NEXT, targets[0]))
