"""How the GEMM's tiles multiply: in shared helpers, by dot products, and without the zeros of a relu."""

import numpy as np
import pytest
from products import check, compiled, data, fenced, steps, threads

import jitfuse
from jitfuse.codegen import cache, jit
from jitfuse.codegen.gemm import emit
from jitfuse.target import machine


def rectified(x, w):
    return np.maximum(x, 0) @ w


def kernels(function, *args):
    return [step.details["kernel"] for step in jitfuse.explain(function, *args).plans[0].steps if step.kind == "gemm"]


def test_products_share_the_code_of_their_tiles(monkeypatch):
    modules, object_code = [], jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda ir, cpu: modules.append(ir) or object_code(ir, cpu))
    with cache.cold():
        function = compiled(lambda a, b, c: (a @ b + 1) @ c)
        function(data(48, 128), *jitfuse.freeze([data(128, 192), data(192, 64)]))
    assert len(modules) == 3 and sum("@jitfuse_gemm_outer_products" in ir for ir in modules) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_narrow_result_is_made_of_dot_products(dtype):
    for function, a, b in [
        (lambda a, b: a @ b + 1, fenced(data(39, 1101, dtype=dtype), True), jitfuse.freeze(data(1101, 3, dtype=dtype))),
        (lambda a, b: a @ b.T, fenced(data(3, 301, dtype=dtype), True), fenced(data(50, 301, dtype=dtype), True)),
    ]:
        assert "dot products" in steps(function, a, b)[0]["notes"][1]
        np.testing.assert_array_equal(compiled(function)(a, b), function(a, b))


@pytest.mark.parametrize(("rows", "dtype"), [(1, np.float32), (29, np.float32), (29, np.float64)])
def test_skipping_zeros_changes_no_bit(rows, dtype):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((rows, 333), dtype), rng.standard_normal((333, 300), dtype)
    broken = w.copy()
    broken[5, 7], broken[9, 7], broken[300, 200] = np.inf, -np.inf, np.nan
    skipping, cpu = compiled(rectified), machine.host().cpu
    method = "sparse" if cpu.is_x86 and cpu.vector_bytes >= 32 else "deep"
    for weights in jitfuse.freeze([w, broken, w * np.finfo(dtype).tiny]):
        assert [kernel.method for kernel in kernels(skipping, x, weights)] == [method]
        for rows_of_x in (x, abs(x), -abs(x), np.where(x > 2.5, np.nan, x), x * np.finfo(dtype).tiny):
            with np.errstate(all="ignore"):
                got, want = skipping(rows_of_x, weights), rectified(rows_of_x, weights)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
            assert got[got == got].tobytes() == skipping_nothing(skipping, rows_of_x, weights)[got == got].tobytes()


def skipping_nothing(function, x, w):
    """Return what the same kernel gives for rows among which there are too few zeros to skip."""
    crowd = np.ones((len(x), 8, x.shape[1]), x.dtype)
    crowd[:, 0] = x
    return function(crowd.reshape(-1, x.shape[1]), w)[::8]


def test_the_switch_for_skipping_zeros():
    function = jitfuse.compile(rectified, strict=True, disable={"zero_skipping"})
    assert [kernel.method for kernel in kernels(function, data(9, 256), jitfuse.freeze(data(256, 256)))] == ["deep"]


def test_a_layer_keeps_its_epilogue_before_a_norm():
    def layer(x, w, b):
        y = x @ w + b + x
        return y - y.mean(axis=1, keepdims=True), y

    first, second = steps(layer, data(20, 70), *jitfuse.freeze([data(70, 70), data(70)]))
    assert first["ops"] == ["matmul", "add", "add"] and second["kind"] == "loop"


def test_symbolic_rows_are_read_in_place(monkeypatch):
    emitted, to_llvm = [], emit.to_llvm
    monkeypatch.setattr(emit, "to_llvm", lambda gemm, cpu: emitted.append(gemm) or to_llvm(gemm, cpu))
    function, w = compiled(lambda x, w: x @ w + 1), jitfuse.freeze(data(150, 130))
    for rows in (20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 2, 47):
        with cache.cold():
            np.testing.assert_array_equal(function(fenced(x := data(rows, 150), True), w), x @ w + 1)
    kernel = emitted[-1]
    assert kernel.sizes and not kernel.a.is_packed and not kernel.b.is_packed


@pytest.mark.parametrize(
    ("m", "k", "n", "prepare"),
    [(1, 8192, 1024, jitfuse.freeze), (32, 3072, 768, jitfuse.freeze), (128, 384, 1536, jitfuse.freeze),
     (500, 300, 500, np.asarray), (4, 700_001, 4, np.asarray)],
)  # fmt: skip
def test_there_are_tasks_for_many_threads(m, k, n, prepare):
    a, b = np.ones((m, k), np.float32), prepare(np.ones((k, n), np.float32))
    with threads(64):
        function = compiled(lambda a, b: a @ b)
        tasks = kernels(function, a, b)[0].blocks
        assert tasks >= 64 or (tasks >= 32 and max(m, 6) * k * n <= tasks * 2_000_000)  # which are short
        assert (function(a, b) == k).all()


def test_sums_do_not_overwrite_what_the_epilogue_reads():
    def update(r, a, b):
        r[...] = r * 2 + a @ b

    check(update, data(40, 70), data(40, 600), data(600, 70))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_depth_of_zero_clears_the_result(dtype):
    def products(r, s, a, b, keep):
        r[...] = a[:, keep] @ b[keep]
        s[...] = np.abs(a[:, keep]) @ b[keep] + 1

    function, a, b = compiled(products), data(20, 300, dtype=dtype), data(300, 70, dtype=dtype)
    for count in (300, 0, 7):
        r, s = np.full((2, 20, 70), 9, dtype)
        function(r, s, a, b, np.arange(300) < count)
        np.testing.assert_array_equal([r, s], [a[:, :count] @ b[:count], abs(a[:, :count]) @ b[:count] + 1])
