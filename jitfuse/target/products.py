"""Which products go to oneDNN, and which of the rest to the generated GEMM. What is left runs as loops."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jitfuse import _runtime
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.contraction import Factor, Product, seen_through, size
from jitfuse.ir.convolution import Convolution
from jitfuse.ir.node import Elementwise, Input, Node
from jitfuse.target import costs

_LEAST_WORK = 512  # multiply-adds: less than this is done in the time that a call of oneDNN takes
_LEAST_COLUMNS = 5  # fewer leave most of its vectors empty; with one, the product is a reduction, and fuses
_LEAST_TILED = 64  # multiply-adds in each matrix: fewer are unrolled, in vectors across the batch
_LEAST_FILTERS = 4  # inputs times outputs: oneDNN's vectors run across channels, ours along the image
_WORTH_WIDENING = 4  # rows
_WORTH_REPACKING = 32  # rows
_CACHED_WEIGHTS = 1 << 18  # items
_LONG_DOT = 256  # items: adding up a vector's lanes at the end costs little
_TINY_MATRIX = 4096  # multiply-adds: packing and partly filled tiles cost as much as they do
_LEAST_PACKED_ROW = 1 << 14  # multiply-adds: loops fuse more of what is around a smaller product of one row
_SHORT_PRODUCT = 1 << 21  # multiply-adds
_SEPARATE_PASS_NS = 0.15  # for each item of a result that a later step loads and stores again
_MOST_DOTS = 40  # columns
_LEAST_SPARSE_DEPTH = 128
_FIRST_CACHE = 32 << 10
_MOST_ITEMS = 1 << 29  # some of its kernels keep byte offsets in 32 bits


def multiplies_bfloat16(fastmath: bool, cpu: Cpu) -> bool:
    """Return whether operands stay narrow. The instruction takes denormals for zero, and emulating it is slow."""
    return fastmath and "avx512bf16" in cpu.features


def fits_onednn(items: int) -> bool:
    return items < _MOST_ITEMS


def _is_symmetric(product: Product) -> bool:
    """Return whether a product is symmetric, as `a @ a.T` is. The GEMM multiplies only half of such a one."""
    mirrored = product.a.substituted({row: column.index for row, column in zip(product.rows, product.columns)})
    return mirrored == product.b


def suits_onednn(found: Convolution, dtype: np.dtype, fastmath: bool, cpu: Cpu) -> bool:
    """Return whether oneDNN is faster than generated code for a product, whose second factor is the weights."""
    batch, rows, columns, depth = found.product.sizes
    taps = size(window.tap for window in found.windows)
    largest = batch * max(rows * depth // taps, depth * columns, rows * columns)
    if dtype != np.float32 or depth == 1 or not fits_onednn(largest):
        return False
    if found.windows:
        return batch * columns * depth // taps >= _LEAST_FILTERS and batch * rows * columns * depth >= _LEAST_WORK
    if found.product.b.source.op == "cast" and rows < _WORTH_WIDENING and not multiplies_bfloat16(fastmath, cpu):
        return False  # a loop reads the narrow weights as they are
    if columns < _LEAST_COLUMNS or _is_symmetric(found.product):
        return False
    is_frozen = isinstance(weights := found.product.b.source, Input) and weights.frozen
    is_streamed = not is_frozen or _lies_along_depth(found.product.b, found.product)
    if rows == 1 and depth * columns > _CACHED_WEIGHTS and is_streamed:
        return False  # loops stream the weights at least as fast, and need no copy
    if batch == 1 and rows > 1 and isinstance(found.product.a.source, Input):  # generated code would fuse nothing
        return rows * columns * depth >= _TINY_MATRIX
    least_ns = costs.ONEDNN_BATCH_NS if batch > 1 else costs.ONEDNN_MATRIX_NS if rows > 1 else costs.ONEDNN_ROW_NS
    return rows * columns * depth * costs.MULTIPLY_ADD_NS >= least_ns


def weights_policy(
    product: Product, frozen: bool, transposed: bool, implementation: str
) -> Literal["in place", "packed", "generated"]:
    """Choose how to read a matrix of weights, given the implementation of oneDNN's matmul that reads it in place.

    `transposed` says that the other factor is stored column by column.
    """
    _, rows, columns, depth = product.sizes
    if frozen or not implementation.startswith("gemm"):
        return "packed" if frozen else "in place"
    # Before AVX-512 that is an older kernel, a third slower.
    if transposed:  # generated code transposes as it packs; a pointwise convolution has rows on several axes
        return "generated" if len(product.rows) == 1 and depth * columns >= _CACHED_WEIGHTS // 16 else "in place"
    if depth * columns > 2 * _CACHED_WEIGHTS and 1 < rows < 8 * _WORTH_REPACKING:
        return "generated"  # which packs a piece at a time, and so reads them from memory only once
    return "packed" if rows >= _WORTH_REPACKING else "in place"


def shape_of(product: Product) -> str:
    batch, rows, columns, depth = product.sizes
    return (f"{batch} times " if batch > 1 else "") + f"{rows} x {depth} by {depth} x {columns}"


def _lies_along_depth(factor: Factor, product: Product) -> bool:
    return any(ix.stride(factor.address, loop) == 1 for loop in product.depth)


def packs_for_one_row(product: Product, skips_zeros: bool) -> bool:
    """Return whether the GEMM suits one row times frozen weights. Dot products read those along the depth as well."""
    _, _, columns, depth = product.sizes
    is_streamed = _lies_along_depth(product.b, product) and depth >= _LONG_DOT and not skips_zeros
    return columns >= _LEAST_COLUMNS and depth > 1 and columns * depth >= _LEAST_PACKED_ROW and not is_streamed


class Layer(NamedTuple):
    """A float32 product, with what its route depends on besides its shape."""

    product: Product
    is_frozen: bool  # its second factor
    skips_zeros: bool
    epilogue: Literal["none", "post-ops", "other"]


def starts_sooner(layer: Layer) -> bool:
    """Return whether a product is so short that the time to start oneDNN would show."""
    _, rows, columns, depth = layer.product.sizes
    return rows == 1 or (layer.epilogue == "none" and rows * columns * depth <= _SHORT_PRODUCT)


def gains_over_onednn(layer: Layer, has_others: bool, cpu: Cpu) -> dict[str, float]:
    """Return each reason why the GEMM is faster than oneDNN, with the nanoseconds that it saves."""
    batch, rows, columns, depth = (product := layer.product).sizes
    time_ns, is_plain = batch * max(rows, 4) * columns * depth * costs.MULTIPLY_ADD_NS, not layer.is_frozen
    shares = {
        "zeros may be skipped": (0.3, layer.skips_zeros),
        "it is too narrow to fill oneDNN's vectors": (1, dot_cycles(columns, depth, np.dtype(np.float32), cpu)),
        "oneDNN is slower without AVX-512": (0.1, is_plain and cpu.vector_bytes < 64),
        "oneDNN is slower to transpose its weights": (0.1, is_plain and _lies_along_depth(product.b, product)),
        "oneDNN is slower to pack weights of this size": (0.1, is_plain and depth * columns > _CACHED_WEIGHTS),
        "oneDNN waits longer for the weights of few rows": (0.1, rows <= 64 and depth * columns > _CACHED_WEIGHTS),
        "each thread keeps its rows from one product to the next": (0.05, has_others),
    }
    gains = {why: share * time_ns for why, (share, holds) in shares.items() if holds}
    if layer.epilogue == "other":
        gains["no post-op stands for the work that follows it"] = batch * rows * columns * _SEPARATE_PASS_NS
    return gains


def repays_generating(gains: Sequence[float]) -> bool:
    """Return whether products gain enough to be compiled, each as a kernel and about one helper."""
    return sum(gains) >= 2 * costs.NEW_KERNEL_GAIN_NS * len(gains)


def why_gemm(product: Product, dtype: np.dtype, cpu: Cpu) -> str | None:
    """Return why the GEMM takes a product, for `explain`, or None if loops do better. bench/products.py times both."""
    _, rows, columns, depth = product.sizes
    fills_a_vector = max(rows, columns) * dtype.itemsize >= cpu.vector_bytes
    if min(rows, columns, depth) == 1 or rows * columns * depth < (_LEAST_TILED if fills_a_vector else _LEAST_WORK):
        return None
    if not product.is_concrete:
        return "a size or an offset of the product is known only when it runs"
    return f"{shape_of(product)}: " + (
        "oneDNN is absent or did not take it" if dtype == np.float32 else f"not for oneDNN in {dtype}"
    )


def dot_cycles(columns: int, depth: int, dtype: np.dtype, cpu: Cpu) -> float | None:
    """Return the cycles that a row of the result takes as dot products, or None if outer products do as well."""
    lanes = cpu.vector_bytes // dtype.itemsize
    cycles = columns * (0.55 * -(-depth // lanes) + 2) + 6 * -(-columns // 5)
    is_quicker = cycles < 0.85 * 0.56 * -(-columns // lanes) * depth
    return cycles if is_quicker and dtype.kind == "f" and columns <= _MOST_DOTS else None


def pays_to_skip_zeros(product: Product, dtype: np.dtype, cpu: Cpu) -> bool:
    """Return whether the GEMM gains by looking for zeros in the first factor, given that the second is frozen.

    That takes a load for each multiply-add, which only x86 does in one instruction.
    """
    _, _, columns, depth = product.sizes
    is_large = columns * dtype.itemsize >= 8 * cpu.vector_bytes and depth >= _LEAST_SPARSE_DEPTH
    is_plain = len(product.columns) == len(product.depth) == 1 and dtype.kind == "f"
    is_able = cpu.is_x86 and cpu.has_fma and cpu.vector_bytes >= 32
    return is_large and is_plain and is_able and _is_rectified(product.a.source)


def _is_rectified(node: Node, steps: int = 4) -> bool:
    """Return whether many of a value's items are likely to be zero, as after a relu or a mask."""
    if not (steps and isinstance(node, Elementwise)):
        return False
    operands = [seen_through(operand, ix.axes(operand.shape)).source for operand in node.operands]
    if node.op in ("maximum", "fmax", "where", "clip") and any(operand.literal == 0 for operand in operands):
        return True
    if node.op == "cast" and operands[0].dtype == bool:
        return True
    return node.op in ("multiply", "minimum", "cast") and any(_is_rectified(x, steps - 1) for x in operands)


def share_worth_gathering(product: Product, dtype: np.dtype, is_tiled: bool, in_vectors: bool) -> float:
    """Return the share of a product's items up to which it is cheaper to compute only those that are wanted."""
    _, rows, columns, depth = product.sizes
    if is_tiled or rows * columns * depth <= (_TINY_MATRIX if in_vectors else _LEAST_WORK):
        return 1.0
    # A dot product loads two numbers for each that it multiplies, where a tile loads next to none.
    return 0.6 if in_vectors and (rows + columns) * depth * dtype.itemsize <= _FIRST_CACHE else 1 / 32


def threads_for(multiply_adds: int) -> int:
    """Return the number of threads for which a call of oneDNN is cut into tasks. Any number can run them."""
    return _runtime.team_size() if multiply_adds * costs.MULTIPLY_ADD_NS >= costs.ONEDNN_THREADS_NS else 1
