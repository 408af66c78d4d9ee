"""Dask arrays given to a compiled function, beside plain Dask, on a local cluster whose memory cannot hold the data.

Each result is reduced to its sum and its extremes, which must agree. `input` only makes the data and adds them.
"""

import argparse
import sys
import time
from collections.abc import Callable

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from summary import figure, publish, table

import jitfuse

COLUMNS = 1000


def haversine(lat: da.Array, lon: da.Array) -> da.Array:
    lat, lon, lat0, lon0 = np.radians(lat * 90), np.radians(lon * 180), 0.9, 0.2
    a = np.sin((lat - lat0) / 2) ** 2 + np.cos(lat) * np.cos(lat0) * np.sin((lon - lon0) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(a))


def wind_chill(u: da.Array, v: da.Array) -> da.Array:
    speed, celsius = np.sqrt(u * u + v * v) * 40, u * 30 - 20
    chill = 13.12 + 0.6215 * celsius + (0.3965 * celsius - 11.37) * speed**0.16
    return np.where((speed > 4.8) & (celsius < 10), chill, celsius).clip(-50, 50)


def vegetation_index(red: da.Array, infrared: da.Array) -> da.Array:
    index = 2.5 * (infrared - red) / (infrared + 2.4 * red + 1)
    return np.where(index > 0, index, 0) * 10_000


FUNCTIONS = {function.__name__: function for function in (haversine, wind_chill, vegetation_index)}


def uniform(rows: int, chunk_rows: int, seed: int) -> da.Array:
    return da.random.default_rng(seed).random((rows, COLUMNS), chunks=(chunk_rows, COLUMNS))


def timed(function: Callable[..., da.Array], *args: da.Array) -> tuple[float, tuple[float, ...]]:
    """Return the seconds from the call to the last number, and the numbers."""
    start = time.perf_counter()
    result = function(*args)
    summary = dask.compute(result.sum(), result.min(), result.max())
    return time.perf_counter() - start, summary


def total_traces(client: Client) -> int:
    return sum(counts["traces"] for counts in client.run(jitfuse.stats).values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cap", type=int, default=1000, help="of each worker's memory, in MB")
    parser.add_argument("--data", type=int, default=8000, help="of both inputs together, in MB")
    parser.add_argument("--chunk", type=int, default=32, help="in MB")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    chunk_rows = options.chunk * 10**6 // (8 * COLUMNS)
    rows = options.data * 10**6 // (16 * COLUMNS) + chunk_rows // 3  # so the last chunk is ragged
    x, y = uniform(rows, chunk_rows, 0), uniform(rows, chunk_rows, 1)
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=options.cap * 10**6,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        print(
            f"{2 * x.nbytes / 1e9:.1f} GB in {2 * x.npartitions} chunks; {options.workers} workers of {options.cap} MB"
        )
        print(f"{'seconds':18}{'Dask':>8}{'first':>8}{'jitfuse':>8}{'gain':>7}{'traces':>8}")
        floor = min(timed(np.add, x, y)[0] for _ in range(options.rounds))
        print(f"{'input':18}{floor:8.2f}")
        is_right, lines = True, []
        for name, function in FUNCTIONS.items():
            compiled, traces = jitfuse.compile(function, strict=True), total_traces(client)
            first, got = timed(compiled, x, y)  # which includes compiling on the workers
            rounds = [(timed(function, x, y), timed(compiled, x, y)[0]) for _ in range(options.rounds)]
            (plain, want), ours = min(theirs for theirs, _ in rounds), min(seconds for _, seconds in rounds)
            agrees = np.allclose(got, want, rtol=1e-10, atol=0)
            figures = f"{plain:8.2f}{first:8.2f}{ours:8.2f}{plain / ours:7.1f}{total_traces(client) - traces:8}"
            print(f"{name:18}{figures}{'' if agrees else f'  expected {want}, got {got}'}")
            is_right &= agrees
            lines.append([f"`{name}`", *map(figure, (plain, ours, first, plain / ours))])
    publish(
        table("Formula | Dask, s: | jitfuse, s: | jitfuse's first call, s: | Gain:", lines),
        f"The times include making the random data, which takes {figure(floor)} s with a single addition.",
    )
    return not is_right


if __name__ == "__main__":
    sys.exit(main())
