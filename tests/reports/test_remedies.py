"""Each remedy is given for a real program, at the right line, and makes that program compile."""

import ast
import linecache
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pytest
from modes import modes_of
from parity import data
from remedy_cases import CASES, WIDENED, X

import jitfuse
from jitfuse import families
from jitfuse.base.remedies import Remedy
from jitfuse.reports.verdict import verdict_of
from jitfuse.target import costs

pytestmark = pytest.mark.usefixtures("steady_clock")


def _values(result):
    return np.array(list(result) if isinstance(result, Iterable) else result, float)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.remedy.name}-{case.before.__name__}")
def test_a_remedy_is_given_for_its_obstacle_and_removes_it(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for allowance in ("ALLOWANCE_NS", "WRITTEN_OUT_ALLOWANCE_NS"):  # so that unrolling gives up sooner
        monkeypatch.setattr(costs, allowance, getattr(costs, allowance) / 4)
    np.savetxt("numbers.txt", X[:90].reshape(30, 3))
    before = jitfuse.compile(case.before)
    want = _values(before(*case.args))
    verdict = verdict_of(before._cache)
    obstacle = verdict.obstacle
    assert case.reason in obstacle.what and obstacle.advice == case.remedy.text, obstacle
    if case.remedy not in (Remedy.CLASS, Remedy.NO_SOURCE):  # which have no line to show
        assert linecache.getline(*obstacle.source).endswith("# here\n"), obstacle

    decorated = []
    families.forget_all()

    def jit(function):
        decorated.append(jitfuse.compile(function))
        return decorated[-1]

    np.testing.assert_allclose(_values(case.after(jit, *case.args)), want, rtol=1e-10)
    assert modes_of(*decorated) == {"plan"}
    assert all(verdict_of(each._cache).compiled_share > max(verdict.compiled_share, 0.5) for each in decorated)


@pytest.mark.parametrize(("remedy", "before", "after"), WIDENED)
def test_a_remedy_for_a_widened_dtype_keeps_it_narrow(remedy, before, after):
    x = data(8, 8, dtype="f")
    (said,) = jitfuse.explain(before, x).to_dict()["promotions"]
    assert said.endswith(remedy.text) and not jitfuse.explain(after, x).to_dict()["promotions"]
    np.testing.assert_allclose(narrow := jitfuse.compile(after, strict=True)(x), before(x), atol=1e-6)
    assert narrow.dtype == x.dtype


def test_unsetting_jitfuse_disable_lets_a_function_compile(monkeypatch):
    monkeypatch.setenv("JITFUSE_DISABLE", "1")
    assert jitfuse.explain(lambda x: x + 1, X).verdict.obstacle.advice == Remedy.DISABLED.text
    monkeypatch.delenv("JITFUSE_DISABLE")
    assert jitfuse.explain(lambda x: x + 1, X).verdict.compiled_share == 1


def test_every_remedy_has_a_case():
    on_a_gpu = "Remedy.ON_THE_GPU" in "".join(f.read_text("utf-8") for f in Path(__file__).parents[1].glob("gpu/*.py"))
    tested = {case[0] for case in (*CASES, *WIDENED)} | {Remedy.DISABLED} | ({Remedy.ON_THE_GPU} if on_a_gpu else set())
    assert tested == set(Remedy)


def _texts(tree):
    """Yield the strings of a module that are not docstrings."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


@pytest.fixture(scope="module")
def modules():
    package = Path(jitfuse.__file__).parent
    files = [file for room in ("frontend", "ops", "adapters", "foreign") for file in (package / room).rglob("*.py")]
    return [ast.parse(file.read_text("utf-8")) for file in files]


def test_no_reason_has_the_compilers_own_words(modules):
    jargon = re.compile(r"\b(membrane|tape|stand-ins?|turns?|late guards?|rolled|trace[dr]|data decide)\b")
    texts = {text for tree in modules for text in _texts(tree) if " " in text.strip()}
    assert not {text for text in texts if jargon.search(text)}


def test_no_reason_brings_a_remedy_of_its_own(modules):
    calls = [node for tree in modules for node in ast.walk(tree) if isinstance(node, ast.Call)]
    reasons = [call for call in calls if getattr(call.func, "id", "") == "Reason"]
    given = [
        remedy
        for call in reasons
        for remedy in (*call.args[2:], *(k.value for k in call.keywords if k.arg == "remedy"))
    ]
    assert {ast.unparse(remedy) for remedy in given} == {"remedies.NOTHING_TO_GAIN"}
