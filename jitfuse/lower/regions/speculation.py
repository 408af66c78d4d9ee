"""Runs eight stretches of a long recurrence at once, if it forgets its state, as a moving average or a filter does.

Each lane starts from a guess, some turns before its own stretch. If its state then has the very bits with which the
lane before it ends, all that it stores is exact. The loop goes on after the last lane of which that holds, and stores
the rest again. So no bit of a result depends on the guesses, and a failure costs only its attempt.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64
from jitfuse.codegen.instructions import instructions_in
from jitfuse.codegen.latency import INSTRUCTIONS_A_CYCLE, carried_cycles
from jitfuse.codegen.loops import (
    Assign,
    Body,
    Buffer,
    Compute,
    If,
    Immediate,
    Load,
    Loop,
    Position,
    Read,
    Statement,
    Store,
    Variable,
    While,
    walk,
)
from jitfuse.lower.regions.writer import NestWriter

LANES = 8
_FIRST_WARM_UP = 512  # turns
_WARM_UP_GROWTH = 4  # after a failure
_LONGEST_WARM_UP = 2  # stretches
_FEWEST_TURNS, _BLOCK_TURNS = 1 << 14, (1 << 16, 1 << 18)  # of a loop, and the least and most to aim at for all lanes
_USUAL_STRETCH = 2_072  # where the count is symbolic
_LONGEST_LAG = 8
_MOST_STATEMENTS = 120
_LEAST_GAIN = 2.5
_KEEPING = ("add", "subtract", "negative", "maximum", "minimum", "copy", "cast")  # which let no difference die away


class Recurrence(NamedTuple):
    """A loop's body in which only the variables of `state` pass from one turn to the next."""

    prologue: Body
    body: Body
    state: list[Variable]
    arithmetic: Body  # the body without its counting down and its poll


def _lag(load: Load, store: Store, counter: ix.Symbol) -> int | None:
    """Return how many turns ago a store wrote what a load reads."""
    gap, step = store.address - load.address, ix.stride(store.address, counter)
    is_recent = isinstance(gap, int) and isinstance(step, int) and gap % step == 0 and 0 < gap // step <= _LONGEST_LAG
    return gap // step if is_recent else None  # type: ignore[operator, return-value]


def _are_apart(stores: list[Store], counter: ix.Symbol, computed: set[str]) -> bool:
    """Return whether each turn stores to items of its own, whatever its state."""
    for store in stores:
        step = ix.stride(store.address, counter)
        if store.op or store.mask or not isinstance(step, int) or not step:
            return False
        if any(var.text in computed for var in ix.variables(store.address)):
            return False
        gaps = [other.address - store.address for other in stores if other.buffer == store.buffer and other != store]
        if not all(isinstance(gap, int) and 0 < abs(gap) < abs(step) for gap in gaps):
            return False
    return True


def _in_variables(writer: NestWriter, body: Body, counter: ix.Symbol) -> tuple[Body, Body] | None:
    """Return a prologue, and the body with variables for the items that it has stored in earlier turns."""
    stores = [statement for statement in body if isinstance(statement, Store)]
    if not _are_apart(stores, counter, {getattr(statement, "name", "") for statement in body}):
        return None
    histories: dict[Store, list[Variable]] = {store: [] for store in stores}  # the latest first
    rewritten: list[Statement] = []
    for statement in body:
        if isinstance(statement, Load) and (own := [store for store in stores if store.buffer == statement.buffer]):
            lags = [(store, lag) for store in own if (lag := _lag(statement, store, counter))]
            if not lags:
                return None
            history, lag = histories[lags[0][0]], lags[0][1]
            history += [Variable(writer.fresh("x"), statement.dtype) for _ in range(len(history), lag)]
            statement = Read(statement.name, history[lag - 1])
        rewritten.append(statement)
    prologue: list[Statement] = []
    for store, history in histories.items():
        for lag, variable in reversed(list(enumerate(history, 1))):
            first, later = writer.fresh(), writer.fresh()
            place = ix.substitute(store.address, {counter: -lag})
            prologue += variable, Load(first, store.buffer, place), Assign(variable, first)
            rewritten += [Read(later, history[lag - 2]), Assign(variable, later)] if lag > 1 else []
        rewritten += [Assign(variable, store.value) for variable in history[:1]]
    return tuple(prologue), tuple(rewritten)


def _state_of(body: Body) -> list[Variable]:
    """Return the variables that a body reads before it assigns them."""
    seen, read = set[Variable](), dict[Variable, None]()
    for statement in body:
        if isinstance(statement, Variable | Assign):
            seen.add(statement if isinstance(statement, Variable) else statement.variable)
        elif isinstance(statement, Read) and statement.variable not in seen:
            read[statement.variable] = None
    return [variable for variable in read if variable in seen]


