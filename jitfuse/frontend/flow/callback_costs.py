"""Estimates whether a plan's callbacks leave it ahead of NumPy, and of segments, which copy no array."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from jitfuse.codegen.index import Index
from jitfuse.frontend.callbacks.session import Stub
from jitfuse.ir.node import Callback, Node
from jitfuse.ir.regions import Branch, Repeat
from jitfuse.target import costs
from jitfuse.target.numpy_time import UNKNOWN_TURNS, numpy_time

_TAKEN = 1 / 64  # the share of turns in which a branch with a callback is assumed to be taken, until a call knows
_CALLS_A_NODE = 0.7
_PLAN_SHARE = 1 / 40  # of the saving: a delay that small is not noticed beside the plan's own time


def callbacks_pay(nodes: Iterable[Node], stubs: Sequence[Stub], value: Callable[[Index], int]) -> bool:
    """Return whether the callbacks cost less than they gain. Each stub learns what a turn around it saves."""
    cost_ns = in_segments_ns = 0.0

    def visit(nodes: Iterable[Node], runs: float, turn_ns: float) -> None:
        nonlocal cost_ns, in_segments_ns
        for node in nodes:
            in_segments_ns += runs * _CALLS_A_NODE * costs.TRACED_OPERATION_NS
            if isinstance(node, Callback):
                stubs[node.number].turn_ns = turn_ns
                cost_ns += runs * stubs[node.number].cost_ns
                in_segments_ns += runs * 2 * costs.FLUSH_NS
            elif isinstance(node, Repeat):
                turns = value(node.count) if node.test is None else min(value(node.count), UNKNOWN_TURNS)
                visit(node.body, runs * max(turns, 1), numpy_time(node.body, value, _CALLS_A_NODE).saved_ns)
            elif isinstance(node, Branch):
                is_loop = any(isinstance(inner, Repeat) for inner in node.body)
                visit(node.body, runs * (1 if is_loop else _TAKEN), turn_ns)

    visit(nodes := list(nodes), 1, float("inf"))
    saved_ns = numpy_time(nodes, value, _CALLS_A_NODE).saved_ns
    return cost_ns < min(saved_ns, costs.TRACED_CALL_NS + in_segments_ns + saved_ns * _PLAN_SHARE)
