"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each may import those after it. Any other module of the package is at the top.
ROOMS = [
    "frontend",
    "pipeline",
    "lower",
    "partition",
    "passes",
    "ops",
    "target",
    "ir",
    "base",
    "codegen",
    "_onednn",
    "_runtime",
]
FILES = [*ROOT.glob("jitfuse/**/*.py"), *ROOT.glob("codegen/**/*.py")]


def level(room):
    return ROOMS.index(room) if room in ROOMS else -1


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_file_imports_only_downwards(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    own = "codegen" if parts[0] == "codegen" else parts[1]
    rooms = {name.split(".")[1] for name in imported(path) if name.startswith("jitfuse.")}
    assert [room for room in rooms if level(room) < level(own) or (own == "codegen" and room != own)] == []
