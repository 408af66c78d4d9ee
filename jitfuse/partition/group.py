from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from jitfuse.codegen.index import Var
from jitfuse.graph.node import Node
from jitfuse.partition.layouts import Layouts
from jitfuse.partition.sites import Site


class Root(NamedTuple):
    """A value that a group stores."""

    node: Node
    site: Site  # in the node; for a write, in its region; for a reduction that `accumulates`, in its source
    accumulates: bool = False


@dataclass(eq=False)
class Group:
    """One step. A loop group computes its `nodes` in one nest; any other is a single node that a library runs."""

    position: int  # groups run in this order
    is_loop: bool
    nodes: dict[Node, None] = field(default_factory=dict)  # latest first
    roots: list[Root] = field(default_factory=list)
    loops: tuple[Var, ...] = ()
    sources: int = 0  # a bit for each array in memory that it reads
    product: Root | None = None  # the contraction that makes it a GEMM, with its one site in the group


class Refusal(NamedTuple):
    """Why a value is stored, and not computed where it is used."""

    node: Node
    reason: str


@dataclass
class Partition:
    groups: list[Group]
    refusals: list[Refusal]
    layouts: Layouts
