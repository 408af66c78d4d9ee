"""The steps of a plan, before their memory has a place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitfuse.codegen.index import Symbol
from jitfuse.graph.node import Node
from jitfuse.partition.group import Group
from jitfuse.partition.layouts import Layouts


@dataclass(eq=False)
class Workspace:
    """Memory that one step alone needs."""

    nbytes: int


@dataclass(eq=False)
class Fixed:
    """Memory that is filled when the plan is built."""

    array: np.ndarray


# A node stands for its buffer, and is the first version of that. A symbol stands for an int64 that holds its value.
Memory: TypeAlias = Node | Workspace | Fixed | Symbol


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
    emit: Callable[[Any, list[tuple[int, int]]], None]
    work: float = 0  # about as many cycles as it takes
    details: dict[str, Any] = field(default_factory=dict)  # for `explain`
    native: range = range(0)  # the runtime's steps that `emit` added, for `profile`
