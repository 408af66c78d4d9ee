"""What compiling may cost: the account, loops that roll and so cost little, and plans that functions share."""

import contextlib
import functools
import gc
import weakref

import numpy as np
import pytest
from compare import assert_same
from modes import assert_ran, modes_of, reports
from parity import data

import jitfuse
from jitfuse import families
from jitfuse.ir.regions import all_nodes
from jitfuse.target import costs


@contextlib.contextmanager
def counting(name="traces"):
    counts, before = [], jitfuse.stats()[name]
    yield counts
    counts.append(jitfuse.stats()[name] - before)


@pytest.fixture
def little(monkeypatch):
    """Allowances that a test can use up quickly."""
    monkeypatch.setattr(costs, "ALLOWANCE_NS", 20_000_000)
    monkeypatch.setattr(costs, "WRITTEN_OUT_ALLOWANCE_NS", 10_000_000)


def plans_of(compiled):
    return sum(report.mode == "plan" for report in reports(compiled))


def by_ndim(ndim):
    return data(3).reshape(3, *[1] * ndim)


def test_numpy_runs_new_kinds_of_call_until_calls_have_earned_a_plan(little):
    f = jitfuse.compile(lambda x: x + 1)
    with counting() as traces:
        for ndim in range(20):
            assert_same(by_ndim(ndim) + 1, f(by_ndim(ndim)))
    assert 2 <= traces[0] <= 4 and f.cache_info().misses == 20
    x, plans = by_ndim(19), plans_of(f)
    for _ in range(400_000):
        f(x)
    assert plans_of(f) == f.cache_info().currsize == plans + 1


def test_a_call_that_would_pay_for_its_plan_is_compiled_on_an_empty_account(little):
    f = jitfuse.compile(lambda x: np.exp(np.sin(x)).sum())
    for ndim in range(9):
        f(by_ndim(ndim))
    with counting() as traces:
        f(np.broadcast_to(0.5, 40_000_000))
    assert traces == [1] and reports(f)[0].mode == "plan"


class Grid:
    def __init__(self, u):
        self.u = u


def _of_attribute(grid):
    return np.exp(np.sin(grid.u)).sum()


def _of_count(x, steps):
    for _ in range(steps):
        x = np.cos(x)
    return x


@pytest.mark.parametrize(
    ("function", "light", "heavy"),
    [
        (_of_attribute, lambda x: [Grid(x)], [Grid(data(1000, 1000, dtype="f"))]),
        (_of_count, lambda x: [x, 1], [data(2, dtype="f"), 10_000]),
    ],
)
def test_a_sample_finds_work_that_the_arguments_do_not_show(little, function, light, heavy):
    f = jitfuse.compile(function)
    for ndim in range(9):
        f(*light(by_ndim(ndim)))
    plans = f.cache_info().currsize
    assert plans < 9
    for _ in range(100):
        f(*heavy)
    assert plans_of(f) == plans + 1


def test_samples_of_calls_that_earn_nothing_are_rare_and_compile_nothing(little):
    f = jitfuse.compile(lambda x: x + 1)
    for ndim in range(9):
        f(by_ndim(ndim))
    arrays = [by_ndim(ndim) for ndim in range(9, 59)]
    with counting() as traces:
        plans = plans_of(f)
        for x in arrays * 40:
            assert_same(x + 1, f(x))
    assert 5 <= traces[0] <= 12 and plans_of(f) == plans


def test_a_long_list_is_packed_only_for_calls_that_take_its_arm():
    table = [float(number) for number in range(10_000)]

    def function(x):
        if x[0] > 50:
            return x + np.array(table).sum()
        return x * 2

    f, x = jitfuse.compile(function), data(10)
    assert_same(function(x), f(x))
    (entry,) = jitfuse._runtime.entries(f)
    assert entry.report.mode == "plan" and not any("np.array" in name for name in entry.names)
    for _ in range(3):
        assert_same(function(x + 100), f(x + 100))


@pytest.mark.parametrize("options", [{"strict": True}, {"disable": {"step_aside"}}])
def test_some_options_lift_the_limit(little, options):
    f = jitfuse.compile(lambda x: x + 1, **options)
    for ndim in range(8):
        f(by_ndim(ndim))
    assert f.cache_info().currsize == 8


def test_a_warm_disk_changes_nothing_that_is_compiled(little):
    def job():
        (f := jitfuse.compile(lambda x: x + 1)).cache_clear()
        return [(f(by_ndim(ndim)), f.cache_info())[1] for ndim in range(9)]

    assert job() == job()


def layers(x, weights):
    for w in weights:
        x = np.tanh(x * w) + 1
    return x


def test_a_first_plan_is_free_however_long_its_code(monkeypatch):
    monkeypatch.setattr(costs, "ALLOWANCE_NS", 1)
    monkeypatch.setattr(costs, "WRITTEN_OUT_ALLOWANCE_NS", 0)
    scope = {"np": np}
    exec("def g(x): return np.sqrt(x * x + 1)\ndef f(x):\n" + "    x = g(x)\n" * 40 + "    return x", scope)
    assert_same(scope["f"](data(5)), (f := jitfuse.compile(scope["f"]))(data(5)))
    assert_ran(f, "plan")


def test_turns_that_are_written_out_wait_until_they_are_paid_for(little):
    f, x, weights = jitfuse.compile(layers), data(50_000), [data(1) + k for k in range(30)]
    f(x[:4], weights)
    assert_ran(f, "numpy", because="would have to be unrolled")
    assert jitfuse.explain(f, x[:4], weights).to_dict()["mode"] == "plan"
    with counting() as traces:
        for _ in range(20):
            assert_same(layers(x[:4], weights), f(x[:4], weights))
    assert traces == [0]
    f._cache.history.account.balance += 1e9
    assert_same(layers(x[:4], weights), f(x[:4], weights), ulps=8)
    assert_ran(f, "plan")


