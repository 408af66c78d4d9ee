"""Lays out the arena: values whose lifetimes do not meet share bytes."""

import bisect
from collections import defaultdict
from collections.abc import Mapping

from jitfuse.plan.memory import Memory

_LINE = 64


def lay_out(lifetimes: Mapping[Memory, tuple[int, int, int]]) -> tuple[dict[Memory, int], int]:
    """Return each value's offset and the size of the arena, given each one's (bytes, first step, last step)."""
    born, dying = defaultdict(list), defaultdict(list)
    for key, (_, first, last) in lifetimes.items():
        born[first].append(key)
        dying[last].append(key)
    offsets: dict[Memory, int] = {}
    spans: dict[Memory, tuple[int, int]] = {}
    taken: list[tuple[int, int]] = []
    size = 0
    for step in sorted({*born, *dying}):
        for key in sorted(born[step], key=lambda key: -lifetimes[key][0]):
            nbytes, start = lifetimes[key][0], 0
            for low, high in taken:
                if low - start >= max(nbytes, 1):
                    break
                start = high
            offsets[key], spans[key] = start, (start, start + -(-max(nbytes, 1) // _LINE) * _LINE)
            bisect.insort(taken, spans[key])
            size = max(size, spans[key][1])
        for key in dying[step]:
            taken.pop(bisect.bisect_left(taken, spans[key]))
    return offsets, size
