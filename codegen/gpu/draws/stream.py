"""A thread's place in the stream of PCG64: a 128-bit linear congruential generator, with the output function XSL RR."""

from __future__ import annotations

import functools

import numpy as np

from jitfuse.codegen.builder import BOOL, I64, U32, U64, Function, Vec, where
from jitfuse.codegen.gpu.entry import load_aligned

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
MODULUS = 1 << 128

_U128 = np.dtype("V16")
_DIGIT_BITS, _DIGITS = 6, 4  # of the longest jump


def _jump(steps: int) -> tuple[int, int]:
    """Return the factors of the state and of the increment in the state that is so many steps later."""
    power = pow(MULTIPLIER, steps, MODULUS * (MULTIPLIER - 1))
    return power % MODULUS, (power - 1) // (MULTIPLIER - 1)


@functools.cache
def _jump_table() -> list[int]:
    jumps = (_jump(digit << (place * _DIGIT_BITS)) for place in range(_DIGITS) for digit in range(1 << _DIGIT_BITS))
    return [half for jump in jumps for factor in jump for half in (factor % 2**64, factor >> 64)]


def _wide(fn: Function, number: int) -> Vec:
    return Vec(fn, str(number - MODULUS if number >> 127 else number), _U128, 1)


def joined(low: Vec, high: Vec) -> Vec:
    return low.to(_U128) | (high.to(_U128) << _wide(low.fn, 64))


class Stream:
    """The words that make floats of a dtype, from some position on. It may move inside loops that are begun later."""

    def __init__(self, state: Vec, increment: Vec, is_high: Vec, dtype: np.dtype) -> None:
        self._fn, self._increment, self._dtype = state.fn, increment, dtype
        self._state, self._is_high = state.fn.variable(state), state.fn.variable(is_high)

    @staticmethod
    def at(position: Vec, state: Vec, increment: Vec, dtype: np.dtype) -> Stream:
        """Return the stream at the word of this number, where the first is the next that `state` would give."""
        fn, is_halved = position.fn, dtype.itemsize == 4
        steps, table = (position >> int(is_halved)) + 1, fn.table(_jump_table(), U64)
        for place in range(_DIGITS):
            digit = (steps >> (place * _DIGIT_BITS)) & ((1 << _DIGIT_BITS) - 1)
            halves = [load_aligned(table.at((digit + (place << _DIGIT_BITS)) * 4 + k), 8) for k in range(4)]
            state = state * joined(*halves[:2]) + increment * joined(*halves[2:])
        return Stream(state, increment, (position & int(is_halved)).to(BOOL), dtype)

    def copy(self) -> Stream:
        return Stream(self._state.value, self._increment, self._is_high.value, self._dtype)

    def _later(self, steps: int) -> Vec:
        of_state, of_increment = (_wide(self._fn, factor) for factor in _jump(steps))
        return self._state.value * of_state + self._increment * of_increment

    def word(self) -> Vec:
        """Return the present word, as a uint64."""
        low, high = self._state.value.to(U64), (self._state.value >> _wide(self._fn, 64)).to(U64)
        output = self._fn.call("llvm.fshr.i64", [mixed := high ^ low, mixed, high >> 58], U64, 1)
        if self._dtype.itemsize == 8:
            return output
        return where(self._is_high.value, (output >> 32).to(U32), output.to(U32)).to(U64)

    def skip(self, words: int) -> None:
        steps, is_odd = divmod(words, 8 // self._dtype.itemsize)
        if not is_odd:
            return self._state.set(self._later(steps))
        self._state.set(where(self._is_high.value, self._later(steps + 1), self._later(steps)))
        self._is_high.set(~self._is_high.value)

    def uniform(self) -> Vec:
        """Return the present word as a float from 0 up to 1."""
        bits = np.finfo(self._dtype).nmant + 1
        return (self.word() >> (8 * self._dtype.itemsize - bits)).to(I64).to(self._dtype) * 2.0**-bits

    def next_uniform(self) -> Vec:
        self.skip(1)
        return self.uniform()
