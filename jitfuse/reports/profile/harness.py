"""Measures one call. It compiles the function afresh, so the caller's own cache and plans are never touched."""

from __future__ import annotations

import functools
import inspect
import math
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse import _runtime, system
from jitfuse.base.copying import copy_exactly
from jitfuse.base.stages import stopwatch
from jitfuse.cache import Cache, cache_of
from jitfuse.codegen import cache as kernels
from jitfuse.frontend.call import capture
from jitfuse.plan.plan import Plan
from jitfuse.plan.steps import PYTHON_STEPS
from jitfuse.reports import environment, resident
from jitfuse.reports.profile import step_records
from jitfuse.reports.profile.arguments import ResidentCopy, WorkingCopy
from jitfuse.reports.profile.difference import Difference, difference
from jitfuse.reports.profile.records import CallRecord
from jitfuse.reports.profile.timing import StepClock, samples
from jitfuse.reports.progress import ProgressLine
from jitfuse.reports.promotions import promotions
from jitfuse.reports.transfers import for_python
from jitfuse.target import gpu

_ROUNDS = 5
_WARM_CALLS = 6  # by when segments are compiled, or have stepped aside
_SPINNING = 0.15  # seconds for which a BLAS's threads stay busy after a product


def _plans(cache: Cache) -> Iterator[Plan]:
    """Yield the plans that warm calls may run, about in the order in which they first ran."""
    reports = [entry.report for entry in reversed(_runtime.entries(cache.dispatcher))]
    yield from (plan for report in reports if report.mode == "plan" for plan in report.plans)
    operations = list(cache.history.tapes.values()) if cache.history else []
    while operations:
        last = operations.pop()
        yield from (plan for entries in last.entries.values() for entry in entries for plan in entry.report.plans)
        operations += filter(None, [last.variant, *reversed(last.following.values())])


def _compile_stages(cache: Cache, function: Any, arguments: WorkingCopy) -> tuple[dict[str, float], bool]:
    """Return the seconds of each stage of compiling, and whether the call ran, as one that is not a plan must."""
    stages: dict[str, float] = {}
    with stopwatch("tracing", stages):
        outcome = capture(function, cache.new_history(), arguments.args, arguments.kwargs, dry=True)
    outcome.result()
    return stages, not (outcome.entry and outcome.entry.report.mode == "plan")


def _difference(cache: Cache, *calls: tuple[Any, tuple[Any, ...], dict[str, Any]]) -> Difference:
    state, outcomes = np.random.get_state(), []
    for function, args, kwargs in calls:
        np.random.set_state(state)
        own_args, own_kwargs = copy_exactly((args, kwargs))
        outcome = function(*own_args, **own_kwargs), own_args, own_kwargs
        outcomes.append(copied[1] if (copied := resident.host_copy(cache, outcome, {})) else outcome)
    return difference(*outcomes)


def _peak_bytes(call: Callable[[], Any], reset: Callable[[], None] | None) -> int:
    """Return the most memory that Python and NumPy hold during a call, with its results."""
    if reset:
        reset()
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        call()
        return max(0, tracemalloc.get_traced_memory()[1] - before)
    finally:
        if not was_tracing:
            tracemalloc.stop()


def _unseen_bytes(plans: Sequence[Plan]) -> int:
    """Return the largest arena that tracemalloc misses: it is a NumPy array only if a NumPy step may keep a view."""
    return max(
        (plan.data.arena_bytes for plan in plans if all(step.kind not in PYTHON_STEPS for step in plan.all_steps)),
        default=0,
    )


def _brief(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__


def measure(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], seconds: float, progress: ProgressLine
) -> CallRecord:
    if not 0 <= seconds < math.inf:
        raise ValueError(f"seconds must be a time, not {seconds!r}")
    theirs, args = cache_of(function, args)
    cache = Cache(theirs.function, theirs.options, is_for_report=True)
    measured = functools.partial(_measured, cache, args, kwargs, seconds, progress)
    return resident.as_numpy(cache, lambda lent, *_: measured(lent), (), {})


