"""Lets a loop write to the caller's array at once, where later statements of the iteration work on the new contents.

Tracing gathers large writes in a value, and stores that when the iteration ends. That suits statements that fuse. But
a value that a stencil reads, or whose boundary is set afterwards, is stored in any case, and would then be copied.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir.boxes import replaced_box
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Constant, Empty, Map, Node, Parameter, Pure, Reduce, Reindex, Shape, Update
from jitfuse.ir.regions import Repeat, is_poll
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.rewriting import Results, add_region, rewrite_bodies, rewrite_regions, versions


class _Change(NamedTuple):
    """A write that has been gathered in the value `version`."""

    version: Node
    region: Shape
    map: Map
    value: Node


def _is_plain(node: Node) -> bool:
    return isinstance(node, Update) and node.op == "copy" and not (node.masked or node.by_turns)


def _shown(write: Update) -> Node | None:
    """Return the value of which a write stores the very items that it has in the written places."""
    value = write.operands[1]
    mapping = value.map if isinstance(value, Reindex) else ix.axes(value.shape)
    is_alike = ix.same_form((value.viewed.shape, value.shape, mapping), (write.shape, write.region, write.map))
    return value.viewed if is_alike else None


def _changes(final: Node, memory: Node) -> list[_Change] | None:
    """Return the writes that lead from the memory to a value, latest first, if just one of them is large."""
    changes, node, has_large = [], final, False
    while node is not memory:
        if isinstance(node, Update) and _is_plain(node) and not node.visible:
            changes.append(_Change(node, node.region, node.map, node.operands[1]))
            node = node.operands[0]
        elif has_large or node.op not in ("concatenate", "copy"):
            return None
        elif found := replaced_box(node):
            old, mapping, value = found
            changes.append(_Change(node, value.shape, mapping, value))
            node, has_large = old, True
        else:
            return [*changes, _Change(node, node.shape, ix.axes(node.shape), node)]
    return changes


def _gathered(body: Graph, position: int) -> tuple[Node, list[_Change], list[Node]] | None:
    """Return the version that the last writes to a memory start from, the changes that they store, and those writes."""
    chain = versions(body.outputs[position].node)
    writes = [node for node in chain if isinstance(node, Update) and _is_plain(node)]
    if not writes or len(writes) != len(chain) - 1 or not (final := _shown(writes[0])):
        return None
    writes = writes[: next((at for at, write in enumerate(writes) if _shown(write) is not final), len(writes))]
    if not (changes := _changes(final, memory := writes[-1].operands[0])):
        return None
    places, whole = {(write.region, write.map) for write in writes}, (final.shape, ix.axes(final.shape))
    if places != {(change.region, change.map) for change in changes} and places != {whole}:
        return None
    stored = {node for write in writes for node in (write, write.operands[1])}
    later = [user for change in changes for user in body.users(change.version) if user not in stored]
    return (memory, changes, list(writes)) if any(isinstance(user, Reindex | Update) for user in later) else None


def _is_read_too_late(body: Graph, memory: Node, changes: list[_Change], writes: list[Node]) -> bool:
    """Return whether some version is read after the write that would now overwrite it, which would take a copy."""
    order = {node: at for at, node in enumerate(body)}
    olds = [*(change.version for change in changes[1:]), memory]
    overwritten = {old: order[change.version] for old, change in zip(olds, changes)}
    if order[memory] > overwritten[memory]:
        return True
    readers = (node for node in body if not isinstance(node, Reindex) and node not in writes)
    late = (overwritten.get(operand.viewed, len(body)) < order[node] for node in readers for operand in node.operands)
    return any(late) or any(node.viewed in overwritten for node, _ in body.outputs)


def _written_through(body: Graph, position: int) -> Graph:
    if not (found := _gathered(body, position)) or _is_read_too_late(body, *found):
        return body
    memory, changes, writes = found
    by_version, now, latest = {change.version: change for change in changes}, dict[Node, Node](), [memory]

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if node in writes:
            return now[latest[-1]]
        now[node] = new.copy_of(node, operands)
        if change := by_version.get(node):
            given = [now[latest[-1]], now[change.value]]
            now[node] = new.add(
                Update(given, node.shape, node.dtype, map=change.map, region=change.region, visible=True)
            )
            latest.append(node)
        return now[node]

    return remove_dead_code(body.rewritten(rewrite))


def _rewritten(graph: Graph, repeat: Repeat, operands: list[Node]) -> Results | None:
    body, plain = repeat.body, Pure | Constant | Parameter | Empty | Update
    if repeat.test is not None or body.has(Reduce) or not all(isinstance(n, plain) or is_poll(n) for n in body):
        return None
    for position in repeat.memories:
        body = _written_through(body, position)
    return None if body is repeat.body else add_region(graph, replace(repeat, operands=operands, body=body))


def write_through(graph: Graph) -> Graph:
    return rewrite_regions(rewrite_bodies(graph, write_through), Repeat, _rewritten)
