"""Reductions of sliding windows give NumPy's results, with work that hardly grows with the window."""

import numpy as np
import pytest
from compare import assert_same, assert_same_memory
from numpy.lib.stride_tricks import sliding_window_view as windows

import jitfuse
from jitfuse import _runtime
from jitfuse.ir.node import Elementwise, Reduce

N = 6_000


def whole(*shape, dtype=float):
    """Whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(0).integers(-99, 100, shape).astype(dtype)


def spoilt(x):
    x = x.copy()
    x[[0, 1500, 3000, 3100, -1]] = np.nan, np.inf, -np.inf, np.inf, np.nan
    x[4000:4400] = np.nan
    return x


def compiled(function, disable=()):
    return jitfuse.compile(function, strict=True, disable={"step_aside", *disable})


def nodes_of(function):
    return [node for part in _runtime.entries(function)[0].report.plans[0].with_bodies() for node in part.graph]


def folded_items(function):
    return sum(node.operands[0].most_items for node in nodes_of(function) if isinstance(node, Reduce))


def check(function, *args):
    ours = compiled(function)
    want, got = function(*args), ours(*args)
    assert_same(want, got)
    assert_same_memory(want, got)
    return ours


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.max, np.nanmean, np.nanmin])
def test_nan_and_infinities_reach_only_their_windows(reduce):
    assert folded_items(check(lambda x: reduce(windows(x, 333), -1), spoilt(whole(N)))) < 70 * N


@pytest.mark.parametrize(
    "function",
    [
        lambda x: windows(x.astype(np.int8), 512).sum(1, dtype=np.int8),
        lambda x: windows(x | 1, 257).prod(1),
        lambda x: (windows(x, 300) > -100).sum(1),
        lambda x: (windows(x, 300) > 98).any(1),
        lambda x: windows(x, 900)[::-3, ::-2].min(1),
        lambda x: windows(x[::-2], 900).T.sum(0),
        lambda x: windows(x.reshape(-1, 4), 400, 0).sum((1, 2)),
        lambda x: windows(x.reshape(4, -1), 400, 1).max(-1, keepdims=True),
        lambda x: windows(x.reshape(75, 80), (30, 21)).sum((2, 3)),
        lambda x: windows(np.pad(x, 150, "edge"), 301).max(1),
    ],
)
def test_integers_along_any_axes(function):
    assert folded_items(check(function, whole(N, dtype=np.int64))) < 60 * N


def test_work_hardly_grows_with_the_window():
    x = whole(2 * N)
    short, long = (folded_items(check(lambda x, w=w: windows(x, w).sum(1), x)) for w in (300, 3000))
    assert long < 1.5 * short


def test_a_small_item_outlives_a_huge_one():
    x = np.full(N, 0.25)
    x[10] = 1e30
    assert (compiled(lambda x: windows(x, 300).sum(1))(x)[11:] == 75).all()


@pytest.mark.parametrize("reduce", [np.var, np.nanstd])
def test_a_variance_is_as_accurate_as_two_passes(reduce):
    x = 1e8 + np.random.default_rng(0).normal(size=N)
    x[5000:5500], x[800], x[2000] = 3, 1e14, 1e200
    ours = compiled(function := lambda x: reduce(windows(x, 256 + 77), -1, ddof=1))
    for data in (x, spoilt(x)):
        np.testing.assert_allclose(ours(data), function(data), rtol=1e-13)
    assert folded_items(ours) < 200 * N


def test_squares_about_something_else_are_not_taken_for_a_variance():
    def about_a_sum(x):
        w = windows(x, 300)
        centred = w - w.sum(1, keepdims=True) / 4
        return (centred * centred).sum(1)

    check(about_a_sum, spoilt(whole(N)))


def test_lengths_and_widths_that_change():
    ours = compiled(function := lambda x, w: windows(x, w).max(1))
    for k, w in enumerate([200, 201, 202, 203, 204, 32, 33, 64, 257, 511]):
        assert_same(function(x := whole(N + k), w), ours(x, w))
    assert len(_runtime.entries(ours)) <= 5
    assert sum(isinstance(node, Reduce) for node in nodes_of(ours)) > 1


def test_work_on_windows_is_done_once_an_item():
    ours = check(lambda x: np.where(windows(x, 50) > 0, windows(x, 50), -windows(x[::-1], 50)).argmax(1), whole(N))
    assert max(node.size for node in nodes_of(ours) if isinstance(node, Elementwise)) == N


@pytest.mark.parametrize(
    "function",
    [
        lambda x: windows(x, 16, 1).sum(-1),
        lambda x: np.nansum(windows(x, 12, 1), -1),
        lambda x: abs(windows(x, (3, 3))).max((2, 3)),
        lambda x: windows(x, 100, 1)[:, ::100].max(-1),
        lambda x: np.einsum("ijkl,kl->ij", abs(windows(x, (5, 5))), x[:5, :5]),
    ],
)
def test_short_windows_pooling_and_convolutions_are_left(function):
    x, plain = whole(200, 300), compiled(function, ["sliding_windows"])
    plain(x)
    assert list(map(repr, nodes_of(check(function, x)))) == list(map(repr, nodes_of(plain)))


def test_it_can_be_switched_off():
    ours = compiled(lambda x: windows(x, 300).sum(1), ["sliding_windows"])
    ours(whole(N))
    assert folded_items(ours) == (N - 299) * 300
