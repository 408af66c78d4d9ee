"""Stencils in time loops, recurrences along an axis and updates in place, with and without their reordering.

python bench/stencils.py [name ...]
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from summary import duration, figure, publish, table
from timing import seconds_a_call

import jitfuse

Array = np.ndarray


def heat(u: Array, steps: int) -> None:
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def smoothing(a: Array, b: Array, steps: int) -> None:
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) * (1 / 3)
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) * (1 / 3)


def heat_in_a_cube(u: Array, steps: int) -> None:
    i = slice(1, -1)
    for _ in range(steps):
        around = u[2:, i, i] + u[:-2, i, i] + u[i, 2:, i] + u[i, :-2, i] + u[i, i, 2:] + u[i, i, :-2]
        u[i, i, i] += 0.1 * (around - 6 * u[i, i, i])


def fields(ex: Array, ey: Array, hz: Array, steps: int) -> None:
    for t in range(steps):
        ey[0, :] = t
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def pressure(p: Array, b: Array, steps: int) -> None:
    for _ in range(steps):
        old = p.copy()
        p[1:-1, 1:-1] = (old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]) / 4 - b[1:-1, 1:-1]
        p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
        p[0], p[-1] = p[1], 0


def laplacian(a: Array) -> Array:
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def reaction(u: Array, v: Array, steps: int) -> Array:
    for _ in range(steps):
        rate = 0.1 * u * v * v
        u, v = u + 0.16 * laplacian(u) - rate + 0.035 * (1 - u), v + 0.08 * laplacian(v) + rate - 0.1 * v
    return v


def tridiagonal(a: Array, c: Array, d: Array) -> Array:
    cp, x = np.empty_like(d), np.empty_like(d)
    cp[..., 0], x[..., 0] = c[..., 0] / 3, d[..., 0] / 3
    for k in range(1, d.shape[-1]):
        pivot = 1 / (3 - a[..., k] * cp[..., k - 1])
        cp[..., k], x[..., k] = c[..., k] * pivot, (d[..., k] - a[..., k] * x[..., k - 1]) * pivot
    for k in range(d.shape[-1] - 2, -1, -1):
        x[..., k] -= cp[..., k] * x[..., k + 1]
    return x


def biquad(x: Array) -> Array:
    y = np.zeros_like(x)
    for n in range(2, x.shape[1]):
        y[:, n] = 0.2 * x[:, n] + 0.4 * x[:, n - 1] + 0.2 * x[:, n - 2] + 0.4 * y[:, n - 1] - 0.2 * y[:, n - 2]
    return y


def shortest_paths(d: Array) -> None:
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k, None] + d[k])


# A title, the function, the number and the shape of its arrays, and its other arguments.
CASES: list[tuple[str, Callable[..., Any], int, tuple[int, ...], tuple[int, ...]]] = [
    ("Heat, 512 x 512, 20 steps", heat, 1, (512, 512), (20,)),
    ("Heat, 2,500 x 2,500, 24 steps", heat, 1, (2500, 2500), (24,)),
    ("Heat, 160 x 160 x 160, 16 steps", heat_in_a_cube, 1, (160, 160, 160), (16,)),
    ("Smoothing, 2 million points, 2 x 40 steps", smoothing, 2, (2_000_000,), (40,)),
    ("FDTD, three fields of 1,000 x 1,200, 40 steps", fields, 3, (1000, 1200), (40,)),
    ("Pressure with boundary conditions, 1,000 x 1,000, 40 steps", pressure, 2, (1000, 1000), (40,)),
    ("Periodic reaction and diffusion, 1,000 x 1,000, 20 steps", reaction, 2, (1000, 1000), (20,)),
    ("Tridiagonal systems along the last axis, 96 x 96 x 60", tridiagonal, 3, (96, 96, 60), ()),
    ("A recursive filter, 256 channels of 4,096 samples", biquad, 1, (256, 4096), ()),
    ("Floyd-Warshall, 500 nodes", shortest_paths, 1, (500, 500), ()),
]


def outcome(function: Callable[..., Any], arrays: list[Array], others: tuple[int, ...]) -> list[Array | None]:
    copies = [array.copy() for array in arrays]
    return [function(*copies, *others), *copies]


def main(names: list[str]) -> int:
    rows, gains = [], []
    for title, function, count, shape, others in CASES:
        if names and function.__name__ not in names:
            continue
        arrays = [np.random.default_rng(seed).random(shape) for seed in range(count)]
        in_order = jitfuse.compile(function, strict=True, disable={"sweeps", "time_tiles"})
        ways = [function, in_order, jitfuse.compile(function, strict=True)]
        want = outcome(function, arrays, others)
        if not all(all(map(np.array_equal, want, outcome(way, arrays, others))) for way in ways[1:]):
            print(f"{title}: WRONG")
            return 1
        seconds = seconds_a_call([functools.partial(way, *arrays, *others) for way in ways], rounds=1)
        gains.append(seconds[0] / seconds[2])
        rows.append([title, *map(duration, seconds), f"{figure(gains[-1])}x"])
        print(*rows[-1], sep="  ", flush=True)
    publish(
        table("Program | NumPy: | One iteration at a time: | jitfuse: | Gain over NumPy:", rows),
        f"The geometric mean of the gains is {figure(np.exp(np.log(gains).mean()))}x. The middle column is jitfuse "
        'with `disable={"sweeps", "time_tiles"}`.',
    )
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
