"""The steps of a plan, and of the bodies of its regions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any

from jitfuse.base.rules import RuleOutcome
from jitfuse.codegen.records import structure
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After, Callback, Exit, Node
from jitfuse.ir.regions import Region
from jitfuse.partition.group import Group, Partition
from jitfuse.plan.memory import Memory, Place, Size, Use, Window, late_bytes, nbytes_of
from jitfuse.plan.writer import PlanWriter

PYTHON_STEPS = ("numpy", "draw", "callback")  # the kinds that always call into Python


@structure
class Step:
    kind: str  # as `explain` shows it
    group: Group
    windows: Sequence[Window]
    # Adds the step to a runtime plan, given for each window its (buffer number, offset).
    emit: Callable[[PlanWriter, list[Place]], None] | None = None  # a region's is made by `ready_steps`
    time_ns: float = 0  # an estimate
    details: dict[str, Any] = field(default_factory=dict)  # for `explain`
    native: range = range(0)  # the runtime's steps that `emit` added, for `profile`
    body: RegionBody | None = None  # of a region
    block: Lowered | None = None  # the steps that a chain runs for each of its blocks
    sets: tuple[Size, ...] = ()  # the sizes that it works out
    on_gpu: bool = False
    by_value: Collection[Memory] = ()  # the scalars that a kernel takes from whichever side has them
    # In a plan for a GPU, the runtime brings these to the step's side. A heavy region's own steps do that.
    uses: Mapping[Memory, Use] | None = None
    late: Collection[Size] = ()  # its last windows, which are only for those uses; see `late_bytes`

    @property
    def is_poll(self) -> bool:
        return self.kind == "exit" and self.group.only(Exit).is_poll

    @property
    def shows_arrays(self) -> bool:
        """True if it runs Python that may look at the caller's arrays."""
        return self.kind == "callback" and not self.group.only(Callback).only_reports

    def emit_at(self, plan: PlanWriter, places: Mapping[Memory, Place]) -> None:
        assert self.emit is not None
        first = plan.step_count()
        memories = dict.fromkeys(window.memory for window in self.windows)
        late: dict[Size | None, Place] = {size: places[size] for size in self.late}
        uses = [
            (places[m], nbytes_of(m), int(self.uses[m]), late.get(late_bytes(m)))
            for m in memories
            if self.uses and m in self.uses
        ]
        at_once = uses[:1] if self.kind == "exit" else uses  # an exit needs its values only if it is taken
        inner = self.body.turn.all_steps if self.body and self.body.is_light else ()
        if self.uses is not None and any(step.shows_arrays for step in (self, *inner)):
            plan.add_hand_over()
        own = self.windows[: len(self.windows) - len(self.late)]
        if at_once:
            plan.add_uses(at_once, self.on_gpu)
        self.emit(plan, [(places[w.memory][0], places[w.memory][1] + w.offset) for w in own])
        if uses != at_once:
            plan.set_exit_uses(uses)
        self.native = range(first, plan.step_count())


def lifetimes_in(steps: Sequence[Step]) -> dict[Memory, tuple[int, int, int]]:
    """Return the bytes, the first step and the last step of each memory."""
    found: dict[Memory, tuple[int, int, int]] = {}
    for number, step in enumerate(steps):
        for memory, _, _ in step.windows:
            found[memory] = nbytes_of(memory), found[memory][1] if memory in found else number, number
    return found


@structure
class Lowered:
    graph: Graph
    partition: Partition
    steps: list[Step]
    rule_outcomes: list[RuleOutcome]

    def with_bodies(self) -> Iterator[Lowered]:
        yield self
        for step in self.steps:
            yield from step.body.turn.with_bodies() if step.body else ()
            yield from [step.block] if step.block else ()

    @property
    def all_steps(self) -> list[Step]:
        return [step for lowered in self.with_bodies() for step in lowered.steps]

    @property
    def inputs_overlap(self) -> bool:
        return any(lowered.graph.has(After) for lowered in self.with_bodies())

    def lifetimes(self) -> dict[Memory, tuple[int, int, int]]:
        return lifetimes_in(self.steps)


@structure
class RegionBody:
    """The lowered body of a region, and how its memory connects with that around the region."""

    region: Region
    turn: Lowered
    inputs: list[Node]  # what stands for each of the region's operands
    outside: dict[Memory, Memory]  # for each of those, and for some results, the memory around the region that it is
    cycles: list[list[Memory]]  # after a turn, each takes the place of the next, and the last that of the first
    is_light: bool = False  # whether it is generated code as a whole
    is_shared: bool = False  # whether threads share its turns
    in_blocks: RegionBody | None = None  # the same loop with several turns to each of its own, which runs in its place
