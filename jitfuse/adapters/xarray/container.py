"""What DataArrays and Datasets have in common: their state, and most of their methods."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from jitfuse.adapters.xarray import attributes, forms, kernels, variables
from jitfuse.adapters.xarray.attributes import Attributes
from jitfuse.adapters.xarray.calls import SLICE, WHOLE, Call, Items, Operand, calling
from jitfuse.adapters.xarray.contents import Contents, Kernel, derived, given_contents
from jitfuse.adapters.xarray.forms import OWN
from jitfuse.adapters.xarray.mappings import Coordinates, Sizes
from jitfuse.adapters.xarray.variables import Dims, Selection
from jitfuse.adapters.xarray.weighted import Weighted
from jitfuse.wrappers import ABSENT, Later, Unsupported, Wrapper, constant, follow, is_given, store, stored

_STATE = {
    xr.DataArray: ("_variable", "_coords", "_indexes", "_name"),
    xr.Dataset: ("_variables", "_coord_names", "_dims", "_indexes", "_attrs", "_encoding"),
}


def named_arguments(positional: Any, keywords: dict[str, Any]) -> dict[Hashable, Any]:
    """Return the arguments of a method that takes either a dict or keywords."""
    if positional is not None and (keywords or type(positional) is not dict):
        raise Unsupported
    return {constant(key): value for key, value in (positional or keywords).items()}


def dims_in(dim: Any) -> Dims | None:
    """Return the dimensions that an argument names, or None for all."""
    dim = constant(dim)
    return None if dim is None or dim is ... else dim if type(dim) is tuple else (dim,)


def _is_position(key: Any) -> bool:
    return not isinstance(key, Wrapper) and (key.__class__ is int or issubclass(key.__class__, np.integer))


def _sample_key(key: Any) -> Any:
    return WHOLE if variables.is_whole(key) else SLICE if type(key) is tuple else 0


def selection_of(keys: Mapping[Hashable, Any]) -> Selection:
    selection = tuple(
        (dim, (key.start, key.stop, key.step) if type(key) is slice else key) for dim, key in keys.items()
    )
    for key in keys.values():
        if type(key) is slice:
            is_basic = all(part is None or _is_position(part) for part in (key.start, key.stop, key.step))
            is_basic = is_basic and constant(key.step) != 0
        else:
            is_basic = _is_position(key)
        if not is_basic:
            raise Unsupported("with an index that is neither an int nor a slice")
    return selection


class Container(Wrapper):
    """Stands for a DataArray or a Dataset. Each of its variables is a field, so that loops can carry them."""

    _overhead_ns_, _tracing_ns_ = 60_000, 200_000
    _classes: ClassVar[dict[type, type[Container]]] = {}

    def __init__(self, contents: Contents) -> None:
        self._hold(contents)

    def __init_subclass__(cls) -> None:
        Container._classes[cls._type_] = cls

    def _hold(self, contents: Contents) -> None:
        self.form, parts, self.title, self.attributes, self.encoded, is_label = contents
        self.role = "label" if is_label else "data"  # a loop would take a bool for data
        for at, part in enumerate(parts):
            setattr(self, f"part{at}", part)

    def _unwrap_(self) -> None:
        self._hold(given_contents(self))

    def _rewrap_(self) -> tuple[Any, ...]:
        form, parts, name, attrs, encoding, _ = self._contents
        encoded = Later(attributes.evaluated, encoding) if form.kind is xr.Dataset else None
        return forms.assembled, form, name, attrs, encoded, *parts

    @property
    def _is_view_(self) -> bool:
        return True  # its labels are read from other objects only when it is made

    @property
    def _contents(self) -> Contents:
        if is_given(self) and (changed := stored(self, "contents")) is not ABSENT:
            return changed._contents
        parts = tuple(getattr(self, f"part{at}") for at in range(len(self.form.names)))
        return Contents(self.form, parts, self.title, self.attributes, self.encoded, self.role == "label")

    def _become(self, contents: Contents) -> None:
        """Change the object in place."""
        if is_given(self):
            store(self, "contents", type(self)(contents))
        else:
            self._hold(contents)

    @staticmethod
    def _store_(real: Any, key: Any, value: Any) -> None:
        for slot in _STATE[type(real)]:
            object.__setattr__(real, slot, getattr(value, slot))

    def _derived(self, operation: Call, kernel: Kernel | None = None, *others: Any) -> Any:
        return result_of(operation, (self, *others), kernel)

    def _member(self, name: str) -> Any:
        """Return the variable or the coordinate of this name."""
        if name not in self._contents.form.names or name == OWN:
            raise Unsupported("with a name that is not that of a variable")
        return self._derived(calling("__getitem__", 1, name))

    def _getattr_(self, name: str) -> Any:
        form = self._contents.form
        is_member = name in form.names or name in form.dims or "." in name
        return self._member(name) if is_member else self.attrs.get(name, ABSENT)

    def _attrs(self) -> Wrapper:
        contents = self._contents
        return variables.attrs_of(contents.variable()) if contents.attrs is None else contents.attrs

    @property
    def attrs(self) -> Attributes:
        return attributes.for_user(self._attrs())

    @property
    def sizes(self) -> Sizes:
        contents = self._contents
        return Sizes(tuple((dim, contents.size(dim)) for dim in contents.form.dims))

    @property
    def coords(self) -> Coordinates:
        return Coordinates(self)

    def assign_attrs(self, *args: Any, **kwargs: Any) -> Any:
        result = self.copy(deep=False)
        result.attrs.update(*args, **kwargs)
        return result

    def weighted(self, weights: Any) -> Weighted:
        return Weighted(self, weights)

    def pipe(self, func: Any, *args: Any) -> Any:
        if type(func) is tuple:
            raise Unsupported
        return follow(func, self, *args)

    # Elementwise work

    def where(self, cond: Any, other: Any = ABSENT, drop: Any = False) -> Any:
        if constant(drop):
            raise Unsupported("with drop")
        others = [cond] if other is ABSENT else [cond, other]
        return self._derived(calling("where", 1 + len(others)), kernels.choosing(kernels.kept_where), *others)

    def fillna(self, value: Any) -> Any:
        return self._derived(calling("fillna", 2), kernels.choosing(kernels.filled), value)

    def isnull(self, keep_attrs: Any = None) -> Any:
        return self._derived(calling("isnull", 1, constant(keep_attrs)), kernels.elementwise(kernels.is_null))

    def notnull(self, keep_attrs: Any = None) -> Any:
        kernel = kernels.elementwise(lambda array: ~kernels.is_null(array))
        return self._derived(calling("notnull", 1, constant(keep_attrs)), kernel)

    def clip(self, min: Any = None, max: Any = None, *, keep_attrs: Any = None) -> Any:
        bounds = {name: bound for name, bound in (("min", min), ("max", max)) if bound is not None}
        places = {name: Operand(at) for at, name in enumerate(bounds, 1)}

        def clipped(array: Any, *limits: Any) -> Any:
            return np.clip(array, *map(dict(zip(bounds, limits)).get, ("min", "max")))

        operation = calling("clip", 1, **places, keep_attrs=constant(keep_attrs))
        return self._derived(operation, kernels.elementwise(clipped), *bounds.values())

    def astype(self, dtype: Any, *, copy: Any = None, keep_attrs: Any = True) -> Any:
        operation = calling("astype", 1, constant(dtype), copy=constant(copy), keep_attrs=constant(keep_attrs))
        return self._derived(operation, lambda dims, dtype, piece: piece.array.astype(dtype))

    def round(self, decimals: Any = 0) -> Any:
        decimals = constant(decimals)
        kernel = kernels.silenced(kernels.elementwise(lambda array: array.round(decimals)))
        return self._derived(calling("round", 1, decimals), kernel)

    def copy(self, deep: Any = ABSENT) -> Any:
        return self._derived(calling("copy", 1, *(() if deep is ABSENT else (constant(deep),))))

    # Reductions

    def _reduced(self, name: str, /, dim: Any = None, **options: Any) -> Any:
        options = {key: constant(value) for key, value in options.items()}
        if not options.keys() <= {"skipna", "keep_attrs", "min_count", "ddof", "axis"}:
            raise Unsupported("with these options")
        operation = calling(name, 1, constant(dim), **options)
        return self._reduced_by(operation, name, dims_in(dim), **options)

    def _reduced_by(self, operation: Call, name: str, over: Dims | None, axis: Any = None, **options: Any) -> Any:
        form = self._contents.form
        if axis is not None:
            axes = axis if type(axis) is tuple else (axis,)
            if not all(type(at) is int and -len(form.dims) <= at < len(form.dims) for at in axes):
                raise Unsupported
            over = tuple(form.dims[at] for at in axes)
        if form.kind is xr.Dataset and over is not None:
            over = tuple(dim for dim in form.dims if dim in over)
        options.pop("keep_attrs", None)
        return self._derived(operation, kernels.reduction(name, over, **options))

    # Along dimensions

    def isel(self, indexers: Any = None, drop: Any = False, **indexers_kwargs: Any) -> Any:
        selection = selection_of(named_arguments(indexers, indexers_kwargs))
        keys = Items(tuple((dim, _sample_key(key)) for dim, key in selection))
        contents = self._contents
        result = derived(calling("isel", 1, keys, drop=constant(drop)), [contents], selection=selection)
        for dim, key in selection:
            if type(key) is not tuple and not _is_checked(contents, dim):
                size = contents.size(dim)
                if (key >= -size) is not True or (key < size) is not True:
                    raise Unsupported("with a position that may be out of range")
        return wrapped(result)

    def squeeze(self, dim: Any = None, drop: Any = False) -> Any:
        contents, dims = self._contents, dims_in(dim)
        single = [dim for dim in contents.form.dims if (dims is None or dim in dims) and contents.size(dim) == 1]
        if dims is not None and len(single) != len(dims):
            raise Unsupported
        return self.isel(dict.fromkeys(single, 0), drop)

    def transpose(self, *dim: Any, **options: Any) -> Any:
        options = {key: constant(value) for key, value in options.items()}
        return self._derived(calling("transpose", 1, *constant(dim), **options))

    def drop_vars(self, names: Any, *, errors: Any = "raise") -> Any:
        dropped = dims_in(names)
        if dropped is None:
            raise Unsupported
        return self._derived(calling("drop_vars", 1, dropped, errors=constant(errors)))

    def reset_coords(self, names: Any = None, drop: Any = False) -> Any:
        return self._derived(calling("reset_coords", 1, dims_in(names), drop=constant(drop)))

    def shift(self, shifts: Any = None, fill_value: Any = ABSENT, **shifts_kwargs: Any) -> Any:
        counts, fill = _counts(shifts, shifts_kwargs), () if fill_value is ABSENT else (constant(fill_value),)
        if not all(map(variables.is_plain, fill)):
            raise Unsupported
        return self._derived(
            calling("shift", 1, Items(tuple((dim, 1) for dim in counts)), *fill), kernels.shift(counts, *fill)
        )

    def roll(self, shifts: Any = None, roll_coords: Any = False, **shifts_kwargs: Any) -> Any:
        if constant(roll_coords):
            raise Unsupported("with roll_coords")
        counts = _counts(shifts, shifts_kwargs)
        return self._derived(calling("roll", 1, Items(tuple((dim, 1) for dim in counts))), kernels.roll(counts))

    def diff(self, dim: Any, n: Any = 1, *, label: Any = "upper") -> Any:
        dim, n, label, contents = constant(dim), constant(n), constant(label), self._contents
        if type(n) is not int or n < 1 or (n > 1 and label != "upper"):  # xarray forgets the label after one step
            raise Unsupported
        selection = ((dim, (1, None, None) if label == "upper" else (None, -1, None)),)
        for _ in range(n):
            contents = derived(calling("diff", 1, dim, label=label), [contents], kernels.difference(dim), selection)
        return wrapped(contents)


REDUCTIONS = ("sum", "prod", "mean", "std", "var", "min", "max", "median", "count", "any", "all", "cumsum", "cumprod")


def _reduction(name: str) -> Callable[..., Any]:
    def method(self: Container, dim: Any = None, **options: Any) -> Any:
        return self._reduced(name, dim, **options)

    return method


for _name in REDUCTIONS:
    setattr(Container, _name, _reduction(_name))


def _is_checked(contents: Contents, dim: Hashable) -> bool:
    """Return whether a position along a dimension is used to index an array, which raises if it is out of range."""
    form = contents.form
    names = [name for name in form.data_names if dim in form.dims_of(name) and name not in form.index_variables]
    return any(variables.has_array(contents.variable(name)) for name in names)


def _counts(shifts: Any, keywords: dict[str, Any]) -> dict[Hashable, int]:
    counts = {dim: constant(count) for dim, count in named_arguments(shifts, keywords).items()}
    if not all(map(_is_position, counts.values())):
        raise Unsupported
    return {dim: int(count) for dim, count in counts.items()}


def wrapped(contents: Contents) -> Any:
    return Container._classes[contents.form.kind](contents)


def unwrapped(operands: Sequence[Any]) -> list[Any]:
    return [operand._contents if isinstance(operand, Container) else operand for operand in operands]


def result_of(operation: Call, operands: Sequence[Any], kernel: Kernel | None = None) -> Any:
    return wrapped(derived(operation, unwrapped(operands), kernel))
