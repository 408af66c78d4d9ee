"""Compiles a loop by itself. Its variables are the arguments, and those that it assigns are the result."""

from __future__ import annotations

import functools
from typing import Any

from jitfuse import _runtime
from jitfuse._runtime import MISSING
from jitfuse.base import counters
from jitfuse.base.errors import Reason
from jitfuse.base.log import log
from jitfuse.frontend import plans
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.capture import with_flow
from jitfuse.frontend.flow.interpreter import Interpreter
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.history import History
from jitfuse.frontend.loops.sites import LoopPlan, LoopSite, ending
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.trace import Trace

_CLOSURE = 1  # the first argument's slot


def _trace_loop(site: LoopSite, arguments: tuple[Any, ...], flow: Interpreter) -> tuple[Any, dict[str, Any]]:
    trace, routine, (closure, *given) = flow.trace, site.routine, arguments
    membrane, variables, changed = trace.membrane, {}, trees.assigned(*routine.body)
    membrane.guard_globals(closure, _CLOSURE)
    trace.enter(routine.definition.code)
    names = closure.__code__.co_freevars
    cells = {name: membrane.cell(closure, _CLOSURE, at) for at, name in enumerate(names) if name not in routine.own}
    for slot, (name, value) in enumerate(zip(site.inputs, given), _CLOSURE + 1):
        if value is MISSING:
            membrane.test("is", slot, MISSING)
            continue
        if type(value) is int and name in changed:
            trace.history.variation.expect_to_vary(name)
        variables[name] = membrane.wrap(value, slot, argument=True)
    flow.exits.real_cells = {name: (_CLOSURE, at) for at, name in enumerate(names) if name in routine.own}
    trace.tripwire.arm()
    value = flow.run(routine, cells, variables, membrane.scope(closure), call=0)
    trace.tripwire.disarm()
    if any(membrane.cells.has_copied(cell) for name, cell in zip(names, closure.__closure__ or ()) if name in changed):
        trace.give_up_plan("it assigns a variable that a function made before it reads")
    if not flow.loops and not flow.has_forked:
        trace.give_up_plan("it has few iterations, or goes over a list")
    assert flow.root
    return value, {name: flow.root[name] for name in sorted(routine.results)}


def compile_loop(parent: History, site: LoopSite, arguments: tuple[Any, ...]) -> LoopPlan:
    account = parent.account
    if not (account.is_open if site.history else account.may_compile(site.source)):
        return LoopPlan(
            None, Reason("the calls have not taken long enough to pay for more compiling", site.source), is_final=False
        )
    counters.count("traces")
    site.history = site.history or History(parent.name, parent.package, parent.options, parent.loops, account)
    site.history.callback_sites = parent.callback_sites
    trace = Trace(site.history, Script(["the loop", "its closure", *site.inputs]), site.history.new_bill(site.source))
    trace.lessons.has_sampled, trace.lessons.allows_reruns = True, False  # no run of the loop alone can show results
    trace.on_exit, entry, reason = ending, None, None
    try:
        value = with_flow(trace, functools.partial(_trace_loop, site, arguments))
        statements = len(site.routine.locations) + trace.estimate.operations
        entry = plans.plan(trace, (len(arguments), ()), value)
    except Abort as abort:
        reason = abort.reason.if_nothing_raised()  # if it does raise, the user has the traceback
        trace.faults += [abort.fault] if abort.fault else []
    finally:
        trace.end()
    account.settle(trace.bill, entry, has_plan=entry is not None)
    _runtime.set_account(site.dispatcher, account)
    if trace.faults:
        parent.report_fault(trace.faults[0])
    if entry:
        entry.run_python()
        return LoopPlan(entry, None, statements, estimate=entry.report.estimate)
    log.info("Python runs the loop at %s: %s", site.source, reason)
    return LoopPlan(None, reason or Reason("the compiler failed", site.source), is_final=not trace.bill.has_run_out)
