"""Finds out whether the turns of a loop meet at any item of the buffers that it carries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Define, Gather, Item, Map, Node, Parameter, Reindex, Write
from jitfuse.ir.regions import Region, Repeat, all_nodes, is_poll
from jitfuse.passes.regions.rewriting import is_in_place, versions


class _Access(NamedTuple):
    map: Map
    writes: bool


def _accesses(body: Graph, position: int) -> Iterator[_Access | None]:
    """Yield the places at which a body touches one of its operands, and None for any use of the whole."""
    is_carried = position < len(body.outputs)
    if is_carried and not is_in_place(body, position):
        yield None
        return
    chain: set[Node] = {node for node in body if isinstance(node, Parameter) and node.position == position}
    chain.update(versions(body.outputs[position].node) if is_carried else ())
    if any(node in chain for other, (node, _) in enumerate(body.outputs) if other != position):
        yield None
    taken_over = {(node.operands[0], node.position) for node in chain if isinstance(node, Item)}
    for node in body:
        for place, operand in enumerate(node.operands):
            if operand not in chain or is_poll(node):
                continue
            if isinstance(node, Region) and (place >= len(node.carried) or (node, place) in taken_over):
                yield from _accesses(node.body, place)
            elif place == 0 and (isinstance(node, Reindex | Gather) or (isinstance(node, Write) and node in chain)):
                yield _Access(node.map, isinstance(node, Write))
            else:
                yield None


def _are_apart(write: Map, access: Map, counter: ix.Symbol) -> bool:
    """Return whether some axis shows that no two turns meet at an item."""
    for a, b in zip(write, access):
        step = ix.stride(a, counter)
        if isinstance(step, int) and step and ix.stride(b, counter) == step:
            low, high = ix.gap(a, b)
            if -abs(step) < low and high < abs(step):
                return True
        low, high = ix.gap(a, ix.substitute(b, {counter: ix.Var("turn", counter.extent).index}))
        if low > 0 or high < 0:
            return True
    return False


def is_private_to_turns(body: Graph, position: int, counter: ix.Symbol) -> bool:
    """Return whether the loop only updates this carried buffer, and no turn touches an item that another writes."""
    accesses = list(_accesses(body, position))
    if None in accesses:
        return False
    inner = (
        n.counter if isinstance(n, Repeat) else n.symbol for n in all_nodes(body) if isinstance(n, Repeat | Define)
    )
    # A symbol that is bound inside the turn may have another value at each access.
    loose = {s: ix.Var(f"{s.text}_{s.extent}", s.high - s.low + 1).index + s.low for s in inner}
    maps = {(tuple(ix.substitute(index, loose) for index in a.map), a.writes) for a in accesses if a}
    return all(_are_apart(write, other, counter) for write, writes in maps if writes for other, _ in maps)
