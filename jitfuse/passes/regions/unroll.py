"""Writes out several turns of a repeat that is elementwise work alone, so that they fuse into one pass over memory."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir.evaluate import pending
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Elementwise, Empty, Node, Parameter, Pure, Write
from jitfuse.ir.regions import Repeat
from jitfuse.passes.regions.rewriting import (
    Results,
    add_region,
    carried_parameters,
    inlined,
    rewrite_regions,
    without_polls,
)
from jitfuse.target import costs

_MOST_TURNS, _MOST_OPERATIONS = 32, 60  # that are written out
_LEAST_BYTES = 16 << 10  # of what is carried, for a longer loop to gain


def _is_elementwise(body: Graph) -> bool:
    changing = set[Node](carried_parameters(body))
    for node in body:
        if node.visible or not isinstance(node, Pure | Constant | Parameter | Empty | Write):
            return False
        if not changing.isdisjoint(node.operands):
            if not isinstance(node, Elementwise):
                return False
            changing.add(node)
    return True


def _is_an_operation(node: Node) -> bool:
    return isinstance(node, Elementwise) and node.op not in ("real", "imag", "complex")


def _with_dense_masks(repeat: Repeat) -> Repeat:
    """Have a loop compute all items under its masks, if that takes less than one pass over what it carries.

    The route for a thin mask is a step of its own, so each turn would make such a pass.
    """
    selections = [node for node in repeat.body if isinstance(node, Elementwise) and node.selects]
    masks = set(pending([node.operands[0] for node in selections], ()))
    spared = filter(_is_an_operation, pending([node.operands[1] for node in selections], masks))
    pass_ns = sum(2 * node.most_items * node.dtype.itemsize * costs.STREAMED_BYTE_NS for node in repeat.carried)
    if not selections or costs.nodes_ns(spared) > pass_ns:
        return repeat

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        return new.add(replace(node, operands=operands, selects=False)) if node in selections else None

    return replace(repeat, body=repeat.body.rewritten(rewrite))


def _turns(graph: Graph, repeat: Repeat, operands: list[Node], first: ix.Index, count: int) -> list[Node]:
    for turn in range(count):
        results = inlined(graph, repeat.body, operands, {repeat.counter: first + turn})
        operands = [*results.values(), *operands[len(results) :]]
    return operands


def _longer(repeat: Repeat, operands: list[Node], factor: int, rounds: int) -> Repeat:
    """Return a loop whose turn is `factor` turns of this one. The last of them keeps the poll."""
    body, counter = Graph(), ix.Symbol(repeat.counter.text, rounds)
    given: list[Node] = [body.add(Parameter((), o.shape, o.dtype, position=at)) for at, o in enumerate(operands)]
    given = _turns(body, repeat, given, counter.index * factor, factor - 1)
    results = inlined(body, repeat.body, given, {repeat.counter: (counter.index + 1) * factor - 1}, keep_polls=True)
    body.outputs = [Output(node, order) for node, (_, order) in zip(results.values(), repeat.body.outputs)]
    return replace(repeat, operands=operands, body=body, count=rounds, counter=counter)


def _unrolled(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    count, carried = repeat.count, len(repeat.carried)
    if not isinstance(count, int) or repeat.memories or repeat.test is not None:
        return None
    if not _is_elementwise(body := without_polls(repeat.body)):
        return None
    factor = min(_MOST_TURNS, _MOST_OPERATIONS // max(sum(map(_is_an_operation, body)), 1))
    rounds = count // factor if 1 < factor < count else 0
    if count > factor and (rounds < 2 or all(n.most_items * n.dtype.itemsize < _LEAST_BYTES for n in repeat.carried)):
        return None
    repeat = _with_dense_masks(repeat)
    if rounds:
        operands = [*add_region(graph, _longer(repeat, operands, factor, rounds)).values(), *operands[carried:]]
    return dict(enumerate(_turns(graph, repeat, operands, rounds * factor, count - rounds * factor)[:carried]))


def unroll_elementwise_repeats(graph: Graph) -> Graph:
    return rewrite_regions(graph, Repeat, _unrolled)
