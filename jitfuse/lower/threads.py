"""Chooses how threads share a loop group. The ways that depend on the number of threads all give the same bits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from jitfuse.codegen import index as ix
from jitfuse.codegen import sharing
from jitfuse.codegen.loops import Body, is_threaded, sizes_in
from jitfuse.codegen.vectorise import vectorise
from jitfuse.codegen.work import work_of
from jitfuse.ir.node import Update, Write
from jitfuse.lower import buckets, scans
from jitfuse.lower.blocks import Temporary
from jitfuse.lower.long_rows import LongRows
from jitfuse.lower.reductions import CLEARING
from jitfuse.lower.schedule import schedule
from jitfuse.lower.sinks import Sink
from jitfuse.lower.terms import Terms
from jitfuse.partition.group import Group
from jitfuse.target import costs
from jitfuse.target.machine import Target

_FEW_TASKS = 127  # of which each thread gets one part


def is_by_turns(group: Group) -> bool:
    return any(isinstance(root.node, Write) and root.node.by_turns for root in group.roots)


def _columns(sinks: Sequence[Sink]) -> set[str]:
    """Return the names of the loop, and of its copy that clears totals, whose items the ordered loops keep apart."""
    ordered = frozenset().union(*(sink.ordered for sink in sinks))
    insides = (list(itertools.dropwhile(lambda var: var not in ordered, sink.loops)) for sink in sinks)
    found = {next((var for var in loops if var not in ordered), None) for loops in insides if loops}
    return {f"{var}{ending}" for var in found if var for ending in ("", CLEARING)} if len(found) == 1 else set()


def _vectorised(sinks: list[Sink], target: Target) -> Body:
    return vectorise(schedule(sinks), target.cpu)[0]


def shared(
    body: Body, group: Group, sinks: list[Sink], terms: Terms, temporary: Temporary, target: Target
) -> list[Body]:
    """Return the phases in which threads run the vectorised body of these sinks."""
    in_place = any(isinstance(root.node, Update) for root in group.roots)  # a scatter's terms never read its table
    if is_by_turns(group) or target.is_serial:
        return [sharing.share(body, in_place, may_divide=False)]
    if target.threads > 1 and len(sinks) == 1 and scans.has_blocks(sinks[0]):
        return scans.in_blocks(terms, sinks[0], temporary, target.cpu)
    if target.threads > 1 and (parts := buckets.split(terms, sinks, body, target.threads)):
        first = [sharing.share(_vectorised(each, target), in_place) for each in parts[0]]
        return first + [phase for each in parts[1] for phase in buckets.in_buckets(terms, each, temporary, target.cpu)]
    if not any(root.accumulates for root in group.roots) and (rows := LongRows(body)).can_be_shared:
        if rows.wants_phases(target.threads):
            return rows.in_phases(temporary)
        body = rows.fused()
    return [sharing.share(body, in_place, _columns(sinks))]


def worthwhile_tasks(body: Body, sizes: Sequence[ix.Var]) -> int:
    """Return into how many parts a phase is worth cutting, or 0 for one part for each thread.

    The runtime gives each thread several parts if there are very many, so a phase whose parts repeat work claims fewer.
    """
    if not is_threaded(body):
        return 0
    is_symbolic = not set(sizes).isdisjoint(sizes_in(body))
    work, repeated, tasks = work_of(body, ix.most if is_symbolic else ix.estimate)
    tasks = min(tasks, max(2, int(work / costs.as_instructions(costs.THREADS_NS / 2))))
    if is_symbolic:
        return tasks if tasks <= _FEW_TASKS else 0
    return min(tasks, max(_FEW_TASKS, int(work / (8 * repeated + 1))))
