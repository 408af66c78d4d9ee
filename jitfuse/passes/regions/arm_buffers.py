"""Passes arrays through the arms of an `if` so that joining them takes no pass over memory, and no copy."""

from __future__ import annotations

from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Elementwise, Empty, Exit, Input, Item, Node, Parameter, Reindex, Write
from jitfuse.ir.regions import Branch
from jitfuse.passes.motion import Motion
from jitfuse.passes.regions.hoisting import hoist_invariants
from jitfuse.passes.regions.logic import Formula, Logic, guard_of, is_choice
from jitfuse.passes.regions.rewriting import BodyBuilder, add_region, rewrite_bodies
from jitfuse.target import costs


def _can_be_taken_over(motion: Motion, value: Node, branch: Node, choice: Node) -> bool:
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


def branch_on_large_choices(graph: Graph) -> Graph:
    """Turn a body's result `where(c, stored, old)`, of large buffers, into a branch that copies only if `c` holds.

    That is what is left of `if loss < least: best = w.copy()`.
    """
    return rewrite_bodies(graph, lambda body: _with_branches(branch_on_large_choices(body)))


def _with_branches(graph: Graph) -> Graph:
    results = [node for node, _ in graph.outputs]
    choices = [node for node in results if is_choice(node) and costs.sweep_ns(node.shape) >= costs.LARGE_CHOICE_NS]
    if not choices:
        return graph
    motion = Motion(graph)

    def is_buffer(node: Node) -> bool:
        return isinstance(node, Parameter | Item | Write | Input)

    def ends_at(old: Node, choice: Node) -> bool:
        is_last = all(motion.position[user] <= motion.position[choice] for user in graph.users(old))
        return is_buffer(old) and is_last and _can_be_taken_over(motion, old, choice, choice)

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node | None:
        for taken, kept in [(1, 2), (2, 1)] if node in choices else ():
            source, old = node.operands[taken], node.operands[kept]
            while source.op == "copy" and isinstance(source, Elementwise):
                source = source.operands[0]
            if source.shape == old.shape == node.shape and is_buffer(source.viewed) and ends_at(old, node):
                builder = BodyBuilder(Branch((), (), bool, body=Graph(), source=node.source), [operands[kept]], new)
                builder.graph.source = node.source
                builder.recomputed.update([operands[taken]] if source is not node.operands[taken] else ())
                copy = builder.graph.elementwise("copy", builder.outer(operands[taken]))
                test = operands[0] if taken == 1 else new.elementwise("invert", operands[0])
                return add_region(new, builder.region([Output(copy, old.order or c_order(old.ndim))], test))[0]
        return None

    return graph.rewritten(rewrite)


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
