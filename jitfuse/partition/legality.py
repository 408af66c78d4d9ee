"""When computing a value inside a group would give a wrong answer, or a kernel too large to compile."""

import bisect

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import After, Elementwise, Node, Reduce, Reindex, Update, Write
from jitfuse.ir.strides import Layouts
from jitfuse.partition import sites
from jitfuse.partition.group import Group
from jitfuse.partition.sites import Site

LARGEST_GROUP = 400
DEEPEST_CHAIN = 64
_MOST_INHERITED = 32


class Legality:
    """Checks fusions. Groups form from the last node back, so a write has one before the readers that it follows."""

    def __init__(self, graph: Graph, layouts: Layouts) -> None:
        self.layouts = layouts
        self.overwriter: dict[Node, Node] = {}
        self.placed: dict[Node, tuple[Group, Site]] = {}
        self.effects: list[int] = []  # the positions of the nodes that can raise
        # For each node, those in its expression that read memory which a later write changes.
        self.readers: dict[Node, list[Node]] = {}
        self._inherited: set[Node] = set()  # the expressions that only a reduction uses
        for position, node in enumerate(graph):
            if isinstance(node, Write | After):
                self.overwriter[node.operands[0]] = node if isinstance(node, Write) else node.operands[1]
            elif node.is_effect:
                self.effects.append(position)
            self.overwriter |= dict.fromkeys(node.carried, node)
        for node in graph if self.overwriter else ():
            read = node.operands[1:] if isinstance(node, Write) else node.operands
            found = [node] if any(operand.viewed in self.overwriter for operand in read) else []
            for operand in read if isinstance(node, Elementwise) else ():
                if isinstance(operand, Elementwise) and operand.shape == node.shape and len(graph.users(operand)) == 1:
                    found += self.readers[operand] if operand not in self.overwriter else []
            source = read[0] if isinstance(node, Reduce) else None
            if isinstance(source, Elementwise) and len(graph.users(source)) == 1 and source not in self.overwriter:
                self._inherited.add(source)
            self.readers[node] = found[:_MOST_INHERITED]

    def objection(self, node: Node, group: Group, site: Site, depth: int = 0) -> str | None:
        if len(group.nodes) >= LARGEST_GROUP or depth >= DEEPEST_CHAIN:
            return "the group is as large as one kernel may be"
        # Looking through the whole expression stores it once, and not each of its reads.
        reads = [read for reader in self.readers.get(node, ()) for read in self._reads(reader, site)]
        if (
            isinstance(node, Reduce) and node.operands[0] in self._inherited
        ):  # which would otherwise be stored, unreduced
            inside = sites.reduction_site(node, site, self.layouts)[1]
            reads += [read for reader in self.readers[node.operands[0]] for read in self._reads(reader, inside)]
        if any(version in self.overwriter and self._is_overwritten(version, index, group) for version, index in reads):
            return "it reads memory that is overwritten before it is used"
        return None

    def may_delay(self, node: Node, position: int, group: Group) -> bool:
        """Return whether the node may run as late as the group.

        A write that the caller can see must not pass anything that can raise.
        """
        passed = bisect.bisect(self.effects, group.position) - bisect.bisect(self.effects, position)
        return not (node.is_effect and passed)

    def _reads(self, node: Node, site: Site) -> list[tuple[Node, tuple[ix.Index, ...]]]:
        if isinstance(node, Reindex):
            return [(node.viewed, sites.mapped(node, node.shape, site, ()))]
        reads = []
        for operand, at in sites.operand_sites(node, site, self.layouts):
            reads += self._reads(operand, at) if isinstance(operand, Reindex) else [(operand, at.index)]
        return reads

    def _is_overwritten(self, version: Node, index: tuple[ix.Index, ...], group: Group) -> bool:
        write = self.overwriter[version]
        if write not in self.placed:
            return False
        writer, site = self.placed[write]
        if group is not writer:
            return group.position > writer.position
        if not isinstance(write, Update) or write.operands[0] is not version:
            return True
        written = sites.mapped(write, write.region, site, ())
        apart = any(low > 0 or high < 0 for low, high in map(ix.gap, index, written))
        return index != written and not apart
