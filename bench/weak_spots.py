"""Times the cases in which compiled code has the least to gain on NumPy.

JITFUSE_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python bench/weak_spots.py [part of a name ...]
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from summary import duration, figure, publish, table

import jitfuse

Case = tuple[str, Callable[..., Any], tuple[Any, ...]]

rng = np.random.default_rng(0)
ITEMS = 1_000_000

LEVEL = 0.95


def in_place(x: np.ndarray, m: np.ndarray) -> None:
    x[m] *= -1


def through_a_function(x: np.ndarray, m: np.ndarray) -> None:
    x[m] = np.cos(x[m])


def round_a_loop(x: np.ndarray, m: np.ndarray) -> None:
    v = x[m]
    for _ in range(50):
        v = np.cos(v)
    x[m] = v


def in_each_turn(x: np.ndarray, m: np.ndarray) -> np.ndarray:
    y = x.copy()
    for _ in range(20):
        y[m] = np.cos(y[m])
    return y


def against_each_centre(x: np.ndarray, m: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.exp(-((x[m][:, None] - centres) ** 2)).sum(0)


def masks() -> Iterator[Case]:
    x, centres = rng.random(ITEMS), rng.random(1000)
    for density in (1e-4, 0.01, 0.1, 0.5, 1):
        m = rng.random(ITEMS) < density
        for name, function, args in [
            ("a sum", lambda x, m: x[m].sum(), (x, m)),
            ("a product in place", in_place, (x, m)),
            ("cos in place", through_a_function, (x, m)),
            ("a spread of logarithms", lambda x, m: np.log(x[m]).std(), (x, m)),
            ("a result", lambda x, m: np.exp(np.sin(x[m])), (x, m)),
            ("its own test", lambda x, t: np.arcsinh(x[x < t]).max(), (x, density)),
            ("50 turns", round_a_loop, (x, m)),
            ("in each of 20 turns", in_each_turn, (x, m)),
            ("a broadcast", against_each_centre, (x[:20_000], m[:20_000], centres)),
        ]:
            yield f"mask of {density:g}: {name}", function, args


def shift_up(x: np.ndarray) -> None:
    x[1:] = x[:-1]


def shift_down(x: np.ndarray) -> None:
    x[:-1] = x[1:]


def short_history(u: np.ndarray, tolerance: float) -> np.ndarray:
    history = np.zeros((20_000, len(u)))
    for turn in range(len(history)):
        u = 0.5 * u
        history[turn] = u
        if u.max() < tolerance:
            break
    return history


def operations() -> Iterator[Case]:
    for knots in (10, 1000, 100_000):
        table = np.linspace(0, 1, knots), rng.random(knots)
        yield f"interp, ascending, {knots} knots", lambda *a: np.interp(*a), (np.sort(rng.random(ITEMS)), *table)
        yield f"interp, shuffled, {knots} knots", lambda *a: np.interp(*a), (rng.random(ITEMS), *table)
    for dtype in ("uint8", "int8", "int16"):
        items = rng.integers(0, 100, ITEMS).astype(dtype)
        yield f"argmax of {dtype}", lambda x: x.argmax(), (items,)
        yield f"argmax of {dtype}, by rows", lambda x: x.argmax(1), (items.reshape(1000, -1),)
    for name, at in ("last", ITEMS - 1), ("hundredth", 99):
        yield f"argmax of bools, the {name}", lambda x: x.argmax(), (np.arange(ITEMS) == at,)
    for size in (10_000, ITEMS):
        yield f"shift up, {size}", shift_up, (rng.random(size),)
        yield f"shift down, {size}", shift_down, (rng.random(size),)
    yield "shift down, rows", shift_down, (rng.random((1000, 1000)),)
    for dtype in ("complex64", "complex128"):
        for size in (200, 1000):
            matrix = rng.random((size, 2 * size)).view("complex128").astype(dtype)
            yield f"{dtype} matrix times vector, {size}", lambda a, v: a @ v, (matrix, matrix[0].copy())
            yield f"{dtype} vector times matrix, {size}", lambda a, v: v @ a, (matrix, matrix[0].copy())
    yield "zeros, of which little is used", short_history, (rng.random(1000), 1e-6)


def far_arguments() -> Iterator[Case]:
    for dtype, turns, reach, digits in (np.float32, 17, 86, 23), (np.float64, 32, 707, 52):
        largest, fraction = np.finfo(dtype).max, rng.uniform(0.5, 1, (2, 20_000))
        sizes = {"large": 2.0 ** (turns + 2) * fraction[0], "huge": largest * fraction[0]}
        cases = [(name, size, (x,)) for name in ("sin", "cos", "tan") for size, x in sizes.items()]
        for name in ("sinh", "cosh", "expm1"):
            cases += [
                (name, "near overflow", (reach + 2 + fraction[0] / 2,)),
                (name, "overflow", (2000 * fraction[0],)),
            ]
        cases += [("arctan2", "huge", largest * fraction), ("arctan2", "infinite", (np.inf * fraction[0], fraction[1]))]
        cases += [("fmod", "large", (2.0 ** (digits + 4) * fraction[0], fraction[1]))]
        cases += [("fmod", "huge", (largest * fraction[0], fraction[1]))]
        for name, size, args in cases:
            yield f"{name} of {dtype.__name__}, {size}", calling(name), tuple(x.astype(dtype) for x in args)


def calling(name: str) -> Callable[..., Any]:
    ufunc = getattr(np, name)
    return lambda *args: ufunc(*args)


def seconds(function: Callable[..., Any], args: tuple[Any, ...]) -> float:
    """Return the time of the fastest call, of at least three."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.05:
        start = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""])
    options = parser.parse_args()
    np.seterr(all="ignore")
    jitfuse.compile(lambda x: np.exp(x).sum())(np.ones(9))  # loads the compiler
    print("| Case | NumPy, µs | jitfuse, µs | Our time over NumPy's | Compiling, ms |\n|---|---|---|---|---|")
    gains = []
    for name, function, args in (case for family in (masks, operations, far_arguments) for case in family()):
        if any(part in name for part in options.names):
            compiled, start = jitfuse.compile(function), time.perf_counter()
            compiled(*args)
            first = time.perf_counter() - start
            theirs, ours = (seconds(each, args) for each in (function, compiled))
            cells = f"{theirs * 1e6:,.0f} | {ours * 1e6:,.0f} | {ours / theirs:.2f} | {(first - ours) * 1e3:.0f}"
            print(f"| {name} | {cells} |", flush=True)
            gains.append((theirs / ours, name, ours))
    losses = [[name, duration(ours), figure(gain)] for gain, name, ours in sorted(gains) if gain < LEVEL]
    text = f"Of {len(gains)} cases, {len(losses)} have a gain under {LEVEL}."
    publish(text, *[table("Case | A call: | Gain:", losses)] if losses else [])


if __name__ == "__main__":
    main()
