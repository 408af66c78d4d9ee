"""Finds how many turns of a loop go the same way as the traced one, from the predicates on its counter."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitfuse.codegen import index as ix

_MOST_TURNS_SEARCHED = 1 << 22


def _limit(predicate: ix.Index, counter: ix.Symbol, wanted: int) -> ix.Index | None:
    """Return the first turn at which a predicate is negative, or an earlier one, or None if there is none."""
    step = ix.stride(predicate, counter)
    if isinstance(step, int):
        return None if step >= 0 else ix.substitute(predicate, {counter: 0}) // -step + 1
    if ix.variables(predicate) != {counter}:
        return 1
    turns = np.arange(min(counter.extent, max(2 * wanted, 1 << 16), _MOST_TURNS_SEARCHED))
    fails = ix.evaluate(predicate, {counter: turns}) < 0
    return int(fails.argmax()) if fails.any() else len(turns)


def trip_count(
    predicates: Sequence[ix.Index], counter: ix.Symbol, count: ix.Index, wanted: int
) -> tuple[ix.Index, int]:
    """Return for how many turns the predicates hold, and a constant bound on that.

    It is at most `count`, whose value in this call is `wanted`. Symbolic limits are compared, so this must run under
    `ix.using_shape_env`.
    """
    limits = [limit for size in dict.fromkeys(predicates) if (limit := _limit(size, counter, wanted)) is not None]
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
