"""Questions that shapes and dtypes answer, so that no value is needed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitfuse.ops.core.array import Array, Raw, Weak
from jitfuse.ops.core.convert import weak
from jitfuse.ops.core.registry import implements


def stand_in(value: Any) -> Any:
    """Return a value of the same type, dtype and shape, which takes no memory."""
    if type(value) is Array:
        zero = np.zeros((), value.dtype)
        return zero[()] if value.is_scalar else np.broadcast_to(zero, value.shape)
    return type(value)(map(stand_in, value)) if type(value) in (list, tuple) else value


def _with_any_number(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_with_any_number, value))
    return value.type(1) if type(value := weak(value)) is Weak else stand_in(value)


def _of_any_shape(value: Any) -> Any:
    if type(value) is Array and value.ndim:
        return np.zeros((1,) * value.ndim, value.dtype)
    return _with_any_number(value)


def _define(function: Any) -> None:
    @implements(function)
    def question(*args: Raw, **kwargs: Raw) -> Any:
        return function(*map(_of_any_shape, args), **{name: _of_any_shape(value) for name, value in kwargs.items()})


for _function in (
    np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast,
    np.common_type,
):  # fmt: skip
    _define(_function)


@implements(np.size)
def size(a: Raw, axis: Any = None) -> int:
    if type(a) is Array and type(axis) is int:
        return a.shape[normalize_axis_index(axis, a.ndim)]
    return a.size if type(a) is Array and axis is None else np.size(_with_any_number(a), axis)


@implements(np.shape)
def shape(a: Raw) -> Any:
    return a.shape if type(a) is Array else np.shape(_with_any_number(a))


@implements(np.ndim)
def ndim(a: Raw) -> int:
    return len(shape(a))


@implements(np.isfortran)
def isfortran(a: Raw) -> bool:
    return a.is_contiguous("F") and not a.is_contiguous()
