"""Slices, selections and new arrays whose sizes the data decide, in plans with control flow."""

import numpy as np
import pytest
import scipy.spatial.distance
from compare import assert_same, assert_same_memory, cloned
from differential.program import outcome
from differential.script import run_source
from modes import reports
from parity import attempt, data

import jitfuse
from jitfuse.codegen.loops import is_threaded

# The slices between these are of several items, of one, empty, reversed, counted from the end and cut short.
ENDS = np.array([0, 4, 5, 5, 9, 2, -3, 40, 7, 12])

_LOOP = """
def program(x, y, p, ends):
    out, kept = np.zeros(len(ends)), None
    for i in range(len(ends) - 1):
        lo, hi = ends[i], ends[i + 1]
        if lo != 99:
            {statements}
    return out, kept
"""


def in_a_loop(statements):
    return run_source(_LOOP.format(statements=statements.replace("\n", "\n" + " " * 12)), {"np": np})["program"]


def arguments(n=12, ends=ENDS):
    rng = np.random.default_rng(n)
    return rng.integers(-9, 10, n).astype(float), rng.permutation(n), rng.integers(-9, 10, (n, 3)).astype(float), ends


def check(program, *calls, **options):
    """Compare the calls with NumPy's, and return the compiled function."""
    compiled = jitfuse.compile(program, **options)
    for args in calls or [arguments()]:
        want_args, got_args = cloned(list(args)), cloned(list(args))
        want, got = outcome(program, *want_args), outcome(compiled, *got_args)
        assert_same([repr(want) if isinstance(want, Exception) else want, want_args],
                    [repr(got) if isinstance(got, Exception) else got, got_args], ulps=4)  # fmt: skip
        if not isinstance(want, Exception):
            assert_same_memory([want_args, want], [got_args, got])
    assert {report.mode for report in reports(compiled)} == {"plan"}
    return compiled


@pytest.mark.parametrize(
    "statements",
    [
        "out[i] = x[lo:hi].sum() + x[hi:lo:-2].prod()",
        "out[i] = x[max(0, i - 3) : i + 4].mean()",
        "out[i] = p[ends[i] : ends[i + 1], 0] @ x[y[ends[i] : ends[i + 1]]]",
        "out[i] = (p[lo:hi] @ p[0]).max(initial=-5) + len(x[:hi]) + p[lo:].size",
        "part = x[lo:hi]\nif len(part) > 1:\n    out[i] = part.argmax() + part.std() + part[-1] + np.diff(part).min()",
        "x[lo:hi] += np.cumsum(p[lo:hi, 1])\np[:hi] -= 1",
        "x[y[lo:hi]] = p[lo:hi, 2]\nnp.add.at(out, y[lo:hi] % 3, 1)",
        "for item in x[lo:hi]:\n    out[i] = 2 * out[i] + item",
        "out[i] = (np.ones(abs(hi)) * np.arange(abs(hi))).sum() + np.arange(lo, hi, 2).sum()",
        "out[i] = np.flatnonzero(x > lo).sum() + np.nonzero(p > lo)[1].sum() + len(np.where(x > hi)[0])",
        "chosen = x[x > lo]\nchosen[:1] = 0\nout[i] = np.cumsum(chosen).sum() + len(chosen)",
        "out[i] = np.searchsorted(np.cumsum(abs(x[lo:hi])), 9) + np.searchsorted(np.cumsum(abs(x)), hi)",
        "x[i * i :: i + 2] = 0\nout[i] = x[lo : hi : abs(lo) + 1].sum()",
        "for row, column in np.ndindex(abs(lo), 2):\n    out[i] += p[row % 12, column]",
        "out[i] = x[x > lo][0] if (x > lo).any() else 0",
        "out[i] = sum(x[lo:hi]) + (max(x[lo:hi]) if x[lo:hi].size else 0)",
        "part = x[lo:hi] if lo < hi else x[hi:lo]\npart += 1",
        "kept = x[lo:hi]",
        "kept = p[lo:hi, : abs(lo)] + 1",
        "kept = p[lo:hi] * 2",
        "kept = np.flatnonzero(x > lo)",
        "if kept is not None:\n    kept += p[i]\nkept = p[i]",
        "if kept is not None:\n    out[i] = kept.sum()\nkept = x[lo:hi] + 1",
    ],
)
def test_no_extent_makes_the_plan_exit(statements):
    check(in_a_loop(statements), strict=True)


