"""Passes arrays through the arms of an `if` so that joining them takes no pass over memory, and no copy."""

from __future__ import annotations

from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Empty, Exit, Input, Item, Node, Parameter, Reindex
from jitfuse.ir.regions import Branch
from jitfuse.passes.motion import Motion
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.logic import Formula, Logic, guard_of, is_choice


def _can_be_taken_over(motion: Motion, value: Node, branch: Branch, choice: Node) -> bool:
    """Return whether the branch can overwrite a value with no copy, which would cost as much as the choice does."""
    graph = motion.graph
    is_lent = isinstance(value, Input) or (isinstance(value, Parameter) and value.position >= len(graph.outputs))
    if is_lent or value.visible or any(value is output for output, _ in graph.outputs):
        return False
    later = (user for user in graph.users(value) if motion.position[user] > motion.position[branch])
    return all(user is choice or isinstance(user, Branch | Exit) for user in later)


def carry_alternatives(graph: Graph) -> Graph:
    """Turn `where(c, item, other)`, for the item of a branch on `c` that starts from nothing, into that item alone.

    The branch then starts from `other`. For an `if` with an `else`, the later arm starts from the earlier one's item.
    """
    choices = [node for node in graph if is_choice(node) and node.shape]
    if not choices or not graph.has(Branch):
        return graph
    logic, motion = Logic(), Motion(graph)
    starts: dict[Node, dict[int, Node]] = {}  # for a branch, its new operands
    chosen: dict[Node, Node] = {}
    for choice in choices:
        test, then, otherwise = choice.operands
        for item, other, fact in (then, otherwise, logic.of(test)), (otherwise, then, logic.negation(logic.of(test))):
            if not (isinstance(item, Item) and isinstance(branch := item.operands[0], Branch)):
                continue
            is_blank = isinstance(item.replaced, Empty) and item.position not in starts.get(branch, ())
            if not is_blank or logic.of(branch.condition) != fact or item.shape != other.shape:
                continue
            if not _can_be_taken_over(motion, other, branch, choice):
                continue
            if (moved := motion.needed_before(branch, [other])) is not None and chosen.keys().isdisjoint(moved):
                motion.move(branch, moved)
                starts.setdefault(branch, {})[item.position] = other
                chosen[choice] = item
                break

    now: dict[Node, Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        for position, other in starts.get(node, {}).items():
            operands[position] = now[other]
        now[node] = now[chosen[node]] if node in chosen else new.copy_of(node, operands)
        return now[node]

    # Hoisting gives an arm one parameter for a value that it now both carries and reads.
    return hoist_invariants(motion.result().rewritten(rewrite)) if chosen else graph


def read_latest_versions(graph: Graph) -> Graph:
    """Let an `else`, or an exit, read a buffer as the other arm leaves it, so that the old version need not be kept."""
    if not graph.has(Branch | Exit) or not any(node.shape and guard_of(node) for node in graph):
        return graph
    logic = Logic()
    following: dict[Node, tuple[Node, Formula]] = {}  # the next version of a buffer, and when it differs

    def latest(new: Graph, node: Node, fact: Formula) -> Node:
        if isinstance(node, Reindex):
            return (
                new.copy_of(node, [source]) if (source := latest(new, node.viewed, fact)) is not node.viewed else node
            )
        while node in following and logic.excludes(fact, following[node][1]):
            node = following[node][0]
        return node

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if isinstance(node, Branch | Exit):
            fact, first = logic.of(operands[-1 if isinstance(node, Branch) else 0]), len(node.carried)
            operands[first:] = [latest(new, operand, fact) for operand in operands[first:]]
        result = new.copy_of(node, operands)
        if result.shape and (guard := guard_of(result)) and result.replaced:
            following.setdefault(result.replaced, (result, logic.of(guard)))
        return result

    return graph.rewritten(rewrite)
