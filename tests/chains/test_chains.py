"""Chains of products, which run block by block."""

import numpy as np
import pytest
from chains.checks import SEEDS, assert_close, checked_steps, kinds, scattered, whole_numbers
from modes import reports

import jitfuse
from jitfuse import families
from jitfuse.ir import evaluate
from jitfuse.ir.node import Input
from jitfuse.ir.regions import Chain
from jitfuse.passes.products.chains import selection
from jitfuse.target import costs

F32 = np.float32


def normal(*shape, dtype=F32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def attend(q, k, v):
    return softmax(q @ k.mT / 8 + np.triu(np.full((q.shape[-2],) * 2, -1e9, q.dtype), 1)) @ v


@pytest.fixture
def small_chains(monkeypatch):
    """Lets arrays that NumPy is quick on make chains."""
    monkeypatch.setattr(costs, "CHAINED_PRODUCT_NS", 0)
    monkeypatch.setattr(selection, "_SPILLED_BYTES", 0)
    monkeypatch.setattr(selection, "_LEAST_SAVING", 0)


@pytest.fixture
def threads():
    before = jitfuse.get_num_threads()
    yield jitfuse.set_num_threads
    jitfuse.set_num_threads(before)


def test_attention_stores_no_scores_and_has_blocks_for_many_threads(threads):
    q, k, v = normal(3, 2, 401, 32)
    step, *_ = checked_steps(attend, q, k, v, tolerance=1e-5)
    assert step.kind == "chain" and step.details["kernel"].blocks >= 64
    results = []
    for count in (1, 2, 5, 64):
        threads(count)
        families.forget_all()
        results.append((compiled := jitfuse.compile(attend, strict=True))(q, k, v).tobytes())
    assert len(set(results)) == 1
    report = jitfuse.explain(compiled, q, k, v)
    assert report.plans[0].data.arena_bytes < 401 * 401
    assert [step["ops"].count("matmul") for step in report.to_dict()["steps"]] == [2]
    assert "gemm(" in report.loop_ir(1) and "call i32" in report.llvm_ir(1)


def test_special_values_are_where_numpy_has_them():
    q, k, v = normal(3, 2, 401, 32)
    q[0, 7, 3], k[1, 399, 0], v[0, 400, 5] = np.nan, np.inf, -np.inf
    assert "chain" in kinds(checked_steps(attend, q, k, v, tolerance=1e-5))


def test_keys_are_packed_once_for_each_head():
    kernel = checked_steps(attend, *normal(3, 2, 401, 32), tolerance=1e-5)[0].details["kernel"]
    assert sorted(call.depth for call in kernel.calls) == [1, 1, 2, 2, 2]


def test_a_long_chain_hears_signals_between_pieces():
    queries = np.broadcast_to(np.ones(64, F32), (16, 4096, 64))
    report = jitfuse.explain(jitfuse.compile(lambda q, k: softmax(q @ k.mT) @ k), queries, queries)
    (pieces,) = [args[3] for method, args in report.plans[0].data.instructions if method == "add_chain"]
    assert pieces >= 64 and "matmul" in report.to_dot()


def test_a_plan_from_the_disk_links_its_kernels():
    args = normal(3, 2, 401, 32)
    want = jitfuse.compile(attend, strict=True)(*args)
    families.forget_all()
    before = jitfuse.stats()["kernels_compiled"]
    assert np.array_equal(want, jitfuse.compile(attend, strict=True)(*args))
    assert jitfuse.stats()["kernels_compiled"] == before


def test_the_switch_and_small_products_leave_separate_steps():
    assert "chain" not in kinds(checked_steps(attend, *normal(3, 2, 401, 32), tolerance=1e-5, disable={"chains"}))
    assert "chain" not in kinds(checked_steps(attend, *normal(3, 2, 8, 8), tolerance=1e-5))


def by_einsum(q, k, v):
    weights = np.exp(np.einsum("qhd,khd->hqk", q, k) / 8)
    return np.einsum("hqk,khd->qhd", weights, v) / weights.sum(axis=2).T[..., None]


def kernel_regression(x, known, y):
    weights = np.exp(-((x * x).sum(axis=1)[:, None] - 2 * x @ known.T + (known * known).sum(axis=1)) / 16)
    return weights @ y / weights.sum(axis=1)


def two_layers(x, w1, w2):
    return x + np.maximum(x @ w1, 0) @ w2


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (by_einsum, [(200, 3, 32)] * 3),
        (kernel_regression, [(900, 8), (700, 8), (700,)]),
        (two_layers, [(3001, 16), (16, 192), (192, 16)]),
    ],
)
def test_other_spellings_and_other_programs(function, shapes):
    steps = checked_steps(function, *(normal(*shape) for shape in shapes), tolerance=1e-5)
    assert kinds(steps).count("chain") == 1


