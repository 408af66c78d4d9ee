"""The verdict of `explain`, and that on the calls that a function has served."""

import itertools
import json
import linecache
import typing
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.signal
import scipy.special
from compare import assert_same
from modes import assert_ran

import jitfuse
from jitfuse.base import remedies
from jitfuse.reports.verdict import Verdict, verdict_of

pytestmark = pytest.mark.usefixtures("steady_clock")

X = np.abs(np.sin(np.arange(20_000.0))) + 0.1
CALLS = []


def line_of(verdict):
    return linecache.getline(*verdict.obstacle.source).strip()


def test_a_call_that_is_all_compiled_has_no_obstacle():
    explanation = jitfuse.explain(lambda x: np.exp(x) * x, X)
    assert explanation.verdict == Verdict(1.0, None)
    assert str(explanation).startswith("test_a_call_that_is_all_compiled_has_no_obstacle.<locals>.<lambda>: 100% of")


def special(x, steps):
    y = scipy.special.gammaln(x)
    for _ in range(steps):
        y = np.tanh(y) + x
    return y


def test_text_html_and_dict_open_with_the_verdict():
    explanation = jitfuse.explain(special, X, 2)
    first, most, where, what_to_do = str(explanation).splitlines()[:4]
    assert first.endswith("of the call is compiled, by an estimate of NumPy's time")
    assert "gammaln is a NumPy step" in most and where.endswith("y = scipy.special.gammaln(x)")
    assert what_to_do.endswith(remedies.NO_REMEDY)
    report = json.loads(json.dumps(explanation.to_dict()))
    assert next(iter(report)) == "verdict" and report["verdict"]["obstacle"]["line"] == "y = scipy.special.gammaln(x)"
    page = ElementTree.fromstring(explanation._repr_html_().replace("<br>", "<br/>"))
    assert "".join(page[0].itertext()) == first and page[1].find("li/code").text.endswith("gammaln(x)")


def test_work_in_a_loop_counts_for_each_iteration():
    assert jitfuse.explain(special, X, 2).verdict.compiled_share < 0.5
    assert jitfuse.explain(special, X, 2000).verdict.obstacle is None


def logged(u, every):
    for step in range(2000):
        u = np.sin(u) + 0.1
        if step % every == 0:
            u = u + scipy.special.gammaln(u)
    return u


def test_a_step_under_a_test_of_the_counter_counts_as_often_as_it_runs():
    often, rarely = (jitfuse.explain(logged, X, every).verdict for every in (2, 1000))
    assert often.compiled_share < 0.5 and "gammaln" in line_of(often) and rarely.compiled_share > 0.97


def reporting(u):
    for step in range(50):
        u = np.sin(u) + 0.1
        CALLS.append(print(step) if step > 100 else None)
    np.testing.assert_array_less(0, u)
    return u


def test_a_callback_is_not_run_and_counts_with_its_time_once_it_has():
    f = jitfuse.compile(reporting)
    CALLS.clear()
    before = jitfuse.explain(f, X)
    assert before.mode == "plan" and not CALLS and "assert_array_less" in before.verdict.doubts[0]
    f(X)
    assert not any("assert_array_less" in doubt for doubt in jitfuse.explain(f, X).verdict.doubts)


def trimming(u, limit):
    if u.max() > limit:
        u = np.trim_zeros(u)
    return np.exp(u) * np.sin(u)


def test_an_exit_counts_only_if_the_call_takes_it():
    assert jitfuse.explain(trimming, X, 5.0).verdict == Verdict(1.0, None)
    taken = jitfuse.explain(trimming, X, 0.5)
    assert taken.mode != "plan" and line_of(taken.verdict) == "u = np.trim_zeros(u)"


def trimming_in_a_loop(u, limit):
    for step in range(100):
        u = np.sin(u) + 0.1
        if step % 2 == 0 if limit is None else u[0] > limit:
            u[0] = np.trim_zeros(u)[0]
    return u


def test_an_exit_in_a_loop_counts_for_the_iterations_that_take_it():
    verdict = jitfuse.explain(trimming_in_a_loop, X, None).verdict
    assert 0.2 < verdict.compiled_share < 0.6 and "trim_zeros" in line_of(verdict)


def test_an_exit_that_the_data_decide_is_a_doubt_until_calls_have_taken_it():
    f = jitfuse.compile(trimming_in_a_loop)
    assert "trim_zeros" in jitfuse.explain(f, X, 0.0).verdict.doubts[0]
    f(X, 0.0)
    for verdict in (jitfuse.explain(f, X, 0.0).verdict, verdict_of(f._cache)):
        assert verdict.compiled_share < 0.8 and "trim_zeros" in line_of(verdict)


