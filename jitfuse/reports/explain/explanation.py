"""What `explain` returns."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import networkx as nx

from jitfuse.base.errors import Reason
from jitfuse.codegen import emit
from jitfuse.codegen.convolution import emit as emit_convolution
from jitfuse.codegen.convolution.kernel import Bands
from jitfuse.codegen.cpu import Cpu
from jitfuse.codegen.gemm import emit as emit_gemm
from jitfuse.codegen.gemm import helpers
from jitfuse.codegen.gemm.kernel import Gemm
from jitfuse.codegen.gpu import emit as emit_gpu
from jitfuse.codegen.gpu.kernel import GpuKernel, WrittenKernel
from jitfuse.frontend.history import OfferedLoop
from jitfuse.frontend.verdicts import Verdict
from jitfuse.ir.convolve import Convolve
from jitfuse.ir.node import OneDnn
from jitfuse.plan.plan import Plan
from jitfuse.reports.explain import drawing, pages
from jitfuse.reports.promotions import promotions
from jitfuse.reports.steps import describe, label, shown_steps
from jitfuse.reports.transfers import transfers
from jitfuse.reports.verdict import as_data


def _to_llvm(kernel: Any, cpu: Cpu) -> str:
    if isinstance(kernel, GpuKernel | WrittenKernel):
        return emit_gpu.to_llvm(kernel)
    if isinstance(kernel, Bands):
        return emit_convolution.to_llvm(kernel, cpu)
    if hasattr(kernel, "to_llvm"):
        return kernel.to_llvm(cpu)
    return emit_gemm.to_llvm(kernel, cpu) if isinstance(kernel, Gemm) else emit.to_llvm(kernel, cpu)


def _modules(kernel: Any, cpu: Cpu) -> list[str]:
    """Return a kernel's LLVM IR, and that of the tiles which it calls."""
    ir = _to_llvm(kernel, cpu)
    return [ir, *helpers.called_in(ir, cpu)]


@dataclass(repr=False)
class Explanation:
    """The report of `explain`. Print it, or show it in a notebook. Steps are numbered from 1."""

    name: str
    mode: str
    reasons: list[Reason]
    plans: list[Plan]
    verdict: Verdict
    recompiles: list[str] = field(default_factory=list)
    would_recompile: str | None = None
    loops: Sequence[OfferedLoop] = field(default_factory=list)
    exits: list[Reason] = field(default_factory=list)
    gpu: str | None = None  # its name
    copies_for_python: int = 0  # of arrays on the GPU, outside the plans

    def _steps(self) -> Iterator[dict[str, Any]]:
        for plan in self.plans:
            steps = [describe(step, bool(self.gpu)) for step in shown_steps([plan])]
            for step in steps if self.gpu else ():
                step["transfers"] = []
            for number, when, to_gpu, copies, nbytes, _ in transfers(plan):
                steps[number]["transfers"].append({"when": when, "to_gpu": to_gpu, "copies": copies, "bytes": nbytes})
            yield from steps

    def to_dict(self) -> dict[str, Any]:
        parts = [part for plan in self.plans for part in plan.with_bodies()]
        refusals = [refusal for plan in parts for refusal in plan.partition.refusals]
        widened = dict.fromkeys(reason for plan in parts for reason in promotions(plan.graph))
        return {
            "verdict": as_data(self.verdict),
            "name": self.name,
            "mode": self.mode,
            "reasons": [str(reason) for reason in self.reasons],
            "steps": list(self._steps()),
            "unfused": [{"op": label(node), "source": str(node.source or ""), "reason": why} for node, why in refusals],
            "rules": [
                {"name": name, "source": str(source or ""), "fired": not refusal, "reason": refusal}
                for plan in parts
                for name, source, refusal in plan.rule_outcomes
            ],
            "exits": list(map(str, self.exits)),
            "loops": [
                {"source": str(loop.source), "translated": loop.is_compiled, "reason": str(loop.reason or "")}
                for loop in self.loops
                if loop.is_compiled or loop.reason
            ],
            "promotions": [str(reason) for reason in widened],
            "recompiles": self.recompiles,
            "would_recompile": self.would_recompile,
            "lines": self._lines(),
        } | ({"gpu": self.gpu, "copies_for_python": self.copies_for_python} if self.gpu else {})

    def _lines(self) -> dict[str, str]:
        """Return the text of each line that is named, where Python still has it."""
        nodes = [node for plan in self.plans for part in plan.with_bodies() for node in part.graph]
        sources = [reason.source for reason in self.reasons]
        for node in nodes:
            sources += [node.source, *(node.report.sources if isinstance(node, OneDnn) and node.report else ())]
            sources += node.sources if isinstance(node, Convolve) else ()
        return {str(s): text for s in dict.fromkeys(sources) if s and (text := linecache.getline(*s).strip())}

    def to_text(self, fold: bool = True) -> str:
        """Return the report as `print` shows it, or with `fold=False` the whole of a long one."""
        return pages.text(self.to_dict(), fold)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return pages.html(self.to_dict())

    def _kernels(self, number: int) -> tuple[list[Any], Cpu]:
        """Return a step's kernel, with those that it calls if it is a chain, or its launches if it is on the GPU."""
        steps = [(step, plan.target.cpu) for plan in self.plans for step in shown_steps([plan])]
        if not 1 <= number <= len(steps):
            raise IndexError(f"there is no step {number}: {self.name} has {len(steps)}, numbered from 1")
        step, cpu = steps[number - 1]
        if "kernel" not in step.details:
            raise ValueError(f"step {number} is of kind {step.kind!r}, which has no generated code")
        own, called = step.details["kernel"], step.block.steps if step.block else ()
        return own if isinstance(own, list) else [own, *(each.details["kernel"] for each in called)], cpu

    def loop_ir(self, step: int) -> str:
        return "\n".join(map(str, self._kernels(step)[0]))

    def llvm_ir(self, step: int) -> str:
        kernels, cpu = self._kernels(step)
        return "\n".join(ir for kernel in kernels for ir in _modules(kernel, cpu))

    def assembly(self, step: int) -> str:
        """Return a step's machine code as text, or for a step on the GPU the PTX of each launch."""
        from jitfuse.codegen import jit
        from jitfuse.codegen.gpu.ptx import ptx_of

        kernels, cpu = self._kernels(step)
        return "\n".join(
            ptx_of(kernel)
            if isinstance(kernel, GpuKernel | WrittenKernel)
            else "\n".join(jit.assembly(ir, cpu) for ir in _modules(kernel, cpu))
            for kernel in kernels
        )

    def to_networkx(self) -> nx.DiGraph:
        """Return the compiled dataflow graph, with an edge from each operand to its user."""
        graphs = [part.graph.dag for plan in self.plans for part in plan.with_bodies()]
        return nx.compose_all([nx.DiGraph(), *graphs])

    def to_dot(self) -> str:
        """Return the graph for Graphviz, with a coloured cluster for each step."""
        return drawing.dot(self.name, self.plans)

    def draw(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Return a matplotlib figure of the graph with a colour for each step, and save it to any `path`."""
        return drawing.draw(self.name, self.plans, path)
