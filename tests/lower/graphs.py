"""Builds graphs with loops and branches by hand, and compares their plans with the evaluator."""

import contextlib
import functools
import itertools

import numpy as np

from jitfuse import _runtime, plan_cache
from jitfuse.base.options import Options
from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.layout import c_order
from jitfuse.ir.node import Check, Define, Exit, Gather, Input, Item, Node, Parameter, Reduce, Scatter, Update
from jitfuse.ir.regions import UNBOUNDED, Branch, Repeat
from jitfuse.target import machine


class Program:
    """Holds named variables, as a Python function would. A region carries those that its body assigns."""

    def __init__(self, visible=(), **arrays):
        self.graph, self.arrays, self.visible = Graph(), list(map(np.array, arrays.values())), set(visible)
        self.names, self.exits, self._symbols = {}, [], itertools.count()
        for slot, (name, array) in enumerate(zip(arrays, self.arrays)):
            strides = tuple(step // array.itemsize for step in array.strides)
            self[name] = self.graph.add(Input((), array.shape, array.dtype, slot=slot, strides=strides))

    def __getitem__(self, value):
        """Return the node for a variable's name, a number, an index expression, or a node."""
        if isinstance(value, str | Node):
            return self.names.get(value, value)
        return self.graph.iota((), value) if isinstance(value, ix.Expr) else self.graph.constant(value)

    def __setitem__(self, name, value):
        self.names[name] = self[value]

    def op(self, op, *operands, **fields):
        return self.graph.elementwise(op, *(self[operand] for operand in operands), **fields)

    def total(self, value, op="add"):
        node = self[value]
        reduced = Reduce([node], (1,) * node.ndim, node.dtype, op=op, axes=c_order(node.ndim))
        return self.graph.reindex(self.graph.add(reduced), (), (0,) * node.ndim)

    def view(self, name, start, extent=None):
        shape = () if extent is None else (extent,)
        return self.graph.reindex(self[name], shape, [start + sum(ix.axes(shape))])

    def pick(self, name, index):
        source, index = self[name], self[index]
        var = ix.Var("p0", source.shape[0])
        return self.graph.add(Gather([source, index], index.shape, source.dtype, map=(var.index,), picks=(var,)))

    def write(self, name, start, value, extent=None, mask=None):
        base, region = self[name], () if extent is None else (extent,)
        place = start if isinstance(start, tuple) else (start + sum(ix.axes(region)),)
        operands = [base, self[value], *([] if mask is None else [self[mask]])]
        fields = {"map": place, "region": region, "visible": name in self.visible, "masked": mask is not None}
        self[name] = self.graph.add(Update(operands, base.shape, base.dtype, **fields))

    def scatter(self, name, index, value, op="copy", mask=None):
        base, index = self[name], self[index]
        var, operands = ix.Var("p0", base.shape[0]), [base, self[value], index, *([] if mask is None else [self[mask]])]
        fields = {"map": (var.index,), "region": index.shape, "picks": (var,), "masked": mask is not None}
        self[name] = self.graph.add(
            Scatter(operands, base.shape, base.dtype, op=op, visible=name in self.visible, **fields)
        )

    def define(self, value, limit):
        symbol = ix.Symbol(f"d{next(self._symbols)}", limit)
        self.graph.add(Define([self[value]], (), bool, symbol=symbol))
        return symbol.index

    def check(self, value, low, high):
        node = self[value]
        self.graph.add(Check([node], node.shape, node.dtype, low=low, high=high, error=IndexError, message="at {}"))

    def exit(self, condition, *values, is_poll=False):
        operands = [self[value] for value in (condition, *values)]
        self.graph.add(Exit(operands, (), bool, number=len(self.exits), is_poll=is_poll))
        self.exits.append(len(values))

    @contextlib.contextmanager
    def _region(self, make, *last):
        outer, before = self.graph, dict(self.names)
        self.graph = body = Graph()
        self.names = given = {name: body.add(Parameter((), n.shape, n.dtype)) for name, n in before.items()}
        given = dict(given)
        yield
        carried = [name for name in given if self.names[name] is not given[name]]
        order = [*carried, *(name for name in given if name not in carried)]
        for position, name in enumerate(order):
            given[name].position = position
        body.outputs = [Output(self.names[name], c_order(before[name].ndim)) for name in carried]
        memories = tuple(position for position, name in enumerate(carried) if name in self.visible)
        self.graph, self.names = outer, before
        region = outer.add(make([*(before[name] for name in order), *last], body, memories, carried))
        for position, name in enumerate(carried):
            old = before[name]
            self[name] = outer.add(
                Item([region], old.shape, old.dtype, position=position, visible=position in memories)
            )

    def branch(self, condition):
        return self._region(
            lambda given, body, memories, _: Branch(given, (), bool, body=body, memories=memories), self[condition]
        )

    @contextlib.contextmanager
    def loop(self, count=UNBOUNDED, test=None, **fields):
        """Yield the counter. The body assigns the variable named `test`, which says whether to go on."""
        counter = ix.Symbol(f"t{next(self._symbols)}", ix.most(count))
        if test:
            self[test] = True

        def make(given, body, memories, carried):
            position = carried.index(test) if test else None
            return Repeat(
                given, (), bool, body=body, memories=memories, count=count, counter=counter, test=position, **fields
            )

        with self._region(make):
            yield counter.index
        self.names.pop(test, None)

    def plan(self, *results, disable=()):
        self.graph.outputs = [Output(self[name], c_order(self[name].ndim)) for name in results]
        return plan_cache.plan_for(self.graph, Options(disable=frozenset(disable)), machine.host())

    def evaluated(self):
        arrays = [array.copy() for array in self.arrays]
        try:
            outcome = evaluate.run(self.graph, arrays)
        except evaluate.ExitTaken as taken:
            outcome = [taken.number, *taken.values]
        except IndexError as error:
            outcome = [str(error)]
        return outcome, arrays

    def executed(self, plan):
        def leaving(number, *values):
            copies = [value.copy() for value in values]
            return lambda cause: [number, *copies]

        entry, arrays = Entry(plan, len(self.arrays)), [array.copy() for array in self.arrays]
        for number, count in enumerate(self.exits):
            entry.add_scripts(count, functools.partial(leaving, number))
        try:
            return entry(*arrays), arrays
        except IndexError as error:
            return [str(error)], arrays

    def compare(self, *results, disable=()):
        """Assert that the plan does what the evaluator does, and return the plan."""
        plan = self.plan(*results, disable=disable)
        for got, want in zip(self.executed(plan), self.evaluated()):
            for one, other in zip(got, want, strict=True):
                np.testing.assert_array_equal(one, other, strict=True)
        return plan


class Entry(_runtime.Entry):
    """Runs a plan on its arguments, and returns the list of its results."""

    def __init__(self, plan, arguments):
        super().__init__(arguments, (), ())
        self.first, results = 1 + arguments, len(plan.graph.outputs)
        self.scripts = [(("list", tuple(range(self.first, self.first + results)), None),)]
        self.set_plan(
            plan.native, [1 + node.slot for node in plan.data.inputs], self.scripts[0], self.first + results + 1
        )

    def add_scripts(self, count, leave, commit=None):
        """Add an exit with `count` values. Each function gets them, and returns what the runtime then calls."""
        values, made = tuple(range(self.first, self.first + count)), self.first + count
        self.scripts += (("call", values, leave),), commit and (("call", values, commit),)
        self.add_exit(self.scripts[-2], made, self.scripts[-1], made)

    def __call__(self, *arguments):
        return self.call(None, arguments, ())


def outline(lowered):
    """Return the kinds of the steps, with "nest" for a region that is one kernel, and a list for one that is not."""
    shown = [step for step in lowered.steps if step.kind != "size"]
    return [s.kind if not s.body else "nest" if s.body.is_light else {s.kind: outline(s.body.turn)} for s in shown]