def in_segments(x):
    y = np.trim_zeros(np.exp(x) * np.sin(x) + x * x)
    return np.exp(y).tobytes(), np.tanh(y * y + 1) * y


def test_segments_count_as_compiled_and_name_what_parts_them():
    explanation = jitfuse.explain(in_segments, np.tile(X, 50))
    assert explanation.mode == "segments" and 0.8 < explanation.verdict.compiled_share < 1
    assert explanation.verdict.obstacle.source.file == __file__


def with_an_inner_def(u, names):
    def rate(u):
        return np.roll(u, 1) - u

    label = names.astype(object)[0]
    for _ in range(5000):
        u = u + 0.1 * rate(u)
        if u[0] > 5:
            break
    return u, label


def test_a_loop_that_is_compiled_by_itself_counts_and_its_inner_def_is_not_blamed():
    explanation = jitfuse.explain(with_an_inner_def, X, np.arange(2))
    assert explanation.mode == "numpy" and explanation.verdict.compiled_share > 0.6
    assert [loop["translated"] for loop in explanation.to_dict()["loops"]] == [True]
    assert "raises" not in str(explanation)


def test_code_that_runs_well_is_not_said_to_raise():
    def count(codes):
        counts = {}
        for code in codes:
            counts[f"k{code}"] = counts.get(f"k{code}", 0) + 1
        return counts["k2"]

    assert "raises" not in str(jitfuse.explain(count, np.arange(30) % 3))


@pytest.mark.parametrize(
    ("function", "shape", "what"),
    [
        (lambda x: np.sort(x * 2), [1 << 18], "a sort"),
        (lambda x: np.fft.rfft(x + 1), [1 << 18], "a Fourier transform"),
        (lambda x: x @ x + 1, [400, 400], "a matrix product"),
        (lambda x: np.linalg.inv(x + 1), [300, 300], "LAPACK's inv"),
        (lambda x: np.linalg.inv(x + 1), [5000, 3, 3], None),
        (lambda x: np.sort(x)[:10], [1 << 18], None),
    ],
)
def test_one_large_call_of_a_library_is_said_to_leave_nothing_to_gain(function, shape, what):
    verdict = jitfuse.explain(function, np.random.default_rng(0).random(shape)).verdict
    assert verdict.compiled_share == 1 and (verdict.obstacle is None) == (what is None)
    assert not what or (verdict.obstacle.what.startswith(what) and verdict.obstacle.advice == remedies.NOTHING_TO_GAIN)


def test_an_obstacle_in_a_package_is_put_down_to_the_users_line():
    explanation = jitfuse.explain(lambda x: np.diff(scipy.signal.find_peaks(x * 2)[0]).sum(), X)
    obstacle = explanation.verdict.obstacle
    assert obstacle.what == "a call of scipy.signal.find_peaks" and obstacle.source.file == __file__


def over_a_list(rows):
    return sum(np.sqrt(row * row + 1).sum() for row in rows)


def test_a_function_that_cannot_afford_its_plan_is_not_called_compiled(monkeypatch):
    monkeypatch.setattr("jitfuse.target.costs.ALLOWANCE_NS", 1e6)
    monkeypatch.setattr("jitfuse.target.costs.WRITTEN_OUT_ALLOWANCE_NS", 1e6)
    f, rows = jitfuse.compile(over_a_list), [X[k : k + 5] for k in range(12)]
    for _ in range(2):  # before it has been called, and after
        explanation = jitfuse.explain(f, rows)
        assert explanation.mode == "plan" and str(explanation).startswith("over_a_list: nothing is compiled")
        assert "With no limit on compiling" in str(explanation)
        f(rows)
    assert_ran(f, "numpy", because="would have to be unrolled")
    assert jitfuse.explain(jitfuse.compile(over_a_list, strict=True), rows).verdict == Verdict(1.0, None)


def test_the_verdict_on_a_function_weighs_its_kinds_of_call():
    f = jitfuse.compile(special)
    assert verdict_of(f._cache).obstacle.what == "it has not been called"
    f(X, 2)
    first = verdict_of(f._cache)
    f(X[:-1], 200)
    assert first.compiled_share < 0.5 < verdict_of(f._cache).compiled_share and "gammaln" in line_of(first)


def network(x, layers):
    for w in layers:
        x = np.tanh(x @ w)
        x = x - x.mean(axis=0)
    return np.linalg.pinv(x)


