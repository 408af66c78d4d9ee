"""Draws inside a light loop are native, and give NumPy's stream and NumPy's errors."""

import _thread
import threading
import time

import numpy as np
import pytest

import jitfuse
from jitfuse import _runtime
from jitfuse.base import distributions
from jitfuse.codegen.loops import Invoke, walk

LONG = np.iinfo(np.long)  # in which a `RandomState` draws integers
EITHER = [
    "random()", "random(3)", "standard_normal()", "standard_normal((2, 3))", "normal()", "normal(x[i], 2)",
    "normal(scale=x[i], size=3)", "uniform()", "uniform(-1, x[i])", "exponential(x[i])", "poisson(30 * x[i])",
]  # fmt: skip
OWN = {
    np.random.Generator: [
        "gamma(x[i], 2)", "beta(x[i], 0.5)", "integers(7)", "integers(-5, k[i], 3)", "integers(k[i] << 40)",
        "integers(3, 4)", "integers(2**32)",
    ],
    np.random.RandomState: [
        "rand()", "randn(3)", "random_sample()", "randint(7)", "randint(-5, k[i], 3)", "randint(3, 4)",
        f"randint(k[i] << {LONG.bits - 24})", f"randint({min(2**32, LONG.max + 1)})",
    ],
}  # fmt: skip
BAD = [
    ("normal(0, x[i])", -0.0), ("exponential(x[i])", -1), ("uniform(0, x[i])", np.inf), ("poisson(x[i])", np.nan),
    ("poisson(x[i])", 1e19),
]  # fmt: skip
OWN_BAD = {
    np.random.Generator: [
        ("uniform(0, x[i])", -1), ("gamma(1, x[i])", -1), ("beta(x[i], 1)", 0), ("integers(k[i])", 0),
        ("integers(1, k[i])", 1),
    ],
    np.random.RandomState: [
        ("randint(k[i])", 0), ("randint(1, k[i])", 1), ("poisson(x[i])", float(LONG.max)),
        *[("randint(k[i])", LONG.max + 2), ("randint(k[i], 200)", LONG.min - 1)] * (LONG.bits < 64),
    ],
}  # fmt: skip


def drawing(call):
    source = f"def f(rng, x, k, out):\n for i in range(len(x)):\n  out[i] = rng.{call} + out[i - 1] / 2"
    exec(source, names := {"np": np})
    return names["f"]


def arguments(kind):
    return kind(np.random.PCG64(5)), np.linspace(0.1, 3, 101), np.arange(2, 103), np.zeros((101, 2, 3))


def next_draws(rng):
    return [rng.standard_normal(), rng.random()]


@pytest.mark.parametrize(("kind", "call"), [(kind, call) for kind, own in OWN.items() for call in EITHER + own])
def test_a_draw_in_a_loop_is_native_and_has_numpys_bits(kind, call):
    f, ours, theirs = drawing(call), arguments(kind), arguments(kind)
    (compiled := jitfuse.compile(f, strict=True))(*ours)
    f(*theirs)
    np.testing.assert_array_equal(ours[-1], theirs[-1])
    assert next_draws(ours[0]) == next_draws(theirs[0])
    (nest,) = (step for step in jitfuse.explain(compiled, *ours).plans[0].steps if step.body)
    assert sum(isinstance(statement, Invoke) for statement in walk(nest.details["kernel"].phases[0])) == 1


@pytest.mark.parametrize(
    ("kind", "call", "bad"), [(kind, *case) for kind, own in OWN_BAD.items() for case in BAD + own]
)
def test_a_bad_parameter_raises_numpys_error_after_the_earlier_draws(kind, call, bad):
    f, ours, theirs = drawing(call), arguments(kind), arguments(kind)
    (compiled := jitfuse.compile(f, strict=True))(*arguments(kind))
    for given in (ours, theirs):
        given[2 if "k[i]" in call else 1][70] = bad
    with pytest.raises((ValueError, OverflowError)) as wanted:
        f(*theirs)
    with pytest.raises(wanted.type) as got:
        compiled(*ours)
    assert str(got.value) == str(wanted.value) and next_draws(ours[0]) == next_draws(theirs[0])
    np.testing.assert_array_equal(ours[-1], theirs[-1])


