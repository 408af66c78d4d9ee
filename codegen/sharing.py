"""Chooses the loops whose iterations threads share. The choice changes no result."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import PART, PARTS, Body, Load, Loop, Position, Statement, Store, walk
from jitfuse.codegen.vectorise import likely_iterations

Share = tuple[ix.Index, ix.Index]

_FEW_ITERATIONS = 16  # too few to give even two threads about the same work
_ENOUGH_TASKS = 128
_SHORTEST_STRETCH = 512  # items in a row that one thread does of a loop inside, so that it still streams through memory


def _loops(body: Body) -> list[Loop]:
    return [statement for statement in body if isinstance(statement, Loop)]


def _only_stores(loop: Loop) -> bool:
    """Return whether nothing after the loop needs its results, and its iterations can be dealt out."""
    return not (loop.folds or loop.ordered or any(isinstance(s, Store) and s.buffer.scratch for s in loop.body))


def _has_ordered_loop(body: Body) -> bool:
    return any(isinstance(statement, Loop) and statement.ordered for statement in walk(body))


def _is_short_row(loop: Loop) -> bool:
    return not _loops(loop.body) and likely_iterations(loop) < _FEW_ITERATIONS


def _items(loop: Loop) -> float:
    return likely_iterations(loop) * max(map(_items, _loops(loop.body)), default=1)


def _has_many_tasks(loop: Loop) -> bool:
    """Return whether a loop offers enough tasks by itself, or has nothing inside it that could keep it from that."""
    is_plain = not any(isinstance(s, Loop) and (s.ordered or s.folds or s.share) for s in walk(loop.body))
    return is_plain or likely_iterations(loop) >= _ENOUGH_TASKS * loop.lanes


def _beneath_ordered(body: Body) -> Iterator[Statement]:
    """Yield the stores and the loops of a body, with what is inside each plain ordered loop in its place."""
    for statement in body:
        if isinstance(statement, Loop) and statement.ordered and statement.lanes == 1 and not statement.folds:
            yield from _beneath_ordered(statement.body)
        elif isinstance(statement, Loop | Store):
            yield statement


def _common_lanes(columns: Sequence[Loop]) -> int:
    """Return the longest loop's lanes. A stretch begins at a multiple of them, and must be the same in each loop."""
    return max(columns, key=lambda loop: sum(1 for _ in walk(loop.body))).lanes


def _replaced(body: Body, new: dict[int, Loop]) -> Body:
    """Return the body with other loops in the place of some, which are given by their ids."""
    return tuple(
        new.get(id(s)) or replace(s, body=_replaced(s.body, new)) if isinstance(s, Loop) else s for s in body
    )  # fmt: skip


class _Dealer:
    def __init__(self, in_place: bool, columns: Container[str], may_divide: bool) -> None:
        self._in_place, self._columns, self._may_divide = in_place, columns, may_divide
        self._numbers = itertools.count()
        self.positions: list[Position] = []  # that must come before the loops

    def _is_repeatable(self, body: Body) -> bool:
        """Return whether several threads may all make the same stores of this body, which reads none of them."""
        stores = [statement for statement in walk(body) if isinstance(statement, Store)]
        loaded = {statement.buffer for statement in walk(body) if isinstance(statement, Load)}
        return not (self._in_place or _has_ordered_loop(body) or any(s.op or s.buffer in loaded for s in stores))

    def _rows(self, body: Body) -> list[Loop]:
        """Return the loops of a body if threads may share them, while each runs the rest of the body."""
        loops = _loops(body)
        if not all(_only_stores(loop) and not loop.share for loop in loops) or all(map(_is_short_row, loops)):
            return []
        if len(loops) > 1 and _has_ordered_loop(body):
            return []
        # Unrolled code outside a short row may read all that the row overwrites.
        has_more = any(isinstance(statement, Store) for statement in body) or any(map(_is_short_row, loops))
        return [] if has_more and not self._is_repeatable(body) else loops

    def columns(self, body: Body) -> list[Loop]:
        """Return the loops over columns inside a body's ordered loops, if those make all its stores."""
        found = list(_beneath_ordered(body))
        loops = [s for s in found if isinstance(s, Loop) and s.var.text in self._columns and _only_stores(s)]
        if not (self._may_divide and loops and len(loops) == len(found)) or any(loop.share for loop in loops):
            return []
        return loops if _common_lanes(loops) == 1 or all(loop.lanes > 1 for loop in loops) else []

    def _named(self, index: ix.Index, limit: int) -> ix.Index:
        self.positions.append(Position(name := f"share{next(self._numbers)}", index))
        return ix.Var(name, limit).index

    def in_groups(self, loop: Loop, share: Share, inner: Sequence[Loop], are_columns: bool) -> Loop | None:
        """Give each iteration to a group of threads, which share the inner loops. None if those are too short.

        A group has one member until there are twice as many parts as iterations. The parts that are left over get a
        stretch beyond the loop's end, which is empty.
        """
        most = int(max(map(_items, inner)) // _SHORTEST_STRETCH)
        if most < 2 or not isinstance(loop.extent, int) or loop.extent < 1:
            return None
        part, parts = share
        members = self._named(ix.minimum(ix.maximum(parts // loop.extent, 1), most), most + 1)
        own = self._named(part % members, most), members
        if are_columns:
            new = {id(each): replace(each, lanes=_common_lanes(inner), share=own) for each in inner}
        else:
            new = {id(each): self.dealt(each, own) for each in inner}
        return replace(loop, body=_replaced(loop.body, new), share=(part // members, parts // members))

    def dealt(self, loop: Loop, share: Share) -> Loop:
        """Return a loop of independent iterations, with it or the loops inside it dealt out."""
        iterations = likely_iterations(loop)
        if loop.lanes > 1 or loop.share or iterations >= _ENOUGH_TASKS:
            return replace(loop, share=share)
        rows = self._rows(loop.body)
        if iterations < _FEW_ITERATIONS and any(map(_has_many_tasks, rows)):
            return replace(loop, body=_replaced(loop.body, {id(row): self.dealt(row, share) for row in rows}))
        inner = rows or self.columns(loop.body)
        grouped = self.in_groups(loop, share, inner, not rows) if inner and self._may_divide else None
        return grouped or replace(loop, share=share)


def share(body: Body, in_place: bool, columns: Container[str] = (), may_divide: bool = True) -> Body:
    """Return the body with its loops dealt out among threads, or as it is if one of them cannot be.

    Every thread repeats a loop that only folds. That is a race if the kernel overwrites what the loop reads.
    `columns` names loops of one extent, in which iteration j touches no item that any of them stores in another.
    Unless it `may_divide`, each of the many iterations of an outermost loop stays in one part.
    """
    dealer, everyone, loops = _Dealer(in_place, columns, may_divide), (PART.index, PARTS.index), _loops(body)
    storing = [loop for loop in loops if any(isinstance(s, Store) and not s.buffer.scratch for s in walk(loop.body))]
    if in_place and len(storing) < len(loops):
        return body
    if all(map(_only_stores, storing)):
        body = _replaced(body, {id(loop): dealer.dealt(loop, everyone) for loop in storing})
    elif inner := dealer.columns(body):
        grouped = dealer.in_groups(Loop(ix.Var("all", 1), body), everyone, inner, are_columns=True)
        body = (grouped,) if grouped else body
    return *dealer.positions, *body
