"""Compares jitfuse with CuPy, JAX and torch.compile on a GPU, with data resident and sizes that fill it.

All compute in full precision, without TF32. Results are checked against CuPy's, by a sample of their items and the
mean magnitude of all, and one that differs gets no time. The system "transfers" is jitfuse with NumPy arrays.
`make bench-cuda` installs the peers and runs this.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import gpu_schedule
import numpy as np
from gpu_cases import CASES
from gpu_schedule import Figures
from gpu_worker import SYSTEMS

Row = dict[str, Figures]

_OWN_RANDOM_NUMBERS = {("jax", "langevin_walkers_f64"), ("torch", "langevin_walkers_f64")}


def _agree(want: dict[str, Any], got: dict[str, Any], tolerance: float) -> bool:
    if (want["shape"], want["dtype"]) != (got["shape"], got["dtype"]):
        return False
    if want["dtype"] == "uint8":  # a float that is cast to a byte may fall on either side of a step
        return np.allclose(got["values"], want["values"], 0, 1)
    return np.allclose(got["values"], want["values"], tolerance, tolerance * want["values"][-1])


def _failure(name: str, row: Row, system: str) -> str | None:
    figures = row.get(system, {"failure": "-"})
    if "failure" in figures or "digests" not in row.get("cupy", {}):
        return figures.get("failure")
    tolerance = 1e-2 if (system, name) in _OWN_RANDOM_NUMBERS else 1e-9 if name.endswith("f64") else 1e-4
    for got in figures["digests"]:
        want = row["cupy"]["digests"][0]
        if (system, name) in _OWN_RANDOM_NUMBERS:
            want, got = ([each | {"values": each["values"][-1:]} for each in side] for side in (want, got))
        if len(want) != len(got) or not all(_agree(*pair, tolerance) for pair in zip(want, got)):
            return "wrong"
    return None


def _gains(name: str, row: Row) -> tuple[float | None, float | None]:
    """Return how many times as fast jitfuse is as CuPy, and as the better of JAX and torch.compile."""
    seconds = {system: row[system]["seconds"] for system in row if not _failure(name, row, system)}

    def over(*peers: str) -> float | None:
        theirs = [seconds[peer] for peer in peers if peer in seconds]
        return min(theirs) / seconds["jitfuse"] if theirs and "jitfuse" in seconds else None

    return over("cupy"), over("jax", "torch")


def _line(name: str, row: Row, bandwidth: float | None) -> str:
    case = CASES[name]
    cells = [_failure(name, row, system) or f"{row[system]['seconds'] * 1e3:.3f}" for system in SYSTEMS]
    cells += [f"{gain:.{2 if gain >= 0.1 else 4}f}" if gain else "" for gain in _gains(name, row)]
    if case.least_bytes and bandwidth and not _failure(name, row, "jitfuse"):
        cells.append(f"{case.least_bytes * row['jitfuse']['size'] / row['jitfuse']['seconds'] / bandwidth:.0%}")
    return f"{name + ('' if case.fills else ' *'):29}" + "".join(f"{cell[:10]:>11}" for cell in cells)


def _means(rows: dict[str, Row]) -> str:
    found = []
    for peer, gains in zip(("CuPy", "the better of JAX and torch"), zip(*(_gains(*each) for each in rows.items()))):
        if known := [gain for gain in gains if gain]:
            found.append(f"{statistics.geometric_mean(known):.2f} times {peer} ({len(known)} of {len(rows)} rows)")
    return ", ".join(found) or "nothing to compare"


def table(results: dict[str, Any]) -> str:
    device, rows = results.get("device", {}), {name: results["rows"][name] for name in CASES if name in results["rows"]}
    versions = {system: run["version"] for row in rows.values() for system, run in row.items() if run.get("version")}
    lines = [
        f"{device.get('name')}, which copies {device.get('bandwidth', 0) / 1e9:,.0f} GB/s (read and written)",
        ", ".join(f"{system} {version}" for system, version in versions.items()),
        f"{'ms a call':29}" + "".join(f"{title:>11}" for title in (*SYSTEMS, "x CuPy", "x best", "of a copy")),
        *(_line(name, row, device.get("bandwidth")) for name, row in rows.items()),
        "* tiny or serial by design",
        f"Geometric mean of all: {_means(rows)}",
        f"Without those marked: {_means({name: row for name, row in rows.items() if CASES[name].fills})}",
    ]
    if unchecked := [name for name, row in rows.items() if "digests" not in row.get("cupy", {})]:
        lines.append(f"Not checked, for want of CuPy's result: {', '.join(unchecked)}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="workload", help="a name, or SYSTEM:NAME for one job")
    parser.add_argument("--systems", default=",".join(SYSTEMS), help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1, help="of the sizes, for a smaller GPU")
    parser.add_argument("--limit", type=float, default=90, help="seconds for one system on one workload")
    parser.add_argument("--earlier", type=Path, help="JSON from which to take the figures that are not measured now")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    systems = list(filter(None, options.systems.split(",")))
    if unknown := ({*systems} - {*SYSTEMS}) | ({name.split(":")[-1] for name in options.only} - {*CASES}):
        parser.error(f"there is no {unknown.pop()}")
    results = json.loads(options.earlier.read_text()) if options.earlier else {"scale": options.scale, "rows": {}}
    if results["scale"] != options.scale:
        parser.error(f"the earlier figures are for --scale {results['scale']}")
    chosen = set(options.only or CASES)
    # The last workloads take longest to compile, so they start first.
    jobs = {system: [name for name in reversed(CASES) if {name, f"{system}:{name}"} & chosen] for system in systems}
    for system, name, figures in gpu_schedule.run(jobs, options.scale, options.limit):
        if system != "device":
            results["rows"].setdefault(name, {})[system] = figures | {"size": CASES[name].size * options.scale}
        elif "failure" not in figures:
            if (earlier := results.get("device", figures)["name"]) != figures["name"]:
                figures["name"] += f" (earlier figures: {earlier})"
            results["device"] = figures
        if "seconds" in figures:
            print(f"{system} {name}: {figures['seconds'] * 1e3:.3f} ms", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results))
    print(table(results))
    ours = [
        (name, row, system) for name, row in results["rows"].items() for system in {"jitfuse", "transfers"} & {*row}
    ]
    if failed := sorted({name for name, row, system in ours if _failure(name, row, system)}):
        sys.exit(f"jitfuse has no right result for {', '.join(failed)}")


if __name__ == "__main__":
    main()
