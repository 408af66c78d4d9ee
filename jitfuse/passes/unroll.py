"""Writes out several turns of a repeat that is elementwise work alone, so that they fuse into one pass over memory."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Elementwise, Item, Node, Parameter
from jitfuse.ir.regions import Repeat
from jitfuse.passes.repeats import Results, inlined, rewrite_repeats

_MOST_TURNS, _MOST_OPERATIONS = 32, 60  # that are written out
_LEAST_BYTES = 16 << 10  # of what is carried, for a longer loop to gain


def _is_elementwise(body: Graph) -> bool:
    changing: set[Node] = {node for node in body if isinstance(node, Parameter) and node.position < len(body.outputs)}
    for node in body:
        follows = not changing.isdisjoint(node.operands)
        if node.is_effect or (follows and not isinstance(node, Elementwise)):
            return False
        changing.update([node] * follows)
    return True


def _turns(graph: Graph, repeat: Repeat, operands: list[Node], first: ix.Index, count: int) -> list[Node]:
    for turn in range(count):
        body = symbols.bind(repeat.body, {repeat.counter: first + turn})
        operands = [*inlined(graph, body, operands).values(), *operands[len(body.outputs) :]]
    return operands


def _unrolled(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    body, count, carried = repeat.body, repeat.count, len(repeat.carried)
    if not isinstance(count, int) or repeat.memories or not _is_elementwise(body):
        return None
    factor = min(_MOST_TURNS, _MOST_OPERATIONS // max(sum(isinstance(node, Elementwise) for node in body), 1))
    rounds = count // factor if 1 < factor < count else 0
    if count > factor and (rounds < 2 or all(n.most_items * n.dtype.itemsize < _LEAST_BYTES for n in repeat.carried)):
        return None
    if rounds:
        longer, counter = Graph(), ix.Symbol(repeat.counter.text, rounds)
        given: list[Node] = [longer.add(Parameter((), o.shape, o.dtype, position=at)) for at, o in enumerate(operands)]
        results = _turns(longer, repeat, given, counter.index * factor, factor)
        longer.outputs = [Output(node, order) for node, (_, order) in zip(results, body.outputs)]
        graph.source = repeat.source
        step = graph.add(Repeat(operands, (), bool, body=longer, count=rounds, counter=counter, memories=()))
        items = [graph.add(Item([step], o.shape, o.dtype, position=at)) for at, o in enumerate(operands[:carried])]
        operands = [*items, *operands[carried:]]
    return dict(enumerate(_turns(graph, repeat, operands, rounds * factor, count - rounds * factor)[:carried]))


def unroll_elementwise_repeats(graph: Graph) -> Graph:
    return rewrite_repeats(graph, _unrolled)
