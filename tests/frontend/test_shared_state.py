"""Threads that share a counter keep every update that they would keep in plain Python."""

import dis
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from compare import assert_same
from modes import modes_of

import jitfuse
from jitfuse import _runtime
from jitfuse.frontend.inspection import bytecode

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


def mixes_its_total(state, x):
    state.total = (state.total * 3 + np.exp(x).mean()) % 1009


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


@pytest.mark.parametrize("off", [(), ("callbacks",)])
@pytest.mark.parametrize(
    "function", [counts, counts_after_an_effect, spells_it_out, mixes_its_total, counts_in_an_array, takes_a_ticket]
)
def test_no_update_is_lost(function, off, eager_switching):
    compiled, x, want, got = (
        jitfuse.compile(function, disable={"step_aside", *off}),
        np.zeros(100_000),
        shared(),
        shared(),
    )
    for _ in range(CALLS):
        function(want, x[:1])
    for _ in range(10):
        compiled(got, x)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(got, x), range(CALLS - 10)))
    assert_same(kept(want), kept(got))
    assert _runtime.entries(compiled)[0].report.mode == (
        "segments" if off and function is counts_after_an_effect else "plan"
    )


def test_first_calls_and_plain_threads_lose_none(eager_switching):
    compiled, x, state = jitfuse.compile(counts), np.zeros(100_000), shared()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda call: (compiled if call % 3 else counts)(state, x), range(CALLS)))
    assert (state.calls, state.total, state.items) == (CALLS, CALLS, [-CALLS])
    assert compiled.cache_info().hits


def starts_a_key(state, x):
    state.table["new"] = state.table.get("new", 0) + 1
    return np.exp(x).sum()


def becomes_an_array(state, x):
    state.total += x[:4] + 1
    return np.exp(x).sum()


def wraps_round(state, x):
    state.calls += 1
    if state.calls >= 7:
        state.calls = 0
        state.total += 1
    return np.exp(x).sum()


def spells_it_out_in_segments(state, x):
    value = np.exp(x).mean()
    state.calls = (state.calls * 3 + 1) % 1009
    state.seen.insert(0, value)


@pytest.mark.parametrize("off", [(), ("callbacks",)])
@pytest.mark.parametrize("function", [starts_a_key, becomes_an_array, wraps_round, spells_it_out_in_segments])
def test_calls_that_are_being_traced_lose_none(function, off):
    compiled, x, want, got = (
        jitfuse.compile(function, disable={"step_aside", *off}),
        np.zeros(100_000),
        shared(),
        shared(),
    )
    for _ in range(CALLS):
        function(want, x[:4])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: compiled(got, x), range(CALLS)))
    assert_same(kept(want), kept(got))
    assert ("segments" if off and function is spells_it_out_in_segments else "plan") in modes_of(compiled)


def fills_a_row(state, x):
    state.tickets[3] = x.sum()
    state.calls = 1


@pytest.mark.parametrize(
    ("function", "claims"),
    [(counts, 0), (fills_a_row, 0), (spells_it_out, 0), (mixes_its_total, 1), (takes_a_ticket, 2)],
)
def test_calls_that_only_add_or_overwrite_do_not_wait_for_one_another(function, claims):
    compiled = jitfuse.compile(function, strict=True)
    compiled(shared(), np.zeros(100))
    assert len(_runtime.entries(compiled)[0].claimed) == claims


@pytest.mark.parametrize(
    ("statement", "adds"),
    [
        ("a.n += k", True), ("a[k] -= 1", True), ("a.n = a.n + k * 2", True), ("a['n'] = a['n'] - 1", True),
        ("a.n *= k", False), ("a.n = a.n * 2 + k", False), ("a.n = a.m + 1", False), ("a.n = k.n + 1", False),
        ("a.n = 1 - a.n", False), ("a[0] = a[1] + 1", False), ("a.n = a.n.real + 1", False), ("k += 1; a.n = k", False),
        ("a.n = k = a.n + 1", False), ("a.n = (a.n or 3) + 1", False),
    ],
)  # fmt: skip
def test_which_statements_add_to_their_target(statement, adds):
    exec(f"def f(a, k):\n    {statement}", names := {})
    code = names["f"].__code__
    store = next(i for i in dis.get_instructions(code) if i.opname in ("STORE_ATTR", "STORE_SUBSCR"))
    assert bytecode.is_accumulating(code, store.offset, with_calls=False) == adds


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
