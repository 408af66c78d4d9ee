"""Measures NumPy's ziggurats, by drawing from a PCG64 that has been set to give chosen words.

Whatever does not behave as the kernels assume gives None, and such draws then stay on the CPU.
"""

from __future__ import annotations

import bisect
import functools
import math

import numpy as np

from jitfuse.codegen.builder import F64
from jitfuse.codegen.gpu.draws.stream import MODULUS, MULTIPLIER
from jitfuse.codegen.gpu.draws.ziggurat import LAYERS, SIGN_BIT, Fields, Ziggurat

_FIELDS = {
    ("standard_normal", 8): Fields(0, 9, 52),
    ("standard_normal", 4): Fields(0, 9, 23),
    ("standard_exponential", 8): Fields(3, 11, 53),
    ("standard_exponential", 4): Fields(1, 9, 23),
}
_INVERSE = pow(MULTIPLIER, -1, MODULUS)
_HIGH = 0x9E3779B97F4A7C16  # any upper half of a state will do
_LIMIT_ERROR = 32  # of a limit that is worked out from the units


def _state_giving(output: int, high: int) -> int:
    turn = high >> 58
    return high << 64 | (high ^ (output << turn | output >> (64 - turn)) % 2**64)


def set_outputs(bits: np.random.PCG64, first: int, second: int) -> tuple[int, int]:
    """Have a generator give these two outputs next, and return its state after each."""
    one = _state_giving(first, _HIGH)
    two = next(state for k in (0, 1) if ((state := _state_giving(second, _HIGH + k)) - one) % 2)
    increment = (two - one * MULTIPLIER) % MODULUS
    start = (one - increment) * _INVERSE % MODULUS
    bits.state = {"bit_generator": "PCG64", "state": {"state": start, "inc": increment}, "has_uint32": 0, "uinteger": 0}
    return one, two


class _Probe:
    def __init__(self, method: str, dtype: np.dtype) -> None:
        self._bits, self._dtype, self.fields = np.random.PCG64(0), dtype, _FIELDS[method, dtype.itemsize]
        self._draw = getattr(np.random.Generator(self._bits), method)

    def __call__(self, layer: int, magnitude: int, uniform: float = 0, sign: int = 0) -> tuple[float, int]:
        """Return the item that begins with this attempt, and how many words it takes, where 3 may stand for more."""
        width, bits = 8 * self._dtype.itemsize, np.finfo(self._dtype).nmant + 1
        first = layer << self.fields.layer_shift | magnitude << self.fields.magnitude_shift | sign << SIGN_BIT
        second = int(uniform * 2**bits) << (width - bits)
        one, two = set_outputs(self._bits, *((first, second) if width == 64 else (first | second << 32, _HIGH)))
        item, after = float(self._draw(dtype=self._dtype)), self._bits.state
        outputs = {one: 1, two: 2}.get(after["state"]["state"], 3)
        return item, min(outputs * 64 // width - after["has_uint32"], 3)

    def limit(self, layer: int, guess: float) -> int | None:
        near = range(max(int(guess) - _LIMIT_ERROR, 0), int(guess) + _LIMIT_ERROR)
        found = bisect.bisect(near, 1, key=lambda magnitude: self(layer, magnitude)[1])
        return near[found] if found < len(near) and (found or not near[0]) else None


def _exponent(x: float, is_normal: bool) -> float:
    return x * x / 2 if is_normal else x


def _has_wedge(probe: _Probe, ziggurat: Ziggurat, layer: int) -> bool:
    """Return whether NumPy accepts a height just under the curve, and rejects one just over it."""
    magnitude = (ziggurat.limits[layer] + (1 << probe.fields.magnitude_bits)) // 2
    x = float(ziggurat.dtype.type(magnitude * ziggurat.units[layer]))
    exponent, (high, low) = _exponent(x, ziggurat.is_normal), ziggurat.heights[layer - 1 : layer + 1]
    under, over = (math.exp(-exponent) * (1 + way * (exponent + 3) * ziggurat.error) for way in (-1, 1))
    accepted, rejected = (probe(layer, magnitude, (height - low) / (high - low)) for height in (under, over))
    return accepted == (x, 2) and rejected[1] == 3


def _has_tail(probe: _Probe, ziggurat: Ziggurat) -> bool:
    magnitude, uniform = (1 << probe.fields.magnitude_bits) - 1, 2**-6
    beyond = -math.log1p(-uniform) / (ziggurat.edge if ziggurat.is_normal else 1)
    expected = -(ziggurat.edge + beyond) if ziggurat.is_normal else ziggurat.edge + beyond
    return math.isclose(probe(0, magnitude, uniform)[0], expected, rel_tol=2 * float(np.finfo(ziggurat.dtype).eps))


@functools.cache
def _outer_edges(method: str) -> list[float]:
    probe = _Probe(method, F64)
    return [probe(layer, 1)[0] * 2**probe.fields.magnitude_bits for layer in range(LAYERS)]


@functools.cache
def measure(method: str, dtype: np.dtype) -> Ziggurat | None:
    """Return the ziggurat behind `standard_normal` or `standard_exponential`."""
    probe, outer, is_normal = _Probe(method, dtype), _outer_edges(method), method == "standard_normal"
    if not all(0 < x <= outer[0] for x in outer):
        return None
    inner = [outer[-1], 0, *outer[1:-1]]
    found = (probe.limit(k, inner[k] / outer[k] * 2**probe.fields.magnitude_bits) for k in range(LAYERS))
    limits = tuple(limit for limit in found if limit is not None)
    units = tuple(probe(layer, 1)[0] for layer in range(LAYERS))
    heights = (1.0, *(math.exp(-_exponent(x, is_normal)) for x in outer[1:]))
    ziggurat = Ziggurat(is_normal, dtype, probe.fields, units, limits, heights, outer[-1])
    is_as_assumed = (
        len(limits) == LAYERS
        and (not is_normal or probe(2, 1, sign=1)[0] == -units[2])
        and _has_tail(probe, ziggurat)
        and all(_has_wedge(probe, ziggurat, layer) for layer in range(1, LAYERS))
    )
    return ziggurat if is_as_assumed else None
