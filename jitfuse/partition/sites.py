"""Where in a loop nest a value is needed, and from that, where its operands are.

A loop's variable is named by its depth and extent. So a reduction along a row runs over the same variable as the
loop that writes that row, equal work in the two is seen to be equal, and row fusion needs no rule of its own.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import broadcast_index
from jitfuse.ir.node import (
    Concatenate,
    Contract,
    Elementwise,
    Gather,
    Node,
    Order,
    Reduce,
    Reindex,
    Scan,
    Scatter,
    Shape,
    Write,
)
from jitfuse.ir.strides import Layouts

_LONGEST_SHORT_AXIS = 8
_MOST_COPIES = 64
_ITEMS_A_BLOCK = 256


class Short(ix.Var):
    """The variable of an innermost axis so short that it is unrolled, with vectors across an outer one."""


class Site(NamedTuple):
    index: tuple[ix.Index, ...]  # type: ignore[assignment]
    loops: tuple[ix.Var, ...]  # those around it, outermost first, the short ones last
    share: float = 1.0  # of the turns, in which it is needed at all

    def at(self, index: Sequence[ix.Index]) -> Site:
        """Return the site of a value at `index`, hoisted out of the loops that it does not depend on."""
        used = frozenset().union(*map(ix.variables, index))
        loops = [var for var in self.loops if var in used or not isinstance(var, Short)]
        while long := [var for var in loops if not isinstance(var, Short)]:
            if long[-1] in used:
                break
            loops.remove(long[-1])
        return Site(tuple(index), tuple(loops), self.share)

    @property
    def executions(self) -> float:
        return self.share * math.prod(ix.bounds(var.extent)[1] for var in self.loops)

    def nested(self, shape: Shape, axes: Sequence[int], ordered: Container[int] = ()) -> tuple[list[ix.Var], Site]:
        """Return new loops over these axes, outermost first, and the site inside them. Other axes keep their index."""
        long = [var for var in self.loops if not isinstance(var, Short)]
        short = [var for var in self.loops if isinstance(var, Short)]
        axes = [axis for axis in axes if shape[axis] != 1]
        cut, copies = len(axes), math.prod(var.extent for var in short)
        while (
            cut
            and axes[cut - 1] not in ordered
            and isinstance(n := shape[axes[cut - 1]], int)
            and n <= _LONGEST_SHORT_AXIS
            and copies * n <= _MOST_COPIES
        ):
            cut, copies = cut - 1, copies * n
            if not self.index and copies * 2 > _LONGEST_SHORT_AXIS:  # a whole nest is unrolled less than a reduction
                cut += copies > _LONGEST_SHORT_AXIS
                break
        index, added = list(self.index or [0] * len(shape)), []
        for position, axis in enumerate(axes):
            if position < cut:
                long.append(var := ix.Var(f"k{len(long)}_{shape[axis]}", shape[axis]))
            else:
                taken = max((int(other.text[1:].partition("_")[0]) + 1 for other in short), default=0)
                short.append(var := Short(f"u{taken}_{shape[axis]}", shape[axis]))
            added.append(var)
            index[axis] = var.index
        return added, Site(tuple(index), (*long, *short), self.share)


def nest(shape: Shape, order: Order, ordered: Container[int] = ()) -> Site:
    """Return the site inside loops over a whole shape."""
    return Site((), ()).nested(shape, order, ordered)[1]


def ordered_axes(node: Node) -> set[int]:
    """Return the axes along which a scan or a scatter must go in turn.

    They are never unrolled, so they cannot be `Short`.
    """
    if not isinstance(node, Scatter) or node.distinct:
        return {node.axis} if isinstance(node, Scan) else set()
    region = node.region
    plain = {ix.terms_of(index)[0][0] for index in node.map if len(ix.terms_of(index)) == 1}
    uneven = {var for index in node.map for atom in ix.atoms_in(index) for var in atom.variables - {atom}}
    for indices in node.indices:
        uneven.update(*map(ix.variables, broadcast_index(ix.axes(region), indices.shape)))
    return {axis for axis, var in enumerate(ix.axis_vars(region)) if var in uneven or var not in plain}


def reduction_site(node: Reduce, site: Site, layouts: Layouts) -> tuple[list[ix.Var], Site]:
    source = node.operands[0]
    return site.nested(source.shape, [axis for axis in layouts.order(source) if axis in node.axes])


def pieces(node: Concatenate, site: Site) -> Iterator[tuple[Node, ix.Index, Site]]:
    """Yield the pieces of a concatenation that this site can reach, each with where it ends along the axis."""
    axis, start = node.axis, 0
    along = site.index[axis]
    low, high = ix.bounds(along)
    for piece in node.operands:
        extent = piece.shape[axis]
        if ix.tight_bounds(along - start)[1] >= 0 and ix.tight_bounds(along - start - extent)[0] < 0:
            inside = site.at([ix.clamp(along - start, extent) if i == axis else at for i, at in enumerate(site.index)])
            is_hoisted = not ix.variables(inside.index[axis]) and ix.variables(along).isdisjoint(inside.loops)
            share = 1.0 if is_hoisted else min(1.0, ix.bounds(extent)[1] / (high - low + 1))
            yield piece, start + extent, inside._replace(share=site.share * share)
        start += extent


def mapped(node: Reindex | Gather | Write, shape: Shape, site: Site, picks: Sequence[ix.Index]) -> tuple[ix.Index, ...]:
    """Return the node's map at this site, given the values of its picks."""
    values = dict(zip(ix.axis_vars(shape), site.index)) | dict(zip(node.picks, picks))
    return tuple(ix.substitute(index, values) for index in node.map)


