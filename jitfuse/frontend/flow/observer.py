"""Answers what a snippet tells and asks while Python runs it. See `syntax/snippets.py`."""

from __future__ import annotations

import ast
import builtins
import collections
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from jitfuse.base.errors import Reason
from jitfuse.frontend.flow import iterators
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.generators import Generators
from jitfuse.frontend.flow.lists import calls as list_calls
from jitfuse.frontend.flow.lists import comparisons, growth
from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.sequences import planned_list
from jitfuse.frontend.flow.lists.stand_in import planned, real_container, real_list
from jitfuse.frontend.flow.subscripts import Subscriptable
from jitfuse.frontend.flow.values import Alternatives, Values, is_tuple
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.membrane import callables, objects
from jitfuse.frontend.stand_ins.proxy import PROXIES, WrapperProxy, handler_of, real_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax.routine import Routine
from jitfuse.frontend.trace import Trace
from jitfuse.ops.core.array import Array
from jitfuse.ops.dynamic import unions

# A call of one of these gives just what the user's function behind it returns.
_PASS_THROUGH: tuple[type, ...] = (callables.Function, callables.CompiledFunction, callables.Partial, objects.Instance)


class Observed(Protocol):
    """What an observer needs of the interpreter."""

    trace: Trace
    values: Values
    lists: Lists
    generators: Generators
    loops: int

    def abort(self, reason: Reason, is_fatal: bool = False) -> BaseException: ...

    def effects(self) -> int: ...

    def call(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any: ...

    def called(self, number: int, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any: ...

    def or_callback(self, number: int, function: Any, traced: Callable[..., Any]) -> Callable[..., Any]: ...

    def run(
        self,
        routine: Routine,
        cells: Mapping[str, types.CellType],
        variables: Mapping[str, Any],
        scope: frames.Scope,
        call: int | None,
    ) -> Any: ...


def _is_usual(scope: frames.Scope, name: str) -> bool:
    """Return whether a name means the builtin, or the class of `collections`, which is guarded when it is called."""
    if hasattr(builtins, name):
        return real_of(scope[name]) is getattr(builtins, name)
    return scope.real.get(name) is getattr(collections, name)


class Observer:
    def __init__(self, interpreter: Observed, frame: Frame, direct: ast.AST | None) -> None:
        assert frame.snippet
        self._interpreter, self._frame, self._snippet, self._direct = interpreter, frame, frame.snippet, direct

    def _forget_parts(self, number: int) -> None:
        for inner in range(number + 1, self._snippet.ends[number]):
            self._frame.kept.pop(inner, None)

    def keep(self, number: int, value: Any) -> Any:
        kept = self._frame.kept
        self._forget_parts(number)
        kept[number], self._frame.effects = value, self._interpreter.effects()
        if (node := self._snippet.nodes[number]) is not self._direct and node not in self._snippet.may_vary:
            self._prefer_late_guards(value)
            kept[number] = value = self._interpreter.values.likeliest(value)
        return value

    def _prefer_late_guards(self, value: Any) -> None:
        """Give up at unlike containers of arrays if there is no loop. Each way then gets a plan, and none an exit."""
        options = [option for _, option in value.cases] if type(value) is Alternatives else []
        if options and all(type(option) is WrapperProxy for option in options) and not self._interpreter.loops:
            reason = Reason("an expression gives containers of several kinds", self._frame.source)
            raise self._interpreter.abort(reason, is_fatal=True)

    def callee(self, number: int, function: Any) -> Any:
        traced = self._traced(number, function)
        if iterators.has_a_loop(function):
            traced = functools.partial(self._as_loop, number, function, traced)
        return self._interpreter.or_callback(number, function, traced)

    def _traced(self, number: int, function: Any) -> Any:
        inner: Any = function.__func__ if type(function) is types.MethodType else function
        if type(function) is types.FunctionType and type(function.__globals__) is frames.Scope:
            return lambda *args, **kwargs: self._interpreter.called(
                number, self._interpreter.call, (function, args, kwargs), {}
            )
        if type(inner) in PROXIES and type(handler_of(inner)) in _PASS_THROUGH:
            return lambda *args, **kwargs: self._interpreter.called(number, function, args, kwargs)
        interpret = functools.partial(self._interpreted, number)
        lists, node = self._interpreter.lists, self._snippet.nodes[number]
        traced = list_calls.Call(function, lists, lists.here(number), interpret).traced()
        if any(real_of(function) is each for each in growth.JOINS):
            return functools.partial(lists.growth.join, real_of(function), traced, self._frame, node)
        return traced

    def _as_loop(self, number: int, function: Any, traced: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        interpreter, is_consumed = self._interpreter, self._snippet.nodes[number] in self._snippet.consumed
        if not (found := iterators.loop_for(function, args, kwargs, interpreter.generators, is_consumed)):
            return frames.call_from_traced_line(traced, args, kwargs)
        self._forget_parts(number)
        self._release_variables(self._snippet.nodes[number])
        (loop, args), membrane = found, interpreter.trace.membrane
        return interpreter.called(number, membrane.wrap(loop, membrane.constant(loop, loop.__name__)), args, kwargs)

    def _release_variables(self, call: Any) -> None:
        """Clear the variables that a call has taken a generator from, if nothing else reads them."""
        frame, routine = self._frame, self._frame.routine
        if not isinstance(statement := frame.statement, ast.Assign | ast.Return):
            return
        names = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
        unread = routine.own - routine.liveness.after.get(statement, routine.results) - routine.captured
        for name in unread.intersection(arg.id for arg in call.args if isinstance(arg, ast.Name)):
            if names.count(name) == 1 and self._interpreter.generators.is_fresh(frame[name]):
                frame[name] = None

    def generated(self, number: int, make: Callable[..., Any], *parts: Any) -> Any:
        frame, routine = self._frame, self._snippet.routines[number]
        self._interpreter.generators.note_expression(generator := make(*parts), routine, frame, parts)
        return generator

    def _interpreted(self, number: int, function: types.FunctionType, *args: Any) -> Any:
        """Trace a call of one of our own functions, which uses no globals, in place of a builtin."""
        clone = types.FunctionType(function.__code__, self._frame.scope, None, function.__defaults__)
        return self._interpreter.called(number, self._interpreter.call, (clone, args, {}), {})

    def made(self, place: int, value: Any) -> Any:
        return self._interpreter.lists.made(value, self._interpreter.lists.here(place))

    def repeated(self, place: int, item: Any, count: Any) -> Any:
        return self._interpreter.lists.repeated(item, count, self._interpreter.lists.here(place))

    def displayed(self, place: int, items: tuple[Any, ...], is_dict: bool) -> Any:
        lists = self._interpreter.lists
        keys, values = (items[::2], items[1::2]) if is_dict else (items, None)
        return lists.table(dict if is_dict else set, keys, values, lists.here(place))

    def inline(self, number: int) -> Any:
        frame, routine, interpreter = self._frame, self._snippet.routines[number], self._interpreter
        if routine.extends and not (planned_list(items := frame[routine.extends]) or real_list(items) is not None):
            interpreter.trace.give_up_plan("a generator that extends something other than a list")
        if routine.builtin and not _is_usual(frame.scope, routine.builtin):
            interpreter.trace.give_up_plan(f"{routine.builtin} is not the usual one")
        return interpreter.run(routine, frame.cells, {}, frame.scope, number)

    def identical(self, a: Any, b: Any, is_same: bool) -> Any:
        trace, values = self._interpreter.trace, self._interpreter.values
        a, b = (trace.membrane.in_role(x, lambda: "compared") for x in (a, b))  # a snippet seems to call a class
        if (found := comparisons.identical(self._interpreter.lists, a, b, is_same)) is not NotImplemented:
            return found
        if a is b or Tracer not in (type(a), type(b)) or a is None or b is None:
            return (a is b) is is_same
        with values.program.active():
            left, right = values.operand(a), values.operand(b)
            types_ = unions.types_of(left), unions.types_of(right)
        if all(types_) and all(each.members == (bool,) for each in types_):  # type: ignore[union-attr]
            return a == b if is_same else a != b
        if all(types_) or (all(map(unions.layout_of, (left, right))) and unions.OneOf in (type(left), type(right))):
            trace.give_up_plan("`is` between values that depend on the data")
        are_views = left is not right and type(left) is type(right) is Array and left.storage is right.storage
        if are_views and any(map(trace.symbols.is_from_data, (left.offset, right.offset, *left.shape, *right.shape))):
            trace.give_up_plan("`is` between views that depend on the data")  # merging and carrying make new ones
        return (left is right) is is_same

    def contains(self, item: Any, items: Any, is_in: bool) -> Any:
        return comparisons.contains(self._interpreter.lists, item, items, is_in)

    def compared(self, value: Any) -> Any:
        return comparisons.Compared(self._interpreter.values, value) if is_tuple(value) else value

    def container(self, value: Any, may_vary: bool) -> Any:
        if real_container(value) is None and not is_tuple(value) and not planned(value):
            return value
        return Subscriptable(self._interpreter.lists, value, may_vary)
