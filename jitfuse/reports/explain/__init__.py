"""`explain`: how a call would run, and why."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jitfuse import _runtime, recompiles
from jitfuse.base.copying import copy_exactly
from jitfuse.base.errors import defined_at
from jitfuse.cache import cache_of
from jitfuse.frontend.account import Account
from jitfuse.frontend.call import Outcome, capture
from jitfuse.frontend.verdicts import Verdict, on_plain_numpy
from jitfuse.reports import resident
from jitfuse.reports.explain.explanation import Explanation
from jitfuse.reports.verdict import on_such_calls, on_trace
from jitfuse.target import gpu


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Report how much of `function(*args, **kwargs)` is compiled, what costs most, and what each step does.

    `function` may be compiled or plain. A call that is one plan is compiled and not run. Any other runs once, on copies
    of the arguments, and so does a call for the GPU, since only a run shows its transfers.
    """
    cache, args = cache_of(function, args)
    causes = list(cache.recompiles)
    if cache.lending:
        cache.lending.widen(args, kwargs)
    if objection := cache.objection():
        placed = replace(objection, source=defined_at(cache.function))
        return Explanation(cache.name, "numpy", [objection], [], on_plain_numpy(placed), causes)
    device = gpu.present().name if cache.options.is_for_gpu else None

    def cause(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        return recompiles.cause(function, _runtime.entries(cache.dispatcher), args, kwargs)

    def compiled(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
        history = cache.new_history()
        history.account.imitated = cache.history.account if cache.history else Account(cache.is_limited)
        for place, site in [*cache.history.callback_sites.items()] if cache.history else ():
            history.callback_sites[place].refusal = site.refusal  # which only a run finds
        outcome = capture(function, history, args, kwargs, dry=True)
        outcome.result()
        if entry := outcome.entry:
            loops = entry.report.loops
            entry.report.loops = [loop for loop in loops if loop.runs or not history.is_foreign(loop.source.file)]
        return outcome

    def so_far(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Verdict | None:
        return on_such_calls(cache, function, args, kwargs)

    known = resident.as_numpy(cache, so_far, args, kwargs)
    would_miss = resident.as_numpy(cache, cause, args, kwargs)
    args, kwargs = copy_exactly((args, kwargs))
    before = resident.copies_outside_plans(cache)
    outcome = resident.as_numpy(cache, compiled, args, kwargs, Outcome.result)
    entry = outcome.entry
    assert entry is not None
    if device and entry.report.mode == "plan":
        before = resident.copies_outside_plans(cache)
        resident.run(cache, entry, args, kwargs)
    report, outside = entry.report, resident.copies_outside_plans(cache) - before
    return Explanation(
        cache.name, report.mode, report.reasons, report.plans, known or on_trace(outcome), causes, would_miss,
        report.loops, report.exits, device, outside,
    )  # fmt: skip
