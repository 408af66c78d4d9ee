"""What branches, loops with a test, exits, definitions and masks mean, and when they are malformed."""

import math
from dataclasses import replace

import numpy as np
import pytest
from compare import assert_same
from sketch import Sketch, assert_shows

from jitfuse.codegen import index as ix
from jitfuse.ir import evaluate, symbols
from jitfuse.ir.graph import Graph
from jitfuse.ir.node import Define, Item
from jitfuse.ir.regions import UNBOUNDED
from jitfuse.ir.updates import updated_inputs
from jitfuse.ir.verify import InvalidGraph, verify


def halvings(start):
    s = Sketch(start)

    def turn(_, x, count, going):
        half = s.divide(x, 2)
        s.poll(half)
        return half, s.add(count, 1), s.greater(half, 1)

    return s.returning(*s.repeat(UNBOUNDED, [*s.inputs, 0, True], turn, test=2)[:2])


@pytest.mark.parametrize(("start", "end", "turns"), [(20.0, 0.625, 5), (0.5, 0.25, 1)])
def test_a_loop_ends_after_the_first_turn_whose_test_is_false(start, end, turns):
    assert evaluate.run(halvings(start).graph, [start]) == [end, turns]


def test_a_body_is_printed_under_its_region():
    s = Sketch(1.0, True)
    x, condition = s.inputs
    assert_shows(
        s.returning(*s.branch(condition, [x], s.sqrt)).graph,
        """
        %0: float64[] = input(slot=0)
        %1: bool[] = input(slot=1)
        %2: bool[] = branch(%0, %1)
            %0: float64[] = parameter(position=0)
            %1: float64[] = sqrt(%0)
            return %1
        %3: float64[] = item(%2, position=0)
        return %3
        """,
    )


@pytest.mark.parametrize("holds", [False, True])
def test_an_arm_writes_only_if_it_is_taken(holds):
    s = Sketch(np.ones(2), holds)
    x, condition = s.inputs
    s.branch(condition, [x], lambda x: s.store(x, 1, s.add(s.at(x, 1), 1), visible=True), memories=(0,))
    evaluate.run(s.returning().graph, s.arrays)
    assert s.arrays[0].tolist() == [1, 1 + holds]
    assert updated_inputs(s.graph) == {x}


def test_an_exit_comes_after_earlier_writes_and_before_later_ones():
    s = Sketch(np.zeros(5))

    def turn(t, x):
        s.exit(s.equal(t, 3), t, number=7)
        return s.store(x, t, 1, visible=True)

    s.repeat(5, s.inputs, turn, memories=(0,))
    with pytest.raises(evaluate.ExitTaken) as taken:
        evaluate.run(s.returning().graph, s.arrays)
    assert (taken.value.number, taken.value.values, s.arrays[0].tolist()) == (7, [3], [1, 1, 1, 0, 0])


@pytest.mark.parametrize(("length", "total"), [(-4, 0), (0, 0), (1, 10), (3, 33), (99, 46)])
def test_a_defined_extent_is_clamped_and_may_be_zero(length, total):
    s = Sketch(np.arange(10, 14), length)
    x, n = s.inputs
    shape = (s.define(n, 5),)
    s.returning(s.fold("add", s.graph.reindex(x, shape, ix.axes(shape))))
    assert evaluate.run(s.graph, s.arrays) == [total]
    assert not symbols.free_symbols(s.graph)


def test_a_masked_write_stores_only_where_its_mask_holds():
    s = Sketch(np.zeros((2, 3)), [True, False, True], 1)
    x, mask, row = s.inputs
    s.returning(s.store(x, 0, 5, mask=mask), s.store(x, row, 6, mask=mask), s.store(x, (0, 0), 7, mask=False))
    results = [result.tolist() for result in evaluate.run(s.graph, s.arrays)]
    assert results == [[[5, 0, 5], [0, 0, 0]], [[0, 0, 0], [6, 0, 6]], [[0, 0, 0], [0, 0, 0]]]


def test_a_function_of_the_c_library_has_its_bits_and_never_raises():
    s = Sketch(np.array([0.3, 7.7, -1.0, 0.0]))
    s.returning(s.log(*s.inputs, libm=True))
    assert_same([np.array([math.log(0.3), math.log(7.7), np.nan, -np.inf])], evaluate.run(s.graph, s.arrays))


def used_before_defined(s, x, n, flag):
    symbol = ix.Symbol("k", 3)
    s.at(x, symbol.index)
    s.graph.add(Define([n], (), bool, symbol=symbol))


def defined_twice(s, x, n, flag):
    for _ in range(2):
        s.graph.add(Define([n], (), bool, symbol=ix.Symbol("k", 3)))


def with_other_operands(s, x, n, flag):
    s.branch(flag, [], lambda: s.check(n, 0, 1))
    *_, region = s.graph
    s.graph.add(replace(region, operands=[x, flag]))


FAULTS = {
    "condition is not a single bool": lambda s, x, n, flag: s.branch(n, [x], s.sqrt),
    "not a single bool": lambda s, x, n, flag: s.exit(s.greater(x, 0)),
    "test is not a single bool": lambda s, x, n, flag: s.repeat(3, [x], lambda t, x: x, test=0),
    "cannot be independent": lambda s, x, n, flag: s.repeat(3, [True], lambda t, go: go, test=0, independent=True),
    "changes its shape": lambda s, x, n, flag: s.branch(flag, [x], lambda x: s.at(x, 0)),
    "wrong dtypes": lambda s, x, n, flag: s.branch(flag, [x], s.invert),
    "other than by visible writes": lambda s, x, n, flag: s.branch(flag, [x], lambda x: s.store(x, 0, 1), (0,)),
    "holds a poll": lambda s, x, n, flag: s.branch(flag, [], s.poll),
    "no such operand": with_other_operands,
    "has no results": lambda s, x, n, flag: s.graph.add(Item([x], x.shape, x.dtype, position=0)),
    "single int64": lambda s, x, n, flag: s.define(flag, 3),
    "before the definition": used_before_defined,
    "defined twice": defined_twice,
    "mask does not fit": lambda s, x, n, flag: s.store(x, 0, 1, mask=s.greater(x, 0)),
    "no such function": lambda s, x, n, flag: s.sqrt(x, libm=True),
    "operation is unknown": lambda s, x, n, flag: s.graph.elementwise("sqare", x),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_verifier_finds(fault):
    s = Sketch(np.ones(3), 1, True)
    FAULTS[fault](s, *s.inputs)
    with pytest.raises(InvalidGraph, match=fault):
        verify(s.graph)


def test_edges_follow_nodes_that_are_added_or_cut_after_they_were_asked_for():
    graph = Graph()
    x = graph.constant(1.0)
    first = graph.elementwise("sqrt", x)
    assert graph.users(x) == [first]
    second = graph.elementwise("exp", x)
    assert graph.users(x) == [first, second]
    assert (graph.cut(2), graph.users(x)) == ([second], [first])
