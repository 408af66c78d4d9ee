"""Copies of a call's arguments, on which `explain` and `profile` work."""

from __future__ import annotations

import copy
import functools
import gc
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.attributes import dict_of
from jitfuse.base.flags import is_writeable
from jitfuse.base.walks import Visit, Walk

_SHARED = (type, types.FunctionType, types.BuiltinFunctionType, _runtime.Dispatcher)  # `deepcopy` leaves these alone
_HEAP_TYPE = 1 << 9
_CUSTOM_COPYING = frozenset({
    "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__", "__slots__",
    "__getattr__", "__getattribute__",
})  # fmt: skip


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


def _is_plain_instance(value: Any) -> bool:
    """Return whether a copy is no more than a new object of the same class with a copy of the same `__dict__`."""
    bases = type(value).__mro__[:-1]
    is_pythons = all(base.__flags__ & _HEAP_TYPE and _CUSTOM_COPYING.isdisjoint(vars(base)) for base in bases)
    return is_pythons and bool(type(value).__dictoffset__)


def _copied(value: Any, walk: Walk, memo: dict[int, Any]) -> Visit:
    """Copy as `copy.deepcopy` does. That recurses, so it gets only the objects that say how they are copied."""
    kind = type(value)
    if id(value) in memo or isinstance(value, _SHARED):
        return memo.get(id(value), value)
    if kind is dict or _is_plain_instance(value):
        memo[id(value)] = made = {} if kind is dict else object.__new__(kind)
        namespace = made if kind is dict else dict_of(made)
        for key, item in (value if kind is dict else dict_of(value)).items():
            namespace[(yield key)] = yield item
        return made
    if kind is list or kind is tuple:
        items = memo.setdefault(id(value), []) if kind is list else []
        for item in value:
            items.append((yield item))
        is_same = kind is tuple and all(map(operator.is_, items, value))
        return items if kind is list else memo.setdefault(id(value), value if is_same else tuple(items))
    return copy.deepcopy(value, memo)


def copy_exactly(root: Any) -> Any:
    """Return a deep copy whose arrays keep their strides, flags and overlap, since the plan depends on those."""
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
            twin.flags.writeable = is_writeable(array)
            memo[id(array)] = twin
    try:
        return Walk(functools.partial(_copied, memo=memo))(root)
    except (TypeError, copy.Error) as error:
        raise TypeError(f"the call is tried on copies of its arguments, and one cannot be copied: {error}") from error
