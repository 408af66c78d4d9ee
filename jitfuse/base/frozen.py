"""Arrays that are not meant to change, so that work on them alone is done once."""

import copy
import faulthandler
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jitfuse import _runtime
from jitfuse.base.walks import Visit, Walk

T = TypeVar("T")


def _then_reinstall_handler(switch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(switch)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return switch(*args, **kwargs)
        finally:
            _runtime.reinstall_fault_handler()

    return call


@functools.cache
def _follow_faulthandler() -> None:
    """Reinstall the SIGSEGV handler, which sees writes to frozen arrays, whenever `faulthandler` replaces it."""
    for name in ("enable", "disable"):
        setattr(faulthandler, name, _then_reinstall_handler(getattr(faulthandler, name)))


def _frozen_array(array: np.ndarray) -> np.ndarray:
    if _runtime.frozen_owner(array) is not None:
        return array
    if type(array) is not np.ndarray or array.dtype.hasobject:
        raise TypeError(f"freeze takes plain arrays of numbers, not {type(array).__name__} of {array.dtype}")
    dense = array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy("K")
    owner: Any = _runtime.Frozen(dense.ravel("K"))
    return np.ndarray(dense.shape, dense.dtype, owner, strides=dense.strides)


def _frozen(value: Any, walk: Walk) -> Visit:
    if isinstance(value, np.ndarray):
        return _frozen_array(value)
    if isinstance(value, dict):
        copied = walk.note(value, value.copy())
        for key, item in value.items():
            copied[key] = yield item
        return copied
    if not isinstance(value, list | tuple):
        return value
    items = walk.note(value, copy.copy(value)) if isinstance(value, list) else list(value)
    for position, item in enumerate(value):
        items[position] = yield item
    return items if isinstance(value, list) else getattr(value, "_make", type(value))(items)


def freeze(tree: T) -> T:
    """Return copies of the arrays in `tree`, also inside dicts, lists and tuples, that can never be made writeable.

    Compiled functions do the work that depends on frozen arrays alone, such as packing weights, just once. That
    work is done again after a write by something that ignores the read-only flag, such as `np.add.at`.
    """
    _follow_faulthandler()
    return Walk(_frozen)(tree)