def test_a_legacy_distribution_that_gives_other_bits_than_numpys_is_not_used(monkeypatch):
    other = _runtime.LEGACY_DISTRIBUTIONS["legacy_exponential"]
    monkeypatch.setitem(_runtime.LEGACY_DISTRIBUTIONS, "legacy_normal", other)
    monkeypatch.setattr(distributions, "function_address", distributions.function_address.__wrapped__)
    f, ours, theirs = drawing("normal(x[i], 2)"), arguments(np.random.RandomState), arguments(np.random.RandomState)
    jitfuse.compile(f, strict=True)(*ours)
    f(*theirs)
    np.testing.assert_array_equal(ours[-1], theirs[-1])


FILLED = [
    "random(n)", "uniform(-1, x[i], n)", "standard_normal(n)", "normal(x[i], k[i], n)", "normal(size=n)",
    "standard_exponential(n)", "exponential(x[i], n)",
]  # fmt: skip


@pytest.mark.parametrize("n", [21, 5_003], ids=["in a nest", "as a step"])
@pytest.mark.parametrize("call", FILLED)
def test_the_runtime_fills_an_array_with_numpys_draws_from_any_bit_generator(call, n):
    source = f"def f(rng, x, k, out):\n for i in range(len(x)):\n  out[i] = rng.{call} + out[i - 1] / 2"
    exec(source, names := {"n": n})
    compiled = jitfuse.compile(f := names["f"], strict=True)
    for bits in np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937:
        ours, theirs = ((np.random.Generator(bits(5)), *arguments(id)[1:3], np.zeros((101, n))) for _ in range(2))
        for given in ours, theirs:
            given[0].random(dtype=np.float32)  # which leaves half a word waiting
        compiled(*ours), f(*theirs)
        assert ours[-1].tobytes() == theirs[-1].tobytes()
        np.testing.assert_equal(ours[0].bit_generator.state, theirs[0].bit_generator.state)
    (loop,) = (step for step in jitfuse.explain(compiled, *ours).plans[0].steps if step.body)
    if n < 100:
        assert [s.fills is not None for s in walk(loop.details["kernel"].phases[0]) if isinstance(s, Invoke)] == [True]
    else:
        (draw,) = (step for step in loop.body.turn.steps if step.kind == "draw")
        assert not loop.body.is_light and draw.group.members[0].fill.func is _runtime.fill_with_draws


def test_a_fill_that_gives_other_bits_than_numpys_is_not_used(monkeypatch):
    monkeypatch.setitem(_runtime.FILLS, "fill_normal", _runtime.FILLS["fill_exponential"])
    monkeypatch.setattr(distributions, "function_address", distributions.function_address.__wrapped__)
    drawn = jitfuse.compile(lambda rng: rng.standard_normal(999) * 2, strict=True)(np.random.default_rng(0))
    np.testing.assert_array_equal(drawn, np.random.default_rng(0).standard_normal(999) * 2)


def compound_poisson(rng, n):
    total = 0.0
    for _ in range(n):
        rng.random()
        total += rng.normal(size=rng.poisson(2.0)).sum()
    return total


def test_a_draw_that_is_unused_or_has_a_drawn_size_is_native_too():
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    compiled = jitfuse.compile(compound_poisson, strict=True)
    assert compiled(ours, 500) == pytest.approx(compound_poisson(theirs, 500), rel=1e-12)
    assert next_draws(ours) == next_draws(theirs)
    (nest,) = (step for step in jitfuse.explain(compiled, ours, 500).plans[0].steps if step.body)
    assert sum(isinstance(statement, Invoke) for statement in walk(nest.details["kernel"].phases[0])) == 3


def test_another_thread_can_draw_while_a_long_loop_does():
    @jitfuse.compile(strict=True)
    def walk_on(rng, position, n):
        for _ in range(n):
            position[0] += rng.random()

    def draw_and_interrupt():
        while not position[0]:
            time.sleep(0.001)
        drawn.append(rng.random())
        _thread.interrupt_main()

    rng, position, drawn = np.random.default_rng(0), np.zeros(1), []
    walk_on(rng, np.zeros(1), 100), walk_on(rng, np.zeros(1), 101)
    (other := threading.Thread(target=draw_and_interrupt)).start()
    with pytest.raises(KeyboardInterrupt):
        walk_on(rng, position, 10**12)
    other.join()
    (other := threading.Thread(target=lambda: drawn.append(rng.random()))).start()
    other.join()
    assert len(drawn) == 2
