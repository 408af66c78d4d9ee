"""Decides which lists are values of the plan.

Every list starts as a real one. When a merge, a loop or an index shows that this will not do, the place where it was
made or read is noted, and the trace starts again with a stand-in there. So no holder is ever left with the real list.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from jitfuse.frontend.effects.results import Builder
from jitfuse.frontend.flow.lists.outside import Buffers
from jitfuse.frontend.flow.lists.stand_in import PlannedList, planned
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usage, Usages, joined, type_of_items
from jitfuse.frontend.flow.state import LengthVaries, State
from jitfuse.frontend.flow.values import Alternatives, Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.membrane import containers
from jitfuse.frontend.stand_ins.proxy import Handler, SequenceProxy, handler_of
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.dynamic import lists
from jitfuse.ops.dynamic.list_items import ItemType

_LONGEST_GUESS = (1 << 25) - 1


class Side(NamedTuple):
    """What one of two states has at some position."""

    value: Any
    state: State
    condition: Node  # under which that state is the one that counts


def real_list(value: Any) -> list[Any] | None:
    """Return a list that is not a value of the plan, given what traced code holds for it."""
    is_outside = type(value) is SequenceProxy and type(handler_of(value)) is containers.List
    return handler_of(value).real if is_outside else value if type(value) is list else None


class Lists:
    """The lists of one pass of a trace."""

    def __init__(self, values: Values, usages: Usages) -> None:
        self.values, self._usages = values, usages
        self._origins: dict[int, tuple[list[Any], Hashable]] = {}  # of the real lists, by their ids
        self._buffers: list[Buffers] = []

    def forget(self) -> None:
        self._origins.clear()

    def _including(self, item: ItemType | None, items: Sequence[Any]) -> ItemType | None:
        with self.values.program.active():
            return joined(item, type_of_items(self.values, items)) if items else item

    def _usage(self, origin: Hashable, real: list[Any]) -> Usage | None:
        """Return None if the list is to stay a real one."""
        usage = self._usages.get(origin)
        item = usage and self._including(usage.item, usage.needed(real))
        if not usage or not item:
            self._origins[id(real)] = real, origin
            return None
        capacity = max(usage.capacity, lists.capacity_for(len(real) * usage.is_whole))
        if (item, capacity) != (usage.item, usage.capacity):
            self._usages[origin] = usage._replace(item=item, capacity=capacity)
            raise ListsChanged
        return usage

    def made(self, value: Any, origin: Hashable) -> Any:
        """Return what traced code gets for a value that, if it is a list, nothing holds yet."""
        if type(value) is not list or id(value) in self._origins or not (usage := self._usage(origin, value)):
            return value

        def fields_of(item: Any) -> list[Any]:
            return list(map(self.values.operand, item if usage.item.tuple_class else [item]))

        with self.values.program.active():
            return PlannedList(
                self.values, self._usages, origin, lists.List.of(usage.item, usage.capacity, value, fields_of), []
            ).proxy

    def from_outside(self, real: list[Any], slot: int) -> Handler | None:
        """Return the handler of a list that is data, and None for one whose reads are guarded."""
        guards = self.values.trace.guards
        if type(real) is not list or not (usage := self._usage(name := guards.names[slot], real)):
            return None
        guards.test("type", [slot], list)
        with self.values.program.active():
            self._buffers.append(buffers := Buffers(self.values, usage, real, slot))
        handler = PlannedList(self.values, self._usages, name, buffers.value, real, slot)
        handler.skipped = buffers.skipped
        return handler

    def _likely_length(self) -> int:
        """Return the number of turns of the loops that are open, or of items in the largest array, within reason."""
        turns = math.prod(
            counter.extent for counter in self.values.trace.symbols.predicates if counter.extent < 1 << 32
        )
        return min(
            max(
                [turns, *(storage.array.size for storage in self.values.program.inputs.values() if not storage.is_made)]
            ),
            _LONGEST_GUESS,
        )

    def _learn(self, real: list[Any], item: ItemType | None, is_appended: bool = False) -> bool:
        if not item or id(real) not in self._origins or (origin := self._origins[id(real)][1]) in self._usages:
            return False
        capacity = max(lists.capacity_for(0 if is_appended else len(real)), 1 << self._likely_length().bit_length())
        self._usages[origin] = Usage(item, capacity, is_whole=not is_appended, is_written=is_appended)
        return True

    # Each of these starts the trace again if it can, and otherwise returns.

    def learn(self, value: Any, *new: Any) -> None:
        """Take note that a list is to hold some new items, or is used in a way that a real one cannot serve."""
        if (real := real_list(value)) is None:
            return
        appended = () if real is value else handler_of(value).appended  # type: ignore[attr-defined]
        if self._learn(real, self._including(None, [*real, *appended, *new])):
            raise ListsChanged

    def learn_from(self, error: Exception) -> None:
        if not isinstance(error, LengthVaries) or not (found := self._origins.get(error.list_id)):
            return
        if self._learn(found[0], self._including(None, error.items), error.is_appended):
            raise ListsChanged

    def learn_together(self, options: Sequence[Any]) -> None:
        """Take note that the lists among these values are to have the same type."""
        reals = [real for real in map(real_list, options) if real is not None]
        known = next((handler.value.item for handler in map(planned, options) if handler), None)
        item = self._including(known, [each for real in reals for each in real])
        if sum(self._learn(real, item) for real in reals):
            raise ListsChanged

    def learn_replaced(self, old: Any, new: Any, head: State) -> None:
        """Take note of a value at the start of a turn, and of what takes its place for the next."""
        before, after = (
            [x for _, x in value.cases] if type(value) is Alternatives else [value] for value in (old, new)
        )
        is_made = any(x is not old and (planned(x) or (type(x) is list and id(x) not in head.holders)) for x in after)
        if is_made and any(planned(x) or real_list(x) is not None for x in before):
            self.learn_together([*before, *after])

    # Lists that take one another's place

    def _private(self, side: Side, other: Side) -> tuple[Node, PlannedList] | None:
        """Return a list that a value may be, and when it is, if nothing else in either state holds that list."""
        is_alternatives = type(side.value) is Alternatives
        for condition, option in self.values.cases(side.value) if is_alternatives or planned(side.value) else ():
            if (handler := planned(option)) and handler.planned:
                storage = handler.value.size.storage
                if side.state.references[storage] == 1 and not other.state.references[storage]:
                    return conditions.all_of([side.condition, condition]), handler
        return None

    def united(self, a: Side, b: Side) -> tuple[Any, Any]:
        """Return both values. If each may be a list that only it holds, the older list now stands for the newer too."""
        if not (mine := self._private(a, b)) or not (theirs := self._private(b, a)):
            return a.value, b.value
        (_, old), (is_new, new) = sorted([mine, theirs], key=lambda case: case[1].value.size.storage.number)
        if not old.value.item.is_like(new.value.item):
            return a.value, b.value
        old.admit(new.value.item, new.value.capacity)
        old.value.take_over(new.value, is_new)

        def replaced(value: Any) -> Any:
            if type(value) is Alternatives:
                return Alternatives([(condition, replaced(option)) for condition, option in value.cases])
            return old.proxy if value is new.proxy else value

        return replaced(a.value), replaced(b.value)

    # For the plan's entry

    @property
    def has_stores(self) -> bool:
        return any(usage.is_written for usage in self._usages.values())

    @property
    def packed_items(self) -> int:
        return sum(buffers.packed_items for buffers in self._buffers)

    @property
    def claimed(self) -> list[int]:
        return [
            buffers.slot
            for buffers in self._buffers
            if buffers.usage.is_written and (buffers.usage.is_whole or buffers.usage.last)
        ]

    def after_stores(self, build: Builder) -> Builder:
        """Return a builder that first brings the lists from outside up to date."""

        def stores_first(script: Script, first: int) -> int:
            for buffers in self._buffers:
                buffers.add_store(script)
            return build(script, first)

        return stores_first
