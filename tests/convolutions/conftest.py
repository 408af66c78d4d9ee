import pytest

import jitfuse
from jitfuse.codegen import cache
from jitfuse.passes.convolutions import select


@pytest.fixture
def always_generated(monkeypatch):
    """So that the kernels can be tested on sizes that take no time. No plan is shared with another test."""
    monkeypatch.setattr(select, "is_worth_generating", lambda *_: True)
    with cache.cold():
        yield


@pytest.fixture
def threads():
    before = jitfuse.get_num_threads()
    yield jitfuse.set_num_threads
    jitfuse.set_num_threads(before)
