"""What capture costs: a tiny call, an operation in segments, and functions for which jitfuse steps aside."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from summary import duration, figure, publish, table
from timing import seconds_a_call

import jitfuse

MOST_MICROSECONDS_AN_OPERATION = 5
MOST_SLOWDOWN = 1.1  # of a function that takes over 20 microseconds
TURNS, OPERATIONS_A_TURN = 20, 11


def newton(x: np.ndarray) -> np.ndarray:
    root = x
    for _ in range(TURNS):
        change = (root * root * root - x) / (3 * root * root + 1)
        root = root - change
        if np.abs(change).max() < 0:
            break
    return root


def validated(x: np.ndarray) -> np.ndarray:
    if np.isnan(x).any():
        raise ValueError("x holds NaN")
    return x * 2


def masked_mean(x: np.ndarray) -> Any:
    return (x[x > 0.5] * 2 + 1).mean()


class Smoother:
    def __init__(self) -> None:
        self.means: dict[int, Any] = {}

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.means[x.size] = 0.9 * self.means.get(x.size, 0.0) + 0.1 * x
        return x - self.means[x.size]


def noisy(x: np.ndarray, rng: np.random.Generator = np.random.default_rng(0)) -> np.ndarray:  # noqa: B008
    return x + 0.1 * rng.random(x.shape)


def scalar_loop(x: np.ndarray) -> float:
    total = 0.0
    for item in x[:300]:
        if item > 0.5:
            total += item
    return total


def spectrum(x: np.ndarray) -> np.ndarray:
    return np.fft.rfft(x - 0.5)


FUNCTIONS: list[Callable[..., Any]] = [
    newton,
    validated,
    masked_mean,
    Smoother(),
    noisy,
    scalar_loop,
    spectrum,
    np.unique,
]


def warmed(function: Callable[..., Any], x: np.ndarray, **options: Any) -> Callable[[], Any]:
    call = functools.partial(jitfuse.compile(function, **options), x)
    for _ in range(8):
        call()
    return call


def main() -> int:
    rng = np.random.default_rng(0)
    x = rng.random(16)
    plain, hit = seconds_a_call([lambda: x * x + x, warmed(lambda x: x * x + x, x)])
    rows = [["a warm call of `x * x + x` on 16 items", f"{duration(hit)}, and NumPy takes {duration(plain)}"]]

    (in_segments,) = seconds_a_call([warmed(newton, x, disable={"step_aside", "translation"})], seconds=2, rounds=20)
    each = in_segments * 1e6 / (TURNS * OPERATIONS_A_TURN)
    rows.append([f"one operation in segments of {OPERATIONS_A_TURN} operations", f"{figure(each)} µs"])

    sizes = [10**power for power in range(2, 7)]
    print(f"{'time over NumPy, at items':26}" + "".join(f"{size:>18,}" for size in sizes))
    worst = 0.0
    for function in FUNCTIONS:
        line = f"{getattr(function, '__name__', 'smoother'):26}"
        for size in sizes:
            x = rng.random(size)
            calls = [functools.partial(function, x), warmed(function, x)]
            pairs = [seconds_a_call(calls, seconds=0.003, rounds=1) for _ in range(41 if size < 1e5 else 9)]
            plain, compiled = sorted(pairs, key=lambda pair: pair[1] / pair[0])[len(pairs) // 2]
            worst = max(worst, compiled / plain if plain > 20e-6 else 0)
            line += f"{compiled / plain:6.2f} of {plain * 1e6:5.0f} us"[-18:].rjust(18)
        print(line, flush=True)
    rows.append(["a call of over 20 µs that falls back to NumPy", f"at most {worst:.2f} times NumPy's time"])
    publish(table("What | Time", rows))
    return int(each > MOST_MICROSECONDS_AN_OPERATION or worst > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
