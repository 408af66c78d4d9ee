"""The values and lanes at one point of a kernel, and the addresses, loads and stores that are emitted there."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import field
from typing import Self

from jitfuse.codegen import access
from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute, unsigned
from jitfuse.codegen.builder import (
    I32,
    I64,
    Function,
    NestFunction,
    Pointer,
    Vec,
    intrinsic,
    is_real,
    pack,
    where,
)
from jitfuse.codegen.forwarding import MOST_ITEMS, Stored
from jitfuse.codegen.loops import (
    Body,
    Buffer,
    Load,
    Prefetch,
    Store,
)
from jitfuse.codegen.records import structure

INDEX_CALLS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "div": lambda a, b: (unsigned(a) / unsigned(b)).bits(a.dtype),
    "mod": lambda a, b: a - INDEX_CALLS["div"](a, b) * b,
    "min": lambda a, b: intrinsic("smin", a, b),
    "max": lambda a, b: intrinsic("smax", a, b),
    "mul": operator.mul,
}


@structure
class Scope:
    """Emits indices and accesses. `values` holds a loop variable's value in its first lane."""

    fn: Function
    pointers: dict[Buffer, Pointer]
    values: dict[str, Vec]
    vector_var: ix.Var | None = None
    lanes: int = 1
    full_lanes: int = 1  # of the vector loop, which has fewer in its tail
    active: Vec | None = None  # how many of the lanes are turns of the loop, if that is known only when it runs
    mask: Vec | None = None  # the lanes that have come this way through branches and loops; never none of them
    tail: Vec | None = None  # the mask of the `active` lanes alone
    stored: dict[Buffer, Stored] = field(default_factory=dict)

    @property
    def live(self) -> Vec | None:
        """The lanes whose work counts, or None if all do."""
        if self.mask is not None or self.active is None:
            return self.mask
        return self.fn.vector(range(self.lanes), I32) < self.active.to(I32)

    def narrowed(self, condition: Vec) -> Vec:
        live = self.live
        return condition.spread(self.lanes) if live is None else condition & live

    def inner(self, **changes: object) -> Self:
        return dataclasses.replace(self, values=dict(self.values), **changes)  # type: ignore[arg-type]

    def index(self, index: ix.Index, first_lane: bool = False) -> Vec:
        total = None
        for atom, coefficient in sorted(ix.terms_of(index), key=lambda term: self._depth(term[0])):
            if isinstance(atom, ix.Compound):
                left, right = self.index(atom.left, first_lane), self.index(atom.right, first_lane)
                if atom.name in ("div", "mod") and ix.bounds(atom.right)[0] < 1:  # an extent, outside its empty loop
                    right = intrinsic("smax", right, 1)
                value = INDEX_CALLS[atom.name](left, right)
            elif atom == self.vector_var and not first_lane:
                value = self.values[atom.text] + self.fn.vector(range(self.lanes), I64)
            else:
                value = self.values[atom.text]
            value = value if coefficient == 1 else value * coefficient
            total = value if total is None else total + value
        offset = ix.offset_of(index)
        return self.fn.index(offset) if total is None else total + offset if offset else total

    def _depth(self, atom: ix.Atom) -> int:
        """Return how late an atom is defined. Sums start with the earliest, so that their invariant part is hoisted."""
        names = list(self.values)
        return max(names.index(var.text) for var in atom.variables if var.text in self.values)

    def _stride(self, address: ix.Index) -> ix.Index | None:
        """Return the distance from one lane's address to the next, or None if each must be worked out."""
        if self.vector_var is None or self.lanes == 1:
            return 0
        varying = any(self.values[var.text].lanes > 1 for var in ix.variables(address) if var.text in self.values)
        return None if varying else ix.stride(address, self.vector_var)

    def _item_stride(self, statement: Load | Store) -> ix.Index | None:
        """Return `_stride` in items. In a packed buffer, only the same item and the next one are told so."""
        stride = self._stride(statement.address)
        if not statement.buffer.format.is_packed:
            return stride
        return {0: 0, statement.buffer.dtype.itemsize: 1}.get(stride) if isinstance(stride, int) else None

    def _first(self, statement: Load | Store | Prefetch) -> Pointer:
        offset = ix.offset_of(statement.address)
        return self.pointers[statement.buffer].at(self.index(statement.address - offset, first_lane=True)).at(offset)

    def _start(self, statement: Load | Store) -> tuple[Pointer, int]:
        return self._first(statement), ix.offset_of(self._stride(statement.address) or 0)

    def _lane_addresses(self, statement: Load | Store) -> list[Pointer]:
        assert self.vector_var is not None
        stride = self._stride(statement.address)
        if statement.buffer.format.is_packed and isinstance(stride, int) and self.active is None:
            first = self._first(statement)
            return [first.at(stride * lane) for lane in range(self.lanes)]
        addresses = []
        for lane in range(self.lanes):
            scope = self.inner(vector_var=None, lanes=1, active=None)
            turn = lane if self.active is None else intrinsic("smin", self.active - 1, lane)
            for var in ix.variables(statement.address):
                if var.text in self.values:
                    value = self.values[var.text]
                    scope.values[var.text] = value + turn if var == self.vector_var else value.lane(lane)
            addresses.append(scope._first(statement))
        return addresses

    def _scratch_row(self, statement: Load | Store) -> Pointer | None:
        """Return the address in scratch if the vectors run across rows, so that each of its items is a vector."""
        if statement.buffer.scratch and self.vector_var and self.vector_var not in ix.variables(statement.address):
            return self.pointers[statement.buffer].at(self.index(statement.address * self.full_lanes))
        return None

    def _known_places(self, statement: Load | Store) -> tuple[int, int] | None:
        """Return the first item and the stride of an access to a nest's small array, if they are constants."""
        is_small = isinstance(self.fn, NestFunction) and 0 < statement.buffer.private <= MOST_ITEMS
        if not is_small or self.active is not None or self.mask is not None:
            return None
        known = {var: getattr(self.values.get(var.text), "constant", None) for var in ix.variables(statement.address)}
        if None in known.values() or not isinstance(stride := self._stride(statement.address), int):
            return None
        return int(ix.evaluate(statement.address, known)), stride

    def _forwarded(self, load: Load) -> Vec | None:
        stored = self.stored.get(load.buffer)
        places = self._known_places(load) if stored and stored.block == self.fn.block else None
        return stored.load(*places, self.lanes) if stored and places else None

    def _note_store(self, store: Store) -> None:
        stored = self.stored.pop(store.buffer, None)
        if not (store.mask or store.op) and (places := self._known_places(store)):
            self.stored[store.buffer] = stored if stored and stored.block == self.fn.block else Stored(self.fn.block)
            self.stored[store.buffer].store(*places, self.values[store.value].spread(self.lanes))

    def _load(self, load: Load) -> Vec:
        if row := self._scratch_row(load):
            return row.load(self.lanes)
        stride = self._item_stride(load)
        if stride == 1 and (live := self.live) is not None:
            return self._first(load).load_where(live)
        is_affine = stride is not None and self.mask is self.tail
        if stride != 0 and self.mask is not None and not is_affine:  # other lanes may point outside the buffer
            return self.pointers[load.buffer].at(where(self.mask, self.index(load.address), 0)).load()
        if not isinstance(stride, int) or (stride and self.active is not None):
            return pack([address.load() for address in self._lane_addresses(load)])
        return access.load(self._first(load), stride, self.lanes) if stride else self._first(load).load()

    def _store(self, store: Store) -> None:
        wanted = self.values[store.mask] if store.mask else None
        if wanted is not None and wanted.lanes == 1:
            with self.fn.when(wanted):
                return self._store(dataclasses.replace(store, mask=""))
        value, stride = self.values[store.value].spread(self.lanes), self._item_stride(store)
        mask = self.live if wanted is None else self.narrowed(wanted)
        if store.op:
            self._combine(store, value, mask)
        elif row := self._scratch_row(store):
            row.store(value)
        elif store.buffer.scratch and self.vector_var and mask is None:
            # LLVM loads a row's end as a whole register, and that would wait very long for a narrower store.
            filled = self.lanes + -self.lanes % max(self.fn.cpu.vector_bytes // value.dtype.itemsize, 1)
            self._first(store).store(value.shuffle([min(lane, self.lanes - 1) for lane in range(filled)]))
        elif mask is not None and stride == 1:
            self._first(store).store_where(mask, value)
        elif mask is not None:
            self._store_lanes(store, value, mask)
        elif not isinstance(stride, int):
            for lane, address in enumerate(self._lane_addresses(store)):
                address.store(value.lane(lane))
        else:
            assert stride or self.lanes == 1, f"every lane stores to {store}"
            access.store(self._first(store), stride or 1, value, store.streaming and self.lanes == self.full_lanes)

    def _store_lanes(self, store: Store, value: Vec, mask: Vec) -> None:
        """Store the lanes of a mask. Unless that is easy to predict, the others go to the stack, with no branch."""
        has_branches = self.lanes == 1 or mask is self.tail or not isinstance(self.fn, NestFunction)
        nowhere = None if has_branches else self.fn.allocate(store.buffer.dtype, 1)
        for lane, address in enumerate(self._lane_addresses(store)):
            with self.fn.when(mask.lane(lane)) if has_branches else nullcontext():
                (address.unless(~mask.lane(lane), nowhere) if nowhere else address).store(value.lane(lane))

    def _combine(self, store: Store, value: Vec, mask: Vec | None) -> None:
        places = self.index(store.address)
        # An integer update whose place comes straight from a vector register takes seven times as long on a Zen 4.
        if stack := places.lanes > 1 and self.fn.allocate(places.dtype, places.lanes):
            stack.store(places)
        for lane in range(self.lanes):
            with nullcontext() if mask is None else self.fn.when(mask.lane(lane)):
                item = self.pointers[store.buffer].at(stack.at(lane).reload() if stack else places)
                old, new = item.load(), value.lane(lane)
                stays = {"maximum": operator.gt, "minimum": operator.lt}.get(store.op)  # as an extreme usually does
                with self.fn.when(~stays(old, new), rare=True) if stays and is_real(old.dtype) else nullcontext():
                    item.store(compute(store.op, store.buffer.dtype, old, new))

    def _neighbours(self, body: Body) -> dict[Load | Store, list]:
        if self.vector_var is None or self.lanes == 1 or self.active is not None or self.mask is not None:
            return {}
        known = self.values.keys()
        regular = [
            s for s in body if isinstance(s, Load | Store) and known >= {v.text for v in ix.variables(s.address)}
        ]
        regular = [s for s in regular if self._stride(s.address) is not None and not s.buffer.format.is_packed]
        regular = [s for s in regular if not (isinstance(s, Store) and (s.mask or s.op))]
        sets: list[list] = access.neighbours([s for s in regular if isinstance(s, Load)], self.vector_var, self.lanes)
        sets += access.neighbours([s for s in regular if isinstance(s, Store)], self.vector_var, self.lanes)
        return {member: members for members in sets for member in members}
