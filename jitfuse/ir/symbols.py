"""The symbols in a graph's extents, maps and counts, and the graph for other values of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Node, Reindex
from jitfuse.ir.regions import Repeat

Values = Mapping[ix.Symbol, ix.Index]


def symbols_in(value: Any) -> Iterator[ix.Symbol]:
    """Of an index, a variable, or tuples of them."""
    if isinstance(value, tuple):
        for item in value:
            yield from symbols_in(item)
    elif isinstance(value, ix.Expr | ix.Var):
        yield from ix.symbols(value.extent if isinstance(value, ix.Var) else value)


def free_symbols(nodes: Iterable[Node]) -> set[ix.Symbol]:
    found: set[ix.Symbol] = set()
    for node in nodes:
        found.update(symbols_in((node.shape, *(getattr(node, name) for name in node.index_fields))))
        if isinstance(node, Repeat):
            found |= free_symbols(node.body) - {node.counter}
    return found


def is_concrete(*nodes: Node) -> bool:
    return not free_symbols(nodes)


def bound(value: Any, values: Values) -> Any:
    """An index, a variable, or tuples of them, with `values` for some symbols."""
    if isinstance(value, tuple):
        return tuple(bound(item, values) for item in value)
    if isinstance(value, ix.Var):
        return ix.Var(value.text, bound(value.extent, values)) if isinstance(value.extent, ix.Expr) else value
    if not isinstance(value, ix.Expr):
        return value

    def leaf(var: Any) -> ix.Index:
        return values.get(var, var.index) if isinstance(var, ix.Symbol) else bound(var, values).index

    return ix.map_leaves(value, leaf)


def bind_node(graph: Graph, node: Node, operands: Sequence[Node], values: Values) -> Node:
    """Adds `node` to the graph, on other operands and with `values` for some symbols."""
    if free_symbols([node]).isdisjoint(values):
        return graph.copy_of(node, operands)
    changes = {name: bound(getattr(node, name), values) for name in node.index_fields}
    shape = bound(node.shape, values)
    if isinstance(node, Reindex):
        return graph.reindex(operands[0], shape, changes["map"])
    if isinstance(node, Repeat):
        inner = {symbol: value for symbol, value in values.items() if symbol != node.counter}
        changes["body"] = bind(node.body, inner)
    return graph.insert(replace(node, operands=operands, shape=shape, **changes))


def bind(graph: Graph, values: Values) -> Graph:
    return graph.rewritten(lambda new, node, operands: bind_node(new, node, operands, values))
