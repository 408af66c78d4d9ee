"""What a loop carries from turn to turn. The form of each value is widened until every turn leaves one that fits it.

A form lists what a position may hold: scalars of some types, objects that no turn changes, tuples, and arrays. Each
part that varies has a slot, which is a storage that only the loop knows of. An array that has no holder but the
positions that change moves from slot to slot, so buffers are swapped and not copied. A view whose place or size a turn
decides has a slot for each of the symbols in it.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow.state import Position, State, holder_of
from jitfuse.frontend.flow.values import (
    MOST_ALTERNATIVES,
    Alternatives,
    Structure,
    Values,
    is_same,
    is_tuple,
    items_in,
    structure_of,
)
from jitfuse.frontend.inspection.kinds import is_inert
from jitfuse.frontend.stand_ins.proxy import PROXIES, handler_of
from jitfuse.frontend.tape.recorder import Respecialised
from jitfuse.ir import symbols as in_graph
from jitfuse.ir.node import Empty, Node, Order, Shape
from jitfuse.ops.core import conditions
from jitfuse.ops.core.array import INT64, Array, new
from jitfuse.ops.core.program import CallersStorage, Storage
from jitfuse.ops.core.regions import pad
from jitfuse.ops.dynamic import unions
from jitfuse.ops.dynamic.unions import Case, OneOf, Types

# An int within these bounds that a turn moves by no more than the step is taken to stay there. To get far enough out
# to matter, it would need 2**46 turns.
COUNT_BOUNDS, _COUNT_STEP = (-(2**50), 2**50), 16

Key = tuple[Any, ...]  # of a slot


class Slot(NamedTuple):
    shape: Shape
    dtype: np.dtype
    order: Order


_SIZE = Slot((), np.dtype(np.int64), ())


class _View(NamedTuple):
    """An array in a slot, or a view that moves over an older storage."""

    slot: Key | Storage
    array: Array  # one like it, perhaps in some other storage
    symbols: tuple[ix.Symbol, ...]  # in its view, that belong to one turn

    def _form(self) -> tuple[Any, ...]:
        a, names = self.array, {s: ix.Symbol(f"m{at}", s.extent).index for at, s in enumerate(self.symbols)}
        return *in_graph.bound(a.geometry, names), a.dtype, a.part, a.writeable, a.is_view

    def matches(self, other: _View) -> bool:
        return self.slot == other.slot and ix.same_form(self._form(), other._form())


class Inside(NamedTuple):
    """What belongs to one turn."""

    symbols: Collection[ix.Symbol] = ()
    is_own: Callable[[Storage], bool] = lambda storage: False

    def symbols_in(self, sizes: tuple[Any, ...]) -> tuple[ix.Symbol, ...]:
        """Return those of the turn's symbols that some sizes hold, the oldest first."""
        found = set(in_graph.symbols_in(sizes)) if self.symbols else ()
        return tuple(symbol for symbol in self.symbols if symbol in found)


@dataclasses.dataclass
class Form:
    types: Types | None = None
    objects: list[Any] = dataclasses.field(default_factory=list)  # as definitions take them
    tuples: list[Structure] = dataclasses.field(default_factory=list)  # whose items have forms of their own
    views: list[_View] = dataclasses.field(default_factory=list)

    @property
    def variants(self) -> list[tuple[str, int]]:
        counts = {"scalar": bool(self.types), "tuple": len(self.tuples), "object": len(self.objects)}
        return [(kind, at) for kind, count in (counts | {"view": len(self.views)}).items() for at in range(count)]


def widened(known: Types | None, seen: Types) -> Types:
    """Return types that include both, with bounds that are likely to hold for every turn."""
    slack = _COUNT_STEP if known and int in known.members else 0
    is_count = COUNT_BOUNDS[0] - slack <= seen.bounds[0] and seen.bounds[1] <= COUNT_BOUNDS[1] + slack
    seen = Types(seen.members, (COUNT_BOUNDS if is_count else INT64) if int in seen.members else (0, 0), False)
    return known | seen if known else seen | seen


