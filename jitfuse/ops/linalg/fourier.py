"""`numpy.fft`'s transforms, an axis at a time and in NumPy's order, so that they give its very bits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir.native import ufunc_named
from jitfuse.ops.core import convert, fp_errors
from jitfuse.ops.core.array import Array, new
from jitfuse.ops.core.native import native
from jitfuse.ops.core.numeric import is_half, xp
from jitfuse.ops.core.primitives import cast, constant
from jitfuse.ops.core.program import current
from jitfuse.ops.core.registry import implements
from jitfuse.ops.shapes.views import as_axis, integer, integers

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _transform(kind: str, a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    axis = as_axis(axis, a.ndim)
    given = a.shape[axis]
    if a.size == 0 or is_half(a.dtype) or isinstance(n, np.integer | bool):
        raise Unsupported(f"{kind} of nothing, of 16-bit floats, or of such a length")
    n = (2 * (given - 1) if kind == "irfft" else given) if n is None else integer(n)
    if kind == "rfft" and current().is_from_data(n):  # NumPy has one loop for even lengths, and one for odd
        raise Unsupported("rfft of a length that depends on the data")
    if n < 1 or norm not in _OPPOSITE:
        raise ValueError("the length or the norm is not valid")
    norm, real = _OPPOSITE[norm] if kind.startswith("i") else norm, real_dtype(np.result_type(a.dtype, 1.0))
    if is_scaled := norm in ("ortho", "forward"):
        points = convert.asarray(n, real)
        factor = 1 / (xp.sqrt(points) if norm == "ortho" else points)
    name = f"numpy.fft._pocketfft_umath.{kind}" + (("_n_odd" if n % 2 else "_n_even") if kind == "rfft" else "")
    dtype = real if kind == "irfft" else np.result_type(a.dtype, 1j)
    operand_dtype, factor_dtype, working = ufunc_named(name).resolve_dtypes(
        (a.dtype, real if is_scaled else int, dtype)
    )
    rows = xp.moveaxis(cast(a, operand_dtype), axis, -1)
    operands = [(rows, 1), (cast(factor, factor_dtype) if is_scaled else constant(1, factor_dtype), 0)]
    length = n // 2 + 1 if kind == "rfft" else n
    result = native("transform", operands, rows.shape[:-1], (length,), working, ufunc=name)
    fp_errors.watch_finite(result)
    return new(xp.moveaxis(cast(result, dtype), -1, axis).node, a.order_for("K"))


@implements(np.fft.hfft)
def hfft(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return _transform("irfft", xp.conjugate(a), n, axis, _OPPOSITE[norm])


@implements(np.fft.ihfft)
def ihfft(a: Array, n: Any = None, axis: Any = -1, norm: Any = None) -> Array:
    return xp.conjugate(_transform("rfft", a, n, axis, _OPPOSITE[norm]))


def _over_axes(kind: str, default_axes: tuple[int, ...] | None) -> Callable[..., Array]:
    def transform(a: Array, s: Any = None, axes: Any = default_axes, norm: Any = None) -> Array:
        if s is not None and (axes is None or any(type(n) not in (int, ix.Expr) for n in s)):
            raise Unsupported(f"{kind} with such lengths")
        axes = [as_axis(axis, a.ndim) for axis in (range(a.ndim) if axes is None else integers(list(axes)))]
        if not axes:
            raise Unsupported(f"{kind} along no axes")
        lengths = [a.shape[axis] if n == -1 else n for axis, n in zip(axes, s or [-1] * len(axes), strict=True)]
        if kind == "irfft" and s is None:
            lengths[-1] = 2 * (lengths[-1] - 1)
        steps = list(zip([*[kind.replace("r", "")] * (len(axes) - 1), kind], lengths, axes))
        for each, n, axis in steps if kind == "irfft" else reversed(steps):
            a = _transform(each, a, n, axis, norm)
        return a

    return transform


for _kind in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, _kind))(functools.partial(_transform, _kind))
    implements(getattr(np.fft, f"{_kind}2"))(_over_axes(_kind, (-2, -1)))
    implements(getattr(np.fft, f"{_kind}n"))(_over_axes(_kind, None))
