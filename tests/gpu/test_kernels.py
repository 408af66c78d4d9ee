"""What becomes a kernel, how many there are, and the bits that they give."""

import numpy as np
import pytest
from gpu.plans import checked, exact, kinds, launches, on_gpu, plan_of

rng = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [softmax, norm])
@pytest.mark.parametrize("shape", [(300, 24), (130, 1000), (7, 500)])
def test_a_softmax_or_a_norm_is_one_kernel(function, shape):
    x, compiled = rng.standard_normal(shape, np.float32), on_gpu(function)
    np.testing.assert_allclose(compiled(x), function(x.astype(np.float64)), rtol=2e-6, atol=1e-6)
    assert launches(compiled) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_has_numpys_bits(dtype):
    a, b, c = (rng.standard_normal(4096).astype(dtype) * np.finfo(dtype).tiny ** rng.random(4096, dtype) for _ in "abc")
    checked(lambda a, b, c: (a * b + c, a / b - c, np.sqrt(np.abs(a)) * c, np.floor(a / c), np.fmod(a, b)), a, b, c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_maths_functions_are_within_four_ulp(dtype):
    x = (rng.standard_normal(4096) * 10.0 ** rng.integers(-3, 30, 4096)).astype(dtype)
    functions = np.sin, np.cos, np.tan, np.exp, np.log, np.tanh, np.arctan, np.cbrt, np.log1p, np.expm1
    checked(lambda x: [f(x) for f in functions], x, ulps=4)


def test_a_float_out_of_range_casts_as_on_x86():
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -2.5, 7.9] * 4)
    least = [np.iinfo(dtype).min for dtype in (np.int32, np.int64)]
    got = on_gpu(lambda x: (x.astype(np.int32), x.astype(np.int64)))(x)
    assert [list(each[:8]) for each in got] == [[least[0]] * 6 + [-2, 7], [least[1]] * 5 + [3_000_000_000, -2, 7]]


def test_a_long_sum_is_accurate_and_the_same_on_every_run():
    x, compiled = rng.random(300_000, np.float32), on_gpu(lambda x: (x.sum(), x.reshape(-1, 30).sum(0), x.cumsum()))
    first, wide = compiled(x), x.astype(np.float64)
    for got, want in zip(first, (wide.sum(), wide.reshape(-1, 30).sum(0), wide.cumsum())):
        np.testing.assert_allclose(got, want, rtol=1e-6)
    for again in (compiled(x), compiled(x)):
        assert all(np.array_equal(a, b) for a, b in zip(first, again))


def test_a_result_and_its_reduction_share_a_pass():
    def step(u):
        new = u * 2 + 1
        return new, np.abs(new - u).max()

    assert launches(checked(step, exact(rng, 50_000))) == 2


def test_a_long_scatter_of_floats_is_left_to_the_cpu_and_says_so():
    def tally(places, x):
        out = np.zeros(10)
        np.add.at(out, places, x * 2)
        return out + 1

    compiled = checked(tally, rng.integers(0, 10, 5000), exact(rng, 5000))
    notes = [note for step in plan_of(compiled).steps for note in step.details.get("notes", ())]
    assert any("fixed order" in note for note in notes)


def test_a_routine_runs_on_the_cpu_between_kernels():
    assert kinds(checked(lambda x: np.sort(x * 3) + 1, rng.random(1000))) == ["kernel", "routine", "kernel"]


def test_a_loop_over_single_numbers_stays_on_the_cpu():
    def smooth(x):
        out = x * 2
        for i in range(1, len(x)):
            out[i] = 0.5 * out[i] + 0.5 * out[i - 1]
        return out

    compiled = checked(smooth, rng.random(2000))
    assert [step.body.is_light for step in plan_of(compiled).steps if step.body] == [True]


def test_swapped_and_unaligned_memory_is_read_by_the_cpu():
    unaligned = np.zeros(801, np.uint8)[1:].view(np.float64)
    unaligned[:] = rng.random(100)
    for x in (unaligned, unaligned.astype(">f8")):
        compiled = on_gpu(lambda x: x * 2 + 1)
        assert np.array_equal(compiled(x), x * 2 + 1)
        assert kinds(compiled) == ["loop"]


def escape_times(xs, ys, limit):
    out = np.zeros((len(ys), len(xs)), np.int64)
    for i in range(len(ys)):
        for j in range(len(xs)):
            x = y = 0.0
            n = 0
            while n < limit and x * x + y * y < 4:
                x, y, n = x * x - y * y + xs[j], 2 * x * y + ys[i], n + 1
            out[i, j] = n
    return out


def steps_to_one(numbers, weights):
    for i in range(len(numbers)):
        n, seen = numbers[i], np.zeros(3)
        while n > 1:
            n = n / 2 if n > 10 else n - 1
            seen = seen * 0.5 + weights
        numbers[i] = (seen * weights).max()


def test_independent_turns_get_a_thread_each():
    compiled = checked(escape_times, np.linspace(-2, 1, 70), np.linspace(-1, 1, 50), 200)
    assert "repeat" not in kinds(compiled)
    for size in (60, 80, 90):
        args = np.linspace(-2, 1, size), np.linspace(-1, 1, size + 1), size
        assert np.array_equal(compiled(*args), escape_times(*args)) and "repeat" not in kinds(compiled)
    assert "repeat" not in kinds(checked(steps_to_one, np.arange(1.0, 2000), np.array([1.0, 2.0, 4.0])))


def relax(u, edge, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        if edge:
            u[0] = u[1] + 1


@pytest.mark.parametrize("steps", [20, 21])
@pytest.mark.parametrize("order", "CF")
def test_a_stencil_in_place_is_one_pass_a_turn(steps, order):
    u = np.asarray(rng.random((90, 70)), order=order)
    (loop,) = (step for step in plan_of(checked(relax, u, False, steps, disable={"nests"})).steps if step.body)
    assert (loop.body.region.count, [step.kind for step in loop.body.turn.steps]) == (10, ["kernel", "kernel"])
    checked(relax, u, True, steps, disable={"nests"})


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_mask_selects_on_the_gpu(share):
    x = rng.random(20_000)
    compiled = checked(lambda x, limit: (x[x < limit] * 2, np.flatnonzero(x[::2] < limit)), x, float(share))
    assert "routine" not in kinds(compiled)


@pytest.mark.parametrize("end", ["left", "right"])
def test_a_table_is_searched_on_the_gpu(end):
    table, values = np.append(np.sort(exact(rng, 999)), np.nan), np.append(exact(rng, 3000) * 1.5, np.nan)
    assert kinds(checked(lambda t, v: np.searchsorted(t, v[::-1], end), table, values)) == ["kernel"]


def test_long_shifts_and_short_extremes_are_not_miscompiled():
    counts = np.array([0, 1, 63, 64, 1 << 32, (1 << 32) + 1, -(2**63), -1])
    checked(lambda x, n: (x << n, x >> n, x.view(np.uint64) >> n.view(np.uint64)), np.full(8, -3), counts)
    checked(np.power, *np.indices((8, 8), np.int16))


@pytest.mark.parametrize("columns", [40, 64, 300])
def test_two_products_with_one_tall_matrix_read_it_once(columns):
    x, w = exact(rng, 17_001, columns, dtype=np.float32), exact(rng, columns, dtype=np.float32)
    assert launches(checked(lambda x, w: x.T @ np.sign(x @ w), x, w)) == 2


def test_a_running_product_that_has_reached_zero_stays_there():
    checked(lambda x: np.cumprod(x * 2) + 1, np.r_[0, np.full(5000, 1e30)])
