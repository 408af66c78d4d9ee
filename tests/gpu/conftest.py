import pytest
from gpu import residence, simulator

from jitfuse.target import gpu_products


@pytest.fixture(autouse=True, scope="session")
def some_gpu(request):
    """These tests run on the simulator, unless a real GPU is asked for."""
    if request.config.getoption("--gpu") != "real":
        simulator.install()


def pytest_generate_tests(metafunc):
    """A test that takes `side` runs with each library of arrays on the GPU."""
    if "side" in metafunc.fixturenames:
        names = ["cupy", "torch"] if metafunc.config.getoption("--gpu") == "real" else ["toy"]
        metafunc.parametrize("side", names, indirect=True)


@pytest.fixture
def side(request):
    if request.param != "toy":
        pytest.importorskip(request.param)
    return residence.Side(request.param)


@pytest.fixture
def small_products_count(monkeypatch):
    """Lets the libraries take products that are small enough for a quick test."""
    monkeypatch.setattr(gpu_products, "_LEAST_WORK", 1 << 17)
