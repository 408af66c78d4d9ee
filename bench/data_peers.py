"""Times moving windows, NaN reductions, group-bys and histograms beside Bottleneck, numbagg and loops for Numba.

    python bench/data_peers.py [word ...]

jitfuse compiles the plain NumPy spelling. Words narrow the run to the workloads whose names hold one of them.
Every engine has the threads that it takes by default. Each result is checked against NumPy's.
"""

import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import bottleneck as bn
import data_loops as loops
import numbagg
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from summary import figure, publish
from timing import seconds_a_call

import jitfuse

ITEMS, COLUMNS, GROUPS, BINS = 1_000_000, 1_000, 1_000, 100
SHORT, LONG = 20, 1_000
CHECKED_WINDOWS = 2_000  # NumPy would take minutes over all of them
PEERS = ("Bottleneck", "numbagg", "Numba")
_NUMBERS = itertools.count()

Arguments = tuple[np.ndarray, ...]


class Workload(NamedTuple):
    name: str
    spelling: Callable[..., Any]
    arguments: Callable[[int], Arguments]  # with so many items
    peers: dict[str, Callable[..., Any]]
    items: int = ITEMS
    width: int = 0  # of its windows, of which there are as many as `items`
    widened: Callable[[], "Workload"] | None = None  # the same with windows ten times as wide


def noise(items: int) -> Arguments:
    return (np.random.default_rng(0).normal(10, 1, items),)


def with_gaps(items: int) -> Arguments:
    (x,) = noise(items)
    x[np.random.default_rng(1).random(items) < 0.1] = np.nan
    return (x,)


def table(items: int) -> Arguments:
    return (with_gaps(items)[0].reshape(-1, COLUMNS),)


def labelled(items: int) -> Arguments:
    return np.random.default_rng(1).integers(0, GROUPS, items), *noise(items)


def keyed(items: int) -> Arguments:
    labels, x = labelled(items)
    return np.random.default_rng(2).integers(0, 10**12, GROUPS)[labels], x


def points(items: int) -> Arguments:
    return tuple(noise(2 * items)[0].reshape(2, items))


def moving(name: str, width: int, items: int = ITEMS) -> Workload:
    reduce, theirs, skips = getattr(np, name), f"move_{name.removeprefix('nan')}", name.startswith("nan")
    least = 1 if skips else width
    peers = {"Bottleneck": lambda x: getattr(bn, theirs)(x, width, least)[width - 1 :]}
    if hasattr(numbagg, theirs):
        scale = ((width - 1) / width) ** 0.5  # numbagg has only ddof=1, and its time includes this correction
        plain = lambda x: getattr(numbagg, theirs)(x, window=width, min_count=least)[width - 1 :]  # noqa: E731
        peers["numbagg"] = (lambda x: np.multiply(y := plain(x), scale, out=y)) if name == "std" else plain
    peers["Numba"] = lambda x: getattr(loops, f"moving_{name}")(x, width)

    def spelling(x: np.ndarray) -> np.ndarray:
        return reduce(sliding_window_view(x, width), axis=-1)

    def arguments(windows: int) -> Arguments:
        return (with_gaps if skips else noise)(windows + width - 1)

    wider = partial(moving, name, 10 * width, items)
    return Workload(f"moving {name}, w={width}", spelling, arguments, peers, items, width, wider)


def skipping(name: str, axis: int) -> Workload:
    reduce, more = getattr(np, name), (0.9,) if name == "nanquantile" else ()
    options = {"ddof": 0} if name == "nanstd" else {}
    peers = {
        peer: lambda x, library=library: getattr(library, name)(x, *more, axis=axis, **options)
        for peer, library in (("Bottleneck", bn), ("numbagg", numbagg))
        if hasattr(library, name)
    }
    peers["Numba"] = lambda x: loops.SKIPPING[name][axis](x, *more)

    def spelling(x: np.ndarray) -> np.ndarray:
        return reduce(x, *more, axis=axis)

    return Workload(f"{name}, axis={axis}", spelling, table, peers)


