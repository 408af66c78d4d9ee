"""Takes containers from outside as data, and has a plan's entry bring the real ones up to date."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Hashable
from typing import Any

from jitfuse.base.errors import Reason
from jitfuse.frontend.effects.choices import Builder
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.lists.making import Makers, layout_of
from jitfuse.frontend.flow.lists.meter import Meter, losing
from jitfuse.frontend.flow.lists.outside import Buffers
from jitfuse.frontend.flow.lists.sequences import PlannedDeque, PlannedList
from jitfuse.frontend.flow.lists.stand_in import (
    Planned,
)
from jitfuse.frontend.flow.lists.tables import PlannedDict, PlannedSet, is_factory
from jitfuse.frontend.flow.lists.usage import Usage, Usages
from jitfuse.frontend.flow.retirement import Retirement
from jitfuse.frontend.flow.values import Values
from jitfuse.frontend.guards.script import Script
from jitfuse.frontend.stand_ins.proxy import Handler

_MAXLEN, _FACTORY = operator.attrgetter("maxlen"), operator.attrgetter("default_factory")
_HANDLERS: dict[type, type[Planned]] = {list: PlannedList, collections.deque: PlannedDeque, set: PlannedSet}


class Packers(Makers):
    def __init__(self, values: Values, usages: Usages) -> None:
        super().__init__(values, usages)
        self._buffers: list[Buffers] = []
        self._meters: dict[Hashable, Meter] = {}
        self.retirement = Retirement()

    def meter(self, origin: Hashable) -> Meter | None:
        return self._meters.get(origin)

    def _packed(self, real: Any, slot: int, name: str, usage: Usage) -> Any:
        """Return the plan's value for a container, or None if it cannot have one. The program must be active."""
        made, origins = [Buffers(self.values, usage, real, slot)], getattr(usage.item, "origins", ())
        value = made[0].as_table(layout_of(usage, type(real))) if isinstance(real, dict | set) else made[0].as_list()
        for inner in origins if value else ():
            self.update(inner, self._inner.get(inner) or self.usage(inner))
            made.append(Buffers(self.values, self.usage(inner), real, slot))
            self._pools[inner] = made[-1].as_pool()
        if not value or not all(map(self._pools.get, origins)):
            return None
        self._buffers += made
        if type(real) is not list or usage.is_heap or usage.is_ring or origins:
            meter = Meter(self.values, name, [buffers.stored_slot for buffers in made], self.retirement)
            self._meters |= dict.fromkeys((name, *origins), meter)
        return value

    def from_outside(self, real: Any, slot: int) -> Handler | None:
        """Return the handler of a container that is data, and None for one whose reads are guarded."""
        trace, membrane = self.values.trace, self.values.trace.membrane
        name, factory = trace.guards.names[slot], getattr(real, "default_factory", None)
        if not (factory is None or is_factory(factory)) or name in losing(trace.history):
            return None
        self._origins[id(real)] = real, name
        if name not in self._usages or not (usage := self._with_contents(self._usages[name], real)):
            return None
        self.update(name, usage)
        with self.values.program.active():
            if not (value := self._packed(real, slot, name, usage)):
                return None
        if type(real) is collections.deque:
            membrane.test("equal", membrane.read("call", slot, _MAXLEN), real.maxlen)
        elif type(factory) is types.FunctionType:
            factory = membrane.wrap(factory, membrane.read("call", slot, _FACTORY))
        elif type(real) is collections.defaultdict:
            membrane.test("is", membrane.read("call", slot, _FACTORY), factory)
        handler = _HANDLERS.get(type(real), PlannedDict)(self, name, value, real, slot)
        handler.skipped, handler.factory = None if usage.is_whole else self._buffers[-1].skipped, factory
        return handler

    def _check_packed(self) -> None:
        """Raise if a store of the function's own could change a list in a container that is packed."""
        trace = self.values.trace
        stores = [store.owner.real for store in trace.journal.all_stores()]
        written = [*stores, *(each.real for each in self._buffers if each.usage.is_written)]
        if any(each.usage.pool for each in self._buffers) and list in map(type, written):
            raise Abort(Reason("a list from outside is changed, and may be among those in a container"))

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

    def before_callback(self, script: Script) -> None:
        for buffers in (each for each in self._buffers if each.is_read):
            buffers.add_copy(script)

    def after_callback(self, script: Script) -> None:
        """Have a script fail if a callback has changed what is packed."""
        for buffers in (each for each in self._buffers if each.is_read):
            buffers.add_comparison(script)

    def after_stores(self, build: Builder, is_cut_short: bool = False) -> Builder:
        """Return a builder that first brings the containers from outside up to date, and counts the gain."""

        def stores_first(script: Script, first: int) -> int:
            for buffers in self._buffers:
                buffers.add_store(script)
            for meter in dict.fromkeys(self._meters.values()):
                meter.add_count(script, 0 if is_cut_short else self.values.trace.bill.time.saved_ns)
            return build(script, first)

        return stores_first
