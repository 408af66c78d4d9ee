"""`explain`: how a call would run, and why."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitfuse import _runtime, recompiles
from jitfuse.base.copying import copy_exactly
from jitfuse.cache import cache_of
from jitfuse.frontend.call import capture
from jitfuse.reports.explain.explanation import Explanation
from jitfuse.target import gpu


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Report what `function(*args, **kwargs)` fuses, what it does not, and why. `function` may be compiled or plain.

    A call that is one plan is compiled and not run. Any other runs once, on copies of the arguments, and so does a
    call for the GPU, since only a run shows its transfers.
    """
    cache, args = cache_of(function, args)
    causes = list(cache.recompiles)
    if objection := cache.objection():
        return Explanation(cache.name, "numpy", [objection], [], causes)
    would_miss = recompiles.cause(cache.function, _runtime.entries(cache.dispatcher), args, kwargs)
    args, kwargs = copy_exactly((args, kwargs))
    device = gpu.present().name if cache.options.is_for_gpu else None
    outcome = capture(cache.function, cache.new_history(), args, kwargs, dry=True)
    outcome.result()
    assert outcome.entry is not None
    report = outcome.entry.report
    if device and report.mode == "plan":
        outcome.entry.call(cache.function, (*args, *kwargs.values()), tuple(kwargs))
    return Explanation(
        cache.name, report.mode, report.reasons, report.plans, causes, would_miss, report.loops, report.exits, device
    )
