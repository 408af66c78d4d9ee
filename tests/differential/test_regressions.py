"""One small program for each kind of fault that random programs have found."""

import numpy as np
import pytest
import scipy.signal
from compare import assert_same, cloned
from modes import assert_ran
from ops.cases import data

import jitfuse
from jitfuse.codegen.loops import Loop, walk
from jitfuse.frontend.stand_ins import holders
from jitfuse.ops.core import primitives


def check(function, *args, strict=True, mode="plan"):
    want_args, got_args = cloned(args), cloned(args)
    compiled = jitfuse.compile(function, strict=strict, disable={"step_aside"})
    assert_same([function(*want_args), want_args], [compiled(*got_args), got_args])
    assert_ran(compiled, mode)


def test_column_totals_are_cleared_before_the_loop_that_they_share():
    def doubled_and_summed(x):
        y = x * 2
        return y, y.sum(0), y.max(0)

    check(doubled_and_summed, data(1031, 67))


def test_totals_over_two_different_axes_are_each_cleared_in_time():
    x = data(40, 41, 67)
    check(lambda x: (x.max(1), x.sum(0)), x)
    check(lambda x: (x.sum(0), x.max(1)), x)
    check(lambda x: (x.max(2), x.sum(1)), data(2, 40, 41, 67))
    check(lambda x: (x.sum(1), x.max(2)), data(2, 40, 41, 67))


@pytest.mark.parametrize("shape", [(20, 2, 3), (20, 2, 4)])
def test_a_total_over_rows_is_not_computed_inside_merged_short_loops(shape):
    def centre(x):
        x -= x.sum(0)

    check(lambda x: x - x.sum(0), data(*shape))
    check(centre, data(*shape))


def test_a_total_over_rows_is_not_computed_inside_a_short_scan():
    check(lambda x: np.cumsum(x - x.sum(0), 1), data(20, 3))


def test_a_total_over_rows_is_not_computed_inside_a_short_scatter():
    def spread(x, y, columns):
        x[:, :, columns] = y.sum(1, keepdims=True)

    check(spread, data(40, 20, 3), data(40, 20, 3, seed=1), np.array([2, 1, 0]))


@pytest.mark.parametrize("shape", [(140_003,), (1031, 130)])
def test_a_chunk_overwrites_nothing_that_another_has_yet_to_sum(shape):
    def step(x, y):
        energy = (x * x).sum()
        x += np.roll(y, 100, 0)
        return energy

    check(step, data(*shape), data(*shape, seed=1))


def test_threads_do_not_share_a_short_row_that_each_of_them_has_read_whole():
    def centre(x):
        x -= x.sum(-1, keepdims=True)

    x = data(16, 16, 16, 16, 7)[1:, 1:, 1:, 1:]
    check(centre, x)
    kernels = [step.details["kernel"] for step in jitfuse.explain(centre, x).plans[0].steps]
    loops = [s for kernel in kernels for body in kernel.phases for s in walk(body) if isinstance(s, Loop)]
    assert not any(loop.share for loop in loops if loop.var.extent == 7)


def test_an_empty_array_passes_on_no_memory_order():
    def total(x):
        return np.diff(x.T[..., None], axis=2).sum(2)

    assert jitfuse.compile(total, strict=True)(data(12, 2)).strides == total(data(12, 2)).strides


def test_sosfilt_gets_sections_that_it_could_write_to():
    sections = np.array([[0.25, 0.5, 0.25, 1, -0.5, 0.25]])
    check(lambda s, x: scipy.signal.sosfilt(s, x) + 1, sections, data(32), strict=False)


def test_odd_calls_that_numpy_accepts_are_no_faults():
    check(lambda: np.tri(-1))
    check(lambda x: x[0].fill(1), data(3), strict=False, mode="plan")


@pytest.mark.parametrize("change", [lambda x: x[:1], lambda x: x.astype(np.float32)])
def test_a_numpy_step_whose_result_changes_form_is_refused(monkeypatch, change):
    host = primitives.host

    def fickle(name, call, *others):
        return host(name, lambda x: (change(*call(x)),) if x[0] else call(x), *others)

    monkeypatch.setattr(primitives, "host", fickle)
    compiled = jitfuse.compile(lambda x: np.i0(x) + 0)
    assert_same(np.ones(4), compiled(np.zeros(4)))
    with pytest.raises(RuntimeError, match=r"i0 .* but float64\[4\] when jitfuse traced it"):
        compiled(np.ones(4))


def running_minimum(x, axis):
    return np.minimum.accumulate(x, axis)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("function", [np.nansum, np.nanvar, np.nanmax, np.nanmedian, np.count_nonzero, running_minimum])
def test_results_from_a_broadcast_array_have_numpys_memory_order(function, dtype):
    compiled = jitfuse.compile(lambda x, axis: function(x, axis=axis), disable={"step_aside"})
    for shape in [(3, 1, 4), (1, 5, 4), (3, 5, 1)]:
        whole = np.broadcast_to(np.ones(shape, dtype), (3, 5, 4))
        for x, axis in [(whole, 0), (whole, 2), (whole.T, 0), (whole.T, 2)]:
            assert jitfuse.explain(compiled, x, axis).mode == "plan"
            assert compiled(x, axis).strides == function(x, axis=axis).strides


def test_median_takes_a_list_of_axes():
    check(lambda x: np.median(x, axis=[1]), data(50, 3))


def test_branches_on_the_items_of_a_list_do_not_miss_for_ever():
    def positives(items):
        return [item for item in items if item > 0]

    compiled = jitfuse.compile(positives)
    for seed in range(30):
        items = np.random.default_rng(seed).normal(size=100).tolist()
        assert compiled(items) == positives(items)
    assert 0 < compiled.cache_info().misses <= 3


def test_lists_that_are_handed_out_on_every_turn_end_the_tracing(monkeypatch):
    def noisy(x, rng):
        return sum(rng.choice(2, p=[0.3, 0.7]) for value in x if value > 0)

    rewrite, rewrites = holders.rewrite, []
    monkeypatch.setattr(holders, "rewrite", lambda holder: rewrites.append(None) or rewrite(holder))
    x, compiled = data(3000), jitfuse.compile(noisy, disable={"translation"})
    assert compiled(x, np.random.default_rng(0)) == noisy(x, np.random.default_rng(0))
    assert 0 < len(rewrites) < 20_000


JOINED = {
    "roll": lambda x: np.roll(x, 19, 0),
    "concatenate": lambda x: np.concatenate([x[100_000:], x[:100_000] * 2]),
    "pad": lambda x: np.pad(x, [(5000, 3)] + [(0, 0)] * (x.ndim - 1)),
    "diff": lambda x: np.diff(x, axis=0, prepend=0),
}


@pytest.mark.parametrize(("tail", "axis"), [((), 0), ((3,), 0), ((3,), None), ((20,), 0)])
@pytest.mark.parametrize("name", JOINED)
def test_chunks_find_the_position_of_an_extreme_in_a_long_joined_array(name, tail, axis):
    join = JOINED[name]

    def positions(x):
        return join(x).argmax(axis), (-join(x)).argmin(axis)

    compiled, x = jitfuse.compile(positions, strict=True), np.zeros((300_001, *tail), np.float32)
    for peak in (0, 2000, 99_999, 150_000, 299_990, 300_000):
        x[:], x[60_000], x[peak] = 0, 1, 4
        assert_same(positions(x), compiled(x))
    assert_ran(compiled, "plan")
