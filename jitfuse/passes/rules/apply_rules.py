"""Rewrites a graph by the user's rules, until none fires."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitfuse.base.rules import Rule, RuleError, RuleOutcome
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import is_copy
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node, Reindex, Shape
from jitfuse.ops.shapes.views import unravel
from jitfuse.passes.common_subexpressions import merge_common_subexpressions
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.matcher import Match, is_private
from jitfuse.passes.rules.patterns import Finder, Traced, trace
from jitfuse.passes.simplify import simplify

# Rules are taken to go on for ever after a round for each node and some more, or if the graph keeps growing.
_SPARE_ROUNDS, _ROUNDS_OF_FREE_GROWTH, _MOST_GROWTH = 32, 4, 16


class Described(NamedTuple):
    """The shape and dtype of an array, as a rule's condition sees them."""

    shape: Shape
    dtype: np.dtype
    ndim: int
    size: int

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def _described(node: Node) -> Described:
    return Described(node.shape, node.dtype, node.ndim, node.size)


def _refusal(rule: Rule, graph: Graph, match: Match) -> str:
    arguments = list(map(_described, match.arguments))
    try:
        if rule.when and not rule.when(*arguments):
            return f"its condition is false for {', '.join(map(str, arguments))}"
    except Exception as error:
        raise RuleError(f"the condition of rule {rule.name!r} raised {error!r}") from error
    shared = [node for node in match.nodes - {match.root} if not is_private(graph, node, match.nodes)]
    if first := min(shared, key=lambda node: (str(node.source), node.op), default=None):
        return f"the result of {first.viewed.op} ({first.source}) is also used elsewhere"
    return ""


def _replacement(finder: Finder, match: Match, pattern: Traced) -> Traced:
    if pattern not in finder.replacements:
        finder.replacements[pattern] = _checked_replacement(finder.rule, match, pattern)
    return finder.replacements[pattern]


def _checked_replacement(rule: Rule, match: Match, pattern: Traced) -> Traced:
    given = ", ".join(str(_described(node)) for node in match.arguments)
    try:
        traced = trace(rule.replacement, [(node.shape, node.dtype) for node in match.arguments])
    except Exception as error:
        raise RuleError(f"the replacement of rule {rule.name!r} cannot be compiled for {given}: {error}") from error
    if (got := _described(traced.result)) != (wanted := _described(pattern.result)):
        raise RuleError(
            f"the replacement of rule {rule.name!r} gives {got} for {given}, but its pattern gives {wanted}"
        )
    return traced


def _inlined(graph: Graph, traced: Traced, arguments: Sequence[Node], root: Node) -> Node:
    made = dict(zip(traced.parameters, arguments))
    for node in traced.graph:
        if node not in made:
            operands = [made[operand] for operand in node.operands]
            made[node] = (
                graph.reindex(operands[0], node.shape, node.map)
                if isinstance(node, Reindex)
                else graph.add(node.with_operands(operands))
            )
    result = made[traced.result]
    if result.shape != root.shape:  # the pattern's last reshape was not part of the match
        position = ix.dot(ix.axes(root.shape), layout.dense_strides(root.shape, layout.c_order(root.ndim)))
        result = graph.reindex(result, root.shape, unravel(position, result.shape, layout.c_order(result.ndim)))
    return graph.elementwise("copy", result)  # what is later written to it must not reach an argument


def _round(graph: Graph, finders: Sequence[Finder]) -> tuple[Graph, list[RuleOutcome]]:
    """Rewrite matches that do not overlap. Where several rules match at one node, the first wins."""
    chosen: dict[Node, tuple[Match, Traced]] = {}
    taken: set[Node] = set()
    outcomes: list[RuleOutcome] = []
    for root in reversed(list(graph)):  # from the end, so that a pattern wins over one that is a part of it
        for finder in finders if not is_copy(root) and root.size else ():
            refused = None
            for match, pattern in finder.matches_at(graph, root):
                if not taken.isdisjoint(match.nodes):
                    continue
                outcome = RuleOutcome(finder.rule.name, root.source, _refusal(finder.rule, graph, match))
                if not outcome.refusal:
                    chosen[root], refused = (match, _replacement(finder, match, pattern)), None
                    taken |= match.nodes
                    outcomes.append(outcome)
                    break
                refused = refused or outcome
            outcomes += [refused] if refused else []

    now: dict[Node, Node] = {}

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if node in chosen:
            match, traced = chosen[node]
            now[node] = _inlined(new, traced, [now[argument] for argument in match.arguments], node)
        else:
            now[node] = new.copy_of(node, operands)
        return now[node]

    return _tidied(graph.rewritten(rewrite)) if chosen else graph, outcomes[::-1]


def _tidied(graph: Graph) -> Graph:
    return remove_dead_code(merge_common_subexpressions(simplify(graph)))


def apply_rules(graph: Graph, rules: Sequence[Rule]) -> tuple[Graph, list[RuleOutcome]]:
    if not rules:
        return graph, []
    graph = _tidied(graph)
    finders, size = [Finder(rule, graph) for rule in rules], len(graph)
    untraced = [
        RuleOutcome(f.rule.name, None, f"its pattern cannot be traced: {f.failure}") for f in finders if not f.outlines
    ]
    rounds: list[list[RuleOutcome]] = []
    largest = size
    while len(rounds) < size + _SPARE_ROUNDS:
        if len(rounds) <= _ROUNDS_OF_FREE_GROWTH:
            largest = max(largest, len(graph))
        elif len(graph) > _MOST_GROWTH * largest:
            break
        graph, outcomes = _round(graph, finders)
        if all(outcome.refusal for outcome in outcomes):
            return graph, [*(outcome for fired in rounds for outcome in fired), *outcomes, *untraced]
        rounds.append([outcome for outcome in outcomes if not outcome.refusal])
    names = sorted({repr(outcome.rule) for fired in rounds[len(rounds) // 2 :] for outcome in fired})
    raise RuleError(
        f"{'rules' if names[1:] else 'rule'} {' and '.join(names)} would rewrite for ever: "
        "a replacement keeps giving something that a pattern matches"
    )
