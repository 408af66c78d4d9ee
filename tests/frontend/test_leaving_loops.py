"""A long loop meets a signal or another thread. The turns that it has finished are kept."""

import contextlib
import signal
import threading
import types

import numpy as np
import pytest
from modes import modes_of

import jitfuse

ENDLESS = 10**12


@contextlib.contextmanager
def alarm(handler):
    before = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def interrupt():
    raise KeyboardInterrupt


def warmed(function, arguments):
    """Return the compiled function after two short calls, from which it has a plan for any number of turns."""
    compiled = jitfuse.compile(function)
    for turns in (20, 21):
        compiled(*arguments(), turns)
    assert modes_of(compiled) == {"plan"}
    return compiled


def model():
    return types.SimpleNamespace(w=np.zeros(100), steps=0, stop=False)


FIT = """
def fit(model, turns):
    for _ in range(turns):
        model.w = model.w + 1
        model.steps += 1
"""


def fit(model, turns):
    for _ in range(turns):
        model.w = model.w + 1
        model.steps += 1


@pytest.mark.parametrize("has_source", [True, False])
def test_ctrl_c_keeps_the_stores(has_source):
    exec(FIT, namespace := {})
    compiled, trained = warmed(fit if has_source else namespace["fit"], lambda: [model()]), model()
    with pytest.raises(KeyboardInterrupt), alarm(interrupt):
        compiled(trained, ENDLESS)
    assert trained.steps > 0 and (trained.w == trained.steps).all()


def test_a_signals_handler_sees_the_stores_and_can_stop_the_loop():
    def train(model, turns):
        for _ in range(turns):
            if model.stop:
                break
            model.w = model.w + 1
            model.steps += 1
        return model.steps

    def stop():
        seen.append((trained.steps, trained.w[0]))
        trained.stop = True

    compiled, trained, seen = warmed(train, lambda: [model()]), model(), []
    with alarm(stop):
        steps = compiled(trained, ENDLESS)
    assert steps > 0 and seen == [(steps, steps)] and (trained.w == steps).all()


def test_stores_that_a_poll_has_made_are_not_added_twice():
    def count(model, x, turns):
        for _ in range(turns):
            if x[0] > 0:
                break
            model.steps += 1
            x[1] += 1

    def release():
        """Let the plan pass a poll, and then end it by the data."""
        polls.append(counted.steps)
        x[0] = len(polls) > 1
        signal.setitimer(signal.ITIMER_REAL, 0.05 * (len(polls) < 2))

    compiled, counted, x, polls = warmed(count, lambda: [model(), np.zeros(2)]), model(), np.zeros(2), []
    with alarm(release):
        compiled(counted, x, ENDLESS)
    assert 0 < polls[0] < polls[1] <= counted.steps == x[1]


def _inner(x, box, turns):
    try:
        for _ in range(turns):
            x = x + 1
    finally:
        box["inner"] = x


def _outer(box, turns):
    label = "before"
    try:
        label = "during"
        return np.sum(np.ones(2)) + (_inner(np.zeros(10), box, turns) or 0)
    except KeyboardInterrupt:
        return label, box["inner"][0]


def _after_an_effect(box, turns):
    print(end="")
    return _outer(box, turns)


@pytest.mark.parametrize("function", [_outer, _after_an_effect])
def test_the_handlers_of_every_frame_run(function):
    compiled = jitfuse.compile(function)
    compiled({}, 200), compiled({}, 201), compiled({}, 202)
    assert modes_of(compiled) <= {"plan", "translated"}
    with alarm(interrupt):
        label, reached = compiled({}, ENDLESS)
    assert label == "during" and reached > 0


def test_another_thread_draws_while_a_loop_does():
    def heads(rng, state, turns):
        count = 0
        for _ in range(turns):
            if state.stop:
                break
            count += rng.random() < 0.5
        return count

    def other():
        drawn.append(rng.random())
        state.stop = True

    compiled, rng, state, drawn = (
        warmed(heads, lambda: [np.random.default_rng(), model()]),
        np.random.default_rng(0),
        model(),
        [],
    )
    threading.Timer(0.05, other).start()
    assert compiled(rng, state, ENDLESS) > 0 and len(drawn) == 1
