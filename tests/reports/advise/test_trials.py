"""Trials of single calls: what a snapshot keeps, what the sandbox keeps from the world, and how results compare."""

import sys
import textwrap
import types

import numpy as np
import pandas as pd
import pytest

from jitfuse.reports.advise import outcomes, snapshots, trials
from jitfuse.reports.advise.measurement import Request
from jitfuse.reports.advise.observation import Function, Observation, Sample, Snapshot
from jitfuse.reports.advise.restore import Call


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Tries the function `f` of a module's text on its `ARGS`, in the folder `world`."""
    (tmp_path / "world").mkdir()
    monkeypatch.chdir(tmp_path / "world")

    def trial(text, seconds=600, copying_seconds=600):
        (file := tmp_path / "users.py").write_text("import numpy as np\n" + textwrap.dedent(text))
        monkeypatch.setitem(sys.modules, "users", module := types.ModuleType("users"))
        module.__file__ = str(file)
        exec(compile(file.read_text(), str(file), "exec"), vars(module))
        call, path = Call(module.f, module.ARGS, {}), tmp_path / "call.pickle"
        snapshot = Snapshot(path, snapshots.save(call, path, str(file).__eq__, copying_seconds, 1 << 22))
        function = Function("f", str(file), 1, 1, [Sample(1, snapshot, has_ended=True)])
        seen = Observation(
            1, 0, [function], {}, {}, {}, [], 0, {}, sys.path, str(tmp_path / "world"), {}, ["-", "-v"], {}
        )
        return trials.run(Request(function, seen, False), tmp_path / "trial", seconds, lambda: None)

    return trial


def test_a_snapshot_keeps_classes_views_and_generators(trial):
    found = trial("""
        import abc, dataclasses, enum, functools, threading, typing
        import users

        class Kind(enum.Enum):
            A = 1

        class Pair(typing.NamedTuple):
            a: float
            b: float = 2.0
            def total(self): return self.a + self.b

        @functools.cache
        def rate(n): return 1 / n

        @dataclasses.dataclass
        class State(abc.ABC):
            y: np.ndarray
            x: np.ndarray
            others: tuple
            def __getstate__(self): raise AssertionError

        def f(state, pair, kind):
            state.x += rate(users.N) * pair.b * hasattr(Pair, "total") + np.random.rand() * mine.one
            assert state.y[0, 1] > 0
            return state.y[:, 1] * (kind is Kind.A)

        mine = threading.local()
        mine.one = 1
        N, y = 4, np.zeros((50, 2), order="F")
        ARGS = State(y, y[::-1, 1], (threading.Lock(), np.zeros(5, "M8[s]")[1:], (x for x in y))), Pair(1.0), Kind.A
    """)
    assert (found.failure, found.caveats, found.agreement, found.compiled_share) == ("", [], "same", 1), found.obstacle


def test_a_trial_changes_nothing_in_the_world(trial, tmp_path):
    found = trial("""
        import os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
        import matplotlib.pyplot as plt
        import scipy.io

        for name in ("kept.txt", "read.txt"):
            pathlib.Path(name).write_text("1")
        log = open("log.txt", "w")
        mapped = np.memmap("mapped", float, "w+", shape=4)
        base = sqlite3.connect("base.db")
        folder = tempfile.TemporaryDirectory(dir=".")

        def attempt(effect, *args):
            try:
                effect(*args)
            except Exception:
                pass

        def f(x, folder):
            import socket
            print("text", file=log, flush=True), print("text")
            mapped[0] += float(open("read.txt").read())
            mapped.flush() if hasattr(mapped, "flush") else None
            base.execute("create table t(a)"), base.commit(), socket.socket()
            figure, axes = plt.subplots()
            axes.plot(x), figure.savefig("figure.png"), display(f"{axes.get_xlim()[0]:.2f}")
            with open("kept.txt", "a") as kept:
                kept.write("2")
            np.save("x.npy", x), x.tofile("x.bin"), pathlib.Path("kept.txt").write_text("3")
            assert np.load("x.npy")[0] == 1
            os.makedirs("made/inner"), os.remove("kept.txt"), os.system("echo > shell.txt")
            shutil.copy("kept.txt", "copy")
            subprocess.run([sys.executable, "-c", "open('child.txt', 'w')"])
            attempt(os.open, "low.txt", os.O_CREAT | os.O_WRONLY), attempt(os.truncate, "kept.txt", 0)
            attempt(open, "kept.txt", "r+"), attempt(scipy.io.mmwrite, "matrix.mtx", np.eye(2)), attempt(folder.cleanup)
            return x + 1

        ARGS = np.ones(3), folder
    """)
    world, users = tmp_path / "world", sys.modules["users"]
    assert not found.failure and {"it prints", "it writes kept.txt", "it uses sqlite3"} <= set(found.caveats)
    files = {path.name: path.read_bytes() for path in world.iterdir() if not path.samefile(users.folder.name)}
    assert files == {"kept.txt": b"1", "read.txt": b"1", "log.txt": b"", "mapped": bytes(32), "base.db": b""}
    users.log.close(), users.base.close(), users.folder.cleanup()


