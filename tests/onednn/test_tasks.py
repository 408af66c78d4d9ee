"""A step is cut into tasks for its threads, and only a task that meets a NaN takes the exact route."""

import numpy as np
import pytest
from compare import assert_same
from layers import whole

import jitfuse
from jitfuse import freeze, nn
from jitfuse.frontend.guards.script import Script
from jitfuse.ir.node import OneDnn
from jitfuse.target import onednn


@pytest.fixture
def thread_count():
    before = jitfuse.get_num_threads()
    yield jitfuse.set_num_threads
    jitfuse.set_num_threads(before)


def product_of(f, *args):
    (plan,) = jitfuse.explain(f, *args).plans
    (call,) = (node.call for node in plan.graph if isinstance(node, OneDnn) and node.op != "reorder")
    return call


def convolution(**options):
    return lambda x, w: nn.conv2d(x, w, **options)


def transposed(*shape):
    return whole(*shape[::-1]).T


# The product, its operands, the shape of its bias, the threads, and a dimension that they cut with AVX2.
CUT = {
    "rows": (np.matmul, whole(301, 40), freeze(whole(40, 40)), (40,), 3, 2),
    "packed columns": (np.matmul, whole(3, 300), freeze(whole(300, 384)), (384,), 2, 1),
    "strided columns": (np.matmul, whole(2, 300), whole(300, 333), (333,), 3, 2),
    "transposed weights": (np.matmul, whole(2, 300), transposed(300, 333), (333,), 3, 2),
    "strided rows": (np.matmul, transposed(301, 40), whole(40, 40), (40,), 3, 1),
    "images": (convolution(padding=1), whole(4, 16, 9, 9), freeze(whole(32, 16, 3, 3)), (32, 1, 1), 2, 0),
    "channels": (convolution(padding=1), whole(1, 32, 5, 5), freeze(whole(128, 32, 3, 3)), (128, 1, 1), 2, 1),
    "groups": (convolution(padding=1, groups=64), whole(1, 64, 20, 20), whole(64, 1, 3, 3), (64, 1, 1), 2, 1),
    "blocked rows": (convolution(padding=1), whole(1, 32, 23, 20), freeze(whole(16, 32, 3, 3)), (16, 1, 1), 3, 2),
    "blocked pixels": (convolution(), whole(1, 96, 23, 20), freeze(whole(16, 96, 1, 1)), (16, 1, 1), 3, 2),
    "padded rows": (
        convolution(padding=((3, 1), (2, 2)), stride=2, dilation=2, layout="NHWC"),
        *(whole(1, 45, 30, 12), freeze(whole(16, 12, 3, 3)), (16,), 4, 2),
    ),
}


@pytest.mark.parametrize("name", CUT)
def test_tasks_make_up_the_whole(name, thread_count):
    product, x, w, bias, threads, dim = CUT[name]

    def layer(x, w, bias, residual):
        return np.maximum((product(x, w) + bias) * bias + residual, 0)

    thread_count(threads)
    f, others = jitfuse.compile(layer, strict=True), (w, whole(*bias), whole(*product(x, w).shape))
    with_nan = x.copy("K")
    with_nan.flat[[0, -1]] = np.nan
    for source in (x, with_nan, with_nan, x):
        assert_same(layer(source, *others), f(source, *others))
    cuts = dict(product_of(f, x, *others).cuts)
    assert dim in cuts if onednn.features().lanes == 8 else cuts


@pytest.mark.parametrize(("threads", "outputs", "side"), [(3, 16, 24), (2, 128, 5)])
def test_each_task_multiplies_its_own_padding_by_a_weight_that_is_not_finite(thread_count, threads, outputs, side):
    thread_count(threads)
    f, x, w = jitfuse.compile(convolution(padding=1), strict=True), whole(1, 32, side, side), whole(outputs, 32, 3, 3)
    w[1, 0, 0, 1] = w[-1, 0, 2, 1] = np.inf
    with np.errstate(all="ignore"):
        assert_same(f.__wrapped__(x, w), f(x, w))
    assert product_of(f, x, w).task_count >= threads


@pytest.mark.parametrize("width", [512, 640, 1024])
def test_one_row_is_shared_though_its_tasks_want_other_blocks_of_weights_than_the_whole(thread_count, width):
    thread_count(2)
    f, x, w = jitfuse.compile(lambda x, w: x @ w, strict=True), whole(1, width), freeze(whole(width, width))
    assert_same(x @ w, f(x, w))
    assert product_of(f, x, w).task_count >= 2


def test_no_task_is_left_with_nothing_but_padding(thread_count):
    thread_count(4)
    f = jitfuse.compile(convolution(padding=((0, 60), (1, 1)), layout="NHWC"), strict=True)
    x, w = whole(1, 2, 30, 16), freeze(whole(16, 16, 3, 3))
    assert_same(f.__wrapped__(x, w), f(x, w))


def test_any_number_of_threads_runs_the_same_tasks(thread_count, monkeypatch):
    test = Script.test
    monkeypatch.setattr(Script, "test", lambda self, op, *rest: None if op == "threads" else test(self, op, *rest))
    f, rng = jitfuse.compile(lambda x, w: np.maximum(x @ w, 0), strict=True), np.random.default_rng(0)
    x, w = rng.standard_normal((4, 500), np.float32), freeze(rng.standard_normal((500, 384), np.float32))
    thread_count(4)
    want = f(x, w)
    for threads in (1, 2, 3, 7):
        thread_count(threads)
        assert_same(want, f(x, w))
    assert f.cache_info().misses == 1


def reruns_of(f, *args):
    before = onednn.library().reruns()
    assert_same(f.__wrapped__(*args), f(*args))
    return onednn.library().reruns() - before


def with_nan_in(array, row):
    array = array.copy()
    array[row, 0] = np.nan
    return array


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_only_the_task_of_the_first_nan_in_a_source_runs_twice(thread_count, threads):
    thread_count(threads)
    f, x, w = jitfuse.compile(lambda x, w: np.maximum(x @ w, 0), strict=True), whole(600, 40), freeze(whole(40, 40))
    sources = [x if row is None else with_nan_in(x, row) for row in (None, 0, 0, None, 300, 599, None)]
    assert [reruns_of(f, source, w) for source in sources] == [0, 1, 0, 0, 0, 0, 0]
    assert product_of(f, x, w).task_count >= threads


def test_a_task_that_has_just_met_another_nan_goes_the_exact_route_first(thread_count):
    thread_count(2)
    f, x = jitfuse.compile(lambda x, w, r: np.maximum(x @ w + r, 0), strict=True), whole(600, 40)
    w, residuals = freeze(whole(40, 40)), [*[with_nan_in(x, 7)] * 3, x.copy(), x.copy()]
    assert [reruns_of(f, x, w, residual) for residual in residuals] == [1, 0, 0, 1, 0]


def test_earlier_nans_change_no_bit():
    """The exact route rounds GELU in another way, so its result must be kept only where the data need it."""

    def layer(x, w, r):
        y = np.maximum(x @ w + r, -1)
        return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y**3)))

    f, x, w = jitfuse.compile(layer, strict=True, fastmath=True), whole(600, 40) / 7, freeze(whole(40, 40) / 9)
    calls = [(x, w, x.copy()), (x, w, with_nan_in(x, 7)), (with_nan_in(x, 7), w, x)]
    first = [f(*args).tobytes() for args in calls]
    for number in (0, 1, 1, 0, 2, 2, 1, 0):
        assert f(*calls[number]).tobytes() == first[number]
    assert f.cache_info().misses == 1
