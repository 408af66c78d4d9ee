"""Lowers a chain: its body to ordinary kernels, and itself to a kernel that calls them for each block."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.chain import COUNTER_BYTES, Call, ChainKernel
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Define, Input, Node, Parameter
from jitfuse.ir.regions import Chain
from jitfuse.ir.strides import Layouts
from jitfuse.lower.arena import lay_out
from jitfuse.lower.sizes import lower_define
from jitfuse.partition.group import Group
from jitfuse.partition.partition import partition
from jitfuse.passes.products.chains.order import optimise_block
from jitfuse.plan.memory import Fixed, Memory, Place, Size, Window, Workspace, is_temporary
from jitfuse.plan.steps import Lowered, Step, lifetimes_in
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs
from jitfuse.target.machine import Target

_FEWEST_PIECES, _PIECES_A_THREAD = 16, 4


class _Recorder(PlanWriter):
    """Notes the kernels that the steps of a body would add to a plan."""

    def __init__(self) -> None:
        super().__init__(0)
        self.calls: list[tuple[KernelSource, int, tuple[Place, ...]]] = []

    def add_kernel(
        self, kernel: KernelSource, phase: int, args: Sequence[Place], threaded: bool, pieces: int, tasks: int = 0
    ) -> None:
        self.calls.append((kernel, phase, tuple(args)))


def _levels(outer: Chain) -> list[Chain]:
    inner = next((node for node in outer.body if isinstance(node, Chain)), None)
    return [outer, *(_levels(inner) if inner else [])]


def _input_for(operand: Node, layouts: Layouts, owned: bool) -> Node:
    if isinstance(operand, Input) and operand.frozen:  # to be packed only once
        return operand
    memory = layouts.memory[operand]
    return Input(
        (), operand.shape, operand.dtype, source=operand.source, strides=layouts.strides[operand],
        order=layouts.order(operand), format=memory.format, is_aligned=memory.is_aligned, owned=owned,
    )  # fmt: skip


def _with_inputs(body: Graph, inputs: Sequence[Node]) -> Graph:
    graph = body.rewritten(lambda new, n, _: new.insert(inputs[n.position]) if isinstance(n, Parameter) else None)
    graph.outputs = [Output(node, own.order or order) for (node, order), own in zip(graph.outputs, inputs)]
    return graph


def _depths(steps: Sequence[Step], counters: Sequence[Memory], layouts: Layouts) -> list[int]:
    """Return for each step how many of the counters, from the outermost, its result depends on."""
    known, depths = {counter: depth for depth, counter in enumerate(counters, 1)}, []
    for step in steps:
        depths.append(max(known.get(window.memory, 0) for window in step.windows))
        known |= dict.fromkeys([*step.sets, *(layouts.memory[root.node] for root in step.group.roots)], depths[-1])
    return depths


def _private_places(
    steps: Sequence[Step], depths: Sequence[int], counters: Sequence[Memory]
) -> tuple[dict[Memory, Place], int]:
    """Return the places of the counters and the intermediates in a thread's own memory, and its size."""
    sizes = {size for step in steps for size in step.sets}
    lifetimes = {
        memory: life for memory, life in lifetimes_in(steps).items() if is_temporary(memory) or memory in sizes
    }
    for memory, (nbytes, first, _) in lifetimes.items():
        if depths[first] < len(counters):  # later blocks read it too
            lifetimes[memory] = nbytes, 0, len(steps)
    offsets, nbytes = lay_out(
        {(head := Workspace(COUNTER_BYTES * len(counters))): (head.nbytes, -1, len(steps)), **lifetimes}
    )
    offsets |= {counter: offsets[head] + COUNTER_BYTES * number for number, counter in enumerate(counters)}
    return {memory: (0, offset) for memory, offset in offsets.items()}, nbytes


def lower_chain(
    group: Group, layouts: Layouts, options: Options, target: Target, lower_group: Callable[[Group, Layouts], Step]
) -> Step:
    """Return the step of a chain. `lower_group` lowers a group of its body for one thread."""
    node = group.only(Chain)
    levels = _levels(node)
    inputs = [_input_for(operand, layouts, n < len(node.carried)) for n, operand in enumerate(node.operands)]
    graph = optimise_block(_with_inputs(levels[-1].body, inputs), levels[-1].counter, options, target)
    parts = partition(graph, options)
    assert all(parts.layouts.memory[result] is own for (result, _), own in zip(graph.outputs, inputs))
    steps = [
        lower_group(each, parts.layouts) if each.is_loop else lower_define(each, parts.layouts, target.cpu)
        for each in parts.groups
    ]

    counters = [Size(level.counter.index) for level in levels]
    depths = _depths(steps, counters, parts.layouts)
    places, private_bytes = _private_places(steps, depths, counters)
    shared = [memory for memory in lifetimes_in(steps) if memory not in places]
    places |= {memory: (number, 0) for number, memory in enumerate(shared, 1)}
    recorder, calls = _Recorder(), list[Call]()
    for step, depth in zip(steps, depths):
        step.emit_at(recorder, places)
        calls += [Call(args, depth) for _, _, args in recorder.calls[len(calls) :]]
    kernel = ChainKernel(
        tuple(level.count for level in levels),
        levels[-1].overlaps,
        graph.has(Define),
        tuple(calls),
        1 + len(shared),
        private_bytes,
    )

    source = KernelSource(str(kernel), 1, lambda: kernel.to_llvm(target.cpu))
    callees = [(callee, phase) for callee, phase, _ in recorder.calls]
    blocks = ix.estimate(kernel.blocks)
    time_ns = blocks * sum(step.time_ns for step, depth in zip(steps, depths) if depth == len(levels))
    pieces = int(time_ns / costs.KERNEL_PIECE_NS)
    pieces = min(max(pieces, _PIECES_A_THREAD * target.threads), blocks) if pieces >= _FEWEST_PIECES else 0

    def add_to(plan: PlanWriter, given: list[Place]) -> None:
        plan.add_chain(source, callees, given, pieces, ix.most(kernel.blocks))

    outside: dict[Memory, Memory] = {own: layouts.memory[operand] for own, operand in zip(inputs, node.operands)}
    memories = [Fixed(np.zeros(len(calls), np.uintp)), *(outside.get(memory, memory) for memory in shared)]
    windows = [*map(Window, memories), *(Window(Size(size.index)) for size in kernel.sizes)]
    notes = [f"{kernel.blocks} blocks, each with {-(-private_bytes // 1024):,} KB of its thread's own memory"]
    notes += ["it leaves out the last columns of a block if the mask makes them vanish"] if kernel.is_uneven else []
    details = {"kernel": kernel, "notes": notes}
    block = Lowered(graph, parts, [step for step in steps if not step.sets], [])
    return Step("chain", group, windows, add_to, time_ns, details, block=block)
