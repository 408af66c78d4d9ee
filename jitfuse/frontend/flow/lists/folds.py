"""Python's `sum`, `min` and `max` of a list, as loops that the interpreter traces. They must use no global name."""

from __future__ import annotations

from typing import Any


def total(items: list[Any], start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def compensated_total(items: list[float]) -> float:
    """Sum Python floats by Neumaier's method, as Python does from 3.12."""
    if not items:
        return 0
    high = low = 0.0
    for item in items:
        rounded = high + item
        low += (high - rounded) + item if high * high >= item * item else (item - rounded) + high
        high = rounded
    return high + low if low - low == 0 else high


def extreme(items: list[Any], is_greatest: bool, *default: Any) -> Any:
    if default and not items:
        return default[0]
    best = items[0]
    for item in items:
        if item > best if is_greatest else item < best:
            best = item
    return best
