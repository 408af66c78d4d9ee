"""Each kind of kernel on random shapes, layouts and dtypes, since the shape decides how threads share the work.

`JITFUSE_PROGRAMS` sets how many there are, and `JITFUSE_SEED` which.
"""

import math
import os

import numpy as np
import pytest
from compare import assert_same, cloned
from gpu.plans import exact, kinds, on_gpu

PROGRAMS, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 48)), int(os.environ.get("JITFUSE_SEED", 0))
EXTENTS = [2, 3, 5, 8, 17, 31, 32, 33, 64, 100, 130, 257, 768, 1000, 1024, 4099, 20_000, 70_001, 131_072]
MOST_ITEMS = 1_500_000 if "JITFUSE_PROGRAMS" in os.environ else 80_000
DTYPES = [np.float64, np.float32, np.float32, np.int64, np.int32, np.int16, np.uint8]


def in_place_by_rows(x, y, axis):
    x -= x.max(axis, keepdims=True)
    y += x


def shifted_in_place(x, y, axis):
    x[1:] = x[:-1] + y[1:]
    return x.sum(axis)


def stored_and_reduced(x, y, axis):
    z = x * y + 1
    return z, z.sum(axis), np.abs(z - x).max()


def scattered(x, y, axis):
    places = np.abs(y.astype(np.int64) * 3 + x.astype(np.int64)).ravel() % 11
    out, counts = np.zeros(11, x.dtype), np.zeros(11, np.int64)
    out[places] = (x + y).ravel()
    np.add.at(counts, places, x.ravel().astype(np.int64))
    return out, counts


def stepped(x, y, axis):
    for _ in range(7):
        x, y = y, np.roll(x, 1, axis) - y
    return x, y


FUNCTIONS = [
    lambda x, y, axis: x * y - x,
    lambda x, y, axis: (x * y).sum(axis),
    lambda x, y, axis: (x.sum(), (x > y).sum(), y.min(), (x > 3).any(), (y > -4).all()),
    lambda x, y, axis: (x.argmax(axis), (x * y).argmin(axis), (x + y).argmax()),
    lambda x, y, axis: x - (x - x.max(axis, keepdims=True)).sum(axis, keepdims=True),
    lambda x, y, axis: (x - x.min(axis, keepdims=True), y.max(axis), (x > y).sum(axis)),
    lambda x, y, axis: (np.cumsum(x, axis), np.maximum.accumulate(x + y, axis)),
    lambda x, y, axis: np.cumsum(x - y),
    lambda x, y, axis: x.T + y.T * 2,
    lambda x, y, axis: np.concatenate([x, y[::-1]], axis).sum(axis) + np.diff(x, axis=axis).max(axis),
    lambda x, y, axis: np.take_along_axis(x, y.argmax(axis, keepdims=True), axis),
    lambda x, y, axis: (x.sum((0, -1)) if x.ndim > 1 else x.sum(), (x * y).max(axis).sum(), x.sum(0), x.sum(-1)),
    lambda x, y, axis: (x * ((x * y).sum(-1, keepdims=True) > 0)).sum(0),
    in_place_by_rows,
    shifted_in_place,
    stored_and_reduced,
    scattered,
    stepped,
]


def _shape(rng):
    while math.prod(shape := [int(n) for n in rng.choice(EXTENTS, rng.integers(1, 4))]) > MOST_ITEMS:
        pass
    return shape


def _array(rng, shape, dtype, layout):
    if layout == "transposed":
        return exact(rng, *shape[::-1], dtype=dtype).T
    if layout == "sliced":
        return exact(rng, *shape[:-1], shape[-1] + 3, dtype=dtype)[..., 1:-2]
    return exact(rng, *shape, dtype=dtype)[::-1] if layout == "reversed" else exact(rng, *shape, dtype=dtype)


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_random_shapes(number):
    rng = np.random.default_rng([SEED, number])
    function, shape, dtype = FUNCTIONS[number % len(FUNCTIONS)], _shape(rng), DTYPES[rng.integers(len(DTYPES))]
    layouts = rng.choice(["dense", "dense", "dense", "transposed", "sliced", "reversed"], 2)
    axis, compiled = int(rng.integers(len(shape))), on_gpu(function)
    for growth in range(4 if rng.random() < 0.25 else 1):  # sizes that keep changing become symbols
        args = [_array(rng, [n + growth * (at == 0) for at, n in enumerate(shape)], dtype, each) for each in layouts]
        if np.dtype(dtype).kind == "f" and rng.random() < 0.2 and function is not scattered:
            args[0][tuple(rng.integers(shape))] = np.nan
        theirs, ours = cloned(args), cloned(args)
        want, got = [function(*theirs, axis), theirs], [compiled(*ours, axis), ours]
        assert_same(want, got, at=f"{shape} + {growth}, {dtype.__name__}, {layouts}, axis {axis}")
        assert "kernel" in kinds(compiled)
