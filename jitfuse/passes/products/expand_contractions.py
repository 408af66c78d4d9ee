"""Turns the contractions that no library runs into products and sums."""

import functools

from jitfuse.base.floats import real_dtype
from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Concatenate, Contract, Node, Pure, Reduce
from jitfuse.ir.strides import Layouts
from jitfuse.target import costs

_LEAST_REUSE = 16  # of each item of the vector, for it to be laid out anew
_SHORTEST_RUN = 16
_STEPS_REPAID = 16


def _total(graph: Graph, node: Contract, products: Node) -> Node:
    if not node.reduced:
        return products
    axes = tuple(range(node.ndim, products.ndim))
    shape = (*node.shape, *[1] * len(axes))
    total = graph.add(Reduce([products], shape, products.dtype, op="add", axes=axes, label=node.op))
    return graph.reindex(total, node.shape, [*ix.axes(node.shape), *[0] * len(axes)])


def _with_last_axis(graph: Graph, node: Node) -> Node:
    shape = (*node.shape, 1)
    return graph.reindex(node, shape, ix.axes(shape)[:-1])


def _paired(graph: Graph, first: Node, second: Node) -> Node:
    halves = [_with_last_axis(graph, half) for half in (first, second)]
    return graph.add(Concatenate(halves, (*first.shape, 2), first.dtype, axis=first.ndim))


def _run_of(matrix: Node, vector: Node, layouts: Layouts) -> int | None:
    """Return the axis along which a stored operand's items are neighbours, if it is far the larger of the two."""
    view = None if isinstance(matrix.viewed, Pure) else layouts.window(matrix, symbolic=True)
    if view is None or matrix.most_items < _LEAST_REUSE * vector.most_items:
        return None
    runs = (axis for axis, step in enumerate(view[1]) if ix.same_form(step, 1))
    return next((axis for axis in runs if ix.most(matrix.shape[axis]) >= _SHORTEST_RUN), None)


def _by_pairs(graph: Graph, node: Contract, matrix: Node, vector: Node, run: int) -> Node:
    """Multiply a complex matrix as the real one that its memory is, which takes no shuffles to part its numbers."""
    dtype, axes = real_dtype(node.dtype), tuple(range(node.ndim, matrix.ndim))
    p, q, r, s = (graph.elementwise(part, x, dtype=dtype) for x in (matrix, vector) for part in ("real", "imag"))
    pairs = _paired(graph, p, q)

    def summed(factor: Node, is_whole: bool) -> list[Node]:
        """Return the sum of the products with the pairs, or else the sums for their two halves."""
        products = graph.elementwise("multiply", pairs, factor, label=node.op)
        shape, reduced = (*node.shape, *[1] * len(axes), 2 - is_whole), (*axes, *[matrix.ndim] * is_whole)
        total = graph.add(Reduce([products], shape, dtype, op="add", axes=reduced, label=node.op))
        return [graph.reindex(total, node.shape, [*ix.axes(node.shape), *[0] * len(axes), k]) for k in range(shape[-1])]

    def stored(factor: Node) -> Node:
        return graph.elementwise(
            "copy", factor, order=(*(axis for axis in range(factor.ndim - 1) if axis != run), run, matrix.ndim)
        )

    if run in axes:
        factors = _paired(graph, r, graph.elementwise("negative", s, label=node.op)), _paired(graph, s, r)
        (real,), (imaginary,) = (summed(stored(factor), is_whole=True) for factor in factors)
    else:
        (pr, qr), (ps, qs) = (summed(_with_last_axis(graph, factor), is_whole=False) for factor in (r, s))
        real, imaginary = (
            graph.elementwise(*terms, label=node.op) for terms in (("subtract", pr, qs), ("add", ps, qr))
        )
    return graph.elementwise("complex", real, imaginary, dtype=node.dtype)


def _is_long(product: Contract) -> bool:
    """Return whether a product takes long enough to repay a step that lays out its vector."""
    items = max(ix.estimate(operand.size) for operand in product.operands)
    return bool(product.reduced) and items * costs.LOAD_NS >= _STEPS_REPAID * costs.STEP_NS


def _is_scattered(vector: Node, axis: int, layouts: Layouts) -> bool:
    """Return whether a stored operand's items lie apart along an axis, as those of a column of a matrix do."""
    view = None if isinstance(vector.viewed, Pure) else layouts.window(vector, symbolic=True)
    return view is not None and not ix.same_form(vector.shape[axis], 1) and abs(ix.estimate(view[1][axis])) > 1


def expand_contractions(graph: Graph) -> Graph:
    """Write the contractions that neither oneDNN nor the GEMM took as a product and a sum, which fuse like others."""

    layouts = functools.cache(lambda: Layouts(graph))

    def expand(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        def apply(op: str, *args: Node) -> Node:
            return new.elementwise(op, *args, label=node.op)

        if not isinstance(node, Contract) or node.nest:
            return None
        if node.dtype.kind != "c":
            for first in (0, 1) if _is_long(node) else ():
                matrix, vector = node.operands[first], node.operands[1 - first]
                if (run := _run_of(matrix, vector, layouts())) is not None and _is_scattered(vector, run, layouts()):
                    order = (*(axis for axis in range(vector.ndim) if axis != run), run)
                    operands[1 - first] = new.elementwise("copy", operands[1 - first], order=order)
            return _total(new, node, apply("multiply", *operands))
        for first in (0, 1) if node.reduced else ():
            if (run := _run_of(node.operands[first], node.operands[1 - first], layouts())) is not None:
                return _by_pairs(new, node, operands[first], operands[1 - first], run)
        dtype = real_dtype(node.dtype)
        p, q, r, s = (new.elementwise(part, x, dtype=dtype) for x in operands for part in ("real", "imag"))
        real = apply("subtract", apply("multiply", p, r), apply("multiply", q, s))
        imaginary = apply("add", apply("multiply", p, s), apply("multiply", q, r))
        return new.elementwise("complex", _total(new, node, real), _total(new, node, imaginary), dtype=node.dtype)

    return graph.rewritten(expand) if graph.has(Contract) else graph
