"""xarray's functions and constructors."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from jitfuse.adapters.xarray import attributes, kernels, variables
from jitfuse.adapters.xarray.calls import Operand, calling
from jitfuse.adapters.xarray.container import Container, dims_in, result_of
from jitfuse.adapters.xarray.contents import Contents, derived, unlabelled
from jitfuse.adapters.xarray.data_array import DataArray
from jitfuse.adapters.xarray.dataset import Dataset, as_contents, operands_by_name
from jitfuse.adapters.xarray.mappings import Coordinates
from jitfuse.adapters.xarray.variables import Dims
from jitfuse.wrappers import Unsupported, call, constant, implements, is_given


def _sets_attrs_of(cond: Contents, x: Contents) -> bool:
    """Return whether `xr.where` would write to an index of its condition, which it shares if that has no attributes."""
    shared = [name for name in cond.form.indexed if name in x.form.coords]
    pairs = [[variables.attrs_of(each.variable(name)) for each in (cond, x)] for name in shared]
    return any(not attributes.is_empty(theirs) and attributes.is_empty(own) for own, theirs in pairs)


@implements(xr.where)
def where(cond: Any, x: Any, y: Any, keep_attrs: Any = None) -> Any:
    if isinstance(y, Dataset) and not isinstance(x, Dataset):  # the attributes then depend on the name of x
        raise Unsupported
    if isinstance(cond, Container) and isinstance(x, Container) and _sets_attrs_of(cond._contents, x._contents):
        raise Unsupported("that changes the attributes of an operand")
    operation = calling(xr.where, 3, keep_attrs=constant(keep_attrs))
    return result_of(operation, (cond, x, y), kernels.choosing(kernels.where))


@implements(xr.dot)
def dot(*arrays: Any, dim: Any = None) -> Any:
    return result_of(calling(xr.dot, len(arrays), dim=constant(dim)), arrays, kernels.dot)


@implements(xr.full_like)
def full_like(other: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not isinstance(other, Container) or not variables.is_plain(fill_value) or fill_value.__class__ is np.ndarray:
        raise Unsupported
    operation = calling(xr.full_like, 1, 1, constant(dtype))
    return other._derived(operation, lambda dims, dtype, piece: np.full_like(piece.array, fill_value, dtype))


@implements(xr.zeros_like)
def zeros_like(other: Any, dtype: Any = None) -> Any:
    return full_like(other, 0, dtype)


@implements(xr.ones_like)
def ones_like(other: Any, dtype: Any = None) -> Any:
    return full_like(other, 1, dtype)


def _coordinate(name: Hashable, value: Any) -> Contents:
    """Return a coordinate as a DataArray. A plain array is copied, as the plan takes coordinates to be constant."""
    contents = as_contents(value, name)
    if isinstance(value, DataArray):
        if not (contents.is_label or contents.form.index_variables[:1] == contents.form.names[:1]):
            raise Unsupported("with a coordinate that is computed")
        return contents
    array, dims = contents.piece()
    if (dims and dims != (name,)) or array.dtype == np.float16:  # xarray would share it, or convert it
        raise Unsupported("with a coordinate that is computed")
    return unlabelled(array.copy(), dims or ())


def _coordinates(coords: Any, first: int) -> tuple[Any, list[Contents]]:
    """Return what stands for a constructor's coordinates in a `Call`, and their operands."""
    if coords is None:
        return None, []
    if isinstance(coords, Coordinates) and not is_given(coords):
        return Operand(first, "coords"), [coords.owner._contents]
    if type(coords) is not dict:
        raise Unsupported("with coordinates in this form")
    return operands_by_name(coords, first), [_coordinate(*item) for item in coords.items()]


def _by_dimension(coords: list[Any], dims: Dims | None) -> dict[Hashable, Any]:
    """Return a list that has the labels of each dimension, or pairs of a dimension and its labels, as a dict."""
    if dims is None and all(type(each) is tuple and len(each) == 2 and variables.is_plain(each[1]) for each in coords):
        dims, coords = tuple(constant(dim) for dim, _ in coords), [labels for _, labels in coords]
    if dims is None or len(dims) != len(coords) or any(type(each) is tuple for each in coords):
        raise Unsupported("with coordinates in this form")
    if any(as_contents(labels, dim).form.dims != (dim,) for dim, labels in zip(dims, coords)):
        raise Unsupported("with the labels of another dimension")
    return dict(zip(dims, coords))


@implements(xr.DataArray)
def data_array(data: Any, coords: Any = None, dims: Any = None, name: Any = None, attrs: Any = None) -> Any:
    if not variables.is_plain(data) or not (name is None or type(name) is str):
        raise Unsupported
    array, dims = call(np.asarray, data), dims_in(dims)
    if type(coords) is list:
        coords = _by_dimension(coords, dims)
    if dims is None and coords is None:
        dims = tuple(f"dim_{axis}" for axis in range(array.ndim))
    if dims is None and type(coords) is dict:
        dims = constant(list(coords))
    if dims is None or len(dims) != array.ndim or (data.__class__ is not np.ndarray and coords is not None):
        raise Unsupported
    template, operands = _coordinates(coords, 1)
    operation = calling(xr.DataArray, 0, Operand(0, "data"), template, dims, name)
    return _with_attrs(DataArray(derived(operation, [unlabelled(array, dims), *operands], compares=False)), attrs)


@implements(xr.Dataset)
def dataset(data_vars: Any = None, coords: Any = None, attrs: Any = None) -> Any:
    data_vars = {} if data_vars is None else data_vars
    if type(data_vars) is not dict:
        raise Unsupported
    names, values = constant(list(data_vars)), [as_contents(value) for value in data_vars.values()]
    template, operands = _coordinates(coords, len(values))
    taken = [
        coords if type(coords) is dict else (),
        *(each.form.coords | {*each.form.dims} for each in values + operands),
    ]
    if any(name in others for name in names for others in taken):
        raise Unsupported("with a variable that is also a coordinate")
    operation = calling(xr.Dataset, 0, operands_by_name(data_vars, 0), template)
    return _with_attrs(Dataset(derived(operation, values + operands)), attrs)


def _with_attrs(container: Container, attrs: Any) -> Container:
    if attrs is not None:
        container._setattr_("attrs", attrs)
    return container
