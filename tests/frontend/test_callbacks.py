"""Callbacks: Python runs what cannot be traced, in order and with real values, and the plan goes on."""

import collections
import dataclasses
import gc
import io
import logging
import threading
import time
import traceback
import types
import warnings
import weakref

import numpy as np
import pytest
from compare import assert_same
from modes import modes_of, reasons_of, reports
from parity import attempt, data

import jitfuse
from jitfuse.frontend.flow import exits

X = data(4000)


def unknown(function):
    """Return a callable that tracing cannot look into, as it cannot into one that is written in C."""
    return staticmethod(function)


def step(u):
    return 0.75 * u + 0.25 * np.roll(u, 1) + 0.125


def callbacks_of(compiled):
    return [call.op for report in reports(compiled) for plan in report.plans for call in plan.data.callbacks]


@pytest.fixture
def left(monkeypatch):
    """The reasons of the exits that calls have taken."""
    taken, real = [], exits.Continuation.__call__
    monkeypatch.setattr(
        exits.Continuation, "__call__", lambda self, *a: (taken.append(self._reason), real(self, *a))[1]
    )
    return taken


def check(scenario, calls=4, modes=("plan",)):
    """Compare what `scenario()` makes: a function, its arguments, and something that shows its effects."""
    (function, args, seen), (ours, our_args, our_seen) = scenario(), scenario()
    compiled = jitfuse.compile(ours, disable={"step_aside"})
    for _ in range(calls):
        assert_same(attempt(function, *args), attempt(compiled, *our_args), ulps=64)
        assert_same((args[0], seen), (our_args[0], our_seen), ulps=64)
    assert modes is None or modes_of(compiled) == set(modes), [report.reasons for report in reports(compiled)]
    return compiled


def test_prints_come_in_order_from_a_loop_that_stays_native(capsys, left):
    def run(u):
        print("grid", u.shape)
        for turn in range(50):
            u = step(u)
            if turn % 20 == 0:
                print(f"{turn}: {u.mean():.6f}", "%d" % turn)  # noqa: UP031
        return u

    want, printed = run(X), capsys.readouterr().out
    compiled = jitfuse.compile(run)
    for _ in range(2):
        assert_same(want, compiled(X), ulps=64)
        assert capsys.readouterr().out == printed
    kinds = [each["kind"] for each in jitfuse.explain(run, X).to_dict()["steps"]]
    assert kinds.count("callback") == 1 and "repeat" in kinds and not left and compiled.cache_info().misses == 1
    assert capsys.readouterr().out == ""


def test_a_warning_and_a_log_record_name_the_users_lines(caplog):
    log = logging.getLogger("solver")

    def inner(u):
        warnings.warn("coarse", UserWarning, stacklevel=2)
        log.warning("largest %.3f", u.max())
        return step(u)

    def run(u):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return inner(u * 2)

    def observe(function):
        caplog.clear()
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always", UserWarning), warnings.simplefilter("always", DeprecationWarning)
            function(X)
        return [(w.filename, w.lineno) for w in shown], [(r.funcName, r.lineno, r.getMessage()) for r in caplog.records]

    compiled = jitfuse.compile(run, disable={"step_aside"})
    assert [observe(compiled), observe(compiled)] == 2 * [observe(run)] and len(callbacks_of(compiled)) == 3


def test_a_logger_that_is_switched_off_costs_no_step(caplog):
    log = logging.getLogger("quiet")

    def run(u):
        for turn in range(30):
            u = step(u)
            log.debug("turn %d", turn)
        return u

    compiled = jitfuse.compile(run, disable={"step_aside"})
    compiled(X)
    assert modes_of(compiled) == {"plan"} and not callbacks_of(compiled)
    with caplog.at_level(logging.DEBUG, "quiet"):
        compiled(X)
    assert [record.getMessage() for record in caplog.records] == [f"turn {turn}" for turn in range(30)]


def test_a_callback_may_change_the_plans_arrays_and_the_callers(left):
    def scenario():
        weights = np.ones(4000)

        @unknown
        def clamp(u):
            u[:10], weights[5] = 0, weights[5] + 1

        def run(x):
            u = x * weights
            view = u[:20]
            for _ in range(20):
                before = x * weights
                u += 0.01 * before
                clamp(u)
                clamp(x)
                u[20:40] = view + weights[:20]
            return u, before

        return run, (X.copy(),), weights

    check(scenario)
    assert not left


def test_an_array_that_is_first_read_after_a_callback_is_read_after_it(left):
    def scenario():
        table = np.zeros(4000)
        bump = unknown(lambda: table.__iadd__(1))

        def run(x):
            for _ in range(20):
                bump()
                x = x + np.sqrt(table)
            return x

        return run, (X,), table

    check(scenario)
    assert not left


