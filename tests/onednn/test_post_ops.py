"""Which consumers of a product become post-ops, and that each gives NumPy's answer."""

import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from compare import assert_same
from harness import traced
from layers import checked, of_kind, post_ops, whole

import jitfuse
from jitfuse import freeze, nn
from jitfuse.base.options import Options
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Output
from jitfuse.ir.node import OneDnn
from jitfuse.ir.onednn import Tensor
from jitfuse.ir.verify import verify
from jitfuse.ops.core.registry import call
from jitfuse.passes.onednn.select import select_onednn
from jitfuse.passes.simplify import simplify
from jitfuse.target import machine, onednn

M, K, N = 20, 24, 19
X, W = whole(M, K), whole(K, N)
both_forms = pytest.mark.parametrize("kept", [np.asarray, freeze], ids=["plain", "frozen"])

EXACT = [
    (["relu"], lambda y: np.maximum(y, 0)),
    (["relu"], lambda y: np.maximum(0.0, y)),
    (["relu"], lambda y: y.clip(min=0)),
    (["relu"], lambda y: np.where(y < 0, 0, y)),
    (["positive_part"], lambda y: np.where(0 < y, y, 0)),  # noqa: SIM300
    (["leaky_relu"], lambda y: np.where(y > 0, y, y * 0.1)),
    (["leaky_relu"], lambda y: np.where(y <= 0, 3 * y, y)),
    (["leaky_relu"], lambda y: np.maximum(0.01 * y, y)),
    (["clip"], lambda y: np.clip(y, -1, 6)),
    (["clip"], lambda y: np.maximum(np.minimum(y, 6), 0)),
    (["minimum"], lambda y: np.minimum(y, 2)),
    (["maximum", "minimum"], lambda y: np.clip(y, 2, -2)),
    (["absolute"], abs),
    (["square"], lambda y: y**2),
    (["tanh"], np.tanh),
    (["linear"], lambda y: -y),
    (["linear"], lambda y: y * -0.3),
    (["linear", "linear"], lambda y: 0.1 - y),
    (["divide"], lambda y: y / 3),
    (["linear", "relu", "linear", "square", "clip"], lambda y: np.square(np.maximum(y * 3, 0) - 0.7).clip(1, 50)),
]
SPECIAL = [0, 1e-45, 1e-38, 1e-20, 1e-6, 1e-3, 0.3, 1, 5.9, 6, 9.1, 88.5, 200, 3e38, np.inf, np.nan]


@both_forms
@pytest.mark.parametrize(("names", "activation"), EXACT)
def test_exact_on_special_values(names, activation, kept):
    """Each row of the product holds one value, and with no NaN among them the fast route is what is tested."""
    w = np.zeros((8, N), np.float32)
    w[0] = 1
    for values in (SPECIAL[:-2], SPECIAL):
        x = np.array([[sign * value, *[0] * 7] for value in values for sign in (1, -1)], np.float32)
        steps = checked(lambda x, w: activation(x @ w), x, kept(w), ulps=4 * (names == ["tanh"]))
        assert post_ops(steps) == [names] and steps[-1]["kind"] == "onednn"


def test_tanh_of_a_large_result_is_left_to_a_generated_loop():
    x, w = np.linspace(-1, 1, 1 << 16, dtype=np.float32).reshape(-1, 16), np.eye(16, dtype=np.float32)
    steps = checked(lambda x, w: np.tanh(x @ w), x, w, ulps=4)
    assert post_ops(steps) == [[]] and steps[-1]["kind"] == "loop"


def test_tanh_is_within_two_ulp():
    x = np.geomspace(1e-38, 20, 1 << 16, dtype=np.float32).reshape(-1, 16)
    want = np.tanh(x.astype(np.float64)).astype(np.float32)
    steps = checked(lambda x, w: np.tanh(x @ w), x, np.eye(16, dtype=np.float32), want=want, ulps=2, fastmath=True)
    assert post_ops(steps) == [["tanh"]]


def sigmoid(y):
    return 1 / (1 + np.exp(-y))


