"""The examples that need no weights, on small problems."""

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


def test_kmeans_is_one_plan_and_finds_numpys_centres(example):
    module = example("kmeans")
    plain, args = module.kmeans.__wrapped__, (module.points[:2000], module.points[:3])
    np.testing.assert_allclose(jitfuse.compile(plain, strict=True)(*args), plain(*args), rtol=0, atol=1e-14)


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


def test_a_training_step_is_one_plan_and_learns_as_numpy_does(example):
    module = example("train_network")
    plain = module.Network.train.__wrapped__
    train, theirs, ours = jitfuse.compile(plain, strict=True), module.Network(16, 3), module.Network(16, 3)
    for x, labels in module.spirals(200, 32, 3):
        plain(theirs, x, labels)
        train(ours, x, labels)
    np.testing.assert_allclose(ours.losses, theirs.losses, rtol=1e-3)  # float32 products round in another order
    assert np.mean(ours.losses[-20:]) < 0.5 * ours.losses[0] and train.cache_info().misses <= 2


def test_monte_carlo_is_one_plan_and_follows_numpys_paths(example):
    plain, args = example("monte_carlo").asian_call.__wrapped__, (100.0, 95.0, 1.0, 50, 300, 3)
    np.testing.assert_allclose(jitfuse.compile(plain, strict=True)(*args), plain(*args), rtol=1e-13)


@pytest.mark.parametrize("name", ["cavity_flow", "nbody", "train_network", "monte_carlo"])
def test_main_checks_and_times(example, name, capsys):
    module, traces = example(name), jitfuse.stats()["traces"]
    module.main(8, 1)
    assert jitfuse.stats()["traces"] > traces
    assert "against NumPy's" in capsys.readouterr().out
