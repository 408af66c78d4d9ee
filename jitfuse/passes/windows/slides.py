"""Takes a view apart into overlapping windows and the array that they slide over.

That array, the track, has the view's rank. Its items lie along each slide's `corner` axis, and its `tap` axes have
extent 1.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Map, Node, Reindex, Shape


class Slide(NamedTuple):
    """Two axes of a view, one across the windows and one within them, that move along the same line of its source."""

    corner: int
    tap: int
    count: ix.Extent  # of windows
    width: ix.Extent
    step: int  # from a window to the next; negative if they come last first
    dilation: int  # from an item of a window to the next

    def starts(self, width: ix.Extent) -> ix.Extent:
        """Return at how many places of the track a run of this width fits. With no windows, there is no track."""
        beyond = (self.width - width) * self.dilation
        places = (self.count - 1) * abs(self.step) + 1 + beyond
        if ix.bounds(self.count)[0] > 0:
            return places
        return ix.minimum(ix.maximum(places, 0), self.count * (abs(self.step) + ix.most(beyond)))

    def start(self, window: ix.Index) -> ix.Index:
        """Return the place in the track of a window's first item."""
        return window * self.step if self.step > 0 else (self.count - 1 - window) * -self.step

    @property
    def overlap(self) -> float:
        """The usual number of windows that hold an item of the track."""
        return ix.estimate(self.count) * ix.estimate(self.width) / max(ix.estimate(self.starts(1)), 1)


def resized(shape: Shape, extents: dict[int, ix.Extent]) -> Shape:
    return tuple(extents.get(axis, extent) for axis, extent in enumerate(shape))


def track_shape(shape: Shape, slides: Sequence[Slide]) -> Shape:
    return resized(shape, {s.corner: s.starts(1) for s in slides} | {s.tap: 1 for s in slides})


def _source(node: Node, shape: Shape) -> tuple[Node, Map]:
    at = broadcast_index(ix.axes(shape), node.shape)
    return (node.operands[0], ix.compose(node.map, node.shape, at)) if isinstance(node, Reindex) else (node, at)


def _direction(mapping: Map, var: ix.Var) -> list[int] | None:
    """Return how far each index of a map moves with a step of the variable, if all those are constants."""
    steps = [step for index in mapping if isinstance(step := ix.stride(index, var), int)]
    return steps if len(steps) == len(mapping) else None


def slides_in(view: Node, shape: Shape, taps: Container[int]) -> list[Slide]:
    """Return the slides of a view that is broadcast to the shape, with their taps among these axes, in their order."""
    if not isinstance(view, Reindex) or min(map(ix.estimate, shape), default=0) < 1:
        return []
    mapping = _source(view, shape)[1]
    moves = {
        axis: way for axis, var in enumerate(ix.axis_vars(shape)) if (way := _direction(mapping, var)) and any(way)
    }
    found = []
    for (corner, across), (tap, within) in itertools.permutations(moves.items(), 2):
        if tap not in taps or (corner in taps and corner > tap) or ix.bounds(shape[tap])[0] < 1:
            continue
        step, dilation = math.gcd(*across), math.gcd(*within)
        for sign in (1, -1):
            if all(a * dilation == sign * b * step for a, b in zip(across, within)):
                unit = math.gcd(step, dilation)
                found.append(Slide(corner, tap, shape[corner], shape[tap], sign * step // unit, dilation // unit))
    slides: list[Slide] = []
    for slide in sorted(found, key=lambda slide: -slide.overlap):
        if slide.overlap > 1 and all({slide.corner, slide.tap}.isdisjoint((s.corner, s.tap)) for s in slides):
            slides.append(slide)
    return sorted(slides, key=lambda slide: slide.tap)


def track_of(graph: Graph, node: Node, shape: Shape, slides: Sequence[Slide]) -> Node | None:
    """Add and return the track over which the slides give this node, broadcast to the shape, if there is one."""
    if not node.shape:
        return node
    source, mapping = _source(node, shape)
    variables, track = ix.axis_vars(shape), track_shape(shape, slides)
    first = dict(zip(variables, ix.axes(track)))
    moved: list[ix.Index] = [0] * len(mapping)
    for slide in slides:
        across, within = (_direction(mapping, variables[axis]) for axis in (slide.corner, slide.tap))
        if (
            across is None
            or within is None
            or any(a * slide.dilation != b * slide.step for a, b in zip(across, within))
        ):
            return None
        place = ix.axes(track)[slide.corner]
        moved = [index + place * (b // slide.dilation) for index, b in zip(moved, within)]
        first[variables[slide.corner]] = 0 if slide.step > 0 else slide.count - 1
    return graph.reindex(source, track, [ix.substitute(index, first) + more for index, more in zip(mapping, moved)])


def windows_over(graph: Graph, track: Node, shape: Shape, slides: Sequence[Slide]) -> Node:
    """Add and return the view of this shape that the slides make of a track."""
    at = ix.axes(shape)
    places = {s.corner: s.start(at[s.corner]) + at[s.tap] * s.dilation for s in slides}
    return graph.reindex(track, shape, broadcast_index(resized(at, places), track.shape))
