"""Helps to test the generated GEMM, on values whose sums are exact in any order."""

import contextlib
import mmap

import numpy as np
from systems import protect

import jitfuse


def data(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def compiled(function):
    return jitfuse.compile(function, strict=True, disable={"onednn", "direct_convolutions"})


def steps(function, *args):
    return jitfuse.explain(compiled(function), *args).to_dict()["steps"]


def check(function, *args, kinds=("gemm",)):
    """Also compares what the call leaves in its arguments."""
    if kinds:
        assert [step["kind"] for step in steps(function, *args)] == list(kinds)
    copies = [arg.copy() for arg in args]
    want, got = function(*copies), compiled(function)(*args)
    results = zip(got, want) if isinstance(want, tuple) else [(got, want)]
    for ours, theirs in (*results, *zip(args, copies)):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def fenced(array, at_end):
    """A copy with an unreadable page right after it, or right before it."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        protect(memory.ctypes.data + offset, page)
    copy = np.ndarray(array.shape, array.dtype, memory, page + (room - array.nbytes) * at_end)
    copy[...] = array
    return copy


@contextlib.contextmanager
def threads(count):
    before = jitfuse.get_num_threads()
    jitfuse.set_num_threads(count)
    try:
        yield
    finally:
        jitfuse.set_num_threads(before)
