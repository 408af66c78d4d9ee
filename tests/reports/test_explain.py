import json
import logging
import math
import os
import re
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from parity import data

import jitfuse
from jitfuse.target import onednn

SCALE = 2


def centred(x):
    e = np.exp(x)
    return e - e.mean(axis=0)


def test_the_text_has_steps_source_lines_and_what_was_stored():
    explanation = jitfuse.explain(centred, data(300, 400))
    text, report = str(explanation), json.loads(json.dumps(explanation.to_dict()))
    assert "\nIt runs as one plan\n  1. loop    exp" in text
    assert f"test_explain.py:{centred.__code__.co_firstlineno + 1}  e = np.exp(x)" in text
    assert report["unfused"] and all(item["reason"] in text for item in report["unfused"])


def test_the_text_says_why_a_call_is_not_one_plan_and_what_to_do():
    text = str(jitfuse.explain(lambda x: x.sum() + 1, data(500).astype(object)))
    assert re.search(r"because: an array of dtype object \(test_explain.py:\d+\): convert it", text)


def test_the_text_names_onednns_implementation_and_post_ops():
    explanation = jitfuse.explain(lambda x, w: np.maximum(x @ w, 0), *[data(128, 128, dtype="f")] * 2)
    found = re.search(r"oneDNN \w+ by \S+, post-ops relu", str(explanation))
    assert bool(found) == bool(onednn.library())


def _scaled(x, n=1, options=None):
    return x[:n] * (options or {"k": 2})["k"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((data(4, 5), 1, None), "x is float64[4, 5], and was float64[4, 6]"),
        ((data(4, 6, dtype="f"), 1, None), "x is float32[4, 6], and was float64[4, 6]"),
        ((np.asfortranarray(data(4, 6)), 1, None), "x has strides (8, 32), and had (48, 8)"),
        ((jitfuse.freeze(data(4, 6)), 1, None), "x is frozen, and was writeable"),
        ((data(4, 6), 2, None), "n is 2, and was 1"),
        ((data(4, 6), 1, {"k": 3}), "options is a dict, and was None"),
        ((data(4, 6),), "the call is the first with 1 positional arguments and the keywords []"),
    ],
)
def test_the_guard_behind_a_recompile_is_named(args, cause, caplog):
    f = jitfuse.compile(_scaled)
    f(data(4, 6), 1, None)
    assert jitfuse.explain(f, *args).to_dict()["would_recompile"] == cause
    with caplog.at_level(logging.INFO, "jitfuse"):
        f(*args)
    assert f"_scaled is recompiled because {cause}" in caplog.messages
    after = jitfuse.explain(f, *args)
    assert (after.recompiles, after.would_recompile) == ([cause], None) and cause in str(after)


def test_a_recompile_is_explained_by_the_most_similar_plan(monkeypatch):
    f = jitfuse.compile(lambda x: x * SCALE)
    for x in (data(4, 6), data(3)):
        f(x)
    assert "strides" in jitfuse.explain(f, np.asfortranarray(data(4, 6))).would_recompile
    monkeypatch.setitem(globals(), "SCALE", 1j)
    assert "SCALE is" in jitfuse.explain(f, data(4, 6)).would_recompile


@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda x: x / np.sqrt(64), "scalar"),
        (lambda x: x * np.float64(3), "scalar"),
        (lambda x: x + np.linspace(0, 1, 8), "array"),
        (lambda x: x @ np.eye(8), "array"),
        (lambda x: x / math.sqrt(64), None),
        (lambda x: x.astype(np.float64) * 3, None),
        (lambda x: np.tanh(x).var(axis=0) ** 1.5, None),
    ],
)
def test_an_accidental_float64_is_reported(function, culprit):
    report = jitfuse.explain(function, data(8, 8, dtype="f")).to_dict()
    expected = f"float32 becomes float64 where it meets a float64 {culprit} (test_explain.py:"
    assert report["mode"] == "plan"
    assert [text.startswith(expected) for text in report["promotions"]] == [True] * bool(culprit)


@pytest.mark.parametrize(("function", "word"), [(lambda x: x * x, "kernel("), (lambda x: x @ x, "gemm(")])
def test_a_steps_code_is_given_at_each_level(function, word):
    explanation = jitfuse.explain(function, data(64, 64))
    assert explanation.loop_ir(1).startswith(word)
    assert "define i32 @phase0" in explanation.llvm_ir(1)
    assert "phase0:" in explanation.assembly(1)


def test_asking_for_code_that_is_not_there():
    explanation = jitfuse.explain(lambda x: np.linalg.pinv(x) + 1, np.eye(4))
    with pytest.raises(ValueError, match="'numpy', which has no generated code"):
        explanation.llvm_ir(1)
    with pytest.raises(IndexError, match="numbered from 1"):
        explanation.loop_ir(0)


def test_each_step_has_its_own_colour(tmp_path):
    explanation = jitfuse.explain(centred, data(300, 400))
    colours = re.findall(r'color="(#\w+)"', explanation.to_dot())
    explanation.draw(tmp_path / "graph.svg")
    assert len(set(colours)) == len(explanation.to_dict()["steps"]) > 1
    assert all(f"fill: {colour}" in (tmp_path / "graph.svg").read_text() for colour in colours)


def test_the_graph_is_given_to_networkx():
    dag = jitfuse.explain(lambda x: np.exp(x) + x, data(30)).to_networkx()
    assert {(operand.op, user.op) for operand, user in dag.edges} == {
        ("input", "exp"),
        ("input", "add"),
        ("exp", "add"),
    }


def test_names_and_lines_stay_text(hostile, tmp_path):
    explanation = jitfuse.explain(hostile, data(3))
    page = ElementTree.fromstring(explanation._repr_html_().replace("<br>", "<br/>"))
    explanation.draw(tmp_path / "graph.svg")
    for root in (page, ElementTree.parse(tmp_path / "graph.svg").getroot()):
        text = "".join(root.itertext())
        assert hostile.__qualname__ in text and os.path.basename(hostile.__code__.co_filename) in text
    assert '# <script>"</td>' in "".join(page.itertext())
    assert r'label="<b>$\\frac$\"&amp;lt;"' in explanation.to_dot()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=re.escape("pip install matplotlib")):
        jitfuse.explain(centred, data(3, 4)).draw()


def test_a_module_is_shared_and_an_argument_that_cannot_be_copied_is_named():
    assert jitfuse.explain(lambda xp, x: xp.exp(x), np, data(3)).mode == "plan"
    with pytest.raises(TypeError, match=r"cannot be copied.*lock"):
        jitfuse.explain(lambda lock, x: x + 1, threading.Lock(), data(3))


def test_the_environment_turns_the_log_on(python):
    program = "import jitfuse, numpy; jitfuse.compile(lambda x: x + 1)(numpy.ones(1))"
    log = python("-c", program, JITFUSE_LOG="debug").stderr
    assert "jitfuse: compiled kernel(" in log and "jitfuse: <lambda> runs in plan mode" in log
    assert "must be a level" in python("-c", "import jitfuse", JITFUSE_LOG="loud").stderr
