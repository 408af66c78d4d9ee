"""Four ordinary NumPy functions: the plan of each, its time beside NumPy's, and the largest difference."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import jitfuse
from jitfuse import nn

Weights = dict[str, np.ndarray]


def gelu(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def mlp(p: Weights, x: np.ndarray) -> np.ndarray:
    hidden = np.maximum(x @ p["w1"] + p["b1"], 0)
    return hidden @ p["w2"] + p["b2"]


def residual_block(p: Weights, x: np.ndarray) -> np.ndarray:
    hidden = np.maximum(nn.conv2d(x, p["w1"], p["b1"], padding=1), 0)
    return np.maximum(nn.conv2d(hidden, p["w2"], p["b2"], padding=1) + x, 0)


def milliseconds(function: Callable[..., Any], *args: Any) -> float:
    time.sleep(0.2)  # until the other library's threads stop spinning
    times = []
    for _ in range(15):
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return 1e3 * float(np.median(times))


def main() -> None:
    rng = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    def weights(**shapes: tuple[int, ...]) -> Weights:
        return jitfuse.freeze({name: normal(*shape) / 24 for name, shape in shapes.items()})

    filters = (64, 64, 3, 3)
    calls: list[tuple[Any, ...]] = [
        (gelu, normal(1024, 3072)),
        (softmax, normal(4096, 1024)),
        (mlp, weights(w1=(256, 512), b1=(512,), w2=(512, 64), b2=(64,)), normal(256, 256)),
        (residual_block, weights(w1=filters, b1=(64,), w2=filters, b2=(64,)), normal(1, 64, 56, 56)),
    ]
    for function, *args in calls:
        compiled = jitfuse.compile(function, strict=True)
        gap = np.abs(compiled(*args) - function(*args)).max()
        plain, fast = milliseconds(function, *args), milliseconds(compiled, *args)
        print(jitfuse.explain(compiled, *args))
        print(f"  {fast:.2f} ms against NumPy's {plain:.2f} ms ({plain / fast:.1f}x); largest difference {gap:.1e}\n")


if __name__ == "__main__":
    main()
