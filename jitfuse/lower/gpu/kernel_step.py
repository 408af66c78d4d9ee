"""Lowers a loop group to a step of one or more kernels for the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.gpu.kernel import Argument, GpuKernel
from jitfuse.codegen.gpu.ptx import ptx_of
from jitfuse.codegen.loops import Block, Body, Buffer, Load, Store, sizes_in, walk
from jitfuse.ir import layout
from jitfuse.ir.node import Constant, Input, Node, Scan, Write
from jitfuse.ir.strides import Layouts
from jitfuse.lower.expressions import Expressions
from jitfuse.lower.gpu.grids import Grid
from jitfuse.lower.gpu.phases import NotForGpu, Phases
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Terms
from jitfuse.partition.group import Group
from jitfuse.plan.data import Launch
from jitfuse.plan.memory import Memory, Place, Size, Window, Workspace
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs

_MOST_WORDS = 512  # of a kernel's parameters


def is_aligned(memory: Node, inputs_overlap: bool) -> bool:
    """Return whether the runtime starts this memory at a multiple of a vector."""
    if not isinstance(memory, Input):
        return True
    dense = layout.dense_strides(memory.shape, layout.order_of(tuple(map(ix.typical, memory.strides))))
    axes = zip(memory.shape, memory.strides, dense)
    return not inputs_overlap and all(ix.same_form(n, 1) or ix.same_form(a, b) for n, a, b in axes)


def _add_stores(phases: Phases, totals: list[Sink], stores: list[Sink], in_place: list[Sink]) -> None:
    """Add reductions and plain stores. Those in place come last, as the others may read what they overwrite."""
    if len({sink.loops for sink in in_place}) > 1:
        raise NotForGpu("it writes in place over loops of different depths")
    by_loops: dict[Any, list[Sink]] = {}
    for sink in totals:
        by_loops.setdefault((sink.loops, sink.ordered), []).append(sink)
    deepest = max((len(sink.loops) for sink in stores), default=0)
    last = in_place if in_place and len(in_place[0].loops) < deepest else []
    stores = [*stores, *([] if last else in_place)]
    for number, ((loops, _), alike) in enumerate(by_loops.items(), 1):
        rides = number == len(by_loops) and all(sink.loops == loops for sink in stores)
        phases.reduce(alike, stores if rides else [])
        stores = [] if rides else stores
    phases.store(stores)
    phases.store(last)


def _add_roots(phases: Phases, group: Group, sinks_of: dict[Node, list[Sink]]) -> None:
    totals, stores, in_place, scatters = list[Sink](), list[Sink](), list[Sink](), []
    for root in reversed(group.roots):
        sinks = sinks_of[root.node]
        if root.accumulates:
            totals += sinks
        elif not sinks[0].ordered:
            (in_place if isinstance(root.node, Write) else stores).extend(sinks)
        elif isinstance(root.node, Scan):
            phases.scan(*sinks)
        else:
            scatters.append(sinks)
    _add_stores(phases, totals, stores, in_place)
    for sinks in scatters:
        phases.scatter(sinks)


def _renamed(body: Body, names: dict[Buffer, Buffer]) -> Iterator[Any]:
    for statement in body:
        if isinstance(statement, Block):
            yield replace(statement, body=tuple(_renamed(statement.body, names)))
        else:
            yield (
                replace(statement, buffer=names[statement.buffer]) if isinstance(statement, Load | Store) else statement
            )


class KernelLowering:
    """Lowers the groups of one plan."""

    def __init__(self, options: Options, inputs_overlap: bool) -> None:
        self._options, self._inputs_overlap = options, inputs_overlap

    def _kernel(self, grid: Grid, arguments: dict[Buffer, Argument]) -> tuple[GpuKernel, list[Buffer]]:
        used = list(dict.fromkeys(s.buffer for s in walk(grid.body) if isinstance(s, Load | Store)))
        names = {buffer: Buffer(f"a{number}", buffer.dtype) for number, buffer in enumerate(used)}
        own = tuple(replace(arguments[buffer], buffer=name) for buffer, name in names.items())
        body, sizes = tuple(_renamed(grid.body, names)), sizes_in(grid.body)
        if 2 * len(own) + len(sizes) > _MOST_WORDS:
            raise NotForGpu("it has more operands than a GPU's kernel takes")
        shape = ix.most(grid.blocks), grid.threads, grid.team
        return GpuKernel(own, body, sizes, *shape, self._options.fastmath, self._inputs_overlap), used

    def lower(self, group: Group, layouts: Layouts) -> Step:
        """Return the step, or raise `NotForGpu`."""
        expressions = Expressions(group, layouts, (), terms := Terms())
        sinks_of = {root.node: expressions.sinks(root) for root in group.roots}
        written = {layouts.memory[root.node] for root in group.roots}
        memories: dict[Buffer, Memory] = {}
        arguments: dict[Buffer, Argument] = {}
        for node, buffer in expressions.buffers.items():
            if node.is_irregular:
                raise NotForGpu("it reads memory that is unaligned or in another byte order")
            is_scalar = ix.same_form(node.size, 1) and node.dtype.kind != "c" and node not in written
            is_scalar &= not isinstance(node, Constant)
            memories[buffer], arguments[buffer] = (
                node,
                Argument(buffer, is_aligned(node, self._inputs_overlap), is_scalar),
            )

        def temporary(dtype: np.dtype, items: int) -> Buffer:
            memories[buffer := Buffer(f"partial{len(memories)}", dtype)] = Workspace(items * dtype.itemsize)
            arguments[buffer] = Argument(buffer, is_aligned=True)
            return buffer

        _add_roots(phases := Phases(terms, arguments, temporary), group, sinks_of)
        kernels, windows, by_value = [], list[Window](), set[Memory]()
        for grid in phases.grids:
            kernel, used = self._kernel(grid, arguments)
            kernels.append(kernel)
            windows += [Window(Size(grid.blocks)), *(Window(memories[buffer]) for buffer in used)]
            windows += [Window(Size(size.index)) for size in kernel.sizes]
            by_value.update(memories[buffer] for buffer in used if arguments[buffer].is_scalar)
        details = {"kernel": kernels, "launches": len(kernels)}
        time_ns = len(kernels) * costs.LAUNCH_NS
        return Step("kernel", group, windows, _Launches(kernels), time_ns, details, on_gpu=True, by_value=by_value)


class _Launches:
    def __init__(self, kernels: list[GpuKernel]) -> None:
        self.kernels = kernels

    def __call__(self, plan: PlanWriter, places: list[Place]) -> None:
        for kernel in self.kernels:
            arrays = (
                ("scalar" if each.is_scalar else "array", each.buffer.dtype.itemsize) for each in kernel.arguments
            )
            parameters = ("size", 8), *arrays, *[("size", 8)] * len(kernel.sizes)
            plan.add_launch(Launch(ptx_of(kernel), kernel.threads, parameters), places[: len(parameters)])
            places = places[len(parameters) :]
