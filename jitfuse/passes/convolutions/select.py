"""Replaces the convolutions that generated kernels do best, each with its epilogue, by `Convolve` nodes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.convolution.layer import Layer
from jitfuse.codegen.convolution.winograd import FILTER_TRANSFORM
from jitfuse.ir import layout
from jitfuse.ir.contraction import Factor, Product, analyse, joined, seen_through, unjoined
from jitfuse.ir.convolution import Convolution, as_convolution
from jitfuse.ir.convolve import CHANNELS_LAST, Convolve
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Node, Order, Reduce
from jitfuse.ir.strides import Layouts
from jitfuse.passes.chains import Link
from jitfuse.passes.convolutions.chain_layers import chain_layers
from jitfuse.passes.convolutions.epilogues import Epilogue, epilogue_of
from jitfuse.passes.convolutions.forms import Dims, ImageForm, image_form, view_of
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target.convolution_routes import is_poor_in_onednn, is_worth_generating
from jitfuse.target.convolutions import Circumstances, best_method
from jitfuse.target.machine import Target

_COLUMNS, _CHANNELS = 2, 3  # axes of an image
_DTYPES = ("float32", "float64")


class _Choice(NamedTuple):
    form: ImageForm
    layer: Layer
    epilogue: Epilogue
    order: Order


def _behind(node: Node) -> Node:
    return seen_through(node, ix.axes(node.shape)).source


def _has_many_zeros(node: Node) -> bool:
    """Return whether a value is a relu, which may also be clipped from above."""
    if not isinstance(node := _behind(node), Elementwise):
        return False
    literals = [_behind(operand).literal for operand in node.operands]
    if node.op == "minimum":
        return any(x is not None and x > 0 for x in literals) and any(map(_has_many_zeros, node.operands))
    return node.op in ("maximum", "where") and any(x == 0 for x in literals)


def _transformed(graph: Graph, filters: Node) -> Node:
    """Return 3 x 3 filters as the 4 x 4 that Winograd's method multiplies by."""
    matrix = graph.constant(FILTER_TRANSFORM, filters.dtype)
    for _ in range(2):  # each transforms the rows, and makes them the columns
        outputs, inputs, _, columns = filters.shape
        output, channel, column, new, old = ix.axes(full := (outputs, inputs, columns, 4, 3))
        factors = graph.reindex(filters, full, [output, channel, old, column]), graph.reindex(matrix, full, [new, old])
        terms = graph.elementwise("multiply", *factors)
        sums = graph.add(Reduce([terms], (*full[:4], 1), terms.dtype, op="add", axes=(4,)))
        filters = graph.reindex(sums, full[:4], [*ix.axes(full[:4]), 0])
    return filters


def _weights(graph: Graph, filters: Node, layer: Layer) -> list[Node]:
    """Return the packed weights, and their sum if the method needs it. That is finite only if they all are."""
    filters = _transformed(graph, filters) if layer.method.name == "winograd" else filters
    view = graph.reindex(filters, layer.weights_shape, layer.weights_index)
    packed = graph.elementwise("copy", view, order=layout.c_order(view.ndim), packs=True)
    if not layer.method.skips_zeros:
        return [packed]
    return [packed, graph.add(Reduce([filters], (1,) * 4, filters.dtype, op="add", axes=(0, 1, 2, 3)))]


