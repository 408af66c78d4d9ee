"""Lowers a group with a product in it to a kernel, through every stage in order."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.codegen.gemm import emit
from jitfuse.codegen.gemm.kernel import BATCH, SUMS, Gemm, Method
from jitfuse.codegen.loops import Buffer
from jitfuse.ir.contraction import size, unjoined
from jitfuse.ir.graph import broadcast_index
from jitfuse.ir.node import Contract, Node
from jitfuse.ir.strides import Layouts
from jitfuse.lower import sinks as nests
from jitfuse.lower.expressions import Expressions, part_dtype
from jitfuse.lower.gemm.nests import ITEM
from jitfuse.lower.gemm.problem import Problem
from jitfuse.lower.gemm.tiling import tiled
from jitfuse.lower.terms import Term, Terms
from jitfuse.partition.group import Group
from jitfuse.partition.products import loops_at
from jitfuse.partition.sites import Site
from jitfuse.plan.memory import Place, Size, Window
from jitfuse.plan.steps import Step
from jitfuse.plan.writer import KernelSource, PlanWriter
from jitfuse.target import costs
from jitfuse.target.machine import Target


class _GemmExpressions(Expressions):
    """The terms of a GEMM's group, in which the product itself is a load from the sums of the current block."""

    def _term(self, node: Node, site: Site, part: int) -> Term:
        if not self.group.product or node is not self.group.product.node:
            return super()._term(node, site, part)
        return self.terms.load(Buffer(SUMS, part_dtype(node.dtype)), ITEM.index + part)


def _problem(group: Group, expressions: Expressions) -> Problem:
    assert group.product is not None
    node, site, _ = group.product
    assert isinstance(node, Contract) and node.nest
    nest = node.nest
    batch = unjoined([nest.batch], [ix.Var(BATCH, size(nest.batch)).index])

    def factor(operand: Node, unused: tuple[ix.Var, ...]) -> tuple[Term, ...]:
        index = [ix.substitute(at, batch | dict.fromkeys(unused, 0)) for at in nest.position]
        at = Site(broadcast_index(index, operand.shape), ())
        return tuple(expressions.term(operand, at, part) for part in range(1 + (node.dtype.kind == "c")))

    values = loops_at(node, site, [ix.substitute(at, batch) for at in nest.position[: node.ndim]])
    assert values is not None
    sinks = [sink for root in reversed(group.roots) for sink in expressions.sinks(root)]
    sinks = nests.changed(expressions.terms, sinks, values, {})
    a, b = factor(node.operands[0], nest.columns), factor(node.operands[1], nest.rows)
    loops = nest.rows, nest.columns, nest.depth
    return Problem(a, b, node.dtype, size(nest.batch), *loops, sinks, node.prepared, node.skips_zeros)


def _notes(gemm: Gemm, node: Node) -> list[str]:
    assert isinstance(node, Contract)
    packed = [name for name, operand in (("rows", gemm.a), ("columns", gemm.b)) if operand.is_packed]
    how = [
        f"tiles of {gemm.tile.rows} x {gemm.tile.columns}" + (" dot products" if gemm.method == Method.DOTS else ""),
        f"packs its {' and '.join(packed)}" if packed else "packs nothing at run time",
        *(["multiplies one triangle"] if gemm.symmetric else []),
        *(["skips the zeros of its rows where there are many"] if gemm.method == Method.SPARSE else []),
    ]
    return [node.why, ", ".join(how)]


def lower_gemm(group: Group, layouts: Layouts, loaded: Container[Node], options: Options, target: Target) -> Step:
    assert group.product is not None
    terms, cpu = Terms(), target.cpu
    expressions = _GemmExpressions(group, layouts, loaded, terms)
    problem = _problem(group, expressions)
    time_ns = problem.time_ns(cpu)
    busy = 1 if target.is_serial else max(int(2 * time_ns / costs.THREADS_NS), 1)  # the threads that it has work for
    gemm = tiled(problem, terms, cpu, min(max(target.threads, 2), busy))
    gemm = replace(gemm, buffers=tuple(expressions.buffers.values()), fastmath=options.fastmath)
    source = KernelSource(str(gemm), 1, lambda: emit.to_llvm(gemm, cpu), costs.TILE_LINES)
    tasks = min(gemm.blocks, busy) if isinstance(gemm.blocks, int) else 0

    def add_to(plan: PlanWriter, places: list[Place]) -> None:
        plan.add_kernel(source, 0, places, busy > 1 and tasks != 1, 0, tasks)

    details = {"kernel": gemm, "notes": _notes(gemm, group.product.node)}
    windows = [*map(Window, expressions.buffers), *(Window(Size(size.index)) for size in gemm.sizes)]
    return Step("gemm", group, windows, add_to, time_ns, details)
