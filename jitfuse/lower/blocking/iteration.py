"""One iteration of a loop as a list of stages, which are the outermost loops and stores of its kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import (
    Body,
    Buffer,
    Compute,
    Fold,
    Immediate,
    Kernel,
    Load,
    Loop,
    Position,
    Prefetch,
    Statement,
    Store,
    walk,
)
from jitfuse.codegen.records import structure
from jitfuse.ir.node import Node
from jitfuse.ir.regions import Repeat
from jitfuse.lower.expressions import part_dtype
from jitfuse.plan.memory import Memory
from jitfuse.plan.steps import RegionBody, Step

_UNDERSTOOD = Immediate | Position | Load | Compute | Fold | Store | Prefetch | Loop
_MOST_STAGES = 48


@structure
class Iteration:
    repeat: Repeat
    stages: list[Body]  # each ends in its loop or store, after the single values that it needs
    memories: dict[Buffer, Memory]
    cycles: tuple[tuple[Buffer, ...], ...]
    lasting: set[Buffer]  # whose items are needed after the iteration, be it only by its poll
    carried: set[Buffer]  # whose items may come from before the iteration

    @property
    def written(self) -> set[Buffer]:
        """The buffers whose items change from one iteration to the next."""
        stored = {each.buffer for stage in self.stages for each in accesses(stage) if isinstance(each, Store)}
        return stored.union(*self.cycles)


def accesses(body: Body) -> Iterator[Load | Store]:
    return (each for each in walk(body) if isinstance(each, Load | Store) and each.buffer.is_argument)


def with_accesses(body: Body, change: Callable[[Load | Store], Iterable[Statement]]) -> Body:
    """Return the body with other statements in the place of each access to an argument."""
    statements: list[Statement] = []
    for each in body:
        if isinstance(each, Loop):
            statements.append(replace(each, body=with_accesses(each.body, change)))
        else:
            statements += change(each) if isinstance(each, Load | Store) and each.buffer.is_argument else [each]
    return tuple(statements)


def _for_one_thread(body: Body, around: frozenset[str] = frozenset()) -> Body:
    """Return the body without what suits a pass of all threads over memory. `around` names the loops around it."""
    statements: list[Statement] = []
    for each in body:
        if isinstance(each, Loop):
            is_chunk = each.share and any(var.text in around for var in ix.variables(each.share[0]))
            inner = _for_one_thread(each.body, around | {each.var.text})
            each = replace(each, body=inner, share=each.share if is_chunk else None)
        if not isinstance(each, Prefetch):
            statements.append(replace(each, streaming=False) if isinstance(each, Store) else each)
    return tuple(statements)


def _names_used(statement: Statement) -> set[str]:
    names: set[str] = set()
    for each in walk((statement,)):
        match each:
            case Position(_, index) | Load(_, _, index):
                names.update(var.text for var in ix.variables(index))
            case Store(_, address, value):
                names.update([value, each.mask], (var.text for var in ix.variables(address)))
            case Compute():
                names.update(each.args)
            case Fold():
                names.add(each.value)
    return names


def _may_overwrite(stage: Statement, load: Load) -> bool:
    low, high = ix.bounds(load.address)
    stores = (each for each in accesses((stage,)) if isinstance(each, Store) and each.buffer == load.buffer)
    return any(low <= last and first <= high for first, last in (ix.bounds(store.address) for store in stores))


def _stages(phase: Body) -> list[Body] | None:
    """Split a kernel, or return None if a stage would need a total, or an item that has been overwritten."""
    stages = []
    for at, last in enumerate(phase):
        if isinstance(last, Loop) and (last.folds or not isinstance(last.extent, int) or last.share):
            return None
        if not isinstance(last, Loop | Store):
            continue
        if any(isinstance(each, Store) and each.buffer.scratch for each in getattr(last, "body", ())):
            return None
        stage, needed = list[Statement]([last]), _names_used(last)
        writers: list[Statement] = [last] if isinstance(last, Loop) and last.extent > 1 else []  # it runs in pieces
        for each in reversed(phase[:at]):
            if isinstance(each, Loop | Store):
                writers.append(each)
            elif getattr(each, "name", None) in needed:
                if isinstance(each, Load) and any(_may_overwrite(writer, each) for writer in writers):
                    return None
                stage.insert(0, each)
                needed |= _names_used(each)
        stages += [tuple(stage)] if getattr(last, "extent", 1) else []
    return stages


def _is_plain(step: Step) -> bool:
    kernel = step.details.get("kernel")
    if step.kind != "loop" or not isinstance(kernel, Kernel) or len(kernel.phases) > 1:
        return False
    statements = list(walk(kernel.phases[0]))
    return (
        all(isinstance(each, _UNDERSTOOD) for each in statements)
        and not any(each.buffer.private for each in statements if isinstance(each, Load | Store))
        and all(isinstance(w.memory, Node) and not w.memory.is_irregular for w in step.windows[: len(kernel.buffers)])
    )


def iteration_of(body: RegionBody, repeat: Repeat) -> Iteration | None:
    """Return the stages of a loop's body, or None unless it is nothing but simple kernels and then a poll."""
    steps = list(body.turn.steps)
    polled = [window.memory for window in steps.pop().windows] if steps and steps[-1].is_poll else []
    if not steps or body.turn.inputs_overlap or not all(map(_is_plain, steps)):
        return None
    buffers: dict[Memory, Buffer] = {}  # by the memory around the loop, for which the body may have two names
    memories: dict[Buffer, Memory] = {}

    def buffer_of(memory: Memory) -> Buffer:
        assert isinstance(memory, Node)
        buffer = buffers.setdefault(
            body.outside.get(memory, memory), Buffer(f"a{len(buffers)}", part_dtype(memory.dtype))
        )
        memories.setdefault(buffer, memory)
        return buffer

    stages: list[Body] = []
    for step in steps:
        kernel: Kernel = step.details["kernel"]
        places = {old: (buffer_of(w.memory), w.offset // old.unit) for old, w in zip(kernel.buffers, step.windows)}
        if any(old.dtype != new.dtype for old, (new, _) in places.items()):
            return None

        def placed(access: Load | Store, places: dict[Buffer, tuple[Buffer, int]] = places) -> list[Statement]:
            buffer, offset = places[access.buffer]
            return [replace(access, buffer=buffer, address=access.address + offset)]

        if (own := _stages(with_accesses(_for_one_thread(kernel.phases[0]), placed))) is None:
            return None
        stages += own
    if not 0 < len(stages) <= _MOST_STAGES:
        return None
    cycles = tuple(tuple(map(buffer_of, cycle)) for cycle in body.cycles)
    carried = {buffers[memory] for memory in body.outside.values() if memory in buffers}.union(*cycles)
    lasting = carried | {buffers[memory] for memory in polled if memory in buffers}
    return Iteration(repeat, stages, memories, cycles, lasting, carried)
