"""Finds an interval for each integer and bool of a graph, through its branches and loops.

It is an abstract interpretation. A test narrows its operands for the arm that it guards and for the next turn of its
loop, and a check or an exit does so for all that follows. A loop's carried values are widened until a turn keeps them
in their intervals, and then narrowed again. The interval of an array holds all its items.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import (
    COMPARISONS,
    OVERFLOWS,
    Check,
    Concatenate,
    Constant,
    Elementwise,
    Empty,
    Exit,
    Gather,
    Iota,
    Item,
    Native,
    Node,
    Parameter,
    Reduce,
    Reindex,
    Write,
)
from jitfuse.ir.regions import Branch, Region, Repeat
from jitfuse.passes.regions import intervals
from jitfuse.passes.regions.intervals import EITHER, FALSE, TRUE, Interval

_PLAIN_ROUNDS = 2  # in which a loop's intervals grow only by what its body gives
_MOST_ROUNDS = 5  # after which one that still grows becomes all of its dtype
_MOST_VISITS = 6_000  # of nodes, after which that happens at once
_DEEPEST = 2  # operations through which a fact is carried forwards again
_LARGEST_CONSTANT = 1 << 16  # items
_THRESHOLDS = (-1, 0, (1 << 32) - 1)

# None stands for a number that has not been set, which may as well have any value that suits, or for no integer.
Known = Interval | None


def is_integer(node: Node) -> bool:
    return node.dtype.kind in "biu"


def original(node: Node) -> Node:
    while isinstance(node, Elementwise) and node.op == "copy" and node.shape == node.operands[0].shape == ():
        node = node.operands[0]
    return node


def _joined(known: Iterable[Known]) -> Known:
    found = [each for each in known if each]
    return (min(low for low, _ in found), max(high for _, high in found)) if found else None


@dataclass
class Facts:
    """What holds in one graph, each time that it runs."""

    results: dict[Node, Interval] = field(default_factory=dict)  # of each elementwise node
    operands: dict[Node, list[Interval]] = field(default_factory=dict)  # of those and of checks, as they meet them
    bodies: dict[Node, Facts] = field(default_factory=dict)
    most_turns: int | None = None  # of the loop whose body this is, if the intervals bound them


class _State:
    """The intervals at one point of a graph. One that is made from another holds only what some fact adds to that."""

    def __init__(self, outer: _State | None = None) -> None:
        self._outer = outer
        self.known: dict[Node, Known] = {}
        self.twins: dict[tuple[str | Node, ...], list[Node]] = outer.twins if outer else {}  # by operation and operands

    def get(self, node: Node, depth: int = _DEEPEST) -> Known:
        node = original(node)
        if node in self.known or self._outer is None:
            return self.known.get(node)
        found = self._outer.get(node)
        if found and depth and isinstance(node, Elementwise) and all(map(is_integer, node.operands)):
            args = [self.of(operand, depth - 1) for operand in node.operands]
            return intervals.narrowed(found, intervals.result_of(node.op, node.dtype, args))
        return found

    def of(self, node: Node, depth: int = _DEEPEST) -> Interval:
        return self.get(node, depth) or intervals.of_dtype(node.dtype)

    def narrow(self, node: Node, interval: Interval) -> None:
        if not node.shape:
            self.known[original(node)] = intervals.narrowed(self.of(node), interval)

    def assuming(self, condition: Node, holds: bool) -> _State:
        (state := _State(self)).assume(condition, holds)
        return state

    def assume(self, condition: Node, holds: bool) -> None:
        pending, seen = [(condition, holds)], set[Node]()
        while pending:
            node, holds = pending.pop()
            if (node := original(node)) in seen or node.shape:
                continue
            seen.add(node)
            self.narrow(node, TRUE if holds else FALSE)
            if not isinstance(node, Elementwise) or not all(map(is_integer, node.operands)):
                continue
            if node.op == "invert" or node.op == ("bitwise_and" if holds else "bitwise_or"):
                pending += [(operand, holds != (node.op == "invert")) for operand in node.operands]
            elif node.op == "cast" or node.op in COMPARISONS:
                op, sides = "not_equal" if node.op == "cast" else node.op, [*map(self.of, node.operands), FALSE][:2]
                for operand, found in zip(
                    node.operands, intervals.given(op if holds else intervals.NEGATED[op], *sides)
                ):
                    self.narrow(operand, found)
            elif node.op in OVERFLOWS and not holds:
                self._fits(OVERFLOWS[node.op], *node.operands)

    def _fits(self, op: str, a: Node, b: Node) -> None:
        """Take note that an operation has not overflowed."""
        least, most = intervals.of_dtype(a.dtype)
        for factor, other in ((a, b), (b, a)) if op == "multiply" else ():
            if (smallest := self.of(other)[0]) > 0:
                self.narrow(factor, (-(-least // smallest), most // smallest))
        for result in self.twins.get((op, original(a), original(b)), ()):
            self.narrow(result, intervals.exactly(op, self.of(a), self.of(b)))


def _of_constant(node: Constant) -> Known:
    return (int(node.value.min()), int(node.value.max())) if 0 < node.value.size <= _LARGEST_CONSTANT else None


def _widened(old: Known, new: Known, dtype: np.dtype, stops: Sequence[int]) -> Known:
    """Return an interval that holds both, in which each end that has moved goes on to the next stop."""
    if not old or not new:
        return old or new
    least, most = intervals.of_dtype(dtype)
    low = old[0] if new[0] >= old[0] else max([least, *(stop for stop in stops if stop <= new[0])])
    return low, old[1] if new[1] <= old[1] else min([most, *(stop for stop in stops if stop >= new[1])])


def _turns_of_value(parameter: Node, following: Node, inside: _State, going_on: _State) -> int | None:
    """Return the most turns in which a carried number can keep moving as it does, and one in which a check fails."""
    if not isinstance(following, Elementwise) or original(following.operands[0]) is not parameter:
        return None
    if following.op not in ("add", "subtract", "right_shift", "floor_divide"):
        return None
    before, (least, most) = inside.of(parameter), inside.of(following.operands[1])
    if following.op in ("add", "subtract"):
        moved = intervals.exactly(following.op, before, (least, most))
        is_steady = (least > 0 or most < 0) and intervals.contains(intervals.of_dtype(following.dtype), moved)
        return (before[1] - before[0]) // min(abs(least), abs(most)) + 2 if is_steady else None
    shrinks = least > (following.op == "floor_divide") and going_on.of(following)[0] > 0
    return 8 * following.dtype.itemsize + 1 if shrinks else None


def _most_turns(repeat: Repeat, inside: _State, going_on: _State) -> int | None:
    found, outputs = list[int | None](), repeat.body.outputs
    for node in repeat.body:
        if isinstance(node, Parameter) and node.position < len(outputs) and is_integer(node) and not node.shape:
            found.append(_turns_of_value(node, original(outputs[node.position].node), inside, going_on))
        elif isinstance(node, Iota) and not node.shape and isinstance(ahead := node.expr - repeat.counter.index, int):
            found.append(max(going_on.of(node)[1] - ahead + 2, 1))
    return min(filter(None, found), default=None)


class _Analysis:
    def __init__(self) -> None:
        self._visits = 0
        self._constants: dict[Node, Known] = {}
        self._earlier: dict[Node, list[Known]] = {}  # what each loop carried when it was last looked at

    def run(self, graph: Graph, parameters: Sequence[Known]) -> tuple[Facts, _State]:
        facts, state, items = Facts(), _State(), dict[Node, list[Known]]()
        self._visits += len(graph)
        for node in graph:
            if isinstance(node, Repeat):
                facts.bodies[node], items[node] = self._loop(node, [state.get(operand) for operand in node.operands])
            elif isinstance(node, Branch):
                facts.bodies[node], items[node] = self._branch(node, state)
            elif isinstance(node, Exit) and not node.is_poll:
                state.assume(node.operands[0], False)
            elif isinstance(node, Check) and is_integer(node.operands[0]):
                facts.operands[node] = [state.of(node.operands[0])]
                state.narrow(node.operands[0], (ix.bounds(node.low)[0], ix.most(node.high)))
            elif not is_integer(node) or original(node) is not node:
                continue
            elif isinstance(node, Parameter):
                state.known[node] = parameters[node.position]
            elif isinstance(node, Item) and isinstance(node.operands[0], Region):
                state.known[node] = items[node.operands[0]][node.position]
            elif not isinstance(node, Empty) or node.shape:
                state.known[node] = self._value(node, state, facts) or intervals.of_dtype(node.dtype)
        return facts, state

    def _value(self, node: Node, state: _State, facts: Facts) -> Known:
        match node:
            case Elementwise() if all(map(is_integer, node.operands)):
                args = facts.operands[node] = [state.of(operand) for operand in node.operands]
                found = intervals.result_of(node.op, node.dtype, args)
                if node.op == "where" and args[0] == EITHER:
                    test, *choices = node.operands
                    found = _joined(state.assuming(test, c == 0).get(choices[c]) for c in range(2)) or found
                elif node.op in OVERFLOWS.values():
                    state.twins.setdefault((node.op, *map(original, node.operands)), []).append(node)
                facts.results[node] = found
                return found
            case Constant():
                if node not in self._constants:
                    self._constants[node] = _of_constant(node)
                return self._constants[node]
            case Iota():
                return intervals.result_of("copy", node.dtype, [ix.bounds(node.expr)])
            case Reindex() | Gather():
                return state.of(node.operands[0])
            case Reduce(op="argmax" | "argmin") | Native(op="argsort"):
                return 0, max(node.operands[0].most_items - 1, 0)
            case Concatenate():
                return _joined(map(state.of, node.operands))
            case Write(op="copy", visible=False) if node.operands[1].dtype == node.dtype:
                return _joined(map(state.of, node.operands[:2]))
        return None

    def _branch(self, branch: Branch, state: _State) -> tuple[Facts, list[Known]]:
        taken, passed_by = (state.assuming(branch.condition, holds) for holds in (True, False))
        facts, inside = self.run(branch.body, [taken.get(operand) for operand in branch.operands])
        pairs = zip(branch.body.outputs, branch.carried)
        return facts, [_joined([inside.get(output), passed_by.get(operand)]) for (output, _), operand in pairs]

    def _turn(self, repeat: Repeat, carried: list[Known], given: list[Known]) -> tuple[Facts, list[Known], list[Known]]:
        """Return the facts of a turn, and what it may hand to the next turn and to the code after the loop."""
        facts, inside = self.run(repeat.body, [*carried, *given[len(carried) :]])
        outputs = [node for node, _ in repeat.body.outputs]
        going_on = inside if repeat.test is None else inside.assuming(outputs[repeat.test], True)
        if repeat.test is not None:
            facts.most_turns = _most_turns(repeat, inside, going_on)
        following = [_joined([first, going_on.get(node)]) for first, node in zip(given, outputs)]
        return facts, following, [_joined([first, inside.get(node)]) for first, node in zip(given, outputs)]

    def _loop(self, repeat: Repeat, given: list[Known]) -> tuple[Facts, list[Known]]:
        first, dtypes = given[: len(repeat.carried)], [operand.dtype for operand in repeat.carried]
        carried = [_joined(pair) for pair in zip(first, self._earlier.get(repeat, first))]
        stops, rounds = [*_THRESHOLDS, *(end for known in first for end in known or ())], 0
        while True:
            facts, following, results = self._turn(repeat, carried, given)
            grown = [_joined(pair) for pair in zip(carried, following)]
            if grown == carried:
                break
            rounds = _MOST_ROUNDS if self._visits > _MOST_VISITS else rounds + 1
            if rounds > _PLAIN_ROUNDS:
                ends = stops if rounds < _MOST_ROUNDS else ()
                grown = [_widened(old, new, dtype, ends) for old, new, dtype in zip(carried, grown, dtypes)]
            carried = grown
        self._earlier[repeat] = carried
        if following != carried and self._visits <= _MOST_VISITS:
            facts, _, results = self._turn(repeat, following, given)
        return facts, results


def analyse(graph: Graph) -> Facts:
    return _Analysis().run(graph, ())[0]
