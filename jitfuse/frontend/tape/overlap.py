"""Traces arrays from outside that overlap as views of the array that owns them, so that a loop can write to them."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.registry import implements
from jitfuse.ops.shapes.views import unravel


def owner_of(array: np.ndarray) -> np.ndarray:
    """Return the dense array whose memory this one shows, or else the array itself."""
    base = array.base
    is_plain = type(base) is np.ndarray and base.dtype == array.dtype and base.flags.forc and base.flags.writeable
    return base if is_plain and array.flags.writeable and array.size else array  # type: ignore[return-value]


def offset_of(array: np.ndarray) -> int:
    return array.ctypes.data - owner_of(array).ctypes.data


def view_of(owner: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> np.ndarray:
    return np.ndarray(shape, owner.dtype, owner.ravel("K"), offset, strides)


@implements(view_of)
def _view_of(owner: Array, shape: Any, strides: Any, offset: int, /) -> Array:
    position = ix.dot(ix.axes(shape), [stride // owner.itemsize for stride in strides]) + offset // owner.itemsize
    return owner.viewed(shape, unravel(position, owner.shape, layout.order_of(owner.strides)), strides)