def _only_accumulates(body: Body, variable: Variable) -> bool:
    """Return whether a variable keeps all of its old value, as a total does, and so never forgets it."""
    is_damped: dict[str | Variable, bool] = {variable: False}  # for all that depends on it
    for statement in body:
        match statement:
            case Read(name, source) if source in is_damped:
                is_damped[name] = is_damped[source]
            case Compute(name, _, op, args) if found := [is_damped[arg] for arg in args if arg in is_damped]:
                is_damped[name] = op not in _KEEPING or any(found)
            case Assign(target, value) if value in is_damped:
                is_damped[target] = is_damped[value]
            case Assign(target):
                is_damped.pop(target, None)
    return not is_damped.get(variable, True)


def _pays(arithmetic: Body, counter: ix.Symbol) -> bool:
    accesses = [s for s in arithmetic if isinstance(s, Load | Store) and counter in ix.variables(s.address)]
    work = instructions_in(tuple(s for s in arithmetic if isinstance(s, Compute | Load | Store)))
    cycles = INSTRUCTIONS_A_CYCLE * carried_cycles(arithmetic)
    in_lanes = max(ix.most(work) + 2 * LANES * len(accesses), cycles)
    is_driven = any(isinstance(access, Load) for access in accesses)
    return is_driven and _LEAST_GAIN * in_lanes <= LANES * max(ix.most(work), cycles)


def recurrence_in(
    writer: NestWriter, body: Body, counter: ix.Symbol, count: ix.Index, countdown: Variable
) -> Recurrence | None:
    """Return the recurrence of a counted loop, if it is long, may forget its state, and mostly waits for that."""

    def counts_down(statement: Statement) -> bool:
        return any(isinstance(each, Assign) and each.variable == countdown for each in walk((statement,)))

    plain = Immediate | Position | Load | Compute | Store | Variable | Read | Assign
    if ix.estimate(count) < _FEWEST_TURNS or len(body) > _MOST_STATEMENTS:
        return None
    if not all(isinstance(s, plain) or (isinstance(s, If) and counts_down(s)) for s in body):
        return None
    if any(isinstance(s, Compute) and s.op.startswith("libm_") for s in body):
        return None
    if (found := _in_variables(writer, body, counter)) is None:
        return None
    arithmetic = tuple(statement for statement in found[1] if not counts_down(statement))
    state = _state_of(arithmetic)
    if not state or any(each.dtype not in ("f4", "f8", BOOL) or _only_accumulates(arithmetic, each) for each in state):
        return None
    return Recurrence(*found, state, arithmetic) if _pays(arithmetic, counter) else None


def _moved(body: Body, counter: ix.Symbol, turn: ix.Index, own: Mapping[Variable, Variable]) -> Iterator[Statement]:
    """Yield the body for another turn, with variables of its own."""
    yield Position(counter.text, turn)
    for statement in body:
        match statement:
            case Position():
                yield replace(statement, index=ix.substitute(statement.index, {counter: turn}))
            case Load() | Store():
                yield replace(statement, address=ix.substitute(statement.address, {counter: turn}))
            case Read() | Assign():
                yield replace(statement, variable=own.get(statement.variable, statement.variable))
            case Immediate() | Compute():
                yield statement


