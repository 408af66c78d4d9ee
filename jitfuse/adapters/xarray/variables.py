"""xarray's Variables, of which both data and coordinates consist. Each is a given wrapper, or a made `Variable`."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from xarray.core import indexing
from xarray.core.indexes import PandasIndex

from jitfuse.adapters.xarray.attributes import Attributes, Term, evaluated
from jitfuse.wrappers import Unsupported, Wrapper, ask, call, constant, is_given, read, read_data

Dims: TypeAlias = tuple[Hashable, ...]
# One `isel`: pairs of a dimension and a position, or of a dimension and the three numbers of a slice.
Selection: TypeAlias = tuple[tuple[Hashable, Any], ...]

_DIMS, _DATA, ATTRS, ENCODING = map(operator.attrgetter, ("_dims", "_data", "attrs", "encoding"))


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def is_plain(value: Any) -> bool:
    """Return whether an operand is a number, or an array of numbers without labels."""
    if isinstance(value, Wrapper):
        return False
    kind = value.__class__
    return kind in (bool, int, float, complex) or (
        (kind is np.ndarray or issubclass(kind, np.generic)) and is_numeric(value.dtype)
    )


# Real Variables


def _in_memory(variable: xr.Variable) -> Any:
    """Return the array of a Variable, or None if that would have to be read or computed."""
    data: Any = variable._data
    if type(data) is np.ndarray:
        return data
    if type(data) is indexing.PandasIndexingAdapter:
        return variable.values
    if type(data) is indexing.MemoryCachedArray and type(data.array) is indexing.NumpyIndexingAdapter:
        return data.array.array
    return None


def _has_numbers(variable: xr.Variable) -> bool:
    return is_numeric(variable._data.dtype) and type(_in_memory(variable)) is np.ndarray


def _is_dask(variable: xr.Variable) -> bool:
    return type(variable._data).__module__ == "dask.array.core" and is_numeric(variable._data.dtype)


def _size(variable: xr.Variable, dim: Hashable) -> int:
    return variable.shape[variable.dims.index(dim)]


def _is_unique_index(variable: Any) -> bool:
    return type(variable) is xr.IndexVariable and variable._data.array.is_unique


def is_whole(key: Any) -> bool:
    """Return whether the key of a selection is `:`, for which xarray keeps the very index."""
    return type(key) is tuple and all(bound is None for bound in key)


def key_of(selection: Selection, dims: Dims) -> tuple[Any, ...]:
    """Return the index of an array with these dimensions that makes a selection."""
    keys = {dim: slice(*key) if type(key) is tuple else key for dim, key in selection}
    return tuple(keys.get(dim, slice(None)) for dim in dims)


def dims_after(selection: Selection, dims: Dims) -> Dims:
    dropped = [dim for dim, key in selection if type(key) is not tuple]
    return tuple(dim for dim in dims if dim not in dropped)


def _selected(variable: xr.Variable, selections: Sequence[Selection]) -> xr.Variable:
    """Return a part of a Variable, perhaps without attributes. The usual kinds skip xarray's slow conversions."""
    for selection in selections:
        data: Any = variable._data
        key, dims = key_of(selection, variable._dims), dims_after(selection, variable._dims)
        is_usual = isinstance(data.dtype, np.dtype) and data.dtype.kind in "biufM"
        if is_usual and type(data) is np.ndarray:
            variable = _built(xr.Variable, dims, data[(*key, ...)], {}, ())
        elif is_usual and type(variable) is xr.IndexVariable:
            variable = _built(xr.IndexVariable if dims else xr.Variable, dims, data[indexing.BasicIndexer(key)], {}, ())
        else:
            variable = variable[key]
    return variable


def _compare(a: Any, of_a: Sequence[Selection], b: Any, of_b: Sequence[Selection]) -> bool | None:
    """Return whether selections from two coordinates are equal, or None if only xarray can tell."""
    if a._data is b._data and of_a == of_b and a._dims == b._dims:
        return True
    a, b = _selected(a, of_a), _selected(b, of_b)
    if type(a) is type(b) is xr.IndexVariable:
        return a._dims == b._dims and a._data.array.equals(b._data.array)
    if _in_memory(a) is None or _in_memory(b) is None:
        return None
    return bool(a.broadcast_equals(b))


def _built(kind: Any, dims: Dims, data: Any, attrs: dict[Any, Any], encoding: Any) -> xr.Variable:
    variable = object.__new__(kind)
    variable._dims, variable._data, variable._attrs = dims, data, attrs
    variable._encoding = evaluated(encoding) if encoding else None
    return variable


def _as_index(dim: Hashable, values: np.ndarray) -> Any:
    index = PandasIndex.from_variables({dim: xr.Variable((dim,), values)}, options={})
    return index.create_variables()[dim]._data


def _carried(origin: Any, selections: Any, how: str, dims: Dims, attrs: dict[Any, Any], encoding: Any) -> xr.Variable:
    if selections:
        origin = _selected(origin, selections)
    if origin._dims != dims:
        origin = origin.transpose(*dims)
    data = origin._data
    if how == "index":
        data = data if type(origin) is xr.IndexVariable else _as_index(dims[0], origin.values)
    elif type(data) is np.ndarray and not data.dtype.hasobject:
        data = data.copy(order="K") if how == "copy" else data
    else:
        data = origin.to_base_variable().copy(deep=how == "copy")._data
    return _built(xr.IndexVariable if how == "index" else xr.Variable, dims, data, attrs, encoding)


# Wrappers


