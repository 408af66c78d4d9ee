"""Finds the loops whose iterator Python must have before it runs other code.

Most loops can go on from a count of turns. An iterator of a dict, a set or a deque notices a change to its container,
and one that reverses a list keeps an index, so these cannot be made after a change.
"""

from __future__ import annotations

import ast
import collections
import functools
from collections.abc import Iterator
from typing import Any

from jitfuse.frontend.callbacks.iterators import Anchored, Later
from jitfuse.frontend.flow.frame import Frame
from jitfuse.frontend.flow.lists.tables import viewed
from jitfuse.frontend.stand_ins.number import is_number
from jitfuse.frontend.stand_ins.proxy import real_of
from jitfuse.frontend.stand_ins.tracer import Tracer
from jitfuse.frontend.syntax import heads
from jitfuse.frontend.syntax.liveness import position_of
from jitfuse.ops.core.array import Recipe


def containers_of(frame: Frame, pattern: ast.expr, is_reversed: bool = False) -> list[Any]:
    """Return the containers in the head of a loop that may not change before its iterator is made."""
    if heads.is_iterator(pattern):
        is_reversed = heads.iterator_name(pattern) == "reversed"
        return [each for arg in pattern.args for each in containers_of(frame, arg, is_reversed)]
    owner = viewed(frame[pattern.id])[0] if isinstance(pattern, ast.Name) else None
    kind = type(real_of(owner))
    return [owner] if issubclass(kind, dict | set | collections.deque) or (is_reversed and kind is list) else []


class Anchor:
    """Stands, in a description, for the iterator of such a loop."""

    def __init__(self, frame: Frame, loop: ast.For) -> None:
        self.frame, self.variable, self._pattern = frame, position_of(loop), loop.iter

    @property
    def containers(self) -> list[Any]:
        return containers_of(self.frame, self._pattern)

    def _part(self, node: Any) -> Any:
        if not isinstance(node, ast.Call):
            return node.value if isinstance(node, ast.Constant) else self.frame[node.id]
        options = {each.arg: self._part(each.value) for each in node.keywords}
        make = functools.partial(Later, heads.ITERATORS[heads.iterator_name(node)])
        return Recipe(make, (tuple(map(self._part, node.args)), options))

    def recipe(self) -> Recipe:
        return Recipe(Anchored, (self._part(self._pattern), self.frame[self.variable]))


def _with_generators(frame: Frame) -> Iterator[Frame]:
    yield frame
    for generator in frame.generators:
        yield from _with_generators(generator)


def anchors_in(frame: Frame) -> Iterator[Anchor]:
    """Yield an anchor for each such loop that one frame is in. It is the same object each time."""
    for loop, field in frame.routine.enclosing(frame.statement) if frame.statement else ():
        if isinstance(loop, ast.For) and field == "body" and loop is not frame.routine.root_loop:
            position = frame[position_of(loop)]
            if (is_number(position) or type(position) is Tracer) and containers_of(frame, loop.iter):
                yield frame.anchors.setdefault(loop, Anchor(frame, loop))


def open_anchors(frame: Frame) -> list[Anchor]:
    """Return those of a frame, of its callers, and of the generators that they are consuming."""
    return [anchor for each in frame.stack() for inner in _with_generators(each) for anchor in anchors_in(inner)]


def counts_its_turns(frame: Frame) -> bool:
    """Return whether a frame is in such a loop that is compiled by itself, which can only go on from a count."""
    *_, root = frame.stack()
    loop = root.routine.root_loop
    return isinstance(loop, ast.For) and bool(containers_of(root, loop.iter))
