"""The symbols in a graph's extents, maps and counts, and the graph for other values of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from jitfuse.codegen import index as ix
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Define, Node, Reindex
from jitfuse.ir.regions import Region, Repeat

Values = Mapping[ix.Symbol, ix.Index]


def symbols_in(value: Any) -> Iterator[ix.Symbol]:
    """Yield the symbols of an index, a variable, or tuples of them."""
    if isinstance(value, tuple):
        for item in value:
            if type(item) is not int:
                yield from symbols_in(item)
    elif isinstance(value, ix.Expr | ix.Var):
        yield from ix.symbols(value.extent if isinstance(value, ix.Var) else value)


def symbols_of(node: Node) -> frozenset[ix.Symbol]:
    """Return the symbols that the node needs from outside itself."""
    if node.known_symbols is None:
        fields = (getattr(node, name) for name in node.index_fields)
        node.known_symbols = frozenset(symbols_in((*node.shape, *fields)))
    if not isinstance(node, Region):
        return node.known_symbols
    return node.known_symbols | (free_symbols(node.body) - ({node.counter} if isinstance(node, Repeat) else set()))


def free_symbols(nodes: Iterable[Node]) -> set[ix.Symbol]:
    """Return the symbols that these nodes need, apart from those that they define."""
    found, defined = set[ix.Symbol](), set[ix.Symbol]()
    for node in nodes:
        found |= symbols_of(node)
        if isinstance(node, Define):
            defined.add(node.symbol)
    return found - defined


def definitions(graph: Graph) -> dict[ix.Symbol, Define]:
    return {node.symbol: node for node in graph if isinstance(node, Define)}


def prerequisites(node: Node, defined: Mapping[ix.Symbol, Define]) -> tuple[Node, ...]:
    """Return the node's operands, and those of its graph's definitions that it needs."""
    if not defined:
        return node.operands
    return (*node.operands, *(defined[symbol] for symbol in sorted(symbols_of(node), key=str) if symbol in defined))


def is_concrete(*nodes: Node) -> bool:
    return not free_symbols(nodes)


def bound(value: Any, values: Values) -> Any:
    """Return an index, a variable, or tuples of them, with `values` for some symbols."""
    if isinstance(value, tuple):
        return tuple(bound(item, values) for item in value)
    if isinstance(value, ix.Var):
        return ix.Var(value.text, bound(value.extent, values)) if isinstance(value.extent, ix.Expr) else value
    if not isinstance(value, ix.Expr):
        return value

    def leaf(var: Any) -> ix.Index:
        return values.get(var, var.index) if isinstance(var, ix.Symbol) else bound(var, values).index

    return ix.map_leaves(value, leaf)


def with_values(node: Node, values: Values) -> Node:
    """Return a node like this one, in no graph, with `values` for some symbols."""
    if not values or symbols_of(node).isdisjoint(values):
        return node
    changes = {name: bound(getattr(node, name), values) for name in node.index_fields}
    if isinstance(node, Region):
        own = node.counter if isinstance(node, Repeat) else None
        changes["body"] = bind(node.body, {symbol: value for symbol, value in values.items() if symbol != own})
    return replace(node, shape=bound(node.shape, values), **changes)


def bind_node(graph: Graph, node: Node, operands: Sequence[Node], values: Values) -> Node:
    """Add `node` to the graph, on other operands and with `values` for some symbols."""
    new = with_values(node, values)
    if isinstance(new, Reindex) and new is not node:
        return graph.reindex(operands[0], new.shape, new.map)
    return graph.copy_of(new, operands)


def bind(graph: Graph, values: Values) -> Graph:
    return graph.rewritten(lambda new, node, operands: bind_node(new, node, operands, values))
