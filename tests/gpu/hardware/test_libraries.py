"""cuBLASLt and cuDNN themselves: every layout that they are given, and what they make of NaN, rounding and replays."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from gpu.plans import checked, kinds, plan_of
from gpu.products import route
from layers import whole
from numpy.lib.stride_tricks import sliding_window_view

import jitfuse
from jitfuse import nn

pytestmark = pytest.mark.usefixtures("small_products_count")


def laid_out(array, rng):
    """The same items in a random order of the axes, perhaps with gaps, at any alignment."""
    order = rng.permutation(array.ndim)
    margins = rng.integers(0, 4, array.ndim) * rng.integers(2)
    room = np.zeros([array.shape[axis] + margins[axis] for axis in order], array.dtype).transpose(np.argsort(order))
    view = room[tuple(slice(margin, None) for margin in margins)]
    view[...] = array
    return view


def spoilt(array, rng):
    array = array.copy()
    array.flat[[0, *rng.integers(0, array.size, 2)]] = np.inf, np.nan, -np.inf
    return array


@pytest.mark.parametrize("seed", range(90))
def test_products_in_any_layout(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64, np.float32, np.complex64, np.complex128, np.float16][seed % 6]
    rows, depth, columns = rng.choice([55, 64, 72, 129], 3)
    batches = [[(), ()], [(3,), (3,)], [(3,), ()], [(), (4,)], [(2, 1), (3,)]][seed % 5]
    a, b = whole(*batches[0], rows, depth, dtype=dtype), whole(*batches[1], depth, columns, seed=1, dtype=dtype)
    if a.dtype.kind == "c":
        a, b = a + 1j * a[..., ::-1], b - 1j * b[..., ::-1]
    c = whole(*[(columns,), (a @ b).shape, (rows, 1)][rng.integers(3)], dtype=dtype)
    order = rng.permutation((a @ b).ndim).tolist()
    function = [lambda a, b, c: a @ b + c, lambda a, b, c: (a @ b).transpose(order).copy() + 0][seed % 7 < 3]
    assert "cublas" in route(function, *(laid_out(x, rng) for x in (a, b, c)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_heads_are_read_and_written_in_place(dtype):
    def mix(a, b):
        return (a.transpose(1, 0, 2) @ b).transpose(1, 0, 2).astype(dtype, order="C")

    assert route(mix, whole(128, 6, 24, dtype=dtype), whole(6, 24, 40, dtype=dtype)) == "cublas"


def test_a_batch_may_be_longer_than_a_grid():
    a = np.resize(whole(101, 28, 28), (66_000, 28, 28))
    assert route(np.matmul, a, a) == "cublas"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "images, filters, options",
    [
        ((70_000, 1, 1, 6), (12, 1, 1, 3), {"padding": (0, 1)}),
        ((1, 1, 1, 200_000), (12, 1, 1, 5), {"padding": (0, 2)}),
        ((1, 2, 1, 2000), (12, 2, 1, 301), {"padding": (0, 150)}),
        ((1, 3, 1, 9000), (16, 3, 1, 3), {"padding": (0, 512), "dilation": (1, 512)}),
        ((2, 3, 300, 300), (16, 3, 21, 21), {"padding": 10, "stride": 12}),
        ((1, 300, 12, 12), (3600, 1, 3, 3), {"padding": 1, "groups": 300}),
    ],
)
def test_convolutions_of_unusual_proportions(images, filters, options, dtype):
    x, w, bias = (whole(*shape, dtype=dtype) for shape in (images, filters, filters[:1]))
    w.flat[0] = np.inf
    assert "cudnn" in route(lambda x, w, bias: nn.conv2d(x, w, bias, **options), x, w, bias)


@pytest.mark.parametrize("shape", [(8192, 256, 512), (256, 256, 512), (4096, 512, 10), (64, 20_000, 64)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_gets_through_a_relu(shape, dtype):
    rng = np.random.default_rng(0)
    a, b, c = (spoilt(whole(*each, dtype=dtype), rng) for each in (shape[:2], shape[1:], shape[2:]))
    assert "cublas" in route(lambda a, b, c: np.maximum(a @ b + c, 0), a, b, c)


CONVOLUTIONS = list(itertools.product([1, 2, 3], [1, 2], [1, 2], [1, 2, "depthwise"], [np.float32, np.float64]))


@pytest.mark.parametrize("rank, stride, dilation, groups, dtype", CONVOLUTIONS)
def test_convolutions_in_every_combination(rank, stride, dilation, groups, dtype):
    rng = np.random.default_rng(CONVOLUTIONS.index((rank, stride, dilation, groups, dtype)))
    inputs = int(rng.choice([3, 8, 16]))
    groups, inputs = (inputs, 1) if groups == "depthwise" else (groups, inputs)
    x = whole(3, groups * inputs, *[[4000], [57, 48], [15, 18, 21]][rank - 1], dtype=dtype)
    w = whole(groups * int(rng.choice([12, 19, 32])), inputs, *rng.integers(3, 5, rank), dtype=dtype)
    padding = [0, dilation, [(0, 1)] * rank][rng.integers(3)]
    layout = ["NC" + "DHW"[-rank:], "N" + "DHW"[-rank:] + "C"][rng.integers(2)]
    x = np.ascontiguousarray(np.moveaxis(x, 1, layout.index("C")))
    convolve = getattr(nn, f"conv{rank}d")

    def layer(x, w, bias):
        return convolve(x, w, bias, stride, padding, dilation, groups, layout)

    assert "cudnn" in route(layer, spoilt(x, rng), spoilt(w, rng), whole(len(w), dtype=dtype))


def test_windows_with_a_plain_axis_among_them():
    def down_the_columns(x, w):
        return np.einsum("nchwi,oci->nohw", sliding_window_view(x[1:, 1:], 3, axis=2), w)

    assert "cudnn" in route(down_the_columns, whole(5, 9, 21, 17), whole(16, 8, 3))


@pytest.mark.parametrize(
    "function, shapes",
    [
        (np.matmul, [(64, 50_000), (50_000, 64)]),
        (np.matmul, [(1024, 1024), (1024, 1024)]),
        (lambda x, w: nn.conv2d(x, w, padding=1), [(8, 64, 28, 28), (64, 64, 3, 3)]),
        (lambda x, w: nn.conv2d(x, w, padding=1, layout="NHWC"), [(1, 7, 7, 512), (64, 512, 3, 3)]),
    ],
)
def test_rounding_is_float32s_and_the_same_on_every_run(function, shapes):
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    exact = function(np.float64(a), np.float64(b))

    def results(**options):
        compiled = jitfuse.compile(function, device="cuda", strict=True, **options)
        found = [compiled(a, b) for _ in range(5)]
        assert all(np.array_equal(found[0], other) for other in found)
        return abs(found[0] - exact).max() / abs(exact).max()

    assert results() < 1e-5 < results(fastmath=True) < 1e-2


def test_denormals_are_kept():
    tiny = np.float32(2.0**-140)
    assert route(np.matmul, whole(256, 256) * tiny, whole(256, 256)) == "cublas"
    assert route(nn.conv2d, whole(4, 16, 20, 20) * tiny, whole(16, 16, 3, 3)) == "cudnn"


@pytest.mark.parametrize("groups", [1, 4])
def test_a_loop_of_library_calls_is_replayed(groups):
    def evolve(x, w, m, bias):
        for _ in range(60):
            x = np.sign(nn.conv2d(x, w, padding=1, groups=groups) @ m + bias) @ m + bias
        return x

    compiled = checked(evolve, whole(2, 64, 32, 32), whole(64, 64 // groups, 3, 3), whole(32, 32), whole(32))
    assert {"cudnn", "cublas"} <= {*kinds(compiled)}
    assert plan_of(compiled).on_gpu.counts()["replays"]
