"""Traces a function a statement at a time, so that it can follow every path.

Python itself runs each simple statement, on tracers and behind the membrane. This module decides only which statement
comes next, and under which condition. Where a path meets something that cannot be compiled, it exits the plan.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import itertools
import linecache
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jitfuse._runtime import Hooks
from jitfuse.base import limits
from jitfuse.base.errors import RAISES, Reason, Source, Unsupported
from jitfuse.base.filters import raising_warnings
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow.aborts import Abort, NoPath
from jitfuse.frontend.flow.anchors import counts_its_turns
from jitfuse.frontend.flow.blocks import Blocks, Thrown
from jitfuse.frontend.flow.callbacks import Callbacks
from jitfuse.frontend.flow.exits import Exits
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.generators import Generators
from jitfuse.frontend.flow.held import held
from jitfuse.frontend.flow.items import items_of
from jitfuse.frontend.flow.lists.planner import Lists
from jitfuse.frontend.flow.lists.stand_in import planned
from jitfuse.frontend.flow.lists.usage import Usages
from jitfuse.frontend.flow.loops import LoopRun, Pulled
from jitfuse.frontend.flow.observer import Observer
from jitfuse.frontend.flow.outside_names import assigned_outside, store_outside
from jitfuse.frontend.flow.paths import Brancher, Path, Paths, To
from jitfuse.frontend.flow.requests import Requests
from jitfuse.frontend.flow.state import State, assign
from jitfuse.frontend.flow.values import Alternatives, Values
from jitfuse.frontend.inspection import bytecode, frames, kinds
from jitfuse.frontend.lessons import Relearned
from jitfuse.frontend.membrane.callables import Function
from jitfuse.frontend.membrane.mapping import MappingFunction
from jitfuse.frontend.phase import Need
from jitfuse.frontend.spending import spend
from jitfuse.frontend.stand_ins.number import symbolic
from jitfuse.frontend.stand_ins.proxy import PROXIES, WrapperProxy, handler_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.syntax.normal_form import Enter
from jitfuse.frontend.syntax.routine import Routine, routine_of
from jitfuse.frontend.syntax.snippets import binder_of, snippet_of
from jitfuse.frontend.trace import Trace
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions, convert
from jitfuse.ops.dynamic import unions
from jitfuse.target import costs

_JUMPS: dict[type, To] = {ast.Pass: To.NEXT, ast.Break: To.BREAK, ast.Continue: To.CONTINUE}
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Delete, ast.FunctionDef, ast.Import, ast.ImportFrom, ast.Return)


class Interpreter:
    def __init__(self, trace: Trace, usages: Usages) -> None:
        self.trace, self.values = trace, Values(trace)
        self.lists = Lists(self.values, usages)
        self.exits = Exits(trace, self.values)
        self.callbacks = Callbacks(self.values, self.lists, self.exits)
        self.requests, self.blocks = Requests(self.callbacks, self.exits, self._may_exit), Blocks(self)
        self.generators = Generators(self)
        self.brancher = Brancher(self.values, self.lists, lambda: (self.state(), self.frame.statement), self._leave)
        self.known_types: dict[Hashable, unions.Types] = {}  # of the variables of loops that have been rolled
        self.heavy_loops: set[ast.stmt] = set()  # whose turns are not worth writing out, however few
        self.loops = 0  # that have been rolled
        self.has_forked = False
        self.root: Frame | None = None
        self.frame: Any = None
        self._call: int | None = 0  # for the frame that is about to be made
        self._abort: Abort | None = None  # that code which is not interpreted may have swallowed
        self._is_conditional = self._is_in_arm = self._is_in_turn = False
        self._was_clean = True  # when the current operation began
        self.statements = self.wasted = 0  # that have been traced; and those of them in turns that did not roll
        self._discards = False  # the result of the call that the running snippet is making
        self.values.program.control = self
        trace.journal.on_change = trace.membrane.show_stored_cells
        trace.symbols.refuse, trace.symbols.exit_if_negative = trace.give_up_plan, self._exit_if_negative

    def close(self) -> None:
        """Let go of the caller's objects now, and not when cycles are collected."""
        if self.root:
            self.root.keep_only(frozenset())
        self.root = self._abort = None
        self.lists.forget()
        self.callbacks.forget()
        self.generators.forget()

    # For the rest of the tracer

    def abort(self, reason: Reason, is_fatal: bool = False, need: Need | None = None) -> Abort:
        if reason.what.startswith("a branch") and (frame := next(self._native_frames(), None)):
            is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
            cause = "is a generator" if is_generator else "is called by a builtin or an operator"
            cause = cause if linecache.getline(frame.f_code.co_filename, 1) else "has no source text"
            reason = Reason(f"{reason.what}, and {frame.f_code.co_name} {cause}", reason.source)
        self._abort = Abort(reason, not is_fatal and self._is_at_snippet() and self._is_clean(), is_fatal)
        self._abort.need = need
        return self._abort

    @property
    def is_conditional(self) -> bool:
        return self.has_forked or self.values.program.region is not None

    def forget_abort(self) -> None:
        self._abort = None

    @staticmethod
    def is_refusal(error: BaseException) -> bool:
        return isinstance(error, Abort) and not error.is_fatal

    def is_for_effect(self) -> bool:
        """Return whether the running statement is an expression, which a callback could finish."""
        return self.trace.allows_callbacks and self._is_at_snippet() and isinstance(self.frame.statement, ast.Expr)

    def discards_result(self) -> bool:
        return self._discards and not any(self._native_frames())

    def _native_frames(self) -> Iterator[types.FrameType]:
        """Yield the running frames of this trace that are not snippets."""
        snippets = {frame.snippet.code for frame in self.frame.stack() if frame.snippet} if self.frame else set()
        ours = itertools.takewhile(lambda frame: frame.f_globals.membrane is self.trace.membrane, frames.traced())  # type: ignore[attr-defined]
        return (frame for frame in ours if frame.f_code not in snippets)

    def _is_at_snippet(self) -> bool:
        if not self.frame or not self.frame.is_resumable:
            return False
        harmless = self.frame.snippet.formatting_generators if self.frame.snippet else ()
        return all(frame.f_code in harmless for frame in self._native_frames())

    def effects(self) -> int:
        return self.values.program.writes + self.values.program.changes + self.trace.journal.count

    def _is_clean(self) -> bool:
        """Return whether nothing has happened that Python would do again, if it took over the current statement."""
        return self.frame.effects == self.effects()

    def before_operation(self) -> None:
        self._was_clean = bool(self.frame) and self._is_clean()

    def has_native_handler(self) -> bool:
        return any(map(bytecode.has_handler, self._native_frames()))

    def may_be_skipped(self) -> bool:
        """Return whether only some calls come to the present statement, and no loop would outweigh it in the others."""
        return self._is_conditional and not (self._is_in_turn or self.loops)

    def _is_in_try(self) -> bool:
        frames_ = self.frame.stack() if self.frame else ()
        return any(f.statement and f.routine.has_handler(f.statement) for f in frames_)

    def _has_handler(self) -> bool:
        return self.blocks.managers > 0 or self._is_in_try()

    def needs_python_to_raise(self) -> bool:
        return bool(self.trace.journal.stores) or self.lists.has_stores or self._has_handler()

    def exit_if(self, condition: Node, reason: str) -> None:
        if self._is_at_snippet() and (self._was_clean or self._is_clean()):
            return self.exits.add(self.frame, condition, self._reason(reason))
        if not self.values.program.can_rerun:
            raise Unsupported(f"{reason}, in code that Python could not go on with")
        self.values.program.rerun_if(condition)

    def settle_dtype(self, value: Tracer) -> np.dtype:
        """Return the dtype that a scalar of several types is likely to have, and exit where it has another."""
        program = self.values.program
        with program.active():
            cases = [(c, convert.asarray(option).dtype) for c, option in unions.cases(self.values.operand(value))]
            dtype = next((dtype for condition, dtype in cases if program.peek(condition)), cases[-1][1])
            if others := [condition for condition, other in cases if other != dtype]:
                self.exit_if(conditions.any_of(others), f"the first result is not of dtype {dtype}")
        return dtype

    def _exit_if_negative(self, size: ix.Index) -> None:
        with self.values.program.active():
            self.exit_if(
                (convert.asarray(size) < 0).node, "a size that depends on the data is not as it was assumed to be"
            )

    def call(self, function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Call a function whose globals are a `Scope`."""
        call, self._call, scope = self._call, None, function.__globals__
        assert isinstance(scope, frames.Scope)
        with Hooks(on=False):
            routine = routine_of(function.__code__, scope.real)
        if not routine:
            if how := bytecode.assigns_outside(function.__code__):
                self.trace.give_up_plan(f"{function.__name__} {how}, and has no source")
            if bytecode.compares_with_a_bool(function.__code__):
                self.trace.give_up_plan(f"{function.__name__} has no source, and uses `is` on a bool")
            result = function(*args, **kwargs)
            if function.__code__.co_flags & inspect.CO_GENERATOR:
                with Hooks(on=False):
                    self.generators.note(result, function, args, kwargs)
            return result
        try:
            return self._result_of(self.new_frame(routine, function, args, kwargs, call))
        except Abort as abort:
            self._stop_following(function.__code__, abort, (*args, *kwargs.values()))
            raise

    def new_frame(
        self, routine: Routine, function: types.FunctionType, args: Any, kwargs: Any, call: int | None = None
    ) -> Frame:
        code, names = binder_of(routine)
        binder = types.FunctionType(code, {}, None, function.__defaults__)
        binder.__kwdefaults__ = function.__kwdefaults__
        variables = dict(zip(names, binder(*args, **kwargs)))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        frame = self.frame_for(routine, cells, variables, function.__globals__, call)
        frame.held = () if call is not None or routine.is_generator else (*args, *kwargs.values())
        return frame

    def frame_for(
        self, routine: Routine, cells: Any, variables: Mapping[str, Any], scope: Any, call: int | None
    ) -> Frame:
        caller = self.frame
        if caller and self._is_conditional and any(frame.routine is routine for frame in caller.stack()):
            self.trace.give_up_plan("a recursion whose depth depends on the data")
        frame = Frame(routine, {**cells, **{name: types.CellType() for name in routine.own}}, scope, caller, call)
        frame.region = self.values.program.region
        for name, value in variables.items():
            frame[name] = value
        return frame

    def _stop_following(self, code: types.CodeType, abort: Abort, arguments: tuple[Any, ...]) -> None:
        """Start again with a library's function left to a callback, if it has failed and was given no array."""
        lessons = self.trace.lessons
        is_lookup = kinds.is_library(code.co_filename) and Tracer not in map(type, arguments)
        if (
            is_lookup
            and self._is_at_snippet()
            and not abort.is_fatal
            and self.trace.allows_callbacks
            and code not in lessons.opaque
        ):
            lessons.opaque.add(code)
            raise Relearned

    def called(self, number: int, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Make a call whose result is that of the first frame that it starts, for the expression of this number."""
        self._call = number
        try:
            return function(*args, **kwargs)
        finally:
            self._call = None

    def or_callback(self, number: int, function: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
        """Return what makes the call of this number by `traced`, or else has Python call the function."""
        if traced is function:
            traced = function = self.trace.membrane.as_callee(function)
            if type(function) in PROXIES and type(handler_of(function)) in (Function, MappingFunction):
                traced = lambda *args, **kwargs: self.called(number, function, args, kwargs)  # noqa: E731
        parts = (function.__func__, function.__self__) if type(function) is types.MethodType else (function,)
        if not any(type(part) in PROXIES for part in parts) and type(parts[-1]) is not Tracer:
            return traced  # the tripwire has to see that it is the snippet which calls it
        frame = self.frame

        def call(*args: Any, **kwargs: Any) -> Any:
            statement = getattr(frame.statement, "call", frame.statement)
            self._discards = isinstance(statement, ast.Expr) and statement.value is frame.snippet.nodes[number]
            try:
                return traced(*args, **kwargs)
            except Abort as abort:
                if not (abort.need and abort.may_exit):
                    raise
                reason, is_data = abort.reason, abort.need is Need.ARRAYS
            self._abort = None
            try:
                with Hooks(on=False):
                    return self.requests.call(frame, number, reason, function, args, kwargs, is_data)
            except Unsupported as error:
                raise self.abort(replace(reason, what=str(error))) from None

        return call

    def run(
        self,
        routine: Routine,
        cells: Mapping[str, types.CellType],
        variables: Mapping[str, Any],
        scope: frames.Scope,
        call: int | None,
    ) -> Any:
        """Trace a routine, given the cells that it shares and its own variables' values, and return its result."""
        return self._result_of(self.frame_for(routine, cells, variables, scope, call))

    def _result_of(self, frame: Frame) -> Any:
        routine, caller, call = frame.routine, frame.caller, frame.call
        self.frame, self.root, self._call = frame, self.root or frame, None
        try:
            with Hooks(on=False):
                paths = self.block(routine.body)
                paths = self.brancher.follow(paths, To.NEXT, functools.partial(self._returning, None))
        except Thrown as thrown:
            raise thrown.error from thrown.error.__cause__
        except Exception as error:
            fault = None if isinstance(error, Unsupported | RecursionError) else error
            self._abort = Abort(self._reason(str(error)), is_fatal=fault is not None, fault=fault)
            raise self._abort from error
        finally:
            self.frame = caller
        if not paths:
            raise NoPath
        if call is None and type(frame.result.cell_contents) is Alternatives:
            self.trace.give_up_plan("a call gives values of several kinds")
        return frame.result.cell_contents

    def state(self) -> State:
        return State([self.trace.journal, *self.frame.roots()], self.values)

    def _reason(self, what: str) -> Reason:
        return self.trace.reason(what, self.frame.source if self.frame else None)

    # Paths

    @contextlib.contextmanager
    def _within(self, **flags: bool) -> Iterator[None]:
        before = {name: getattr(self, name) for name in flags}
        vars(self).update(flags)
        try:
            yield
        finally:
            vars(self).update(before)

    def follow(self, paths: Paths, key: Hashable, run: Callable[[], Paths], is_arm: bool = False) -> Paths:
        if len(paths) <= 1:
            return self.brancher.follow(paths, key, run)
        with self._within(_is_conditional=True, _is_in_arm=self._is_in_arm or is_arm), raising_warnings():
            return self.brancher.follow(paths, key, run)  # a warning from constants is for Python to give

    def in_turn(self, run: Callable[[], Paths]) -> Paths:
        with self._within(_is_conditional=False, _is_in_arm=False, _is_in_turn=True):
            return run()

    def fork_on(self, value: Any) -> Paths:
        """Return the paths on which a value is true and on which it is false."""
        value = handler.length() if (handler := planned(value)) else value
        value = self.trace.apply(bool, (value,)) if type(value) is WrapperProxy else value
        size = symbolic(value)
        if size is not None and self.trace.symbols.has_counter(size):
            value = value != 0
        if type(value) is not Tracer:
            with Hooks(on=True):
                return {To.TRUE if value else To.FALSE: None}
        program = self.values.program
        with program.active():
            truth = unions.truth(self.values.operand(value))
            truth = conditions.known(program.peek(truth)) if program.is_constant(truth) else truth
            self.has_forked |= truth.literal is None
            return self.brancher.fork({To.TRUE: truth, To.FALSE: conditions.negated(truth)})

    def poll(self, path: Path, before: ast.stmt) -> None:
        self.loops += 1
        path.state.restore()
        self.frame.statement = before
        if not self.frame.is_resumable and self._has_handler():
            raise Unsupported("a loop under a handler, in code that Python could not go on with")
        with self.values.program.active():
            self.exits.add_poll(self.frame, self.values.node(path.condition), self._has_handler())

    def _leave(self, path: Path, reason: str) -> bool:
        """Make a path that waits exit the plan, if Python can go on from where it is."""
        if not path.last or isinstance(path.last, ast.Return | ast.If | ast.While) or not self.frame.is_resumable:
            return False
        if counts_its_turns(self.frame):
            return False
        path.state.restore()
        self.frame.statement = path.last
        is_done = not isinstance(path.last, ast.Break | ast.Continue)
        self.exits.add(self.frame, self.values.node(path.condition), self._reason(reason), is_done)
        return True

    def _attempt(self, node: ast.stmt, run: Callable[[], Paths]) -> Paths:
        """Trace a simple statement or a test, once for each kind of value that the variables in it may hold."""
        frame = self.frame
        frame.statement, frame.effects = node, self.effects()
        self.statements += 1
        if self.statements > limits.STATEMENTS:
            raise self.abort(self._reason(f"more than {limits.STATEMENTS} statements"), is_fatal=True)
        spend(self.trace, costs.TRACED_STATEMENT_NS, node)
        if self._is_in_try():
            self.lists.note_untraced(frame)
        if found := self._alternatives_in(node):
            return self._for_each(*found, functools.partial(self._attempt, node, run))
        try:
            return run()
        except NoPath:
            return {}
        except Abort as abort:
            return self._exit(abort, node)
        except Exception as error:  # which Python will meet too, if it comes this way
            self.blocks.throw(frame, error)
            reason = str(error) if isinstance(error, Unsupported) else f"{RAISES} {error!r}"
            may_exit = frame.is_resumable and self._is_clean() and _is_shallow(error)
            return self._exit(Abort(self._reason(reason), may_exit), node)
        finally:
            frame.snippet, self._abort = None, None
            frame.kept.clear()

    def _alternatives_in(self, node: ast.stmt) -> tuple[Alternatives, Callable[[Any], None]] | None:
        """Return the value of a variable or a store that a statement names and has several kinds, and its setter."""
        frame, journal = self.frame, self.trace.journal
        for name in frame.routine.reads(node):
            if type(value := frame[name]) is Alternatives:
                return value, functools.partial(assign, frame.cells[name])
        for place in journal.undecided():
            key = place[1].__name__ if type(place[1]) is types.MemberDescriptorType else place[1]
            named = (value for name in frame.routine.reads(node) if type(value := frame[name]) in (str, int))
            if key in trees.keys_in(node) or key in named:
                return journal.waiting()[place], functools.partial(journal.replace, place)
        return None

    def _for_each(self, value: Alternatives, bind: Callable[[Any], None], run: Callable[[], Paths]) -> Paths:
        def bound_to(option: Any) -> Paths:
            bind(option)
            return run()

        with self.values.program.active():
            cases = list(self.values.cases(value))
            paths = self.brancher.fork({at: condition for at, (condition, _) in enumerate(cases)})
        for at, (_, option) in enumerate(cases):
            paths = self.follow(paths, at, functools.partial(bound_to, option), is_arm=True)
        return paths

    def _may_exit(self) -> bool:
        """Return whether only some calls would take an exit at the present statement."""
        is_aside = (self._is_in_arm or self._is_in_turn) and not counts_its_turns(self.frame)
        is_aside |= isinstance(self.frame.routine.locations[self.frame.statement].block[-1], ast.Raise | ast.Assert)
        return self._is_conditional and is_aside

    def _exit(self, abort: Abort, node: ast.stmt) -> Paths:
        """End the current path. One that every call takes is no exception, and Python had better run it all."""
        self.frame.statement, program = node, self.values.program
        is_error = isinstance(self.frame.routine.locations[node].block[-1], ast.Raise | ast.Assert)
        if abort.may_exit and self._may_exit():
            with program.active(), contextlib.suppress(Unsupported):
                self.exits.add(self.frame, conditions.known(True), abort.reason)
                if not is_error:
                    self.exits.at_arms.add(abort.reason)
                    self.lists.note_untraced(self.frame)
                return {}
        if is_error and self._is_conditional and not abort.is_fatal and program.can_rerun:
            with program.active():
                program.rerun_if(conditions.known(True))
            return {}
        # Raising the one that this frame holds would make a cycle, which would keep the call's arrays alive.
        raise Abort(abort.reason, is_fatal=abort.is_fatal, fault=abort.fault) from None

    # Statements

    def block(self, body: list[ast.stmt]) -> Paths:
        paths: Paths = {To.NEXT: None}
        for at, node in enumerate(body):
            paths = self._statement(node)
            if len(paths) > 1 or To.NEXT not in paths:
                return (
                    self.follow(paths, To.NEXT, functools.partial(self.block, body[at + 1 :]))
                    if body[at + 1 :]
                    else paths
                )
        return paths

    def _statement(self, node: ast.stmt) -> Paths:
        match node:
            case ast.If():
                paths = self.follow(self.test(node), To.TRUE, functools.partial(self.block, node.body), is_arm=True)
                return self.follow(paths, To.FALSE, functools.partial(self.block, node.orelse), is_arm=True)
            case ast.While():
                self._before_loop(node)
                return LoopRun(self, self.frame, node, None).run()
            case ast.For():
                self._before_loop(node)
                return self._for(node)
            case ast.Expr(value=ast.Yield()) if self.frame.consume:
                return self._yield(node)
            case ast.Try():
                return self.blocks.try_(node)
            case ast.With():
                return self.blocks.with_(node)
        return self._attempt(node, functools.partial(self._simple, node))

    def _yield(self, node: ast.Expr) -> Paths:
        frame, value = self.frame, node.value.value  # type: ignore[attr-defined]

        def evaluated() -> Paths:
            frame.result.cell_contents = value and self._value(value)
            frame.keep_only(frame.routine.liveness.after[node])
            return {To.NEXT: None}

        def consumed() -> Paths:
            frame.statement, item, frame.result.cell_contents = node, frame.result.cell_contents, None
            return frame.consume(item)

        return self.follow(self._attempt(node, evaluated), To.NEXT, consumed)

    def _before_loop(self, node: trees.Loop) -> None:
        """Have a flag that the call has set stored at once. Later, that would undo another thread's clearing it."""
        self._note_callers()
        if self._is_in_turn or not any(type(value) is bool for value in self.trace.journal.waiting().values()):
            return
        self.exits.sets_a_flag = True
        if not self.values.program.region and self.frame.is_resumable:
            self.frame.statement = node
            with self.values.program.active(), contextlib.suppress(Unsupported):
                self.exits.add(self.frame, conditions.known(True), None)

    def _note_callers(self) -> None:
        """Tell the function's loops of the calls that lead here, in case Python has to come this way."""
        for inner, outer in itertools.pairwise(self.frame.stack()):
            if inner.call is not None and outer.snippet:
                file, line = outer.routine.definition.code.co_filename, outer.snippet.nodes[inner.call].lineno
                self.trace.history.loops.callers.add(Source(file, line))

    def _simple(self, node: ast.stmt) -> Paths:
        frame = self.frame
        if isinstance(node, ast.Return):
            return self._returning(node.value and self._value(node.value))
        if isinstance(node, Enter):
            if self.blocks.needs_entering(frame[node.call.value.func.value.id]):  # type: ignore[attr-defined]
                self.evaluate(node.call, is_direct=True)
        elif isinstance(node, _SIMPLE):
            self._run(node)
        elif isinstance(node, ast.Raise) and self.blocks.may_catch(frame):
            self.evaluate(node, is_direct=False)
        elif type(node) not in _JUMPS:
            raise self.abort(self._reason(f"a `{type(node).__name__.lower()}` statement"))
        frame.keep_only(frame.routine.liveness.after[node])
        return {_JUMPS.get(type(node), To.NEXT): None}

    def _unmet_need(
        self, node: ast.stmt | ast.expr, is_direct: bool, is_test: bool = False
    ) -> tuple[Any, Abort | None]:
        """Evaluate a node, and return its value, or else the abort at which Python could take over just that node."""
        try:
            return self.evaluate(node, is_direct, is_test), None
        except Abort as abort:
            if not abort.may_exit or abort.need not in (Need.EFFECT, Need.TEXT):
                raise
            self._abort = None
            return None, abort.with_traceback(None)

    def _value(self, node: ast.expr, is_test: bool = False) -> Any:
        value, abort = self._unmet_need(node, not is_test, is_test)
        if not abort and is_test and held(value):
            held(value).used_as_data()  # type: ignore[union-attr]
            abort = Abort(self._reason("a test of an object from a call that is not compiled"))
        return self.requests.value(self.frame, node, abort.reason, is_test, abort.need is Need.TEXT) if abort else value

    def _run(self, node: ast.stmt) -> None:
        """Trace a simple statement, or have a callback do the rest of it."""
        frame, assigned = self.frame, trees.assigned(node)
        target = node.targets[0] if isinstance(node, ast.Assign) else None
        outside = assigned_outside(self.trace, frame, node)
        _, abort = self._unmet_need(node, isinstance(node, ast.Expr) or type(target) is ast.Name)
        if abort and type(target) is ast.Name:
            value = self.requests.value(frame, node.value, abort.reason, False, abort.need is Need.TEXT)  # type: ignore[attr-defined]
            frame.assign(target.id, value)
        elif abort and assigned:
            raise abort
        elif abort:
            self.requests.statement(frame, node, abort.reason)
        if outside and not store_outside(self.trace, frame, outside):
            raise Abort(self._reason(f"an assignment to {outside[0]} of what a plan cannot make"))

    def _returning(self, value: Any) -> Paths:
        frame = self.frame
        frame.result.cell_contents = value
        frame.keep_only(frame.routine.liveness.after.get(frame.statement, frame.routine.results))
        return {To.RETURN: None}

    def test(self, node: ast.If | ast.While) -> Paths:
        def forked() -> Paths:
            return self.fork_on(self._value(node.test, is_test=True))

        return self._attempt(node, forked)

    def _for(self, node: ast.For) -> Paths:
        self.frame.statement, found = node, list[Any]()
        if isinstance(node.iter, ast.Name) and (call := self.generators.take(self.frame, node.iter.id)):
            return self.generators.loop(call, node)

        def start() -> Paths:
            try:
                with Hooks(on=True):
                    found.append(items_of(self.trace, self.values, self.lists, self.frame, node.iter))
            except Abort as abort:
                if not abort.may_exit or abort.need is not Need.EFFECT or node is self.frame.routine.root_loop:
                    raise
                self._abort = None
                found.append(Pulled(*self.requests.iterator(self.frame, node, abort.reason)))
            return {To.NEXT: None}

        if alternatives := self._alternatives_in(node):
            return self._for_each(*alternatives, functools.partial(self._for, node))
        return self._attempt(node, start) and LoopRun(self, self.frame, node, found[0]).run()

    def evaluate(self, node: ast.stmt | ast.expr, is_direct: bool, is_test: bool = False) -> Any:
        """If it `is_direct`, the value of its outermost expression goes straight to a variable or a result."""
        frame = self.frame
        frame.snippet = snippet = snippet_of(frame.routine, node, is_test)
        function = types.FunctionType(
            snippet.code, frame.scope, None, None, tuple(frame.cells[name] for name in snippet.code.co_freevars)
        )
        outermost = getattr(node, "value", None) if isinstance(node, ast.stmt) else node
        with Hooks(on=True):
            value = function(Observer(self, frame, outermost if is_direct else None))
        if self._abort:
            self._abort.may_exit = False
            raise self._abort
        return value


def _is_shallow(error: Exception) -> bool:
    """Return whether an exception came from a snippet itself, and not from other traced code that it called."""
    step, found = error.__traceback__, 0
    while step:
        found, step = found + (type(step.tb_frame.f_globals) is frames.Scope), step.tb_next
    return found <= 1
