"""Draws of more words than one round of kernels takes, in which every rare path is met by chance."""

import numpy as np
import pytest
from gpu.test_draws import STANDARD, standard


@pytest.mark.parametrize(("method", "dtype"), STANDARD, ids=str)
def test_a_large_draw_is_numpys(method, dtype):
    generator = np.random.default_rng(0)
    for _ in range(2):
        standard(method, dtype, 20_000_003)(generator)
