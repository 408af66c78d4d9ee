"""Turns a routine into a step. Lengths reach its kernel as sizes, so that one kernel serves all of them."""

from __future__ import annotations

from jitfuse.codegen import index as ix
from jitfuse.codegen.builder import U8
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Body, Buffer, Clear, Copy, Kernel, sizes_in
from jitfuse.ir.node import Compact, Map, Move, Native, Routine, Search, SmallProduct
from jitfuse.ir.strides import Layouts
from jitfuse.lower.loop_step import KernelCall
from jitfuse.lower.routines import search
from jitfuse.lower.routines.native import lower_native
from jitfuse.lower.routines.small_product import lower_small_product
from jitfuse.lower.windows import window_of
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Size, Window
from jitfuse.plan.steps import Step
from jitfuse.target import costs

_LENGTH, _TABLE_LENGTH = ix.Symbol("length", 1 << 56), ix.Symbol("table_length", 1 << 56)
_BYTES = Buffer("a0", U8), Buffer("a1", U8)


def _lowest_byte(node: Move, mapping: Map, layouts: Layouts) -> Window:
    address = ix.dot(mapping, layouts.strides[node])
    backwards = (var for var in ix.axis_vars(node.region) if ix.offset_of(ix.stride(address, var) or 0) < 0)
    corner = dict.fromkeys(ix.axis_vars(node.region), 0) | {var: var.extent - 1 for var in backwards}
    return Window(layouts.memory[node], ix.offset_of(ix.substitute(address, corner)) * node.dtype.itemsize)


def lower_routine(group: Group, layouts: Layouts, cpu: Cpu) -> Step:
    node = group.only(Routine)
    if isinstance(node, Native | Compact):
        return lower_native(group, node, layouts, cpu)
    if isinstance(node, SmallProduct):
        return lower_small_product(group, node, layouts, cpu)
    windows = [window_of(each, layouts) for each in (node, *node.operands)]
    buffers = tuple(Buffer(f"a{at}", each.dtype) for at, each in enumerate((node, *node.operands)))
    lengths, time_ns = {_LENGTH: node.size * node.dtype.itemsize}, costs.sweep_ns(node.shape)
    body: Body
    match node:
        case Search(operands=(table, values)):
            strides = tuple(window.layout[2][0] // table.dtype.itemsize for window in windows[1:])
            body = search.body(buffers, strides, (_TABLE_LENGTH, _LENGTH), node.is_right)
            lengths, time_ns = (
                {_LENGTH: values.size, _TABLE_LENGTH: table.size},
                costs.SEARCHED_VALUE_NS * values.most_items,
            )
        case Move():
            buffers, body = _BYTES, (Copy((_BYTES[0], 0), (_BYTES[1], 0), _LENGTH.index),)
            windows = [_lowest_byte(node, mapping, layouts) for mapping in (node.map, node.origin)]
            lengths = {_LENGTH: node.items * node.dtype.itemsize}
        case _:
            buffers, body = _BYTES[:1], (Clear(_BYTES[0], _LENGTH.index),)
    sizes = tuple(size for size in sizes_in(body) if size != search.COUNT)
    kernel = Kernel(buffers, (body,), sizes)
    windows += [Window(Size(lengths.get(size, size.index))) for size in sizes]
    return Step("routine", group, windows, KernelCall(kernel, cpu), time_ns, {"kernel": kernel})
