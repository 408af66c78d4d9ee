"""Whole jobs that are hard on a compiler, timed with and without the decorator, compiling included.

Each runs in a fresh process with an empty disk cache, after the compiler has loaded. It may take 1.25 times NumPy's
time plus two units, where a unit is a fixed piece of pure Python. A model wrote them.
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from summary import publish
from timing import environment

import jitfuse

Job = Callable[[], Any]
Decorator = Callable[[Any], Any]

JOBS: dict[str, Callable[[Decorator], Job]] = {}
rng = np.random.default_rng(0)


def job(make: Callable[[Decorator], Job]) -> Callable[[Decorator], Job]:
    JOBS[make.__name__] = make
    return make


@job
def every_dtype_and_rank(jit):
    f = jit(lambda x: np.abs(x - x.mean()).max() + (x * x).sum())
    arrays = [np.ones((3,) * ndim, dtype) for dtype in "bhilBHILfdFD" for ndim in range(1, 6)]
    return lambda: [f(x) for x in arrays * 20]


@job
def every_pair_of_axes(jit):
    f = jit(lambda x, order, axis: np.tanh(x.transpose(order)).std(axis))
    x = rng.random((3, 4, 5, 6, 7))
    return lambda: [f(x, order, axis) for order in itertools.permutations(range(5)) for axis in range(5)]


@job
def images_of_any_size(jit):
    @jit
    def edges(image):
        grey = image @ np.array([0.3, 0.59, 0.11])
        dy, dx = np.gradient(grey)
        return (np.hypot(dx, dy) > 0.2).mean()

    images = [rng.random((*rng.integers(20, 300, 2), 3)) for _ in range(300)]
    return lambda: list(map(edges, images))


@job
def ragged_batches(jit):
    f = jit(lambda rows: np.stack([np.sqrt((row * row).mean()) for row in rows]))
    batches = [[rng.random(n) for n in rng.integers(5, 200, rng.integers(2, 30))] for _ in range(300)]
    return lambda: list(map(f, batches))


@job
def a_long_list_of_arrays(jit):
    @jit
    def mean_of_normalised(samples):
        total = np.zeros(64)
        for sample in samples:
            total += (sample - sample.mean()) / sample.std()
        return total / len(samples)

    samples = list(rng.random((8000, 64)))
    return lambda: [mean_of_normalised(samples) for _ in range(3)]


@job
def a_long_list_of_objects(jit):
    @dataclass
    class Body:
        mass: float
        place: np.ndarray

    f = jit(lambda bodies: sum(body.mass * body.place for body in bodies) / sum(body.mass for body in bodies))
    bodies = [Body(float(mass), place) for mass, place in zip(rng.random(20_000), rng.random((20_000, 3)))]
    return lambda: [f(bodies) for _ in range(5)]


@job
def a_large_table_of_settings(jit):
    f = jit(lambda x, prices, basket: x * sum(prices[name] * count for name, count in basket.items()))
    prices = {f"item{number}": float(price) for number, price in enumerate(rng.random(40_000))}
    return lambda: [f(np.ones(100), prices, dict.fromkeys(prices, count)) for count in range(5)]


@job
def a_label_for_each_call(jit):
    f = jit(lambda x, label: {label: float(np.exp(-x).mean())})
    return lambda: [f(np.ones(500), f"run {number}") for number in range(20_000)]


@job
def a_degree_for_each_call(jit):
    @jit
    def fit(x, y, degree):
        basis = np.stack([x**power for power in range(degree + 1)], axis=1)
        return np.abs(basis @ np.linalg.lstsq(basis, y)[0] - y).max()

    x = np.linspace(-1, 1, 400)
    return lambda: [fit(x, np.sin(k * x), degree) for k in range(5) for degree in range(1, 30)]


@job
def an_integrand_for_each_call(jit):
    @jit
    def simpson(f, a, b):
        y = f(np.linspace(a, b, 201))
        return (y[0] + y[-1] + 4 * y[1:-1:2].sum() + 2 * y[2:-1:2].sum()) * (b - a) / 600

    integrands = [eval(f"lambda x: np.sin({k} * x) * x**{k % 5}") for k in range(200)]
    return lambda: [simpson(f, 0.0, 1.0) for f in integrands * 10]


@job
def a_method_compiled_for_each_instance(jit):
    class Filter:
        def __init__(self, gain):
            self.gain, self.state, self.step = gain, np.zeros(32), jit(self._step)

        def _step(self, x):
            self.state = self.state + self.gain * (x - self.state)
            return self.state.max()

    rows = rng.random((10, 32))
    return lambda: [list(map(Filter(1 / (2 + k)).step, rows)) for k in range(2000)]


@job
def a_recursion_on_halves(jit):
    @jit
    def fft(x):
        if len(x) == 1:
            return x.astype(complex)
        even, odd = fft(x[::2]), fft(x[1::2]) * np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x))
        return np.concatenate([even + odd, even - odd])

    return lambda: [fft(rng.random(4096)) for _ in range(5)]


@job
def a_recursion_on_the_data(jit):
    @jit
    def quicksort(x):
        if len(x) < 2:
            return x
        return np.concatenate([quicksort(x[x < x[0]]), x[x == x[0]], quicksort(x[x > x[0]])])

    return lambda: [quicksort(rng.random(3000)) for _ in range(10)]


@job
def no_arrays_at_all(jit):
    @jit
    def primes(limit):
        found = []
        for n in range(2, limit):
            if all(n % p for p in itertools.takewhile(math.isqrt(n).__ge__, found)):
                found.append(n)
        return len(found)

    return lambda: primes(150_000)


@job
def a_list_built_item_by_item(jit):
    @jit
    def squares(n):
        names = []
        for i in range(n):
            names.append(f"{i * i:x}")
        return np.array([len(name) for name in names]).mean()

    return lambda: [squares(n) for n in (50_000, 100_000, 200_000)]


@job
def one_number_at_a_time(jit):
    f = jit(lambda t, rate: np.exp(-rate * t) * np.cos(t) if t > 0 else 0.0)
    return lambda: sum(f(k / 1000 - 20, 0.3) for k in range(300_000))


@job
def a_search_with_a_queue(jit):
    @jit
    def distances(walls):
        found, queue = np.full(walls.shape, -1), deque([(0, 0)])
        found[0, 0] = 0
        while queue:
            i, j = queue.popleft()
            for a, b in ((i + 1, j), (i - 1, j), (i, j + 1), (i, j - 1)):
                if 0 <= a < len(walls) and 0 <= b < len(walls) and not walls[a, b] and found[a, b] < 0:
                    found[a, b] = found[i, j] + 1
                    queue.append((a, b))
        return found

    return lambda: [distances(rng.random((n, n)) < 0.1) for n in range(100, 110)]


@job
def a_print_in_every_turn(jit):
    @jit
    def descend(w, a):
        for step in range(3000):
            w = w - 0.01 * a.T @ (a @ w)
            print(step, w @ w)
        return w

    def run():
        with contextlib.redirect_stdout(io.StringIO()):
            return [descend(np.ones(8), rng.random((n, 8))) for n in range(5, 15)]

    return run


@job
def a_history_that_grows(jit):
    @jit
    def simulate(n):
        history = np.zeros(1)
        for _ in range(n):
            history = np.append(history, 0.9 * history[-1] + history.mean() + 1)
        return history

    return lambda: [simulate(n) for n in (300, 600, 900)]


@job
def a_set_that_shrinks(jit):
    @jit
    def suppress(boxes):
        kept = []
        while len(boxes):
            kept.append(boxes[0])
            boxes = boxes[1:][np.abs(boxes[1:] - boxes[0]).max(axis=1) > 0.1]
        return np.array(kept)

    return lambda: [suppress(rng.random((n, 2))) for n in rng.integers(50, 500, 100)]


@job
def errors_that_are_caught(jit):
    @jit
    def total_of_inverses(matrices):
        total = np.zeros((2, 2))
        for matrix in matrices:
            with contextlib.suppress(np.linalg.LinAlgError):
                total += np.linalg.inv(matrix)
        return total

    return lambda: [total_of_inverses(rng.integers(0, 2, (2000 + k, 2, 2))) for k in range(10)]


@job
def shapes_that_do_not_fit(jit):
    f = jit(lambda a, b: (a * b).sum())

    def run():
        for m, n in rng.integers(2, 60, (10_000, 2)):
            with contextlib.suppress(ValueError):
                f(np.ones(m), np.ones(n))

    return run


@job
def counts_that_decide_a_shape(jit):
    f = jit(lambda values, counts: np.cumsum(np.repeat(values, counts)) / counts.sum())
    return lambda: [f(rng.random(12), rng.integers(0, 9, 12)) for _ in range(10_000)]


@job
def a_pipeline_of_generators(jit):
    @jit
    def loudest(signal):
        frames = (signal[start : start + 256] for start in range(0, len(signal) - 256, 64))
        return max(np.abs(frame * np.hanning(256)).sum() for frame in frames)

    return lambda: [loudest(rng.random(n)) for n in (100_000, 150_000, 200_000, 250_000)]


@job
def threads_with_shapes_of_their_own(jit):
    f = jit(lambda x: np.sort(np.log1p(x @ x.T).sum(axis=0))[-3:])
    arrays = [rng.random(shape) for shape in rng.integers(3, 80, (2000, 2))]
    return lambda: list(ThreadPoolExecutor(4).map(f, arrays))


@job
def a_network_of_growing_depth(jit):
    @jit
    def forward(x, layers):
        for w, b in layers:
            x = np.maximum(x @ w + b, 0)
        return x

    widths = rng.integers(8, 64, 41)
    layers = [(rng.random((m, n)) / m, np.zeros(n)) for m, n in itertools.pairwise(widths)]
    return lambda: [forward(np.ones((16, widths[0])), layers[:depth]) for depth in range(1, 41) for _ in range(20)]


def seconds(run: Job) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(name: str) -> dict[str, float]:
    """Return the seconds of a job, plain and decorated, and of the unit."""
    unit = 5 * min(seconds(lambda: sum(i * i for i in range(2_000_000))) for _ in range(3))
    plain = seconds(JOBS[name](lambda function: function))
    jitfuse.compile(lambda x: np.exp(x).sum())(np.ones(9))
    ours = seconds(JOBS[name](jitfuse.compile))
    return {"plain": plain, "ours": ours, "unit": unit, "traces": jitfuse.stats()["traces"] - 1}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="job", help=", ".join(JOBS))
    parser.add_argument("--here", action="store_true", help="run one job in this process")
    options = parser.parse_args()
    if unknown := set(options.only) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    if options.here:
        print(json.dumps(measure(*options.only)))
        return 0
    failures, added = 0, []
    for name in options.only or JOBS:
        with tempfile.TemporaryDirectory() as empty:
            command = [sys.executable, __file__, "--here", name]
            output = subprocess.check_output(command, env=environment(JITFUSE_CACHE_DIR=empty))
        plain, ours, unit, traces = json.loads(output.splitlines()[-1]).values()
        failures += (is_slow := ours >= 1.25 * plain + 2 * unit)
        added.append(ours - plain)
        note = f"{added[-1] / unit:+5.2f} units{'  TOO SLOW' if is_slow else ''}"
        print(f"{name:36} {ours:6.2f} s, NumPy {plain:5.2f} s, {traces:3} traces, {note}", flush=True)
    publish(
        f"The decorator adds {statistics.median(added):.2f} s to the median job, and at most {max(added):.2f} s."
        f" {len(added) - failures} of the {len(added)} stay within the allowance, in which a unit takes {unit:.2f} s."
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
