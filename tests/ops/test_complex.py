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
