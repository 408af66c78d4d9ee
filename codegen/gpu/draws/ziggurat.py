"""Marsaglia and Tsang's ziggurat, as NumPy draws normal and exponential numbers with it.

An attempt begins with a word, which picks a layer and a point in it. Nearly all points lie under the curve at once. One
in a layer's wedge takes another word, and may be rejected. One in the tail takes more words, and always gives an item.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jitfuse.codegen.builder import BOOL, F64, I32, I64, U64, Vec, where
from jitfuse.codegen.gpu.draws.stream import Stream
from jitfuse.codegen.maths import FUNCTIONS

LAYERS = 256
SIGN_BIT = 8  # of a normal number's first word; in the tail, of its magnitude


class Fields(NamedTuple):
    """Where the parts of an attempt lie in its first word."""

    layer_shift: int
    magnitude_shift: int
    magnitude_bits: int


class Ziggurat(NamedTuple):
    is_normal: bool  # and otherwise exponential
    dtype: np.dtype
    fields: Fields
    units: tuple[float, ...]  # for each layer, the point that a magnitude of 1 stands for
    limits: tuple[int, ...]  # the least magnitude that is not accepted at once
    heights: tuple[float, ...]  # of the curve at the layer's outer edge
    edge: float  # where the tail begins

    @property
    def error(self) -> float:
        """A bound on the relative error of one operation, in NumPy's tests or in ours."""
        return 2.0**-44 if self.dtype == F64 else 2.0**-23

    def parts(self, word: Vec) -> tuple[Vec, Vec]:
        """Return the layer and the magnitude."""
        layer_shift, magnitude_shift, bits = self.fields
        return ((word >> layer_shift) & (LAYERS - 1)).to(I64), (word >> magnitude_shift) & ((1 << bits) - 1)

    def signed(self, x: Vec, bits: Vec) -> Vec:
        return where((bits & (1 << SIGN_BIT)).ne(0), -x, x) if self.is_normal else x


class Outcome(NamedTuple):
    """Of an attempt that is not accepted at once. A test that is too close to call leaves it in doubt."""

    is_accepted: Vec
    is_in_doubt: Vec


def point(magnitude: Vec, unit: Vec) -> Vec:
    return magnitude.to(I64).to(unit.dtype) * unit


def wedge(ziggurat: Ziggurat, stream: Stream, x: Vec, low: Vec, high: Vec) -> Outcome:
    """Take one more word, and test whether the height that it picks between `low` and `high` lies under the curve."""
    x = x.to(F64)
    exponent = x * x * 0.5 if ziggurat.is_normal else x
    curve, height = FUNCTIONS["exp"](-exponent), (high - low) * stream.next_uniform().to(F64) + low
    return Outcome(height < curve, abs(height - curve) <= curve * (exponent + 3) * ziggurat.error)


def _exponential(stream: Stream) -> Vec:
    uniform = stream.next_uniform()
    return -FUNCTIONS["log1p"](-uniform.to(F64)).to(uniform.dtype)


def tail(ziggurat: Ziggurat, stream: Stream, magnitude: Vec) -> tuple[Vec, Vec, Vec]:
    """Return an item beyond the edge, the number of further words that it took, and whether that is in doubt."""
    fn = magnitude.fn
    if not ziggurat.is_normal:
        return _exponential(stream) + ziggurat.edge, fn.const(1, I32), fn.const(False, BOOL)
    beyond, words, is_in_doubt = (fn.variable(fn.const(0, dtype)) for dtype in (ziggurat.dtype, I32, BOOL))
    with fn.do_while() as go_on_if:
        beyond.set(_exponential(stream) * (1 / ziggurat.edge))
        square, bound = beyond.value * beyond.value, _exponential(stream) * 2
        words.set(words.value + 2)
        is_in_doubt.set(is_in_doubt.value | (abs(bound - square) <= square * (16 * ziggurat.error)))
        go_on_if(bound <= square)
    return ziggurat.signed(beyond.value + ziggurat.edge, magnitude.to(U64)), words.value, is_in_doubt.value
