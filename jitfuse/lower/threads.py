"""Chooses how threads share a loop group. The ways that depend on the number of threads all give the same bits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitfuse.codegen import sharing
from jitfuse.codegen.loops import Body
from jitfuse.ir.node import Write
from jitfuse.lower import buckets, scans, scatters
from jitfuse.lower.blocks import Temporary
from jitfuse.lower.expressions import Expressions
from jitfuse.lower.long_rows import LongRows
from jitfuse.lower.reductions import CLEARING
from jitfuse.lower.sinks import Sink
from jitfuse.partition.group import Group
from jitfuse.target.machine import Target


def is_by_turns(group: Group) -> bool:
    return any(isinstance(root.node, Write) and root.node.by_turns for root in group.roots)


def _columns(sinks: Sequence[Sink]) -> set[str]:
    """Return the names of the loop, and of its copy that clears totals, whose items the ordered loops keep apart."""
    ordered = frozenset().union(*(sink.ordered for sink in sinks))
    insides = (list(itertools.dropwhile(lambda var: var not in ordered, sink.loops)) for sink in sinks)
    found = {next((var for var in loops if var not in ordered), None) for loops in insides if loops}
    return {f"{var}{ending}" for var in found if var for ending in ("", CLEARING)} if len(found) == 1 else set()


def in_blocks(
    group: Group, sinks: list[Sink], expressions: Expressions, temporary: Temporary, target: Target
) -> tuple[list[Body], float] | None:
    """Return the phases of a scan or a scatter that threads can share only in blocks, and its instructions."""
    terms = expressions.terms
    if len(sinks) > 1 or group.tables or is_by_turns(group) or target.is_serial:
        return None
    if target.threads > 1 and scans.has_blocks(sinks[0]):
        return scans.in_blocks(terms, sinks[0], temporary, target.cpu)
    tables = scatters.table_sizes(group, expressions.layouts, expressions.buffers)
    if target.threads >= buckets.FEWEST_THREADS and buckets.has_buckets(sinks[0], tables):
        return buckets.in_buckets(terms, sinks[0], temporary, target.cpu)
    return None


def shared(body: Body, group: Group, sinks: Sequence[Sink], temporary: Temporary, target: Target) -> list[Body]:
    """Return the phases in which threads run the vectorised body of these sinks."""
    may_divide = not (is_by_turns(group) or target.is_serial)
    if may_divide and not any(root.accumulates for root in group.roots) and (rows := LongRows(body)).can_be_shared:
        if rows.wants_phases(target.threads):
            return rows.in_phases(temporary)
        body = rows.fused()
    in_place = any(isinstance(root.node, Write) for root in group.roots)
    return [sharing.share(body, in_place, _columns(sinks), may_divide)]
