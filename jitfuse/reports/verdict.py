"""The verdict on a compiled function from the calls that it has served, and on one call from its trace."""

from __future__ import annotations

import linecache
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import LEFT_TO_NUMPY, Reason, defined_at
from jitfuse.cache import Cache
from jitfuse.frontend import verdicts
from jitfuse.frontend.call import Outcome
from jitfuse.frontend.verdicts import Verdict

__all__ = ["Verdict", "as_data", "on_such_calls", "on_trace", "verdict_of"]

_ONCE_EARNED = "what follows is compiled only once many calls have paid for it, or with disable={'step_aside'}"


def verdict_of(cache: Cache) -> Verdict:
    """Return how much of the time of a function's calls so far was compiled, and what cost most. Nothing is run."""
    return cache.verdict()


def as_data(verdict: Verdict) -> dict[str, Any]:
    """Return a verdict as JSON-ready data, with the text of the obstacle's line."""
    found: dict[str, Any] = {"compiled_share": verdict.compiled_share, "obstacle": None, "doubts": list(verdict.doubts)}
    if obstacle := verdict.obstacle:
        found["obstacle"] = {
            "what": obstacle.what,
            "share": verdict.obstacle_share,
            "source": str(obstacle.source or ""),
            "line": linecache.getline(*obstacle.source).strip() if obstacle.source else "",
            "advice": obstacle.advice,
        }
    return found


def on_such_calls(cache: Cache, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Verdict | None:
    """Return the verdict on a call, if the function's real calls have shown more than a trace of it can."""
    if not (history := cache.history):
        return None
    account, entries = history.account, _runtime.entries(cache.dispatcher)
    useful = [entry for entry in entries if not (entry.is_spent or (entry.is_provisional and account.is_open))]
    if serving := cache.serving(function, useful, args, kwargs):
        report = (entry := serving[0]).report
        if report.estimate and not (report.estimate.callbacks or report.after_exits.total_ns):
            return None
        if report.mode == "segments" and not history.segment_plans:  # which are compiled when they come again
            return None
        return verdicts.verdict_on(verdicts.of_all_calls(entry, history), verdicts.lasting_obstacle(report))
    items = sum(value.size for value in (*args, *kwargs.values()) if type(value) is np.ndarray)
    if account.is_open or items >= account.many_items:
        return None
    reason = verdicts.main_reason(entries[0].report) if entries else None
    return verdicts.on_plain_numpy(reason or Reason(LEFT_TO_NUMPY, defined_at(cache.function)))


def on_trace(outcome: Outcome) -> Verdict:
    """Return the verdict on a call that was traced with no limit, for a function that has one."""
    assert outcome.entry
    report = outcome.entry.report
    if outcome.would_run_out and report.mode != "numpy":
        return verdicts.on_plain_numpy(outcome.would_run_out, _ONCE_EARNED)
    return verdicts.verdict_on(verdicts.of_one_call(report), verdicts.lasting_obstacle(report))
