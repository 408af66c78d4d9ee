"""Decides which chains pay, and how large their blocks are. The shapes alone decide, and never the threads."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm.tile import tile_for
from jitfuse.ir.contraction import analyse
from jitfuse.ir.convolution import as_convolution
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Node, Reduce, Scan, Shape
from jitfuse.passes.products.chains.cuts import Cut, Members, grown, operand_cut, with_producers
from jitfuse.passes.products.chains.seeds import batch_axes, has_windows, product_ns
from jitfuse.target import costs
from jitfuse.target.products import why_gemm

_ENOUGH_BLOCKS, _FEWEST_BLOCKS = 64, 6
_BLOCK_NS = 4_000  # the least work that a block should have, if there could be more blocks
_LANES_SPARED = 4  # the cost model's bounds suppose the narrowest vectors
_BLOCK_BYTES = 160 << 10  # of one intermediate, so that two fit the second cache beside the other operands
_BATCH_BLOCK_BYTES = 16 << 10  # the same where blocks share no operand, and so gain nothing by being large
_CACHED_BYTES = 640 << 10  # of the operands that all blocks read
_SPILLED_BYTES = 2 << 20  # of intermediates, which then leave the second cache
_LEAST_SAVING = 3  # times the size of the operands that all blocks read
_MOST_SCRATCH_BYTES = 64 << 20
_FEWEST_ROWS, _FEWEST_STREAMING_ROWS = 12, 42  # if the shared operands stay in the second cache, and if they do not


class Blocking(NamedTuple):
    """A chain. A block has one index of each dimension but the last, and `length` of that."""

    members: Members
    extents: tuple[ix.Extent, ...]
    length: int

    @property
    def counts(self) -> tuple[ix.Extent, ...]:
        return *self.extents[:-1], (self.extents[-1] + self.length - 1) // self.length


def _nbytes(node: Node) -> int:
    return ix.estimate(node.size) * node.dtype.itemsize


def _cuts(product: Contract) -> Iterator[Cut]:
    """Yield the ways to cut a product: along more and more axes of its batch, and then of either operand's rows."""
    a, b = ([axis for axis in range(product.ndim) if not ix.same_form(x.shape[axis], 1)] for x in product.operands)
    batch = batch_axes(product)
    orders = [batch + [axis for axis in own if axis not in batch] for own in (a, b)]
    yield from dict.fromkeys(tuple(order[: count + 1]) for order in orders for count in range(len(order)))


def _intermediates(graph: Graph, members: Members) -> list[Node]:
    """Return the products and reductions whose results would be stored only for a later one to read them."""
    outputs, consumed = {node for node, _ in graph.outputs}, set[Node]()

    def is_consumed(node: Node) -> bool:
        users = graph.users(node)
        if node in outputs or not all(user in members for user in users):
            return False
        return any(isinstance(user, Contract | Reduce | Scan) or user in consumed for user in users)

    for node in members:  # latest first
        if is_consumed(node):
            consumed.add(node)
    return [node for node in members if node in consumed and isinstance(node, Contract | Reduce)]


def _shared_bytes(members: Members) -> int:
    """Return the size of the operands of products that every block along the last dimension reads whole."""
    total = 0
    for node, cut in members.items():
        for operand in node.operands if isinstance(node, Contract) else ():
            own = operand_cut(node, cut, operand)
            if own and own[-1] is None:
                total += _nbytes(operand) // math.prod(ix.estimate(operand.shape[a]) for a in own if a is not None)
    return total


