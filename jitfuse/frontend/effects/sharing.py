"""Keeps the updates that other threads make to an outside object between a traced read of it and the store.

Plain Python does both with no thread in between. Here a `+=` or `-=` of a number adds to what is there by then. For
any other update the object is claimed, so that other traces and plans wait: see `runtime/updates.hpp`.
"""

from __future__ import annotations

import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING, Claim
from jitfuse.codegen.records import structure
from jitfuse.frontend.inspection import bytecode
from jitfuse.frontend.inspection.kinds import is_descriptor

Place = tuple[int, Any]  # the id of a dict, a list or a slotted instance, and a key or a slot's descriptor


def is_number(kind: type) -> bool:
    return issubclass(kind, int | float | np.number)


@structure
class Read:
    """What traced code has found at one place."""

    owner: Any
    value: Any
    slot: int | None
    uses: int = 1  # that are not part of a `+=` or `-=`
    only_accumulates: bool = True

    @property
    def needs_claim(self) -> bool:
        return bool(self.uses) or not self.only_accumulates


def _value_at(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key, MISSING)
    try:
        return key.__get__(owner) if is_descriptor(key) else owner[key]
    except (AttributeError, IndexError, ValueError):
        return MISSING


class Sharing:
    def __init__(self) -> None:
        self.reads: dict[Place, Read] = {}  # since the call itself could last have changed anything
        self.is_storing = False  # whether the next effect is a plain store, through which the claim lasts
        self._assigned: set[object] = set()
        self._claim: Claim | None = None
        self._claimed: dict[int, Any] = {}

    def enter(self, code: types.CodeType) -> None:
        self._assigned |= bytecode.assigned_names(code)

    def before_read(self, owner: Any, key: Any) -> None:
        """Claim the object if traced code assigns an attribute or a key of this name."""
        name = key.__name__ if is_descriptor(key) else key
        if name in self._assigned and id(owner) not in self._claimed:
            self._claim, self._claimed[id(owner)] = self._claim or Claim(), owner
            self._claim.add(owner)

    def note_read(self, owner: Any, key: Any, value: Any, slot: int | None) -> None:
        if slot is not None and (read := self.reads.get((id(owner), key))):
            read.uses += 1
        elif slot is not None or is_number(type(value)):
            self.reads[id(owner), key] = Read(owner, value, slot)

    def is_stale(self, stored: Iterable[Place]) -> bool:
        """Return whether storing to these places now would overwrite another thread's update."""
        reads = ((read, place[1]) for place in stored if (read := self.reads.get(place)) and read.needs_claim)
        return any(_value_at(read.owner, key) is not read.value for read, key in reads)

    def before_effect(self) -> None:
        """Forget the reads, as a change from here on may be the call's own, and hold up no thread while it waits."""
        self.reads.clear()
        if not self.is_storing:
            self.release()
        self.is_storing = False

    def release(self) -> None:
        self._claim = None
        self._claimed.clear()
