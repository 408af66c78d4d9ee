"""Every case of every table, against NumPy."""

import importlib
from pathlib import Path

import pytest
from harness import evaluated
from ops.cases import check

from jitfuse.ops import registry

WAYS = {"evaluated": evaluated}  # each runs `function(*args)`

CASES = {
    f"{path.stem}-{number}-line{getattr(getattr(case.function, '__code__', None), 'co_firstlineno', 0)}": case
    for path in sorted(Path(__file__).with_name("table").glob("*.py"))
    for number, case in enumerate(getattr(importlib.import_module(f"ops.table.{path.stem}"), "CASES", ()))
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("way", WAYS)
def test_case(way, name):
    check(CASES[name], WAYS[way])


def test_every_definition_has_a_case(monkeypatch):
    reached, definition_of = set(), registry.definition_of
    monkeypatch.setattr(registry, "definition_of", lambda function: reached.add(function) or definition_of(function))
    for case in CASES.values():
        if case.outcome == "same":
            check(case, evaluated)
    assert sorted(registry.name_of(function) for function in registry.DEFINITIONS.keys() - reached) == []
