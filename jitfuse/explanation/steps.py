"""Steps and nodes in the user's terms."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jitfuse.ir.node import Node, Reduce
from jitfuse.ir.regions import Repeat
from jitfuse.lower.steps import Body, Lowered, Step

_REDUCTIONS = {
    "add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "bitwise_or": "any", "bitwise_and": "all",
}  # fmt: skip


def is_bookkeeping(node: Node) -> bool:
    """The user did not write it."""
    converts_a_number = node.op == "cast" and node.shape == ()
    is_part_of_a_product = node.op == "multiply" and bool(node.label)
    return node.op in ("reindex", "copy", "index") or converts_a_number or is_part_of_a_product


def label(node: Node) -> str:
    return node.label or (_REDUCTIONS.get(node.op, node.op) if isinstance(node, Reduce) else node.op)


def shown_steps(plans: Iterable[Lowered]) -> list[Step]:
    return [step for plan in plans for step in plan.steps if step.kind not in ("check", "mark")]


def _describe_repeat(step: Step, body: Body) -> dict[str, Any]:
    node, inner = step.group.only(Repeat), list(map(describe, shown_steps([body.turn])))
    turns = f"{node.count} turns" if isinstance(node.count, int) else "turns counted when it runs"
    how = "as one generated function" if "kernel" in step.details else f"of {len(inner)} step" + "s" * (len(inner) != 1)
    return {
        "kind": step.kind,
        "ops": [op for each in inner for op in each["ops"]],
        "source": list(dict.fromkeys(line for each in inner for line in each["source"])),
        "notes": [f"{turns}, {how}"],
        "steps": inner,
    }


def describe(step: Step) -> dict[str, Any]:
    if step.body:
        return _describe_repeat(step, step.body)
    nodes = [node for node in step.group.members if not is_bookkeeping(node)] or list(step.group.nodes)
    details = {name: value for name, value in step.details.items() if name != "kernel"}
    sources = details.pop("source", [node.source for node in nodes])
    lines = list(dict.fromkeys(str(source) for source in sources if source))
    return {"kind": step.kind, "ops": list(map(label, nodes)), "source": lines, **details}
