"""Users' rules. Many of these replacements differ from their patterns on purpose, so that it shows when one fired."""

import sys
import types

import numpy as np
import pytest
from compare import assert_same
from modes import assert_ran
from parity import data

import jitfuse
from jitfuse import Rule
from jitfuse.base.options import SWITCHES

X, Y = data(6, 5), data(6, 5, seed=1)
SQUARES = Rule(lambda a, b: a * a - b * b, lambda a, b: a + b, name="squares")


def difference(x, y):
    return x * x - y * y


def verdicts(function, *args):
    return [(rule["name"], rule["reason"]) for rule in jitfuse.explain(function, *args).to_dict()["rules"]]


def rewritten(function, *rules, **options):
    return jitfuse.compile(function, rules=rules, strict=True, **options)


@pytest.mark.parametrize(
    "args",
    [(X, Y), (X[0], Y), (X.T, Y.T), (X[::2, 1:], Y[0, 1:]), (data(3, dtype=np.int32), data(2, 1, 3, dtype=np.int32))],
)
def test_a_rule_fires_at_any_shape_and_dtype(args):
    f = rewritten(difference, SQUARES)
    assert_same([args[0] + args[1]] * 2, [f(*args), f(*args)])
    assert verdicts(f, *args) == [("squares", "")]


def in_place(x, y):
    z = np.multiply(x, x)
    z -= y * y
    return z


def overwritten(x, y):
    x = x.copy()
    squared = x * x
    x[0] = 0
    return squared - y * y


@pytest.mark.parametrize("function", [in_place, overwritten])
def test_a_rule_fires_through_writes(function):
    assert_same(X + Y, rewritten(function, SQUARES)(X, Y))


def test_a_replacement_reads_an_argument_as_the_pattern_did():
    def function(x, y):
        squared = x * x
        x[0] = 0
        return squared - y * y

    assert_same(X + Y, rewritten(function, SQUARES)(X.copy(), Y))


IDS = np.array([3, 0, -1])
# The pattern, a function that holds it, and what that gives when the pattern is replaced by itself plus one.
PLACES = {
    "exchanged": (
        lambda a, b: np.exp2(a) * b,
        lambda x, y: y * np.exp2(x.round()),
        lambda x, y: y * np.exp2(x.round()) + 1,
    ),
    "views": (lambda a, b: a / b, lambda x, y: x.T[1:] / y[:, 0], lambda x, y: x.T[1:] / y[:, 0] + 1),
    "a literal": (lambda a, b: a / b, lambda x, y: x / 3, lambda x, y: x / 3 + 1),
    "a sum": (
        lambda a, b: (a * b).sum(-1),
        lambda x, y: (y * x).sum(1)[:, None] * y,
        lambda x, y: ((x * y).sum(1)[:, None] + 1) * y,
    ),
    "a product": (lambda a, b: a @ b.T, lambda x, y: np.abs(x) @ y.T * 2, lambda x, y: (x @ y.T + 1) * 2),
    "a join": (
        lambda a, b: np.hstack([a, b]),
        lambda x, y: np.concatenate([x, y], 1),
        lambda x, y: np.hstack([x, y]) + 1,
    ),
    "a mask": (
        lambda m, b: np.where(m, b, 0),
        lambda x, y: np.where(x > 2, y, 0),
        lambda x, y: np.where(x > 2, y, 0) + 1,
    ),
    "a look-up": (lambda t, i: t[i] * 2, lambda x, y: 2 * x[IDS], lambda x, y: 2 * x[IDS] + 1),
    "a reshape": (
        lambda a, b: a.reshape(-1, 15) * b,
        lambda x, y: x.reshape(2, 15) * y.max(),
        lambda x, y: x.reshape(2, 15) * y.max() + 1,
    ),
}


