"""Kernels that NVIDIA's assembler has been seen to get wrong."""

import numpy as np
import pytest
from gpu.products import route
from layers import whole


@pytest.mark.parametrize("shape", [(3, 16, 3999), (3, 128, 504), (5, 16, 2793)])
def test_a_remainder_of_a_quotient_keeps_its_borrow(shape):
    assert route(np.add, whole(*shape), whole(shape[1], 1)) == "kernel"
