"""`a[mask]` for a mask that depends on the data."""

import inspect
import warnings

import numpy as np
import pytest
from compare import assert_same, assert_same_memory, cloned
from modes import assert_ran
from ops.cases import data

import jitfuse
from jitfuse import _runtime


def outcome(function, args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", jitfuse.CompilerWarning)
        try:
            return function(*args)
        except (ValueError, IndexError, TypeError) as error:
            return f"{type(error).__name__}: {error}"


def arguments(function, dtype=np.float64):
    """`a` and `b` are vectors, `p` has rows and `image` pixels. The mask `m` selects some, none, one and all."""
    for seed, chosen in enumerate([np.arange(12) % 3 > 0, np.zeros(12, bool), np.arange(12) == 5, np.ones(12, bool)]):
        shapes = {"a": (12,), "b": (12,), "p": (12, 3), "image": (3, 4, 2)}
        values = {
            name: data(*shape, dtype=dtype, seed=seed + 9 * len(name) * (name != "a")) for name, shape in shapes.items()
        }
        values |= {"m": chosen, "t": [0.5, 99.0, 6.5, -99.0][seed]}
        yield [values[name] for name in inspect.signature(function).parameters]


def check(function, calls, ulps=0, modes=("plan",), **options):
    compiled = jitfuse.compile(function, **options)
    for args in calls:
        want_args, got_args = cloned(args), cloned(args)
        want, got = outcome(function, want_args), outcome(compiled, got_args)
        assert_same(want, got, ulps)
        assert_same(want_args, got_args, ulps, "arguments")
        assert_same_memory([want_args, want], [got_args, got])
    assert_ran(compiled, *modes)
    return compiled


def assigned(a, b, m):
    a[m] = np.where(b[m] > 0, a[m] * b[m], np.clip(a[m], -1, 1)).astype(np.float32)


def updated(a, b, t):
    a[a > t] += 2
    b[b > t] *= b[b > t]


def rows(p, a, m):
    p[m, 0] = -p[m, 1]
    p[m] -= p[m, :].max(axis=1, keepdims=True) * a[m, None] + [1, 2, 3]
    p[m, 1:] /= a[m][:, None]


def pixels(image, m):
    inside = m.reshape(3, 4)
    image[inside] = image[inside][:, ::-1] + 1
    return image[inside].sum(axis=0), image[inside, 1].sum(), image[inside].sum(axis=0, keepdims=True)


def copied_at_the_time(a, m):
    taken = a[m]
    a += 100
    m[:6] = False
    return taken.sum(), taken


def written_through_a_view(p, m):
    taken = p[m]
    column = taken[:, 1]
    column += 1
    np.negative(taken, out=taken)
    return taken, column, taken


def write_before_an_empty_maximum(a, b, m):
    a += 1
    peak = b[m].max()
    b += 1
    return peak


ONE_PLAN = {
    "assigned": assigned,
    "updated": updated,
    "rows": rows,
    "pixels": pixels,
    "copied at the time": copied_at_the_time,
    "written through a view": written_through_a_view,
    "write before an empty maximum": write_before_an_empty_maximum,
    "sums": lambda a, b, m: ((a[m] * b[m]).sum(), np.mean(a[m]), a[m].sum(keepdims=True), np.nansum(a[m])),
    "truths": lambda a, m: ((a[m] > 0).any(), np.all(a[m] > 0), (a[m] > 0).sum(), a[m].dtype == a.dtype, a[m].ndim),
    "extremes": lambda a, m: (np.min(a[m]), np.ptp(a[m]), (a[m] > 0).max(), a[m].astype(np.int8).max()),
    "an initial value": lambda a, m: a[m].max(initial=-3),
    "down the rows": lambda p, m: (p[m].mean(0), p[m].sum(), p[m].sum(axis=-1), p[m].min(axis=0)),
    "nothing leaks": lambda a: (np.sqrt(a[a > 0] ** 2).sum(), (a[a != 0] / a[a != 0]).prod()),
    "returned": lambda a, p, m: (a[m], p[m], divmod(a[m], 2), a[a > 0] + 1),
}


@pytest.mark.parametrize("name", ONE_PLAN)
def test_work_under_a_mask_is_one_plan(name):
    compiled = check(ONE_PLAN[name], arguments(ONE_PLAN[name]), strict=True)
    assert compiled.cache_info().misses <= 2  # the second is for a number that turns out to change


def test_spreads_and_functions_that_round():
    def function(a, p, m):
        a[a > 0] = np.log(a[a > 0])
        return p[m].std(), p[m].var(axis=0, ddof=1), np.linalg.norm(p[m]), np.linalg.norm(p[m], axis=1)

    check(function, arguments(function), ulps=4, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32, np.float16, np.float32])
