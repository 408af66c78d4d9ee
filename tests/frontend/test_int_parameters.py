"""An int that has become a parameter of a plan is still Python's, and has no upper limit."""

import numpy as np
import pytest
from compare import assert_same
from parity import attempt

import jitfuse


@pytest.mark.parametrize(
    "function", [lambda x, k: x * k, lambda x, k: x / (k * k), lambda x, k: np.sort(x * k), lambda x, k: x < -k]
)
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_an_int_parameter_outgrows_64_bits(function, dtype):
    compiled, x = jitfuse.compile(function, disable={"step_aside"}), np.arange(50, dtype=dtype)
    for k in (2, 3, 4, 5, 10**10, 2**63, 10**19, -(10**30), 10**400, 6):
        assert_same(attempt(function, x, k), attempt(compiled, x, k))
    assert compiled.cache_info().hits >= 3
