"""Finds what does a method, an operator or one of NumPy's own functions for a masked array."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jitfuse.adapters.masked import arithmetic, items, ordering, reductions, ufuncs
from jitfuse.adapters.masked.parts import Parts, filled, plain, raw_data
from jitfuse.wrappers import Unsupported, call, constant, is_a, takes

_REDUCTIONS = "all anom any argmax argmin count cumprod cumsum max mean min prod ptp std sum var"
_REARRANGEMENTS = "copy diagonal flatten repeat reshape squeeze swapaxes transpose"
_FORWARDING = "all any argmax argmin cumprod cumsum max mean min nonzero prod ravel round squeeze std sum swapaxes var"
_IGNORING = "array asarray ascontiguousarray copy interp iscomplexobj isscalar ndim result_type shape size where"

METHODS: dict[str, Callable[..., Any]] = {
    **{name: getattr(reductions, name) for name in _REDUCTIONS.split()},
    **{name: items.rearranging(name) for name in _REARRANGEMENTS.split()},
    **{"astype": items.astype, "compressed": items.compressed, "nonzero": items.nonzero, "ravel": items.ravel},
    **{"argsort": ordering.argsort, "dot": reductions.dot, "get_fill_value": items.get_fill, "take": items.take},
    **{"round": items.rounded, "set_fill_value": items.set_fill, "clip": ufuncs.clip, "filled": filled},
}


def invoke(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function of this adapter. Each leaves out the parameters that it does not handle, such as `out`."""
    kwargs = {name: value for name, value in kwargs.items() if name != "out" or value is not None}
    if not takes(function, args, kwargs):
        raise Unsupported("with these arguments")
    return function(*args, **kwargs)


