"""Shortens a long list of steps: repeated layers stand once, and the steps that matter least are only counted."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

MOST_STEPS = 12  # that a report shows before it folds
_LONGEST_LAYER = 64  # in steps
_IN_PYTHON = ("numpy", "callback")
_HEAVY = ("repeat", "onednn", "gemm", "convolution", "chain", "routine", "cublas", "cudnn")


class Fold(NamedTuple):
    """Consecutive steps that are not shown, by their numbers from 1."""

    numbers: range
    summary: str


def _span(numbers: range) -> str:
    return f"step {numbers[0]}" if len(numbers) == 1 else f"steps {numbers[0]} to {numbers[-1]}"


def _repeats(keys: Sequence[Hashable], start: int, period: int) -> int:
    """Return how often the steps from `start` come again straight after themselves."""
    layer, later = keys[start : start + period], range(start + period, len(keys), period)
    return sum(1 for _ in itertools.takewhile(lambda at: keys[at : at + period] == layer, later))


def _without_repeats(steps: Sequence[dict[str, Any]]) -> Iterator[int | Fold]:
    keys, at = [(step["kind"], tuple(step["ops"]), tuple(step["source"])) for step in steps], 0
    while at < len(keys):
        found = ((_repeats(keys, at, period), period) for period in range(1, _LONGEST_LAYER + 1))
        times, period = max(found, key=lambda pair: pair[0] * pair[1])
        if times * period < 2:
            times, period = 0, 1
        yield from (layer := range(at + 1, at + period + 1))
        if times:
            again = range(layer.stop, layer.stop + times * period)
            how_often = "once more" if times == 1 else f"{times} more times"
            yield Fold(again, f"{_span(again)}: the operations of {_span(layer)}, {how_often}")
        at += period * (times + 1)


def _kinds(step: dict[str, Any]) -> Iterator[str]:
    yield step["kind"]
    for inner in step.get("steps", ()):
        yield from _kinds(inner)


def _importance(step: dict[str, Any], line: str | None) -> tuple[bool, bool, bool, int]:
    is_in_python = any(kind in _IN_PYTHON for kind in _kinds(step))
    return line in step["source"], is_in_python, step["kind"] in _HEAVY, len(step["ops"])


def _counted(steps: Sequence[dict[str, Any]], numbers: range) -> Fold:
    counts = Counter(steps[number - 1]["kind"] for number in numbers)
    return Fold(numbers, f"{_span(numbers)}: " + ", ".join(f"{n} {kind}" for kind, n in counts.most_common()))


def folded(steps: Sequence[dict[str, Any]], line: str | None) -> list[int | Fold]:
    """Return the number of each step to show, and a fold for each stretch of others. Steps on this line come first."""
    if len(steps) <= MOST_STEPS:
        return list(range(1, len(steps) + 1))
    items = list(_without_repeats(steps))
    numbers = [item for item in items if isinstance(item, int)]
    kept = set(sorted(numbers, key=lambda number: _importance(steps[number - 1], line), reverse=True)[:MOST_STEPS])
    result: list[int | Fold] = []
    for is_shown, run in itertools.groupby(items, lambda item: isinstance(item, Fold) or item in kept):
        stretch: list[Any] = list(run)
        result += stretch if is_shown else [_counted(steps, range(stretch[0], stretch[-1] + 1))]
    return result
