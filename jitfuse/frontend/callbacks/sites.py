"""What the calls of a function have shown of the places in its code at which a plan would call Python."""

from __future__ import annotations

from collections import defaultdict

from jitfuse.codegen.records import structure

Place = tuple[str, int, int]  # a file, and the line and column at which an expression ends
_STRIKES = 3


@structure
class Site:
    gives_data: bool = False  # whether array work uses its result, whose form a run must then show first
    varies: bool = False  # whether its result has had another form than was expected
    strikes: int = 0  # of the calls that left their plan there at once
    refusal: str = ""  # why no plan is to have a callback there
    run_ns: float | None = None  # what the Python there has taken, for reports
    timed_runs: int = 0

    def note_time(self, ns: float) -> None:
        """Keep the shortest time, since a first run is often slow."""
        self.run_ns, self.timed_runs = ns if self.run_ns is None else min(ns, self.run_ns), self.timed_runs + 1

    def note_other_result(self) -> None:
        if self.varies:
            self.refusal = "its results keep changing in kind"
        self.varies, self.gives_data = self.gives_data, True

    def note_change(self) -> None:
        self.strikes += 1
        if self.strikes >= _STRIKES:
            self.refusal = "it changes what the function reads"


Sites = defaultdict[Place, Site]


def new_sites() -> Sites:
    return defaultdict(Site)
