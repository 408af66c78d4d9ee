"""Lowers a loop group to a kernel, through every stage in order."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.options import Options
from jitfuse.codegen import emit, hints, vectorise
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.instructions import instructions_in
from jitfuse.codegen.loops import Body, Buffer, If, Kernel, Load, Loop, Prefetch, Store, is_threaded, sizes_in, walk
from jitfuse.codegen.properties import cached_property
from jitfuse.ir.node import Node, Scan, Scatter, Write
from jitfuse.ir.strides import Layouts
from jitfuse.ir.symbols import is_concrete
from jitfuse.lower import scatters, threads
from jitfuse.lower import sinks as nests
from jitfuse.lower.expressions import Expressions
from jitfuse.lower.reductions import Reducer
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.tables import Tables
from jitfuse.lower.terms import Terms
from jitfuse.lower.tiling import jam_rows, tile
from jitfuse.partition.group import Group, Root
from jitfuse.plan.memory import Memory, Place, Size, Window, Workspace, nbytes_of
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs
from jitfuse.target.machine import Target

_FEWEST_PIECES, _MOST_PIECES = 16, 1 << 16
_BEYOND_OWN_CACHES = 2 << 20  # bytes


def _peel_scan(terms: Terms, sink: Sink) -> list[Sink]:
    """Split off the first turn of a scan along an outer axis, which has nothing to combine with."""
    if sink.previous is None:
        return [sink]
    (var,) = sink.ordered
    one = ix.minimum(1, var.extent)
    first, rest = (nests.piece_of(terms, [sink], var, *ends)[0] for ends in ((0, one), (one, var.extent)))
    return [replace(first, op="", previous=None), rest]


def _phases(group: Group, expressions: Expressions, reducer: Reducer) -> list[list[Sink]]:
    terms = expressions.terms
    sinks = [sink for root in reversed(group.roots) for sink in expressions.sinks(root)]
    reduced = {expressions.buffers[expressions.layouts.memory[root.node]] for root in group.roots if root.accumulates}
    tables = scatters.table_sizes(group, expressions.layouts, expressions.buffers)
    sinks = nests.merge_loops(terms, nests.divide_loops(terms, sinks))
    if all(not isinstance(root.node, Scatter | Scan) for root in group.roots):
        sinks = jam_rows(terms, sinks, threads.is_by_turns(group))
    sinks = nests.unroll_short_loops(terms, sinks)
    sinks = tile(terms, sinks)
    sinks = reducer.lower(sinks, lambda sink: sink.buffer in reduced, tables)
    sinks = [piece for sink in sinks for piece in _peel_scan(terms, sink)]
    sinks = nests.EdgeSplitter(terms, sinks).split(sinks)
    once = (ix.Var("once", 1),)  # a loop, so that one thread alone does it
    phases = [map(scatters.without_vectors_if_far, phase) for phase in (sinks, reducer.finish) if phase]
    return [[replace(sink, loops=sink.loops or once) for sink in phase] for phase in phases]


def _normalised(body: Body, starts: dict[Buffer, int], buffers: dict[Buffer, Buffer]) -> Body:
    def moved(statement: Any) -> Any:
        if isinstance(statement, Loop | If):
            return replace(statement, body=tuple(map(moved, statement.body)))
        if isinstance(statement, Load | Store | Prefetch) and statement.buffer.is_argument:
            return replace(
                statement, buffer=buffers[statement.buffer], address=statement.address - starts[statement.buffer]
            )
        return statement

    return tuple(map(moved, body))


def _starts(phases: list[Body]) -> dict[Buffer, int]:
    """Return each buffer's least offset, which goes into its argument so that other parts can share the kernel."""
    starts: dict[Buffer, int] = {}
    for statement in itertools.chain.from_iterable(map(walk, phases)):
        if isinstance(statement, Load | Store) and statement.buffer.is_argument:
            offset = ix.offset_of(statement.address)
            starts[statement.buffer] = min(offset, starts.get(statement.buffer, offset))
    return starts


