"""Lists that are items of other containers. They share the columns of a pool, and each is known by a handle.

A list that outgrows its stretch of the columns moves to a new one, twice as long. Nothing is ever given back.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.ir.node import Node
from jitfuse.ops.core.array import Array, Recipe
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import list_items
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import NOTHING, Kind
from jitfuse.ops.dynamic.lists import Items, new_columns
from jitfuse.ops.dynamic.scalar_code import Int, op

_STRETCHES = 4  # the room in the columns, as a multiple of what one list may have


def _real_lists(kind: Kind, starts: Any, lengths: Any, *sources: Any) -> Callable[[list[int]], list[Any]]:
    """Return what gives the real lists that have some handles, and the same ones each time."""
    made: dict[int, list[Any]] = {}

    def real(handles: list[int]) -> list[Any]:
        if new := list(set(handles).difference(made)):
            ends = np.cumsum(counts := lengths[new])
            items = list_items.unpack(
                kind, np.repeat(starts[new] + counts - ends, counts) + np.arange(ends[-1]), sources
            )
            made.update(zip(new, map(items.__getitem__, map(slice, (ends - counts).tolist(), ends.tolist()))))
        return list(map(made.__getitem__, handles))

    return real


def _real_list(real: Callable[[list[int]], list[Any]], handle: Any, count: Any) -> list[Any] | None:
    """The handle of a list that is only one of several options may be anything."""
    return real([int(handle)])[0] if 0 <= handle < count else None


class Pool:
    """Lists that traced code makes."""

    def __init__(self, item: Kind, capacity: int, inner: Sequence[Pool]) -> None:
        """Make room for `capacity` lists, and as many items in one. It must be made outside any loop that uses it."""
        self.item, self.capacity, self.inner = item, capacity, inner
        self.handles, self.used = code.variable(0), code.variable(0)
        self.starts, self.lengths, self.rooms = (code.column(capacity) for _ in range(3))
        self.columns: Sequence[Array] = new_columns(item, _STRETCHES * capacity)

    def allocated(self, room: Int) -> Node:
        """Return the start of a new stretch of the columns."""
        end = op("add", start := code.read(self.used), room)
        current().exit_if(
            op("greater", end, _STRETCHES * self.capacity), "the lists in a container have too many items"
        )
        code.assign(self.used, end)
        return start

    def new_handle(self, room: int) -> Node:
        """Make an empty list."""
        handle = code.read(self.handles)
        current().exit_if(op("equal", handle, self.capacity), f"more than {self.capacity} lists are made")
        with code.unseen():
            for table, value in ((self.starts, self.allocated(room)), (self.lengths, 0), (self.rooms, room)):
                code.store(table, handle, value)
            code.assign(self.handles, op("add", handle, 1))
        return handle

    @property
    def count(self) -> Any:
        """How many lists it has, for a recipe."""
        return self.handles.storage

    def recipe(self) -> Recipe:
        storages = (array.storage for array in (self.starts, self.lengths, *self.columns))
        return Recipe(functools.partial(_real_lists, self.item), (*storages, *self.inner))


class PackedLists(Pool):
    """The lists in a container from outside, which the plan only reads."""

    def __init__(self, item: Kind, starts: Array, lengths: Array, columns: Sequence[Array], real: Recipe) -> None:
        """`real` gives the real lists, by their handles."""
        self.item, self.capacity, self.inner = item, operator.index(starts.shape[0]), ()
        self.starts, self.lengths, self.columns, self._real = starts, lengths, columns, real

    def new_handle(self, room: int) -> Node:
        raise Unsupported("a new list beside those of a container from outside")

    @property
    def count(self) -> Any:
        return Recipe(len, (self._real,))

    def recipe(self) -> Recipe:
        return Recipe(lambda lists: lambda handles: list(map(lists.__getitem__, handles)), (self._real,))


class PooledList(Items):
    def __init__(self, pool: Pool, handle: Array, room: int = 0) -> None:
        """The list is known to have this much `room`."""
        self.pool, self.handle, self._room = pool, handle, room
        self.item, self.capacity, self.columns = pool.item, pool.capacity, pool.columns

    @property
    def arrays(self) -> tuple[Array, ...]:
        return (self.handle,)

    def _own(self, table: Array) -> Node:
        return code.load(table, code.read(self.handle))

    @property
    def length(self) -> Node:
        return code.as_node(0) if self.item == NOTHING else self._own(self.pool.lengths)

    def _version(self) -> object:
        return self.pool.lengths.storage.value, self.handle.storage.value

    def resize(self, length: Int) -> None:
        code.store(self.pool.lengths, code.read(self.handle), length)

    def reserve(self, length: Int) -> None:
        if isinstance(length, int) and length <= self._room:
            return
        pool, handle = self.pool, code.read(self.handle)

        def move(position: Node) -> None:
            for column, part in zip(pool.columns, self.get(position)):
                code.store(column, op("add", start, position), part)

        with code.unseen(), code.when(op("greater", length, self._own(pool.rooms))):
            current().exit_if(op("greater", length, self.capacity), f"a list grows past {self.capacity} items")
            room = op("minimum", op("maximum", op("add", op("multiply", self.length, 2), 4), length), self.capacity)
            start = pool.allocated(room)
            code.for_each(self.length, move)
            code.store(pool.starts, handle, start)
            code.store(pool.rooms, handle, room)

    def place(self, position: Int) -> Int:
        return op("add", self._own(self.pool.starts), position)

    def recipe(self) -> Recipe:
        return Recipe(_real_list, (self.pool, self.handle.storage, self.pool.count))
