"""The kernel that finds the places of many values in a sorted table, a block of values at a time.

It first finds the places of a block's least and greatest value, and then searches only between those. Values that lie
close together, as ascending ones do, thus take few steps or none, and no branch depends on a single value.
"""

from __future__ import annotations

import itertools

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import BOOL, I64
from jitfuse.codegen.loops import (
    PART,
    PARTS,
    Assign,
    Body,
    Buffer,
    Compute,
    Fold,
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
)

_BLOCK, _LANES = 64, 4
_UNBOUNDED = 1 << 56
COUNT = ix.Symbol("count", _BLOCK + 1, 1)  # of the values in a block, which the kernel works out itself


class _Writer:
    def __init__(self, buffers: tuple[Buffer, ...], strides: tuple[ix.Index, ...], is_right: bool) -> None:
        self.places, self.table, self.values = buffers
        self.table_stride, self.value_stride = strides
        self.is_right, self._numbers = is_right, itertools.count()

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def compute(self, body: list[Statement], op: str, dtype: np.dtype, *args: str) -> str:
        body.append(Compute(name := self.fresh(), dtype, op, args))
        return name

    def read(self, body: list[Statement], variable: Variable) -> str:
        body.append(Read(name := self.fresh(), variable))
        return name

    def narrowed(self, body: list[Statement], start: str, half: str, value: str) -> str:
        """Return `start + half` if the value's place is at least that, and otherwise `start`. NaN sorts last."""
        middle, item = self.compute(body, "add", I64, start, half), self.fresh()
        body.append(Load(item, self.table, (ix.Var(middle, _UNBOUNDED).index - 1) * self.table_stride))
        precedes = self.compute(body, "less_equal" if self.is_right else "less", BOOL, item, value)
        if self.table.dtype.kind == "f":
            is_last = self.compute(body, "not_equal", BOOL, value, value)
            if not self.is_right:
                is_last = self.compute(
                    body, "bitwise_and", BOOL, is_last, self.compute(body, "equal", BOOL, item, item)
                )
            precedes = self.compute(body, "bitwise_or", BOOL, precedes, is_last)
        return self.compute(body, "where", I64, precedes, middle, start)

    def halving(self, body: list[Statement], last: str, step: list[Statement], half: str) -> None:
        """Repeat a step that uses `half`, until one is left of the places from 0 to `last`."""
        left, turn = Variable(self.fresh(), I64), list[Statement]()
        span = self.read(turn, left)
        rest = self.compute(turn, "right_shift", I64, span, "one")
        turn += Compute(half, I64, "subtract", (span, rest)), *step, Assign(left, rest)
        goes_on = self.compute(turn, "greater", BOOL, rest, "zero")
        loop = While(ix.Symbol(self.fresh(), _UNBOUNDED), tuple(turn), goes_on)
        body += left, Assign(left, last), If(self.compute(body, "greater", BOOL, last, "zero"), (loop,))

    def block(self, first: ix.Index, count: ix.Extent, table_length: ix.Index) -> Body:
        body, item, dtype = list[Statement](), ix.Var("item", count), self.values.dtype
        position = first + item.index
        value = Load("value", self.values, position * self.value_stride)
        extremes = Fold("least", dtype, "minimum", "value"), Fold("greatest", dtype, "maximum", "value")
        ends, step = (Variable("low", I64), Variable("high", I64)), list[Statement]()
        body += Loop(item, (value, *extremes), lanes=4 * _LANES), *ends, Position("table_end", table_length)
        for end, extreme in zip(ends, extremes):
            step.append(Assign(end, self.narrowed(step, self.read(step, end), "wide", extreme.name)))
        self.halving(body, "table_end", step, "wide")
        low, high = (self.read(body, end) for end in ends)
        low = self.compute(body, "where", I64, self.compute(body, "equal", BOOL, "least", "least"), low, "zero")
        body.append(Loop(item, (Store(self.places, position, low),), lanes=_LANES))
        step = [value, Load("start", self.places, position)]
        step.append(Store(self.places, position, self.narrowed(step, "start", "half", "value")))
        self.halving(
            body, self.compute(body, "subtract", I64, high, low), [Loop(item, tuple(step), lanes=_LANES)], "half"
        )
        return tuple(body)


def body(
    buffers: tuple[Buffer, ...], strides: tuple[ix.Index, ...], lengths: tuple[ix.Symbol, ix.Symbol], is_right: bool
) -> Body:
    """Return the statements, given the buffers of the places, the table and the values, and facts of the last two."""
    writer, (table_length, length) = _Writer(buffers, strides, is_right), (symbol.index for symbol in lengths)
    block = ix.Var("block", (length + _BLOCK - 1) // _BLOCK)
    turn = (
        Position(COUNT.text, ix.minimum(length - block.index * _BLOCK, _BLOCK)),
        *writer.block(block.index * _BLOCK, COUNT.index, table_length),
    )
    constants = Immediate("zero", I64, I64.type(0)), Immediate("one", I64, I64.type(1))
    return *constants, Loop(block, turn, share=(PART.index, PARTS.index))
