"""Builtins that go over a container, such as `sum` and `max`, as loops for the interpreter. They use no global name."""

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


def appended(target: Any, items: Any, result: Any) -> Any:
    for item in items:
        target.append(item)
    return result


def python_numbers(target: list[Any], vector: Any) -> list[Any]:
    for item in vector:
        target.append(item.item())
    return target


def added(target: set[Any], items: Any, result: Any) -> Any:
    for item in items:
        target.add(item)
    return result


def counted(target: dict[Any, int], items: Any, result: Any) -> Any:
    for item in items:
        target[item] = target.get(item, 0) + 1
    return result


def sorted_by(items: Any, key: Any, reverse: bool, sort: Any, is_in_place: bool) -> Any:
    """`sort` is the builtin `sorted`."""
    keys, positions, count = [], [], 0
    for item in items:
        keys.append(key(item))
        positions.append(count)
        count += 1  # noqa: SIM113
    found = [items[position] for position in sort(positions, key=keys.__getitem__, reverse=reverse)]
    if not is_in_place:
        return found
    items.clear()
    items.extend(found)
    return None


def extreme_by(items: Any, is_greatest: bool, key: Any) -> Any:
    """The items must not be empty."""
    best = score = None
    for item in items:
        own = key(item)
        if score is None or (own > score if is_greatest else own < score):
            best, score = item, own
    return best


def extreme(items: list[Any], is_greatest: bool, *default: Any) -> Any:
    if default and not items:
        return default[0]
    best = items[0]
    for item in items:
        if item > best if is_greatest else item < best:
            best = item
    return best
