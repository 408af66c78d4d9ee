"""Random products against NumPy: sizes, layouts, dtypes, frozen weights, epilogues, symbolic sizes and threads.

`JITFUSE_PROGRAMS=300 JITFUSE_SEED=7 pytest tests/gemm/test_random.py` runs that many.
"""

import os
import random

import numpy as np
import pytest
from products import compiled, data, fenced, threads

import jitfuse

COUNT, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 16)), os.environ.get("JITFUSE_SEED", 0)
LEFT = ["a", "a", "a", "np.maximum(a, 0)", "np.where(a > 1, a, 0)", "(a + 1)"]
RESULTS = ["{}", "{}", "{} + r", "np.maximum({} + r[..., :1, :], 0)", "({} * 2).swapaxes(-1, -2).copy()", "{} > r"]
WRITES = ["r[...] = {}", "r -= {}", "r[..., ::-1, :] = {} + 1"]


def extent(rng):
    return rng.randint(*rng.choice([(1, 8), (8, 40), (40, 140), (120, 300), (250, 600)])) if rng.random() < 0.8 else 256


def laid_out(array, layout):
    """Return the same items in other memory, which ends right after them."""
    if layout == "transposed":
        return fenced(np.ascontiguousarray(array.swapaxes(-1, -2)), True).swapaxes(-1, -2)
    if layout == "reversed":
        return fenced(array[..., ::-1, :], False)[..., ::-1, :]
    if layout == "sliced":
        return fenced(np.concatenate([array[..., :3], array], axis=-1), True)[..., -array.shape[-1] :]
    return fenced(array, True)


@pytest.mark.parametrize("number", range(COUNT))
def test_random_product(number):
    rng = random.Random(f"{SEED} {number}")
    dtype = np.dtype(rng.choice(["f4", "f4", "f4", "f8", "f8", "c8", "c16", "i4", "i8", "i2"]))
    plain = dtype.kind == "c"
    product = f"({rng.choice(LEFT[:1] if plain else LEFT)} @ {rng.choice(['b'] * 9 + ['a.swapaxes(-1, -2)'])})"
    is_write = rng.random() < 0.2
    line = rng.choice(
        WRITES if is_write else [*RESULTS[:3], *RESULTS[4:5], "{}.real + 1", "{}.conj()"] if plain else RESULTS
    ).format(product)
    scope = {"np": np}
    exec(f"def function(a, b, r):\n    {line if is_write else 'return ' + line}", scope)
    function, sizes = compiled(scope["function"]), [extent(rng) for _ in range(3)]
    batches = rng.choice([((), ())] * 4 + [((3,), ()), ((2,), (2,))])
    layouts = [rng.choice(["plain", "plain", "transposed", "transposed", "reversed", "sliced"]) for _ in range(3)]
    is_frozen, varying = rng.random() < 0.4, rng.sample(range(3), rng.choice([0, 0, 0, 1, 1, 2]))
    with threads(rng.choice([1, 2, 3, 7, 64])), np.errstate(invalid="ignore"):
        for _ in range(4 if varying else 1):
            m, k, n = sizes
            shapes = (*batches[0], m, k), (*batches[1], k, n), (*batches[0], m, n if "@ b" in line else m)
            a, b, r = (data(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes))
            if dtype.kind == "f" and rng.random() < 0.3:
                rng.choice([a, b])[..., rng.randrange(min(m, k)), rng.randrange(min(k, n))] = rng.choice(
                    [np.nan, np.inf]
                )
            want = scope["function"](a, b, written := r.copy())
            a, b, r = map(laid_out, (a, b, r), layouts)
            got = function(a, jitfuse.freeze(b) if is_frozen else b, r)
            story = f"{line} on {dtype}{shapes}, {layouts}, frozen: {is_frozen}"
            np.testing.assert_array_equal(*((r, written) if is_write else (got, want)), story, strict=True)
            sizes = [extent(rng) + 1 if axis in varying else size for axis, size in enumerate(sizes)]
