"""When fusing pays: memory traffic saved against work repeated."""

import math
from collections.abc import Sequence

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Concatenate, Elementwise, Gather, Iota, Node, Reduce, Reindex, Scan, Scatter, Write
from jitfuse.ir.strides import Layouts
from jitfuse.partition.group import Group, Root
from jitfuse.partition.sites import Short, Site, is_picked
from jitfuse.target import costs

_CACHED_BYTES = 256 << 10
_MOST_STREAMS = 32  # rows that can be read side by side at full speed
_ROWS_FOR_VECTORS = 8
_LONG_WORK_NS = 16 * costs.THREADED_REDUCTION_NS  # that every thread would repeat, or one do alone
_LONG_SCAN_NS = 4 * costs.NEW_KERNEL_GAIN_NS
_LEAST_GPU_ROWS = 128  # fewer would leave most of a GPU idle, as each gets one block of threads at most
SMALL_GRID = 1 << 14  # items, which one block does in about the time of a launch
_SHORT_GPU_ROW, _LONGEST_WARP_ROW = 32, 512

INLINED = Elementwise | Iota | Gather | Concatenate | Reduce


def _sums_these_rows(root: Root, fold: Reduce) -> bool:
    """Return whether a root adds up the rows that this reduction goes along, and a warp's registers hold one."""
    rows = fold.operands[0].shape
    if not (root.accumulates and len(rows) == 2 and fold.axes == (1,) and isinstance(rows[1], int)):
        return False
    is_alike = ix.same_form(tuple(var.extent for var in root.site.loops), rows)
    return is_alike and root.node.most_items == rows[1] <= _LONGEST_WARP_ROW and fold.most_items > SMALL_GRID


