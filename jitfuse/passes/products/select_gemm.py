"""Marks the contractions that the generated GEMM runs with their `nest`, and lays out frozen operands for its tiles."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.gemm.tile import tile_for
from jitfuse.ir import layout
from jitfuse.ir.contraction import Factor, Loops, Product, analyse, joined, size, unjoined
from jitfuse.ir.graph import Graph, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Contract, GemmLoops, Node, Shape
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target.machine import Target
from jitfuse.target.products import why_gemm


def _axes_of(loops: Loops, extents: Shape) -> list[Loops]:
    """Deal the loops out to the axes that they make up."""
    left, parts = list(loops), []
    for extent in extents:
        count = next(count for count in range(len(left) + 1) if size(left[:count]) == extent)
        parts.append(tuple(left[:count]))
        del left[:count]
    return parts


def _in_memory_order(depth: Loops, factor: Factor) -> Loops:
    steps = {loop: ix.stride(factor.address, loop) for loop in depth}
    return tuple(sorted(depth, key=lambda loop: 0 if (step := steps[loop]) is None else -abs(ix.estimate(step))))


def _packed(graph: Graph, operand: Node, product: Product, parts: list[Loops], depth: Loops, target: Target) -> Node:
    """Return the operand as a view of a copy that holds each strip of columns in the order that tiles read."""
    *outer, column = product.columns
    width = tile_for(size(product.columns), operand.dtype, target.cpu).columns
    strip, lane = ix.Var("strip", -(-column.extent // width)), ix.Var("lane", width)
    loops = (*product.batch, *outer, strip, *depth, lane)
    shape = tuple(loop.extent for loop in loops)
    values = dict.fromkeys(product.rows, 0) | dict(zip(loops, ix.axes(shape)))
    values[column] = ix.minimum(values[strip] * width + values[lane], column.extent - 1)
    index = broadcast_index([ix.substitute(joined(part), values) for part in parts], operand.shape)
    order = layout.c_order(len(shape))
    copy = graph.elementwise("copy", graph.reindex(operand, shape, index), order=order, packs=True)
    back = unjoined(parts, ix.axes(operand.shape))
    back |= {strip: back[column] // width, lane: back[column] % width}
    return graph.reindex(copy, operand.shape, [back[loop] for loop in loops])


def select_gemm(graph: Graph, target: Target, reused: Container[Node] = ()) -> Graph:
    """Choose the GEMM's products. The `reused` values serve many runs of the graph, and so are worth packing too."""
    frozen = unchanging(graph)

    def is_worth_packing(operand: Node, product: Product) -> bool:
        """Return whether an operand is frozen, fills its strips, and would not grow, as after a widening cast."""
        if operand not in frozen and operand not in reused:
            return False
        batch, _, columns, depth = product.sizes
        held = sum(source.size * source.dtype.itemsize for source in frozen.get(operand, [operand]))
        width = tile_for(columns, operand.dtype, target.cpu).columns
        whole_strips = len(product.columns) == 1 or product.columns[-1].extent % width == 0
        return whole_strips and batch * columns * depth * operand.dtype.itemsize <= held

    def select(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or not (why := why_gemm(product := analyse(node), node.dtype, target.cpu)):
            return None
        full = broadcast_shapes(*(operand.shape for operand in operands))
        parts, old = [*product.parts, *_axes_of(product.depth, full[node.ndim :])], node.operands
        fastest = next(loop for part in product.parts[::-1] for loop in part[::-1] if loop not in product.batch)
        if fastest in product.rows:
            product, operands, old = product.transposed, operands[::-1], old[::-1]
        packs = is_worth_packing(old[1], product)
        larger = product.a if packs or product.sizes[1] >= product.sizes[2] else product.b
        depth = _in_memory_order(product.depth, larger)
        if packs:
            operands = [operands[0], _packed(new, operands[1], product, parts, depth, target)]
        nest = GemmLoops(product.batch, product.rows, product.columns, depth, tuple(map(joined, parts)))
        return new.add(replace(node, operands=operands, nest=nest, why=why, prepared=packs))

    return graph.rewritten(select) if any(isinstance(node, Contract) for node in graph) else graph
