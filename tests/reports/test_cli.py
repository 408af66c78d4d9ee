import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from parity import data

import jitfuse
from jitfuse.cli import main

PROGRAM = """
import sys, numpy as np, jitfuse, neighbour

@jitfuse.compile
def double(x):
    return x * 2

@jitfuse.compile
def talks(x):
    return str(x - 1)

@jitfuse.compile
def unused(x): ...

for n in (3, 3, 3, 4, 4):
    double(np.ones(n))
talks(np.ones(3))
print(__name__, sys.argv[1:])
sys.exit(7)
"""


def test_profile_runs_a_program_and_reports_each_function(python, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(PROGRAM)
    (tmp_path / "app/neighbour.py").touch()
    done = python("-m", "jitfuse", "profile", "--json", "out.json", "app/main.py", "--json", "-h", status=7)
    assert done.stdout == "__main__ ['--json', '-h']\n"
    assert "recompiled: x is float64[4], and was float64[3]" in done.stderr
    assert "fell back: text needs the value" in done.stderr
    functions = json.loads((tmp_path / "out.json").read_text())["functions"]
    counts = {f["name"]: (f["modes"], f["calls"], f["hits"], f["recompiles"], f["seconds"] > 0) for f in functions}
    assert counts == {
        "double": (["plan"], 5, 3, 1, True),
        "talks": (["numpy"], 1, 0, 0, True),
        "unused": ([], 0, 0, 0, False),
    }


def test_a_program_that_raises_gets_its_own_traceback_and_a_report(python, tmp_path):
    (tmp_path / "main.py").write_text("open('absent')")
    errors = python("-m", "jitfuse", "profile", "main.py", status=1).stderr
    assert errors.count('  File "') == 1 and "FileNotFoundError" in errors and "no function" in errors


@pytest.mark.parametrize(
    ("command", "content"),
    [("profile", None), ("show", None), ("show", b'{"format": "jitfuse prof'), ("show", b"\xff\x00"), ("show", b"[]")],
)
def test_a_missing_or_damaged_file_gets_one_line(command, content, tmp_path, capsys):
    if content:
        (tmp_path / "given").write_bytes(content)
    assert main([command, str(tmp_path / "given")]) == 1
    out, errors = capsys.readouterr()
    assert not out and errors.startswith(f"jitfuse: {tmp_path / 'given'}") and errors.count("\n") == 1


def test_show_prints_draws_and_exports(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = jitfuse.Profile.measure(lambda x: x + 1, [data(3)], seconds=0)
    assert result.steps
    result.save("saved.json")
    assert not main(["show", "saved.json", "--plot", "steps.png", "--trace", "trace.json"])
    assert capsys.readouterr().out == f"{result}\n"
    assert Path("steps.png").read_bytes().startswith(b"\x89PNG") and "traceEvents" in Path("trace.json").read_text()


def test_info(capsys):
    assert not main(["info"])
    facts = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert (facts["threads"], facts["numpy"]) == (str(jitfuse.get_num_threads()), np.__version__)
    assert facts.keys() >= {"cpu", "jitfuse", "llvm", "onednn", "cache"}


def test_cache_shows_and_clears_only_kernels(kernel_folder, capsys):
    jitfuse.compile(lambda x: x * 1.4375)(data(3))
    (kernel_folder / "notes.txt").touch()
    for command in (["cache"], ["cache", "clear"], ["cache", "show"]):
        assert not main(command)
    out = capsys.readouterr().out
    assert out.index("kernels  1") < out.index("plans    1") < out.index("removed 2") < out.index("kernels  0")
    assert (kernel_folder / "notes.txt").exists()


def test_the_command_is_installed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["scripts"] == {"jitfuse": f"{main.__module__}:main"}
