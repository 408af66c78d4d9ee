"""The rules for strides, against what NumPy does."""

import itertools
import random

import numpy as np
import pytest

from jitfuse.ir import layout


def random_view(rng, shape):
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 2, -1]) for _ in shape]
    base = np.zeros([shape[axis] * abs(step) for axis, step in zip(order, steps)])
    return base[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))


def random_views(seed):
    rng = random.Random(seed)
    for _ in range(300):
        yield rng, random_view(rng, [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 4))])


def taken(shape, strides):
    return [stride for extent, stride in zip(shape, strides) if extent > 1]


def test_density():
    for _, x in random_views(0):
        assert layout.is_dense(x.shape, x.strides, layout.c_order(x.ndim), 8) == x.flags.c_contiguous
        assert layout.is_dense(x.shape, x.strides, layout.c_order(x.ndim)[::-1], 8) == x.flags.f_contiguous


def test_order_of_a_copy():
    for _, x in random_views(1):
        strides = layout.dense_strides(x.shape, layout.order_of(x.strides), 8)
        assert taken(x.shape, strides) == taken(x.shape, x.copy("K").strides)


def test_order_of_a_ufuncs_result():
    for rng, x in random_views(2):
        y = random_view(rng, [rng.choice([n, n, 1]) for n in x.shape[rng.randrange(x.ndim) :]])
        order = layout.common_order(x.ndim, [(x.shape, x.strides), (y.shape, y.strides)])
        assert taken(x.shape, layout.dense_strides(x.shape, order, 8)) == taken(x.shape, np.add(x, y).strides)


def test_reshape_is_a_view_exactly_when_numpys_is():
    for rng, x in random_views(3):
        first = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        want = x.reshape(rng.sample([first, x.size // first, 1], 3))
        strides = layout.reshaped_strides(x.shape, x.strides, want.shape, 8)
        assert (strides is not None) == np.shares_memory(x, want)
        assert strides is None or taken(want.shape, strides) == taken(want.shape, want.strides)


@pytest.mark.parametrize("shape", [(3, 2), (1, 4), (2, 2, 2)])
def test_no_repeated_item_is_missed(shape):
    for strides in itertools.product(range(-4, 5), repeat=len(shape)):
        addresses = [np.dot(index, strides) for index in np.ndindex(shape)]
        assert layout.may_repeat_items(shape, strides, 1) or len(set(addresses)) == len(addresses)


def test_slices_and_transposes_repeat_no_items():
    assert not any(layout.may_repeat_items(x.shape, x.strides, 8) for _, x in random_views(4))
