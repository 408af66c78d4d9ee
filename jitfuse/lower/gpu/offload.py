"""Decides which of a plan's steps run on the GPU, and notes for each step what it does with its memory.

The steps have been lowered for the CPU, which keeps those that the GPU cannot do. No choice here can be wrong but for
speed, since the runtime copies whatever a step finds out of date.
"""

from __future__ import annotations

import math
from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.node import Constant, Empty, Node, Update
from jitfuse.ir.regions import Region, Repeat
from jitfuse.ir.strides import Layouts
from jitfuse.lower.gpu import routines
from jitfuse.lower.gpu.draws import lower_draw
from jitfuse.lower.gpu.kernel_step import lower_group
from jitfuse.lower.gpu.launches import NotForGpu, Operands
from jitfuse.lower.gpu.turns import lower_turns
from jitfuse.lower.regions import weight
from jitfuse.lower.regions.walked import standing_alone
from jitfuse.plan.memory import Memory, Use, Window, late_bytes
from jitfuse.plan.steps import Lowered, RegionBody, Step
from jitfuse.target import costs

_MANY_TURNS = 4096  # that a light loop is taken to have, if only a test ends it


def _nodes(step: Step) -> list[Node]:
    return [memory for memory, _, _ in step.windows if isinstance(memory, Node)]


def _use_of(made: Node, so_far: Use | None) -> Use:
    if not made.replaced:
        return Use.OVERWRITE
    is_whole = isinstance(made, Update) and not made.masked and ix.same_form(math.prod(made.region), made.size)
    return Use.REWRITE if is_whole or so_far == Use.REWRITE else Use.UPDATE


def _uses(step: Step, lowered: Lowered) -> dict[Memory, Use]:
    memory = lowered.partition.layouts.memory
    uses: dict[Memory, Use] = {node: Use.READ for node in _nodes(step) if node not in step.by_value}
    made = [root.node for root in step.group.roots] if step.group.is_loop else list(step.group.nodes)
    for node in made if step.kind != "size" else ():
        uses |= {memory[each]: Use.UPDATE for each in node.carried}
        for each in (node, *lowered.graph.items(node)):
            uses[memory[each]] = _use_of(each, uses.get(memory[each]))
    return uses


def _launches(body: RegionBody) -> int:
    """Return about how many kernels all turns of a region would launch."""
    steps, region = body.turn.steps, body.region
    each = sum(_launches(step.body) if step.body else step.kind in ("loop", "check", "exit") for step in steps)
    if not isinstance(region, Repeat):
        return each
    turns = min(ix.estimate(region.count), region.counter.extent)
    return each * (turns if region.test is None else min(turns, _MANY_TURNS))


def _is_better_on_the_cpu(step: Step, body: RegionBody) -> bool:
    """Return whether a region's turns are so light that a nest beats their launches, with all its copying."""
    if not body.is_light or any(inner.on_gpu for inner in body.turn.all_steps):
        return False
    nbytes = sum(ix.estimate(node.size) * node.dtype.itemsize for node in _nodes(step) if not node.stays_on_host)
    return weight.typical_ns(body) + 2 * nbytes * costs.TRANSFERRED_BYTE_NS < _launches(body) * costs.LAUNCH_NS


def _noted(step: Step, note: str) -> Step:
    return replace(step, details=step.details | {"notes": [*step.details.get("notes", ()), note]})


class _Offloader:
    def __init__(self, options: Options, cpu: Cpu, inputs_overlap: bool) -> None:
        self._options, self._cpu, self._inputs_overlap = options, cpu, inputs_overlap

    def _step(self, step: Step, layouts: Layouts, on_gpu: set[Memory]) -> Step:
        """Return the step as it is to run. `on_gpu` has the memory that earlier steps have written there."""
        operands = Operands(self._options.fastmath, self._inputs_overlap)
        arrays = (node for node in _nodes(step) if not isinstance(node, Constant))
        if any(node.stays_on_host for node in _nodes(step)):
            return step
        try:
            if step.kind == "loop" and any(node.most_items > 1 or node in on_gpu for node in arrays):
                return lower_group(step.group, layouts, operands)
            if step.kind == "draw" and any(node.most_items > 1 for node in arrays):
                return lower_draw(step)
            if step.kind == "routine" and routines.has_kernels(step.group.only(Node)):
                return routines.lower_routine(step.group, layouts, operands)
            if step.body and step.body.is_shared:
                return lower_turns(standing_alone(step, self._options, self._cpu), operands)
        except NotForGpu as reason:
            return _noted(step, f"on the CPU, as {reason}")
        return step

    def offload(self, lowered: Lowered, on_gpu: set[Memory]) -> None:
        layouts, unused = lowered.partition.layouts, {node for node in lowered.graph if isinstance(node, Empty)}
        for number, step in enumerate(lowered.steps):
            step = self._step(step, layouts, on_gpu)
            unused -= (blank := unused.intersection(_nodes(step)))
            if (body := step.body) and not _is_better_on_the_cpu(step, body):
                body.is_light = body.is_shared = False
                self.offload(body.turn, {inner for inner, outer in body.outside.items() if outer in on_gpu})
                if any(inner.on_gpu for inner in body.turn.all_steps):
                    on_gpu.update(layouts.memory[node] for node in step.group.only(Region).carried)
                lowered.steps[number] = replace(step, uses=dict.fromkeys(blank, Use.DISCARD))
                continue
            late = () if step.body else tuple(dict.fromkeys(filter(None, map(late_bytes, _nodes(step)))))
            uses = _uses(step, lowered)
            uses |= {node: Use.DISCARD if uses.get(node, Use.READ) == Use.READ else Use.OVERWRITE for node in blank}
            windows = [*step.windows, *map(Window, late)]
            lowered.steps[number] = replace(step, uses=uses, windows=windows, late=late)
            written = {memory for memory, use in uses.items() if use != Use.READ}
            on_gpu.update(written) if step.on_gpu else on_gpu.difference_update(written)


def offload(lowered: Lowered, options: Options, cpu: Cpu) -> None:
    """Change the steps of a plan, and those of its regions, in place."""
    _Offloader(options, cpu, lowered.inputs_overlap).offload(lowered, set())
