"""Lists of lists, lists of arrays, and arrays that grow. Each test compares with the plain function."""

from collections import defaultdict, deque

import numpy as np
import pytest
from compare import assert_same
from frontend.test_lists import X, check
from modes import reports

import jitfuse
from jitfuse.ir.node import Concatenate
from jitfuse.ir.regions import all_nodes

ROWS = np.floor(4 * X).reshape(100, 3)
TILED = np.tile(ROWS, (20, 1))
LABELS = np.random.default_rng(0).integers(0, 5, 100)


def test_the_members_of_groups_are_an_index():
    def totals(rows, labels):
        groups = [[] for _ in range(6)]
        for i, label in enumerate(labels):
            groups[label].append(i)
        return np.array([rows[members].sum(axis=0) for members in groups]), groups

    check(totals, (ROWS, LABELS))


def test_a_list_in_a_list_keeps_its_identity():
    def runs(x):
        found, run, by_length = [], [], defaultdict(list)
        for value in x:
            run.append(value)
            if value > 1:
                found.append(run)
                by_length[len(run)].append(value)
                run = run[-1:] if value > 1.5 else run
        return found, run

    found, run = check(runs, (X,))(X)
    expected, last = runs(X)
    assert [a is run for a in found] == [a is last for a in expected]
    assert len(set(map(id, found))) == len(set(map(id, expected))) < len(found)


def test_containers_that_an_arm_has_not_made_are_never_read():
    def maybe(x):
        groups, found = [[], []], None
        for value in x:
            groups[int(value > 0)].append(value)
        if x[0] > 99:
            found = [[value] for value in x if value > 0], {-value: groups[0] for value in x}, groups[int(x[1] > 0)]
        return found

    compiled = check(maybe, (X,), (X + 200,), (X,))
    assert compiled(X) is None


