"""Writes a repeat whose turns do not depend on one another as work on whole arrays, with an axis for the counter.

That work is then fused, vectorised and threaded like any other, and its products reach oneDNN and the GEMM. Branches
become masks. A loop that cannot be written so, as when it holds another, is only marked as `independent`.

If the body has checks or exits, a first pass over the turns finds the first of those that fails. Only the writes that
come before it are then made, and the checks and exits are run for that one turn.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    Check,
    Constant,
    Effect,
    Empty,
    Exit,
    Gather,
    Item,
    Node,
    Parameter,
    Pure,
    Reduce,
    Shape,
    Write,
)
from jitfuse.ir.regions import UNBOUNDED, Branch, Repeat, all_nodes, is_poll
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.batching import Batcher, can_batch, may_be_resumed_often, varying
from jitfuse.passes.regions.dependence import is_private_to_turns
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.rewriting import (
    Results,
    add_region,
    carried_parameters,
    is_in_place,
    rewrite_regions,
    versions,
    without_polls,
)
from jitfuse.target import costs

_BATCHED = Pure | Parameter | Constant | Empty | Write | Check | Exit


def _only_for(body: Graph, wanted: set[int]) -> tuple[Graph, set[int]]:
    """Return the body without the work that these outputs do not need, and the positions that it then reads."""
    outputs = [output for position, output in enumerate(body.outputs) if position in wanted]
    needed = Graph.of(remove_dead_code(Graph.of(body, outputs)), body.outputs)
    read = {parameter.position for parameter in carried_parameters(needed)}
    return (needed, read) if read <= wanted else _only_for(body, wanted | read)


class _IndependentTurns:
    """The turns of a loop whose carried values are private `buffers`, or else are never read by a later turn."""

    def __init__(self, repeat: Repeat, body: Graph, buffers: Collection[int]) -> None:
        self.repeat, self.body = repeat, body
        self.last_version = {v: body.outputs[k].node for k in buffers for v in versions(body.outputs[k].node)}
        self.batched = varying(body, repeat.counter, self.last_version)
        self.tests = [node for node in body if isinstance(node, Check | Exit)]

    def can_run_at_once(self) -> bool:
        overwritten: set[Node] = set()
        for node in self.body:
            if isinstance(node, Check | Exit) and (node.operands[0].shape or overwritten.intersection(node.operands)):
                return False
            if isinstance(node, Check) and symbols.symbols_of(node):
                return False
            if isinstance(node, Write) and node in self.last_version:
                overwritten.add(node.replaced)
        return can_batch(self.body, self.batched, self.repeat.counter.extent)

    def _places(self, batcher: Batcher, shape: Shape, test: int) -> Node:
        """Return, for each turn, where one of its tests comes among those of all turns."""
        return batcher.graph.iota(shape, ix.axes(shape)[0] * len(self.tests) + test)

    def _first_failure(self, graph: Graph, operands: Sequence[Node]) -> Node:
        """Return the place of the first test that fails, or else one past the last."""
        batcher = Batcher(graph, self.repeat, operands, self.batched)
        for node in self.body:
            if isinstance(node, Write) and node in self.last_version:
                write = batcher.write(node, batcher.now[node.replaced])
                batcher.now[node] = graph.add(replace(write, visible=False))
            elif not isinstance(node, Check | Exit):
                batcher.add(node)
        places = graph.constant(self.repeat.counter.extent * len(self.tests), np.int64)
        for number, test in reversed(list(enumerate(self.tests))):
            fails = batcher.whole(test.operands[0])
            if isinstance(test, Check):
                info = np.iinfo(fails.dtype)
                low, high = (
                    graph.constant(min(max(end, info.min), info.max), fails.dtype) for end in (test.low, test.high)
                )
                outside = graph.elementwise("less", fails, low), graph.elementwise("greater", fails, high)
                fails = graph.elementwise("bitwise_or", *outside)
            places = graph.elementwise("where", fails, self._places(batcher, fails.shape, number), places)
        return graph.reindex(graph.add(Reduce([places], (1,), np.int64, op="minimum", axes=(0,))), (), (0,))

    def _in_failing_turn(self, batcher: Batcher, node: Node, failure: Node) -> Node:
        """Return the value of a node in the turn that fails, or in the last turn if none does."""
        if node not in self.batched:
            return batcher.now[node]
        pick, graph = ix.Var("pick0", batcher.turns), batcher.graph
        turn = graph.elementwise("floor_divide", failure, graph.constant(len(self.tests), np.int64))
        mapping = (pick.index, *ix.axes(node.shape))
        return graph.add(Gather([batcher.now[node], turn], node.shape, node.dtype, map=mapping, picks=(pick,)))

    def _before_failure(self, batcher: Batcher, write: Write, tests_passed: int, failure: Node) -> Write:
        graph, shape = batcher.graph, (batcher.turns, *[1] * (len(write.region) - 1))
        mask = graph.elementwise("less_equal", self._places(batcher, shape, tests_passed), failure)
        mask = graph.elementwise("bitwise_and", write.mask, mask) if write.mask else mask
        return replace(write, operands=[*write.operands[:2], *write.indices, mask], masked=True)

    def add_to(self, graph: Graph, operands: Sequence[Node]) -> Results:
        failure = self._first_failure(graph, operands) if self.tests else None
        has_exits = any(isinstance(test, Exit) for test in self.tests)
        batcher, tested = Batcher(graph, self.repeat, operands, self.batched), dict[Node, list[Node]]()
        for node in self.body:
            graph.source = node.source
            if failure and isinstance(node, Check | Exit):
                tested[node] = [self._in_failing_turn(batcher, operand, failure) for operand in node.operands]
            elif isinstance(node, Write) and node in self.last_version:
                write = batcher.write(node, batcher.now[node.replaced])
                if failure and (write.visible or has_exits):
                    write = self._before_failure(batcher, write, len(tested), failure)
                batcher.now[node] = graph.add(write)
            else:
                batcher.add(node)
        for test, values in tested.items():
            final = (self.last_version.get(operand) for operand in test.operands)
            graph.copy_of(test, [batcher.now[last] if last else value for last, value in zip(final, values)])
        last_turn, outputs = batcher.turns - 1, enumerate(self.body.outputs)
        return {position: batcher.at_turn(node, last_turn) for position, (node, _) in outputs if node in batcher.now}


def _at_once(graph: Graph, repeat: Repeat, operands: list[Node], wanted: set[int]) -> Results | None:
    if not all(isinstance(node, _BATCHED | Branch | Item) for node in all_nodes(repeat.body)):
        return None
    if may_be_resumed_often(repeat):
        return None
    body, read = _only_for(without_polls(repeat.body), wanted)
    if not all(is_in_place(body, position) for position in read):
        return None
    if body.has(Branch):
        whole = merge_masked_writes(convert_branches(without_polls(repeat.body), costs.SPECULATED_ARM_NS))
        body, read = _only_for(whole, wanted)
    if body.has(Branch) or repeat.counter in symbols.symbols_in(tuple(node.extents for node in body)):
        return None
    if not all(is_private_to_turns(body, position, repeat.counter) for position in read):
        return None
    turns = _IndependentTurns(repeat, body, read)
    return turns.add_to(graph, operands) if turns.can_run_at_once() else None


def _are_independent(repeat: Repeat) -> bool:
    if any(isinstance(node, Effect) and not is_poll(node) for node in all_nodes(repeat.body)):
        return False
    return all(is_private_to_turns(repeat.body, position, repeat.counter) for position in range(len(repeat.carried)))


def run_independent_turns_at_once(graph: Graph) -> Graph:
    def rewrite(new: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
        if repeat.test is not None or repeat.most_turns >= UNBOUNDED:
            return None
        wanted = {*repeat.memories, *(item.position for item in graph.items(repeat))}
        if (results := _at_once(new, repeat, operands, wanted)) is not None:
            return results
        return (
            add_region(new, replace(repeat, operands=operands, independent=True)) if _are_independent(repeat) else None
        )

    return rewrite_regions(graph, Repeat, rewrite)
