"""Puts the work of one trace on its bill as it goes, and finds when that should change course or stop."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Protocol

from jitfuse.frontend.account import Bill
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.phase import EAGER, Phase
from jitfuse.frontend.profit import CostEstimate
from jitfuse.frontend.tape.operations import Operation, Segment
from jitfuse.frontend.tape.recorder import Recorder
from jitfuse.target import costs
from jitfuse.target.numpy_time import UNKNOWN_TURNS, NumPyTime, numpy_time

_FEW_TURNS = 8  # which are written out even for a `while`
_MANY_TURNS = 160  # more than a network's layers and heads
_LONGEST_COUNT = 1 << 31  # a higher bound on a loop's turns says nothing
_GUARDS_A_CHARGE = 256
_FREE_READS = 4096  # more than the layers of a network repeat
_NODES_A_CALL = 2  # of NumPy's, usually; a composite definition has more


class Spender(Protocol):
    """A trace."""

    bill: Bill
    estimate: CostEstimate
    guards: Script
    last_recorder: Recorder | None
    may_want_flow: bool
    phase: Phase
    segment: Segment
    symbols: Symbols

    def prefer_flow(self) -> None: ...

    def stop_compiling(self) -> None: ...


def time_so_far(trace: Spender, is_at_end: bool = False) -> NumPyTime:
    """Return what NumPy would take for the graph so far. A turn that is being traced counts for its whole loop."""
    nodes, estimate = trace.last_recorder.program.graph if trace.last_recorder else (), trace.estimate
    time = numpy_time(nodes, trace.symbols.value, min(_NODES_A_CALL * estimate.operations / (estimate.nodes + 1), 1))
    more = estimate.library_ns + estimate.paid_reads * costs.PYTHON_STATEMENT_NS
    time = NumPyTime(time.total_ns + more, time.saved_ns + more, time.calls_ns + more, time.is_whole)
    turns = (turn.extent if turn.extent < _LONGEST_COUNT else UNKNOWN_TURNS for turn in trace.symbols.predicates)
    return time if is_at_end else time.times(math.prod(turns))._replace(is_whole=False)


def note_time(trace: Spender) -> None:
    """Tell the bill what is known of the call's time, before the graph is dropped."""
    if trace.segment.planning and (trace.last_recorder or trace.estimate.paid_reads) and not trace.bill.time.is_whole:
        trace.bill.note_time(time_so_far(trace))


def _may_roll_in_flow(trace: Spender, visits: int, is_affordable: bool) -> bool:
    """Return whether an operation has come so often that its loop is likely to be one that only flow can roll."""
    if visits == _FEW_TURNS + 1:
        return trace.estimate.writes_out_a_range or "while" in frames.loops_around()
    return visits == _MANY_TURNS or (not is_affordable and visits > _MANY_TURNS // 4)


def spend(trace: Spender, ns: float, what: Hashable, nodes: int = 0, shapes: Hashable = ()) -> None:
    """Charge for some tracing at the present place in the code, and stop the trace if the account cannot pay."""
    visits = trace.bill.add((what, frames.place()), ns, nodes, shapes)
    is_affordable = trace.phase is EAGER or trace.bill.affords(lambda: time_so_far(trace))
    if nodes and trace.may_want_flow and _may_roll_in_flow(trace, visits, is_affordable):
        trace.prefer_flow()
    if not is_affordable:
        trace.stop_compiling()


def spend_on_operation(trace: Spender, operation: Operation, is_planned: bool) -> None:
    shapes = str([abstract.shape for abstract in operation.made])
    spend(trace, costs.tracing_ns(operation.nodes), "operation", operation.nodes if is_planned else 0, shapes)


def spend_on_guards(trace: Spender) -> None:
    if (unpaid := len(trace.guards.instructions) - trace.estimate.paid_guards) > _GUARDS_A_CHARGE:
        trace.estimate.paid_guards += unpaid
        spend(trace, unpaid * costs.GUARD_NS, "guards")


def spend_on_reads(trace: Spender) -> None:
    """Charge for reading the same values again, which may be all that a long loop on one path does."""
    reads = trace.estimate.crossings - len(trace.guards.instructions) - _FREE_READS
    if (unpaid := reads - trace.estimate.paid_reads) > _GUARDS_A_CHARGE:
        trace.estimate.paid_reads = reads
        spend(trace, unpaid * costs.REPEATED_READ_NS, "reads")
