"""What a function may spend on compiling. It goes by counts, so the same calls are compiled on every run.

The first plan is free, as far as its size follows the code. All else is charged: turns that are written out, plans for
further kinds of call, and traces that come to nothing. Calls earn a share of the time that NumPy takes for them, and a
larger one of what plans save. While the account is empty, NumPy runs the calls that miss. Ever more rarely, one of them
is traced as a sample, which shows what they take and is compiled if they have earned that. A call that is larger
than all before it may overdraw the account by one more allowance.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Reason
from jitfuse.frontend.timing.stopwatch import Stopwatch
from jitfuse.target import costs
from jitfuse.target.numpy_time import NumPyTime

THE_CALL = "the call"  # as the subject of a bill; that of a loop or a segment is its line

_SHARE_OF_NUMPY, _SHARE_OF_SAVING = 1 / 8, 1 / 2
_FREE_VISITS = 2  # of a place in the code, since a loop's turn is traced again once it has shown what it changes
_PLANS_IN_HAND = 3  # with fewer, sizes become symbols sooner
_MUCH_LARGER = 4
_MARGIN = 1.5  # as a trace that runs out gains nothing
_LEAST_PATIENCE, _PATIENCE_GROWTH = 16, 1.5  # in calls that are left to NumPy between two samples
_SAMPLING_NS = 400_000  # of tracing, that one such call may cost at first


def _earnings(time: NumPyTime, is_compiled: bool) -> float:
    return time.total_ns * _SHARE_OF_NUMPY + (time.saved_ns * _SHARE_OF_SAVING if is_compiled else 0)


class Account(_runtime.Account):
    def __init__(self, is_limited: bool) -> None:
        super().__init__()
        self.balance = costs.ALLOWANCE_NS if is_limited else math.inf
        self.for_turns: float = costs.WRITTEN_OUT_ALLOWANCE_NS  # that only first plans may draw on
        self._compiled: set[Hashable] = set()  # what has had its first plan: the function, its loops and its segments
        self._last_ns = self._most_items = 0.0
        self.patience: float = math.inf
        self.sampled: float = 0
        self._has_lean_plan = False  # whether the latest trace of a call made a plan whose size follows the code
        self.imitated: Account | None = None  # for `explain`: the account that pays for the function's real calls
        self.plan_ns = 0.0  # what compiling the latest plan of a call took

    @property
    def is_low(self) -> bool:
        return self.balance < _PLANS_IN_HAND * self._last_ns

    def is_first(self, subject: Hashable) -> bool:
        return subject not in self._compiled

    def available_ns(self, subject: Hashable) -> float:
        return self.balance + (self.for_turns if self.is_first(subject) else 0) if self.is_open else 0

    def may_compile(self, subject: Hashable) -> bool:
        return self.is_open or (self.is_first(subject) and self.balance > -costs.ALLOWANCE_NS)

    def earn(self, numpy_ns: float) -> None:
        self.balance += numpy_ns * _SHARE_OF_NUMPY

    def settle(self, bill: Bill, entry: _runtime.Entry | None, has_plan: bool) -> None:
        """Charge for a trace, and for its plan if it made one. Calls that the entry serves earn from then on."""
        self._last_ns = charge = bill.tracing_ns + bill.compile_ns
        if self.is_first(bill.subject):
            covered = min(bill.repeated_ns, self.for_turns)
            self.for_turns -= covered
            charge = bill.repeated_ns - covered if has_plan else max(charge - covered, 0)
        if has_plan:
            self._compiled.add(bill.subject)
            charge = max(charge - bill.sample_credit(bill.time), 0)
        if bill.subject == THE_CALL:
            self._has_lean_plan = has_plan and not bill.repeated_ns
            self.plan_ns = bill.compile_ns if has_plan else self.plan_ns
            grown = self.patience * _PATIENCE_GROWTH if bill.sampled and not has_plan else _LEAST_PATIENCE
            self.patience = max(grown, bill.tracing_ns / _SAMPLING_NS)
            self._last_ns = max(self._last_ns, self.plan_ns if bill.sampled else 0)
        earnings = _earnings(bill.time, is_compiled=has_plan)
        self.balance += earnings - charge
        if bill.subject == THE_CALL and (has_plan or not bill.has_run_out):  # the next trace may well repeat as much
            self.needed = max(_MARGIN * bill.repeated_ns - earnings, 0) if has_plan else 0
        if entry:
            entry.earnings = earnings

    def expect(self, time: NumPyTime, arguments: Iterable[Any]) -> None:
        """Estimate later calls from this one, by the items of their array arguments."""
        items = sum(argument.size for argument in arguments if type(argument) is np.ndarray)
        self._most_items, growing_ns = max(self._most_items, items), time.total_ns - time.calls_ns if items else 0
        self.per_call = max(time.total_ns - growing_ns, costs.SMALL_NUMPY_CALL_NS) * _SHARE_OF_NUMPY
        self.per_item = max(growing_ns / max(items, 1), costs.NUMPY_ITEM_NS) * _SHARE_OF_NUMPY
        # A call may pay for its plan by itself. If the time is not known, only a trace of a much larger call can tell.
        saved_ns = max(time.saved_ns - time.calls_ns, 0) * _SHARE_OF_SAVING
        paying = max(self._last_ns, self.needed) * items / saved_ns if items and saved_ns else math.inf
        self.many_items = paying if time.is_whole else min(paying, _MUCH_LARGER * max(self._most_items, 1))
        # The ragged edges of a chunked array may come first, and must not use up the plan of the whole chunks.
        if self._has_lean_plan and saved_ns and self.balance > -costs.ALLOWANCE_NS:
            self.many_items = min(self.many_items, self._most_items + 1)


class Bill:
    """What capturing one call, one loop or one segment has cost so far, over all the traces that it takes."""

    def __init__(self, account: Account, subject: Hashable) -> None:
        self.subject, self._account = subject, account
        self.tracing_ns = self.compile_ns = 0.0
        self.time = NumPyTime()  # of the call, as far as it has been seen
        self.has_run_out = False
        self.sampled = 0.0  # the calls that NumPy has run, for which this one stands
        self.stopwatch = Stopwatch()
        self.would_run_out: Reason | None = None  # where it goes beyond the account that its own one imitates
        self._limit = (account.imitated if account.imitated and subject == THE_CALL else account).available_ns(subject)
        self._retracing_ns = 0.0  # the part of the tracing that does not follow the size of the code
        self._visits: dict[Hashable, int] = {}
        self.start_trace()

    def start_trace(self) -> None:
        self._visits.clear()
        self._recompiling_ns = 0.0  # that the nodes which this trace has repeated will take
        self._credit = 0.0  # for what the plan would save in this call

    @property
    def repeated_ns(self) -> float:
        return self._retracing_ns + self._recompiling_ns

    def add(self, place: Hashable, tracing_ns: float, nodes: int = 0, shapes: Hashable = ()) -> int:
        """Count some tracing at a place in the code, and return its visits. New shapes there need new kernels."""
        self.tracing_ns += tracing_ns
        visits = self._visits[place] = self._visits.get(place, 0) + 1
        is_new = self._visits.setdefault((place, shapes), visits) == visits
        if visits > _FREE_VISITS:
            self._retracing_ns += tracing_ns
            self._recompiling_ns += nodes * (costs.NEW_SHAPE_NODE_NS if is_new else costs.COMPILED_NODE_NS)
        return visits

    def take_sample(self) -> None:
        """Make this the bill of a sample, if one is due."""
        sampled, self._account.sampled = self._account.sampled, 0
        self.sampled = 0 if self._account.is_open else sampled

    def sample_credit(self, time: NumPyTime) -> float:
        return self.sampled * _earnings(time, is_compiled=False)

    def affords_plan(self) -> bool:
        """Return False for a sample whose calls have not earned a plan. Any other trace that has come so far has."""
        credit = self.sample_credit(self.time) + _earnings(self.time, is_compiled=True)
        return not self.sampled or credit >= self._account.plan_ns

    def overdraws(self, reason: Reason | None) -> bool:
        """Return whether a trace may go on though it has run out, as one for `explain` does.

        The reason is why NumPy would then run the real call, or None if that would run in segments.
        """
        if self._account.imitated:
            self.would_run_out, self._limit = self.would_run_out or reason, math.inf
        return self._account.imitated is not None

    def note_time(self, time: NumPyTime) -> None:
        self.time = max(time, self.time, key=lambda time: time.total_ns)

    def affords(self, estimate: Callable[[], NumPyTime], more_ns: float = 0) -> bool:
        """Return whether the account covers what has been repeated, and this much more. If not, it closes.

        `estimate` gives the time of the call, whose saving counts towards it.
        """
        wanted = self.repeated_ns + more_ns
        if wanted > self._limit + self._credit:
            self._credit = _earnings(time := estimate(), is_compiled=True) + self.sample_credit(time)
            if wanted > self._limit + self._credit * 0.9:  # the margin spaces out the estimates
                self._account.needed = max(2 * wanted, self._account.needed)  # so all tries cost no more than the last
                return False
        return True
