"""Finds a user's pattern, which comes with no shapes or dtypes, although its graph depends on both.

So it is first traced on made-up arrays. With views and casts left out, that outline shows which values could be its
arguments. It is then traced on arrays like those, and the matcher decides.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitfuse.base.rules import Rule, RuleError, arity
from jitfuse.codegen import index as ix
from jitfuse.ir import layout
from jitfuse.ir.contraction import is_copy
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Contract, Elementwise, Input, Node, Reindex, Shape
from jitfuse.ops.core import convert
from jitfuse.ops.core.array import from_caller
from jitfuse.ops.core.program import Program
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.matcher import EXCHANGED, Match, Pattern, matches
from jitfuse.passes.rules.arrays import call_with
from jitfuse.passes.simplify import simplify

_SIDE = 4
_MOST_PROBES = 200
_MOST_GUESSES = 256  # for one root

Kind = tuple[Shape, np.dtype]


class Traced(NamedTuple):
    graph: Graph
    parameters: tuple[Node, ...]

    @property
    def result(self) -> Node:
        return self.graph.outputs[0].node


def trace(function: Callable[..., Any], kinds: Sequence[Kind]) -> Traced:
    program = Program(pin=_refuse_to_pin, is_guarded=lambda: False)
    with program.active(), np.errstate(all="ignore"):
        arguments = [from_caller(slot, np.zeros(*kind)) for slot, kind in enumerate(kinds)]
        parameters = tuple(argument.node for argument in arguments)
        result = call_with(function, arguments)
        if result is None or isinstance(result, tuple | list):
            raise RuleError("it must return one array")
        program.graph.outputs = [Output(convert.asarray(result).node, ())]
        if any(storage.value is not node for storage, node in zip(program.inputs.values(), parameters)):
            raise RuleError("it changes an argument")
    return Traced(remove_dead_code(simplify(program.graph)), parameters)


def _refuse_to_pin(slot: int) -> None:
    raise ValueError("the values of an argument decide a shape or an option")


def _is_passed_over(node: Node) -> bool:
    return isinstance(node, Reindex) or (isinstance(node, Elementwise) and node.op in ("cast", "copy"))


def _layers(node: Node) -> list[Node]:
    """Return the node, and what lies behind it through views and casts."""
    return [node, *_layers(node.operands[0])] if _is_passed_over(node) else [node]


def _outline(node: Node) -> Any:
    node = _layers(node)[-1]
    return (type(node), node.op, node.slot if isinstance(node, Input) else None, *map(_outline, node.operands))


def _guesses(outline: Any, node: Node, bound: dict[int, list[Node]]) -> Iterator[dict[int, list[Node]]]:
    """Yield, for each way in which the outline fits, the values that could stand for each parameter."""
    (kind, op, slot, *parts), layers = outline, _layers(node)
    node = layers[-1]
    if kind is Input:
        if choices := [layer for layer in layers if layer in bound.get(slot, layers)]:
            yield bound | {slot: choices}
    elif kind is type(node) and len(parts) == len(node.operands):
        orders = [node.operands] if op == node.op or kind is Contract else []
        if kind is Elementwise and EXCHANGED.get(op) == node.op:
            orders.append(node.operands[::-1])
        for operands in orders:
            yield from _all_guesses(parts, operands, bound)


def _all_guesses(
    parts: Sequence[Any], nodes: Sequence[Node], bound: dict[int, list[Node]]
) -> Iterator[dict[int, list[Node]]]:
    if not parts:
        yield bound
        return
    for more in _guesses(parts[0], nodes[0], bound):
        yield from _all_guesses(parts[1:], nodes[1:], more)


def _behind_reshape(node: Node) -> Node:
    """Look behind a reshape.

    A sum or a product ends in a reshape, which in the user's graph may have merged with a later view.
    """
    while is_copy(node):
        node = node.operands[0]
    if not isinstance(node, Reindex) or node.size != (source := node.operands[0]).size or isinstance(source, Input):
        return node
    own, behind = (layout.dense_strides(n.shape, layout.c_order(n.ndim)) for n in (node, source))
    return source if ix.dot(node.map, behind) == ix.dot(ix.axes(node.shape), own) else node


class Finder:
    def __init__(self, rule: Rule, graph: Graph) -> None:
        self.rule, self.count = rule, arity(rule.pattern)
        self.failure = ""  # why the pattern could not be traced at first
        self.replacements: dict[Traced, Traced] = {}  # for each trace of the pattern
        self._traces: dict[tuple[Kind, ...], Traced | None] = {}
        self.outlines = self._outlines(graph)

    def pattern_for(self, kinds: tuple[Kind, ...]) -> Traced | None:
        if kinds not in self._traces:
            self._traces[kinds] = None
            try:
                self._traces[kinds] = trace(self.rule.pattern, kinds)
            except RuleError as error:
                raise RuleError(f"rule {self.rule.name!r} has a bad pattern: {error}") from None
            except Exception as error:  # it is not meant for such arrays
                self.failure = self.failure or f"{type(error).__name__}: {error}"
        return self._traces[kinds]

    def _outlines(self, graph: Graph) -> list[Any]:
        kinds = [(node.shape, node.dtype) for node in graph if isinstance(node.size, int) and node.size]
        dtypes = list(dict.fromkeys([*(dtype for _, dtype in kinds), np.dtype(np.int64)]))
        cubes = [(_SIDE,) * rank for rank in (2, 1, 3, 4, 0)]
        alike = [((shape, dtype),) * self.count for shape in cubes for dtype in dtypes]
        # A pattern may need ranks that differ, as a convolution does, or extents of its own.
        ranks = (
            tuple((shape, dtype) for shape in shapes)
            for shapes in itertools.product(cubes, repeat=self.count)
            for dtype in dtypes[:1]
        )
        real = list(dict.fromkeys(kinds))
        for probes in alike, ranks, [(kind,) * self.count for kind in real], itertools.product(real, repeat=self.count):
            traces = filter(None, map(self.pattern_for, itertools.islice(probes, _MOST_PROBES)))
            if outlines := [self._checked_outline(traced) for traced in traces]:
                return list(dict.fromkeys(outlines))
        return []

    def _checked_outline(self, traced: Traced) -> Any:
        if not set(traced.graph).issuperset(traced.parameters):
            raise RuleError(f"rule {self.rule.name!r} has a bad pattern: it does not use all its arguments")
        return _outline(traced.result)

    def matches_at(self, graph: Graph, root: Node) -> Iterator[tuple[Match, Traced]]:
        """Yield the matches at a node, including those with an intermediate that is used elsewhere."""
        guesses = (
            arguments
            for outline in self.outlines
            for bound in _guesses(outline, root, {})
            for arguments in itertools.product(*(bound.get(slot, ()) for slot in range(self.count)))
        )
        for arguments in dict.fromkeys(itertools.islice(guesses, _MOST_GUESSES)):
            if root in arguments or not (traced := self.pattern_for(tuple((a.shape, a.dtype) for a in arguments))):
                continue
            pattern = Pattern(_behind_reshape(traced.result), traced.parameters)
            if pattern.root.shape == root.shape:
                found = matches(graph, pattern, root, dict(enumerate(arguments)), shared=True)
                yield from ((match, traced) for match in itertools.islice(found, 1))
