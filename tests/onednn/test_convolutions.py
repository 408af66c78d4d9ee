"""Each kind of convolution, each way to spell one, and the layouts between them."""

import itertools

import numpy as np
import pytest
from layers import checked, direct_convolution, of_kind, post_ops, whole
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from jitfuse import freeze, nn

VARIANTS = {
    "1-D": ((2, 5, 30), (7, 5, 3), {"padding": 1}),
    "2-D": ((2, 16, 9, 8), (32, 16, 3, 3), {"padding": 1}),
    "3-D": ((1, 8, 5, 6, 7), (16, 8, 3, 2, 3), {"padding": (1, 0, 1), "stride": (1, 2, 1)}),
    "strided": ((1, 3, 20, 19), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "uneven padding": ((1, 6, 9, 9), (10, 6, 3, 2), {"padding": ((0, 2), (1, 0))}),
    "padding beyond the window": ((1, 8, 6, 6), (8, 8, 2, 2), {"padding": 4}),
    "dilated": ((1, 8, 11, 11), (8, 8, 3, 3), {"dilation": (2, 3), "padding": 2}),
    "one tap along an axis": ((2, 8, 7, 7), (8, 8, 3, 1), {"padding": (1, 0)}),
    "pointwise": ((2, 16, 7, 7), (32, 16, 1, 1), {}),
    "pointwise strided": ((1, 16, 8, 8), (32, 16, 1, 1), {"stride": 2}),
    "patches": ((1, 3, 16, 16), (24, 3, 4, 4), {"stride": 4}),
    "groups": ((2, 32, 8, 8), (32, 16, 3, 3), {"groups": 2, "padding": 1}),
    "dilated groups": ((1, 64, 9, 9), (64, 16, 3, 3), {"groups": 4, "dilation": 2, "padding": 2}),
    "depthwise": ((1, 32, 9, 9), (32, 1, 3, 3), {"groups": 32, "padding": 1}),
    "depthwise times 3": ((1, 5, 9, 9), (15, 1, 3, 3), {"groups": 5, "padding": 1, "stride": 2}),
}


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, channels_last, frozen):
    x, w = (whole(*shape) for shape in VARIANTS[name][:2])
    options, rank, bias = VARIANTS[name][2], x.ndim - 2, whole(len(w))
    y = direct_convolution(x, w, **options) + bias.reshape(-1, *[1] * rank)
    residual, layout = whole(*y.shape), "NC" + "DHW"[-rank:]
    want = np.maximum(y + residual, 0).astype(np.float32)
    if channels_last:
        x, residual, want = (np.moveaxis(a, 1, -1).copy() for a in (x, residual, want))
        layout = layout.replace("C", "") + "C"
    convolve = getattr(nn, f"conv{rank}d")

    def layer(x, w, bias, residual):
        return np.maximum(convolve(x, w, bias, layout=layout, **options) + residual, 0)

    steps = checked(layer, x, *(freeze((w, bias)) if frozen else (w, bias)), residual, want=want)
    assert post_ops(steps) == [["add", "relu"]]


@pytest.mark.parametrize(("x", "w", "groups"), [((1, 1, 30, 30), (1, 1, 3, 3), 1), ((1, 12, 9, 9), (12, 3, 3, 3), 4)])
def test_shapes_that_onednn_does_badly_are_still_right(x, w, groups):
    x, w = whole(*x), whole(*w)
    want = direct_convolution(x, w, padding=1, groups=groups).astype(np.float32)
    checked(lambda x, w: nn.conv2d(x, w, padding=1, groups=groups), x, w, want=want)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("channels", [5, 16])
def test_padding_times_a_weight_that_is_not_finite(channels, value):
    x, w = whole(2, channels, 6, 7), whole(channels, channels, 3, 3)
    w[3, 1, 0, 2] = value
    for weights in (w, freeze(w)):
        checked(lambda x, w: np.minimum(nn.conv2d(x, w, padding=1), 6), x, weights)
        checked(lambda x, w: nn.conv2d(x, w, stride=2, padding=(2, 1)), x, weights)


def padded(x):
    return np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))


def windows(x):
    return sliding_window_view(padded(x), (3, 3), axis=(2, 3))


def by_einsum(x, w):
    return np.einsum("nchwij,ocij->nohw", windows(x), w)


def by_einsum_with_filters_first(x, w):
    return np.einsum("ocij,nchwij->nohw", w, windows(x), optimize=True)


