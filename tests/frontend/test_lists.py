"""Lists whose length the data or a loop decide. Each test compares with the plain function."""

import collections
import copy
import signal
import threading

import numpy as np
import pytest
from compare import assert_same, cloned
from modes import native_loop_runs, reasons_of, reports
from parity import attempt, data

import jitfuse
from jitfuse.ops.dynamic import lists

X = data(300) - 2
Point = collections.namedtuple("Point", "at value")
_CHANGED = dict | set | collections.deque  # which `cloned` leaves as they are


def check(function, *calls, strict=True, **options):
    """Compare some calls, each given as its arguments, down to the type of every item."""
    compiled = jitfuse.compile(function, strict=strict, **options)
    for args in calls or [(X,), (-X[::-1],), (0 * X,)]:
        theirs, ours = (cloned([copy.copy(x) if isinstance(x, _CHANGED) else x for x in args]) for _ in range(2))
        expected = attempt(function, *theirs)
        found = attempt(compiled, *ours) if isinstance(expected, str) else compiled(*ours)
        assert_same(expected, found)
        assert repr((expected, theirs)) == repr((found, ours))
    return compiled


def is_one_plan(compiled):
    return [report.mode for report in reports(compiled)] == ["plan"]


def test_items_keep_their_types():
    def mixed(x):
        found = [True]
        for i, value in enumerate(x):
            if value > 1:
                found.append(value)
            elif value > 0:
                found.append(i)
            elif value < -1:
                found.append(np.float32(value) if i % 2 else 2**62 - i if i % 3 else 0.1)
        return found, found[-1], len(found)

    assert is_one_plan(check(mixed))


def test_a_stack_of_tuples():
    def stack_of(x):
        stack, spans = [], []
        for i, value in enumerate(x):
            while stack and stack[-1].value < value:
                spans.append((i - stack.pop().at, 0.5))
            stack.append(Point(i, value))
        return stack, spans

    check(stack_of)


