"""Predicts the time of the job for a set of decorated functions, and chooses the set."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Collection, Mapping

from jitfuse.reports.advise.measurement import DIFFERENT, Measurement
from jitfuse.reports.advise.observation import Observation

# A placement's time counts for this much more:
_DECORATOR_PENALTY = 0.03  # for each decorator
_INNER_PENALTY = 0.04  # for each function further out that would pay too, as that covers more of the program
_ESTIMATE_PENALTY = 0.12  # if it rests on an estimate


class Predictor:
    def __init__(self, seen: Observation, measured: Mapping[int, Measurement], starts_python: bool) -> None:
        self._seen = seen
        self.measured = {number: found for number, found in measured.items() if found.gain}
        self.useful = [
            number for number, found in self.measured.items() if found.gains and found.agreement != DIFFERENT
        ]
        started = [found for found in measured.values() if found.loading_seconds]
        self._loading_seconds = statistics.median([found.loading_seconds for found in started] or [0])
        self.plain_seconds = seen.seconds + min((f.python_seconds for f in started if starts_python), default=0)

    def covered_seconds(self, chosen: Collection[int], within: int | None = None) -> dict[int, float]:
        """Return the time for which each of these is the outermost one running, in all or inside one function."""
        covered: dict[int, float] = {}
        for stack, seconds in self._seen.stacks.items():
            outermost = next((function for function in stack if function in chosen), None)
            if outermost is not None and (within is None or within in stack):
                covered[outermost] = covered.get(outermost, 0) + seconds
        return covered

    def saved_seconds(self, chosen: Collection[int], within: int | None = None) -> float:
        """Return the time that these save once they are compiled."""
        covered = self.covered_seconds(chosen, within)
        return sum(seconds * (1 - 1 / self.measured[function].gain) for function, seconds in covered.items())

    def job_seconds(self, chosen: Collection[int]) -> float:
        compiling = sum(self.measured[function].compile_seconds for function in self.covered_seconds(chosen))
        return self.plain_seconds - self.saved_seconds(chosen) + compiling + (self._loading_seconds if chosen else 0)

    def later_job_seconds(self, reruns: Mapping[int, Measurement]) -> float:
        """Return the time of the job with the disk cache, from second trials of the chosen functions."""
        done = [(self.measured[number], again) for number, again in reruns.items() if again.gain]
        saved = sum(max(first.compile_seconds - again.compile_seconds, 0) for first, again in done)
        loading = min([self._loading_seconds, *(again.loading_seconds for _, again in done)])
        return self.job_seconds(reruns) - saved - self._loading_seconds + loading

    def best(self) -> tuple[int, ...]:
        """Return the functions to decorate."""
        paying = {function for function in self.useful if self.job_seconds([function]) < self.plain_seconds}
        depths = dict.fromkeys(self.useful, 0)
        for stack in self._seen.stacks:
            for at, function in enumerate(stack):
                depths[function] = max(depths.get(function, 0), len(paying.intersection(stack[:at])))

        def score(chosen: tuple[int, ...]) -> float:
            is_estimated = any(self.measured[function].caveats for function in chosen)
            penalty = _DECORATOR_PENALTY * len(chosen) + _ESTIMATE_PENALTY * is_estimated
            depth = max((depths[function] for function in chosen), default=0)
            return self.job_seconds(chosen) * (1 + penalty + _INNER_PENALTY * depth)

        counts = range(len(self.useful) + 1)
        return min((chosen for count in counts for chosen in itertools.combinations(self.useful, count)), key=score)
