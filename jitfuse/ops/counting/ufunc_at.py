"""`ufunc.at`, which combines values into an array at places that may repeat."""

from __future__ import annotations

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core import convert, fp_errors, primitives
from jitfuse.ops.core.array import Array, Raw
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.registry import Member, implements
from jitfuse.ops.indexing import keys
from jitfuse.ops.indexing.selection import select

_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and", "logical_or": "bitwise_or", "logical_and": "bitwise_and"}


def _operand_at(ufunc: np.ufunc, dtype: np.dtype, b: Raw) -> Array:
    """Return `b` in the destination's dtype, if computing in that gives what NumPy gets by widening and narrowing."""
    array = convert.asarray(b)
    working = ufunc.resolve_dtypes((dtype, array.dtype, None))[0]
    wraps = dtype.kind in "iu" and working.kind in "iu" and ufunc not in (np.maximum, np.minimum)
    if dtype.char in "?bBhHiIlLqQfd" and (working == dtype or wraps):
        return primitives.cast(array, dtype)
    if dtype.char in "bBhHiIlLqQf" and working.kind == dtype.kind and (convert.is_number(b) or is_known(array)):
        values = np.asarray(convert.static(array))
        with np.errstate(all="ignore"):
            if np.array_equal(values.astype(dtype), values):
                return primitives.constant(values.astype(dtype))
    raise Unsupported(f"{ufunc.__name__}.at on {dtype} with {array.dtype} values")


def _define_at(ufunc: np.ufunc) -> None:
    @implements(Member(ufunc, "at"))
    def at(a: Raw, indices: Raw, b: Raw, /) -> None:
        if type(a) is not Array:
            raise TypeError("the destination must be an array")
        if not a.writeable:
            raise Unsupported("ufunc.at on a read-only array, which NumPy writes to all the same")
        op = ufunc.__name__
        a.require_writeable()
        if op.startswith("logical") and (a.dtype != bool or convert.asarray(b).dtype != bool):
            raise Unsupported(f"{op}.at on anything but bools")
        selection = select(a, keys.parse_for(a, indices))
        value = _operand_at(ufunc, a.dtype, b)
        if value.ndim > len(selection.shape):
            raise Unsupported("ufunc.at with values that have more axes than their destination")
        if op == "subtract":
            op, value = "add", primitives.elementwise("negative", value)
        selection.write(value, _ON_BOOLS.get(op, op) if a.dtype == bool else op)
        fp_errors.watch_finite(a)


for _ufunc in (
    np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor,
    np.logical_and, np.logical_or,
):  # fmt: skip
    _define_at(_ufunc)
