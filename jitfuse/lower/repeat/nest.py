"""A repeat whose turns are light, with the repeats inside it, as one kernel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen import nest
from jitfuse.codegen.loops import is_threaded, walk
from jitfuse.codegen.nest import At, Check, Copy, Nest, Run, Statement, Turns
from jitfuse.ir import node as ir
from jitfuse.ir.node import Node
from jitfuse.ir.regions import Repeat
from jitfuse.lower.machine_code import machine_code
from jitfuse.lower.repeat.turns import WORK_A_LOOK, Counting
from jitfuse.lower.steps import Body, Fixed, Memory, Place, Size, Step, Window, Workspace, is_temporary, nbytes_of
from jitfuse.partition.group import Group
from jitfuse.target import machine

_SMALL_BYTES = 512  # may fit registers, and is quickly copied
_LIGHT_WORK = 400  # cycles a kernel, beside which the runtime's own time for a step counts
_MOST_WORK_A_TURN = 1 << 26  # Ctrl-C is seen only between the turns of the outermost loop
_MOST_STATEMENTS = 1_500
_I64 = np.dtype(np.int64)


def _is_small(memory: Memory) -> bool:
    return nbytes_of(memory) <= _SMALL_BYTES and (not isinstance(memory, Node) or isinstance(memory.size, int))


def is_light(body: Body) -> bool:
    steps = body.turn.all_steps
    loops = [step for step in steps if step.kind == "loop"]
    phases = [phase for step in loops for phase in step.details["kernel"].phases]
    return (
        all(step.kind in ("loop", "check") or (step.body and "kernel" in step.details) for step in steps)
        and all(_is_small(cycle[0]) for cycle in body.cycles)
        and not any(step.windows[0].layout[1] for step in steps if step.kind == "check")
        and not any(map(is_threaded, phases))
        and sum(step.work for step in loops) <= _LIGHT_WORK * len(loops)
        and sum(step.work for step in body.turn.steps) <= _MOST_WORK_A_TURN
        and sum(1 for phase in phases for _ in walk(phase)) <= _MOST_STATEMENTS
    )


class _Builder:
    def __init__(self) -> None:
        self.arguments: dict[Memory, At] = {}
        self.stack: list[int] = []
        self.sizes: dict[ix.Symbol, None] = {}
        self.checks: list[tuple[ir.Check, At]] = []  # each with the cells for its item and for the size in its message

    def argument(self, memory: Memory) -> At:
        return self.arguments.setdefault(memory, At(len(self.arguments)))

    def _on_stack(self, nbytes: int) -> At:
        self.stack.append(nbytes)
        return At(-len(self.stack))

    def _step(self, step: Step, places: dict[Memory, At]) -> Iterator[Statement]:
        def at(window: Window) -> At:
            if (memory := window.memory) not in places:
                is_own = is_temporary(memory) and _is_small(memory)
                places[memory] = self._on_stack(nbytes_of(memory)) if is_own else self.argument(memory)
            return At(places[memory].number, window.offset)

        if step.body:
            repeat = step.group.only(Repeat)
            outside = {inner: at(Window(outer)) for inner, outer in step.body.outside.items()}
            yield from self.repeat(repeat, step.body, outside, 0, repeat.count)
        elif step.kind == "check":
            node = step.group.only(ir.Check)
            self.checks.append((node, cell := self.argument(Workspace(16))))
            sizes = tuple(Copy(At(cell.number, 8), at(window), 8) for window in step.windows[1:])
            yield Check(at(step.windows[0]), node.operands[0].dtype, node.low, node.high, cell, sizes)
        else:
            kernel = step.details["kernel"]
            self.sizes |= dict.fromkeys(kernel.sizes)
            yield Run(kernel, tuple(map(at, step.windows[: len(kernel.buffers)])))

    def repeat(
        self, node: Repeat, body: Body, outside: dict[Memory, At], first: ix.Index, end: ix.Index
    ) -> list[Statement]:
        """What trades places lies on the stack, and is copied."""
        self.sizes |= dict.fromkeys(sorted(ix.symbols(first) | ix.symbols(end), key=str))
        places = outside | {memory: self._on_stack(nbytes_of(memory)) for cycle in body.cycles for memory in cycle}
        turn = [statement for step in body.turn.steps for statement in self._step(step, places)]
        loaded = []
        for cycle in body.cycles:
            nbytes, ring = nbytes_of(cycle[0]), [places[memory] for memory in cycle]
            loaded += [Copy(places[memory], outside[memory], nbytes) for memory in cycle if memory in outside]
            if cycle[0] in outside:
                ring = [spare := self._on_stack(nbytes), *ring, spare]
            turn += [Copy(ring[k], ring[k - 1], nbytes) for k in reversed(range(1, len(ring)))]
        self.sizes.pop(node.counter, None)
        stored = [Copy(source, destination, nbytes) for destination, source, nbytes in loaded]
        return [*loaded, Turns(node.counter, first, end, tuple(turn)), *stored]


def lower_nest(group: Group, body: Body, work: float, options: Options) -> Step:
    """The runtime has a long one do a stretch of its turns at a time."""
    node, builder = group.only(Repeat), _Builder()
    stretch, count = int(WORK_A_LOOK // work) or 1, node.count
    start, counting = ix.Symbol("start", node.counter.extent), Counting(count)
    is_long = start.extent > stretch
    first, end = (start.index, ix.minimum(start.index + stretch, count)) if is_long else (0, count)
    outside = {inner: builder.argument(outer) for inner, outer in body.outside.items()}
    # A check's cell holds a number that passes, until the kernel finds one that does not.
    statements = builder.repeat(node, body, outside, first, end)
    passing = [builder.argument(Fixed(np.array(check.low, _I64))) for check, _ in builder.checks]
    statements = [*(Copy(cell, low, 8) for (_, cell), low in zip(builder.checks, passing)), *statements]
    kernel = Nest(
        len(builder.arguments), tuple(builder.sizes), tuple(builder.stack), tuple(statements), options.fastmath
    )
    arguments = [*builder.arguments, *(Workspace(8) if size == start else Size(size.index) for size in kernel.sizes)]
    memories = list(dict.fromkeys(arguments + counting.memories * is_long))

    def add_to(plan: Any, given: list[Place]) -> None:
        library = machine_code(str(kernel), machine.cpu(), 1, lambda: nest.to_llvm(kernel, machine.cpu()))
        places = dict(zip(memories, given))
        if is_long:
            counter = places[arguments[kernel.buffers + kernel.sizes.index(start)]]
            repeat = plan.begin_repeat(counting.emit(plan, places), counter, stretch, 1)
        plan.add_kernel(library.addresses[0], [places[memory] for memory in arguments], False, library)
        for check, cell in builder.checks:
            buffer, offset = places[arguments[cell.number]]
            item, sizes = ((buffer, offset), (_I64, (), ())), [(buffer, offset + 8) for _ in check.operands[1:]]
            plan.add_check(item, check.low, check.high, check.error, check.message, sizes)
        if is_long:
            plan.end_repeat(repeat)

    return Step("repeat", group, [Window(memory) for memory in memories], add_to, details={"kernel": kernel})
