"""Stores, draws and late guards: the three effects that a plan replays."""

import collections
import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
from compare import assert_same
from modes import assert_ran
from parity import attempt, data, mode, one_plan, runs_as, steps

import jitfuse
from jitfuse.ops import draws


@dataclasses.dataclass(slots=True)
class Slotted:
    x: object
    t: int = 0


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_counters_and_growing_lists_do_not_recompile():
    def step(box, slotted, notes, x):
        box.t += 1
        slotted.t += 2
        notes["t"] += 0.5
        box.history.append(x * 0.5**box.t)
        slotted.x = box.history[-1] + slotted.t + notes["t"]

    f, box, slotted, notes = (
        jitfuse.compile(step, strict=True),
        SimpleNamespace(t=0, history=[]),
        Slotted(None),
        {"t": 0.0},
    )
    for _ in range(30):
        f(box, slotted, notes, data(3))
    assert (f.cache_info().misses, box.t, slotted.t, notes, len(box.history)) == (1, 30, 60, {"t": 15.0}, 30)
    assert_same(data(3) * 0.5**30 + 60 + 15.0, slotted.x)


@one_plan
def test_stored_arrays_keep_their_identity_and_aliasing(jit):
    def step(box, x):
        y = x * 2
        box.whole, box.part, box.given, box.pair = y, y[1:], x, Pair(y, [y, 1])
        y += 1
        return y

    f, results = jit(step), []
    for seed in range(3):
        y = f(box := SimpleNamespace(), x := data(4, seed=seed))
        y[-1] = 0
        results += [
            box.whole is y,
            box.given is x,
            box.pair.first is box.pair.second[0] is y,
            box.part,
            y.flags.owndata,
        ]
    return results


@one_plan
def test_reads_of_a_container_see_its_stores(jit):
    def step(notes, items, x):
        for key in notes:
            notes[key] = notes[key] + x
        notes["new"] = x
        items[0] = items[-1] * 2
        items.append(x + 1)
        return len(notes), list(notes), dict(notes), "new" in notes, len(items), items[-2], list(items), bool(items)

    f, notes, items = jit(step), collections.OrderedDict(a=data(2)), [data(2)]
    return [[f(notes, items, data(2, seed=seed)) for seed in range(3)], dict(notes), items]


@one_plan
def test_a_dict_that_is_the_attributes_of_another_argument(jit):
    def step(box, notes):
        notes["x"] = box.x + 1
        return box.x * 2

    f, box = jit(step), SimpleNamespace(x=data(2))
    return [f(box, {}), f(box, {}), f(box, vars(box)), f(box, vars(box)), f(box, {})]


@runs_as("raised")
def test_a_new_key_during_iteration_raises(jit):
    def grow(notes):
        for key in notes:
            notes[key + "!"] = notes[key] + 1

    return [attempt(jit(grow), notes := {"a": data(2), "b": data(2)}), notes]


@one_plan
def test_a_failure_leaves_exactly_what_came_before_it(jit):
    def step(box, rng, x, i, j):
        box.t += 1
        box.y = y = x + rng.random(4)
        y[0] = x[i]
        box.history.append(y.max())
        y[1] = rng.random()
        x += 1
        box.z = x[j] + rng.random()
        y[2] = 0

    f, box, rng, x, results = jit(step), SimpleNamespace(t=0, history=[]), np.random.default_rng(0), data(4), []
    for i, j in [(0, 1), (1, 2), (9, 0), (0, 9), (3, 3)]:
        results += [attempt(f, box, rng, x, np.array(i), np.array(j)), {**vars(box), "history": list(box.history)}]
    return [results, x, rng.random()]


@runs_as("raised")
def test_a_first_call_that_fails_in_a_repeat_makes_the_stores_before_it(jit):
    def step(box, x, order):
        box.before = x * 2
        for i in range(len(order)):
            box.before[order[i]] += 1
        box.after = 1
        raise KeyError

    return [attempt(jit(step), box := SimpleNamespace(), data(30), np.arange(40)), vars(box)]


def test_a_loop_that_only_stores_is_rolled():
    def run(box):
        for _ in range(5000):
            box.x = box.x * 0.5 + box.t
            box.t += 0.25

    want, got = (SimpleNamespace(x=data(3), t=0.0) for _ in range(2))
    run(want)
    jitfuse.compile(run, strict=True)(got)
    assert_same(vars(want), vars(got))


def test_explain_names_the_line_of_a_store_that_cannot_wait():
    def step(box, x):
        box.later = lambda: x
        return x + 1

    (reason, *_) = jitfuse.explain(step, SimpleNamespace(), data(3)).to_dict()["reasons"]
    assert ".later" in reason and f"test_state.py:{step.__code__.co_firstlineno + 1}" in reason


PARAMETERS = {
    "choice": (7,), "dirichlet": ([1, 2],), "geometric": (0.3,), "logseries": (0.3,), "binomial": (9, 0.3),
    "negative_binomial": (9, 0.3), "multinomial": (9, [0.25, 0.75]), "multivariate_normal": ([0, 1], [[2, 1], [1, 2]]),
    "hypergeometric": (9, 8, 4),
}  # fmt: skip


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_every_distribution_keeps_the_stream(kind):
    def sample(rng):
        return [getattr(rng, name)(*args, size) for name, args in calls for size in (None, 3, (2, 1200))]

    calls = tuple(
        (name, PARAMETERS.get(name, (2, 3, 5)[:count]))
        for name, count in draws._SIZE_AT.items()
        if hasattr(kind(), name)
    )
    f, theirs, ours = jitfuse.compile(sample, strict=True), kind(1), kind(1)
    assert_same([sample(theirs), sample(theirs), theirs.random()], [f(ours), f(ours), ours.random()])


