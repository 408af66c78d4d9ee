"""The verdict on a call, or on all the calls that a function has served: how much is compiled, and what costs most."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from jitfuse.base.errors import Reason, Source
from jitfuse.frontend.entries.entry import Entry, Report
from jitfuse.frontend.history import History
from jitfuse.frontend.timing.breakdown import Breakdown

_NEGLIGIBLE = 0.02  # of a call's time
_MOST = 0.5

LEFT_TO_NUMPY = "its calls keep changing, and do not take long enough to pay for more compiling"


@dataclass(frozen=True)
class Verdict:
    """The share of NumPy's time that is in compiled work, and the one thing that most limits the gain, as estimated.

    The obstacle is what keeps the most time in Python or NumPy. Where that is less, it is a large sort, transform or
    product that is compiled and no faster for it. It is None if nothing takes more than 2% of the time.
    """

    compiled_share: float
    obstacle: Reason | None
    obstacle_share: float = field(default=0.0, compare=False)
    doubts: tuple[str, ...] = field(default=(), compare=False)  # what the estimate cannot know


def verdict_on(time: Breakdown, in_any_case: Reason | None = None) -> Verdict:
    """Return the verdict on some work. If nothing in it costs much, the obstacle is the one given."""
    total, doubts = time.total_ns, tuple(time.doubts)
    if not total:
        return Verdict(0.0 if in_any_case else 1.0, in_any_case, 1.0 if in_any_case else 0.0, doubts)
    parts = {reason: ns for reason, ns in time.in_python.items() if reason}
    if sum(time.in_libraries.values()) > _MOST * total:
        parts |= time.in_libraries
    obstacle = max(parts, key=parts.__getitem__, default=None)
    if obstacle is None or (parts[obstacle] < _NEGLIGIBLE * total and time.compiled_ns > (1 - 2 * _NEGLIGIBLE) * total):
        obstacle = in_any_case
    return Verdict(time.compiled_ns / total, obstacle, (parts.get(obstacle, 0) if obstacle else 0) / total, doubts)


def main_reason(report: Report) -> Reason | None:
    """Return the reason for the mode of a call that is not one plan."""
    return None if report.mode == "plan" else next(iter(report.reasons), None)


def of_one_call(report: Report, has_compiled_segments: bool = True) -> Breakdown:
    """Return the time of a call like the one that was traced."""
    if report.estimate:
        return report.estimate.with_exits()
    time = Breakdown()
    if watch := report.stopwatch:
        time.add(watch.rest)
        if report.mode == "segments" and has_compiled_segments:
            time.add(watch.segments)
        else:
            time.in_python[None] += watch.segments.total_ns
    return time.blame(main_reason(report))


def _of_a_plan(entry: Entry) -> Breakdown:
    """Return the time of a plan's calls, with what was measured in those that left it."""
    assert entry.report.estimate
    planned, after = entry.report.estimate.without_exits(), entry.report.after_exits
    calls = entry.calls + 1
    return Breakdown().add(planned, max(calls - after.total_ns / max(planned.total_ns, 1), 0)).add(after)


def of_all_calls(entry: Entry, history: History) -> Breakdown:
    """Return the time of the calls that an entry has served, and of the one for which it was made."""
    report = entry.report
    if report.estimate:
        return _of_a_plan(entry)
    first = of_one_call(report, bool(history.segment_plans or report.plans))
    if first.compiled_ns or not entry.plain_seconds:
        return Breakdown().add(first, entry.calls + 1)
    return Breakdown().add(first, 1 + entry.plain_seconds * 1e9 / max(first.total_ns, 1))


def on_calls(
    entries: Iterable[Entry], history: History | None, place: Source | None, objection: Reason | None, seconds: float
) -> Verdict:
    """Return the verdict on a function's calls so far. For these seconds, the objection kept them from being traced."""
    time, heaviest, most_ns = Breakdown(), None, -1.0
    time.in_python[objection] += seconds * 1e9
    if not history:
        return verdict_on(time, objection or Reason("it has not been called", place))
    for entry in entries:
        time.add(own := of_all_calls(entry, history))
        if own.total_ns > most_ns:
            heaviest, most_ns = entry.report, own.total_ns
    unserved = (heaviest and main_reason(heaviest)) or Reason(LEFT_TO_NUMPY, place)
    time.in_python[unserved] += history.account.unserved_seconds * 1e9
    return verdict_on(time, lasting_obstacle(heaviest) if heaviest else unserved)


def lasting_obstacle(report: Report) -> Reason | None:
    """Return the reason that costs something however little time Python takes: segments are traced on every call."""
    return None if report.mode == "numpy" and any(loop.runs for loop in report.loops) else main_reason(report)
