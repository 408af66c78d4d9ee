"""Python loops become repeats, whatever their length, and behave as written."""

import math
import signal

import numpy as np
import pytest
from compare import assert_same
from parity import attempt, data, mode, one_plan, runs_as, steps
from systems import alarm

import jitfuse
from jitfuse.frontend.tape.recorder import Recorder
from jitfuse.ir.node import Empty


def logistic(x, turns):
    for _ in range(turns):
        x = 2.9 * x * (1 - x)
    return x


def test_a_long_loop_is_one_generated_function_of_one_turn():
    (*_, step) = steps(logistic, data(8) / 8, 1_000_000)
    assert (step["kind"], step["ops"]) == ("repeat", ["multiply", "subtract", "multiply"])
    assert "one generated function" in step["notes"][0]
    assert_same(logistic(data(8) / 8, 20_000), jitfuse.compile(logistic, strict=True)(data(8) / 8, 20_000))


def test_a_stream_of_trip_counts_makes_few_plans():
    f = jitfuse.compile(logistic, strict=True)
    for turns in [*range(40), 1000, 77, 5000]:
        assert_same(logistic(data(4) / 8, turns), f(data(4) / 8, turns))
    assert f.cache_info().misses <= 5


def test_elementwise_turns_on_large_arrays_share_a_pass():
    assert [step["kind"] for step in steps(logistic, data(5000), 15)] == ["loop"]
    x = data(5000) / 8
    assert steps(logistic, x, 1003)[1]["ops"].count("subtract") == 20
    assert_same(logistic(x, 1003), jitfuse.compile(logistic, strict=True)(x, 1003))


def test_independent_turns_are_one_loop():
    def scaled(a, w):
        out = np.empty_like(a)
        for i in range(len(a)):
            for j in range(a.shape[1]):
                out[i, j] = a[i, j] * w[j] + i
        return out

    assert "repeat" not in [step["kind"] for step in steps(scaled, data(50, 40), data(40))]
    assert_same(scaled(data(50, 40), data(40)), jitfuse.compile(scaled, strict=True)(data(50, 40), data(40)))


@one_plan
def test_triangular_bounds_and_slices_that_follow_the_counter(jit):
    def eliminate(a):
        a = a.copy()
        for k in range(len(a)):
            for i in range(k + 1, len(a)):
                a[i, k:] -= np.sign(a[i, k]) * np.sign(a[k, k:])
        return a

    return [jit(eliminate)(data(n, n)) for n in (3, 30)]


@one_plan
def test_carried_scalars_and_branches_on_the_counter(jit):
    def drive(x, dt):
        t, k = 0.0, 0
        for i in reversed(range(0, 600, 2)):
            t, k = t + dt, k + 1
            x = x * 0.5 + math.sqrt(t) if i % 10 else x - t
            if k == 130:
                x = -x
        return x, t, k

    f = jit(drive)
    return [f(data(5), 0.25), f(data(5), 0.1)]


