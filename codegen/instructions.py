"""Rough counts of the vector instructions that operations take. The table of costs turns them into times."""

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Body, Compute, Immediate, Loop

_COUNTS = {
    "copy": 0,
    "bitcast": 0,
    "real": 0,
    "imag": 0,
    "complex": 0,
    "divide": 5,
    "sqrt": 6,
    "maximum": 2,
    "minimum": 2,
    "confine": 5,
}
# On each function's usual path: the mean of float32 and float64, with FMA.
MATHS_COUNTS = {
    "exp": 16, "exp2": 16, "expm1": 22, "expit": 24,
    "log": 20, "log2": 20, "log10": 22, "log1p": 32, "logaddexp": 52, "logaddexp2": 50,
    "sin": 22, "cos": 24, "tan": 22, "arcsin": 22, "arccos": 25, "arctan": 29, "arctan2": 38,
    "sinh": 28, "cosh": 26, "tanh": 19, "arcsinh": 43, "arccosh": 42, "arctanh": 42,
    "power": 75, "cbrt": 37, "hypot": 17,
    "erf": 45, "erfc": 60,
    "fmod": 16, "nextafter": 15, "ldexp": 23,
}  # fmt: skip
_LIBRARY_CALL = 60
_INTEGER_COUNTS = {"floor_divide": 12, "remainder": 12, "fmod": 12, "power": 60, "gcd": 200}


def instructions_of(op: str, dtype: np.dtype) -> int:
    if dtype.kind in "iu" and op in _INTEGER_COUNTS:
        return _INTEGER_COUNTS[op]
    if op.startswith("libm_"):
        return _LIBRARY_CALL
    return _COUNTS.get(op, MATHS_COUNTS.get(op, 1))


def instructions_in(body: Body, with_shared: bool = True) -> ix.Index:
    """Count a body's instructions in terms of its sizes, with or without the loops that threads share."""
    total: ix.Index = 0
    for statement in body:
        if isinstance(statement, Compute):
            total += instructions_of(statement.op, statement.dtype)
        elif not isinstance(statement, Loop):
            total += 0 if isinstance(statement, Immediate) else 1
        elif with_shared or not statement.share:
            parts = statement.share[1] if statement.share and isinstance(statement.share[1], int) else 1
            total += (statement.extent // (statement.lanes * parts) + 1) * instructions_in(statement.body, with_shared)
    return total
