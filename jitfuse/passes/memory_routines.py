"""Hands two kinds of plain work on much memory to routines, which touch less of it than a loop does.

A block that is copied within its own buffer is moved in one pass, where a loop needs a copy in between. A large array
of zeros that may be used only in part gets pages that the system makes when they are first touched.
"""

from __future__ import annotations

import math

from jitfuse.codegen import index as ix
from jitfuse.codegen.formats import PLAIN
from jitfuse.codegen.pages import LEAST_RELEASED_BYTES
from jitfuse.ir import layout, symbols
from jitfuse.ir.graph import Graph, origin
from jitfuse.ir.node import Elementwise, Exit, Move, Node, Update, Zeros
from jitfuse.ir.regions import Region, Repeat, all_nodes
from jitfuse.ir.strides import Layouts
from jitfuse.passes.regions.rewriting import is_in_place

_LEAST_MOVED_BYTES = 8 << 10  # less is better left to a loop, which can be part of a nest
_MANY_THREADS, _SHARED_BYTES = 8, 1 << 20  # so many threads copy so much twice sooner than one thread moves it


def _as_move(graph: Graph, write: Update) -> Move | None:
    base, value, *others = write.operands
    items = math.prod(write.region)
    if others or write.op != "copy" or write.by_turns or ix.estimate(items) * write.dtype.itemsize < _LEAST_MOVED_BYTES:
        return None
    source, mapping = origin(value, write.region)
    if source is not base or (layouts := Layouts(graph)).memory[base].format != PLAIN:
        return None
    to, start = (ix.dot(each, layouts.strides[base]) for each in (write.map, mapping))
    steps = tuple(ix.stride(to, var) for var in ix.axis_vars(write.region))
    if not isinstance(to - start, int) or ix.symbols(ix.substitute(to, dict.fromkeys(ix.axis_vars(write.region), 0))):
        return None
    if not all(isinstance(step, int) and (step >= 0 or isinstance(n, int)) for step, n in zip(steps, write.region)):
        return None
    sizes = tuple(abs(ix.offset_of(step or 0)) for step in steps)
    dense = layout.dense_strides(write.region, layout.order_of(sizes))
    if not all(ix.same_form(n, 1) or ix.same_form(a, b) for n, a, b in zip(write.region, sizes, dense)):
        return None
    return Move((), base.shape, base.dtype, map=write.map, origin=mapping, region=write.region, visible=write.visible)


def _may_use_little(region: Region, position: int) -> bool:
    """Return whether a region only writes into a buffer, for a number of turns that is not known."""

    def may_end_early(node: Node) -> bool:
        if isinstance(node, Repeat):
            return node.test is not None or not isinstance(node.count, int)
        return isinstance(node, Exit) and not node.is_poll

    return is_in_place(region.body, position) and any(map(may_end_early, (region, *all_nodes(region.body))))


def _is_lazy_fill(graph: Graph, node: Node) -> bool:
    if not (isinstance(node, Elementwise) and node.op == "copy" and node.order is None):
        return False
    if node.most_items * node.dtype.itemsize < LEAST_RELEASED_BYTES or (value := node.operands[0].literal) is None:
        return False
    if any(value.tobytes()) or any(symbol.slot is None for symbol in symbols.symbols_of(node)):
        return False
    users = graph.users(node)
    carriers = [
        (user, user.operands.index(node)) for user in users if isinstance(user, Region) and node in user.carried
    ]
    is_stored = any(user.replaced is node for user in users) or any(node is output for output, _ in graph.outputs)
    return all(_may_use_little(*carrier) for carrier in carriers) if carriers else is_stored


def use_memory_routines(graph: Graph, threads: int = 1) -> Graph:
    """Run this after `own_buffers`, which has made each write safe to do in place."""
    moves = {node: move for node in graph if isinstance(node, Update) and (move := _as_move(graph, node))}
    if threads >= _MANY_THREADS:
        moves = {n: move for n, move in moves.items() if ix.estimate(move.items) * n.dtype.itemsize < _SHARED_BYTES}
    fills = {node for node in graph if _is_lazy_fill(graph, node)}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node in moves:
            return new.add(moves[node].with_operands(operands[:1]))
        return new.add(Zeros((), node.shape, node.dtype)) if node in fills else None

    return graph.rewritten(rewrite) if moves or fills else graph
