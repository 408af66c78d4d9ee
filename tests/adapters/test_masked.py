"""Masked arrays compile, with the masks, fill values, hidden data and sharing that `numpy.ma` gives them."""

import copy

import numpy as np
import pytest
from differential.masked_values import Values, assert_equal, disturb
from modes import assert_ran, modes_of, reports

import jitfuse

ma = np.ma
SHAPE = 6, 5
CALIBRATION = Values(9).masked("float64", SHAPE, fill_value=-1)


def grids(*masks, dtype="float64", gaps=(), fill_value=None):
    return lambda values: [values.masked(dtype, SHAPE, gaps, mask, fill_value) for mask in masks]


def compare(function, *makers, tolerance=0, **options):
    """Call it plain and compiled on what each maker gives, and compare results, arguments and what they share."""
    compiled = jitfuse.compile(function, **options or {"strict": True})
    for seed, make in enumerate(makers):
        outcomes = []
        for callee in (function, compiled):
            with np.errstate(all="ignore"):
                outcomes.append([*callee(*(args := make(Values(seed)))), *args])
        for disturbed in range(len(outcomes[0]) + 1):
            for want, got in zip(*outcomes, strict=True):
                assert type(got) is type(want)
                assert_equal(want, got, tolerance)
            for value in (values[disturbed] for values in outcomes if disturbed < len(values)):
                if getattr(value, "ndim", 0):
                    disturb(value)
    return compiled


def test_operators_and_both_kinds_of_function_have_their_own_domains():
    def formulas(a, b):
        quotients = a / b, np.divide(a, b), np.float64(2) / b, 2.0 / b, a % b, a // b
        return *quotients, np.sqrt(a), ma.sqrt(a), np.log(b), ma.arccos(b), a**b, -a, a == b, b < a, ma.maximum(a, b)

    gaps = "nan", "inf"
    makers = grids("some", "some", gaps=gaps, fill_value=7), grids("some", "nomask", gaps=gaps)
    assert_ran(compare(formulas, *makers, tolerance=1e-14), "plan")


def test_a_python_number_has_a_dtype_of_its_own_only_for_numpy_ma():
    assert_ran(compare(lambda a: (a * 2.0, np.multiply(a, 2.0), a.mean(0)), grids("some", dtype="float32")), "plan")


def test_reductions_skip_what_is_masked():
    def statistics(a):
        along = a.sum(0), a.mean(axis=1), np.std(a, axis=0, ddof=1), a.min(0), a.ptp(1), a.count(0), a.argmax(1)
        return *along, a.var(), a.max(), a.count(), (a > 0).any(0), a.cumsum(1), ma.median(a, 0), a[a > 0].mean()

    assert_ran(compare(statistics, grids("some"), grids("nomask"), tolerance=1e-13), "plan")


def test_one_plan_serves_whether_or_not_a_mask_shrinks():
    def screened(x, limit):
        kept = ma.masked_greater(x, limit)
        kept[1:][0, 0] = ma.masked
        return kept, kept.mean(0), kept.filled(0), ma.masked_less(x, -limit).count(), ma.where(x > limit, ma.masked, x)

    makers = [lambda values, limit=limit: [values.array("float64", SHAPE), limit] for limit in (1.0, 99.0, 2.0)]
    assert len(reports(compare(screened, *makers, tolerance=1e-14))) == 1


def test_results_share_with_an_array_only_where_nothing_is_masked():
    def shared(a):
        items, roots = a.filled(0), np.sqrt(abs(a))
        items[0] = 4
        return items, roots

    assert len(reports(compare(shared, grids("some"), grids("none"), tolerance=1e-15))) == 1


def test_a_write_through_another_argument_shows_in_what_was_not_copied():
    def late_write(a, data):
        items = a.filled(0)
        data[0] = 9
        return (items * 2,)

    assert_ran(compare(late_write, lambda values: [a := values.masked("float64", SHAPE, mask="none"), a.data]), "plan")


def test_writes_reach_arguments_and_give_them_masks():
    def edit(a, b):
        a[b > 1] = ma.masked
        b[1:] /= a[:-1]
        b **= 2
        a.fill_value = 3
        a.mask |= b.filled() > 4
        return (copy.copy(a),)

    assert_ran(compare(edit, grids("nomask", "some"), grids("some", "nomask", fill_value=1), tolerance=1e-14), "plan")


def test_loops_and_branches_carry_masked_arrays():
    def clipped(a):
        total = ma.zeros(a.shape[1])
        for row in a * CALIBRATION:
            total += row
        for _ in range(20):
            outliers = abs(a - a.mean()) > 1.5 * a.std()
            if not outliers.any():
                break
            a = ma.masked_where(outliers, a)
        return a, total

    assert_ran(compare(clipped, grids("some"), grids("some")), "plan")


