"""Lists whose length only the plan knows. Each is a length and some columns, which are all written in place.

An operation that Python would refuse, or that needs more room than the columns have, exits before it writes anything.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.ir.node import Concatenate, Empty, Node
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.ops.core import conditions, convert, primitives
from jitfuse.ops.core.array import Array, Raw, Recipe, new
from jitfuse.ops.core.program import current
from jitfuse.ops.core.regions import Arm, Turn
from jitfuse.ops.dynamic import list_items, unions
from jitfuse.ops.dynamic.list_items import ItemType
from jitfuse.ops.scalars.python_ints import python_int

Int = Node | int  # an int64 scalar

_LEAST_CAPACITY = 1 << 21  # items. Memory that is not touched costs only addresses
_LONGEST = 1 << 50
_OUTSIDE = "an index of a list is out of range"


def capacity_for(length: int) -> int:
    """Return how many items to make room for, in a list that starts with this many."""
    return max(_LEAST_CAPACITY, 4 << length.bit_length())


def _node(value: Int) -> Node:
    return current().graph.constant(value, np.int64) if isinstance(value, int) else value


def _op(name: str, *operands: Int) -> Node:
    return current().graph.elementwise(name, *map(_node, operands))


def integer(value: Raw) -> Int:
    """Return an index, or an end of a slice."""
    types = unions.types_of(value)
    if not types or not all(issubclass(kind, int | np.integer) and np.can_cast(kind, int) for kind in types.members):
        raise Unsupported("an index of a list that may not be an integer")
    if isinstance(value, int | np.integer):
        return int(value)
    return conditions.selected([(c, convert.asarray(x, np.int64).node) for c, x in unions.cases(value)])


def _repeat(count: Node, body: Callable[[Node], None]) -> None:
    """Add a loop that runs a body for each position from 0 up to a count."""
    program, has_turns = current(), _op("greater", count, 0)
    assert program.sizes
    with Arm(program) as arm:
        position = new(_node(0)).storage
        with Turn(program, lambda storage: True) as turn:
            turn.enter(position)
            body(here := _op("copy", position.value))
            program.commit()
            following, counter = _op("add", here, 1), program.sizes.from_data(0, _LONGEST)
            turn.close(counter, UNBOUNDED, _LONGEST, {position: following}, _op("less", following, count), ())
        arm.close(has_turns, ())


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """Leave writes out of the count of effects, since they go to a list that nothing holds yet."""
    program = current()
    writes = program.writes
    yield
    program.writes = writes


@structure
class List:
    """An item is given and taken as a sequence of its fields."""

    item: ItemType
    size: Array  # a 0-d int64
    columns: Sequence[Array]

    @staticmethod
    def empty(item: ItemType, capacity: int) -> List:
        columns = [new(current().graph.add(Empty((), (capacity,), dtype))) for dtype in item.dtypes]
        return List(item, new(_node(0)), columns)

    @staticmethod
    def of(item: ItemType, capacity: int, items: Sequence[Any], fields_of: Callable[[Any], Sequence[Raw]]) -> List:
        """Return a list of items, of which `fields_of` takes apart those that are not constants."""
        made = List.empty(item, capacity)
        constants = [np.zeros(len(items), dtype) for dtype in item.dtypes]
        with _unseen():
            if len(items) > 2 and all(each is items[0] for each in items):
                parts = made._parts(fields_of(items[0]))
                _repeat(_node(len(items)), lambda position: made._write(position, parts))
            elif len(items) > 2 and list_items.pack(item, items, constants):
                for column, values in zip(made.columns, constants):
                    column.storage.write(values.shape, ix.axes(values.shape), current().graph.constant(values))
            else:
                for position, each in enumerate(items):
                    made._write(position, made._parts(fields_of(each)))
            made.resize(len(items))
        return made

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.size, *self.columns

    @property
    def capacity(self) -> int:
        return operator.index(self.columns[0].shape[0])

    @property
    def length(self) -> Node:
        current().enter(self.size.storage)
        return _op("copy", self.size.node)

    def python_length(self) -> Array:
        return python_int(new(self.length), (0, self.capacity))

    def resize(self, length: Int) -> None:
        self.size.storage.write((), (), _node(length))

    def recipe(self) -> Recipe:
        return Recipe(functools.partial(list_items.unpack, self.item, 0), tuple(a.storage for a in self.arrays))

    # Items, at positions that are known to be in range

    def _picks(self, position: Int) -> tuple[tuple[ix.Index], dict[ix.Var, Array]]:
        pick = primitives.pick(0, self.capacity)
        return (pick.index,), {pick: new(_node(position))}

    def _read(self, position: Int) -> list[Node]:
        for column in self.columns:
            current().enter(column.storage)
        mapping, picks = self._picks(position)
        return [primitives.gather(column, (), mapping, picks).node for column in self.columns]

    def _write(self, position: Int, parts: Sequence[Node | None]) -> None:
        mapping, picks = self._picks(position)
        for column, part in zip(self.columns, parts):
            if part:
                column.scatter((), mapping, picks, new(part))

    def _parts(self, fields: Sequence[Raw]) -> list[Node | None]:
        return [part for value, types in zip(fields, self.item.fields) for part in unions.parts(value, types)]

    def get(self, position: Int) -> list[Array | unions.Either]:
        parts = [new(part, scalar=True) for part in self._read(position)]
        return [unions.from_parts(types, own) for types, own in self.item.by_field(parts)]

    def set(self, position: Int, fields: Sequence[Raw]) -> None:
        self._write(position, self._parts(fields))

    def _copy(self, to: Int, source: List, start: Int, count: Node, step: int = 1) -> None:
        def move(done: Node) -> None:
            origin, target = _op("add", start, _op("multiply", done, step)), _op("add", to, done)
            self._write(target, source._read(origin) if source.item == self.item else self._parts(source.get(origin)))

        _repeat(count, move)

    # Python's operations

    def position(self, index: Int) -> Int:
        """Return the position that an index means."""
        program, length = current(), self.length
        if not isinstance(index, int):
            position = _op("where", _op("less", index, 0), _op("add", index, length), index)
            program.exit_if(
                conditions.any_of([_op("less", position, 0), _op("less_equal", length, position)]), _OUTSIDE
            )
            return position
        least, version = -index if index < 0 else index + 1, self.size.storage.value
        if not any(program.has_added((_OUTSIDE, version, checked)) for checked in range(least, least + 4)):
            program.exit_if(is_short := _op("less", length, least), _OUTSIDE)
            program.note_added((_OUTSIDE, version, least), is_short)
        return _op("add", length, index) if index < 0 else index

    def _reserve(self, length: Node) -> Node:
        current().exit_if(_op("greater", length, self.capacity), f"a list grows past {self.capacity} items")
        return length

    def append(self, *items: Sequence[Raw]) -> None:
        length, parts = self.length, list(map(self._parts, items))
        grown = self._reserve(_op("add", length, len(items)))
        for offset, each in enumerate(parts):
            self._write(_op("add", length, offset), each)
        self.resize(grown)

    def extend(self, other: List) -> None:
        length, count = self.length, other.length
        grown = self._reserve(_op("add", length, count))
        self._copy(length, other, 0, count)
        self.resize(grown)

    def delete(self, start: Int, count: Int) -> None:
        left = _op("subtract", self.length, count)
        self._copy(start, self, _op("add", start, count), _op("subtract", left, start))
        self.resize(left)

    def pop(self, index: Int) -> list[Array | unions.Either]:
        fields = self.get(position := self.position(index))
        self.resize(position) if isinstance(index, int) and index == -1 else self.delete(position, 1)
        return fields

    def span(self, start: Int | None, stop: Int | None, step: int) -> tuple[Int, Node]:
        """Return the first position of a slice, and how many items it has."""
        length = self.length
        low, high = (0, length) if step > 0 else (-1, _op("subtract", length, 1))

        def clamped(end: Int | None, default: Int) -> Int:
            if end is None:
                return default
            return _op(
                "where", _op("less", end, 0), _op("maximum", _op("add", end, length), low), _op("minimum", end, high)
            )

        first, last = clamped(start, low if step > 0 else high), clamped(stop, high if step > 0 else low)
        reach = _op("maximum", _op("subtract", *(last, first)[:: 1 if step > 0 else -1]), 0)
        return first, reach if abs(step) == 1 else _op("floor_divide", _op("add", reach, abs(step) - 1), abs(step))

    def sliced(self, start: Int | None = None, stop: Int | None = None, step: int = 1) -> List:
        (first, count), made = self.span(start, stop, step), List.empty(self.item, self.capacity)
        with _unseen():
            made._copy(0, self, first, count, step)
            made.resize(count)
        return made

    def take_over(self, other: List, condition: Node) -> None:
        """Become a copy of another list, which has no more room than this one, where a condition holds."""
        with _unseen():
            self._copy(0, other, 0, _op("where", condition, other.length, 0))
            self.resize(_op("where", condition, other.length, self.length))

    def to_array(self) -> Array:
        """Return `np.array(self)`. The plan exits where that has not the rank and dtype that all types give."""
        program, graph, length = current(), current().graph, self.length
        kinds = [[np.dtype(kind) for kind in types.members] for types in self.item.fields]
        dtype = np.result_type(*(each for field in kinds for each in field))
        if self.item.tuple_class or dtype != np.float64:
            program.exit_if(_op("equal", length, 0), "an array is made of an empty list")
        if not any(set(field) == {dtype} for field in kinds):
            self._require_some(dtype)
        shape = (program.define(length, 0, self.capacity, is_extent=True).symbol.index,)
        for column in self.columns:
            program.enter(column.storage)
        fields = []
        for types, parts in self.item.by_field([graph.reindex(c.node, shape, ix.axes(shape)) for c in self.columns]):
            flags, payloads = parts[: len(types.members) - 1], parts[len(types.members) - 1 :]
            payloads = [p if p.dtype.num == dtype.num else graph.elementwise("cast", p, dtype=dtype) for p in payloads]
            fields.append(conditions.selected(list(zip([*flags, flags], payloads))))  # type: ignore[list-item]
        if not self.item.tuple_class:
            return new(graph.elementwise("copy", fields[0]))
        columns = [graph.reindex(field, (*shape, 1), ix.axes((*shape, 1))[:1]) for field in fields]
        return new(graph.add(Concatenate(columns, (*shape, len(columns)), dtype, axis=1)))

    def _require_some(self, dtype: np.dtype) -> None:
        """Exit unless the list is empty, or an item has a field of this dtype."""
        found = new(_op("equal", self.length, 0))

        def look(position: Node) -> None:
            current().enter(found.storage)
            cases = [case for field in self.get(position) for case in unions.cases(field)]
            found.storage.write((), (), conditions.any_of([found.node, *(c for c, x in cases if x.dtype == dtype)]))

        with _unseen():
            _repeat(self.length, look)
        current().exit_if(conditions.negated(found.node), f"an array that is made of a list is not {dtype}")
