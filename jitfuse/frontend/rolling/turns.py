"""Runs the turns of a `for` statement. Every turn that Python runs is a real one, and some are traced as candidates.

A candidate that succeeds becomes a repeat, and Python skips the turns that it stands for.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from types import FrameType
from typing import Any

from jitfuse.base import limits
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import frames
from jitfuse.frontend.inspection.loop_variables import Variables
from jitfuse.frontend.phase import EAGER, PLANNING
from jitfuse.frontend.rolling.candidate import FEW_NODES, Candidate, ForLoop
from jitfuse.frontend.rolling.snapshot import HoldsSelection
from jitfuse.frontend.spending import spend, time_so_far
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.target import costs

# Unrolled, so few turns fuse with one another.
_FEW_TURNS = 8
# The turns in each candidate, while none succeeds or shows a period. State that alternates needs each length twice.
_PERIODS = (1, 1, 1, 1, 2, 2, 3, 3, 4, 4)
_OPERATIONS_A_SEGMENT = 64
_DEEP_NEST, _DEAR_NEST_NS = 3, costs.ALLOWANCE_NS // 4
_FEW_TURNS_ON_A_SELECTION = 32  # written out, these fuse into one pass, which is the best for a dense mask


class _Turns:
    """The positions `first` to `first + count`, of which each candidate gets a symbolic one."""

    def __init__(self, trace: BaseTrace, loop: ForLoop, first: ix.Index, count: ix.Index) -> None:
        self.trace, self.symbols, self.loop = trace, trace.symbols, loop
        self.first, self.next, self.end = first, first, first + count
        self.is_short = isinstance(count, int) and count <= _FEW_TURNS
        self.turn_nodes = 0  # that the last turn added
        self.holds_repeat = False

    @property
    def left(self) -> ix.Index:
        return self.symbols.simplified(self.end - self.next)

    def _has(self, turns: int) -> bool:
        return self.trace.phase is PLANNING and not self.symbols.is_negative(self.left - turns)

    def __iter__(self) -> Iterator[ix.Index | range]:
        failures, period = 0.0, 1
        if self.trace.bill.repeated_ns > _DEAR_NEST_NS and len(frames.loops_around()) >= _DEEP_NEST:
            self.trace.prefer_flow()  # each level of the nest doubles what one path traces
        while self._has(1):
            if self._is_better_unrolled():
                yield from self._plain(1)
                continue
            if period > 1 and not self._has(period * (1 + isinstance(self.left, int))):
                period = 1
            count = yield from self._try(period)
            failures += 1 if count is None else 0.25
            if count is not None and not ix.same_form(count, 0):
                self.next += period * (count - 1)
                failures, period = 0, 1
            elif failures >= len(_PERIODS):
                yield from self._give_up(int(failures) - len(_PERIODS))
                period = 1
            elif self.loop.period > 1 and self.loop.period * period <= self.symbols.value(self.left) // 2:
                period *= self.loop.period
                if period > _FEW_TURNS:
                    self.trace.prefer_flow()  # which makes a branch of the test
            else:
                period = max(period, _PERIODS[int(failures)])
        yield from _as_segments(self.trace, self.symbols.value(self.next), self.symbols.value(self.end))

    def _is_better_unrolled(self) -> bool:
        left = self.left
        is_light = isinstance(left, int) and left * self.turn_nodes <= FEW_NODES and not self.holds_repeat
        return ix.same_form(left, 1) or (is_light and self.is_short)

    def _node_count(self) -> int:
        return len(self.trace.recorder().program.graph) if self.trace.phase is PLANNING else 0

    def _plain(self, turns: int) -> Iterator[ix.Index]:
        for _ in range(turns):
            if self._has(1):
                nodes, repeats = self._node_count(), self.trace.segment.repeats
                self.next += 1
                spend(self.trace, costs.TRACED_TURN_NS, "turn")
                yield self.next - 1
                self.turn_nodes = self._node_count() - nodes
                self.holds_repeat = self.trace.segment.repeats > repeats

    def _give_up(self, times: int) -> Iterator[ix.Index]:
        """Run turns without trying to roll them, twice as many as the last time."""
        self.symbols.pin(self.left)
        yield from self._plain(1)
        trace, left = self.trace, self.symbols.value(self.left)
        rest_ns = left * (costs.TRACED_TURN_NS + self.turn_nodes * (costs.tracing_ns(2) / 2 + costs.COMPILED_NODE_NS))
        is_too_large = self.turn_nodes * left > limits.GRAPH_NODES
        if trace.phase is PLANNING and (is_too_large or not self._affords(rest_ns)):
            self._leave_plan(f"a long loop cannot be compiled as a loop, {self.loop.objection}", not is_too_large)
        yield from self._plain(16 << times)

    def _leave_plan(self, reason: str, may_overdraw: bool) -> None:
        """Go on in segments if the turns so far show that those may pay, and otherwise in NumPy."""
        trace = self.trace
        time, operations = time_so_far(trace), trace.estimate.operations
        if not trace.steps_aside or time.saved_ns - time.calls_ns > operations * costs.TRACED_OPERATION_NS:
            if may_overdraw and trace.bill.overdraws(None):
                return None
            trace.bill.has_run_out |= not trace.history.account.is_open
            return trace.give_up_plan(reason)
        trace.prefer_flow()
        trace.stop_compiling(reason, may_overdraw)

    def _affords(self, rest_ns: float) -> bool:
        """Return whether writing out the other turns can be paid for, if they save as much as those so far."""
        done, left = max(self.symbols.value(self.next - self.first), 1), self.symbols.value(self.left)
        return self.trace.bill.affords(lambda: time_so_far(self.trace).times(1 + left / done), rest_ns)

    def _try(self, period: int) -> Generator[ix.Index | range, None, ix.Index | None]:
        """Run this many turns as one candidate, and return the result of `Candidate.roll`."""
        most, self.loop.period = self.left // period, 1
        spend(self.trace, costs.CANDIDATE_NS, "candidate")
        is_planning = self.trace.phase is PLANNING
        candidate = self._guarded(Candidate, self.trace, self.loop, max(ix.most(most), 2)) if is_planning else None
        if candidate is None:
            yield from self._plain(period)
            return None
        first = self.next + period * candidate.counter.index
        self.next += period
        try:
            if period == 1:
                yield first
            else:
                yield from _Turns(
                    self.trace,
                    _loop(self.trace, self.loop.frame, self.loop.variables, self.loop.iterated),
                    first,
                    period,
                )
            return self._guarded(candidate.roll, most) if candidate.is_open else None
        finally:  # also when the turn breaks, returns or raises
            self._guarded(candidate.abandon)

    def _most_written_out(self) -> int:
        return min(_FEW_TURNS_ON_A_SELECTION, FEW_NODES // max(self.turn_nodes, 1))

    def _guarded(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function and catch what it raises, since no exception of ours may pass through the user's code."""
        try:
            return function(*args)
        except Unsupported as error:
            self.loop.objection = f"as it holds {error}"
            if isinstance(error, HoldsSelection) and ix.most(self.left) > self._most_written_out():
                self.trace.consider_flow("a long loop over what a mask selects")
        except Exception as fault:
            self.trace.fail(fault)
            self.trace.go_eager("it cannot be compiled as a loop")
        return None


def _loop(trace: BaseTrace, frame: FrameType, variables: Variables, iterated: Sequence[Tracer]) -> ForLoop:
    return ForLoop(frame, variables, iterated, trace.recorder().program.storage_count)


def until_eager(trace: BaseTrace, positions: range) -> Iterator[int | range]:
    """Yield each position, and once the call is eager the range of those that are left."""
    for position in positions:
        if trace.phase is EAGER:
            yield range(position, positions.stop)
            return
        yield position


def _as_segments(trace: BaseTrace, first: int, end: int) -> Iterator[int | range]:
    """Yield the positions, with a flush at the head of a turn, which makes the next tape the same as the last."""
    for position in until_eager(trace, range(first, end)):
        if trace.phase is not EAGER and not trace.finished and trace.segment.count >= _OPERATIONS_A_SEGMENT:
            trace.flush()
        yield position


def turns(
    trace: BaseTrace, frame: FrameType, variables: Variables, count: ix.Index, iterated: Sequence[Tracer]
) -> Iterator[ix.Index | range]:
    if trace.phase is not PLANNING:
        return _as_segments(trace, 0, trace.symbols.value(count))
    return iter(_Turns(trace, _loop(trace, frame, variables, iterated), 0, count))
