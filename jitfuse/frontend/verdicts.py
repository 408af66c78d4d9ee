"""The verdict on a call, or on all the calls that a function has served: how much is compiled, and what costs most."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from jitfuse.base.errors import CANNOT_FOLLOW, LEFT_TO_NUMPY, Reason, Source
from jitfuse.base.remedies import NO_REMEDY, Remedy
from jitfuse.frontend.entries.entry import Entry, Report
from jitfuse.frontend.history import History, OfferedLoop
from jitfuse.frontend.timing.breakdown import Breakdown

_NEGLIGIBLE = 0.02  # of a call's time
_MOST = 0.5
_CONSEQUENCES = ("too few items", "too little", "too many different", CANNOT_FOLLOW)  # of other reasons
_OF_A_RESULT = "from a call that is not compiled"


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


def _with_advice(obstacle: Reason, time: Breakdown) -> Reason:
    """Return an obstacle with a remedy, or with the statement that it has none."""
    if obstacle.advice:
        return obstacle
    own_ns = time.in_python.get(obstacle, 0)
    is_in_the_way = time.held_back.get(obstacle, 0) > own_ns and (own_ns or not obstacle.what.startswith("a call of"))
    can_be_avoided = is_in_the_way and not obstacle.what.endswith(("NumPy step", LEFT_TO_NUMPY))
    return replace(obstacle, remedy=Remedy.SPLIT.text if can_be_avoided else NO_REMEDY)


def verdict_on(time: Breakdown, in_any_case: Reason | None = None) -> Verdict:
    """Return the verdict on some work. If nothing in it costs much, the obstacle is the one given."""
    total, parts = time.total_ns, Counter(time.in_python) + Counter(time.held_back)
    share = time.compiled_ns / total if total else float(in_any_case is None)
    if sum(time.in_libraries.values()) > _MOST * total:
        parts.update(time.in_libraries)
    obstacle = max(parts, key=parts.__getitem__, default=None)
    if obstacle is None or (parts[obstacle] < _NEGLIGIBLE * total and share > 1 - 2 * _NEGLIGIBLE):
        obstacle = in_any_case
    if obstacle is None:
        return Verdict(share, None, 0.0, tuple(time.doubts))
    return Verdict(share, _with_advice(obstacle, time), parts[obstacle] / total if total else 1.0, tuple(time.doubts))


def on_plain_numpy(reason: Reason, *doubts: str) -> Verdict:
    """Return the verdict on a call of which nothing is compiled."""
    return replace(verdict_on(Breakdown(), reason), doubts=doubts)


def main_reason(report: Report) -> Reason | None:
    """Return the reason for the mode of a call that is not one plan."""
    causes = [reason for reason in report.reasons if not reason.what.startswith(_CONSEQUENCES)] or report.reasons
    if report.mode == "plan" or not causes:
        return None
    first = causes[0]
    is_vague = _OF_A_RESULT in first.what  # the call that gave the object says more
    return next((each for each in causes if each.advice and (is_vague or each.source == first.source)), first)


def _has_compiled_loops(report: Report) -> bool:
    return any(loop.is_compiled for loop in report.loops)


def _holds(loop: OfferedLoop, reason: Reason) -> bool:
    return bool(reason.source and reason.source.file == loop.source.file and reason.source.line in loop.lines)


def of_one_call(report: Report, has_compiled_segments: bool = True) -> Breakdown:
    """Return the time of a call like the one that was traced."""
    if report.estimate:
        return report.estimate.with_exits()
    time, main, watch = Breakdown(), main_reason(report), report.stopwatch
    if not (main and watch):
        return time
    time.add(watch.rest).held_back[main] += watch.other_ns
    has_segments, has_loops = report.mode == "segments" and has_compiled_segments, _has_compiled_loops(report)
    for part, is_compiled in (watch.segments, has_segments), (watch.rolled, has_segments or has_loops):
        if is_compiled:
            time.add(part)
        else:
            time.held_back[main] += part.total_ns
    # A loop that holds the main obstacle is left to Python because of that, whatever its own trace came to first.
    around = [loop for loop in report.loops if _holds(loop, main)]
    apart = {loop.reason for loop in report.loops if loop not in around}
    for reason in time.held_back.keys() - apart - {main}:
        time.held_back[main] += time.held_back.pop(reason)
    for reason in time.in_python.keys() - {main}:
        if reason.source in (None, main.source) and (reason.what in main.what or reason.advice in ("", main.advice)):
            time.in_python[main] += time.in_python.pop(reason)
        elif any(_holds(loop, reason) for loop in around) and not reason.what.startswith("a call of"):
            time.held_back[main] += time.in_python.pop(reason)
    return time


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
    if objection:
        time.in_python[objection] += seconds * 1e9
    if not history:
        return verdict_on(time, objection or Reason("it has not been called", place))
    for entry in entries:
        time.add(own := of_all_calls(entry, history))
        if own.total_ns > most_ns:
            heaviest, most_ns = entry.report, own.total_ns
    unserved = (heaviest and main_reason(heaviest)) or Reason(LEFT_TO_NUMPY, place)
    time.held_back[unserved] += history.account.unserved_seconds * 1e9
    return verdict_on(time, lasting_obstacle(heaviest) if heaviest else unserved)


def lasting_obstacle(report: Report) -> Reason | None:
    """Return the reason that costs something however little time Python takes: segments are traced on every call."""
    return None if report.mode == "numpy" and _has_compiled_loops(report) else main_reason(report)
