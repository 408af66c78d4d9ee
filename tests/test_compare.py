"""The comparisons that other tests rest on can fail."""

import numpy as np
import pytest
from compare import assert_same, assert_same_memory

ONE, X = np.float32(1), np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("want", "got", "ulps"),
    [
        (ONE, np.array(ONE), 0),
        (X, X.astype(np.float32), 0),
        (X, X[None], 0),
        (0.0, -0.0, 4),
        (np.nan, 1.0, 4),
        (1.0, -1.0, 4),
        (np.inf, float(np.finfo(float).max), 4),
        (ONE, np.nextafter(ONE, 2), 0),
        (ONE, ONE + 5 * np.spacing(ONE), 4),
        (np.int64(2**62), np.int64(2**62 + 1), 4),
        (1 + 0j, 1 + 1e-9j, 4),
        ([X], [X, X], 0),
    ],
)
def test_values_that_differ(want, got, ulps):
    with pytest.raises(AssertionError):
        assert_same(want, got, ulps)


def test_values_within_the_bound():
    assert_same([ONE, np.nan, 1 + 0j], [ONE + 4 * np.spacing(ONE), np.nan, 1 + 1e-17j], ulps=4)


@pytest.mark.parametrize(
    ("want", "got"),
    [(X, X.copy("F")), (X, np.broadcast_to(X, X.shape)), ([X, X], [X, X[:]]), ([X, X[:]], [X, X.copy()])],
)
def test_memory_that_differs(want, got):
    with pytest.raises(AssertionError):
        assert_same_memory(want, got)
