"""The shapes of what NumPy steps give, in terms of their arguments' shapes, so that those may hold symbols.

A rule has the first parameters of its functions, under their names. It gives a shape for each result, or None if it
cannot tell. It need not check the arguments, since the function itself runs on every call.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import broadcast_shapes
from jitfuse.ir.node import Shape
from jitfuse.ops.core.array import Array, Raw, Weak

Shapes = list[Shape] | None


def _shape(value: Raw) -> Shape:
    return value.shape if type(value) is Array else () if type(value) in (Weak, ix.Expr) else np.shape(value)


def _broadcast(results: int, *operands: Raw) -> Shapes:
    return [broadcast_shapes(*map(_shape, operands))] * results


def _same(x: Raw, *rest: Raw, **named: Raw) -> Shapes:
    return [_shape(x)]


def _sorted(a: Raw, axis: Raw = -1, *rest: Raw, **named: Raw) -> Shapes:
    return [(a.size,) if axis is None else a.shape]


def _partitioned(a: Raw, kth: Raw, axis: Raw = -1, *rest: Raw, **named: Raw) -> Shapes:
    return _sorted(a, axis)


def _reduced(a: Raw, axis: Raw = None, *, keepdims: Raw = False, **named: Raw) -> Shapes:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return [tuple(1 if at in axes else n for at, n in enumerate(a.shape) if keepdims or at not in axes)]


def _quantiles(a: Raw, q: Raw, axis: Raw = None, *, keepdims: Raw = False, **named: Raw) -> Shapes:
    return [(*_shape(q), *shape) for shape in _reduced(a, axis, keepdims=keepdims) or ()]


def _transformed(kind: str, x: Raw, lengths: Sequence[Raw], axes: Sequence[int]) -> Shapes:
    """Return the shape of a Fourier transform. Along the last of its axes, one side may hold half of a spectrum."""
    shape, axes = list(x.shape), normalize_axis_tuple(axes, x.ndim)
    for axis, length in zip(axes, lengths, strict=True):
        if length is not None and length < 1:
            return None
        n, is_last = x.shape[axis] if length is None else length, axis == axes[-1]
        is_doubled = is_last and kind == "from half" and length is None
        shape[axis] = n // 2 + 1 if is_last and kind == "to half" else 2 * (n - 1) if is_doubled else n
    return [tuple(shape)]


def _along_one(kind: str, x: Raw, n: Raw = None, axis: Raw = -1, *rest: Raw, **named: Raw) -> Shapes:
    return _transformed(kind, x, [n], [axis])


def _along_two(kind: str, x: Raw, s: Raw = None, axes: Raw = (-2, -1), *rest: Raw, **named: Raw) -> Shapes:
    return _along_many(kind, x, s, axes)


def _along_many(kind: str, x: Raw, s: Raw = None, axes: Raw = None, *rest: Raw, **named: Raw) -> Shapes:
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    return _transformed(kind, x, [None] * len(axes) if s is None else s, axes)


def _cosine(x: Raw, type: Raw = 2, n: Raw = None, axis: Raw = -1, *rest: Raw, **named: Raw) -> Shapes:
    return _along_one("", x, n, axis)


def _analytic(x: Raw, N: Raw = None, axis: Raw = -1) -> Shapes:
    return _along_one("", x, N, axis)


def _filtered(b: Raw, a: Raw, x: Raw, *rest: Raw, **named: Raw) -> Shapes:
    return [_shape(x)]


def _filtered_in_sections(sos: Raw, x: Raw, *rest: Raw, **named: Raw) -> Shapes:
    return [_shape(x)]


def _solved(a: Raw, b: Raw, *rest: Raw, **named: Raw) -> Shapes:
    matrix, right = _shape(a), _shape(b)
    return [right] if len(matrix) == 2 and right and right[0] == matrix[0] == matrix[1] else None


def _pseudoinverse(a: Raw, *rest: Raw, **named: Raw) -> Shapes:
    return [(*a.shape[:-2], a.shape[-1], a.shape[-2])]


def _singular(a: Raw, full_matrices: Raw = True, compute_uv: Raw = True, *rest: Raw, **named: Raw) -> Shapes:
    *stack, m, n = a.shape
    k = min(m, n)
    shapes = [(m, m if full_matrices else k), (k,), (n if full_matrices else k, n)] if compute_uv else [(k,)]
    return [(*stack, *shape) for shape in shapes]


def _orthogonal(a: Raw, mode: Raw = "reduced") -> Shapes:
    *stack, m, n = a.shape
    return [(*stack, m, min(m, n)), (*stack, min(m, n), n)] if mode == "reduced" else None


def _fitted(x: Raw, y: Raw, deg: Raw, *, w: Raw = None) -> Shapes:
    return [(deg + 1, *_shape(y)[1:])] if type(deg) is int else None


def _slid(a: Raw, v: Raw, mode: Raw) -> Shapes:
    longer, shorter = max(a.size, v.size), min(a.size, v.size)
    return [({"full": longer + shorter - 1, "same": longer, "valid": longer - shorter + 1}[mode],)]


def _convolved(in1: Raw, in2: Raw, mode: Raw = "full") -> Shapes:
    if type(in1) is not Array or type(in2) is not Array or (in1.ndim, in2.ndim) != (1, 1):
        return None
    return [in1.shape] if mode == "same" else _slid(in1, in2, mode)


def _powers(x: Raw, N: Raw = None, increasing: Raw = False) -> Shapes:
    return [(*_shape(x), _shape(x)[0] if N is None else N)]


def _ranked(keys: Raw, axis: Raw = -1) -> Shapes:
    return [keys.shape[1:]]


_FILTERS = """binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening black_tophat convolve
    convolve1d correlate correlate1d distance_transform_edt gaussian_filter gaussian_filter1d
    gaussian_gradient_magnitude gaussian_laplace grey_closing grey_dilation grey_erosion grey_opening laplace
    maximum_filter maximum_filter1d median_filter minimum_filter minimum_filter1d morphological_gradient
    percentile_filter prewitt rank_filter shift sobel spline_filter uniform_filter uniform_filter1d white_tophat"""
_TRANSFORMS: dict[str, Callable[..., Shapes]] = {
    "fft ifft": partial(_along_one, ""), "rfft ihfft": partial(_along_one, "to half"),
    "irfft hfft": partial(_along_one, "from half"), "fft2 ifft2": partial(_along_two, ""),
    "rfft2": partial(_along_two, "to half"), "irfft2": partial(_along_two, "from half"),
    "fftn ifftn": partial(_along_many, ""), "rfftn": partial(_along_many, "to half"),
    "irfftn": partial(_along_many, "from half"),
}  # fmt: skip
_BY_MODULE: dict[str, dict[str, Callable[..., Shapes]]] = {
    "numpy": {
        "i0 isin isreal sinc sort_complex unwrap": _same, "argsort sort": _sorted,
        "argpartition partition": _partitioned, "argmax argmin median nanmedian": _reduced,
        "nanpercentile nanquantile percentile quantile": _quantiles, "polyfit": _fitted, "convolve correlate": _slid,
        "lexsort": _ranked, "vander": _powers,
    },
    "numpy.fft": _TRANSFORMS,
    "numpy.linalg": {"matrix_power": _same, "pinv": _pseudoinverse, "qr": _orthogonal, "svd": _singular},
    "scipy.fft": {**_TRANSFORMS, "dct dst idct idst": _cosine},
    "scipy.linalg": {"cholesky expm inv": _same, "solve solve_triangular": _solved, "svd": _singular},
    "scipy.ndimage": {_FILTERS: _same},
    "scipy.signal": {
        "detrend medfilt medfilt2d savgol_filter": _same, "filtfilt lfilter": _filtered, "hilbert": _analytic,
        "sosfilt sosfiltfilt": _filtered_in_sections, "convolve correlate fftconvolve oaconvolve": _convolved,
    },
}  # fmt: skip
_OF_UFUNCS: dict[str, Callable[..., Shapes]] = {"reduce": _reduced, "accumulate": _same}


def _rule(function: Callable[..., Any]) -> Callable[..., Shapes] | None:
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return None if function.signature else partial(_broadcast, function.nout)
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return _OF_UFUNCS.get(name)
    for module, rules in _BY_MODULE.items():
        if getattr(sys.modules.get(module), name, None) is function:
            return next((rule for names, rule in rules.items() if name in names.split()), None)
    return None


def result_shapes(function: Callable[..., Any], args: Sequence[Raw], kwargs: Mapping[str, Raw]) -> Shapes:
    """Return the shapes of a call's results, or None if no rule tells them."""
    if (rule := _rule(function)) is None:
        return None
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return None
    return rule(*args, **kwargs)