def _best_length(extent: ix.Extent, lengths: range, tile_rows: int) -> int:
    """Return the length that wastes least on a last block that overlaps, on partly filled tiles and on starting."""
    if not isinstance(extent, int):
        return max(lengths, key=lambda n: (n % tile_rows == 0, n))
    return min(reversed(lengths), key=lambda n: -(-extent // n) * (n + 0.5 + (n % tile_rows != 0)))


def _work_ns(members: Members) -> float:
    def usual_ns(node: Node) -> float:
        share = ix.estimate(node.size) / max(node.most_items, 1)
        return product_ns(node) if isinstance(node, Contract) else costs.node_ns(node) * share / _LANES_SPARED

    return sum(map(usual_ns, members))


def _has_inner_rows(product: Node, cut: Cut) -> bool:
    """Return whether one index of each dimension still leaves a product enough rows for its tiles."""
    whole = [axis for axis in range(product.ndim) if axis not in cut]
    varying = (operand for operand in product.operands if not ix.same_form(operand.shape[cut[-1] or 0], 1))
    return all(math.prod(ix.estimate(operand.shape[axis]) for axis in whole) >= _FEWEST_ROWS for operand in varying)


def _length(product: Contract, members: Members, extents: Shape, unit: int, wanted: int, cpu: Cpu) -> int | None:
    """Return the length of a block, given the bytes for one index of it and how many blocks there should be."""
    shared, indices = _shared_bytes(members), math.prod(map(ix.estimate, extents))
    is_cached = shared <= _CACHED_BYTES
    room = _BATCH_BLOCK_BYTES if not shared else _BLOCK_BYTES if is_cached else 2 * _BLOCK_BYTES
    if shared and not _has_inner_rows(product, members[product]):
        least = _FEWEST_ROWS if is_cached else _FEWEST_STREAMING_ROWS
        tile_rows = tile_for(ix.most(product.shape[-1]), product.dtype, cpu).rows
    elif unit <= _BLOCK_BYTES:
        least = tile_rows = 1
    else:
        return None
    most = min(max(min(room // unit, indices // wanted), least), ix.bounds(extents[-1])[0])
    lengths = range(max(most // 2 + 1, least), most + 1)
    return _best_length(extents[-1], lengths, tile_rows) if lengths else None


def _blocking(graph: Graph, product: Contract, members: Members, cpu: Cpu) -> tuple[int, Blocking] | None:
    """Return the bytes that a chain keeps out of memory and its blocks, unless it would not pay."""
    extents = tuple(product.shape[axis] for axis in members[product] if axis is not None)
    kept = _intermediates(graph, members)
    saved = sum(map(_nbytes, kept))
    if not kept or 2 * saved < min(_nbytes(product), 2 * _SPILLED_BYTES):
        return None
    if not batch_axes(product) and saved < max(_SPILLED_BYTES, _LEAST_SAVING * _shared_bytes(members)):
        return None
    if min(ix.bounds(extent)[0] for extent in extents) < 1:
        return None
    wanted = max(int(min(_ENOUGH_BLOCKS, _work_ns(members) / _BLOCK_NS)), _FEWEST_BLOCKS)
    unit = max(max(map(_nbytes, kept)) // math.prod(map(ix.estimate, extents)), 1)
    if not (length := _length(product, members, extents, unit, wanted, cpu)):
        return None
    blocking = Blocking(members, extents, length)
    counts = list(map(ix.estimate, blocking.counts))
    scratch = max(node.most_items * node.dtype.itemsize for node in kept) // math.prod(map(ix.most, extents)) * length
    is_shared_out = math.prod(counts) >= max(wanted // 2, _FEWEST_BLOCKS) and counts[-1] > 1
    return (saved, blocking) if is_shared_out and scratch <= _MOST_SCRATCH_BYTES else None


def _is_convolution(node: Node) -> bool:
    return has_windows(node) and (product := analyse(node)).is_concrete and as_convolution(product) is not None


def chains_of(graph: Graph, seeds: Container[Node], cpu: Cpu) -> Iterator[Blocking]:
    """Yield the chains that pay, each with its members in order. Each ends before the next one's first product."""
    nodes, start = list(graph), 0
    position = {node: number for number, node in enumerate(nodes)}
    convolutions = set(filter(_is_convolution, nodes))
    for number, node in enumerate(nodes):
        if number < start or not isinstance(node, Contract) or node not in seeds or node in convolutions:
            continue
        if not why_gemm(analyse(node), node.dtype, cpu):
            continue
        later = _until(nodes[number + 1 :], convolutions)
        choices = []
        for cut in _cuts(node):
            members = grown(graph, later, node, cut)
            members = with_producers(graph, nodes[start : position[next(reversed(members))]], members)
            members = {each: members[each] for each in sorted(members, key=position.__getitem__, reverse=True)}
            if choice := _blocking(graph, node, members, cpu):
                choices.append(choice)
        if choices:
            best = max(choices, key=lambda choice: choice[0])[1]
            start = position[next(iter(best.members))] + 1
            yield best._replace(members=dict(reversed(best.members.items())))


def _until(nodes: Sequence[Node], ends: set[Node]) -> Sequence[Node]:
    return nodes[: next((number for number, node in enumerate(nodes) if node in ends), len(nodes))]
