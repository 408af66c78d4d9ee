"""Calls that take or give arrays whose extents the data decide. `extents.py` makes those extents."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import NeedsFlow, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ops.core import convert, primitives, registry
from jitfuse.ops.core.array import ARITHMETIC, RELATIONS, UNARY, Array, Raw, new
from jitfuse.ops.core.convert import is_known
from jitfuse.ops.core.numeric import xp
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import Attribute, Member, Method, implements
from jitfuse.ops.dynamic import extents
from jitfuse.ops.scalars import python_ints

_OPERATORS = [*ARITHMETIC, *(f"i{name}" for name in ARITHMETIC), *RELATIONS, *UNARY]
_BROADCASTING = {
    *(getattr(operator, f"__{name}__") for name in _OPERATORS if not name.endswith("matmul")),
    divmod, np.where, np.clip, Method("clip"), np.isclose, np.allclose, np.copyto,
}  # fmt: skip
_PRODUCTS = {operator.matmul, np.matmul, np.dot, Method("dot")}
_FILLS = {np.zeros, np.ones, np.empty, np.full}

# Besides the above and the ufuncs, these are right for extents of 0 and 1, or exit for those that NumPy refuses.
_FUNCTIONS = """all amax amin any append argmax argmin argwhere around array asarray astype concatenate copy
    count_nonzero cumprod cumsum diff empty_like flatnonzero flip full_like hstack imag max mean min nan_to_num nansum
    ndim nonzero ones_like outer prod ptp real round searchsorted shape size std sum transpose var vdot zeros_like
    argsort isin median nanmedian nanpercentile nanquantile percentile quantile sort unique unique_all unique_counts
    unique_inverse repeat union1d intersect1d setdiff1d"""
_METHODS = """all any argmax argmin astype conj copy cumprod cumsum fill max mean min nonzero prod round searchsorted
    std sum transpose var argsort repeat sort"""
_FOR_ANY_EXTENT = {
    *_BROADCASTING, *_PRODUCTS, *_FILLS, *(getattr(np, name, None) for name in _FUNCTIONS.split()),
    *map(Method, _METHODS.split()), *map(Attribute, ("T", "real", "imag")), operator.getitem, operator.setitem,
    copy.copy, np.linalg.norm, np.cross,
    np.bincount, np.histogram, np.histogram2d, np.histogramdd, np.histogram_bin_edges,
}  # fmt: skip


def _is_for_any_extent(function: Any, args: Sequence[Raw]) -> bool:
    if function in (np.ravel, Method("ravel"), Method("flatten")):  # whether others give a view depends on the extents
        x = args[0] if args else None
        return type(x) is Array and ix.same_form(
            x.strides, layout.dense_strides(x.shape, layout.c_order(x.ndim), x.itemsize)
        )
    if isinstance(function, Member):
        return isinstance(function.owner, np.ufunc) and function.name in ("reduce", "accumulate", "outer", "at")
    return isinstance(function, np.ufunc) or function in _FOR_ANY_EXTENT


def _arange(*args: Raw, **options: Raw) -> Array:
    """Return `np.arange` where only the plan knows an end."""

    def operate(ufunc: np.ufunc, *operands: Raw) -> Raw:
        return convert.weak(python_ints.operate(ufunc, *map(convert.weak, operands)))

    start, stop, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    step = operator.index(convert.static(step))
    samples = [end.dtype.type(0) if type(end) is Array else 0 for end in (start, stop)]
    dtype = xp.arange(*samples, step, **options).dtype
    is_exact = dtype == np.int64 or (dtype.char in "ilfd" and len(args) == 1)
    if len(args) > 3 or not is_exact or any(convert.result_type(end).kind not in "iu" for end in (start, stop)):
        raise Unsupported("arange up to a number that depends on the data, with these arguments")
    first, count = (convert.weak(registry.call(int, x)) if type(x) is Array else x for x in (start, stop))
    if len(args) > 1:
        reach = operate(np.subtract, count, first) if step > 0 else operate(np.subtract, first, count)
        count = operate(np.floor_divide, operate(np.add, reach, abs(step) - 1), abs(step))
    low, high = python_ints.bounds_of(count)
    if low < 0:
        count = python_ints.python_int(xp.maximum(convert.asarray(count), 0), (0, max(high, 0)))
    shape = (extents.as_extent(count),)
    return primitives.cast(primitives.positions(shape, step * ix.axes(shape)[0]) + first, dtype)


def _aligned(function: Any, args: Sequence[Raw], kwargs: Mapping[str, Raw]) -> tuple[list[Raw], dict[str, Raw]]:
    """Return the arguments with one form for the extents that NumPy needs to be equal."""
    values = [*args, *kwargs.values()]
    if function is np.interp and len(args) > 2:
        values[1:3] = extents.aligned(*args[1:3])
    elif function in _BROADCASTING or (isinstance(function, np.ufunc) and not function.signature):
        values = extents.aligned(*values)
    elif function in (*_PRODUCTS, np.vdot) and len(args) > 1 and all(type(x) is Array and x.ndim for x in args[:2]):
        values[:2] = extents.matched(values[:2], [-1, max(-2, -args[1].ndim)])
    return values[: len(args)], dict(zip(kwargs, values[len(args) :]))


def call(function: Any, args: Sequence[Raw], kwargs: Mapping[str, Raw]) -> Any:
    """Add a call as `registry.call` does, where sizes may come from the data."""
    program, given = current(), [*args, *kwargs.values()]
    if not program.control:
        return registry.call(function, *args, **kwargs)
    if function in _FILLS and args:
        args = [extents.as_shape(args[0]), *args[1:]]
    if function is np.arange and any(map(extents.is_late, args[:2])):
        return _arange(*args, **kwargs)
    program.needs_long = "" if _is_for_any_extent(function, args) else registry.name_of(function)
    writes = program.writes
    try:
        for size in (size for x in convert.leaves(given) if type(x) is Array for size in x.shape):
            program.require_long(size)
        args, kwargs = _aligned(function, args, kwargs)
        result = registry.call(function, *args, **kwargs)
    finally:
        program.needs_long = ""
    originals = {id(view): x for view, x in zip([*args, *kwargs.values()], given) if type(view) is Array}

    def final(value: Any) -> Any:
        is_new = type(value) is Array and id(value) not in originals and not value.is_view and program.writes == writes
        return extents.in_common_room(value) if is_new else originals.get(id(value), value)

    return tuple(map(final, result)) if type(result) is tuple else final(result)


def _flags(a: Array, name: str) -> Array:
    if not current().control or not a.ndim or a.size == 0 or is_known(a):
        raise NeedsFlow(f"{name}, which gives a length that depends on the data")
    return primitives.cast(a, bool)


def _noted(a: Array, *indices: Array) -> tuple[Array, ...]:
    """Return the indices of an array's items that are not zero, and remember the mask that selects the same."""
    storage = indices[0].storage
    storage.nonzero_of = storage.value, [index.geometry for index in indices], new(primitives.cast(a, bool).node)
    return indices


