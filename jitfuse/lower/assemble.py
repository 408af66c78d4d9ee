"""Gives every step's memory a place, and writes down the plan."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.loading import LOADING
from jitfuse.base.options import Options
from jitfuse.codegen import disk
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Output
from jitfuse.ir.layout import dense_strides
from jitfuse.ir.node import Constant, Input, Node, Order, Shape
from jitfuse.lower.arena import lay_out
from jitfuse.lower.sizes import with_sizes
from jitfuse.lower.windows import late_layouts
from jitfuse.partition.group import Group
from jitfuse.plan.data import KernelName, PlanData
from jitfuse.plan.memory import Address, Fixed, Layout, Memory, Place, Size, nbytes_of
from jitfuse.plan.steps import PYTHON_STEPS, Lowered, Step
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs
from jitfuse.target.machine import Target


class Assembled(NamedTuple):
    lowered: Lowered
    data: PlanData
    kernels: list[KernelSource]  # of the data's names


def _contents(memory: Memory) -> np.ndarray | None:
    if isinstance(memory, Size):
        return np.array(memory.index, np.int64) if isinstance(memory.index, int) else None
    if isinstance(memory, Node):
        return memory.value if isinstance(memory, Constant) else None
    if isinstance(memory, Address):
        return np.zeros((), np.int64)
    return memory.array if isinstance(memory, Fixed) else None


def _constant_bytes(lowered: Lowered) -> int:
    """Return the size of the constants that a plan keeps alive, with those in its work on frozen arrays."""
    nodes = [node for part in lowered.with_bodies() for node in part.graph]
    works = [node.derived.node for node in nodes if isinstance(node, Input) and node.derived]
    memories = [*nodes, *evaluate.pending(works, ()), *(w.memory for step in lowered.all_steps for w in step.windows)]
    arrays = {id(array): array for memory in memories if (array := _contents(memory)) is not None}
    return sum(array.nbytes for array in arrays.values())


def _is_input(memory: Memory) -> bool:
    return memory.is_given if isinstance(memory, Size) else isinstance(memory, Input)


def _layout(shape: Shape, dtype: np.dtype, order: Order) -> Layout:
    return dtype, shape, dense_strides(shape, order, dtype.itemsize)


def _cut(number: int, layout: Layout, group: Group) -> Step:
    """Return the step that cuts a result, which was made with room for any size, to the one that a step wrote."""
    (form,), sizes = late_layouts([layout])
    return Step("size", group, sizes, lambda plan, places: plan.add_cut(number, form, places))


def _ready(steps: list[Step], options: Options, target: Target) -> list[Step]:
    """Return the steps of a whole plan as the runtime takes them."""
    if any(step.body for step in steps):
        with LOADING:
            from jitfuse.lower.regions.walked import standing_alone
        steps = [standing_alone(step, options, target.cpu) for step in steps]
    return with_sizes(steps, target.cpu)


def assemble(lowered: Lowered, as_returned: list[Output], options: Options, target: Target) -> Assembled:
    """Write down the plan. `as_returned` has the shape and order in which the caller sees each output's bytes."""
    made, cuts = [], []
    for number, (node, order) in enumerate(as_returned):
        made.append(_layout(node.shape, node.dtype, order))
        if not Size(node.size).is_given:
            cuts.append(_cut(number, made[-1], lowered.steps[-1].group))
            made[-1] = _layout(tuple(map(ix.most, node.shape)), node.dtype, order)
    lowered = replace(lowered, steps=_ready([*lowered.steps, *cuts], options, target))
    lifetimes = lowered.lifetimes()
    constants = {memory: array for memory in lifetimes if (array := _contents(memory)) is not None}
    inputs = {
        memory: number for number, memory in enumerate(m for m in lifetimes if _is_input(m) and m not in constants)
    }

    def sizes(indices: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(n if isinstance(n, int) else (inputs.setdefault(Size(n), len(inputs)),) for n in indices)

    layouts = [(dtype, sizes(shape), sizes(strides)) for dtype, shape, strides in made]
    results = [lowered.partition.layouts.memory[node] for node, _ in lowered.graph.outputs]
    places: dict[Memory, Place] = {memory: (number, 0) for number, memory in enumerate([*inputs, *results, *constants])}
    offsets, arena_bytes = lay_out({memory: life for memory, life in lifetimes.items() if memory not in places})
    places |= {memory: (len(places), offset) for memory, offset in offsets.items()}

    native_ns = sum(step.time_ns for step in lowered.steps if step.kind not in PYTHON_STEPS)
    writer = PlanWriter(len(inputs) + len(results) + len(constants) + 1)
    for step in lowered.steps:
        step.emit_at(writer, places)
    nodes = sum(len(part.graph) for part in lowered.with_bodies())
    derived_bytes = sum(nbytes_of(memory) for memory in inputs if isinstance(memory, Input) and memory.derived)
    data = PlanData(
        inputs=tuple(memory for memory in inputs if isinstance(memory, Input | Size)),
        results=tuple(layouts),
        constants=tuple(constants.values()),
        addresses=tuple((at, own.name) for at, own in enumerate(constants) if isinstance(own, Address)),
        arena_bytes=arena_bytes,
        releases_gil=native_ns >= costs.GIL_RELEASE_NS,
        instructions=tuple(writer.instructions),
        kernels=tuple(KernelName(disk.name_of(kernel.text, target.cpu), kernel.phases) for kernel in writer.kernels),
        step_count=len(lowered.all_steps),
        constant_bytes=_constant_bytes(lowered),
        compile_ns=costs.compile_ns(nodes, derived_bytes, [kernel.lines for kernel in writer.kernels]),
        is_for_gpu=target.gpu is not None,
        inputs_overlap=target.gpu is not None and lowered.inputs_overlap,
    )
    return Assembled(lowered, data, writer.kernels)
