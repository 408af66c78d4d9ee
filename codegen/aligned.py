"""Emits a light loop over consecutive items with aligned vectors, and shuffles the neighbours that a stencil reads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64, Vec
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.formats import PLAIN
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import Body, Compute, Immediate, Load, Loop, Position, Prefetch, Store, walk
from jitfuse.codegen.scope import Scope

_Scope = TypeVar("_Scope", bound=Scope)

_MOST_WORK = 4  # instructions for each access. With more, alignment matters less than having several vectors in flight
_FEWEST_VECTORS = 4
_MOST_RUNS = 8  # each keeps a register or two


def vector_lanes(body: Body, cpu: Cpu) -> int:
    """Return how many of the widest items that a body loads or stores fill a vector."""
    return cpu.vector_bytes // max(s.buffer.dtype.itemsize for s in walk(body) if isinstance(s, Load | Store))


def _lanes(loop: Loop, cpu: Cpu) -> int:
    """Return the lanes of an aligned loop: two vectors, unless one fills a cache line."""
    return vector_lanes(loop.body, cpu) * (1 + (cpu.vector_bytes < CACHE_LINE))


def in_lanes(scope: _Scope, loop: Loop, first: Vec, lanes: int, active: Vec | None = None) -> _Scope:
    """Return the scope of some neighbouring iterations of a loop."""
    inside = scope.inner(vector_var=loop.var, lanes=lanes, full_lanes=lanes, active=active)
    inside.values[loop.var.text] = first
    return inside


def _is_located(access: Load | Store, loop: Loop) -> bool:
    """Return whether the address of an access needs no value that the loop's body computes."""
    return {getattr(s, "name", "") for s in loop.body}.isdisjoint(var.text for var in ix.variables(access.address))


def is_worth_aligning(loop: Loop, cpu: Cpu) -> bool:
    """Return whether a long loop does light work on consecutive items, and loads all that it needs before it stores."""
    plain = Load | Compute | Store | Immediate | Position | Prefetch
    if loop.lanes == 1 or loop.ordered or not all(isinstance(s, plain) for s in loop.body):
        return False
    accesses = [s for s in loop.body if isinstance(s, Load | Store)]
    stores = [s for s in accesses if isinstance(s, Store)]
    work = sum(instructions_of(s.op, s.dtype) for s in loop.body if isinstance(s, Compute))
    return (
        bool(stores)
        and accesses[-len(stores) :] == stores
        and work <= _MOST_WORK * len(accesses)
        and all(s.buffer.is_argument and s.buffer.format == PLAIN for s in accesses)
        and all(ix.stride(s.address, loop.var) == 1 and _is_located(s, loop) for s in accesses)
        and not any(s.op or s.streaming for s in stores)
        and ix.estimate(loop.extent) > _FEWEST_VECTORS * vector_lanes(loop.body, cpu)
    )


def runs_of(loop: Loop, cpu: Cpu) -> list[list[Load]]:
    """Return the sets of loads that are a few items apart, if a vector is so wide that most cross a cache line."""
    runs: list[list[Load]] = []
    loads = [s for s in loop.body if isinstance(s, Load) and s.dtype.itemsize >= 4 and cpu.vector_bytes >= CACHE_LINE]
    lanes = vector_lanes(loop.body, cpu)
    for load in sorted(loads, key=lambda s: ix.offset_of(s.address)):
        for run in runs:
            distance = load.address - run[0].address
            if run[0].buffer == load.buffer and isinstance(distance, int) and distance < lanes:
                run.append(load)
                break
        else:
            runs.append([load])
    runs = [run for run in runs if len(run) > 1]
    return runs if len(runs) <= _MOST_RUNS else []


def _are_aligned_alike(a: Load | Store, b: Load | Store, lanes: int) -> bool:
    """Return whether two accesses are aligned together, if their buffers are, as they usually are."""
    distance = a.address - b.address
    steps = [ix.offset_of(distance), *(step for _, step in ix.terms_of(distance))]
    return a.buffer.dtype.itemsize == b.buffer.dtype.itemsize and all(step % lanes == 0 for step in steps)


