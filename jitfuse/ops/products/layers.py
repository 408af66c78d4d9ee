"""The layers of `jitfuse.nn`. A convolution is windows times weights, as a user would write it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from jitfuse.base import nn
from jitfuse.codegen import index as ix
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.numeric import fresh, widened, xp
from jitfuse.ops.core.primitives import cast, reduce
from jitfuse.ops.core.registry import implements
from jitfuse.ops.products.contraction import Labelled, product

_LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}


def _windows(x: Array, at: nn.Geometry, fill: Any) -> Array:
    """Return the view with the axes (image, channel, *position, *tap)."""
    x, rank = x.transpose(at.to_channels_first), len(at.taps)
    if any(map(any, at.padding)):
        x = xp.pad(x, [(0, 0), (0, 0), *at.padding], constant_values=fill)
    along = zip(x.shape[2:], at.taps, at.dilations, at.strides)
    shape = (*x.shape[:2], *((n - (taps - 1) * gap - 1) // step + 1 for n, taps, gap, step in along), *at.taps)
    image, channel, *index = ix.axes(shape)
    pixel = [index[i] * at.strides[i] + index[rank + i] * at.dilations[i] for i in range(rank)]
    return x.viewed(shape, [image, channel, *pixel])


def convolve(
    rank: int, /, x: Array, w: Array, bias: Array | None = None, stride: Any = 1, padding: Any = 0,
    dilation: Any = 1, groups: int = 1, layout: Any = ...,
) -> Array:  # fmt: skip
    layout = _LAYOUTS[rank] if layout is ... else layout
    at = nn.convolution_geometry(rank, x, w, bias, stride, padding, dilation, groups, layout)
    dtype, positions, taps = nn.product_dtype(x.dtype, w.dtype), "xyz"[:rank], "ijk"[:rank]
    windows = _windows(widened(cast(x, dtype)), at, 0)
    windows = windows.reshape(x.shape[0], groups, w.shape[1], *windows.shape[2:])
    filters = widened(cast(w, dtype)).reshape(groups, len(w) // groups, *w.shape[1:])
    terms = Labelled(windows, f"ngc{positions}{taps}"), Labelled(filters, f"goc{taps}")
    y = product(*terms, f"ngo{positions}", windows.dtype, f"conv{rank}d")
    y = cast(y.reshape(x.shape[0], len(w), *y.shape[3:]), dtype)
    y = y if bias is None else y + bias.reshape(len(w), *[1] * rank)
    return fresh(y.transpose(at.to_callers_layout))


def pool(op: str, rank: int, /, x: Array, size: Any, stride: Any = None, padding: Any = 0, layout: Any = ...) -> Array:
    at = nn.pooling_geometry(rank, x, size, stride, padding, _LAYOUTS[rank] if layout is ... else layout)
    dtype = nn.mean_dtype(x.dtype) if op == "add" else x.dtype
    windows = _windows(widened(cast(x, dtype)), at, 0 if op == "add" else nn.lowest(dtype))
    y = reduce(op, windows, range(rank + 2, windows.ndim)).reshape(windows.shape[: rank + 2])
    return fresh(cast(y / math.prod(at.taps) if op == "add" else y, dtype).transpose(at.to_callers_layout))


for _rank in _LAYOUTS:
    implements(getattr(nn, f"conv{_rank}d"))(partial(convolve, _rank))
    implements(getattr(nn, f"max_pool{_rank}d"))(partial(pool, "maximum", _rank))
    implements(getattr(nn, f"avg_pool{_rank}d"))(partial(pool, "add", _rank))


@implements(nn.batch_one_hot)
def batch_one_hot(x: Array, lengths: Any, values: Array) -> Array:
    return cast(xp.equal(xp.repeat(x, nn.one_hot_columns(x, lengths, values), axis=1), values), x.dtype)