@one_plan
def test_an_index_that_runs_off_the_end_raises_at_its_turn(jit):
    def direct(x):
        for i in range(1000):
            x[i] = i

    def indirect(x, order):
        for i in range(1000):
            x[order[i]] += x[i // 2] + 1

    f, order, results = jit(indirect), np.arange(1000) % 700, [attempt(jit(direct), x := np.zeros(700)), x]
    for stray in (5, 700):
        order[700] = stray
        results += [attempt(f, x := np.zeros(700), order), x]
    return results


@one_plan
def test_the_last_of_two_turns_that_write_an_item_wins(jit):
    def fold(out, z):
        for _ in range(12):
            for i in range(10, -1, -1):
                out[(2 * i + 1) % 12] = np.where(z[i, (2 * i + 1) % 12] > 1, z[i, 0] - 1, 1.0)[()]

    jit(fold)(out := np.zeros(12), data(12, 12))
    return out


@one_plan
def test_a_repeat_reads_an_item_of_an_array_made_before_it(jit):
    def spread(out, a, order):
        for k, item in enumerate(a * 2):
            for i in range(k, 20):
                out[order[i]] = item + i

    jit(spread)(out := np.zeros(20), data(3), np.arange(20)[::-1].copy())
    return out


@one_plan
def test_nested_turns_write_to_overlapping_arguments(jit):
    def both(a, b):
        for i in range(6):
            for j in range(i + 1, 6):
                a[i] = a[-1 - j] + 1
                b[j:] = a[j] * 2

    jit(both)(a := data(6), a[::-1])
    return a


@pytest.mark.parametrize(("disable", "expected"), [((), "plan"), ({"translation"}, "numpy")])
def test_a_scalar_loop_that_branches_on_its_data_compiles_no_segments(disable, expected):
    def peaks(x):
        count = 0
        for i in range(1, len(x)):
            if x[i] > x[i - 1]:
                count += 1
        return count

    f, before = jitfuse.compile(peaks, disable=disable), jitfuse.stats()["kernels_compiled"]
    assert (f(data(20_000)), mode(f, data(20_000))) == (peaks(data(20_000)), expected)
    assert jitfuse.stats()["kernels_compiled"] <= before + 3 * (expected == "plan")


def test_a_scalar_loop_whose_tapes_never_repeat_is_not_traced_for_long(monkeypatch):
    def deposit(x, mesh):
        for i in range(len(x)):
            cell = int(x[i])
            for k in range(9):
                mesh[(cell + k) % 500] += x[i] * k

    recorded, record = [], Recorder.record
    monkeypatch.setattr(Recorder, "record", lambda self, step: recorded.append(step) or record(self, step))
    x, want, got = np.arange(400.0), np.zeros(500), np.zeros(500)
    deposit(x, want)
    jitfuse.compile(deposit, disable={"translation"})(x, got)
    assert (got == want).all() and 0 < len(recorded) < 1000


@pytest.mark.parametrize("items", [8, 100_000])
def test_a_signal_stops_a_loop_with_the_stores_before_it_made(items):
    def endless(notes, x, turns):
        notes["before"] = x + 1
        x = logistic(x, turns)
        notes["after"] = x

    f, x = jitfuse.compile(endless, strict=True), data(items) / 8
    for turns in (50, 60):
        f({}, x, turns)
    with pytest.raises(KeyboardInterrupt), alarm(lambda: signal.default_int_handler(signal.SIGINT, None)):
        f(notes := {}, x, 10**12)
    assert_same({"before": x + 1}, notes)


def test_explain_and_profile_look_inside_a_repeat():
    def power(a, v):
        for _ in range(50):
            v = a @ v
            v = v / np.abs(v).max()
        return v

    explanation = jitfuse.explain(power, data(300, 300), data(300))
    (step,) = (step for step in explanation.to_dict()["steps"] if step["kind"] == "repeat")
    assert {"matmul", "max", "divide"} <= set(step["ops"]) and step["steps"] and "repeat" in explanation.to_dot()
    assert "define" in jitfuse.explain(logistic, data(8), 500).llvm_ir(2)
    assert "repeat" in str(jitfuse.profile(power, data(300, 300), data(300)))


@one_plan
def test_min_and_max_of_scalars_keep_their_types(jit):
    def align(score):
        table, best, worst = np.zeros((len(score) + 1, len(score) + 1), score.dtype), 0, 2
        for i in range(1, len(table)):
            for j in range(1, len(table)):
                table[i, j] = max(
                    0, table[i - 1, j - 1] + score[i - 1, j - 1], table[i - 1, j] - 1, table[i, j - 1] - 1
                )
                best, worst = max(best, table[i, j]), min([worst, table[i, j]])
        return table, best, worst

    def clamp(x):
        level, out = 0.0, np.empty_like(x)
        for i in range(len(x)):
            level = min(max(level * 0.5 + x[i], -1.0) - 0.25, 1.0) * 2
            out[i] = x[i] * level
        return out, level

    f, g, scores = jit(align), jit(clamp), [(data(20, 20) * 4 - shift).astype(t) for t in "ldf" for shift in (9, 20)]
    return [[f(score) for score in scores], [g(data(50) - shift) for shift in (0, 2, 9, np.nan)]]


@runs_as("segments")
def test_other_uses_of_a_max_whose_type_depends_on_the_data(jit):
    def uses(x, narrow):
        results = []
        for i in range(2):
            top = max(x[i], 0.0)
            results += [narrow * top, type(max(x[i], 0)).__name__, attempt(lambda top=top: 1 / top), x[: max(i, 1)]]
        return results

    return [jit(uses)(np.array([first, 2.0]), data(3, dtype=np.float32)) for first in (-1.0, 1.0)]


@runs_as("plan", "segments")
def test_slice_bounds_from_an_array_that_keeps_changing(jit):
    f = jit(lambda x, ends: np.array([x[ends[i] : ends[i + 1]].sum() for i in range(2)]))
    return [f(data(50), np.array([0, k, 50])) for k in range(25)]


@pytest.mark.parametrize(("behind", "is_filled"), [(1, False), (2, False), (0, True), (-1, True)])
@pytest.mark.parametrize("step", [1, -1])
def test_rows_that_a_loop_writes_first_are_not_filled(step, behind, is_filled):
    first, end = (2, 2997) if step > 0 else (2996, 1)

    def running(x):
        out = np.full(x.shape, 3.0)
        out[1] = x[0]
        for i in range(first, end, step):
            out[i] = out[i - behind * step] * 0.5 - out[i - step] * 0.25 + x[i]
        return out

    x = data(3000, 4)
    (plan,) = jitfuse.explain(running, x).plans
    assert any(isinstance(node, Empty) for node in plan.graph) != is_filled
    assert_same(running(x), jitfuse.compile(running, strict=True)(x))


def test_unused_fills_has_a_switch_of_its_own():
    def running(x):
        out = np.zeros(x.shape)
        for i in range(1, 3000):
            out[i] = out[i - 1] * 0.5 + x[i]
        return out

    def is_filled(switch):
        (plan,) = jitfuse.explain(jitfuse.compile(running, disable={switch}), data(3000, 4)).plans
        return not any(isinstance(node, Empty) for node in plan.graph)

    assert is_filled("unused_fills") and not is_filled("simplify")


@runs_as("segments")
def test_min_of_a_narrow_float_and_the_counter(jit):
    def capped(x):
        for i in range(12):
            x[i] = min(x[i], i)
        print(x)

    jit(capped)(x := data(12, dtype=np.float32))
    return x


def recorded(x, turns):
    states, energies, marks, t = [x], [], [], 0.0
    for turn in range(turns):
        x = 2.9 * x * (1 - x)
        t += 0.25
        states.append(x)
        energies.append(float(x[0] * x[1]))
        if turn % 10 == 0:
            marks.append((turn, t, [x[2], x + 1]))
    x *= 2
    return np.array(states), energies, marks, states[-1] is x


def test_a_loop_that_appends_to_lists_is_rolled():
    x, compiled = data(8) / 8, jitfuse.compile(recorded, strict=True)
    for turns in (700, 700, 300, 5):
        assert_same(recorded(x, turns), compiled(x, turns))
    assert len(steps(recorded, x, 700)) < 60


@runs_as("plan")
def test_appended_arrays_that_later_turns_change(jit):
    def same_buffer(x):
        x, log = x.copy(), []
        for _ in range(300):
            x += 1
            log.append(x)
        return np.array(log)

    def changed_a_turn_later(x):
        x, log = x.copy(), []
        for _ in range(300):
            x += 1
            x = x * 0.5
            log.append(x)
        return np.array(log)

    def read_back(x):
        log = [x]
        for _ in range(300):
            log.append(log[-1] * 0.5 + len(log))
        return np.array(log)

    def through_an_alias(x):
        log = alias = [x]
        for _ in range(300):
            log.append(alias[-1] + 1)
        return np.array(log)

    def in_two_lists(x):
        before, after = [], []
        for _ in range(300):
            before.append(x)
            x = x + 1
            after.append(x)
        before[100] *= 0
        return np.array(after)

    return [jit(f)(data(4)) for f in (same_buffer, changed_a_turn_later, read_back, through_an_alias, in_two_lists)]
