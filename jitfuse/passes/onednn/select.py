"""Replaces the products that suit oneDNN, each with the chain of its post-ops, by `onednn` nodes."""

from __future__ import annotations

import itertools

from jitfuse.base.options import Options
from jitfuse.ir import evaluate
from jitfuse.ir.contraction import Factor, analyse, seen_through
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Contract, Elementwise, Input, Node, OneDnn, OneDnnReport, Reindex
from jitfuse.ir.strides import Layouts
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.frozen_work import unchanging
from jitfuse.passes.onednn.forms import best_form, oriented
from jitfuse.passes.onednn.nodes import Fusion, add_node, longest_fusion
from jitfuse.passes.onednn.operands import dense_operands
from jitfuse.passes.onednn.post_op_chains import chain_of
from jitfuse.target import products
from jitfuse.target.machine import Target

_WORTH_PACKING = 16 << 10  # items


class _Selector:
    def __init__(self, graph: Graph, options: Options, target: Target, blocked: bool) -> None:
        self.graph, self.options, self.target, self.blocked = graph, options, target, blocked
        self.result, self.layouts = Graph(), Layouts(Graph())
        self.unchanging = set(unchanging(graph))
        self.positions = {node: position for position, node in enumerate(graph)}
        self.now: dict[Node, Node] = {}
        self.fused: dict[Node, Fusion] = {}  # for each node of a chain

    def run(self) -> Graph:
        wanted = dict(self.graph.outputs)
        for node in self.graph:
            self.result.source = node.source
            if isinstance(node, Contract) and not node.why:
                self._plan(node)
            if node not in self.fused:
                self.now[node] = self.result.copy_of(node, [self.now[operand] for operand in node.operands])
            elif node is (fusion := self.fused[node]).links[-1].end:
                self.result.source = fusion.links[0].end.source
                self.now[node] = add_node(self.result, fusion, self._moved, wanted.get(node), self._report(fusion))
            if node in self.unchanging and node in self.now:
                self.unchanging.add(self.now[node])
        self.result.outputs = [Output(self.now[node], order) for node, order in self.graph.outputs]
        return remove_dead_code(self.result)

    def _moved(self, factor: Factor) -> Factor:
        return seen_through(self.now[factor.source], factor.map)

    def _plan(self, node: Node) -> None:
        operands = [self.now[operand] for operand in node.operands]
        if not (product := analyse(node, operands)).is_concrete:
            return
        for step in evaluate.pending(operands, self.layouts.strides):
            self.layouts.add(step)
        found = oriented(product, self.layouts, self.unchanging)
        fastmath, cpu = self.options.fastmath, self.target.cpu
        if not (products.suits_onednn(found, node.dtype, fastmath, cpu) and (features := self.target.onednn())):
            return
        block, narrow = features.lanes if self.blocked else 0, products.multiplies_bfloat16(fastmath, cpu)
        if not (form := best_form(found, self.layouts, self.unchanging, block, narrow)):
            return
        links = chain_of(self.graph, node, product, self.fused, fastmath, features)
        if not self.options.enabled("post_ops"):
            links = itertools.takewhile(lambda link: not link.stages, links)
        if fusion := longest_fusion(form, list(links), self.unchanging, fastmath, features.lanes):
            self.fused |= {step: fusion for link in fusion.links for step in link.nodes}

    def _report(self, fusion: Fusion) -> OneDnnReport:
        """Return what `explain` says of the step."""
        nodes = sorted((step for link in fusion.links for step in link.nodes), key=self.positions.__getitem__)
        nodes = [node for node in nodes if node.op not in ("reindex", "copy")]
        weights, notes = fusion.form.product.b.source, []
        if isinstance(weights, Input) and weights not in self.unchanging and weights.size >= _WORTH_PACKING:
            notes.append("its weights are read afresh on every call; with jitfuse.freeze they would be packed once")
        following = self.graph.users(fusion.links[-1].end)
        if following and all(isinstance(node, Elementwise) for node in following) and self.options.enabled("post_ops"):
            ops = ", ".join(dict.fromkeys(node.op for node in following))
            notes.append(f"no exact and fast post-op stands for what follows it alone ({ops})")
        sources = dict.fromkeys(node.source for node in nodes if node.source)
        return OneDnnReport(tuple(node.op for node in nodes), tuple(sources), tuple(notes))


def _blocks_last(graph: Graph) -> bool:
    """Return whether blocked channels pass straight from one convolution to the next, reordered only at the ends."""
    reordered: set[Node] = set()  # what comes after a result that has left its format
    for node in graph:
        is_step = isinstance(node, OneDnn) and node.op != "reorder"
        if (
            isinstance(node, OneDnn)
            and is_step
            and any(operand in reordered for operand in node.operands)
            and node.call.slides
        ):
            return False
        reads_step = any(isinstance(o.viewed, OneDnn) and o.viewed.op != "reorder" for o in node.operands)
        if not is_step and (reordered.intersection(node.operands) or (reads_step and not isinstance(node, Reindex))):
            reordered.add(node)
    return True


def select_onednn(graph: Graph, options: Options, target: Target) -> Graph:
    if not any(isinstance(node, Contract) and node.dtype == "float32" for node in graph):
        return graph
    graph = remove_dead_code(graph)
    result = dense_operands(_Selector(graph, options, target, blocked=True).run())
    if any(isinstance(node, OneDnn) and node.call.result.is_blocked for node in result) and not _blocks_last(result):
        result = dense_operands(_Selector(graph, options, target, blocked=False).run())
    return result
