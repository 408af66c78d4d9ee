"""How many kernels a program becomes, and what they store."""

import numpy as np
import pytest
from compare import assert_same, cloned
from parity import data

import jitfuse
from jitfuse import _runtime
from jitfuse.codegen.loops import Compute, Loop, walk
from jitfuse.ir.node import Contract, Elementwise


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain):
    return gain * (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def adam(w, g, m, v):
    m *= 0.5
    m += 0.5 * g
    v *= 0.75
    v += 0.25 * g * g
    w -= m / (np.sqrt(v) + 1)


def attraction(p):
    d = p[None] - p[:, None]
    return (d * (d * d).sum(axis=-1, keepdims=True)).sum(axis=1)


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def framed(x):
    out = np.zeros((x.shape[0] + 2, x.shape[1] + 2))
    out[1:-1, 1:-1] = x * 2
    return out


def swap(a, b):
    held = a.copy()
    a[:] = b
    b[:] = held


def plan_of(function, *args, ulps=0):
    f, want_args, got_args = jitfuse.compile(function, strict=True), cloned(args), cloned(args)
    assert_same([function(*want_args), want_args], [f(*got_args), got_args], ulps)
    return jitfuse.explain(f, *args).plans[0]


X = data(256, 128)
ONE_KERNEL = {
    "softmax": (softmax, X),
    "layer norm": (layer_norm, X, data(128)),
    "softmax of a layer norm": (lambda x: softmax(layer_norm(x, 1.0) / 8), X),
    "several outputs": (lambda x: (x * 2, x * 2 + 1, x - 1), X),
    "an output and its rows' sums": (lambda x: (x * x, (x * x).sum(axis=1)), X),
    "several reductions": (lambda x: (x.min(), x.max(), (x * x).sum(), x.sum(axis=0)), data(1024, 128)),
    "updates in place": (adam, X, X + 1, X + 2, X + 3),
    "nearest centre": (lambda p, c: ((p[:, None] - c) ** 2).sum(axis=2).argmin(axis=1), data(500, 8), data(32, 8)),
    "all pairs": (attraction, data(200, 3)),
    "a periodic stencil": (laplacian, X),
    "a padded stencil": (lambda x: np.pad(x, 1)[:-2, 1:-1] + np.pad(x, 1, "edge")[1:-1, 2:], X),
    "zeros that are then filled": (framed, X),
    "two products of one matrix": (lambda x, w: x.T @ np.abs(x @ w), data(1024, 128), data(128)),
    "a swap": (swap, X, X + 1),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_temporary_of_the_inputs_size(name):
    plan = plan_of(*ONE_KERNEL[name], ulps=16)
    assert [step.kind for step in plan.steps] == ["loop"]
    assert plan.data.arena_bytes <= X.nbytes / 16


def statements(plan):
    return [statement for step in plan.steps for body in step.details["kernel"].phases for statement in walk(body)]


def test_softmax_computes_each_exp_once():
    assert [s.op for s in statements(plan_of(softmax, X, ulps=8)) if isinstance(s, Compute)].count("exp") == 1


def test_the_interior_of_a_stencil_has_nothing_to_choose():
    assert not [s for s in statements(plan_of(laplacian, X)) if isinstance(s, Compute) and s.op == "where"]


def test_loops_follow_the_strides_and_merge():
    loops = [s for s in statements(plan_of(lambda x: x * 2, np.asfortranarray(data(30, 20, 3)))) if isinstance(s, Loop)]
    assert [(loop.var.extent, loop.lanes > 1) for loop in loops] == [(1800, True)]


def test_a_write_costs_its_region():
    def poke(x):
        x[5, 10:20] += 1

    plan = plan_of(poke, X)
    assert [s.var.extent for s in statements(plan) if isinstance(s, Loop)] == [10]
    assert plan.data.arena_bytes == 0


def test_a_stencil_in_place_copies_nothing_between_its_steps():
    def relax(u):
        for _ in range(6):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])

    plan = plan_of(relax, X)
    assert len(plan.steps) == 6 and plan.data.arena_bytes <= 2 * X.nbytes


def test_each_refusal_has_its_reason():
    report = jitfuse.explain(lambda x: np.exp(x[0]) * x - x.mean(axis=0), data(3000, 100)).to_dict()
    reasons = {item["op"]: item["reason"] for item in report["unfused"]}
    assert "3,000.0 times" in reasons["exp"]
    assert "outer axis" in reasons["sum"]


def test_groups_form_no_cycle():
    """The first and last operations read the same array, and would share a kernel but for the scan between them."""

    def around(x):
        first = np.exp(x)
        return first, np.cumsum(first, axis=0) + first

    assert len(plan_of(around, data(4, 128), ulps=8).steps) == 3


def test_dead_code_goes_and_equal_code_is_shared():
    def wasteful(x):
        np.sin(x)
        return np.exp(x + 1) * np.exp(1 + x)

    assert [node.op for node in plan_of(wasteful, X, ulps=8).graph if isinstance(node, Elementwise)] == [
        "add",
        "exp",
        "multiply",
    ]


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for _ in range(400):
            x = x * 0.5 + 1
        return x

    before = jitfuse.stats()["kernels_compiled"]
    assert len(plan_of(chain, data(100)).steps) > 1
    assert jitfuse.stats()["kernels_compiled"] - before <= 3


def test_large_results_reuse_their_memory_and_are_never_shared():
    f, x = jitfuse.compile(lambda x: x + 1, strict=True), data(300_001)
    kept, address = f(x), f(x).ctypes.data
    again = f(x * 2)
    assert again.ctypes.data == address and again.flags.owndata and again.base is None
    assert_same(x + 1, kept)


@pytest.mark.parametrize("shape", [(5,), (1_000_003,), (3, 70_001), (70_001, 40)])
def test_counts_pass_through_bytes_without_overflow(shape):
    mask = np.ones(shape, bool)
    mask.flat[::977] = False
    plan_of(lambda m: (np.count_nonzero(m), m.sum(axis=-1), m.sum(axis=0)), mask)


def test_einsum_takes_the_cheap_pair_first():
    plan = plan_of(lambda a, b, c: np.einsum("ij,jk,kl->il", a, b, c), data(60, 60), data(60, 60, seed=1), data(60, 4))
    assert [node.shape for node in plan.graph if isinstance(node, Contract)] == [(60, 4), (60, 4)]


def test_the_columns_of_a_square_table_are_not_taken_for_its_rows():
    def steps(x):
        compiled = jitfuse.compile(lambda x: np.nanargmax(x, axis=0), disable={"step_aside", "symbolic_sizes"})
        assert_same(np.nanargmax(x, axis=0), compiled(x))
        return len(_runtime.entries(compiled)[0].report.plans[0].steps)

    assert steps(np.eye(256)) == steps(np.eye(256, 260))
