"""Finds a graph's plan on disk, or else has it compiled. Only the second loads the passes and the code generator."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from jitfuse.base import counters
from jitfuse.base.heap import collecting_rarely
from jitfuse.base.loading import preload
from jitfuse.base.log import log
from jitfuse.base.options import Options
from jitfuse.base.stack import on_large_stack
from jitfuse.base.stages import stage
from jitfuse.codegen import cache
from jitfuse.ir.graph import Graph
from jitfuse.plan.encoding import NotData
from jitfuse.plan.machine_code import cached_code, machine_code
from jitfuse.plan.plan import Plan
from jitfuse.plan.store import PlanKey
from jitfuse.target.machine import Target
from jitfuse.target.onednn import Features

if TYPE_CHECKING:
    from jitfuse.lower.assemble import Assembled


def _key(graph: Graph, options: Options, target: Target) -> PlanKey | None:
    """Return None where the passes must run: users' rules are any Python, and a debug log shows each pass."""
    with contextlib.suppress(NotData):
        if not (options.rules or cache.is_cold() or log.isEnabledFor(logging.DEBUG)):
            return PlanKey(graph, options, target)
    return None


@stage("passes")
@on_large_stack
@collecting_rarely
def plan_for(graph: Graph, options: Options, target: Target) -> Plan:
    """Return the plan of a call's graph for a target."""

    def compile_once(frozen_work: Graph) -> Callable[..., Any]:
        return plan_for(frozen_work, replace(options, rules=(), device="cpu"), replace(target, gpu=None)).first_result

    def onednn() -> Features | None:
        asked.append(True)
        return target.onednn()

    @on_large_stack
    def assembled() -> Assembled:
        preload("jitfuse.pipeline")
        from jitfuse.pipeline import compile_graph

        return compile_graph(graph, options, replace(target, onednn=onednn), compile_once)

    key, asked = _key(graph, options, target), list[bool]()
    if key and (data := key.load(compile_once)) and (code := cached_code(data.kernels, target.cpu)) is not None:
        counters.count("plans_loaded")
        return Plan(data, code, target, lambda: assembled().lowered)
    lowered, data, sources = assembled()
    plan = Plan(data, machine_code(data.kernels, sources, target.cpu), target, lambda: lowered)
    if key:
        key.store(data, has_asked_onednn=bool(asked))
    return plan