def test_a_reduction_across_the_blocks_is_not_in_the_chain(small_chains):
    def centred(x, w1, w2):
        hidden = x @ w1
        return (hidden - hidden.max(axis=0)) @ w2

    assert "chain" not in kinds(checked_steps(centred, *(whole_numbers(*s) for s in [(200, 8), (8, 40), (40, 8)])))


def test_a_chain_in_a_loop_that_overwrites_its_operand(small_chains):
    def iterate(x, w1, w2):
        for _ in range(20):
            x[...] = np.maximum(x @ w1, 0) @ w2 % 5
        return x.sum(axis=0)

    assert "chain" in kinds(checked_steps(iterate, *(whole_numbers(*s) for s in [(201, 8), (8, 40), (40, 8)])))


def test_symbolic_lengths_share_a_chain():
    compiled = jitfuse.compile(lambda q, k, v: softmax(q @ k.mT) @ v, strict=True)
    for length in (300, 310, 333, 290, 351):
        args = normal(3, 4, length, 32)
        assert_close(compiled.__wrapped__(*args), compiled(*args), 1e-5)
    (step,) = [step for step in reports(compiled)[0].plans[0].steps if step.kind == "chain"]
    assert step.details["kernel"].sizes


def causal(q, k, v, mask):
    return softmax(q @ k.mT / 8 + mask) @ v


