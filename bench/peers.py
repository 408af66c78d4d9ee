"""Compares jitfuse with NumPy and five other engines: time a call, first call and peak memory.

Each engine runs each case in a process of its own, as idle threads of one would slow the next. A result that differs
from NumPy's gets no time. `make bench` installs the engines and runs this.
"""

import argparse
import copy
import functools
import importlib
import json
import pkgutil
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import control
import numpy as np
import programs
import workloads
from engines import ENGINES, NoPort
from peer_summary import blocks, draw, gains
from summary import publish
from timing import environment, seconds_a_call

_SPINNING = 0.15  # seconds for which a BLAS's threads stay busy after a product


def cases():
    """By name: the suite, and what makes the function and its arguments from a generator."""
    found = {name: ("workloads", build) for name, (_, build) in workloads.WORKLOADS.items()}
    found |= {name: ("control", build) for name, build in control.WORKLOADS.items()}
    for module in pkgutil.iter_modules(programs.__path__):
        for function, inputs in importlib.import_module(f"programs.{module.name}").PROGRAMS.items():
            found[function.__name__] = "programs", lambda rng, f=function, inputs=inputs: (f, inputs(rng))
    return found


def _arrays(result, args):
    if result is None:
        result = [arg for arg in args if hasattr(arg, "shape")]
    return [np.array(item) for item in (result if isinstance(result, tuple | list) else [result])]


def _agree(want, got):
    if want.shape != got.shape:
        return False
    if want.dtype.kind not in "fc":  # a float that is cast to a byte may fall on either side of a step
        return np.abs(want.astype(int) - got.astype(int)).max(initial=0) <= (want.dtype == np.uint8)
    tolerance = 1e-4 if np.finfo(want.dtype).bits <= 32 else 1e-9
    return np.allclose(got, want, tolerance, tolerance * np.abs(want[np.isfinite(want)]).max(initial=0), equal_nan=True)


def _peak_bytes():
    """Not getrusage's figure, which a child inherits."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def _ratio_by_turns(first, second, args):
    """A ratio near 1 needs neighbouring calls, since the machine's speed drifts."""
    timers = [timeit.Timer(functools.partial(function, *args)) for function in (first, second)]
    return statistics.median(timers[0].timeit(1) / timers[1].timeit(1) for _ in range(51))


def measure(name, engine, variant):
    function, args = cases()[name][1](np.random.default_rng(0))
    own = copy.deepcopy(args)
    try:
        compiled, given = ENGINES[engine][variant](name, function, args)
    except NoPort:
        return {"failure": "no port"}
    start = time.perf_counter()
    got = _arrays(compiled(*given), given)
    figures = {"first": time.perf_counter() - start}
    time.sleep(_SPINNING)
    for _ in range(3):
        compiled(*given)
    (figures["seconds"],) = seconds_a_call([functools.partial(compiled, *given)], seconds=0.45)
    figures["peak"] = _peak_bytes()
    if engine == "jitfuse":
        from limits import least_time

        figures["mode"] = sys.modules["jitfuse"].explain(function, *own).mode
        figures["limit"] = least_time(compiled, tuple(given))
        if figures["mode"] == "numpy":
            figures["plain"] = figures["seconds"] * _ratio_by_turns(function, compiled, given)
    importlib.reload(sys.modules[function.__module__])  # the engine may have changed its globals
    function, own = cases()[name][1](np.random.default_rng(0))
    want = _arrays(function(*own), own)
    return figures if len(want) == len(got) and all(map(_agree, want, got)) else {"failure": "wrong"}


def _in_child(name, engine, variant, limit):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--job", name, engine, str(variant)]
        variables = environment(JITFUSE_CACHE_DIR=folder, TORCHINDUCTOR_CACHE_DIR=folder)
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=limit, env=variables)
        except subprocess.TimeoutExpired:
            return {"failure": "timed out"}
    return {"failure": "fails"} if done.returncode else json.loads(done.stdout.splitlines()[-1])


def _best(name, engine, options):
    runs = []
    for variant in range(len(ENGINES[engine])):
        runs.append(_in_child(name, engine, variant, options.limit))
        if "failure" in runs[0]:  # Numba's parallel mode accepts no more than its serial one
            break
    return min(runs, key=lambda run: run.get("seconds", np.inf))


def _row(name, engines, options):
    row = {}
    for engine in engines:
        if engine in ("onnxruntime", "openvino") and type(cases()[name][1](np.random.default_rng(0))[1][0]) is not dict:
            row[engine] = {"failure": "no port"}
            continue
        row[engine] = _best(name, engine, options)
    return row


def _cell(run):
    if "failure" in run:
        return f"{run['failure']:>24}"
    return f"{run['seconds'] * 1e6:12,.1f} {run['first']:5.1f} {run['peak'] / 2**20:5.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="workloads, control, programs, or the names of some")
    parser.add_argument("--peers", default=",".join(list(ENGINES)[1:-1]), help="to time beside NumPy and jitfuse")
    parser.add_argument("--limit", type=float, default=60, help="seconds for one engine on one case")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        return print(json.dumps(measure(*options.job[:2], int(options.job[2]))))
    engines, suites = ["numpy", *filter(None, options.peers.split(",")), "jitfuse"], {}
    print(f"{'us a call, first s, peak MB':28}" + "".join(f"{engine:>24}" for engine in engines) + "  x NumPy   x best")
    for name, (suite, _) in cases().items():
        if not options.only or {name, suite} & set(options.only):
            row = suites.setdefault(suite, {})[name] = _row(name, engines, options)
            ratios = "".join(f"{gain:9.2f}" for gain in gains(row))
            print(f"{name:28}{''.join(map(_cell, row.values()))}{ratios}  {row['jitfuse'].get('mode', '')}", flush=True)
    table = {name: row for rows in suites.values() for name, row in rows.items()}
    if options.json:
        options.json.write_text(json.dumps(table, indent=1))
    if failed := [name for name, row in table.items() if "failure" in row["jitfuse"]]:
        sys.exit(f"jitfuse has no right result for {', '.join(failed)}")
    if options.chart:
        draw(table, options.chart)
    publish(*(block for rows in suites.values() for block in blocks(rows)))


if __name__ == "__main__":
    main()
