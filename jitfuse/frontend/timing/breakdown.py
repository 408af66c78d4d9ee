"""NumPy's time for some work, divided by what becomes of that work."""

from __future__ import annotations

from collections import defaultdict

from jitfuse.base.errors import Reason


class Breakdown:
    """Times are in nanoseconds. They are estimates for what is compiled, and often measured for what is not."""

    def __init__(self) -> None:
        self.fused_ns = 0.0
        self.in_libraries: defaultdict[Reason, float] = defaultdict(float)  # compiled, to routines as fast as NumPy's
        self.in_python: defaultdict[Reason, float] = defaultdict(float)  # what the obstacles take themselves
        self.held_back: defaultdict[Reason, float] = defaultdict(float)  # other work, that they keep from compiling
        self.doubts: dict[str, None] = {}  # what the estimate cannot know, each as a sentence

    @property
    def _parts(self) -> tuple[defaultdict[Reason, float], ...]:
        return self.in_libraries, self.in_python, self.held_back

    @property
    def compiled_ns(self) -> float:
        return self.fused_ns + sum(self.in_libraries.values())

    @property
    def total_ns(self) -> float:
        return self.compiled_ns + sum(self.in_python.values()) + sum(self.held_back.values())

    def add(self, other: Breakdown, times: float = 1) -> Breakdown:
        """Add some runs of other work, and return this breakdown."""
        self.fused_ns += other.fused_ns * times
        for own, parts in zip(self._parts, other._parts):
            for reason, ns in list(parts.items()):
                own[reason] += ns * times
        self.doubts |= other.doubts
        return self
