"""Times scalar loops over integers against Numba, whose integers wrap and whose indices are not checked."""

import statistics
import sys
import time

import numpy as np
from summary import duration, figure, publish, table

import jitfuse

WORKLOADS = {}
_SHOWN = 6  # of the slowest and of the fastest


def workload(make_arguments):
    def register(function):
        WORKLOADS[function.__name__] = function, make_arguments
        return function

    return register


def _bytes(rng, count):
    return rng.integers(0, 256, count, np.uint8)


def _strands(rng):
    return rng.integers(0, 4, 500), rng.integers(0, 4, 400)


@workload(lambda rng: (_bytes(rng, 50_000),))
def crc32_bit_by_bit(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0xEDB88320
            else:
                crc >>= 1
    return crc ^ 0xFFFFFFFF


@workload(lambda rng: (_bytes(rng, 50_000),))
def crc16_shifting_left(data):
    crc = 0xFFFF
    for i in range(len(data)):
        crc ^= int(data[i]) << 8
        for _ in range(8):
            crc = (crc << 1) ^ 0x1021 if crc & 0x8000 else crc << 1
            crc &= 0xFFFF
    return crc


@workload(lambda rng: (_bytes(rng, 200_000),))
def adler32(data):
    a, b = 1, 0
    for byte in data:
        a = (a + int(byte)) % 65521
        b = (b + a) % 65521
    return (b << 16) | a


@workload(lambda rng: (_bytes(rng, 200_000),))
def fnv_hash(data):
    h = 2166136261
    for byte in data:
        h = ((h ^ int(byte)) * 16777619) & 0xFFFFFFFF
    return h


@workload(lambda rng: (rng.integers(0, 2**32, 100_000),))
def murmur_hash(words):
    h = 0
    for word in words:
        k = (int(word) * 0xCC9E2D51) & 0xFFFFFFFF
        k = ((k << 15) | (k >> 17)) & 0xFFFFFFFF
        h ^= (k * 0x1B873593) & 0xFFFFFFFF
        h = ((h << 13) | (h >> 19)) & 0xFFFFFFFF
        h = (h * 5 + 0xE6546B64) & 0xFFFFFFFF
    return h


@workload(lambda rng: (12345, 200_000))
def congruential_generator(seed, count):
    out = np.empty(count)
    for i in range(count):
        seed = (1103515245 * seed + 12345) % 2147483648
        out[i] = seed / 2147483648
    return out


@workload(lambda rng: (200_000,))
def xorshift(count):
    x, total = 2463534242, 0
    for _ in range(count):
        x ^= (x << 13) & 0xFFFFFFFF
        x ^= x >> 17
        x ^= (x << 5) & 0xFFFFFFFF
        total += x % 6
    return total


@workload(lambda rng: (300_000,))
def sieve(n):
    is_prime = np.ones(n + 1, np.bool_)
    is_prime[:2] = False
    for i in range(2, n + 1):
        if is_prime[i]:
            for j in range(i * i, n + 1, i):
                is_prime[j] = False
    return is_prime


@workload(lambda rng: (5_000,))
def longest_collatz(limit):
    best, start = 0, 1
    for first in range(1, limit):
        n, steps = first, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > best:
            best, start = steps, first
    return start, best


@workload(lambda rng: (rng.integers(1, 10**6, 10_000), rng.integers(1, 10**6, 10_000)))
def coprime_pairs(x, y):
    count = 0
    for i in range(len(x)):
        a, b = x[i], y[i]
        while b:
            a, b = b, a % b
        if a == 1:
            count += 1
    return count


@workload(lambda rng: (5_000, 1_000_000_007))
def modular_powers(count, modulus):
    total = 0
    for base in range(2, count):
        result, exponent = 1, modulus - 2
        while exponent > 0:
            if exponent & 1:
                result = result * base % modulus
            base = base * base % modulus
            exponent >>= 1
        total = (total + result) % modulus
    return total


@workload(_strands)
def edit_distance(a, b):
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), np.int64)
    for i in range(n + 1):
        d[i, 0] = i
    for j in range(m + 1):
        d[0, j] = j
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[n, m]


