"""Turns loop IR into LLVM IR. In a loop with several lanes, a value that depends on its variable is a vector."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import field

import numpy as np

from jitfuse.codegen import access, builder, folds, pages
from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute, unsigned
from jitfuse.codegen.builder import (
    BOOL,
    I32,
    I64,
    Function,
    Module,
    NestFunction,
    Pointer,
    Vec,
    intrinsic,
    is_real,
    pack,
    where,
)
from jitfuse.codegen.cpu import CACHE_LINE, Cpu
from jitfuse.codegen.instructions import MATHS_COUNTS
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Buffer,
    Callback,
    Clear,
    Compute,
    Copy,
    Fold,
    If,
    Immediate,
    Invoke,
    Kernel,
    Load,
    Loop,
    Position,
    Prefetch,
    Read,
    Store,
    Variable,
    While,
    own_buffers,
    walk,
)
from jitfuse.codegen.records import structure

# A float sum adds this many terms in a row, then this many of those sums, and so on, as NumPy's pairwise sum would.
CASCADE = 32
_DEEPEST_CASCADE = 5

INDEX_CALLS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "div": lambda a, b: (unsigned(a) / unsigned(b)).bits(a.dtype),
    "mod": lambda a, b: a - INDEX_CALLS["div"](a, b) * b,
    "min": lambda a, b: intrinsic("smin", a, b),
    "max": lambda a, b: intrinsic("smax", a, b),
    "mul": operator.mul,
}


class _Cell(builder.Mutable):
    """The current value of a `Variable`, with the lanes and the mask under which that was declared."""

    def __init__(self, value: Vec, lanes: int, mask: Vec | None) -> None:
        super().__init__(value)
        self.lanes, self.mask = lanes, mask


@structure
class Emitter:
    """Emits statements. `values` holds a loop variable's value in its first lane."""

    fn: Function
    pointers: dict[Buffer, Pointer]
    values: dict[str, Vec]
    vector_var: ix.Var | None = None
    lanes: int = 1
    full_lanes: int = 1  # of the vector loop, which has fewer in its tail
    active: Vec | None = None  # how many of the lanes are turns of the loop, if that is known only when it runs
    mask: Vec | None = None  # the lanes that have come this way through branches and loops; never none of them
    cells: dict[Variable, _Cell] = field(default_factory=dict)
    overflows: dict[Vec, Vec] = field(default_factory=dict)  # for a condition, a test for overflow that it implies

    @property
    def live(self) -> Vec | None:
        """The lanes whose work counts, or None if all do."""
        if self.mask is not None or self.active is None:
            return self.mask
        return self.fn.vector(range(self.lanes), I32) < self.active.to(I32)

    def narrowed(self, condition: Vec) -> Vec:
        live = self.live
        return condition.spread(self.lanes) if live is None else condition & live

    def inner(self, **changes: object) -> Emitter:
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

    def _load(self, load: Load) -> Vec:
        if row := self._scratch_row(load):
            return row.load(self.lanes)
        stride = self._item_stride(load)
        if stride == 1 and (live := self.live) is not None:
            return self._first(load).load_where(live)
        if stride != 0 and self.mask is not None:  # the other lanes' addresses may lie outside the buffer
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
            for lane, address in enumerate(self._lane_addresses(store)):
                with self.fn.when(mask.lane(lane)):
                    address.store(value.lane(lane))
        elif not isinstance(stride, int):
            for lane, address in enumerate(self._lane_addresses(store)):
                address.store(value.lane(lane))
        else:
            assert stride or self.lanes == 1, f"every lane stores to {store}"
            access.store(self._first(store), stride or 1, value, store.streaming and self.lanes == self.full_lanes)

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

    def body(self, body: Body, fold: Callable[[Fold, Vec], Vec] | None = None) -> None:
        values, sets = self.values, self._neighbours(body)
        stored: set[Store] = set()
        for position, statement in enumerate(body):
            match statement:
                case Immediate(name, dtype, value):
                    values[name] = self.fn.const(value, dtype)
                case Position(name, index):
                    values[name] = self.index(index)
                case Compute(name, dtype, op, args):
                    values[name] = self._compute(op, dtype, *(values[arg] for arg in args))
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
                case Copy((destination, at), (source, start), items):
                    self.pointers[destination].at(at).copy_from(self.pointers[source].at(start), self.index(items))
                case Clear(buffer, items):
                    pages.clear(self.pointers[buffer], self.index(items * buffer.dtype.itemsize))
                case Variable(_, dtype):
                    self.cells[statement] = _Cell(self.fn.const(0, dtype), self.lanes, self.mask)
                case Read(name, variable):
                    values[name] = self.cells[variable].value
                case Assign(variable, value):
                    self._assign(self.cells[variable], values[value])
                case Invoke(name, dtype, function, args, fills):
                    filled = self.pointers[fills] if fills else None
                    values[name] = self.fn.invoke(values[function], [values[arg] for arg in args], dtype, filled)
                case Callback():
                    self._call_back(statement)
                case Loop():
                    with self._carrying(statement.body):
                        LoopEmitter(self, statement).emit()
                case If():
                    with self._carrying(statement.body):
                        self._if(statement)
                case While() if self.lanes == 1:
                    with self._carrying(statement.body):
                        self._while(statement)
                case While():
                    with self._carrying(statement.body):
                        self._masked_while(statement, _last_read_in(body, position))

    def _compute(self, op: str, dtype: np.dtype, *args: Vec) -> Vec:
        result = compute(op, dtype, *args)
        if op.endswith("_overflows"):
            self.overflows[result] = result
        elif op == "bitwise_and" and (tests := [self.overflows[arg] for arg in args if arg in self.overflows]):
            self.overflows[result] = tests[0]
        return result

    def _assign(self, cell: _Cell, value: Vec) -> None:
        if cell.lanes > 1 and self.mask is not None and self.mask is not cell.mask:
            value = where(self.mask, value, cell.value)
        cell.value = value.spread(cell.lanes) if self.fn.carries(cell) else value

    @contextmanager
    def _carrying(self, body: Body) -> Iterator[None]:
        """Give phis to just the variables that a body assigns, which must then be as wide as their lanes."""
        statements = list(walk(body)) if self.cells else []
        declared = {statement for statement in statements if isinstance(statement, Variable)}
        assigned = dict.fromkeys(s.variable for s in statements if isinstance(s, Assign) and s.variable not in declared)
        cells = [self.cells[variable] for variable in assigned]
        for cell in cells:
            cell.value = cell.value.spread(cell.lanes)
        with self.fn.carrying(cells):
            yield

    def _call_back(self, callback: Callback) -> None:
        assert isinstance(self.fn, NestFunction)
        has_ended = self.fn.call_back(callback.step)
        if callback.is_final:
            self.fn.leave(0)
        else:
            self.fn.return_if(has_ended, 0)

    def _if(self, branch: If) -> None:
        condition = self.values[branch.condition]
        mask = self.mask if condition.lanes == 1 else self.narrowed(condition)
        overflow = self.overflows.get(condition)  # it is tested first, as the other parts may be hard to predict
        with (
            nullcontext() if overflow is None else self.fn.when(overflow.any(), rare=True),
            self.fn.when(condition if condition.lanes == 1 or mask is None else mask.any(), branch.is_rare),
        ):
            self.inner(mask=mask).body(branch.body)

    def _while(self, loop: While) -> None:
        counter = self.fn.variable(self.fn.index(0))
        with self.fn.do_while() as go_on_if:
            scope = self.inner()
            scope.values[loop.counter.text] = counter.value
            scope.body(loop.body)
            counter.set(counter.value + 1)
            go_on_if(scope.values[loop.test])

    def _masked_while(self, loop: While, dying: list[Variable]) -> None:
        """Emit a loop that goes on while any lane does. The lanes go in step, so they share the counter.

        A lane that has finished need not keep its values of the `dying` variables, which nothing reads afterwards.
        """
        fn, before = self.fn, self.inner()
        stored = {statement.buffer for statement in walk(loop.body) if isinstance(statement, Store)}
        loads = [statement for statement in loop.body if isinstance(statement, Load) and statement.buffer not in stored]
        invariant = [load for load in loads if all(var.text in self.values for var in ix.variables(load.address))]
        before.body(tuple(invariant))  # under a mask that changes, the optimiser would leave them in the loop
        counter = fn.variable(fn.index(0))
        running = fn.variable(-self.narrowed(fn.const(True, BOOL)).to(I64))  # as wide as the data, as AVX2 needs it
        with fn.do_while() as go_on_if:
            scope = before.inner(mask=running.value < 0)
            scope.values[loop.counter.text] = counter.value
            for variable in dying:
                self.cells[variable].mask = scope.mask
            scope.body(tuple(statement for statement in loop.body if statement not in invariant))
            counter.set(counter.value + 1)
            # Packing the lanes of a test only to join it with one that they all share would lengthen each turn.
            tests = [scope.values[name] for name in _conjuncts(loop)]
            if varying := [test for test in tests if test.lanes > 1]:
                running.set(running.value & -functools.reduce(operator.and_, varying).to(I64))
            shared = [test for test in tests if test.lanes == 1]
            go_on_if(functools.reduce(operator.and_, shared, (running.value < 0).any()))