def with_mask_for_indices(function: Any, args: Sequence[Raw]) -> Sequence[Raw]:
    """Return the arguments of a subscript, with the mask in the place of indices that `nonzero` has made from it."""
    if function not in (operator.getitem, operator.setitem) or type(x := args[0]) is not Array:
        return args
    key = args[1] if type(args[1]) is tuple else args[1:2]
    if not key or type(key[0]) is not Array or not (noted := (storage := key[0].storage).nonzero_of):
        return args
    value, geometries, mask = noted
    is_same = storage.value is value and all(type(i) is Array and i.storage is storage and not i.part for i in key)
    if not is_same or not ix.same_form(
        (tuple(i.geometry for i in key), x.shape[: mask.ndim]), (tuple(geometries), mask.shape)
    ):
        return args
    if any(isinstance(given, list | tuple) or getattr(given, "ndim", 0) > x.ndim - mask.ndim + 1 for given in args[2:]):
        return args
    current().enter(mask.storage)
    return [x, mask, *args[2:]]


@implements(np.flatnonzero)
def flatnonzero(a: Array) -> Array:
    places = extents.flat_nonzero(_flags(a, "flatnonzero"))
    return _noted(a, places)[0] if a.ndim == 1 else places


def _table(a: Array, name: str) -> Array:
    """Return a row for each item that is not zero, with its indices."""
    return primitives.concatenate([index[:, None] for index in extents.nonzero(_flags(a, name))], 1)


@implements(np.nonzero, Method("nonzero"))
def nonzero(a: Array) -> tuple[Array, ...]:
    table = _table(a, "nonzero")
    return _noted(a, *(table[:, axis] for axis in range(a.ndim)))  # NumPy's too are the columns of one array


@implements(np.argwhere)
def argwhere(a: Array) -> Array:
    return new(_table(a, "argwhere").node, (1, 0))
