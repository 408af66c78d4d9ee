"""A user's objects may be cyclic, or nested more deeply than the stack is."""

import collections
import functools
import heapq
import sys

import numpy as np
import pytest
from parity import data, runs_as, same_behaviour

import jitfuse

DEPTH = sys.getrecursionlimit() * 2
X = data(4)


class Link:
    def __init__(self, item):
        self.item = item


def closure(item):
    return lambda: item


def chained(item):
    error = ValueError(item)
    error.__cause__ = item if isinstance(item, ValueError) else None
    return error


# How each kind of object holds an item, and how it gives the item back.
NESTS = {
    "list": (lambda item: [item], lambda nest: nest[0]),
    "tuple": (lambda item: (item,), lambda nest: nest[0]),
    "shared tuple": (lambda item: (item, item), lambda nest: nest[1]),
    "dict": (lambda item: {"next": item}, lambda nest: nest["next"]),
    "instance": (Link, lambda nest: nest.item),
    "instance in a list": (lambda item: [Link(item)], lambda nest: nest[0].item),
    "closure": (closure, lambda nest: nest()),
    "default": (lambda item: lambda item=item: item, lambda nest: nest()),
    "partial": (lambda item: functools.partial(closure, item), lambda nest: nest.args[0]),
    "slice": (slice, lambda nest: nest.stop),
    "exception": (chained, lambda nest: nest.args[0]),
}
each_nest = pytest.mark.parametrize(("wrap", "unwrap"), NESTS.values(), ids=NESTS)


def repeated(function, value):
    count = 0
    while count < DEPTH:
        value, count = function(value), count + 1
    return value


@each_nest
def test_made_inside_and_returned(wrap, unwrap):
    @same_behaviour
    def scenario(jit):
        return repeated(unwrap, jit(lambda x: repeated(wrap, x + 1))(X))

    scenario()


@each_nest
def test_made_inside_and_held_across_an_effect_a_loop_and_going_eager(wrap, unwrap):
    @same_behaviour
    def scenario(jit):
        @jit
        def f(x, kept):
            nest = repeated(wrap, x + 1)
            for _ in range(20):
                x = x + (nest is not None)
            kept.append(nest)
            heapq.nsmallest(1, [nest])
            np.array([None])
            return x, repeated(unwrap, nest)

        kept = []
        return f(X, kept), repeated(unwrap, kept[0])

    scenario()


@each_nest
@pytest.mark.parametrize("item", [X, 2], ids=["array", "number"])
def test_given_as_an_argument(wrap, unwrap, item):
    @same_behaviour
    def scenario(jit):
        f, nest = jit(lambda x, nest: (x + 1, unwrap(nest))), repeated(wrap, item)
        return [(y, inner is unwrap(nest)) for y, inner in (f(X, nest), f(X, nest))]

    scenario()


@runs_as("segments")
def test_a_deep_tuple_of_numbers_is_made_inside(jit):
    @jit
    def f(x):
        nest = repeated(NESTS["tuple"][0], 1)
        for _ in range(20):
            x = x + len(nest)
        return x, nest

    y, nest = f(X)
    return y, repeated(NESTS["tuple"][1], nest)


@runs_as("segments")
def test_numpy_refuses_a_deep_or_cyclic_list(jit):
    @jit
    def f(x, is_cyclic):
        nest = repeated(NESTS["list"][0], x + 1)
        if is_cyclic:
            nest[0] = nest
        try:
            return np.array(nest)
        except ValueError:
            return x

    return f(X, False), f(X, True)


@runs_as("numpy", because="made in the function")
def test_cycles_are_kept(jit):
    @jit
    def f(x):
        items, link = [x + 1], Link(x + 2)
        pair = (items, x + 3)
        items += [pair, {"items": items}, link]
        link.next = link
        return pair

    pair = f(X)
    items = pair[0]
    return items[0], pair[1], items[1] is pair, items[2]["items"] is items, items[3].next is items[3], items[3].item


@runs_as("numpy", because="made in the function")
def test_a_loop_keeps_many_lambdas(jit):
    @jit
    def f(x):
        marks = []
        for i in range(len(x)):
            if x[i] > 1:
                marks.append(lambda at=i: (at, i, x[at]))  # noqa: B023
        return marks

    marks = f(data(DEPTH))
    return len(marks), marks[0](), marks[-1]()


@pytest.mark.parametrize("kind", ["list", "tuple", "shared tuple", "dict"])
def test_freeze(kind):
    wrap, unwrap = NESTS[kind]
    assert not repeated(unwrap, jitfuse.freeze(repeated(wrap, X))).flags.writeable


def test_freeze_keeps_cycles():
    tree = collections.OrderedDict(layers=[X])
    tree["layers"].append(tree)
    frozen = jitfuse.freeze(tree)
    assert frozen["layers"][1] is frozen is not tree
    assert not frozen["layers"][0].flags.writeable


@pytest.mark.parametrize("kind", ["list", "tuple", "shared tuple", "dict", "instance", "instance in a list"])
def test_explain_copies_a_deep_argument(kind):
    wrap, unwrap = NESTS[kind]

    def f(nest):
        repeated(unwrap, nest)[:] = 0

    x, traces = X.copy(), jitfuse.stats()["traces"]
    jitfuse.explain(f, repeated(wrap, x))
    assert x.all() and jitfuse.stats()["traces"] == traces + 1


def test_a_rule_reads_a_deep_object():
    innermost = [True]
    nest = repeated(NESTS["list"][0], innermost)
    rule = jitfuse.Rule(lambda a: a * a, lambda a: a + float(repeated(NESTS["list"][1], nest)[0]))
    f = jitfuse.compile(lambda x: x * x, rules=[rule], strict=True)
    assert (f(X) == X + 1).all()
    innermost[0] = False
    assert (f(X) == X).all()
