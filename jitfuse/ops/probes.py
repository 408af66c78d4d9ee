"""Asks NumPy itself what kind of arrays a call gives, by making the call on harmless samples."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.filters import ignoring_warnings
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import record
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import Array, Raw, Weak
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic.unions import Either, OneOf
from jitfuse.ops.indexing.masked import Masked

FAILED: Any = object()  # in place of the result of a call that NumPy refuses on samples


@record
class Question:
    """An operation that adds no node. Its result is `answer(*arguments)`, a constant, for what definitions take."""

    answer: Callable[..., Any]

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Do nothing, when NumPy replays a tape."""


def mapped(function: Callable[[Raw], Any], value: Raw) -> Any:
    """Apply a function to the leaves of nested sequences, dicts and slices."""
    if type(value) is slice:
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    if type(value) is dict:
        return {name: mapped(function, item) for name, item in value.items()}
    if issubclass(type(value), list | tuple):
        return getattr(type(value), "_make", type(value))([mapped(function, item) for item in value])
    return function(value)


def array_of(value: Raw) -> Array | None:
    """Return an array that has the dtype of a value, or None if that is no array."""
    if type(value) is Either or type(value) is OneOf:
        return value.payloads[-1] if type(value) is Either else value.options[0]
    return value.dense if type(value) is Masked else value if type(value) is Array else None


def _harmless(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return a full mask, indices that are in range, or floats that can be divided by and inverted."""
    sample = np.full(shape, dtype.kind not in "iu", dtype)
    if dtype.kind in "fc" and sample.ndim > 1:
        sample += np.eye(*sample.shape[-2:], dtype=dtype)
    return sample


def _small(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return _harmless(tuple(min(extent, 2) for extent in shape), dtype)


def _broadcast(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, _small((1,), dtype), strides=(0,) * len(shape))


def _sample(make: Callable[[tuple[int, ...], np.dtype], np.ndarray], value: Raw) -> Any:
    program = current()
    size = program.sizes.value if program.sizes else int
    if type(value) is ix.Expr:
        return size(value)
    if type(value) is Weak:
        return value.type(1 if value.is_late else program.peek(value.node))
    if (array := array_of(value)) is None:
        return value
    shape = (2, *array.shape[value.mask.ndim :]) if type(value) is Masked else array.shape
    sample = make(tuple(map(size, shape)), array.dtype)
    return array.scalar_type(sample[()]) if array.is_scalar else sample


def _any_place(key: Any) -> Any:
    """Return a key of the same kind that is in range, and selects something."""
    if type(key) is tuple:
        return tuple(map(_any_place, key))
    return slice(None) if type(key) is slice else 0 if type(key) is int or isinstance(key, np.integer) else key


def is_internal(function: Any) -> bool:
    """Return whether a function is one that only jitfuse calls. It may trust its arguments, so samples would not do."""
    module = function.__module__ if type(function) is types.FunctionType else ""
    return module.startswith("jitfuse.") and module not in ("jitfuse.nn", "jitfuse.base.nn")


def probed(
    function: Any, args: Sequence[Raw], kwargs: Mapping[str, Raw], dress: Callable[[list[Any]], list[Any]] = list
) -> Any:
    """Return the result of a call on samples, or `FAILED`. `dress` may change the list of `args` and `kwargs`.

    The samples are small, unless the call then fails or gives an empty array, as one with sizes for options may.
    SciPy gets none that are small, as some of its filters read outside an array that is shorter than their window.
    """
    result, is_scipys = FAILED, str(getattr(function, "__module__", "")).startswith("scipy")
    with ignoring_warnings(), np.errstate(all="ignore"):
        for make in (_harmless,) if is_scipys else (_small, _broadcast):
            given, named = dress(mapped(functools.partial(_sample, make), [list(args), dict(kwargs)]))
            if make is _small and (function is operator.getitem or function is operator.setitem):
                given[1] = _any_place(given[1])
            with contextlib.suppress(Exception):
                result = function(*given, **named)
                if all(np.ndarray.size.__get__(x) for x in convert.leaves(result) if isinstance(x, np.ndarray)):
                    break
    return result


def _overlapping(a: Raw, b: Raw) -> list[tuple[Array, Array]]:
    first, second = (x.options if type(x) is OneOf else [array_of(x)] for x in (a, b))
    return [(x, y) for x in first for y in second if x is not None and y is not None and x.may_overlap(y)]


def _shares_memory(a: Raw, b: Raw) -> bool:
    return bool(_overlapping(a, b))


def _overlaps_out_of_step(a: Raw, b: Raw) -> bool:
    return not all(
        x.storage is y.storage and all(map(ix.same_form, (x.offset, *x.strides), (y.offset, *y.strides)))
        for x, y in _overlapping(a, b)
    )


SHARES_MEMORY = Question(_shares_memory)  # of a result and an argument of one call
OVERLAPS_OUT_OF_STEP = Question(_overlaps_out_of_step)  # of two arrays of one shape, other than item for item
