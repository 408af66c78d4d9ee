"""A recorded graph to a cache entry: its plan, the last guards that the plan needs, and the making of its result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from jitfuse import _runtime, pipeline
from jitfuse.base import limits
from jitfuse.base.errors import Reason, Unsupported
from jitfuse.base.options import Options
from jitfuse.capture import values
from jitfuse.capture.rule_state import guard_rules
from jitfuse.capture.script import Instruction, Script
from jitfuse.capture.settling import settle
from jitfuse.capture.symbols import Symbols
from jitfuse.codegen import index as ix
from jitfuse.graph import evaluate
from jitfuse.graph.graph import Graph, Output
from jitfuse.graph.layout import dense_strides
from jitfuse.graph.node import Node
from jitfuse.lower.assemble import Plan
from jitfuse.lower.steps import Size
from jitfuse.ops.array import Array
from jitfuse.ops.masked import Masked
from jitfuse.ops.program import CallersStorage, Program, Storage


@dataclass
class Report:
    """How one kind of call runs."""

    mode: str
    reasons: list[Reason] = field(default_factory=list)
    plans: list[Plan] = field(default_factory=list)


class Entry(_runtime.Entry):
    """Keeps alive, where the garbage collector sees it, all that the runtime's entry borrows."""

    def __init__(
        self, positional: int, keywords: tuple[str, ...], guards: tuple[Instruction, ...], report: Report
    ) -> None:
        super().__init__(positional, keywords, guards)
        self.keywords, self.guards, self.report = keywords, guards, report
        self.names: list[str] = []  # of the guards' slots
        self.result: tuple[Instruction, ...] = ()
        self.targets: list[Callable[..., Any]] = []

    def run_python(self, target: Callable[..., Any]) -> None:
        self.targets.append(target)  # another thread may still be inside the earlier one
        self.set_target(target)


@dataclass(frozen=True)
class Slot:
    """An object that the guards have read."""

    number: int


class _Result:
    """Describes a result as functions that add to the script, which can run only once the plan's slots are known."""

    def __init__(self, program: Program, resolve: Callable[[Any], Any]) -> None:
        self.resolve = resolve
        self._settled = program.sizes.settled if program.sizes else lambda size: size
        self.storages: dict[Storage, int] = {}
        self._described: dict[int, tuple[Any, Callable[[Script, int], int]]] = {}

    def describe(self, value: Any, depth: int = 0) -> Callable[[Script, int], int]:
        """A function from the script and the slot of the plan's first result to the value's slot."""
        value = self.resolve(value)
        if depth > limits.NESTING:
            raise Unsupported(f"a result nested more than {limits.NESTING} deep")
        if id(value) not in self._described:
            self._described[id(value)] = value, functools.cache(self._describe(value, depth))
        return self._described[id(value)][1]

    def _describe(self, value: Any, depth: int) -> Callable[[Script, int], int]:
        kind = type(value)
        if kind is Slot:
            return lambda script, first: value.number
        if kind is Array:
            return self._array(value)
        if kind is Masked:
            function, arrays = value.recipe()
            parts = [self.describe(array, depth) for array in arrays]
            return lambda script, first: script.build("call", [part(script, first) for part in parts], function)
        if kind in (tuple, list, dict) or values.is_namedtuple(kind):
            items = [self.describe(item, depth + 1) for item in (sum(value.items(), ()) if kind is dict else value)]
            op = kind.__name__ if kind in (list, dict) else "tuple"

            def container(script: Script, first: int) -> int:
                slot = script.build(op, [item(script, first) for item in items])
                return (
                    slot if kind.__name__ == op else script.build("call", [script.constant(kind), slot], tuple.__new__)
                )

            return container
        if values.is_inert(value) or issubclass(kind, np.generic | type):
            return lambda script, first: script.constant(value)
        raise Unsupported(f"the function returns a {kind.__name__} that it made")

    def _array(self, array: Array) -> Callable[[Script, int], int]:
        storage = array.storage
        position = (
            None if isinstance(storage, CallersStorage) else self.storages.setdefault(storage, len(self.storages))
        )

        def build(script: Script, first: int) -> int:
            slot = storage.slot if position is None else first + position  # type: ignore[attr-defined]
            if array.is_view:
                layout = script.layout(array.dtype, map(self._settled, array.shape), map(self._settled, array.strides))
                offset = self._settled(array.offset)
                late = [script.size(offset - ix.offset_of(offset))] if isinstance(offset, ix.Expr) else []
                slot = script.build("view", [slot, *late], (layout, array.writeable, ix.offset_of(offset)))
            if array.is_scalar and (array.is_view or position is not None):
                slot = script.build("scalar", [slot])
            return script.build("call", [slot], float) if array.is_python else slot

        return build


