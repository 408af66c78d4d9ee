"""The one line that a function logs when it has run for long with nothing compiled."""

import logging

import numpy as np
import pytest
from modes import assert_ran

import jitfuse

OBJECTS = np.arange(5).astype(object)


@pytest.fixture
def warnings_(monkeypatch, caplog):
    """Makes any time at all a long one, and gives the warnings so far."""
    monkeypatch.setattr("jitfuse.cache.LONG_RUN_SECONDS", 1e-9)
    return lambda: [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def doubled(x):
    return x * 2


def test_one_long_call_is_reported_once_with_its_line_and_remedy(warnings_):
    f = jitfuse.compile(doubled)
    f(OBJECTS)
    (line,) = warnings_()
    assert line.startswith("doubled has run for") and "\n" not in line
    assert f"dtype object (test_long_runs.py:{doubled.__code__.co_firstlineno}): convert it" in line
    for _ in range(200):
        f(OBJECTS)
    assert warnings_() == [line]


def test_many_short_calls_add_up(monkeypatch, warnings_):
    monkeypatch.setattr("jitfuse.cache.LONG_RUN_SECONDS", 1e9)
    f = jitfuse.compile(lambda x: x + 1)
    f(OBJECTS)
    account = f._cache.history.account
    for _ in range(1000):
        f(OBJECTS)
    assert not warnings_()
    monkeypatch.setattr("jitfuse.cache.LONG_RUN_SECONDS", limit := account.plain_seconds * (1 + 1e-9))
    account.long_seconds = limit
    for _ in range(100):
        f(OBJECTS)
    assert len(warnings_()) == 1


@pytest.mark.untraced
def test_calls_that_are_never_traced_count(warnings_):
    f = jitfuse.compile(lambda x: x - 1)
    with np.errstate(under="raise"):
        for _ in range(3):
            f(np.ones(3))
    (line,) = warnings_()
    assert "np.errstate" in line and "test_long_runs.py" in line


def with_a_loop(x):
    first = x.astype(str)[0]
    while x.max() > 1e-3:
        x = x * 0.99
    return x, first


def test_nothing_is_said_of_a_function_in_which_something_is_compiled(warnings_):
    plan, loop, inner = jitfuse.compile(lambda x: x * 3), jitfuse.compile(with_a_loop), jitfuse.compile(lambda x: x / 3)
    outer = jitfuse.compile(lambda objects: inner(np.ones(3) * len(objects + 1)))
    for _ in range(3):
        plan(np.ones(3)), loop(np.ones(300)), outer(OBJECTS)
    assert_ran(loop, "translated")
    assert not warnings_()


def test_nothing_is_said_under_jitfuse_disable_or_by_explain(monkeypatch, warnings_):
    jitfuse.explain(lambda x: x * 4, OBJECTS)
    monkeypatch.setenv("JITFUSE_DISABLE", "1")
    jitfuse.compile(lambda x: x * 5)(OBJECTS)
    assert not warnings_()


def test_the_line_needs_no_configuration_and_is_in_the_report_of_a_program(python, tmp_path):
    program = "import jitfuse.cache, numpy\njitfuse.cache.LONG_RUN_SECONDS = 1e-9\n"
    (tmp_path / "slow.py").write_text(program + "jitfuse.compile(lambda x: x * 2)(numpy.ones(3, object))\n", "utf-8")
    done = python("-m", "jitfuse", "profile", "slow.py")
    assert (done.stdout + done.stderr).count("with nothing compiled by jitfuse. Cause: an array of dtype object") == 2
    assert done.stderr.startswith("<lambda> has run for")