def test_an_account_that_runs_out_after_a_rolled_loop_repeats_no_effect(little):
    def run(x, weights, rng):
        for _ in range(100):
            x += rng.random(3)
        return layers(x, weights)

    weights, f = [data(1) + k for k in range(60)], jitfuse.compile(run)
    runs = [(g(x := data(3), weights, rng := np.random.default_rng(0)), x, rng.random()) for g in (run, f)]
    assert_same(*runs)
    assert_ran(f, "translated", because="would have to be unrolled")


def test_a_verdict_holds_for_like_sizes_and_not_for_much_larger_ones():
    def announced(x):
        print(end="")
        return np.exp(np.sin(x) * x) * 2

    f = jitfuse.compile(announced)
    with counting() as traces:
        for n in range(20, 60):
            f(data(n))
    assert traces == [2] and modes_of(f) == {"numpy"}
    f(data(500_000))
    assert reports(f)[0].mode == "segments"


def test_a_call_that_raises_is_traced_once_and_one_that_returns_still_compiles():
    scope = {"np": np}
    exec("def f(x):\n    if x.min() < 0: raise ValueError('negative')\n    return np.sqrt(x)", scope)  # no source
    f, good = jitfuse.compile(scope["f"]), np.arange(9.0)
    with counting() as traces:
        for _ in range(20):
            with pytest.raises(ValueError, match="negative"):
                f(-good)
    assert traces == [1]
    for _ in range(3):
        assert_same(np.sqrt(good), f(good))
    assert reports(f)[0].mode == "plan"


def counted_while(x):
    i = 0
    while i < 500:
        x = x * 0.5 + i
        i += 1
    return x, i


def several_periods(x):
    for i in range(3000):
        x = x * 0.5 if i % 7 == 0 or i % 11 == 0 or i % 13 == 0 else x + 1
    return x


def windows(x):
    return np.array([x[i : i + 3].max() for i in range(len(x) - 2)])


def deep_nest(x):
    out = np.zeros((4, 3))
    for a in range(4):
        for b in range(3):
            for c in range(3):
                for d in range(3):
                    for e in range(3):
                        if a - c >= 0:
                            out[a, b] += np.abs(x[a - c : a - c + 9] * d - x[e : e + 9] * b).max()
    return out


@pytest.mark.parametrize("function", [counted_while, several_periods, windows, deep_nest])
def test_the_graph_of_a_loop_follows_its_code(function):
    f = jitfuse.compile(function, strict=True)
    assert_same(function(data(200)), f(data(200)))
    assert len(list(all_nodes(reports(f)[0].plans[0].graph))) < 400


def test_a_while_that_flow_cannot_roll_is_still_written_out():
    def grow(x):
        i = 0
        while i < 12:
            x, i = np.concatenate([x, x[:1] * 2]), i + 1
        return x

    assert_same(grow(data(3)), jitfuse.compile(grow, strict=True)(data(3)))


def test_equal_groups_are_lowered_once_even_if_their_floats_differ():
    def chain(x):
        for scale in [k + 0.375 for k in range(12)]:
            x = (y := x * scale - 0.25) / (np.abs(y).max(axis=0) + 1)
        return x

    with counting("kernels_compiled") as kernels:
        assert_same(chain(data(300, 200)), (f := jitfuse.compile(chain, strict=True))(data(300, 200)))
    steps = reports(f)[0].plans[0].steps
    assert kernels[0] <= 8 < len(steps) and len({id(step.details["kernel"]) for step in steps}) <= 8


def decorated_anew(a, scale=2, **options):
    @jitfuse.compile(**options)
    def inner(x, scale=scale):
        return x * a + scale

    return inner


def test_a_function_that_is_decorated_anew_shares_plans_and_counts_for_itself():
    with counting() as traces:
        for k in range(30):
            f = decorated_anew(k + 0.5, np.full(4, k))
            assert_same([data(4) * (k + 0.5) + k] * 2, [f(data(4)), f(data(4))])
            assert f.cache_info()[:2] == (1, 1) and f.cache_info().currsize == 1
            del f
            gc.collect(0)
    assert traces[0] <= 3  # the first function takes its plan with it, and the next takes `a` for a constant
    with counting() as traces:
        decorated_anew(0.5, np.full(4, 1), fastmath=True)(data(4))
    assert traces == [1]


@pytest.mark.parametrize("size", [4, 200_000])
def test_a_shared_entry_runs_the_function_that_was_called(size):
    def make(log):
        return jitfuse.compile(lambda x: (print(end=""), log.append(len(x)), np.exp(np.sin(x) * x) * 2)[2])

    logs = [[] for _ in range(4)]
    functions = list(map(make, logs))
    for f in functions * 2:
        f(data(size))
    assert logs == [[size, size]] * 4


def test_wrappers_of_different_functions_have_accounts_of_their_own(little):
    def wrapped(function):
        return lambda x: function(x)

    functions = [lambda x: x + 1, lambda x: x + 2, lambda x: x + 3, lambda x: x + 4, lambda x: x + 5, lambda x: x + 6]
    for wrap in (wrapped, functools.partial):
        compiled = [jitfuse.compile(wrap(function)) for function in functions]
        assert_same([f(data(3)) for f in functions], [f(data(3)) for f in compiled])
        assert [len(reports(f)) for f in compiled] == [1] * 6


def test_shared_plans_keep_no_array_of_a_closure_alive():
    for _ in range(3):
        decorated_anew(a := data(4))(data(4))
    array = weakref.ref(a)
    del a
    gc.collect()
    assert array() is None and families._kept
