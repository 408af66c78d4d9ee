"""Marks the products that the generated GEMM runs better than oneDNN or loops would, with the reason as their `why`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.ir.contraction import Product, analyse
from jitfuse.ir.convolution import as_convolution
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Node
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target import products
from jitfuse.target.machine import Target


def _is_post_op(node: Node) -> bool:
    return node.op in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "absolute", "copy")


def _has_other_epilogue(graph: Graph, product: Node) -> bool:
    """Return whether the elementwise work after a product is more than a chain of oneDNN's post-ops."""
    value = product
    while len(users := set(graph.users(value))) == 1 and _is_post_op(user := next(iter(users))):
        value = user
    return bool(users) and all(isinstance(user, Elementwise) and user.shape == product.shape for user in users)


def _matrix_products(graph: Graph, options: Options, target: Target) -> dict[Node, Product]:
    """Return the real products of fixed sizes that are no convolutions, with the result's last axis as columns."""
    found: dict[Node, Product] = {}
    for node in graph:
        if not (isinstance(node, Contract) and node.dtype.kind == "f" and (product := analyse(node)).is_concrete):
            continue
        is_narrow = product.b.source.op == "cast" and products.multiplies_bfloat16(options.fastmath, target.cpu)
        if not (is_narrow or as_convolution(product) or len(product.columns) > 1):
            found[node] = product if product.columns else product.transposed
    return found


def reserve_for_gemm(graph: Graph, options: Options, target: Target) -> Graph:
    found, frozen, cpu = _matrix_products(graph, options, target), unchanging(graph), target.cpu
    readers = Counter(factor.source for product in found.values() for factor in (product.a, product.b))
    reasons, layers = dict[Node, str](), list[Node]()
    for node, product in found.items():
        is_frozen = product.b.source in frozen and product.a.source not in frozen and product.b.source.op != "cast"
        skips = is_frozen and options.enabled("zero_skipping") and products.pays_to_skip_zeros(product, node.dtype, cpu)
        if product.sizes[1] == 1:  # loops that share a pass over one matrix do better
            if not (is_frozen and readers[product.b.source] == 1 and products.packs_for_one_row(product, skips)):
                continue
        elif node.dtype != "float32" or not products.why_gemm(product, node.dtype, cpu):
            continue
        layers.append(node)
        if why := products.why_not_onednn(product, is_frozen, skips, _has_other_epilogue(graph, node), cpu):
            reasons[node] = why
    if reasons or products.is_network([found[node] for node in layers]):
        reasons = dict.fromkeys(layers, "the products of this plan share one way to cut their work") | reasons

    def reserve(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or node not in reasons:
            return None
        return new.add(replace(node, operands=operands, why=f"{products.shape_of(found[node])}: {reasons[node]}"))

    return graph.rewritten(reserve) if reasons else graph
