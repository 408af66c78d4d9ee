"""Building, printing, verifying and evaluating a graph."""

import numpy as np
import pytest
from compare import assert_same

from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate
from jitfuse.ir.graph import Graph, Output
from jitfuse.ir.node import Concatenate, Contract, Elementwise, Gather, Input, Reduce, Update
from jitfuse.ir.printer import show
from jitfuse.ir.verify import InvalidGraph, verify

ROW, COLUMN = ix.axes((2, 3))


def start():
    graph = Graph()
    return graph, graph.add(Input((), (2, 3), np.float32, slot=0, strides=(3, 1)))


def row_sums():
    graph, x = start()
    doubled = graph.elementwise("multiply", graph.reindex(x, (2, 3), [1 - ROW, COLUMN]), graph.constant(2, np.float32))
    graph.outputs = [Output(graph.add(Reduce([doubled], (2, 1), np.float32, op="add", axes=(1,))), (0, 1))]
    return graph


def test_prints_one_node_a_line():
    assert show(row_sums()).splitlines() == [
        "%0: float32[2, 3] = input(slot=0, strides=(3, 1))",
        "%1: float32[2, 3] = reindex(%0, map=(-1*i0 + 1, i1))",
        "%2: float32[] = constant(value=2.0)",
        "%3: float32[2, 3] = multiply(%1, %2)",
        "%4: float32[2, 1] = reduce.add(%3, axes=(1,))",
        "return %4",
    ]


def test_evaluates():
    verify(row_sums())
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same([np.array([[24], [6]], np.float32)], evaluate.run(row_sums(), [x]))


def test_views_that_cancel_leave_no_node():
    graph, x = start()
    (flat,) = ix.axes((6,))
    assert graph.reindex(graph.reindex(x, (6,), [flat // 3, flat % 3]), (2, 3), [3 * ROW + COLUMN]) is x


def test_a_misspelt_field_is_refused():
    _, x = start()
    with pytest.raises(TypeError, match="axis"):
        Reduce([x], (2, 1), np.float32, op="add", axis=1)
    with pytest.raises(AttributeError, match="stride"):
        _ = x.stride


FAULTS = {
    "wrong dtypes": lambda g, x: g.elementwise("add", x, g.constant(1.0)),
    "not bool": lambda g, x: g.elementwise("where", x, x, x),
    "storage dtype": lambda g, x: g.elementwise("sqrt", g.constant(1, np.float16)),
    "shape is not": lambda g, x: g.add(Elementwise([x], (3, 2), x.dtype, op="sqrt")),
    "may leave an axis": lambda g, x: g.reindex(x, (2, 3), [ROW, COLUMN + 1]),
    "stray variable": lambda g, x: g.reindex(x, (2,), [ROW, COLUMN]),
    "int64 operand": lambda g, x: g.add(Gather([x, x], x.shape, x.dtype, map=(0, 0), picks=(ix.Var("pick0", 2),))),
    "fit its region": lambda g, x: g.add(Update([x, x], x.shape, x.dtype, map=(0, 0), region=(1,))),
    "add up": lambda g, x: g.add(Concatenate([x, x], (2, 5), x.dtype, axis=1)),
    "cannot fold": lambda g, x: g.add(Reduce([x], (1, 3), x.dtype, op="bitwise_or", axes=(0,))),
    "do not fit it": lambda g, x: g.add(Contract([x, x], (), x.dtype, reduced=1)),
    "before an operand": lambda g, x: g.elementwise("sqrt", Graph().constant(1.0)),
    "not in the graph": lambda g, x: g.outputs.append(Output(Graph().constant(1.0), ())),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_verifier_finds(fault):
    graph, x = start()
    FAULTS[fault](graph, x)
    with pytest.raises(InvalidGraph, match=fault):
        verify(graph)
