"""Cuts a long loop into blocks, for the kernels whose phases work a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.loops import PART, PARTS, Body, Buffer, Loop, Position
from jitfuse.lower import sinks as nests
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Terms, reachable

Temporary: TypeAlias = Callable[[np.dtype, int], Buffer]  # makes memory for so many items, which all threads see

EVERYONE = PART.index, PARTS.index


def folds_only_within(sinks: Sequence[Sink], var: ix.Var) -> bool:
    """Return whether the sinks need no fold that each block of a loop would have to repeat."""
    return all(var in term.free for term in reachable(need for s in sinks for need in s.needs) if term.op == "fold")


class Blocks:
    """The blocks of a loop with a fixed extent. All have `length` iterations but the last, which has at least one."""

    def __init__(self, var: ix.Var, length: int) -> None:
        self.var, self.length = var, length
        self.number = ix.Var("block", -(-var.extent // length))
        self._size = ix.Symbol("block_size", length + 1, 1, usual=length)
        self.item = ix.Var(f"{var}j", length if var.extent % length == 0 else self._size.index)
        self.bound = frozenset([self.number, self._size])  # what has a value inside `around`

    def within(self, terms: Terms, sink: Sink) -> Sink:
        """Return the part of a sink that is in one block."""
        position = self.number.index * self.length + self.item.index
        return nests.changed(terms, [sink], {self.var: position}, {self.var: [self.item]})[0]

    def around(self, body: Body, columns: int = 1) -> Loop:
        """Return the loop over the blocks, which threads share. It deals them out as if from so many columns."""
        count = self.number.extent
        turn, rows = ix.Var("dealt", count), count // columns
        number = turn.index % columns * rows + turn.index // columns if count % columns == 0 else turn.index
        size = ix.minimum(self.var.extent - self.number.index * self.length, self.length)
        return Loop(turn, (Position(self.number.text, number), Position(self._size.text, size), *body), share=EVERYONE)
