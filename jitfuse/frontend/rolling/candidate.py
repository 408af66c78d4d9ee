"""Decides whether one traced turn of a loop, a candidate, can stand for those that follow.

It can if the frame is as it was, but for the arrays that it carries and for numbers that move in step with the counter.
The next turn would then do the same again, for as long as the predicates on the counter hold.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field
from types import FrameType
from typing import Any

import numpy as np

from jitfuse._runtime import MISSING
from jitfuse.base.errors import Source, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.codegen.records import structure
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.guards import trip_counts
from jitfuse.frontend.inspection import frames, kinds
from jitfuse.frontend.inspection.loop_variables import Variables
from jitfuse.frontend.phase import PLANNING
from jitfuse.frontend.rolling.appends import Appends
from jitfuse.frontend.rolling.snapshot import AccessPath, Setter, Snapshot
from jitfuse.frontend.stand_ins.number import Number, number_for, size_of, symbolic
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.ir.node import Host, Node, Pure, Reindex
from jitfuse.ir.regions import UNBOUNDED, Repeat
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import as_python
from jitfuse.ops.core.program import CallersStorage, Storage
from jitfuse.ops.core.regions import Turn
from jitfuse.ops.scalars import python_numbers

FEW_NODES = 400  # of all the turns of a loop
_LONG_WORK = 200_000_000  # items, which take about as long as the time between two polls


@structure
class ForLoop:
    """A running `for` statement, and what its candidates have shown."""

    frame: FrameType
    variables: Variables
    iterated: Sequence[Tracer]
    first_storage: int  # later ones were made by its turns, so only its frame holds them
    written: set[Storage] = field(default_factory=set)
    steps: dict[AccessPath, ix.Index | None] = field(default_factory=dict)  # of changing numbers; None unless ints
    period: int = 1  # a factor that would make the last candidate's turn longer, and like the next
    has_begun: bool = False
    objection: str = "as its iterations differ"

    def made(self, storage: Storage) -> bool:
        return storage.number >= self.first_storage and not isinstance(storage, CallersStorage)


def _identity(number: Any) -> Any:
    """Return a key that is equal for two numbers only if they are equal on every call."""
    if type(number) is Number:
        simplified = symbolic(number)
        return ("slot", number._slot) if simplified is None else simplified
    return number.tobytes() if isinstance(number, np.generic) else number if type(number) is int else repr(number)


class Candidate:
    def __init__(self, trace: BaseTrace, loop: ForLoop, most_turns: int) -> None:
        """Open a turn. Raise `Unsupported`, before it has begun, if the frame cannot be read."""
        self.trace, self.loop = trace, loop
        if not loop.has_begun and not trace.recorder().candidates:
            trace.journal.seal(trace.recorder())  # for Ctrl-C
        loop.has_begun = True
        self.before = self._snapshot()
        self._appends = Appends(trace, [self._locals[name] for name in self._appended()])
        self._kept = {name: self._locals.get(name, MISSING) for name in loop.variables.kept}
        self.counter = trace.symbols.counter(most_turns)
        self._loosen_numbers()
        if trace.phase is not PLANNING:
            raise Unsupported("too much to compile")
        self.recorder = trace.recorder()
        self.turn: Turn = Turn(self.recorder.program, lambda storage: loop.made(storage) or storage in loop.written)
        self._first_value, self._first_pending = len(self.recorder.values), len(trace.segment.pending)
        self.recorder.candidates.append(self)
        self.is_open = True

    def _appended(self) -> list[str]:
        return [name for name in sorted(self.loop.variables.appended) if type(self._locals.get(name)) is list]

    def _roots(self) -> Iterator[tuple[Any, Any, Setter | None]]:
        frame = self.loop.frame
        for name in sorted(self.loop.variables.carried.difference(self._appended())):
            yield name, self._locals.get(name, MISSING), functools.partial(frames.assign, frame, name)
        yield from self.trace.journal.roots()
        yield from ((cls, cls, None) for cls in self.trace.membrane.handed_out)

    def _snapshot(self) -> Snapshot:
        self._locals = frames.variables(self.loop.frame)
        return Snapshot(self.trace, self._roots())

    def _loosen_numbers(self) -> None:
        """Guess that an int that changed in the last candidate goes on by the same step, and carry a float that did."""
        trace, changing = self.trace, {}
        for path, (number, replace) in self.before.numbers.items():
            if replace is None or path not in self.loop.steps:
                continue
            if number.__class__ is int and (step := self.loop.steps[path]) is not None:
                step = changing[path] = trace.symbols.simplified(step)
                replace(number_for(trace, size_of(number) + step * self.counter.index))
            elif number.__class__ is float or (isinstance(number, np.generic) and not kinds.objection(number)):
                replace(trace.apply(python_numbers.carried, (number,)))
        self._steps = changing
        if self.loop.steps:
            self.before = self._snapshot()

    def _end(self, last: ix.Index) -> None:
        self.recorder.candidates.pop()
        self.is_open = False
        self.trace.symbols.close(self.counter, last)
        self._locals = self._kept = {}  # or a flush would keep their values
        del self.before, self._appends

    def abandon(self) -> None:
        """Keep this turn as plain operations, and likewise the candidates inside it."""
        if not self.is_open:
            return
        while (innermost := self.recorder.candidates[-1]) is not self:
            innermost.abandon()
        self.turn.keep(self.counter)
        self.recorder.bind_values(self._first_value, {self.counter: 0})
        self._end(0)

    # Comparing

    def _numbers_keep_step(self, after: Snapshot) -> bool:
        """Return whether the numbers changed as was guessed, and note for the next candidate how they did."""
        simplified, steps, in_step = self.trace.symbols.simplified, self.loop.steps, True
        for path, (new, _) in after.numbers.items():
            old = self.before.numbers[path].number if path in self.before.numbers else None
            if (
                old.__class__ is int
                and new.__class__ is int
                and (path in self._steps or not ix.same_form(_identity(old), _identity(new)))
            ):
                step = simplified(size_of(new) - size_of(old))
                in_step &= ix.same_form(step, simplified(self._steps.get(path, 0)))
                steps[path] = ix.substitute(step, {self.counter: 0})
            elif old.__class__ is not new.__class__ or not ix.same_form(_identity(old), _identity(new)):
                in_step, steps[path] = False, None
        return in_step

    def _carried(self, after: Snapshot, anchored: set[Storage]) -> list[tuple[Storage, Storage]] | None:
        """Return each storage that changes with the one that takes its place, or None if another holder could tell."""
        loop, written = self.loop, self.turn.written
        moves = {old: new for old, new in zip(self.before.storages, after.storages) if old is not new}
        lasting = {old: new for old, new in moves.items() if not loop.made(old)}
        loop.period = math.lcm(loop.period, _period(lasting), _period(dict(zip(self.before.outside, after.outside))))
        if self.before.outside != after.outside:
            return None
        for old, new in moves.items():
            only_leaves = old not in after.storages and old not in written and not isinstance(old, CallersStorage)
            if old in anchored or not (loop.made(old) or only_leaves) or not (new in moves or self.turn.made(new)):
                return None
        return [*moves.items(), *((storage, storage) for storage in written if storage not in moves)]

    def _outlive(self) -> tuple[set[Storage], bool]:
        """Return the storages that are held elsewhere, and whether the turn leaves what only a real turn can make."""
        now = {name: self._locals.get(name, MISSING) for name in self._kept}
        unchanged = [(name, value, None) for name, value in now.items() if value is self._kept[name]]
        held = Snapshot(self.trace, [*unchanged, ("iterated", list(self.loop.iterated), None)])
        others = [value for name, value in now.items() if value is not self._kept[name]]
        return set(held.storages), not all(type(value) is Number or kinds.is_inert(value) for value in others)

    def roll(self, most: ix.Index) -> ix.Index | None:
        """Make the turn a repeat of at most this many turns, and return its count.

        That is 0 if the next turn goes another way, and None if this one is no pattern for others.
        """
        symbols, loop, counter = self.trace.symbols, self.loop, self.counter
        assert self.recorder.candidates[-1] is self
        self.recorder.program.commit()
        loop.written.update(self.turn.written)
        after = self._snapshot()
        anchored, needs_last_turn = self._outlive()
        loop.period = trip_counts.period(symbols.predicates[counter], counter)
        in_step = self._numbers_keep_step(after)
        carried = self._carried(after, anchored) if ix.same_form(tuple(self.before.form), tuple(after.form)) else None
        if not in_step or carried is None:
            return None
        if counter in symbols.fixed or not self.turn.can_roll(carried):
            loop.objection = "as it needs the value of its counter or of what it changes"
            return None
        journal, appends = self.trace.journal, self._appends
        moves = {old: new for old, new in carried if old is not new}
        if not appends.can_roll(self.turn, moves, (self.before, after)):
            loop.objection = "as it appends what is also used elsewhere, or is not an array or a number"
            return None
        is_long = ix.most(most) * _work(self.turn.nodes) > _LONG_WORK
        if is_long and (journal.stores or loop.variables.has_exit or frames.has_handler()):
            self.trace.consider_flow("a long loop that may have to be left")
        if journal.is_behind(self.recorder) or (self.turn.has_effects and not journal.is_sealed):
            loop.objection = "as it stores to an object, and also writes to arrays from outside, draws or can raise"
            return None
        if 1 < loop.period <= symbols.value(most) // 2:
            return None
        predicates = [symbols.simplified(predicate) for predicate in symbols.predicates[counter]]
        with ix.using_shape_env(symbols):
            count, limit = trip_counts.trip_count(predicates, counter, symbols.simplified(most), symbols.value(most))
            count -= needs_last_turn
            if count < (2 if isinstance(count, int) else 1):
                return 0
        if appends and not self._make_tables(count, most):
            return None
        carried += [(table, table) for table in appends.fill(self.turn, counter)]
        if is_long and not journal.is_sealed:  # Ctrl-C must not lose them
            self._add_poll()
        self.turn.roll(counter, count, operator.index(count) if appends else limit, carried)
        self.trace.segment.rolled_since(
            self._first_pending, lambda tracer: after.holds(tracer) or appends.holds(tracer)
        )
        self.trace.estimate.has_looped = True
        self.trace.rolled.add(Source(loop.frame.f_code.co_filename, loop.frame.f_lineno))
        self._end(count - 1)
        if appends:
            appends.extend(counter, operator.index(count))
        return count

    def _add_poll(self) -> None:
        resolve, symbols = self.trace.journal.resolver(self.recorder), self.trace.symbols

        def counted(value: Any) -> Any:
            size = symbolic(value)
            return (
                as_python(convert.asarray(size)) if size is not None and symbols.has_counter(size) else resolve(value)
            )

        self.trace.journal.add_exit(self.recorder.program.graph.constant(True), None, counted)

    def _make_tables(self, count: ix.Index, most: ix.Index) -> bool:
        """Make the tables for what the turns append, and return whether that was done.

        A few turns are better written out, since they then fuse with what reads the list.
        """
        if not isinstance(count, int):  # a list has one length
            self.trace.symbols.pin(most), self.trace.symbols.pin(count)
            return False
        if count * (len(self.recorder.program.graph) - self.turn.start) <= FEW_NODES:
            return False
        self._appends.make_tables(count)
        return self.is_open


def _work(nodes: Iterable[Node]) -> int:
    """Return about how many items these nodes compute."""
    return sum(
        min(ix.most(node.count), node.limit or UNBOUNDED) * _work(node.body)
        if isinstance(node, Repeat)
        else max(1, *(each.most_items for each in (node, *node.operands[:1])))
        for node in nodes
        if isinstance(node, Pure | Host | Repeat) and not isinstance(node, Reindex)
    )


def _period(moves: dict[Any, Any]) -> int:
    """Return after how many of these moves all that trade places are back."""
    period = 1
    for start in moves:
        places = itertools.accumulate(moves, lambda place, _: moves.get(place), initial=start)
        period = math.lcm(period, next((n for n, place in enumerate(places) if n and place == start), 1))
    return period
