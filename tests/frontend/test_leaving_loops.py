"""A long loop meets a signal or another thread. The turns that it has finished are kept."""

import contextlib
import sys
import threading
import time
import types

import numpy as np
import pytest
from modes import modes_of, reasons_of
from systems import alarm, set_alarm

import jitfuse
from jitfuse.frontend.flow.lists import outside

ENDLESS = 10**12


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
        set_alarm(0.05 * (len(polls) < 2))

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


class Estimate:
    def __init__(self, w):
        self.w = w


def test_a_signal_that_waits_when_a_plan_ends_loses_no_store():
    def refine(model, history, x, turns):
        for _ in range(turns):
            if history[0] > 0:
                history[len(history) // 2] = history.pop()
            x[0] += 1
            history.append(x[0])
        model.w = Estimate(x + 1)

    compiled = warmed(refine, lambda: [model(), [np.float64(0)] * 20, np.zeros(3)])
    for _ in range(20):  # the alarm has to come between the plan's start and its first poll
        trained, history, x = model(), [np.float64(0)] * 20, np.zeros(3)
        with contextlib.suppress(KeyboardInterrupt), alarm(interrupt, after=0.001):
            compiled(trained, history, x, 900_000)
        assert len(history) == 20 + x[0]
        assert x[0] < 900_000 or (trained.w.w == x + 1).all()


def test_a_signal_just_after_a_list_has_been_stored_does_not_store_it_twice(monkeypatch):
    def refine(history, x, turns):
        for _ in range(turns):
            if history[0] > 0:
                history[len(history) // 2] = history.pop()
            x[0] += 1
            history.append(x[0])

    def interrupted_once(stored, length, *args):
        if length > 20:
            monkeypatch.undo()
            interrupt()
        note(stored, length, *args)

    compiled, note = warmed(refine, lambda: [[np.float64(0)] * 20, np.zeros(3)]), outside._Stored.note
    compiled([np.float64(0)] * 20, np.zeros(3), 500)
    monkeypatch.setattr(outside._Stored, "note", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        compiled(history := [np.float64(0)] * 20, x := np.zeros(3), 500)
    assert (len(history), x[0]) == (520, 500)


def test_a_second_ctrl_c_ends_a_turn_that_never_does():
    def settle(model, x, turns):
        out = np.empty_like(x)
        model.steps += 1
        for i in range(len(x)):
            value = x[i]
            while value != 0:
                value = value * 0.5
            out[i] = value
        return out + turns

    def again():
        set_alarm(0.3)
        raise KeyboardInterrupt

    compiled = warmed(settle, lambda: [model(), np.ones(5000)])
    with pytest.raises(KeyboardInterrupt), alarm(again):
        compiled(model(), np.full(5000, np.nan), 22)


def test_a_handlers_own_exception_is_not_taken_for_a_miss():
    def total(items, turns):
        found = 0.0
        for item in items:
            if item > turns:
                found += item
        return found

    def time_out():
        raise TimeoutError

    items = [1.5] * 200_000
    compiled = warmed(total, lambda: [items])
    with pytest.raises(TimeoutError), alarm(time_out, after=0.001):
        compiled(items, 22)
        time.sleep(1)


def test_another_threads_writes_to_other_items_of_a_list_are_kept():
    def fill(items, x, turns):
        for turn in range(turns):
            if x[0] > 0:
                break
            items[turn % 10] = turn * 0.5

    def other():
        items[15], x[0] = -1.0, 1

    compiled, items, x = warmed(fill, lambda: [[0.0] * 20, np.zeros(1)]), [0.0] * 20, np.zeros(1)
    threading.Timer(0.05, other).start()
    compiled(items, x, ENDLESS)
    assert items[15] == -1 and min(items[:10]) > 0


@pytest.mark.parametrize(
    "step",
    [
        lambda model: np.sort(model.w + 1),
        lambda model: model.w + model.rng.choice(np.ones(7), 100),
    ],
    ids=["sort", "choice"],
)
def test_ctrl_c_in_a_step_that_python_runs_keeps_the_stores_and_meets_the_handler(step):
    def train(model, turns):
        try:
            for _ in range(turns):
                model.w = step(model)
                model.steps += 1
        except KeyboardInterrupt:
            return "stopped"

    def new():
        return types.SimpleNamespace(**vars(model()), rng=np.random.default_rng(0))

    compiled, trained = jitfuse.compile(train, disable={"step_aside"}), new()
    compiled(new(), 20), compiled(new(), 21)
    assert modes_of(compiled) == {"plan"}
    with alarm(interrupt):
        assert compiled(trained, ENDLESS) == "stopped"
    assert trained.steps > 0 and trained.w[0] - trained.steps in (0, 1)


class Slotted:
    __slots__ = ("running", "w")


@pytest.mark.parametrize("make", [types.SimpleNamespace, Slotted])
@pytest.mark.parametrize("delay", [0.02, 0.3])
def test_a_flag_that_the_function_has_set_itself_is_heard(make, delay):
    def run(model, turns):
        model.running = True
        for _ in range(turns):
            if not model.running:
                break
            model.w = model.w + 1

    def new():
        made = make()
        made.running, made.w = False, np.zeros(4)
        return made

    def clear():
        while not worker.running:
            time.sleep(0.001)
        time.sleep(delay)
        worker.running = False

    compiled, worker = warmed(run, lambda: [new()]), new()
    threading.Thread(target=clear).start()
    with alarm(interrupt, after=30):
        compiled(worker, ENDLESS)
    assert not worker.running and worker.w[0] > 0


def test_a_flag_is_stored_before_the_first_turn():
    def run(model, turns):
        model.running = True
        while model.steps < turns:
            model.w = np.unwrap(model.w)
            model.steps += model.w[0] == 0

    def look(frame, event, argument):
        if frame.f_code.co_name == "unwrap":
            seen.append(vars(worker).get("running"))

    compiled, worker, seen = jitfuse.compile(run, disable={"step_aside"}), model(), []
    compiled(model(), 20), compiled(model(), 21)
    sys.setprofile(look)
    try:
        compiled(worker, 22)
    finally:
        sys.setprofile(None)
    assert modes_of(compiled) == {"plan"} and set(seen) == {True}


def test_a_first_call_that_only_waits_for_its_own_flag_soon_stores_it():
    def run(model):
        model.running = True
        while model.running:
            model.w = model.w + 1

    def clear():
        while not (vars(worker).get("running") and worker.w[0] > 0):  # or the loop might end before its first turn
            time.sleep(0.001)
        worker.running = False

    worker = model()
    threading.Thread(target=clear).start()
    compiled = jitfuse.compile(run)
    compiled(worker)
    assert "waits for a flag" in str(reasons_of(compiled)) and worker.w[0] > 0
