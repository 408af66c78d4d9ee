"""A complex product is NumPy's, also where it overflows."""

import numpy as np
import pytest
from compare import assert_same

import jitfuse
from jitfuse.codegen import cpu
from jitfuse.target import machine


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_product_that_overflows(dtype, monkeypatch):
    monkeypatch.setattr(machine, "host", lambda: machine.Target(cpu.host_cpu()))  # on which NumPy runs

    def products(z, w):
        return z * w, z**2, z[0] * w[0]

    z, w = (np.random.default_rng(seed).normal(size=(200, 2)) @ [1, 1j] for seed in (0, 1))
    z, w = ((x * float(np.finfo(dtype).max) ** 0.55).astype(dtype) for x in (z, w))
    compiled = jitfuse.compile(products, strict=True)
    with np.errstate(all="ignore"):
        assert_same(products(z, w), compiled(z, w))
    assert compiled.cache_info().currsize == 1


@pytest.mark.parametrize("shape", [(500, 3, 3), (40, 40)])
def test_a_matrix_product_with_an_infinity_is_the_sum_of_its_terms(shape):
    """NumPy's own loop, which `einsum` runs, keeps an infinity that BLAS may turn into NaN."""
    a, b = (np.random.default_rng(seed).integers(1, 9, (*shape, 2)) @ [1, 1j] for seed in (0, 1))
    a.flat[0] = np.inf
    with np.errstate(all="ignore"):
        result = jitfuse.compile(lambda a, b: a @ b, strict=True)(a, b)
        assert np.array_equal(np.isfinite(result), np.isfinite(a @ b))
        assert np.array_equal(result, np.einsum("...ij,...jk->...ik", a, b))
