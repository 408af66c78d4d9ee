"""Cuts a product with a small result and a long depth, such as a covariance, into a batch that threads can share.

The cut depends on the shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir.contraction import Product, analyse
from jitfuse.ir.graph import Graph, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Contract, Node, Reduce, Shape
from jitfuse.target.machine import Target
from jitfuse.target.products import why_gemm

_PIECES = 16
_LARGEST_RESULT = 128 * 128
_LEAST_DEPTH = 512 * _PIECES
_ENOUGH_TASKS, _SHORT_TASK = 64, 100_000  # the latter in multiply-adds of vectors
_SHALLOWEST = 256


def _contract(
    graph: Graph, node: Contract, operands: Sequence[Node], shape: Shape, index: Sequence[ix.Index], why: str
) -> Node:
    """Return the node's product over `shape`, with its operands read at `index`."""
    views = []
    for operand in operands:
        at = broadcast_index(index, operand.shape)
        used = frozenset().union(*map(ix.variables, at))
        views.append(graph.reindex(operand, tuple(v.extent if v in used else 1 for v in ix.axis_vars(shape)), at))
    return graph.add(Contract(views, shape[: -node.reduced], node.dtype, op=node.op, reduced=node.reduced, why=why))


def _by_parts(graph: Graph, function: Callable[..., Node], *values: Node) -> Node:
    dtype = values[0].dtype
    if dtype.kind != "c":
        return function(*values)
    parts = ([graph.elementwise(op, x, dtype=real_dtype(dtype)) for x in values] for op in ("real", "imag"))
    return graph.elementwise("complex", *(function(*part) for part in parts), dtype=dtype)


def _summed(graph: Graph, node: Node, pieces: Node) -> Node:
    def total(part: Node) -> Node:
        reduced = graph.add(Reduce([part], (1, *node.shape), part.dtype, op="add", axes=(0,), label=node.op))
        return graph.reindex(reduced, node.shape, [0, *ix.axes(node.shape)])

    return _by_parts(graph, total, pieces)


def _pieces(product: Product, node: Node, cpu: Cpu) -> int:
    """Return into how many pieces to cut the depth, so that there is a task for each of many threads."""
    batch, rows, columns, depth = product.sizes
    pieces = _PIECES if node.size <= _LARGEST_RESULT and depth >= _LEAST_DEPTH and min(rows, columns) > 1 else 1
    narrow, wide = sorted((rows, columns))
    vectors = -(-wide * node.dtype.itemsize // cpu.vector_bytes)
    tiles = batch * -(-narrow // 6) * -(-vectors // 4)
    work = batch * max(narrow, 6) * vectors * depth
    while tiles * pieces < _ENOUGH_TASKS and work > _SHORT_TASK * tiles * pieces and depth >= 2 * pieces * _SHALLOWEST:
        pieces *= 2
    return pieces


def split_depth(graph: Graph, target: Target) -> Graph:
    def split(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or not (product := analyse(node)).is_concrete:
            return None
        if not (node.why or why_gemm(product, node.dtype, target.cpu)):
            return None
        depth, *inner = broadcast_shapes(*(operand.shape for operand in operands))[node.ndim :]
        pieces = _pieces(product, node, target.cpu)
        if pieces == 1 or product.depth[0].extent != depth or depth < pieces:
            return None
        length, left = divmod(depth, pieces)
        shape = (pieces, *node.shape, length, *inner)
        piece, *index = ix.axes(shape)
        index[node.ndim] += piece * length
        whole = _summed(new, node, _contract(new, node, operands, shape, index, node.why))
        if not left:
            return whole
        shape = (*node.shape, left, *inner)
        index = list(ix.axes(shape))
        index[node.ndim] += depth - left
        rest = _contract(new, node, operands, shape, index, node.why if left >= _PIECES else "")
        return _by_parts(new, lambda a, b: new.elementwise("add", a, b, label=node.op), whole, rest)

    return graph.rewritten(split) if any(isinstance(node, Contract) for node in graph) else graph
