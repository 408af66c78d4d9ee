"""The generated GEMM against NumPy, on values whose sums are exact in any order."""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from products import check, compiled, data, fenced, steps, threads

import jitfuse
from jitfuse.codegen import jit
from jitfuse.codegen.cpu import Cpu, host_cpu
from jitfuse.codegen.gemm import emit, helpers
from jitfuse.target import machine


def matmul(a, b):
    return a @ b


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(13, 7, 29), (2, 300, 35), (211, 9, 3), (5, 70_001, 6), (131, 263, 277), (601, 257, 19)]
)
def test_odd_sizes(m, k, n, dtype):
    check(matmul, data(m, k, dtype=dtype), data(k, n, dtype=dtype), kinds=None)


LAYOUTS = {
    "transposed": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "stepped": lambda x: np.repeat(x, 3, axis=1)[:, ::3],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strided_operands(layout):
    check(matmul, LAYOUTS[layout](data(37, 261)), LAYOUTS[layout](data(261, 43)))


def test_broadcast_operands():
    check(matmul, np.broadcast_to(data(50), (20, 50)), np.broadcast_to(data(50, 1), (50, 30)))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_integers_wrap(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    check(matmul, *(rng.integers(info.min, info.max, shape, dtype) for shape in ((23, 270), (270, 75))))


@pytest.mark.parametrize("dtype", [bool, np.float16, np.complex64, np.complex128])
def test_other_dtypes(dtype):
    check(matmul, data(21, 33, dtype=dtype), data(33, 19, dtype=dtype), kinds=None)


BATCHES = [((7, 9, 10), (7, 10, 11)), ((3, 40, 10), (10, 11)), ((9, 10), (4, 10, 11)), ((2, 1, 9, 10), (3, 10, 11))]


@pytest.mark.parametrize(("left", "right"), BATCHES)
@pytest.mark.parametrize("prepare", [lambda b: b, jitfuse.freeze], ids=["plain", "frozen"])
def test_batches(left, right, prepare):
    check(matmul, data(*left), prepare(data(*right)))


FUSED = {
    "bias and relu": lambda a, b, r: np.maximum(a @ b + r[0], 0),
    "column": lambda a, b, r: (a @ b) * r[:, :1] - r,
    "other dtype": lambda a, b, r: (a @ b > r).astype(np.int8),
    "transposed result": lambda a, b, r: np.ascontiguousarray((a @ b + r).T),
    "reshaped result": lambda a, b, r: (a @ b).reshape(5, 10, 4, 9).transpose(2, 0, 3, 1) + 1,
    "merged heads": lambda a, b, r: (a @ b).reshape(5, 10, 36).transpose(1, 0, 2).reshape(10, 180) + 1,
    "flat result": lambda a, b, r: (a @ b).ravel() + r.ravel(),
    "two results": lambda a, b, r: (y := a @ b + r, y * y),
    "position": lambda a, b, r: np.tril(a @ b),
    "gather": lambda a, b, r: a @ b + r.ravel()[np.arange(36) * 7],
    "cast operands": lambda a, b, r: a.astype(np.int16) @ b.astype(np.float32).astype(float),
    "computed operands": lambda a, b, r: (a - 1) @ np.abs(b),
    "gathered operands": lambda a, b, r: a[np.arange(50) ** 2 % 50] @ b[:, np.arange(36) ** 2 % 36],
    "joined operands": lambda a, b, r: np.hstack([a, r]) @ np.vstack([b, r[:36]]),
    "rolled operands": lambda a, b, r: np.roll(a, 3, axis=0) @ np.roll(b, 5, axis=0),
}


@pytest.mark.parametrize("name", FUSED)
def test_one_step(name):
    check(FUSED[name], data(50, 270), data(270, 36), data(50, 36))


APART = {
    "also returned": (lambda a, b: (y := a @ b, y + 1), ["gemm", "loop"]),
    "used at two places": (lambda a, b: (y := a @ b) + y.T, ["gemm", "loop"]),
    "broadcast": (lambda a, b: a @ b + a[:3, :1, None], ["gemm", "loop"]),
    "permuted": (lambda a, b: (a @ b).ravel()[np.arange(1600) * 7 % 1600] + 1, ["gemm", "loop"]),
    "reduced": (lambda a, b: (a @ b).max(axis=1), ["gemm", "loop"]),
    "beside a reduction": (lambda a, b: a @ b + a.sum(axis=0), ["loop", "gemm"]),
    "two products": (lambda a, b: a @ b + b @ a, ["gemm", "gemm"]),
    "two layers": (lambda a, b: np.maximum(a @ b + 1, 0) @ b + 1, ["gemm", "gemm"]),
}


@pytest.mark.parametrize("name", APART)
def test_several_steps(name):
    function, kinds = APART[name]
    check(function, data(40, 40), data(40, 40, seed=1), kinds=kinds)


def test_writes():
    def into_operand(x, w):
        x += x @ w

    def over_weights(x, w):
        w[...] = (x + 1).T @ (x @ w)

    def overwritten_before_use(x, w):
        y = x @ w
        w[...] = 0
        return y + 1

    def descend(x, w):
        w[1:] -= 0.5 * (x[:, 1:].T @ x)

    for function in (into_operand, over_weights, overwritten_before_use):
        check(function, data(150, 300), data(300, 300), kinds=None)
    check(descend, data(150, 300), data(300, 300))


@pytest.mark.parametrize("shape", [(67, 40), (203, 300), (401, 33), (3, 70, 40)])
@pytest.mark.parametrize(("dtype", "count"), [(np.float64, 1), (np.complex64, 3)])
def test_product_with_own_transpose(shape, dtype, count):
    def gram(a, r):
        return a @ a.swapaxes(-1, -2) + r

    args = data(*shape, dtype=dtype), data(shape[-2], shape[-2], dtype=dtype)
    with threads(count):
        check(gram, *args)
        assert "one triangle" in steps(gram, *args)[0]["notes"][1]  # it takes two tiles' width, which is up to 64
        check(gram, data(27, 40, dtype=dtype), data(27, 27, dtype=dtype))


@pytest.mark.parametrize("prepare", [lambda w: w, jitfuse.freeze], ids=["plain", "frozen"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("how", [{"padding": 1}, {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}], ids=str)
def test_convolution(how, layout, prepare):
    def layer(x, w):
        return np.maximum(jitfuse.nn.conv2d(x, w, layout=layout, **how), 0)

    x = data(2, 34, 19, 23) if layout == "NCHW" else data(2, 19, 23, 34)
    check(layer, x, prepare(data(22, 34 // how.get("groups", 1), 3, 3)))


def test_windows_as_a_matrix():
    def layer(x, w):
        return sliding_window_view(x, (3, 3), axis=(0, 1)).reshape(-1, 45) @ w

    check(layer, data(30, 31, 5), data(45, 17))


def test_frozen_operands_are_packed_once():
    function, x = compiled(lambda x, w: x @ w.T), data(20, 300)
    first, second = (jitfuse.freeze(data(45, 300, seed=seed)) for seed in (1, 2))
    before = jitfuse.stats()["weights_packed"]
    for w in (first, second, first, second):
        np.testing.assert_array_equal(function(x, w), x @ w.T)
    assert jitfuse.stats()["weights_packed"] == before + 2
    assert "packs nothing" in jitfuse.explain(function, x, first).to_dict()["steps"][0]["notes"][1]


def test_matrix_times_vector_is_a_loop():
    check(matmul, data(50, 60), data(60), kinds=["loop"])


@pytest.mark.parametrize(
    ("left", "right"), [((37, 270), (270, 21)), ((300,), (300, 70)), ((70, 300), (300,)), ((5, 2, 2), (5, 2, 2)),
                        ((3, 9001), (9001, 4)), ((40,), (40,))]
)  # fmt: skip
def test_complex(left, right):
    a, b = data(*left, dtype=complex), data(*right, dtype=complex)
    check(matmul, a, jitfuse.freeze(b), kinds=None)
    check(lambda a, b: a.conj() @ b + 1j, np.asfortranarray(a), b, kinds=None)


def test_float32_without_gain_from_onednn():
    a = data(64, 64, dtype=np.float32)
    for function in (
        lambda a: a @ a.T,
        lambda a: a @ a[:, :3],
        lambda a: a.reshape(16, 16, 16) @ a.reshape(16, 16, 16),
    ):
        assert [step["kind"] for step in jitfuse.explain(function, a).to_dict()["steps"]] == ["gemm"]


def test_work_on_frozen_operands_alone():
    check(lambda x, v, w: x @ (v @ w), data(20, 30), *jitfuse.freeze([data(30, 40), data(40, 25)]))


def test_switch():
    function = jitfuse.compile(matmul, disable={"gemm"})
    assert {step["kind"] for step in jitfuse.explain(function, data(30, 30), data(30, 30)).to_dict()["steps"]} == {
        "loop"
    }


def test_special_values():
    a, b = data(20, 300), data(300, 21)
    a[3, 299], a[4, 0], b[7, 20], a[5] = np.nan, np.inf, -np.inf, -0.0
    with np.errstate(invalid="ignore"):
        check(matmul, a, b)
    assert not np.signbit(compiled(matmul)(a, abs(b))[5, :20]).any()


def test_epilogue_rounds_each_operation():
    scale, shift = np.random.default_rng(0).random((2, 30, 30))
    check(lambda a, scale, shift: (a @ a) * scale + shift, data(30, 30), scale, shift)


@pytest.mark.parametrize(("m", "k", "n"), [(150, 600, 170), (16, 40_000, 16)])
def test_error_and_thread_counts(m, k, n):
    rng, results = np.random.default_rng(0), []
    a, b = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
    planned_for_one = compiled(matmul)
    for count in (1, 2, 5):
        with threads(count):
            results += [compiled(matmul)(a, b), planned_for_one(a, b)]
    assert all(np.array_equal(result, results[0]) for result in results)
    exact = a.astype(float) @ b
    assert abs(results[0] / exact - 1).max() < 8 * np.finfo(np.float32).eps


@pytest.mark.parametrize("function", [matmul, lambda a, b: b.T @ a.T], ids=["plain", "transposed"])
@pytest.mark.parametrize(("m", "k", "n"), [(7, 9, 11), (67, 259, 75)])
def test_reads_stay_inside_arrays(m, k, n, function):
    a, b, ours = data(m, k, dtype=np.float32), data(k, n, dtype=np.float32), compiled(function)
    for at_end in (False, True):
        np.testing.assert_array_equal(ours(fenced(a, at_end), fenced(b, at_end)), function(a, b))


def test_without_wide_vectors(monkeypatch):
    monkeypatch.setattr(machine, "host", lambda: machine.Target(dataclasses.replace(host_cpu(), features=frozenset())))
    check(matmul, data(37, 270), data(270, 43))


@pytest.mark.parametrize(
    ("cpu", "instruction", "count"),
    [
        (Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", frozenset({"avx2", "fma", "avx512f"})), "vfmadd", 24),
        (Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})), "fmla", 24),
    ],
    ids=["AVX-512", "NEON"],
)
def test_tiles_of_other_processors(cpu, instruction, count, monkeypatch):
    """Its code is only looked at. The same tiles then run here, in narrower vectors."""
    kernels, to_llvm, object_code = [], emit.to_llvm, jit.object_code
    monkeypatch.setattr(machine, "host", lambda: machine.Target(cpu))
    monkeypatch.setattr(emit, "to_llvm", lambda *args: kernels.append(to_llvm(*args)) or kernels[-1])
    monkeypatch.setattr(jit, "object_code", lambda ir, _: object_code(ir, host_cpu()))
    check(matmul, data(37, 272), data(272, 75))
    assert max(jit.assembly(ir, cpu).count(instruction) for ir in helpers.called_in(kernels[0], cpu)) >= count
