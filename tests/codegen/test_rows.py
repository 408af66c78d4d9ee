"""Rows whose length is no multiple of the lanes, and the lanes that a loop gets."""

import re

import numpy as np
import pytest
from compare import assert_same
from parity import data

import jitfuse


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [11, 17, 21, 50, 121])
def test_a_kept_row_ends_anywhere_in_a_register(length, dtype):
    x = data(70, length, dtype=dtype)
    x[3, -1], x[5, -2] = -np.inf, -200  # these take the side path of exp
    got = jitfuse.compile(softmax, strict=True)(x)
    np.testing.assert_allclose(got, softmax(x), rtol=32 * np.finfo(dtype).eps)


def test_no_vector_of_three_registers_passes_a_side_path():
    report = jitfuse.explain(lambda x: np.exp(x).sum(axis=1), data(300, 1016, dtype="f4"))
    tested = {int(lanes) for lanes in re.findall(r"bitcast <(\d+) x i1>", report.llvm_ir(1))}
    assert tested
    assert all(lanes.bit_count() == 1 for lanes in tested)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
@pytest.mark.parametrize("length", [13, 37, 300])
def test_the_first_extreme_or_the_first_nan_of_a_row_wins(length, dtype):
    rng = np.random.default_rng(0)
    values = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan] if dtype[0] == "f" else [0, 1, -1]
    x = np.array([rng.choice(rng.choice(values, 3), length) for _ in range(200)]).astype(dtype)

    def positions(x):
        return x.argmax(axis=1), x.argmin(axis=1)

    assert_same(positions(x), jitfuse.compile(positions, strict=True)(x))


def test_a_sum_starts_from_zero_only_where_it_could_be_a_negative_zero():
    def sums(x):
        return (x * x).sum(axis=1), (x + 1).sum(axis=1) + 0.5, (2 * x).sum(axis=1)

    x = np.full((100, 3), -0.0)
    assert [each.tobytes() for each in jitfuse.compile(sums, strict=True)(x)] == [each.tobytes() for each in sums(x)]
    text = jitfuse.explain(sums, x).loop_ir(1)
    (zero,) = re.findall(r"(v\d+): float64 = 0\.0$", text, re.MULTILINE)
    assert len(re.findall(rf"add\(v\d+, {zero}\)", text)) == 1


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_bytes_of_pixels_are_widened(channels):
    def weighted(image):
        return sum((k + 0.5) * image[:, k].astype(np.float32) for k in range(channels))

    image = np.random.default_rng(0).integers(0, 256, (1000, channels), np.uint8)
    assert_same(weighted(image), jitfuse.compile(weighted, strict=True)(image))


def test_only_many_items_repay_four_vectors_of_maths_at_once():
    def angle(x):
        return np.arcsin(np.sin(x) * np.cos(x))

    few, many = (int(re.search(r"lanes (\d+)", jitfuse.explain(angle, data(n)).loop_ir(1))[1]) for n in (5000, 200_003))
    assert many == 2 * few
    np.testing.assert_allclose(jitfuse.compile(angle, strict=True)(data(200_003)), angle(data(200_003)), rtol=1e-14)
