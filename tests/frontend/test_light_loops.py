"""A long, light loop that does not compile runs no more of jitfuse's code than a shorter one does."""

import collections
import math
import os
import random
import types

import numpy as np
import pytest
from modes import assert_ran, native_loop_runs, reports
from scipy import spatial
from tqdm import tqdm

import jitfuse
from jitfuse.frontend.base_trace import BaseTrace
from jitfuse.frontend.inspection import kinds
from jitfuse.frontend.membrane.release import Release
from jitfuse.frontend.rolling import iterables
from jitfuse.target import costs

WORDS = [str(number) for number in range(4000)]
LENGTHS = {word: len(word) for word in WORDS}
TREE = spatial.KDTree(np.eye(2))
SCALE = 1


class Walker:
    def __init__(self):
        self.at, self.seen, self.random = 0, collections.Counter(), random.Random(0)

    def step(self):
        self.at += self.random.choice((-1, 1))
        self.seen[str(self.at)] += 1

    def count(self, x):
        total = 0
        for value in x:
            if value > 0.5:
                total += 1
        return total


def label(number):
    return os.path.basename(f"a/{number}")


def rescale():
    global SCALE
    SCALE += 1


def formats(n):
    x, rng, last = np.zeros(2), np.random.default_rng(0), ""
    for _ in range(n):
        last = repr((x := x * 0.5 + rng.normal(size=2))[0]).split(".")[0]
    return last


def walks(n):
    walker = Walker()
    for _ in range(n):
        walker.step()
    return walker.at, walker.seen


def has_a_bar(n):
    total = 0.0
    with tqdm(total=n, disable=True) as bar:
        for step in tqdm(range(n), disable=True):
            total += TREE.data[step % 2, 0]
            bar.update()
    return total


def goes_over_containers(n):
    found = [label(0)]
    for (at, word), (key, length) in zip(enumerate(WORDS), LENGTHS.items()):
        if at == n:
            break
        found.append(word + key * length)
    return found


def goes_over_rows(n):
    x, found = np.arange(2.0 * n), []
    for at, (first, second, step) in enumerate(zip(x[:n], reversed(x), range(5, -3 * n, -3)), 7):
        found.append(label(f"{at} {first} {second} {step}"))
    return found


def comprehends(n):
    return [label(number) for number in range(n)]


def sees_a_global_change(n):
    first, total = SCALE, 0
    while first + n > SCALE:
        label(rescale())
        total += SCALE - first
    return total


def only_reads(n):
    total, count = 0, 0
    while count < 8 * n:
        total, count = total + math.gcd(count, 12), count + 1
    return total


@pytest.fixture
def crossings(monkeypatch):
    """Count what a trace does for each iteration, under budgets that a short loop uses up."""
    counts = collections.Counter()
    for owner, name in ((BaseTrace, "note_crossing"), (Release, "result"), (iterables, "number_for")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, real=real: counts.update("n") or real(*args))
    for name in ("LONG_OVERHEAD_NS", "EAGER_DEBT_NS", "ALLOWANCE_NS", "WRITTEN_OUT_ALLOWANCE_NS"):
        monkeypatch.setattr(costs, name, getattr(costs, name) // 20)
    return counts


def _new(function):
    return jitfuse.compile(types.FunctionType(function.__code__.replace(), globals()))


@pytest.mark.parametrize(
    "function",
    [formats, walks, has_a_bar, goes_over_containers, goes_over_rows, comprehends, sees_a_global_change, only_reads],
)
def test_the_loss_does_not_grow_with_the_loop(function, crossings):
    counts = []
    for n in (1500, 3000):
        crossings.clear()
        assert _new(function)(n) == function(n)
        counts.append(crossings["n"])
    assert 0 < counts[1] < counts[0] + 100


def _coefficient(k):
    return math.exp(-k / 5000) * math.cos(k)


def scales_by_a_series(x):
    return x * sum([_coefficient(k) for k in range(8000)])


def test_a_long_set_up_in_python_is_folded_into_the_first_plan():
    compiled, x = _new(scales_by_a_series), np.arange(5.0)
    assert compiled(x).tolist() == scales_by_a_series(x).tolist()
    assert_ran([compiled], "plan")


def test_a_set_up_that_is_too_long_at_first_earns_its_plan(crossings, monkeypatch):
    monkeypatch.setattr(costs, "PYTHON_STATEMENT_NS", 100 * costs.PYTHON_STATEMENT_NS)
    compiled, x = _new(scales_by_a_series), np.arange(5.0)
    modes = []
    while "plan" not in modes and len(modes) < 300:
        compiled(x)
        modes += [report.mode for report in reports(compiled)[:1]]
    assert (modes[0], modes[-1]) == ("numpy", "plan")


def walks_and_counts(walker, x):
    for _ in range(3000):
        walker.step()
    return walker.count(x)


def test_a_loop_after_a_light_one_is_still_compiled():
    compiled, x = jitfuse.compile(walks_and_counts), np.linspace(0, 1, 20_000)
    assert compiled(Walker(), x) == 10_000 and native_loop_runs(compiled) == 1


def counts_often(walker, x):
    x, total = x.astype(object).astype(float), 0
    for _ in range(400):
        total += walker.count(x) * len(str(total)[:1])
    return total


def test_a_helper_whose_loop_gains_is_followed_to_the_end():
    compiled, x = jitfuse.compile(counts_often), np.linspace(0, 1, 4000)
    assert compiled(Walker(), x) == 400 * 2000 and native_loop_runs(compiled) == 400


def fills_a_set(n):
    seen, found = set(), []
    for number in range(2, n):
        if number not in seen:
            found.append(str(number))
            seen.update(range(number * number, n, number))
    return found


def test_a_large_set_is_not_searched_in_each_iteration(monkeypatch):
    searched, is_inert = [], kinds.is_inert
    monkeypatch.setattr(kinds, "is_inert", lambda value: searched.append(value) or is_inert(value))
    assert jitfuse.compile(fills_a_set)(20_000) == fills_a_set(20_000)
    assert not any(type(value) is frozenset and len(value) > 5000 for value in searched)
