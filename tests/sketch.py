"""Builds graphs by hand, for tests that show what a pass does to one."""

import inspect
import re

import numpy as np
from compare import assert_same

from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate, layout
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import (
    ELEMENTWISE,
    Check,
    Define,
    Empty,
    Exit,
    Gather,
    Input,
    Item,
    Node,
    Parameter,
    Reduce,
    Scatter,
    Update,
)
from jitfuse.ir.printer import show
from jitfuse.ir.regions import Branch, Repeat
from jitfuse.ir.verify import verify


class Sketch:
    """A graph with an input for each array. `sketch.add(x, 1)` and the like are elementwise nodes.

    The body of a region is a function. What it uses from outside becomes an operand.
    """

    def __init__(self, *arrays):
        self.arrays, self.graph = [np.asarray(array) for array in arrays], Graph()
        self._outer = []  # for each open body: the graph around it, its operands, and its parameters by operand
        self._symbols = 0
        self.inputs = [
            self.graph.add(Input((), a.shape, a.dtype, slot=slot, strides=tuple(s // a.itemsize for s in a.strides)))
            for slot, a in enumerate(self.arrays)
        ]

    def local(self, node, dtype=None, depth=None):
        """Return what stands for a node, a number or an index expression in the body that is being built."""
        depth = len(self._outer) if depth is None else depth
        graph = self.graph if depth == len(self._outer) else self._outer[depth][0]
        if isinstance(node, ix.Expr):
            return graph.iota((), node)
        if not isinstance(node, Node):
            return graph.constant(node, dtype)
        if node in graph:
            return node
        _, operands, parameters = self._outer[depth - 1]
        if node not in parameters:
            parameters[node] = graph.add(Parameter((), node.shape, node.dtype, position=len(operands)))
            operands.append(self.local(node, depth=depth - 1))
        return parameters[node]

    def __getattr__(self, op):
        if op not in ELEMENTWISE:
            raise AttributeError(op)

        def elementwise(*args, **fields):
            nodes = [arg for arg in args[op == "where" :] if isinstance(arg, Node)]
            like = [nodes[0].dtype if nodes else None] * len(args)
            like[0] = bool if op == "where" else like[0]
            return self.graph.elementwise(op, *map(self.local, args, like), **fields)

        return elementwise

    def empty(self, shape=(), dtype=float):
        return self.graph.add(Empty((), shape, dtype))

    def at(self, x, *index):
        """Return the view `x[index]`, or a gather if some of the index is data."""
        shape = x.shape[len(index) :]
        mapping, picks = self._map(x, index)
        if not picks:
            return self.graph.reindex(self.local(x), shape, mapping)
        return self.graph.add(Gather([self.local(x), *picks.values()], shape, x.dtype, map=mapping, picks=(*picks,)))

    def _map(self, x, index):
        places = [ix.Var(f"pick{k}", x.shape[k]) if isinstance(i, Node) else None for k, i in enumerate(index)]
        picks = {var: self.local(i) for var, i in zip(places, index) if var}
        return (*(var.index if var else i for var, i in zip(places, index)), *ix.axes(x.shape[len(index) :])), picks

    def store(self, x, index, value, visible=False, mask=None):
        """Return `x` after `x[index] = value`."""
        index = index if type(index) is tuple else (index,)
        mapping, picks = self._map(x, index)
        operands = [self.local(x), self.local(value, x.dtype), *picks.values()]
        operands += [] if mask is None else [self.local(mask)]
        fields = {"map": mapping, "region": x.shape[len(index) :], "visible": visible, "masked": mask is not None}
        if picks:
            return self.graph.add(Scatter(operands, x.shape, x.dtype, picks=(*picks,), **fields))
        return self.graph.add(Update(operands, x.shape, x.dtype, **fields))

    def fold(self, op, x):
        total = self.graph.add(Reduce([self.local(x)], (1,) * x.ndim, x.dtype, op=op, axes=tuple(range(x.ndim))))
        return self.graph.reindex(total, (), (0,) * x.ndim)

    def check(self, value, low, high):
        self.graph.add(Check([self.local(value)], (), np.int64, low=low, high=high, error=IndexError, message="{}"))

    def exit(self, condition, *values, number=0, is_poll=False):
        self.graph.add(Exit(map(self.local, (condition, *values)), (), bool, number=number, is_poll=is_poll))

    def poll(self, *values):
        self.exit(True, *values, is_poll=True)

    def define(self, value, limit):
        self._symbols += 1
        symbol = ix.Symbol(f"k{self._symbols}", limit)
        self.graph.add(Define([self.local(value)], (), bool, symbol=symbol))
        return symbol.index

    def _region(self, kind, carried, function, last=(), memories=(), **fields):
        operands = [self.local(node) for node in carried]
        self._outer.append((self.graph, operands, {}))
        body = self.graph = Graph()
        results = function(*(body.add(Parameter((), o.shape, o.dtype, position=k)) for k, o in enumerate(operands)))
        results = [] if results is None else results if isinstance(results, list | tuple) else [results]
        body.outputs = [Output(self.local(r, o.dtype), layout.c_order(o.ndim)) for r, o in zip(results, operands)]
        self.graph = self._outer.pop()[0]
        step = self.graph.add(
            kind([*operands, *map(self.local, last)], (), bool, body=body, memories=memories, **fields)
        )
        items = [Item([step], o.shape, o.dtype, position=k, visible=k in memories) for k, o in enumerate(step.carried)]
        return [self.graph.add(item) for item in items]

    def repeat(self, count, carried, turn, **fields):
        """`turn(counter, *carried)` gives the next values."""
        counter = ix.Symbol(f"t{len(self._outer)}", ix.most(count))
        return self._region(Repeat, carried, lambda *a: turn(counter.index, *a), count=count, counter=counter, **fields)

    def branch(self, condition, carried, arm, memories=()):
        return self._region(Branch, carried, arm, [condition], memories)

    def returning(self, *results):
        self.graph.outputs = [Output(self.local(node), layout.c_order(node.ndim)) for node in results]
        verify(self.graph)
        return self


def outcome(run, arrays):
    """Return what `run(copies of the arrays)` gives, raises or exits with, and the arrays afterwards."""
    arrays = [array.copy() for array in arrays]
    try:
        return list(run(arrays)), arrays
    except evaluate.ExitTaken as taken:
        return (taken.number, taken.values), arrays
    except IndexError as error:
        return str(error), arrays


def rewritten(sketch, *passes, also=()):
    """Return the graph after the passes, having checked that it does the same on the sketch's arrays and on `also`."""
    graph = sketch.graph
    for rewrite in passes:
        verify(graph := rewrite(graph))
    for arrays in sketch.arrays, *([np.asarray(array) for array in arrays] for arrays in also):
        expected = outcome(lambda copies: evaluate.run(sketch.graph, copies), arrays)
        assert_same(expected, outcome(lambda copies: evaluate.run(graph, copies), arrays))
    return graph


def _text(graph):
    """Return the printed graph, without the fields that only say where an input lies or what a check raises."""
    return re.sub(r", strides=\(.*?\)|, error=\w+, message='.*?'", "", show(graph))


def assert_shows(graph, text):
    assert _text(graph) == inspect.cleandoc(text)


def assert_rewrites(sketch, passes, text, also=()):
    """The text has the graph before the passes and after them, with a line `==>` between."""
    graph = rewritten(sketch, *(passes if type(passes) is list else [passes]), also=also)
    assert f"{_text(sketch.graph)}\n==>\n{_text(graph)}" == inspect.cleandoc(text)


def assert_keeps(sketch, rewrite):
    assert _text(rewrite(sketch.graph)) == _text(sketch.graph)
