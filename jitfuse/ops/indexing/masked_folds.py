"""Reductions across the items or rows that a mask selects, as reductions of all of them with `where=`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.convert import static
from jitfuse.ops.core.numeric import fresh, refuse, xp
from jitfuse.ops.core.primitives import constant
from jitfuse.ops.core.registry import Method, call, name_of
from jitfuse.ops.core.selected import where_selected
from jitfuse.ops.shapes.views import arranged

Axes = tuple[int, ...]


def _with_where(function: Any, x: Array, mask: Array, axes: Axes, **options: Any) -> Array:
    return call(function, x, axes, where=mask, **options)


def _with_zeros(function: Any, x: Array, mask: Array, axes: Axes, **options: Any) -> Array:
    """Reduce with zeros outside the mask. A reduction of all axes is given none, since that can change its type."""
    filled = where_selected(mask, x, constant(0, x.dtype))
    return call(function, filled, axis=None if len(axes) == x.ndim else axes, **options)


def _extreme(ufunc: Any, x: Array, mask: Array, axes: Axes, **options: Any) -> Array:
    if x.dtype.kind == "c":
        raise Unsupported("the extremes of complex numbers that a mask selects")
    if "initial" not in options:
        message = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        refuse(~xp.any(mask), ValueError, message)
        ends: Any = (False, True) if x.dtype == bool else (-np.inf, np.inf)
        if x.dtype.kind in "iu":
            ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        options["initial"] = constant(ends[ufunc is np.minimum], x.dtype)
    return ufunc.reduce(x, axes, where=mask, **options)


def _range(x: Array, mask: Array, axes: Axes) -> Array:
    return _extreme(np.maximum, x, mask, axes) - _extreme(np.minimum, x, mask, axes)


def _norm(x: Array, mask: Array, axes: Axes) -> Array:
    if 1 < len(axes) < x.ndim:
        raise Unsupported("a norm down the rows that a mask of several axes selects")
    return _with_zeros(np.linalg.norm, x, mask, axes)


# Each with the options that it takes, besides `axis` and `keepdims`.
FOLDS: dict[Any, tuple[Callable[..., Array], str]] = {
    **dict.fromkeys([np.max, np.amax, Method("max")], (partial(_extreme, np.maximum), "initial")),
    **dict.fromkeys([np.min, np.amin, Method("min")], (partial(_extreme, np.minimum), "initial")),
    np.ptp: (_range, ""),
    np.linalg.norm: (_norm, ""),
    np.count_nonzero: (partial(_with_zeros, np.count_nonzero), ""),
    np.nansum: (partial(_with_zeros, np.nansum), "dtype"),
}
for _name, _options in {
    "sum": "dtype initial", "prod": "dtype initial", "any": "", "all": "", "mean": "dtype", "var": "dtype ddof",
    "std": "dtype ddof",
}.items():  # fmt: skip
    FOLDS[getattr(np, _name)] = FOLDS[Method(_name)] = partial(_with_where, getattr(np, _name)), _options


def fold(function: Any, dense: Array, mask: Array, whole: bool, /, keepdims: Any = False, **options: Any) -> Array:
    """Return `function(dense[mask])`, over the `whole` of it or else along axis 0."""
    definition, known = FOLDS[function]
    if dense.size == 0 or any(name not in known.split() or value is None for name, value in options.items()):
        raise Unsupported(f"{name_of(function)} of what a mask selects is not compiled with these arguments")
    rest = dense.ndim - mask.ndim
    axes = tuple(range(dense.ndim if whole else mask.ndim))
    result = definition(dense, arranged(mask, [*range(mask.ndim), *[None] * rest]), axes, **options)
    return fresh(result.reshape((1,) * (1 + rest - result.ndim) + result.shape)) if static(keepdims) else result
