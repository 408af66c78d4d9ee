"""Emits a loop over any part of its range, with its stores aligned to vectors where that is possible."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.blocking.frame import address_of, least
from jitfuse.codegen.builder import Vec
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.emit import Emitter
from jitfuse.codegen.instructions import instructions_of
from jitfuse.codegen.loops import Body, Compute, Fold, Load, Loop, Store, walk

_MOST_WORK = 4  # instructions for each access. With more, alignment matters less than having several vectors in flight


def vector_lanes(body: Body, cpu: Cpu) -> int:
    """Return how many of the widest items that a body loads or stores fill a vector."""
    return cpu.vector_bytes // max(s.buffer.dtype.itemsize for s in walk(body) if isinstance(s, Load | Store))


def in_lanes(scope: Emitter, loop: Loop, first: Vec, lanes: int, active: Vec | None = None) -> Emitter:
    """Return the scope of some neighbouring iterations of a loop."""
    inside = scope.inner(vector_var=loop.var, lanes=lanes, full_lanes=lanes, active=active)
    inside.values[loop.var.text] = first
    return inside


def _is_worth_aligning(loop: Loop) -> bool:
    """Return whether a loop does light work on consecutive items, and loads all that it needs before it stores."""
    if loop.lanes == 1 or loop.ordered or any(isinstance(s, Loop | Fold) for s in loop.body):
        return False
    accesses = [s for s in loop.body if isinstance(s, Load | Store)]
    stores = [s for s in accesses if isinstance(s, Store)]
    return (
        accesses[-len(stores) :] == stores
        and all(s.buffer.is_argument and ix.stride(s.address, loop.var) == 1 for s in accesses)
        and all(not s.op and _is_located(s, loop) for s in stores)
        and sum(instructions_of(s.op, s.dtype) for s in loop.body if isinstance(s, Compute))
        <= _MOST_WORK * len(accesses)
    )


def _is_located(access: Load | Store, loop: Loop) -> bool:
    """Return whether the address of an access needs no value that the loop's body computes."""
    return {getattr(s, "name", "") for s in loop.body}.isdisjoint(var.text for var in ix.variables(access.address))


def _runs(loop: Loop, lanes: int, cpu: Cpu) -> list[list[Load]]:
    """Return the sets of loads that are a few items apart, if a vector is so wide that most cross a cache line."""
    runs: list[list[Load]] = []
    loads = [s for s in loop.body if isinstance(s, Load) and s.dtype.itemsize >= 4 and _is_located(s, loop)]
    for load in sorted(loads if cpu.vector_bytes >= CACHE_LINE else (), key=lambda s: ix.offset_of(s.address)):
        for run in runs:
            distance = load.address - run[0].address
            if run[0].buffer == load.buffer and isinstance(distance, int) and distance < lanes:
                run.append(load)
                break
        else:
            runs.append([load])
    return [run for run in runs if len(run) > 1]


class _Slide:
    """Makes one load of a run in each iteration, and shuffles the others out of that and those of earlier ones.

    That is the last of the run, unless another is `aligned`, which is then made one vector ahead. So it may go past the
    items that are needed, but not past their cache line.
    """

    def __init__(self, scope: Emitter, run: list[Load], aligned: Load | Store) -> None:
        anchor = next((load for load in run if load == aligned), run[-1])
        self._run, self._anchor, lanes = run, anchor, scope.lanes
        self._offsets = [ix.offset_of(load.address - anchor.address) for load in run]
        scope.body((run[0], anchor))
        earlier = scope.values[run[0].name].shuffle([max(k - lanes - self._offsets[0], 0) for k in range(lanes)])
        held = [earlier] if anchor == run[-1] else [earlier, scope.values[anchor.name]]
        # Only for integers does LLVM choose the shuffle that needs no table, which is a fifth quicker.
        self._bits = np.dtype(f"i{anchor.dtype.itemsize}")
        self._held = [scope.fn.variable(vector.bits(self._bits)) for vector in held]

    def advance(self, scope: Emitter) -> list[Load]:
        """Give the loads their values in this iteration, and return them."""
        lanes, anchor = scope.lanes, self._anchor
        scope.body((replace(anchor, address=anchor.address + lanes * (len(self._held) - 1)),))
        vectors = [*(held.value for held in self._held), scope.values[anchor.name].bits(self._bits)]
        for load, offset in zip(self._run, self._offsets):
            at, lane = divmod(lanes + offset, lanes)
            picked = vectors[at].shuffle(range(lane, lane + lanes), vectors[at + 1]) if lane else vectors[at]
            scope.values[load.name] = picked.bits(load.dtype)
        for held, vector in zip(self._held, vectors[1:]):
            held.set(vector)
        return self._run


