"""`explain`: how a call would run, and why."""

from __future__ import annotations

import copy
import gc
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jitfuse import _runtime
from jitfuse.base.errors import Reason
from jitfuse.base.options import Options
from jitfuse.cache import Cache

if TYPE_CHECKING:
    from jitfuse.graph.node import Node
    from jitfuse.lower.assemble import Plan
    from jitfuse.lower.steps import Step

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min", "bitwise_or": "any", "bitwise_and": "all"}


def _is_bookkeeping(node: Node) -> bool:
    """The user did not write it."""
    converts_a_number = node.op == "cast" and node.shape == ()
    return node.op in ("reindex", "copy", "index") or converts_a_number or (node.op == "multiply" and "label" in node.attrs)


def _label(node: Node) -> str:
    return node.attrs.get("label") or (_REDUCTIONS.get(node.op, node.op) if node.kind == "reduce" else node.op)


def _step(step: Step) -> dict[str, Any]:
    nodes = [node for node in reversed(step.group.nodes) if not _is_bookkeeping(node)] or list(step.group.nodes)
    details = {name: value for name, value in step.details.items() if name != "kernel"}
    sources = details.pop("source", [node.source for node in nodes])
    return {"kind": step.kind, "ops": list(map(_label, nodes)), "source": list(dict.fromkeys(str(s) for s in sources if s)), **details}


@dataclass(repr=False)
class Explanation:
    name: str
    mode: str
    reasons: list[Reason]
    plans: list[Plan]

    def to_dict(self) -> dict[str, Any]:
        refusals = [refusal for plan in self.plans for refusal in plan.partition.refusals]
        return {
            "mode": self.mode,
            "reasons": [str(reason) for reason in self.reasons],
            "steps": [_step(step) for plan in self.plans for step in plan.steps if step.kind != "check"],
            "unfused": [{"op": _label(node), "source": str(node.source or ""), "reason": why} for node, why in refusals],
        }

    def __repr__(self) -> str:
        report = self.to_dict()
        titles = {"plan": "one plan", "segments": "compiled segments, with Python between them", "numpy": "plain NumPy"}
        lines = [f"{self.name}: {titles[self.mode]}", *(f"  because: {reason}" for reason in report["reasons"])]
        for number, step in enumerate(report["steps"], 1):
            lines.append(f"  {number}. {step['kind']:<7} {' '.join(step['ops'])}  [{', '.join(step['source'])}]")
            lines += [f"     {note}" for note in step.get("notes", ())]
        lines += [f"  stored: {item['op']} [{item['source']}], as {item['reason']}" for item in report["unfused"]]
        return "\n".join(lines)


def _arrays_in(root: Any) -> Iterator[np.ndarray]:
    seen, stack = set(), [root]
    while stack:
        value = stack.pop()
        if id(value) not in seen and not isinstance(
            value, type | types.ModuleType | types.FunctionType | _runtime.Dispatcher
        ):
            seen.add(id(value))
            if type(value) is np.ndarray:
                yield value
            stack += gc.get_referents(value)


def _copy_exactly(root: Any) -> Any:
    """A deep copy whose arrays keep their strides, flags and overlap, since the plan depends on those."""
    memo: dict[int, Any] = {}
    blocks: list[tuple[int, int, list[np.ndarray]]] = []
    for array in sorted(_arrays_in(root), key=np.lib.array_utils.byte_bounds):
        low, high = np.lib.array_utils.byte_bounds(array)
        if _runtime.frozen_owner(array) is not None or not array.size:
            memo[id(array)] = array
        elif not array.dtype.hasobject:
            start, end, members = blocks.pop() if blocks and low < blocks[-1][1] else (low - low % 64, high, [])
            blocks.append((start, max(end, high), [*members, array]))
    for start, end, members in blocks:
        memory = np.zeros(end - start, np.uint8)
        for array in members:
            twin = np.ndarray(
                array.shape, array.dtype, memory, array.__array_interface__["data"][0] - start, array.strides
            )
            twin[...] = array
            twin.flags.writeable = array.flags.writeable
            memo[id(array)] = twin
    return copy.deepcopy(root, memo)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What `function(*args, **kwargs)` fuses, what it does not, and why. `function` may be compiled or plain.

    A call that is one plan is compiled and not run. Any other runs once, on copies of the arguments.
    """
    from jitfuse.capture.call import capture

    if not callable(function):
        raise TypeError(f"jitfuse.explain takes a function, not {function!r}")
    if isinstance(function, types.MethodType):
        return explain(function.__func__, function.__self__, *args, **kwargs)
    cache = function._cache if type(function) is _runtime.Dispatcher else Cache(function, Options())  # type: ignore[attr-defined]
    if objection := cache.objection():
        return Explanation(cache.name, "numpy", [objection], [])
    args, kwargs = _copy_exactly((args, kwargs))
    outcome = capture(cache.function, cache.new_history(), args, kwargs, dry=True)
    outcome.result()
    assert outcome.entry is not None
    report = outcome.entry.report
    return Explanation(cache.name, report.mode, report.reasons, report.plans)