def _conjuncts(loop: While) -> list[str]:
    """Return values of a loop's body that all hold just if its test does."""
    parts: dict[str, list[str]] = {}
    held: dict[Variable, list[str]] = {}
    for statement in loop.body:
        match statement:
            case Compute(name, dtype, "bitwise_and", args) if dtype == BOOL:
                parts[name] = [part for arg in args for part in parts.get(arg, [arg])]
            case Assign(variable, value):
                held[variable] = parts.get(value, [value])
            case Read(name, variable) if variable in held:
                parts[name] = held[variable]
            case Loop() | If() | While():
                for inner in walk(statement.body):
                    if isinstance(inner, Assign):
                        held.pop(inner.variable, None)
    return parts.get(loop.test, [loop.test])


def _last_read_in(body: Body, position: int) -> list[Variable]:
    """Return the variables that a body declares, and does not read after its statement at this position."""
    later = {statement.variable for statement in walk(body[position + 1 :]) if isinstance(statement, Read)}
    return [statement for statement in body[:position] if isinstance(statement, Variable) and statement not in later]


class LoopEmitter:
    def __init__(self, scope: Emitter, loop: Loop) -> None:
        self.scope, self.loop, self.fn = scope, loop, scope.fn
        self.is_vector = loop.lanes > 1
        self.width = loop.lanes if self.is_vector else scope.lanes

    def emit(self) -> None:
        loop, extent, lanes = self.loop, self.loop.extent, self.loop.lanes
        start, stop = self._stretch()
        totals = {f: folds.accumulator(self.fn, f, self.width, loop, start) for f in loop.folds}
        if self.is_vector and loop.count is not None:
            return self._masked_turns(start, stop)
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

    def _masked_turns(self, start: Vec, stop: Vec) -> None:
        """Emit a loop whose last turn has a mask and no code of its own, as suits a large body that branches."""
        lanes, end = self.loop.lanes, self.scope.index(self.loop.extent)
        with self.fn.loop(start, stop, lanes) as turn:
            is_whole = isinstance(self.loop.extent, int) and self.loop.extent % lanes == 0
            mask = None if is_whole else self.fn.vector(range(lanes), I64) < end - turn
            scope = self.scope.inner(vector_var=self.loop.var, lanes=lanes, full_lanes=lanes, mask=mask)
            scope.values[self.loop.var.text] = turn
            scope.body(self.loop.body)

    def _stretch(self) -> tuple[Vec, Vec]:
        """Return the ends of this share. It begins at a multiple of the lanes, so threads change no turn's lane."""
        loop, index = self.loop, self.scope.index
        if not loop.share:
            return index(0), index(loop.extent)
        units = index((loop.extent + loop.lanes - 1) // loop.lanes)
        part, parts = map(index, loop.share)
        start, stop = (INDEX_CALLS["div"](k * units, parts) * loop.lanes for k in (part, part + 1))
        return start, stop

    def _cascade_depth(self) -> int:
        loop = self.loop
        turns = ix.bounds(loop.extent)[1] // loop.lanes // (ix.bounds(loop.share[1])[0] or 1 if loop.share else 1)
        depth = 0
        while not loop.ordered and turns > 2 * CASCADE ** (depth + 1) and depth < _DEEPEST_CASCADE:
            depth += 1
        return depth

    def _whole_turns(self, start: Vec, stop: Vec, depth: int, totals: dict[Fold, folds.Accumulator]) -> None:
        sums = [fold for fold, total in totals.items() if total.needs_cascade]
        searches = self.is_vector and totals and all(total.can_short_circuit for total in totals.values())
        searches = searches and not any(isinstance(statement, Store) for statement in walk(self.loop.body))
        if not depth or not (sums or searches):
            with self.fn.loop(start, stop, self.loop.lanes) as turn:
                self._turn(turn, self.loop.lanes, totals)
            return
        block = self.loop.lanes * CASCADE**depth
        with self.fn.loop(start, stop, block) as first:
            end = intrinsic("smin", first + block, stop)
            if searches:
                decided = functools.reduce(operator.and_, (total.is_decided() for total in totals.values()))
                end = where(decided, first, end)
            partial = {fold: totals[fold].partial(depth == 1, first) for fold in sums}
            self._whole_turns(first, end, depth - 1, totals | partial)
            for fold in sums:
                totals[fold].absorb(partial[fold], first)

    def _tail(self, start: Vec, stop: Vec, whole: ix.Index, totals: dict[Fold, folds.Accumulator]) -> None:
        first, left = self.scope.index(whole), self.loop.extent % self.loop.lanes
        if isinstance(left, int) and not self.loop.share:
            self._last_turns(first, left, totals)
            return
        with self.fn.when((start <= first) & (first < stop)):
            if isinstance(left, int):
                self._last_turns(first, left, totals)
            else:
                self._turn(first, self.loop.lanes, totals, self.scope.index(left))

    def _last_turns(self, first: Vec, left: int, totals: dict[Fold, folds.Accumulator]) -> None:
        """Emit the turns that do not fill the lanes, one register at a time if the body has a maths function.

        Those have side paths, and LLVM carries a vector of three registers past a branch lane by lane.
        """
        computed = [statement for statement in walk(self.loop.body) if isinstance(statement, Compute)]
        width = max(self.fn.cpu.vector_bytes // max((each.dtype.itemsize for each in computed), default=1), 1)
        has_side_paths = any(each.op in MATHS_COUNTS for each in computed)
        if left <= width or not has_side_paths or not all(total.takes_any_lanes for total in totals.values()):
            return self._turn(first, left, totals)
        whole = left - left % width
        with self.fn.loop(0, whole, width) as offset:
            self._turn(first + offset, width, totals)
        if whole < left:
            self._turn(first + whole, left - whole, totals)

    def _turn(self, turn: Vec, lanes: int, totals: dict[Fold, folds.Accumulator], active: Vec | None = None) -> None:
        def fold(statement: Fold, value: Vec) -> Vec:
            if active is not None and (live := scope.live) is not None:
                value = where(live, value, folds.identity(statement.op, value.dtype))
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
        elif isinstance(statement, If | While):
            sizes |= scratch_items(statement.body, lanes)
    return sizes


def load_sizes(fn: Function, sizes: Sequence[ix.Var], first_argument: int) -> dict[str, Vec]:
    return {size.text: fn.argument(position, I64).load() for position, size in enumerate(sizes, first_argument)}


def run_phase(fn: Function, body: Body, arguments: dict[Buffer, Pointer], values: dict[str, Vec]) -> None:
    spare = 0 if fn.cpu.is_gpu else fn.cpu.vector_bytes  # items, for the register that holds a row's end
    pointers = arguments | {row: fn.allocate(row.dtype, items + spare) for row, items in scratch_items(body).items()}
    pointers |= {buffer: fn.allocate(buffer.dtype, buffer.private) for buffer in own_buffers(body) if buffer.private}
    Emitter(fn, pointers, dict(values)).body(body)
    if any(isinstance(statement, Store) and statement.streaming for statement in walk(body)):
        fn.fence_streaming_stores()


def to_llvm(kernel: Kernel, cpu: Cpu) -> str:
    module = Module(cpu)
    for body in kernel.phases:
        fn = module.function(kernel.fastmath, NestFunction if kernel.is_nest else Function)
        pointers = {b: fn.argument(position, b.dtype).formatted(b.format) for position, b in enumerate(kernel.buffers)}
        if isinstance(fn, NestFunction):
            fn.exposed += [pointers[buffer] for buffer in kernel.exposed]
        run_phase(
            fn, body, pointers, {"part": fn.part, "parts": fn.parts} | load_sizes(fn, kernel.sizes, len(pointers))
        )
    return str(module)
