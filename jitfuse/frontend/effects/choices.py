"""Keeps a script from making the containers of the paths that a call did not take.

A script has no branches, so it makes every option of a choice and then picks one. That is harmless for arrays and
tuples. But a library that is given the values of an arm that did not run may raise, or warn, or work for long.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from jitfuse.codegen.records import record
from jitfuse.frontend.guards.script import Script
from jitfuse.ops.core.array import Array

# Given the script and the slot of the plan's first result, adds to the script, and gives a value's slot.
Builder = Callable[[Script, int], int]
Option = tuple[Builder, int]  # the position that a choice picks, and the one that it must be


@record
class Choice:
    """The first of the options whose flag is set once the plan has run. The last has no flag."""

    flags: tuple[Array, ...]
    options: tuple[Any, ...]


def _if_picked(function: Callable[..., Any], wanted: tuple[int, ...], picked: tuple[int, ...], *args: Any) -> Any:
    return function(*args) if any(map(int.__eq__, wanted, picked)) else None


class Use:
    """What a value of a script is made for: other values, or an option. With neither, the script itself needs it."""

    def __init__(self, option: Option | None = None) -> None:
        self.holders: list[Use] = []
        self.has_container = False
        self._option = option

    def options(self) -> list[Option] | None:
        """Return the options that need its container, or None if it has none or is always made."""
        found, seen, waiting = [], {self}, [self]
        while waiting and self.has_container:
            if (use := waiting.pop())._option:
                found.append(use._option)
            elif not use.holders:
                return None
            waiting += (new := [holder for holder in dict.fromkeys(use.holders) if holder not in seen])
            seen.update(new)
        return found or None

    def call(self, function: Callable[..., Any], parts: list[Builder], script: Script, first: int) -> int:
        """Add the call that makes the value, which gives None instead when nothing needs it."""
        slots = [part(script, first) for part in parts]
        if not (options := self.options()):
            return script.build("call", slots, function)
        picked = script.build("tuple", [pick(script, first) for pick, _ in options])
        wanted = tuple(position for _, position in options)
        return script.build("call", [picked, *slots], functools.partial(_if_picked, function, wanted))
