"""Writes an integer that grows by a fixed step in each turn in terms of the counter.

Where the loop goes on only while such an integer is below a constant, as in `while n < 60 and ...`, that bounds the
count. The loop may then be short enough to need no poll, and the integer is known not to overflow.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir import symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Elementwise, Node
from jitfuse.ir.regions import UNBOUNDED, Repeat
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.regions.folding import FoldingGraph
from jitfuse.passes.regions.logic import TRUE, Formula, Logic
from jitfuse.passes.regions.rewriting import carried_parameters

_LARGEST_CONSTANT = 1 << 40
# For each comparison: the direction in which its left side must move to make it false, and whether it is strict.
_SIDES = {"less": (1, True), "less_equal": (1, False), "greater": (-1, True), "greater_equal": (-1, False)}


def _constant(node: Node) -> int | None:
    return int(value) if (value := node.literal) is not None and abs(int(value)) < _LARGEST_CONSTANT else None


def _offset(node: Node, logic: Logic, fact: Formula) -> tuple[Node, int]:
    """Return a node and a constant that add up to this int64 where the fact holds."""
    node = logic.assuming(node, fact)
    if node.op == "copy" and isinstance(node, Elementwise):
        return _offset(node.operands[0], logic, fact)
    if (
        node.op in ("add", "subtract")
        and isinstance(node, Elementwise)
        and (step := _constant(node.operands[1])) is not None
    ):
        base, offset = _offset(node.operands[0], logic, fact)
        return base, offset + (step if node.op == "add" else -step)
    return node, 0


def _most_turns(logic: Logic, goes_on: Formula, steps: dict[Node, tuple[int, int]]) -> int:
    most = UNBOUNDED
    for atom in list(logic.atoms):
        if atom.op not in _SIDES or atom.operands[0].dtype != np.int64 or (end := _constant(atom.operands[1])) is None:
            continue
        base, offset = _offset(atom.operands[0], logic, goes_on)
        holds = logic.implies(goes_on, logic.of(atom))
        if base in steps and (holds or logic.excludes(goes_on, logic.of(atom))):
            (start, step), (side, is_strict) = steps[base], _SIDES[atom.op]
            side, is_strict = (side, is_strict) if holds else (-side, not is_strict)
            if side * step > 0:  # the last turn that may be followed by another, and then that one
                most = min(most, max((side * (end - start - offset) - is_strict) // abs(step) + 2, 1))
    return most


def _counted(repeat: Repeat, operands: list[Node]) -> Repeat | None:
    body, logic = repeat.body, Logic()
    goes_on = TRUE if repeat.test is None else logic.of(body.outputs[repeat.test].node)
    steps: dict[Node, tuple[int, int]] = {}  # the first value of a parameter, and its step
    for parameter in carried_parameters(body):
        if parameter.dtype == np.int64 and not parameter.shape and parameter.position not in repeat.memories:
            base, step = _offset(body.outputs[parameter.position].node, logic, goes_on)
            if base is parameter and step and (start := _constant(operands[parameter.position])) is not None:
                steps[parameter] = start, step
    most, count, counter = _most_turns(logic, goes_on, steps), repeat.count, repeat.counter
    if most < repeat.most_turns:
        count, counter = ix.minimum(count, most), ix.Symbol(counter.text, most)
    if not steps or counter.extent >= _LARGEST_CONSTANT:
        return None

    def rewrite(new: Graph, node: Node, args: list[Node]) -> Node:
        if node in steps:
            return new.iota((), steps[node][0] + steps[node][1] * counter.index)
        return symbols.bind_node(new, node, args, {repeat.counter: counter.index} if counter != repeat.counter else {})

    body = remove_dead_code(body.rewritten(rewrite, FoldingGraph()))
    return replace(repeat, operands=operands, body=body, count=count, counter=counter)


def substitute_induction_variables(graph: Graph) -> Graph:
    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        counted = _counted(node, operands) if isinstance(node, Repeat) else None
        return counted and new.insert(counted)

    return graph.rewritten(rewrite) if graph.has(Repeat) else graph
