"""Copies of a call's arguments, on which `explain` and `profile` work."""

from __future__ import annotations

import copy
import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfuse import _runtime

_SHARED = (type, types.FunctionType, types.BuiltinFunctionType, _runtime.Dispatcher)  # `deepcopy` leaves these alone


def _reachable(root: Any) -> Iterator[Any]:
    seen, stack = set(), [root]
    while stack:
        value = stack.pop()
        if id(value) not in seen and not isinstance(value, _SHARED):
            seen.add(id(value))
            yield value
            if not isinstance(value, types.ModuleType):
                stack += gc.get_referents(value)


def arrays_in(root: Any) -> list[np.ndarray]:
    return [value for value in _reachable(root) if type(value) is np.ndarray]


def copy_exactly(root: Any) -> Any:
    """A deep copy whose arrays keep their strides, flags and overlap, since the plan depends on those."""
    memo: dict[int, Any] = {id(value): value for value in _reachable(root) if isinstance(value, types.ModuleType)}
    blocks: list[tuple[int, int, list[np.ndarray]]] = []
    for array in sorted(arrays_in(root), key=np.lib.array_utils.byte_bounds):
        low, high = np.lib.array_utils.byte_bounds(array)
        if _runtime.frozen_owner(array) is not None or not array.size:
            memo[id(array)] = array
        elif not array.dtype.hasobject:
            start, end, members = blocks.pop() if blocks and low < blocks[-1][1] else (low - low % 64, high, [])
            blocks.append((start, max(end, high), [*members, array]))
    for start, end, members in blocks:
        memory = np.zeros(end - start + 64, np.uint8)
        shift = -memory.ctypes.data % 64 - start  # so each twin lies across cache lines as its array does
        for array in members:
            twin = np.ndarray(array.shape, array.dtype, memory, array.ctypes.data + shift, array.strides)
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
            memo[id(array)] = twin
    try:
        return copy.deepcopy(root, memo)
    except (TypeError, copy.Error) as error:
        raise TypeError(f"the call is tried on copies of its arguments, and one cannot be copied: {error}") from error
