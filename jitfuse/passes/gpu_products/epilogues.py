"""Finds what a library may do after a product, so that no kernel has to follow it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from jitfuse.ir.contraction import Factor, Product, is_copy, seen_through
from jitfuse.ir.graph import Graph, broadcast_index
from jitfuse.ir.node import Contract, Elementwise, Node, Pure, Reindex, Write
from jitfuse.passes.chains import Link, computed, rearranged, sole_user
from jitfuse.passes.gpu_products.forms import Axes, LibraryForm
from jitfuse.target import gpu_products


class Addend(NamedTuple):
    epilogue: str
    factor: Factor
    axes: Axes


def through_views(graph: Graph, link: Link) -> list[Link]:
    """Return the link, and those after it that only rearrange the items."""
    links = [link]
    while following := rearranged(graph, links[-1]):
        links.append(following)
    return links


def through(graph: Graph, link: Link, op: str, taken: Container[Node]) -> list[Link]:
    """Return the links from the operation that follows this link, if it is `op` and no other product has `taken` it."""
    user = sole_user(graph, link.end)
    if not isinstance(user, Elementwise) or user.op != op or user in taken or user.operands.count(link.end) > 1:
        return []
    return through_views(graph, computed(link, user, frozenset([user]), ()))


def is_needed_in_memory(graph: Graph, node: Node) -> bool:
    """Return whether a value is stored in any case. If not, the kernel that reads it can as well compute it."""
    return any(node is output.node for output in graph.outputs) or any(
        is_needed_in_memory(graph, user)
        if isinstance(user, Reindex) or is_copy(user)
        else isinstance(user, Contract) or not isinstance(user, Pure | Write)
        for user in graph.users(node)
    )


def addend_of(form: LibraryForm, value: Node, total: Link) -> Addend | None:
    """Return what the sum `total` adds to the product's `value`, if the library can add it."""
    (other,) = (operand for operand in total.end.operands if operand is not value)
    factor = Factor(other, broadcast_index(total.at, other.shape))
    channels, used = form.result[1 if form.slides else 2], seen_through(*factor).loops
    if used and used.issubset(channels):
        found = Addend("bias", factor, [channels])
    elif all(used.issuperset(loops) for loops in form.result):
        found = Addend("residual", factor, form.result)
    else:
        return None
    is_free = gpu_products.adds_for_free(found.epilogue, value.dtype, bool(form.slides), bool(form.product.batch))
    return found if is_free else None


def narrow_factors(product: Product, rounded: Sequence[Link]) -> tuple[Factor, Factor] | None:
    """Return the 16-bit floats behind the factors, if the product is `rounded` to their dtype at once."""
    if not rounded or rounded[0].end.dtype.name not in ("float16", "bfloat16") or product.a.source.dtype != "float32":
        return None
    casts = [factor for factor in (product.a, product.b) if factor.source.op == "cast"]
    narrow = [seen_through(source.operands[0], index) for source, index in casts]
    return (narrow[0], narrow[1]) if [x.source.dtype for x in narrow] == [rounded[0].end.dtype] * 2 else None
