"""Every remedy that a report can give. The tests apply each one to a program, and check that it then compiles."""

from __future__ import annotations

import enum

from jitfuse.base.errors import Reason, Source


class Remedy(enum.StrEnum):
    NOTHING_TO_GAIN = "there is nothing to gain here, unless the program can do with less of this work"


def only_reports(what: str) -> bool:
    """Return whether a reason is about a call that prints, logs or formats."""
    return any(word in what for word in ("print", "text ", "log", "warn"))


def numpy_step(name: str, source: Source | None) -> Reason:
    return Reason(f"{name} is a NumPy step", source)