class CarriedState:
    def __init__(self, values: Values, entry: State) -> None:
        self._values, self._entry, self._graph = values, entry, values.program.graph
        self.forms: dict[Position, Form] = {}
        self.slots: dict[Key, Slot] = {}  # of the arrays
        self.written: set[Storage] = set()  # older storages, by some turn
        self.homes: dict[Storage, Key] = {}  # of the storages that moved to slots, in the latest state
        self.has_grown = False

    def mirrors(self, position: Position) -> bool:
        """Return whether a position's own slot has the items of whichever array it holds."""
        form = self.forms[position]
        if len(form.views) != 1 or form.views[0].slot != position or form.views[0].array.is_view:
            return False
        arrays = [x for x in form.objects if type(x) is Array]
        is_alike = all(unions.layout_of(array) == unions.layout_of(form.views[0].array) for array in arrays)
        return bool(arrays) and is_alike and self.written.isdisjoint(array.storage for array in arrays)

    def note_written(self, storages: list[Storage]) -> None:
        before = list(filter(self.mirrors, self.forms))
        self.written.update(storages)
        self.has_grown |= before != list(filter(self.mirrors, self.forms))

    # From values to slots

    def _flattened(self, position: Position, cases: list[Case]) -> Iterator[tuple[Position, list[Case]]]:
        """Yield the cases of a position, and those of the items of its tuples, with values as definitions take them."""
        values = self._values
        cases = [(conditions.all_of([a, b]), option) for a, value in cases for b, option in values.cases(value)]
        yield position, [(condition, values.operand(value)) for condition, value in cases]
        for kind in filter(None, dict.fromkeys(structure_of(value) for _, value in cases)):
            alike = [(c, items_in(value)) for c, value in cases if structure_of(value) == kind]
            for at in range(kind.length):
                yield from self._flattened((*position, kind, at), [(c, value[at]) for c, value in alike])

    def _index(self, variants: list[Any], wanted: Any, matches: Callable[[Any, Any], bool]) -> int:
        at = next((at for at, variant in enumerate(variants) if matches(variant, wanted)), len(variants))
        if at == len(variants):
            if at == MOST_ALTERNATIVES:
                raise Unsupported("a variable whose kind of value keeps changing")
            variants.append(wanted)
            self.has_grown = True
        return at

    def _is_lasting(self, value: Any, inside: Inside) -> bool:
        """Return whether an object is the same one, with the same meaning, in every turn."""
        if type(value) is Array:
            return not inside.is_own(value.storage)
        if (holder := holder_of(value)) is not None:
            return id(holder) in self._entry.holders
        if type(value) in PROXIES:
            return not any(inside.is_own(array.storage) for array in handler_of(value).arrays)
        is_old = any(value is x for _, contents in self._entry.holders.values() for x in contents.values())
        return value is MISSING or is_inert(value) or (is_old and not hasattr(value, "arrays"))

    def _variant(self, form: Form, value: Any, homes: Mapping[Storage, Key], inside: Inside) -> tuple[str, int]:
        if types := unions.types_of(value):
            form.types, known = widened(form.types, types), form.types
            self.has_grown |= form.types != known
            return "scalar", 0
        if structure := structure_of(value):
            return "tuple", self._index(form.tuples, structure, tuple.__eq__)
        if type(value) is Array and (storage := value.storage) in homes:
            slot = Slot(storage.value.shape, storage.value.dtype, storage.order)
            known_slot = self.slots.setdefault(homes[storage], slot)
            if not ix.same_form(tuple(slot), tuple(known_slot)):
                if homes[storage][-1] == "padded" and (sizes := self._values.program.sizes) and not sizes.has_one_room:
                    sizes.has_one_room = True
                    raise Respecialised
                raise Unsupported("an array whose shape, dtype or layout changes from one iteration to the next")
        elif not self._is_lasting(value, inside):
            raise Unsupported("an object or a view that one iteration makes and the next one uses")
        if type(value) is Array and ((moving := inside.symbols_in(value.geometry)) or storage in homes):
            view = _View(homes.get(storage, storage), dataclasses.replace(value), moving)
            return "view", self._index(form.views, view, _View.matches)
        return "object", self._index(
            form.objects,
            value,
            lambda a, b: unions.is_same_view(a, b) if type(a) is type(b) is Array else is_same(a, b),
        )

    def _homes(self, flat: dict[Position, list[Case]], moves: Callable[[Storage], bool]) -> dict[Storage, Key]:
        """Return the slot for each storage that moves: that of a position which is sure to hold it, if there is one."""
        held = {
            position: [array for _, value in cases if unions.layout_of(value) for _, array in unions.cases(value)]
            for position, cases in flat.items()
        }
        homes: dict[Storage, Key] = {}
        for position, arrays in held.items():
            if len(arrays) == 1 and moves(arrays[0].storage):
                homes.setdefault(arrays[0].storage, position)
        sure = set(homes)
        for position, arrays in held.items():
            for storage in (array.storage for array in arrays if moves(array.storage) and array.storage not in sure):
                if homes.setdefault(storage, position) != position:
                    raise Unsupported("an array that several variables may hold, depending on the data")
        return homes

    def conform(self, given: Mapping[Position, Any], state: State, inside: Inside) -> dict[Key, Node]:
        """Widen the forms to fit what a state has at the positions that change, and return the slots' values."""
        true = conditions.known(True)
        flat = dict(found for position, value in given.items() for found in self._flattened(position, [(true, value)]))
        uses = Counter(
            array.storage for cases in flat.values() for _, value in cases for array in dict.fromkeys(_held(value))
        )

        def moves(storage: Storage) -> bool:
            return uses[storage] >= state.references[storage] and not isinstance(storage, CallersStorage)

        homes, filled = self._homes(flat, moves), dict[Key, Node]()
        self.homes = homes
        held = [array for cases in flat.values() for _, value in cases for array in _held(value)]
        for storage in {array.storage for array in held if inside.symbols_in(array.shape)} & homes.keys():
            pad(storage, state.arrays, inside.symbols)
            homes[storage] += ("padded",)  # the array that the loop finds there may well have another size
        for position, cases in flat.items():
            form, by_variant = self.forms.setdefault(position, Form()), dict[tuple[str, int], list[Case]]()
            for outer, value in cases:
                for inner, option in unions.cases(value) if type(value) is OneOf else [(true, value)]:
                    variant = self._variant(form, option, homes, inside)
                    by_variant.setdefault(variant, []).append((conditions.all_of([outer, inner]), option))
            for variant in form.variants[:-1]:
                filled[position, variant] = conditions.any_of(c for c, _ in by_variant.get(variant, ()))
            if form.types and (scalars := by_variant.get(("scalar", 0))):
                parts = enumerate(unions.selected_parts(scalars, form.types))
                filled |= {(position, at): part for at, part in parts if part}
            arrays = [(condition, value) for condition, value in cases if unions.layout_of(value)]
            options = [case for found in by_variant.values() for case in found if type(case[1]) is Array]
            for slot in (position, (*position, "padded")):
                if own := [(c, array.storage.value) for c, array in options if homes.get(array.storage) == slot]:
                    filled[slot] = conditions.selected(own)
            if arrays and self.mirrors(position):
                filled[position] = conditions.selected([(condition, value.node) for condition, value in arrays])
            for at in range(len(form.views)):
                views = [(c, inside.symbols_in(array.geometry)) for c, array in by_variant.get(("view", at), ())]
                for k in range(len(form.views[at].symbols) if views else 0):
                    sizes = [(c, self._graph.iota((), symbols[k].index)) for c, symbols in views]
                    filled[position, "size", at, k] = conditions.selected(sizes)
        return filled

    # From slots to values

    def slot_layouts(self) -> dict[Key, Slot]:
        found = dict(self.slots)
        for position, form in self.forms.items():
            found |= {(position, variant): Slot((), np.dtype(bool), ()) for variant in form.variants[:-1]}
            found |= {(position, at): Slot((), d, ()) for at, d in enumerate(form.types.dtypes if form.types else ())}
            for at, view in enumerate(form.views):
                found |= {(position, "size", at, k): _SIZE for k in range(len(view.symbols))}
        return found

    def storages(self, initial: Mapping[Key, Node]) -> dict[Key, Storage]:
        """Return a storage for each slot, which holds what the first turn finds there."""

        def unset(slot: Slot) -> Node:
            """A size is 0, so that a view that is not in use is still inside its array."""
            return self._graph.constant(0, np.int64) if slot is _SIZE else self._graph.add(Empty((), *slot[:2]))

        program, slots = self._values.program, self.slot_layouts()
        made = {key: Storage(program, initial.get(key) or unset(slot), slot.order) for key, slot in slots.items()}
        self.note_moves(made)
        return made

    def note_moves(self, storages: Mapping[Key, Storage]) -> None:
        for storage, key in self.homes.items():
            if key in storages:
                self._values.copied.note_move([storage], [storages[key]])


