"""Recurrences run in lanes, across rows or across stretches of one row, and small products in vectors of a row."""

import linecache
import os
import random

import numpy as np
import pytest

import jitfuse
from jitfuse.codegen.loops import Callback, Loop, While, walk
from jitfuse.ir.node import SmallProduct
from jitfuse.ir.regions import all_nodes

PROGRAMS = max(int(os.environ.get("JITFUSE_PROGRAMS", 150)) // 30, 1)
FIRST = int(os.environ.get("JITFUSE_SEED", 0))


def defined(source):
    file = f"<loop {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names := {"np": np})
    return names["f"]


def nests_of(compiled, *args):
    steps = jitfuse.explain(compiled, *args).plans[0].steps
    return [list(walk(step.details["kernel"].phases[0])) for step in steps if step.body and step.body.is_light]


def has_loop_in_lanes(compiled, *args):
    loops = (each for nest in nests_of(compiled, *args) for each in nest if isinstance(each, Loop) and each.lanes > 1)
    return any(isinstance(inner, While) for loop in loops for inner in walk(loop.body))


def assert_same_bits(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        np.testing.assert_array_equal(np.signbit(a) & (a == a), np.signbit(b) & (b == b))


def smooth(x, keep):
    out = np.zeros_like(x)
    out[0] = x[0]
    for i in range(1, len(x)):
        out[i] = x[i] + keep * out[i - 1]
    return (out,)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_recurrence_runs_in_stretches_and_is_exact_however_slowly_it_forgets(dtype):
    compiled, x = jitfuse.compile(smooth, strict=True), np.random.default_rng(0).random(40_001).astype(dtype)
    silent, broken = x * (np.arange(len(x)) % 9_000 < 3_000), np.where(np.arange(len(x)) == 22_222, np.nan, x)
    for data, keep in (x, 0.9), (x, 0.97), (x, 1.0), (x, -1.01), (silent, 0.9), (broken, 0.5):
        assert_same_bits(compiled(data, keep), smooth(data, keep))
    assert has_loop_in_lanes(compiled, x, 0.9)
    assert not has_loop_in_lanes(jitfuse.compile(smooth, disable={"speculation"}), x, 0.9)


@pytest.mark.parametrize(
    ("start", "statement"),
    [("out = x.copy()", "s += x[i]; out[i] = s"), ("out = x", "s = 0.5 * s + y[i]; out[i] = s"),
     ("out = x.copy()", "out[i] += 0.5 * out[i - 1]")],
    ids=["a total", "the caller's memory", "in place"],
)  # fmt: skip
def test_some_recurrences_make_no_guesses(start, statement):
    f = defined(f"def f(x, y):\n {start}; s = 0.0\n for i in range(1, len(x)):\n  {statement}\n return out")
    assert not has_loop_in_lanes(jitfuse.compile(f, strict=True), *np.ones((2, 40_000)))


def test_a_loop_that_is_long_enough_to_look_for_signals_runs_in_stretches_too():
    def last_of_many(x, keep):
        s = 0.0
        for i in range(len(x)):
            s = np.log1p(x[i] / 255 + keep * s)
        return s

    x = np.random.default_rng(0).integers(0, 256, 3_000_000, np.uint8)
    compiled = jitfuse.compile(last_of_many, strict=True)
    assert compiled(x, 0.5) == jitfuse.compile(last_of_many, strict=True, disable={"speculation"})(x, 0.5)
    assert has_loop_in_lanes(compiled, x, 0.5)
    assert any(isinstance(each, Callback) for nest in nests_of(compiled, x, 0.5) for each in nest)


def random_step(rng, at, earlier):
    """Return statements that update `a` and `b` from the data, and store something."""

    def term():
        return f"{rng.choice([0.1, 0.25, -0.3, 0.33])} * {rng.choice(['a', 'b', *earlier])}"

    lines = [f"a = x[{at}] + {term()} + {term()}", f"b = {term()} + {rng.choice(['a', f'x[{at}]', '1.0'])} / 3"]
    lines += rng.sample(
        ["if a > 1.5: a = 0.0", "b = min(b, a)", "a = abs(a - b) * 0.5", "a, b = b, a"], rng.randrange(3)
    )
    return [*lines, f"y[{at}] = {rng.choice(['a', 'b', 'a - b'])}"]


def data_for(rng, shape):
    x = np.random.default_rng(0).standard_normal((*shape[:-1], 2 * shape[-1])).astype(rng.choice("ddf"))
    x = x[..., rng.choice([slice(shape[-1]), slice(None, None, 2), slice(None, None, -2)])]
    for _ in range(rng.choice([0, 0, 2])):
        x[tuple(map(rng.randrange, shape))] = rng.choice([np.nan, np.inf, -0.0, 1e30])
    return x


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + PROGRAMS))
def test_a_random_long_recurrence(seed):
    rng = random.Random(seed)
    way, turns = rng.choice([("-", "3, len(x)"), ("+", "len(x) - 4, -1, -1")])
    step = random_step(rng, "i", [f"y[i {way} {lag}]" for lag in rng.sample([1, 2, 3], rng.randrange(3))])
    head = f"def f(x):\n y = np.ones_like(x); a = b = x[0]\n for i in range({turns}):\n  "
    f = defined(head + "\n  ".join(step) + "\n return y, a, b")
    compiled = jitfuse.compile(f, strict=True)
    x = data_for(rng, (rng.randrange(17_000, 25_000),))
    for cut in range(rng.choice([1, 3])):  # which makes the length symbolic
        assert_same_bits(compiled(x[cut:]), f(x[cut:]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + PROGRAMS))
