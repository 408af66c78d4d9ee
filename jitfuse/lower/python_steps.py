"""The steps that may call into Python: a NumPy function, a draw, raising an exception, and an exit."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse import _runtime
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Check, Exit, Host, Item
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import late_layouts, window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Place, nbytes_of
from jitfuse.plan.steps import Step
from jitfuse.target import costs

_WORTH_FILLING = 16 << 10  # bytes


def lower_mark(group: Group) -> Step:
    return Step("mark", group, [], lambda plan, places: plan.add_mark())


def lower_check(group: Group, layouts: Layouts) -> Step:
    node = group.only(Check)
    windows = [window_of(operand, layouts) for operand in node.operands]

    def add_to(plan: _runtime.Plan, places: list[Place]) -> None:
        items = places[0], windows[0].layout
        plan.add_check(items, node.low, node.high, node.error, node.message, places[1:])

    return Step("check", group, windows, add_to)


def _may_have(item: Item, shape: tuple[int, ...]) -> bool:
    """Return whether a shape agrees with those of a result's extents that are constants."""
    return len(shape) == item.ndim and all(type(n) is not int or n == m for n, m in zip(item.shape, shape))


def _used_results(node: Host, items: list[Item]) -> Callable[..., tuple[Any, ...]]:
    positions, quietly = [item.position for item in items], np.errstate(all="ignore")(node.call)

    def used_results(*arrays: Any) -> tuple[Any, ...]:
        results = quietly(*arrays)
        used = tuple([results[position] for position in positions])
        for item, result in zip(items, used):  # copying would broadcast or cast it unseen
            if result.dtype != item.dtype or (result.shape != item.shape and not _may_have(item, result.shape)):
                raise RuntimeError(
                    f"{node.op} ({node.source}) gave {result.dtype}{list(result.shape)}, but "
                    f"{item.dtype}{list(item.shape)} when jitfuse traced it; call it outside the compiled function"
                )
        return used

    return used_results


def _second_result(call: Callable[..., Any], *operands: Any) -> Any:
    return call(*operands)[1]


def lower_host(group: Group, graph: Graph, layouts: Layouts) -> Step:
    node = group.only(Host)
    items, draws = sorted(graph.items(node), key=lambda item: item.position), node.draws
    fills = bool(node.fill and items and nbytes_of(items[0]) >= _WORTH_FILLING)
    call = node.fill if fills and node.fill else node.call if draws else _used_results(node, items)
    if draws and [item.position for item in items] == [1]:  # only whether it raised
        call = functools.partial(_second_result, node.call)
    windows = [window_of(value, layouts) for value in (*node.operands, *items)]
    forms, sizes = late_layouts([window.layout for window in windows])

    def add_to(plan: _runtime.Plan, places: list[Place]) -> None:
        placed, count = list(zip(places, forms)), len(node.operands)
        plan.add_host(call, placed[:count], placed[count:], places[len(forms) :], draws, fills)

    time_ns = costs.HOST_STEP_NS + sum(map(nbytes_of, items)) * costs.HOST_RESULT_BYTE_NS
    return Step("draw" if draws else "numpy", group, [*windows, *sizes], add_to, time_ns)


def lower_exit(group: Group, layouts: Layouts) -> Step:
    node = group.only(Exit)
    windows = [window_of(operand, layouts) for operand in node.operands]
    forms, sizes = late_layouts([window.layout for window in windows])

    def add_to(plan: _runtime.Plan, places: list[Place]) -> None:
        plan.add_exit(places[0], node.number, node.is_poll, list(zip(places, forms))[1:], places[len(forms) :])

    return Step("exit", group, [*windows, *sizes], add_to, costs.INSTRUCTION_NS)