def _are_aligned_alike(a: Load | Store, b: Load | Store, lanes: int) -> bool:
    """Return whether two accesses are aligned together, if their buffers are, as they usually are."""
    distance = a.address - b.address
    steps = [ix.offset_of(distance), *(step for _, step in ix.terms_of(distance))]
    return a.buffer.dtype.itemsize == b.buffer.dtype.itemsize and all(step % lanes == 0 for step in steps)


def _aligned(scope: Emitter, loop: Loop, start: Vec, stop: Vec, lanes: int) -> None:
    """Emit a loop of at least one vector.

    The vectors at the two ends overlap their neighbours. They are computed first and stored last, so that they are
    right for an update in place too.
    """
    fn, stores = scope.fn, tuple(s for s in loop.body if isinstance(s, Store))
    ends = [in_lanes(scope, loop, first, lanes) for first in (start, stop - lanes)]
    for end in ends:
        end.body(tuple(s for s in loop.body if not isinstance(s, Store)))
    runs = _runs(loop, lanes, fn.cpu)
    anchor = next((load for run in runs for load in run if _are_aligned_alike(load, stores[0], lanes)), stores[0])
    address = address_of(scope.pointers[anchor.buffer].at(ends[0].index(anchor.address, first_lane=True)))
    first = fn.variable(start + lanes - ((address >> anchor.buffer.dtype.itemsize.bit_length() - 1) & lanes - 1))
    with fn.when(first.value < stop - lanes):
        slides = [_Slide(in_lanes(scope, loop, first.value, lanes), run, anchor) for run in runs]
        with fn.do_while() as go_on_if:
            inside = in_lanes(scope, loop, first.value, lanes)
            made = [load for slide in slides for load in slide.advance(inside)]
            inside.body(tuple(s for s in loop.body if s not in made))
            first.set(first.value + lanes)
            go_on_if(first.value < stop - lanes)
    for end in ends:
        end.body(stores)


def emit_range(scope: Emitter, loop: Loop, start: Vec, stop: Vec) -> None:
    """Emit the iterations of a loop from `start` to `stop`, of which there is at least one. It must fold nothing."""
    fn = scope.fn
    if loop.lanes == 1:
        number = fn.variable(start)
        with fn.do_while() as go_on_if:
            inside = scope.inner()
            inside.values[loop.var.text] = number.value
            emit_body(inside, loop.body)
            number.set(number.value + 1)
            go_on_if(number.value < stop)
    elif _is_worth_aligning(loop):
        lanes = vector_lanes(loop.body, fn.cpu)
        with fn.when(is_short := stop - start < lanes, rare=True):
            in_lanes(scope, loop, start, lanes, stop - start).body(loop.body)
        with fn.when(~is_short):
            _aligned(scope, loop, start, stop, lanes)
    else:
        lanes = 1 << loop.lanes.bit_length() - 1
        left = (stop - start) & lanes - 1
        with fn.loop(start, stop - left, lanes) as first:
            in_lanes(scope, loop, first, lanes).body(loop.body)
        is_dense = all(ix.stride(s.address, loop.var) in (0, 1) for s in walk(loop.body) if isinstance(s, Load | Store))
        few = min(vector_lanes(loop.body, fn.cpu), lanes) if is_dense else 2  # each lane then has code of its own
        with fn.loop(stop - left, stop, few) as first:
            in_lanes(scope, loop, first, few, least(stop - first, few)).body(loop.body)


def emit_body(scope: Emitter, body: Body) -> None:
    """Emit statements that stand in no vector loop."""
    fn = scope.fn
    for each in body:
        if not isinstance(each, Loop) or each.folds or each.share or not isinstance(each.extent, int):
            scope.body((each,))
        elif each.extent == 1:
            emit_body(scope.inner(), each.body)
        elif each.lanes == 1 and each.extent:
            emit_range(scope, each, fn.index(0), fn.index(each.extent))
        elif _is_worth_aligning(each) and each.extent > 4 * (lanes := vector_lanes(each.body, fn.cpu)):
            _aligned(scope, each, fn.index(0), fn.index(each.extent), lanes)
        else:
            scope.body((each,))
