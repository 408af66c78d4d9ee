"""Offers each loop to its site as it is about to start, in traced code and in code that NumPy runs."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from jitfuse import _runtime
from jitfuse.base.callers import call_as_user
from jitfuse.base.error_state import UNCHECKED
from jitfuse.base.errors import Source
from jitfuse.frontend.history import OfferedLoop
from jitfuse.frontend.inspection import bytecode, frames
from jitfuse.frontend.loops.sites import Ending, LoopPlan, LoopSite
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.syntax import lifting, trees
from jitfuse.frontend.syntax.routine import Routine, routine_of
from jitfuse.frontend.trace import Trace

_OUTCOMES = {lifting.EXHAUSTED: True, lifting.BROKEN: False}


def _in_trace(trace: Trace, site: LoopSite, frame: FrameType, closure: FunctionType) -> Ending | None:
    """Run a loop of traced code on the real values."""

    def real(value: Any) -> Any:
        if type(value) in (list, dict):
            trace.go_eager(f"a compiled loop uses a {type(value).__name__}")
        return trace.outbound.unwrap(value)

    def traced(value: Any) -> Any:
        return real(value) if type(value) in (list, dict) or trace.phase is EAGER else trace.membrane.wrap(value)

    trace.give_up_plan(trace.loop_reason) if trace.phase is PLANNING else trace.flush()
    trace.estimate.crossings += 8
    if site.routine.captured:
        trace.go_eager("a compiled loop assigns a variable that a closure shares")
    variables = frames.variables(frame)
    given = {name: real(variables[name]) for name in site.inputs if name in variables}
    if trace.phase is not EAGER:
        trace.membrane.wrapping.before_effect()
    gain_ns = site.gain_ns
    try:
        end = site.run(trace.outbound.closure_of(closure), given)
    finally:
        trace.membrane.release.hot.credit(site.gain_ns - gain_ns)
        trace.membrane.cells.refresh()
        trace.membrane.wrapping.after_effect()
    if end is None:
        return None
    found = {name: traced(value) for name, value in end.variables.items() if name in site.routine.results}
    return end._replace(value=traced(end.value), variables=found)


class Hook:
    """A constant of lifted code. The collector cannot see through code, so it holds nothing strongly."""

    __slots__ = ("_site",)

    def __init__(self, site: LoopSite) -> None:
        self._site = weakref.ref(site)

    def run(self, closure: FunctionType) -> bool | tuple[Any] | None:
        if (site := self._site()) is None or _runtime.error_state() & UNCHECKED:
            return None
        if site.is_paused():
            site.leave_to_python()
            return None
        frame = sys._getframe(1)
        if type(frame.f_globals) is not frames.Scope:
            variables = frames.variables(frame)
            end = site.run(closure, {name: variables[name] for name in site.inputs if name in variables})
        elif (trace := Trace.of(frame.f_globals)).offers(site):
            end = _in_trace(trace, site, frame, closure)
        else:
            return None
        if end is None:
            return None
        results = site.routine.results - {site.inputs[0]}
        frames.assign_all(frame, {name: x for name, x in end.variables.items() if name in results})
        if end.errors:
            raise end.errors.pop()
        return _OUTCOMES.get(end.value, (end.value,)) if type(end.value) is str else (end.value,)


class _Relay:
    """A constant of lifted code, through which it calls the helpers that lead to a loop, and reports a loop's end."""

    def __init__(self, loops: Loops) -> None:
        self._loops = weakref.ref(loops)

    def lift(self, function: Any) -> Any:
        return function if (loops := self._loops()) is None else loops.lift(function)

    def after_loops(self) -> None:
        if type(scope := sys._getframe(1).f_globals) is frames.Scope and not (trace := Trace.of(scope)).finished:
            trace.membrane.release.resume()


class Loops:
    """The loops of one compiled function, and of the helpers that it has called."""

    def __init__(
        self, compile_: Callable[[LoopSite, tuple[Any, ...]], LoopPlan], report_fault: Callable[[Exception], None]
    ) -> None:
        self.callers = set[Source]()  # the lines through which loops have been reached
        self.traced: dict[CodeType, CodeType | None] = {}  # each with its lifted form for tracing, if that is made
        self.sites: list[LoopSite] = []
        self._compile, self.report_fault = compile_, report_fault
        self._lifted: dict[CodeType, tuple[int, CodeType]] = {}  # each after the number of callers that it knows of
        self._hooks: dict[trees.Loop, tuple[Hook, LoopSite]] = {}

    def hook(self, routine: Routine, loop: trees.Loop) -> Hook | None:
        if loop not in self._hooks:
            site = LoopSite(routine, loop, self, self._compile)
            self._hooks[loop] = Hook(site), site
            self.sites.append(site)
        hook, site = self._hooks[loop]
        return None if site.has_lost else hook

    def forget_lifted(self) -> None:
        """Have code lifted afresh, without the hooks of the loops that are left to Python."""
        self._lifted.clear()

    def _code(self, function: FunctionType, lines: set[int], is_traced: bool = False) -> CodeType:
        code = function.__code__
        try:
            with _runtime.Hooks(on=False):
                routine = routine_of(code, function.__globals__) if lines or bytecode.has_loop(code) else None
                return (
                    lifting.lifted(routine, function.__globals__, self.hook, _Relay(self), lines, is_traced)
                    if routine
                    else code
                )
        except Exception as fault:
            self.report_fault(fault)
            return code

    def for_tracing(self, function: FunctionType) -> CodeType:
        code = self.traced[function.__code__] = self.traced.get(function.__code__) or self._code(
            function, set(), is_traced=True
        )
        return code

    def may_warn(self) -> bool:
        """Return whether traced code gives a warning or a log record that can name one of its callers."""
        return any(map(bytecode.may_name_a_caller, self.traced))

    def lift(self, function: Any) -> Any:
        """Return a callable's twin with hooks. It is made afresh, since a function's defaults and code can change."""
        kind = type(function)
        if kind is FunctionType:
            if (code := function.__code__) not in self.traced:
                return function
            if self._lifted.get(code, (-1,))[0] != len(self.callers):
                lines = {line for file, line in self.callers if file == code.co_filename}
                self._lifted[code] = len(self.callers), self._code(function, lines)
            twin = FunctionType(
                self._lifted[code][1], function.__globals__, None, function.__defaults__, function.__closure__
            )
            twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
            return twin
        if kind is MethodType:
            lifted = self.lift(function.__func__)
            return function if lifted is function.__func__ else MethodType(lifted, function.__self__)
        if kind is functools.partial:
            return functools.partial(self.lift(function.func), *function.args, **function.keywords)
        call = next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)
        return MethodType(self.lift(call), function) if type(call) is FunctionType else function

    def run_plain(self, sites: Sequence[OfferedLoop], run: Callable[[Any], None]) -> None:
        """Have `run` set what later calls run. That keeps the hooks only for as long as one of these sites may pay."""
        kept = [site for site in sites if not site.has_lost]
        run(_Hooked(self, kept, run) if kept else None)


class _Hooked:
    """Numpy mode for a function with loops that may be compiled: it runs on real arrays, with a hook before each."""

    def __init__(self, loops: Loops, sites: list[OfferedLoop], run: Callable[[Any], None]) -> None:
        self._loops, self._sites, self._run = loops, sites, run
        self._may_warn = loops.may_warn()

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            lifted = self._loops.lift(function)
            return call_as_user(lifted, args, kwargs) if self._may_warn else lifted(*args, **kwargs)
        finally:
            if any(site.has_lost for site in self._sites):
                self._loops.forget_lifted()
                self._loops.run_plain(self._sites, self._run)
