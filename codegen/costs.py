"""Rough costs, in vector instructions, for choosing among schedules."""

import numpy as np

from jitfuse.codegen.maths import COSTS

_COSTS = {
    "copy": 0,
    "bitcast": 0,
    "real": 0,
    "imag": 0,
    "complex": 0,
    "divide": 5,
    "sqrt": 6,
    "maximum": 2,
    "minimum": 2,
}
_INTEGER_COSTS = {"floor_divide": 12, "remainder": 12, "fmod": 12, "power": 60, "gcd": 200}


def cost_of(op: str, dtype: np.dtype) -> int:
    if dtype.kind in "iu" and op in _INTEGER_COSTS:
        return _INTEGER_COSTS[op]
    return _COSTS.get(op, COSTS.get(op, 1))