def _stretch(count: ix.Index) -> int:
    """Return the turns of each lane. They are an odd number of cache lines, so that the lanes meet in no set."""
    if not isinstance(count, int):
        return _USUAL_STRETCH
    blocks = -(-count // min(max(count // 4, _BLOCK_TURNS[0]), _BLOCK_TURNS[1]))
    return (count // blocks - _FIRST_WARM_UP - 2) // LANES // 16 * 16 - 8


class _Speculation:
    def __init__(self, writer: NestWriter, recurrence: Recurrence, counter: ix.Symbol, count: ix.Index) -> None:
        self.writer, self.recurrence, self.counter, self.count = writer, recurrence, counter, count
        self.turn, self.warm_up = (Variable(writer.fresh(name), I64) for name in ("turn", "warm_up"))
        self.stretch = _stretch(count)

    def _symbol(self, value: str | None = None, limit: int | None = None) -> ix.Symbol:
        """Return a new symbol, which stands for a value if one is given."""
        symbol = ix.Symbol(self.writer.fresh("s"), limit or _WARM_UP_GROWTH * self.counter.extent)
        self.writer.own_symbols[symbol] = None
        if value:
            self.writer.add(Compute(symbol.text, I64, "copy", (value,)))
        return symbol

    def _op(self, op: str, *args: str | ix.Index, dtype: np.dtype = I64) -> str:
        return self.writer.compute(op, dtype, *(a if isinstance(a, str) else self.writer.position(a) for a in args))

    def _counted(self, counter: ix.Symbol, body: list[Statement], count: ix.Index) -> None:
        with self.writer.block() as end:
            test = self._op("less", counter.index + 1, count, dtype=BOOL)
        self.writer.add(While(counter, (*body, *end), test))

    def _in_lanes(self, first: ix.Index, warm_up: ix.Index) -> list[tuple[Buffer, Buffer]]:
        """Add the lanes' work, and return where they leave each variable after their warm-up and at their end."""
        writer, stretch, (*_, state, body) = self.writer, self.stretch, self.recurrence
        lane, part, turn = self._symbol(limit=LANES), self._symbol(limit=2), self._symbol()
        assigned = dict.fromkeys(
            s if isinstance(s, Variable) else s.variable for s in body if isinstance(s, Assign | Variable)
        )
        own = {variable: Variable(writer.fresh("x"), variable.dtype) for variable in assigned}
        saved = [[Buffer(writer.fresh("stack"), each.dtype, private=LANES) for each in state] for _ in range(2)]
        with writer.block() as of_lane:
            writer.add(*(own[variable] for variable in state))
            writer.add(*[Assign(own[variable], writer.load(variable)) for variable in state])
            with writer.block() as of_part:
                writer.add(*[Store(to, lane.index, writer.load(own[each])) for to, each in zip(saved[0], state)])
                at = first + lane.index * stretch + part.index * warm_up + turn.index
                temporaries = [own[variable] for variable in assigned if variable not in state]
                statements = [*temporaries, *_moved(body, self.counter, at, own)]
                self._counted(turn, statements, warm_up + part.index * (stretch - warm_up))
            self._counted(part, of_part, 2)
            writer.add(*[Store(to, lane.index, writer.load(own[each])) for to, each in zip(saved[1], state)])
        writer.add(Loop(lane, tuple(of_lane), lanes=LANES, count=LANES))
        return list(zip(*saved))

    def _last_exact_lane(self, saved: list[tuple[Buffer, Buffer]]) -> ix.Index:
        """Add the comparisons, and give the state the values with which that lane has ended."""
        writer, lane, last = self.writer, self._symbol(limit=LANES), Variable(self.writer.fresh("x"), I64)

        def bits(buffer: Buffer, at: ix.Index) -> str:
            return self._op("bitcast", writer.load(buffer, at), dtype=np.dtype(f"u{buffer.dtype.itemsize}"))

        with writer.block() as body:
            writer.add(Assign(last, lane.text))
            for variable, (_, ended) in zip(self.recurrence.state, saved):
                writer.add(Assign(variable, writer.load(ended, lane.index)))
            following = ix.minimum(lane.index + 1, LANES - 1)
            tests = [self._op("equal", bits(a, following), bits(b, lane.index), dtype=BOOL) for a, b in saved]
            tests.append(self._op("less", lane.index, LANES - 1, dtype=BOOL))
            test = functools.reduce(lambda a, b: self._op("bitwise_and", a, b, dtype=BOOL), tests)
        writer.add(last, While(lane, tuple(body), test))
        return self._symbol(writer.load(last), LANES).index

    def _attempt(self, countdown: Variable, work: int) -> None:
        writer, op = self.writer, self._op
        first, warm_up = (self._symbol(writer.load(each)).index for each in (self.turn, self.warm_up))
        lane = self._last_exact_lane(self._in_lanes(first, warm_up))
        has_failed, grown = op("less", lane, LANES - 1, dtype=BOOL), _WARM_UP_GROWTH * warm_up
        is_hopeless = op("less", _LONGEST_WARM_UP * self.stretch, grown, dtype=BOOL)
        longer = op("where", is_hopeless, self.count, grown)
        writer.add(Assign(self.turn, writer.position(first + (lane + 1) * self.stretch + warm_up)))
        writer.add(Assign(self.warm_up, op("where", has_failed, longer, warm_up)))
        if work:  # no poll may come before what has been stored wrongly is stored again
            charged = op("subtract", writer.load(countdown), (self.stretch + warm_up) * work)
            writer.add(Assign(countdown, op("where", has_failed, LANES * self.stretch * work, charged)))

    def add_loop(self, countdown: Variable, work: int) -> None:
        writer = self.writer
        writer.add(*self.recurrence.prologue, self.turn, self.warm_up)
        writer.add(Assign(self.warm_up, writer.constant(_FIRST_WARM_UP)))
        with writer.block() as body:
            start = self._op("add", writer.load(self.turn), writer.load(self.warm_up))
            has_room = self._op("less", start, self.count - LANES * self.stretch, dtype=BOOL)  # and for one more turn
            with writer.when(has_room, is_rare=True):
                self._attempt(countdown, work)
            writer.add(Read(self.counter.text, self.turn), *self.recurrence.body)
            writer.add(Assign(self.turn, following := writer.position(self.counter.index + 1)))
            test = self._op("less", following, self.count, dtype=BOOL)
        writer.add(While(self._symbol(), tuple(body), test))


def add_speculating_loop(
    writer: NestWriter, recurrence: Recurrence, counter: ix.Symbol, count: ix.Index, countdown: Variable, work: int
) -> None:
    """Add the loop. `work` is what each of its turns takes off the countdown."""
    _Speculation(writer, recurrence, counter, count).add_loop(countdown, work)
