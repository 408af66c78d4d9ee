"""Replaces the members of each chain by a `Chain` node, whose body computes one block of them."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from jitfuse.codegen import index as ix
from jitfuse.codegen.cpu import Cpu
from jitfuse.ir import layout
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import (
    Constant,
    Define,
    Empty,
    Iota,
    Item,
    Map,
    Node,
    Order,
    Parameter,
    Reduce,
    Reindex,
    Shape,
    Update,
)
from jitfuse.ir.regions import Chain
from jitfuse.ir.strides import Layouts
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.products.chains.cuts import Cut, is_generated, is_view, operand_cut
from jitfuse.passes.products.chains.masked_columns import STRIP, MaskedSoftmax, masked_softmax, strips_needed
from jitfuse.passes.products.chains.selection import Blocking, chains_of


class _Body:
    """Builds the graph of one block. `operands` grows by the values from outside that it reads.

    Its cuts have one more dimension than the chain, for the columns of a masked softmax.
    """

    def __init__(self, blocking: Blocking, carried: Sequence[Node]) -> None:
        self.graph, self.members, self.operands = Graph(), blocking.members, list(carried)
        self.counters = [ix.Symbol(f"block{n}", ix.most(count)) for n, count in enumerate(blocking.counts)]
        *outer, last = (counter.index for counter in self.counters)
        self._starts = *outer, ix.minimum(last * blocking.length, blocking.extents[-1] - blocking.length), 0
        self._lengths: list[ix.Extent] = [*[1] * len(outer), blocking.length, 0]
        self._folds: dict[Node, int] = {}
        self._parameters: dict[Node, Node] = {}
        self._blocks: dict[tuple[Node, Cut], Node] = {}

    def leave_out_columns(self, softmax: MaskedSoftmax, strips: Node) -> None:
        """Give the block only as many columns as any of its rows needs. `strips` has that number for each row."""
        graph, extent = self.graph, softmax.scores.shape[softmax.axis]
        cut = (None if ix.same_form(strips.shape[axis or 0], 1) else axis for axis in self.members[softmax.scores])
        own, axes = self.block(strips, (*cut, None)), tuple(range(strips.ndim))
        most = graph.add(Reduce([own], (1,) * own.ndim, own.dtype, op="maximum", axes=axes))
        usual = ix.estimate(extent) // STRIP // 2 + 1
        symbol = ix.Symbol("strips", -(-ix.most(extent) // STRIP) + 1, 1, usual=usual)
        graph.add(Define([graph.reindex(most, (), (0,) * own.ndim)], (), most.dtype, symbol=symbol))
        self._lengths[-1], self._folds = ix.minimum(symbol.index * STRIP, extent), softmax.folds

    def box(self, node: Node, cut: Cut) -> tuple[Shape, Map]:
        """Return the shape of a block, and where its items lie in the node."""
        shape, starts = list(node.shape), list[ix.Index]([0] * node.ndim)
        for axis, start, length in zip(cut, self._starts, self._lengths):
            if axis is not None:
                shape[axis], starts[axis] = length, start
        return tuple(shape), tuple(index + start for index, start in zip(ix.axes(tuple(shape)), starts))

    def whole(self, node: Node) -> Node:
        if isinstance(node, Constant):
            return self.graph.insert(node)
        if is_view(node) or is_generated(node):
            return self.block(node, (None,) * len(self._starts))
        if node not in self._parameters:
            self.operands += [] if node in self.operands else [node]
            parameter = Parameter((), node.shape, node.dtype, position=self.operands.index(node), source=node.source)
            self._parameters[node] = self.graph.insert(parameter)
        return self._parameters[node]

    def block(self, node: Node, cut: Cut) -> Node:
        if (node, cut) not in self._blocks:
            self._blocks[node, cut] = self._block(node, cut)
        return self._blocks[node, cut]

    def _is_inside(self, node: Node) -> bool:
        return node in self.members or (is_generated(node) and not isinstance(node, Constant))

    def _block(self, node: Node, cut: Cut) -> Node:
        graph, (shape, index) = self.graph, self.box(node, cut)
        if isinstance(node, Iota):
            return graph.iota(shape, ix.compose([node.expr], node.shape, index)[0])
        if isinstance(node, Reindex):
            source = node.operands[0]
            if self._is_inside(source) and (own := operand_cut(node, cut, source)):
                return graph.reindex(self.block(source, own), shape, ix.compose(node.map, node.shape, ix.axes(shape)))
            return graph.reindex(self.whole(source), shape, ix.compose(node.map, node.shape, index))
        if not (self._is_inside(node) or is_view(node)):
            return graph.reindex(self.whole(node), shape, index)
        cuts = [operand_cut(node, cut, operand) for operand in node.operands]
        if node in self._folds:
            axis, lengths = self._folds[node], (operand.shape[self._folds[node]] for operand in node.operands)
            cuts = [own and (*own[:-1], None if ix.same_form(n, 1) else axis) for own, n in zip(cuts, lengths)]
        operands = [self.block(operand, own) for operand, own in zip(node.operands, cuts) if own]
        return graph.insert(replace(node, operands=operands, shape=shape))


def _order_for_users(graph: Graph, layouts: Layouts, node: Node) -> Order:
    """Return the order in which to store a result, so that a view that merges heads needs no copy."""
    match graph.users(node):
        case [Reindex() as view] if ix.same_form(view.size, node.size):
            axes = {var: axis for axis, var in enumerate(ix.axis_vars(view.shape))}
            ranks = [min((axes[var] for var in ix.loop_variables(index)), default=0) for index in view.map]
            order = tuple(sorted(range(node.ndim), key=ranks.__getitem__))
            if order[-1] == layouts.order(node)[-1]:
                return order
    return layouts.order(node)


def _nested(body: Graph, operands: Sequence[Node], counters: Sequence[ix.Symbol], blocking: Blocking) -> Chain:
    """Return a chain for the first counter, with one inside it for each of the others."""
    if len(counters) > 1:
        outer = Graph()
        given = [outer.add(Parameter((), x.shape, x.dtype, position=n)) for n, x in enumerate(operands)]
        inner = outer.add(_nested(body, given, counters[1:], blocking))
        outer.outputs = [Output(item, layout.c_order(item.ndim)) for item in _items(outer, inner)]
        body = outer
    overlaps = len(counters) == 1 and not ix.same_form(blocking.extents[-1] % blocking.length, 0)
    count = blocking.counts[-len(counters)]
    return Chain(operands, (), bool, body=body, count=count, counter=counters[0], overlaps=overlaps)


def _items(graph: Graph, chain: Chain) -> list[Node]:
    return [graph.add(Item([chain], x.shape, x.dtype, position=n)) for n, x in enumerate(chain.carried)]


def _outside(new: Graph, now: dict[Node, Node], node: Node) -> Node:
    """Return a value in the new graph. If it is a member of a chain, it is computed once more."""
    return now[node] if node in now else new.copy_of(node, [_outside(new, now, each) for each in node.operands])


def _add_chain(new: Graph, now: dict[Node, Node], graph: Graph, layouts: Layouts, blocking: Blocking) -> None:
    """Add a chain to the new graph, and note in `now` what stands for its results."""
    members, outputs = blocking.members, {node for node, _ in graph.outputs}
    results = [node for node in members if node in outputs or any(user not in members for user in graph.users(node))]
    orders = [_order_for_users(graph, layouts, node) for node in results]
    empties = [Empty((), [node.shape[axis] for axis in order], node.dtype) for node, order in zip(results, orders)]
    body = _Body(blocking, empties)
    if softmax := masked_softmax(graph, members):
        new.source = body.graph.source = softmax.scores.source
        strips = strips_needed(new, softmax, lambda node: _outside(new, now, node))
        now[strips] = strips
        body.leave_out_columns(softmax, strips)
    members = {node: (*cut, softmax.columns.get(node) if softmax else None) for node, cut in members.items()}
    for node, cut in members.items():
        body.graph.source = node.source
        body.block(node, cut)
    for node, order, empty in zip(results, orders, empties):
        region, index = body.box(node, members[node])
        operands, mapping = [body.whole(empty), body.block(node, members[node])], tuple(index[axis] for axis in order)
        write = Update(operands, empty.shape, empty.dtype, map=mapping, region=region, source=node.source)
        body.graph.outputs.append(Output(body.graph.insert(write), layout.c_order(node.ndim)))
    now |= {empty: new.add(empty) for empty in empties}
    operands = [now[operand] for operand in body.operands]
    chain = new.add(_nested(remove_dead_code(body.graph), operands, body.counters, blocking))
    for node, order, item in zip(results, orders, _items(new, chain)):
        now[node] = new.reindex(item, node.shape, [ix.axes(node.shape)[axis] for axis in order])


def form_chains(graph: Graph, seeds: Container[Node], cpu: Cpu) -> Graph:
    ends = {next(reversed(blocking.members)): blocking for blocking in chains_of(graph, seeds, cpu)}
    if not ends:
        return graph
    members = {node for blocking in ends.values() for node in blocking.members}
    new, now, layouts, delayed = Graph(), dict[Node, Node](), Layouts(graph), list[Node]()
    for node in graph:
        new.source, ready = node.source, [] if node in members else [node]
        if node in ends:
            _add_chain(new, now, graph, layouts, ends[node])
            ready, delayed = delayed, []
        for each in ready:
            if all(operand in now for operand in each.operands):
                new.source = each.source
                now[each] = new.copy_of(each, [now[operand] for operand in each.operands])
            else:  # it uses a result of the chain that is still open
                delayed.append(each)
    new.outputs = [Output(now[node], order) for node, order in graph.outputs]
    return remove_dead_code(new)
