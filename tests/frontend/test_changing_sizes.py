"""Functions that keep a size symbolic, and arrays whose strides keep changing."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special
from compare import assert_same, assert_same_memory
from modes import assert_ran
from parity import attempt, data

import jitfuse
from jitfuse.families import Family
from jitfuse.frontend.account import Bill


def hurried(function, **options):
    """Compile a function whose sizes become symbols at their second value."""
    f = jitfuse.compile(function, disable={"step_aside"}, **options)
    family = f._cache._family = Family()
    family.history = history = f._cache.new_history()
    history.variation.is_hurried, history.new_bill = True, lambda subject: Bill(history.account, subject)
    return f


def served(function, arguments, values, most_traces, ulps=0):
    f = hurried(function)
    for value in values:
        mine, theirs = arguments(value), arguments(value)
        want, got = attempt(function, *theirs), attempt(f, *mine)
        assert_same([theirs, want], [mine, got], ulps, f"at {value}")
        assert_same_memory([theirs, want], [mine, got])
    assert f.cache_info().misses <= most_traces, list(f._cache.recompiles)
    assert_ran(f, "plan")
    return f


def cross_entropy(x):
    odds = np.outer(x, [1.0, 2.0, 3.0])
    odds[range(len(x)), (x > 2).astype(int)] -= 1
    return odds


def range_in_a_variable(x):
    rows = range(1, len(x), 2)
    for _ in range(20):
        x = x + 1
    return x[rows], np.array(rows, np.float32), rows


MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
OF_A_VECTOR = {
    "linspace": lambda x: (np.linspace(0, np.pi, len(x)), np.linspace(x[0], x[1], len(x) + 1, False, True)),
    "linspace of a tiny span": lambda x: (np.linspace(0, 1e-322, len(x)), np.linspace(0, 9, len(x), dtype=int)),
    "pad": lambda x: [np.pad(x, (2, 3), mode) for mode in MODES],
    "pad to a length": lambda x: [np.pad(x, (0, 32 - len(x))), np.pad(x, (len(x) - 1, 1), "reflect")],
    "range": lambda x: (x[range(len(x))], np.array(range(len(x), 0, -2)), x * range(len(x))),
    "range in a key": cross_entropy,
    "range in a variable": range_in_a_variable,
    "windows": lambda x: [x * window(len(x)) for window in (np.hanning, np.hamming, np.blackman, np.bartlett)],
    "frequencies": lambda x: (np.fft.fftfreq(len(x)), np.fft.rfftfreq(len(x), 0.3), np.fft.fftfreq(len(x), 3)),
    "grids": lambda x: (np.mgrid[: len(x), 1:4], np.ogrid[2 : len(x) : 3, : len(x)], np.diag_indices_from(np.diag(x))),
    "repeat": lambda x: (np.repeat(x[:3], len(x)), np.repeat(x, 2), np.tile(x[:2], len(x))),
    "delete": lambda x: (np.delete(x, -2), np.delete(x, len(x) // 2)),
    "insert": lambda x: (np.insert(x, -1, 5), np.insert(x, len(x), 5)),
    "joins": lambda x: (np.hstack(np.split(x, [2, len(x) - 1])[::-1]), np.stack([x[1:], x[:-1]]), np.size(x, 0)),
    "search": lambda x: (np.interp(x * 9, x.cumsum(), x), np.digitize(x * 9, x.cumsum()[::-1])),
    "roll": lambda x: (np.roll(x, 37), np.roll(x, -41)),
    "arange": lambda x: (np.arange(1.0, len(x)), np.arange(0, len(x), 2.0), np.r_[1 : len(x), 7]),
    "a share of the length": lambda x: x[: int(0.8 * len(x))] * 2,
    "trapezoid": lambda x: np.trapezoid(x, x.cumsum()),
    "sorts": lambda x: (np.sort(x * 2) + 1, np.argsort(x, kind="stable"), np.partition(x, len(x) // 2)[len(x) // 2]),
    "quantiles": lambda x: (np.median(x), np.percentile(np.outer(x, x), [25, 50], axis=1, keepdims=True)),
    "transforms": lambda x: (np.fft.irfft(np.fft.rfft(x), len(x)), np.fft.fft(x, 16), np.fft.rfft2(np.diag(x))),
    "matrices": lambda x: (np.linalg.solve(np.diag(x), x), np.linalg.eigh(np.diag(x)), np.linalg.det(np.diag(x * 1j))),
    "filters": lambda x: (scipy.ndimage.maximum_filter(x, 3), scipy.signal.lfilter([1, 2], [1], x)),
    "a ufunc of SciPy's": lambda x: scipy.special.gammaln(x) + 1,
}  # fmt: skip


@pytest.mark.parametrize("name", OF_A_VECTOR)
def test_a_size_stays_symbolic(name):
    served(OF_A_VECTOR[name], lambda n: [data(n)], [16, *range(9, 31)], most_traces=3)


def test_the_step_of_a_slice_stays_symbolic():
    def function(x, step):
        x[1::step] += 1
        return x[::step] * 2, x[::-step], x[3:-2:step].sum()

    served(function, lambda step: [data(200), step], range(2, 31), most_traces=2)


def test_a_covariance_of_any_number_of_samples():
    served(lambda x: np.cov(x, rowvar=False), lambda n: [data(n, 3)], range(9, 31), most_traces=2, ulps=512)


def test_sizes_at_which_a_function_changes_its_way():
    def function(x):
        return np.linspace(0, 1, len(x)), np.hanning(len(x)), np.array(range(len(x) - 2)), np.pad(x, 3, "reflect")

    served(function, lambda n: [data(n)], [9, 10, *range(8, 0, -1), 11], most_traces=7)


def test_a_numpy_step_raises_for_a_size_that_it_refuses():
    def handled(x):
        while x[0] < 9:
            try:
                x = np.partition(x, 6) + 1
            except ValueError:
                return -x
        return x

    for function in (lambda x: np.partition(x * 2, 6), handled):
        served(function, lambda n: [data(n)], [9, 10, 11, 4, 12, 6], most_traces=2)


def test_a_range_that_python_looks_at():
    def function(x):
        both = range(len(x)), 0
        rows = both[0]
        return (
            x * len(rows),
            rows[-1],
            5 in rows,
            rows == range(7),
            f"{rows}",
            isinstance(rows, range),
            [*reversed(rows)],
        )

    served(function, lambda n: [data(n)], range(4, 9), most_traces=5)


def test_500_strides_need_five_plans():
    x, f = data(30_000), jitfuse.compile(lambda a: np.abs(np.diff(a)).sum(), strict=True)
    for step in range(1, 501):
        assert f(x[::step][:50]) == np.abs(np.diff(x[::step][:50])).sum()
    assert f.cache_info().misses == 5


VIEWS = {
    "rows and columns": lambda x, k: x.reshape(60, 60)[::k, :: 9 - k][:7, :5],
    "backwards": lambda x, k: x.reshape(60, 60)[::-k, ::k][:7, :5],
    "transposed": lambda x, k: x.reshape(60, 60)[::k, :: -(k + 1)][:5, :5].T,
    "a pitch": lambda x, k: x[: 7 * (k + 5)].reshape(7, -1)[:, :5],
    "with its length": lambda x, k: x.reshape(-1, 5)[:: k * 7],
}


@pytest.mark.parametrize("name", VIEWS)
def test_results_follow_a_symbolic_stride(name):
    def function(a):
        a[1:] += a[:-1]
        return a * 2, a.T[::2], a.reshape(-1), a.copy("K"), a @ a.T, np.sort(a, 0), a.strides, a.flags.c_contiguous

    served(function, lambda k: [VIEWS[name](data(3600), k)], [2, 3, 4, 5, 6, 7], most_traces=4)


def test_a_write_meets_an_overlap_that_only_some_strides_have():
    def function(a, b):
        a += 1
        return b * 2

    def arguments(step):
        x = data(400)
        return x[::step][:10], x[::-step][:10]

    served(function, arguments, [2, 3, 4, 21, 30, 5, 39, 1], most_traces=4)


def test_a_loop_with_a_branch_goes_over_a_range_that_was_passed_on():
    class Summer:
        def total(self, x, rows):
            total = 0.0
            for row in rows:
                if x[row] > 2:
                    total += x[row]
            return total

    summer = Summer()
    served(lambda x: summer.total(x, range(len(x))), lambda n: [data(n)], range(40, 60), 2)
