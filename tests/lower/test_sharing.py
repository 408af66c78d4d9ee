"""Random programs, with limits so low that small arrays take every way of sharing a kernel among threads."""

import os

import numpy as np
import pytest
from compare import assert_same, cloned

import jitfuse

PROGRAMS = int(os.environ.get("JITFUSE_PROGRAMS", "0")) or 23
LOW_LIMITS = {
    "target.costs.THREADS_NS": 1,
    "target.costs.REDUCTION_CHUNK_NS": 32,
    "codegen.sharing._SHORTEST_STRETCH": 8,
    "lower.reductions._SHORTEST_STRETCH": 16,
    "lower.long_rows._SHORTEST_STRETCH": 16,
    "lower.long_rows._SHORTEST_ROW": 200,
    "lower.schedule._MOST_SCRATCH_BYTES": 256,
    "lower.scans._FEWEST_ITEMS": 1,
    "lower.scans._SHORTEST_BLOCK": 16,
    "lower.scans._MOST_BLOCKS": 16,
    "lower.buckets._FEWEST_UPDATES": 1,
    "lower.buckets._BLOCK": 128,
    "lower.buckets._RUN": 2,
    "partition.profit._CACHED_BYTES": 256,
}
LINES = [
    "x.{fold}({axis})",
    "x.{fold}({axis}), (x * y).{fold}({axis})",
    "x.{fold}((0, -1))",
    "x.{search}({axis}), y.{search}({axis})",
    "x - x.{fold}(-1, keepdims=True)",
    "(m := x.max(-1, keepdims=True)), (x - m) * (x - m).sum(-1, keepdims=True)",
    "np.subtract(x, x.{fold}(-1, keepdims=True), out=x)",
    "np.add(x, np.roll(y, 3, {axis}), out=x).{fold}({axis})",
    "(x > y).sum({axis}), (x > 0).any({axis}), (x + y)[..., 1:]",
    "x + np.roll(x, 1, -1) - np.roll(y, -2, 0)",
    "np.add(x[..., 1:], y[..., :-1], out=x[..., 1:])",
    "(x + y).T.copy()",
    "np.{scan}.accumulate(x, {axis})",
    "np.{scan}.accumulate(x + y, -1)",
    "np.{scan}.accumulate(x.ravel())",
    "np.{scan}.at(table, places, x.ravel()[: len(places)])",
    "np.add.at(t := table.reshape(-1, 3) + 0, places, y.ravel()[: len(places), None]), t",
    "np.bincount(places % 200, x.ravel()[: len(places)], 200), np.bincount(places % 200, minlength=200)",
    "np.{scan}.at(t := table[:300].reshape(-1, 2) + 0, places % 150, y.ravel()[: len(places), None]), t",
    "x[x > -3].sum(), x[y[..., 0] < 0].sum(0)",
    "np.where(y[..., 0] > 0, x.sum(-1), -np.inf).argmax(), np.minimum(x.sum(-1), -np.inf).argmax()",
    "np.add.at(x, places[: len(y)] % len(x), y[: len(places)])",
    "table.__setitem__(places, y.ravel()[: len(places)])",
]


@pytest.fixture
def low_limits(monkeypatch):
    for name, value in LOW_LIMITS.items():
        monkeypatch.setattr(f"jitfuse.{name}", value)
    before = jitfuse.get_num_threads()
    yield
    jitfuse.set_num_threads(before)


def array(rng, shape, dtype, is_exact):
    """Return an array of any strides. Its floats have exact sums, or else zeros of both signs, NaN and infinity."""
    steps = rng.choice([1, 1, 1, 1, -1, 2], len(shape))
    values = rng.integers(-4, 2, [n * abs(step) for n, step in zip(shape, steps)]).astype(dtype)
    if not is_exact and values.dtype.kind == "f":
        values *= rng.standard_normal(values.shape).astype(dtype) if rng.random() < 0.5 else -(values > 0).astype(dtype)
        values.flat[rng.integers(0, values.size, 2)] = rng.choice([np.nan, np.inf, -0.0, 0.0, 0.0, -0.0], 2)
    return values[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_any_number_of_threads_gives_numpys_answer_and_the_same_bits(seed, low_limits):
    rng = np.random.default_rng(seed)
    shape = [*rng.choice([2, 3, 5, 9, 17, 40], rng.integers(1, 3)), rng.choice([33, 256, 301, 777, 1500])]
    line = LINES[seed % len(LINES)].format(
        fold=rng.choice(["sum", "sum", "max", "min"]),
        search=rng.choice(["argmax", "argmin"]),
        scan=rng.choice(["add", "maximum", "minimum"]),
        axis=rng.choice([-1, -1, 0, 1]),
    )
    function, dtype = eval(f"lambda x, y, table, places: ({line})"), rng.choice(["f4", "f8", "f8", "i4", "i8", "u1"])
    state = rng.bit_generator.state

    def arguments(is_exact):
        rng.bit_generator.state = state
        arrays = [np.random.default_rng(rng.integers(1 << 30)) for _ in range(3)]
        x, y, table = (array(*each, dtype, is_exact) for each in zip(arrays, [shape, shape, [3000]]))
        return x, y, table, rng.integers(-500, 500, min(x.size, 1000))

    def outcomes(function):
        return [(function(*args), args) for args in (cloned(arguments(is_exact)) for is_exact in (True, False))]

    compiled, found = jitfuse.compile(function, strict=True), []
    for threads in (1, int(rng.choice([3, 8, 19, 64, 64]))):
        jitfuse.set_num_threads(threads)
        compiled.cache_clear()
        found.append(outcomes(compiled))
    assert_same(*found, at=line)
    assert_same(outcomes(function)[0], found[0][0], at=line)
