"""Steps and nodes in the user's terms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jitfuse.ir.node import Node, Reduce
from jitfuse.ir.regions import Region, Repeat
from jitfuse.plan.plan import Plan
from jitfuse.plan.steps import Lowered, RegionBody, Step
from jitfuse.reports.tasks import describe_tasks

_REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "bitwise_or": "any", "bitwise_and": "all",
}  # fmt: skip


def is_bookkeeping(node: Node) -> bool:
    """Return whether the node is one that the user did not write."""
    converts_a_number = node.op == "cast" and node.shape == ()
    is_part_of_a_product = node.op == "multiply" and bool(node.label)
    return node.op in ("reindex", "copy", "index") or converts_a_number or is_part_of_a_product


def label(node: Node) -> str:
    return node.label or (_REDUCTIONS.get(node.op, node.op) if isinstance(node, Reduce) else node.op)


def _is_shown(step: Step) -> bool:
    return step.kind not in ("check", "mark", "size") and not step.is_poll


def shown_steps(plans: Iterable[Plan | Lowered]) -> list[Step]:
    return [step for plan in plans for step in plan.steps if _is_shown(step)]


def _turns(region: Region) -> str:
    if not isinstance(region, Repeat):
        return "taken if its test holds"
    if region.test is not None:
        return "turns until its test fails"
    return f"{region.count} turns" if isinstance(region.count, int) else "turns counted when it runs"


def _only_copies(step: Step) -> bool:
    return step.kind in ("loop", "kernel") and all(map(is_bookkeeping, step.group.members))


def device_of(step: Step) -> str:
    """Return where a step of a plan for the GPU runs. A region runs wherever its steps do."""
    inner = shown_steps([step.body.turn]) if step.body and not step.on_gpu else []
    devices = {device_of(each) for each in inner if each.kind != "exit"} or {"GPU" if step.on_gpu else "CPU"}
    return devices.pop() if len(devices) == 1 else "GPU and CPU"


def _describe_region(step: Step, body: RegionBody, is_for_gpu: bool) -> dict[str, Any]:
    steps = shown_steps([body.turn])
    loops = [each for each in steps if each.kind == "repeat"]
    if step.kind == "branch" and len(loops) == 1 and all(each is loops[0] or _only_copies(each) for each in steps):
        return describe(loops[0], is_for_gpu)  # the branch only asks whether there is a first turn
    turns, inner = _turns(body.region), [describe(each, is_for_gpu) for each in steps]
    how = f"of {len(inner)} {'step' if len(inner) == 1 else 'steps'}"
    if body.is_light:
        how = "as one generated function, on all threads" if body.is_shared else "as one generated function"
    return {
        "kind": step.kind,
        "ops": [op for each in inner for op in each["ops"]],
        "source": list(dict.fromkeys(line for each in inner for line in each["source"])),
        "notes": [f"{turns}, {how}", *step.details.get("notes", ())],
        "steps": inner,
    }


def describe(step: Step, is_for_gpu: bool = False) -> dict[str, Any]:
    place = {"device": device_of(step)} if is_for_gpu else describe_tasks(step)
    if step.body:
        return _describe_region(step, step.body, is_for_gpu) | place
    members = [node for each in (step.block.steps if step.block else [step]) for node in each.group.members]
    nodes = [node for node in members if not is_bookkeeping(node)] or list(step.group.nodes)
    details = {name: value for name, value in step.details.items() if name != "kernel"}
    sources = details.pop("source", [node.source for node in nodes])
    lines = list(dict.fromkeys(str(source) for source in sources if source))
    return {"kind": step.kind, "ops": list(map(label, nodes)), "source": lines, **details, **place}
