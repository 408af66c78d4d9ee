"""Lowers a routine of the runtime to a step, whose first argument describes its arrays. It compiles nothing."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir import layout
from jitfuse.ir.native import ufunc_named
from jitfuse.ir.node import Compact, Native, Node, Shape
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Address, Fixed, Memory, Size, Window
from jitfuse.plan.steps import Step
from jitfuse.target import costs


class _Tensor(NamedTuple):
    """An operand or a result, with its offset and strides in bytes."""

    memory: Memory
    offset: ix.Index
    dtype: np.dtype
    shape: Shape
    strides: layout.Strides


class _Axis(NamedTuple):
    """An axis of the batch, with the stride of each tensor."""

    extent: ix.Extent
    strides: layout.Strides


def _tensor(node: Node, layouts: Layouts) -> _Tensor:
    if node in layouts.symbolic_views and (view := layouts.window(node, symbolic=True)):
        size = node.dtype.itemsize
        strides = tuple(step * size for step in view[1])
        return _Tensor(layouts.memory[node.viewed], view[0] * size, node.dtype, node.shape, strides)
    window = window_of(node, layouts)
    return _Tensor(window.memory, window.offset, *window.layout)


def _parts(node: Native, whole: _Tensor) -> list[_Tensor]:
    """Return the results that lie end to end in each row. A real one among complex ones takes the real halves."""
    ufunc, parts, start, step = ufunc_named(node.ufunc), [], 0, whole.strides[-1]
    dtypes = ufunc.resolve_dtypes((*(operand.dtype for operand in node.operands), *[None] * ufunc.nout))
    for shape, dtype in zip(node.parts, dtypes[ufunc.nin :], strict=True):
        strides = *whole.strides[:-1], *(n * step for n in layout.dense_strides(shape, layout.c_order(len(shape))))
        parts.append(_Tensor(whole.memory, whole.offset + start * step, dtype, (*whole.shape[:-1], *shape), strides))
        start += math.prod(shape)
    return parts


def _core_dimensions(signature: str, tensors: list[_Tensor], batch: int) -> list[ix.Extent]:
    """Return the value of each name in a generalised ufunc's signature."""
    extents = (extent for tensor in tensors for extent in tensor.shape[batch:])
    return list(dict(zip(re.findall(r"\w+", signature), extents, strict=True)).values())


def _batch_axes(tensors: list[_Tensor], batch: int) -> list[_Axis]:
    """Return as few axes as will do, and at least one. The first operand is read in order, and windows slide last."""
    first = tensors[0]

    def distance(axis: _Axis) -> float:
        slides = len(first.shape) == batch + 1 and ix.same_form(axis.strides[0], first.strides[-1])
        return -1 if slides else abs(ix.offset_of(ix.typical(axis.strides[0]))) or math.inf

    axes = [_Axis(first.shape[at], tuple(tensor.strides[at] for tensor in tensors)) for at in range(batch)]
    merged: list[_Axis] = []
    for axis in sorted((axis for axis in axes if not ix.same_form(axis.extent, 1)), key=distance, reverse=True):
        if merged and ix.same_form(merged[-1].strides, tuple(step * axis.extent for step in axis.strides)):
            axis = _Axis(merged.pop().extent * axis.extent, axis.strides)
        merged.append(axis)
    return merged or [_Axis(1, (0,) * len(tensors))]


def lower_native(group: Group, node: Native | Compact, layouts: Layouts, cpu: Cpu) -> Step:
    """Return the step. `Call` in runtime/routines/call.cpp reads the description."""
    tensors = [_tensor(each, layouts) for each in (*node.operands, node)]
    batch, options, ufunc = (node.batch, list(node.options), node.ufunc) if isinstance(node, Native) else (0, [], "")
    if isinstance(node, Native) and node.parts:
        tensors[-1:] = _parts(node, tensors[-1])
    if ufunc and (signature := ufunc_named(ufunc).signature):
        options = _core_dimensions(signature, tensors, batch)
    axes = _batch_axes(tensors, batch)
    numbers: list[ix.Index | Address] = [cpu.vector_bytes, Address(ufunc) if ufunc else 0]
    numbers += len(axes), *(axis.extent for axis in axes), len(tensors)
    for at, (_, offset, dtype, shape, strides) in enumerate(tensors):
        numbers += offset, dtype.num, dtype.itemsize, *(axis.strides[at] for axis in axes), len(shape) - batch
        numbers += (number for pair in zip(shape[batch:], strides[batch:]) for number in pair)
    numbers += len(options), *options
    late: dict[Memory, int] = {}  # the position of each among the arguments
    pairs = [
        (0, n)
        if type(n) is int
        else (late.setdefault(n if isinstance(n, Address) else Size(n), 1 + len(tensors) + len(late)), 0)
        for n in numbers
    ]
    windows = [Window(Fixed(np.array(pairs, np.int64)))]
    windows += [Window(memory, 0, (dtype, shape, strides)) for memory, _, dtype, shape, strides in tensors]
    windows += map(Window, late)
    return Step("routine", group, windows, lambda plan, places: plan.add_routine(node.op, places), costs.node_ns(node))
