"""Times formulas on a DataFrame beside pandas's own operators, and beside `DataFrame.eval` with numexpr.

    python bench/tables.py

Each result is checked against pandas's. It fails unless jitfuse is ahead of both, at every size.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import summary
from timing import seconds_a_call

import jitfuse

ROWS = (100, 10_000, 1_000_000, 10_000_000)
FORMULAS: dict[str, Callable[[Any], Any]] = {
    "a * b + c": lambda t: t["a"] * t["b"] + t["c"],
    "(a - b) ** 2 / (c + 1) - 0.5 * a": lambda t: (t["a"] - t["b"]) ** 2 / (t["c"] + 1) - 0.5 * t["a"],
    "(a > b) & (c < 0.5)": lambda t: (t["a"] > t["b"]) & (t["c"] < 0.5),
    "exp(-a * b) * sin(c)": lambda t: np.exp(-t["a"] * t["b"]) * np.sin(t["c"]),
}


def mean_and_range(gains: tuple[float, ...]) -> str:
    return "{} ({} to {})".format(*map(summary.figure, (statistics.geometric_mean(gains), min(gains), max(gains))))


def main() -> None:
    print(f"{'µs':34}{'rows':>12}{'jitfuse':>11}{'pandas':>11}{'eval':>11}{'x pandas':>10}{'x eval':>8}")
    gains: dict[int, list[tuple[float, float]]] = {rows: [] for rows in ROWS}
    for text, formula in FORMULAS.items():
        compiled = jitfuse.compile(formula, strict=True)
        for rows in ROWS:
            table = pd.DataFrame(np.random.default_rng(0).random((3, rows)).T, columns=list("abc"))
            calls = [partial(compiled, table), partial(formula, table), partial(table.eval, text, engine="numexpr")]
            for call in calls:
                pd.testing.assert_series_equal(call(), formula(table), check_names=False, rtol=1e-12)
            # They do not take turns, since the idle threads of one would spin while another runs.
            ours, plain, evaluated = (1e6 * seconds_a_call([call])[0] for call in calls)
            gains[rows].append((plain / ours, evaluated / ours))
            times = f"{ours:11.1f}{plain:11.1f}{evaluated:11.1f}"
            print(f"{text:34}{rows:12,}{times}{plain / ours:10.1f}{evaluated / ours:8.1f}")
    lines = [[f"{rows:,}", *map(mean_and_range, zip(*pairs))] for rows, pairs in gains.items()]
    summary.publish(summary.table("Rows: | Gain over pandas's operators: | Gain over `DataFrame.eval`:", lines))
    if min(min(pair) for pairs in gains.values() for pair in pairs) <= 1:
        sys.exit("jitfuse is not ahead everywhere")


if __name__ == "__main__":
    main()