def _guard_overlap(program: Program, guards: Script) -> None:
    """A plan that writes holds only while no input overlaps the written one that did not before."""
    arrays = [s for s in program.inputs.values() if s.array.size and not s.is_scalar]
    for storage in arrays:
        others = [other.slot for other in arrays if other is not storage and other not in storage.overlapping]
        if storage.last_write and others:
            guards.test("apart", [storage.slot, *others])


def _slot_of(node: Node | Size, guards: Script) -> int:
    """An input that is derived from frozen arrays is looked up after the guards, and made if it is not there."""
    if isinstance(node, Size):
        return guards.size(node.index)
    if derivation := node.attrs.get("derived"):
        return guards.build(
            "derived", [source["slot"] for source in derivation.sources], (derivation, derivation.recipe)
        )
    return node["slot"]


def _finished(program: Program, description: _Result, result: Any) -> tuple[Graph, Callable[[Script, int], int]]:
    with program.active():
        build = description.describe(result)
    program.commit()
    program.graph.outputs = [Output(storage.value, storage.order) for storage in description.storages]
    return program.graph, build


def _compiled(graph: Graph, symbols: Symbols | None, options: Options) -> Plan:
    """A pass that needs the value of a size gets a plan for that value alone."""
    try:
        return pipeline.compile_graph(settle(symbols, graph), options)
    except ix.Unknown:
        if not symbols or not (free := symbols.ranges.keys() - symbols.fixed.keys()):
            raise
    for symbol in free:
        symbols.pin(symbol.index)
    return pipeline.compile_graph(settle(symbols, graph), options)


def evaluated(program: Program, given: Sequence[Any], result: Any) -> Any:
    """The result by the graph's evaluator, given what each slot holds. It is the way out of a compiler fault."""
    graph, build = _finished(program, _Result(program, lambda value: value), result)
    graph = settle(cast(Symbols | None, program.sizes), graph)
    objects = list(given)
    for value, (_, order) in zip(evaluate.run(graph, given), graph.outputs):
        objects.append(np.ndarray(value.shape, value.dtype, strides=dense_strides(value.shape, order, value.itemsize)))
        objects[-1][...] = value
    entry, script = Entry(len(objects) - 1, (), (), Report("numpy")), Script([""] * (len(objects) + 1))
    returned = build(script, len(given))
    entry.result = tuple(script.instructions)
    entry.set_plan(_runtime.Plan(0, [], [], 0, False), [], entry.result, returned)
    return entry.call(None, tuple(objects[1:]), ())


def plan_entry(
    program: Program,
    guards: Script,
    signature: tuple[int, tuple[str, ...]],
    result: Any,
    resolve: Callable[[Any], Any],
    options: Options,
) -> Entry:
    """`resolve` turns each part of `result` that was traced into an `Array` or a `Slot`."""
    description = _Result(program, resolve)
    graph, build = _finished(program, description, result)
    plan = _compiled(graph, cast(Symbols | None, program.sizes), options)
    _guard_overlap(program, guards)
    guard_rules(options.rules, guards)
    if any(step.kind in ("onednn", "reorder") for step in plan.all_steps):
        guards.test("threads", [], _runtime.num_threads())
    inputs = [_slot_of(node, guards) for node in plan.inputs]
    entry = Entry(*signature, tuple(guards.instructions), Report("plan", plans=[plan]))
    entry.names = guards.names
    script = Script([*guards.names, *["result"] * len(description.storages), "arena"])
    returned = build(script, len(guards.names))
    entry.result = tuple(script.instructions)
    entry.set_plan(plan.native, inputs, entry.result, returned)
    return entry
