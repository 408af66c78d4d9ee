"""What is counted is checked. What is timed only has to be there: bench/step_times.py checks it."""

import dataclasses
import json
import os
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from compare import assert_same
from parity import data

import jitfuse
from jitfuse import Profile
from jitfuse.profiling import Sweep
from jitfuse.reports.profile import ceilings, difference


@pytest.fixture(autouse=True)
def small_ceilings(monkeypatch):
    monkeypatch.setattr(ceilings, "_LARGEST", 16)


def quick(function, *args, **kwargs):
    result = Profile.measure(function, args, kwargs, seconds=0)
    assert result.mode != "numpy", result.reasons
    return result


def layer(x, w):
    h = np.tanh(x @ w)
    return h - h.mean(axis=0)


@pytest.fixture(scope="module")
def measured():
    return quick(layer, data(64, 32), data(32, 48))


def test_profile_passes_every_keyword_to_the_function():
    result = jitfuse.profile(lambda function, seconds: function * seconds, function=data(9), seconds=2.0)
    assert (result.mode, result.arguments) == ("plan", "function=float64[9], seconds=float")


def test_the_steps_are_those_of_explain(measured):
    steps = jitfuse.explain(layer, data(64, 32), data(32, 48)).to_dict()["steps"]
    assert [(s.kind, s.ops, s.source) for s in measured.steps] == [(s["kind"], s["ops"], s["source"]) for s in steps]
    assert all(s.seconds and s.best_bytes_a_second and s.best_flops_a_second for s in measured.steps)
    assert measured.share(measured.other_seconds + sum(s.seconds for s in measured.steps)) == pytest.approx(1)
    assert list(measured.compile_stages) == ["tracing", "passes", "partition", "lowering", "LLVM"]


@pytest.mark.parametrize(
    ("function", "args", "nbytes", "flops"),
    [
        (lambda x, y: x * y + x, [data(1000), data(1000, dtype="f")], 20_000, 2000),
        (lambda x: x[:100] * 3, [data(1000)], 1600, 100),
        (lambda x: x[1:] - x[:-1], [data(1000)], 8 * 1999, 999),
        (lambda x, b: (x + b).sum(axis=1), [data(30, 40), data(40)], 8 * (1200 + 40 + 30), 2400),
        (lambda x: x[:10].fill(1), [data(1000)], 80, 0),
        (np.matmul, [data(64, 32), data(32, 48)], 8 * (64 * 32 + 32 * 48 + 64 * 48), 2 * 64 * 32 * 48),
    ],
)
def test_bytes_and_operations_are_counted(function, args, nbytes, flops):
    (step,) = quick(lambda *args: function(*args), *args).steps
    assert (step.bytes, step.flops) == (nbytes, flops)


def test_a_float32_products_operations_are_counted():
    steps = quick(lambda x, w: x @ w, data(128, 64, dtype="f"), data(64, 96, dtype="f")).steps
    assert sum(step.flops for step in steps) == 2 * 128 * 64 * 96


def test_the_totals_follow_from_the_rounds(measured):
    fixed = dataclasses.replace(measured, rounds=[1, 2, 4], numpy_rounds=[8, 6, 8], compile_stages={"a": 6, "b": 7})
    assert (fixed.speedup, fixed.speedup_range, fixed.break_even_calls) == (4, (2, 8), 3)
    assert "4.00x (2.00 to 8.00)" in str(fixed) and "after 3 calls" in str(fixed)
    assert "never" in str(dataclasses.replace(fixed, rounds=[9, 9, 9]))


def test_peak_memory_shows_the_temporaries_that_fusion_saves():
    x = data(100_000)
    result = quick(lambda x: (x + 1) * (x + 2) + (x + 3) * (x + 4), x)
    assert x.nbytes <= result.peak_bytes < 1.1 * x.nbytes and result.numpy_peak_bytes >= 3 * x.nbytes
    assert not tracemalloc.is_tracing()


def test_the_difference_is_that_of_a_real_call():
    x = np.random.default_rng(0).random(999, np.float32)
    want, got = np.sin(x), jitfuse.compile(lambda x: np.sin(x))(x)
    result = quick(lambda x: {"y": [np.sin(x)]}, x)
    assert (result.difference, result.mismatches) == (np.abs(want.astype(float) - got).max(), 0)


def test_values_that_are_not_finite_are_counted_apart():
    want, got = np.array([np.nan, np.inf, 8, 1, np.nan]), np.array([np.nan, np.inf, 8.5, np.inf, 0])
    assert difference.difference([want, np.ones(2)], [got, np.ones(3)]) == (0.5, 8, 3)


def test_both_sides_draw_the_same_numbers():
    result = quick(lambda x, rng: x + rng.random(9) + np.random.rand(9), data(9), np.random.default_rng(0))
    assert result.difference == 0


