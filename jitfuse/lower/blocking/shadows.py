"""Spares a stencil that works in place its copy, be that of the old items beforehand or of the new ones afterwards.

The array gets a shadow, which is a buffer with the same addresses. The stencil reads one of the two and writes the
other, and then they swap. Every other store goes to both. So the caller's array is written only where the user wrote.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.blocking.wavefront import PAGE
from jitfuse.codegen.loops import Body, Buffer, Load, Loop, Statement, Store
from jitfuse.lower.blocking.iteration import Iteration, accesses, with_accesses
from jitfuse.plan.memory import Workspace, nbytes_of

Access = Load | Store


class Shadow(NamedTuple):
    array: Buffer
    buffer: Buffer
    before: list[Body]  # stages that fill it, if the stencil does not
    after: list[Body]  # stages that copy the stencil's part of the first of the two buffers to the second


class _Copy(NamedTuple):
    loops: list[Loop]  # outermost first
    load: Load
    store: Store


class _Change(NamedTuple):
    """How a temporary gives way to the array and its shadow."""

    array: Buffer
    temporary: Buffer
    places: dict[ix.Index, ix.Index]  # in the array, for the temporary's addresses
    swap: int  # the stage after which the shadow has the latest items
    stores: list[tuple[list[Loop], ix.Index]]  # the stencil's part of the array


def _copies(stage: Body) -> list[_Copy]:
    """Return the copies that a stage makes, if it does nothing else."""
    loops, body = [], stage
    while len(body) == 1 and isinstance(body[0], Loop):
        loops.append(body[0])
        body = body[0].body
    loads = {each.name: each for each in body if isinstance(each, Load)}
    stores = [each for each in body if isinstance(each, Store) and each.value in loads and _is_fixed(each, loops)]
    is_pure = loops and len(loads) == len(stores) and len(loads) + len(stores) == len(body)
    return [_Copy(loops, loads[store.value], store) for store in stores] if is_pure else []


def _is_fixed(access: Access, loops: Sequence[Loop]) -> bool:
    """Return whether an access goes to the same items in every iteration, with nothing to combine them with."""
    is_plain = isinstance(access, Load) or not (access.mask or access.op)
    are_whole = all(isinstance(loop.extent, int) and not (loop.share or loop.ordered) for loop in loops)
    return is_plain and are_whole and ix.variables(access.address) == {loop.var for loop in loops if loop.extent > 1}


def _stores(body: Body, buffer: Buffer, loops: Sequence[Loop] = ()) -> Iterator[tuple[list[Loop], Store]]:
    for each in body:
        if isinstance(each, Loop):
            yield from _stores(each.body, buffer, [*loops, each])
        elif isinstance(each, Store) and each.buffer == buffer:
            yield list(loops), each


def _items(loops: Sequence[Loop]) -> int:
    return math.prod(loop.extent for loop in loops)


def _uses(iteration: Iteration, buffer: Buffer) -> list[tuple[int, Access]]:
    return [
        (at, each) for at, stage in enumerate(iteration.stages) for each in accesses(stage) if each.buffer == buffer
    ]


def _places(
    iteration: Iteration, loops: Sequence[Loop], own: Access, array: Access, others: Sequence[Access]
) -> dict[ix.Index, ix.Index] | None:
    """Return where the array has the items of other accesses to a temporary, all of which a copy goes through."""
    temporary, pitch, digits = own.buffer, 1, dict[ix.Var, int]()
    for loop in reversed(loops):
        digits[loop.var], pitch = pitch, pitch * loop.extent
    if (
        temporary in iteration.lasting
        or not _is_fixed(array, loops)
        or own.address != ix.dot([var.index for var in digits], digits.values())
        or pitch * temporary.dtype.itemsize != nbytes_of(iteration.memories[temporary])
    ):
        return None
    places = {
        at: ix.substitute(array.address, {var: at // step % var.extent for var, step in digits.items()})
        for at in (other.address for other in others)
    }
    return places if all(isinstance(atom, ix.Var) for at in places.values() for atom in ix.atoms_in(at)) else None


def _copied_back(iteration: Iteration, position: int, copy: _Copy) -> _Change | None:
    """Match a stencil that fills a temporary, which this copy moves into the array."""
    uses = [(at, each) for at, each in _uses(iteration, copy.load.buffer) if (at, each) != (position, copy.load)]
    if not uses or not all(at < position and type(each) is Store and not (each.op or each.mask) for at, each in uses):
        return None
    stored = [at for at, each in _uses(iteration, copy.store.buffer) if type(each) is Store]
    places = _places(iteration, copy.loops, copy.load, copy.store, [each for _, each in uses])
    if places is None or sum(uses[0][0] <= at <= position for at in stored) > 1:
        return None
    return _Change(copy.store.buffer, copy.load.buffer, places, position, [(copy.loops, copy.store.address)])


def _copied_out(iteration: Iteration, position: int, copy: _Copy) -> _Change | None:
    """Match this copy of the array, from which a stencil then overwrites most of it."""
    array = copy.load.buffer
    uses = [(at, each) for at, each in _uses(iteration, copy.store.buffer) if (at, each) != (position, copy.store)]
    stored = sorted({at for at, each in _uses(iteration, array) if type(each) is Store and at >= position})
    swap, following, *_ = *stored, len(iteration.stages), len(iteration.stages)
    if not stored or swap == position or not all(position < at < following and type(e) is Load for at, e in uses):
        return None
    stores = list(_stores(iteration.stages[swap], array))
    places = _places(iteration, copy.loops, copy.store, copy.load, [each for _, each in uses])
    if places is None or not all(_is_fixed(store, loops) for loops, store in stores):
        return None
    return _Change(array, copy.store.buffer, places, swap, [(loops, store.address) for loops, store in stores])


def _copying(loops: Sequence[Loop], address: ix.Index, source: Buffer, destination: Buffer) -> Body:
    body: Body = Load("item", source, address), Store(destination, address, "item")
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def _shadowed(iteration: Iteration, position: int, copy: _Copy, change: _Change) -> Shadow | None:
    """Take a copy out of the stage at this position, unless a shadow would be much larger than the stencil's part."""
    array, stages, items = change.array, iteration.stages, sum(_items(loops) for loops, _ in change.stores)
    ends = [end for _, each in _uses(iteration, array) for end in ix.bounds(each.address)]
    low, high = min(ends), max(ends)
    if low < 0 or high >= 2 * items + PAGE or any(array in cycle for cycle in iteration.cycles):
        return None
    shadow = Buffer(f"{array.name}_shadow", array.dtype)
    iteration.memories[shadow] = Workspace((high + 1) * array.dtype.itemsize + PAGE)
    del iteration.memories[change.temporary]
    for at, stage in enumerate(stages):

        def changed(access: Access, at: int = at) -> list[Statement]:
            if at == position and access in (copy.load, copy.store):
                return []
            if access.buffer == change.temporary:
                buffer = shadow if isinstance(access, Store) else array
                return [replace(access, buffer=buffer, address=change.places[access.address])]
            if access.buffer != array:
                return [access]
            if isinstance(access, Load):
                return [replace(access, buffer=shadow if at > change.swap else array)]
            return [*([] if at == change.swap else [access]), replace(access, buffer=shadow)]

        stages[at] = with_accesses(stage, changed)
    whole = Loop(ix.Var("at", high + 1 - low), (), lanes=copy.loops[-1].lanes)
    is_covered = len(change.stores) == 1 and whole.extent == items
    before = [] if is_covered else [_copying([whole], whole.var.index + low, array, shadow)]
    return Shadow(array, shadow, before, [_copying(*store, array, shadow) for store in change.stores])


def add_shadows(iteration: Iteration) -> list[Shadow]:
    """Change an iteration's stages and memories so that they use shadows wherever those spare a copy."""
    shadows: list[Shadow] = []
    for position in range(len(iteration.stages)):
        for copy in _copies(iteration.stages[position]):
            if any(buffer in shadow[:2] for shadow in shadows for buffer in (copy.load.buffer, copy.store.buffer)):
                continue
            change = _copied_back(iteration, position, copy) or _copied_out(iteration, position, copy)
            if change and (shadow := _shadowed(iteration, position, copy, change)):
                shadows.append(shadow)
    iteration.stages = [stage for stage in iteration.stages if any(accesses(stage))]
    return shadows
