"""Marks the contractions that the generated GEMM runs with their `nest`, and lays out frozen operands for its tiles."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.codegen.gemm.tile import tile_for
from jitfuse.ir import layout
from jitfuse.ir.contraction import Factor, Loops, Product, analyse, joined, size, unjoined
from jitfuse.ir.graph import Graph, broadcast_index, broadcast_shapes
from jitfuse.ir.node import Concatenate, Contract, GemmLoops, Node, Reduce, Shape
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target.machine import Target
from jitfuse.target.products import dot_cycles, pays_to_skip_zeros, why_gemm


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


def _width(product: Product, dtype: np.dtype, target: Target) -> int:
    """Return the columns in a packed strip. Dot products read each column by itself."""
    _, _, columns, depth = product.sizes
    return 1 if dot_cycles(columns, depth, dtype, target.cpu) else tile_for(columns, dtype, target.cpu).columns


def _packed(graph: Graph, operand: Node, product: Product, parts: list[Loops], width: int, with_sums: bool) -> Node:
    """Return the operand as a view of a copy that holds each strip of columns in the order that tiles read.

    `with_sums` adds a row of sums to each strip, which show whether all of it is finite.
    """
    *outer, column = product.columns
    strip, lane = ix.Var("strip", -(-column.extent // width)), ix.Var("lane", width)
    loops = (*product.batch, *outer, strip, *product.depth, lane)
    shape = tuple(loop.extent for loop in loops)
    values = dict.fromkeys(product.rows, 0) | dict(zip(loops, ix.axes(shape)))
    values[column] = ix.minimum(values[strip] * width + values[lane], column.extent - 1)
    index = broadcast_index([ix.substitute(joined(part), values) for part in parts], operand.shape)
    strips, (*lead, depth, _) = graph.reindex(operand, shape, index), shape
    if with_sums:
        sums = graph.add(Reduce([strips], (*lead, 1, width), operand.dtype, op="add", axes=(len(lead),)))
        strips = graph.add(Concatenate([strips, sums], (*lead, depth + 1, width), operand.dtype, axis=len(lead)))
    copy = graph.elementwise("copy", strips, order=layout.c_order(len(shape)), packs=True)
    back = unjoined(parts, ix.axes(operand.shape))
    back |= {strip: back[column] // width, lane: back[column] % width}
    return graph.reindex(copy, operand.shape, [back[loop] for loop in loops])


def select_gemm(graph: Graph, target: Target, reused: Container[Node] = (), may_skip: bool = True) -> Graph:
    """Choose the GEMM's products. The `reused` values serve many runs of the graph, and so are worth packing too."""
    frozen = unchanging(graph)

    def is_worth_packing(operand: Node, product: Product) -> bool:
        """Return whether an operand is frozen, fills its strips, and would not grow, as after a widening cast."""
        if operand not in frozen and operand not in reused:
            return False
        batch, _, columns, depth = product.sizes
        held = sum(ix.estimate(source.size) * source.dtype.itemsize for source in frozen.get(operand, [operand]))
        width = _width(product, operand.dtype, target)
        if not isinstance(size(product.columns), int):  # then the tiles have the usual width, whatever the extent is
            return len(product.columns) == 1 and columns >= 2 * width > 2
        whole_strips = len(product.columns) == 1 or product.columns[-1].extent % width == 0
        return whole_strips and batch * columns * depth * operand.dtype.itemsize <= held

    def select(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract):
            return None
        product = analyse(node)
        if not (why := node.why or why_gemm(product, node.dtype, target.cpu)):
            return None
        full = broadcast_shapes(*(operand.shape for operand in operands))
        parts, old = [*product.parts, *_axes_of(product.depth, full[node.ndim :])], node.operands
        fastest = next(loop for part in product.parts[::-1] for loop in part[::-1] if loop not in product.batch)
        if fastest in product.rows:
            product, operands, old = product.transposed, operands[::-1], old[::-1]
        packs = is_worth_packing(old[1], product)
        if not (packs or (product.rows and product.columns)):
            return None
        larger = product.a if packs or product.sizes[1] >= product.sizes[2] else product.b
        depth = _in_memory_order(product.depth, larger)
        width = _width(product, node.dtype, target)
        skips = may_skip and packs and old[1] in frozen and width > 1
        skips = skips and pays_to_skip_zeros(product, node.dtype, target.cpu)
        if packs:
            operands = [operands[0], _packed(new, operands[1], replace(product, depth=depth), parts, width, skips)]
        nest = GemmLoops(
            product.batch, product.rows or (ix.Var("row", 1),), product.columns, depth, tuple(map(joined, parts))
        )
        return new.add(replace(node, operands=operands, nest=nest, why=why, prepared=packs, skips_zeros=skips))

    return graph.rewritten(select) if any(isinstance(node, Contract) for node in graph) else graph