@workload(_strands)
def common_subsequence(a, b):
    lengths = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                lengths[i + 1, j + 1] = lengths[i, j] + 1
            else:
                lengths[i + 1, j + 1] = max(lengths[i, j + 1], lengths[i + 1, j])
    return lengths[-1, -1]


@workload(_strands)
def needleman_wunsch(a, b):
    n, m, gap = len(a), len(b), -2
    score = np.zeros((n + 1, m + 1))
    score[:, 0] = gap * np.arange(n + 1)
    score[0, :] = gap * np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            diagonal = score[i - 1][j - 1] + (1 if a[i - 1] == b[j - 1] else -1)
            score[i][j] = max(diagonal, score[i - 1][j] + gap, score[i][j - 1] + gap)
    return score[n, m]


@workload(lambda rng: (rng.integers(1, 60, 100), rng.integers(1, 100, 100), 2_000))
def knapsack_table(weights, values, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1), np.int64)
    for i in range(1, len(weights) + 1):
        for w in range(capacity + 1):
            if weights[i - 1] <= w:
                best[i, w] = max(best[i - 1, w], best[i - 1, w - weights[i - 1]] + values[i - 1])
            else:
                best[i, w] = best[i - 1, w]
    return best[-1, -1]


@workload(lambda rng: (rng.integers(1, 60, 100), rng.integers(1, 100, 100), 2_000))
def knapsack_row(weights, values, capacity):
    best = np.zeros(capacity + 1, np.int64)
    for i in range(len(weights)):
        for w in range(capacity, weights[i] - 1, -1):
            best[w] = max(best[w], best[w - weights[i]] + values[i])
    return best[capacity]


@workload(lambda rng: (np.array([1, 2, 5, 10, 20, 50, 100, 200]), 20_000))
def ways_to_pay(coins, amount):
    ways = np.zeros(amount + 1, np.int64)
    ways[0] = 1
    for coin in coins:
        for total in range(coin, amount + 1):
            ways[total] = (ways[total] + ways[total - coin]) % 1_000_000_007
    return ways[amount]


@workload(lambda rng: (rng.integers(0, 10**6, 1_000),))
def insertion_sort(values):
    a = values.copy()
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


@workload(lambda rng: (np.sort(rng.integers(0, 10**6, 10_000)), rng.integers(0, 10**6, 10_000)))
def binary_searches(items, keys):
    found = 0
    for key in keys:
        low, high = 0, len(items)
        while low < high:
            middle = (low + high) // 2
            if items[middle] < key:
                low = middle + 1
            else:
                high = middle
        found += low
    return found


def seconds(function, args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main(names):
    import numba

    rows, gains = [], []
    for name in names or WORKLOADS:
        function, make_arguments = WORKLOADS[name]
        args, engines = make_arguments(np.random.default_rng(0)), [jitfuse.compile(function), numba.njit(function)]
        firsts = [seconds(engine, args) for engine in engines]
        np.testing.assert_equal(engines[0](*args), function(*args))
        ours, theirs = np.median([[seconds(engine, args) for engine in engines] for _ in range(40)], axis=0)
        gains.append(theirs / ours)
        rows.append([f"`{name}`", duration(ours), figure(gains[-1]), ", ".join(f"{each:.2f}" for each in firsts)])
        print(*rows[-1], flush=True)
    order = np.argsort(gains)
    shown = sorted({*order[:_SHOWN], *order[-_SHOWN:]}, key=gains.__getitem__)
    publish(
        table("Program | A call: | Gain over Numba: | First call, s (jitfuse, Numba):", (rows[at] for at in shown)),
        f"The table has the least and the greatest gains of {len(rows)} programs. The geometric mean of all is "
        f"{figure(statistics.geometric_mean(gains))}.",
    )


if __name__ == "__main__":
    main(sys.argv[1:])
