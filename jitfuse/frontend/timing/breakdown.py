"""NumPy's time for some work, divided by what becomes of that work."""

from __future__ import annotations

from collections import defaultdict

from jitfuse.base.errors import Reason


class Breakdown:
    """Times are in nanoseconds. They are estimates for what is compiled, and often measured for what is not."""

    def __init__(self) -> None:
        self.fused_ns = 0.0
        self.in_libraries: defaultdict[Reason, float] = defaultdict(float)  # compiled, to routines as fast as NumPy's
        self.in_python: defaultdict[Reason | None, float] = defaultdict(float)  # None: the reason for the call's mode
        self.doubts: dict[str, None] = {}  # what the estimate cannot know, each as a sentence

    @property
    def compiled_ns(self) -> float:
        return self.fused_ns + sum(self.in_libraries.values())

    @property
    def total_ns(self) -> float:
        return self.compiled_ns + sum(self.in_python.values())

    def add(self, other: Breakdown, times: float = 1) -> Breakdown:
        """Add some runs of other work, and return this breakdown."""
        self.fused_ns += other.fused_ns * times
        for own, parts in ((self.in_libraries, other.in_libraries), (self.in_python, other.in_python)):
            for reason, ns in list(parts.items()):
                own[reason] += ns * times  # type: ignore[index]
        self.doubts |= other.doubts
        return self

    def blame(self, reason: Reason | None) -> Breakdown:
        """Put the time in Python that has no reason of its own down to this one, and return this breakdown."""
        self.in_python[reason] += self.in_python.pop(None, 0)
        return self
