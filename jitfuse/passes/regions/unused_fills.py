"""Leaves unfilled the rows of a new array that a repeat writes before anything reads them."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Empty, Exit, Node, Parameter, Reindex, Update
from jitfuse.ir.regions import Repeat, all_nodes
from jitfuse.passes.dead_code import remove_dead_code

_LEAST_BYTES = 64 << 10


def _versions(node: Node) -> list[Node]:
    """Return the versions of a buffer that updates lead through to this one, earliest first."""
    versions = [node]
    while isinstance(versions[-1], Update):
        versions.append(versions[-1].operands[0])
    return versions[::-1]


def _rows_overwritten(repeat: Repeat, position: int) -> range:
    """Return the rows of a carried array whose old items are never read.

    Each turn must write the next whole row, and read none that a later turn writes.
    """
    body, counter, count = repeat.body, repeat.counter, repeat.count
    first, *writes = versions = _versions(body.outputs[position].node)
    if repeat.test is not None or any(isinstance(node, Exit) for node in all_nodes(body)):
        return range(0)
    if not writes or not isinstance(first, Parameter) or first.position != position or not isinstance(count, int):
        return range(0)
    assert isinstance(writes[0], Update)
    (row, *others), step = writes[0].map, ix.stride(writes[0].map[0], counter)
    is_whole = writes[0].region == first.shape[1:] and tuple(others) == ix.axes(first.shape[1:])
    if not is_whole or writes[0].masked or step not in (1, -1) or ix.variables(row) != {counter}:
        return range(0)
    for version in versions:
        for user in body.users(version):
            if isinstance(user, Reindex):
                if ix.tight_bounds((user.map[0] - row) * step)[1] >= (version is not first):
                    return range(0)
            elif user not in writes or version in user.operands[1:]:
                return range(0)
    start = ix.offset_of(row)
    return range(start, start + count) if step > 0 else range(start - count + 1, start + 1)


def _filled_around(graph: Graph, fill: Node, rows: range) -> Node:
    result: Node = graph.add(Empty((), fill.shape, fill.dtype))
    value = graph.constant(fill.literal, fill.dtype)
    for start, stop in ((0, rows.start), (rows.stop, fill.shape[0])):
        if start < stop:
            first, *others = ix.axes(region := (stop - start, *fill.shape[1:]))
            mapping = (first + start, *others)
            result = graph.add(Update([result, value], fill.shape, fill.dtype, map=mapping, region=region))
    return result


def skip_unused_fills(graph: Graph) -> Graph:
    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Repeat):
            return None
        for position, operand in enumerate(node.carried):
            is_large = isinstance(operand.size, int) and operand.size * operand.dtype.itemsize >= _LEAST_BYTES
            versions = _versions(operands[position])
            if is_large and versions[0].literal is not None and (rows := _rows_overwritten(node, position)):
                # The writes before the repeat are done again on the new array. The old one serves any other reader.
                operands[position] = _filled_around(new, versions[0], rows)
                for write in versions[1:]:
                    operands[position] = new.copy_of(write, [operands[position], *write.operands[1:]])
        return None

    return remove_dead_code(graph.rewritten(rewrite)) if graph.has(Repeat) else graph