def test_dtypes(dtype):
    def function(a, b, m):
        b[m] = a[m] * 2
        return a[m].sum(), a[m].mean(), a[m] + np.float32(1), a[m].max()

    check(function, arguments(function, dtype), strict=True)


def test_an_empty_mask_has_a_known_length():
    check(assigned, [(np.zeros(0), np.zeros(0), np.zeros(0, bool))], strict=True)


def test_an_update_is_one_kernel():
    (entry,) = _runtime.entries(check(assigned, arguments(assigned), strict=True))
    assert len(entry.report.plans[0].steps) == 1


def under_another_mask(a, b, m):
    a[m] = b[m[::-1]]


def under_a_changed_mask(a, m):
    taken = a[m]
    m[...] = np.roll(m, 1)
    a[m] = taken


def under_the_same_test_of_changed_values(a):
    taken = a[a > 0]
    a[...] = a[::-1].copy()
    a[a > 0] = taken


def into_a_plain_array(a, m):
    total = np.zeros(1)
    total += a[m]
    return total


def extending_a_list(a, m):
    items = [1.0]
    items += a[m]
    return items


BY_NUMPY = {
    "sizes": lambda a, p, m: (len(a[m]), p[m].shape, a[m].size, p[m].strides, a[m].nbytes, p[m].flags.c_contiguous),
    "items": lambda a, m: (list(a[m] + 1), str(a[m]), a[m][::2], a[m][0]),
    "a sort": lambda a, m: np.sort(a[m] * 2),
    "a selection of a selection": lambda a, m: a[m][a[m] > 0],
    "as indices": lambda a, m: a[np.arange(12)[m]],
    "a column that is not there": lambda p, m: p[m, 3],
    "columns": lambda p, m: p.T[:, m],
    "a whole vector": lambda a, b, m: a[m] + b,
    "items against rows": lambda a, p, m: p[m] + a[m],
    "a negative power outside": lambda m: 2 ** np.where(m, 2, -1)[m],
    "another order": lambda p, m: (p[m].copy("F"), np.add(p[m], 1, order="F")),
    "another mask": under_another_mask,
    "a changed mask": under_a_changed_mask,
    "changed values": under_the_same_test_of_changed_values,
    "into a plain array": into_a_plain_array,
    "extending a list": extending_a_list,
}


@pytest.mark.parametrize("name", BY_NUMPY)
def test_what_needs_the_length_is_left_to_numpy_on_one_path(name):
    modes = ["raised" if name == "a column that is not there" else "segments"]
    check(BY_NUMPY[name], arguments(BY_NUMPY[name]), modes=modes, disable={"step_aside", "translation"})


@pytest.mark.parametrize(
    "name", sorted(BY_NUMPY.keys() - {"sizes", "a column that is not there", "into a plain array"})
)
def test_what_needs_the_length_stays_in_the_plan(name):
    check(BY_NUMPY[name], arguments(BY_NUMPY[name]), modes=["plan"], disable={"step_aside"})


def test_a_selection_passes_through_segments():
    def function(a, b, t):
        early = a[a > t]
        if b.sum() > 1e9:
            return None
        b[b > 0.5] = b[b > 0.5] * 2 + a[b > 0.5]
        return early, b[b > 0].sum()

    (entry,) = _runtime.entries(
        check(function, list(arguments(function))[:1] * 3, modes=["segments"], disable={"step_aside", "late_guards"})
    )
    assert [reason.what for reason in entry.report.reasons] == ["a branch needs the value of an array"]
    assert len(entry.report.plans) == 2


def test_numbers_that_only_happen_to_be_equal_do_not_make_masks_equal():
    def function(a, s, t):
        return (a[a > s] + a[a > t]).sum()

    a = np.arange(8.0)
    check(
        function,
        [(a, s, t) for s, t in [(1.0, 1.0), (2.0, 2.0), (3.0, 3.0), (3.0, 6.5), (2.0, 4.0)]],
        modes=["plan", "segments"],
        disable={"step_aside"},
    )
