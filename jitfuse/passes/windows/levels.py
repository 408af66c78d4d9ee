"""Summarises every window of a track in levels: all runs of 8 items, from those all runs of 64, and so on.

A window is then a few runs of each level, end to end. Nothing is subtracted, so an item reaches only the windows that
hold it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node, Reduce, Shape
from jitfuse.passes.windows.slides import Slide, resized, track_shape

_RADIX = 8  # a power of two
_MOST_RUNS = 24  # of the last level in a window; for more, another level pays
_STORE_READS = 8  # that take as long as storing an item of a level

Summary: TypeAlias = tuple[Node, ...]  # what is known of the run at each place; a 0-d node holds for all of them


class Runs(NamedTuple):
    """The summaries of runs that lie end to end, along new leading axes of extents `taps`."""

    summary: Summary
    taps: Shape


Merge: TypeAlias = Callable[[Graph, Sequence[Runs]], Summary]


class _Level(NamedTuple):
    width: int  # of its runs
    taken: ix.Extent  # how many of them a window takes


def _levels(width: ix.Extent) -> list[_Level]:
    """Return the levels for windows of a width, from the track itself up.

    A symbolic width takes at least one run of each, since no reduction may be empty.
    """
    levels, run, left = [], 1, width
    while ix.estimate(left) > _MOST_RUNS and (least := ix.bounds(left)[0]) > 2:
        wanted = _RADIX if ix.estimate(left) > 2 * _MOST_RUNS else _RADIX // 2
        radix, spare = min(wanted, 1 << (least - 1).bit_length() - 1), int(isinstance(left, ix.Expr))
        levels.append(_Level(run, ix.mod(left - spare, radix) + spare))
        run, left = run * radix, ix.floordiv(left - spare, radix)
    return [*levels, _Level(run, left)]


def work_in_levels(shape: Shape, slides: Sequence[Slide]) -> tuple[int, int]:
    """Return the reads, or their like in time, that summarise the windows of a view, and the number of passes."""
    shape, reads, passes = track_shape(shape, slides), 0, 0
    for slide in slides:
        levels = _levels(slide.width)
        building = sum(above.width // level.width + _STORE_READS for level, above in itertools.pairwise(levels))
        reads += math.prod(map(ix.estimate, shape)) * building
        shape, passes = resized(shape, {slide.corner: slide.count}), passes + len(levels)
        taken = sum(ix.estimate(level.taken) for level in levels) + _STORE_READS * (slide is not slides[-1])
        reads += math.prod(map(ix.estimate, shape)) * taken
    return reads, passes


def _runs(
    graph: Graph, summary: Summary, slide: Slide, run: int, taps: Shape, start: ix.Index | None, count: ix.Extent
) -> Runs:
    """Return runs that follow each other, from each of `count` places, or else from `start` within each window."""
    shape = (*taps, *resized(max((part.shape for part in summary), key=len), {slide.corner: count}))
    at = ix.axes(shape)
    number = functools.reduce(lambda high, axis: high * taps[axis] + at[axis], range(1, len(taps)), at[0])
    place = at[len(taps) + slide.corner]
    first = place if start is None else slide.start(place) + start * slide.dilation
    mapping = resized(at[len(taps) :], {slide.corner: first + number * (run * slide.dilation)})
    return Runs(tuple(graph.reindex(part, shape, mapping) if part.shape else part for part in summary), taps)


def _groups(runs: ix.Extent) -> list[tuple[int, Shape]]:
    """Return the first run and the taps of each group in which to fold some runs. Many are added in fours first."""
    if not isinstance(runs, int) or runs <= _RADIX:
        return [(0, (runs,))] if ix.most(runs) else []
    fours, rest = divmod(runs, 4)
    return [(4 * fours, (rest,))] * (rest > 0) + [(0, (fours, 2, 2))]


def summarised(graph: Graph, summary: Summary, slides: Sequence[Slide], merge: Merge) -> Summary:
    """Return the summary of each window, from that of each item of the track."""
    for slide in slides:
        levels, pieces, left = _levels(slide.width), [], slide.width
        for level, above in zip(levels, [*levels[1:], None]):
            left -= level.taken * level.width
            for skipped, taps in _groups(level.taken):
                start = left + skipped * level.width
                pieces.append(_runs(graph, summary, slide, level.width, taps, start, slide.count))
            if above:
                pairs = (2,) * ((above.width // level.width).bit_length() - 1)  # so that a sum is pairwise
                summary = merge(
                    graph, [_runs(graph, summary, slide, level.width, pairs, None, slide.starts(above.width))]
                )
        summary = merge(graph, pieces)
    return summary


def folded(graph: Graph, op: str, pieces: Sequence[tuple[Node, Shape]]) -> Node:
    """Return the fold of some values, each over leading axes of the given extents, which go."""
    totals = []
    for value, taps in pieces:
        shape, ones = value.shape[len(taps) :], (1,) * len(taps)
        total = graph.add(Reduce([value], (*ones, *shape), value.dtype, op=op, axes=tuple(range(len(taps)))))
        totals.append(graph.reindex(total, shape, (*ix.axes(ones), *ix.axes(shape))))
    return functools.reduce(functools.partial(graph.elementwise, op), totals)


def merge_by(op: str) -> Merge:
    """Return the merge for a summary that is one fold."""
    return lambda graph, pieces: (folded(graph, op, [(runs.summary[0], runs.taps) for runs in pieces]),)
