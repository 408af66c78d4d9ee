"""Rough costs, in vector instructions, for choosing among schedules."""

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import Body, Compute, Constant, Loop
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
_LIBRARY_CALL = 60
_INTEGER_COSTS = {"floor_divide": 12, "remainder": 12, "fmod": 12, "power": 60, "gcd": 200}


def cost_of(op: str, dtype: np.dtype) -> int:
    if dtype.kind in "iu" and op in _INTEGER_COSTS:
        return _INTEGER_COSTS[op]
    if op.startswith("libm_"):
        return _LIBRARY_CALL
    return _COSTS.get(op, COSTS.get(op, 1))


def work_of(body: Body, with_shared: bool = True) -> ix.Index:
    """Return the cost of a kernel's body in terms of its sizes, with or without the loops that threads share."""
    total: ix.Index = 0
    for statement in body:
        if not isinstance(statement, Loop):
            is_free = isinstance(statement, Constant)
            total += cost_of(statement.op, statement.dtype) if isinstance(statement, Compute) else 0 if is_free else 1
        elif with_shared or not statement.share:
            parts = statement.share[1] if statement.share and isinstance(statement.share[1], int) else 1
            total += (statement.extent // (statement.lanes * parts) + 1) * work_of(statement.body, with_shared)
    return total
