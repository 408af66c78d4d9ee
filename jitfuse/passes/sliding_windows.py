"""Does work on overlapping windows once for each item, and reduces long windows in O(n log w)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Host, Node, Reduce, Reindex
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.simplify import simplify
from jitfuse.passes.windows.levels import merge_by, summarised, work_in_levels
from jitfuse.passes.windows.slides import Slide, slides_in, track_of, track_shape, windows_over
from jitfuse.passes.windows.spreads import Spread, merge_spreads, spread_in
from jitfuse.target import costs

_LEAST_OVERLAP = 10  # the windows that share an item, for work to move under their view
_LEAST_LIGHT_OVERLAP = 22  # the same for work so light that storing its result costs more than repeating it
_LIGHT_NS = 2 * costs.INSTRUCTION_NS
_LEAST_SAVING = 1.25  # the ratio of reads, for levels to be chosen
_LEAST_PASS_GAIN_NS = costs.NEW_KERNEL_GAIN_NS


def _left_as_written(graph: Graph) -> set[Node]:
    """Return the values whose form matters: a product's route goes by it, and a NumPy step sees its strides."""
    found: set[Node] = set()
    for node in reversed(list(graph)):
        if isinstance(node, Contract) or (node in found and isinstance(node, Elementwise | Reindex)):
            found.update(node.operands)
    stored = [operand for node in graph if isinstance(node, Host) for operand in node.operands]
    return found | {node.viewed for node in [*stored, *(output.node for output in graph.outputs)]}


def _light_work(graph: Graph) -> set[Node]:
    """Return the elementwise nodes that lead only to reductions, by way of very few instructions."""
    item_ns: dict[Node, float] = {}
    for node in graph:
        if isinstance(node, Elementwise):
            item_ns[node] = costs.item_ns(node) + sum(item_ns.get(operand, 0) for operand in set(node.operands))
    light: set[Node] = set()
    for node, ns in reversed(item_ns.items()):
        if ns <= _LIGHT_NS and all(isinstance(user, Reduce) or user in light for user in graph.users(node)):
            light.add(node)
    return light


def _under_view(graph: Graph, node: Elementwise, operands: Sequence[Node], least_overlap: float) -> Node | None:
    """Return elementwise work on windows as windows over the same work on their items."""
    every_axis = range(node.ndim)
    slides = next(filter(None, (slides_in(operand, node.shape, every_axis) for operand in operands)), [])
    if math.prod(slide.overlap for slide in slides) < least_overlap:
        return None
    tracks = [track for operand in operands if (track := track_of(graph, operand, node.shape, slides))]
    if len(tracks) < len(operands):
        return None
    work = replace(node, operands=tracks, shape=track_shape(node.shape, slides), selects=False)
    return windows_over(graph, graph.add(work), node.shape, slides)


def _paying_slides(view: Node, axes: Sequence[int]) -> list[Slide]:
    """Return the slides along which a view is better reduced in levels."""
    slides = slides_in(view, view.shape, axes)
    if not slides:
        return []
    reads, passes = work_in_levels(view.shape, slides)
    saved = math.prod(map(ix.estimate, view.shape)) - _LEAST_SAVING * reads
    return slides if passes > 1 and saved > 0 and costs.sweep_ns((int(saved),)) > passes * _LEAST_PASS_GAIN_NS else []


def _countable(graph: Graph, flags: Node, total: Reduce) -> Node:
    """Return bools as the narrowest integers that hold a count of as many as the reduction folds."""
    most = math.prod(ix.most(total.operands[0].shape[axis]) for axis in total.axes)
    return graph.elementwise("cast", flags, dtype=np.min_scalar_type(min(most, np.iinfo(np.int64).max)))


def _fold_in_levels(graph: Graph, node: Reduce, view: Node) -> Node | None:
    slides = _paying_slides(view, node.axes)
    if not slides or not (track := track_of(graph, view, view.shape, slides)):
        return None
    (total,) = summarised(graph, (track,), slides, merge_by(node.op))
    return total if ix.same_form(total.shape, node.shape) else graph.add(node.with_operands([total]))


def _narrow_count(graph: Graph, node: Reduce, view: Node) -> Node | None:
    """Return a count of the bools in windows, with its stored items and levels in narrow integers."""
    is_count = node.op == "add" and node.dtype == np.int64 and view.viewed.op == "cast"
    if not (is_count and isinstance(view, Reindex) and slides_in(view, view.shape, node.axes)):
        return None
    if (flags := view.viewed.operands[0]).dtype != bool:
        return None
    view = graph.reindex(_countable(graph, flags, node), view.shape, view.map)
    narrow = replace(node, operands=[view], dtype=view.dtype)
    return graph.elementwise("cast", _fold_in_levels(graph, narrow, view) or graph.add(narrow), dtype=node.dtype)


def _spread_in_levels(graph: Graph, node: Reduce, spread: Spread) -> Node | None:
    shape = spread.items.shape
    slides = _paying_slides(spread.items, node.axes)
    if not slides or {slide.tap for slide in slides} != {axis for axis in node.axes if shape[axis] != 1}:
        return None
    items = track_of(graph, spread.items, shape, slides)
    present = track_of(graph, spread.present, shape, slides) if spread.present else graph.constant(1, np.int64)
    if not items or not present:
        return None
    count = _countable(graph, present, node) if spread.present else present
    return summarised(graph, (count, items), slides, merge_spreads)[-1]


def share_window_work(graph: Graph) -> Graph:
    """Return the graph with the work that overlapping windows have in common done once."""
    kept, light, now = _left_as_written(graph), _light_work(graph), dict[Node, Node]()

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        found = None
        if isinstance(node, Elementwise) and node.ndim > 1 and node.order is None and node not in kept:
            found = _under_view(new, node, operands, _LEAST_LIGHT_OVERLAP if node in light else _LEAST_OVERLAP)
        elif isinstance(node, Reduce) and (spread := spread_in(node)):
            found = _spread_in_levels(new, node, Spread(now[spread.items], spread.present and now[spread.present]))
        elif isinstance(node, Reduce) and not node.op.startswith("arg"):
            found = _narrow_count(new, node, operands[0]) or _fold_in_levels(new, node, operands[0])
        now[node] = found or new.copy_of(node, operands)
        return now[node]

    shared = remove_dead_code(graph.rewritten(rewrite))
    return (
        graph
        if all(now[node] is node for node in graph)
        else remove_dead_code(merge_common_subexpressions(simplify(shared)))
    )
