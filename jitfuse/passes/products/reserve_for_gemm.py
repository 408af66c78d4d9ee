"""Marks the products that the generated GEMM runs better than oneDNN or loops would, with the reason as their `why`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Literal

from jitfuse.base.options import Options
from jitfuse.ir.contraction import Product, analyse
from jitfuse.ir.convolution import Convolution, as_convolution
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Node, Reindex
from jitfuse.passes.frozen_work import unchanging
from jitfuse.target import products
from jitfuse.target.machine import Target


def _is_post_op(node: Node) -> bool:
    return node.op in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "negative", "absolute", "copy")


def _epilogue(graph: Graph, product: Node) -> Literal["none", "post-ops", "other"]:
    """Return what elementwise work follows a product: none, a chain of oneDNN's post-ops, or more."""
    value = product
    while len(users := set(graph.users(value))) == 1 and _is_post_op(user := next(iter(users))):
        value = user
    if users and all(isinstance(user, Elementwise) and user.shape == product.shape for user in users):
        return "other"
    return "none" if value is product and not any(isinstance(user, Reindex) for user in users) else "post-ops"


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


def _layers(graph: Graph, options: Options, target: Target) -> dict[Node, products.Layer]:
    """Return the products that the GEMM could take from oneDNN or from loops."""
    found, frozen, cpu = _matrix_products(graph, options, target), unchanging(graph), target.cpu
    readers = Counter(factor.source for product in found.values() for factor in (product.a, product.b))
    layers = {}
    for node, product in found.items():
        is_frozen = product.b.source in frozen and product.a.source not in frozen and product.b.source.op != "cast"
        skips = is_frozen and options.enabled("zero_skipping") and products.pays_to_skip_zeros(product, node.dtype, cpu)
        if product.sizes[1] == 1:  # loops that share a pass over one matrix do better
            is_able = is_frozen and readers[product.b.source] == 1 and products.packs_for_one_row(product, skips)
        else:
            is_able = node.dtype == "float32" and bool(products.why_gemm(product, node.dtype, cpu))
        if is_able:
            layers[node] = products.Layer(product, is_frozen, skips, _epilogue(graph, node))
    return layers


def reserve_for_gemm(graph: Graph, options: Options, target: Target) -> Graph:
    """Reserve the short products, and all the others too if together they gain enough."""
    layers = _layers(graph, options, target)
    reasons = {node: "oneDNN takes longer to start" for node, layer in layers.items() if products.starts_sooner(layer)}
    gains = {
        node: products.gains_over_onednn(layer, len(layers) > 1, target.cpu)
        for node, layer in layers.items()
        if node not in reasons
    }
    rivalled = [
        node
        for node in gains
        if products.suits_onednn(Convolution(layers[node].product), node.dtype, False, target.cpu)
    ]
    if rivalled and products.repays_generating([sum(gains[node].values()) for node in rivalled]):
        reasons |= {node: max(gains[node], key=gains[node].__getitem__) for node in rivalled}

    def reserve(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not isinstance(node, Contract) or node not in reasons:
            return None
        return new.add(
            replace(node, operands=operands, why=f"{products.shape_of(layers[node].product)}: {reasons[node]}")
        )

    return graph.rewritten(reserve) if reasons else graph
