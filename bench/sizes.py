"""Nanoseconds an item from 10 to 100 million items, in three layouts, beside NumPy."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from summary import figure, publish, table
from timing import seconds_a_call

import jitfuse

SIZES = [10**power for power in range(1, 9)]
SHOWN = [10, 10**3, 10**5, 10**7, 10**8]


def polynomial(x: np.ndarray) -> np.ndarray:
    return (x * 0.5 + 1) * x - 2


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def sum_of_squares(x: np.ndarray) -> Any:
    return (x * x).sum()


def stencil(x: np.ndarray) -> np.ndarray:
    return x[:, 2:] - 2 * x[:, 1:-1] + x[:, :-2]


def matrix(size: int, layout: str) -> np.ndarray:
    columns = min(size, 10 ** (len(str(size)) // 2))
    wide = np.random.default_rng(0).random((size // columns, columns * (2 if layout == "strided" else 1)), np.float32)
    return wide[:, ::2] if layout == "strided" else np.asarray(wide, order="F" if layout == "Fortran" else "C")


def main() -> int:
    functions: list[Callable[..., Any]] = [polynomial, softmax, sum_of_squares, stencil]
    print(f"{'ns an item (x NumPy)':24}" + "".join(f"{size:>14.0e}" for size in SIZES))
    slowest, growth, rows = float("inf"), 0.0, []
    for layout in ("C", "Fortran", "strided"):
        arrays = [matrix(size, layout) for size in SIZES]
        for function in functions:
            compiled = jitfuse.compile(function, strict=True)
            line, each, gains = f"{function.__name__ + ', ' + layout:24}", [], []
            for x in arrays:
                np.testing.assert_allclose(compiled(x).ravel("K")[::997], function(x).ravel("K")[::997], 1e-3, 1e-6)
                calls = [functools.partial(f, x) for f in (function, compiled)]
                plain, fast = seconds_a_call(calls, seconds=0.1, rounds=1 if x.size > 1e7 else 2)
                each.append(fast / x.size)
                gains.append(plain / fast)
                line += f"{each[-1] * 1e9:7.2f} ({plain / fast:4.1f})"
            slowest, growth = min(slowest, *gains), max(growth, each[-1] / each[-2])
            if layout == "C":
                rows.append([function.__name__.replace("_", " "), *(figure(gains[SIZES.index(n)]) for n in SHOWN)])
            print(line, flush=True)
    publish(
        table("Gain in C order, at items | " + " | ".join(f"{size:,}:" for size in SHOWN), rows),
        f"The least gain at any size and layout is {figure(slowest)}. From 10 million to 100 million items, the time"
        f" for each item grows by at most {growth - 1:.0%}.",
    )
    return int(slowest < 1)


if __name__ == "__main__":
    sys.exit(main())
