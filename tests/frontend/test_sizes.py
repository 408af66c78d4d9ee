"""A size that keeps changing becomes a symbol, and one plan then serves a range of its values."""

import numpy as np
import pytest
from compare import assert_same, assert_same_memory
from modes import assert_ran
from ops.cases import check
from ops.table import CASES
from parity import attempt, data, one_plan

import jitfuse
from jitfuse.frontend.guards.variation import Variation


def served(function, arguments, sizes, most_traces, ulps=0):
    f = jitfuse.compile(function, strict=True)
    for n in sizes:
        want, got = function(*arguments(n)), f(*arguments(n))
        assert_same(want, got, ulps, f"at size {n}")
        assert_same_memory([want], [got])
    assert f.cache_info().misses <= most_traces
    assert_ran(f, "plan")
    return f


def test_attention_over_300_lengths():
    def attention(q, k, v):
        scores = np.where(np.tri(len(q), dtype=bool), q @ k.T / 8, -np.inf)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True) @ v

    def arguments(n):
        return [data(n, 64, seed=seed, dtype=np.float32) for seed in range(3)]

    f = served(attention, arguments, range(1, 301), most_traces=6, ulps=16)
    before = jitfuse.stats()
    f(*arguments(411))
    assert jitfuse.stats() == before


def test_the_first_few_shapes_and_a_sweep_get_plans_of_their_own():
    for sizes in ([10, 11, 12, 13], [4**k for k in range(1, 9)]):
        f = served(lambda x: x + 1, lambda n: [data(n)], sizes, len(sizes))
        assert f.cache_info().currsize == len(sizes)
        f.cache_clear()


def test_a_slice_bound_from_an_int_argument():
    def step(cache, row, position):
        cache[position] = row
        return cache[: position + 1] @ row, cache[position:]

    served(step, lambda n: [data(100, 8), data(8), n], range(100), most_traces=8)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "c16"])
@pytest.mark.parametrize("changing", ["m", "k", "n", "b", "mn", "mk", "kn", "mknb"])
def test_products_of_symbolic_sizes(changing, dtype):
    def arguments(size):
        b, m, k, n = (
            size + at if name in changing else fixed for at, (name, fixed) in enumerate(zip("bmkn", (2, 19, 33, 40)))
        )
        return (data(min(b, 40), m, k) * 4).astype(dtype), (data(k, n) * 4).astype(dtype)

    served(lambda a, b: a @ b + 1, arguments, [33, 34, 35, 36, 37, 48, 64, 97, 150, 271], most_traces=8)


def test_frozen_weights_are_packed_once_for_any_batch():
    w, filters = jitfuse.freeze((data(48, 80, dtype=np.float32), data(8, 3, 3, 3, dtype=np.float32)))

    def network(x):
        return np.maximum(jitfuse.nn.conv2d(x, filters, padding=1), 0).reshape(len(x), -1) @ w

    f = served(network, lambda n: [data(n, 3, 2, 3, dtype=np.float32)], range(2, 9), most_traces=5)
    before = jitfuse.stats()
    f(data(20, 3, 2, 3, dtype=np.float32))
    assert jitfuse.stats() == before


@one_plan
def test_sizes_of_0_and_1_and_broadcasting(jit):
    f = jit(lambda a, b: (a + b, a[1:] * 2, np.arange(len(a)), a.shape))
    pairs = [*((n, n) for n in range(3, 10)), (1, 7), (7, 1), (0, 0), (2, 2), (1, 1), (6, 7), (0, 5), (12, 12)]
    return [attempt(f, data(n), data(m)) for n, m in pairs]


@one_plan
def test_python_looks_at_a_size(jit):
    f = jit(lambda x: x / len(x) if len(x) % 3 else x[: len(x) // 2] if len(x) > 12 else -x * f"{len(x)}".count("9"))
    return [f(data(n)) for n in range(25)]


def test_indices_are_checked_against_the_size_of_the_call():
    f = served(lambda x, i: x[np.arange(len(i)), i], lambda n: [data(n, n + 1), np.arange(n) - 1], range(2, 20), 5)
    with pytest.raises(IndexError, match="index 14 is out of bounds for axis 1 with size 14"):
        f(data(13, 14), np.arange(13) + 2)


def test_a_value_is_not_stored_by_a_loop_over_some_of_its_items():
    def function(a, w, count):
        u = a.copy()
        return u, (u[:, None] - w)[:count] / 4

    served(function, lambda count: [data(15), data(9), count], [3, 100, 48, 15, 9, 12], most_traces=5)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.outcome == "same"][::12])
def test_a_definition_with_every_extent_symbolic(name, monkeypatch):
    monkeypatch.setattr(Variation, "keeps_changing", lambda self, place, size: ".shape" in place)
    varies = Variation.varies
    monkeypatch.setattr(
        Variation, "varies", lambda self, place, value: ".strides" in place or varies(self, place, value)
    )
    compiled = jitfuse.compile(CASES[name].function, disable={"step_aside"})
    check(CASES[name], lambda function, *args: compiled(*args))
    assert_ran(compiled, "plan")


def test_a_reshape_that_divides_a_size():
    served(lambda x: x.reshape(-1, 4).sum(0), lambda n: [data(4 * n)], range(8, 30), most_traces=5)
    served(lambda x: [part + 1 for part in np.array_split(x, 3)], lambda n: [data(n)], range(40, 70), most_traces=7)
