"""The steps of a plan, before their memory has a place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitfuse import _runtime
from jitfuse.base.rules import RuleOutcome
from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Input, Node
from jitfuse.ir.regions import Region
from jitfuse.ir.strides import Layouts
from jitfuse.partition.group import Group, Partition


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
    """An int64 that holds an expression of symbols: of the call's sizes, of counters, or of what a step has defined."""

    index: ix.Index

    @property
    def is_given(self) -> bool:
        return all(symbol.slot is not None for symbol in ix.symbols(self.index))


# A node stands for its buffer, and is the first version of that.
Memory: TypeAlias = Node | Workspace | Fixed | Size
Place: TypeAlias = tuple[int, int]  # a buffer's number, and an offset
Layout: TypeAlias = tuple[np.dtype, tuple[ix.Extent, ...], tuple[ix.Extent, ...]]  # dtype, shape, strides in bytes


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
    """Return where a library step finds an operand or puts a result."""
    itemsize = node.dtype.itemsize
    if node.size == 0:
        return Window(Workspace(0), 0, (node.dtype, node.shape, (0,) * node.ndim))
    view = layouts.window(node)
    offset, strides = view or (0, layouts.strides[node])
    memory = layouts.memory[node.viewed if view else node]
    return Window(memory, offset * itemsize, (node.dtype, node.shape, tuple(step * itemsize for step in strides)))


def late_layouts(layouts: Sequence[Layout]) -> tuple[list[Layout], list[Window]]:
    """Return the layouts as the runtime takes them, with `(k,)` for a size that is in the k-th of the windows."""
    sizes: dict[ix.Index, int] = {}

    def late(extents: tuple[ix.Extent, ...]) -> tuple[ix.Extent, ...]:
        return tuple(n if isinstance(n, int) else (sizes.setdefault(n, len(sizes)),) for n in extents)

    forms = [(dtype, late(shape), late(strides)) for dtype, shape, strides in layouts]
    return forms, [Window(Size(size)) for size in sizes]


@dataclass
class Step:
    kind: str  # as `explain` shows it
    group: Group
    windows: Sequence[Window]
    # Adds the step to a runtime plan, given for each window its (buffer number, offset).
    emit: Callable[[_runtime.Plan, list[Place]], None] | None = None  # a region's is made by `ready_steps`
    work: float = 0  # about as many cycles as it takes
    details: dict[str, Any] = field(default_factory=dict)  # for `explain`
    native: range = range(0)  # the runtime's steps that `emit` added, for `profile`
    body: Body | None = None  # of a region
    sets: tuple[Size, ...] = ()  # the sizes that it works out

    def emit_at(self, plan: _runtime.Plan, places: Mapping[Memory, Place]) -> None:
        assert self.emit is not None
        first = plan.step_count()
        self.emit(plan, [(places[w.memory][0], places[w.memory][1] + w.offset) for w in self.windows])
        self.native = range(first, plan.step_count())


def lifetimes_in(steps: Sequence[Step]) -> dict[Memory, tuple[int, int, int]]:
    """Return the bytes, the first step and the last step of each memory."""
    found: dict[Memory, tuple[int, int, int]] = {}
    for number, step in enumerate(steps):
        for memory, _, _ in step.windows:
            found[memory] = nbytes_of(memory), found[memory][1] if memory in found else number, number
    return found


@dataclass
class Lowered:
    graph: Graph
    partition: Partition
    steps: list[Step]
    rule_outcomes: list[RuleOutcome]

    def with_bodies(self) -> Iterator[Lowered]:
        yield self
        for step in self.steps:
            yield from step.body.turn.with_bodies() if step.body else ()

    @property
    def all_steps(self) -> list[Step]:
        return [step for lowered in self.with_bodies() for step in lowered.steps]

    def lifetimes(self) -> dict[Memory, tuple[int, int, int]]:
        return lifetimes_in(self.steps)


@dataclass
class Body:
    """The lowered body of a region, and how its memory connects with that around the region."""

    region: Region
    turn: Lowered
    inputs: list[Node]  # what stands for each of the region's operands
    outside: dict[Memory, Memory]  # for each of those, and for some results, the memory around the region that it is
    cycles: list[list[Memory]]  # after a turn, each takes the place of the next, and the last that of the first
    is_light: bool = False  # whether it is generated code as a whole
    is_shared: bool = False  # whether threads share its turns
