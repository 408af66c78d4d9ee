"""The steps of a plan, before their memory has a place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitfuse.base.rules import Verdict
from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Input, Node
from jitfuse.partition.group import Group, Partition
from jitfuse.partition.layouts import Layouts


@dataclass(eq=False)
class Workspace:
    """Memory that one step alone needs."""

    nbytes: int


@dataclass(eq=False)
class Fixed:
    """Memory that is filled when the plan is built."""

    array: np.ndarray


@dataclass(frozen=True)
class Size:
    """An int64 that holds a repeat's counter, or a value that the sizes of the call decide."""

    index: ix.Index

    @property
    def is_given(self) -> bool:
        return all(symbol.slot is not None for symbol in ix.symbols(self.index))


# A node stands for its buffer, and is the first version of that.
Memory: TypeAlias = Node | Workspace | Fixed | Size
Place: TypeAlias = tuple[int, int]  # a buffer's number, and an offset


def is_temporary(memory: Memory) -> bool:
    return isinstance(memory, Workspace) or (isinstance(memory, Node) and not isinstance(memory, Input | Constant))


def nbytes_of(memory: Memory) -> int:
    if isinstance(memory, Node):
        return memory.most_items * memory.dtype.itemsize
    return 8 if isinstance(memory, Size) else memory.nbytes if isinstance(memory, Workspace) else memory.array.nbytes


class Window(NamedTuple):
    """An array in some memory. All is in bytes."""

    memory: Memory
    offset: int = 0
    layout: Any = None  # (dtype, shape, strides), for a step that hands the array to Python


def window_of(node: Node, layouts: Layouts) -> Window:
    """Where a library step finds an operand or puts a result."""
    itemsize = node.dtype.itemsize
    if node.size == 0:
        return Window(Workspace(0), 0, (node.dtype, node.shape, (0,) * node.ndim))
    view = layouts.window(node)
    offset, strides = view or (0, layouts.strides[node])
    memory = layouts.memory[node.viewed if view else node]
    return Window(memory, offset * itemsize, (node.dtype, node.shape, tuple(step * itemsize for step in strides)))


@dataclass
class Step:
    kind: str  # as `explain` shows it
    group: Group
    windows: Sequence[Window]
    # Adds the step to a runtime plan, given for each window its (buffer number, offset).
    emit: Callable[[Any, list[Place]], None]
    work: float = 0  # about as many cycles as it takes
    details: dict[str, Any] = field(default_factory=dict)  # for `explain`
    native: range = range(0)  # the runtime's steps that `emit` added, for `profile`
    body: Body | None = None  # of a repeat

    def emit_at(self, plan: Any, places: Mapping[Memory, Place]) -> None:
        first = plan.step_count()
        self.emit(plan, [(places[w.memory][0], places[w.memory][1] + w.offset) for w in self.windows])
        self.native = range(first, plan.step_count())


@dataclass
class Lowered:
    graph: Graph
    partition: Partition
    steps: list[Step]
    verdicts: list[Verdict]  # on the user's rules

    def with_bodies(self) -> Iterator[Lowered]:
        yield self
        for step in self.steps:
            yield from step.body.turn.with_bodies() if step.body else ()

    @property
    def all_steps(self) -> list[Step]:
        return [step for lowered in self.with_bodies() for step in lowered.steps]

    def lifetimes(self) -> dict[Memory, tuple[int, int, int]]:
        """The bytes, the first step and the last step of each memory."""
        found: dict[Memory, tuple[int, int, int]] = {}
        for number, step in enumerate(self.steps):
            for memory, _, _ in step.windows:
                found[memory] = nbytes_of(memory), found[memory][1] if memory in found else number, number
        return found


class Body(NamedTuple):
    """What a repeat runs."""

    turn: Lowered
    outside: dict[Memory, Memory]  # for each parameter, the memory around the repeat that it is
    cycles: list[list[Node]]  # after a turn, each memory takes the place of the next, and the last that of the first
