"""Lowers an `onednn` node to a step that only binds pointers and runs its tasks."""

from __future__ import annotations

import math

import numpy as np

from jitfuse.ir import layout
from jitfuse.ir.node import OneDnn, OneDnnReport
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Fixed, Place, Window, Workspace
from jitfuse.plan.onednn_steps import native_step
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs, onednn
from jitfuse.target.onednn_tasks import tasks_of


def lower_onednn(group: Group, layouts: Layouts) -> Step:
    node = group.only(OneDnn)
    call = node.call
    arrays = [window_of(array, layouts) for array in (node, *node.operands)]
    for window in arrays[1:]:  # anything else would be read as if it were
        dtype, shape, strides = window.layout
        assert layout.is_dense(shape, strides, layout.c_order(len(shape)), dtype.itemsize), "an operand is not dense"

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        plan.add_onednn(call, places)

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
    address = Fixed(np.zeros(1, np.uintp))  # of the runtime's step, which linking fills in
    windows = [Window(address), Window(Workspace(native_step(call).scratch_bytes)), *arrays]
    time_ns = costs.ONEDNN_STEP_NS + node.size * depth * costs.MULTIPLY_ADD_NS
    return Step("reorder" if call.kind == "reorder" else "onednn", group, windows, add_to, time_ns, details)
