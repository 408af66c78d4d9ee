import pytest
from gpu import simulator


@pytest.fixture(autouse=True, scope="session")
def some_gpu(request):
    """These tests run on the simulator, unless a real GPU is asked for."""
    if request.config.getoption("--gpu") != "real":
        simulator.install()