class Variable(Wrapper):
    """A Variable whose array the plan computes, or one that Dask will."""

    _type_ = xr.Variable

    def __init__(self, dims: Dims, array: Any, attrs: Wrapper | None = None, encoding: Term = ()) -> None:
        self.axes, self.array, self.encoded = dims, array, encoding
        self.attributes = Attributes() if attrs is None else attrs

    def _rewrap_(self) -> tuple[Any, ...]:
        return _built, xr.Variable, self.axes, self.array, self.attributes, self.encoded


class Carried(Wrapper):
    """A Variable that holds some of another's data, of any type, as a "view", a "copy" or an "index".

    They are not touched unless they are computed with.
    """

    _type_ = xr.Variable

    def __init__(self, source: Wrapper, selection: Selection, dims: Dims, attrs: Wrapper, encoding: Term, how: str):
        self.origin, selections = _lineage(source)
        self.selections = (*selections, selection) if selection else selections
        self.how = "copy" if how == "view" and _is_carried(source) and source.how == "copy" else how
        self.axes, self.attributes, self.encoded = dims, attrs, encoding

    def _rewrap_(self) -> tuple[Any, ...]:
        return _carried, self.origin, self.selections, self.how, self.axes, self.attributes, self.encoded


def _is_carried(variable: Wrapper) -> bool:
    return isinstance(variable, Carried) and not is_given(variable)


def _lineage(variable: Wrapper) -> tuple[Wrapper, tuple[Selection, ...]]:
    return (variable.origin, variable.selections) if _is_carried(variable) else (variable, ())


def dims_of(variable: Wrapper) -> Dims:
    return ask(_DIMS, variable) if is_given(variable) else variable.axes


def attrs_of(variable: Wrapper) -> Wrapper:
    return read(ATTRS, variable) if is_given(variable) else variable.attributes


def encoding_of(variable: Wrapper) -> Term:
    return read(ENCODING, variable) if is_given(variable) else variable.encoded


def has_array(variable: Wrapper) -> bool:
    """Return whether a Variable holds numbers that are in memory."""
    origin, _ = _lineage(variable)
    return ask(_has_numbers, origin) if is_given(origin) else not isinstance(origin.array, Wrapper)


def is_given_index(variable: Wrapper) -> bool:
    """Return whether a Variable holds labels of an index that exists, to which nothing can write."""
    origin, _ = _lineage(variable)
    is_index = not _is_carried(variable) or variable.how == "index"
    return is_index and is_given(origin) and ask(type, origin) is xr.IndexVariable


def arranged(array: Any, dims: Dims, wanted: Dims) -> Any:
    """Return a view of an array that has the wanted dimensions, with a length of 1 for those that it lacks."""
    if dims == wanted:
        return array
    order = [dims.index(dim) for dim in wanted if dim in dims]
    if len(order) != len(dims):
        raise Unsupported("with dimensions that do not match")
    array = array if order == sorted(order) else array.transpose(order)
    return array if len(dims) == len(wanted) else array[tuple(slice(None) if dim in dims else None for dim in wanted)]


def array_of(variable: Wrapper, may_be_lazy: bool = False) -> Any:
    """Return the numbers of a Variable. If it may be lazy, that can also be the wrapper of a Dask array."""
    origin, selections = _lineage(variable)
    if has_array(variable):
        array = read_data(_in_memory, origin) if is_given(origin) else origin.array
    elif may_be_lazy and (not is_given(origin) or ask(_is_dask, origin)):
        array = read_data(_DATA, origin) if is_given(origin) else origin.array
    else:
        raise Unsupported("with data that are not numbers in memory")
    dims = dims_of(origin)
    for selection in selections:
        array, dims = array[(*key_of(selection, dims), ...)], dims_after(selection, dims)
    return arranged(array, dims, dims_of(variable))


def size_of(variable: Wrapper, dim: Hashable) -> Any:
    origin, selections = _lineage(variable)
    if has_array(variable) or not is_given(origin):
        return array_of(variable, may_be_lazy=True).shape[dims_of(variable).index(dim)]
    size = read_data(_size, origin, dim)
    for selection in selections:
        size = call(np.zeros, size)[key_of(selection, (dim,))].shape[0]
    return size


def _is_same_number(a: Any, b: Any) -> bool:
    """Return whether two positions or bounds are known to be equal, without waiting for the data."""
    return a is b or (a.__class__ is b.__class__ is int and (a == b) is True)


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a == b if type(a) is str else _is_same_number(a, b)


def _position_in(selections: Sequence[Selection]) -> Any:
    """Return the position, if the selections are that of one item from a vector."""
    is_one = len(selections) == 1 and len(selections[0]) == 1
    return selections[0][0][1] if is_one and type(selections[0][0][1]) is not tuple else None


def are_equal(a: Wrapper, b: Wrapper) -> bool:
    """Return whether two coordinates have the same values."""
    (origin, selections), (other, others) = _lineage(a), _lineage(b)
    if origin is other and _is_same(selections, others):
        return True
    if not (is_given(origin) and is_given(other)):
        raise Unsupported("with coordinates that only the data can compare")
    first, second = _position_in(selections), _position_in(others)
    is_moving = first is not None and second is not None and not (type(first) is type(second) is int)
    if is_moving and ask(_is_unique_index, origin) and ask(_compare, origin, (), other, ()):
        size = read_data(_size, origin, dims_of(origin)[0])
        found = [first == second, first == second + size, first + size == second]
        if all(type(answer) is bool for answer in found):
            return any(found)
    if (equal := ask(_compare, origin, constant(selections), other, constant(others))) is None:
        raise Unsupported("with coordinates that are not in memory")
    return equal
