import operator
import random

import numpy as np
import pytest

from jitfuse.codegen import index as ix

SHAPE = (4, 6, 9)
I, J, K = ix.axes(SHAPE)  # noqa: E741
GRID = dict(zip(ix.axis_vars(SHAPE), np.indices(SHAPE)))


def random_index(rng, depth):
    """An expression, and its values over `SHAPE` by plain integer arithmetic."""
    if depth == 0:
        var, constant = rng.choice(list(GRID)), rng.randint(-9, 9)
        return (var.index, GRID[var]) if rng.random() < 0.85 else (constant, np.full(SHAPE, constant))
    (a, x), n = random_index(rng, depth - 1), rng.choice([1, 2, 3, 4, 6, 8, 9, 12, 18, 54])
    match rng.randrange(7):
        case 0:
            return a // n, x // n
        case 1:
            return a % n, x % n
        case 2:
            scale = rng.choice([n, -n, 2 * n, n + 1])
            return a // n * scale + a % n * (scale // n), x // n * scale + x % n * (scale // n)
        case 3:
            b, y = random_index(rng, rng.randrange(depth))
            ours, numpys = rng.choice([(ix.minimum, np.minimum), (ix.maximum, np.maximum), (operator.mul,) * 2])
            return ours(a, b), numpys(x, y)
    (b, y), n = random_index(rng, rng.randrange(depth)), rng.choice([n, n, -n])
    return a * n + b, x * n + y


def values(index):
    return np.broadcast_to(ix.evaluate(index, GRID), SHAPE)


@pytest.mark.parametrize("seed", range(10))
def test_random_expressions_agree_with_integers(seed):
    rng = random.Random(seed)
    for _ in range(200):
        index, want = random_index(rng, rng.randint(1, 5))
        assert (values(index) == want).all(), index
        low, high = ix.bounds(index)
        assert low <= want.min() and want.max() <= high, index
        for axis, var in enumerate(GRID):
            if (step := ix.stride(index, var)) is not None:
                assert (np.diff(want, axis=axis) == np.delete(values(step), 0, axis)).all(), index
        for atom in ix.atoms_in(index):  # generated code divides without regard to sign
            if isinstance(atom, ix.Compound) and atom.name in ("div", "mod"):
                assert values(atom.left).min() >= 0, index


@pytest.mark.parametrize("seed", range(10))
def test_composition_agrees_with_indexing(seed):
    rng = random.Random(seed)
    for _ in range(50):
        index, want = random_index(rng, 3)
        inner = [random_index(rng, 2) for _ in SHAPE]
        (composed,) = ix.compose([index], SHAPE, [a % n for (a, _), n in zip(inner, SHAPE)])
        assert (values(composed) == want[tuple(x % n for (_, x), n in zip(inner, SHAPE))]).all(), composed


FLAT = 54 * I + 9 * J + K


@pytest.mark.parametrize(
    ("index", "simplest"),
    [
        (I + J - I, J),
        (2 * (K + 1) - 2 * K, 2),
        (FLAT // 54, I),
        (FLAT // 9 % 6, J),
        (FLAT % 54 // 9, J),
        (FLAT % 9, K),
        (K // 2 * 2 + K % 2, K),
        (FLAT // 7 // 5, FLAT // 35),
        (FLAT % 14 % 7, FLAT % 7),
        ((K - 9) // 9, -1),
        (ix.minimum(I, 3), I),
        (ix.clamp(J + 9, 6), 5),
        (ix.axes((1,))[0], 0),
    ],
)
def test_simplifies(index, simplest):
    assert index == simplest


def test_division_by_a_size_known_at_run_time():
    size = ix.Var("n")
    index = FLAT // (size.index + 1) * 100 + FLAT % (size.index + 1)
    assert (ix.evaluate(index, GRID | {size: 6}) == values(FLAT) // 7 * 100 + values(FLAT) % 7).all()
    assert ix.substitute(index, {size: 8}) == 600 * I + 100 * J + K


def test_stride_is_none_where_steps_are_uneven():
    assert [ix.stride(3 * I + J // 2, var) for var in GRID] == [3, None, 0]


def test_prints_as_arithmetic():
    assert repr(2 * I - J + K % 4 - 1) == "2*i0 - 1*i1 + mod(i2, 4) - 1"


def test_the_axes_of_one_traces_shape_are_not_compared_with_anothers():
    class Refusing:
        def is_zero(self, size):
            raise AssertionError(f"asked about {size}")

    size = ix.Symbol("n", 100).index
    with ix.using_shape_env(Refusing()):
        assert hash(200 - size) == hash(200 - 2 * size)  # as Python hashes -1 and -2 alike
        assert not ix.same_form(*(ix.axis_vars((200 - k * size,))[0].extent for k in (1, 2)))
