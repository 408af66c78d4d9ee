"""Which products go to cuBLASLt and cuDNN, and in what layout. hardware/ tries the libraries on many more."""

import sys

import numpy as np
import pytest
from gpu.products import route
from layers import whole

import jitfuse
from jitfuse import nn
from jitfuse.target import gpu_products, nvidia

pytestmark = pytest.mark.usefixtures("small_products_count")

A, B, C = whole(64, 48), whole(48, 80), whole(64, 80)
IMAGES, FILTERS = whole(2, 8, 12, 12), whole(16, 8, 3, 3)


def heads(qkv, w):
    q, k, v = (a.reshape(64, 2, 32).transpose(1, 0, 2) for a in np.split(qkv, 3, axis=1))
    return (q @ k.transpose(0, 2, 1) @ v).transpose(1, 0, 2).reshape(64, 64) @ w


def recurrent(xs, w, h):
    for t in range(len(xs)):
        h = np.sign(xs[t] @ w + h)
    return h


CASES = {
    "transposed": (lambda a, b: (a.T @ b.T).T, A.T.copy(), B.T.copy(), "cublas"),
    "sliced": (lambda a, b: a[1:, 1:] @ b[1:, 3:], A, B, "cublas"),
    "strided": (lambda a, b: a[::-1] @ b, A, B, "kernel cublas"),
    "heads": (heads, whole(64, 192), np.eye(64, dtype="f"), "cublas cublas cublas"),
    "shared across a batch": (np.matmul, A, whole(3, 48, 80), "cublas"),
    "complex": (np.matmul, A + 1j * A[::-1], B * 2j, "cublas"),
    "float16": (np.matmul, np.float16(A), np.float16(B), "cublas"),
    "bias": (lambda a, b, c: a @ b + c[1], A, B, C, "cublas+bias"),
    "residual": (lambda a, b, c: c + a @ b, A, B, C, "cublas+residual"),
    "relu": (lambda a, b, c: np.maximum(a @ b + c[1], 0), np.where(A > 2, np.nan, A), B, C, "cublas kernel"),
    "vector": (np.matmul, whole(512, 512), whole(512), "kernel"),
    "at a counter": (recurrent, whole(20, 64, 48), B, C, "cublas kernel kernel cublas kernel"),
    "convolution": (lambda x, w, b: nn.conv2d(x, w, b, 2, 1), whole(2, 8, 24, 24), FILTERS, whole(16), "cudnn+bias"),
    "uneven padding": (lambda x, w: nn.conv2d(x, w, padding=[(0, 2), (1, 1)]), IMAGES, FILTERS, "kernel cudnn"),
    "grouped and dilated": (lambda x, w: nn.conv2d(x, w, None, 1, 2, 2, 2), IMAGES, whole(24, 4, 3, 3), "cudnn"),
    "channels last": (lambda x, w: nn.conv1d(x, w, layout="NWC"), whole(4, 99, 8), whole(16, 8, 3), "kernel cudnn"),
    "depthwise": (lambda x, w: nn.conv2d(x, w, groups=8), whole(2, 8, 34, 34), whole(8, 1, 3, 3), "kernel"),
}


@pytest.mark.parametrize("name", CASES)
def test_route(name):
    *call, expected = CASES[name]
    assert route(*call) == expected


def test_depthwise_filters_follow_images_that_have_their_channels_last():
    def layer(x, w):
        return nn.conv2d(x, w, padding=1, groups=32, layout="NHWC")

    x, w = whole(2, 16, 16, 32), whole(32, 1, 3, 3)
    assert (route(layer, x, w), route(layer, x, jitfuse.freeze(w))) == ("kernel kernel", "kernel")


def test_a_plan_from_the_disk_makes_its_descriptors_again():
    loaded = jitfuse.stats()["plans_loaded"]
    for function in (lambda x, w: nn.conv2d(x, w), lambda y, w: nn.conv2d(y, w)):
        assert route(function, IMAGES, FILTERS) == "cudnn"
    assert jitfuse.stats()["plans_loaded"] > loaded


def test_frozen_weights_are_laid_out_once():
    assert route(lambda a, b: a @ b[:, ::2], whole(128, 48), jitfuse.freeze(B)) == "cublas"


def test_the_libraries_can_be_switched_off():
    assert route(np.matmul, A, B, disable={"gemm"}) == "kernel"


def test_each_new_size_gets_its_own_descriptors():
    compiled = jitfuse.compile(lambda a, b: a @ b, device="cuda", strict=True)
    for rows in (64, 65, 66, 67):
        assert np.array_equal(compiled(a := whole(rows, 48), B), a @ B)
        assert [step["kind"] for step in jitfuse.explain(compiled, a, B).to_dict()["steps"]] == ["cublas"]


def test_sizes_that_change_from_turn_to_turn_are_left_to_generated_code(monkeypatch):
    monkeypatch.setattr(gpu_products, "is_worth_a_library", lambda *_: True)
    monkeypatch.setattr(gpu_products, "suits_cublas", lambda *_: True)

    def growing(a, b):
        total = np.zeros((4, 8), np.float32)
        for n in range(2, len(b)):
            total += a[:, :n] @ b[:n]
        return total

    assert "cublas" not in route(growing, whole(4, 250), whole(250, 8))


def test_inputs_that_overlap_are_not_taken_to_be_aligned():
    def update(a, b, whole_of_a):
        whole_of_a[1] = 2
        return a @ b

    memory = whole(1 + A.size)
    memory[1] = 2
    assert "cublas" in route(update, memory[1:].reshape(A.shape), B, memory)


@pytest.mark.untraced
def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr(nvidia, "CUBLAS", nvidia.CUBLAS._replace(files=(("cu13", "libabsent.so.13"),)))
    monkeypatch.setattr(nvidia, "require_libraries", lambda: nvidia.path_of(nvidia.CUBLAS))
    with pytest.raises(RuntimeError, match=r"cuBLASLt.*jitfuse\[cuda\]"):
        jitfuse.compile(lambda a: a + 1, device="cuda")(A)


def test_a_library_is_found_in_its_wheel(monkeypatch, tmp_path):
    (folder := tmp_path / "nvidia" / "older" / "lib").mkdir(parents=True)
    (folder / "libsome.so.1").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    library = nvidia.LibraryFiles("some", (("newer", "libsome.so.2"), ("older", "libsome.so.1")))
    assert nvidia.path_of(library) == str(folder / "libsome.so.1")
