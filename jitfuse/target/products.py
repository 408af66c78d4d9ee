"""Which products go to oneDNN, and which of the rest to the generated GEMM. What is left runs as loops."""

import numpy as np

from jitfuse.codegen.cpu import Cpu
from jitfuse.graph.contraction import Product, size
from jitfuse.graph.convolution import Convolution
from jitfuse.target import machine

_LEAST_WORK = 512  # multiply-adds: less than this is done in the time that a call of oneDNN takes
_LEAST_WORK_IN_A_BATCH = 4096  # of each matrix
_LEAST_TILED = 64  # multiply-adds in each matrix: fewer are unrolled, in vectors across the batch
_LEAST_FILTERS = 4  # inputs times outputs: oneDNN's vectors run across channels, ours along the image
_WORTH_WIDENING = 4  # rows
_WORTH_THREADS = 1 << 16
_MOST_ITEMS = 1 << 29  # some of its kernels keep byte offsets in 32 bits


def multiplies_bfloat16() -> bool:
    """Without the instruction, oneDNN's emulation is slower than widening to float32."""
    return "avx512bf16" in machine.cpu().features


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
        return batch * columns * depth // taps >= _LEAST_FILTERS and batch * rows * columns * depth >= _LEAST_WORK
    if found.product.b.source.op == "cast" and rows < _WORTH_WIDENING and not multiplies_bfloat16():
        return False  # a loop reads the narrow weights as they are
    # A matrix times a vector is a reduction along rows, and fuses with its neighbours.
    return columns > 1 and rows * columns * depth >= (_LEAST_WORK if batch == 1 else _LEAST_WORK_IN_A_BATCH)


def why_gemm(product: Product, dtype: np.dtype, cpu: Cpu) -> str | None:
    """The reason that `explain` gives, or None if a product and a sum do better. bench/products.py times both."""
    batch, rows, columns, depth = product.sizes
    fills_a_vector = max(rows, columns) * dtype.itemsize >= cpu.vector_bytes
    least_side = min(rows, columns) if dtype.kind != "c" else max(rows, columns)  # a complex vector is two real ones
    if least_side == 1 or depth == 1 or rows * columns * depth < (_LEAST_TILED if fills_a_vector else _LEAST_WORK):
        return None
    shape = f"{batch} times " * (batch > 1) + f"{rows} x {depth} by {depth} x {columns}"
    return f"{shape}: " + (
        "oneDNN is absent or did not take it" if dtype == np.float32 else f"not for oneDNN in {dtype}"
    )


def threads_for(work: int, available: int) -> int:
    return available if work >= _WORTH_THREADS else 1
