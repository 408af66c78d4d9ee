"""Lowers a `GpuProduct` node to a step that calls cuBLASLt or cuDNN."""

from __future__ import annotations

import math

from jitfuse.ir import layout
from jitfuse.ir.node import GpuProduct, Node, Order
from jitfuse.ir.strides import Layouts
from jitfuse.lower.gpu.launches import is_aligned
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.passes.gpu_products.operands import is_readable, required_order
from jitfuse.plan.data import LibraryArray, LibraryCall
from jitfuse.plan.memory import Place, Window
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs

_VECTOR_BYTES = 16


def _alignment(window: Window) -> int:
    """Return what an array's address is a multiple of, unless linking finds that the plan's inputs overlap."""
    memory = window.memory
    assert isinstance(memory, Node)
    return math.gcd(window.offset, _VECTOR_BYTES) if is_aligned(memory, False) else memory.dtype.itemsize


def _array(window: Window, order: Order | None) -> LibraryArray:
    """Describe an array that is dense in this order, or else a batch of matrices."""
    dtype, shape, strides = window.layout
    own = tuple(0 if n == 1 else stride // dtype.itemsize for n, stride in zip(shape, strides))
    return LibraryArray(shape, layout.dense_strides(shape, order) if order else own, _alignment(window))


def lower_gpu_product(group: Group, layouts: Layouts) -> Step:
    node = group.only(GpuProduct)
    values = node, *node.operands
    orders = [node.order, *(required_order(node, position) for position in range(len(node.operands)))]
    assert all(is_readable(*pair, layouts) for pair in zip(values, orders)), "a library would misread an array"
    windows = [window_of(value, layouts) for value in values]
    arrays = tuple(map(_array, windows, orders))
    call = LibraryCall(node.dtype, arrays, node.slides, node.epilogue, node.allows_tf32)

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        plan.add_library(call, places)

    details = {
        "ops": [node.op, "add"] if node.epilogue else [node.op],
        "primitive": "convolution" if node.slides else "matmul",
        "taps": list(node.operands[1].shape[2:]) if node.slides else [],
        "post_ops": [node.epilogue] if node.epilogue else [],
    }
    time_ns = costs.LAUNCH_NS + node.multiply_adds * costs.GPU_MULTIPLY_ADD_NS
    return Step("cudnn" if node.slides else "cublas", group, windows, add_to, time_ns, details, on_gpu=True)
