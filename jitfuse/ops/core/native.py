"""The runtime's routines, on arrays. `ir/native.py` says what each means."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Native, Shape
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.primitives import cast, constant, elementwise
from jitfuse.ops.core.program import current

_MOST_AXES = 32
_SIGN_BIT = np.int64(-(2**63))


def native(
    op: str,
    operands: Sequence[tuple[Array, int]],
    batch: Shape,
    row: Shape,
    dtype: np.dtype | type,
    options: Sequence[ix.Index] = (),
    ufunc: str = "",
    parts: Sequence[Shape] = (),
) -> Array:
    """Add a routine, whose result has this shape of row. Each operand comes with the number of its own axes."""
    program, graph = current(), current().graph
    if len(batch) > _MOST_AXES:
        raise Unsupported(f"{op} of an array with more than {_MOST_AXES} axes")
    nodes = [graph.broadcast(x.node, (*batch, *x.shape[x.ndim - own :])) for x, own in operands]
    fields = {"batch": len(batch), "options": tuple(options), "ufunc": ufunc, "parts": tuple(parts)}
    node = graph.add(Native(nodes, (*batch, *row), dtype, op=op, **fields))  # type: ignore[arg-type]
    return new(graph.constant(program.peek(node)) if program.is_constant(node) else node)


def require_sorts(x: Array) -> None:
    if not _runtime.HAS_SORTS or x.dtype.kind == "V":
        raise Unsupported(f"sorting {x.dtype} with this NumPy")


def comparable(x: Array) -> Array:
    """Return real items in the same order, as float64, float32, int64 or int32, which the routines can compare."""
    require_sorts(x)
    if x.dtype.kind == "c":
        raise Unsupported("ordering complex numbers")
    if x.dtype.kind == "u" and x.itemsize == 8:
        return elementwise("bitcast", x, dtype=np.int64) ^ constant(_SIGN_BIT)
    return cast(x, np.promote_types(x.dtype, np.float32 if x.dtype.kind == "f" else np.int32))


def restored(x: Array, dtype: np.dtype) -> Array:
    """Return the items of this dtype that `comparable` has turned into these."""
    if dtype.kind == "u" and dtype.itemsize == 8:
        return elementwise("bitcast", x ^ constant(_SIGN_BIT), dtype=dtype)
    return elementwise("cast", x, dtype=dtype) if x.dtype.num != dtype.num else x
