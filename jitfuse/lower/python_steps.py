"""The steps that may call into Python: a NumPy function, and raising an exception."""

from typing import Any

import numpy as np

from jitfuse.graph.graph import Graph
from jitfuse.lower.steps import Step, Window, window_of
from jitfuse.partition.group import Group
from jitfuse.partition.layouts import Layouts


def lower_check(group: Group, layouts: Layouts) -> Step:
    (node,) = group.nodes
    windows = [window_of(operand, layouts) for operand in node.operands]

    def add_to(plan: Any, places: list[tuple[int, int]]) -> None:
        plan.add_check(
            (places[0], windows[0].layout), node["low"], node["high"], node["error"], node["message"], places[1:]
        )

    return Step("check", group, windows, add_to)


def lower_host(group: Group, graph: Graph, layouts: Layouts) -> Step:
    (node,) = group.nodes
    items, call = graph.users(node), node["call"]
    positions = [item["position"] for item in items]
    windows: list[Window] = [window_of(value, layouts) for value in (*node.operands, *items)]

    quietly = np.errstate(all="ignore")(call)

    def used_results(*arrays: Any) -> tuple[Any, ...]:
        results = quietly(*arrays)
        used = tuple([results[position] for position in positions])
        for item, result in zip(items, used):  # copying would broadcast or cast it unseen
            if result.shape != item.shape or result.dtype != item.dtype:
                raise RuntimeError(
                    f"{node.op} ({node.source}) gave {result.dtype}{list(result.shape)}, but "
                    f"{item.dtype}{list(item.shape)} when jitfuse traced it; call it outside the compiled function"
                )
        return used

    def add_to(plan: Any, places: list[tuple[int, int]]) -> None:
        placed = [(place, window.layout) for place, window in zip(places, windows)]
        plan.add_host(used_results, placed[: len(node.operands)], placed[len(node.operands) :])

    return Step("numpy", group, windows, add_to)
