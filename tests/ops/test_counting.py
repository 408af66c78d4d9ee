"""Counts and histograms: where values fall, what fuses, and what threads may change."""

import itertools
import tracemalloc

import numpy as np
import pytest
from compare import assert_same, assert_same_memory, cloned
from modes import assert_ran
from parity import attempt, steps

import jitfuse
from jitfuse import _runtime
from jitfuse.codegen.loops import Loop, is_threaded, walk

N = 200_003
RNG = np.random.default_rng(0)
KEYS, WHOLE, NOISE = RNG.integers(0, 100, N), RNG.integers(-9, 9, N) * 1.0, RNG.standard_normal(N)


def check(function, *calls, **options):
    compiled = jitfuse.compile(function, **options or {"strict": True})
    for args in calls:
        theirs, ours = cloned(args), cloned(args)
        want, got = [attempt(function, *theirs), theirs], [attempt(compiled, *ours), ours]
        assert_same(want, got)
        assert_same_memory(want, got)
    return compiled


def scattering_kernels(compiled):
    parts = _runtime.entries(compiled)[0].report.plans[0].with_bodies()
    kernels = [step.details["kernel"] for part in parts for step in part.steps if step.kind == "loop"]
    return [kernel for kernel in kernels if any(getattr(loop, "ordered", 0) for loop in walk(kernel.phases[0]))]


