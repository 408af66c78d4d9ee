"""The step that all counts share: adding values into a new table, at places that the data pick."""

from __future__ import annotations

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ops.core import primitives
from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import extents


def tally(places: Array, weights: Array | None, length: ix.Extent) -> Array:
    """Return the sum of the weights at each place, or else the number of items there. Places are clamped unchecked."""
    program, added = current(), primitives.constant(1, np.intp) if weights is None else weights
    table, pick = primitives.filled((length,), primitives.constant(0, added.dtype)), primitives.pick(0, length)
    writes = program.writes
    table.scatter(places.shape, (pick.index,), {pick: primitives.cast(places, np.int64)}, added, "add")
    program.writes = writes  # no one else has seen the table, so Python can still do the statement again
    return table


def in_step(*arrays: Array) -> list[Array]:
    """Return arrays that must have one shape, with one form for the extents that the data decide."""
    if len({x.ndim for x in arrays}) == 1:
        first, *others = aligned = extents.aligned(*arrays)
        if all(x.shape == first.shape for x in others):
            return aligned
    raise ValueError("the arrays differ in shape")


def likely(value: Array) -> np.ndarray | None:
    """Return what a value is in the call being traced, if that is quick to find. It may only guide a choice."""
    program = current()
    return program.peek(value.node) if program.control or program.is_quick_to_peek(value.node) else None
