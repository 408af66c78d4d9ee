"""Replaces the products that suit cuBLASLt or cuDNN, each with its epilogue, by `GpuProduct` nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate, layout
from jitfuse.ir.contraction import Factor, Product, analyse, joined, seen_through, unjoined
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Contract, GpuProduct, Node
from jitfuse.ir.strides import Layouts
from jitfuse.ir.symbols import symbols_in
from jitfuse.passes.chains import Link, first_link
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.frozen_work import unchanging
from jitfuse.passes.gpu_products import epilogues, forms
from jitfuse.passes.gpu_products.epilogues import Addend
from jitfuse.passes.gpu_products.filters import lay_out_filters
from jitfuse.passes.gpu_products.forms import Axes, LibraryForm, Placement, shape_of
from jitfuse.passes.gpu_products.operands import readable_operands
from jitfuse.target import gpu_products


class _Choice(NamedTuple):
    form: LibraryForm
    links: Sequence[Link]  # from the product to the value that the library's result stands for
    addend: Addend | None = None


def _has_fixed_sizes(product: Product) -> bool:
    """Return False where a counter or the data decide a size. Where the call does, have the plan made for its value."""
    sizes = product.batch, product.rows, product.columns, product.depth
    if not (symbols := set(symbols_in(sizes))):
        return True
    if all(symbol.slot is not None for symbol in symbols):
        raise ix.Unknown("NVIDIA's libraries need the sizes of a product")
    return False


def _view(graph: Graph, factor: Factor, axes: Axes) -> Node:
    shape = shape_of(axes)
    source, index = seen_through(*factor.substituted(unjoined(axes, ix.axes(shape))))
    return graph.reindex(source, shape, index)


class _Selector:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.result, self.layouts = Graph(), Layouts(Graph())
        self.frozen = set(unchanging(graph))
        self.now: dict[Node, Node] = {}
        self.chosen: dict[Node, _Choice] = {}  # for each node of a chain

    def run(self) -> Graph:
        for node in self.graph:
            self.result.source = node.source
            if isinstance(node, Contract) and (choice := self._choose(node)):
                self.chosen |= {link.end: choice for link in choice.links}
            if node not in self.chosen:
                self.now[node] = self.result.copy_of(node, [self.now[operand] for operand in node.operands])
            elif node is self.chosen[node].links[-1].end:
                self.now[node] = self._add(self.chosen[node])
            if node in self.frozen and node in self.now:
                self.frozen.add(self.now[node])
        self.result.outputs = [Output(self.now[node], order) for node, order in self.graph.outputs]
        return remove_dead_code(self.result)

    def _wanted(self, link: Link) -> Placement:
        """Return where the product's items should lie for the link's value to need no copy."""
        order = dict(self.graph.outputs).get(link.end) or layout.c_order(link.end.ndim)
        return Placement(ix.dot(link.at, layout.dense_strides(link.end.shape, order)))

    def _form(self, product: Product, dtype: np.dtype, last: Link) -> LibraryForm | None:
        try:
            found = forms.with_even_padding(product)
        except ix.Unknown:  # only the run knows how large a source is
            found = None
        if found and dtype.kind == "f" and not gpu_products.is_unfolded(found):
            return forms.convolution_form(found, self.layouts) if gpu_products.suits_cudnn(found, dtype) else None
        if not gpu_products.suits_cublas(product):
            return None
        return forms.matmul_form(product, self._wanted(last), self.layouts, self.frozen)

    def _choose(self, node: Contract) -> _Choice | None:
        operands = [self.now[operand] for operand in node.operands]
        product = analyse(node, operands)
        if not (gpu_products.is_worth_a_library(product, node.dtype) and _has_fixed_sizes(product)):
            return None
        for step in evaluate.pending(operands, self.layouts.strides):
            self.layouts.add(step)
        links = epilogues.through_views(self.graph, first_link(node, product))

        rounded = epilogues.through(self.graph, links[-1], "cast", self.chosen)
        if narrow := epilogues.narrow_factors(product, rounded):
            form = self._form(replace(product, a=narrow[0], b=narrow[1]), node.dtype, rounded[-1])
            if form and not form.slides:
                return _Choice(form, links + rounded)

        summed = epilogues.through(self.graph, links[-1], "add", self.chosen)
        if summed and self.options.enabled("post_ops") and epilogues.is_needed_in_memory(self.graph, summed[-1].end):
            form = self._form(product, node.dtype, summed[-1])
            if form and (addend := epilogues.addend_of(form, links[-1].end, summed[0])):
                return _Choice(form, links + summed, addend)

        form = self._form(product, node.dtype, links[-1])
        return form and _Choice(form, links)

    def _add(self, choice: _Choice) -> Node:
        """Add the library's node, and return the view of it that stands for the end of the chain."""
        (form, links, addend), graph = choice, self.result
        contract, (end, _, origin, _, _) = links[0].end, links[-1]
        graph.source = contract.source
        operands = [_view(graph, form.product.a, form.a), _view(graph, form.product.b, form.b)]
        if addend:
            operands.append(_view(graph, addend.factor._replace(source=self.now[addend.factor.source]), addend.axes))
        node = GpuProduct(
            operands, shape_of(form.result), end.dtype, op=contract.op, order=form.order, slides=form.slides,
            epilogue=addend.epilogue if addend else "", allows_tf32=self.options.fastmath,
        )  # fmt: skip
        loops = unjoined(form.product.parts, origin)
        return graph.reindex(graph.add(node), end.shape, [ix.substitute(joined(axis), loops) for axis in form.result])


def select_gpu_products(graph: Graph, options: Options) -> Graph:
    graph = lay_out_filters(_Selector(remove_dead_code(graph), options).run())
    return readable_operands(graph) if graph.has(GpuProduct) else graph
