"""Dicts and sets whose keys only the plan knows.

The entries are a list, in the order in which they came. An index holds their positions, each at or after the slot that
its key's hash gives. It is at most half full, and has spare slots at its end, so a search never wraps round.

An entry that is removed stays, marked as gone. A set also notes each removal as an entry, since its order in Python
depends on its whole history, which is replayed to make the real one.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Node
from jitfuse.ops.core import conditions, primitives
from jitfuse.ops.core.array import Array, Recipe
from jitfuse.ops.core.program import current
from jitfuse.ops.dynamic import list_items, ordering
from jitfuse.ops.dynamic import scalar_code as code
from jitfuse.ops.dynamic.list_items import NOTHING, Kind, Scalars, Tuples, shared_out
from jitfuse.ops.dynamic.lists import Items, List, Parts
from jitfuse.ops.dynamic.scalar_code import Int, op
from jitfuse.ops.dynamic.unions import Types

PRESENT, GONE, REMOVAL = 1, 0, -1  # the states of an entry
INDEX_DTYPE = np.dtype(np.int32)

_STATES = Scalars(Types((np.int8,)))
_SPREAD = -0x61C8864680B583EB  # 2**64 divided by the golden ratio
_FIRST_BITS = 6  # of the number of slots, which doubles as the table grows
_FREE = -1


def can_be_keys(kind: Kind) -> bool:
    """Return whether items are numbers, or tuples of them, that are equal just when their payloads are."""
    return kind == NOTHING or (
        ordering.is_of_numbers(kind) and all(len(leaf.types.carriers) == 1 for leaf in kind.leaves)  # type: ignore[attr-defined]
    )


def _payloads(key: Kind, parts: Sequence[Any]) -> list[Any]:
    return [own[-1] for _, own in shared_out(key.leaves, parts)]


def _home(payloads: Sequence[Any], bits: Any, apply: Callable[..., Any], word: Callable[[Any], Any]) -> Any:
    """Return the first slot of a key. The same steps serve the graph and NumPy."""
    mixed = 0
    for payload in payloads:
        mixed = apply("add", mixed, word(payload))
        mixed = apply("multiply", apply("bitwise_xor", mixed, apply("right_shift", mixed, 32)), _SPREAD)
    mask = apply("subtract", apply("left_shift", 1, bits), 1)
    return apply("bitwise_and", apply("right_shift", mixed, apply("subtract", 64, bits)), mask)


def _word(payload: Node) -> Node:
    if payload.dtype.kind != "f":
        return code.cast(payload, np.int64)
    graph = current().graph
    bits = graph.elementwise("bitcast", code.cast(payload, np.float64), dtype=np.int64)
    return op("bitwise_and", bits, 2**63 - 1)  # the two zeros are one key


def _real_word(payload: np.ndarray) -> np.ndarray:
    is_float = payload.dtype.kind == "f"
    return payload.astype(np.float64).view(np.int64) & (2**63 - 1) if is_float else payload.astype(np.int64)


class Layout(NamedTuple):
    """What a table is made of. A set has no values."""

    key: Kind
    value: Kind | None
    capacity: int  # of entries, as a power of two
    removes: bool

    @property
    def fields(self) -> tuple[Kind, ...]:
        return self.key, *([] if self.value is None else [self.value]), *([_STATES] if self.removes else [])

    @property
    def entry(self) -> Tuples:
        return Tuples(tuple, self.fields)

    @property
    def most_bits(self) -> int:
        return max(self.capacity.bit_length(), _FIRST_BITS)

    @property
    def slots(self) -> int:
        return (3 << self.most_bits - 1) + 1

    def pack(self, real: Any, bits: np.ndarray, index: np.ndarray, columns: Sequence[np.ndarray]) -> bool:
        """Write a real dict or set to columns and their index. Return False if they cannot hold it."""
        count, own = len(real), [share for _, share in shared_out(self.fields, columns)]
        if not list_items.pack(self.key, list(real), own[0]):
            return False
        if self.value is not None and not list_items.pack(self.value, list(real.values()), own[1]):
            return False
        bits[...] = used = min(max((4 * count).bit_length(), _FIRST_BITS), self.most_bits)
        index[: (3 << used - 1) + 1] = _FREE
        if not count:
            return True
        if self.removes:
            columns[-1][:count] = PRESENT
        payloads = [payload[:count] for payload in _payloads(self.key, own[0])]
        homes = _home(payloads, used, lambda name, *operands: getattr(np, name)(*operands), _real_word)
        order, steps = np.argsort(homes), np.arange(count)
        index[np.maximum.accumulate(homes[order] - steps) + steps] = order
        return not any(payload.dtype.kind == "f" and np.isnan(payload).any() for payload in payloads)

    def keys_gone(self, places: np.ndarray, columns: Sequence[np.ndarray]) -> list[Any]:
        """Return the real keys of those among some entries that are gone."""
        return list_items.unpack(self.key, places[columns[-1][places] == GONE], columns) if self.removes else []

    def replay(self, real: Any, places: Any, sources: Sequence[Any]) -> None:
        """Do to a real dict or set what some entries stand for."""
        count = len(self.entry.columns)
        inner, columns = iter(sources[count:]), [column[places] for column in sources[:count]]
        if self.removes and self.value is not None:
            columns = [column[columns[-1] == PRESENT] for column in columns]
        keys, *others = (kind.unpack(own, inner) for kind, own in shared_out(self.fields, columns))
        if self.value is not None:
            dict.update(real, zip(keys, others[0]))
        elif not self.removes:
            collections.deque(map(real.add, keys), 0)
        else:
            methods = map((real.add, real.discard).__getitem__, (columns[-1] == REMOVAL).tolist())
            collections.deque(map(operator.call, methods, keys), 0)


def _real(layout: Layout, make: Callable[[], Any], size: Any, *sources: Any) -> Any:
    layout.replay(real := make(), slice(int(size)), sources)
    return real


class Found(NamedTuple):
    """The end of a search."""

    slot: Node | None  # none if the key is known to be there
    entry: Node  # negative if the key is not there

    @property
    def is_missing(self) -> Node:
        return op("less", self.entry, 0) if self.slot else conditions.known(False)


class Table:
    def __init__(self, layout: Layout, entries: List, present: Array, bits: Array, index: Array) -> None:
        """`present` counts the entries that are not gone, if any can be."""
        self.layout, self.entries, self.present, self.bits, self.index = layout, entries, present, bits, index
        self.size, self.capacity = entries.size, layout.capacity
        self.make: Any = dict  # gives an empty real container; or the recipe of what does
        self._key_columns = entries.columns[: len(layout.key.columns)]
        self._value_columns = entries.columns[len(self._key_columns) : len(entries.columns) - layout.removes]

    @classmethod
    def empty(cls, layout: Layout, inner: Sequence[Any]) -> Self:
        entries, index = List.empty(layout.entry, layout.capacity, inner=inner), code.column(layout.slots, INDEX_DTYPE)
        table = cls(layout, entries, code.variable(0), code.variable(_FIRST_BITS), index)
        with code.unseen():
            table._free_slots((3 << _FIRST_BITS - 1) + 1)
        return table

    @property
    def arrays(self) -> tuple[Array, ...]:
        return *self.entries.arrays, self.present, self.bits, self.index

    def recipe(self) -> Recipe:
        storages = (array.storage for array in self.entries.arrays)
        return Recipe(functools.partial(_real, self.layout), (self.make, *storages, *self.entries.inner))

    @property
    def length(self) -> Node:
        return code.read(self.present if self.layout.removes else self.size)

    # The index

    def _slots(self) -> Node:
        return op("add", op("left_shift", 3, op("subtract", code.read(self.bits), 1)), 1)

    def _free_slots(self, count: Int) -> None:
        code.for_each(count, lambda slot: code.store(self.index, slot, _FREE))

    def _search(self, key: Parts, is_match: Callable[[Node], Node]) -> list[Node]:
        """Return the slot and the entry at which a search ends."""

        def turn(before: Node, _: Node) -> tuple[Node, list[Int]]:
            entry = code.cast(code.load(self.index, slot := op("add", before, 1)), np.int64)
            goes_on = conditions.all_of([op("greater_equal", entry, 0), conditions.negated(is_match(entry))])
            return goes_on, [slot, entry]

        home = _home(_payloads(self.layout.key, key), code.read(self.bits), op, _word)
        return code.repeat(turn, op("subtract", home, 1), 0)

    def _grow(self) -> None:
        def enter(entry: Node) -> None:
            slot, _ = self._search(self.key_at(entry), lambda _: conditions.known(False))
            code.store(self.index, slot, op("where", self.is_present(entry), entry, _FREE))

        code.assign(self.bits, op("minimum", op("add", code.read(self.bits), 1), self.layout.most_bits))
        self._free_slots(self._slots())
        code.for_each(self.entries.length, enter)

    # Entries

    def is_present(self, entry: Int) -> Node:
        if not self.layout.removes:
            return conditions.known(True)
        return op("equal", code.cast(code.load(self.entries.columns[-1], entry), np.int64), PRESENT)

    def key_at(self, entry: Int) -> list[Node]:
        return [code.load(column, entry) for column in self._key_columns]

    def value_at(self, entry: Int) -> list[Node]:
        return [code.load(column, entry) for column in self._value_columns]

    def set_value(self, entry: Int, value: Parts) -> None:
        for column, part in zip(self._value_columns, value):
            if part:
                code.store(column, entry, part)

    def _name(self, key: Parts, what: str) -> tuple[object, ...]:
        """Return a name for something that is known of a key, which holds until the table gains or loses one."""
        for scalar in (self.size, self.present):
            current().enter(scalar.storage)
        versions = self.size.storage, self.size.storage.value, self.present.storage.value
        return what, *versions, *map(_identity, _payloads(self.layout.key, key))

    def note_present(self, key: Parts, entry: Node) -> None:
        current().note_added(self._name(key, "present"), op("copy", entry))

    def find(self, key: Parts) -> Found:
        """Search for a key, unless the same search has been made since the table last gained or lost one."""
        program, payloads = current(), _payloads(self.layout.key, key)

        def is_match(entry: Node) -> Node:
            stored = (code.load(column, entry) for column in _payloads(self.layout.key, self._key_columns))
            return conditions.all_of([*(op("equal", *pair) for pair in zip(stored, payloads)), self.is_present(entry)])

        if entry := program.has_added(self._name(key, "present")):
            return Found(None, entry)
        if entry := program.has_added(self._name(key, "entry")):
            return Found(program.has_added(self._name(key, "slot")), entry)
        ordering.exit_if_nan(self.layout.key, key)
        slot, entry = self._search(key, is_match)
        program.note_added(self._name(key, "slot"), slot)
        program.note_added(self._name(key, "entry"), entry)
        return Found(slot, entry)

    def entry_of(self, key: Parts) -> Node:
        """Return the entry of a key. The plan exits if there is none."""
        found = self.find(key)
        current().exit_if(found.is_missing, "a key is missing")
        self.note_present(key, found.entry)
        return found.entry

    def _require_room(self, condition: Node) -> None:
        is_full = conditions.all_of([condition, op("equal", self.entries.length, self.capacity)])
        current().exit_if(is_full, f"a dict or a set has had more than {self.capacity} keys")

    def _add_entry(self, parts: Parts, state: int) -> Node:
        self.entries.set(entry := self.entries.length, [*parts, *[code.as_node(state)] * self.layout.removes])
        self.entries.resize(op("add", entry, 1))
        return entry

    def add(self, key: Parts, value: Callable[[], Parts] = list) -> Node:
        """Add a key with a value if it is missing, and return its entry in either case."""
        if not (found := self.find(key)).slot:
            return found.entry
        self._require_room(is_missing := found.is_missing)
        entry = op("where", is_missing, self.entries.length, found.entry)
        with code.when(is_missing):
            parts = [*key, *(value() or [None] * len(self._value_columns))]
            code.store(self.index, found.slot, self._add_entry(parts, PRESENT))
            if self.layout.removes:
                code.assign(self.present, op("add", self.length, 1))
            half = op("left_shift", 1, op("subtract", code.read(self.bits), 1))
            with code.when(op("greater", self.entries.length, half)):
                self._grow()
        self.note_present(key, entry)
        return entry

    def remove(self, found: Found) -> None:
        """Remove a key if it is there."""
        is_there = conditions.negated(found.is_missing)
        if self.layout.value is None:
            self._require_room(is_there)
        with code.when(is_there):
            code.store(self.entries.columns[-1], found.entry, GONE)
            code.assign(self.present, op("subtract", self.length, 1))
            if self.layout.value is None:
                self._add_entry(self.key_at(found.entry), REMOVAL)

    def fill(self, real: Any) -> bool:
        """Give an empty table the entries of a dict, or just its keys. Return False unless all are constants."""
        layout, bits = self.layout._replace(capacity=4 << len(real).bit_length()), np.zeros((), np.int64)
        if any(shape for _, shape in layout.entry.columns) or layout.capacity > self.capacity:
            return False
        index = np.full(layout.slots, _FREE, INDEX_DTYPE)
        columns = [np.zeros(len(real), dtype) for dtype, _ in layout.entry.columns]
        if not layout.pack(real, bits, index, columns):
            return False
        for array, values in zip((self.index, *self.entries.columns), (index, *columns)):
            current().enter(array.storage)
            array.storage.write(values.shape, ix.axes(values.shape), current().graph.constant(values))
        for scalar, value in ((self.size, len(real)), (self.present, len(real)), (self.bits, int(bits))):
            code.assign(scalar, value)
        return True

    def clear(self) -> None:
        for scalar, value in ((self.size, 0), (self.present, 0), (self.bits, _FIRST_BITS)):
            code.assign(scalar, value)
        self._free_slots((3 << _FIRST_BITS - 1) + 1)

    def list_into(self, items: Items, parts_at: Callable[[Node], Parts]) -> None:
        """Fill an empty list with something of each entry that is present."""

        def add(entry: Node) -> None:
            with code.when(self.is_present(entry)):
                items.set(position := items.length, parts_at(entry))
                items.resize(op("add", position, 1))

        items.reserve(self.length)
        code.for_each(self.entries.length, add)

    def take_over(self, other: Self, condition: Node) -> None:
        """Become a copy of another table of the same layout, where a condition holds."""
        with code.unseen(), code.when(condition):
            self.entries.take_over(other.entries, conditions.known(True))
            code.assign(self.present, code.read(other.present))
            code.assign(self.bits, code.read(other.bits))
            code.for_each(self._slots(), lambda slot: code.store(self.index, slot, code.load(other.index, slot)))


def _identity(node: Node) -> object:
    """Return something that is the same for two scalars only if they are equal."""
    node = primitives.uncopied(node)
    return (node.dtype, _identity(node.operands[0])) if node.op == "cast" else node
