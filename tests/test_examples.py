"""The scientific examples, on small problems."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from compare import assert_same

import jitfuse


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


def test_cavity_flow_is_one_plan_and_exact(example):
    plain = example("cavity_flow").cavity_flow.__wrapped__
    assert_same(plain(12, 3, sweeps=4), jitfuse.compile(plain, strict=True)(12, 3, sweeps=4))


def test_nbody_is_one_plan_and_keeps_its_energy(example):
    nbody = example("nbody")
    plain, args = nbody.simulate.__wrapped__, (*nbody.cluster(20), 0.005, 12)
    got = jitfuse.compile(plain, strict=True)(*args)
    for ours, theirs in zip(got, plain(*args), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-14)  # each is of order 1, and made of sums
    assert np.ptp(got[2]) < 1e-6


@pytest.mark.parametrize("name", ["cavity_flow", "nbody"])
def test_main_checks_and_times(example, name, capsys):
    example(name).main(8, 1)
    assert "against NumPy's" in capsys.readouterr().out
