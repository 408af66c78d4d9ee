"""The copies between the host and the GPU that a plan's latest call made, each at the step that needed it."""

from __future__ import annotations

from typing import NamedTuple

from jitfuse.plan.plan import Plan
from jitfuse.plan.steps import Step
from jitfuse.reports.display import size
from jitfuse.reports.steps import shown_steps


class Transfer(NamedTuple):
    step: int  # among the plan's shown steps, from 0
    when: str  # "before", "during" or "after" that step
    to_gpu: bool
    copies: int
    bytes: int
    native: tuple[int, ...]  # the runtime's steps that made the copies


def _is_inside(step: Step, native: int) -> bool:
    """Return whether a runtime step is part of a region, and not the one that brings its operands beforehand."""
    return step.body is not None and native in step.native and not (step.uses and native == step.native.start)


def _place(steps: list[Step], native: int) -> tuple[int, str]:
    """Return where a copy is shown. That of a step which is not shown goes with the next one that is."""
    for number, step in enumerate(steps):
        if native < step.native.stop:
            return number, "during" if _is_inside(step, native) else "before"
    return len(steps) - 1, "after"


def transfers(plan: Plan) -> list[Transfer]:
    steps, found = shown_steps([plan]), dict[tuple[int, str, bool], Transfer]()
    for native, to_gpu, copies, nbytes in plan.on_gpu.last_transfers() if plan.on_gpu and steps else ():
        key = *_place(steps, native), to_gpu
        old = found.get(key, Transfer(*key, 0, 0, ()))
        found[key] = Transfer(*key, old.copies + copies, old.bytes + nbytes, (*old.native, native))
    return list(found.values())


def direction(to_gpu: bool) -> str:
    return "to the GPU" if to_gpu else "from the GPU"


def for_python(copies: int) -> str:
    return f"{copies:,} {'copy' if copies == 1 else 'copies'} to or from the GPU, of arrays that Python reads or makes"


def amount(copies: int, nbytes: int) -> str:
    return f"{size(nbytes)} in {copies:,} {'copy' if copies == 1 else 'copies'}"
