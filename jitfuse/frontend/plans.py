"""Makes the entry of a trace that has stayed one plan to its end."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, cast

from jitfuse.base.errors import Unsupported
from jitfuse.base.rules import RuleError
from jitfuse.frontend.effects.results import Description
from jitfuse.frontend.entries.entry import Entry, add_exits, plan_entry
from jitfuse.frontend.guards import polls
from jitfuse.frontend.profit import pays_for_lists, pays_for_numpy_steps
from jitfuse.frontend.spending import time_so_far
from jitfuse.frontend.timing.estimates import Pause, PythonParts, numpy_step
from jitfuse.frontend.trace import Trace
from jitfuse.target import costs

if TYPE_CHECKING:
    from jitfuse.frontend.flow.interpreter import Interpreter

Signature = tuple[int, tuple[str, ...]]  # the number of positional arguments, and the names of the others


def interpreter_of(trace: Trace) -> Interpreter | None:
    return cast("Interpreter | None", trace.flow)


def _python_parts(trace: Trace, flow: Interpreter | None) -> PythonParts:
    if not flow:
        return PythonParts(called_from=trace.history.called_from)
    stubs = ((number, stub.reason) for number, stub in enumerate(trace.journal.exit_stubs))
    exits = {number: reason for number, reason in stubs if reason and reason in flow.exits.at_arms}
    callbacks = [Pause(stub.reason, stub.site) for stub in flow.callbacks.stubs]
    return PythonParts(callbacks, exits, trace.history.called_from, trace.history.account.imitated is not None)


def _entry(trace: Trace, signature: Signature, value: Any) -> Entry:
    recorder, journal, flow = trace.recorder(), trace.journal, interpreter_of(trace)
    recorder.abandon_candidates()
    resolve = journal.resolver(recorder)
    description = Description(recorder.program, (lambda x: resolve(flow.values.late(x))) if flow else resolve)
    build = description.of(value, journal.final)
    description.trim_sorts()
    if any(stub.commit and stub.can_resume for stub in journal.exit_stubs):
        polls.watch_flags(recorder.program, trace.guards, trace.history.options.is_for_gpu)
    options, claimed = trace.history.options, journal.claimed()
    if flow:
        trace.guard(recorder.all_conditions)
        build, claimed = flow.lists.after_stores(build), claimed + flow.lists.claimed
        for stub in journal.exit_stubs:
            stub.leave = (
                stub.leave if stub.follows_a_callback else flow.lists.after_stores(stub.leave, is_cut_short=True)
            )
            stub.commit = stub.commit and flow.lists.after_stores(stub.commit)
    entry = plan_entry(
        recorder.program,
        trace.guards,
        signature,
        description,
        build,
        options,
        journal.failures,
        claimed,
        flow.callbacks.bind_session if flow else lambda guards: None,
        _python_parts(trace, flow),
    )
    if flow:
        flow.lists.retirement.entry = weakref.ref(entry)
    if journal.exit_stubs:
        committed = journal.committed.slot if journal.committed else None
        add_exits(
            entry, trace.guards, journal.exit_stubs, polls.recheck(trace.guards, committed, journal.accumulated())
        )
    needs_polls = flow and (journal.stores or flow.lists.has_stores or flow.exits.has_handlers)
    entry.defers_signals = bool(journal.committed or needs_polls)
    entry.polls_at_once = bool(flow and flow.exits.sets_a_flag)
    return entry


def plan(trace: Trace, signature: Signature, value: Any) -> Entry | None:
    """Return None if the trace had better go on as segments or in NumPy, for which it then has the reason."""
    segment, steps_aside = trace.segment, trace.may_step_aside
    trace.sharing.release()  # the guards read everything again
    if steps_aside and segment.last.previous is None and not trace.estimate.library_ns:
        trace.go_eager("the function does no array work")
        return None
    packed = flow.lists.packed_items if (flow := interpreter_of(trace)) else 0
    if steps_aside and packed and not pays_for_lists(packed, costs.nodes_ns(trace.recorder().program.graph)):
        trace.go_eager("it uses only a few items of a long list")
        return None
    trace.membrane.guard_identities()
    trace.bill.note_time(time_so_far(trace, is_at_end=True))
    if not trace.bill.affords_plan():
        trace.stop_compiling()
        return None
    try:
        entry = _entry(trace, signature, value)
    except (Unsupported, RecursionError) as error:
        trace.give_up_plan(str(error))
        return None
    except RuleError:
        raise
    except Exception as fault:
        trace.fail(fault)
        return None
    if not trace.still_planning():
        return None
    (compiled,) = entry.report.plans
    trace.bill.compile_ns += compiled.data.compile_ns
    by_numpy, called_from = compiled.data.numpy_calls, trace.history.called_from
    entry.report.reasons = [
        numpy_step(call.op, called_from.get(call.source, call.source) if call.source else None) for call in by_numpy
    ]
    copied = sum(call.result_bytes for call in by_numpy)
    gain = sum(gain for tracer, gain in segment.pending if tracer() is None) + trace.estimate.library_ns
    pays = pays_for_numpy_steps(gain, trace.estimate.operations, len(by_numpy), copied)
    if (
        steps_aside
        and by_numpy
        and not compiled.data.callbacks
        and (len(by_numpy) == compiled.data.step_count or not pays)
    ):
        times = entry.report.estimate.known.in_python if entry.report.estimate else {}
        trace.reasons.update(dict.fromkeys(sorted(entry.report.reasons, key=lambda step: -times.get(step, 0))))
        trace.go_eager("too little fuses around the NumPy steps to gain anything")
        return None
    return entry