class _Slide(Generic[_Scope]):
    """Makes one load of a run in each iteration, and shuffles the others out of that and those of earlier ones.

    That is the last of the run, unless another is `aligned`, which is then made one vector ahead. So it may go past the
    items that are needed, but not past their cache line.
    """

    def __init__(
        self, scope: _Scope, emit: Callable[[_Scope, Body], None], run: list[Load], aligned: Load | Store
    ) -> None:
        anchor = next((load for load in run if load == aligned), run[-1])
        self._emit, self._run, self._anchor, lanes = emit, run, anchor, scope.lanes
        self._offsets = [ix.offset_of(load.address - anchor.address) for load in run]
        emit(scope, (run[0], anchor))
        earlier = scope.values[run[0].name].shuffle([max(k - lanes - self._offsets[0], 0) for k in range(lanes)])
        held = [earlier] if anchor == run[-1] else [earlier, scope.values[anchor.name]]
        # Only for integers does LLVM choose the shuffle that needs no table, which is a fifth quicker.
        self._bits = np.dtype(f"i{anchor.dtype.itemsize}")
        self._held = [scope.fn.variable(vector.bits(self._bits)) for vector in held]

    def advance(self, scope: _Scope) -> list[Load]:
        """Give the loads their values in this iteration, and return them."""
        lanes, anchor = scope.lanes, self._anchor
        self._emit(scope, (replace(anchor, address=anchor.address + lanes * (len(self._held) - 1)),))
        vectors = [*(held.value for held in self._held), scope.values[anchor.name].bits(self._bits)]
        for load, offset in zip(self._run, self._offsets):
            at, lane = divmod(lanes + offset, lanes)
            picked = vectors[at].shuffle(range(lane, lane + lanes), vectors[at + 1]) if lane else vectors[at]
            scope.values[load.name] = picked.bits(load.dtype)
        for held, vector in zip(self._held, vectors[1:]):
            held.set(vector)
        return self._run


def _whole_vectors(
    scope: _Scope, emit: Callable[[_Scope, Body], None], loop: Loop, start: Vec, stop: Vec, are_items_aligned: bool
) -> None:
    """Emit a loop of at least one vector.

    The vectors at the two ends overlap their neighbours. They are computed first and stored last, so that they are
    right for an update in place too.
    """
    fn, stores = scope.fn, tuple(s for s in loop.body if isinstance(s, Store))
    lanes, runs = _lanes(loop, fn.cpu), runs_of(loop, fn.cpu)
    ends = [in_lanes(scope, loop, first, lanes) for first in (start, stop - lanes)]
    for end in ends:
        emit(end, tuple(s for s in loop.body if not isinstance(s, Store)))
    alike = (load for run in runs for load in run if are_items_aligned and _are_aligned_alike(load, stores[0], lanes))
    anchor = next(alike, stores[0])
    pointer = scope.pointers[anchor.buffer].at(ends[0].index(anchor.address, first_lane=True))
    item = fn.value(f"ptrtoint ptr {pointer.ref} to i64", I64, 1) >> anchor.buffer.dtype.itemsize.bit_length() - 1
    first = fn.variable(start + lanes - (item & lanes - 1))
    with fn.when(first.value < stop - lanes):
        slides = [_Slide(in_lanes(scope, loop, first.value, lanes), emit, run, anchor) for run in runs]
        with fn.do_while() as go_on_if:
            inside = in_lanes(scope, loop, first.value, lanes)
            made = [load for slide in slides for load in slide.advance(inside)]
            emit(inside, tuple(s for s in loop.body if s not in made))
            first.set(first.value + lanes)
            go_on_if(first.value < stop - lanes)
    for end in ends:
        emit(end, stores)


def emit_aligned(
    scope: _Scope, emit: Callable[[_Scope, Body], None], loop: Loop, start: Vec, stop: Vec, are_items_aligned: bool
) -> None:
    """Emit the iterations from `start` to `stop` of a loop that is worth aligning. `emit` emits statements."""
    fn, lanes = scope.fn, _lanes(loop, scope.fn.cpu)
    if start.constant is not None and stop.constant is not None and stop.constant - start.constant >= lanes:
        return _whole_vectors(scope, emit, loop, start, stop, are_items_aligned)
    count = stop - start
    with fn.when((count > 0) & (count < lanes), rare=True):
        emit(in_lanes(scope, loop, start, lanes, count), loop.body)
    with fn.when(count >= lanes):
        _whole_vectors(scope, emit, loop, start, stop, are_items_aligned)
