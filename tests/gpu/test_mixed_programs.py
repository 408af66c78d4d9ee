"""Random programs of loops and branches whose steps keep changing sides, so that any stale copy shows.

They work on integers, and so must be exact. `JITFUSE_PROGRAMS` sets how many there are, and `JITFUSE_SEED` which.
"""

import contextlib
import io
import os
import random
import runpy
import types

import numpy as np
import pytest
from compare import assert_same
from gpu.plans import on_gpu
from modes import modes_of

PROGRAMS, SEED = int(os.environ.get("JITFUSE_PROGRAMS", 8)), int(os.environ.get("JITFUSE_SEED", 0))

# In these, X and Y are two arrays, and S is a number.
ARRAYS = [
    "(X + Y * 3) % 101", "(X * 2 + S) % 103", "np.roll(X, 1) + 1", "np.sort(X)", "X.cumsum() % 97", "X[Y % len(X)]",
    "X.copy()", "table[n % 4] + 1", "table.sum(0) % 89", "np.full(len(X), S)",
]  # fmt: skip
NUMBERS = ["X.sum() % 53", "X[n % 50]", "(S + X[3]) % 59", "X.argmax()", "(S * 3 + 1) % 61", "X[X % 3 == 0].sum() % 47"]
STATEMENTS = [
    "X = ARRAY", "X = ARRAY", "X[:] = ARRAY", "X += ARRAY", "X[1:-1] = (X[2:] + X[:-2]) % 107", "S = NUMBER",
    "X[n % 50] = NUMBER", "table[n % 4] = ARRAY", "X, Y = Y, X", "X.sort()", "print(n, NUMBER)", "X[Y % 2 == 0] = S",
    "X[Y % 50] = Y", "state.w = ARRAY", "X = X + state.w % 5", "numbers.append(NUMBER)", "rows.append(ARRAY)",
    "if NUMBER % 11 == 0: return a, v, s", "if NUMBER % 13 == 0: raise ValueError(int(s))",
    "for j in range(1, len(X)): X[j] = (X[j] + X[j - 1]) % 109",
]  # fmt: skip
HEADS = ["for _ in range(3):", "for _ in range(4):", "for _ in range(turns):", "if NUMBER % 2 == 0:", "if n % 3 == 0:"]


def filled(rng, text):
    for name, choices in (("ARRAY", ARRAYS), ("NUMBER", NUMBERS)):
        text = text.replace(name, rng.choice(choices))
    x, y = rng.sample("abuv", 2)
    return text.replace("X", x).replace("Y", y).replace("S", rng.choice("st"))


def block(rng, depth, is_in_loop):
    for _ in range(rng.randint(2, 4)):
        if depth < 3 and rng.random() < (0.3 if depth else 0.7):
            yield (head := filled(rng, rng.choice(HEADS)))
            inner = block(rng, depth + 1, is_in_loop or head.startswith("for"))
            yield from (f"    {line}" for line in ("n += 1", *inner))
        else:
            yield filled(rng, rng.choice(STATEMENTS + ["if NUMBER % 5 == 0: break"] * is_in_loop))


def outcome(function, seed, size, put, get):
    rng = np.random.default_rng(seed)
    a, b, w, table = (put(rng.integers(0, 99, shape)) for shape in (size, size, size, (4, size)))
    state, numbers, rows = types.SimpleNamespace(w=w), [], []
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(a, b, table, int(rng.integers(2, 8)), state, numbers, rows)
        except ValueError as error:
            result = error.args
    arrays = [
        x if isinstance(x, np.ndarray | np.generic | int) else get(x) for x in (*result, a, b, table, state.w, *rows)
    ]
    return arrays, numbers, printed.getvalue()


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_mixed_programs(number, side, tmp_path):
    rng = random.Random(f"{SEED} {number}")
    start, end = "u, v, s, t, n = a + 1, b * 2, a[0], b.sum() % 9, 0", "return a, b, u, v, s, t, n"
    head = "import numpy as np\ndef program(a, b, table, turns, state, numbers, rows):"
    (path := tmp_path / "program.py").write_text(source := "\n    ".join([head, start, *block(rng, 0, False), end]))
    program, size = runpy.run_path(str(path))["program"], rng.choice([64, 150, 4100])
    compiled = on_gpu(program, strict=False, disable={"step_aside", *["nests"] * (rng.random() < 0.6)})
    put = side.put if rng.random() < 0.4 else np.asarray
    for seed in range(3):
        assert_same(
            outcome(program, seed, size, np.asarray, None), outcome(compiled, seed, size, put, side.get), at=source
        )
    assert modes_of(compiled)
