"""A plan that is ready to run."""

from dataclasses import dataclass
from typing import Any

from jitfuse import _runtime
from jitfuse.plan.steps import Lowered
from jitfuse.target.machine import Target


@dataclass
class Plan(Lowered):
    """The steps of a whole call, with the runtime's plan that runs them."""

    target: Target  # that its code was made for
    native: _runtime.Plan
    inputs: list[Any]  # the nodes and sizes, in the order in which it takes them
    arena_bytes: int
    constant_bytes: int

    def first_result(self, *arrays: Any) -> Any:
        """Run the plan with no guards. The arrays, given by slot, must be just as the graph's inputs describe them."""
        entry = _runtime.Entry(len(arrays), (), ())
        entry.set_plan(self.native, [1 + node.slot for node in self.inputs], (), 1 + len(arrays))
        return entry.call(None, arrays, ())