class HeadValues:
    """What the positions that change hold at the start of a turn."""

    def __init__(self, values: Values, carried: CarriedState, storages: Mapping[Key, Storage]) -> None:
        self._values, self._carried, self._storages = values, carried, storages
        self._arrays: list[tuple[_View, Array]] = []

    def _scalar(self, key: Key) -> Array:
        storage = self._storages[key]
        return Array(storage, (), (), (), storage.value.dtype, is_scalar=True)

    def _array(self, position: Position, at: int) -> Array:
        view, define = self._carried.forms[position].views[at], self._values.program.define_like
        storage = view.slot if isinstance(view.slot, Storage) else self._storages[view.slot]
        if view.symbols:
            sizes = {s: define(self._scalar((position, "size", at, k)).node, s) for k, s in enumerate(view.symbols)}
            moved = dataclasses.replace(view.array, storage=storage)
            moved.geometry = in_graph.bound(moved.geometry, sizes)
            self._values.program.enter(storage)
            return moved
        found = next((array for other, array in self._arrays if other.matches(view)), None)
        if found is None:
            self._arrays.append((view, found := dataclasses.replace(view.array, storage=storage)))
        return found

    def at(self, position: Position) -> Any:
        form = self._carried.forms[position]
        flags = conditions.completed([self._scalar((position, variant)).node for variant in form.variants[:-1]])
        options: list[Any] = []
        if form.types:
            parts = [self._scalar((position, at)) for at in range(len(form.types.dtypes))]
            options.append(unions.from_parts(form.types, parts))
        options += [k.of([self.at((*position, k, at)) for at in range(k.length)]) for k in form.tuples]
        if any(Alternatives in map(type, option) for option in options if is_tuple(option)):
            raise Unsupported("a tuple with an item whose kind of value depends on the data")
        options += [*form.objects, *(self._array(position, at) for at in range(len(form.views)))]
        groups: dict[object, list[Case]] = {}
        for at, case in enumerate(zip(flags, options)):
            groups.setdefault(unions.layout_of(case[1]) or at, []).append(case)
        cases = []
        for group in groups.values():
            found, alike = zip(*group)
            mirror = alike[-1] if self._carried.mirrors(position) else None
            one = alike[0] if len(alike) == 1 else OneOf(tuple(new(c, scalar=True) for c in found[:-1]), alike, mirror)
            is_ours = type(one) in (Array, OneOf, unions.Either)
            cases.append((conditions.any_of(found), self._values.traced(one) if is_ours else one))
        return cases[0][1] if len(cases) == 1 else Alternatives([(new(c, scalar=True), x) for c, x in cases])


def _held(value: Any) -> tuple[Array, ...]:
    return value.arrays if type(value) is OneOf else (value,) if type(value) is Array else ()
