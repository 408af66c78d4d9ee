"""Exits, polls and signals, in nests and in loops that the runtime walks. Each endless loop is ended by its test."""

import _thread
import threading
import time

import numpy as np
import pytest
from lower.graphs import Entry, Program
from systems import alarm
from threadpoolctl import threadpool_limits

import jitfuse
from jitfuse import _runtime

both_ways = pytest.mark.parametrize("disable", [[], ["nests"]], ids=["nest", "walked"])


class Alarm(Exception):
    pass


def ring():
    raise Alarm


def soon(action):
    return alarm(action, 0.02)


def counting(disable, polls=True):
    """Return the entry of an endless loop that counts in a scalar of its own and in the caller's memory."""
    p = Program(["seen"], seen=np.zeros(1, np.int64))
    p["turns"] = 0
    with p.loop(test="goes_on"):
        p["turns"] = p.op("add", "turns", 1)
        p.write("seen", 0, "turns")
        p["goes_on"] = p.op("less", 0, "turns")
        if polls:
            p.exit("goes_on", "turns", is_poll=True)
    return Entry(p.plan("turns", disable=disable), 1), np.zeros(1, np.int64)


def leave(turns):
    turns = int(turns)
    return lambda cause: (turns, cause)


@both_ways
def test_a_poll_commits_and_goes_on_until_something_has_changed(disable):
    (entry, seen), commits = counting(disable), []

    def commit(turns):
        assert not turns.flags.writeable
        commits.append((int(turns), int(seen[0])))
        return lambda: len(commits) < 2

    entry.add_scripts(1, leave, commit)
    assert entry(seen) == (seen[0], None)
    assert 0 < commits[0][0] == commits[0][1] < commits[1][0] == commits[1][1] == seen[0]


@both_ways
@pytest.mark.parametrize("commit", [None, lambda turns: lambda: True], ids=["bare", "commits"])
def test_what_a_signal_handler_raises_at_a_poll_goes_to_the_continuation(disable, commit):
    entry, seen = counting(disable)
    entry.add_scripts(1, leave, commit)
    entry.defers_signals = True
    with soon(ring):
        turns, cause = entry(seen)
    assert turns == seen[0] > 0 and isinstance(cause, Alarm)


@both_ways
@pytest.mark.parametrize("polls", [False, True], ids=["no poll", "no script"])
def test_a_loop_that_cannot_hand_its_state_over_raises(disable, polls):
    entry, seen = counting(disable, polls)
    with soon(ring), pytest.raises(Alarm):
        entry(seen)


@both_ways
def test_an_exit_with_no_script_gives_none(disable):
    p = Program(["seen"], seen=np.zeros(9, np.int64))
    with p.loop(9) as turn:
        p.exit(p.op("equal", turn, 3))
        p.write("seen", turn, 1)
    assert Entry(p.plan(disable=disable), 1)(seen := np.zeros(9, np.int64)) is None
    assert seen.sum() == 3


def test_a_nest_polls_on_a_thread_with_a_small_stack():
    (entry, seen), results = counting([]), []
    entry.add_scripts(1, leave, lambda turns: lambda: False)
    earlier = threading.stack_size(256 << 10)
    try:
        (thread := threading.Thread(target=lambda: results.append(entry(seen)))).start()
    finally:
        threading.stack_size(earlier)
    thread.join()
    assert results == [(seen[0], None)]


@pytest.mark.parametrize("endless", [0, 999])
def test_an_endless_turn_among_independent_ones_is_heard(endless):
    p = Program(x=np.arange(1000) != endless)
    p["out"] = p.graph.broadcast(p[0.0], (1000,))
    with p.loop(1000, independent=True) as i:
        p["y"] = 2.0
        with p.loop(test="goes_on"):
            p["y"], p["goes_on"] = p.op("sqrt", "y"), p.op("invert", p.view("x", i))
            p.exit("goes_on", "y", is_poll=True)
        p.write("out", i, "y")
    plan = p.plan("out")
    assert plan.steps[-1].body.is_shared
    with soon(ring), pytest.raises(Alarm):
        Entry(plan, 1)(*p.arrays)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_batch_of_turns_stops_between_two_of_them(threads):
    @jitfuse.compile
    def potentials(x, out):
        for i in range(len(x)):
            out[i] = np.exp(np.sin(x - x[i])).sum()

    x, out = np.zeros(200_000), np.zeros(200_000)
    watcher = threading.Thread(target=lambda: interrupt_once(lambda: out[0]))
    with threadpool_limits(threads), pytest.raises(KeyboardInterrupt):
        watcher.start()
        potentials(x, out)
    watcher.join()
    done = np.count_nonzero(out)
    assert 0 < done < len(out) and (out[:done] == len(x)).all()


def interrupt_once(has_begun):
    while not has_begun():
        time.sleep(0.001)
    _thread.interrupt_main()


def test_a_long_statement_that_writes_in_place_finishes_first():
    @jitfuse.compile
    def potentials(x, out):
        out[:] = np.exp(np.sin(x - x[:, None])).sum(axis=1)

    x, out = np.zeros(16_000), np.zeros(16_000)
    watcher = threading.Thread(target=lambda: interrupt_once(lambda: out[0]))
    with pytest.raises(KeyboardInterrupt):
        watcher.start()
        potentials(x, out)
        watcher.join()
    assert (out == len(x)).all()


def test_the_target_runs_a_call_for_which_there_is_no_memory():
    entry, target = _runtime.Entry(0, (), ()), lambda function: function()
    entry.set_plan(_runtime.Plan(0, [], [], 1 << 60, False), [], (), 0)
    with pytest.raises(MemoryError):
        entry.call(None, (), ())
    entry.set_target(target)
    assert entry.call(lambda: "plain", (), ()) == "plain"