class Profit:
    def __init__(self, graph: Graph, layouts: Layouts, is_for_gpu: bool) -> None:
        self.layouts, self.is_for_gpu = layouts, is_for_gpu
        self.item_ns: dict[Node, float] = {}  # with the operands that are likely to be computed for it
        self.heaviest_ns: dict[Node, float] = {}  # of all items of any one node that might be computed for it
        self.footprint: dict[Node, int] = {}  # the bytes of the largest array behind it
        self.sources: dict[Node, int] = {}  # a bit for each array behind it
        for number, node in enumerate(graph):
            computed = isinstance(node, INLINED | Reindex)
            load_ns = costs.LOAD_NS if node.literal is None else 0
            self.item_ns[node] = self._item_ns(node, graph) if computed else load_ns
            own_ns = self.item_ns[node] * node.most_items
            self.heaviest_ns[node] = max(own_ns, *(self.heaviest_ns[x] for x in node.operands), 0) if computed else 0
            behind = [self.footprint[operand] for operand in node.operands]
            self.footprint[node] = max(behind, default=0) if computed else node.most_items * node.dtype.itemsize
            if isinstance(node, Gather) and node.ndim > 2:  # a bag of rows: the rest of their table is not touched
                self.footprint[node] = min(
                    self.footprint[node], node.most_items // max(ix.most(node.shape[0]), 1) * node.dtype.itemsize
                )
            self.sources[node] = 0 if computed or node.most_items == 1 else 1 << number
            for operand in node.operands if computed else ():
                self.sources[node] |= self.sources[operand]

    def _item_ns(self, node: Node, graph: Graph) -> float:
        def of(operand: Node) -> float:
            shared = len(graph.users(operand)) > 1 or (
                not isinstance(node, Concatenate) and operand.most_items < node.most_items
            )
            if operand.most_items == 1 < node.most_items:
                return 0
            return min(self.item_ns[operand], costs.LOAD_NS if shared else math.inf)

        operands_ns = [of(operand) for operand in dict.fromkeys(node.operands)]
        if isinstance(node, Concatenate):
            return max(operands_ns)
        if isinstance(node, Reduce):
            return (operands_ns[0] + costs.INSTRUCTION_NS) * node.operands[0].most_items / max(node.most_items, 1)
        return sum(operands_ns) + (0 if isinstance(node, Reindex) else costs.item_ns(node))

    def folds_in_registers(self, node: Reduce) -> bool:
        """Return whether a reduction reads memory well enough with its own loops innermost."""
        source = node.operands[0]
        if self.is_for_gpu and node.most_items < _LEAST_GPU_ROWS and source.most_items > SMALL_GRID:
            return False
        reduced = [axis in node.axes for axis in self.layouts.order(source) if source.shape[axis] != 1]
        few_rows = source.most_items <= _MOST_STREAMS * node.most_items
        return reduced == sorted(reduced) or few_rows or self.footprint[node] <= _CACHED_BYTES

    def scan_objection(self, node: Node, group: Group) -> str | None:
        """Return why a scan along a few long rows should not compute its own operand."""
        scan = group.roots[0].node if group.roots else None
        if (
            isinstance(scan, Scan)
            and not self.is_for_gpu
            and isinstance(scan.size, int)
            and ix.same_form(node.shape, scan.shape)
        ):
            is_heavy = self.item_ns[node] >= costs.KEPT_ITEM_NS and scan.size * self.item_ns[node] >= _LONG_SCAN_NS
            if is_heavy and scan.size < _ROWS_FOR_VECTORS * scan.shape[scan.axis]:
                return "it is computed in vectors and on all threads, whereas the scan takes an item at a time"
        return None

    def objection(self, node: Node, uses: Sequence[Site]) -> str | None:
        """Return why the node is better stored than computed at each of these sites."""
        item_ns, executions = self.item_ns[node], sum(site.executions for site in uses)
        if isinstance(node, Reduce):
            if not self.folds_in_registers(node):
                return "it reduces an outer axis, so its results are known only after the whole pass"
            alone = any(all(isinstance(var, Short) for var in site.loops) for site in uses)
            is_long = item_ns * node.most_items > costs.THREADED_REDUCTION_NS or self.heaviest_ns[node] > _LONG_WORK_NS
            if alone and is_long:
                return "its few results need all threads, which must finish before any is used"
        # If the data decide which piece holds an item, all are read, an item at a time.
        chosen = isinstance(node, Concatenate) and any(is_picked(site.index[node.axis]) for site in uses)
        if chosen and executions * len(node.operands) > node.most_items:
            return "each item would be chosen from among all the pieces"
        reads_little = 4 * self.footprint[node] <= node.most_items * node.dtype.itemsize
        if self.is_for_gpu and reads_little and item_ns <= costs.GPU_RECOMPUTED_ITEM_NS:
            return None
        stored_ns = node.most_items * (item_ns + costs.STORE_NS) + costs.STEP_NS
        if item_ns > costs.RECOMPUTED_ITEM_NS and executions * (item_ns - costs.LOAD_NS) > stored_ns:
            return f"each item would be computed {executions / node.most_items:,.1f} times"
        return None

    def gpu_objection(self, node: Node, group: Group) -> str | None:
        """Return why a GPU's kernel for this group cannot well compute a reduction for itself."""
        if not (self.is_for_gpu and isinstance(node, Reduce)):
            return None
        overwritten = (root.node.operands[0] for root in group.roots if isinstance(root.node, Write))
        if any(self.sources[base] & self.sources[node] for base in overwritten):
            return "other threads would overwrite what it reads"
        if node.operands[0].most_items <= _SHORT_GPU_ROW * node.most_items:
            return None
        if all(_sums_these_rows(root, node) for root in group.roots):
            return None
        if any(root.accumulates or isinstance(root.node, Scan | Scatter) for root in group.roots):
            return "its rows need teams of threads, which its user has no room for"
        is_large = any(root.site.executions > SMALL_GRID for root in group.roots)
        return "its few results are needed by many blocks" if is_large and node.most_items < _LEAST_GPU_ROWS else None

    def is_worth_sharing(self, number: Node) -> bool:
        return self.item_ns[number] >= costs.SHARED_NUMBER_NS

    def shares_work(self, node: Node, sources: int, turns: float) -> bool:
        """Return whether a value gains from being stored by a group with the same loops, that reads these sources."""
        return turns * costs.INSTRUCTION_NS <= costs.STEP_NS or bool(self.sources_of(node) & sources)

    def sources_of(self, node: Node) -> int:
        found = 0
        for operand in node.operands:
            found |= self.sources[operand]
        return found
