"""`jitfuse.nn`, plain and compiled."""

import numpy as np
import pytest
from compare import assert_same
from layers import checked, direct_convolution, whole
from numpy.lib.stride_tricks import sliding_window_view

import jitfuse
from jitfuse import nn


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.float16])
def test_convolution_in_each_dtype(dtype):
    x, w, bias = whole(2, 4, 7, 6, dtype=dtype), whole(6, 2, 3, 2, dtype=dtype), whole(6, dtype=dtype)
    options = {"stride": (2, 1), "padding": (1, (0, 2)), "dilation": (1, 2), "groups": 2}
    want = (direct_convolution(x, w, **options) + bias[:, None, None]).astype(dtype)
    assert_same(want, nn.conv2d(x, w, bias, **options))
    checked(lambda x, w, bias: nn.conv2d(x, w, bias, **options), x, w, bias, want=want)


def test_results_are_c_ordered_and_promoted():
    x, w, bias = whole(1, 8, 9, 9), whole(8, 8, 3, 3, dtype=np.int8), whole(8, dtype=np.float64)
    for convolve in (nn.conv2d, jitfuse.compile(lambda *args: nn.conv2d(*args), strict=True)):
        y = convolve(np.asfortranarray(x), w, bias)
        assert y.flags.c_contiguous and y.dtype == np.float64


def test_empty_batch():
    checked(lambda x, w: nn.conv2d(x, w), whole(0, 3, 5, 5), whole(4, 3, 3, 3), want=np.empty((0, 4, 3, 3), np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(rank, dtype):
    x, axes = whole(2, 3, *[6] * rank, dtype=dtype) - 4, tuple(range(-rank, 0))
    for name, fold, fill in (("max", np.max, -99), ("avg", np.mean, 0)):
        padded = np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * rank], constant_values=fill)
        want = fold(sliding_window_view(padded, [3] * rank, axes)[:, :, *[np.s_[::2]] * rank], axes)
        pool = getattr(nn, f"{name}_pool{rank}d")
        assert_same(want, pool(x, 3, 2, 1))
        checked(lambda x, pool=pool: pool(x, 3, 2, 1), x, want=want)


def test_pooling_channels_last_keeps_nan():
    x = whole(1, 4, 4, 5)
    x[0, 1, 1, 2] = np.nan
    want = x.reshape(1, 2, 2, 2, 2, 5).max((2, 4))
    assert_same(want, nn.max_pool2d(x, 2, layout="NHWC"))
    checked(lambda x: nn.max_pool2d(x, 2, layout="NHWC"), x, want=want)


def test_batch_one_hot():
    x, values = np.array([[1, 0], [2, 7]], np.float32), np.array([0, 1, 2, 0, 7])
    want = np.array([[0, 1, 0, 1, 0], [0, 0, 1, 0, 1]], np.float32)
    assert_same(want, nn.batch_one_hot(x, [3, 2], values))
    checked(lambda x, lengths, values: nn.batch_one_hot(x, lengths, values), x, np.array([3, 2]), values, want=want)


X, W = whole(1, 4, 5, 5), whole(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("error", "start", "call"),
    [
        (ValueError, "x must", lambda x, w: nn.conv2d(x[0], w)),
        (ValueError, "w must", lambda x, w: nn.conv2d(x, w[0])),
        (ValueError, "w takes 3", lambda x, w: nn.conv2d(x, w[:, :3])),
        (ValueError, "w spans", lambda x, w: nn.conv2d(x, w, dilation=3)),
        (ValueError, "groups=4", lambda x, w: nn.conv2d(x, w[:, :1], groups=4)),
        (ValueError, "bias must", lambda x, w: nn.conv2d(x, w, w[:, 0, 0])),
        (ValueError, "stride must", lambda x, w: nn.conv2d(x, w, stride=0)),
        (ValueError, "stride must", lambda x, w: nn.conv2d(x, w, stride=(1, 1, 1))),
        (ValueError, "padding must", lambda x, w: nn.conv2d(x, w, padding=-1)),
        (TypeError, "padding must", lambda x, w: nn.conv2d(x, w, padding="same")),
        (TypeError, "dilation must", lambda x, w: nn.conv2d(x, w, dilation=1.5)),
        (ValueError, "layout must", lambda x, w: nn.conv2d(x, w, layout="CHWN")),
        (ValueError, "size spans", lambda x, w: nn.max_pool2d(x, 6)),
        (ValueError, "padding must", lambda x, w: nn.avg_pool2d(x, 2, padding=2)),
        (ValueError, "lengths add up", lambda x, w: nn.batch_one_hot(x[0, 0, :, :2], [1, 2], w[:, 0, 0, 0])),
        (ValueError, "lengths must", lambda x, w: nn.batch_one_hot(x[0, 0], [3, 3], w[:, 0, 0, 0])),
    ],
)
def test_names_the_argument_that_does_not_fit(error, start, call):
    for function in (call, jitfuse.compile(call), jitfuse.compile(call, strict=True)):
        with pytest.raises(error, match=f"^{start}"):
            function(X, W)
