"""Makes a step of the grids that it launches, and of the memory behind their buffers."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.gpu.kernel import Argument, GpuKernel
from jitfuse.codegen.gpu.ptx import ptx_of
from jitfuse.codegen.loops import Block, Body, Buffer, Copy, Load, Store, sizes_in, walk
from jitfuse.ir import layout
from jitfuse.ir.node import Constant, Input, Node
from jitfuse.lower.gpu.grids import Grid
from jitfuse.partition.group import Group
from jitfuse.plan.data import Launch
from jitfuse.plan.memory import Memory, Place, Size, Window, Workspace
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs

_MOST_WORDS = 512  # of a kernel's parameters


class NotForGpu(Exception):
    """Says why a step is left to the CPU."""


def is_aligned(node: Node, inputs_overlap: bool) -> bool:
    """Return whether the runtime starts this memory at a multiple of a vector."""
    if not isinstance(node, Input):
        return True
    dense = layout.dense_strides(node.shape, layout.order_of(tuple(map(ix.typical, node.strides))))
    axes = zip(node.shape, node.strides, dense)
    return not inputs_overlap and all(ix.same_form(n, 1) or ix.same_form(a, b) for n, a, b in axes)


def _buffers(body: Body) -> Iterator[Buffer]:
    for statement in walk(body):
        if isinstance(statement, Load | Store):
            yield statement.buffer
        elif isinstance(statement, Copy):
            yield from (statement.destination[0], statement.source[0])


def _renamed(body: Body, names: dict[Buffer, Buffer]) -> Iterator[Any]:
    for each in body:
        if isinstance(each, Block):
            yield replace(each, body=tuple(_renamed(each.body, names)))
        elif isinstance(each, Copy):
            (to, at), (source, start) = each.destination, each.source
            yield Copy((names.get(to, to), at), (names.get(source, source), start), each.items)
        else:
            yield replace(each, buffer=names.get(each.buffer, each.buffer)) if isinstance(each, Load | Store) else each


class Operands:
    """The buffers of one step's kernels."""

    def __init__(self, fastmath: bool, inputs_overlap: bool) -> None:
        self._fastmath, self._inputs_overlap = fastmath, inputs_overlap
        self.arguments: dict[Buffer, Argument] = {}
        self._memories: dict[Buffer, Memory] = {}

    def add(self, buffers: dict[Node, Buffer], written: Container[Node]) -> None:
        for node, buffer in buffers.items():
            if node.is_irregular:
                raise NotForGpu("it reads memory that is unaligned or in another byte order")
            is_scalar = ix.same_form(node.size, 1) and node.dtype.kind != "c" and not isinstance(node, Constant)
            self.arguments[buffer] = Argument(
                buffer, is_aligned(node, self._inputs_overlap), is_scalar and node not in written
            )
            self._memories[buffer] = node

    def temporary(self, dtype: np.dtype, items: int) -> Buffer:
        buffer = Buffer(f"partial{len(self._memories)}", dtype)
        self.arguments[buffer], self._memories[buffer] = Argument(buffer, True), Workspace(items * dtype.itemsize)
        return buffer

    def _kernel(self, grid: Grid, used: Sequence[Buffer]) -> GpuKernel:
        names = {buffer: Buffer(f"a{number}", buffer.dtype) for number, buffer in enumerate(used)}
        own = tuple(replace(self.arguments[buffer], buffer=name) for buffer, name in names.items())
        sizes = tuple(size for size in sizes_in(grid.body) if size not in grid.own_symbols)
        if 2 * len(own) + len(sizes) > _MOST_WORDS:
            raise NotForGpu("it has more operands than a GPU's kernel takes")
        shape = ix.most(grid.blocks), grid.threads, grid.team
        body = tuple(_renamed(grid.body, names))
        return GpuKernel(own, body, sizes, *shape, self._fastmath, self._inputs_overlap, grid.own_symbols)

    def step(self, group: Group, grids: Sequence[Grid]) -> Step:
        kernels, windows, by_value = [], list[Window](), set[Memory]()
        for grid in grids:
            used = [buffer for buffer in dict.fromkeys(_buffers(grid.body)) if buffer.is_argument]
            kernels.append(kernel := self._kernel(grid, used))
            windows += [Window(Size(grid.blocks)), *(Window(self._memories[buffer]) for buffer in used)]
            windows += [Window(Size(size.index)) for size in kernel.sizes]
            by_value.update(self._memories[buffer] for buffer in used if self.arguments[buffer].is_scalar)

        def emit(plan: PlanWriter, places: list[Place]) -> None:
            for kernel in kernels:
                arrays = [("scalar" if a.is_scalar else "array", a.buffer.dtype.itemsize) for a in kernel.arguments]
                parameters = ("size", 8), *arrays, *[("size", 8)] * len(kernel.sizes)
                plan.add_launch(Launch(ptx_of(kernel), kernel.threads, parameters), places[: len(parameters)])
                places = places[len(parameters) :]

        details = {"kernel": kernels, "launches": len(kernels)}
        time_ns = len(kernels) * costs.LAUNCH_NS
        return Step("kernel", group, windows, emit, time_ns, details, on_gpu=True, by_value=by_value)