@pytest.mark.parametrize("part", [lambda u: u, lambda u: u[::2], lambda u: [u], lambda u: (1, {"u": u})])
def test_an_array_that_a_callback_keeps_stays_the_same_array(part):
    def scenario():
        kept = []
        keep = unknown(kept.append)

        def run(x):
            u = x * 2
            for _ in range(12):
                keep(part(u))
                u += 1
            return u

        return run, (X,), kept

    check(scenario, modes=None)


def test_a_callback_may_keep_what_the_plan_has_done_with(left):
    def scenario():
        kept = []
        keep = unknown(kept.append)

        def run(u):
            for turn in range(12):
                u = step(u)
                keep({"turn": turn, "copy": u.copy()})
            return u

        return run, (X,), kept

    check(scenario)
    assert not left


RATE = 0.1


@pytest.mark.parametrize("what", ["attribute", "global", "item", "helper", "list", "shape", "stored", "errors"])
def test_a_callback_may_change_what_the_plan_has_read(what, monkeypatch):
    def scenario():
        model = types.SimpleNamespace(rate=0.5, options={"gain": 2.0}, helper=np.sin, log=[], last=0, w=np.ones(4000))
        changes = {
            "attribute": lambda: setattr(model, "rate", model.rate / 2),
            "global": lambda: monkeypatch.setitem(globals(), "RATE", model.rate * len(model.log)),
            "item": lambda: model.options.update(gain=model.options["gain"] + 1),
            "helper": lambda: setattr(model, "helper", np.cos if model.helper is np.sin else np.sin),
            "list": lambda: model.log.append(-1),
            "shape": lambda: setattr(model.w, "shape", (1, 4000) if model.w.ndim == 1 else (4000,)),
            "stored": lambda: setattr(model, "last", -5),
            "errors": lambda: np.seterr(all="raise"),
        }
        change = unknown(lambda turn: turn == 7 and changes[what]())

        def run(u):
            for turn in range(15):
                model.log.append(turn)
                model.last = turn
                change(turn)
                u = u * model.w + model.rate * model.helper(u) * model.options["gain"] + RATE * model.last
            return u / 0.0

        return run, (model.log, model.options)

    (plain, seen), (run, our_seen) = scenario(), scenario()
    compiled = jitfuse.compile(run, disable={"step_aside"})
    for _ in range(3):
        outcomes = []
        for function in (plain, compiled):
            monkeypatch.setitem(globals(), "RATE", 0.1)
            with np.errstate(all="ignore"):
                outcomes.append(attempt(function, X))
        assert_same(*outcomes, ulps=4096)
        assert seen == our_seen
    assert callbacks_of(compiled)


def test_a_callback_sees_the_stores_before_it_and_may_raise():
    def scenario():
        model = types.SimpleNamespace(u=X.copy(), turns=0, seen=[])

        @unknown
        def watch():
            model.seen.append((model.turns, model.u.sum()))
            if len(model.seen) % 17 == 0:
                raise StopIteration(model.turns)

        def run(x):
            try:
                for _ in range(12):
                    model.u = step(model.u)
                    model.turns += 1
                    watch()
            except StopIteration as stop:
                return stop.value
            finally:
                x[0] += 1

        return run, (X.copy(),), vars(model)

    assert callbacks_of(check(scenario))