def test_the_bounds_follow_sizes_of_the_call_that_keep_changing():
    program = in_a_loop("kept = x[lo:hi] * 2\nout[i] = np.cumsum(kept).sum() + p[y[hi % len(y)]].sum()")
    assert len(reports(check(program, *map(arguments, range(20, 30)), strict=True))) <= 5


@pytest.mark.parametrize(
    "statements",
    [
        "out[i] = x[lo:hi].max()",
        "out[i] = max(x[lo:hi])",
        "out[i] = x[lo:hi][0]",
        "out[i] = x[lo : lo + 3].sum()",
        "out[i] = (x[lo:hi] * x[:hi]).sum()",
        "out[i] = (x[lo:hi] * x[:4]).sum()",
        "out[i] = np.roll(x[lo:hi], 1) @ x[lo:hi]",
        "out[i] = np.zeros(hi).size",
        "kept = p[lo:hi] + 1\nif hi == 2:\n    x.tolist()",
    ],
)
def test_python_takes_over_where_an_assumption_fails(statements):
    check(in_a_loop(statements))


def test_the_mean_of_an_empty_slice_warns():
    program = in_a_loop("out[i] = x[lo:hi].mean()")
    compiled = jitfuse.compile(program)
    with pytest.warns(RuntimeWarning) as caught:
        assert_same(program(*arguments()), compiled(*arguments()))
    assert sum("Mean of empty slice" in str(warning.message) for warning in caught) == 6
    assert {report.mode for report in reports(compiled)} == {"plan"}


def test_a_window_of_fixed_width_is_an_ordinary_array():
    program = in_a_loop("p[i] = np.cross(x[lo : lo + 3], x[hi - 1 : hi + 2])")
    check(program, arguments(ends=np.array([0, 4, 9, 1, 1, 7, 3, 2, 8, 5, 6])), strict=True)


def test_the_data_decide_how_many_numbers_are_drawn():
    def totals(counts, rng):
        out = np.zeros(len(counts))
        for i, count in enumerate(counts):
            if count >= 0:
                out[i] = rng.normal(size=count).max(initial=0) + rng.integers(5, size=(count, 2)).sum()
        return out, rng.random()

    got = jitfuse.compile(totals, strict=True)(ENDS, np.random.default_rng(0))
    assert_same(totals(ENDS, np.random.default_rng(0)), got)


@pytest.mark.parametrize("product", ["a[:k] @ a", "a @ a[:, :k]", "a[:, :k] @ a[:k]", "a[:k, :k] @ a[:k, :k]"])
def test_a_matrix_product_may_have_no_rows_columns_or_depth(product):
    lines = ["def program(a):", " k = 0", " while a[k, 0] > 0: k += 1", f" return {product}"]
    calls = [[np.random.default_rng(k).integers(1, 9, (200, 200)).astype(float)] for k in range(4)]
    for (a,), k in zip(calls, (150, 0, 1, 7)):
        a[k, 0] = 0
    check(run_source("\n".join(lines), {})["program"], *calls, strict=True)


def test_a_frontier_grows_and_shrinks():
    def distances(linked):
        found, frontier, steps = np.full(len(linked), -1), np.array([0]), 0
        while len(frontier):
            found[frontier] = steps
            frontier, steps = np.flatnonzero(linked[frontier].any(0) & (found < 0)), steps + 1
        return found, frontier

    check(distances, [np.random.default_rng(0).random((60, 60)) < 0.04], strict=True)


def test_threads_share_all_work_on_a_long_selection_that_a_loop_carries():
    def dwindle(z):
        for _ in range(20):
            z = z * z + 0.26
            z = z[z < 2]
        return z

    def kernels(steps):
        for step in steps:
            if step.body:
                yield from kernels(step.body.turn.steps)
            elif step.kind == "loop":
                yield {node.op for node in step.group.nodes}, step.details["kernel"].phases

    z = np.random.default_rng(0).random(200_000)
    compiled = check(dwindle, [z], [z + 2], [np.where(z < 1e-5, z, 9)], strict=True)
    found = list(kernels(jitfuse.explain(compiled, z).plans[0].steps))
    assert {is_threaded(phases[0]) for ops, phases in found if ops & {"multiply", "less"}} == {True}
    assert {len(phases) for ops, phases in found if "less" in ops} == {2}  # the second adds up the chunks' counts


def test_a_result_is_cut_to_size():
    def leading(x, p):
        n = 0
        while x[n] < 5:
            n += 1
        return x[:n], p[:n] + 1, p.T[:, :n] + 1, np.flatnonzero(x > n), np.argwhere(p > n)

    check(leading, *([np.arange(9.0) + shift, np.ones((9, 2))] for shift in (0, 4, 5)), strict=True)