def broadcast_site(site: Site, operand: Node) -> Site:
    index = broadcast_index(site.index, operand.shape)
    return site if index == site.index else site.at(index)


def _picks(node: Node, site: Site, indices: Sequence[Node]) -> list[ix.Index]:
    """Return stand-ins for values that are known only at run time."""
    picks = []
    for var, operand in zip(node.picks, indices):
        at = broadcast_index(site.index, operand.shape)
        picks.append(ix.Atom(f"{id(operand)}{at}", 0, var.high, frozenset().union(*map(ix.variables, at))).index)
    return picks


def is_picked(index: ix.Index) -> bool:
    """Return whether the data decide the index."""
    return any(type(atom) is ix.Atom for atom in ix.atoms_in(index))


def _packing_site(node: Node, operand: Node) -> Site:
    """Return the site of a GEMM's operand.

    It reads its operands in loops of its own, once for each block of the other one.
    """
    loops = [ix.Var(f"g{axis}", extent) for axis, extent in enumerate(operand.shape)]
    others = node.most_items / math.prod(map(ix.most, operand.shape[: node.ndim]))
    return Site(tuple(var.index for var in loops), tuple(loops), math.ceil(others / _ITEMS_A_BLOCK))


def operand_sites(node: Node, site: Site, layouts: Layouts) -> list[tuple[Node, Site]]:
    """Return the operands whose items the node needs at this site. For a write, the site is in its region."""
    match node:
        case Elementwise():
            return [(operand, broadcast_site(site, operand)) for operand in node.operands]
        case Write():
            return [(operand, broadcast_site(site, operand)) for operand in node.operands[1:]]
        case Reindex() | Gather():
            source, *indices = node.operands
            at = site.at(mapped(node, node.shape, site, _picks(node, site, indices)))
            return [(source, at), *((operand, broadcast_site(site, operand)) for operand in indices)]
        case Concatenate():
            return [(piece, inside) for piece, _, inside in pieces(node, site)]
        case Reduce():
            return [(node.operands[0], reduction_site(node, site, layouts)[1])]
        case Contract():
            return [(operand, _packing_site(node, operand)) for operand in node.operands]
        case Scan():
            return [(node.operands[0], site)]
    return []
