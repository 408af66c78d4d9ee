"""Traces a `for` or a `while`: as one repeat where a turn can stand for all, and otherwise turn by turn."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jitfuse._runtime import MISSING, Hooks
from jitfuse.base.errors import Reason, Source, Unsupported
from jitfuse.codegen import index as ix
from jitfuse.frontend.flow.aborts import Abort
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.items import Items
from jitfuse.frontend.flow.paths import Paths, To
from jitfuse.frontend.flow.rolling import FEW_TURNS, Statements, roll
from jitfuse.frontend.flow.state import State
from jitfuse.frontend.stand_ins.number import number_for, size_of
from jitfuse.frontend.syntax import trees
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.ir.regions import UNBOUNDED, Region
from jitfuse.ops.core.regions import OpenRegion

_FEW_NODES, _FEW_SCALAR_NODES = 400, 120  # in all the turns of a short loop
_MOST_WRITTEN_OUT = 2_500  # nodes of a loop that cannot be rolled
_MOST_WASTED = 300  # statements, in turns that could not be rolled
_DEEP_NEST = 3  # which is rolled without a look at whether its few turns are light
_MOST_UNSAVED = 100  # turns of a loop whose state cannot be saved
_MOST_PEELED = 3  # turns of a loop whose end the data decide


def _depth(loop: trees.Loop) -> int:
    """Return how many loops lie inside one another in this one, itself among them."""
    inside = trees.walk(loop, lambda node: node is loop or not isinstance(node, trees.Loop))
    return 1 + max((_depth(node) for node in inside if node is not loop and isinstance(node, trees.Loop)), default=0)


class Pulled(NamedTuple):
    """Items that a callback gets from Python, one in each turn."""

    iterator: Any  # which takes the place of the count of turns, for Python to go on with
    pull: Callable[[], tuple[Any, Any]]  # gives whether there is another, and that item


class LoopRun:
    """One run of a loop. Its paths lead to TRUE if another turn follows, and to FALSE if the turns have run out."""

    def __init__(
        self, owner: Statements, frame: Frame, node: trees.Loop, items: Items | Iterator[Any] | Pulled | None
    ) -> None:
        self._owner, self._frame, self._node, self._items = owner, frame, node, items
        self._symbols, self._program = owner.trace.symbols, owner.values.program
        self._done: ix.Index = 0  # turns
        self._next: Any = MISSING  # the item that an iterator has given
        self._size: ix.Index | None = None
        if isinstance(items, Items) and items.sizes:
            with ix.using_shape_env(self._symbols):
                self._size = min(items.sizes)
        self._is_counted = isinstance(items, Items) and bool(items.sizes) and not items.counts
        self._failures, self._plain_turns, self._turn_nodes = 0, 0, 0
        self._objection, self._has_rolled = "", False
        if isinstance(items, Iterator):
            what = "a loop over an iterator" if type(items).__module__ == "itertools" else owner.trace.unrolled.what
            owner.trace.unrolled = Reason(what, self._source)

    def run(self) -> Paths:
        owner, rename = self._owner, self._owner.brancher.renamed
        if self._node is self._frame.routine.root_loop:
            self._done = size_of(self._frame[position_of(self._node)])
        if self._done != 0 and isinstance(self._items, Iterator):
            self._items = itertools.islice(self._items, self._symbols.pin(self._done), None)
        items = self._items
        self._frame[position_of(self._node)] = (
            items.iterator if isinstance(items, Pulled) else number_for(owner.trace, self._done)
        )
        paths = self._has_more(self._done)
        while To.TRUE in paths:
            is_aside = self._has_rolled and not self._is_counted  # as a turn that indexes past an array's end is
            paths = owner.follow(paths, To.TRUE, functools.partial(self._advance, len(paths) > 1), is_aside)
        if owner.trace.unrolled.source == self._source:
            owner.trace.unrolled = Reason("a loop")
        paths = rename(paths, To.BREAK, To.AFTER_LOOP)
        return rename(owner.follow(paths, To.FALSE, lambda: owner.block(self._node.orelse)), To.AFTER_LOOP, To.NEXT)

    def _has_more(self, done: ix.Index, is_within_size: bool = False) -> Paths:
        owner, items = self._owner, self._items
        if isinstance(self._node, ast.While):
            return owner.test(self._node)
        if isinstance(items, Pulled):  # each turn begins by asking
            return {To.TRUE: None}
        if not isinstance(items, Items):
            with Hooks(on=True):
                self._next = next(items, MISSING)  # type: ignore[arg-type]
            return {To.FALSE if self._next is MISSING else To.TRUE: None}
        if self._size is not None and not is_within_size and self._symbols.is_negative(self._size - done - 1):
            return {To.FALSE: None}
        tests = [number_for(owner.trace, done) < count() for count in items.counts]
        return owner.fork_on(functools.reduce(lambda a, b: a & b, tests) if tests else True)

    def _turn(self, done: ix.Index, is_within_size: bool = False) -> Paths:
        owner, frame, node = self._owner, self._frame, self._node
        if isinstance(self._items, Pulled):
            frame[position_of(node)] = self._items.iterator
            has_item, frame[node.target.id] = self._items.pull()  # type: ignore[union-attr]
            return owner.follow(owner.fork_on(has_item), To.TRUE, functools.partial(self._body, done, is_within_size))
        if isinstance(node, ast.For):
            position, items = number_for(owner.trace, done), self._items
            frame[node.target.id] = items.item(position) if isinstance(items, Items) else self._next  # type: ignore[attr-defined]
        frame[position_of(node)] = number_for(owner.trace, done + 1)
        return self._body(done, is_within_size)

    def _body(self, done: ix.Index, is_within_size: bool) -> Paths:
        owner = self._owner
        paths = owner.brancher.renamed(owner.block(self._node.body), To.CONTINUE, To.NEXT)
        return owner.follow(paths, To.NEXT, lambda: self._has_more(done + 1, is_within_size))

    def _plain_turn(self) -> Paths:
        before = len(self._program.graph)
        paths = self._turn(self._done)
        self._done, self._turn_nodes = self._done + 1, len(self._program.graph) - before
        return paths

    @property
    def _left(self) -> ix.Index:
        return UNBOUNDED if self._size is None else self._symbols.simplified(self._size - self._done)

    @property
    def _source(self) -> Source:
        return Source(self._frame.routine.definition.code.co_filename, self._node.lineno)

    def _refuse(self, what: str = "") -> Abort:
        return Abort(
            self._owner.trace.reason(
                what or f"it cannot be compiled as a loop, because of {self._objection}", self._source
            )
        )

    def _advance(self, is_conditional: bool) -> Paths:
        left, is_iterator = self._left, isinstance(self._items, Iterator)
        if self._plain_turns or is_iterator or ix.same_form(left, 1):
            self._plain_turns = max(self._plain_turns - 1, 0)
            if is_iterator and self._symbols.value(self._done) * self._turn_nodes > _MOST_WRITTEN_OUT:
                raise self._refuse(f"{self._owner.trace.unrolled.what} would have to be unrolled")
            return self._plain_turn()
        try:
            entry = self._owner.state()
        except Unsupported as error:  # as it holds an iterator, no turn can be traced twice
            self._objection = str(error)
            if is_conditional or self._symbols.value(self._done) > _MOST_UNSAVED:
                raise self._refuse() from None
            return self._plain_turn()
        few = left if self._is_counted and isinstance(left, int) and left <= FEW_TURNS else 0
        if few and not self._failures and self._node not in self._owner.heavy_loops and _depth(self._node) < _DEEP_NEST:
            if (paths := self._short_turn(few, entry)) is not None:
                return paths
            self._owner.heavy_loops.add(self._node)
        traced = self._owner.statements
        try:
            return self._rolled()
        except (Abort, Unsupported) as error:
            if isinstance(error, Abort) and error.is_fatal:
                raise
            self._objection = str(error.reason.without_advice() if isinstance(error, Abort) else error)
        entry.restore()
        self._failures += 1
        self._owner.wasted += self._owner.statements - traced
        if self._owner.wasted > _MOST_WASTED:
            raise self._refuse()
        if self._failures > _MOST_PEELED:
            is_long = self._is_counted and self._symbols.value(left) * self._turn_nodes > _MOST_WRITTEN_OUT
            if is_long or (is_conditional and not self._is_counted) or self._failures > 3 * _MOST_PEELED:
                raise self._refuse()
            self._plain_turns = 1 << self._failures
        return self._plain_turn()

    def _short_turn(self, turns: int, entry: State) -> Paths | None:
        """Trace the first of a few turns, and keep it if they are light enough to be written out."""
        done = self._done
        with OpenRegion(self._program) as region:
            paths = self._plain_turn()
            nodes = region.nodes
            is_scalar = all(node.most_items == 1 or node.replaced or node.viewed is not node for node in nodes)
            is_light = turns * len(nodes) <= (_FEW_SCALAR_NODES if is_scalar else _FEW_NODES)
            if To.TRUE not in paths or (is_light and not any(isinstance(node, Region) for node in nodes)):
                region.dissolve()
                self._plain_turns = turns
                return paths
        entry.restore()
        self._done = done
        return None

    def _rolled(self) -> Paths:
        paths, turns = roll(self._owner, self._frame, self._node, self._left, self._turns_from)
        self._failures, self._has_rolled = 0, True
        if turns is not None:
            self._done += turns
        if turns is None or isinstance(self._node, ast.While):
            return paths
        return self._owner.follow(paths, To.TRUE, lambda: self._has_more(self._done))

    def _turns_from(self, first: ix.Index, count: int) -> Paths:
        """Trace some turns, of which the first is that many after the next, and all are within the loop's size."""
        paths: Paths = {To.TRUE: None}
        for turn in range(count):
            paths = self._owner.follow(paths, To.TRUE, functools.partial(self._turn, self._done + first + turn, True))
        return paths
