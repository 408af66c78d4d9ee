"""Every Python sample in the README and the docs runs. The samples of a page share their names, in order."""

import re
import sys
import types
from pathlib import Path

import pytest
from gpu import simulator

ROOT = Path(__file__).parent.parent
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if SAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_samples_run(page, tmp_path, monkeypatch):
    module, text = types.ModuleType("page"), page.read_text()
    monkeypatch.setitem(sys.modules, module.__name__, module)  # where pickle and dataclasses look for it
    monkeypatch.chdir(tmp_path)
    if page.name == "gpu.md":
        simulator.install()
    source = ""
    for sample in SAMPLE.finditer(text):  # each keeps its line numbers
        source += "\n" * (text.count("\n", 0, sample.start(1)) - source.count("\n")) + sample[1]
    (script := tmp_path / "page.py").write_text(source)
    exec(compile(source, str(script), "exec"), vars(module))


def test_links_lead_to_files_and_headings():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                    page.name
                )
