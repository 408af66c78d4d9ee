"""Measures the worst error and the speed of each vector maths function, and prints a table for docs/differences.md."""

import argparse
import sys
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "codegen"))

import maths_harness as harness

from jitfuse.codegen import maths
from jitfuse.codegen.cpu import Cpu

BATCH = 50_000
TIMED_ITEMS = 4096


def worst_error(name: str, dtype: type, count: int, target: Cpu) -> float:
    if name in ("erf", "erfc") and dtype == np.float64:
        count //= 50  # mpmath is slow
    worst = 0.0
    for seed in range(-(-count // BATCH)):
        operands = harness.samples(name, dtype, min(count, BATCH), seed)
        worst = max(worst, harness.errors(name, harness.run(name, *operands, target=target), *operands).max())
    return worst


def nanoseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=5, repeat=20)) / 5 / TIMED_ITEMS * 1e9


def speeds(name: str, dtype: type, target: Cpu) -> str:
    low, high = {"arcsin": (-1, 1), "arccos": (-1, 1), "arctanh": (-1, 1)}.get(name, (1, 8))
    operands = np.random.default_rng(0).uniform(low, high, (harness.arity(name), TIMED_ITEMS)).astype(dtype)
    if name == "ldexp":
        operands[1] = np.rint(operands[1])
    ours, _ = harness.bind(name, *operands, target=target)
    return f"{nanoseconds(ours):.2f} ({nanoseconds(lambda: harness.plain(name, *operands)):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(maths.FUNCTIONS))
    parser.add_argument("--samples", type=int, default=1_000_000, help="arguments for each function and type")
    parser.add_argument("--baseline", action="store_true", help="generate code for x86-64 with no AVX or FMA")
    options = parser.parse_args()
    target = harness.BASELINE if options.baseline else harness.HOST
    print("| Function | float32, ulp | float64, ulp | float32, ns (NumPy) | float64, ns (NumPy) |")
    print("|---|---|---|---|---|")
    for name in options.names:
        cells = [f"{worst_error(name, dtype, options.samples, target):.2f}" for dtype in (np.float32, np.float64)]
        cells += [speeds(name, dtype, target) for dtype in (np.float32, np.float64)]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
