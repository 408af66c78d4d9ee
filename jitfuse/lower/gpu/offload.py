"""Decides which of a plan's steps run on the GPU, and notes for each step what it does with its memory.

The steps have been lowered for the CPU, which keeps those that the GPU cannot do. No choice here can be wrong but for
speed, since the runtime copies whatever a step finds out of date.
"""

from __future__ import annotations

from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Constant, Node
from jitfuse.ir.regions import Region, Repeat
from jitfuse.lower.gpu.draws import lower_draw
from jitfuse.lower.gpu.kernel_step import KernelLowering
from jitfuse.lower.gpu.phases import NotForGpu
from jitfuse.lower.regions import weight
from jitfuse.plan.memory import Memory, Use
from jitfuse.plan.steps import Lowered, RegionBody, Step
from jitfuse.target import costs

_TYPICAL_TURNS = 16  # of a loop that ends on a test


def _nodes(step: Step) -> list[Node]:
    return [memory for memory, _, _ in step.windows if isinstance(memory, Node)]


def _uses(step: Step, lowered: Lowered) -> dict[Memory, Use]:
    memory = lowered.partition.layouts.memory
    uses: dict[Memory, Use] = {node: Use.READ for node in _nodes(step) if node not in step.by_value}
    made = [root.node for root in step.group.roots] if step.group.is_loop else list(step.group.nodes)
    for node in made if step.kind != "size" else ():
        uses |= {memory[each]: Use.UPDATE for each in node.carried}
        for each in (node, *lowered.graph.items(node)):
            uses[memory[each]] = Use.UPDATE if each.replaced else Use.OVERWRITE
    return uses


def _launches(body: RegionBody) -> int:
    """Return about how many kernels all turns of a region would launch."""
    steps, region = body.turn.steps, body.region
    each = sum(_launches(step.body) if step.body else step.kind in ("loop", "check", "exit") for step in steps)
    if not isinstance(region, Repeat):
        return each
    turns = min(ix.estimate(region.count), region.counter.extent)
    return each * (turns if region.test is None else min(turns, _TYPICAL_TURNS))


def _is_better_on_the_cpu(step: Step, body: RegionBody) -> bool:
    """Return whether a region's turns are so light that a nest beats their launches, with all its copying."""
    if not body.is_light or any(inner.on_gpu for inner in body.turn.all_steps):
        return False
    nbytes = sum(ix.estimate(node.size) * node.dtype.itemsize for node in _nodes(step))
    return weight.typical_ns(body) + 2 * nbytes * costs.TRANSFERRED_BYTE_NS < _launches(body) * costs.LAUNCH_NS


def _noted(step: Step, note: str) -> Step:
    return replace(step, details=step.details | {"notes": [*step.details.get("notes", ()), note]})


class _Offloader:
    def __init__(self, kernels: KernelLowering) -> None:
        self._kernels = kernels

    def _step(self, step: Step, lowered: Lowered, on_gpu: set[Memory]) -> Step:
        """Return the step as it is to run. `on_gpu` has the memory that earlier steps have written there."""
        if step.kind not in ("loop", "draw"):
            return step
        if all(isinstance(node, Constant) or (node.most_items <= 1 and node not in on_gpu) for node in _nodes(step)):
            return step
        try:
            if step.kind == "draw":
                return lower_draw(step)
            return self._kernels.lower(step.group, lowered.partition.layouts)
        except NotForGpu as reason:
            return _noted(step, f"on the CPU, as {reason}")

    def offload(self, lowered: Lowered, on_gpu: set[Memory]) -> None:
        for number, step in enumerate(lowered.steps):
            if (body := step.body) and not _is_better_on_the_cpu(step, body):
                body.is_light = body.is_shared = False
                inside = {inner for inner, outer in body.outside.items() if outer in on_gpu}
                self.offload(body.turn, inside)
                if any(inner.on_gpu for inner in body.turn.all_steps):
                    on_gpu.update(lowered.partition.layouts.memory[n] for n in step.group.only(Region).carried)
                continue
            step = self._step(step, lowered, on_gpu)
            lowered.steps[number] = replace(step, uses=(uses := _uses(step, lowered)))
            written = {memory for memory, use in uses.items() if use != Use.READ}
            on_gpu.update(written) if step.on_gpu else on_gpu.difference_update(written)


def offload(lowered: Lowered, options: Options) -> None:
    """Change the steps of a plan, and those of its regions, in place."""
    _Offloader(KernelLowering(options, lowered.inputs_overlap)).offload(lowered, set())