def _hinted(body: Body, time_ns: float, group: Group, buffers: dict[Node, Buffer], target: Target) -> Body:
    nbytes = {node: nbytes_of(node) for node in buffers}
    fresh = [root.node for root in group.roots if not isinstance(root.node, Write | Scan) and not root.accumulates]
    written = sum(nbytes[node] for node in fresh)
    if written >= target.streaming_bytes and is_concrete(*fresh) and time_ns < costs.WRITTEN_BYTE_NS * written:
        least = max(written // 16, _runtime.SMALLEST_POOLED_BYTES)  # only the pool aligns a result
        body = hints.stream(body, {buffers[node].name for node in fresh if nbytes[node] >= least})
    return hints.prefetch(body, {buffers[node].name for node in buffers if nbytes[node] >= _BEYOND_OWN_CACHES})


def _bodies(
    group: Group, layouts: Layouts, loaded: Container[Node], target: Target
) -> tuple[list[Body], float, dict[Buffer, Memory]]:
    """Return the phases, their cost, and the memory behind each buffer."""
    terms, cpu = Terms(), target.cpu
    tables = Tables(group, layouts, loaded, terms, cpu)
    memories: dict[Buffer, Memory] = {}

    def temporary(dtype: np.dtype, items: int) -> Buffer:
        memories[buffer := Buffer(f"partial{len(memories)}", dtype)] = Workspace(items * dtype.itemsize)
        return buffer

    def finished(sinks: list[Sink]) -> list[tuple[Body, float]]:
        body, instructions = vectorise.vectorise(schedule(sinks), cpu)
        time_ns = instructions * costs.INSTRUCTION_NS
        bodies = [body] if time_ns < costs.THREADS_NS else threads.shared(body, group, sinks, terms, temporary, target)
        return [(_hinted(each, time_ns, group, tables.buffers, target), time_ns / len(bodies)) for each in bodies]

    if group.row:
        phases = [tables.by_rows()]
    else:
        parts = _phases(group, tables.expressions(group), Reducer(terms, temporary))
        phases = [phase for part in parts for phase in finished(part)]
    (prologue, prologue_ns), bodies = tables.prologue(), [body for body, _ in phases]
    memories |= {buffer: memory for memory, buffer in tables.buffers.items()}
    return [prologue + bodies[0], *bodies[1:]], prologue_ns + sum(time_ns for _, time_ns in phases), memories


def lower_loop(group: Group, layouts: Layouts, loaded: Container[Node], options: Options, target: Target) -> Step:
    bodies, time_ns, memories = _bodies(group, layouts, loaded, target)
    starts = _starts(bodies)
    buffers = {old: Buffer(f"a{number}", old.dtype, format=old.format) for number, old in enumerate(starts)}
    phases = tuple(_normalised(body, starts, buffers) for body in bodies)
    named = {getattr(statement, "name", "") for body in phases for statement in walk(body)}
    sizes = tuple(size for size in sizes_in(*phases) if size.text not in named)
    kernel = Kernel(tuple(buffers.values()), phases, sizes, options.fastmath)
    windows = [Window(memories[buffer], start * buffer.unit) for buffer, start in starts.items()]
    windows += [Window(Size(size.index)) for size in kernel.sizes]
    is_long = time_ns >= _FEWEST_PIECES * costs.KERNEL_PIECE_NS and all(_may_stop(r, phases[-1]) for r in group.roots)
    add_to = KernelCall(kernel, target.cpu, tuple(map(_pieces, phases)) if is_long else ())
    return Step("loop", group, windows, add_to, time_ns, {"kernel": kernel})


def _may_stop(root: Root, body: Body) -> bool:
    """Return whether stopping between two pieces of a kernel leaves no statement on the caller's memory half done."""
    node, site, _ = root
    if not (isinstance(node, Write) and node.visible):
        return True
    shared = [loop for loop in walk(body) if isinstance(loop, Loop) and loop.share]
    is_outermost = len(shared) == 1 and shared[0] in body and ix.variables(site.index[0]) == set(site.loops[:1])
    if not (node.by_turns and is_outermost):
        return False
    turns, extent = node.region[0], shared[0].extent  # that loop may take several turns at once, but no part of one
    return ix.same_form(turns, extent) or (isinstance(turns, int) and isinstance(extent, int) and turns % extent == 0)


def _pieces(body: Body) -> int:
    """Return into how many pieces a long phase is cut, or 0. Each piece repeats whatever threads do not share."""
    work, repeated = (ix.estimate(instructions_in(body, with_shared)) for with_shared in (True, False))
    piece = int(costs.as_instructions(costs.KERNEL_PIECE_NS))
    count = min(4 * work // piece, work // (32 * repeated + 1), _MOST_PIECES)
    return count if is_threaded(body) and count >= _FEWEST_PIECES else 0


def kernel_source(kernel: Kernel, cpu: Cpu) -> KernelSource:
    return KernelSource(str(kernel), len(kernel.phases), lambda: emit.to_llvm(kernel, cpu))


class KernelCall:
    """Adds the phases of a kernel to a plan. Its text waits until then, as a nest may take the kernel into its own."""

    def __init__(self, kernel: Kernel, cpu: Cpu, pieces: tuple[int, ...] = ()) -> None:
        self._kernel, self._cpu, self._pieces = kernel, cpu, pieces

    @cached_property
    def _phases(self) -> list[tuple[KernelSource, bool, int, int]]:
        source, sizes = kernel_source(self._kernel, self._cpu), self._kernel.sizes
        phases = itertools.zip_longest(self._kernel.phases, self._pieces)
        return [
            (source, is_threaded(body), count or 0, threads.worthwhile_tasks(body, sizes)) for body, count in phases
        ]

    def __call__(self, plan: PlanWriter, places: Sequence[Place]) -> None:
        for phase, (source, threaded, pieces, tasks) in enumerate(self._phases):
            plan.add_kernel(source, phase, places, threaded, pieces, tasks)
