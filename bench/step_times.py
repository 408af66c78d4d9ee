"""Checks that a profile's steps add up to within 10% of an unprofiled call. Run it on a quiet machine.

With a file name, it instead draws the profile that the README shows.
"""

import functools
import sys
from typing import Any

import numpy as np
from timing import seconds_a_call

import jitfuse


def classify(p: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    hidden = np.maximum(x @ p["w1"] + p["b1"], 0)
    scores = hidden @ p["w2"] + p["b2"]
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def standardise(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)


def calls() -> list[tuple[Any, ...]]:
    normal = np.random.default_rng(0).standard_normal
    shapes = {"w1": (256, 128), "b1": (128,), "w2": (128, 512), "b2": (512,)}
    weights = jitfuse.freeze({name: normal(shape, np.float32) / 16 for name, shape in shapes.items()})
    return [
        (classify, weights, normal((4096, 256), np.float32)),
        (gelu, normal((2048, 3072), np.float32)),
        (standardise, normal((8000, 500))),
        (ridge, normal((50_000, 64)), normal(50_000)),
    ]


def main() -> bool:
    passed = True
    for function, *args in calls():
        compiled, rounds = functools.partial(jitfuse.compile(function), *args), []
        for _ in range(5):  # in turns, and the middle one counts, since a shared machine's speed drifts
            steps = sum(step.seconds for step in jitfuse.profile(function, *args).steps)
            rounds.append((steps, *seconds_a_call([compiled], seconds=0.15, rounds=1)))
        steps, call = sorted(rounds, key=lambda times: times[0] / times[1])[2]
        passed &= abs(steps / call - 1) <= 0.1
        print(
            f"{function.__name__:<12} steps {1e3 * steps:7.2f} ms  call {1e3 * call:7.2f} ms  {steps / call - 1:+.1%}"
        )
    return passed


if __name__ == "__main__":
    if sys.argv[1:]:
        result = jitfuse.profile(*calls()[0])
        result.plot(sys.argv[1])
        print(result)
    elif not main():
        sys.exit("some are more than 10% apart")
