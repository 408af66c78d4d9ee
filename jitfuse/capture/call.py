"""One call of a compiled function that no plan served: capture it, finish it, and say how its like should run."""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from jitfuse._runtime import MISSING
from jitfuse.base import counters
from jitfuse.base.callers import call_as_user
from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.base.rules import RuleError
from jitfuse.capture import bytecode
from jitfuse.capture.entries import Entry, Report, plan_entry
from jitfuse.capture.history import History
from jitfuse.capture.hooked import run_plain
from jitfuse.capture.journal import resolver
from jitfuse.capture.ledger import pays_for_numpy_steps
from jitfuse.capture.results import Description
from jitfuse.capture.script import Script
from jitfuse.capture.trace import Restart, Trace
from jitfuse.ir.node import Item
from jitfuse.lower.steps import nbytes_of

_STRIKES = 3  # warm calls that did not pay
_MANY_OPERATIONS = 100  # enough to try the loops that were traced


@dataclass
class Outcome:
    entry: Entry | None = None  # none, if the call raised before it showed its mode
    value: Any = None
    error: BaseException | None = None
    fault: Exception | None = None
    shows_mode: bool = True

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
    trace.planning = False
    try:
        trace.flush()
        if not trace.finished:
            value = trace.exits.unwrap(value)
            trace.exits.sweep()
        return value
    finally:
        trace.end()


def _plan(trace: Trace, signature: tuple[int, tuple[str, ...]], value: Any) -> Entry | None:
    segment, options = trace.segment, trace.history.options
    trace.sharing.release()  # the guards read everything again
    steps_aside = options.enabled("step_aside") and not options.strict
    if steps_aside and segment.step.previous is None:
        trace.go_eager("the function does no array work")
        return None
    trace.membrane.guard_identities()
    try:
        recorder = trace.recorder()
        recorder.abandon_trials()
        description = Description(recorder.program, resolver(trace, recorder))
        build, failures = description.of(value, trace.journal.stores.values()), trace.journal.failures
        claimed = trace.journal.claimed()
        entry = plan_entry(recorder.program, trace.guards, signature, description, build, options, failures, claimed)
    except Unsupported as error:
        trace.give_up_plan(str(error))
        return None
    except RuleError:
        raise
    except Exception as fault:
        trace.fail(fault)
        return None
    if not trace.still_planning():
        return None
    (plan,) = entry.report.plans
    by_numpy = [next(iter(step.group.nodes)) for step in plan.all_steps if step.kind == "numpy"]
    entry.report.reasons = [Reason(f"{node.op} is a NumPy step", node.source) for node in by_numpy]
    results = [
        node
        for part in plan.with_bodies()
        for node in part.graph
        if isinstance(node, Item) and node.operands[0] in by_numpy
    ]
    copied = sum(map(nbytes_of, results))
    gain = sum(gain for tracer, gain in segment.pending if tracer() is None)
    pays = pays_for_numpy_steps(gain, trace.ledger.operations, len(by_numpy), copied)
    if steps_aside and by_numpy and (len(by_numpy) == len(plan.all_steps) or not pays):
        trace.reasons.update(dict.fromkeys(entry.report.reasons))
        trace.go_eager("too little fuses around the NumPy steps")
        return None
    return entry


def _where(function: Any) -> Source | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if code else None


def _fallback(trace: Trace, function: Any, signature: tuple[int, tuple[str, ...]]) -> Entry:
    reasons = [
        reason if reason.source else Reason(reason.what, _where(function), reason.advice) for reason in trace.reasons
    ]
    report = Report("segments", reasons, [plan for entry in trace.used for plan in entry.report.plans])
    report.loops = list(trace.loops)
    entry = Entry(*signature, trace.guards.loosened(trace.history.has_settled), report)
    covers_plans = trace.guards.branches_on_data or (trace.late_guards > 0 and trace.history.branching_plans > 0)
    entry.names, entry.is_last_resort = trace.guards.names, covers_plans
    entry.run_python(_Segments(function, trace.history, entry))
    _judge(trace, entry, function, trace.ledger.pays())
    return entry


def _judge(trace: Trace, entry: Entry, function: Any, pays: bool) -> None:
    if trace.eager or trace.faults or (trace.history.options.enabled("step_aside") and not pays):
        if not trace.eager and not trace.faults:
            entry.report.reasons.append(Reason("too few items an operation to pay for segments", _where(function)))
        elif not trace.is_first:
            entry.report.reasons += trace.reasons
        entry.report.mode, entry.report.plans = "numpy", []
        is_busy = trace.ledger.operations > _MANY_OPERATIONS or trace.ledger.has_rolled
        sites = {site: callers for site, callers in trace.loops.items() if site.runs or (is_busy and not site.reason)}
        run_plain(function, trace.history.loops, {} if trace.faults else sites, entry.run_python)


def _is_lazy(function: Any) -> bool:
    return any(
        test(function)
        for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    )


def _run_body(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    membrane, planning = trace.membrane, trace.planning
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
    if trace.eager:
        trace.finished = True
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
        if trace.still_planning() and not trace.must_restart and (entry := _plan(trace, signature, value)):
            outcome.entry = entry
            entry.run_python(function)  # where NumPy would warn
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
            showed_its_mode = trace.ledger.flushes > 0 and not trace.eager and not trace.late_guards
            _finish(trace, error)
            outcome.shows_mode &= showed_its_mode


def capture(
    function: Any, history: History, args: tuple[Any, ...], kwargs: dict[str, Any], dry: bool = False
) -> Outcome:
    """Runs the function, once. If `dry`, a call that is one plan is only compiled."""
    counters.count("traces")
    signature = len(args), tuple(kwargs)
    names = [history.name, *(f"argument {position}" for position in range(len(args))), *kwargs]
    trace, outcome = Trace(history, Script(names), always_compiles=dry), Outcome()
    try:
        try:
            _complete(trace, outcome, function, args, kwargs, dry)
        except Restart:
            outcome.error = None
        if trace.must_restart:
            trace.restart()
            _complete(trace, outcome, function, args, kwargs, dry)
    finally:
        trace.end()
    if outcome.shows_mode and not outcome.entry:
        outcome.entry, outcome.fault = _fallback(trace, function, signature), next(iter(trace.faults), None)
    return outcome


class _Segments:
    """Runs the function again on tracers, with no guards, since Python reads everything afresh."""

    def __init__(self, function: Any, history: History, entry: Entry) -> None:
        self.function, self.history, self.entry = function, history, entry
        self.calls = self.strikes = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.history.is_running():
            return self.function(*args, **kwargs)
        trace = Trace(self.history, None)
        try:
            value = _run_body(trace, self.function, args, kwargs)
        except BaseException as error:
            _finish(trace, error)
            raise
        value = _finish(trace, value)
        self.calls += 1
        if self.calls > 2:  # a tape is compiled when it comes for the second time
            self.strikes = max(0, self.strikes + (-1 if trace.ledger.pays_as_it_ran() else 1))
        _judge(trace, self.entry, self.function, self.strikes < _STRIKES)
        if trace.faults:
            self.history.report_fault(trace.faults[0])
        return value
