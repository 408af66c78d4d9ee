"""The operations that have a kernel of their own for large arrays, and two reductions that are laid out specially."""

import numpy as np
import pytest
from compare import assert_same
from ops.test_masks import check
from ops.test_thin_masks import masks, nodes_of, plan_of

import jitfuse
from jitfuse.codegen.pages import LEAST_RELEASED_BYTES
from jitfuse.ir.node import Compact, Move, Search, Zeros

rng = np.random.default_rng(0)


def count(compiled, kind):
    return sum(isinstance(node, kind) for node in nodes_of(compiled))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[3::2]], ids=["plain", "reversed", "strided"])
def test_true_items_are_listed(view):
    def function(m):
        found = np.flatnonzero(m[view])
        return found if len(found) != 7 else found + 1

    assert count(check(function, [[m] for m in masks(64 * 5 + 9)], strict=True), Compact) == 1


def searched(dtype):
    """Yield sorted tables with repeated items, and values in several orders, of which some are beyond either end."""
    special = [np.nan, np.inf, -np.inf, -0.0] if np.dtype(dtype).kind == "f" else [0, 1, 127, 127]
    for reach, last in (3, 1), (100, 1), (100, special[0]):
        table = np.sort(np.array([*rng.integers(2, reach, 35), last, last], dtype))
        values = np.array([*rng.integers(0, 110, 1100), *special * 3, *table], dtype)
        for order in (np.sort(values), np.sort(values)[::-1].copy(), rng.permutation(values)):
            yield table, order


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_many_values_are_searched_for(dtype):
    def function(table, values):
        return table.searchsorted(values), table[::2].searchsorted(values[::-1].reshape(3, -1), "right")

    assert count(check(function, searched(dtype), strict=True), Search) == 2


def test_interpolations_on_one_grid_share_their_search():
    def function(table, values):
        return np.interp(values, table, table * table), np.interp(values, table, -table, left=3)

    calls = [(table, values) for table, values in searched(float) if not np.isnan(table).any()]
    assert count(check(function, calls, strict=True), Search) == 1


def test_each_row_has_its_own_table():
    def function(tables, values):
        out = np.zeros((len(tables), len(values)), np.int64)
        for row in range(len(tables)):
            out[row] = tables[row].searchsorted(values)
        return out

    check(function, [(np.sort(rng.random((40, 9))), rng.random(1030))], strict=True)


def queue(x):
    x[:-1] = x[1:]
    x[-1] = 0


def shifted(to, start):
    def function(x):
        x[to] = x[start]

    return function


@pytest.mark.parametrize(
    ("function", "moves"),
    [
        (queue, 1),
        (shifted(np.s_[3:], np.s_[:-3]), 1),
        (shifted(np.s_[:900], np.s_[2:902]), 1),
        (shifted(np.s_[:0:-1], np.s_[-2::-1]), 1),
        (shifted(np.s_[2::2], np.s_[:-2:2]), 0),
        (shifted(np.s_[1:], np.s_[:0:-1]), 0),
        (shifted(np.s_[:, 1:], np.s_[:, :-1]), 0),
    ],
)
def test_a_block_is_moved_within_its_array(function, moves):
    assert count(check(function, [[rng.random((2000, 3))]], strict=True), Move) == moves


def test_a_move_of_any_length_leaves_earlier_reads_alone():
    def function(x):
        before = x[:-1] * 2
        queue(x)
        return before + x[1:]

    assert count(check(function, [[rng.random(n)] for n in range(3000, 3008)], strict=True), Move) == 1
    assert count(check(queue, [[rng.random(3000)[::-1]]], strict=True), Move) == 1


def test_a_loop_that_ends_early_leaves_the_rest_of_its_zeros_untouched():
    def function(u, turns):
        history = np.zeros((LEAST_RELEASED_BYTES // u.nbytes + 1, len(u)))
        for turn in range(len(history)):
            history[turn] = u = u + 1
            if u[0] >= turns:
                break
        return history

    compiled = jitfuse.compile(function, strict=True)
    for turns in (3000.0, 3.0):  # the second result gets the memory of the first
        history = compiled(np.zeros(1001), turns)
        assert history[: int(turns)].all() and not history[int(turns) :].any()
        history[-1] = 1
        del history
    assert count(compiled, Zeros) == 1


@pytest.mark.parametrize("fill", [0.0, -0.0, 1.0])
def test_only_zero_bits_are_left_to_the_system(fill):
    compiled = check(lambda x: (x + 1, np.full(LEAST_RELEASED_BYTES // 8 + 3, fill)), [[np.ones(3)]] * 2, strict=True)
    assert count(compiled, Zeros) == (str(fill) == "0.0")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16])
@pytest.mark.parametrize("shape", [(1_100_003,), (70, 16_001), (300, 70)])
def test_the_first_extreme_of_narrow_items_is_found(dtype, shape):
    compiled = jitfuse.compile(lambda x: (x.argmax(-1), (~x).argmin(0)), strict=True)
    for places in (0, 1, 5, 1000):
        x = np.zeros(shape, dtype)
        x.flat[rng.integers(x.size, size=places)], x.flat[-1] = 9, places > 0
        assert_same((x.argmax(-1), (~x).argmin(0)), compiled(x))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_complex_matrix_is_read_as_it_lies(dtype, order):
    matrix = rng.integers(-9, 9, (68, 2 * 75)).astype(float).view(complex).astype(dtype, order)
    compiled = check(lambda a, v, w: (a @ v, w @ a), [(matrix, matrix[0].copy(), matrix[:, 1].copy())], strict=True)
    lines = [line for step in plan_of(compiled).steps for line in str(step.details["kernel"]).splitlines()]
    assert not any("where" in line for line in lines)
