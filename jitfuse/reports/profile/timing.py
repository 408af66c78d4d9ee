"""Times calls, and the steps inside them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse.plan.plan import Plan

_SHORTEST_SAMPLE = 1e-4  # seconds; quicker calls are timed in batches


def samples(call: Callable[[], Any], seconds: float, reset: Callable[[], None] | None = None) -> Iterator[float]:
    """Yield the seconds of a call, again and again until `seconds` have passed. `reset` runs before each, untimed."""
    deadline, batch = time.perf_counter() + seconds, 1
    while True:
        if reset:
            reset()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        end = time.perf_counter()
        yield (end - start) / batch
        if end >= deadline:
            return
        if not reset and end - start < _SHORTEST_SAMPLE:
            batch *= 2


class StepClock:
    """Collects the time of each of the runtime's steps, and how often each plan runs in a call."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self.plans, self.calls = plans, 0
        self.runs = [0] * len(plans)
        self._samples: list[list[np.ndarray]] = [[] for _ in plans]

    def time(self, call: Callable[[], Any], seconds: float, reset: Callable[[], None] | None) -> None:
        def counted() -> None:
            self.calls += 1
            call()

        before = self.calls
        try:
            self._set(True)
            for _ in samples(counted, seconds, reset):
                for number, plan in enumerate(self.plans):
                    self._samples[number].append(np.array(plan.native.seconds()) / (self.calls - before))
                    self.runs[number] += plan.native.timed_runs()
                before = self.calls
                self._set(True)
        finally:
            self._set(False)

    def _set(self, on: bool) -> None:
        for plan in self.plans:
            plan.native.set_timing(on)

    def seconds(self, number: int, steps: Sequence[int]) -> float:
        """Return the time of some steps in a call: the median, or the mean if only some calls run their plan."""
        times = [float(sample[list(steps)].sum()) for sample in self._samples[number]]
        return statistics.median(times) if all(times) else statistics.fmean(times)
