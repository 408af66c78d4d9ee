"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

import operator

from jitfuse.base.errors import Unsupported
from jitfuse.ops import keys
from jitfuse.ops.array import Array, Raw, new
from jitfuse.ops.assignment import fitted
from jitfuse.ops.registry import implements


@implements(operator.getitem)
def getitem(x: Array, key: Raw, /) -> Array:
    entries = keys.parse(key, x.ndim)
    if any(type(entry) is Array for entry in entries):
        raise Unsupported("an index array")
    view = keys.sliced(x, entries)
    return new(view.node, scalar=True) if all(map(keys.is_integer, entries)) else view


@implements(operator.setitem)
def setitem(x: Array, key: Raw, value: Raw, /) -> None:
    if x.is_scalar or not x.writeable:
        raise ValueError("the destination is read-only")
    entries = keys.parse(key, x.ndim)
    if any(type(entry) is Array for entry in entries):
        raise Unsupported("an index array")
    view = keys.sliced(x, entries)
    view.assign(fitted(value, x.dtype, view.ndim, all(map(keys.is_integer, entries))))
