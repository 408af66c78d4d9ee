"""Times functions beside one another, and gives timed processes their environment."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

_HOLD_BLAS_BACK = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # some machines set these, which flatters all but NumPy


def environment(**variables: str) -> dict[str, str]:
    """Return the environment for a timed process, in which NumPy's BLAS chooses its best kernels."""
    return {name: value for name, value in os.environ.items() if name not in _HOLD_BLAS_BACK} | variables


def seconds_a_call(functions: Sequence[Callable[[], Any]], seconds: float = 0.3, rounds: int = 3) -> list[float]:
    """For each, the median of its best round. They take turns, so that a noisy spell hits all of them."""
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for number, function in enumerate(functions):
            start = time.perf_counter()
            function()
            batch = max(1, int(1e-4 / (time.perf_counter() - start)))
            samples: list[float] = []
            deadline = time.perf_counter() + seconds / rounds
            while len(samples) < 3 or time.perf_counter() < deadline:
                start = time.perf_counter()
                for _ in range(batch):
                    function()
                samples.append((time.perf_counter() - start) / batch)
            best[number] = min(best[number], statistics.median(samples))
    return best