def _measured(
    cache: Cache, args: tuple[Any, ...], kwargs: dict[str, Any], seconds: float, progress: ProgressLine, lent: Any
) -> CallRecord:
    """Measure a call. `lent` is the function with NumPy arrays in its globals and cells, which last only meanwhile."""
    machine = environment.describe()  # which also loads the libraries
    if cache.options.is_for_gpu:
        machine["gpu"] = gpu.present().name
    given, on_host = (args, kwargs), resident.host_copy(cache, args, kwargs)
    function, args, kwargs = on_host or (cache.function, args, kwargs)
    function = lent if inspect.isfunction(function) else function
    arguments, on_gpu = WorkingCopy(args, kwargs), ResidentCopy(*given) if on_host else None
    plain, compiled = arguments.bind(function), (on_gpu or arguments).bind(cache.dispatcher)

    progress(0, f"compiling {cache.name}")
    plain()
    reset_plain = arguments.resetter()
    reset = on_gpu.reset if on_gpu and reset_plain else reset_plain
    with kernels.cold():
        stages, ran = ({}, False) if cache.objection() else _compile_stages(cache, function, WorkingCopy(args, kwargs))
        for _ in range(_WARM_CALLS if ran else 3):
            before = resident.copies_outside_plans(cache)
            next(samples(compiled, 0, reset))
    copies = resident.copies_outside_plans(cache) - before
    entries = _runtime.entries(cache.dispatcher)
    clock = StepClock(list(_plans(cache)))

    kinds = {step.kind for plan in clock.plans for step in plan.all_steps}
    pause = (
        min(_SPINNING, seconds / 5)
        if kinds - {"loop", "check", "mark", "size", "exit", "repeat", "branch", "draw", "routine", "kernel"}
        and _runtime.num_threads() > 1
        else 0
    )
    share, rounds, numpy_rounds = seconds / (3 * _ROUNDS), [], []
    for number in range(_ROUNDS):  # they take turns, so that a noisy spell hits both
        progress((1 + number) / (2 + _ROUNDS), f"timing {cache.name}, round {number + 1} of {_ROUNDS}")
        numpy_rounds.append(statistics.median(samples(plain, share, reset_plain)))
        time.sleep(pause)
        next(samples(compiled, 0, reset))  # wakes the threads and fills the caches
        rounds.append(statistics.median(samples(compiled, share, reset)))
        clock.time(compiled, share, reset)
    if ran:
        stages["tracing"] = max(0.0, stages["tracing"] - statistics.median(rounds))

    progress((1 + _ROUNDS) / (2 + _ROUNDS), "comparing results, and measuring the machine")
    mode, reasons = (entries[0].report.mode, entries[0].report.reasons) if entries else ("numpy", [cache.objection()])
    advice = [str(reason) for plan in clock.plans for part in plan.with_bodies() for reason in promotions(part.graph)]
    loops = entries[0].report.loops if entries else ()
    advice += [
        f"the loop at {loop.source} is compiled by itself, and counts as time in Python" for loop in loops if loop.runs
    ]
    advice += [f"calls recompile: {cause}" for cause in cache.recompiles]
    advice += [f"a call makes {for_python(copies)}, which count as time in Python"] if copies else []
    if (load := system.load_average()) > (os.cpu_count() or 1) + 1:
        advice.append(f"the machine is busy, with a load of {load:.0f}, so these times are too long")
    peak, numpy_peak = _peak_bytes(compiled, reset) + _unseen_bytes(clock.plans), _peak_bytes(plain, reset_plain)
    steps, transfers = step_records.of(clock)
    return CallRecord(
        cache.name,
        ", ".join([*map(_brief, args), *(f"{name}={_brief(value)}" for name, value in kwargs.items())]),
        mode,
        [str(reason) for reason in reasons if reason],
        list(dict.fromkeys(advice)),
        steps,
        rounds,
        numpy_rounds,
        *_difference(cache, (function, args, kwargs), (cache.dispatcher, *given)),
        peak,
        numpy_peak,
        {name: max(0.0, spent) for name, spent in stages.items()},
        machine,
        transfers,
    )