@pytest.mark.parametrize("name", PLACES)
def test_what_patterns_can_hold(name):
    pattern, function, want = PLACES[name]
    marker = Rule(pattern, lambda a, b: pattern(a, b) + 1, when=lambda a, b: fuel and fuel.pop())
    fuel = [True]  # or it would match its own replacement
    np.testing.assert_array_equal(jitfuse.compile(function, rules=[marker], strict=True)(X, Y), want(X, Y))


@pytest.mark.parametrize(
    "function", [lambda x, y: x * y - y * y, lambda x, y: x * x + y * y, lambda x, y: x * x[::-1] - y * y,
                 lambda x, y: x * x - (y * y).astype(np.float32), lambda x, y: x * x - (y * y)[::-1]],
)  # fmt: skip
def test_what_only_looks_alike_is_left(function):
    f = rewritten(function, SQUARES)
    assert_same(function(X, Y), f(X, Y))
    assert verdicts(f, X, Y) == []


def test_constants_and_axes_must_be_the_same():
    rule = Rule(lambda a: (a * 3).sum(axis=0), lambda a: a[0])
    for function in lambda x: (x * 3.0000001).sum(axis=0), lambda x: (x * 3).sum(axis=1):
        assert verdicts(rewritten(function, rule), data(4, 4)) == []


@pytest.mark.parametrize("use", [lambda z: z, lambda z: z.sum(), lambda z: z[1:]])
def test_an_intermediate_that_is_used_elsewhere_refuses_a_rule(use):
    def function(x, y):
        squared = x * x
        return squared - y * y, use(squared)

    f = rewritten(function, SQUARES)
    assert_same(function(X, Y), f(X, Y))
    ((name, reason),) = verdicts(f, X, Y)
    assert name == "squares" and "multiply (test_rules.py:" in reason and "used elsewhere" in reason
    assert reason in repr(jitfuse.explain(f, X, Y))


def test_a_condition_sees_shapes_and_dtypes():
    rule = Rule(difference, SQUARES.replacement, when=lambda a, b: a.dtype == np.float64 and b.shape == (6, 5))
    f = rewritten(difference, rule)
    assert_same([X + Y, difference(X, Y[0])], [f(X, Y), f(X, Y[0])])
    assert verdicts(f, X, Y[0]) == [("difference", "its condition is false for float64[6, 5], float64[5]")]


def test_rules_apply_everywhere_and_to_each_others_results():
    f = rewritten(lambda x, y: difference(difference(x, y), y * 2), SQUARES, Rule(np.add, np.maximum))
    assert_same(np.maximum(X, Y * 2), f(X, Y))
    assert sorted(verdicts(f, X, Y)) == [("add", "")] * 2 + [("squares", "")] * 2


def test_a_replacement_that_is_an_argument_gives_a_new_array():
    result = rewritten(lambda x: np.log(np.exp(x)), Rule(lambda a: np.log(np.exp(a)), lambda a: a))(X)
    assert_same(X, result)
    assert not np.shares_memory(X, result)


def test_a_replacement_can_write_to_its_own_arrays():
    def replacement(a, b):
        total = a + b
        row = total[0]
        row += 1
        return total

    assert_same(replacement(X, Y), rewritten(difference, Rule(difference, replacement))(X, Y))


def test_a_pattern_keeps_its_errors():
    f = rewritten(lambda x, i: x[i], Rule(lambda t, i: t[i], lambda t, i: t[:3] + 0))
    assert_same(X[:3], f(X, IDS))
    with pytest.raises(IndexError):
        f(X, IDS + 5)


def test_rules_belong_to_one_function():
    rules = [SQUARES]
    f = jitfuse.compile(difference, rules=rules)
    rules.clear()
    assert_same([X + Y, difference(X, Y)], [f(X, Y), jitfuse.compile(difference)(X, Y)])
    assert_same(difference(X, Y), rewritten(difference, SQUARES, disable={"squares"})(X, Y))


GAIN = 1.0


