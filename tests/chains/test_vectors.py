"""Products with vectors: passes that several share, and loops of them over a triangle."""

import numpy as np
import pytest
from chains.checks import SEEDS, checked_steps, kinds, scattered, whole_numbers

from jitfuse.codegen.loops import Load, walk
from jitfuse.target import costs


def loads_of_largest(step):
    """The addresses at which a kernel's first phase reads the largest of its arrays."""
    kernel = step.details["kernel"]
    buffer = max(zip(kernel.buffers, step.windows), key=lambda pair: getattr(pair[1].memory, "size", 0))[0]
    return {s.address for s in walk(kernel.phases[0]) if isinstance(s, Load) and s.buffer == buffer}


@pytest.mark.parametrize("rows", [400, 401])
def test_both_products_take_four_distant_rows_in_one_pass(rows):
    args = whole_numbers(rows, 300), whole_numbers(300), whole_numbers(rows)
    (step,) = checked_steps(lambda a, p, r: (r @ a, a @ p), *args)
    first, *others = sorted(loads_of_largest(step), key=lambda address: address.low)
    assert len(others) == 3 and others[0].low - first.low >= 100 * 300


def covariance(data):
    out = np.zeros((data.shape[1],) * 2)
    for i in range(data.shape[1]):
        out[i, i:] = out[i:, i] = data[:, i] @ data[:, i:]
    return out


def test_a_covariance_by_rows_is_half_of_one_product():
    (product,) = [step for step in checked_steps(covariance, whole_numbers(150, 130)) if step.kind == "gemm"]
    assert product.details["kernel"].symmetric


def test_a_covariance_by_items_and_the_inputs_of_a_recurrence_are_one_product():
    def by_items(data):
        out = np.zeros((data.shape[1],) * 2)
        for i in range(len(out)):
            for j in range(i + 1):
                out[i, j] = np.dot(data[:, i], data[:, j])
        return out

    def recur(inputs, w, u):
        state = np.zeros(len(u))
        for x in inputs:
            state = (w @ x + u @ state) % 5
        return state

    assert "gemm" in kinds(checked_steps(by_items, whole_numbers(150, 130)))
    assert "gemm" in kinds(checked_steps(recur, whole_numbers(300, 90), whole_numbers(70, 90), whole_numbers(70, 70)))


def test_a_narrow_band_and_a_matrix_that_changes_stay_in_the_loop():
    def band(data):
        out = np.zeros((400, 20))
        for i in range(1, 400):
            out[i] = out[i - 1] + data[:, i] @ data[:, i : i + 20]
        return out

    def eliminate(data):
        for i in range(data.shape[1] - 1):
            data[0, i + 1 :] = data[:, i] @ data[:, i + 1 :] % 3
        return data.sum(axis=0)

    assert "gemm" not in kinds(checked_steps(band, whole_numbers(300, 420)))
    assert "gemm" not in kinds(checked_steps(eliminate, whole_numbers(150, 130)))


def test_a_factorisation_in_place_stores_no_matrix_of_products():
    def doolittle(a):
        for i in range(len(a)):
            a[i, i:] = (a[i, i:] - a[i, :i] @ a[:i, i:]) % 5
            a[i + 1 :, i] = (a[i + 1 :, i] - a[i + 1 :, :i] @ a[:i, i]) % 5
            a[:, i] = a[:, :i] @ a[0, :i] + a[:, i:] @ a[i, i:] % 2
            a[:, i] %= 5
        return a.sum(axis=0)

    steps = checked_steps(doolittle, whole_numbers(30, 30))
    assert "repeat" in kinds(steps)
    assert not any(root.node.op == "multiply" for step in steps for root in step.group.roots)


_PRODUCTS = [
    lambda a, b, i, n: a[:, i] @ b[:, i:],
    lambda a, b, i, n: a[:, i + 1 :].T @ a[:, i],
    lambda a, b, i, n: b[:, : i + 1].T @ a[:, n - 1 - i],
    lambda a, b, i, n: (a[:, i] - a[0, i]) @ (b[:, i:] * b[1, i:]),
    lambda a, b, i, n: a[::-1, i] @ b[:, ::-1][:, i:],
    lambda a, b, i, n: a[:, i] @ b[:, : n - i],
    lambda a, b, i, n: a[:, i] @ b,
    lambda a, b, i, n: a[: i + 1, i] @ b[: i + 1],
    lambda a, b, i, n: np.einsum("k,kj->j", a[:, i // 2], b[:, i // 2 :]),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops_of_products(seed, monkeypatch):
    monkeypatch.setattr(costs, "LOOP_OF_PRODUCTS_NS", 0)
    rng = np.random.default_rng(seed)
    n, first, spare = int(rng.integers(20, 160)), int(rng.integers(3)), int(rng.integers(3))
    a, b = (scattered(rng, each) for each in whole_numbers(2, n + int(rng.integers(1, 30)), n, seed=seed))
    b = a if rng.random() < 0.3 else b
    if rng.random() < 0.3:
        b.flat[rng.integers(b.size)] = rng.choice([np.nan, np.inf])
    product = _PRODUCTS[rng.integers(len(_PRODUCTS))]
    turns = range(first, n - spare)[:: int(rng.choice([1, 1, -1, 2]))]
    start, stop, step = turns.start, turns.stop, turns.step

    def program(a, b):
        out, total = np.zeros((n, n)), np.zeros(n)
        for i in range(start, stop, step):
            row = product(a, b, i, n)
            total[: len(row)] += row
            out[i, : len(row)] = row
        return out, total

    assert "repeat" in kinds(checked_steps(program, a, b))


def _subtract_in_place(a, p, r):
    r -= a @ p
    return r @ a


_PASSES = [
    lambda a, p, r: (r @ a, a @ p),
    lambda a, p, r: a.T @ (np.abs(a @ p) - r),
    lambda a, p, r: (a.max(axis=0), a.min(axis=1), a.sum()),
    lambda a, p, r: ((a * p).sum(axis=0), a * r[:, None], (a > 2).any(axis=0)),
    lambda a, p, r: (np.sign(a).prod(axis=0), np.cumsum(a @ p)),
    lambda a, p, r: ((a[1:] - a[:-1]) @ p, r[1:] @ a[:-1]),
    lambda a, p, r: (a @ p) @ r,
    lambda a, p, r: a @ a[: a.shape[1], 0] if len(a) >= a.shape[1] else a[0, : len(a)] @ a,
    _subtract_in_place,
]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_shared_passes(seed):
    rng = np.random.default_rng(seed)
    rows, columns, dtype = int(rng.integers(60, 700)), int(rng.integers(16, 300)), rng.choice(["f8", "i8", "i4"])
    a, p, r = (whole_numbers(*shape, dtype=dtype, seed=seed) for shape in [(rows, columns), (columns,), (rows,)])
    if dtype == "f8" and rng.random() < 0.5:
        a[-1, rng.integers(columns)] = rng.choice([np.nan, np.inf])
    checked_steps(_PASSES[rng.integers(len(_PASSES))], scattered(rng, a), p, r)
