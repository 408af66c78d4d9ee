"""Shows how far a long measurement has come."""

from __future__ import annotations

import sys
import time

_LONG = 2.0  # seconds


class ProgressLine:
    """One line on standard error, which is wiped at the end. It has no thread, which would disturb the timing."""

    def __init__(self, shown: bool | None, title: str = "profiling", parts: int = 1) -> None:
        is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.shown = is_watched if shown is None else shown
        self.first_at = time.monotonic() + (0 if shown else _LONG)
        self.title, self.part, self.parts, self.width = title, 0, parts, 0

    def __enter__(self) -> ProgressLine:
        return self

    def __call__(self, fraction: float, doing: str) -> None:
        if self.shown and time.monotonic() >= self.first_at:
            line = f"{self.title} {(self.part + fraction) / self.parts:4.0%}  {doing}".ljust(self.width)
            self.width = len(line)
            print("\r" + line, end="", file=sys.stderr, flush=True)

    def __exit__(self, *error: object) -> None:
        if self.width:
            print("\r" + " " * self.width, end="\r", file=sys.stderr, flush=True)
