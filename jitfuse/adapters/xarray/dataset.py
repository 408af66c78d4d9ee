"""The wrapper of a Dataset."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jitfuse.adapters.xarray import attributes, kernels, operators, variables
from jitfuse.adapters.xarray.calls import Items, Operand, calling
from jitfuse.adapters.xarray.container import Container, named_arguments
from jitfuse.adapters.xarray.contents import Contents, derived, unlabelled
from jitfuse.adapters.xarray.data_array import DataArray
from jitfuse.adapters.xarray.mappings import DataVariables
from jitfuse.wrappers import Unsupported, call, constant, register


def as_contents(value: Any, dim: Hashable = None) -> Contents:
    """Return a value for a variable as a DataArray. It may also be a number, or a pair of dimensions and an array.

    A vector with no dimension of its own gets `dim`.
    """
    if isinstance(value, DataArray):
        return value._contents
    dims, array = value if type(value) is tuple and len(value) == 2 else (None, value)
    if isinstance(array, Container) or not variables.is_plain(array):
        raise Unsupported("with a variable that is not numeric")
    array, dims = call(np.asarray, array), constant(dims)
    dims = (dim,) * array.ndim if dims is None else dims if type(dims) is tuple else (dims,)
    if len(dims) != array.ndim:
        raise Unsupported
    return unlabelled(array, dims)


def _operand(position: int, value: Any) -> Operand:
    """Return what stands for a value in a `Call`. Only a DataArray is aligned with the others."""
    return Operand(position, "" if isinstance(value, DataArray) else "variable")


def operands_by_name(values: Mapping[Hashable, Any], first: int) -> Items:
    return Items(tuple((constant(name), _operand(at, values[name])) for at, name in enumerate(values, first)))


def _assigned(dataset: xr.Dataset, name: Hashable, value: Any) -> xr.Dataset:
    dataset[name] = value
    return dataset


@register(xr.Dataset)
class Dataset(Container):
    _type_ = xr.Dataset
    _overhead_ns_, _tracing_ns_ = 150_000, 400_000

    @property
    def data_vars(self) -> DataVariables:
        return DataVariables(self)

    def _check_new(self, names: Sequence[Hashable], values: Sequence[Contents]) -> None:
        forms = [self._contents.form, *(value.form for value in values)]
        if any(name in form.coords or name in form.dims for name in names for form in forms):
            raise Unsupported("with a variable that is also a coordinate")

    def assign(self, variables: Any = None, **variables_kwargs: Any) -> Any:
        given = named_arguments(variables, variables_kwargs)
        values = [as_contents(value) for value in given.values()]
        self._check_new(list(given), values)
        return Dataset(derived(calling("assign", 1, operands_by_name(given, 1)), [self._contents, *values]))

    def _set(self, name: str, value: Any) -> None:
        self._check_new([name], [contents := as_contents(value)])
        self._become(derived(calling(_assigned, 1, name, _operand(1, value)), [self._contents, contents]))

    def _update(self, function: Any, other: Any) -> Dataset:
        """Apply an augmented operator, which gives a Dataset new variables and writes to no array."""
        plain = operators.IN_PLACE[function]
        kernel = kernels.silenced(kernels.elementwise(lambda *arrays: call(plain, *arrays)))
        self._become(self._derived(calling(function, 2), kernel, other)._contents)
        return self

    def _get(self, key: Any) -> Any:
        if type(key) is dict:
            return self.isel(key)
        if type(key) is list and set(names := constant(key)) <= set(self._contents.form.names):
            return self._derived(calling(_listed, 1, names))
        if type(key) is not str:
            raise Unsupported
        return self._member(key)

    def _setattr_(self, name: str, value: Any) -> None:
        if name != "attrs":
            raise Unsupported
        self._become(self._contents._replace(attrs=attributes.Attributes(attributes.updated((), value))))

    @classmethod
    def _apply_(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if args and isinstance(first := args[0], cls):
            if function is operator.getitem:
                return first._get(args[1])
            if function is operator.setitem and type(args[1]) is str:
                return first._set(*args[1:])
            if function is iter:
                return first._contents.form.data_names
            if function is operator.contains and type(args[1]) is str:
                return args[1] in first._contents.form.names
            if function in operators.IN_PLACE:
                return first._update(function, args[1])
        return operators.applied(function, args, kwargs)


def _listed(dataset: xr.Dataset, names: tuple[Hashable, ...]) -> xr.Dataset:
    return dataset[list(names)]
