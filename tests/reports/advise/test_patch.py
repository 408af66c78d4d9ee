import subprocess

import pytest

from jitfuse.reports.advise.patch import decorated, patch
from jitfuse.reports.advise.records import Candidate


def at(name, line, file=""):
    return Candidate(name, str(file), line, 1, 1, "measured", 2, 0, 0, "same", "", True)


# A line that starts with + is one that the patch adds.
FILES = {
    "after the imports": b'"""Text."""\nimport os\nos.environ["A"] = ""\nimport numpy\n+import jitfuse\n\n+@jitfuse.compile\ndef f(): ...\n',  # noqa: E501
    "no import": b'#!/usr/bin/python\n"""Text."""\n+import jitfuse\n+@jitfuse.compile\ndef f(): ...',
    "imported": b"import sys, jitfuse\n+@jitfuse.compile\ndef f(): ...\nimport os\n",
    "renamed": b"import jitfuse as jf\n+import jitfuse\n+@jitfuse.compile\ndef f(): ...\n",
    "semicolon": b"import os; x = [\n1]\n+import jitfuse\n+@jitfuse.compile\ndef f(): ...\n",
    "method": b"+import jitfuse\n@print\nclass A:\n\t@staticmethod\n+\t@jitfuse.compile\n\tdef f(\n\t): ...\n",
    "windows": b"\xef\xbb\xbfimport os\r\n+import jitfuse\r\n+@jitfuse.compile\r\ndef f(): '\xc3\xa9'\r\n",
    "latin": b"# coding: latin-1\n\x0c\n# \x85\xe9\n+import jitfuse\n+@jitfuse.compile\ndef f(): '\xe9'\n",
}


@pytest.mark.parametrize("marked", FILES.values(), ids=FILES)
@pytest.mark.needs("git")
def test_the_patch_adds_its_lines_and_keeps_every_other_byte(marked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = marked.splitlines(keepends=True)
    old = [line for line in lines if not line.startswith(b"+")]
    (file := tmp_path / "my job.py").write_bytes(b"".join(old))
    content, folder = patch([at("A.f", next(n for n, line in enumerate(old, 1) if b"def f" in line), file)])
    subprocess.run(["git", "-c", "core.autocrlf=false", "apply"], input=content, cwd=folder, check=True)
    assert file.read_bytes() == b"".join(line.removeprefix(b"+") for line in lines)


def test_files_outside_the_working_folder_are_patched_from_their_own(tmp_path, monkeypatch):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (file := tmp_path / "there/job.py").write_text("def f(): ...\n")
    content, folder = patch([at("f", 1, file)])
    assert content.startswith(b"--- a/job.py\n") and file.parent.samefile(folder)


def test_a_file_that_has_changed_is_not_patched():
    with pytest.raises(ValueError, match="has changed since it ran"):
        decorated(b"x = 1\ndef f(): ...\n", [at("f", 1)])
