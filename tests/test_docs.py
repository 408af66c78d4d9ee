"""The manual's examples run, and its commands, links and names lead to things that exist."""

import importlib.util
import re
import shlex
import sys
import tomllib
import types
from pathlib import Path

import pytest
from gpu import simulator
from IPython.core.interactiveshell import InteractiveShell

import jitfuse
from jitfuse import cli, system
from jitfuse.base.options import SWITCHES

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)
FOLDERS = ("jitfuse", "codegen", "runtime", "tests", "tools", "bench", "examples", "docs")


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(page, language):
    return [block for block in BLOCK.finditer(PAGES[page]) if block[1] == language]


def prose(page):
    return BLOCK.sub("", PAGES[page])


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def test_no_block_escapes_these_tests():
    for page, text in PAGES.items():
        assert "```" not in prose(page), f"{page} has a block that is indented or not closed"
        assert {block[1] for block in BLOCK.finditer(text)} <= {"python", "ipython", "sh", "text", "diff", "json"}, page


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and (system.HAS_CUDA or page != "docs/gpu.md")]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    """The examples of a page run in order, as one module in which each keeps its line numbers."""
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # where pickle and dataclasses look for it
    monkeypatch.chdir(tmp_path)
    if page == "docs/gpu.md":
        simulator.install()
    source = ""
    for block in blocks(page, "python"):
        source += "\n" * (PAGES[page].count("\n", 0, block.start(2)) - source.count("\n")) + block[2]
    (script := tmp_path / "page.py").write_text(source, encoding="utf-8")
    exec(compile(source, str(script), "exec"), vars(module))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "ipython")])
def test_the_notebook_cells_run(page, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path))
    try:
        for block in blocks(page, "ipython"):
            shell.run_cell(block[2]).raise_error()
    finally:
        InteractiveShell.clear_instance()


def test_the_readme_shows_the_program_that_it_times():
    assert read("examples/kmeans.py").endswith('"""\n\n' + blocks("README.md", "python")[0][2])


def commands(program):
    """Yield each page with the arguments of each use of a program, in shell blocks and in the text."""
    for page in PAGES:
        lines = [line for block in blocks(page, "sh") for line in block[2].replace("\\\n", " ").splitlines()]
        for line in lines + code_spans(page):
            for command in re.split(r" (?:&&|\|) ", line):
                if use := re.match(rf"(?:\$ |\w+=\S+ )*(?:python3? -m )?{program} (.*)", command):
                    yield page, shlex.split(use[1], comments=True)


def options(words):
    return re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(words))


def test_make_commands_name_targets_and_variables():
    makefile = read("Makefile")
    rules = re.findall(r"^(\w[\w -]*):(?!=)", makefile, re.MULTILINE)
    targets = {target for rule in rules for target in rule.split()}
    for page, words in commands("make"):
        for name, is_variable, _ in (word.partition("=") for word in words):
            assert f"$({name})" in makefile if is_variable else name in targets, (page, name)


def test_pip_commands_name_real_extras_and_never_ask_an_index_for_jitfuse():
    extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
    for page, words in commands("(?:uv )?pip"):
        for word in words:
            assert not re.fullmatch(r"jitfuse(\[.*\])?([=<>~].*)?", word), (page, word)
            if listed := re.search(r"(?:^\.|^jitfuse|\.whl)\[(.*?)\]", word):
                assert set(listed[1].split(",")) <= set(extras), (page, word)


def test_jitfuse_commands_name_subcommands_and_their_options(capsys):
    for page, words in commands("jitfuse"):
        subcommand = [] if words[0].startswith("-") else words[:1]
        with pytest.raises(SystemExit) as stop:
            cli.main([*subcommand, "--help"])
        assert stop.value.code == 0, (page, subcommand)
        own = re.split(r"\.py\b|(?<= -m) ", " ".join(words))[0]  # what follows belongs to the user's program
        assert set(options([own])) <= set(options([capsys.readouterr().out])), (page, words)


def test_python_commands_name_scripts_and_their_options():
    for page, (first, *rest) in commands("python3?"):
        if first == "-m":
            assert importlib.util.find_spec(rest[0]), (page, rest[0])
        elif first.startswith(FOLDERS):
            assert (ROOT / first).is_file(), (page, first)
            sources = "".join(map(read, (ROOT / first).parent.glob("*.py")))  # scripts may share a parser
            assert all(f'"{option}"' in sources for option in options(rest)), (page, first, rest)


def test_source_files_that_are_named_exist():
    paths = [
        f"/{path.relative_to(ROOT).as_posix()}{'/' if path.is_dir() else ''}"
        for folder in FOLDERS
        for path in (ROOT / folder, *(ROOT / folder).rglob("*"))
    ]
    for page in PAGES:
        is_about_the_code = re.search("architecture|internals|extending", page)
        for span in code_spans(page):
            if re.fullmatch(r"[\w/]+(\.(py|[ch]pp|sh)|/)", span) and (is_about_the_code or span.startswith(FOLDERS)):
                assert any(path.endswith(f"/{span}") for path in paths), (page, span)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings_and_reach_every_page():
    reached = {"README.md"}
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^#)]*)#?([^)]*)\)", re.sub(r"`[^`]+`", "", prose(page))):
            target = ((ROOT / page).parent / file).resolve().relative_to(ROOT.resolve()).as_posix() if file else page
            assert (ROOT / target).exists(), (page, file)
            assert not anchor or anchor in anchors(target), (page, file, anchor)
            reached |= {target} - {page}
    assert set(PAGES) <= reached


def test_the_reference_has_every_public_name_and_exactly_the_switches():
    reference = PAGES["docs/reference.md"]
    assert [name for name in jitfuse.__all__ if not re.search(rf"`(jitfuse\.)?{name}\b", reference)] == []
    switches = reference.partition("\n## Switches\n")[2]
    assert set(re.findall(r"^\| `(\w+)` \|", switches, re.MULTILINE)) == SWITCHES
