"""The integers that one trace keeps symbolic, and what it has assumed of them.

A question about a size is answered from the values that its symbols have now, and leaves a predicate `size >= 0`. One
on a loop's counter limits how many turns the traced turn can stand for. One on the call's parameters alone is a guard.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from jitfuse.capture.script import Script
from jitfuse.codegen import index as ix
from jitfuse.graph import symbols as in_graph
from jitfuse.graph.graph import Graph
from jitfuse.graph.node import Node

LARGEST_PARAMETER = 1 << 40
_INT64 = 2**63 - 1
_HUGE = 1 << 32  # as the bound of an extent


class Symbols:
    def __init__(self, guards: Script, may_pin: Callable[[str, Any], bool]) -> None:
        self.guards, self._may_pin = guards, may_pin
        self.values: dict[ix.Symbol, int] = {}  # of all, in the call being traced
        self.fixed: dict[ix.Symbol, ix.Index] = {}  # what those that are no longer free have become
        self.predicates: dict[ix.Symbol, list[ix.Index]] = {}  # by the counter of each open turn, outermost first
        self.keeps_changing: list[str] = []  # the parameters that have been pinned to too many values
        self.is_guarding = True
        self._counters = 0

    # Making them

    def parameter(self, slot: int, value: int) -> ix.Index:
        """For the int that the guards hold in this slot."""
        if not 0 <= value <= LARGEST_PARAMETER:
            self._pin_slot(slot, value)
            return value
        symbol = ix.Symbol(f"n{slot}", LARGEST_PARAMETER + 1, slot=slot)
        self.guards.test("between", [slot], (0, LARGEST_PARAMETER))
        self.values[symbol] = value
        return self.settled(symbol.index)

    def counter(self, limit: int) -> ix.Symbol:
        """It counts the turns from the one that is about to be traced."""
        self._counters += 1
        symbol = ix.Symbol(f"c{self._counters}", limit)
        self.values[symbol], self.predicates[symbol] = 0, []
        return symbol

    def close(self, counter: ix.Symbol, last: ix.Index) -> None:
        """From here on the counter means its last turn. What its first turn assumed passes to the loops around it."""
        self.fixed[counter] = last
        for size in self.predicates.pop(counter):
            self._require(self.settled(ix.substitute(size, {counter: 0})))

    # Questions

    def settled(self, size: ix.Index) -> ix.Index:
        while not ix.variables(size).isdisjoint(self.fixed):
            size = ix.substitute(size, self.fixed)
        return size

    def value(self, size: ix.Index) -> int:
        """With nothing assumed, so nothing compiled may depend on it."""
        return int(ix.substitute(self.settled(size), self.values))

    def has_counter(self, size: ix.Index) -> bool:
        return not ix.variables(self.settled(size)).isdisjoint(self.predicates)

    def is_negative(self, size: ix.Index) -> bool:
        negative = self.value(size) < 0
        self._require(self.settled(-size - 1 if negative else size))
        return negative

    def pin(self, size: ix.Index) -> int:
        for symbol in ix.symbols(self.settled(size)):
            self.fixed[symbol] = self.values[symbol]
            if symbol.slot is not None:
                self._pin_slot(symbol.slot, self.values[symbol])
        return self.value(size)

    def _require(self, size: ix.Index) -> None:
        if ix.bounds(size)[0] >= 0 or not self.is_guarding:
            return
        for counter in reversed(self.predicates):
            if counter in ix.variables(size):
                return self.predicates[counter].append(size)
        (atom, step), *others = ix.terms_of(size)
        if others or not isinstance(atom, ix.Symbol):
            return self.guards.test("between", [self.slot_of(size)], (0, _INT64))
        rest = ix.offset_of(size)
        self.guards.test(
            "between", [self.slot_of(atom.index)], (-(rest // step), _INT64) if step > 0 else (0, rest // -step)
        )

    # Guards

    def _pin_slot(self, slot: int, value: int) -> None:
        if self.is_guarding:
            self.guards.pin(slot, value)
            if not self._may_pin(self.guards.names[slot], repr(value)):
                self.keeps_changing.append(self.guards.names[slot])

    def slot_of(self, size: ix.Index) -> int:
        """Where the guards hold its value. A counter in it is pinned."""
        for counter in ix.symbols(self.settled(size)).intersection(self.predicates):
            self.pin(counter.index)
        return self.guards.size(self.settled(size))

    # The finished graph

    def settle(self, graph: Graph) -> Graph:
        """The graph to compile. A parameter on which the size of some memory depends is pinned."""
        while self.values:
            settled = with_tight_counters(graph, {s: v for s, v in self.fixed.items() if s.slot is not None})
            if not (sizing := set(_sizing_parameters(settled))):
                return settled
            for symbol in sizing:
                self.pin(symbol.index)
        return graph


def with_tight_counters(graph: Graph, values: in_graph.Values, depth: int = 0) -> Graph:
    """Counters are named by their depth, so that equal loops are equal kernels."""

    def rewrite(new: Graph, node: Node, operands: list[Node]) -> Node:
        if node.kind != "repeat":
            return in_graph.bind_node(new, node, operands, values)
        count = in_graph.bound(node["count"], values)
        counter = ix.Symbol(f"t{depth}", min(ix.bounds(count)[1], node["limit"]))
        body = with_tight_counters(node["body"], {**values, node["counter"]: counter.index}, depth + 1)
        return new.add("repeat", operands, (), bool, body=body, count=count, counter=counter, memories=node["memories"])

    return graph.rewritten(rewrite)


def _extents(graph: Graph) -> Iterator[ix.Index]:
    for node in graph:
        yield from _extents(node["body"]) if node.kind == "repeat" else (*node.shape, *node.attrs.get("region", ()))


def _sizing_parameters(graph: Graph) -> Iterator[ix.Symbol]:
    extents = [extent for extent in _extents(graph) if isinstance(extent, ix.Expr)]
    found = {symbol for extent in extents for symbol in ix.symbols(extent)}
    if any(extent.high > _HUGE for extent in extents):  # by way of a count
        found |= in_graph.free_symbols(node for node in graph if node.kind == "repeat")
    return (symbol for symbol in found if symbol.slot is not None)