def test_pop_del_clear_and_item_writes():
    def thinned(x):
        kept, total = [], 0
        for value in x:
            kept.append(value)
            if len(kept) > 3 and kept[-2] > value:
                del kept[-3:-1]
            elif len(kept) > 4:
                total += kept.pop(0) * kept.pop(len(kept) // 2)
                del kept[1]
                kept[-1] += 1
                kept[len(kept) - 2] = 7
            elif value > 1.5:
                kept.clear()
            del kept[5:2]
        return kept, total

    check(thinned)


def test_slices_are_copies_and_a_list_can_extend_itself():
    def recent(x):
        window, totals = [], []
        for value in x:
            if value > 0:
                window.extend((value, -1))
            window = window[-5:]
            doubled = window[::-2]
            doubled.extend(doubled)
            doubled += window[1:][:2]
            totals.extend([len(window), len(doubled)])
            totals.extend(each * 2 for each in doubled[1:4])
        return window, totals

    check(recent)


def test_a_variable_gets_a_new_list_under_a_branch():
    def longest_run(x):
        run, best = [], []
        for value in x:
            if value > 0:
                run.append(value)
            else:
                run = []
            if len(run) > len(best):
                best = list(run)
        return best, run.copy()

    check(longest_run)


def test_a_variable_gets_a_new_list_while_another_holder_keeps_the_old_one():
    def restarted(x, run):
        best = None
        for value in x:
            run.append(value)
            if value > 1.5:
                best = run[-3:]
                run = run[-1:]
        return run, best

    compiled = check(restarted, (X, []), (X, [np.float64(1)]), (0 * X, []))
    assert is_one_plan(compiled)
    assert all(sum(len(part.graph) for part in plan.with_bodies()) < 2000 for plan in reports(compiled)[0].plans)


def test_folds_and_comprehensions():
    def folded(x):
        high = [value for value in x if value > 0.5]
        places = [i for i in range(len(x)) if x[i] > 1]
        odd = any(i % 2 for i in places)
        return sum(high), max(high, default=0), min(places, default=-1), sum(places, 0.5), odd, all(places), bool(high)

    check(folded)


def test_loops_over_a_list():
    def walks(x):
        found, total = [value for value in x if value > 0], 0.0
        for i, (a, b) in enumerate(zip(found, x)):
            total += i * a - b
        for value in reversed(found):
            total = 0.5 * total + value
        for value in found:
            if value > 1:
                found.append(value / 2)
        return total, found

    check(walks)


def test_aliases_see_each_change():
    class Box:
        pass

    def shared(x, box):
        found = []
        both, push = (found, {"same": found}), found.append
        box.found = found
        for value in x:
            if value > 0:
                push(value)
        return both, found

    box = Box()
    (first, named), found = jitfuse.compile(shared, strict=True)(X, box)
    assert first is named["same"] is found is box.found
    assert found == list(X[X > 0])


@pytest.mark.parametrize("last", ["found[300]", "found[-400]", "max(found[:0])", "found[:0].pop()"])
def test_python_raises_its_own_errors(last):
    def failing(x, log):
        found = []
        for value in x:
            if value > 0:
                found.append(value)
                log.append(len(found))
        if last == "found[300]":
            return found[300]
        return found[-400] if last == "found[-400]" else max(found[:0]) if last[0] == "m" else found[:0].pop()

    assert is_one_plan(check(failing, (X, [])))


def test_python_goes_on_with_the_list_after_an_exit():
    def sorting(x):
        found = []
        alias = found
        for i, value in enumerate(x):
            if value > 0:
                found.append(value)
            if i == 100 and value > -9:
                alias.sort()
        return found, found is alias

    assert is_one_plan(compiled := check(sorting, (X,), (-X,), strict=False)), reasons_of(compiled)


def test_python_goes_on_when_there_is_no_more_room(monkeypatch):
    def positive(x):
        found = []
        for value in x:
            if value > -1:
                found += [value, 1, 2]
        return found

    monkeypatch.setattr(lists, "_LEAST_CAPACITY", 32)
    assert is_one_plan(check(positive, (X,), (X,), strict=False))


@pytest.mark.parametrize("use", [copy.copy, lambda found: np.array(found, np.int8), lambda found: 2 * found])
def test_a_list_is_no_array_where_they_differ(use):
    def used(x):
        return use([100 * i for i, value in enumerate(x) if value > 0])

    check(used, (X,), (X[:2],), strict=False)


def test_an_array_is_made_of_a_list():
    def arrays(x):
        times, pairs = [0], []
        for i, value in enumerate(x):
            if value > 0:
                times.append(i * 0.5)
                pairs.append((i, value))
        return np.array(times), np.array(pairs)

    check(arrays, (X,), (-X,))
    assert is_one_plan(check(arrays, (0 * X,), strict=False))


def test_a_list_from_outside_is_data():
    def drained(work, x):
        total = 0
        while work and total < 500:
            size = work.pop()
            total += size
            if x[size] > 1:
                work.append(size // 2)
        return total, work

    calls = [(list(range(3, 3 + n)), X) for n in (5, 50, 0, 200, 17)]
    assert is_one_plan(check(drained, *calls))


def test_an_append_before_a_loop_outlives_the_loops_first_pass():
    def logged(x, log):
        total = np.zeros(3)
        log.append(x[0])
        for value in x:
            if value > 0:
                total = total + value
                log.append(value)
        return total

    assert is_one_plan(check(logged, (X, [])))


def test_a_list_from_outside_with_other_types_gets_another_plan():
    def clipped(items):
        for i in range(len(items)):
            if items[i] > 3:
                items[i] = 3
        return items

    ints = list(range(20))
    compiled = check(clipped, (ints,), ([*ints, 2.5],), ([*ints, 2**60],), ([np.float32(4), *ints],))
    assert {report.mode for report in reports(compiled)} == {"plan"}


def test_appends_to_a_history_never_read_it():
    def train(x, history):
        for value in x:
            if value > 1:
                history.append((len(history), value))

    assert is_one_plan(check(train, (X, ["header"]), (-X, []), (X, [None] * 50)))


def test_the_last_items_of_a_history_are_all_that_is_read():
    def records(x, history):
        for value in x:
            if not history or value > history[-1] + 0.25 * sum(history[-2:]):
                history.append(value)
        return len(history)

    values = list(X[:2])
    assert is_one_plan(check(records, (X, ["header", *values]), (-X, []), (X, values[:1]), (X, [None] * 9 + values)))


def test_python_runs_a_loop_that_removes_from_the_list_that_it_reverses():
    def pruned(x):
        found = [value for value in x if value > 0]
        for value in reversed(found):
            if value > 1.5:
                found.remove(value)
        return found

    assert native_loop_runs(check(pruned, (X,), strict=False)) == 0


def test_there_is_room_for_an_item_from_each_turn(monkeypatch):
    def positive(x):
        return [value for value in x if value > -9]

    monkeypatch.setattr(lists, "_LEAST_CAPACITY", 32)
    check(positive)


def test_a_loop_over_a_long_list_of_python_numbers():
    def positive(items):
        count = 0
        for item in items:
            if item > 0:
                count += 1
        return count

    assert is_one_plan(check(positive, (X.tolist(),), (X[7:].tolist(),), ([],)))


def test_a_long_list_that_is_only_read_has_no_guard_for_each_item():
    def above(levels, x):
        count = 0
        for i, level in enumerate(levels):
            if x[i] > level + levels[-i]:
                count += 1
        return count

    compiled = check(above, (X[::-1].tolist(), X), (X[:99].tolist(), X))
    assert is_one_plan(compiled)


def test_a_table_that_is_indexed_by_the_data():
    def counted(x):
        counts = [0] * 50
        for value in x:
            if value > 0:
                counts[int(value * 8)] += 1
        return counts

    check(counted)


def test_a_list_of_fixed_length_stays_a_real_one():
    def unpacked(x):
        ends = [0.0, 0.0]
        for value in x:
            if value > ends[1]:
                ends = [ends[1], value]
        low, high = ends
        return np.zeros(len(ends)) + high - low

    check(unpacked)


def test_a_loop_that_is_compiled_by_itself_changes_its_lists_in_place():
    def peaks(x):
        stack, popped = [], []
        print(end="")
        for value in x:
            while stack and stack[-1] < value:
                popped.append(stack.pop())
            stack.append(value)
        return sorted(stack), popped

    compiled = check(peaks, (X,), (-X,), (X[::-1].copy(),), strict=False, disable={"callbacks"})
    assert native_loop_runs(compiled) == 3


def test_a_signal_finds_the_appends_made():
    class Stop(Exception):
        pass

    def endless(x, log):
        i = 0
        while x[0] < 99:
            i += 1
            if i % 1_000_003 == 0:
                log.append(i)

    def stop(*_):
        if len(log) > 1:
            raise Stop

    def keep_signalling():
        while not done.wait(0.05):
            signal.raise_signal(signal.SIGTERM)

    log, done, compiled = ["start"], threading.Event(), jitfuse.compile(endless, strict=True)
    before = signal.signal(signal.SIGTERM, stop)
    (thread := threading.Thread(target=keep_signalling)).start()
    try:
        with pytest.raises(Stop):
            compiled(X, log)
    finally:
        log, found = [], log
        done.set()
        thread.join()
        signal.signal(signal.SIGTERM, before)
    assert found == ["start", *range(1_000_003, 1_000_003 * len(found), 1_000_003)]


def test_a_long_list_is_not_packed_for_a_few_turns():
    def count(x, bins):
        for v in x:
            if v > 0:
                bins[int(v * 1000)] += 1

    few, many = (check(count, (x, [0] * 100_000), strict=False) for x in (X[:12], np.tile(X, 100)))
    assert not is_one_plan(few) and "a few items of a long list" in str(reasons_of(few))
    assert is_one_plan(many)
