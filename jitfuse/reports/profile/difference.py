"""How far one call's values are from another's."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base import limits
from jitfuse.base.attributes import dict_of

_CHUNK = 1 << 20  # items


class Difference(NamedTuple):
    largest: float = 0.0
    magnitude: float = 0.0
    mismatches: int = 0


def _numbers(value: Any, seen: set[int], depth: int = 0) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        if np.can_cast((array := np.asarray(value)).dtype, np.clongdouble):
            yield array
    elif id(value) not in seen and depth <= limits.NESTING and not isinstance(value, type | type(np)):
        seen.add(id(value))
        if dataclasses.is_dataclass(value):
            items = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        elif isinstance(value, list | tuple):
            items = list(value)
        else:
            items = list((value if isinstance(value, dict) else dict_of(value)).values())
        for item in items:
            yield from _numbers(item, seen, depth + 1)


def _of_arrays(want: np.ndarray, got: np.ndarray) -> Difference:
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return Difference(mismatches=1)
    largest, magnitude, mismatches = 0.0, 0.0, 0
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    for start in range(0, want.size, _CHUNK):
        a, b = (array.flat[start : start + _CHUNK].astype(wide) for array in (want, got))
        gaps, sizes = np.abs(a - b), np.abs(a)
        largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
        magnitude = max(magnitude, float(sizes.max(initial=0, where=np.isfinite(sizes))))
        mismatches += int(np.sum(~np.isfinite(gaps) & (a != b) & ~(np.isnan(a) & np.isnan(b))))
    return Difference(largest, magnitude, mismatches)


def difference(want: Any, got: Any) -> Difference:
    """Return the largest difference between the numbers in two values, also inside containers and attributes."""
    wanted, given = list(_numbers(want, set())), list(_numbers(got, set()))
    with np.errstate(all="ignore"):
        each = list(map(_of_arrays, wanted, given))
    mismatches = sum(found.mismatches for found in each) + abs(len(wanted) - len(given))
    return max(each, default=Difference())._replace(mismatches=mismatches)
