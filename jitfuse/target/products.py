"""Which products go to oneDNN. Generated code runs the rest."""

import numpy as np

from jitfuse.graph.contraction import size
from jitfuse.graph.convolution import Convolution

_LEAST_WORK = 512  # multiply-adds: less than this is done in the time that a call of oneDNN takes
_LEAST_WORK_IN_A_BATCH = 4096  # of each matrix
_LEAST_FILTERS = 4  # oneDNN's vectors run across the output channels, ours along the image
_WORTH_THREADS = 1 << 16
_MOST_ITEMS = 1 << 29  # some of its kernels keep byte offsets in 32 bits


def fits_onednn(items: int) -> bool:
    return items < _MOST_ITEMS


def suits_onednn(found: Convolution, dtype: np.dtype) -> bool:
    """The weights are the product's second factor."""
    batch, rows, columns, depth = found.product.sizes
    taps = size(window.tap for window in found.windows)
    largest = batch * max(rows * depth // taps, depth * columns, rows * columns)
    if dtype != np.float32 or depth == 1 or not fits_onednn(largest):
        return False
    if found.windows:
        return batch * columns >= _LEAST_FILTERS and batch * rows * columns * depth >= _LEAST_WORK
    # A matrix times a vector is a reduction along rows, and fuses with its neighbours.
    return columns > 1 and rows * columns * depth >= (_LEAST_WORK if batch == 1 else _LEAST_WORK_IN_A_BATCH)


def threads_for(work: int, available: int) -> int:
    return available if work >= _WORTH_THREADS else 1