def test_a_long_report_shows_a_repeated_layer_once():
    explanation = jitfuse.explain(network, np.ones((64, 64)), [np.eye(64) * k for k in range(1, 9)])
    count, short, whole = len(explanation.to_dict()["steps"]), str(explanation), explanation.to_text(fold=False)
    assert count > 16 and short.count(". gemm") <= 2 and whole.count(". gemm") == 8 and " more times" in short
    assert f"{count}. numpy" in short and "fold=False" in short and "fold=False" not in whole
    page = ElementTree.fromstring(explanation._repr_html_().replace("<br>", "<br/>"))
    assert len(page.findall(".//td/span")) == count > len(page.findall("table/tr/td/span"))


def test_folding_keeps_the_steps_that_matter_and_counts_every_other():
    from jitfuse.reports.explain.folding import MOST_STEPS, Fold, folded

    steps = [{"kind": "loop", "ops": [f"op{k}"], "source": [f"f.py:{k}"]} for k in range(1, 41)]
    steps[29]["kind"] = "callback"
    items = folded(steps, "f.py:35")
    shown = [item for item in items if not isinstance(item, Fold)]
    assert len(shown) == MOST_STEPS and {30, 35} < set(shown)
    assert [n for item in items for n in (item.numbers if isinstance(item, Fold) else [item])] == list(range(1, 41))


def until_small(u):
    for step in itertools.count(3, 2):
        u = u * 0.9
        if u.max() < 0.01:
            return step, u


def numbered(u):
    total = 0.0
    for k, item in zip(itertools.count(1), u):
        total += k * item if item > 0.5 else 0
    return total


def weighted_by_place(a):
    out = np.zeros_like(a)
    for (i, j), item in np.ndenumerate(a):
        out[i, j] = item * i + j
        a[-1, -1] += 1
    return out, a


@pytest.mark.parametrize("function", [until_small, numbered, weighted_by_place])
def test_loops_over_count_and_ndenumerate_compile(function):
    x = X[:600].reshape(20, 30).T if function is weighted_by_place else X[:600]
    compiled = jitfuse.compile(function, strict=True)
    for _ in range(2):
        assert_same(function(x.copy("K")), compiled(x.copy("K")))


def test_a_file_that_is_read_in_a_loop_is_a_callback(tmp_path):
    def total(path):
        found = 0.0
        for _ in range(20):
            found = found + np.sqrt(np.load(path)) * 2 - 1
        return found

    np.save(path := str(tmp_path / "x.npy"), np.tile(X, 5))
    compiled = jitfuse.compile(total)
    for _ in range(2):
        assert_same(total(path), compiled(path))
    assert_ran(compiled, "plan")


def test_a_method_of_a_named_tuple_compiles_and_is_guarded():
    class Pair(typing.NamedTuple):
        a: np.ndarray
        b: np.ndarray

        def total(self):
            return self.a + self.b

    def total(self):
        return self.a - self.b

    compiled, pair = jitfuse.compile(lambda pair: pair.total() * 2, strict=True), Pair(X, X * 3)
    assert_same((X + X * 3) * 2, compiled(pair))
    Pair.total = total
    assert_same((X - X * 3) * 2, compiled(pair))


def test_any_of_a_constant_does_not_end_a_plan():
    def refracted(x, index=1.5):
        return x if np.isclose(index, 1).any() else x / index

    assert_same(X / 1.5, jitfuse.compile(refracted, strict=True)(X))


def test_a_package_that_takes_the_time_is_not_said_to_be_in_the_way():
    obstacle = jitfuse.explain(lambda x: scipy.signal.welch(x)[1], X).verdict.obstacle
    assert obstacle.what.startswith("a call of scipy.signal.welch") and obstacle.advice == remedies.NO_REMEDY


def test_a_count_that_outgrows_64_bits_is_left_to_python():
    def last(u):
        for number in itertools.count(2**63 - 3):
            if (u := u * 0.5).max() < 0.01:
                return number

    assert jitfuse.compile(last)(X) == last(X) > 2**63


def test_calls_that_keep_changing_are_said_to_run_in_numpy(monkeypatch):
    monkeypatch.setattr("jitfuse.target.costs.ALLOWANCE_NS", 1e6)
    f = jitfuse.compile(lambda x: np.kaiser(len(x), 3.0) * x)
    for size in range(10, 20):
        f(np.ones(size))
    verdict = jitfuse.explain(f, np.ones(77)).verdict
    assert verdict.compiled_share == 0 and "keep changing" in verdict.obstacle.what
    assert verdict.obstacle.advice == remedies.NO_REMEDY
