"""`jitfuse advise` on whole programs. A function that must be found is called until it has taken long enough."""

import json
import os

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import jitfuse
from jitfuse.cli import main
from jitfuse.reports.advise import files

PROGRAM = """\
import sys, time
import numpy as np
from model import relax

def report(x):
    time.sleep(0.05)
    with open("log.txt", "a") as log:
        log.write("once\\n")
    print(__name__, sys.argv)

x, end = np.ones(8), time.process_time() + 0.1
while time.process_time() < end:
    x = relax(x)
report(x)
unflushed = open("left-open.txt", "w")
unflushed.write("kept")
raise ValueError("the end")
"""
MODEL = """\
def relax(x):
    for _ in range(200):
        x = 0.5 * x + 1
    return x
"""


def test_a_program_runs_once_as_usual_and_its_functions_are_tried(python, tmp_path, capsys):
    (tmp_path / "job.py").write_text(PROGRAM)
    (tmp_path / "model.py").write_text(MODEL)
    done = python(
        "-m", "jitfuse", "advise", "--json", "a.json", "--diff", "a.patch", "job.py", "-m", "--json", status=1
    )
    assert done.stdout == "__main__ ['job.py', '-m', '--json']\n"
    assert done.stderr.count('  File "') == 1 and "ValueError: the end" in done.stderr
    assert (tmp_path / "log.txt").read_text() == "once\n" and (tmp_path / "left-open.txt").read_text() == "kept"
    advice = json.loads((tmp_path / "a.json").read_text())
    relax, report = sorted(advice["functions"], key=lambda function: function["name"])
    assert (relax["line"], relax["basis"], relax["results"]) == (1, "measured", "same") and relax["calls"] > 1
    assert (report["basis"], report["is_chosen"]) == ("estimated", False) and "it writes log.txt" in report["note"]
    assert not main(["show", str(tmp_path / "a.json")])
    assert capsys.readouterr().out.strip() in done.stderr


def test_a_module_runs_as_main_and_work_at_its_top_level_is_named(python, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__main__.py").write_text(
        "import os, sys, time, numpy as np\n"
        "x, end = np.ones(100), time.process_time() + 0.3\n"
        "while time.process_time() < end:\n"
        "    x = np.sin(x) + 1\n"
        "print(sys.argv[1:], __package__)\n"
        "sys.exit(7)\n"
    )
    done = python("-m", "jitfuse", "advise", "-m", "app", "--diff", "--", "a", status=7)
    assert done.stdout == "['--diff', '--', 'a'] app\n" and "Put lines 3 to 4 in a function" in done.stderr


def test_deep_recursion_threads_and_handlers_behave_as_they_do_unobserved(python, tmp_path):
    (tmp_path / "job.py").write_text(
        "import atexit, pickle, sys, threading\n"
        "sys.setrecursionlimit(200_000)\n"
        "def depth(n): return n and 1 + depth(n - 1)\n"
        "class Noisy:\n"
        "    def __getstate__(self): print('pickled')\n"
        "    def __del__(self): print('freed')\n"
        "def use(noisy, *rest, key=0, **more): return sum(x for x in rest)\n"
        "atexit.register(lambda: print(pickle.loads(pickle.dumps(depth)) is depth))\n"
        "print(depth(100_000), use(Noisy(), 1, 2, other=3), len(threading.enumerate()), sys.getprofile())\n"
        "threading.Thread(target=lambda: print(depth(3))).start()\n"
    )
    assert python("-m", "jitfuse", "advise", "--seconds", "0", "job.py").stdout == python("job.py").stdout


def not_found():
    """The system's words for a file that does not exist."""
    with pytest.raises(FileNotFoundError) as raised:
        os.stat(f"{__file__}.absent")
    return raised.value.strerror


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["absent.py"], f"absent.py: {not_found()}"),
        (["--", "absent.py"], f"absent.py: {not_found()}"),
        (["job.ipynb"], "%%jitfuse"),
        ([], "needs a script"),
        (["--diff", "job.py", "data.csv"], "would overwrite job.py"),
        (["--json", "absent/out.json", "job.py"], "out.json: No such file"),
    ],
)
def test_a_bad_command_gets_one_line_and_runs_nothing(args, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("job.py", "job.ipynb"):
        (tmp_path / name).write_text(text := "open('ran', 'w')")
    assert main(["advise", *args]) == 1
    errors = capsys.readouterr().err
    assert words in errors and errors.count("\n") == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == [text, text]


@pytest.mark.parametrize(
    "content", ['{"format": "jitfuse advice", "version": 1}', '{"format": "jitfuse advice", "vers']
)
def test_damaged_advice_gets_one_line(content, tmp_path, capsys):
    (tmp_path / "a.json").write_text(content)
    assert main(["show", str(tmp_path / "a.json")]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_the_magic_runs_a_cell_and_tries_a_function_of_an_earlier_one():
    shell = InteractiveShell.instance()
    try:
        shell.run_cell("%load_ext jitfuse\nimport time, numpy as np\n" + MODEL)
        with capture_output() as shown:
            shell.run_cell(
                "%%jitfuse\nx, end = np.zeros(8), time.process_time() + 0.1\n"
                "while time.process_time() < end:\n    x = relax(x)"
            )
        assert shell.user_ns["x"][0] == 2
        with capture_output() as failed:
            assert isinstance(shell.run_cell("%%jitfuse\n1 / 0").error_in_exec, ZeroDivisionError)
        assert failed.stdout.count("division by zero") == 1
    finally:
        InteractiveShell.clear_instance()
    (row,) = (line for line in shown.outputs[0].data["text/plain"].splitlines() if "relax  " in line)
    assert "line 3 of its cell" in row and row.endswith("same") and "<table>" in shown.outputs[0].data["text/html"]


def test_the_version_is_that_of_the_distribution(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"jitfuse {jitfuse.__version__}\n" and jitfuse.__version__[0].isdigit()


def test_a_generator_and_a_lambda_are_named_and_threads_set_before_numpy_are_followed(python, tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, time\n"
        "os.environ['OPENBLAS_NUM_THREADS'] = '1'\n"
        "import numpy as np, threadpoolctl\n"
        "print({i['num_threads'] for i in threadpoolctl.threadpool_info() if i['internal_api'] == 'openblas'} - {1})\n"
        "def states(x, end):\n"
        "    while time.process_time() < end:\n"
        "        yield np.sin(x)\n"
        "any(map(np.ndarray.__contains__, states(np.ones(9999), time.process_time() + 0.3), iter(int, 1)))\n"
        "exec(compile('def generated(): time.sleep(0.1)\\ngenerated()', 'no file', 'exec'))\n"
        "end = time.process_time() + 0.3\n"
        "np.apply_along_axis(lambda x: any(time.process_time() > end for _ in iter(int, 1)), 0, np.ones(1))\n"
    )
    done = python("-m", "jitfuse", "advise", "job.py")
    assert done.stdout == "set()\n" and "job.py:5  def states" in done.stderr and "A lambda takes" in done.stderr
    assert "generated" not in done.stderr


def test_a_package_that_was_installed_in_any_folder_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "tool-1.dist-info").mkdir()
    (tmp_path / "tool-1.dist-info/RECORD").write_text("tool/a.py,,\nsingle.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    packages = [files.package_of_file(str(tmp_path / name)) for name in ("tool/b/c.py", "single.py", "job.py")]
    assert packages == ["tool", "single", None]
