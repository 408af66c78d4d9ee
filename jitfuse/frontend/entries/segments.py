"""Runs a tape at a flush: by a compiled plan if it has come before, and otherwise by NumPy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

from jitfuse import _runtime
from jitfuse.base import limits
from jitfuse.base.flags import is_writeable
from jitfuse.frontend.account import Bill
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.effects.results import Description
from jitfuse.frontend.entries import rolled
from jitfuse.frontend.entries.entry import Entry, plan_entry
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.phase import EAGER, Phase
from jitfuse.frontend.profit import CostEstimate
from jitfuse.frontend.tape.operations import Segment
from jitfuse.frontend.tape.recorder import Recorder
from jitfuse.frontend.timing.stopwatch import REPLAYING

_MOST_VARIANTS = 4  # of one tape, for inputs that overlap in other ways, or other numbers of threads


class SegmentUser(rolled.PlanUser, Protocol):
    """A trace, whose state decides whether a tape is worth compiling."""

    phase: Phase
    error_state: int
    always_compiles: bool
    estimate: CostEstimate
    faults: list[Exception]


def _compile(trace: SegmentUser, segment: Segment, inputs: tuple[Any, ...], wanted: Sequence[int]) -> Entry:
    # A tape from planning may leave rare data to Python. NumPy then replays it, as where it would warn.
    recorder = Recorder(segment, lambda: False, is_checked=bool(trace.error_state), allows_reruns=lambda: True)
    guards = Script(["function", *["input"] * len(inputs)])
    for slot, storage in recorder.program.inputs.items():
        if not storage.is_scalar and not is_writeable(storage.array):  # the tape does not say if it is frozen
            guards.array(slot, storage.array)
    result = tuple(recorder.values[number] for number in wanted)
    with contextlib.closing(recorder):
        build = (description := Description(recorder.program)).of(result)
        return plan_entry(recorder.program, guards, (len(inputs), ()), description, build, trace.history.options)


def run(
    trace: SegmentUser,
    segment: Segment,
    wanted: tuple[int, ...],
    recorder: Recorder | None,
    failures: Sequence[Builder],
) -> Sequence[Any]:
    """Make the tape's writes, and return the wanted values. Only a tape with repeats needs the last two arguments."""
    try:
        if segment.repeats and recorder:
            return rolled.flush(trace, recorder, wanted, failures)
        results = _run_compiled(trace, segment, wanted)
    except _runtime.WouldWarn:
        results = None
    if results is not None:
        return results
    before = trace.bill.stopwatch.switch(REPLAYING)
    try:
        return segment.replay(wanted, bool(trace.error_state))
    finally:
        trace.bill.stopwatch.switch(before)


def _run_compiled(trace: SegmentUser, segment: Segment, wanted: tuple[int, ...]) -> Sequence[Any] | None:
    """Return None, with nothing done, if NumPy is to run the tape."""
    operation, history, inputs = segment.last, trace.history, tuple(segment.inputs)
    if segment.planning and not trace.always_compiles:
        return None
    segment.planning = False
    entries = operation.entries.get(wanted, ())
    for entry in entries:
        if (results := entry.call(None, inputs, ())) is not _runtime.MISSING:
            trace.note_run(entry)
            return results
    operation.runs += 1
    worth_it = trace.phase is not EAGER and (trace.always_compiles or (operation.runs > 1 and trace.estimate.pays()))
    has_room = history.segment_plans < limits.SEGMENT_PLANS and history.segment_bytes < limits.PLAN_BYTES
    is_paid_for = history.account.may_compile(operation.source)
    if worth_it and has_room and is_paid_for and len(entries) < _MOST_VARIANTS and not trace.faults:
        try:
            entry = _compile(trace, segment, inputs, wanted)
        except Exception as fault:
            trace.fail(fault)
        else:
            bill = Bill(history.account, operation.source)
            bill.compile_ns = entry.report.plans[0].data.compile_ns
            history.account.settle(bill, None, has_plan=True)
            history.segment_plans += 1
            history.segment_bytes += sum(plan.data.constant_bytes for plan in entry.report.plans)
            operation.entries[wanted] = [*entries, entry]
            if (results := entry.call(None, inputs, ())) is not _runtime.MISSING:
                trace.note_run(entry)
                return results
    trace.estimate.replays += 1
    return None