@one_plan
def test_draws_with_parameters_from_the_plan(jit):
    def step(rng, x, scale, count):
        rng.shuffle(x)
        picks = rng.choice(len(x), count, p=x / x.sum())
        return rng.normal(x, scale), rng.permutation(x * 2), x[picks], rng.integers(count), rng.uniform(0, x.max(), 2)

    f, rng = jit(step), np.random.default_rng(2)
    return [[attempt(f, rng, x := data(6), scale, 3), x] for scale in (1.0, 2.0, -1.0, 0.5)] + [rng.random()]


@one_plan
def test_the_global_stream_and_generators_made_inside(jit):
    def step(x, seed):
        np.random.seed(seed)
        own = np.random.default_rng(seed).random(3) + np.random.RandomState(seed=4).rand()
        return own + np.random.randn(*x.shape) * np.random.random(), x[np.random.randint(3)]

    f = jit(step)
    return [[f(data(3), seed), np.random.rand()] for seed in range(4)]


def test_draws_of_a_changing_size_share_a_plan():
    def dropout(x, rng):
        return x * (rng.random(x.shape) > 0.5) + rng.normal(x)

    f, theirs, ours = jitfuse.compile(dropout, strict=True), np.random.default_rng(3), np.random.default_rng(3)
    for n in range(40, 90):
        assert_same(dropout(data(n, 70), theirs), f(data(n, 70), ours))
    assert f.cache_info().misses == 5


def test_a_draw_is_a_step_of_a_repeat():
    def walk(x, rng):
        for _ in range(1000):
            x = x + rng.standard_normal(x.shape)
        return x

    (*_, repeat) = steps(walk, data(5), np.random.default_rng())
    assert [step["kind"] for step in repeat["steps"]] == ["draw", "loop"]


def test_each_outcome_that_returns_gets_a_plan():
    def function(x):
        if np.allclose(x, 0):
            return x
        total = float(x.sum())
        if math.isnan(total):
            raise ValueError(f"{total} is no total")
        return x / total if total > 0 else -x

    f = jitfuse.compile(function, strict=True, disable={"translation"})
    for x in [data(4), -data(4), np.zeros(4)] * 3:
        assert_same(function(x), f(x))
    assert f.cache_info()[:2] == (6, 3)
    for _ in range(300):
        with pytest.raises(ValueError, match="nan is no total"):
            f(np.full(4, np.nan))
    assert mode(f, data(4)) == "plan" and f.cache_info().currsize == 3


def test_an_outcome_that_prints_does_not_hide_the_plan_of_the_other(capsys):
    def function(x):
        if x.min() < 0:
            print("negative")
        return x + 1

    f = jitfuse.compile(function)
    for x in [data(3), -data(3)] * 2:
        assert_same(x + 1, f(x))
        assert jitfuse._runtime.entries(f)[0].report.mode == "plan"
    assert capsys.readouterr().out == "negative\n" * 2


def test_a_test_after_a_write_or_in_a_loop_is_a_flush():
    def after(x):
        x += 1
        return x * 2 if x.sum() > 0 else x

    def inside(x):
        while x.sum() > 1e9:
            x = x / 2
        return x + 1

    for function in (after, inside):
        mode(f := jitfuse.compile(function, disable={"step_aside", "translation"}), data(3))
        assert_ran(f, "segments")


def test_many_outcomes_stop_making_plans():
    def signs(x):
        return x * ((1 if x[0] > 0 else 2) + (3 if x[1] > 0 else 5) + (7 if x[2] > 0 else 11) + (0 if x[3] > 0 else 20))

    f = jitfuse.compile(signs, disable={"translation"})
    for x in np.random.default_rng(0).standard_normal((100, 4)):
        assert_same(signs(x), f(x))
    assert f.cache_info().currsize == 9


@runs_as("plan")
def test_a_choice_along_an_axis_of_a_changing_size(jit):
    f, rng = jit(lambda x, n, rng: rng.choice(x, size=n, axis=1)), np.random.default_rng(0)
    return [f(data(1, 16), n, rng) for n in range(2, 10)]


def test_counts_and_the_tail_of_a_growing_list_need_few_plans():
    def step(box, x):
        box.hits += int((x > 2).sum()) * 2 - x.argmax().item()
        box.losses += [x.mean()]
        box.losses[-1] += 1
        return np.mean(box.losses[-3:]) + box.hits / 8, box.rng.choice(x, size=len(x))

    f = jitfuse.compile(step, strict=True)
    theirs, ours = (SimpleNamespace(hits=0, losses=[], rng=np.random.default_rng(0)) for _ in range(2))
    for n in range(40, 80):
        assert_same(step(theirs, data(n)), f(ours, data(n)), ulps=2)
    assert_same([theirs.hits, theirs.losses], [ours.hits, ours.losses])
    assert f.cache_info().misses == 5


def test_reading_all_of_a_growing_list_stops_compiling():
    f, items = jitfuse.compile(lambda items, x: (items.append(x.sum()), np.array(items) * 2)[1]), []
    before = jitfuse.stats()["traces"]
    for _ in range(60):
        assert_same(np.full(len(items) + 1, data(3).sum() * 2), f(items, data(3)))
    assert jitfuse.stats()["traces"] < before + 25