def test_a_plan_follows_what_its_rules_read(monkeypatch):
    offset, table, settings = 0.0, np.zeros(5), types.SimpleNamespace(limits={"top": 100.0})

    def helper(a):
        return a * GAIN

    rule = Rule(difference, lambda a, b: np.minimum(helper(a) + offset + table, settings.limits["top"]))
    f = rewritten(difference, rule)

    def check(misses):
        assert_same([rule.replacement(X, Y)] * 2, [f(X, Y), f(X, Y)])
        assert f.cache_info().misses == misses

    check(1)
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 2.0)
    check(2)
    offset = 1.0
    check(3)
    table[2] = 1
    check(4)
    settings.limits["top"] = 4.0
    check(5)


def test_rules_apply_in_segments():
    def function(x, y):
        return float(repr(difference(x, y).sum().item()))

    f = jitfuse.compile(function, rules=[SQUARES], disable={"step_aside", "callbacks"})
    assert [f(X, Y) for _ in range(4)][-1] == (X + Y).sum()
    assert_ran(f, "segments")


def adds_in_place(a, b):
    a += b
    return a


BAD = {
    "gives float64.6. for .* but its pattern gives float64.6, 5.": [(difference, lambda a, b: a.sum(axis=1))],
    "gives float32.6, 5.": [(difference, lambda a, b: a.astype(np.float32))],
    "cannot be compiled.*changes an argument": [(difference, adds_in_place)],
    "cannot be compiled": [(difference, lambda a, b: a if a.sum() > 0 else b)],
    "must return one array": [(lambda a, b: (a, b), np.add)],
    "does not use all": [(lambda a, b: a * a, np.add)],
    "would rewrite for ever": [(np.subtract, lambda a, b: b - a)],
    "for ever: a replacement": [(np.subtract, lambda a, b: (a - b) - (b - a))],
    "and 'bad1' would rewrite for ever": [(np.subtract, np.add), (np.add, np.subtract)],
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_rule_is_named_on_every_call(message):
    f = jitfuse.compile(difference, rules=[Rule(*pair, name=f"bad{n}") for n, pair in enumerate(BAD[message])])
    for _ in range(2):
        with pytest.raises(ValueError, match=f"'bad0'.*{message}"):
            f(X, Y)


def test_a_condition_that_raises_is_named():
    with pytest.raises(ValueError, match="condition of rule 'difference' raised IndexError"):
        rewritten(difference, Rule(difference, np.add, when=lambda a, b: a.shape[2]))(X, Y)


def test_a_pattern_that_cannot_be_traced_is_listed():
    ((_, reason),) = verdicts(rewritten(difference, Rule(lambda a: a.no_such_method(), np.abs)), X, Y)
    assert "cannot be traced" in reason and "no_such_method" in reason


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"'sqares'.*squares"):
        jitfuse.compile(rules=[SQUARES], disable={"sqares"})
    with pytest.raises(ValueError, match="'fusion' has the name of a pass"):
        jitfuse.compile(rules=[Rule(difference, np.add, name="fusion")])
    for rules in SQUARES, [(difference, np.add)], None:
        with pytest.raises(TypeError, match=r"list of jitfuse\.Rule"):
            jitfuse.compile(rules=rules)
    for bad in {"replacement": np.abs}, {"replacement": 3}, {"replacement": np.add, "when": lambda a: True}:
        with pytest.raises(TypeError, match="rule 'difference'"):
            Rule(difference, **bad)


@pytest.mark.parametrize("switch", sorted(SWITCHES))
def test_any_pass_can_be_switched_off(switch):
    def function(x, y, w):
        return np.maximum(difference(x, y) @ (w * 2).T, 0)[IDS].T

    w = jitfuse.freeze(data(16, 5))
    assert_same(((X + Y) @ (w * 2).T)[IDS].T, rewritten(function, SQUARES, disable={switch})(X, Y, w))
