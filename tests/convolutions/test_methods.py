"""What each method of a generated convolution keeps of the promise, and why Winograd's is only for `fastmath`."""

import numpy as np
import pytest
from layers import checked, direct_convolution, of_kind, whole

import jitfuse
from jitfuse import freeze, nn
from jitfuse.target import machine

pytestmark = pytest.mark.usefixtures("always_generated")


def methods(steps):
    return [name for step in of_kind("convolution", steps) for name in step["methods"]]


def plain(x, w):
    return nn.conv2d(x, w, padding=1)


def after_relu(x, w):
    return nn.conv2d(np.maximum(x, 0), w, padding=1)


def run(function, *args, **options):
    """The result of a call, and the methods of its convolutions."""
    compiled = jitfuse.compile(function, strict=True, **options)
    return compiled(*args), methods(jitfuse.explain(compiled, *args).to_dict()["steps"])


def test_zeros_are_skipped_only_after_a_relu():
    x, w, cpu = whole(1, 64, 6, 20), freeze(whole(64, 64, 3, 3)), machine.host().cpu
    assert (methods(checked(after_relu, x, w)) == ["sparse"]) == (cpu.is_x86 and cpu.has_fma)
    assert methods(checked(plain, x, w)) in (["dense"], ["sliding"])
    assert methods(checked(after_relu, x, w, disable={"zero_skipping"})) in (["dense"], ["sliding"])


@pytest.mark.parametrize(("function", "outputs"), [(after_relu, 64), (plain, 16)])
def test_a_skipped_zero_times_a_weight_that_is_not_finite(function, outputs):
    """The zeros are those of the relu, and of the padding above and beside a row that is one tile."""
    x = whole(1, 32, 5, 7)
    for value in (np.inf, np.nan, 1):
        w = whole(outputs, 32, 3, 3)
        w[3, 1, 0, 0] = w[5, 30, 1, 2] = value
        with np.errstate(invalid="ignore"):
            want = direct_convolution(np.maximum(x, 0) if function is after_relu else x, w, padding=1)
        assert methods(checked(function, x, freeze(w), want=want.astype(np.float32)))


def test_nan_is_not_skipped_as_a_zero():
    x, w = whole(1, 32, 5, 7), freeze(whole(64, 32, 3, 3))
    x[0, 31, 4, 6], x[0, 0, 0, 0] = np.nan, np.inf
    assert methods(checked(after_relu, x, w))


def test_weights_whose_sum_overflows_are_still_finite():
    x, w = np.zeros((1, 32, 5, 7), np.float32), np.full((64, 32, 3, 3), 1e38, np.float32)
    assert methods(checked(after_relu, x, freeze(w)))


def error_in_roundings(got, x, w):
    """The largest error, in units of the rounding of the sum of the terms' magnitudes."""
    error, bound = abs(got - direct_convolution(x, w, padding=1)), direct_convolution(abs(x), abs(w), padding=1)
    return np.max(error / np.maximum(bound * 2.0**-24, 1e-300))


@pytest.mark.parametrize("function", [plain, after_relu])
def test_long_sums_are_added_in_blocks(function):
    x, w = np.full((1, 2048, 3, 3), 0.1, np.float32), np.full((32, 2048, 3, 3), 0.1, np.float32)
    got, used = run(function, x, freeze(w))
    assert used and error_in_roundings(got, x, w) < 128  # one running sum of the 18,432 terms is off by over 1,000


def hard_inputs():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 64, 8, 8), np.float32), rng.standard_normal((64, 64, 3, 3), np.float32)
    spike, masked, scales = x.copy(), w.copy(), np.exp2(rng.integers(-20, 20, (8, 8))).astype(np.float32)
    spike[:, :, 3, 3], masked[:, :, 1, 1] = 1e9, 0
    yield "a zero weight beside a huge value", spike, masked
    yield "a wide range", x * scales, w * np.exp2(rng.integers(-20, 20, (3, 3))).astype(np.float32)


def test_winograd_is_outside_the_bound_of_the_direct_sum():
    """It multiplies each pixel by taps that the direct sum never gives it, and counts on those terms to cancel."""
    for name, x, w in hard_inputs():
        (direct, used), (fast, used_with_fastmath) = (run(plain, x, w, fastmath=flag) for flag in (False, True))
        assert used in (["dense"], ["sliding"]) and used_with_fastmath == ["winograd"]
        assert error_in_roundings(direct, x, w) < 16 and error_in_roundings(fast, x, w) > w[0].size, name


def test_winograd_turns_infinity_into_nan():
    x, w = np.ones((1, 64, 8, 8), np.float32), np.ones((64, 64, 3, 3), np.float32)
    x[0, 0, 3, 3] = np.inf
    assert np.isnan(run(plain, x, w, fastmath=True)[0]).any()
    assert not np.isnan(run(plain, x, w)[0]).any()


def test_winograd_on_odd_sizes():
    x, w = whole(2, 64, 9, 11), freeze(whole(40, 64, 3, 3))
    assert methods(checked(plain, x, w, fastmath=True)) == ["winograd"]
    assert methods(checked(plain, x, w, fastmath=True, disable={"winograd"})) in (["dense"], ["sliding"])
