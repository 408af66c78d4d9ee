"""Lets a loop that sweeps over the caller's array in place go to a second buffer in one turn, and back in the next.

Each turn is then one pass, where a stencil would otherwise be stored and copied back. A GPU works on its own copy of
that array, so nobody can tell that every other turn leaves it alone.
"""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir import layout, symbols
from jitfuse.ir.boxes import rebuilt
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Constant, Empty, Input, Node, Parameter, Pure, Reindex, Update, Write
from jitfuse.ir.regions import Repeat
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.rewriting import (
    Results,
    add_region,
    inlined,
    rewrite_bodies,
    rewrite_regions,
    versions,
    without_polls,
)

_LEAST_TURNS = 4


def _is_plain(write: Node) -> bool:
    is_fixed = not any(symbols.symbols_of(write))
    return isinstance(write, Update) and write.op == "copy" and not (write.masked or write.by_turns) and is_fixed


def _sweeps(repeat: Repeat) -> bool:
    """Return whether all that a turn does to the caller's memory is to store to fixed places, after a stencil."""
    body = without_polls(repeat.body)
    if not all(_is_plain(n) if n.visible else isinstance(n, Pure | Constant | Parameter | Empty | Write) for n in body):
        return False
    given = [node for node in body if isinstance(node, Parameter) and node.position in repeat.memories]
    return any(sum(isinstance(user, Reindex) for user in body.users(node)) > 1 for node in given)


def _unseen(body: Graph, memories: tuple[int, ...], orders: dict[int, tuple[int, ...]]) -> Graph:
    """Return a turn that gives the next contents of the caller's arrays as values."""
    position_of = {version: k for k in memories for version in versions(body.outputs[k].node)}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not (isinstance(node, Update) and node.visible):
            return None
        order = orders[position := position_of[node]]
        value = rebuilt(new, operands[0], order, node.region, node.map, operands[1])
        value = value or new.add(replace(node, operands=operands, visible=False))
        return new.elementwise("copy", value, order=order) if node is body.outputs[position].node else value

    return without_polls(body).rewritten(rewrite)


def _in_pairs(repeat: Repeat, operands: list[Node], rounds: int) -> Repeat:
    body, counter = Graph(), ix.Symbol(repeat.counter.text, rounds)
    given: list[Node] = [body.add(Parameter((), o.shape, o.dtype, position=at)) for at, o in enumerate(operands)]
    orders = {k: layout.c_order(operands[k].ndim) for k in repeat.memories}
    for k in repeat.memories:
        if isinstance(first := versions(operands[k])[-1], Input):
            orders[k] = layout.order_of(tuple(map(ix.typical, first.strides)))
    between = inlined(body, _unseen(repeat.body, repeat.memories, orders), given, {repeat.counter: counter.index * 2})
    values = [*between.values(), *given[len(between) :]]
    results = inlined(body, repeat.body, values, {repeat.counter: counter.index * 2 + 1}, keep_polls=True)
    body.outputs = [Output(node, order) for node, (_, order) in zip(results.values(), repeat.body.outputs)]
    memory = {between[k]: given[k] for k in repeat.memories if between[k] is not given[k]}

    def write_back(new: Graph, node: Node, own: list[Node]) -> Node | None:
        is_first_write = node.visible and node.operands[0] in memory
        return new.copy_of(node, [memory[node.operands[0]], *own[1:]]) if is_first_write else None

    return replace(
        repeat, operands=operands, body=remove_dead_code(body.rewritten(write_back)), count=rounds, counter=counter
    )


def _rewritten(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    count = repeat.count
    if not isinstance(count, int) or count < _LEAST_TURNS or repeat.test is not None or not _sweeps(repeat):
        return None
    results = add_region(graph, _in_pairs(repeat, operands, count // 2))
    if count % 2:
        results = inlined(
            graph, repeat.body, [*results.values(), *operands[len(results) :]], {repeat.counter: count - 1}
        )
    return results


def double_buffer(graph: Graph) -> Graph:
    return rewrite_regions(rewrite_bodies(graph, double_buffer), Repeat, _rewritten)
