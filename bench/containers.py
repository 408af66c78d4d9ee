"""Times programs that keep lists, dicts, sets, deques and heaps in their loops, beside Python and Numba.

    python bench/containers.py [name ...]

Each builder takes a generator, and returns a function and its arguments. Numba has no deque, defaultdict or Counter,
so it runs a twin of such a program, written with a list or a dict.
"""

import heapq
import sys
import time
from collections import defaultdict, deque

import numpy as np
from summary import figure, publish, table

import jitfuse

WORKLOADS, FOR_NUMBA = {}, {}
STEPS = ((0, 1), (1, 0), (0, -1), (-1, 0))


def workload(build):
    WORKLOADS[build.__name__] = build
    return build


def twin_of(function):
    return lambda twin: FOR_NUMBA.setdefault(function, twin)


def sparse_graph(rng, nodes=50_000, degree=6):
    """Return the starts of the rows, the ends of the edges and their lengths."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(1, 2 * degree, nodes))])
    return starts, rng.integers(0, nodes, starts[-1]), rng.random(starts[-1])


@workload
def breadth_first_with_an_array(rng):
    def search(starts, ends, source):
        hops = np.full(len(starts) - 1, -1)
        hops[source] = 0
        queue = deque([source])
        while queue:
            u = queue.popleft()
            for v in ends[starts[u] : starts[u + 1]]:
                if hops[v] < 0:
                    hops[v] = hops[u] + 1
                    queue.append(v)
        return hops

    @twin_of(search)
    def _(starts, ends, source):
        hops = np.full(len(starts) - 1, -1)
        hops[source] = 0
        queue = [source]
        for u in queue:
            for v in ends[starts[u] : starts[u + 1]]:
                if hops[v] < 0:
                    hops[v] = hops[u] + 1
                    queue.append(v)
        return hops

    return search, (*sparse_graph(rng)[:2], 0)


@workload
def breadth_first_with_a_set(rng):
    def search(starts, ends, source):
        seen, frontier, levels = {source}, [source], 0
        while len(frontier):
            following = []
            for u in frontier:
                for k in range(starts[u], starts[u + 1]):
                    if ends[k] not in seen:
                        seen.add(ends[k])
                        following.append(ends[k])
            frontier, levels = following, levels + 1
        return len(seen), levels

    return search, (*sparse_graph(rng)[:2], 0)


@workload
def breadth_first_on_a_grid(rng):
    def search(is_open, start, goal):
        rows, columns = is_open.shape
        hops, queue = {start: 0}, deque([start])
        while queue:
            r, c = queue.popleft()
            if (r, c) == goal:
                break
            for dr, dc in STEPS:
                y, x = r + dr, c + dc
                if 0 <= y < rows and 0 <= x < columns and is_open[y, x] and (y, x) not in hops:
                    hops[y, x] = hops[r, c] + 1
                    queue.append((y, x))
        return hops.get(goal, -1), len(hops)

    @twin_of(search)
    def _(is_open, start, goal):
        rows, columns = is_open.shape
        hops, queue = {start: 0}, [start]
        for r, c in queue:
            if (r, c) == goal:
                break
            for dr, dc in STEPS:
                y, x = r + dr, c + dc
                if 0 <= y < rows and 0 <= x < columns and is_open[y, x] and (y, x) not in hops:
                    hops[y, x] = hops[r, c] + 1
                    queue.append((y, x))
        return hops.get(goal, -1), len(hops)

    is_open = rng.random((300, 300)) < 0.75
    is_open[:3, :3] = is_open[-3:, -3:] = True
    return search, (is_open, (0, 0), (299, 299))


@workload
def dijkstra_with_an_array(rng):
    def search(starts, ends, lengths, source):
        distance = np.full(len(starts) - 1, np.inf)
        distance[source] = 0.0
        heap = [(0.0, source)]
        while heap:
            d, u = heapq.heappop(heap)
            if d > distance[u]:
                continue
            for k in range(starts[u], starts[u + 1]):
                v, through = ends[k], d + lengths[k]
                if through < distance[v]:
                    distance[v] = through
                    heapq.heappush(heap, (through, v))
        return distance

    return search, (*sparse_graph(rng), 0)


@workload
def dijkstra_with_a_dict(rng):
    def search(cost, start, goal):
        rows, columns = cost.shape
        distance, heap = {start: 0.0}, [(0.0, start)]
        while heap:
            d, cell = heapq.heappop(heap)
            if cell == goal:
                return d
            if d > distance[cell]:
                continue
            for dr, dc in STEPS:
                y, x = cell[0] + dr, cell[1] + dc
                if 0 <= y < rows and 0 <= x < columns:
                    through = d + cost[y, x]
                    if through < distance.get((y, x), np.inf):
                        distance[y, x] = through
                        heapq.heappush(heap, (through, (y, x)))
        return np.inf

    return search, (rng.random((200, 200)), (0, 0), (199, 199))


@workload
def counts_in_a_dict(rng):
    def count(words):
        counts = {}
        for word in words:
            counts[word] = counts.get(word, 0) + 1
        return counts

    @twin_of(count)
    def _(words):
        counts = {0: 0}
        counts.clear()
        for word in words:
            counts[word] = counts.get(word, 0) + 1
        return counts

    return count, (rng.zipf(1.5, 200_000),)


@workload
def groups_in_a_defaultdict(rng):
    def spreads(labels, x):
        groups = defaultdict(list)
        for label, value in zip(labels, x):
            groups[label].append(value)
        return np.array([max(group) - min(group) for group in groups.values()])

    @twin_of(spreads)
    def _(labels, x):
        places, groups = {labels[0]: 0}, [[x[0]]]
        for label, value in zip(labels[1:], x[1:]):
            if label in places:
                groups[places[label]].append(value)
            else:
                places[label] = len(groups)
                groups.append([value])
        return np.array([max(group) - min(group) for group in groups])

    return spreads, (rng.integers(0, 500, 100_000), rng.random(100_000))


def seconds(function, args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main(names):
    try:
        import numba
    except ImportError:
        numba = None
    print(f"{'ms':30}{'Python':>9}{'jitfuse':>9}{'first':>9}{'Numba':>9}{'first':>9}")
    rows = []
    for name in names or WORKLOADS:
        function, args = WORKLOADS[name](np.random.default_rng(0))
        engines = [jitfuse.compile(function), *([numba.njit(FOR_NUMBA.get(function, function))] if numba else [])]
        firsts = [seconds(engine, args) for engine in engines]
        np.testing.assert_equal(engines[0](*args), function(*args))
        later = np.median([[seconds(engine, args) for engine in engines] for _ in range(60)], axis=0)  # taking turns
        times = [min(seconds(function, args) for _ in range(3)), *np.column_stack([later, firsts]).flat]
        print(f"{name:30}" + "".join(f"{1e3 * each:9.2f}" for each in times))
        beside = [figure(later[1] / later[0]), f"{firsts[0]:.1f}, {firsts[1]:.1f}"] if numba else ["", ""]
        rows.append([f"`{name}`", figure(times[0] / later[0]), *beside])
    publish(table("Program | Gain over Python: | Gain over Numba: | First call, s: jitfuse, Numba:", rows))


if __name__ == "__main__":
    main(sys.argv[1:])
