"""Joins a generated convolution to the one that alone reads it, so that the rows between them stay in the cache."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.ir.convolve import Convolve
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.matcher import is_private
from jitfuse.target.convolution_tasks import is_worth_chaining, planned_threads
from jitfuse.target.machine import Target

_MOST_LAYERS = 4  # one kernel holds them all, and only one thread can compile it


def chain_layers(graph: Graph, target: Target) -> Graph:
    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not (isinstance(node, Convolve) and isinstance(first := operands[0], Convolve)):
            return None
        source, *others = node.operands
        if source in others or not is_private(graph, source, frozenset([node])) or len(first.layers) >= _MOST_LAYERS:
            return None
        if not is_worth_chaining(first.layers, node.layers, node.dtype.itemsize, target.cpu, planned_threads(target)):
            return None
        layers, sources = first.layers + node.layers, tuple(dict.fromkeys(first.sources + node.sources))
        operands = [*first.operands, *operands[1:]]
        return new.add(replace(node, operands=operands, layers=layers, ops=first.ops + node.ops, sources=sources))

    return remove_dead_code(graph.rewritten(rewrite))
