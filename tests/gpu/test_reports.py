"""What `explain`, `profile` and `jitfuse info` say of a GPU."""

import json

import numpy as np
import pytest

import jitfuse
from jitfuse.cli import main
from jitfuse.target import gpu

X = np.linspace(0, 1, 3000)


def on_gpu(function):
    return jitfuse.compile(function, device="cuda")


def detour(x, y):
    return np.tanh(np.sort(np.exp(x) * y)[:1000].astype(np.float32))


def shrink(u):
    while u.max() > 0.01:
        u[...] = np.tanh(u) / 2


def transfers_of(report):
    steps = enumerate(report["steps"], 1)
    return [(number, *transfer.values()) for number, step in steps for transfer in step["transfers"]]


@pytest.fixture(scope="module")
def measured(some_gpu):
    return jitfuse.Profile.measure(on_gpu(detour), (X, X.copy()), seconds=0)


def test_explain_shows_each_transfer_at_the_step_that_needs_it():
    explained = jitfuse.explain(on_gpu(detour), X, X.copy())
    report = explained.to_dict()
    devices = [step["device"] for step in report["steps"]]
    last = len(devices)
    assert devices == ["GPU", *["CPU"] * (last - 2), "GPU"] and report["gpu"] == gpu.present().name
    first, down, up, result = transfers_of(report)
    assert first == (1, "before", True, 2, 2 * X.nbytes) and down[:4] == (2, "before", False, 1)
    assert up == (last, "before", True, 1, 8000) and result == (last, "after", False, 1, 4000)
    for page in (repr(explained), explained._repr_html_()):
        assert report["gpu"] in page and "on the CPU" in page
        assert "transfer before it: to the GPU, 48.0 kB in 2 copies" in page


def test_a_loops_transfers_are_counted_over_its_turns_and_the_argument_is_left_alone():
    u = np.sin(np.arange(100_000.0))
    before = u.copy()
    explained = jitfuse.explain(on_gpu(shrink), u)
    found = transfers_of(explained.to_dict())
    assert sum(each[4] for each in found) == sum(each[3] for each in explained.plans[0].on_gpu.last_transfers())
    assert 6 <= max(each[3] for each in found if each[1:3] == ("during", False)) <= 8
    assert found[-1][1:] == ("after", False, 1, u.nbytes) and np.array_equal(u, before)


def test_each_segment_has_its_own_transfers():
    def two_parts(x):
        y = np.exp(x) * x + 1
        return np.tanh(np.frombuffer(y.tobytes())) * 2 + 1

    compiled, x = jitfuse.compile(two_parts, device="cuda", disable={"step_aside", "callbacks"}), X.copy()
    report, profile = jitfuse.explain(compiled, x).to_dict(), jitfuse.Profile.measure(compiled, (x,), seconds=0)
    expected = [(step, when, when == "before", 1, X.nbytes) for step in (1, 2) for when in ("before", "after")]
    assert report["mode"] == "segments" and transfers_of(report) == expected
    assert [(t.step, t.when, t.to_gpu, t.copies, t.bytes) for t in profile.transfers] == expected


def test_arrays_on_the_gpu_are_not_transferred_and_are_left_alone(side):
    def step(state, x):
        state["w"] -= 0.1 * np.tanh(x)
        return state["w"] * x

    compiled, state, x = on_gpu(step), {"w": side.put(X)}, side.put(X)
    compiled({"w": side.put(X)}, x)
    report = jitfuse.explain(compiled, state, x).to_dict()
    assert {step["device"] for step in report["steps"]} == {"GPU"} and report["would_recompile"] is None
    assert not transfers_of(report) and not report["copies_for_python"]
    profile = jitfuse.Profile.measure(compiled, (state, x), seconds=0)
    assert profile.steps and not profile.transfers and profile.arguments == "dict, float64[3000]"
    assert profile.difference < 1e-15 and not profile.mismatches
    side.check(state["w"], X)


def test_copies_that_python_needs_are_reported(side):
    compiled, x = on_gpu(lambda x: np.frombuffer(x.tobytes()).copy()), side.put(X)
    for report in (jitfuse.explain(compiled, x), jitfuse.Profile.measure(compiled, (x,), seconds=0)):
        assert "2 copies to or from the GPU, of arrays that Python reads or makes" in repr(report)


def test_explain_gives_the_code_of_a_kernel():
    explained = jitfuse.explain(on_gpu(lambda x: x * 2), X)
    assert explained.loop_ir(1).startswith("gpu kernel(")
    assert "ptx_kernel" in explained.llvm_ir(1) and ".visible .entry" in explained.assembly(1)


def test_a_profile_times_the_transfers_that_explain_shows(measured):
    report = jitfuse.explain(on_gpu(detour), X, X.copy()).to_dict()
    assert [(t.step, t.when, t.to_gpu, t.copies, t.bytes) for t in measured.transfers] == transfers_of(report)
    assert all(transfer.seconds > 0 for transfer in measured.transfers)
    assert [step.device for step in measured.steps] == [step["device"] for step in report["steps"]]
    assert sum(measured.share(step.seconds) for _, step in measured.timeline()) <= 1.000001
    for page in (repr(measured), measured._repr_html_()):
        assert report["gpu"] in page and page.count("transfer: ") == 4


def test_only_steps_on_the_cpu_are_compared_with_its_ceilings(measured):
    assert {(step.device, step.best_bytes_a_second > 0) for step in measured.steps} == {("GPU", False), ("CPU", True)}


def test_transfers_are_saved_and_traced(measured, tmp_path):
    measured.save(path := tmp_path / "profile.json")
    assert jitfuse.Profile.load(path) == measured
    measured.save_trace(path)
    assert sum(event["name"].startswith("transfer") for event in json.loads(path.read_text())["traceEvents"]) == 4
    damaged = measured.to_dict()
    damaged["transfers"][0]["step"] = 99
    path.write_text(json.dumps(damaged))
    with pytest.raises(ValueError, match="belongs to no step"):
        jitfuse.Profile.load(path)


def test_reports_for_the_cpu_say_nothing_of_a_gpu(tmp_path):
    compiled = jitfuse.compile(lambda x: x * 2, device="cpu")
    profile = jitfuse.Profile.measure(compiled, (X,), seconds=0)
    for report in (jitfuse.explain(compiled, X).to_dict(), profile.to_dict()):
        assert not {"gpu", "transfers", "device"} & {*report, *report["steps"][0], *report.get("machine", ())}
    profile.save(path := tmp_path / "profile.json")
    assert jitfuse.Profile.load(path) == profile


def test_info_names_the_gpu_or_says_why_there_is_none(capsys, monkeypatch):
    main(["info"])
    assert f"gpu      {gpu.present().name}, compute capability" in capsys.readouterr().out
    monkeypatch.setattr(gpu, "OLDEST_CAPABILITY", 1000)
    main(["info"])
    assert 'gpu      none: device="cuda" needs a GPU of compute capability' in capsys.readouterr().out
