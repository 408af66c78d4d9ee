"""The runtime's routines, and what the passes put in their place, on data that is long enough for every route."""

import types
import warnings

import numpy as np
import pytest
from compare import assert_same
from modes import reports
from numpy.lib.stride_tricks import sliding_window_view
from ops.test_thin_masks import nodes_of
from parity import attempt, steps

import jitfuse
from jitfuse.ir.node import Compact, Native
from jitfuse.lower.routines import native

rng = np.random.default_rng(0)


def hard(*shape, dtype=np.float64):
    """Yield data with no ties, heavy ties, one value, an order, and for floats both zeros, NaN and infinities."""
    noise = rng.standard_normal(shape)
    found = [noise * 1e6, np.rint(noise) + 0, noise * 0 + 3, np.sort(noise * 1e6, None).reshape(shape)]
    if np.dtype(dtype).kind == "f":
        found += [
            np.rint(noise),
            np.where(rng.random(shape) < 0.2, np.nan, np.rint(noise)),
            np.where(noise > 1, np.nan, np.where(noise < -2, np.inf, noise)),
            noise * np.nan,
        ]
    return [x.astype(dtype) for x in found]


def check(function, calls):
    """Compare each call, which one plan must serve, and return the routines that are not kept for rare rows."""
    compiled = jitfuse.compile(function, strict=True)
    for args in calls:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            assert_same(attempt(function, *args), attempt(compiled, *args))
    assert len(reports(compiled)) == 1
    return [
        node for node in nodes_of(compiled) if isinstance(node, Compact | Native) and not getattr(node, "is_final", 0)
    ]


@pytest.fixture(params=[16, 32, 64])
def any_width(request, monkeypatch):
    """Have the routines use vectors of at most so many bytes."""
    lower, cpu = native.lower_native, types.SimpleNamespace(vector_bytes=request.param)
    monkeypatch.setattr("jitfuse.lower.routines.step.lower_native", lambda *args: lower(*args[:-1], cpu))


def test_items_are_packed(any_width):
    def function(m, *arrays):
        return np.flatnonzero(m), *(x[m][::-1] for x in arrays)

    noise = rng.random(100_003)
    arrays = [(noise * 100).astype(dtype) for dtype in "bhfdD"]
    found = check(function, [(noise < share, *arrays) for share in (0.5, 0, 0.001, 0.999, 1)])
    assert sorted(node.op for node in found) == ["compact", *["compress"] * 5]


def test_a_returned_selection_is_packed_too():
    check(lambda x: (x[x > 0], x.T[x.T > 1] * 2), [(x,) for x in hard(300, 300)])


def test_indices_from_nonzero_act_as_their_mask():
    def function(x):
        out, inside = np.zeros_like(x), np.where(x < 1)
        out[inside] = 2 * x[inside]
        return out

    assert not check(function, [(x,) for x in hard(20, 30)])


def test_indices_that_have_changed_are_no_mask():
    def function(x):
        (found,) = np.nonzero(x[1:] < 1)
        y, same = x[1:].copy(), np.nonzero(x < 1)
        found //= 2
        x = x.copy()
        x += 5
        return y[found], x[same], x[same[0][::-1]]

    check(function, [(x,) for x in hard(200)])


@pytest.mark.parametrize("dtype", "dfli")
def test_a_slice_of_a_sort_is_selected(dtype):
    def function(x):
        tops = np.argsort(x)[:, :10], np.argsort(x, stable=True)[:, ::-1][:, :3], np.sort(x)[:, 700:702]
        return tops, np.partition(x, 9)[:, 9], np.argpartition(x, 5)[:, 5], np.argpartition(x, 4)[:, :4]

    found = check(function, [(x,) for x in hard(20, 1500, dtype=dtype)])
    assert sorted(node.shape[-1] for node in found) == [1, 1, 2, 3, 10, 1500]


def test_two_views_of_a_sort_still_share_it():
    first, second = jitfuse.compile(lambda x: ((s := np.sort(x))[:2], s[1:3]), strict=True)(rng.random(99))
    assert np.shares_memory(first, second)


