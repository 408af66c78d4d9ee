"""Forms the groups, from the last node back to the first.

When a node is reached, all its uses are known. It is either computed at each of them, or stored by a group that runs
no later than any of them. Groups keep one order from the start, so they can never form a cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict

from jitfuse.base.options import Options
from jitfuse.base.stages import stage
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    After,
    Concatenate,
    Constant,
    Contract,
    Empty,
    Input,
    Item,
    Native,
    Node,
    Pure,
    Reduce,
    Reindex,
    Routine,
    Scan,
    Scatter,
    SmallProduct,
    Write,
)
from jitfuse.ir.strides import Layouts
from jitfuse.partition import sites
from jitfuse.partition.group import Group, Partition, Refusal, Root
from jitfuse.partition.legality import Legality
from jitfuse.partition.products import Followers, is_epilogue
from jitfuse.partition.profit import INLINED, Profit
from jitfuse.partition.sites import Site
from jitfuse.partition.tables import merge_tables

_IN_MEMORY = Input | Constant | Empty | After | Item
_RECENT_GROUPS = 8
_MOST_ROOTS = 16
_MOST_NUMBERS = 64  # that a group with no loops stores


class _Uses:
    def __init__(self) -> None:
        self.sites: dict[tuple[Group, Site], int] = {}  # with how deep in its group's expression each lies
        self.whole: set[Group] = set()  # the groups that need it in memory

    @property
    def groups(self) -> set[Group]:
        return self.whole | {group for group, _ in self.sites}


def _is_tally(root: Root) -> bool:
    """Return whether a root combines a vector of values into the plan's own memory, at places that the data pick."""
    node = root.node
    if not isinstance(node, Scatter) or node.op == "copy" or node.visible or node.by_turns or node.distinct:
        return False
    return len(root.site.loops) == len(node.region) == len(sites.ordered_axes(node)) == 1


