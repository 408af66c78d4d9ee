"""Emits a loop over any part of its range. No buffer may hold items that are not aligned."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.aligned import emit_aligned, in_lanes, is_worth_aligning, vector_lanes
from jitfuse.codegen.blocking.frame import least
from jitfuse.codegen.builder import Vec
from jitfuse.codegen.emit import Emitter
from jitfuse.codegen.loops import Body, Load, Loop, Store, walk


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
    elif is_worth_aligning(loop, fn.cpu):
        emit_aligned(scope, Emitter.body, loop, start, stop, are_items_aligned=True)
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
        elif each.extent and (each.lanes == 1 or is_worth_aligning(each, fn.cpu)):
            emit_range(scope, each, fn.index(0), fn.index(each.extent))
        else:
            scope.body((each,))
