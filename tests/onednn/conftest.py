import importlib.util

import pytest

from jitfuse.passes.convolutions import select
from jitfuse.target import costs, products

# A build without oneDNN has no such steps to test. tests/ops/test_nn.py runs everywhere.
collect_ignore_glob = [] if importlib.util.find_spec("jitfuse._onednn") else ["test_*.py"]


@pytest.fixture(autouse=True)
def small_products_go_to_onednn(monkeypatch):
    """So that its steps can be tested on arrays that take no time."""
    monkeypatch.setattr(select, "is_worth_generating", lambda *_: False)
    monkeypatch.setattr(select, "is_poor_in_onednn", lambda *_: False)
    monkeypatch.setattr(products, "starts_sooner", lambda _: False)
    monkeypatch.setattr(products, "repays_generating", lambda _: False)
    monkeypatch.setattr(costs, "ONEDNN_ROW_NS", 512 * costs.MULTIPLY_ADD_NS)
    monkeypatch.setattr(costs, "ONEDNN_MATRIX_NS", 512 * costs.MULTIPLY_ADD_NS)