def around(edges, dtype):
    on = np.asarray(edges).astype(dtype)
    return np.concatenate([on, np.nextafter(on, dtype(np.inf)), np.nextafter(on, dtype(-np.inf))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_on_an_edge_and_next_to_it_fall_where_numpy_puts_them(dtype):
    def histograms(x, low, high, edges):
        flat = np.histogram(x, 77, (low, high)), np.histogram(x, edges), np.histogram(x[:-3], 77)
        return flat, np.histogram2d(x, x[::-1], 77, [(low, high)] * 2)

    calls = []
    for low, high in ((0.1, 0.7), (-3.3, 1e3), (1000.0, 1001.7), (-1e-20, 3e-20)):
        edges = np.linspace(low, high, 78)
        calls.append((np.append(around(edges, dtype), dtype([np.nan, np.inf, -np.inf])), low, high, edges))
    check(histograms, *calls)


def test_edges_that_stop_being_even_or_sorted_are_left_to_python():
    even, logarithmic = np.linspace(1, 9, 60), np.geomspace(1, 9, 60)
    for tables in ((even, logarithmic, even[::-1].copy()), (logarithmic, even, even * np.nan)):
        calls = [(around(edges, np.float64), edges) for edges in tables]
        check(lambda x, edges: np.histogram(x, edges), *calls, disable={"step_aside"})


def test_a_range_that_the_data_decide():
    calls = [(x,) for x in (WHOLE[:99], np.full(99, 2.5), np.full(99, 1e300), np.append(WHOLE[:98], np.nan))]
    compiled = check(lambda x: (np.histogram(x), np.histogramdd([x, x * x], 3)), *calls[:2])
    assert_ran(compiled, "plan")
    check(lambda x: np.histogram(x), *calls, disable={"step_aside"})


def test_a_new_greatest_key_compiles_nothing():
    def totals(keys, weights):
        return np.bincount(keys, weights) - np.bincount(keys), np.bincount(keys[weights > 7], minlength=1)

    compiled = check(totals, *[(KEYS * scale, WHOLE) for scale in (1, 0, 300, 3000)], (KEYS, -(WHOLE**2)))
    assert len(_runtime.entries(compiled)) == 1
    assert_ran(compiled, "plan")


def test_a_least_length_that_the_keys_fit_is_the_length():
    def grid(keys, weights):
        return np.bincount(keys, weights, 100).reshape(10, -1).sum(0)

    assert {step["kind"] for step in steps(grid, KEYS, WHOLE)} == {"loop"}
    check(grid, *[(keys[:500], WHOLE[:500]) for keys in (KEYS, KEYS + 10, KEYS - 1, KEYS)], disable={"step_aside"})


def test_no_keys_give_integers_even_with_weights():
    def selected(keys, weights):
        return np.bincount(keys[weights > 0], weights[weights > 0], 3)

    check(selected, *[(KEYS[:9], weights) for weights in (np.ones(9), -np.ones(9))], disable={"step_aside"})


def test_a_huge_key_takes_no_memory_before_numpy_sees_it():
    def counts(keys):
        return np.bincount(keys)

    compiled = check(counts, (np.array([1, 5]),))
    tracemalloc.start()
    assert attempt(compiled, np.array([1, -(10**12)])) == "raised ValueError"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
    assert attempt(compiled, np.array([1, 10**17])) == attempt(counts, np.array([1, 10**17]))


def spread(keys, x):
    sizes = np.bincount(keys, minlength=100)
    centres = np.bincount(keys, x, 100) // sizes
    return np.bincount(keys, (x - centres[keys]) ** 2, 100)


def extremes(keys, x):
    table = np.full(101, -np.inf)
    np.maximum.at(table, keys, np.where(keys == 7, np.nan, x * keys))
    return table


def radial(keys, x):
    return np.histogram(np.sqrt(x * x + keys), 20, (0, 12), weights=x)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("function", "passes"), [(spread, 2), (extremes, 1), (radial, 1)])
def test_what_feeds_a_count_is_computed_in_its_vectors_on_all_threads(function, passes):
    kernels = scattering_kernels(check(function, (KEYS, WHOLE)))
    assert len(kernels) == passes
    for first, _ in (kernel.phases for kernel in kernels):
        assert is_threaded(first)
        assert all(loop.lanes > 1 for loop in walk(first) if isinstance(loop, Loop) and loop.ordered)
    ops = [step["ops"] for step in steps(function, KEYS, WHOLE)]
    assert sum("sqrt" in each or "gather" in each for each in ops) <= 1


def test_rows_are_combined_into_an_argument():
    def add_rows(table, keys, x):
        np.subtract.at(table, keys, x[:, None] * np.arange(3))

    tables = np.full((101, 3), -0.0), np.ones((3, 101)).T, np.ones((101, 6))[:, ::2]
    check(add_rows, *[(table, KEYS, WHOLE) for table in tables])


def test_sums_have_the_same_bits_at_any_number_of_threads():
    def sums(keys, x):
        table = np.full(100, 1 / 3)
        np.add.at(table, keys, x)
        return np.bincount(keys, x), np.histogram(x, 9, (-2, 2), weights=x)[0], table

    compiled, before, found = jitfuse.compile(sums, strict=True), jitfuse.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            jitfuse.set_num_threads(threads)
            found.append(compiled(KEYS, NOISE))
    finally:
        jitfuse.set_num_threads(before)
    assert all(is_threaded(kernel.phases[0]) for kernel in scattering_kernels(compiled))
    assert_same(found[:1] * 3, found)
    for want, got in zip(sums(KEYS, NOISE), found[0]):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-9)


def test_a_long_sum_by_keys_is_no_less_accurate_than_numpys():
    def totals(keys, x):
        table = np.full(100, 1 / 3, x.dtype)
        np.add.at(table, keys, x)
        return table

    x = abs(NOISE).astype(np.float32)
    exact, ours = totals(KEYS, x.astype(float)), jitfuse.compile(totals, strict=True)(KEYS, x)
    assert abs(ours - exact).max() < abs(totals(KEYS, x) - exact).max()


def test_counts_in_a_loop_of_few_items():
    def walk_on(keys, x):
        total, one = 0.0, np.zeros(1)
        for turn in range(50):
            np.add.at(one, keys * 0, x)
            total += np.bincount((keys + turn) % 7, x).max() + np.histogram(x + total % 3, 4, (-8, 8))[0][1] + one[0]
        return total

    assert_ran(check(walk_on, (KEYS[:21], WHOLE[:21])), "plan")


def test_the_keys_of_a_count_leave_their_vector_through_memory():
    keys = np.arange(100_000) % 1000
    explanation = jitfuse.explain(lambda keys: np.bincount(keys, minlength=1000), keys)
    counting = next(number for number in itertools.count(1) if "add=" in explanation.loop_ir(number))
    assert "load volatile i64" in explanation.llvm_ir(counting)
