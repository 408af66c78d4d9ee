"""The groups into which the partitioner sorts nodes. Each becomes one step."""

from __future__ import annotations

from dataclasses import field
from typing import NamedTuple, TypeVar

from jitfuse.codegen.index import Var
from jitfuse.codegen.records import structure
from jitfuse.ir.node import Node
from jitfuse.ir.strides import Layouts
from jitfuse.partition.sites import Site

_Kind = TypeVar("_Kind", bound=Node)


class Root(NamedTuple):
    """A value that a group stores."""

    node: Node
    site: Site  # in the node; for a write, in its region; for a reduction that `accumulates`, in its source
    accumulates: bool = False


class Table(NamedTuple):
    """A group whose one root is made on the stack of the step that reads it, whole or a row at a time."""

    group: Group
    by_rows: bool


@structure
class Group:
    """One step. A loop group computes its `nodes` in one nest; any other is a single node that a library runs."""

    position: int  # groups run in this order
    is_loop: bool
    nodes: dict[Node, None] = field(default_factory=dict)  # latest first
    roots: list[Root] = field(default_factory=list)
    loops: tuple[Var, ...] = ()
    sources: int = 0  # a bit for each array in memory that it reads
    product: Root | None = None  # the contraction that makes it a GEMM, with its one site in the group
    tables: list[Table] = field(default_factory=list)
    row: Var | None = None  # the loop for each turn of which the tables make a row
    folded: set[Var] = field(default_factory=set)  # the loops of its reductions, whose names others may share

    def only(self, kind: type[_Kind]) -> _Kind:
        """Return the one node of a group that is not a loop."""
        (node,) = self.nodes
        assert isinstance(node, kind)
        return node

    @property
    def members(self) -> list[Node]:
        """The nodes that the step computes, earliest first."""
        return [*(node for table in self.tables for node in table.group.members), *reversed(self.nodes)]


class Refusal(NamedTuple):
    """The reason why a value is stored, and not computed where it is used."""

    node: Node
    reason: str


@structure
class Partition:
    groups: list[Group]
    refusals: list[Refusal]
    layouts: Layouts
