"""The peak memory of one call beside NumPy's, each in a fresh process, over the size of its results. Linux only."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from sizes import polynomial, softmax, stencil
from summary import publish, table

import jitfuse

MOST_OVER_RESULTS = 1.1


def standardise(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(axis=0)) / x.std(axis=0)


def nearest(x: np.ndarray) -> np.ndarray:
    return np.sqrt(((x[:, None, :16] - x[None, :2000, :16]) ** 2).sum(axis=-1))


FUNCTIONS = {function.__name__: function for function in (polynomial, softmax, stencil, standardise, nearest)}


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(name: str, system: str) -> None:
    x, function = np.random.default_rng(0).random((8000, 4000), np.float32), FUNCTIONS[name]
    if system == "jitfuse":
        function = jitfuse.compile(function, strict=True)
        kept = jitfuse.explain(function, x)  # compiles the kernels, and runs nothing
        assert kept.mode == "plan"
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    result = function(x)
    print(resident("VmHWM") - before, result.nbytes)


def main() -> int:
    print(f"{'peak over results':20}{'results, MB':>12}{'NumPy':>8}{'jitfuse':>8}")
    worst, rows = 0.0, []
    for name in FUNCTIONS:
        ratios = []
        for system in ("numpy", "jitfuse"):
            peak, results = map(int, subprocess.check_output([sys.executable, __file__, name, system]).split())
            ratios.append(peak / results)
        worst = max(worst, ratios[1])
        print(f"{name:20}{results / 1e6:12.0f}{ratios[0]:8.2f}{ratios[1]:8.2f}")
        rows.append([f"`{name}`", *(f"{ratio:.2f}" for ratio in ratios)])
    publish(table("Function | NumPy: | jitfuse:", rows))
    return int(worst > MOST_OVER_RESULTS)


if __name__ == "__main__":
    sys.exit(measure(*sys.argv[1:]) if sys.argv[1:] else main())