class _Selector:
    def __init__(self, graph: Graph, products: dict[Node, Product], options: Options, target: Target) -> None:
        self.graph, self.options, self.target = graph, options, target
        self.positions = {node: position for position, node in enumerate(graph)}
        self.unchanging, self.layouts = unchanging(graph), Layouts(graph)
        self.products = products
        self.windowed = {node: found for node, product in products.items() if (found := as_convolution(product))}
        self.images = {_behind(found.product.a.source) for found in self.windowed.values()}  # that windows slide over
        self.chosen: dict[Node, _Choice] = {}  # for each node of an epilogue
        self.not_for_onednn: set[Node] = set()

    def _pointwise(self, product: Product) -> Convolution | None:
        """Return a matrix product as a convolution with one tap, if one factor has the pixels of an image."""
        product = product.transposed if len(product.columns) > len(product.rows) else product
        return Convolution(product) if len(product.rows) > 1 and product.columns and product.depth else None

    def choose(self, node: Node) -> None:
        options, found = self.options, self.windowed.get(node) or self._pointwise(self.products[node])
        if not found or not (form := image_form(found)):
            return
        computes = options.enabled("fusion") and options.enabled("post_ops")
        epilogue = epilogue_of(self.graph, node, form.product, self.positions, self.chosen, computes)
        source = _behind(form.product.a.source)
        # By itself, a pointwise convolution is a matrix product, and runs as fast as one.
        if not (found.windows or source in self.chosen or _behind(epilogue.end.end) in self.images):
            return
        order = self._order(form, epilogue.end)
        given = Circumstances(
            node.dtype,
            self.target.cpu,
            has_frozen_weights=form.product.b.source in self.unchanging,
            may_skip_zeros=options.enabled("zero_skipping"),
            has_many_zeros=_has_many_zeros(source),
            allows_winograd=options.fastmath and options.enabled("winograd"),
            follows_generated=source in self.chosen,
            reads_planes=not self._is_convolved(source)
            and self._natural_order(form.product.a, form.source)[-1] != _CHANNELS,
            writes_planes=order[-1] != _CHANNELS,
            onednn=self.target.onednn if node.dtype == "float32" and options.enabled("onednn") else None,
        )
        if method := best_method(form.geometry, given):
            layer = Layer(form.geometry, method, epilogue.operations, len(epilogue.operands))
            if is_worth_generating(layer, given):
                choice = _Choice(form, layer, epilogue, order)
                self.chosen |= dict.fromkeys((link.end for link in epilogue.links), choice)
            elif found.windows and given.onednn and is_poor_in_onednn(layer, given):
                self.not_for_onednn.add(node)

    def _natural_order(self, factor: Factor, dims: Dims) -> Order:
        """Return the order in which NumPy would have an image's axes. Those of one item come first."""
        address = ix.dot(factor.map, self.layouts.strides[factor.source])
        steps = [abs(ix.estimate(ix.stride(address, loops[-1]) or 0)) if loops else math.inf for loops in dims]
        return tuple(sorted(range(len(dims)), key=lambda axis: -steps[axis]))

    def _is_convolved(self, node: Node) -> bool:
        """Return whether a value comes after a convolution, so that it is likely to have its channels last."""
        return self.positions[node] > min(self.positions[other] for other in self.windowed) and bool(node.operands)

    def _order(self, form: ImageForm, end: Link) -> Order:
        """Return the order of a result: channels last if a convolution follows, and else as it would have been."""
        is_returned = any(node is end.end for node, _ in self.graph.outputs)
        is_last = self.positions[end.end] > max(self.positions[node] for node in self.windowed)
        order = self._natural_order(Factor(end.end, end.at), form.result)
        return order if (is_returned or is_last) and order[-1] in (_COLUMNS, _CHANNELS) else CHANNELS_LAST

    def _add(self, new: Graph, choice: _Choice, now: dict[Node, Node]) -> dict[Node, Node]:
        """Add the node of a choice, and return what stands for the results of its epilogue."""
        form, layer, (links, factors, _), order = choice

        def moved(factor: Factor) -> Factor:
            return Factor(now[factor.source], factor.map)

        new.source = links[0].end.source
        operands = [view_of(new, moved(form.product.a), form.source)]
        operands += _weights(new, view_of(new, moved(form.product.b), form.weights), layer)
        for factor in factors:
            dims = [loops if factor.loops.intersection(loops) else () for loops in form.result]
            operands.append(view_of(new, moved(factor), dims))
        shown = [link.end for link in links if link.end.op not in ("reindex", "copy")]
        ops, lines = tuple(node.op for node in shown), tuple(dict.fromkeys(n.source for n in shown if n.source))
        shape, dtype = layer.geometry.result_shape, links[0].end.dtype
        node = new.add(Convolve(operands, shape, dtype, layers=(layer,), order=order, ops=ops, sources=lines))
        results = {}
        for link in choice.epilogue.results:
            loops = unjoined(form.product.parts, link.origin)
            results[link.end] = new.reindex(
                node, link.end.shape, [ix.substitute(joined(d), loops) for d in form.result]
            )
        return results

    def rewritten(self) -> Graph:
        now: dict[Node, Node] = {}

        def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
            if node in self.chosen and node is self.chosen[node].epilogue.results[0].end:
                now.update(self._add(new, self.chosen[node], now))
            elif isinstance(node, Contract) and node in self.not_for_onednn:
                now[node] = new.add(replace(node, operands=operands, why="a convolution that oneDNN would run slowly"))
            elif node not in now:
                now[node] = new.copy_of(node, operands)
            return now[node]

        return remove_dead_code(self.graph.rewritten(rewrite))


def select_convolutions(graph: Graph, options: Options, target: Target) -> Graph:
    graph = remove_dead_code(graph)
    contractions: list[Node] = [node for node in graph if isinstance(node, Contract) and node.dtype.name in _DTYPES]
    products = {node: product for node in contractions if node.size and (product := analyse(node)).is_concrete}
    selector = _Selector(graph, products, options, target)
    for node in products if selector.windowed else ():
        selector.choose(node)
    if not (selector.chosen or selector.not_for_onednn):
        return graph
    return chain_layers(selector.rewritten(), target) if options.enabled("fusion") else selector.rewritten()