def by_tensordot(x, w):
    return np.tensordot(windows(x), w, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def by_im2col(x, w):
    rows = windows(x).transpose(0, 2, 3, 1, 4, 5).reshape(-1, w[0].size)
    return (rows @ w.reshape(len(w), -1).T).reshape(2, 10, 9, -1).transpose(0, 3, 1, 2)


def by_columns(x, w):
    columns = windows(x).transpose(0, 1, 4, 5, 2, 3).reshape(2, w[0].size, -1)
    return (w.reshape(len(w), -1) @ columns).reshape(2, -1, 10, 9)


def by_strides(x, w):
    x = padded(x)
    return np.einsum("nchwij,ocij->nohw", as_strided(x, (2, 8, 10, 9, 3, 3), x.strides + x.strides[2:]), w)


def by_assigning_into_zeros(x, w):
    border = np.zeros((2, 8, 12, 11), x.dtype)
    border[:, :, 1:-1, 1:-1] = x
    return np.einsum("nchwij,ocij->nohw", sliding_window_view(border, (3, 3), axis=(2, 3)), w)


def by_flipping_both(x, w):
    return np.einsum("nchwij,ocij->nohw", windows(x)[..., ::-1, ::-1], w[..., ::-1, ::-1])


def by_shifted_slices(x, w):
    x, y = padded(x), np.zeros((2, len(w), 10, 9), x.dtype)
    for i in range(3):
        for j in range(3):
            y += np.einsum("nchw,oc->nohw", x[:, :, i : i + 10, j : j + 9], w[:, :, i, j])
    return y


def by_shifted_matmuls(x, w):
    x = padded(x).transpose(0, 2, 3, 1)
    return sum(x[:, i : i + 10, j : j + 9] @ w[:, :, i, j].T for j in range(3) for i in range(3)).transpose(0, 3, 1, 2)


def by_multiply_and_sum(x, w):
    return (windows(x)[:, None] * w[None, :, :, None, None]).sum(axis=(2, 5, 6))


@pytest.mark.parametrize("spelling", [value for name, value in globals().items() if name.startswith("by_")])
def test_spelling_builds_no_im2col(spelling):
    x, w = whole(2, 8, 10, 9), freeze(whole(16, 8, 3, 3))
    want = np.maximum(direct_convolution(x, w, padding=1), 0).astype(np.float32)
    steps = checked(lambda x, w: np.maximum(spelling(x, w), 0), x, w, want=want)
    (step,) = of_kind("onednn", steps)
    assert (step["primitive"], step["post_ops"], step["taps"]) == ("convolution", ["relu"], [3, 3])
    assert len(steps) <= 3  # and a change of layout at each end


def test_windows_of_bytes_are_cast_before_they_are_windows():
    steps = checked(by_einsum, whole(2, 8, 10, 9, dtype=np.int8), whole(16, 8, 3, 3))
    assert [step["taps"] for step in of_kind("onednn", steps)] == [[3, 3]]


@pytest.mark.parametrize("offsets", [[(0, 0), (0, 1), (1, 0)], [(0, 0), (1, 1), (2, 2)], [(0, 0), (0, 0), (0, 2)]])
def test_shifted_slices_that_form_no_window(offsets):
    def function(x, w):
        return sum(x[:, i : i + 6, j : j + 6] @ w[i, j] for i, j in offsets)

    checked(function, whole(2, 8, 8, 8), whole(3, 3, 8, 8))


def test_a_stencil_keeps_its_rounding():
    def blur(x, k):
        return sum(x[i : i + 30, j : j + 30] * k[i, j] for i, j in itertools.product(range(3), repeat=2))

    x, k = (np.random.default_rng(0).random(shape, np.float32) for shape in ((32, 32), (3, 3)))
    assert [step["kind"] for step in checked(blur, x, k)] == ["loop"]


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_single_channel_filters_are_one_loop(function):
    assert [step["kind"] for step in checked(lambda x, k: function(x, k, "same"), whole(500), whole(7))] == ["loop"]


@pytest.mark.parametrize("channels", [12, 16])
def test_a_chain_is_reordered_only_at_its_ends(channels):
    def network(x, weights):
        for w in weights:
            x = np.maximum(nn.conv2d(x, w, padding=w.shape[-1] // 2, groups=channels // w.shape[1]) + x, 0)
        return x

    shapes = [(channels, 3, 3), (channels, 1, 1), (1, 3, 3), (channels, 3, 3)]
    weights = freeze([np.sign(whole(channels, *shape)) for shape in shapes])
    steps = checked(network, whole(2, channels, 14, 14), weights)
    assert [step["kind"] for step in steps] == ["reorder", *["onednn"] * 4, "reorder"]
    assert post_ops(steps) == [["add", "relu"]] * 4


def test_channels_stay_last_through_pooling_and_loops():
    def network(x, w):
        x = nn.max_pool2d(nn.conv2d(x, w, padding=1), 2)
        return nn.conv2d(np.floor(nn.conv2d(x, w, padding=1) / 64), w, padding=1)

    steps = checked(network, whole(1, 16, 32, 32), freeze(whole(16, 16, 3, 3)))
    assert [step["kind"] for step in steps] == ["reorder", "onednn", "loop", "onednn", "loop", "onednn", "reorder"]


def test_channels_last_needs_no_reorder():
    steps = checked(lambda x, w: nn.conv2d(x, w, layout="NHWC"), whole(1, 20, 20, 16), freeze(whole(16, 16, 3, 3)))
    assert [step["kind"] for step in steps] == ["onednn"]
