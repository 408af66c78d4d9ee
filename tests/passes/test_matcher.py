"""The matcher finds a pattern in a graph however it is spelled."""

import numpy as np
import pytest
from harness import traced

from jitfuse.ir.graph import Output
from jitfuse.passes.dead_code import remove_dead_code
from jitfuse.passes.matcher import matches, pattern_of
from jitfuse.passes.simplify import simplify


def found(pattern, function, dtype=np.float64, loose=False):
    """The slots of the inputs that each match of the first result binds."""
    program, results = traced(function, *(np.ones((3, 3), dtype) for _ in range(function.__code__.co_argcount)))
    with program.active():
        program.graph.outputs = [Output(x.node, ()) for x in (results if type(results) is tuple else [results])]
    graph = remove_dead_code(simplify(program.graph))
    wanted = pattern_of(pattern, *(np.ones((3, 3)) for _ in range(pattern.__code__.co_argcount)))
    everything = matches(graph, wanted, graph.outputs[0].node, loose=loose)
    return sorted({tuple(node.slot for node in match.arguments) for match in everything})


def test_knows_what_commutes():
    assert found(lambda a, b, c: a * b - c, lambda x, y, z: y * z - x) == [(1, 2, 0), (2, 1, 0)]
    assert found(lambda a, b: a - np.exp(b), lambda x, y: np.exp(x) - y) == []
    assert found(lambda a, b: a > b, lambda x, y: x < y) == [(1, 0)]


def test_a_parameter_stands_for_one_value():
    assert found(lambda a: a + np.sin(a), lambda x: np.sin(x) + x) == [(0,)]
    assert found(lambda a: a + np.sin(a), lambda x, y: np.sin(x) + y) == []


def test_constants_and_dtypes_must_agree():
    assert found(lambda a: a + 0.0, lambda x: x + -0.0) == []
    assert found(lambda a: a + 1, lambda x: x + 1, np.float32) == []


@pytest.mark.parametrize("also", [lambda e: e, lambda e: e * 2])
def test_an_intermediate_that_is_used_elsewhere_does_not_match(also):
    assert found(lambda a: np.exp(a) + 1, lambda x: ((e := np.exp(x)) + 1, also(e))) == []


def test_loose_matching_ignores_brackets():
    pattern, function = (lambda a: 0.5 * np.sin(a) * np.cos(a)), (lambda x: np.cos(x) * np.sin(x) / 2)
    assert (found(pattern, function), found(pattern, function, loose=True)) == ([], [(0,)])


def test_views_and_reductions_match_by_their_attributes():
    assert found(lambda a: a.T.sum(0), lambda x: x.T.sum(0)) == [(0,)]
    assert found(lambda a: a.T.sum(0), lambda x: x.T.sum(1)) == []
