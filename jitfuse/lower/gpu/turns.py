"""Gives each independent turn of a loop a thread, which takes its own way through the branches and loops inside it.

The statements are those of the CPU's nest, without its vectors, hints and polls.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL
from jitfuse.codegen.gpu.kernel import BLOCK, THREAD
from jitfuse.codegen.loops import (
    Block,
    Body,
    Buffer,
    Callback,
    Compute,
    Copy,
    If,
    Kernel,
    Load,
    Loop,
    Position,
    Prefetch,
    Statement,
    Store,
    walk,
)
from jitfuse.ir.node import Node
from jitfuse.lower.gpu.grids import Grid
from jitfuse.lower.gpu.launches import NotForGpu, Operands
from jitfuse.lower.gpu.spaces import ceiling
from jitfuse.plan.steps import Step

_THREADS = 128
_LEAST_TURNS = 1024  # fewer leave the GPU so idle that a processor is quicker


def _for_one_lane(body: Body) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, Loop):
            yield replace(statement, body=tuple(_for_one_lane(statement.body)), lanes=1)
        elif isinstance(statement, Block):
            yield replace(statement, body=tuple(_for_one_lane(statement.body)))
        elif not isinstance(statement, Prefetch | Callback):
            yield replace(statement, streaming=False) if isinstance(statement, Store) else statement


def _accesses(body: Body) -> tuple[set[Buffer], set[Buffer]]:
    """Return the arguments that a body reads, and those that it writes."""
    statements = list(walk(body))
    copies = [statement for statement in statements if isinstance(statement, Copy)]
    read = {s.buffer for s in statements if isinstance(s, Load)} | {copy.source[0] for copy in copies}
    written = {s.buffer for s in statements if isinstance(s, Store)} | {copy.destination[0] for copy in copies}
    return {b for b in read if b.is_argument}, {b for b in written if b.is_argument}


def _flattened(body: Body, kernel: Kernel) -> tuple[Body, list[Loop]]:
    """Return a body with one turn in place of its independent loops, as far as they nest, and those loops.

    Each thread repeats what surrounds such a loop, so that must neither write nor read what is written.
    """
    for at, loop in enumerate(body):
        if isinstance(loop, Loop) and loop.count is not None and ix.symbols(loop.count).issubset(kernel.sizes):
            read, written = _accesses((*body[:at], *body[at + 1 :]))
            if not written and read.isdisjoint(_accesses(loop.body)[1]):
                inner, loops = _flattened(loop.body, kernel)
                return (*body[:at], *inner), [loop, *loops]
    return body, []


def lower_turns(nest: Step, operands: Operands) -> Step:
    """Return the step for a nest that the CPU's threads would share."""
    kernel: Kernel = nest.details["kernel"]
    body, loops = _flattened(tuple(_for_one_lane(kernel.phases[0])), kernel)
    turns: ix.Index = math.prod(ix.maximum(loop.extent, 0) for loop in loops)
    if ix.estimate(turns) < _LEAST_TURNS:
        raise NotForGpu(f"fewer than {_LEAST_TURNS:,} of its turns can run at once")
    buffers = {w.memory: b for w, b in zip(nest.windows, kernel.buffers) if isinstance(w.memory, Node)}
    in_bulk = {side[0] for each in walk(body) if isinstance(each, Copy) for side in (each.destination, each.source)}
    by_address = in_bulk | _accesses(body)[1]
    if len(buffers) < len(kernel.buffers):
        raise NotForGpu("each of its turns needs much memory of its own")
    operands.add(buffers, [node for node, buffer in buffers.items() if buffer in by_address])
    blocks = ceiling(turns, _THREADS)
    number, counters = ix.Var(BLOCK, blocks).index * _THREADS + ix.Var(THREAD, _THREADS).index, []
    for depth, loop in enumerate(loops):
        place = number // math.prod(inner.extent for inner in loops[depth + 1 :])
        counters.append(Position(loop.var.text, place % loop.extent if depth else place))
    test = Position("number", number), Position("turns", turns), Compute("has_turn", BOOL, "less", ("number", "turns"))
    grid = Grid((*test, If("has_turn", (*counters, *body))), blocks, _THREADS, 1, kernel.own_symbols)
    step = operands.step(nest.group, [grid])
    return replace(step, details=step.details | {"notes": ["a thread for each turn"]})
