"""Serves loads from small arrays on the stack with the vectors that were just stored there.

LLVM keeps such an array in registers only if it is read in the same pieces as it was written. Otherwise a load that
spans two stores would wait until both have reached the cache.
"""

from __future__ import annotations

from jitfuse.codegen.builder import Vec

MOST_ITEMS = 128


class Stored:
    """The items of one array that have been stored at known places, in one basic block."""

    def __init__(self, block: str) -> None:
        self.block = block
        self._items: dict[int, tuple[Vec, int]] = {}  # each as a lane of a vector

    def store(self, first: int, stride: int, value: Vec) -> None:
        self._items |= {first + stride * lane: (value, lane) for lane in range(value.lanes)}

    def load(self, first: int, stride: int, lanes: int) -> Vec | None:
        """Return these items, if all are known."""
        places = [first + stride * lane for lane in range(lanes if stride else 1)]
        if not all(place in self._items for place in places):
            return None
        items, result = [self._items[place] for place in places], None
        for source in dict.fromkeys(vector for vector, _ in items):
            moved = source.shuffle([lane if vector is source else 0 for vector, lane in items])
            blend = [at + len(items) * (vector is source) for at, (vector, _) in enumerate(items)]
            result = moved if result is None else result.shuffle(blend, moved)
        return result
