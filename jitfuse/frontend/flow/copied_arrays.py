"""The arrays that a container of the plan has taken in or given out. It deals in copies, where Python deals in objects.

Nobody can tell, as long as none of those arrays is written to afterwards, and no code that was not traced gets both an
array and a copy of it. That is checked when the trace has ended.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from jitfuse.ops.core.array import Array
from jitfuse.ops.core.program import CallersStorage, Program, Storage
from jitfuse.ops.core.regions import OpenRegion, Turn


class CopiedArrays:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._taken: dict[Storage, int] = {}  # each with its count of writes by then
        self._given: dict[Storage, int] = {}
        self._lent: set[Storage] = set()  # to callbacks, which may write to them or keep them
        self._moves: dict[Storage, set[Storage]] = {}  # to the storages that merges and loops have put in its place
        self._is_shared = False  # whether an array may have a holder outside the call, or be taken in twice
        self._is_rewritten = False  # by the turn after the one that took it in

    def _turns(self) -> list[Turn]:
        """Return the open turns, innermost first."""
        found, region = [], self._program.region
        while isinstance(region, OpenRegion):
            found += [region] if isinstance(region, Turn) else []
            region = region.outer
        return found

    def note_taken(self, array: Array) -> None:
        storage, turns = array.storage, self._turns()
        is_old = isinstance(storage, CallersStorage) or any(not turn.made(storage) for turn in turns[:1])
        is_merged = any(storage in targets for targets in self._moves.values())
        self._is_shared |= array.is_view or is_old or is_merged or storage in self._taken or storage in self._given
        for each in (storage, *getattr(storage, "overlapping", ())):
            self._is_rewritten |= any(each in turn.written for turn in turns)
            self._taken.setdefault(each, each.writes)

    def note_given(self, array: Array) -> None:
        self._given[array.storage] = 0

    def note_lent(self, storages: Iterable[Storage]) -> None:
        self._lent.update(storages)

    def note_shared(self) -> None:
        """Take note that arrays have gone from one container to another."""
        self._is_shared = True

    def note_move(self, old: Iterable[Storage], new: Collection[Storage]) -> None:
        for storage in old:
            self._moves.setdefault(storage, set()).update(each for each in new if each is not storage)

    def _with_successors(self, known: dict[Storage, int]) -> dict[Storage, int]:
        found, waiting = dict(known), list(known)
        while waiting:
            for storage in self._moves.get(waiting.pop(), ()):
                waiting += [] if storage in found else [storage]
                found[storage] = 0
        return found

    def may_be_a_copy(self, storage: Storage) -> bool:
        return storage in self._with_successors(self._given)

    @property
    def is_copy_written(self) -> bool:
        return any(storage.writes for storage in self._with_successors(self._given))

    @property
    def is_written(self) -> bool:
        known = (*self._with_successors(self._taken).items(), *self._with_successors(self._given).items())
        is_exposed = self._program.has_callback and any(isinstance(each, CallersStorage) for each in self._taken)
        is_exposed |= any(storage in self._lent for storage, _ in known)
        return self._is_rewritten or is_exposed or any(storage.writes > writes for storage, writes in known)

    def can_tell(self, storages: Collection[Storage], containers: int) -> bool:
        """Return whether code that has some storages, and so many containers of arrays, could tell the copies."""
        given = len(self._with_successors(self._given).keys() & storages)
        has_original = self._is_shared or not self._with_successors(self._taken).keys().isdisjoint(storages)
        return bool(given + containers) and (has_original or (given > 0 and given + containers > 1))
