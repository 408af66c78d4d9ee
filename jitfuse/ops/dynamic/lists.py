"""Lists whose length only the plan knows. Each is a length and some columns, which are all written in place.

An operation that Python would refuse, or that needs more room than the columns have, exits before it writes anything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions, convert
from jitfuse.ops.core.array import Array, Raw, Recipe, new
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import extents, list_items, unions
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Optional, Scalars, Tuples
from jitfuse.ops.dynamic.scalar_code import Int, op
from jitfuse.ops.scalars.python_ints import python_int

Parts = Sequence[Any]  # an item, as a node for each column. None stands for any value

_LEAST_CAPACITY = 1 << 21  # items. Memory that is not touched costs only addresses
_LEAST_BYTES, _MOST_BYTES = 1 << 27, 1 << 31  # of a column of arrays
_OUTSIDE = "an index of a list is out of range"


def capacity_for(kind: Kind, length: int, likely: int) -> int:
    """Return how many items to make room for, given how many there are at first and may come. It is a power of two."""
    size = max([1, *(dtype.itemsize * math.prod(shape) for dtype, shape in kind.columns)])
    counts = min(_LEAST_CAPACITY - 1, _LEAST_BYTES // size), min(likely, _MOST_BYTES // size), 4 * length + 3
    return 1 << max(counts).bit_length()


def integer(value: Raw) -> Int:
    """Return an index, or an end of a slice."""
    types = unions.types_of(value)
    if not types or not all(issubclass(kind, int | np.integer) and np.can_cast(kind, int) for kind in types.members):
        raise Unsupported("an index of a list that may not be an integer")
    if isinstance(value, int | np.integer):
        return int(value)
    return conditions.selected([(c, convert.asarray(x, np.int64).node) for c, x in unions.cases(value)])


def recast(parts: Parts, old: Kind, kind: Kind) -> list[Any]:
    """Return an item as one of a kind that includes its own."""
    if old in (kind, NOTHING):
        return list(parts) or [None] * len(kind.columns)
    if isinstance(kind, Optional) and isinstance(old, Optional):
        return [parts[0], *recast(parts[1:], old.kind, kind.kind)]
    if isinstance(kind, Optional):
        return [conditions.known(True), *recast(parts, old, kind.kind)]
    if isinstance(kind, Tuples) and isinstance(old, Tuples):
        fields = zip(list_items.shared_out(old.fields, parts), kind.fields)
        return [part for (field, own), wider in fields for part in recast(own, field, wider)]
    if isinstance(kind, Scalars) and isinstance(old, Scalars):
        return unions.parts(unions.from_parts(old.types, [new(part, scalar=True) for part in parts]), kind.types)
    return list(parts)


def new_columns(kind: Kind, capacity: int) -> list[Array]:
    return [code.column(capacity, dtype, shape) for dtype, shape in kind.columns]


def places_of(capacity: int, first: int, length: int) -> slice | np.ndarray:
    """Return where the items of a list lie in its columns, which they may wrap round."""
    return slice(first, first + length) if first + length <= capacity else np.arange(first, first + length) % capacity


def _real(make: Callable[[list[Any]], Any], kind: Kind, capacity: int, length: Any, first: Any, *sources: Any) -> Any:
    return make(list_items.unpack(kind, places_of(capacity, int(first), int(length)), sources))


def _views(length: Any, rows: np.ndarray) -> list[np.ndarray]:
    return list(rows[: int(length)])


class Items:
    """Python's operations on a list. A subclass says where the items lie, and how room is made for more."""

    item: Kind
    capacity: int
    columns: Sequence[Array]

    @property
    def arrays(self) -> tuple[Array, ...]:
        raise NotImplementedError

    @property
    def length(self) -> Node:
        raise NotImplementedError

    def resize(self, length: Int) -> None:
        raise NotImplementedError

    def reserve(self, length: Int) -> None:
        """Make room for this many items, or exit."""
        raise NotImplementedError

    def place(self, position: Int) -> Int:
        """Return where in the columns the item at a position lies, or the items at an array of positions."""
        raise NotImplementedError

    def python_length(self) -> Array:
        return python_int(new(self.length), (0, self.capacity))

    # Items, at positions that are known to be in range

    def get(self, position: Int) -> list[Node]:
        place = self.place(position)
        return [code.load(column, place) for column in self.columns]

    def set(self, position: Int, parts: Parts) -> None:
        place = self.place(position)
        for column, part in zip(self.columns, parts):
            if part:
                code.store(column, place, part)

    def copy(self, to: Int, source: Items, start: Int, count: Int, step: int = 1) -> None:
        def move(done: Node) -> None:
            parts = source.get(op("add", start, op("multiply", done, step)))
            self.set(op("add", to, done), recast(parts, source.item, self.item))

        code.for_each(count, move)

    # Python's operations

    def fill(self, items: Sequence[Any], parts_of: Callable[[Any], Parts]) -> None:
        """Give an empty list its first items, of which `parts_of` takes apart those that are not constants."""
        constants = [np.zeros(len(items), dtype) for dtype, _ in self.item.columns]
        if len(items) > 2 and all(each is items[0] for each in items):
            self.repeat(parts_of(items[0]), len(items))
        elif len(items) > 2 and list_items.pack(self.item, items, constants):
            tables = [new(current().graph.constant(values)) for values in constants]
            self.reserve(len(items))
            code.for_each(len(items), lambda at: self.set(at, [code.load(table, at) for table in tables]))
            self.resize(len(items))
        elif items:
            self.reserve(len(items))
            for position, each in enumerate(items):
                self.set(position, parts_of(each))
            self.resize(len(items))

    def repeat(self, parts: Parts, count: Int) -> None:
        """Fill an empty list with one item."""
        self.reserve(count)
        code.for_each(count, lambda position: self.set(position, parts))
        self.resize(count)

    def position(self, index: Int) -> Int:
        """Return the position that an index means."""
        if self.item is NOTHING:
            raise Unsupported("an item of a list that is always empty")
        program, length = current(), self.length
        if not isinstance(index, int):
            position = op("where", op("less", index, 0), op("add", index, length), index)
            program.exit_if(conditions.any_of([op("less", position, 0), op("less_equal", length, position)]), _OUTSIDE)
            return position
        least, version = -index if index < 0 else index + 1, self._version()
        if not any(program.has_added((_OUTSIDE, version, checked)) for checked in range(least, least + 4)):
            program.exit_if(is_short := op("less", length, least), _OUTSIDE)
            program.note_added((_OUTSIDE, version, least), is_short)
        return op("add", length, index) if index < 0 else index

    def _version(self) -> object:
        """Return something that is the same for as long as the length is."""
        raise NotImplementedError

    def append(self, *items: Parts) -> None:
        length = self.length
        self.reserve(grown := op("add", length, len(items)))
        for offset, parts in enumerate(items):
            self.set(op("add", length, offset) if offset else length, parts)
        self.resize(grown)

    def extend(self, other: Items, start: Int = 0, count: Int | None = None, step: int = 1) -> None:
        length, count = self.length, other.length if count is None else count
        self.reserve(grown := op("add", length, count))
        self.copy(length, other, start, count, step)
        self.resize(grown)

    def insert(self, index: Int, parts: Parts) -> None:
        (position, count), length = self.span(index, None, 1), self.length
        self.reserve(grown := op("add", length, 1))

        def move(done: Node) -> None:
            self.set(to := op("subtract", length, done), self.get(op("subtract", to, 1)))

        code.for_each(count, move)
        self.set(position, parts)
        self.resize(grown)

    def delete(self, start: Int, count: Int) -> None:
        left = op("subtract", self.length, count)
        self.copy(start, self, op("add", start, count), op("subtract", left, start))
        self.resize(left)

    def pop(self, index: Int) -> list[Node]:
        parts = self.get(position := self.position(index))
        self.resize(position) if isinstance(index, int) and index == -1 else self.delete(position, 1)
        return parts

    def reverse(self) -> None:
        def swap(left: Node) -> None:
            first, second = self.get(left), self.get(right := op("subtract", last, left))
            self.set(left, second)
            self.set(right, first)

        last = op("subtract", self.length, 1)
        code.for_each(op("right_shift", self.length, 1), swap)

    def find(self, matches: Callable[[Parts], Node]) -> Node:
        """Return the position of the first item that matches, or the length if there is none."""

        def turn(before: Node) -> tuple[Node, list[Int]]:
            is_other = conditions.negated(matches(self.get(position := op("add", before, 1))))
            return conditions.all_of([op("less", position, length), is_other]), [position]

        length = self.length
        return code.repeat(turn, -1)[0]

    def span(self, start: Int | None, stop: Int | None, step: int) -> tuple[Int, Node]:
        """Return the first position of a slice, and how many items it has."""
        length = self.length
        low, high = (0, length) if step > 0 else (-1, op("subtract", length, 1))

        def clamped(end: Int | None, default: Int) -> Int:
            if end is None:
                return default
            return op("where", op("less", end, 0), op("maximum", op("add", end, length), low), op("minimum", end, high))

        first, last = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
        reach = op("maximum", op("subtract", *(last, first)[:: 1 if step > 0 else -1]), 0)
        return first, reach if abs(step) == 1 else op("floor_divide", op("add", reach, abs(step) - 1), abs(step))


