"""The intervals of integers remove tests from loops, and leave each answer and each error as Python's."""

import itertools

import numpy as np
import pytest
from parity import attempt

import jitfuse
from jitfuse.ir.node import COMPARISONS, Check, Exit
from jitfuse.ir.regions import Repeat, all_nodes, is_poll
from jitfuse.passes.regions import intervals

BYTES = np.random.default_rng(0).integers(0, 256, 300, np.uint8)
WORDS = np.random.default_rng(0).integers(0, 2**32, 300)
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "remainder", "floor_divide", "left_shift", "right_shift"]
BINARY += ["bitwise_and", "bitwise_or", "bitwise_xor", *sorted(COMPARISONS)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("op", [*BINARY, "negative", "absolute", "invert"])
def test_an_interval_holds_every_result(op, dtype):
    ends = [end for end in (-128, -9, -1, 0, 1, 3, 7, 127, 255) if np.iinfo(dtype).min <= end <= np.iinfo(dtype).max]
    spans, ufunc = list(itertools.combinations_with_replacement(ends, 2))[::2], getattr(np, op)
    for args in itertools.product(spans, repeat=ufunc.nin):
        values = np.ix_(*(np.arange(low, high + 1).astype(dtype) for low, high in args))
        with np.errstate(all="ignore"):
            results = ufunc(*values)
        assert intervals.contains(intervals.result_of(op, results.dtype, args), (results.min(), results.max())), args
        if op in COMPARISONS and results.any():
            for side, interval in zip(np.broadcast_arrays(*values), intervals.given(op, *args)):
                assert intervals.contains(interval, (side[results].min(), side[results].max())), args


def nodes_of(function, *args):
    compiled = jitfuse.compile(function, strict=True)
    np.testing.assert_equal(compiled(*args), function(*args))
    return list(all_nodes(jitfuse.explain(compiled, *args).plans[0].graph))


def crc16(data):
    crc = 0xFFFF
    for byte in data:
        crc ^= int(byte) << 8
        for _ in range(8):
            crc = (crc << 1) ^ 0x1021 if crc & 0x8000 else crc << 1
            crc &= 0xFFFF
    return crc


def powers(data):
    total = 0
    for byte in data:
        base, result, exponent = int(byte), 1, 1_000_000_005
        while exponent > 0:
            if exponent & 1:
                result = result * base % 1_000_000_007
            base, exponent = base * base % 1_000_000_007, exponent >> 1
        total ^= result
    return total


def insertion_sort(data):
    a = data.copy()
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


def murmur(data):
    h = 0
    for word in data:
        k = int(word) * 0xCC9E2D51
        k += h * 0x7FFFFFFFFFFF
        h = (k >> 7 & 0xFFFFFFFF) ^ (h * 0xE6546B64E6 + 1) % 2**32
    return h


def sieve(data):
    is_prime = np.ones(len(data), bool)
    for i in range(2, len(data)):
        if is_prime[i]:
            for j in range(i * i, len(data), i):
                is_prime[j] = False
    return is_prime


@pytest.mark.parametrize("function", [crc16, powers, insertion_sort, murmur])
def test_a_loop_whose_integers_stay_in_range_has_no_test_left(function):
    nodes = nodes_of(function, WORDS if function is murmur else BYTES)
    assert any(isinstance(node, Repeat) for node in nodes)
    assert not [node for node in nodes if isinstance(node, Check | Exit)]


def test_a_range_may_take_its_step_from_a_counter():
    assert not [node for node in nodes_of(sieve, BYTES) if isinstance(node, Exit) and not is_poll(node)]


def test_a_range_may_take_its_step_from_the_data():
    def visit(ends, out):
        for start, stop, step in ends:
            for j in range(start, stop, step):
                out[j] += j

    ends = np.array([*itertools.product([-3, 0, 8], [-4, 0, 9], [-3, -1, 1, 4]), (0, 5, 1)])
    ours, theirs = np.zeros((2, 9))
    (compiled := jitfuse.compile(visit, strict=True))(ends, ours), visit(ends, theirs)
    ends[-1, 2] = 0
    assert attempt(jitfuse.compile(visit), ends, ours) == attempt(visit, ends, theirs) == "raised ValueError"
    np.testing.assert_array_equal(ours, theirs)
    assert compiled.cache_info().misses == 1


def test_the_positions_that_argsort_gives_need_no_check():
    def running(x):
        out, total = np.zeros(len(x)), 0.0
        for i in np.argsort(x):
            out[i] = total = total + x[i]
        return out

    assert not [node for node in nodes_of(running, WORDS) if isinstance(node, Check)]


def test_a_remainder_of_a_small_sum_needs_no_division():
    def adler(data):
        a, b = 1, 0
        for byte in data:
            a = (a + int(byte)) % 65521
            b = (b + a) % 65521
        return a, b

    (loop,) = (node for node in nodes_of(adler, BYTES) if isinstance(node, Repeat))
    assert "remainder" not in [node.op for node in loop.body]


@pytest.mark.parametrize(
    "finish",
    [lambda k, w: (k + w) & 255, lambda k, w: int(np.int64(k)) & 255, lambda k, w: k >> 60 & 255, lambda k, w: k % 255],
)
def test_an_int_does_not_wrap_where_more_than_its_low_bits_matter(finish):
    def digest(data):
        h = 0
        for word in data:
            if word:
                h = int(finish((int(word) + h) * 0xCC9E2D51, word))
        return h

    compiled = jitfuse.compile(digest, disable={"step_aside"})
    for data in WORDS >> 8, WORDS:
        assert attempt(compiled, data) == attempt(digest, data)
    assert compiled.cache_info().hits