def group_sum(labels: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.bincount(labels, x, GROUPS)


def group_mean(labels: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.bincount(labels, x, GROUPS) / np.bincount(labels, minlength=GROUPS)


def group_max(labels: np.ndarray, x: np.ndarray) -> np.ndarray:
    largest = np.full(GROUPS, -np.inf)
    np.maximum.at(largest, labels, x)
    return largest


def means_by_key(keys: np.ndarray, x: np.ndarray) -> np.ndarray:
    _, labels = np.unique(keys, return_inverse=True)
    return np.bincount(labels, x) / np.bincount(labels)


def histogram(x: np.ndarray) -> np.ndarray:
    return np.histogram(x, BINS, (6.0, 14.0))[0]


def histogram2d(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.histogram2d(x, y, BINS, ((6.0, 14.0), (6.0, 14.0)))[0]


def grouped(name: str, spelling: Callable[..., Any]) -> Workload:
    peers = {
        "numbagg": lambda labels, x: getattr(numbagg, f"group_nan{name}")(x, labels, num_labels=GROUPS),
        "Numba": lambda labels, x: getattr(loops, f"group_{name}")(labels, x, GROUPS),
    }
    return Workload(f"group {name}", spelling, labelled, peers)


def workloads() -> Iterator[Workload]:
    for name in ("mean", "sum", "std", "max", "nanmean"):
        yield from (moving(name, width) for width in (SHORT, LONG))
    yield from (moving("median", width, ITEMS // 5) for width in (SHORT, LONG))
    for name in loops.SKIPPING:
        yield from (skipping(name, axis) for axis in (0, 1))
    yield from (grouped("sum", group_sum), grouped("mean", group_mean), grouped("max", group_max))
    yield Workload("group means by key", means_by_key, keyed, {"Numba": loops.means_by_key})
    edges = np.linspace(6, 14, BINS + 1)
    yield Workload("histogram", histogram, noise, {"Numba": lambda x: loops.histogram(x, edges)})
    yield Workload("histogram2d", histogram2d, points, {"Numba": lambda x, y: loops.histogram2d(x, y, edges)})


def checked(
    workload: Workload, engines: dict[str, Callable[..., Any]], arguments: Arguments
) -> list[Callable[[], Any]]:
    """Return a call of each engine, once its result has been compared with NumPy's, or for windows its last items."""
    rows = slice(-CHECKED_WINDOWS if workload.width else None, None)
    want = workload.spelling(*([arguments[0][1 - workload.width - CHECKED_WINDOWS :]] if workload.width else arguments))
    for name, engine in engines.items():
        tolerance = 1e-12 if name == "jitfuse" else 1e-6  # the peers' running sums drift
        np.testing.assert_allclose(engine(*arguments)[rows], want, rtol=tolerance, err_msg=f"{name}: {workload.name}")
    return [partial(engine, *arguments) for engine in engines.values()]


def compiled(workload: Workload) -> dict[str, Callable[..., Any]]:
    """Return jitfuse's engine, on code of its own: functions that share code share an allowance for compiling."""
    plain = workload.spelling
    code = plain.__code__.replace(co_name=f"spelling{next(_NUMBERS)}")
    return {"jitfuse": jitfuse.compile(FunctionType(code, plain.__globals__, closure=plain.__closure__))}


def compare(chosen: list[Workload]) -> dict[str, float]:
    """Return each workload's gain over the best peer."""
    print(f"{'ms':26}{'jitfuse':>11}" + "".join(f"{peer:>11}" for peer in PEERS) + f"{'best/ours':>11}")
    ratios = {}
    for workload in chosen:
        engines = compiled(workload) | workload.peers
        calls = checked(workload, engines, workload.arguments(workload.items))
        # They do not take turns, since the idle threads of one would spin while another runs.
        times = {name: seconds_a_call([call], 0.06)[0] for name, call in zip(engines, calls)}
        ratios[workload.name] = ratio = min(times[peer] for peer in workload.peers) / times["jitfuse"]
        cells = (f"{1e3 * times[name]:11.3f}" if name in times else f"{'-':>11}" for name in ("jitfuse", *PEERS))
        print(f"{workload.name:26}{''.join(cells)}{ratio:11.2f}", flush=True)
    return ratios


def our_seconds(workload: Workload, items: int) -> float:
    return seconds_a_call(checked(workload, compiled(workload), workload.arguments(items)), 0.04, rounds=2)[0]


def growth(chosen: list[Workload]) -> None:
    print(f"\n{'jitfuse, ms':26}{'n':>11}{'at n':>11}{'at 10 n':>11}{'ratio':>7}{'at 10 w':>11}{'ratio':>7}")
    for workload in chosen:
        items = workload.items // 10
        small, large = our_seconds(workload, items), our_seconds(workload, 10 * items)
        line = f"{workload.name:26}{items:11,}{1e3 * small:11.3f}{1e3 * large:11.3f}{large / small:7.1f}"
        if workload.widened:
            wide = our_seconds(workload.widened(), items)
            line += f"{1e3 * wide:11.3f}{wide / small:7.1f}"
        print(line, flush=True)


def main(words: list[str]) -> None:
    chosen = [workload for workload in workloads() if not words or any(word in workload.name for word in words)]
    if not chosen:
        sys.exit(f"no workload's name holds {' or '.join(words)}")
    gains = compare(chosen)
    growth(chosen)
    losses = "; ".join(f"{name} ({figure(gain)})" for name, gain in gains.items() if gain < 1) or "none"
    mean = figure(statistics.geometric_mean(gains.values()))
    publish(
        f"Over {len(gains)} workloads, the geometric mean of the gains over the best of the three is **{mean}**."
        f" The losses are: {losses}."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
