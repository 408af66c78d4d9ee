"""The steps that may call into Python: a NumPy function, a draw, a callback, raising an exception, and an exit."""

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Callback, Check, Exit, Host
from jitfuse.ir.strides import Layouts
from jitfuse.lower.windows import late_layouts, window_of
from jitfuse.partition.group import Group
from jitfuse.plan.data import HostCall
from jitfuse.plan.memory import Place, nbytes_of
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import PlanWriter
from jitfuse.target import costs

_WORTH_FILLING = 1 << 10  # bytes


def lower_mark(group: Group) -> Step:
    return Step("mark", group, [], lambda plan, places: plan.add_mark())


def lower_check(group: Group, layouts: Layouts) -> Step:
    node = group.only(Check)
    windows = [window_of(operand, layouts) for operand in node.operands]

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        items = places[0], windows[0].layout
        plan.add_check(items, node.low, node.high, node.error, node.message, places[1:])

    return Step("check", group, windows, add_to)


def lower_host(group: Group, graph: Graph, layouts: Layouts) -> Step:
    node = group.only(Host)
    items, draws = sorted(graph.items(node), key=lambda item: item.position), node.draws
    fills = bool(node.fill and items and nbytes_of(items[0]) >= _WORTH_FILLING)
    function = node.fill if fills and node.fill else node.call
    results = tuple((item.position, item.shape, item.dtype) for item in items)
    call = HostCall(node.op, node.source, function, draws, fills, results, sum(map(nbytes_of, items)))
    windows = [window_of(value, layouts) for value in (*node.operands, *items)]
    forms, sizes = late_layouts([window.layout for window in windows])

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        placed, count = list(zip(places, forms)), len(node.operands)
        plan.add_host(call, placed[:count], placed[count:], places[len(forms) :])

    time_ns = costs.HOST_STEP_NS + call.result_bytes * costs.HOST_RESULT_BYTE_NS
    return Step("draw" if draws else "numpy", group, [*windows, *sizes], add_to, time_ns)


def lower_callback(group: Group, graph: Graph, layouts: Layouts) -> Step:
    node = group.only(Callback)
    items = sorted((item for item in graph.items(node) if not item.visible), key=lambda item: item.position)
    results = tuple((item.position - node.memory_count, item.shape, item.dtype) for item in items)
    call = HostCall(node.op, node.source, node.call, False, False, results, sum(map(nbytes_of, items)))
    lent = node.operands[node.memory_count :]
    windows = [window_of(value, layouts) for value in (*lent, *items)]
    forms, sizes = late_layouts([window.layout for window in windows])

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        placed = list(zip(places, forms))
        plan.add_callback(call, placed[: len(lent)], placed[len(lent) :], places[len(forms) :])

    return Step("callback", group, [*windows, *sizes], add_to, costs.CALLBACK_NS)


def lower_exit(group: Group, layouts: Layouts) -> Step:
    node = group.only(Exit)
    windows = [window_of(operand, layouts) for operand in node.operands]
    forms, sizes = late_layouts([window.layout for window in windows])

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        plan.add_exit(places[0], node.number, node.is_poll, list(zip(places, forms))[1:], places[len(forms) :])

    return Step("exit", group, [*windows, *sizes], add_to, costs.INSTRUCTION_NS)
