"""The accumulators of a loop's folds."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.codegen.arithmetic import compute
from jitfuse.codegen.builder import I32, I64, U8, U64, Function, Vec, intrinsic, is_real, where
from jitfuse.codegen.index import bounds
from jitfuse.codegen.loops import Fold, Loop


def identity(op: str, dtype: np.dtype) -> Any:
    """Return the value that leaves any other unchanged. For a sum of floats that is -0.0."""
    if op in ("maximum", "argmax", "minimum", "argmin"):
        low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf) if is_real(dtype) else _limits(dtype)
        return dtype.type(low if "max" in op else high)
    return np.array({"add": -0.0, "multiply": 1, "bitwise_and": -1}.get(op, 0)).astype(dtype)[()]


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _padded(value: Vec, lanes: int, filler: Any) -> Vec:
    if value.lanes == lanes:
        return value
    return value.shuffle([min(lane, value.lanes) for lane in range(lanes)], value.like(filler))


def _half(lanes: int) -> int:
    """Return the greatest power of two below `lanes`. Vectors that are cut elsewhere need costly shuffles."""
    return 1 << (lanes - 1).bit_length() - 1


def _across_lanes(value: Vec, choose: Callable[[Vec, Vec], Vec]) -> Vec:
    """Return the lane that is left after choosing between pairs. A lane may be offered twice."""
    while value.lanes > 1:
        half = _half(value.lanes)
        value = choose(value.shuffle(range(half)), value.shuffle(range(value.lanes - half, value.lanes)))
    return value


class Accumulator:
    takes_any_lanes = True  # whether a loop's tail may come in several vectors

    def __init__(self, fn: Function, fold: Fold, lanes: int) -> None:
        self.fold, self.lanes = fold, lanes
        self.dtype = U8 if fold.dtype.kind == "b" else fold.dtype  # LLVM carries wide masks round a loop lane by lane
        self.identity = identity(fold.op, fold.dtype)
        self.best = fn.variable(fn.const(self.identity, self.dtype, lanes))

    @property
    def can_short_circuit(self) -> bool:
        """True if one item can decide the total, as in `any`."""
        return self.fold.dtype.kind == "b" and self.fold.op != "bitwise_xor"

    def is_decided(self) -> Vec:
        return self.best.value.ne(self.identity).any()

    @property
    def needs_cascade(self) -> bool:
        return self.fold.op == "add" and is_real(self.fold.dtype)

    def partial(self, is_innermost: bool, start: Vec) -> Accumulator:
        """Return an accumulator for the block of the cascade that begins at this turn."""
        return Accumulator(self.best.value.fn, self.fold, self.lanes)

    def absorb(self, partial: Accumulator, start: Vec) -> None:
        self.add(partial.best.value, start)

    def add(self, value: Vec, turn: Vec) -> None:
        """Fold in a value, which in a loop's tail may be narrower than this. `turn` is that of its first lane."""
        value = _padded(value.to(self.dtype), self.lanes, self.identity)
        self.best.set(compute(self.fold.op, value.dtype, value, self.best.value))

    def total(self, across_lanes: bool) -> Vec:
        value = self.best.value
        while across_lanes and value.lanes > 1:
            half = _half(value.lanes)
            value = _padded(value, 2 * half, self.identity)
            value = compute(self.fold.op, value.dtype, value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.to(self.fold.dtype)


class Counter(Accumulator):
    """The accumulator of "count", the number of true bools. Within a block of the cascade, a byte a lane holds it."""

    needs_cascade = True

    def __init__(self, fn: Function, fold: Fold, lanes: int, dtype: np.dtype) -> None:
        super().__init__(fn, Fold(fold.name, dtype, "add", fold.value), lanes)

    def partial(self, is_innermost: bool, start: Vec) -> Accumulator:
        return Counter(self.best.value.fn, self.fold, self.lanes, U8 if is_innermost else self.dtype)

    def total(self, across_lanes: bool) -> Vec:
        return super().total(across_lanes).to(I64)


class BitAccumulator(Accumulator):
    """The accumulator of "bits", a uint64 whose k-th bit is the bool of turn k. Its loop must be the vector loop."""

    can_short_circuit = False

    def __init__(self, fn: Function, fold: Fold) -> None:
        super().__init__(fn, Fold(fold.name, U64, "bitwise_or", fold.value), 1)

    def add(self, value: Vec, turn: Vec) -> None:
        bits = value.fn.value(f"bitcast {value} to i{value.lanes}", np.dtype(f"u{value.lanes // 8}"), 1)
        super().add(bits.to(U64) << turn.to(U64), turn)


class PositionAccumulator(Accumulator):
    """The accumulator of argmax and argmin. The first NaN wins, and otherwise the first of the extremes."""

    def __init__(self, fn: Function, fold: Fold, lanes: int, loop: Loop, start: Vec, is_short: bool = False) -> None:
        """One that `is_short` takes few enough vectors to number them in a counter as narrow as their items."""
        super().__init__(fn, fold, lanes)
        self._loop, self._start, extent = loop, start, bounds(loop.extent)[1]
        self.counter = I32 if fold.dtype.itemsize <= 4 and extent < 2**31 - lanes else I64
        self._is_narrow = self.dtype.itemsize < 4 and lanes > 1
        is_numbered = self._is_narrow and (is_short or extent // loop.lanes < 255)
        self._number = fn.variable(fn.const(0, np.dtype(f"u{self.dtype.itemsize}"), lanes)) if is_numbered else None
        self.takes_any_lanes = not is_numbered
        self.turn = fn.variable(self._number.value if self._number else start.to(self.counter).spread(lanes))

    @property
    def needs_cascade(self) -> bool:
        return self._is_narrow and not self._number

    def partial(self, is_innermost: bool, start: Vec) -> Accumulator:
        fn = start.fn
        return PositionAccumulator(fn, self.fold, self.lanes, self._loop, start, True) if is_innermost else self

    def absorb(self, partial: Accumulator, start: Vec) -> None:
        if partial is not self:
            assert isinstance(partial, PositionAccumulator)
            with start.fn.when(self._beats(partial.best.value, self.best.value).any()):
                self.add(partial.best.value, partial._turns())

    def _turns(self) -> Vec:
        """Return for each lane the turn of the first lane, in the vector that held its extreme."""
        if not self._number:
            return self.turn.value
        return self.turn.value.to(self.counter) * self._loop.lanes + self._start.to(self.counter)

    def _beats(self, a: Vec, b: Vec) -> Vec:
        if not is_real(a.dtype):
            return a > b if self.fold.op == "argmax" else a < b
        return ~(a <= b if self.fold.op == "argmax" else a >= b) & ~b.isnan()

    def add(self, value: Vec, turn: Vec) -> None:
        value = _padded(value.to(self.dtype), self.lanes, self.identity)
        better = self._beats(value, self.best.value)
        self.best.set(where(better, value, self.best.value))
        self.turn.set(where(better, self._number.value if self._number else turn.to(self.counter), self.turn.value))
        if self._number:
            self._number.set(self._number.value + 1)

    def total(self, across_lanes: bool) -> Vec:
        value, turn = self.best.value, self._turns()
        if not across_lanes or self.lanes == 1:
            return turn.to(I64)
        beats = operator.gt if self.fold.op == "argmax" else operator.lt
        wins = value.eq(_across_lanes(value, lambda a, b: where(beats(a, b), a, b)))
        if is_real(value.dtype):
            wins = where(value.isnan().any(), value.isnan(), wins)
        turn = where(wins, turn + turn.fn.vector(range(self.lanes), self.counter), np.iinfo(self.counter).max)
        return _across_lanes(turn, lambda a, b: intrinsic("smin", a, b)).to(I64)


def accumulator(fn: Function, fold: Fold, lanes: int, loop: Loop, start: Vec) -> Accumulator:
    if fold.op == "bits":
        return BitAccumulator(fn, fold)
    if fold.op == "count":
        return Counter(fn, fold, lanes, I32 if bounds(loop.var.extent)[1] < 2**31 else I64)
    if fold.op.startswith("arg"):
        return PositionAccumulator(fn, fold, lanes, loop, start)
    return Accumulator(fn, fold, lanes)