APPROXIMATE = [
    ("sigmoid", sigmoid),
    ("sigmoid", scipy.special.expit),
    ("sigmoid", lambda y: np.reciprocal(np.exp(-1 * y) + 1)),
    ("swish", lambda y: y * sigmoid(y)),
    ("swish", lambda y: y / (np.exp(-y) + 1)),
    ("swish", lambda y: sigmoid(1.702 * y) * y),
    ("gelu_tanh", lambda y: 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))),
    ("gelu_tanh", lambda y: y * (np.tanh((0.044715 * y**3 + y) * math.sqrt(2 / math.pi)) + 1) / 2),
    ("gelu_erf", lambda y: y * 0.5 * (1.0 + scipy.special.erf(y / math.sqrt(2)))),
]


@pytest.mark.parametrize(("name", "activation"), APPROXIMATE)
def test_approximations_need_fastmath(name, activation):
    args = X / 8, freeze(W), whole(N)
    for fastmath, kinds in ((False, ["onednn", "loop"]), (True, ["onednn"])):
        f = jitfuse.compile(lambda x, w, b: activation(x @ w + b), strict=True, fastmath=fastmath)
        np.testing.assert_allclose(f(*args), f.__wrapped__(*args), rtol=1e-5, atol=1e-6)
        steps = jitfuse.explain(f, *args).to_dict()["steps"]
        assert [step["kind"] for step in steps] == kinds
        assert post_ops(steps) == [[name]] if fastmath else name not in post_ops(steps)[0]


def test_a_near_miss_is_not_gelu():
    def almost(x, w):
        y = x @ w
        return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.05 * y**3)))

    assert post_ops(jitfuse.explain(jitfuse.compile(almost, fastmath=True), X, W).to_dict()["steps"]) == [[]]


def strided(array):
    """The same items with other strides."""
    return [array, np.asfortranarray(array), np.flip(np.flip(array).copy()), np.repeat(array, 2, -1)[..., ::2]]


@both_forms
@pytest.mark.parametrize("shape", [(M, N), (N,), (1, N), (M, 1), (1, 1)])
def test_residual_shapes_and_strides(shape, kept):
    for residual in strided(whole(*shape)):
        want = np.maximum(X.astype(np.float64) @ W * 2 + residual, 0).astype(np.float32)
        steps = checked(lambda x, w, r: np.maximum(x @ w * 2 + r, 0), X, kept(W), residual, want=want)
        assert post_ops(steps) == [["linear", "add", "relu"]]
        assert_same(whole(*shape), residual)


@both_forms
def test_residual_is_bound_anew(kept):
    f, w = jitfuse.compile(lambda x, w, r: x @ w + r, strict=True), kept(W)
    for seed in range(3):
        assert_same(X @ W + whole(M, N, seed=seed), f(X, w, whole(M, N, seed=seed)))


@both_forms
@pytest.mark.parametrize("op", [np.subtract, np.multiply, np.divide, np.maximum, np.minimum, lambda y, r: r - y])
def test_binary_post_ops_keep_special_operands(op, kept):
    r = whole(M, N)
    r[0, :4] = np.nan, np.inf, -np.inf, 1e-40
    assert len(checked(lambda x, w, r: op(x @ w + 0.5, r), X, kept(W), r)) == 1


def test_a_value_that_is_needed_elsewhere_ends_the_chain():
    def function(x, w, b):
        y = x @ w + b
        return np.maximum(y, 0), y

    assert [step["ops"] for step in checked(function, X, W, whole(N))] == [["matmul", "add"], ["maximum"]]


def test_two_products_share_one_addition():
    steps = checked(lambda x, v, w: np.maximum(x @ v + x @ w, 0), X, whole(K, N, seed=1), W)
    assert sorted(post_ops(steps)) == [[], ["add", "relu"]]


def test_an_operand_may_be_the_reshaped_end_of_another_chain():
    steps = checked(lambda x, v, w: (x @ v).reshape(4, 5, N) + (x @ w).reshape(4, 5, N), X, whole(K, N, seed=1), W)
    assert sorted(post_ops(steps)) == [[], ["add"]]


def test_a_long_chain_goes_on_in_a_loop():
    def function(x, w):
        y = x @ w
        for _ in range(20):
            y = abs(y - 1)
        return y

    assert [len(step.get("post_ops", ())) for step in checked(function, X, W)] == [32, 0]


def test_operands_are_read_before_they_are_overwritten():
    def function(x, w, r):
        y = x @ w
        x[:], w[0] = 0, 1
        y = y + r
        r *= 2
        return np.maximum(y, 0)

    args, twins = ([X.copy(), W.copy(), whole(M, N)] for _ in range(2))
    assert_same([function(*args), args], [jitfuse.compile(function, strict=True)(*twins), twins])


