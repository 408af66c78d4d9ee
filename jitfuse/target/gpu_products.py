"""Which products go to cuBLASLt and cuDNN, and what those read in place. The rest become generated kernels.

The limits were measured on an H100, where a generated kernel does about a fifth of a library's multiply-adds a second.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.contraction import Product, size
from jitfuse.ir.convolution import Convolution

MOST_ITEMS = (1 << 31) - 1  # along an axis of a matrix, or in a whole tensor of cuDNN's
LEAST_SIDE = 64  # a side that is cut up into a batch keeps this much, to fill the tiles
MOST_UNFOLDED_BYTES = 1 << 30  # of a copy that repeats its source's items, as one of overlapping windows does

_LEAST_WORK = 1 << 20  # multiply-adds: a generated kernel is done with fewer in the time that a launch takes
_LEAST_REUSE = 9  # multiply-adds for each item that is read or written; with fewer, tiles are mostly empty
_LONG_SIDE = 64
_LEAST_FILTERS = 12  # in a group: cuDNN's tiles run across them, and take as long for fewer


def is_worth_a_library(product: Product, dtype: np.dtype) -> bool:
    batch, rows, columns, depth = product.sizes
    return dtype.kind in "fc" and min(rows, columns, depth) > 1 and batch * rows * columns * depth >= _LEAST_WORK


def suits_cublas(product: Product) -> bool:
    """Return whether tiles pay. They do for a few vectors too, where a generated kernel reads the matrix for each."""
    _, rows, columns, depth = product.sizes
    has_reuse = rows * columns * depth >= _LEAST_REUSE * (rows * depth + depth * columns + rows * columns)
    return (has_reuse or min(max(rows, columns), depth) >= _LONG_SIDE) and max(product.sizes) <= MOST_ITEMS


def is_unfolded(found: Convolution) -> bool:
    """Return whether a convolution is better a product of matrices, as when filters are larger than the result."""
    return size(window.tap for window in found.windows) > size(window.position for window in found.windows)


def suits_cudnn(found: Convolution, dtype: np.dtype) -> bool:
    return dtype.kind == "f" and size(found.product.columns) >= _LEAST_FILTERS


def adds_for_free(epilogue: str, dtype: np.dtype, is_convolution: bool, has_groups: bool) -> bool:
    """Return whether the fastest kernels have this epilogue. No relu is asked of them, since some drop NaN."""
    if is_convolution:
        return epilogue == "bias" and dtype == np.float32 and not has_groups
    return dtype == np.float32 or (epilogue == "residual" and dtype == np.float64)


def is_readable_matrix(shape: Sequence[int], strides: Sequence[ix.Index | None]) -> bool:
    """Return whether cuBLASLt can read a batch of matrices with these strides: either by rows or by columns."""
    (_, rows, columns), (between, down, across) = shape, strides
    if not (isinstance(between, int) and isinstance(down, int) and isinstance(across, int)) or between < 0:
        return False
    return (across == 1 and columns <= down <= MOST_ITEMS) or (down == 1 and rows <= across <= MOST_ITEMS)