def test_a_result_with_two_sizes_from_the_data():
    def product(a):
        if a[0, 0] > -99:
            rows, columns = a[a[:, 0] > 0], a[:, a[0] > 0]
        return rows @ columns

    check(product, [np.random.default_rng(0).integers(-9, 10, (6, 6)).astype(float)], strict=True)


def test_an_exit_hands_over_an_array_that_may_be_empty():
    def smoothed(x):
        total = 0
        for i in range(20):
            if x[i] > 0:
                total += np.convolve(x[: int(x[i]) + 5], x[:3]).sum()
        return total

    check(smoothed, arguments(40)[:1])


def served_by_one_plan(function, calls, ulps=0):
    compiled = jitfuse.compile(function, disable={"step_aside"})
    for args in calls:
        assert_same(attempt(function, *args), attempt(compiled, *args), ulps)
    assert [report.mode for report in reports(compiled)] == ["plan"]


def test_an_array_with_two_empty_axes_is_flattened():
    def function(x, rows, columns):
        part = x[rows][:, columns]
        return part.ravel(), np.sort(part, None), part[part > 2], np.cumsum(part)

    some, none = np.arange(12) % 2 == 0, np.zeros(12, bool)
    served_by_one_plan(function, [(data(12, 12), a, b.copy()) for a in (some, none) for b in (some, none)])


def reachable(sources, targets):
    seen = frontier = np.array([0, 1])
    while frontier.size:
        frontier = np.setdiff1d(targets[np.isin(sources, frontier)], seen)
        seen = np.union1d(seen, frontier)
    return seen


def refined(x, gaps):
    x = np.unique(x)
    while (wide := np.diff(x) > gaps[0] % 3 + 1).any():
        x = np.sort(np.concatenate([x, (x[1:][wide] + x[:-1][wide]) // 2]))
    return x


@pytest.mark.parametrize("function", [reachable, refined])
def test_a_loop_carries_an_array_that_keeps_growing(function):
    compiled = jitfuse.compile(function, strict=True)
    for a, b in np.random.default_rng(0).integers(0, 150, (3, 2, 200)) * [[20 if function is refined else 1], [1]]:
        assert_same(function(a, b), compiled(a, b))
    assert compiled.cache_info().misses == 1


ON_A_SELECTION = {
    "interp": lambda x: np.interp(np.arange(40)[x <= 1], np.arange(40)[x > 1], x[x > 1]),
    "digitize": lambda x: np.digitize(x, np.unique(x[x > 1])),
    "windows": lambda x: np.median(np.lib.stride_tricks.sliding_window_view(x[x > 1], 5), 1),
    "rows": lambda x: x[x > 1].reshape(-1, 2) * 2,
    "partition": lambda x: np.partition(v := x[x > 1], len(v) // 2),
    "delete": lambda x: (np.delete(v := x[x > 1], [0, -1]), np.delete(v, np.argmax(v))),
    "ix_": lambda x: np.outer(x, x)[np.ix_(x > 1, x > 2)],
    "fft": lambda x: np.fft.fft(x[x > 1]),
    "svd": lambda x: np.linalg.svd(x.reshape(10, 4)[x[:10] > 1], full_matrices=False),
    "pdist": lambda x: scipy.spatial.distance.pdist(x.reshape(20, 2)[x[:20] > 1], "cityblock"),
}


@pytest.mark.parametrize("name", ON_A_SELECTION)
def test_a_function_takes_a_selection(name):
    counts = (30, 12, 5, 3, 1, 0, 40)
    served_by_one_plan(ON_A_SELECTION[name], [(np.where(np.arange(40) < n, data(40) + 1, 0),) for n in counts])


def test_no_room_is_reserved_for_all_pairs_of_a_long_array():
    compiled, x = jitfuse.compile(lambda x: (v := x[x > 99_990])[:, None] - v), np.arange(100_000.0)
    assert_same(compiled.__wrapped__(x), compiled(x))
    assert "too much memory" in str(reports(compiled)[0].reasons[0])


@pytest.mark.parametrize("operation", [np.setdiff1d, np.intersect1d])
def test_a_set_operation_takes_a_constant_set(operation):
    def chosen(x, given):
        return x[operation(np.arange(len(x))[::-1] // 2, given)] * 2

    compiled, x = jitfuse.compile(chosen, strict=True), np.arange(40.0)
    for given in np.arange(12), np.arange(12) * 3:
        np.testing.assert_array_equal(compiled(x, given), chosen(x, given))
