"""Turns loop IR into LLVM IR. In a loop with several lanes, a value that depends on its variable is a vector."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import field

import numpy as np

from jitfuse.codegen import access, aligned, builder, folds, pages
from jitfuse.codegen import index as ix
from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import (
    BOOL,
    I64,
    Function,
    Module,
    NestFunction,
    Pointer,
    Vec,
    intrinsic,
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
from jitfuse.codegen.scope import INDEX_CALLS, Scope

# A float sum adds this many terms in a row, then this many of those sums, and so on, as NumPy's pairwise sum would.
CASCADE = 32
_DEEPEST_CASCADE = 5


class _Cell(builder.Mutable):
    """The current value of a `Variable`, with the lanes and the mask under which that was declared."""

    def __init__(self, value: Vec, lanes: int, mask: Vec | None) -> None:
        super().__init__(value)
        self.lanes, self.mask = lanes, mask


@structure
class Emitter(Scope):
    """Emits statements."""

    cells: dict[Variable, _Cell] = field(default_factory=dict)
    overflows: dict[Vec, Vec] = field(default_factory=dict)  # for a condition, a test for overflow that it implies

    def body(self, body: Body, fold: Callable[[Fold, Vec], Vec] | None = None) -> None:
        values, sets = self.values, self._neighbours(body)
        stored: set[Store] = set()
        for position, statement in enumerate(body):
            if isinstance(statement, Store):
                self._note_store(statement)
            elif isinstance(statement, Copy | Invoke):
                self.stored.clear()
            match statement:
                case Immediate(name, dtype, value):
                    values[name] = self.fn.const(value, dtype)
                case Position(name, index):
                    values[name] = self.index(index)
                case Compute(name, dtype, op, args):
                    values[name] = self._compute(op, dtype, *(values[arg] for arg in args))
                case Load(name) if self.stored and (forwarded := self._forwarded(statement)) is not None:
                    values[name] = forwarded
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
                case While() if self.lanes == 1 or self._goes_in_step(statement):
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

    def _goes_in_step(self, loop: While) -> bool:
        """Return whether a loop has as many turns in every lane, since it only counts them."""
        shared = {name for name, value in self.values.items() if value.lanes == 1} | {loop.counter.text}
        shared -= {self.vector_var.text} if self.vector_var else set()
        for statement in loop.body:
            match statement:
                case Immediate(name):
                    shared.add(name)
                case Position(name, index) if shared.issuperset(var.text for var in ix.variables(index)):
                    shared.add(name)
                case Compute(name, _, _, args) if shared.issuperset(args):
                    shared.add(name)
                case Position(name) | Compute(name) | Load(name) | Read(name):
                    shared.discard(name)
        return loop.test in shared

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
        if self._is_stencil():
            stop = intrinsic("smin", stop, self.scope.index(extent)) if loop.share else stop
            return aligned.emit_aligned(self.scope, Emitter.body, loop, start, stop, are_items_aligned=False)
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

    def _is_stencil(self) -> bool:
        """Return whether shuffles can spare the loop some loads. A nest leaves such things to the optimiser."""
        loop, cpu = self.loop, self.fn.cpu
        is_plain = loop.count is None and not isinstance(self.fn, NestFunction)
        return is_plain and aligned.is_worth_aligning(loop, cpu) and bool(aligned.runs_of(loop, cpu))

    def _masked_turns(self, start: Vec, stop: Vec) -> None:
        """Emit a loop whose last turn has a mask and no code of its own, as suits a large body that branches."""
        lanes, end = self.loop.lanes, self.scope.index(self.loop.extent)
        with self.fn.loop(start, stop, lanes) as turn:
            is_whole = isinstance(self.loop.extent, int) and self.loop.extent % lanes == 0
            mask = None if is_whole else self.fn.vector(range(lanes), I64) < end - turn
            scope = self.scope.inner(vector_var=self.loop.var, lanes=lanes, full_lanes=lanes, mask=mask, tail=mask)
            scope.active = None if is_whole else intrinsic("smin", end - turn, lanes)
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
