"""The layers of `jitfuse.nn` on plain arrays, and the checks that their compiled definitions share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Sizes: TypeAlias = "int | Sequence[int]"
Padding: TypeAlias = "int | Sequence[int | tuple[int, int]]"
Ints: TypeAlias = tuple[int, ...]

_SPATIAL = {1: ("W", "L"), 2: ("HW",), 3: ("DHW",)}


class Geometry(NamedTuple):
    """The way in which windows lie over a batch of images."""

    to_channels_first: Ints  # a permutation of the caller's axes
    taps: Ints
    strides: Ints
    padding: tuple[tuple[int, int], ...]
    dilations: Ints

    @property
    def to_callers_layout(self) -> Ints:
        return tuple(map(self.to_channels_first.index, range(len(self.to_channels_first))))


def _integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must hold integers, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _each(name: str, value: Any, count: int) -> list[Any]:
    items = list(value) if np.iterable(value) and not isinstance(value, str) else [value] * count
    if len(items) != count:
        raise ValueError(f"{name} must be one value or {count}, not {value!r}")
    return items


def _sizes(name: str, value: Any, count: int, least: int = 1) -> Ints:
    return tuple(_integer(name, item, least) for item in _each(name, value, count))


def _channels_first(rank: int, shape: Ints, layout: str) -> Ints:
    first, last = [f"NC{axes}" for axes in _SPATIAL[rank]], [f"N{axes}C" for axes in _SPATIAL[rank]]
    if layout not in first + last:
        raise ValueError(f"layout must be {first[0]!r} or {last[0]!r}, not {layout!r}")
    if len(shape) != rank + 2:
        raise ValueError(f"x must have the {rank + 2} axes {layout}, but its shape is {shape}")
    return tuple(range(rank + 2)) if layout in first else (0, rank + 1, *range(1, rank + 1))


def _geometry(shape: Ints, axes: Ints, owner: str, taps: Ints, stride: Any, padding: Any, dilation: Any) -> Geometry:
    rank = len(taps)
    strides, dilations = _sizes("stride", stride, rank), _sizes("dilation", dilation, rank)
    pairs: Any = tuple(_sizes("padding", item, 2, least=0) for item in _each("padding", padding, rank))
    spans = tuple((n - 1) * step + 1 for n, step in zip(taps, dilations))
    padded = tuple(shape[axis] + sum(pair) for axis, pair in zip(axes[2:], pairs))
    if 0 in taps or any(map(operator.gt, spans, padded)):
        raise ValueError(f"{owner} spans {spans}, which does not fit in the {padded} of x with its padding")
    return Geometry(axes, taps, strides, pairs, dilations)


def convolution_geometry(
    rank: int, x: Any, w: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: Any, layout: str
) -> Geometry:
    axes, groups = _channels_first(rank, x.shape, layout), _integer("groups", groups, 1)
    if w.ndim != rank + 2:
        raise ValueError(f"w must have the {rank + 2} axes OI{_SPATIAL[rank][0]}, but its shape is {w.shape}")
    inputs, outputs = x.shape[axes[1]], w.shape[0]
    if inputs % groups or outputs % groups:
        raise ValueError(f"groups={groups} must divide both the {inputs} channels of x and the {outputs} filters of w")
    if w.shape[1] * groups != inputs or not inputs:
        raise ValueError(f"w takes {w.shape[1]} channels, but x has {inputs // groups} for each of groups={groups}")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"bias must have the shape {(outputs,)}, one item for each filter of w, not {bias.shape}")
    return _geometry(x.shape, axes, "w", w.shape[2:], stride, padding, dilation)


def pooling_geometry(rank: int, x: Any, size: Any, stride: Any, padding: Any, layout: str) -> Geometry:
    axes, taps = _channels_first(rank, x.shape, layout), _sizes("size", size, rank)
    if x.dtype.kind == "c":
        raise TypeError(f"x must be real, not {x.dtype}")
    geometry = _geometry(x.shape, axes, "size", taps, taps if stride is None else stride, padding, 1)
    if any(max(pair) >= n for pair, n in zip(geometry.padding, taps)):
        raise ValueError(f"padding must be less than size={size!r}, not {padding!r}")
    return geometry


def lowest(dtype: np.dtype) -> Any:
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def working_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.kind in "fV" and dtype.itemsize == 2 else dtype


def mean_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64) if dtype.kind in "biu" else dtype


def product_dtype(a: np.dtype, b: np.dtype) -> np.dtype:
    return (np.ones((1, 1), a) @ np.ones((1, 1), b)).dtype


def _shifts(x: np.ndarray, taps: Ints, strides: Ints, padding: Any, dilations: Ints, fill: Any) -> Iterator[np.ndarray]:
    """Yield, for each tap, the item that it meets in every window."""
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=np.array(fill, x.dtype))
    for tap in itertools.product(*map(range, taps)):
        along = zip(tap, taps, dilations, strides, x.shape[2:])
        key: Any = (..., *(slice(i * gap, n - (k - 1 - i) * gap, step) for i, k, gap, step, n in along))
        yield x[key]


def correlate(x: np.ndarray, w: np.ndarray, strides: Ints, padding: Any, dilations: Ints) -> np.ndarray:
    """Correlate channels-first images with filters of the same dtype. The shapes give the number of groups."""
    groups, total = x.shape[1] // w.shape[1], None
    filters = w.reshape(groups, len(w) // groups, w.shape[1], np.prod(w.shape[2:]))
    for tap, items in enumerate(_shifts(x, w.shape[2:], strides, padding, dilations, 0)):
        pixels = items.reshape(len(x), groups, w.shape[1], np.prod(items.shape[2:]))
        term = (np.ascontiguousarray(filters[..., tap]) @ pixels).reshape(len(x), len(w), *items.shape[2:])
        total = term if total is None else np.add(total, term, out=total)
    return np.asarray(total)


def _convolve(rank: int, x: Any, w: Any, bias: Any, *options: Any) -> np.ndarray:
    x, w, bias = np.asarray(x), np.asarray(w), None if bias is None else np.asarray(bias)
    at, dtype = convolution_geometry(rank, x, w, bias, *options), product_dtype(x.dtype, w.dtype)
    x, w = (a.astype(working_dtype(dtype), copy=False) for a in (x.transpose(at.to_channels_first), w))
    y = correlate(x, w, at.strides, at.padding, at.dilations).astype(dtype, copy=False)
    y = y if bias is None else y + bias.reshape(-1, *[1] * rank)
    return np.ascontiguousarray(y.transpose(at.to_callers_layout))


def _pool(combine: np.ufunc, rank: int, x: Any, *options: Any) -> np.ndarray:
    x = np.asarray(x)
    at, dtype = pooling_geometry(rank, x, *options), mean_dtype(x.dtype) if combine is np.add else x.dtype
    x = x.transpose(at.to_channels_first).astype(working_dtype(dtype), copy=False)
    first, *others = _shifts(
        x, at.taps, at.strides, at.padding, at.dilations, 0 if combine is np.add else lowest(dtype)
    )
    total = first.copy()
    for items in others:
        combine(total, items, out=total)
    total = total / (1 + len(others)) if combine is np.add else total
    return np.ascontiguousarray(total.transpose(at.to_callers_layout), dtype)


def conv1d(
    x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, stride: Sizes = 1, padding: Padding = 0,
    dilation: Sizes = 1, groups: int = 1, layout: str = "NCW",
) -> np.ndarray:  # fmt: skip
    """Cross-correlate as `conv2d` does, with `x` laid out as "NCW" or "NWC" and `w` as OIW."""
    return _convolve(1, x, w, bias, stride, padding, dilation, groups, layout)


def conv2d(
    x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, stride: Sizes = 1, padding: Padding = 0,
    dilation: Sizes = 1, groups: int = 1, layout: str = "NCHW",
) -> np.ndarray:  # fmt: skip
    """Return Cross-correlates `x`, laid out as "NCHW" or "NHWC", with the filters `w`, which are OIHW.

    `padding` adds zeros: one number, one for each axis, or a pair (before, after) for each.
    """
    return _convolve(2, x, w, bias, stride, padding, dilation, groups, layout)


def conv3d(
    x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None, stride: Sizes = 1, padding: Padding = 0,
    dilation: Sizes = 1, groups: int = 1, layout: str = "NCDHW",
) -> np.ndarray:  # fmt: skip
    """Cross-correlate as `conv2d` does, with `x` laid out as "NCDHW" or "NDHWC" and `w` as OIDHW."""
    return _convolve(3, x, w, bias, stride, padding, dilation, groups, layout)


def max_pool1d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCW"
) -> np.ndarray:
    """Return the largest item of each window, never one of the padding. `stride` defaults to `size`."""
    return _pool(np.maximum, 1, x, size, stride, padding, layout)


def max_pool2d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCHW"
) -> np.ndarray:
    """Return the largest item of each window, never one of the padding. `stride` defaults to `size`."""
    return _pool(np.maximum, 2, x, size, stride, padding, layout)


def max_pool3d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCDHW"
) -> np.ndarray:
    """Return the largest item of each window, never one of the padding. `stride` defaults to `size`."""
    return _pool(np.maximum, 3, x, size, stride, padding, layout)


def avg_pool1d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCW"
) -> np.ndarray:
    """Return the mean of each window, with the padding counted as zeros. `stride` defaults to `size`."""
    return _pool(np.add, 1, x, size, stride, padding, layout)


def avg_pool2d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCHW"
) -> np.ndarray:
    """Return the mean of each window, with the padding counted as zeros. `stride` defaults to `size`."""
    return _pool(np.add, 2, x, size, stride, padding, layout)


def avg_pool3d(
    x: ArrayLike, size: Sizes, stride: Sizes | None = None, padding: Padding = 0, layout: str = "NCDHW"
) -> np.ndarray:
    """Return the mean of each window, with the padding counted as zeros. `stride` defaults to `size`."""
    return _pool(np.add, 3, x, size, stride, padding, layout)


def one_hot_columns(x: Any, lengths: ArrayLike, values: Any) -> np.ndarray:
    """Check that `lengths` fits `x` and `values`, and return it as an array."""
    counts = np.asarray(lengths)
    if x.ndim != 2:
        raise ValueError(f"x must be a matrix, but its shape is {x.shape}")
    if counts.shape != x.shape[1:] or (counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0)):
        raise ValueError(f"lengths must be {x.shape[1]} counts, one for each column of x, not {lengths!r}")
    if values.shape != (counts.sum(),):
        raise ValueError(f"lengths add up to {counts.sum()}, but the shape of values is {values.shape}")
    return counts.astype(np.intp)


def batch_one_hot(x: ArrayLike, lengths: ArrayLike, values: ArrayLike) -> np.ndarray:
    """Repeat column `j` of `x` `lengths[j]` times, and compare each row with `values`. The dtype is that of `x`."""
    x, values = np.asarray(x), np.asarray(values)
    return (np.repeat(x, one_hot_columns(x, lengths, values), axis=1) == values).astype(x.dtype)
