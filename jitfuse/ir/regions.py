"""The nodes that hold a graph: loops and branches."""

from __future__ import annotations

from collections.abc import Iterator

from jitfuse.codegen.index import Index, Symbol, most, same_form
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Exit, Node, node_kind

UNBOUNDED = 1 << 62  # the count of a `while` loop


@node_kind
class Region(Node):
    """Runs `body` some number of times, with a `Parameter` for each operand that it reads. Its results are `Item`s.

    It carries its first `len(body.outputs)` operands: parameter k is at first operand k, and then output k of the turn
    before, and item k is the last of those values. Their shapes do not change. A carried operand may be an `Empty`.
    Where operand k is the caller's memory, k is in `memories`: the body changes it only by visible writes, output k is
    the last of those, and item k is `visible`.
    """

    body: Graph
    memories: tuple[int, ...] = ()

    @property
    def carried(self) -> tuple[Node, ...]:
        return self.operands[: len(self.body.outputs)]

    @property
    def is_effect(self) -> bool:
        return any(node.is_effect for node in self.body)


@node_kind
class Repeat(Region):
    """Runs its body `count` times, which is at least once, with the symbol `counter` counting from 0."""

    count: Index
    counter: Symbol
    limit: int | None = None  # a bound on the count, until the counter's range is narrowed to it
    # The position of a carried 0-d bool, whose operand is True. The loop ends early after a turn that makes it false.
    test: int | None = None
    # Whether the turns may run in any order, or at once: none reads what another writes, all that is carried is buffers
    # of which each turn updates its own items, and the body has no host call, no check and no exit but polls.
    independent: bool = False

    index_fields = ("count",)

    @property
    def most_turns(self) -> int:
        return min(most(self.count), self.counter.extent)

    @property
    def is_effect(self) -> bool:
        """True also of a loop that may never end, which is not dropped, and past which nothing that can raise moves."""
        return same_form(self.count, UNBOUNDED) or super().is_effect


@node_kind
class Chain(Repeat):
    """A repeat over blocks of pure work, which each thread takes through all the steps of the body in its own memory.

    It carries only `Empty` buffers, of which each iteration writes a block. To cut a further axis, the body is nothing
    but another chain, on the same operands.
    """

    overlaps: bool = False  # whether the last block may write again some items of the one before it


@node_kind
class Branch(Region):
    """Runs its body once if its last operand, a 0-d bool, holds. Otherwise item k is operand k."""

    is_rare: bool = False  # whether it is taken so seldom that the time of its body does not matter

    @property
    def condition(self) -> Node:
        return self.operands[-1]


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Yield the graph's nodes, and after each region those of its body."""
    for node in graph:
        yield node
        if isinstance(node, Region):
            yield from all_nodes(node.body)


def is_poll(node: Node) -> bool:
    return isinstance(node, Exit) and node.is_poll
