"""Rewrites that part the work under a mask from what follows it, so that no dense array has to pass between the two."""

from __future__ import annotations

from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph, origin
from jitfuse.ir.node import Concatenate, Elementwise, Empty, Map, Node, Parameter, Reindex, Update, Write
from jitfuse.ir.regions import Region
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.masks.work import Mask, MaskedWork, is_selection, old_items


def _inside_a_piece(node: Node, mapping: Map) -> tuple[Node, Map]:
    """Return the piece of some concatenations that holds all the items which a map names, and the map into that."""
    start: ix.Index = 0
    for piece in node.operands if isinstance(node, Concatenate) else ():
        assert isinstance(node, Concatenate)
        along, extent = mapping[node.axis] - start, piece.shape[node.axis]
        if ix.bounds(along)[0] >= 0 and ix.bounds(along - extent)[1] < 0:
            return _inside_a_piece(piece, (*mapping[: node.axis], along, *mapping[node.axis + 1 :]))
        start += extent
    return node, mapping


def without_margins(graph: Graph) -> Graph:
    """Let a view take a selection itself, where that has been joined to the items around it."""

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if not (isinstance(node, Reindex) and isinstance(operands[0], Concatenate)):
            return None
        piece, mapping = _inside_a_piece(operands[0], node.map)
        return new.reindex(piece, node.shape, mapping) if is_selection(origin(piece, piece.shape)[0]) else None

    return remove_dead_code(graph.rewritten(rewrite)) if graph.has(Concatenate) else graph


def _is_needed_only_under(graph: Graph, value: Node, mask: Mask) -> bool:
    """Return whether nothing depends on the rows of a value that lie outside a mask."""
    outputs, waiting, seen = {node for node, _ in graph.outputs}, [value], {value}
    while waiting:
        if (node := waiting.pop()) in outputs:
            return False
        for user in graph.users(node):
            if isinstance(user, Region):
                if not _is_passed_under(user, node, mask):
                    return False
            elif not (mask.views_rows(user) or (mask.keeps_rows(user) and user.ndim == node.ndim)):
                return False
            elif user not in seen and not (mask.is_in(user) and node not in user.operands[::2]):
                seen.add(user)
                waiting.append(user)
    return True


def _is_passed_under(region: Region, value: Node, mask: Mask) -> bool:
    """Return whether a region is given a value and a mask, and needs the value only under that mask."""
    parameters = [node for node in region.body if isinstance(node, Parameter) and node.position >= len(region.carried)]
    given = {node: region.operands[node.position] for node in parameters}
    flags = (node for node, operand in given.items() if mask.is_shown_by(operand, operand.shape))
    inner = [Mask(mask.shape, node, ix.axes(mask.shape)) for node in flags if node.ndim == mask.ndim]
    return value not in region.carried and all(
        any(_is_needed_only_under(region.body, node, each) for each in inner)
        for node, operand in given.items()
        if operand is value
    )


def with_shared_values(graph: Graph, work: MaskedWork) -> Graph:
    """Make a selection of each costly value that later work needs too, but only under the same mask."""
    first, mask, inside = work.selections[0], work.mask, set(work.inside)
    nodes = list(graph)
    earlier = set(nodes[: nodes.index(first)])
    operands = dict.fromkeys(o for node in work.inside for o in node.operands if o not in inside and o in earlier)
    computed = (node for node in operands if isinstance(node, Elementwise) and mask.covers(node.shape))
    shared = [node for node in computed if node is not mask.source and _is_needed_only_under(graph, node, mask)]

    marked: dict[Node, Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        for value in shared if node is first else ():
            flags = new.reindex(mask.source, (*mask.shape, *[1] * (value.ndim - mask.ndim)), mask.map)
            anything = new.add(Empty((), value.shape, value.dtype))
            marked[value] = new.elementwise("where", flags, value, anything, selects=True)
        return new.copy_of(node, [marked.get(operand, operand) for operand in operands])

    return graph.rewritten(rewrite) if shared else graph


def _final_write(graph: Graph, selection: Node, work: MaskedWork) -> Update | None:
    """Return the write that stores a selection over the items which it changes, after other masks have changed more."""
    chain, has_begun = {selection}, False
    for node in graph:
        if has_begun and node.is_effect and not isinstance(node, Write):
            return None
        has_begun |= node is selection
        if (is_selection(node) or node.op == "copy") and isinstance(node, Elementwise) and node.operands[-1] in chain:
            chain.add(node)
        elif isinstance(node, Update) and node.operands[1] in chain and node.op == "copy" and not node.masked:
            is_alike = ix.same_form((node.region, node.operands[1].shape), (selection.shape,) * 2)
            return (
                node
                if is_alike and ix.same_form(origin(work.backgrounds[selection], node.region), old_items(node))
                else None
            )
    return None


def with_early_write(graph: Graph, work: MaskedWork) -> Graph:
    """Store at once what `x[m] = ...` gives, where it would wait for a later `x[k] = ...` to store both."""
    for selection in filter(work.mask.is_in, work.results):
        write, nodes = _final_write(graph, selection, work), list(graph)
        if write and write not in work.members and write.operands[0] in nodes[: nodes.index(selection)]:
            break
    else:
        return graph
    early = replace(write, operands=[write.operands[0], selection])

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        if node is selection:
            new.insert(selection)
            return new.reindex(new.insert(early), selection.shape, early.map)
        return new.copy_of(node, [early, *operands[1:]]) if node is write else None

    return graph.rewritten(rewrite)