def test_arguments_and_the_functions_cache_are_left_alone():
    seen = set()

    @jitfuse.compile
    def step(x, log):
        seen.add(float(x[0]))
        x *= 2
        log.append(1)

    x, log = data(5), []
    Profile.measure(step, (x, log), seconds=0.02)
    assert_same([data(5), []], [x, log])
    assert seen == {x[0]}  # every call began with the same values
    assert step.cache_info()[:2] == (0, 0)


def test_compiling_is_measured_even_when_the_kernels_are_cached():
    f = jitfuse.compile(lambda x: x * 1.875)
    f(data(7))
    before = jitfuse.stats()["kernels_compiled"]
    quick(f, data(7))
    assert jitfuse.stats()["kernels_compiled"] > before


def test_a_segment_that_runs_several_times_a_call_counts_each():
    @jitfuse.compile(disable={"step_aside"})
    def repeat(x):
        return [str(np.exp(x).sum()) for _ in range(3)]

    result = quick(repeat, data(1000))
    assert result.mode == "segments" and result.reasons
    assert sum(step.flops for step in result.steps) == 3 * 2000


def test_a_method_is_profiled_on_a_copy_of_its_object():
    class Model:
        def __init__(self):
            self.w = data(100)

        @jitfuse.compile
        def train(self, x):
            self.w[:] -= x * self.w

    model = Model()
    result = quick(model.train, data(100))
    assert result.arguments == "Model, float64[100]" and result.steps and not result.difference
    assert_same(data(100), model.w)


def test_a_call_that_numpy_runs_has_its_reason_and_no_steps(tmp_path):
    with np.errstate(all="raise"):
        result = Profile.measure(lambda x: x + 1, [data(3)], seconds=0)
    assert (result.mode, result.steps, result.break_even_calls) == ("numpy", [], None) and "errstate" in str(result)
    result.plot(tmp_path / "steps.png")


def test_the_functions_own_exception_passes_through():
    with pytest.raises(ValueError, match="broadcast"):
        quick(lambda x: x + x[:2], data(3))


def test_a_saved_profile_loads_as_it_was(measured, tmp_path):
    measured.save(path := tmp_path / "profile.json")
    assert json.loads(path.read_text())["version"] == 1
    assert Profile.load(path) == measured and str(Profile.load(path)) == str(measured)


@pytest.mark.parametrize(
    "damage",
    [{"version": 2}, {"format": []}, {"rounds": []}, {"rounds": [0] * 5}, {"steps": [{}]}, {"name": 3}, {"mode": "x"},
     {"difference": float("nan")}, {"compile_stages": {"a": "b"}}],
    ids=str,
)  # fmt: skip
def test_a_damaged_profile_is_refused(measured, tmp_path, damage):
    (path := tmp_path / "profile.json").write_text(json.dumps(measured.to_dict() | damage))
    with pytest.raises(ValueError, match=r"profile\.json cannot be read as a jitfuse profile"):
        Profile.load(path)


def test_the_traces_spans_nest(measured, tmp_path):
    measured.save_trace(path := tmp_path / "trace.json")
    events = json.loads(path.read_text())["traceEvents"]
    call, *steps = [event for event in events if event["ph"] == "X" and event["tid"] == 1]
    assert len(steps) == len(measured.steps) + 1 and steps[0]["name"].startswith("gemm: matmul")
    starts = [*(step["ts"] for step in steps[1:]), call["dur"]]
    assert all(step["ts"] + step["dur"] < start for step, start in zip(steps, starts))


def test_a_sweep_shows_progress_prints_plots_and_loads(tmp_path, capsys):
    sweep = Profile.sweep(lambda x: x + 1, data, np.array([10, 1000]), seconds=0, progress=True)
    assert "profiling  50%  compiling" in capsys.readouterr().err
    assert [profile.steps[0].flops for profile in sweep.profiles] == [10, 1000] and "1,000  plan" in str(sweep)
    assert list(sweep.plot().axes[1].lines[0].get_ydata()) == [profile.speedup for profile in sweep.profiles]
    sweep.save(tmp_path / "sweep.json")
    assert Sweep.load(tmp_path / "sweep.json") == sweep


def test_names_stay_text(hostile, tmp_path, capsys):
    result = quick(hostile, data(3))
    assert capsys.readouterr() == ("", "")
    result.plot(tmp_path / "steps.svg")
    for root in (ElementTree.fromstring(result._repr_html_()), ElementTree.parse(tmp_path / "steps.svg").getroot()):
        text = "".join(root.itertext())
        assert hostile.__qualname__ in text and os.path.basename(hostile.__code__.co_filename) in text
    result.save(tmp_path / "profile.json")
    assert Profile.load(tmp_path / "profile.json").name == hostile.__qualname__


def test_nothing_of_the_tools_is_imported_until_it_is_used(python):
    heavy = "jitfuse.profiling", "jitfuse.reports.explain", "matplotlib", "platformdirs", "tracemalloc"
    assert python("-c", f"import sys, jitfuse; print([m for m in {heavy} if m in sys.modules])").stdout == "[]\n"