def test_a_view_of_a_copy_of_a_slice_keeps_its_strides():
    function, x = lambda x: np.sort(x)[:, :3].copy()[:, 2:], rng.random((4, 40))
    assert jitfuse.compile(function, strict=True)(x).strides == function(x).strides


@pytest.mark.parametrize("shape", [(60_000,), (3, 999), (40, 30)])
def test_quantiles(shape, any_width):
    def function(x):
        return (
            np.median(x, -1) + 0,
            np.nanmedian(x, -1) + 0,
            np.nanquantile(x, 0.45, -1, method="lower"),
            np.nanpercentile(x, [0, 50, 51, 99], -1),
            np.quantile(x, EVERY, -1),
        )

    check(function, [(x,) for x in hard(*shape)])


EVERY = np.linspace(0, 1, 9)


@pytest.mark.parametrize(("width", "dtype"), [(30, "d"), (31, "i"), (700, "f")])
def test_windows_are_read_in_place(width, dtype, any_width):
    def function(x):
        windows = sliding_window_view(x, width, 0)
        return np.median(windows, -1) + 0, np.nanmedian(windows, -1) + 0

    found = check(function, [(x,) for x in hard(width + 150, 2, dtype=dtype)])
    assert found and all(node.operands[0].viewed.ndim == 2 for node in found)


def test_short_rows_go_through_networks():
    def function(x):
        return np.sort(x), np.argsort(x), np.argsort(x, stable=True), np.percentile(x, 40, 1)

    assert not check(function, [(x,) for x in hard(70, 5)])
    assert len(steps(lambda x: np.sort(2 * x)[:, 1:-1].mean(1), rng.random((1000, 5)))) == 1


@pytest.mark.parametrize("dtype", "dli")
def test_distinct_items_and_members(dtype):
    def function(x):
        return (
            np.unique(x),
            np.unique(x, True, True, True),
            np.unique_counts(x),
            np.isin(x, x[:50]),
            np.unique(x[x > 9]),
        )

    huge = [np.where(rng.random(40_000) < 0.5, 10**12, rng.integers(-9, 9, 40_000)).astype(dtype)]
    check(function, [(x,) for x in [*hard(40_000, dtype=dtype), *huge]])


def test_distinct_rows_keep_the_zero_that_numpy_keeps():
    function, x = lambda x: np.unique(x, axis=0), np.rint(rng.standard_normal((300, 2)))
    check(function, [(-abs(x),)])
    assert_same(function(x), jitfuse.compile(function, disable={"step_aside"})(x))


def test_items_are_repeated_by_counts():
    check(
        lambda x, counts: np.repeat(x, counts),
        [(np.arange(20_000), rng.integers(0, top, 20_000)) for top in (3, 20, 1)],
    )


