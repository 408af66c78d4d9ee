"""Leaves unfilled the slices of a new array, along any one axis, that a repeat writes before anything reads them."""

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


def _is_whole_row(write: Update, axis: int) -> bool:
    others, shape = write.map[:axis] + write.map[axis + 1 :], write.shape[:axis] + write.shape[axis + 1 :]
    return write.region == shape and others == ix.axes(shape) and write.op == "copy" and not write.masked


def _rows_overwritten(repeat: Repeat, position: int, axis: int) -> range:
    """Return the rows of a carried array, taken along an axis, whose old items are never read.

    Each turn must write the next whole row, and read none that a later turn writes.
    """
    body, counter, count = repeat.body, repeat.counter, repeat.count
    first, *writes = versions = _versions(body.outputs[position].node)
    if repeat.test is not None or any(isinstance(node, Exit) for node in all_nodes(body)):
        return range(0)
    if not writes or not isinstance(first, Parameter) or first.position != position or not isinstance(count, int):
        return range(0)
    assert isinstance(writes[0], Update)
    step = ix.stride(row := writes[0].map[axis], counter)
    if not _is_whole_row(writes[0], axis) or step not in (1, -1) or ix.variables(row) != {counter}:
        return range(0)
    for version in versions:
        for user in body.users(version):
            if isinstance(user, Reindex):
                if ix.tight_bounds((user.map[axis] - row) * step)[1] >= (version is not first):
                    return range(0)
            elif user not in writes or version in user.operands[1:]:
                return range(0)
    start = ix.offset_of(row)
    return range(start, start + count) if step > 0 else range(start - count + 1, start + 1)


def _filled_around(graph: Graph, versions: list[Node], rows: range, axis: int) -> Node:
    """Return the first version with no items in these rows, nor in a lone row that a later version overwrites."""
    fill, *writes = versions
    written = [write.map[axis] for write in writes if isinstance(write, Update) and _is_whole_row(write, axis)]
    result: Node = graph.add(Empty((), fill.shape, fill.dtype))
    value = graph.constant(fill.literal, fill.dtype)
    for start, stop in ((0, rows.start), (rows.stop, fill.shape[axis])):
        if start < stop and not (stop == start + 1 and start in written):
            region = (*fill.shape[:axis], stop - start, *fill.shape[axis + 1 :])
            mapping = tuple(index + start * (at == axis) for at, index in enumerate(ix.axes(region)))
            result = graph.add(Update([result, value], fill.shape, fill.dtype, map=mapping, region=region))
    return result


def skip_unused_fills(graph: Graph) -> Graph:
    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Repeat):
            return None
        for position, operand in enumerate(node.carried):
            is_large = isinstance(operand.size, int) and operand.size * operand.dtype.itemsize >= _LEAST_BYTES
            versions = _versions(operands[position])
            axes = range(operand.ndim if is_large and versions[0].literal is not None else 0)
            if found := next(((rows, axis) for axis in axes if (rows := _rows_overwritten(node, position, axis))), ()):
                # The writes before the repeat are done again on the new array. The old one serves any other reader.
                operands[position] = _filled_around(new, versions, *found)
                for write in versions[1:]:
                    operands[position] = new.copy_of(write, [operands[position], *write.operands[1:]])
        return None

    return remove_dead_code(graph.rewritten(rewrite)) if graph.has(Repeat) else graph
