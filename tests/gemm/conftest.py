import pytest

from jitfuse.passes.convolutions import select


@pytest.fixture(autouse=True)
def convolutions_go_to_the_gemm(monkeypatch):
    """It takes those that a generated convolution does not, and can be tested on any."""
    monkeypatch.setattr(select, "is_worth_generating", lambda *_: False)
