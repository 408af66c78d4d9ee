"""Finds the rows at which each stage works, and how far it must lag behind the stages that it depends on.

A row is just a stretch of a buffer's addresses, so the result is right for any layout. One that does not suit gives
lags that are too long to be of use.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.blocking.wavefront import Stage
from jitfuse.codegen.loops import Body, Buffer, Load, Loop, Store
from jitfuse.lower.blocking.iteration import accesses

Span = tuple[int, int]  # both ends belong to it


class _Reach(NamedTuple):
    """The rows of a buffer that an access touches."""

    writes: bool
    rows: Span
    near: Span | None  # counted from the row at which its stage is, if the two move together
    columns: Span  # the addresses that it touches within each row


class _Dependence(NamedTuple):
    earlier: int
    later: int
    iterations: int  # between them
    distances: Span  # the later stage's row, less the earlier one's, the short way round the circle
    is_periodic: bool  # whether that way leads past the end of the rows


class Skew(NamedTuple):
    stages: list[Stage]  # with their lags
    slopes: tuple[int, int]
    is_periodic: bool


def placed(body: Body, pitches: Mapping[Buffer, int], grids: set[Buffer]) -> Stage:
    """Return a stage whose rows are those of the grid that it writes, or failing that of one that it reads."""

    def merit(access: Load | Store) -> tuple[bool, ...]:
        return not ix.symbols(access.address), access.buffer in grids, isinstance(access, Store)

    anchor, loop = max(accesses(body), key=merit), body[-1]
    pitch = pitches[anchor.buffer]
    step = ix.stride(anchor.address, loop.var) if isinstance(loop, Loop) and not loop.ordered else 0
    low, high = ix.bounds(anchor.address)
    rate = Fraction(step, pitch) if isinstance(step, int) and step > 0 and high - low >= pitch else Fraction(0)
    return Stage(body, max(low // pitch, 0), rate)


def _reaches(stage: Stage, pitches: Mapping[Buffer, int], written: set[Buffer]) -> dict[Buffer, set[_Reach]]:
    found: dict[Buffer, set[_Reach]] = {}
    loop = stage.body[-1]
    for access in (each for each in accesses(stage.body) if each.buffer in written):
        pitch, near = pitches[access.buffer], None
        within = rows = ix.bounds(access.address)
        if stage.rate and isinstance(loop, Loop) and ix.stride(access.address, loop.var) == stage.rate * pitch:
            low, high = ix.bounds(ix.substitute(access.address, {loop.var: 0}))
            high += pitch - pitch // stage.rate.denominator  # the iteration may start late in its row
            near, within = (low // pitch - stage.row, high // pitch - stage.row), (low, high)
        is_narrow = within[0] // pitch == within[1] // pitch and (not near or stage.rate.denominator == 1)
        columns = (within[0] % pitch, within[1] % pitch) if is_narrow else (0, pitch - 1)
        reach = _Reach(isinstance(access, Store), (rows[0] // pitch, rows[1] // pitch), near, columns)
        found.setdefault(access.buffer, set()).add(reach)
    return found


def _at(stage: Stage, reach: _Reach, rows: Span) -> Span:
    """Return the rows at which a stage may touch these rows of a buffer."""
    first, last = stage.row, stage.row + stage.rows - 1
    return (max(first, rows[0] - reach.near[1]), min(last, rows[1] - reach.near[0])) if reach.near else (first, last)


def _distances(earlier: Stage, a: _Reach, later: Stage, b: _Reach) -> Span | None:
    shared = max(a.rows[0], b.rows[0]), min(a.rows[1], b.rows[1])
    are_apart = shared[0] > shared[1] or a.columns[0] > b.columns[1] or b.columns[0] > a.columns[1]
    if are_apart or not (a.writes or b.writes):
        return None
    before, after = _at(earlier, a, shared), _at(later, b, shared)
    low, high = after[0] - before[1], after[1] - before[0]
    if a.near and b.near:
        low, high = max(low, a.near[0] - b.near[1]), min(high, a.near[1] - b.near[0])
    return (low, high) if low <= high else None


def _dependences(
    stages: Sequence[Stage],
    repeated: range,
    reaches: Sequence[dict[Buffer, set[_Reach]]],
    cycles: Sequence[Sequence[Buffer]],
    circle: int,
) -> Iterator[_Dependence]:
    """Yield the dependences. Stages outside `repeated` run once in a block, before or after its iterations."""
    places = {buffer: (cycle, at) for cycle in cycles for at, buffer in enumerate(cycle)}
    for (i, earlier), (j, later) in itertools.product(enumerate(stages), repeat=2):
        are_repeated = i in repeated and j in repeated
        for buffer, own in reaches[i].items() if are_repeated or i < j else ():
            cycle, at = places.get(buffer, ([buffer], 0))
            for gap in range(len(cycle)):  # after so many iterations, the buffer has this other name
                pairs = itertools.product(own, reaches[j].get(cycle[(at + gap) % len(cycle)], ()))
                if spans := [span for a, b in pairs if (span := _distances(earlier, a, later, b))]:
                    iterations = (gap if gap or i < j else len(cycle)) if are_repeated else 0
                    laps = [(sum(span) + circle) // (2 * circle) * circle for span in spans]
                    ends = [end - lap for span, lap in zip(spans, laps) for end in span]
                    yield _Dependence(i, j, iterations, (min(ends), max(ends)), any(laps))


def _lags(count: int, dependences: Sequence[_Dependence], end: int, slope: int) -> list[int] | None:
    """Return the least lags at one end of a trapezoid, or None if the slope is too small. It is Bellman-Ford."""
    lags = [0] * count
    for _ in range(count + 1):
        is_settled = True
        for earlier, later, iterations, (low, high), _ in dependences:
            if (needed := lags[earlier] + (-low if end else high) - iterations * slope) > lags[later]:
                lags[later], is_settled = needed, False
        if is_settled:
            return lags
    return None


def skewed(
    stages: Sequence[Stage],
    repeated: range,
    pitches: Mapping[Buffer, int],
    written: set[Buffer],
    cycles: Sequence[Sequence[Buffer]],
    circle: int,
) -> Skew | None:
    """Return the least lags and slopes, or None if the slopes would be a large part of the circle."""
    reaches = [_reaches(stage, pitches, written) for stage in stages]
    dependences = list(_dependences(stages, repeated, reaches, cycles, circle))
    slopes, lags = [], []
    for end in (0, 1):

        def suffices(slope: int, end: int = end) -> bool:
            return _lags(len(stages), dependences, end, slope) is not None

        steepest = min(math.isqrt(16 * circle), circle // 8)
        if not suffices(steepest):
            return None
        slopes.append(bisect.bisect_left(range(steepest), True, key=suffices))
        lags.append(_lags(len(stages), dependences, end, slopes[-1]) or [])
    lagging = [replace(stage, lags=own) for stage, own in zip(stages, zip(*lags))]
    return Skew(lagging, (slopes[0], slopes[1]), any(each.is_periodic for each in dependences))
