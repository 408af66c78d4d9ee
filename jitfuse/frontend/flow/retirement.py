"""Lets the scripts of a plan, which are made before its entry is, take that entry out of use."""

from __future__ import annotations

import weakref

from jitfuse._runtime import Entry


class Retirement:
    entry: weakref.ref[Entry] | None = None

    def __call__(self) -> None:
        if entry := self.entry and self.entry():
            entry.is_spent = True