def test_a_new_length_round_a_loop_compiles_nothing():
    def function(x):
        for _ in range(40):
            x = np.unique(np.repeat(x, x % 3)[::2] // 2 + 7)
        return x

    check(function, [(rng.integers(0, top, 300),) for top in (10**9, 50, 1)])


def test_given_counts_are_compiled_in_only_until_they_change():
    compiled, x = jitfuse.compile(lambda x, counts: np.repeat(x, counts), strict=True), rng.random(30)
    for counts in rng.integers(0, 4, (6, 30)):
        assert_same(np.repeat(x, counts), compiled(x, counts))
    assert compiled.cache_info().misses == 2


def test_a_count_beyond_the_room_of_a_plan_is_left_to_numpy():
    function = lambda x, counts: np.repeat(x, counts).sum()  # noqa: E731
    compiled = jitfuse.compile(function, disable={"step_aside"})
    for count in (2, 10**6, -1, 10**15):
        args = np.ones(20, bool), np.full(20, count)
        assert_same(attempt(function, *args), attempt(compiled, *args))


def factored(a, b):
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(a @ a.mT + np.eye(len(b)))


@pytest.mark.parametrize("size", [3, 7, 16])
def test_small_matrices_have_a_small_residual(size, any_width):
    a, b = rng.standard_normal((21, size, size)), rng.standard_normal(size)
    a[:, 0, 0] = 1e-17  # which only pivoting survives
    compiled = jitfuse.compile(factored, strict=True)
    x, inverse, determinant, lower = compiled(a, b)
    bound = 4 * size * np.finfo(float).eps
    assert (abs(np.einsum("kij,kj->ki", a, x) - b).max(1) <= bound * (abs(a) @ abs(x)[..., None]).max((1, 2))).all()
    assert (abs(a @ inverse - np.eye(size)).max((1, 2)) <= bound * (abs(a) @ abs(inverse)).max((1, 2))).all()
    assert (abs(determinant / np.linalg.det(a) - 1) <= bound * np.linalg.cond(a)).all()
    assert abs(lower @ lower.mT - a @ a.mT - np.eye(size)).max() <= bound * (a @ a.mT).max()
    assert any(isinstance(node, Native) and not node.is_final for node in nodes_of(compiled)) == (size > 4)


@pytest.mark.parametrize("size", [2, 4, 6, 20])
def test_a_doubtful_matrix_gets_lapacks_own_answer(size):
    def function(a):
        return np.linalg.inv(a)[-1], np.linalg.det(a)[-1], np.linalg.slogdet(a).logabsdet[-1]

    stack = rng.standard_normal((8, 11, size, size))
    nearly, singular, zero, nan, infinite, tiny, huge, both = stack[:, -1]
    nearly[1], singular[1], zero[:], nan[0, 1], infinite[1, 0] = nearly[0] + 1e-12, singular[0], 0, np.nan, np.inf
    tiny *= 1e-200
    huge *= 1e200
    both[0] *= 1e-100
    check(function, [(a,) for a in stack])


def test_a_loop_with_a_small_solve_is_one_kernel_that_still_raises():
    def function(a, x, shifts):
        for t in range(len(shifts)):
            x = np.linalg.solve(a - shifts[t] * np.eye(2), x) + 1
        return x

    a, shifts = np.diag([2.0, 4]), np.zeros(50)
    assert any("as one generated function" in str(step.get("notes")) for step in steps(function, a, np.ones(2), shifts))
    check(function, [(a, np.ones(2), shifts), (a, np.ones(2), np.where(np.arange(50) == 30, 2.0, 0))])


def test_a_handler_meets_a_singular_matrix():
    def function(a):
        try:
            return np.linalg.cholesky(a) + 1
        except np.linalg.LinAlgError:
            return a - 1

    compiled = jitfuse.compile(function, disable={"step_aside"})
    for a in (np.eye(5), -np.eye(5), 4 * np.eye(5)):
        assert_same(function(a), compiled(a))


def test_an_svd_that_a_test_skips_never_meets_an_infinity(capfd):
    def function(stack):
        total = 0.0
        for a in stack:
            if np.isfinite(a).all():
                total = max(total, np.linalg.svd(a)[1][0])
        return total

    stack = rng.random((40, 3, 3))
    check(function, [(stack,), (np.where(stack > 0.98, np.inf, stack),)])
    assert not any(capfd.readouterr())


def test_independent_turns_become_a_batch():
    def function(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = np.median(x[i]) + abs(np.fft.rfft(x[i])[0].real)
        return out

    assert [node.batch for node in check(function, [(rng.random((50, 64)),)])] == [1, 1]


def test_threads_change_no_bit():
    def function(x):
        return np.fft.fft2(x), np.linalg.inv(x.reshape(-1, 6, 6)), np.linalg.eigh(x.reshape(-1, 6, 6)), np.sort(x, 0)

    compiled, x, before = jitfuse.compile(function, strict=True), rng.random((126, 90)), jitfuse.get_num_threads()
    try:
        results = [jitfuse.set_num_threads(count) or compiled(x) for count in (1, 5)]
    finally:
        jitfuse.set_num_threads(before)
    assert_same(*results)
    assert_same(function(x)[::2], results[1][::2])
