"""`make test-libraries` notices the faults that are planted here."""

import contextlib
import importlib
import warnings
from pathlib import Path

import numpy as np
import pytest

import jitfuse
from jitfuse.frontend.profit import CostEstimate


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module


def writes(x):
    result = -x
    x[0, 0] = 7
    return result


def warns(x):
    warnings.warn("new", stacklevel=1)
    return -x


def leaks(x):
    return [CostEstimate()]


FAULTS = {
    "value": lambda x: -x * (1 + 1e-9),
    "sign of zero": lambda x: 0 - x,
    "dtype or shape": lambda x: -x.astype(np.float32),
    "type": lambda x: (-x).tolist(),
    "layout": lambda x: np.asfortranarray(-x),
    "aliasing": lambda x: np.broadcast_to(-x, x.shape),
    "exception": lambda x: x[9],
    "new warning": warns,
    "stand-in": leaks,
}


def kinds_found(load, planted):
    """Check `np.negative`, with this function compiled in its place."""
    library = load("checker").Library(("numpy",), (), compiles=True)
    library.compiled = lambda function: jitfuse.compile(planted)
    with contextlib.suppress(IndexError):
        library.checked(np).negative(np.arange(6.0).reshape(2, 3))
    return {found["kind"] for found in library.tally.differences}, library.tally


def test_a_right_call_is_counted_as_a_plan(load):
    kinds, tally = kinds_found(load, lambda x: -x)
    assert (kinds, tally.compared, tally.plans) == (set(), 2, 2)


@pytest.mark.parametrize(("kind", "fault"), [*FAULTS.items(), ("value", writes)])
def test_a_planted_fault_is_found(load, kind, fault):
    assert kind in kinds_found(load, fault)[0]


def test_only_what_is_listed_or_fails_plain_is_let_through(load):
    lost = {"function": "log", "text": "RuntimeWarning: invalid value encountered in log"}
    records = {
        "passes": {"outcome": "passed", "differences": [lost | {"kind": "warning lost under default"}]},
        "fails plain": {"outcome": "failed", "control": {"outcome": "failed"}},
        "fails": {"outcome": "failed", "control": {"outcome": "passed"}},
        "crashes": {"outcome": "crashed"},
        "differs": {"outcome": "passed", "differences": [lost | {"kind": "warning lost under always"}]},
    }
    unexplained = {name: load("run").report({"suite": {name: record}}) for name, record in records.items()}
    assert unexplained == {"passes": 0, "fails plain": 0, "fails": 1, "crashes": 1, "differs": 1}
