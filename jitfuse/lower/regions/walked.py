"""Makes steps ready for the runtime, from the outside in: light regions as nests, and heavy ones as runs of steps.

The buffers that a heavy region carries trade places, and are never copied while any region around them still runs.
"""

from __future__ import annotations

from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.node import Node
from jitfuse.ir.regions import Repeat
from jitfuse.lower.arena import lay_out
from jitfuse.lower.regions.nest import lower_nest
from jitfuse.lower.sizes import with_sizes
from jitfuse.plan.memory import Memory, Place, Size, Window, Workspace, is_temporary, nbytes_of
from jitfuse.plan.steps import RegionBody, Step, lifetimes_in
from jitfuse.plan.writer import PlanWriter

Cycles = list[list[Memory]]


def _walked(step: Step, body: RegionBody, options: Options, cpu: Cpu) -> tuple[Step, Cycles]:
    """Return the step of a heavy region, and the cycles in which it and those inside it swap its windows' memories."""
    region, parts = body.region, [_ready(inner, options, cpu) for inner in body.turn.steps]
    swapped = [*body.cycles, *(cycle for _, cycles in parts for cycle in cycles)]
    names = {memory: Workspace(nbytes_of(memory)) for cycle in swapped for memory in cycle} | body.outside
    swapped = [[names[memory] for memory in cycle] for cycle in swapped]
    own_cycles, floating = swapped[: len(body.cycles)], [memory for cycle in swapped for memory in cycle]
    steps = with_sizes([inner for inner, _ in parts], cpu)
    lifetimes = lifetimes_in(steps)
    written = {size for inner in steps for size in inner.sets}
    local = {m: life for m, life in lifetimes.items() if m not in names and (is_temporary(m) or m in written)}
    if isinstance(region, Repeat):
        counter = Size(region.counter.index) if region.counter.high else Workspace(8)
        local[counter] = 8, 0, len(steps)
        controls = [Size(region.count), *([] if region.test is None else [names[body.inputs[region.test]]])]
    else:
        controls = [names[body.inputs[-1]]]
    offsets, nbytes = lay_out(local)
    shared = list(dict.fromkeys([*(names.get(m, m) for m in lifetimes if m not in local), *floating, *controls]))

    def emit(plan: PlanWriter, given: list[Place]) -> None:
        (buffer, start), outer = given[0], dict(zip(shared, given[1:]))
        places = {memory: (buffer, start + offset) for memory, offset in offsets.items()}
        places |= {memory: outer[names.get(memory, memory)] for memory in lifetimes if memory not in local}
        if isinstance(region, Repeat):
            test = None if region.test is None else outer[controls[1]]
            number = plan.begin_repeat(outer[controls[0]], places[counter], test)
        else:
            number = plan.begin_branch(outer[controls[0]])
        for inner in steps:
            inner.emit_at(plan, places)
        plan.end_region(number, [[outer[memory][0] for memory in cycle] for cycle in own_cycles])

    return replace(step, windows=[Window(Workspace(nbytes)), *map(Window, shared)], emit=emit), swapped


def _bytes_of(node: Node) -> Size:
    """Return the bytes of a buffer. Unless the call's sizes decide them, it has room for the most that it can hold."""
    exact = Size(node.size * node.dtype.itemsize)
    return exact if exact.is_given else Size(nbytes_of(node))


def _going_home(step: Step, cycles: Cycles) -> Step:
    """Return an outermost heavy region, which makes its buffers swappable and leaves each value where it belongs."""
    meetings: list[set[Memory]] = []  # the memories that cycles connect
    for cycle in cycles:
        met = [pool for pool in meetings if not pool.isdisjoint(cycle)]
        meetings = [*(pool for pool in meetings if pool not in met), set(cycle).union(*met)]
    memories = list(dict.fromkeys(window.memory for window in step.windows))
    pools = [[memory for memory in memories if memory in pool] for pool in meetings]
    live = [[memory for memory in pool if isinstance(memory, Node)] for pool in pools]
    pools = [[*nodes, *(memory for memory in pool if memory not in nodes)] for nodes, pool in zip(live, pools)]
    sizes = [_bytes_of(nodes[0]) if nodes else Size(0) for nodes in live]
    memories = list(dict.fromkeys([*memories, *sizes]))

    def emit(plan: PlanWriter, given: list[Place]) -> None:
        homes = dict(zip(memories, given))
        numbers = [plan.add_swappable([homes[memory] for memory in pool]) for pool in pools]
        step.emit_at(plan, homes | {m: (n, 0) for pool, own in zip(pools, numbers) for m, n in zip(pool, own)})
        for pool, own, nodes, size in zip(pools, numbers, live, sizes):
            plan.add_homecoming(own[0], [homes[memory] for memory in pool], len(nodes), homes[size])

    return replace(step, windows=list(map(Window, memories)), emit=emit)


def _ready(step: Step, options: Options, cpu: Cpu) -> tuple[Step, Cycles]:
    if step.body is None:
        return step, []
    if step.body.is_light:
        return lower_nest(step, step.body, options, cpu, lambda inner: standing_alone(inner, options, cpu)), []
    return _walked(step, step.body.in_blocks or step.body, options, cpu)


def standing_alone(step: Step, options: Options, cpu: Cpu) -> Step:
    """Return a step that no heavy region surrounds as the runtime takes it."""
    step, cycles = _ready(step, options, cpu)
    return _going_home(step, cycles) if cycles else step