def _operator(formula: Callable[..., Any], ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    """Return an operator that `MaskedArray` overrides. A NumPy scalar on the left calls the ufunc instead."""
    return lambda a, b: ufuncs.applied(ufunc, a, b) if is_a(a, np.generic) else formula(a, b)


def _comparison(compare: Any, reflected: Any) -> Callable[[Any, Any], Any]:
    return lambda a, b: arithmetic.comparison(*((compare, a, b) if type(a) is Parts else (reflected, b, a)))


def _in_place(function: Any, formula: Callable[..., Any], binary: Any) -> Callable[[Any, Any], Any]:
    """Return an augmented assignment. A plain array takes only the data, and a number is not changed in place."""

    def assign(a: Any, b: Any) -> Any:
        if type(a) is Parts:
            return formula(a, b)
        return call(function, a, raw_data(b)) if isinstance(a, np.ndarray) else _CALLS[binary](a, b)

    return assign


def _into_first(ufunc: np.ufunc, a: Parts, b: Any) -> Any:
    return ufuncs.applied(ufunc, a, b, out=a)


def _method(name: str) -> Callable[..., Any]:
    """Return one of NumPy's functions that only calls the method of its first argument."""

    def function(a: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(a) is not Parts or "fill_value" in kwargs or (name.startswith("arg") and len(args) > 1):
            raise Unsupported
        return invoke(METHODS[name], (a, *args), kwargs)

    return function


def _on_data(function: Any) -> Callable[..., Any]:
    """Return one of NumPy's functions that takes no notice of masks, and gives nothing masked."""

    def on_data(*args: Any, **kwargs: Any) -> Any:
        if "subok" in kwargs or "like" in kwargs or (function is np.copy and len(args) > 2):
            raise Unsupported
        views = [arg.data[...] if type(arg) is Parts else plain(arg) for arg in args]
        return call(function, *views, **{name: raw_data(value) for name, value in kwargs.items()})

    return on_data


def _get_item(a: Any, key: Any) -> Any:
    return items.get_item(a, key) if type(a) is Parts else call(operator.getitem, plain(a), items.index_data(key))


def _set_item(a: Any, key: Any, value: Any) -> None:
    if type(a) is Parts:
        items.set_item(a, key, value)
    elif isinstance(plain(a), np.ndarray):
        a[items.index_data(key)] = raw_data(value)
    else:
        raise Unsupported


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    return _method("clip")(a, a_min, a_max)


def _reshape(a: Any, shape: Any, order: Any = "C") -> Any:
    return _method("reshape")(a, shape, order=order)


def _transpose(a: Any, axes: Any = None) -> Any:
    return _method("transpose")(a, axes)


def _average(a: Any, axis: Any = None) -> Any:
    if type(a) is not Parts or a.data.size == 0:
        raise Unsupported
    return reductions.mean(a, axis)


def _itself(least_ndim: int, a: Any) -> Any:
    if type(a) is not Parts or a.data.ndim < least_ndim:
        raise Unsupported
    return a


def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    if type(a) is not Parts or (n := constant(n)) < 1:
        raise Unsupported
    before = (slice(None),) * np.lib.array_utils.normalize_axis_index(constant(axis), a.data.ndim)
    for _ in range(n):
        later, earlier = (items.get_item(a, (*before, part)) for part in (slice(1, None), slice(None, -1)))
        a = ufuncs.applied(np.not_equal if a.data.dtype == bool else np.subtract, later, earlier)
    return a


_CALLS: dict[Any, Callable[..., Any]] = {
    operator.getitem: _get_item,
    operator.setitem: _set_item,
    operator.pow: _operator(arithmetic.power, np.power),
    operator.ipow: _in_place(operator.ipow, arithmetic.power_in_place, operator.pow),
    len: lambda a: a.data.shape[0],
    copy.copy: lambda a: items.astype(a, a.data.dtype),
    np.average: _average,
    np.clip: _clip,
    np.diff: diff,
    np.roll: items.roll,
    **{np.asanyarray: functools.partial(_itself, 1), np.atleast_1d: functools.partial(_itself, 1)},
    np.atleast_2d: functools.partial(_itself, 2),
    **{function: functools.partial(items.viewed, function) for function in (np.expand_dims, np.moveaxis)},
    **{function: functools.partial(items.flipped, function) for function in (np.flip, np.fliplr, np.flipud)},
    np.reshape: _reshape,
    np.transpose: _transpose,
    **{np.amax: _method("max"), np.amin: _method("min"), np.around: _method("round")},
}
for _name in _FORWARDING.split():
    _CALLS[getattr(np, _name)] = _method(_name)
for _name in _IGNORING.split():
    _CALLS[getattr(np, _name)] = _on_data(getattr(np, _name))
for _name in ("empty_like", "full_like", "ones_like", "zeros_like"):
    _CALLS[getattr(np, _name)] = functools.partial(items.like, getattr(np, _name))
for _name, _other in {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.items():
    _CALLS[getattr(operator, _name)] = _comparison(getattr(operator, _name), getattr(operator, _other))
for _name, _ufunc in {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}.items():
    _CALLS[getattr(operator, _name)] = functools.partial(ufuncs.applied, _ufunc)

_OVERRIDDEN: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
}  # fmt: skip
_INHERITED: dict[str, Any] = {
    "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
for _name, _ufunc in (_OVERRIDDEN | _INHERITED).items():
    _binary, _augmented = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")
    if _name in _OVERRIDDEN:
        _formula = arithmetic.division if arithmetic.DOMAINS[_ufunc] else arithmetic.binary
        _CALLS[_binary] = _operator(functools.partial(_formula, _ufunc), _ufunc)
        _CALLS[_augmented] = _in_place(_augmented, functools.partial(arithmetic.in_place, _augmented), _binary)
    else:
        _CALLS[_binary] = functools.partial(ufuncs.applied, _ufunc)
        _CALLS[_augmented] = _in_place(_augmented, functools.partial(_into_first, _ufunc), _binary)


def applied(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Return the result of an operator or a function of NumPy that has a masked array among its arguments."""
    if isinstance(function, np.ufunc):
        return ufuncs.applied(function, *args, **kwargs)
    if function not in _CALLS:
        raise Unsupported
    return invoke(_CALLS[function], args, kwargs)