def test_a_random_recurrence_along_each_row(seed):
    rng = random.Random(seed)
    step = [*random_step(rng, "k, i", ["y[k, i - 1]"] * rng.randrange(2)), "if a > b: z[k, i] = a"]
    head = "def f(x, z):\n y = np.ones_like(x)\n for k in range(len(x)):\n  a = b = x[k, 0]\n"
    f = defined(head + "  for i in range(1, x.shape[1]):\n   " + "\n   ".join(step) + "\n return y, z")
    compiled = jitfuse.compile(f, strict=True)
    x = data_for(rng, (rng.choice([11, 16, 21, 67]), rng.randrange(30, 90)))
    for cut in range(rng.choice([1, 3])):
        assert_same_bits(compiled(x[cut:], np.zeros_like(x)), f(x[cut:], np.zeros_like(x)))


def test_recurrences_along_contiguous_rows_run_in_lanes():
    def overflow(x):
        spilled = np.zeros(x.shape)
        for k in range(len(x)):
            level = 0.0
            for i in range(x.shape[1]):
                level = 0.9 * level + x[k, i]
                if level > 4:
                    spilled[k, i], level = level - 4, 4.0
        return (spilled,)

    compiled, x = jitfuse.compile(overflow, strict=True), np.random.default_rng(0).random((19, 300))
    assert_same_bits(compiled(x), overflow(x))
    assert has_loop_in_lanes(compiled, x)


def test_independent_iterations_have_their_own_arrays_on_all_threads():
    def shoot(energies, v):
        ends = np.empty(len(energies))
        for n in range(len(energies)):
            u = (energies[n] - v) / 100
            for i in range(2, len(v)):
                u[i] += (u[i - 1] - u[i - 2]) / 3
            ends[n] = u[-1] + u[len(v) // 2]
        return (ends,)

    compiled, args = jitfuse.compile(shoot, strict=True), (np.arange(41.0), np.linspace(0, 1, 300))
    assert_same_bits(compiled(*args), shoot(*args))
    assert any(step.body and step.body.is_shared for step in jitfuse.explain(compiled, *args).plans[0].steps)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + 2 * PROGRAMS))
def test_a_random_product_of_small_matrices_in_a_loop(seed):
    """Its numbers are small integers, so that every order of summing is exact."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    (m, n, k), dtype = (rng.choice([2, 3, 4, 4, 5, 7]) for _ in range(3)), np.dtype(rng.choice("fdFD"))
    n = min(n, 4) if dtype.char == "D" else n

    def operand(name, rows, columns):
        forms = ["{}[i]", "{}[picks[i]]", "{}[0]", "({}[i] * 2)", "{}[i].conj()", "{}[i, ::-1]"]
        flips = rng.random() < 0.3
        shape = (9, columns, rows) if flips else (9, rows, columns)
        array = numbers.integers(-3, 4, shape) + 1j * numbers.integers(-3, 4, shape) * (dtype.kind == "c")
        array = (array if dtype.kind == "c" else array.real).astype(dtype, order=rng.choice("CCF"))
        return rng.choice(forms).format(name) + ".T" * flips, array

    (left, a), (right, b), (last, c) = operand("a", m, k), operand("b", k, n), operand("c", m, m)
    left = left.replace("a[0]", "a[i]")
    update = rng.choice(
        [f"total + {left} @ {right}", f"{last} @ np.dot({left}, {right}) - total", f"{left} @ {right} - total[::-1]"]
    )
    f = defined(f"def f(a, b, c, picks, total):\n for i in range(9):\n  total = {update}\n return total")
    args = a, b, c, numbers.integers(-9, 9, 9), np.zeros((m, n), dtype, order=rng.choice("CF"))
    compiled = jitfuse.compile(f, strict=True, disable={"independent_turns"})
    np.testing.assert_array_equal(compiled(*args), f(*args), strict=True)


@pytest.mark.parametrize(("side", "dtype"), [(3, complex), (4, np.float32), (8, float)])
def test_a_chain_of_small_products_is_one_kernel_with_no_call_of_the_runtime(side, dtype):
    def chained(factors):
        product = factors[0]
        for i in range(1, len(factors)):
            product = factors[i] @ product
        return product

    factors = np.eye(side, dtype=dtype)[np.random.default_rng(0).random((40, side)).argsort()]
    factors = factors * 1j if dtype is complex else factors
    compiled = jitfuse.compile(chained, strict=True)
    np.testing.assert_array_equal(compiled(factors), chained(factors))
    (nest,) = nests_of(compiled, factors)
    assert not any(isinstance(statement, Callback) for statement in nest)
    (loop,) = (step for step in jitfuse.explain(compiled, factors).plans[0].steps if step.body)
    assert any(isinstance(node, SmallProduct) for node in all_nodes(loop.body.turn.graph))