class _Partitioner:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.layouts = Layouts(graph)
        self.legality = Legality(graph, self.layouts)
        self.profit = Profit(graph, self.layouts, options.is_for_gpu)
        self.followers = Followers(graph)
        self.fuses = options.enabled("fusion")
        self.outputs = {node for node, _ in graph.outputs}
        self.uses: dict[Node, _Uses] = defaultdict(_Uses)
        self.groups: list[Group] = []  # latest first
        self.refusals: list[Refusal] = []
        self.stored_for: dict[Node, list[tuple[Group, Site]]] = {}  # the uses of the refused values

    def place(self, node: Node, position: int) -> None:
        uses = self.uses.pop(node, None) or _Uses()
        is_step = isinstance(node, Routine) or not isinstance(node, _IN_MEMORY | Pure | Write)
        if not is_step and (node.size == 0 or not (uses.groups or node in self.outputs or node.is_effect)):
            return
        if isinstance(node, _IN_MEMORY):
            for operand in node.operands:
                self.uses[operand].whole |= uses.groups
        elif is_step:
            self.groups.append(group := Group(position, is_loop=False, nodes={node: None}))
            self.legality.placed[node] = group, Site((), ())
            for operand in node.operands:
                self.uses[operand].whole.add(group)
        elif isinstance(node, Reindex) and (not uses.whole or self._is_read_in_place(node, uses)):
            self.uses[node.operands[0]].whole |= uses.whole
            self._inline(node, uses)
        elif isinstance(node, Contract):
            self._place_product(node, position, uses)
        elif self._must_store(node, uses) or self._is_better_shared(node, uses):
            self._store(node, position, uses)
        elif reason := self._objection(node, uses):
            self.refusals.append(Refusal(node, reason))
            self.stored_for[node] = list(uses.sites)
            self._store(node, position, uses)
        else:
            self._inline(node, uses)

    def _is_read_in_place(self, view: Node, uses: _Uses) -> bool:
        if self.layouts.window(view):
            return True
        is_for_routines = all(not g.is_loop and isinstance(g.only(Node), Native | SmallProduct) for g in uses.whole)
        if is_for_routines and self.layouts.window(view, symbolic=True):
            self.layouts.symbolic_views.add(view)
        return view in self.layouts.symbolic_views

    def _place_product(self, node: Node, position: int, uses: _Uses) -> None:
        """Give a product a group. The only group that uses it becomes its epilogue, if it can."""
        if len(uses.sites) == 1 and not uses.whole and node not in self.outputs:
            ((group, site),) = uses.sites
            if self.fuses and is_epilogue(group, node, site) and not self.legality.objection(node, group, site):
                group.product = Root(node, site)
                self._compute(node, group, site, 0)
                return
        group, root = self._new_group(position), self._root(node)
        group.product, group.roots = root, [root]
        self._compute(node, group, root.site, 0)

    def _must_store(self, node: Node, uses: _Uses) -> bool:
        return not isinstance(node, INLINED) or bool(uses.whole) or node in self.outputs or node.order is not None

    def _is_better_shared(self, node: Node, uses: _Uses) -> bool:
        """Return whether the first of several groups that need a value should store it as it goes, for the others.

        That holds for a costly number. It also holds for the next state of an array that is tested and then written
        back in place, which could otherwise be computed only from a copy of the old state.
        """
        is_number = not node.shape and self.profit.is_worth_sharing(node)
        if not (is_number or isinstance(node, Concatenate)) or len(groups := uses.groups) < 2:
            return False
        first, *later = sorted(groups, key=lambda group: group.position)
        if is_number:
            gains = not first.loops
        else:
            written = (root.node.operands[0] for group in later for root in group.roots if root.node.visible)
            is_written_back = any(self.profit.sources[base] & self.profit.sources[node] for base in written)
            gains = is_written_back and any(isinstance(member, Reduce) for member in first.nodes)
        return gains and self._root_among_uses(node, first, uses) is not None

    def _objection(self, node: Node, uses: _Uses) -> str | None:
        if not self.fuses and not (node.op == "copy" or (node.label and not isinstance(node, Reduce))):
            return "fusion is disabled"
        for (group, site), depth in uses.sites.items():
            if reason := self.legality.objection(node, group, site, depth) or self.followers.objection(node, group):
                return reason
            if reason := self.profit.gpu_objection(node, group) or self.profit.scan_objection(node, group):
                return reason
        return self.profit.objection(node, [site for _, site in uses.sites])

    def _inline(self, node: Node, uses: _Uses) -> None:
        for (group, site), depth in uses.sites.items():
            self._compute(node, group, site, depth)

    def _compute(self, node: Node, group: Group, site: Site, depth: int) -> None:
        group.nodes[node] = None
        if isinstance(node, Reduce):
            group.folded.update(sites.reduction_site(node, site, self.layouts)[0])
        for operand, at in sites.operand_sites(node, site, self.layouts):
            self._use(operand, group, at, depth + (not isinstance(node, Reindex)))

    def _use(self, node: Node, group: Group, site: Site, depth: int) -> None:
        known = self.uses[node].sites
        known[group, site] = max(depth, known.get((group, site), 0))

    def _store(self, node: Node, position: int, uses: _Uses) -> None:
        first = min(uses.groups, key=lambda group: group.position, default=None)
        root = self._root_among_uses(node, first, uses) if first else None
        if first and root:
            group, depth = first, uses.sites[first, root.site]
        else:
            root, depth = self._root(node), 0
            group = self._companion(root, position, first) or self._new_group(position)
        group.roots.append(root)
        group.loops = max(group.loops, root.site.loops, key=len)
        group.sources |= self.profit.sources_of(node)
        if root.accumulates:
            group.nodes[node] = None
            self._use(node.operands[0], group, root.site, 1)
        else:
            self._compute(node, group, root.site, depth)
        if isinstance(node, Write):
            self.legality.placed[node] = group, root.site
            self.uses[node.operands[0]].whole.add(group)

    def _new_group(self, position: int) -> Group:
        self.groups.append(Group(position, is_loop=True))
        return self.groups[-1]

    def _root(self, node: Node) -> Root:
        if isinstance(node, Write):
            return Root(node, sites.nest(node.region, self.layouts.region_order(node), sites.ordered_axes(node)))
        if not isinstance(node, Reduce):
            return Root(node, sites.nest(node.shape, self.layouts.order(node), sites.ordered_axes(node)))
        source = node.operands[0]
        order = self.layouts.order(source)
        if node.size != 1 and (node.op.startswith("arg") or self.profit.folds_in_registers(node)):
            return Root(node, sites.nest(node.shape, order))
        return Root(node, sites.nest(source.shape, order), accumulates=True)

    def _root_among_uses(self, node: Node, group: Group, uses: _Uses) -> Root | None:
        """Return a root in the first group to use the node, if that group visits each of its items just once."""
        here = [(site, depth) for (user, site), depth in uses.sites.items() if user is group]
        if not isinstance(node, INLINED) or group in uses.whole or len(here) != 1 or not self._takes_roots(group):
            return None
        site, depth = here[0]
        each_once = sorted(map(str, site.loops)) == sorted(str(i) for i in site.index if i != 0)
        is_whole = site.share == 1 and math.prod(var.extent for var in site.loops) == node.size
        if not each_once or not is_whole or any(a != b for a, b in zip(site.loops, group.loops)):
            return None
        if self.profit.gpu_objection(node, group) or self.followers.objection(node, group):
            return None
        if self.legality.objection(node, group, site, depth) or self.profit.objection(node, [site]):
            return None
        return Root(node, site)

    def _takes_roots(self, group: Group) -> bool:
        alone = not group.is_loop or group.product or isinstance(group.roots[0].node, Scatter | Scan)
        return self.fuses and not alone and len(group.roots) < (_MOST_ROOTS if group.loops else _MOST_NUMBERS)

    def _takes(self, group: Group, root: Root) -> bool:
        """Return whether a group may store one more root. Tallies go only with one another, and with extremes."""
        if not (group.roots and _is_tally(group.roots[0])):
            return self._takes_roots(group) and not isinstance(root.node, Scatter)
        is_extreme = root.accumulates and root.node.most_items == 1 and root.node.op in ("maximum", "minimum")
        has_room = self.fuses and len(group.roots) < _MOST_ROOTS
        return has_room and root.site.loops == group.loops and (is_extreme or _is_tally(root))

    def _companion(self, root: Root, position: int, first_user: Group | None) -> Group | None:
        """Return a group that runs before any use of the root, over the same loops and some of the same data."""
        node, loops = root.node, root.site.loops
        if isinstance(node, Scatter | Scan) and not _is_tally(root):
            return None
        for group in reversed(self.groups[-_RECENT_GROUPS:]):
            if first_user and group.position >= first_user.position:
                break
            common = min(len(loops), len(group.loops))
            fits = loops == group.loops or (
                common and loops[:common] == group.loops[:common] and self._is_row_wise(root, group)
            )
            if not (fits and self._takes(group, root) and self.legality.may_delay(node, position, group)):
                continue
            if self.profit.shares_work(node, group.sources, root.site.executions) and not self._conflicts(root, group):
                return group
        return None

    def _conflicts(self, root: Root, group: Group) -> bool:
        if self.profit.gpu_objection(root.node, group) and not root.accumulates:
            return True
        if not root.accumulates:
            return bool(self.legality.objection(root.node, group, root.site))
        source = root.node.operands[0]  # the site is in this, not in the root
        if self.profit.is_for_gpu and group.folded:
            return True
        return source.viewed in self.legality.overwriter or bool(self.legality.objection(source, group, root.site))

    def _is_row_wise(self, root: Root, group: Group) -> bool:
        """Return whether nests of different depths are a row and a value for each row, which can share a kernel."""
        shorter = [root] if len(root.site.loops) < len(group.loops) else group.roots
        if any(isinstance(other.node, Reduce) and not self.profit.folds_in_registers(other.node) for other in shorter):
            return False  # it has a value for each column, though there may be as many of those as of rows
        return not any(other.accumulates or isinstance(other.node, Write) for other in shorter) and not any(
            isinstance(var, sites.Short) for other in shorter for var in other.site.loops
        )


@stage("partition")
def partition(graph: Graph, options: Options) -> Partition:
    partitioner = _Partitioner(graph, options)
    for position, node in reversed(list(enumerate(graph))):
        partitioner.place(node, position)
    groups = partitioner.groups[::-1]
    if partitioner.fuses and options.enabled("tables"):
        groups = merge_tables(groups, partitioner.stored_for, partitioner.layouts)
    on_stack = {table.group.roots[0].node for group in groups for table in group.tables}
    return Partition(groups, [r for r in partitioner.refusals[::-1] if r.node not in on_stack], partitioner.layouts)
