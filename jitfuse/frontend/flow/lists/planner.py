"""The containers of one pass of a trace, with what the merges of paths and the end of the trace ask of them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from jitfuse.base.errors import Reason, Unsupported
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists.growth import Growth
from jitfuse.frontend.flow.lists.packing import Packers
from jitfuse.frontend.flow.lists.stand_in import (
    Planned,
    planned,
)
from jitfuse.frontend.flow.lists.usage import ListsChanged, Usages, common, including
from jitfuse.frontend.flow.state import State
from jitfuse.frontend.flow.values import Alternatives, Values
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions
from jitfuse.ops.core.program import Storage
from jitfuse.ops.dynamic.list_items import NOTHING, Rows, holds


class Side(NamedTuple):
    """What one of two states has at some position."""

    value: Any
    state: State
    condition: Node  # under which that state is the one that counts


class Lists(Packers):
    def __init__(self, values: Values, usages: Usages) -> None:
        super().__init__(values, usages)
        self.growth = Growth(values)
        self._untraced: list[set[Any]] = []  # the storages that Python gets at each exit to code that was not traced

    # Containers that take one another's place

    def _private(self, side: Side, other: Side) -> tuple[Node, Planned] | None:
        """Return a container that a value may be, and when it is, if nothing else in either state holds that one."""
        is_alternatives = type(side.value) is Alternatives
        for condition, option in self.values.cases(side.value) if is_alternatives or planned(side.value) else ():
            if (handler := planned(option)) and handler.planned and not handler.usage.pool:
                storage = handler.value.size.storage
                if side.state.references[storage] == 1 and not other.state.references[storage]:
                    return conditions.all_of([side.condition, condition]), handler
        return None

    def united(self, a: Side, b: Side) -> tuple[Any, Any]:
        """Return both values. If each may be a container that only it holds, the older now stands for the newer too."""
        if not (mine := self._private(a, b)) or not (theirs := self._private(b, a)):
            return a.value, b.value
        (_, old), (is_new, new) = sorted([mine, theirs], key=lambda case: case[1].value.size.storage.number)
        if old.likeness != new.likeness or not including(old.usage, new.usage.item, new.usage.key):
            return a.value, b.value
        pairs = ((old, new), (new, old))
        if sum(self._note(x.origin, common(x.usage, y.usage)) for x, y in pairs):
            raise ListsChanged
        old.value.take_over(new.value, is_new)

        def replaced(value: Any) -> Any:
            if type(value) is Alternatives:
                return Alternatives([(condition, replaced(option)) for condition, option in value.cases])
            return old.proxy if value is new.proxy else value

        return replaced(a.value), replaced(b.value)

    # The identities of items

    def may_be_an_item(self, storage: Storage) -> bool:
        """Return whether an array may have come out of a container, and so be another object than Python's."""
        return storage in self._of_views or self.values.copied.may_be_a_copy(storage)

    def note_untraced(self, frame: Frame) -> None:
        """Take note that code which is not traced may run next, and do anything with what the frames hold."""
        if not all(usage.is_of_numbers for usage in self._usages.values()):
            self._untraced.append(set(State([self.values.trace.journal, *frame.roots()], self.values).references))

    def check_lent(self, storages: Collection[Storage]) -> None:
        """Raise `Unsupported` if a callback would get lists or arrays in a container, and could change them unseen."""
        pools = (pool.starts.storage for pool in self._pools.values() if pool)
        if any(storage in storages for storage in (*self._of_arrays, *pools)):
            raise Unsupported("a callback that is given the lists or the arrays in a container")
        self.values.copied.note_lent(storages)

    def _try_views(self) -> None:
        """Start the trace again, if some lists of arrays could give out views in place of copies."""
        usages = [
            (origin, usage._replace(gives_views=True))
            for origin, usage in self._usages.items()
            if isinstance(usage.item, Rows)
            and usage.key is NOTHING
            and not (usage.pool or usage.is_ring or type(origin) is str)
        ]
        if sum(self._note(*each) for each in usages):
            raise ListsChanged

    def check_identities(self, result: Any) -> None:
        """Raise `Abort` if anything could tell that the containers of the plan hold copies of arrays or of lists."""
        self._check_packed()
        copied, outside = self.values.copied, sum(holds(each.usage.item, Rows) for each in self._buffers)
        if self._of_arrays or outside:
            seen = [*self._untraced, set(State([self.values.trace.journal, result], self.values).references)]
            if copied.is_copy_written:
                self._try_views()
            if not self._of_views.isdisjoint(seen[-1]):
                raise Abort(Reason("the arrays in a list are written to, and then leave the function"))
            if copied.is_written or any(copied.can_tell(each, outside + len(each & self._of_arrays)) for each in seen):
                raise Abort(Reason("an array that is in a container has another holder, or is written to"))