def test_a_table_of_lists_becomes_an_array():
    def table(a, b):
        longest = [[0] * 13 for _ in range(101)]
        for i in range(100):
            for j in range(12):
                longest[i + 1][j + 1] = longest[i][j] + 1 if a[i] == b[j] else max(longest[i][j + 1], longest[i + 1][j])
        return np.array(longest), np.array([[x * y for y in b] for x in a])

    check(table, (LABELS, LABELS[:12] // 2))


def test_lists_of_lists_from_outside_are_data():
    def reached(links, first):
        seen, waiting = {first}, [first]
        while waiting:
            last = links[waiting.pop(0)]
            for node, _ in last:
                if node not in seen:
                    seen.add(node)
                    waiting.append(node)
        return len(seen), last

    links = [[((3 * node + k) % 50, 0.5) for k in range(node % 3 + 1)] for node in range(50)]
    compiled = check(reached, (links, 7), (links[::-1], 7))
    assert compiled(links, 7)[1] is reached(links, 7)[1]


def test_a_list_of_arrays_grows_and_shrinks():
    def kept(rows):
        stack, state = [rows[0]], rows[1]
        for row in rows:
            state = np.floor(0.5 * state) + row
            if row[0] > stack[-1][0] or len(stack) < 3:
                stack.append(state)
            else:
                state = state + stack.pop()
        return np.array(stack), np.stack(stack, axis=1), np.concatenate(stack), np.vstack(stack)

    check(kept, (ROWS,))


def test_new_arrays_go_to_the_caller_in_lists():
    def logged(rows, log):
        own = []
        for row in rows:
            if row[0] > 0:
                own.append((row[1], row * 2))
                log.append(row + 1)
        return own

    check(logged, (ROWS, []), (ROWS, ["earlier"]))


def test_the_arrays_in_a_list_are_written_to():
    def backwards(rows):
        states, total = [], np.zeros(3)
        for row in rows:
            state = row * 2
            if row[0] > 0:
                states.append(state)
        for i in reversed(range(len(states))):
            state, other = states[i], states[i - 1]
            state[i % 3] -= 1
            other += state % 3
            total += states[i - 1]
        return total, np.array(states)

    check(backwards, (ROWS,))


@pytest.mark.parametrize("writes", [False, True])
def test_an_array_in_a_list_is_itself(writes):
    def same(rows):
        found = [row + 1 for row in rows if row[0] > 0]
        if writes:
            found[0][0] = 1
        return found[0] is found[0]

    check(same, (ROWS,), strict=False)


def written_later(rows):
    state, found = rows[0].copy(), []
    for row in rows:
        state += row
        if row[0] > 0:
            found.append(state)
    return np.array(found)


def written_in_the_next_turn(rows):
    state, found = rows[0].copy(), []
    for row in rows:
        state[0] = 7
        if row[0] > 0:
            state = state + row
            found.append(state)
    return np.array(found)


def written_through_the_list(rows):
    found = []
    for row in rows:
        if row[0] > 0:
            found.append(state := row + 1)
            found[-1][0] = 7
            found[0][1] += state[0]
    return np.array(found)


def held_twice(rows):
    state, found = rows[0], []
    for row in rows:
        if row[0] > 0:
            state = state + row
            found.append(state)
    return found, state


def written_after_an_exit(rows):
    state, found = rows[0], []
    for row in rows:
        if row[0] > 0:
            state = state + row
            found.append(state)
            if len(found) == 5:
                del found[0:4:2]
                state *= 2
    return np.array(found)


def written_by_a_handler(rows):
    found = []
    try:
        for at, row in enumerate(rows):
            state = row * 2
            if row[0] > 0:
                found.append(state)
                if at > 1900:
                    raise IndexError
    except IndexError:
        state[:] = -1
    return np.array(found)


@staticmethod  # which makes it a callback
def blank(state):
    state[:] = -1


def written_by_a_callback(rows):
    found = []
    for at, row in enumerate(rows):
        state = row * 2
        if row[0] > 0:
            found.append(state)
        if at % 16 == 0:
            blank(state)
    return np.array(found)


@pytest.mark.parametrize("function", [written_by_a_handler, written_by_a_callback])
def test_code_that_is_not_traced_writes_to_the_very_array_in_a_list(function):
    compiled = jitfuse.compile(function)
    for _ in range(3):
        assert_same(function(TILED), compiled(TILED))
    assert (function(TILED) == -1).any()


@pytest.mark.parametrize(
    "function", [written_later, written_in_the_next_turn, written_through_the_list, held_twice, written_after_an_exit]
)
def test_no_plan_holds_copies_of_arrays_that_could_be_told_apart(function):
    compiled = check(function, (ROWS,), strict=False)
    assert reports(compiled)[0].mode != "plan" or reports(compiled)[0].exits
    if function is held_twice:
        found, state = compiled(ROWS)
        assert found[-1] is state


def test_views_in_a_list_that_is_returned_stay_views():
    found = jitfuse.compile(lambda rows: [row for row in rows if row[0] > 0])(ROWS)
    assert found and all(np.shares_memory(row, ROWS) for row in found)


def test_an_array_grows_in_place():
    def grown(rows):
        path, peaks = rows[0], np.zeros(0)
        for row in rows:
            path = np.vstack((path, row + 1))
            if row[0] > 0:
                peaks = np.append(peaks, path[-2])
        return path, peaks

    compiled = check(grown, (ROWS,), (-ROWS,))
    assert all(array.base is None for array in compiled(ROWS))
    joins = [node for node in all_nodes(reports(compiled)[0].plans[0].graph) if isinstance(node, Concatenate)]
    assert all(node.most_items < 100 for node in joins)


def test_an_array_that_another_variable_holds_is_not_grown_in_place():
    def grown(x):
        line = first = x[:2] + 1
        for value in x:
            before = line
            line = np.append(line, value)
            line[0] = before[0] + 1
        return line, first, before

    assert_same(grown(X[:40]), jitfuse.compile(grown)(X[:40]))


def test_a_short_list_in_a_long_loop_is_an_operand():
    def scores(rows):
        best = list(rows[0])
        for row in rows:
            following = []
            for j in range(3):
                terms = [best[i] + row[j] * i for i in range(3)]
                following.append(np.max(terms - np.min(terms)) % 7)
            best = following
        return np.array(best)

    check(scores, (ROWS,))


def test_arrays_of_two_layouts_are_appended_to_a_list_from_outside():
    def logged(rows, log):
        state = rows[0]
        for row in rows:
            if row[0] > 0:
                log.append(state)
            state = state + row

    check(logged, (ROWS[:30], []), strict=False)


def by_an_array(links, source):
    steps, waiting = np.full(len(links), -1), deque([source])
    steps[source] = 0
    while waiting:
        node = waiting.popleft()
        for other in links[node]:
            if steps[other] < 0:
                steps[other] = steps[node] + 1
                waiting.append(other)
    return steps


def by_a_growing_list(links, source):
    steps, found = {source: 0}, [source]
    for node in found:
        for other in links[node]:
            if other not in steps:
                steps[other] = steps[node] + 1
                found.append(other)
    return steps


@pytest.mark.parametrize("search", [by_an_array, by_a_growing_list])
def test_one_plan_searches_adjacency_lists_from_any_node(search):
    links = np.random.default_rng(0).integers(0, 3000, (3000, 3)).tolist()
    compiled = jitfuse.compile(search, strict=True)
    for source in range(10):
        assert_same(search(links, source), compiled(links, source))
    assert compiled.cache_info().hits >= 5
