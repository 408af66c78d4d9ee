from typing import Any, TypeVar

import numpy as np

from jitfuse import _runtime

T = TypeVar("T")


def _frozen_array(array: np.ndarray) -> np.ndarray:
    if _runtime.frozen_owner(array) is not None:
        return array
    if type(array) is not np.ndarray or array.dtype.hasobject:
        raise TypeError(f"freeze takes plain arrays of numbers, not {type(array).__name__} of {array.dtype}")
    dense = array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy("K")
    owner: Any = _runtime.Frozen(dense.ravel("K").view(np.uint8))
    return np.ndarray(dense.shape, dense.dtype, owner, strides=dense.strides)


def freeze(tree: T) -> T:
    """Copies of the arrays in `tree`, also inside dicts, lists and tuples, that can never be made writeable.

    Compiled functions do the work that depends on frozen arrays alone, such as packing weights, just once.
    """
    copies: dict[int, np.ndarray] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in copies:
                copies[id(value)] = _frozen_array(value)
            return copies[id(value)]
        if isinstance(value, dict):
            result = value.copy()
            result.update((key, visit(item)) for key, item in value.items())
            return result
        if isinstance(value, list | tuple):
            return getattr(value, "_make", type(value))(map(visit, value))
        return value

    return visit(tree)