def test_numpy_ma_takes_over_where_a_result_is_masked():
    def total(a):
        return a.sum(), a * 2

    compiled = compare(total, grids("some"), grids("all"), grids("some"), disable={"step_aside"})
    assert "plan" in modes_of(compiled)


def test_an_infinite_mean_is_masked_though_the_array_has_no_mask():
    makers = grids("nomask"), lambda values: [ma.array(np.full(SHAPE, np.inf))]
    compare(lambda a: (a.mean(), a.mean(0)), *makers, tolerance=1e-15, disable={"step_aside"})


def test_a_loop_over_items_meets_each_masked_one():
    def total(a):
        found = 0.0
        for item in a.ravel():
            if item is not ma.masked:
                found += item
        return (found,)

    compare(total, grids("some"), grids("some"), disable={"step_aside"})


def test_a_number_whose_type_depends_on_the_data_takes_the_right_operator():
    def scaled(a):
        scale = 2.0
        if a.sum() > 0:
            scale = a.max()
        return (scale * a,)

    compare(scaled, *[grids("some")] * 4, disable={"step_aside"})


@pytest.mark.parametrize(
    "make",
    [
        lambda values: [values.masked("float64", SHAPE, is_hard=True)],
        lambda values: [ma.array(values.array("float64", SHAPE).view(np.recarray), mask=False)],
    ],
)
def test_what_is_not_followed_is_left_to_numpy_ma(make):
    def edit(a):
        a[:2] = 1
        return (a + 1,)

    compare(edit, make, make, disable={"step_aside"})
    with pytest.raises(jitfuse.Unsupported, match="MaskedArray"):
        jitfuse.compile(edit, strict=True)(*make(Values(0)))


def test_records_are_left_to_numpy_ma():
    made = jitfuse.compile(lambda: ma.array([(1, 2.0)], dtype=[("x", int), ("y", float)]))()
    assert made.tolist() == [(1, 2.0)]


def test_floating_point_errors_are_raised_only_where_numpy_ma_raises_them():
    a, b = grids("some", "some")(Values(0))
    quotient, root = (jitfuse.compile(f, strict=True) for f in (lambda a, b: a / (b * 0), lambda a: np.sqrt(a)))
    with np.errstate(divide="raise", invalid="raise"):
        assert_equal(a / (b * 0), quotient(a, b), 0)
        with pytest.raises(FloatingPointError):
            root(a)
    assert_ran(quotient, "plan")


def test_a_numpy_constant_leaves_a_comparison_to_the_masked_array():
    def compared(a):
        limit = np.float64(2)
        return limit == a, limit != a, limit < a

    assert_ran(compare(compared, lambda values: [ma.array([2.0, 2.0, 1.0, 3.0], mask=[1, 0, 0, 1])]), "plan")


def test_a_write_that_is_traced_again_leaves_no_trace_in_the_inputs_that_it_overlaps():
    def written(a, b, data, n, m):
        copied, blank, mean = a.copy(), ma.zeros((n, m)), np.average(ma.zeros((n, m)), 0)
        if ma.isMaskedArray(np.asarray(copied)):
            blank += blank
        data[1] = blank.max(axis=0)
        return mean, ma.minimum(data[0], b).sum(axis=0), blank

    compiled = jitfuse.compile(written)
    for seed, shape in enumerate([(12, 9), (2, 5)]):
        outcomes = []
        for function in (written, compiled):
            a = (values := Values(seed)).masked("float64", shape, (), "some", None, False, "F")
            outcomes.append([*function(a, values.masked("float64", shape, (), "none"), a.data, *shape), a])
        for want, got in zip(*outcomes):
            assert_equal(want, got, 0)
    assert_ran(compiled, "plan")


def test_a_median_under_a_hard_mask_is_numpys_own():
    def make(is_hard):
        return lambda values: [values.masked("float64", (5, 8), (), "some", 0, is_hard)]

    assert "plan" in modes_of(compare(lambda a: [ma.median(a, 0)], make(False), make(True), strict=False))


def test_a_mask_is_set_from_one_that_it_overlaps_as_numpy_does_it():
    def mirror(a, b):
        b.mask = ma.getmaskarray(a)
        return [a * 2]

    make = lambda values: [a := values.masked("float64", (12, 9), (), "some"), a[::-1]]  # noqa: E731
    assert "numpy" not in modes_of(compare(mirror, make, disable={"step_aside"}))


def test_a_ufunc_that_writes_to_its_operand_gives_it_a_mask_of_its_own():
    def negate(a, b):
        np.negative(b, out=b)
        return [a * 2]

    assert_ran(compare(negate, lambda values: [a := values.masked("float64", SHAPE, (), "some"), -a]), "plan")
