"""Gives the work under a mask two routes, and lets a sample of the mask choose between them while the plan runs.

Each route is right for any mask, and the sample is always of the same items, so a call has the same bits on every run.
Work that is too cheap to gain keeps the dense route alone. Work that dwarfs picking rows out gets only the thin one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import After, Compact, Empty, Gather, Input, Item, Node, Parameter, Pure, Reduce, Scatter, Write
from jitfuse.ir.regions import Branch
from jitfuse.ir.strides import Layouts
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.masks.routes import DenseRoute, ThinRoute, flat_mask, plain_choice
from jitfuse.passes.masks.separation import with_early_write, with_shared_values, without_margins
from jitfuse.passes.masks.work import Mask, MaskedWork, is_selection, masked_work
from jitfuse.passes.regions.rewriting import add_region, inlined
from jitfuse.target import costs

_LEAST_SPEEDUP = 2  # under a mask that selects nothing
_MOST_LOSS = 0.2  # under a mask that selects all
_SAMPLES = 256
_MOST_ATTEMPTS = 16  # in one graph


class _Time(NamedTuple):
    fixed_ns: float
    selected_ns: float  # if all rows are selected


def _streaming_ns(node: Node) -> float:
    return node.most_items * node.dtype.itemsize * costs.STREAMED_BYTE_NS


def _time(body: Graph, length: ix.Symbol) -> _Time:
    """Estimate the time of a route, as if all that can fuse does."""
    times, read = [0.0, 0.0], dict[Node, float]()
    for node in body:
        has_rows = any(length in symbols.symbols_of(each) for each in (node, *node.operands))
        items = math.prod(map(ix.most, node.region)) if isinstance(node, Write) else node.most_items
        moved_ns = items * node.dtype.itemsize * costs.STREAMED_BYTE_NS
        if has_rows and isinstance(node, Gather | Scatter):
            times[1] += length.high * costs.PICKED_ROW_NS + moved_ns
        elif isinstance(node, Compact):
            is_computed = isinstance(node.operands[0].viewed, Pure)  # and so has to be stored
            times[0] += items * (costs.SCANNED_FLAG_NS + (costs.STREAMED_BYTE_NS if is_computed else 0))
            times[1] += items * costs.LISTED_ROW_NS
        else:
            times[has_rows] += costs.node_ns(node) + (moved_ns if isinstance(node, Write) else 0)
        for operand in node.operands[isinstance(node, Write) :] if node.viewed is node and not has_rows else ():
            if isinstance(source := operand.viewed, Parameter):
                read[source] = max(read.get(source, 0), min(_streaming_ns(operand), _streaming_ns(source)))
        if isinstance(node, Scatter) and isinstance(base := node.operands[0], Pure):  # it has to be stored first
            times[0] += _streaming_ns(base) if base.literal is not None else 2 * _streaming_ns(base)
    stored = sum(_streaming_ns(node) for node, _ in body.outputs if isinstance(node, Pure))
    return _Time(times[0] + stored + sum(read.values()), times[1])


def _starts(graph: Graph, work: MaskedWork) -> list[Node]:
    """Return the buffer in which each result is carried: the one that it overwrites, if there is one."""
    starts: list[Node] = []
    inside, outputs = set(work.inside), {node for node, _ in graph.outputs}
    for result in work.results:
        start = result
        while start in work.members and isinstance(start, Write):
            start = start.operands[0]
        if work.mask.is_in(result) and ix.same_form((others := work.backgrounds[result]).shape, result.shape):
            is_ours = others.owned if isinstance(others, Input) else isinstance(others, Item | Write)
            if is_ours and not others.visible and others not in outputs and inside.issuperset(graph.users(others)):
                start = others
        starts.append(Empty((), result.shape, result.dtype) if start in inside or start in starts else start)
    return starts


def _lost_fusion_ns(graph: Graph, work: MaskedWork, starts: list[Node]) -> float:
    """Return the time for storing and reading again what would otherwise have fused with the work that follows."""
    outputs = {node for node, _ in graph.outputs}
    stored = (node for node, start in zip(work.results, starts) if isinstance(start, Empty) and isinstance(node, Pure))
    return sum(2 * _streaming_ns(node) for node in stored if node not in outputs and not isinstance(node, Reduce))


def _break_even(dense_ns: float, thin: _Time, lost_ns: float) -> float:
    """Return the density below which the thin route is taken: 0 if it does not pay, and 1 if it always does."""
    gain_ns = dense_ns - thin.fixed_ns
    if (
        gain_ns < costs.SECOND_ROUTE_GAIN_NS
        or dense_ns < _LEAST_SPEEDUP * thin.fixed_ns
        or lost_ns > _MOST_LOSS * dense_ns
    ):
        return 0
    return 1 if sum(thin) <= (1 + _MOST_LOSS) * dense_ns else gain_ns / thin.selected_ns


def _is_thin(graph: Graph, flags: Node, density: float) -> Node:
    """Add the test whether under this share of some flags is true. Uneven steps keep a pattern from misleading it."""
    steps = np.arange(_SAMPLES)
    fractions = graph.constant((steps + steps**2 * math.sqrt(2) % 1) / _SAMPLES)
    size = graph.elementwise("cast", graph.iota((), flags.size), dtype=np.float64)
    places = graph.elementwise("cast", graph.elementwise("multiply", fractions, size), dtype=np.int64)
    pick = ix.Var("pick0", flags.size)
    sample = graph.add(Gather([flags, places], places.shape, bool, map=(pick.index,), picks=(pick,)))
    ones = graph.elementwise("cast", sample, dtype=np.int64)
    count = graph.reindex(graph.add(Reduce([ones], (1,), np.int64, op="add", axes=(0,))), (), [0])
    return graph.elementwise("less", count, graph.constant(math.ceil(density * _SAMPLES)))


class _Routes:
    """The two routes for some work, and the density of the mask at which they take equally long."""

    def __init__(self, graph: Graph, work: MaskedWork, name: str) -> None:
        mask, first = work.mask, work.selections[0]
        self.work, self.operands = work, _starts(graph, work)
        lost_ns = _lost_fusion_ns(graph, work, self.operands)
        size, condition = ix.most(math.prod(mask.shape)), first.operands[0]
        order = Layouts(graph).order(condition if condition.ndim == first.ndim else first)
        self.order = tuple(axis for axis in order if axis < mask.ndim)
        length = ix.Symbol(name, size + 1, 1, usual=max(size // 4, 1))
        self.dense = DenseRoute(work, self.operands).body()
        self.thin = ThinRoute(work, self.operands, self.order, length).body()
        self.density = _break_even(_time(self.dense, length).fixed_ns, _time(self.thin, length), lost_ns)

    def add_to(self, graph: Graph, now: dict[Node, Node]) -> list[Node]:
        """Add the routes to a graph that has what stands for their operands, and return the results."""
        work, first = self.work, self.work.selections[0]
        operands = [now.get(operand) or graph.add(operand) for operand in self.operands]
        if self.density == 1:
            return list(inlined(graph, self.thin, operands).values())
        flags = flat_mask(graph, now[first.operands[0]], first.shape, work.mask, self.order)
        is_thin = _is_thin(graph, flags, self.density)
        carried = enumerate(zip(work.results, self.operands))
        memories = tuple(at for at, (result, start) in carried if result.visible and not isinstance(start, Empty))
        for body, test in (self.thin, is_thin), (self.dense, graph.elementwise("invert", is_thin)):
            branch = Branch([*operands, test], (), bool, body=body, memories=memories, source=first.source)
            operands[: len(work.results)] = add_region(graph, branch).values()
        return operands[: len(work.results)]


def _with_routes(graph: Graph, routes: _Routes) -> Graph:
    work, new, now = routes.work, Graph(), dict[Node, Node]()
    waiting = work.members.union(work.later)

    def copy(node: Node) -> None:
        new.source = node.source
        now[node] = new.copy_of(node, [now[operand] for operand in node.operands])

    for node in graph:
        if node not in waiting:
            copy(node)
        elif node is work.sinks[-1]:
            new.source = work.selections[0].source
            now.update(zip(work.results, routes.add_to(new, now)))
            for later in work.later:
                copy(later)
    new.outputs = [Output(now[node], order) for node, order in graph.outputs]
    return remove_dead_code(new)


def _made_plain(graph: Graph, selections: set[Node]) -> Graph:
    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        return plain_choice(new, node, operands) if node in selections else None

    return remove_dead_code(graph.rewritten(rewrite)) if selections else graph


def _at_most_ns(graph: Graph) -> float:
    """Return a bound on the time of the work that a mask could spare."""
    return sum(costs.node_ns(node) + _streaming_ns(node) for node in graph if isinstance(node, Pure | Input | Item))


def _first_work(graph: Graph) -> MaskedWork | None:
    masks = ((node, Mask.of(node)) for node in graph if is_selection(node))
    return next((masked_work(graph, node, mask) for node, mask in masks if mask), None)


def _compacted(graph: Graph, work: MaskedWork, name: str) -> Graph | None:
    """Return the graph with routes for its first work under a mask, if they pay."""
    for separate in (with_shared_values, with_early_write):
        if (separated := separate(graph, work)) is not graph:
            graph, work = separated, _first_work(separated) or work
    routes = _Routes(graph, work, name)
    return _with_routes(graph, routes) if routes.density else None


def compact_thin_masks(graph: Graph) -> Graph:
    """Deal with the masks in turn. No marked selection is left, so the bodies that this makes are not changed again."""
    if any(map(is_selection, graph)) and not graph.has(After) and _at_most_ns(graph) >= costs.SECOND_ROUTE_GAIN_NS:
        graph = without_margins(graph)
        for attempt in range(_MOST_ATTEMPTS):
            if (work := _first_work(graph)) is None:
                break
            graph = _compacted(graph, work, f"rows{attempt}") or _made_plain(graph, set(work.selections))
    return _made_plain(graph, set(filter(is_selection, graph)))
