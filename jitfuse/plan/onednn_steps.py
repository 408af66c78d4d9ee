"""Makes the runtime's step for a call of oneDNN."""

from __future__ import annotations

from typing import Any

from jitfuse.ir import layout
from jitfuse.ir.onednn import Call, Tensor
from jitfuse.target import onednn, post_ops
from jitfuse.target.onednn_tasks import tasks_of


def _steps(result: Tensor, operand: Tensor) -> list[int]:
    """Return how far an operand moves along each of the result's axes in memory. It is plain or like the result."""
    if operand == result:
        return list(layout.dense_strides(result.shape, layout.c_order(len(result.shape))))
    strides = list(layout.dense_strides(operand.dims, layout.c_order(len(operand.dims))))
    steps = []
    for dim, extent in reversed(result.blocks):
        steps.append(strides[dim] * (operand.dims[dim] > 1))
        strides[dim] *= extent
    return steps[::-1]


def _border(call: Call) -> Any:
    if not call.taps:
        return None
    result, channels = call.result, call.result.dims[1]
    dims = [dim for dim, _ in result.blocks]
    axes = [
        (dims.index(dim), call.source.dims[dim], taps, slide.stride, slide.dilation, slide.before)
        for dim, (taps, slide) in enumerate(zip(call.taps.dims, call.slides), 2)
    ]
    steps = _steps(result, Tensor.plain([1, channels, *[1] * len(axes)]))
    return onednn.library().Border(result.shape, steps, channels, axes)


def _routine(call: Call) -> Any:
    """Return what the runtime computes for one task: its primitive and, if it needs one, its exact route."""
    library, fast, border = onednn.library(), onednn.created(call), _border(call)
    if not (border or any(post_op.name in post_ops.LOSE_NAN for post_op in call.post_ops)):
        return library.Routine(fast, None, None, None)
    stages = [
        (name, alpha, beta, _steps(call.result, operand) if operand else [], name in post_ops.LOSE_NAN)
        for name, alpha, beta, operand in call.post_ops
    ]
    return library.Routine(fast, onednn.without_post_ops(call), library.Epilogue(call.result.shape, stages), border)


def native_step(call: Call) -> Any:
    return onednn.library().Step([(_routine(part), slices) for part, slices in tasks_of(call)], call.threads)
