"""A plan that is ready to run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from jitfuse import _runtime
from jitfuse.codegen.linker import Library
from jitfuse.codegen.properties import cached_property
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Input
from jitfuse.plan.data import PlanData
from jitfuse.plan.link import link
from jitfuse.target import gpu
from jitfuse.target.machine import Target

if TYPE_CHECKING:
    from jitfuse.plan.steps import Lowered, Step


class Plan:
    """The data of a whole call's steps, with the runtime's plan that runs them."""

    def __init__(self, data: PlanData, code: Sequence[Library], target: Target, lower: Callable[[], Lowered]) -> None:
        self.on_gpu = gpu.runtime().Plan(data.inputs_overlap) if data.is_for_gpu else None
        self.data, self.native, self._lower = data, link(data, code, self.on_gpu), lower
        self.target = target  # that its code was made for

    @cached_property
    def lowered(self) -> Lowered:
        """The optimised graph, its groups and their steps. For a plan from the disk, they are made when asked for."""
        return self._lower()

    @property
    def graph(self) -> Graph:
        return self.lowered.graph

    @property
    def steps(self) -> list[Step]:
        return self.lowered.steps

    @property
    def all_steps(self) -> list[Step]:
        return self.lowered.all_steps

    def with_bodies(self) -> Iterator[Lowered]:
        return self.lowered.with_bodies()

    def first_result(self, *arrays: Any) -> Any:
        """Run the plan with no guards. The arrays, given by slot, must be just as the graph's inputs describe them."""
        entry = _runtime.Entry(len(arrays), (), ())
        slots = [1 + node.slot for node in self.data.inputs if isinstance(node, Input)]
        entry.set_plan(self.native, slots, (), 1 + len(arrays))
        return entry.call(None, arrays, ())
