"""One call of a compiled function that no plan served: capture it, finish it, and say how its like should run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base import counters
from jitfuse.base.callers import call_as_user
from jitfuse.base.errors import Reason, Unsupported, defined_at
from jitfuse.base.loading import preload
from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.base.rules import RuleError
from jitfuse.codegen.records import structure
from jitfuse.frontend import plans
from jitfuse.frontend.account import THE_CALL, Account, Bill
from jitfuse.frontend.base_trace import Restart
from jitfuse.frontend.entries.entry import Entry, Report
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.guards.script import Instruction, Script
from jitfuse.frontend.history import History
from jitfuse.frontend.inspection import bytecode
from jitfuse.frontend.lessons import Lessons
from jitfuse.frontend.loops.hooks import Loops
from jitfuse.frontend.loops.sites import LoopPlan, LoopSite
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.sampling import watching_returns
from jitfuse.frontend.timing.breakdown import Breakdown
from jitfuse.frontend.timing.stopwatch import PAUSED, HeldBack, Stopwatch
from jitfuse.frontend.trace import Trace

_LIKE_SIZES = 4  # the factor by which they may differ
_STRIKES = 3  # warm calls that did not pay
_GIVEN_UP = 1 << 30  # failures to capture control flow, after which it is never tried


@structure
class Outcome:
    entry: Entry | None = None  # none, if the call raised before it showed its mode
    value: Any = None
    error: BaseException | None = None
    fault: Exception | None = None
    shows_mode: bool = True
    plain_seconds: float = 0  # that Python and NumPy took for the call
    would_run_out: Reason | None = None  # where the account that the function's own one imitates would have

    def result(self) -> Any:
        error, self.error = self.error, None  # the traceback would otherwise keep itself alive
        if error is None:
            return self.value
        try:
            raise error
        finally:
            del error


def _finish(trace: Trace, value: Any) -> Any:
    """Runs what is left of the tape, and gives the real value."""
    trace.unwind_if_unsafe()
    trace.tripwire.disarm()
    trace.stop_planning()
    trace.history.planning_lock.release()
    try:
        trace.flush()
        if not trace.finished:
            value = trace.outbound.unwrap(value)
            trace.outbound.sweep()
        return value
    finally:
        trace.end()


def _like_calls(trace: Trace) -> tuple[Instruction, ...]:
    """Return the guards of an entry under which Python runs again. It holds for sizes like those that are symbols."""
    symbols, variation = trace.symbols, trace.history.variation
    for symbol in list(symbols.ranges):
        size = symbols.values[symbol]
        symbols.confine(symbol, size // _LIKE_SIZES, max(size, 8) * _LIKE_SIZES)
    return trace.guards.loosened(lambda name, value: ".shape[" not in name and variation.is_option(name, value))


def _placed(reason: Reason, function: Any) -> Reason:
    return reason if reason.source else replace(reason, source=defined_at(function))


def _fallback(trace: Trace, function: Any, signature: tuple[int, tuple[str, ...]]) -> Entry:
    reasons = [_placed(reason, function) for reason in trace.reasons]
    report = Report("segments", reasons, [plan for entry in trace.used for plan in entry.report.plans])
    report.loops = [site for site in trace.sites if site.runs or not trace.history.is_foreign(site.source.file)]
    report.stopwatch = trace.bill.stopwatch
    entry = Entry(*signature, _like_calls(trace), report)
    covers_plans = trace.guards.branches_on_data or (trace.late_guards > 0 and trace.history.branching_plans > 0)
    entry.names, entry.is_provisional = trace.guards.names, trace.bill.has_run_out
    entry.is_last_resort = covers_plans or entry.is_provisional
    entry.run_python(_Segments(trace.history, entry))
    _step_aside_unless_it_pays(trace, entry, function, trace.estimate.pays())
    return entry


def _is_the_users(error: BaseException | None) -> bool:
    """Return whether NumPy would raise this error again."""
    return isinstance(error, Exception) and not isinstance(error, RuleError)


def _for_errors(trace: Trace, function: Any, signature: tuple[int, tuple[str, ...]]) -> Entry:
    """Return an entry by which NumPy runs the calls that are like one that has raised, until one of them returns."""
    entry = Entry(*signature, _like_calls(trace), Report("numpy", [Reason("the call raises", defined_at(function))]))
    entry.names, entry.is_last_resort, entry.expects_error = trace.guards.names, True, True
    entry.run_python()
    return entry


def _step_aside_unless_it_pays(trace: Trace, entry: Entry, function: Any, pays: bool) -> None:
    if trace.phase is EAGER or trace.faults or (trace.history.options.enabled("step_aside") and not pays):
        if trace.phase is not EAGER and not trace.faults:
            entry.report.reasons.append(
                Reason("too few items in each operation to gain from compiled segments", defined_at(function))
            )
        elif not trace.is_first:
            entry.report.reasons += [_placed(reason, function) for reason in trace.reasons]
        entry.report.mode, entry.report.plans = "numpy", []
        met = trace.history.loops.sites if trace.bill.has_run_out else trace.sites
        sites = [site for site in met if site.runs or (trace.estimate.is_busy and not site.reason)]
        for site in sites if trace.used and not trace.faults else ():
            site.was_rolled |= site.source in trace.rolled
        trace.history.loops.run_plain([] if trace.faults else sites, entry.run_python)


def _let_python_take_over(entry: Entry, trace: Trace) -> None:
    """Have the plain function run the calls for which NumPy would warn, and those that the plan gives up."""
    entry.run_python(_Reruns(trace.history, entry) if entry.may_rerun and not trace.error_state else None)


class _Reruns:
    """Runs the calls that a plan gives up. That is meant for errors, so a plan that gives up others is retired."""

    def __init__(self, history: History, entry: Entry) -> None:
        self._history, self._entry, self._strikes = history, weakref.ref(entry), 0

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = call_as_user(function, args, kwargs)
        self._strikes += 1
        if self._history.options.strict:
            raise Unsupported(f"{self._history.name} is not one plan: it handles an error")
        if self._strikes >= _STRIKES and (entry := self._entry()):
            entry.is_spent, self._history.allows_reruns = True, False
        return value


def _is_lazy(function: Any) -> bool:
    return any(
        test(function)
        for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    )


def _run_body(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    membrane, planning = trace.membrane, trace.phase is PLANNING
    given = [function, *args, *kwargs.values()]
    code = function.__code__ if type(function) is FunctionType else None
    membrane.compares_identity = planning and code is not None and bytecode.compares_identity(code)
    names = dict(enumerate(code.co_varnames[: min(code.co_argcount, len(args))], 1)) if code else {}

    def role(slot: int) -> bytecode.Role:
        return bytecode.role_of(code, names[slot]) if slot in names else "other"

    traced = [
        membrane.wrap(value, slot if planning else None, functools.partial(role, slot), argument=True)
        for slot, value in enumerate(given)
    ]
    if trace.is_first and (isinstance(function, type) or _is_lazy(function)):
        trace.go_eager("a class" if isinstance(function, type) else "a generator or coroutine function")
    if trace.phase is EAGER:
        trace.finished = True
        trace.bill.stopwatch.switch(None)
        if trace.bill.has_run_out and trace.history.compiles_loops:
            function = trace.history.loops.lift(function)
        return call_as_user(function, args, kwargs)
    if planning:
        trace.tripwire.arm()
    return traced[0](*traced[1 : len(args) + 1], **dict(zip(kwargs, traced[len(args) + 1 :])))


def _complete(
    trace: Trace, outcome: Outcome, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool
) -> None:
    """Run the body and all that it left waiting. The outcome gets an entry if that was one plan."""
    signature = len(args), tuple(kwargs)
    try:
        value = _run_body(trace, function, args, kwargs)
        trace.tripwire.disarm()
        if trace.still_planning() and not trace.restarts_in and (entry := plans.plan(trace, signature, value)):
            outcome.entry = entry
            _let_python_take_over(entry, trace)
            trace.history.planning_lock.release(entry)
            outcome.value = None if dry else entry.call(function, (*args, *kwargs.values()), signature[1])
            if outcome.value is not MISSING:
                trace.history.branching_plans += trace.late_guards > 0
                return
            outcome.entry, outcome.shows_mode = None, not trace.is_stale()
            trace.give_up_plan("what the function reads changed while it ran")
        outcome.value = _finish(trace, value)
    except Restart:
        raise
    except BaseException as error:
        outcome.error = error
        if not outcome.entry:
            showed_its_mode = trace.estimate.flushes > 0 and trace.phase is not EAGER and not trace.late_guards
            _finish(trace, error)
            outcome.shows_mode &= showed_its_mode


class _ExitsTaken:
    """Finishes the calls that leave their plan."""

    def __init__(self, history: History) -> None:
        self._name, self._is_strict = history.name, history.options.strict
        self.count = 0  # of those that returned, and did not leave at a poll
        self.time = Breakdown()

    def __call__(self, reason: Reason | None, run: Callable[[], Any], cells: object) -> Any:
        with Stopwatch() as stopwatch:
            stopwatch.switch(HeldBack(reason) if reason else PAUSED)
            value = run()
        self.time.add(stopwatch.rest)
        self.count += reason is not None
        if reason and self._is_strict:
            raise Unsupported(f"{self._name} is not one plan: {reason}")
        return value


def _all_paths(
    trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool
) -> Outcome | Reason:
    """Capture every path through the call and run its plan, or else return why not, with nothing done."""
    preload("jitfuse.frontend.flow.capture")
    from jitfuse.frontend.flow.capture import with_flow

    history, signature = trace.history, (len(args), tuple(kwargs))
    trace.on_exit = exits = _ExitsTaken(history)
    try:
        value = with_flow(trace, lambda _: _run_body(trace, function, args, kwargs))
        trace.tripwire.disarm()
        has_loop = bool((flow := plans.interpreter_of(trace)) and flow.loops)
        entry = plans.plan(trace, signature, value)
    except Abort as abort:
        trace.faults += [abort.fault] if abort.fault else []
        return abort.reason
    finally:
        trace.end()
    if not entry:
        return next(iter(trace.reasons))
    _let_python_take_over(entry, trace)
    outcome, entry.report.loops = Outcome(entry), history.loops.sites  # which take over after an exit
    entry.report.after_exits = exits.time
    is_straight = not (has_loop or entry.report.plans[0].data.callbacks)  # late guards and segments compile the rest
    if dry and is_straight and entry.report.estimate and (taken := entry.report.estimate.exits):
        return next(iter(taken))
    history.planning_lock.release(entry)
    try:
        outcome.value = None if dry else entry.call(function, (*args, *kwargs.values()), signature[1])
    except BaseException as error:
        outcome.error = error
    if outcome.value is MISSING:
        return Reason("what the function reads changed while it ran")
    if exits.count and is_straight:
        history.flow_plans, history.flow_failures, outcome.entry = 0, _GIVEN_UP, None
    else:
        history.flow_plans += 1
    return outcome


def _one_path(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool) -> Outcome | None:
    """Trace the way that this call takes. Return None, with nothing done, if it had better trace them all."""
    outcome, signature = Outcome(), (len(args), tuple(kwargs))
    try:
        try:
            _complete(trace, outcome, function, args, kwargs, dry)
        except Restart:
            outcome.error = None
        if trace.restarts_in is PLANNING:
            return None
        if trace.restarts_in:
            trace.restart()
            _complete(trace, outcome, function, args, kwargs, dry)
    finally:
        trace.bill.stopwatch.switch(PAUSED)
        trace.end()
    trace.bill.tracing_ns += trace.estimate.wasted_ns
    if outcome.shows_mode and not outcome.entry:
        outcome.entry, outcome.fault = _fallback(trace, function, signature), next(iter(trace.faults), None)
    elif not outcome.entry and _is_the_users(outcome.error) and trace.steps_aside and not dry:
        outcome.entry = _for_errors(trace, function, signature)
    return outcome


class _Capture:
    """The traces of one call: along its own path, and along every path if that is needed."""

    def __init__(
        self, function: Any, history: History, bill: Bill, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool
    ) -> None:
        self._history, self._bill, self._call, self._dry = history, bill, (function, args, kwargs), dry
        self._names = [history.name, *(f"argument {position}" for position in range(len(args))), *kwargs]
        self._lessons = Lessons()
        self._faults: list[Exception] = []

    def _trace(self) -> Trace:
        return Trace(self._history, Script(self._names), self._bill, self._lessons, self._dry)

    def _along_one_path(self, may_want_flow: bool, earlier: Trace | None = None) -> Outcome | Trace:
        """Run the call, or return the trace that has found, with nothing done, that it had better trace every path."""
        while True:
            trace = self._trace()
            trace.may_want_flow = may_want_flow
            if earlier:
                trace.wanted_flow, trace.loop_reason = earlier.wanted_flow, earlier.loop_reason
            if outcome := _one_path(trace, *self._call, self._dry):
                return outcome
            if trace.may_want_flow:  # and otherwise it has only stopped following a package
                return trace

    def _along_all_paths(self, dry: bool) -> Outcome | Reason:
        if isinstance(found := _all_paths(trace := self._trace(), *self._call, dry), Reason):
            log.debug("the control flow of %s is not captured: %s", self._history.name, found)
            self._history.flow_failures += not (self._bill.has_run_out or self._lessons.wants_samples)
            self._faults += trace.faults
        return found

    def run(self) -> Outcome:
        history, lessons, reason = self._history, self._lessons, None
        if isinstance(first := self._along_one_path(history.options.enabled("translation")), Outcome):
            return first
        if history.tries_flow:
            if isinstance(found := self._along_all_paths(self._dry), Outcome):
                return found
            reason = found
        with watching_returns(lessons) if lessons.wants_samples else contextlib.nullcontext():
            outcome = self._along_one_path(False, first)
        assert isinstance(outcome, Outcome)
        if lessons.wants_samples and outcome.error is None and not outcome.fault:
            lessons.wants_samples, lessons.has_sampled = False, True
            if isinstance(found := self._along_all_paths(dry=True), Outcome):
                outcome.entry = found.entry
                return outcome
            reason = found
        if outcome.entry and reason and (self._faults or outcome.entry.report.mode != "plan"):
            reason = _placed(reason if outcome.error else reason.if_nothing_raised(), self._call[0])
            others = [r for r in outcome.entry.report.reasons if r.source != reason.source or r.what not in reason.what]
            outcome.entry.report.reasons = [reason, *others]  # those follow from it
        outcome.fault = outcome.fault or next(iter(self._faults), None)
        return outcome


def capture(
    function: Any, history: History, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool = False
) -> Outcome:
    """Run the function, once, and charge its account. If `dry`, a call that is one plan is only compiled."""
    counters.count("traces")
    bill = history.new_bill(THE_CALL)
    bill.take_sample()
    with bill.stopwatch:
        outcome = _Capture(function, history, bill, args, kwargs, dry).run()
    outcome.plain_seconds = bill.stopwatch.measured_ns / 1e9
    outcome.would_run_out = bill.would_run_out and _placed(bill.would_run_out, function)
    mode = outcome.entry.report.mode if outcome.entry else None
    history.account.settle(bill, outcome.entry, has_plan=mode == "plan")
    history.account.expect(bill.time, (*args, *kwargs.values()))
    history.has_stepped_aside = mode == "numpy"
    return outcome


def new_history(name: str, function: Callable[..., Any], options: Options, is_limited: bool) -> History:
    """Return the history of a function that has not been called yet. Unless `is_limited`, its account has no end."""

    def compile_(site: LoopSite, arguments: tuple[Any, ...]) -> LoopPlan:
        preload("jitfuse.frontend.loops.compiling")
        from jitfuse.frontend.loops.compiling import compile_loop

        return compile_loop(history, site, arguments)

    loops = Loops(compile_, lambda fault: history.report_fault(fault))
    history: History = History(name, History.package_of(function), options, loops, Account(is_limited))
    return history


class _Segments:
    """Runs the function again on tracers, with no guards, since Python reads everything afresh."""

    def __init__(self, history: History, entry: Entry) -> None:
        self.history, self.entry = history, entry
        self.calls = self.strikes = 0

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.history.is_running():
            return function(*args, **kwargs)
        trace = Trace(self.history, None, Bill(account := self.history.account, THE_CALL))
        try:
            value = _run_body(trace, function, args, kwargs)
        except BaseException as error:
            _finish(trace, error)
            raise
        value = _finish(trace, value)
        account.earn(trace.estimate.gain)
        self.calls += 1
        if self.calls > 2:  # a tape is compiled when it comes for the second time
            self.strikes = max(0, self.strikes + (-1 if trace.estimate.pays_as_it_ran() else 1))
        _step_aside_unless_it_pays(trace, self.entry, function, self.strikes < _STRIKES)
        if trace.faults:
            self.history.report_fault(trace.faults[0])
        return value
