"""Finds how many turns of a loop go the same way as the traced one, from the predicates on its counter."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitfuse.codegen import index as ix

_MOST_TURNS_SEARCHED = 1 << 22


def _searched_limit(predicate: ix.Index, counter: ix.Symbol, wanted: int) -> int:
    """Return the first turn at which a predicate is negative, or an earlier one."""
    if ix.variables(predicate) != {counter}:
        return 1
    turns = np.arange(min(counter.extent, max(2 * wanted, 1 << 16), _MOST_TURNS_SEARCHED))
    fails = ix.evaluate(predicate, {counter: turns}) < 0
    return int(fails.argmax()) if fails.any() else len(turns)


def _holds_before(predicate: ix.Index, counter: ix.Symbol, end: ix.Index) -> bool:
    """Return whether a predicate is sure to hold in all turns before `end`, as one on a shrinking block's area does."""
    to_come = ix.Symbol("turns_to_come", max(ix.most(end), 2))
    return ix.bounds(ix.substitute(predicate, {counter: end - 1 - to_come.index}))[0] >= 0


def trip_count(
    predicates: Sequence[ix.Index], counter: ix.Symbol, count: ix.Index, wanted: int
) -> tuple[ix.Index, int]:
    """Return for how many turns the predicates hold, and a constant bound on that.

    It is at most `count`, whose value in this call is `wanted`. Symbolic limits are compared, so this must run under
    `ix.using_shape_env`.
    """
    steps = [(size, ix.stride(size, counter)) for size in dict.fromkeys(predicates)]
    ends = [
        ix.substitute(size, {counter: 0}) // -step + 1 for size, step in steps if isinstance(step, int) and step < 0
    ]
    limits = ends + [
        _searched_limit(size, counter, wanted)
        for size, step in steps
        if not isinstance(step, int) and not any(_holds_before(size, counter, end) for end in (count, *ends))
    ]
    least = count
    for limit in sorted(limits, key=lambda limit: ix.bounds(limit)[1]):
        least = limit if limit < least else least
    return least, min(ix.bounds(limit)[1] for limit in (count, *limits))


def period(predicates: Sequence[ix.Index], counter: ix.Symbol) -> int:
    """Return after how many turns the remainders in the predicates, such as `i % 10`, come round again."""
    atoms = [atom for size in predicates for atom in ix.atoms_in(size) if isinstance(atom, ix.Compound)]
    return math.lcm(
        *(a.right for a in atoms if a.name == "mod" and counter in a.variables and isinstance(a.right, int))
    )