def test_a_mask_that_is_an_argument_leaves_out_columns_only_when_they_vanish(monkeypatch):
    monkeypatch.setattr(costs, "MASKED_PRODUCT_NS", 0)
    q, k, v = normal(3, 2, 401, 32)
    mask, compiled = np.triu(np.full((401, 401), -1e9, F32), 1), jitfuse.compile(causal, strict=True)
    (step,) = [step for step in checked_steps(causal, q, k, v, mask, tolerance=1e-5) if step.kind == "chain"]
    assert step.details["kernel"].is_uneven
    strips = next(node for node in step.group.only(Chain).operands if node.dtype == np.int64)
    inputs = {
        node: [q, k, v, mask][node.slot - 1] for node in evaluate.pending([strips], ()) if isinstance(node, Input)
    }
    assert list(evaluate.peek(strips, inputs).ravel()) == [row // 64 + 1 for row in range(401)]
    for array, place, value in [
        (k, (0, 400, 0), 1e12),
        (k, (1, 390, 1), np.nan),
        (v, (0, 400, 5), np.inf),
        (mask, (3, 399), 0),
    ]:
        before, array[place] = array[place], value
        with np.errstate(all="ignore"):
            assert_close(causal(q, k, v, mask), compiled(q, k, v, mask), 1e-5)
        array[place] = before


_MASKINGS = [
    lambda s, m: s / 3 + np.where(m, 0, -1e9).astype(s.dtype),
    lambda s, m: np.where(m, s * -0.25, -np.inf),
    lambda s, m: np.where(~m, -1e4, s) / 2,
    lambda s, m: s - (1 - m.astype(s.dtype)) * 150,
    lambda s, m: s / 4 + (1 - np.tri(*m.shape, 70)) * -1e10,
    lambda s, m: np.where(m[0], np.where(m, s, -1e9), -np.inf),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_masks(seed, small_chains, threads, monkeypatch):
    monkeypatch.setattr(costs, "MASKED_PRODUCT_NS", 0)
    rng = np.random.default_rng(seed)
    heads, rows, columns = int(rng.integers(2, 5)), int(rng.integers(75, 330)), int(rng.choice([256, 320, 257, 333]))
    dtype, (depth, width) = [np.float32, np.float64][rng.integers(2)], rng.choice([3, 16, 40], 2)
    shapes = (heads, rows, depth), (heads, columns, depth), (heads, columns, width)
    masking, normalises_first = _MASKINGS[rng.integers(len(_MASKINGS))], rng.random() < 0.5

    def program(q, k, v, m):
        scores = masking((q * 0.5) @ k.mT, m)
        e = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True) @ v if normalises_first else e @ v / e.sum(axis=-1)[..., None]

    threads(int(rng.choice([1, 3, 64])))
    compiled = jitfuse.compile(program, strict=True)
    for call in range(8):
        q, k, v = arrays = [whole_numbers(*shape, dtype=dtype, seed=seed + call) for shape in shapes]
        mask = np.tri(rows, columns, rng.integers(-5, 100), dtype=bool)
        mask[rng.integers(rows), rng.integers(columns)] ^= True
        if call % 2:
            array = arrays[rng.integers(3)]
            array[rng.integers(heads), -1, 0] = rng.choice([np.nan, np.inf, -np.inf, 2.0**14, -(2.0**40)])
        with np.errstate(all="ignore"):
            assert_close(program(q, k, v, mask), compiled(q, k, v, mask), 1e-5)
    assert any(
        step.kind == "chain" and step.details["kernel"].is_uneven for step in reports(compiled)[0].plans[0].steps
    )


_BETWEEN = [
    lambda s, m: np.maximum(s, 0),
    lambda s, m: s - s.max(axis=-1, keepdims=True),
    lambda s, m: s - s.min(axis=-2, keepdims=True),
    lambda s, m: s + s.sum(axis=-1, keepdims=True) % 3,
    lambda s, m: np.where(m > 0, s, -1),
    lambda s, m: s + np.tri(*s.shape[-2:], dtype=s.dtype),
    lambda s, m: s + m[0] - m[:, :1],
    lambda s, m: s + s[..., ::-1],
    lambda s, m: s + s[..., ::-1, :],
    lambda s, m: np.cumsum(s, axis=-1) % 7,
    lambda s, m: np.roll(s, 1, axis=-1),
    lambda s, m: s.mT.copy().mT - s.argmax(axis=-1)[..., None].astype(s.dtype),
]
_ENDS = [
    lambda s, v: s @ v,
    lambda s, v: (v.mT @ s.mT).mT,
    lambda s, v: (s @ v, s.max(axis=-1)),
    lambda s, v: (s @ v).sum(axis=-2),
    lambda s, v: np.einsum("...ij,...jk->i...k", s, v).reshape(s.shape[-2], -1),
    lambda s, v: s @ v[..., :1] + s.sum(axis=-1, keepdims=True),
    lambda s, v: s.argmin(axis=-1),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains(seed, small_chains, threads):
    rng = np.random.default_rng(seed)
    batch = [(), (7,), (2, 3), (13,)][rng.integers(4)]
    rows, columns, depth, width = (int(rng.integers(*ends)) for ends in [(75, 170), (9, 80), (2, 20), (2, 20)])
    shared = batch[rng.integers(len(batch) + 1) :]
    shapes = (*batch, rows, depth), (*shared, columns, depth), (*shared, columns, width), (rows, columns)
    dtype = [np.float32, np.float64][rng.integers(2)]
    q, k, v, m = (scattered(rng, whole_numbers(*shape, dtype=dtype, seed=seed)) for shape in shapes)
    if rng.random() < 0.3:
        k.flat[rng.integers(k.size)] = rng.choice([np.nan, np.inf])
    k, v = jitfuse.freeze((k, v)) if rng.random() < 0.3 else (k, v)
    between, end = [_BETWEEN[n] for n in rng.integers(len(_BETWEEN), size=2)], _ENDS[rng.integers(len(_ENDS))]

    def program(q, k, v, m):
        scores = (q + 1) @ k.mT
        for step in between:
            scores = step(scores, m)
        return end(scores, v)

    threads(int(rng.choice([1, 3, 64])))
    checked_steps(program, q, k, v, m)
