"""Decides which regions are light enough to be one kernel, and which of those are shared among threads."""

from __future__ import annotations

from collections.abc import Iterator

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import is_threaded, own_buffers, walk
from jitfuse.ir.node import Host, Node, SmallProduct
from jitfuse.ir.regions import Branch, Repeat
from jitfuse.plan.memory import Memory, is_temporary, nbytes_of
from jitfuse.plan.steps import RegionBody, Step
from jitfuse.target import costs

_SMALL_BYTES = 512  # may fit registers
_PRIVATE_BYTES = 16 << 10  # of an array that each of a loop's independent turns makes for itself
_COPIED_BYTES = 2048  # a nest copies such a buffer about as quickly as the runtime swaps it
_COPIED_BYTES_A_DRAW = 16 << 10  # and this much more in the time that it saves by drawing without Python
_FEW_STATEMENTS = 150  # so short a body is quick to optimise
_MOST_STATEMENTS = 6_000
_MOST_SCRATCH_BYTES = 256 << 10
_TYPICAL_TURNS = 16  # of a loop that ends on a test


def is_small(memory: Memory) -> bool:
    """Return whether a nest keeps this memory in registers or on its stack."""
    return nbytes_of(memory) <= _SMALL_BYTES and is_private(memory)


def is_private(memory: Memory) -> bool:
    """Return whether each thread of a nest can have this memory on its stack."""
    return 0 < nbytes_of(memory) <= _PRIVATE_BYTES and (not isinstance(memory, Node) or isinstance(memory.size, int))


def drawn_into(step: Step) -> Node | None:
    """Return the memory that a draw fills, or None if nothing uses the result."""
    results = (window.memory for window in step.windows[len(step.group.only(Host).operands) :])
    return next((memory for memory in results if isinstance(memory, Node)), None)


def native_items(step: Step) -> ix.Index | None:
    """Return how many items a draw has, if generated code can make it."""
    native, result = step.group.only(Host).native, drawn_into(step)
    return None if native is None else result.size if result else native.items


def _is_rare(body: RegionBody) -> bool:
    return isinstance(body.region, Branch) and body.region.is_rare


def is_kernel(step: Step) -> bool:
    """Return whether a step is loop IR over typed buffers, which a nest can take in."""
    return step.kind == "loop" or (step.kind == "routine" and isinstance(step.group.only(Node), SmallProduct))


def is_inlined(step: Step) -> bool:
    """Return whether a nest on one thread does this step itself. It has the runtime do any other."""
    if step.body:
        return _is_rare(step.body) or (step.body.is_light and not step.body.is_shared)
    if is_kernel(step):
        return not any(map(is_threaded, step.details["kernel"].phases))
    if step.kind == "draw":
        return native_items(step) is not None
    return step.kind in ("check", "exit", "size")


def _bodies(body: RegionBody) -> Iterator[RegionBody]:
    yield body
    for step in body.turn.steps:
        yield from _bodies(step.body) if step.body else ()


def _statements(step: Step) -> int:
    if step.body:
        return 4 + sum(_statements(inner) for inner in step.body.turn.steps if is_inlined(inner))
    if is_kernel(step):
        return sum(1 for phase in step.details["kernel"].phases for _ in walk(phase))
    return 4 + len(step.windows)


def _scratch_bytes(body: RegionBody) -> int:
    """Return the stack that the kernels' rows and tables take, which in a nest they all have at once."""
    kernels = (step.details["kernel"] for inner in _bodies(body) for step in inner.turn.steps if is_kernel(step))
    buffers = (buffer for kernel in kernels for phase in kernel.phases for buffer in own_buffers(phase))
    return sum((buffer.scratch or buffer.private) * buffer.dtype.itemsize for buffer in buffers)


def _time_between_steps(step: Step) -> float:
    """Return the time that hides the runtime's time for a step. A branch may not be taken, so it hides nothing."""
    if step.kind == "draw" and (items := native_items(step)) is not None:
        return ix.estimate(items) * costs.NATIVE_DRAW_NS
    if step.body is None:
        return step.time_ns
    if is_inlined(step) or not isinstance(step.body.region, Repeat):
        return 0
    return typical_ns(step.body)


def typical_ns(body: RegionBody) -> float:
    """Return about how long all turns of a region take."""
    if _is_rare(body):
        return costs.INSTRUCTION_NS
    region = body.region
    turn_ns = sum(typical_ns(s.body) if s.body else s.time_ns for s in body.turn.steps) + costs.INSTRUCTION_NS
    if not isinstance(region, Repeat):
        return turn_ns
    turns = min(ix.estimate(region.count), region.counter.extent)
    return turn_ns * (turns if region.test is None else min(turns, _TYPICAL_TURNS))


def _usual_bytes(memory: Memory) -> int:
    return ix.estimate(memory.size) * memory.dtype.itemsize if isinstance(memory, Node) else nbytes_of(memory)


def _is_light(body: RegionBody) -> bool:
    steps = body.turn.steps
    statements = sum(_statements(step) for step in steps if is_inlined(step))
    most_ns = costs.MIDDLING_STEP_NS if statements <= _FEW_STATEMENTS else costs.LIGHT_STEP_NS
    copied = _COPIED_BYTES + _COPIED_BYTES_A_DRAW * sum(step.kind == "draw" and is_inlined(step) for step in steps)
    return (
        all(_usual_bytes(cycle[0]) <= copied for inner in _bodies(body) for cycle in inner.cycles)
        and sum(map(_time_between_steps, steps)) <= most_ns * sum(map(is_inlined, steps))
        and statements <= _MOST_STATEMENTS
        and _scratch_bytes(body) <= _MOST_SCRATCH_BYTES
    )


def _is_self_contained(body: RegionBody) -> bool:
    """Return whether a turn needs nothing of the runtime but polls, and no memory of its own but the stack."""
    stack = _scratch_bytes(body)
    for inner in _bodies(body):
        own = [memory for memory in inner.turn.lifetimes() if is_temporary(memory) and memory not in inner.outside]
        stack += sum(map(nbytes_of, own)) + sum(nbytes_of(cycle[0]) for cycle in inner.cycles)
        if not all(map(is_private, own)) or stack > _MOST_SCRATCH_BYTES:
            return False
        if not all(is_private(cycle[0]) and nbytes_of(cycle[0]) <= _COPIED_BYTES for cycle in inner.cycles):
            return False
        for step in inner.turn.steps:
            if not (step.body or step.is_poll or step.kind == "size" or (is_kernel(step) and is_inlined(step))):
                return False
    return True


def has_independent_turns(body: RegionBody) -> bool:
    """Return whether a nest may run the turns of this region in lanes or on threads."""
    region = body.region
    is_independent = isinstance(region, Repeat) and region.independent and region.test is None
    return is_independent and not body.cycles and _is_self_contained(body)


def weigh(body: RegionBody) -> None:
    """Set how a body runs. The regions inside it have been weighed."""
    if has_independent_turns(body) and typical_ns(body) >= costs.THREADS_NS:
        for inner in _bodies(body):
            inner.is_light, inner.is_shared = True, inner is body
    else:
        body.is_light = _is_light(body)
