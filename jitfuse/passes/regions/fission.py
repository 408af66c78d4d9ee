"""Splits a loop that carries a few numbers in two: work for all turns at once, and a light loop that reads its results.

The first part is all that does not depend on what is carried. The second does the rest, in the order that it had.
"""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Host, Iota, Node, Parameter, Pure, Reindex, Write
from jitfuse.ir.regions import Branch, Repeat, all_nodes
from jitfuse.passes.regions.batching import Batcher, can_batch, may_be_resumed_often, varying
from jitfuse.passes.regions.if_conversion import convert_branches
from jitfuse.passes.regions.merge_writes import merge_masked_writes
from jitfuse.passes.regions.rewriting import BodyBuilder, Results, add_region, rewrite_regions
from jitfuse.target import costs

_FEW_ITEMS = 16


class _Split:
    """Sorts the nodes of a body into those that must stay in the loop, and those that can be computed before it."""

    def __init__(self, repeat: Repeat, body: Graph) -> None:
        self.repeat, self.body, self.sequential = repeat, body, set[Node]()
        defined = symbols.definitions(body)
        for node in body:
            is_free = (
                node.position >= len(body.outputs) if isinstance(node, Parameter) else isinstance(node, Pure | Constant)
            )
            follows = not self.sequential.isdisjoint(symbols.prerequisites(node, defined))
            if follows or not is_free or repeat.counter in symbols.symbols_in(node.shape):
                self.sequential.add(node)
        self.batched = varying((node for node in body if node not in self.sequential), repeat.counter)
        self.computed: set[Node] = set()  # the batched nodes that cost more to make than to read
        for node in body:
            is_read = isinstance(node, Reindex | Iota) or node.op == "copy"
            if node in self.batched and not (is_read and self.computed.isdisjoint(node.operands)):
                self.computed.add(node)
        used = {operand for node in self.sequential for operand in node.operands} | {node for node, _ in body.outputs}
        self.tables = self.computed & used
        # The loop can invert a condition for itself.
        inverses = {node for node in self.tables if node.op == "invert" and node.operands[0] in self.tables}
        self.computed, self.tables = self.computed - inverses, self.tables - inverses

    def pays(self) -> bool:
        gain = costs.nodes_ns(self.computed) - costs.TABLE_ITEM_NS * sum(table.most_items for table in self.tables)
        if gain * ix.estimate(self.repeat.count) < costs.NEW_KERNEL_GAIN_NS:
            return False
        sizes = (
            math.prod(map(ix.most, n.region)) if isinstance(n, Write) else n.most_items
            for n in self.sequential
            if isinstance(n, Pure | Write)
        )
        is_light = max(sizes, default=0) <= _FEW_ITEMS
        return is_light and can_batch(self.body, self.batched, self.repeat.counter.extent, self.tables)

    def add_to(self, graph: Graph, operands: list[Node]) -> Results:
        batcher = Batcher(graph, self.repeat, operands, self.batched)
        builder, now = BodyBuilder(self.repeat, operands[: len(self.body.outputs)]), dict[Node, Node]()
        for node in self.body:
            builder.graph.source = node.source
            if node not in self.sequential:
                batcher.add(node)
            if node in self.tables:
                row = (self.repeat.counter.index, *ix.axes(node.shape))
                now[node] = builder.graph.reindex(builder.outer(batcher.now[node]), node.shape, row)
            elif isinstance(node, Parameter):
                is_carried = node in self.sequential
                now[node] = builder.parameter(node.position) if is_carried else builder.outer(operands[node.position])
            elif node not in self.computed:
                now[node] = builder.graph.copy_of(node, [now[operand] for operand in node.operands])
        return add_region(graph, builder.region(Output(now[node], order) for node, order in self.body.outputs))


def _split(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    if repeat.test is not None or repeat.independent or any(s.slot is None for s in ix.symbols(repeat.count)):
        return None
    if costs.node_ns(repeat) < costs.NEW_KERNEL_GAIN_NS:
        return None
    if any(isinstance(node, Host) for node in all_nodes(repeat.body)) or may_be_resumed_often(repeat):
        return None
    split = _Split(repeat, repeat.body)
    # Arms are run for all turns only if that leaves little of their work in the loop.
    if any(isinstance(node, Branch) and node.condition not in split.sequential for node in repeat.body):
        flat = _Split(repeat, merge_masked_writes(convert_branches(repeat.body, costs.SPECULATED_ARM_NS)))
        always = costs.nodes_ns(node for node in split.sequential if not isinstance(node, Branch))
        if costs.nodes_ns(flat.sequential) <= always + costs.MISPREDICTION_NS and flat.pays():
            return flat.add_to(graph, operands)
    return split.add_to(graph, operands) if split.pays() else None


def split_loops(graph: Graph) -> Graph:
    return rewrite_regions(graph, Repeat, _split)
