"""Loop IR to LLVM IR. Inside a loop with several lanes, a value is a vector if it depends on that loop's variable."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from jitfuse.codegen import access, folds
from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import I32, I64, U64, Function, Module, Pointer, Vec, intrinsic, pack, where
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.loops import (
    Body,
    Buffer,
    Compute,
    Constant,
    Fold,
    Kernel,
    Load,
    Loop,
    Position,
    Prefetch,
    Store,
    walk,
)

# A float sum adds this many terms in a row, then this many of those sums, and so on, as NumPy's pairwise sum would.
CASCADE = 32
_DEEPEST_CASCADE = 5

_INDEX_CALLS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "div": lambda a, b: (a.bits(U64) / b.bits(U64)).bits(I64),
    "mod": lambda a, b: a - _INDEX_CALLS["div"](a, b) * b,
    "min": lambda a, b: intrinsic("smin", a, b),
    "max": lambda a, b: intrinsic("smax", a, b),
    "mul": operator.mul,
}


@dataclass
class Scope:
    """Emits statements. `values` holds a loop variable's value in its first lane."""

    fn: Function
    pointers: dict[Buffer, Pointer]
    values: dict[str, Vec]
    vector_var: ix.Var | None = None
    lanes: int = 1
    full_lanes: int = 1  # of the vector loop, which has fewer in its tail
    active: Vec | None = None  # how many of the lanes are turns of the loop, if that is known only when it runs

    @property
    def mask(self) -> Vec:
        assert self.active is not None
        return self.fn.vector(range(self.lanes), I32) < self.active.to(I32)

    def inner(self, **changes: object) -> Scope:
        return dataclasses.replace(self, values=dict(self.values), **changes)  # type: ignore[arg-type]

    def index(self, index: ix.Index, first_lane: bool = False) -> Vec:
        total = None
        for atom, coefficient in sorted(ix.terms_of(index), key=lambda term: self._depth(term[0])):
            if isinstance(atom, ix.Call):
                value = _INDEX_CALLS[atom.name](self.index(atom.left, first_lane), self.index(atom.right, first_lane))
            elif atom == self.vector_var and not first_lane:
                value = self.values[atom.text] + self.fn.vector(range(self.lanes), I64)
            else:
                value = self.values[atom.text]
            value = value if coefficient == 1 else value * coefficient
            total = value if total is None else total + value
        offset = ix.offset_of(index)
        return self.fn.index(offset) if total is None else total + offset if offset else total

    def _depth(self, atom: ix.Atom) -> int:
        """Sums start with what was defined first, so that LLVM can hoist their invariant part."""
        names = list(self.values)
        return max(names.index(var.text) for var in atom.variables if var.text in self.values)

    def _stride(self, address: ix.Index) -> ix.Index | None:
        """From one lane's address to the next, or None if each must be worked out."""
        if self.vector_var is None or self.lanes == 1:
            return 0
        varying = any(self.values[var.text].lanes > 1 for var in ix.variables(address) if var.text in self.values)
        return None if varying else ix.stride(address, self.vector_var)

    def _first(self, statement: Load | Store | Prefetch) -> Pointer:
        offset = ix.offset_of(statement.address)
        return self.pointers[statement.buffer].at(self.index(statement.address - offset, first_lane=True)).at(offset)

    def _start(self, statement: Load | Store) -> tuple[Pointer, int]:
        return self._first(statement), ix.offset_of(self._stride(statement.address) or 0)

    def _lane_addresses(self, statement: Load | Store) -> list[Pointer]:
        assert self.vector_var is not None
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
        """Where the vectors run across rows, each item of a row's scratch is a vector."""
        if statement.buffer.scratch and self.vector_var and self.vector_var not in ix.variables(statement.address):
            return self.pointers[statement.buffer].at(self.index(statement.address * self.full_lanes))
        return None

    def _load(self, load: Load) -> Vec:
        if row := self._scratch_row(load):
            return row.load(self.lanes)
        stride = self._stride(load.address)
        if self.active is not None and stride == 1:
            return self._first(load).load_where(self.mask)
        if not isinstance(stride, int) or (stride and self.active is not None):
            return pack([address.load() for address in self._lane_addresses(load)])
        return access.load(self._first(load), stride, self.lanes) if stride else self._first(load).load()

    def _store(self, store: Store) -> None:
        value, stride = self.values[store.value].spread(self.lanes), self._stride(store.address)
        if row := self._scratch_row(store):
            row.store(value)
        elif self.active is not None and stride == 1:
            self._first(store).store_where(self.mask, value)
        elif not isinstance(stride, int) or self.active is not None:
            for lane, address in enumerate(self._lane_addresses(store)):
                with nullcontext() if self.active is None else self.fn.when(self.active > lane):
                    address.store(value.lane(lane))
        else:
            assert stride or self.lanes == 1, f"every lane stores to {store}"
            access.store(self._first(store), stride or 1, value, store.streaming and self.lanes == self.full_lanes)

    def _neighbours(self, body: Body) -> dict[Load | Store, list]:
        if self.vector_var is None or self.lanes == 1 or self.active is not None:
            return {}
        known = self.values.keys()
        regular = [
            s for s in body if isinstance(s, Load | Store) and known >= {v.text for v in ix.variables(s.address)}
        ]
        regular = [s for s in regular if self._stride(s.address) is not None]
        sets: list[list] = access.neighbours([s for s in regular if isinstance(s, Load)], self.vector_var, self.lanes)
        sets += access.neighbours([s for s in regular if isinstance(s, Store)], self.vector_var, self.lanes)
        return {member: members for members in sets for member in members}

    def body(self, body: Body, fold: Callable[[Fold, Vec], Vec] | None = None) -> None:
        values, sets = self.values, self._neighbours(body)
        stored: set[Store] = set()
        for statement in body:
            match statement:
                case Constant(name, dtype, value):
                    values[name] = self.fn.const(value, dtype)
                case Position(name, index):
                    values[name] = self.index(index)
                case Compute(name, dtype, op, args):
                    values[name] = compute(op, dtype, *(values[arg] for arg in args))
                case Load(name) if statement not in sets:
                    values[name] = self._load(statement)
                case Load(name) if name not in values:
                    members = sets[statement]
                    widened = access.are_widened_bytes(members, body)
                    loaded = access.load_neighbours(*self._start(members[0]), len(members), self.lanes, widened)
                    values.update(zip((member.name for member in members), loaded))
                case Store() if statement not in sets:
                    self._store(statement)
                case Store():
                    stored.add(statement)
                    if stored.issuperset(members := sets[statement]):
                        vectors = [values[member.value].spread(self.lanes) for member in members]
                        access.store_neighbours(*self._start(members[0]), vectors)
                case Fold(name, _, _, value):
                    assert fold is not None
                    values[name] = fold(statement, values[value].spread(self.lanes))
                case Prefetch(buffer):
                    for item in range(0, self.lanes, CACHE_LINE // buffer.dtype.itemsize):
                        self._first(statement).at(item).prefetch()
                case Loop():
                    LoopEmitter(self, statement).emit()


class LoopEmitter:
    def __init__(self, scope: Scope, loop: Loop) -> None:
        self.scope, self.loop, self.fn = scope, loop, scope.fn
        self.is_vector = loop.lanes > 1
        self.width = loop.lanes if self.is_vector else scope.lanes

    def emit(self) -> None:
        loop, extent, lanes = self.loop, self.loop.var.extent, self.loop.lanes
        start, stop = self._stretch()
        totals = {f: folds.accumulator(self.fn, f, self.width, loop.var, start) for f in loop.folds}
        whole = extent - extent % lanes
        if whole == lanes and not loop.share:
            self._turn(start, lanes, totals)
        elif whole != 0:
            end = self.scope.index(whole)
            self._whole_turns(start, intrinsic("smin", stop, end) if loop.share else end, self._cascade_depth(), totals)
        if whole != extent:
            self._tail(start, stop, whole, totals)
        for fold, total in totals.items():
            self.scope.values[fold.name] = total.total(across_lanes=self.is_vector)

    def _stretch(self) -> tuple[Vec, Vec]:
        """Shares begin at multiples of the lanes, so a turn has the same lane whatever the number of threads."""
        loop, index = self.loop, self.scope.index
        if not loop.share:
            return index(0), index(loop.var.extent)
        units = index((loop.var.extent + loop.lanes - 1) // loop.lanes)
        part, parts = map(index, loop.share)
        start, stop = (_INDEX_CALLS["div"](k * units, parts) * loop.lanes for k in (part, part + 1))
        return start, stop

    def _cascade_depth(self) -> int:
        loop = self.loop
        turns = ix.bounds(loop.var.extent)[1] // loop.lanes // (ix.bounds(loop.share[1])[0] or 1 if loop.share else 1)
        depth = 0
        while not loop.ordered and turns > 2 * CASCADE ** (depth + 1) and depth < _DEEPEST_CASCADE:
            depth += 1
        return depth

    def _whole_turns(self, start: Vec, stop: Vec, depth: int, totals: dict[Fold, folds.Accumulator]) -> None:
        sums = [fold for fold, total in totals.items() if total.needs_cascade]
        searches = self.is_vector and totals and all(total.can_settle for total in totals.values())
        searches = searches and not any(isinstance(statement, Store) for statement in walk(self.loop.body))
        if not depth or not (sums or searches):
            with self.fn.loop(start, stop, self.loop.lanes) as turn:
                self._turn(turn, self.loop.lanes, totals)
            return
        block = self.loop.lanes * CASCADE**depth
        with self.fn.loop(start, stop, block) as first:
            end = intrinsic("smin", first + block, stop)
            if searches:
                end = where(functools.reduce(operator.and_, (total.settled() for total in totals.values())), first, end)
            partial = {fold: totals[fold].partial(depth == 1) for fold in sums}
            self._whole_turns(first, end, depth - 1, totals | partial)
            for fold in sums:
                totals[fold].add(partial[fold].best.value, first)

    def _tail(self, start: Vec, stop: Vec, whole: ix.Index, totals: dict[Fold, folds.Accumulator]) -> None:
        first, left = self.scope.index(whole), self.loop.var.extent % self.loop.lanes
        if isinstance(left, int) and not self.loop.share:
            self._turn(first, left, totals)
            return
        with self.fn.when((start <= first) & (first < stop)):
            if isinstance(left, int):
                self._turn(first, left, totals)
            else:
                self._turn(first, self.loop.lanes, totals, self.scope.index(left))

    def _turn(self, turn: Vec, lanes: int, totals: dict[Fold, folds.Accumulator], active: Vec | None = None) -> None:
        def fold(statement: Fold, value: Vec) -> Vec:
            if active is not None:
                value = where(scope.mask, value, folds.identity(statement.op, value.dtype))
            totals[statement].add(value, turn)
            return totals[statement].best.value.to(statement.dtype)

        vector = {"vector_var": self.loop.var, "lanes": lanes, "full_lanes": self.loop.lanes, "active": active}
        scope = self.scope.inner(**vector if self.is_vector else {})
        scope.values[self.loop.var.text] = turn
        scope.body(self.loop.body, fold)


def scratch_items(body: Body, lanes: int = 1) -> dict[Buffer, int]:
    sizes: dict[Buffer, int] = {}
    for statement in body:
        if isinstance(statement, Loop):
            sizes |= {
                s.buffer: s.buffer.scratch * lanes for s in statement.body if isinstance(s, Store) and s.buffer.scratch
            }
            sizes |= scratch_items(statement.body, lanes * statement.lanes)
    return sizes


def load_sizes(fn: Function, sizes: Sequence[ix.Var], first_argument: int) -> dict[str, Vec]:
    return {size.text: fn.argument(position, I64).load() for position, size in enumerate(sizes, first_argument)}


def run_phase(fn: Function, body: Body, arguments: dict[Buffer, Pointer], values: dict[str, Vec]) -> None:
    pointers = arguments | {buffer: fn.allocate(buffer.dtype, items) for buffer, items in scratch_items(body).items()}
    private = dict.fromkeys(s.buffer for s in walk(body) if isinstance(s, Store) and s.buffer.private)
    pointers |= {buffer: fn.allocate(buffer.dtype, buffer.private) for buffer in private}
    Scope(fn, pointers, dict(values)).body(body)
    if any(isinstance(statement, Store) and statement.streaming for statement in walk(body)):
        fn.fence_streaming_stores()


def to_llvm(kernel: Kernel, cpu: Cpu) -> str:
    module = Module(cpu)
    for body in kernel.phases:
        fn = module.function(kernel.fastmath)
        pointers = {buffer: fn.argument(position, buffer.dtype) for position, buffer in enumerate(kernel.buffers)}
        run_phase(
            fn, body, pointers, {"part": fn.part, "parts": fn.parts} | load_sizes(fn, kernel.sizes, len(pointers))
        )
    return str(module)
