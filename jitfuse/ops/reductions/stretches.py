"""`ufunc.reduceat`, by the ufunc's own inner loop on each stretch."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir import layout
from jitfuse.ops.core import fp_errors, primitives
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.native import native
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.registry import Member, implements
from jitfuse.ops.shapes.views import as_axis, with_item


def _define(ufunc: np.ufunc) -> None:
    name = ufunc.__name__

    @implements(Member(ufunc, "reduceat"))
    def reduceat(array: Array, indices: Array, axis: Any = 0, dtype: Any = None) -> Array:
        if (
            indices.ndim != 1
            or indices.dtype.kind != "i"
            or indices.size == 0
            or array.size == 0
            or type(axis) is not int
        ):
            raise Unsupported(f"{name}.reduceat of nothing, or with such indices or axes")
        dtype = ufunc.reduceat(np.zeros(1, array.dtype), [0], dtype=dtype).dtype
        if f"{dtype.char}{dtype.char}->{dtype.char}" not in ufunc.types:
            raise Unsupported(f"{name}.reduceat of {dtype}")
        axis = as_axis(axis, array.ndim)
        rows = xp.moveaxis(primitives.cast(array, dtype), axis, -1)
        message = f"index {{}} out-of-bounds in {name}.reduceat [0, {{}})"
        primitives.check_within(indices, 0, rows.shape[-1], IndexError, message)
        operands = [(rows, 1), (primitives.cast(indices, np.int64), 1)]
        result = native("reduceat", operands, rows.shape[:-1], indices.shape, dtype, ufunc=f"numpy.{name}")
        if name in ("add", "multiply"):
            fp_errors.watch_finite(result)
        order = layout.common_order(array.ndim, [(array.shape, with_item(array.strides, axis, 0))])
        return new(xp.moveaxis(result, -1, axis).node, order)


for _ufunc in (
    np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logical_and, np.logical_or, np.logical_xor,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor,
):  # fmt: skip
    _define(_ufunc)
