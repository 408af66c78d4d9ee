"""Offers each loop to `translate/` as it is about to start, in traced code and in code that NumPy runs."""

from __future__ import annotations

import ast
import functools
import sys
import types
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse import _runtime
from jitfuse._runtime import MISSING
from jitfuse.base.error_state import UNCHECKED, ErrorState
from jitfuse.base.errors import Reason, Source
from jitfuse.capture import bytecode, frames
from jitfuse.capture.number import Number
from jitfuse.capture.proxy import PROXIES, handler_of
from jitfuse.capture.tracer import Tracer, is_pending
from jitfuse.translate import lifting, source
from jitfuse.translate.outside import Scope, Sketch
from jitfuse.translate.site import Site

if TYPE_CHECKING:
    from jitfuse.capture.trace import Trace
    from jitfuse.translate.translation import Outcome

_DEEPEST_SKETCH = 3
_LEFT_TO_PYTHON = int(ErrorState.RAISES | UNCHECKED)  # a translated loop tests for no floating-point error


def _sketch(trace: Trace, value: Any, depth: int = 0) -> Any:
    """Something of the type that a value stands for, found with no flush."""
    kind = type(value)
    if kind is Tracer and is_pending(value):
        facts = value._real
        if facts.kind is not np.ndarray:
            return facts.kind(0)
        if facts.shape is None:
            return np.zeros((0,) * facts.ndim, facts.dtype)
        shape, strides = (tuple(map(trace.symbols.value, sizes)) for sizes in (facts.shape, facts.strides))
        return Sketch(facts.dtype, shape, strides, int(np.prod(shape)))
    if kind is Tracer or kind is Number:
        return value._real
    if kind in (list, tuple) and depth < _DEEPEST_SKETCH:
        return kind(_sketch(trace, item, depth + 1) for item in value)
    return handler_of(value).real if kind in PROXIES else value


def _scope(frame: FrameType, convert: Callable[[Any], Any] | None = None) -> Scope:
    variables, names = frames.variables(frame), frame.f_globals
    if convert is None:
        return Scope(lambda name: variables.get(name, MISSING), names, frame.f_builtins)
    assert isinstance(names, frames.Scope)
    return Scope(lambda name: convert(variables[name]) if name in variables else MISSING, names.real, names.builtins)


class Hook:
    """A constant of lifted code. The collector cannot see through code, so it holds nothing strongly."""

    __slots__ = ("_loops", "_site", "_skips")

    def __init__(self, loops: Loops, site: Site) -> None:
        self._loops, self._site, self._skips = weakref.ref(loops), weakref.ref(site), 0

    def run(self) -> bool | tuple[Any]:
        if self._skips > 0:
            self._skips -= 1
            return False
        frame, loops, site = sys._getframe(1), self._loops(), self._site()
        if loops is None or site is None or _runtime.error_state() & _LEFT_TO_PYTHON:
            return False
        trace = frame.f_globals.membrane.trace if type(frame.f_globals) is frames.Scope else None
        if trace is None:
            outcome = self._attempt(site, frame, lambda: _scope(frame), loops.report_fault)
        elif self._is_wanted_in(trace, site, frame):
            outcome = self._in_trace(trace, site, frame)
        else:
            return False
        self._skips = self._skips or site.account(outcome)
        if outcome is None or (variables := outcome.variables) is None:
            return False
        frames.assign_all(frame, variables)
        if outcome.interruption:
            raise outcome.interruption
        return True if outcome.result is MISSING else (outcome.result,)

    def _translation(
        self, site: Site, frame: FrameType, scope: Scope, fail: Callable[[Exception], None], load: bool
    ) -> Any:
        try:
            found = site.translation(frame.f_code, scope)
            if found and load:
                found[0].load()
            return found
        except (RecursionError, MemoryError) as error:
            site.reason = Reason(f"translating it raised {type(error).__name__}", site.source)
        except Exception as fault:
            self._skips = sys.maxsize
            fail(fault)
        return None

    def _attempt(
        self, site: Site, frame: FrameType, scope_now: Callable[[], Scope], fail: Callable[[Exception], None]
    ) -> Outcome | None:
        found = self._translation(site, frame, scope_now(), fail, load=True)
        return found and site.run(found, scope_now)

    def _is_wanted_in(self, trace: Trace, site: Site, frame: FrameType) -> bool:
        """Tracing makes better code of any loop that it can follow, and a refusal must cost it no flush."""
        if trace.finished:
            return False
        callers = [Source(each.f_code.co_filename, each.f_lineno or 0) for each in frames.traced()][1:]
        trace.loops.setdefault(site, set()).update(callers)
        if trace.eager:
            return True
        if trace.planning and not site.may_look_at_data:
            return False
        found = self._translation(site, frame, _scope(frame, functools.partial(_sketch, trace)), trace.fail, load=False)
        return bool(found) and (found[0].looks_at_data or not trace.planning)

    def _in_trace(self, trace: Trace, site: Site, frame: FrameType) -> Outcome | None:
        def real(value: Any) -> Any:
            if type(value) is list:
                trace.go_eager("a translated loop uses a list")
            return trace.exits.unwrap(value)

        def traced(value: Any) -> Any:
            if type(value) is list:
                return real(value)
            return value if value is MISSING or trace.eager else trace.membrane.wrap(value)

        def scope_now() -> Scope:
            trace.membrane.cells.refresh()
            return _scope(frame, real)

        trace.give_up_plan("a branch in a loop needs the value of an array") if trace.planning else trace.flush()
        trace.ledger.crossings += 8
        outcome = self._attempt(site, frame, scope_now, trace.fail)
        if outcome is None or outcome.variables is None:
            return outcome
        variables = {name: traced(value) for name, value in outcome.variables.items()}
        return outcome._replace(variables=variables, result=traced(outcome.result))


class Loops:
    """The loops of one compiled function, and of the helpers that it has called."""

    def __init__(self, report_fault: Callable[[Exception], None]) -> None:
        self.report_fault = report_fault
        self._definitions: dict[CodeType, source.Definition | None] = {}
        self._traced: dict[CodeType, CodeType] = {}
        self._hooks: dict[ast.stmt, tuple[Hook, Site]] = {}

    def _hook_for(self, file: str, loop: ast.For | ast.While, function: ast.FunctionDef, is_inner: bool) -> Hook | None:
        if loop not in self._hooks:
            site = Site(loop, function, file, is_inner)
            self._hooks[loop] = Hook(self, site), site
        hook, site = self._hooks[loop]
        return None if site.has_lost else hook

    def lifted(self, function: types.FunctionType, relay: object = None, lines: Iterable[int] = ()) -> CodeType:
        code = function.__code__
        if not lines and not bytecode.has_loop(code):
            return code
        if code not in self._definitions:
            self._definitions[code] = source.definition_of(code, function.__globals__)
        if (definition := self._definitions[code]) is None:
            return code
        return lifting.lifted(definition, functools.partial(self._hook_for, code.co_filename), relay, set(lines))

    def may_warn(self) -> bool:
        """Return whether traced code gives a warning or a log record that can name one of its callers."""
        return any(map(bytecode.may_name_a_caller, self._traced))

    def has_traced(self, code: CodeType) -> bool:
        return code in self._traced

    def for_tracing(self, function: types.FunctionType) -> CodeType:
        if (code := function.__code__) not in self._traced:
            self._traced[code] = self.lifted(function)
        return self._traced[code]
