"""Makes a repeat of a loop's turn. The turn is traced from ever more general states, until it ends in a like one."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.carried import COUNT_BOUNDS, CarriedState, Form, HeadValues, Inside, Key, widened
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.held import held
from jitfuse.frontend.flow.lists.planner import Lists, Side
from jitfuse.frontend.flow.paths import Brancher, Path, Paths, To
from jitfuse.frontend.flow.state import Position, State, combine
from jitfuse.frontend.flow.values import Values, is_same
from jitfuse.frontend.guards import trip_counts
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.frontend.trace import Trace
from jitfuse.ir.node import Define, Node
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.ops.core.program import Storage
from jitfuse.ops.core.regions import Turn
from jitfuse.ops.dynamic import unions

_MOST_PASSES = 12
FEW_TURNS = 8  # which fuse with one another if they are written out

# Traces this many turns, from one that is that far ahead.
Turns = Callable[[ix.Index, int], Paths]


class Statements(Protocol):
    """What a loop needs of the interpreter."""

    trace: Trace
    values: Values
    lists: Lists
    brancher: Brancher
    known_types: dict[Hashable, unions.Types]
    heavy_loops: set[ast.stmt]
    statements: int
    wasted: int

    def state(self) -> State: ...

    def block(self, body: list[ast.stmt]) -> Paths: ...

    def test(self, node: ast.While) -> Paths: ...

    def fork_on(self, value: Any) -> Paths: ...

    def follow(self, paths: Paths, key: Hashable, run: Callable[[], Paths], is_arm: bool = False) -> Paths: ...

    def in_turn(self, run: Callable[[], Paths]) -> Paths: ...

    def poll(self, path: Path, before: ast.stmt) -> None: ...


class _NeedsRoom(Exception):
    """The turn grows the arrays at some positions."""


class _Roller:
    def __init__(self, owner: Statements, frame: Frame, node: trees.Loop, left: ix.Index, turns: Turns) -> None:
        self.owner, self.frame, self.node, self.left, self.turns = owner, frame, node, left, turns
        self.values, self.program, self.symbols = owner.values, owner.values.program, owner.trace.symbols
        set_by_loop = {position_of(node), *(trees.assigned(node.target) if isinstance(node, ast.For) else ())}
        self.live = frame.routine.liveness.before[node.body[0]] - set_by_loop  # at the start of a turn
        if held(frame[position_of(node)]):  # a callback gives its items, so a turn may end the loop before its body
            self.live |= frame.routine.liveness.before[node.orelse[0]]
        self.ignored = frozenset(id(frame.cells[name]) for name in frame.routine.own - self.live)
        frame.keep_only(self.live)
        self.start = owner.state()
        self.grown: list[Position] = []  # whose arrays have been given room for this loop
        self.begin(period=1)

    def begin(self, period: int) -> None:
        """Guess that the scalars which the body assigns change, to the types that they came to have before."""
        self.period, self.carried = period, CarriedState(self.values, self.start)
        self.changing: dict[Position, None] = {}
        self.guesses: dict[Hashable, Form] = {}
        self.start.restore()
        with self.program.active():
            for name in sorted(self.live & trees.assigned(*self.node.body) & self.frame.routine.own):
                if types := unions.types_of(self.values.operand(self.frame[name])):
                    key, position = (self.node, name, types.members), (id(self.frame.cells[name]), "")
                    self.changing[position] = None
                    self.guesses[key] = Form(widened(self.owner.known_types.get(key), types))
                    self.carried.forms[position] = self.guesses[key]

    def make_room(self, positions: list[Position]) -> None:
        lists, turns = self.owner.lists, ix.most(self.left)
        likely = lists.likely_length() * 2 if turns > COUNT_BOUNDS[1] else max(lists.likely_length(), turns) * 2

        def leaf(at: Position, value: Any, _: Any) -> Any:
            return lists.growth.with_room(value, likely) if at in positions else value

        with self.program.active():
            combine(self.start, self.start, leaf, self.ignored)
        self.start, self.grown = self.owner.state(), self.grown + positions
        self.begin(self.period)

    def _trimmed(self, path: Path) -> Path:
        def leaf(at: Position, value: Any, _: Any) -> Any:
            return self.owner.lists.growth.trimmed(value, path.state) if at in self.grown else value

        combine(path.state, path.state, leaf)
        return path._replace(state=self.owner.state())

    def _slots(self) -> dict[Key, Storage]:
        initial: dict[Position, Any] = {}
        combine(self.start, self.start, lambda at, value, _: initial.setdefault(at, value), self.ignored)
        if not initial.keys() >= self.changing.keys():
            raise Unsupported("objects that hold one another differently in each iteration")
        given = {position: initial[position] for position in self.changing}
        rows = list(filter(None, map(self.owner.lists.growth.extent, given.values())))
        return self.carried.storages(self.carried.conform(given, self.start, Inside(rows)))

    def _head(self, slots: dict[Key, Storage], turn: Turn) -> State:
        for storage in slots.values():
            turn.enter(storage)
        value = HeadValues(self.values, self.carried, slots).at
        combine(self.start, self.start, lambda at, x, _: value(at) if at in self.changing else x, self.ignored)
        return self.owner.state()

    def _next_values(self, head: State, end: Path, inside: Inside) -> dict[Key, Node]:
        """Return the slots' values for the next turn, and learn from them."""
        end.state.restore()
        self.frame.keep_only(self.live)
        following, pairs = self.owner.state(), dict[Position, tuple[Any, Any]]()
        lists, is_long = self.owner.lists, not isinstance(self.left, int) or self.left > FEW_TURNS
        try:
            combine(head, following, lambda at, a, b: pairs.setdefault(at, (a, b))[0], self.ignored)
        except Unsupported as error:
            if is_long or len(self.symbols.predicates) > 1:  # in another loop, each pass would write it out again
                lists.learn_from(
                    error, not is_long, self.left if isinstance(self.left, int) and self.period == 1 else 0
                )
            raise
        if is_long and (grown := [at for at, pair in pairs.items() if lists.growth.needs_room(*pair, self.start)]):
            raise _NeedsRoom(grown)
        goes_on = self.values.node(end.condition)
        for at, (a, b) in pairs.items():
            pairs[at] = a, lists.united(Side(a, head, goes_on), Side(b, following, goes_on))[1]
            if is_long:
                lists.learn_replaced(a, b, head)
        new = {at: pair for at, pair in pairs.items() if at not in self.changing and not is_same(*pair)}
        self.changing |= dict.fromkeys(new)
        if not pairs.keys() >= self.changing.keys():
            raise Unsupported("objects that hold one another differently in each iteration")
        filled = self.carried.conform({at: pairs[at][1] for at in self.changing}, following, inside)
        self.carried.has_grown |= bool(new)
        journal, stored = self.owner.trace.journal, self.owner.trace.journal.waiting()
        self.start.restore()
        if added := [place for place in stored if place not in journal.waiting()]:
            journal.replace_waiting(journal.waiting() | {place: journal.original(place) for place in added})
            self.start = self.owner.state()
        fixed = {at: pair for at, pair in new.items() if type(pair[1]) is Tracer and self.carried.forms[at].objects}
        if self.period == 1 and fixed and {id(a) for a, _ in fixed.values()} == {id(b) for _, b in fixed.values()}:
            self.begin(period=3 if len(fixed) == 3 else 2)  # arrays that have other holders trade places
            self.carried.has_grown = True
        return filled

    def attempt(self) -> tuple[Paths, ix.Index | None] | None:
        """Return None if the turn has shown more that changes, and so has to be traced again."""
        program, symbols, period, carried = self.program, self.symbols, self.period, self.carried
        is_endless = ix.same_form(self.left, UNBOUNDED)
        if not is_endless and symbols.is_negative(self.left - period):
            raise Unsupported("too few iterations")
        with program.active():
            program.commit()  # so that rewinding takes out no earlier write
            most, first_node = UNBOUNDED if is_endless else self.left // period, len(program.graph)
            slots = self._slots()
        carried.has_grown, own = False, set(slots.values())
        counter = symbols.counter(COUNT_BOUNDS[1] if is_endless else max(ix.most(most), 2))
        try:
            with Turn(program, lambda storage: storage in own or storage in carried.written) as turn:
                with program.active():
                    head = self._head(slots, turn)
                found = self.owner.in_turn(functools.partial(self.turns, period * counter.index, period))
                if To.TRUE not in found:
                    raise Unsupported("an iteration that never leads to another")
                paths = self.owner.brancher.captured(found)
                inner = [counter, *(node.symbol for node in turn.nodes if isinstance(node, Define))]
                inside = Inside(inner, lambda storage: storage in own or turn.made(storage))
                with program.active():
                    program.commit()
                    written = [storage for storage in turn.written if storage not in own]
                    carried.note_written(written)
                    results = self._next_values(head, paths[To.TRUE], inside)
                    carried.note_moves(slots)
                    carried.note_written(written := [storage for storage in turn.written if storage not in own])
                if not self.carried.has_grown and not turn.took_for_constant(written):
                    values = {storage: results.get(key) or storage.value for key, storage in slots.items()}
                    return self._close(turn, counter, most, values, paths)
        finally:
            symbols.discard(counter)
        program.rewind(first_node)
        return None

    def _close(
        self, turn: Turn, counter: ix.Symbol, most: ix.Index, slots: dict[Storage, Node], paths: dict[Hashable, Path]
    ) -> tuple[Paths, ix.Index | None]:
        symbols, program, node = self.symbols, self.program, self.node
        predicates = [symbols.simplified(predicate) for predicate in symbols.predicates[counter]]
        with program.active():
            count, limit = trip_counts.trip_count(predicates, counter, symbols.simplified(most), symbols.value(most))
        if isinstance(count, int) and count < 2:
            raise Unsupported("iterations that differ")
        is_endless, has_test = ix.same_form(count, UNBOUNDED), len(paths) > 1
        if is_endless and not has_test:
            raise Abort(
                Reason(
                    "a loop with no way out but a change from outside",
                    Source(self.frame.routine.definition.code.co_filename, node.lineno),
                ),
                is_fatal=True,
            )
        self.owner.poll(going_on := paths[To.TRUE], node.body[-1 if isinstance(node, ast.For) else 0])
        if is_endless:
            del paths[To.TRUE]
        with program.active():
            for key, path in paths.items() if has_test else ():
                combine(path.state, path.state, lambda _, value, __: self.values.late(value))
                paths[key] = path._replace(state=self.owner.state())
            program.check_alarm()
            test = self.values.node(going_on.condition) if has_test else None
            exports = [array for path in paths.values() for array in (path.condition, *path.state.arrays)]
            turn.close(counter, count, min(limit, counter.extent), slots, test, exports)
            symbols.close(counter, None if has_test else count - 1)
            paths = {key: self._trimmed(path) for key, path in paths.items()} if self.grown else paths
        self.owner.known_types |= {key: form.types for key, form in self.guesses.items() if form.types}
        return self.owner.brancher.resumed(paths), None if is_endless else count * self.period


def roll(
    owner: Statements, frame: Frame, node: trees.Loop, left: ix.Index, turns: Turns
) -> tuple[Paths, ix.Index | None]:
    """Add a repeat of at most `left` turns, and return the paths out of it.

    If one of them leads to another turn, the number of turns before that comes with them.
    """
    roller = _Roller(owner, frame, node, left, turns)
    for _ in range(_MOST_PASSES):
        try:
            if found := roller.attempt():
                return found
        except _NeedsRoom as need:
            roller.make_room(*need.args)
    raise Unsupported("values whose types keep changing")
