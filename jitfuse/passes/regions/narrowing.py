"""Uses the intervals of integers: tests that always turn out the same way go, and divisions become cheaper.

A loop whose turns they bound gets a counter of that range, which may show that it needs no poll.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import OVERFLOWS, Check, Elementwise, Node
from jitfuse.ir.regions import Region, Repeat, all_nodes
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.intervals import Interval, contains
from jitfuse.passes.regions.range_analysis import Facts, analyse

_DIVISIONS = ("floor_divide", "remainder")
_MOST_COUNTED_TURNS = 1 << 40


def _cheaper_division(graph: Graph, node: Node, a: Node, b: Node, of_a: Interval, of_b: Interval) -> Node | None:
    is_power_of_two = of_b[0] == of_b[1] and of_b[0].bit_count() == 1
    if of_a[0] < 0 or of_b[0] < 1 or is_power_of_two or node.dtype != np.int64:
        return None
    if node.op == "remainder" and of_a[1] < of_b[0]:
        return a
    if node.op == "remainder" and of_a[1] < 2 * of_b[0]:
        return graph.elementwise("where", graph.elementwise("less", a, b), a, graph.elementwise("subtract", a, b))
    unsigned = np.uint32 if max(of_a[1], of_b[1]) < 1 << 32 else np.uint64
    result = graph.elementwise(node.op, *(graph.elementwise("cast", x, dtype=unsigned) for x in (a, b)))
    return graph.elementwise("cast", result, dtype=node.dtype)


def _narrowed_region(region: Region, operands: list[Node], facts: Facts, is_in_loop: bool) -> Region:
    region = replace(region, operands=operands, body=_narrowed(region.body, facts, is_in_loop))
    turns = facts.most_turns
    if not isinstance(region, Repeat) or turns is None or turns >= min(region.most_turns, _MOST_COUNTED_TURNS):
        return region
    counter = ix.Symbol(region.counter.text, turns)
    return replace(region, counter=counter, body=symbols.bind(region.body, {region.counter: counter.index}))


def _narrowed(graph: Graph, facts: Facts, is_in_loop: bool) -> Graph:
    # An index that may count from the end is clamped by a rare branch, which a chain of loads need not wait for.
    wraps = {index.operands[0] for node in graph if node.picks for index in node.operands[1:] if index.op == "where"}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if isinstance(node, Region):
            is_repeated = is_in_loop or isinstance(node, Repeat)
            return new.insert(_narrowed_region(node, operands, facts.bodies[node], is_repeated))
        if isinstance(node, Check) and node in facts.operands:
            passes = contains((ix.most(node.low), ix.bounds(node.high)[0]), facts.operands[node][0])
            return node if passes else None  # nothing uses it
        if not isinstance(node, Elementwise) or node not in facts.results or node.shape or node.order is not None:
            return None
        if node.dtype == bool and node not in wraps and (found := facts.results[node])[0] == found[1]:
            return new.constant(found[0], bool)
        if is_in_loop and node.op in _DIVISIONS:
            return _cheaper_division(new, node, operands[0], operands[1], *facts.operands[node])
        return None

    return remove_dead_code(graph.rewritten(rewrite))


def _may_gain(node: Node) -> bool:
    return (isinstance(node, Check) and node.low != node.high) or node.op in OVERFLOWS or node.op in _DIVISIONS


def _counters(graph: Graph) -> list[ix.Symbol]:
    return [node.counter for node in all_nodes(graph) if isinstance(node, Repeat)]


def narrow_by_ranges(graph: Graph) -> Graph:
    loops = (node for node in all_nodes(graph) if isinstance(node, Repeat))
    if not any(_may_gain(node) for loop in loops for node in all_nodes(loop.body)):
        return graph
    narrowed = _narrowed(graph, analyse(graph), is_in_loop=False)
    if _counters(narrowed) != _counters(graph) and any(node.op in OVERFLOWS for node in all_nodes(narrowed)):
        return _narrowed(narrowed, analyse(narrowed), is_in_loop=False)
    return narrowed
