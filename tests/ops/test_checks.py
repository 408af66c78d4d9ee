"""A graph recorded on good data must raise NumPy's error on bad data, after the same writes."""

import numpy as np
import pytest
from compare import assert_same
from harness import evaluated, traced

from jitfuse.ir.node import Check, Constant, Gather, Scatter


def read(x, i):
    x[...] = x + 1
    x[:, i]
    x[...] = x + 1


def write(x, i):
    x[0] = 7
    x[i] = -1


def store(x, value):
    x[0] = 7
    x[1, 1] = value


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (read, np.array([0, -4]), np.array([0, 4])),
        (read, np.array([0, 3], np.int8), np.array([-5, 3], np.int8)),
        (read, np.array([0, 3], np.uint64), np.array([2**64 - 5, 3], np.uint64)),
        (write, np.array([0, 1]), np.array([1, 3])),
        (write, np.int64(1), np.int64(-4)),
        (write, np.uint64(1), np.uint64(2**64 - 1)),
        (lambda x, i: np.take(x, i), np.array([11]), np.array([12])),
        (lambda x, i: np.add.at(x, i, 1), np.array([1, 1]), np.array([1, 3])),
        (lambda x, i: np.unravel_index(i, x.shape), np.int64(11), np.int64(12)),
        *((store, np.float64(2.5), np.float64(bad)) for bad in (np.nan, -np.inf, 1e30, 128.5)),
        *((store, np.float64(2.5), np.float64(bad)) for bad in (2**31, -(2**31) - 0.5, -(2**31) - 1, -(2**63), -1e19)),
        *((store, np.int64(2), np.int64(bad)) for bad in (2**31 - 1, 2**31, -(2**31), -(2**31) - 1)),
        *((store, np.uint64(2), np.uint64(bad)) for bad in (128, 2**31, 2**63)),
    ],
)
def test_error_on_a_later_call(function, good, bad):
    want, got = np.zeros((2, 3, 4), np.int8)
    with pytest.raises(Exception) as expected:
        function(want, bad)
    with pytest.raises(expected.type) as raised:
        evaluated(function, np.zeros_like(got), good, then=(got, bad))
    assert str(raised.value) == str(expected.value)
    assert_same(want, got)


def kinds(function, *args):
    program, _ = traced(function, *args)
    return [type(node) for node in program.graph]


def test_constant_indices_need_no_check():
    assert Check not in kinds(lambda x: x[[0, 3, -1]], np.zeros(5))


def test_evenly_spaced_indices_need_no_gather():
    assert Gather not in kinds(lambda x: x[np.arange(4), np.arange(3, -1, -1)], np.zeros((4, 4)))


def test_an_index_whose_dtype_cannot_leave_the_axis_needs_no_check():
    assert Check not in kinds(lambda table, i: table[i], np.zeros(256), np.zeros(9, np.uint8))


def test_assignment_through_a_mask_is_a_select():
    assert Scatter not in kinds(lambda x: x.__setitem__(x < 0, 0), np.zeros(5))


def test_zero_padding_is_a_concatenation_with_literals():
    _, padded = traced(lambda x: np.pad(x, ((0, 0), (1, 2))), np.ones((3, 3)))
    assert [part.literal for part in padded.storage.value.operands] == [0, None, 0]


@pytest.mark.parametrize("make", [lambda: np.arange(0.1, 99, 0.25), lambda: np.tri(99), lambda: np.mgrid[:99, :99]])
def test_grids_store_nothing(make):
    program, _ = traced(make)
    assert all(node.size == 1 for node in program.graph if isinstance(node, Constant))


def test_windows_by_explicit_strides_have_an_affine_map():
    def windows(x):
        channel, row, column = x.strides
        return np.lib.stride_tricks.as_strided(x, (2, 3, 4, 3, 3), (channel, 2 * row, 2 * column, row, column))

    _, view = traced(windows, np.zeros((2, 7, 9)))
    assert str(view.map) == "(i0, 2*i1 + i3, 2*i2 + i4)"
