"""Which float32 products the GEMM takes from oneDNN."""

import dataclasses

import numpy as np
import pytest
from products import data

import jitfuse
from jitfuse.target import machine, onednn

OTHERWISE = "onednn" if onednn.features() else "gemm"


def floats(*shape):
    return data(*shape, dtype=np.float32)


def kinds(function, *args):
    compiled = jitfuse.compile(function, strict=True)
    np.testing.assert_array_equal(compiled(*args), function(*args), strict=True)
    return [step["kind"] for step in jitfuse.explain(compiled, *args).to_dict()["steps"]]


def test_onednn_keeps_a_layer_on_which_it_is_level():
    assert kinds(lambda x, w: x @ w + 1, floats(128, 256), jitfuse.freeze(floats(256, 256))) == [OTHERWISE]


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (lambda x, w: x @ w, (64, 64), (64, 64)),
        (lambda x, w: x @ w + 1, (2000, 512), (512, 10)),
        (lambda x, w: x @ w.T + 1, (128, 512), (512, 512)),
    ],
    ids=["short", "narrow", "transposed"],
)
def test_the_gemm_takes_what_it_is_faster_at(function, left, right):
    assert kinds(function, floats(*left), floats(*right)) == ["gemm"]


@pytest.mark.parametrize("rows", [1, 256])
def test_a_network_does_not_load_onednn(rows, monkeypatch):
    target = dataclasses.replace(machine.host(), onednn=pytest.fail)
    monkeypatch.setattr(machine, "host", lambda: target)
    weights = jitfuse.freeze([floats(384, 384), floats(384, 384).T.copy()])
    assert kinds(lambda x, v, w: np.maximum(x @ v + 1, 0) @ w + 1, floats(rows, 384), *weights) == ["gemm"] * 2


def test_two_products_of_a_frozen_matrix_and_a_vector_stay_loops():
    x = jitfuse.freeze(data(600, 64))
    assert set(kinds(lambda x, w: np.maximum(x @ w, 0) @ x, x, data(64))) == {"loop"}
