"""Merges the step that makes a small table into the one step that picks from it.

Items at places that are known only at run time cannot be computed where they are used without repeating work. But if
each row of the user reads one row of the table, that row can be made just before, on the stack. So can a small table.
The indices themselves are treated alike, where each is used for many items.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from jitfuse.codegen import index as ix
from jitfuse.ir.node import Gather, Node, Write
from jitfuse.ir.strides import Layouts
from jitfuse.partition.group import Group, Table
from jitfuse.partition.profit import INLINED
from jitfuse.partition.sites import Site, is_picked

_MOST_BYTES = 32 << 10  # the first cache
_LEAST_ROW = 32  # items: in shorter rows, vectors would better run across them
_MOST_WHOLE = 4 << 10  # bytes that every thread makes for itself
_SHORT_STEP = 1 << 14  # items: beside more, one step less is no gain
_ROWS_FOR_THREADS = 16
_MOST_TABLES = 8

Uses = Mapping[Node, Sequence[tuple[Group, Site]]]


def _is_plain(group: Group) -> bool:
    """Return whether the group is a loop that changes nothing that exists."""
    return group.is_loop and not group.product and all(isinstance(root.node, INLINED) for root in group.roots)


def _accumulates(group: Group) -> bool:
    return any(root.accumulates for root in group.roots)


def _is_picked_from(node: Node, uses: Uses) -> bool:
    return any(is_picked(index) for _, site in uses[node] for index in site.index)


def _is_index(node: Node, user: Group) -> bool:
    return any(
        index.viewed is node for other in user.nodes if isinstance(other, Gather) for index in other.operands[1:]
    )


def _row(node: Node, sites: Sequence[Site], user: Group, layouts: Layouts) -> ix.Var | None:
    """Return the user's loop whose every turn reads only the row of that number."""
    var = ix.lone_atom(sites[0].index[0]) if node.ndim else None
    if not isinstance(var, ix.Var) or var.extent != node.shape[0] or user.row not in (None, var) or var in user.folded:
        return None
    if _accumulates(user):  # its rows depend on one another
        return None
    items = math.prod(node.shape[1:])
    fits = layouts.strides[node][0] == items and items * node.dtype.itemsize <= _MOST_BYTES
    in_step = all(site.index[0] == var.index for site in sites) and all(var in r.site.loops for r in user.roots)
    is_long = items >= _LEAST_ROW or (items > 1 and _is_index(node, user))
    return var if fits and in_step and is_long and (var.extent >= _ROWS_FOR_THREADS or _is_short(user)) else None


def _is_short(group: Group) -> bool:
    return all(root.site.executions <= _SHORT_STEP for root in group.roots)


def merge_tables(groups: list[Group], uses: Uses, layouts: Layouts) -> list[Group]:
    """Return the groups that remain. `uses` holds the stored values that nothing needs as a whole array."""
    writes = [g.position for g in groups if any(isinstance(root.node, Write) for root in g.roots)]
    makers = {g.roots[0].node: g for g in groups if _is_plain(g) and len(g.roots) == 1 and g.roots[0].node in uses}
    merged: set[Group] = set()
    for node in sorted(makers, key=lambda node: not _is_picked_from(node, uses)):  # they choose the row
        maker, user = makers[node], uses[node][0][0]
        if any(other is not user for other, _ in uses[node]) or not _is_plain(user) or user in merged or maker.tables:
            continue
        if _accumulates(maker) or not isinstance(node.size, int):
            continue
        if any(maker.position <= write <= user.position for write in writes):
            continue
        if len(user.tables) >= _MOST_TABLES or not (_is_picked_from(node, uses) or _is_index(node, user)):
            continue
        row = _row(node, [site for _, site in uses[node]], user, layouts)
        if row or ((user.row or _is_short(user)) and node.size * node.dtype.itemsize <= _MOST_WHOLE):
            user.tables.append(Table(maker, by_rows=row is not None))
            user.row = row or user.row
            merged.add(maker)
    return [group for group in groups if group not in merged]