def test_the_traceback_of_a_callback_is_the_plain_functions():
    def helper(u, fail):
        fail(u)

    def run(u, fail):
        helper(step(u), fail)

    def lines(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(X, unknown(lambda u: 1 / 0))
        return [(at.name, at.lineno) for at in traceback.extract_tb(caught.tb) if at.filename == __file__]

    compiled = jitfuse.compile(run, disable={"step_aside"})
    assert lines(compiled) == lines(compiled) == lines(run) and callbacks_of(compiled)


@pytest.mark.parametrize(
    "give",
    [
        lambda u: u[::-1] * 2,
        lambda u: float(u.max()),
        lambda u: u.min(),
        lambda u: np.asfortranarray(np.outer(u[:2], u))[1:].copy("F"),
        lambda u: int(abs(u[0]) * 100) % 7,
    ],
)
def test_the_result_of_an_unknown_call_is_a_value_of_the_plan(give, left):
    def scenario():
        call, pair = unknown(give), unknown(lambda u: (give(u), None, "name"))

        def run(u):
            for _ in range(12):
                value, nothing, name = pair(u)
                u = step(u) + 0.01 * np.sum(call(u) + value) / u.size if nothing is None and name == "name" else -u
            return u

        return run, (X,), None

    compiled = check(scenario)
    assert len(callbacks_of(compiled)) == 2 and compiled.cache_info().misses == 1 and not left


@pytest.mark.parametrize(
    "other", [lambda u: u[:1] + 1, lambda u: u.astype("f4"), lambda u: u, lambda u: X, lambda u: 2, lambda u: None]
)
def test_a_result_of_another_kind_is_pythons_to_go_on_with(other):
    def scenario():
        count = iter(range(1, 10**6))
        call = unknown(lambda u: other(u) if next(count) > 30 else u * 0.5)

        def run(x):
            u = x + 1
            for _ in range(12):
                v = call(u)
                u[0] = 3
                u = u + v
            return u

        return run, (X,), None

    check(scenario, calls=6, modes=None)


class Bar:
    """Behaves as a progress bar does, and cannot be traced."""

    def __new__(cls, items=None, log=None):
        return super().__new__(cls)

    def __init__(self, items=None, log=None):
        self.items, self.log = items, log

    def __del__(self):
        self.log.append("gone")

    def __iter__(self):
        for item in self.items:
            yield item
            self.log.append("tick")

    def update(self, text):
        self.log.append(text)

    def __enter__(self):
        return self

    def __exit__(self, kind, *rest):
        self.log.append(kind)
        return kind is IndexError


def over_a_bar(u, log):
    for i in Bar(range(30), log):
        u = step(u) + u[i]
    return u, i


def counting_a_bar(u, log):
    bar = Bar(u[:20], log)
    for i, value in enumerate(bar):
        u = step(u) + value * i
        bar.update(f"{i}")
        if i == 15:
            break
    del bar
    return u


def inside_a_bar(u, log):
    with Bar(log=log) as bar:
        for i in range(30):
            u = step(u)
            bar.update(i)
            if u[0] > 1e6 or i == 25:
                return u
    return None


@pytest.mark.parametrize("function", [over_a_bar, counting_a_bar, inside_a_bar])
def test_progress_bars(function, left):
    compiled = check(lambda: (function, (X, log := []), log))
    assert compiled.cache_info().misses == 1 and not left


def test_python_goes_on_with_a_loop_over_a_bar_and_inside_a_with(left):
    def run(u, log):
        with Bar(log=log):
            for i in Bar([*range(20), 2.0, 7, 5000], log):
                u = step(u) * i
                log.append(u[int(i)])
        return u

    plain, ours, compiled = [], [], jitfuse.compile(run, disable={"step_aside"})
    for _ in range(3):
        assert_same(run(X, plain), compiled(X, ours), ulps=64)
    assert_same(*([entry for entry in log if entry != "gone"] for log in (plain, ours)), ulps=64)

    def run_ints(u, log):
        with Bar(log=log):
            for i in Bar(range(0, 8000, 300), log):
                u = step(u) + u[i]
        return u

    check(lambda: (run_ints, (X, log := []), log), modes=None)
    assert left


def test_a_file_is_written_and_closed_in_time(tmp_path, left):
    def run(u, path):
        with open(path, "w") as file:
            for turn in range(20):
                u = step(u)
                file.write(f"{turn},{u[0]:.6f}\n")
        open(path, "a").write("end")  # noqa: SIM115
        print(path.read_text(), file=out)
        return u

    out, compiled = io.StringIO(), jitfuse.compile(run, disable={"step_aside"})
    run(X, tmp_path / "plain"), compiled(X, tmp_path / "ours")
    assert (tmp_path / "plain").read_text() == (tmp_path / "ours").read_text() and out.getvalue().count("end") == 2
    assert modes_of(compiled) == {"plan"} and not left


def test_a_lock_a_clock_and_quiet_errors(left):
    lock, seen = threading.Lock(), []
    look = unknown(lambda: seen.append((lock.locked(), np.geterr()["divide"])))

    def run(u):
        start = time.perf_counter()
        with lock, np.errstate(divide="ignore"):
            u = step(u)
            look()
        look()
        return u, time.perf_counter() - start

    compiled = jitfuse.compile(run, disable={"step_aside"})
    assert all(0 < compiled(X)[1] < 60 for _ in range(3)) and modes_of(compiled) == {"plan"} and not left
    assert seen == 3 * [(True, "ignore"), (False, "warn")]


def test_containers_and_objects_of_the_body_are_lent():
    @dataclasses.dataclass(slots=True)
    class State:
        u: np.ndarray
        notes: list

    def scenario(changes):
        seen = []

        @unknown
        def visit(state, scale):
            seen.append((state.u.sum(), len(state.notes), scale(2.0)))
            state.u[0] = 0
            if changes:
                state.notes.append(1.5)

        def run(x):
            state, gain = State(x * 2, [0.5]), x[3]
            for _ in range(3):
                visit(state, lambda value: value * gain)
                state.u = step(state.u) * state.notes[-1]
            return state.u, state.notes

        return run, (X,), seen

    check(lambda: scenario(False)), check(lambda: scenario(True), modes=None)


def test_a_callback_that_comes_too_often_is_left_to_python():
    def run(x, note):
        total = 0.0
        for value in x:
            total += value
            if total < np.inf:
                note(total)
        return total

    compiled, x = jitfuse.compile(run), data(20_000)
    for _ in range(3):
        assert (compiled(x, unknown((ours := []).append)), ours) == (run(x, (theirs := []).append), theirs)
    assert not callbacks_of(compiled) and "too often" in str(reasons_of(compiled))


def test_strict_refuses_a_callback(capsys):
    with pytest.raises(jitfuse.Unsupported, match="print"):
        jitfuse.compile(lambda x: print("once") or x + 1, strict=True)(X)
    assert capsys.readouterr().out == "once\n"


def test_a_call_lets_go_of_its_arguments():
    def run(u):
        print(end="")
        return step(u)

    compiled, x = jitfuse.compile(run, disable={"step_aside"}), X.copy()
    array = weakref.ref(x)
    gc.disable()
    try:
        compiled(x), compiled(x)
        del x
        assert array() is None and callbacks_of(compiled)
    finally:
        gc.enable()


def over_reversed(items, x, change):
    total = 0.0
    for k in reversed(items):
        total += x[k]
        if x[k] > 2:
            change(items)
    return total


def over_all(items, x, change):
    total = 0.0
    for at, k in enumerate(items):
        total += at * x[k]
        if x[k] > 2:
            change(items)
    return total


def over_its_own_dict(items, x, change):
    own = {}
    for k in items:
        own[k] = x[k]
    return sum(value if value < 2 else change(own) or 0.0 for value in own.values())


def through_a_generator(items, x, change):
    def keys():
        yield from items

    total = 0.0
    for k in keys():
        total += x[k]
        if x[k] > 2:
            change(items)
    return total


@pytest.mark.parametrize(
    ("function", "make", "change"),
    [
        (over_reversed, list, list.pop),
        (over_reversed, list, lambda items: items.insert(0, 5)),
        (over_all, dict.fromkeys, dict.popitem),
        (over_all, lambda keys: dict(zip(keys, keys)), lambda items: items.update({-1: 0})),
        (over_all, collections.deque, collections.deque.rotate),
        (over_its_own_dict, list, lambda items: items.update({-1: 0.0})),
        (through_a_generator, lambda keys: dict(zip(keys, keys)), dict.popitem),
    ],
)
def test_an_iterator_notices_what_a_callback_does_to_its_container(function, make, change):
    x = np.linspace(0, 1, 1000)
    x[100] = 3
    compiled, unknown = jitfuse.compile(function, disable={"step_aside"}), staticmethod(change)
    for _ in range(3):
        assert_same(*(attempt(each, make(range(1000)), x, unknown) for each in (function, compiled)))
    assert modes_of(compiled)


def test_an_object_that_python_gave_is_finalised_in_its_turn(tmp_path):
    def rewritten(x):
        open(tmp_path / "note", "w").write("done")  # noqa: SIM115
        return np.exp(x) * len((tmp_path / "note").read_text())

    compiled = jitfuse.compile(rewritten, disable={"step_aside", "callbacks"})
    assert_same(rewritten(np.zeros(9)), compiled(np.zeros(9)))
    assert modes_of(compiled) == {"segments"}


def test_a_generator_that_formats_is_part_of_its_callback(capsys):
    def shown(x):
        for step in range(50):
            x = x * 0.5 + 1
            if step % 20 == 0:
                print(", ".join(f"{v:.3f}" for v in x[:3]))
        return x

    compiled = jitfuse.compile(shown, disable={"step_aside"})
    assert_same(*((each(np.arange(900.0)), capsys.readouterr().out) for each in (shown, compiled)))
    assert modes_of(compiled) == {"plan"}


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_a_loop_draws_beside_a_callback_that_draws_too(kind, left):
    def scenario():
        generator, seen = kind(7), []
        report = unknown(lambda turn: seen.append((turn, generator.normal())))

        def walk(path):
            for turn in range(1, len(path)):
                path[turn] = path[turn - 1] + generator.normal()
                if turn % 1000 == 0:
                    report(turn)

        return walk, (np.zeros(4000),), seen

    assert callbacks_of(check(scenario))
    assert not left


def test_a_callback_may_take_a_view_of_an_empty_array_that_a_loop_carries():
    seen = []

    def function(w, x):
        for i in range(40):
            w = w + x[i]
            seen.append(repr(w[:1]))
            print(w[:1], end="")
        return w

    assert jitfuse.compile(function, disable={"step_aside"})(np.ones(0), np.ones(40)).shape == (0,)
    assert len(seen) == 40