def test_a_trial_has_the_command_line_and_the_files_that_were_open_for_reading(trial):
    found = trial("""
        import argparse

        def f(archive):
            parser = argparse.ArgumentParser()
            parser.add_argument("-v", action="store_true", required=True)
            return archive["x"] * parser.parse_args().v

        np.savez("data.npz", x=np.ones(3))
        ARGS = (np.load("data.npz"),)
    """)
    sys.modules["users"].ARGS[0].close()
    assert (found.failure, found.caveats, found.agreement) == ("", [], "same")


def test_a_function_that_needs_a_value_from_the_world_is_not_tried(trial):
    found = trial("import socket\ndef f(): return np.ones(3) * len(socket.gethostname())\nARGS = ()")
    assert (found.gain, found.failure) == (0, "it needs a value from socket")


def test_a_chaotic_result_is_told_from_a_wrong_one_on_repeats_of_a_large_array(trial):
    found = trial("""
        def f(large):
            x = np.linspace(0.1, 0.9, 64) * large[-1]
            for _ in range(200):
                x = 3.9 * x * (1 - x.mean() ** 0 * x) * np.exp(np.log(x)) / x
            return x

        ARGS = (np.ones(1 << 20),)
    """)
    assert found.agreement == "sensitive" and "too large to copy" in found.caveats[0]


def test_a_trial_is_stopped_at_its_limits(trial, monkeypatch):
    endless = "def f():\n    while True: pass\nARGS = ()"
    assert "stopped after" in trial(endless, seconds=0).failure
    monkeypatch.setattr(trials, "most_bytes", lambda: 1000)
    assert "of memory" in trial(endless).failure


@pytest.mark.parametrize("large", [np.arange(1 << 20), list(range(1 << 20))], ids=["indices", "list"])
def test_a_snapshot_ends_at_its_limit_of_space(large, tmp_path):
    with pytest.raises(snapshots.TooLarge):
        snapshots.save(Call(len, (large,), {}), tmp_path / "call", lambda file: False, 600, 1 << 20)
    assert (tmp_path / "call").stat().st_size <= 1 << 20


@pytest.mark.parametrize(
    ("want", "got", "differs", "is_large"),
    [
        ([np.array([np.nan, np.inf, 1]), "a"], [np.array([np.nan, np.inf, 1]), "a"], False, False),
        (np.ones(3), np.ones(3) + 1e-12, True, False),
        (np.ones(3), np.ones(3) + 1e-5, True, True),
        ((np.ones(3), 1e-16), (np.ones(3), 3e-16), True, False),
        (np.ones(3), np.array([1, 1, np.nan]), True, True),
        (np.ones(3), np.ones(3, np.float32), True, True),
        ({"n": 10**9}, {"n": 10**9 + 1}, True, True),
        ([1.0] * 20, [1.0] * 21, True, True),
        (types.SimpleNamespace(a=1), types.SimpleNamespace(a=1, b=2), True, True),
        (pd.DataFrame({"a": [1.0], "b": ["x"]}), pd.DataFrame({"a": [1.0], "b": ["y"]}), True, True),
        (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 3], mask=[0, 1]), False, False),
    ],
)
def test_outcomes_are_compared_to_rounding(want, got, differs, is_large):
    want, got = (outcomes.outcome_of({"result": value}) for value in (want, got))
    gaps = outcomes.gaps(want, got)
    assert (bool(gaps), bool(outcomes.beyond_rounding(want, gaps))) == (differs, is_large)