def test_switches():
    function = lambda x, w: np.maximum(x @ w, 0)  # noqa: E731
    assert post_ops(checked(function, X, W, disable={"post_ops"})) == [[]]
    assert post_ops(checked(function, X, W, disable={"onednn"})) == []


def test_a_nan_in_earlier_work_causes_no_rerun():
    f, noise = jitfuse.compile(lambda x, w: np.maximum(x @ w, 0), strict=True), np.full(1 << 18, np.inf, np.float32)
    x, w, reruns = whole(64, 64), whole(64, 64, seed=1), onednn.library().reruns()
    invalid = jitfuse.compile(lambda a: a - a, strict=True)
    for _ in range(3):
        invalid(noise)
        assert_same(f.__wrapped__(x, w), f(x, w))
    assert onednn.library().reruns() == reruns


def test_fastmath_folds_batch_norm_into_frozen_weights():
    def layer(x, w, stats):
        mean, variance, gain, shift = (row[:, None, None] for row in stats)
        return np.maximum((nn.conv2d(x, w, stats[3], padding=1) - mean) / np.sqrt(variance + 1e-5) * gain + shift, 0)

    args = whole(1, 8, 9, 9), freeze(whole(16, 8, 3, 3)), freeze(whole(4, 16) + 4)
    assert post_ops(checked(layer, *args)) == [["subtract", "divide", "multiply", "add", "relu"]]
    fast = jitfuse.compile(layer, strict=True, fastmath=True)
    np.testing.assert_allclose(fast(*args), layer(*args), rtol=1e-5, atol=1e-4)
    assert post_ops(jitfuse.explain(fast, *args).to_dict()["steps"]) == [["relu"]]


@both_forms
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, r: np.maximum(x @ w + r, 0),
        lambda x, w, r: np.dot(x, w) + r,
        lambda x, w, r: nn.conv1d(x[None, :8], w.T.reshape(N, 8, 3), padding=1),
    ],
)
def test_bfloat16(function, kept):
    x, w, r = (a.astype(ml_dtypes.bfloat16) for a in (X, W, whole(M, N)))
    assert len(of_kind("onednn", checked(function, x, kept(w), r))) == 1


@pytest.mark.parametrize(("fastmath", "operands"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_stays_narrow_where_the_hardware_multiplies_it(monkeypatch, fastmath, operands):
    """The instruction drops denormals. Few machines have it, so consent is faked, and NumPy evaluates the graph."""

    def consent(asked):
        return asked._replace(weights=Tensor.plain(asked.weights.dims, dtype=asked.weights.dtype))

    def layer(x, w):
        return np.maximum(nn.conv1d(x, w, padding=1), 0)

    host = machine.host().cpu
    target = machine.Target(Cpu(host.triple, host.name, host.features | {"avx512bf16"}))
    monkeypatch.setattr(onednn, "accepted", consent)
    monkeypatch.setattr(onednn, "without_post_ops", consent)
    args = [whole(*shape).astype(ml_dtypes.bfloat16) for shape in ((2, 6, 20), (10, 6, 3))]
    program, result = traced(lambda x, w: np.maximum(call(nn.conv1d, x, w, padding=1), 0), *args)
    program.graph.outputs = [Output(result.storage.value, result.storage.order)]
    graph = select_onednn(simplify(program.graph), Options(fastmath=fastmath), target)
    verify(graph)
    (made,) = (node.call for node in graph if isinstance(node, OneDnn))
    assert (made.source.dtype, made.weights.dtype, made.result.dtype) == (operands, operands, "float32")
    assert_same(layer(*args), evaluate.run(graph, args)[0])


def test_the_evaluator_knows_what_a_step_means():
    def block(x, w, b):
        y = np.clip(nn.conv2d(x, w, b, padding=2, dilation=2, groups=2) - x, 0, 6)
        return y.reshape(-1, 36) @ w.reshape(36, -1)

    args = [whole(2, 32, 6, 6), whole(32, 16, 3, 3), whole(32)]
    (plan,) = jitfuse.explain(block, *args).plans
    assert {node.op for node in plan.graph if isinstance(node, OneDnn)} == {"convolution", "matmul", "reorder"}
    inputs = {node.slot: args[[a.shape for a in args].index(node.shape)] for node in plan.data.inputs}
    assert_same(block(*args), evaluate.run(plan.graph, inputs)[0])
