"""Checks `jitfuse advise` on whole programs that have no decorator.

Each program is timed plain, with the patch that `advise` makes, and with the decorator on each of its hot functions
in turn and on all of them. Every run is a new process with an empty disk cache.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from jitfuse.reports.advise.patch import decorated
from jitfuse.reports.advise.records import Candidate

HERE = Path(__file__).parent
EXAMPLES = ["cavity_flow", "monte_carlo", "nbody", "train_network"]
PROGRAMS = [
    "physics.wave_packet", "physics.phase_shifts", "astronomy.radial_velocity_fit", "weather.snowpack",
    "molecules.spread_charges", "physics.coil_field", "physics.memory_relaxation",
]  # fmt: skip
JOB_SECONDS = 3
DRIVER = """

def main():
    rng = np.random.default_rng(0)
    for run in range({runs}):
        result = {name}(*{inputs}(rng))
        if run % 100 == 0:
            print(run, type(result).__name__)


main()
"""
LEAST_SHARE_OF_BEST, MOST_ERROR, MOST_OVERHEAD = 0.8, 1.5, 1.3


def program_text(name: str) -> str:
    """Return an example without its decorators, or a job that runs one of `programs/` for some seconds."""
    if "." not in name:
        text = (HERE.parent / "examples" / f"{name}.py").read_text()
        return re.sub(r"(?m)^ *(@jitfuse\.compile.*|import jitfuse)\n|\.__wrapped__", "", text)
    field, function = name.split(".")
    module = importlib.import_module(f"programs.{field}")
    inputs, start = module.PROGRAMS[getattr(module, function)], time.perf_counter()
    for _ in range(3):
        getattr(module, function)(*inputs(np.random.default_rng(0)))
    runs = max(round(JOB_SECONDS * 3 / (time.perf_counter() - start)), 1)
    return Path(module.__file__).read_text() + DRIVER.format(runs=runs, name=function, inputs=inputs.__name__)


def run(folder: Path, *args: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment, start = os.environ | {"JITFUSE_CACHE_DIR": cache}, time.perf_counter()
        subprocess.run([sys.executable, *args], cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def advise(folder: Path, *options: str) -> dict:
    run(folder, "-m", "jitfuse", "advise", "--json", "advice.json", *options, "job.py")
    return json.loads((folder / "advice.json").read_text(encoding="utf-8"))


def check(name: str, folder: Path, rounds: int) -> bool:
    script = folder / "job.py"
    script.write_bytes(text := program_text(name).encode())
    pairs = [(run(folder, "job.py"), advise(folder, "--seconds", "0")["observed_seconds"]) for _ in range(rounds)]
    plain, observed = map(min, zip(*pairs))
    start = time.perf_counter()
    advice, advising = advise(folder, "--diff", "job.patch"), time.perf_counter() - start
    subprocess.run(["patch", "-sp1", "-i", "job.patch"], cwd=folder, check=True)
    advised_text, best = script.read_bytes(), plain
    advised = min(run(folder, "job.py") for _ in range(rounds))
    hot = [Candidate(**function) for function in advice["functions"]]
    for placement in {decorated(text, functions) for functions in (hot, *([f] for f in hot))} - {advised_text}:
        script.write_bytes(placement)
        best = min(best, *(run(folder, "job.py") for _ in range(rounds)))
    share, error = min(best / advised, 1), advice["job_seconds"] / advised
    chosen = ", ".join(function.name for function in hot if function.is_chosen)
    print(
        f"{name:32}{plain:7.2f}{observed / plain:9.2f}x{advising:9.1f}{advice['job_seconds']:11.2f}{advised:9.2f}"
        f"{plain / advised:7.1f}x{share:9.0%}  {chosen}",
        flush=True,
    )
    return share >= LEAST_SHARE_OF_BEST and 1 / MOST_ERROR <= error <= MOST_ERROR and observed <= MOST_OVERHEAD * plain


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=EXAMPLES + PROGRAMS, help="an example, or field.function")
    parser.add_argument("--rounds", type=int, default=1, help="each time is the least of this many")
    options = parser.parse_args()
    print(f"{'seconds':32}  plain  observed   advise  predicted  patched    gain  of best  chosen")
    with tempfile.TemporaryDirectory() as folder:
        short = [name for name in options.names if not check(name, Path(folder), options.rounds)]
    if short:
        print("short of a target:", *short)
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
