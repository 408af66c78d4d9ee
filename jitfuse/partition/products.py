"""What shares a step with a generated product: its operands as they are packed, and its users as an epilogue."""

from __future__ import annotations

from collections.abc import Sequence

from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import joined, split_axes
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Contract, Elementwise, Node, Reduce, Reindex, Scan, Scatter, Update
from jitfuse.partition.group import Group
from jitfuse.partition.sites import Site


def loops_at(node: Node, site: Site, index: Sequence[ix.Index]) -> dict[ix.Var, ix.Index] | None:
    """Return the turn of the site's loops in which it is at `index`.

    None unless it is at each of the node's items once.
    """
    if not all(isinstance(extent, int) for extent in (*node.shape, *(loop.extent for loop in site.loops))):
        along = {ix.lone_atom(at): (axis, n) for axis, (at, n) in enumerate(zip(site.index, node.shape)) if n != 1}
        if along.keys() != set(site.loops) or len(along) != sum(n != 1 for n in node.shape):
            return None
        is_whole = all(loop.extent == along[loop][1] for loop in site.loops)
        return {loop: index[along[loop][0]] for loop in site.loops} if is_whole else None
    strides = layout.dense_strides(node.shape, layout.c_order(node.ndim))
    shape = tuple(loop.extent for loop in site.loops)
    position, wanted = ix.dot(site.index, strides), ix.dot(index, strides)
    if ix.variables(position) != set(site.loops):
        return None
    # After a reshape, one of the site's loops may run over several of the node's axes.
    parts, (position,) = split_axes(shape, [ix.substitute(position, dict(zip(site.loops, ix.axes(shape))))])
    steps, loops = dict(ix.terms_of(position)), [loop for part in parts for loop in part]
    if steps.keys() != set(loops) or ix.offset_of(position):
        return None
    values, items = {}, 1
    for loop in sorted(loops, key=steps.__getitem__):
        if steps[loop] != items:
            return None
        values[loop], items = wanted // items % loop.extent, items * loop.extent
    turns = {loop: ix.substitute(joined(part), values) for loop, part in zip(site.loops, parts)}
    return turns if items == node.size else None


def is_epilogue(group: Group, node: Node, site: Site) -> bool:
    """Return whether the group, which uses the product at this site alone, can run on one block of it at a time."""
    if (
        not group.is_loop
        or group.product
        or any(
            isinstance(member, Reduce | Scan | Scatter) or (isinstance(member, Update) and member.masked)
            for member in group.nodes
        )
    ):
        return False
    return all(root.site.loops == site.loops for root in group.roots) and bool(loops_at(node, site, site.index))


class Followers:
    """The values that could be the epilogue of a product."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: set[Node] = set()
        self.of_layers: set[Node] = set()  # those that are all that is kept of a product with packed weights
        for node in graph:
            follows = any(operand in self.nodes and operand.size == node.size for operand in node.operands)
            if isinstance(node, Contract) or (follows and isinstance(node, Elementwise | Reindex)):
                self.nodes.add(node)
            if node.prepared if isinstance(node, Contract) else self._replaces_layer(node, graph):
                self.of_layers.add(node)

    def _replaces_layer(self, node: Node, graph: Graph) -> bool:
        return isinstance(node, Elementwise) and any(
            x in self.of_layers and len(graph.users(x)) == 1 and (x.size, x.dtype) == (node.size, node.dtype)
            for x in node.operands
        )

    def objection(self, node: Node, group: Group) -> str | None:
        """Return why the node is better not computed in a group that already has its product."""
        if group.product and isinstance(node, Reduce):
            return "a product would repeat the reduction for each of its blocks"
        if group.folded and node in self.of_layers:
            return "it is the epilogue of a product, which would otherwise be stored in its place"
        return "it is the epilogue of one product, and feeds another" if group.product and node in self.nodes else None
