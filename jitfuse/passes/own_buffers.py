"""Makes every write and region safe to do in place, and gives every output a buffer of its own, by adding copies.

Afterwards a version of a buffer has at most one write, and all its other readers come before that write.
A copy costs nothing where it fuses into its user.
"""

from collections import Counter, defaultdict

from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import After, Callback, Constant, Elementwise, Empty, Exit, Input, Node, Order, Reindex, Write
from jitfuse.ir.regions import Branch, Region
from jitfuse.passes.early_reads import overwriters


def _can_own(node: Node) -> bool:
    if isinstance(node, Input):
        return node.owned
    return not (isinstance(node, After | Constant | Reindex) or node.visible)


def _last_reads(graph: Graph) -> dict[Node, int]:
    last: dict[Node, int] = {}
    for position, node in enumerate(graph):
        if not isinstance(node, Reindex | After):
            last.update((operand.viewed, position) for operand in node.operands)
    return last | {node.viewed: len(graph) for node, _ in graph.outputs}


def _fixed_order(node: Node, default: Order) -> Order:
    while node.replaced:
        node = node.replaced
    return node.order or default


def _without_needless_copies(graph: Graph) -> Graph:
    """Let exits, arms and outputs take a buffer that is never overwritten, and not a stored copy of it."""
    changed = {*overwriters(graph), *(node.operands[0] for node in graph if isinstance(node, After))}

    def original(node: Node) -> Node:
        is_copy = isinstance(node, Elementwise) and node.op == "copy" and node.order is None
        if is_copy and not isinstance(source := node.operands[0], Reindex) and source not in changed:
            return original(source)
        return node

    now: dict[Node, Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, Exit | Branch):
            operands[len(node.carried) :] = (now[original(o)] for o in node.operands[len(node.carried) :])
        now[node] = new.copy_of(node, operands)
        return now[node]

    result = Graph.of(graph, (Output(original(node), order) for node, order in graph.outputs))
    return result.rewritten(rewrite) if graph.has(Exit | Branch) else result


class _CopyInserter:
    """Builds the new graph, one node at a time."""

    def __init__(self, graph: Graph) -> None:
        self.result, self.last_read = Graph(), _last_reads(graph)
        self.now: dict[Node, Node] = {}
        self.snapshots: dict[Node, Node] = {}  # of the caller's memory, for readers that come after a write to it
        self.followers: dict[Node, list[Node]] = defaultdict(list)  # for a write, the other inputs that it changes
        for node in graph:
            if isinstance(node, After):
                self.followers[node.operands[1]].append(node.operands[0])

    def copy(self, node: Node) -> Node:
        if isinstance(node.viewed, Empty):
            return self.result.add(Empty((), node.shape, node.dtype, stays_on_host=node.viewed.stays_on_host))
        return self.result.elementwise("copy", node)

    def read(self, node: Node) -> Node:
        if node.viewed not in self.snapshots:
            return self.now[node]
        snapshot = self.snapshots[node.viewed]
        return self.result.reindex(snapshot, node.shape, node.map) if isinstance(node, Reindex) else snapshot

    def _write_operands(self, write: Write, position: int) -> list[Node]:
        base, (target, *others) = write.operands[0], map(self.read, write.operands)
        if write.visible:
            for version in (base, *self.followers[write]):
                if self.last_read.get(version, 0) > position:
                    self.snapshots[version] = self.copy(self.now[version])
        elif self.last_read[base.viewed] > position or not _can_own(target):
            target = self.copy(target)
        # What is written may show the very memory that it overwrites. As a copy, it can be stored first.
        return [target, *(o if isinstance(o, Elementwise) and o is not target else self.copy(o) for o in others)]

    def _region_operands(self, region: Region, position: int) -> list[Node]:
        shown = Counter(region.operands)  # a view does not count, since it is copied first
        shared = {base for base in region.carried if self.last_read[base.viewed] > position or shown[base] > 1}
        for base in (region.operands[place] for place in region.memories):
            if base in shared:
                self.snapshots[base] = self.copy(self.now[base])
        operands = []
        for place, operand in enumerate(region.operands):
            value = self.now[operand] if place in region.memories else self.read(operand)
            is_owned = place < len(region.carried) and place not in region.memories
            must_copy = isinstance(value, Reindex) or (is_owned and (operand in shared or not _can_own(value)))
            operands.append(self.copy(value) if must_copy else value)
        return operands

    def _callback_operands(self, callback: Callback, position: int) -> list[Node]:
        lent = list(map(self.read, callback.operands[callback.memory_count :]))
        for version in callback.carried:
            if self.last_read[version] > position:
                self.snapshots[version] = self.copy(self.now[version])
        return [*(self.now[version] for version in callback.carried), *lent]

    def add(self, node: Node, position: int) -> None:
        self.result.source = node.source
        if isinstance(node, Write):
            operands = self._write_operands(node, position)
        elif isinstance(node, Region):
            operands = self._region_operands(node, position)
        elif isinstance(node, Callback):
            operands = self._callback_operands(node, position)
        else:
            operands = [self.now[o] if isinstance(node, Reindex | After) else self.read(o) for o in node.operands]
        self.now[node] = self.result.copy_of(node, operands)


def own_buffers(graph: Graph) -> Graph:
    graph = _without_needless_copies(graph)
    owner, taken = _CopyInserter(graph), set[Node]()
    for position, node in enumerate(graph):
        owner.add(node, position)
    for node, order in graph.outputs:
        value = owner.read(node)
        if value in taken or not _can_own(value) or _fixed_order(value, order) != order:
            value = owner.copy(value)
        taken.add(value)
        owner.result.outputs.append(Output(value, order))
    return owner.result
