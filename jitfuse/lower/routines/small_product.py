"""The kernel of a `SmallProduct`: each row of the result is one vector, a sum of the second operand's rows.

A complex row is a vector of its parts, as they lie in memory. The real and the imaginary parts of the first operand
each give a sum, and the second of those is multiplied by i.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.loops import Buffer, Compute, Immediate, Kernel, Load, Loop, Statement, Store, sizes_in
from jitfuse.ir.node import Node, Reindex, SmallProduct
from jitfuse.ir.strides import Layouts
from jitfuse.lower.expressions import part_dtype
from jitfuse.lower.loop_step import KernelCall
from jitfuse.partition.group import Group
from jitfuse.plan.memory import Size, Window
from jitfuse.plan.steps import Step
from jitfuse.target import costs

_MOST_UNROLLED = 36  # multiply-adds of vectors


def _is_in_place(node: Node, layouts: Layouts) -> bool:
    return isinstance(node, Reindex) and (node in layouts.symbolic_views or layouts.window(node) is not None)


def lower_small_product(group: Group, node: SmallProduct, layouts: Layouts, cpu: Cpu) -> Step:
    matrices, dtype = (node, *node.operands), part_dtype(node.dtype)
    (rows, columns), depth, parts = node.shape, node.operands[0].shape[1], node.dtype.itemsize // dtype.itemsize
    memories = [layouts.memory[each.viewed if _is_in_place(each, layouts) else each] for each in matrices]
    buffers = {memory: Buffer(f"a{at}", dtype) for at, memory in enumerate(dict.fromkeys(memories))}
    lane, numbers = ix.Var("lane", columns * parts), itertools.count()

    def place(position: int, row: ix.Index, column: ix.Index, part: ix.Index) -> tuple[Buffer, ix.Index]:
        matrix, at = matrices[position], (row, column)
        if isinstance(matrix, Reindex) and _is_in_place(matrix, layouts):
            address = ix.dot(ix.compose(matrix.map, matrix.shape, at), layouts.strides[matrix.viewed])
        else:
            address = ix.dot(at, layouts.strides[matrix])
        return buffers[memories[position]], parts * address + part

    def row_of_result(row: ix.Index) -> Iterator[Statement]:
        sums = ["zero"] * parts
        for k, part in itertools.product(range(depth), range(parts)):
            factor, total = f"v{next(numbers)}", f"v{next(numbers)}"
            yield Load(factor, *place(1, row, k, part))
            yield Compute(total, dtype, "fma", (factor, f"row{k}", sums[part]))
            sums[part] = total
        if parts > 1:
            turned, total = f"v{next(numbers)}", f"v{next(numbers)}"
            yield from (Compute(turned, dtype, "times_i", (sums[1],)), Compute(total, dtype, "add", (sums[0], turned)))
        yield Store(*place(0, row, lane.index // parts, lane.index % parts), total)

    statements: list[Statement] = [Immediate("zero", dtype, dtype.type(0))]
    statements += [Load(f"row{k}", *place(2, k, lane.index // parts, lane.index % parts)) for k in range(depth)]
    if rows * depth * parts <= _MOST_UNROLLED:
        statements += [statement for row in range(rows) for statement in row_of_result(row)]
    else:
        statements.append(Loop(row := ix.Var("row", rows), tuple(row_of_result(row.index))))
    body = (Loop(lane, tuple(statements), lanes=lane.extent),)
    kernel = Kernel(tuple(buffers.values()), (body,), sizes_in(body))
    windows = [*map(Window, buffers), *(Window(Size(size.index)) for size in kernel.sizes)]
    time_ns = rows * depth * parts * -(-columns * node.dtype.itemsize // cpu.vector_bytes) * costs.INSTRUCTION_NS
    return Step("routine", group, windows, KernelCall(kernel, cpu), time_ns, {"kernel": kernel})
