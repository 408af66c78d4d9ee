"""Threads that share a counter keep every update that they would keep in plain Python."""

import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same

import jitfuse
from jitfuse import _runtime

CALLS = 300


class Slotted:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0


def shared():
    state = types.SimpleNamespace(calls=0, total=0.0, table={"calls": 0}, items=[0], slotted=Slotted())
    state.counts, state.tickets, state.seen = np.zeros(2), np.zeros(CALLS + 3), []
    return state


def kept(state):
    return state.calls, state.total, state.table, state.items, state.slotted.calls, state.counts, state.tickets


def counts(state, x):
    value = np.exp(x).mean()
    state.calls += 1
    state.total += value
    state.table["calls"] += 2
    state.items[0] -= 1
    state.slotted.calls += 1


def counts_after_an_effect(state, x):
    state.seen.insert(0, None)
    counts(state, x)


def spells_it_out(state, x):
    value = np.exp(x).mean()
    state.total = state.total + value


def counts_in_an_array(state, x):
    value = np.exp(x).mean()
    state.counts[1] += value


def takes_a_ticket(state, x):
    ticket = state.calls
    state.calls += 1
    state.tickets[ticket] += np.exp(x).mean()


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "function", [counts, counts_after_an_effect, spells_it_out, counts_in_an_array, takes_a_ticket]
)
def test_no_update_is_lost(function, eager_switching):
    compiled, x, want, got = jitfuse.compile(function, disable={"step_aside"}), np.zeros(100_000), shared(), shared()
    for _ in range(CALLS):
        function(want, x[:1])
    for _ in range(10):
        compiled(got, x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(got, x), range(CALLS - 10)))
    assert_same(kept(want), kept(got))
    assert _runtime.entries(compiled)[0].report.mode == ("segments" if function is counts_after_an_effect else "plan")


def test_first_calls_and_plain_threads_lose_none(eager_switching):
    compiled, x, state = jitfuse.compile(counts), np.zeros(100_000), shared()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: (compiled if call % 3 else counts)(state, x), range(CALLS)))
    assert (state.calls, state.total, state.items) == (CALLS, CALLS, [-CALLS])
    assert compiled.cache_info().hits


def fills_a_row(state, x):
    state.tickets[3] = x.sum()
    state.calls = 1


@pytest.mark.parametrize(
    ("function", "claims"), [(counts, 0), (fills_a_row, 0), (spells_it_out, 1), (takes_a_ticket, 2)]
)
def test_calls_that_only_add_or_overwrite_do_not_wait_for_one_another(function, claims):
    compiled = jitfuse.compile(function, strict=True)
    compiled(shared(), np.zeros(100))
    assert len(_runtime.entries(compiled)[0].claimed) == claims


def test_a_store_overwrites_what_its_own_statement_stored():
    def bump(state):
        vars(state).update(calls=state.calls + 10)
        return 1

    def twice(state, x):
        state.calls += bump(state)
        state.total += 1
        state.total += float(f"{x.sum()}")
        return state.calls, state.total

    compiled, want, got = jitfuse.compile(twice, disable={"step_aside"}), shared(), shared()
    for _ in range(3):
        assert_same(twice(want, np.ones(3)), compiled(got, np.ones(3)))
    assert compiled.cache_info().hits
