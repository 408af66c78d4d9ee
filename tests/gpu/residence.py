"""Moves a test's arrays to the GPU and back, and counts the copies that a call makes."""

import importlib

import numpy as np
from modes import reports

from jitfuse.target import gpu


class Side:
    """One library of arrays on the GPU."""

    def __init__(self, name):
        self.name, self.module = name, importlib.import_module("gpu.toy_arrays" if name == "toy" else name)

    def put(self, host):
        return self.module.from_numpy(np.array(host)).cuda() if self.name == "torch" else self.module.asarray(host)

    def get(self, array):
        assert type(array) is type(self.put(np.zeros(1))), f"{type(array)} is not {self.name}'s"
        return array.cpu().numpy() if self.name == "torch" else array.get()

    def check(self, array, expected):
        np.testing.assert_array_equal(self.get(array), expected, strict=True)


def in_place(compiled, *args, downloads=0, **kwargs):
    """Make a call that must be one plan, launch something, and copy nothing but the scalars that Python needs."""
    (plan,) = reports(compiled)[0].plans

    def counts():
        work = plan.on_gpu.counts()
        return work["launches"] + work["replays"], gpu.runtime().boundary_transfers(), compiled.cache_info().misses

    before = counts()
    result = compiled(*args, **kwargs)
    after = counts()
    assert after[0] > before[0] and after[2] == before[2]
    transfers = plan.on_gpu.last_transfers()
    assert all(nbytes <= 16 * count for _, _, count, nbytes in transfers), transfers
    assert after[1] - before[1] + sum(count for _, to_gpu, count, _ in transfers if not to_gpu) <= downloads
    return result
