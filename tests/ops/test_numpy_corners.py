"""Arguments on which a definition and NumPy could part ways."""

import numpy as np
import pytest
from compare import assert_same, assert_same_memory
from parity import attempt, data, one_plan, runs_as, thrice

import jitfuse

ZEROS = np.full((2, 40), -0.0)


@pytest.mark.parametrize("kind", [np.int64, np.uint64, np.int16, np.array])
def test_a_numpy_integer_as_a_length(kind):
    x, f = np.array([0, 3, 255], np.uint8), jitfuse.compile(lambda x, n: np.bincount(x, minlength=n), strict=True)
    assert_same(np.bincount(x, minlength=256), f(x, kind(256)))


@one_plan
def test_a_sum_from_negative_zero(jit):
    @jit
    def f(x, start):
        mask = np.arange(40) > 1
        return (
            np.sum(x, initial=-0.0),
            x.sum(1, initial=start),
            x.sum(1, initial=-0.0, where=mask),
            x[:0].sum(initial=-0.0),
        )

    mixed, cancelling = ZEROS.copy(), np.resize([1.0, -1.0], ZEROS.shape)
    mixed[0, 0] = 0.0
    arrays = ZEROS, mixed, cancelling, ZEROS.astype(np.float16), np.conj(ZEROS.astype(complex)), ZEROS[:, :1] + ZEROS
    return [f(x, start) for x in arrays for start in (-0.0, 0.0)]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_call_on_constants_sees_their_memory_order(order):
    def f():
        return np.pad(np.ones((3, 4), order=order), 2, "maximum")

    assert_same_memory(f(), jitfuse.compile(f, strict=True)())


@runs_as("segments")
def test_astype_with_a_copy_flag_that_is_no_bool(jit):
    return [thrice(jit(lambda x, copy: x.astype(np.float32, copy=copy) + 1), data(3), copy) for copy in (None, 0, 1)]


@runs_as("segments")
def test_an_array_too_large_to_allocate_raises_at_its_line(jit):
    f = jit(lambda x, n: (x + 1, attempt(lambda: len(np.zeros(n, np.uint8)))))
    return [f(data(3), n) for n in (2**63 - 1, 2**63, (2**40, 2**40))]


@runs_as("plan")
def test_a_numpy_integer_takes_part_in_promotion(jit):
    f = jit(lambda x, n: (np.fft.fftfreq(n), np.fft.rfftfreq(n, x[0] + 9.1)))
    return [f(data(3, dtype=np.float32), kind(7)) for kind in (int, np.int64, np.int8)]


@runs_as("segments")
def test_two_names_of_one_integer_type_in_segments(jit):
    @jit
    def f(arrays):
        print(end="")
        return [(type((x + 1)[0]), print(end="")) for x in arrays]

    return thrice(f, [np.ones(2, "l"), np.ones(2, "q")] * 2)
