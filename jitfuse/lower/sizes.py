"""The steps that work out sizes while the plan runs. The guards work out those that the call alone decides."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import I64
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Body, Buffer, Compute, Immediate, Kernel, Load, Position, Store, sizes_in
from jitfuse.ir.node import Define
from jitfuse.ir.strides import Layouts
from jitfuse.lower.loop_step import KernelCall
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Size, Window
from jitfuse.plan.steps import Step
from jitfuse.target import costs

_RESULT, _SOURCE = Buffer("a0", I64), Buffer("a1", I64)


def clamping(value: str, symbol: ix.Symbol) -> Body:
    """Return the statements that make a value, clamped to the symbol's range, the value of the symbol."""
    low, high, raised = (f"{symbol}_{part}" for part in ("low", "high", "raised"))
    if symbol.low == 0:
        return Immediate(high, I64, I64.type(symbol.high)), Compute(symbol.text, I64, "confine", (value, high))
    return (
        Immediate(low, I64, I64.type(symbol.low)),
        Immediate(high, I64, I64.type(symbol.high)),
        Compute(raised, I64, "maximum", (value, low)),
        Compute(symbol.text, I64, "minimum", (raised, high)),
    )


def lower_define(group: Group, layouts: Layouts, cpu: Cpu) -> Step:
    node = group.only(Define)
    size, symbol = Size(node.symbol.index), node.symbol
    if size.is_given:  # its range holds one value
        return Step("size", group, [], lambda plan, places: None)
    symbol = ix.Symbol("size", symbol.extent, symbol.low)
    body = Load("value", _SOURCE, 0), *clamping("value", symbol), Store(_RESULT, 0, symbol.text)
    emit = KernelCall(Kernel((_RESULT, _SOURCE), (body,)), cpu)
    windows = [Window(size), window_of(node.operands[0], layouts)]
    return Step("size", group, windows, emit, costs.SIZE_STEP_NS, sets=(size,))


def _computing(size: Size, group: Group, cpu: Cpu) -> Step:
    body = Position("size", size.index), Store(_RESULT, 0, "size")
    kernel = Kernel((_RESULT,), (body,), sizes_in(body))
    windows = [Window(size), *(Window(Size(symbol.index)) for symbol in kernel.sizes)]
    return Step("size", group, windows, KernelCall(kernel, cpu), costs.SIZE_STEP_NS, sets=(size,))


def with_sizes(steps: list[Step], cpu: Cpu) -> list[Step]:
    """Return the steps, each after those that work out the expressions of symbols that it reads."""
    result = []
    for step in steps:
        sizes = dict.fromkeys(window.memory for window in step.windows if isinstance(window.memory, Size))
        computed = [s for s in sizes if not s.is_given and not isinstance(ix.lone_atom(s.index), ix.Symbol)]
        result += [*(_computing(size, step.group, cpu) for size in computed), step]
    return result
