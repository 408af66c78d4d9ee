"""Guards the layout of an array from outside. An extent that keeps changing becomes a symbol."""

from __future__ import annotations

import numpy as np

from jitfuse.base.flags import is_writeable
from jitfuse.codegen import index as ix
from jitfuse.frontend.guards.script import is_frozen
from jitfuse.frontend.guards.symbols import Symbols
from jitfuse.frontend.guards.variation import Variation


def _stride(array: np.ndarray, axis: int, shape: list[ix.Index], inner: dict[int, ix.Index]) -> ix.Index:
    """Guess a stride from the extent of the next faster axis. The guard tests the guess."""
    stride = array.strides[axis]
    below = next((other for other in reversed(inner) if array.shape[other] > 1 and array.strides[other]), None)
    if below is None or stride % array.strides[below]:
        return stride
    items, extent = stride // array.strides[below], array.shape[below]
    return inner[below] * (shape[below] * (items // extent) if items % extent == 0 else shape[below] + items - extent)


def guard_layout(symbols: Symbols, variation: Variation, slot: int, array: np.ndarray) -> None:
    """Guard an array's dtype, shape and strides. Extents of 0 and 1 stay constants, since so much depends on them."""
    guards, name = symbols.guards, symbols.guards.names[slot]
    changing = [variation.keeps_changing(f"{name}.shape[{axis}]", n) and n > 1 for axis, n in enumerate(array.shape)]
    varying = [variation.varies(f"{name}.strides[{axis}]", stride) for axis, stride in enumerate(array.strides)]
    if not any(changing) or not array.size or is_frozen(array):
        return guards.array(slot, array)
    shape = [symbols.extent(slot, axis, n) if changing[axis] else n for axis, n in enumerate(array.shape)]
    found: dict[int, ix.Index] = {}
    for axis in sorted(range(array.ndim), key=lambda axis: (abs(array.strides[axis]), array.shape[axis] > 1)):
        found[axis] = _stride(array, axis, shape, found) if varying[axis] else array.strides[axis]
    layout = symbols.layouts[slot] = tuple(shape), tuple(found[axis] for axis in range(array.ndim))
    guards.test("array", [slot], (guards.layout(array.dtype, *layout), is_writeable(array), False))
