"""Estimates each workload's speed-up on 8, 16 and 64 threads. It is an estimate, and it ignores memory bandwidth.

A call is compiled for each number of threads and then rehearsed: one thread runs all the tasks of every phase, and
times each. A phase then counts as its busiest thread's tasks plus a barrier, and all other time as serial. The same
estimate for two threads is checked against a real run, if the machine has two cores.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import threadpoolctl
import workloads
from summary import figure, publish, table

import jitfuse
from jitfuse import _runtime, system

THREADS = 2, 8, 16, 64
BARRIER_SECONDS = 1e-6  # for each doubling of a phase's threads; beyond two threads, that is an assumption
_ROUNDS, _SECONDS = 2, 0.06  # of timing, for each number of threads


class Estimate(NamedTuple):
    seconds: float
    serial: float  # the share of the rehearsal that was outside all threaded phases
    barriers: int


Result = TypeVar("Result", float, Estimate)


def _timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _rehearsed(call: Callable[[], Any]) -> Estimate:
    _runtime.begin_rehearsal()
    try:
        whole = _timed(call)
    finally:
        phases = _runtime.end_rehearsal()
    serial = whole - 1e-9 * sum(total for _, total, _ in phases)
    shared = sum(1e-9 * busiest + BARRIER_SECONDS * math.log2(threads) for threads, _, busiest in phases)
    return Estimate(serial + shared, serial / whole, len(phases))


def _best(trial: Callable[[], Result]) -> Result:
    """Return the best of several, since one interrupt in any task would pass for uneven work."""
    found: list[Result] = []
    deadline = time.perf_counter() + _SECONDS
    while len(found) < 5 or time.perf_counter() < deadline:
        found.append(trial())
    return min(found)


def measure(function: Callable[..., Any], args: tuple[Any, ...]) -> dict[str, Any]:
    compiled = jitfuse.compile(function)

    def call() -> Any:
        return compiled(*args)

    def prepare(threads: int) -> None:
        jitfuse.set_num_threads(threads)
        compiled.cache_clear()
        _rehearsed(lambda: [call() for _ in range(3)])

    alone, on_two, estimates = math.inf, math.inf, dict[int, Estimate]()
    for _ in range(_ROUNDS):  # they take turns, so that a noisy spell hits all of them
        prepare(1)
        alone = min(alone, _best(lambda: _timed(call)))
        for threads in THREADS:
            prepare(threads)
            estimate = _best(lambda: _rehearsed(call))
            estimates[threads] = min(estimate, estimates.get(threads, estimate))
            if threads == 2 <= system.cpu_count():
                on_two = min(on_two, _best(lambda: _timed(call)))
    last = estimates[THREADS[-1]]
    return {
        "seconds": alone,
        "serial": last.serial,
        "barriers": last.barriers,
        "measured_on_two": alone / on_two or None,
        "speed_ups": {threads: alone / estimate.seconds for threads, estimate in estimates.items()},
    }


def _summary(found: dict[str, dict[str, Any]]) -> None:
    def row(title: str, names: list[str]) -> list[str]:
        means = [[found[name]["speed_ups"][threads] for name in names] for threads in THREADS]
        real = [found[name]["measured_on_two"] for name in names]
        measured = figure(statistics.geometric_mean(real)) if all(real) else "not run"
        return [title, measured, *(figure(statistics.geometric_mean(each)) for each in means)]

    groups: dict[str, list[str]] = {}
    for name in found:
        groups.setdefault(workloads.WORKLOADS[name][0], []).append(name)
    columns = "Workloads | Measured, 2: | " + " | ".join(f"Estimated, {threads}:" for threads in THREADS)
    checked = [each for each in found.values() if each["measured_on_two"]]
    errors = [abs(each["speed_ups"][2] / each["measured_on_two"] - 1) for each in checked]
    check = "This machine has one core, so the estimate was not checked."
    if errors:
        check = (
            f"On two threads, the estimate differs from the measured speed-up by {statistics.median(errors):.0%} for "
            f"the median workload, and by {max(errors):.0%} at worst."
        )
    publish(
        table(columns, [*(row(*group) for group in groups.items()), row("all", list(found))]),
        "The table gives the geometric mean of the speed-up over one thread, by the number of threads. Only its first "
        "column is measured. The others are estimates from the time of each task on one core, the serial time between "
        f"them, and a barrier of {1e6 * BARRIER_SECONDS:g} µs for each doubling of the threads. They ignore memory "
        f"bandwidth and the traffic between caches, so work that waits for memory will gain far less. {check}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="workloads or their groups, with commas between them")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    options, found = parser.parse_args(), {}
    wanted = set(filter(None, options.only.split(",")))
    names = [name for name, (group, _) in workloads.WORKLOADS.items() if not wanted or wanted & {name, group}]
    if not names:
        parser.error(f"no workload or group is called {options.only}")
    threadpoolctl.threadpool_limits(1, "blas")
    print(f"{'':<32}{'1 thread':>11}{'serial':>8}{'barriers':>9}{'real 2':>8}" + "".join(f"{n:>7}" for n in THREADS))
    for name in names:
        each = found[name] = measure(*workloads.WORKLOADS[name][1](np.random.default_rng(0)))
        facts = f"{1e6 * each['seconds']:>8.0f} µs{each['serial']:>8.1%}{each['barriers']:>9}"
        estimates = "".join(f"{gain:>7.1f}" for gain in each["speed_ups"].values())
        print(f"{name:<32}{facts}{each['measured_on_two'] or math.nan:>8.2f}{estimates}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(found, indent=1))
    _summary(found)


if __name__ == "__main__":
    main()
