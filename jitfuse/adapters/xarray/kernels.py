"""The array work of xarray's operations. A kernel gets the dimensions and dtype of its result, and its operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from jitfuse.adapters.xarray.contents import Kernel, Piece
from jitfuse.adapters.xarray.variables import Dims
from jitfuse.wrappers import Unsupported, Wrapper, call


def elementwise(function: Callable[..., Any], takes_dtype: bool = False) -> Kernel:
    """Return the kernel that calls a function on arrays that are broadcast by the names of their dimensions."""

    def kernel(dims: Dims, dtype: np.dtype, *pieces: Piece) -> Any:
        arrays = [piece.along(dims) for piece in pieces]
        for plain in [piece.array for piece in pieces if piece.dims is None and piece.array.__class__ is np.ndarray]:
            for dim, size in zip(dims[::-1], plain.shape[::-1]):
                own = next(each.array.shape[each.dims.index(dim)] for each in pieces if each.dims and dim in each.dims)
                if not (size == own or size == 1):
                    raise Unsupported("with an array of another shape")
        return function(dtype, *arrays) if takes_dtype else function(*arrays)

    return kernel


def choosing(function: Callable[..., Any]) -> Kernel:
    """Return the kernel of `where`, or of a function that is built on it."""
    return for_lazy_arrays_too(elementwise(function, takes_dtype=True))


def silenced(kernel: Kernel) -> Kernel:
    """Return a kernel that ignores floating-point errors, as xarray's operators do."""

    def silent(*args: Any) -> Any:
        with np.errstate(all="ignore"):
            return kernel(*args)

    return silent


def for_lazy_arrays_too(kernel: Any) -> Kernel:
    """Mark a kernel as one that works on the wrappers of Dask arrays."""
    kernel.takes_lazy_arrays = True
    return kernel


def _as(value: Any, dtype: Any) -> Any:
    if isinstance(value, Wrapper):  # of a Dask array
        return value.astype(dtype)
    return call(np.asarray, value, dtype=dtype)


def _missing(dtype: np.dtype) -> Any:
    return complex(np.nan, np.nan) if dtype.kind == "c" else np.nan


def is_null(array: Any) -> Any:
    return np.isnan(array) if array.dtype.kind in "fc" else np.zeros_like(array, dtype=bool)


def where(dtype: np.dtype, condition: Any, x: Any, y: Any) -> Any:
    operands = [_as(condition, bool), _as(x, dtype), _as(y, dtype)]
    if any(isinstance(each, Wrapper) for each in operands):  # a chain takes numbers, but no arrays without axes
        operands = [each if isinstance(each, Wrapper) or each.ndim else each[()] for each in operands]
    return np.where(*operands)


def kept_where(dtype: np.dtype, array: Any, condition: Any, *other: Any) -> Any:
    return where(dtype, condition, array, other[0] if other else _missing(dtype))


def filled(dtype: np.dtype, array: Any, other: Any) -> Any:
    return where(dtype, ~is_null(array), array, other)


def reduction(
    name: str, over: Dims | None, skipna: bool | None = None, min_count: Any = None, **options: Any
) -> Kernel:
    """Return the kernel of a reduction or a scan, over those of some dimensions that a variable has, or over all."""

    def kernel(dims: Dims, dtype: np.dtype, piece: Piece) -> Any:
        array, own = piece.array, piece.dims or ()
        axes = tuple(own.index(dim) for dim in (own if over is None else over) if dim in own)
        axis = axes[0] if len(axes) == 1 else None if len(axes) == len(own) else axes
        if name == "count":
            return np.sum(~is_null(array), axis=axis)
        skips = name not in ("any", "all") and (array.dtype.kind in "fc" if skipna is None else skipna)
        function = getattr(np, f"nan{name}" if skips else name)
        if name.startswith("cum"):
            for axis in axes:
                array = function(array, axis=axis)
            return array
        result = function(array, axis=axis, **options)
        if skips and min_count is not None:
            return where(dtype, np.sum(~is_null(array), axis=axis) < min_count, _missing(dtype), result)
        return result

    return kernel


def shift(counts: Mapping[Hashable, int], *fill: Any) -> Kernel:
    def kernel(dims: Dims, dtype: np.dtype, piece: Piece) -> Any:
        array = piece.array
        for axis, count in [(dims.index(dim), count) for dim, count in counts.items() if dim in dims]:
            size = array.shape[axis]
            width, kept = min(abs(count), size), slice(None, -count) if count > 0 else slice(-count, None)
            pads = [(0, 0)] * len(dims)
            pads[axis] = (width, 0) if count >= 0 else (0, width)
            trimmed = array[(slice(None),) * axis + (kept,)].astype(dtype)
            array = np.pad(trimmed, pads, mode="constant", constant_values=fill[0] if fill else _missing(dtype))
        return array

    return kernel


def roll(counts: Mapping[Hashable, int]) -> Kernel:
    def kernel(dims: Dims, dtype: np.dtype, piece: Piece) -> Any:
        array = piece.array
        for dim, count in counts.items():
            array = np.roll(array, count, dims.index(dim)) if dim in dims else array
        return array

    return kernel


def difference(dim: Hashable) -> Kernel:
    return silenced(lambda dims, dtype, piece: np.diff(piece.array, axis=dims.index(dim)))


def _weighted_sum(dims: Dims, data: Piece, weights: Piece, skipna: bool | None) -> Any:
    array = data.array
    if array.dtype.kind in "fc" if skipna is None else skipna:
        array = filled(np.result_type(array.dtype, 0.0), array, 0.0)
    return dot(dims, array.dtype, Piece(array, data.dims), weights)


def _weighted_mean(dims: Dims, data: Piece, of: Piece, weights: Piece, skipna: bool | None) -> Any:
    """Return a weighted sum of `data` over the sum of the weights of the items of another array that are not NaN."""
    counted = Piece(weights.array.astype(int), weights.dims) if weights.array.dtype == bool else weights
    total = _weighted_sum(dims, Piece(~is_null(of.array), of.dims), counted, False)
    return _weighted_sum(dims, data, weights, skipna) / np.where(total != 0, total, np.nan)


def weighted(name: str, skipna: bool | None) -> Kernel:
    """Return the kernel of a weighted sum, mean, var or std."""

    def kernel(dims: Dims, dtype: np.dtype, data: Piece, weights: Piece) -> Any:
        if name == "sum":
            return _weighted_sum(dims, data, weights, skipna)
        mean = _weighted_mean(dims, data, data, weights, skipna if name == "mean" else None)
        if name == "mean":
            return mean
        every = tuple(dict.fromkeys((*(data.dims or ()), *dims)))
        squares = (data.along(every) - Piece(call(np.asarray, mean), dims).along(every)) ** 2
        variance = _weighted_mean(dims, Piece(call(np.asarray, squares), every), data, weights, skipna)
        return variance if name == "var" else np.sqrt(variance)

    return silenced(kernel)


def dot(dims: Dims, dtype: np.dtype, *pieces: Piece) -> Any:
    every = dict.fromkeys(dim for piece in pieces for dim in piece.dims or ())
    letters = dict(zip(every, "abcdefghijklmnopqrstuvwxyz"))
    inputs = ",".join("".join(letters[dim] for dim in piece.dims or ()) for piece in pieces)
    return np.einsum(f"{inputs}->{''.join(letters[dim] for dim in dims)}", *(piece.array for piece in pieces))