class List(Items):
    """A list with columns of its own. One that has a `first` place wraps round them, so both its ends are cheap."""

    def __init__(
        self,
        item: Kind,
        capacity: int,
        size: Array,
        first: Array | None,
        columns: Sequence[Array],
        inner: Sequence[Any] = (),
    ) -> None:
        """`inner` has the pools of the lists among its items."""
        self.item, self.capacity, self.size, self.first, self.columns = item, capacity, size, first, columns
        self.inner, self.gives_views = inner, False
        self.make: Callable[[list[Any]], Any] = list  # gives the real container of some items

    @classmethod
    def empty(cls, item: Kind, capacity: int, is_ring: bool = False, inner: Sequence[Any] = ()) -> Self:
        first = code.variable(0) if is_ring else None
        return cls(item, capacity, code.variable(0), first, new_columns(item, capacity), inner)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.size, *([] if self.first is None else [self.first]), *self.columns

    @property
    def length(self) -> Node:
        return code.as_node(0) if self.item == NOTHING else code.read(self.size)

    def _version(self) -> object:
        return self.size.storage.value

    def resize(self, length: Int) -> None:
        code.assign(self.size, length)

    def reserve(self, length: Int) -> None:
        if not isinstance(length, int) or length > self.capacity:
            current().exit_if(op("greater", length, self.capacity), f"a list grows past {self.capacity} items")

    def place(self, position: Int) -> Int:
        if self.first is None:
            return position
        return op("bitwise_and", op("add", code.read(self.first), position), self.capacity - 1)

    def recipe(self) -> Recipe:
        if self.gives_views:
            return Recipe(_views, (self.size.storage, *self.columns))
        storages = [array.storage for array in self.columns]
        first = 0 if self.first is None else self.first.storage
        make = functools.partial(_real, self.make, self.item, self.capacity)
        return Recipe(make, (self.size.storage, first, *storages, *self.inner))

    def view(self, position: Int) -> Array:
        """Return the array at a position as a view, for a list of arrays that only grows."""
        (column,), node = self.columns, code.as_node(position)
        current().enter(column.storage)
        row = position if isinstance(position, int) else extents.place(node, self.capacity - 1, node)
        return column.viewed(column.shape[1:], (row, *ix.axes(column.shape[1:])))

    def insert(self, index: Int, parts: Parts) -> None:
        if self.first is None or not isinstance(index, int) or index:
            return super().insert(index, parts)
        self.reserve(grown := op("add", self.length, 1))
        code.assign(self.first, self.place(-1))
        self.set(0, parts)
        self.resize(grown)

    def delete(self, start: Int, count: Int) -> None:
        if self.first is None or not isinstance(start, int) or start:
            return super().delete(start, count)
        left = op("subtract", self.length, count)
        code.assign(self.first, op("where", op("equal", left, 0), 0, self.place(count)))  # to touch less memory
        self.resize(left)

    def take_over(self, other: Self, condition: Node) -> None:
        """Become a copy of another list, which has no more room than this one, where a condition holds."""
        with code.unseen():
            self.copy(0, other, 0, op("where", condition, other.length, 0))
            self.resize(op("where", condition, other.length, self.length))
