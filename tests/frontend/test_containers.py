"""Dicts, sets, deques and heaps that the data shape. Each test compares with the plain function, down to order."""

import collections
import heapq
import typing
from collections import Counter, defaultdict, deque

import numpy as np
from compare import assert_same
from frontend.test_lists import X, check, is_one_plan
from modes import native_loop_runs, reports

import jitfuse
from jitfuse.frontend.membrane.reads import Membrane
from jitfuse.ops.dynamic import hash_tables, lists

KEYS = np.random.default_rng(0).integers(-40, 40, 300)
CALLS = (KEYS,), (KEYS[::-1] // 3,)


def test_a_search_of_a_grid_finds_the_same_path():
    def search(cost, goal):
        heap, spent, before = [(0, (0, 0))], {(0, 0): 0}, {(0, 0): None}
        while heap:
            so_far, cell = heapq.heappop(heap)
            if cell == goal:
                break
            for step in ((0, 1), (1, 0), (1, 1)):
                near = cell[0] + step[0], cell[1] + step[1]
                if near[0] < 10 and near[1] < 30 and so_far + cost[near] < spent.get(near, 999):
                    spent[near], before[near] = so_far + cost[near], cell
                    heapq.heappush(heap, (spent[near], near))
        path = []
        while cell is not None:
            path.append(cell)
            cell = before[cell]
        return path[::-1], heap, spent

    check(search, (KEYS.reshape(10, 30) % 4, (7, 20)))


def test_a_short_list_that_changes_while_a_loop_goes_over_it_is_written_out():
    def counted(keys):
        counts = {}
        for key in keys:
            steps = [1, 2, 3]
            for step in steps:
                if step == 3:
                    steps.append(4)
                counts[key + step] = 1
        return counts

    check(counted, (KEYS[:20],), strict=False)


def test_equal_keys_are_one_key_which_keeps_its_first_type():
    def counted(keys):
        counts = {1: 0.5}
        for key in keys:
            counts[key] = counts.get(key, 0) + 1
            if int(key) // 2 not in counts:
                counts[int(key) // 2] = True
            counts[key > 30] = 7
        return counts

    check(counted, *CALLS)


def test_the_two_zeros_are_one_key_and_python_takes_a_nan():
    def counted(x):
        counts = Counter()
        for value in x:
            counts[value] += 1
        return list(counts.items())

    zeros = np.array([-0.0, 1.5, 0.0] * 5)
    check(counted, (zeros,))
    assert is_one_plan(check(counted, (np.append(zeros, [np.nan] * 2),), strict=False))


def test_a_key_that_comes_back_goes_to_the_end():
    def recent(keys, times):
        for time, key in enumerate(keys):
            if times.pop(key, None) is None:
                times[key] = time
        return len(times)

    assert is_one_plan(check(recent, (KEYS, {}), (KEYS, dict.fromkeys(KEYS[:50], 1))))


def test_a_missing_key_raises_with_the_earlier_stores_made():
    def spent(keys, budgets):
        for key in keys:
            budgets[key] -= 1

    assert is_one_plan(check(spent, (KEYS, dict.fromkeys(range(-39, 40), 9))))


def test_a_set_has_the_order_that_its_history_gives_it():
    def toggled(keys):
        odd = {keys[0] * 1000, 5}
        for key in keys:
            if key * 1000 in odd:
                odd.remove(key * 1000)
            else:
                odd.add(key * 1000)
        return odd, sorted(odd)

    check(toggled, *CALLS)


def test_python_goes_over_a_set():
    def listed(keys):
        seen = set()
        for key in keys:
            seen.add(key * 1000)
        return [key + 1 for key in seen]

    assert native_loop_runs(check(listed, (KEYS,), strict=False))


def test_a_loop_over_a_dict_may_assign_its_values_and_sort_its_keys():
    def ranked(keys):
        counts = defaultdict(lambda: 0.5)
        for key in keys:
            counts[key % 9] += 1
        for key, count in counts.items():
            counts[key] = count // 8
        return sorted(counts, key=counts.get, reverse=True), max(counts, key=counts.get), dict(counts), counts[77]

    check(ranked, *CALLS)


def test_a_dict_that_grows_while_a_loop_goes_over_it_is_left_to_python():
    def grown(counts):
        for key in counts:
            counts[key + 100] = 1

    check(grown, (dict.fromkeys(range(100), 0),), strict=False)


def test_a_dict_takes_the_place_of_another():
    def sums(keys):
        ways = {0: 1}
        for key in keys:
            following = {}
            for total, count in ways.items():
                following[total + key] = following.get(total + key, 0) + count
                following[total] = following.get(total, 0) + count
            ways = following
        return ways

    check(sums, (KEYS[:12],))


def test_python_goes_on_when_a_table_is_full(monkeypatch):
    def toggled(keys):
        times = {}
        for time in range(900):
            times.pop(keys[time % 5], 0)
            times[keys[time % 5]] = times[keys[time % 4] * 2] = time
        return times

    monkeypatch.setattr(lists, "capacity_for", lambda *_: 64)
    assert is_one_plan(check(toggled, (KEYS,), strict=False))


def test_both_ends_of_a_deque_wrap_round(monkeypatch):
    def windows(x, recent):
        queue = deque([0])
        for i, value in enumerate(x):
            recent.append(value) if value > 0 else recent.appendleft(i)
            queue.append(recent[0])
            if len(queue) > 9:
                queue.popleft()
        return queue, np.array(queue, float)

    monkeypatch.setattr(lists, "capacity_for", lambda *_: 16)
    check(windows, (X, deque([1.5], maxlen=5)), (X[::-1], deque([0.5], maxlen=2)))


def test_a_heap_has_pythons_layout_where_items_tie():
    def mixed(keys):
        heap, out = [int(key) % 5 for key in keys], []
        heapq.heapify(heap)
        for key in keys:
            heapq.heappush(heap, key % 4)
            out.append(heapq.heappushpop(heap, 2) if key > 0 else heapq.heapreplace(heap, key % 3))
            out.append(heapq.heappop(heap))
        return heap, out

    check(mixed, *CALLS)


def test_python_takes_over_before_a_nan_enters_a_heap():
    def pushed(x):
        heap = []
        for i, value in enumerate(x):
            heapq.heappush(heap, (value, -i))
            heapq.heappush(heap, (value, -i - 1))
        return heap

    assert is_one_plan(check(pushed, (np.where(X > 1.5, np.nan, X),), strict=False))


def test_a_tuple_with_an_order_of_its_own_is_left_to_python():
    class Task(typing.NamedTuple):
        cost: float

        def __lt__(self, other):
            return self.cost > other.cost

    def pushed(x):
        heap = []
        for value in x:
            heapq.heappush(heap, Task(value))
        return heap

    check(pushed, (X[:40],), strict=False)


def test_searches_and_insertions_in_a_list():
    def moved(keys):
        order, found = [], 0
        for key in keys:
            if key in order:
                found += order.index(key) + order.count(key)
                order.remove(key)
            order.insert(key % 3 - 1, key)
        order.reverse()
        return [0.5] + order, found  # noqa: RUF005

    check(moved, *CALLS)


def test_a_callback_never_changes_a_container_that_has_been_packed():
    table = {}
    empty = collections.namedtuple("Tools", "clear")(table.clear)

    def counted(keys):
        for i, key in enumerate(keys):
            table[key] = table.get(key, 0) + 1
            if i % 100 == 50:
                empty.clear()
        return dict(table)

    expected = counted(KEYS)
    table.clear()
    compiled = jitfuse.compile(counted)
    assert compiled(KEYS) == expected and reports(compiled)


def test_a_large_dict_is_not_packed_for_long_for_a_few_keys():
    def total(keys, prices):
        found = 0
        for key in keys:
            found += prices[key]
        return found

    prices, compiled = dict.fromkeys(range(-40, 100_000), 2), jitfuse.compile(total)
    modes = [compiled(KEYS[:20], prices) == 40 and reports(compiled)[0].mode for _ in range(6)]
    assert modes[0] == "plan" and modes[-1] == "numpy"


def test_a_list_of_one_item_over_and_over_takes_any_count():
    def marked(keys, count):
        marks = [-1] * count
        for i, key in enumerate(keys):
            marks[key % count] = i
        return marks

    assert len(reports(check(marked, *((KEYS, count) for count in range(40, 48))))) <= 3


def test_a_dict_that_is_not_worth_packing_is_packed_no_more(monkeypatch):
    def marked(table, x):
        for i in range(len(x)):
            if x[i] > 1:
                table[i] = 1

    packed, pack = [], hash_tables.Layout.pack
    monkeypatch.setattr(hash_tables.Layout, "pack", lambda *args: packed.append(1) or pack(*args))
    compiled, x = jitfuse.compile(marked), np.linspace(0, 1.1, 5000)
    counts = []
    for _ in range(12):
        compiled(table := dict.fromkeys(range(60_000), 0), x)
        counts.append(len(packed))
        assert sum(table.values()) == (x > 1).sum()
    assert 0 < counts[-3] == counts[-1]


def test_a_long_list_of_lists_gets_no_guard_for_each(monkeypatch):
    def chosen(rows, x, found):
        for i in range(len(x)):
            if x[i] > 1:
                found.append(rows[i])
        return found

    reads, element = [], Membrane.element
    monkeypatch.setattr(Membrane, "element", lambda *args: reads.append(1) or element(*args))
    rows, x = [[i, i] for i in range(2000)], np.linspace(0, 1.01, 2000)
    compiled = jitfuse.compile(chosen)
    assert_same(chosen(rows, x, []), compiled(rows, x, []))
    assert len(reads) < 100
