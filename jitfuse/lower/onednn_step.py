"""Lowers an `onednn` node to a step that only binds pointers and runs its tasks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitfuse.ir import layout
from jitfuse.ir.node import OneDnn, OneDnnReport
from jitfuse.ir.onednn import Call, Tensor
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Fixed, Window, Workspace
from jitfuse.plan.steps import Step
from jitfuse.target import costs, onednn, post_ops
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


def _native_step(call: Call) -> tuple[Any, int]:
    """Return the runtime's step for a call, and the bytes of scratch that it needs."""
    step = onednn.library().Step([(_routine(part), slices) for part, slices in tasks_of(call)], call.threads)
    return step, step.scratch_bytes


def lower_onednn(group: Group, layouts: Layouts) -> Step:
    node = group.only(OneDnn)
    call = node.call
    native, scratch = _native_step(call)
    arrays = [window_of(array, layouts) for array in (node, *node.operands)]
    for window in arrays[1:]:  # anything else would be read as if it were
        dtype, shape, strides = window.layout
        assert layout.is_dense(shape, strides, layout.c_order(len(shape)), dtype.itemsize), "an operand is not dense"

    def add_to(plan: Any, places: list[tuple[int, int]]) -> None:
        plan.add_kernel(onednn.library().KERNEL, places, bool(call.cuts), native)

    depth = math.prod(call.weights.dims) // call.result.dims[1 if call.slides else 2] if call.weights else 1
    report = node.report or OneDnnReport(("copy",), (node.source,) if node.source else (), ())
    details = {
        "ops": list(report.ops),
        "source": list(report.sources),
        "primitive": call.kind,
        "taps": list(call.weights.dims[-len(call.slides) :]) if call.weights and call.slides else [],
        "implementation": onednn.primitive(tasks_of(call)[0].call).implementation,
        "post_ops": [post_op.name for post_op in call.post_ops],
        "notes": list(report.notes),
    }
    windows = [Window(Fixed(np.array([native.address], np.uintp))), Window(Workspace(scratch)), *arrays]
    time_ns = costs.ONEDNN_STEP_NS + node.size * depth * costs.MULTIPLY_ADD_NS
    return Step("reorder" if call.kind == "reorder" else "onednn", group, windows, add_to, time_ns, details)
