"""Times small matrices and Fourier transforms beside NumPy, one at a time in a loop and in batches.

It fails if a turn of a loop costs more than in NumPy.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from summary import duration, figure, publish, table
from timing import seconds_a_call

import jitfuse

TURNS, BATCH_ITEMS = 500, 500_000

Case = tuple[str, Callable[..., Any], tuple[np.ndarray, ...]]


def solves(a: np.ndarray, y: np.ndarray) -> np.ndarray:
    for turn in range(TURNS):
        y = np.linalg.solve(a + turn, y) + 1
    return y


def filters(gains: np.ndarray, y: np.ndarray) -> np.ndarray:
    for _ in range(TURNS):
        y = np.fft.irfft(np.fft.rfft(y) * gains) + 1
    return y


def inverses(a: np.ndarray) -> np.ndarray:
    return np.linalg.inv(a)


def spectra(a: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(a)


def positive_definite(rng: np.random.Generator, *shape: int) -> np.ndarray:
    a = rng.standard_normal(shape)
    return a @ a.mT + 2 * np.eye(shape[-1])


def loops(rng: np.random.Generator) -> Iterator[Case]:
    for n in (3, 8, 16, 30):
        yield f"solve, {n} x {n}", solves, (positive_definite(rng, n, n), rng.standard_normal(n))
    yield "rfft and irfft, 64", filters, (rng.random(33) / 2, rng.standard_normal(64))


def batches(rng: np.random.Generator) -> Iterator[Case]:
    for n in (3, 8, 16, 30):
        yield f"inv, {n} x {n}", inverses, (positive_definite(rng, BATCH_ITEMS // n**2, n, n),)
    yield "eigvalsh, 8 x 8", spectra, (positive_definite(rng, BATCH_ITEMS // 64, 8, 8),)


def measure(case: Case, repeats: int) -> tuple[str, float, float]:
    """Return the name, the seconds of one repeat, and the gain."""
    name, function, arguments = case
    compiled = jitfuse.compile(function, strict=True)
    np.testing.assert_allclose(compiled(*arguments), function(*arguments), rtol=1e-9, atol=1e-12, err_msg=name)
    plain, ours = seconds_a_call([partial(engine, *arguments) for engine in (function, compiled)])
    print(f"  {name:22}{1e6 * plain / repeats:10.3f}{1e6 * ours / repeats:10.3f}{plain / ours:8.1f}", flush=True)
    return name, ours / repeats, plain / ours


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"{'µs a turn':24}{'NumPy':>10}{'jitfuse':>10}{'gain':>8}")
    looped = [measure(case, TURNS) for case in loops(rng)]
    print("µs a matrix of a batch")
    batched = [measure(case, len(case[2][0])) for case in batches(rng)]
    rows = [
        [name, where, duration(seconds), figure(gain)]
        for where, found in (("in a loop", looped), ("in a batch", batched))
        for name, seconds, gain in found
    ]
    publish(table("Operation | Where | One takes: | Gain:", rows))
    if min(gain for _, _, gain in looped) < 1:
        sys.exit("an iteration costs more than in NumPy")


if __name__ == "__main__":
    main()
