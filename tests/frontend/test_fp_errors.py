"""Where a floating-point error raises or must be shown, a checked plan runs clean data and NumPy runs the rest."""

import contextlib
import itertools
import operator
import types
import warnings

import numpy as np
import pytest
from compare import assert_same
from parity import attempt, data

import jitfuse
from jitfuse import _runtime
from jitfuse.ops.elementwise.ufuncs import UFUNCS

NAN, INF = np.nan, np.inf


@contextlib.contextmanager
def action(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(name, RuntimeWarning)
        warnings.simplefilter("error", jitfuse.CompilerWarning)
        yield caught


def handovers(compiled):
    """A list that grows whenever the function's one plan hands a call to NumPy."""
    (entry,), calls = _runtime.entries(compiled), []
    assert entry.report.mode == "plan"
    entry.run_python(lambda _, *args: (calls.append(args), compiled.__wrapped__(*args))[1])
    return calls


def raised(function, *args):
    try:
        function(*args)
    except (ArithmeticError, RuntimeWarning, ValueError) as error:
        return repr(error)


def specials(dtype):
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return sorted({0, 1, 7, info.max, info.max // 2 + 1, info.min, max(info.min, -1)})
    info = np.finfo(dtype)
    reals = [0.0, 1.0, -2.5, 900.0, INF, NAN, float(info.max)]
    if np.dtype(dtype).kind == "c":
        return [complex(*parts) for parts in itertools.product(reals[::2], reals)]
    return [*reals, -1.0, -900.0, -INF, -float(info.max), float(info.smallest_subnormal)]


def assert_reports_as_numpy(function, dtypes, make=lambda value, dtype: np.full(19, value, dtype)):
    compiled, ordinary = jitfuse.compile(function, disable={"step_aside"}), [make(0.75, dtype) for dtype in dtypes]
    raised(compiled, *ordinary)
    calls = handovers(compiled)
    assert bool(raised(compiled, *ordinary)) == bool(calls)
    for values in itertools.product(*map(specials, dtypes)):
        args = list(map(make, values, dtypes))
        assert raised(compiled, *args) == raised(function, *args), values


def calling(function):
    return lambda *args: function(*args)


@pytest.mark.parametrize(
    "ufunc",
    [  # the C library of Windows reports an overflow for hypot(nan, 1.8e308), and compiled code does not
        pytest.param(u, marks=[pytest.mark.needs("posix")] if u is np.hypot else [])
        for u in UFUNCS
        if any(t.startswith("d" * u.nin + "-") for t in u.types)
    ],
    ids=str,
)
def test_every_ufunc_reports_what_numpy_does(ufunc):
    with action("error"):
        assert_reports_as_numpy(calling(ufunc), "d" * ufunc.nin)


@pytest.mark.parametrize("dtype", ["e", "F", "b", "Q"])
@pytest.mark.parametrize("ufunc", [np.multiply, np.divide, np.floor_divide, np.reciprocal, np.exp], ids=str)
def test_other_dtypes(ufunc, dtype):
    ufunc = np.subtract if (ufunc, dtype) == (np.floor_divide, "F") else ufunc
    with action("error"):
        assert_reports_as_numpy(calling(ufunc), dtype * ufunc.nin)


@pytest.mark.parametrize("event", ["divide", "over", "invalid"])
@pytest.mark.parametrize("ufunc", [np.divide, np.power, np.log], ids=str)
def test_errstate_raises_for_its_event_alone(ufunc, event):
    with np.errstate(all="ignore", **{event: "raise"}):
        assert_reports_as_numpy(calling(ufunc), "d" * ufunc.nin)


@pytest.mark.parametrize("dtype", ["b", "q", "Q"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "neg"])
def test_integer_scalars_report_overflow(name, dtype):
    with action("error"):
        count = 1 + (name != "neg")
        assert_reports_as_numpy(calling(getattr(operator, name)), dtype * count, lambda v, t: np.dtype(t).type(v))


@pytest.mark.parametrize("dtype", ["e", "f", "b", "i", "q"])
def test_casts(dtype):
    with action("error"):
        assert_reports_as_numpy(lambda x: x.astype(dtype), "d")


def _accumulate_at(x):
    total = np.zeros(2)
    np.add.at(total, [0, 0, 1], x)
    return total


def _under_a_mask(x):
    out = np.zeros_like(x)
    out[x > 0] = np.log(x[x > 0] - 1)
    return out


def _in_a_loop(x):
    total = 0.0
    for i in range(300):
        total = total * 0.5 + np.sqrt(x[i % 3])
    return total


def _quietly(x):
    with np.errstate(divide="ignore"):
        return np.log(x)


def _unused(x):
    np.log(x)
    return x + 1


# Each with data on which NumPy is silent, and data on which it is not.
CASES = {
    "sum": (np.sum, [NAN, INF, 1], [INF, -INF, 1]),
    "sum that overflows": (np.sum, [1e300, 1e300, 1], [1e308, 1e308, -1e308]),
    "product": (np.prod, [NAN, 0, 2], [1e200, 1e200, 0]),
    "cumsum": (np.cumsum, [1, -INF, NAN], [1, -INF, INF]),
    "matmul": (lambda x: x[None] @ x[:, None], [NAN, 1, 2], [1e200, 1, 2]),
    "std": (np.std, [NAN, 1, 2], [INF, 1, 2]),
    "nanmax": (np.nanmax, [NAN, NAN, 2], [NAN, NAN, NAN]),
    "nanmean": (np.nanmean, [NAN, NAN, 2], [NAN, NAN, NAN]),
    "mean of a selection": (lambda x: x[x > 0].mean(), [NAN, -1, 2], [-1, -1, -1]),
    "sinc": (np.sinc, [0, 1, NAN], [INF, 1, 2]),
    "add.at": (_accumulate_at, [1, 2, 3], [1e308, 1e308, 0]),
    "where=": (lambda x: np.divide(1, x, out=np.zeros(3), where=x >= 1e-320), [0, -0.0, 2], [1e-310, 1, 1]),
    "mask": (_under_a_mask, [-1, 0, 2], [-1, 0, 1]),
    "np.where": (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, 1, NAN], [-1, 1, 1]),
    "loop": (_in_a_loop, [1, 2, INF], [1, 2, -1]),
    "errstate inside": (_quietly, [0, 1, 2], [-1, 1, 2]),
    "unused result": (_unused, [1, 2, 3], [0, 1, 2]),
    "NumPy step": (lambda x: np.vander(x + 1) + 1, [1, 2, 3], [1e200, 2, 3]),
}


@pytest.mark.parametrize("is_clean_first", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_clean_data_runs_compiled_and_other_data_raises(name, is_clean_first):
    function, clean, unclean = calling(CASES[name][0]), *(np.array(items, float) for items in CASES[name][1:])
    compiled = jitfuse.compile(function, strict=name != "NumPy step")
    with action("error"):
        raised(compiled, clean if is_clean_first else unclean)
        calls = handovers(compiled)
        assert_same(function(clean), compiled(clean), ulps=4)
        assert not calls
        assert raised(compiled, unclean) == raised(function, unclean) is not None


def test_a_constant_that_overflows_raises_on_every_call():
    compiled, x = jitfuse.compile(lambda x: x * 1e300), np.ones(5, np.float32)
    with action("error"):
        assert [attempt(compiled, x) for _ in range(2)] == ["raised RuntimeWarning"] * 2
        assert handovers(compiled) == []


def test_each_state_has_its_own_plan():
    compiled, x = jitfuse.compile(lambda x: np.log(x), strict=True), -np.ones(5)
    for _ in range(2):
        assert np.isnan(compiled(x)).all()
        with action("error"), pytest.raises(RuntimeWarning, match="invalid value"):
            compiled(x)
        with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
            compiled(x)
        with action("error"):
            warnings.simplefilter("ignore", RuntimeWarning)
            assert np.isnan(compiled(x)).all()
    assert compiled.cache_info().misses == 3


def test_a_filter_that_always_shows_gets_numpys_warning():
    compiled, x = jitfuse.compile(plain := lambda x: np.log(x), strict=True), -np.ones(5)
    with action("always") as caught:
        plain(x), compiled(x), compiled(-x), compiled(x)
    assert [(str(w.message), w.filename, w.lineno) for w in caught[1:]] == [
        (str(caught[0].message), __file__, caught[0].lineno)
    ] * 2
    assert compiled.cache_info().hits == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(x, np.log(0)),
        lambda x: x * np.float16(1e6),
        lambda x: x[100:].mean(),
        lambda x: (x * 1j).astype(float),
    ],
)
def test_every_call_warns_from_the_same_line(function):
    def shown(function):
        with action("always") as caught:
            function(np.ones(9))
        return [(str(w.message), w.filename, w.lineno) for w in caught]

    compiled = jitfuse.compile(function)
    assert [shown(compiled) for _ in range(3)] == [shown(function)] * 3 != [[]] * 3


def test_writes_stores_and_draws_stop_where_numpy_raises():
    def step(state, x, y):
        state.calls += 1
        x += state.rng.random(x.shape)
        for i in range(50):
            x[i] = np.sqrt(y[i])
        state.last = x[[1, 2]] + state.rng.random()

    def observed(function):
        state, x, seen = types.SimpleNamespace(calls=0, rng=np.random.default_rng(1), last=None), np.zeros(50), []
        for bad in (None, 30, None, 0):
            y = np.where(np.arange(50) == bad, -1.0, data(50))
            seen.append([attempt(function, state, x, y), x.copy(), state.calls, state.last, state.rng.random()])
        return seen

    compiled = jitfuse.compile(step, strict=True)
    with action("error"):
        assert_same(observed(step), observed(compiled))
    assert compiled.cache_info().misses == 1


def test_the_earlier_of_two_errors_is_raised():
    def look(x, i, out):
        out += 1
        picked = np.log(x)[i]
        out += 1
        return picked / 0.0 if len(x) > 5 else picked

    def observed(function):
        cases, out = itertools.product([np.ones(3), -np.ones(3)], [[0], [7]]), np.zeros(1)
        return [(attempt(function, x, np.array(i), out), out.copy()) for x, i in cases]

    with action("error"):
        assert_same(observed(look), observed(jitfuse.compile(look, strict=True)))


def _handles(x, log):
    try:
        y = np.log(x)
    except RuntimeWarning:
        y = x * 0
    finally:
        log.insert(0, "finally")
    return y


def _handles_too_late(x, log):
    y = np.log(x)
    try:
        log.insert(0, float(y.sum()))
    except RuntimeWarning:
        log.insert(0, "caught")
    finally:
        log.insert(0, "finally")
    return y


def _retries(x, log):
    y = np.log(x)
    while True:
        try:
            log.insert(0, 1)
            return y
        except ValueError:
            pass
        except:  # noqa: E722
            pass


def _has_effects(x, log):
    log.insert(0, "first")
    y = np.log(x) * 2
    log.insert(0, "second")
    return y + 1


@pytest.mark.parametrize("is_clean_first", [True, False])
@pytest.mark.parametrize("function", [_handles, _handles_too_late, _retries, _has_effects])
def test_an_error_reaches_the_handler_and_follows_the_effects_that_it_would(function, is_clean_first):
    def observed(function):
        signs, log = [1, -1, 1, 1, -1][not is_clean_first :], []
        return [attempt(function, np.full(9, 1.0 * sign), log) for sign in signs], log

    compiled = jitfuse.compile(function, disable={"step_aside"})
    with action("error"):
        assert_same(observed(function), observed(compiled))
    (entry,) = _runtime.entries(compiled)
    assert entry.report.mode == ("segments" if function is _has_effects else "numpy")
    assert (compiled._cache.history.segment_plans > 0) == (function is _has_effects)


def test_a_filter_that_the_function_sets_itself():
    def guarded(x):
        y = x * 2
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(y)
            except RuntimeWarning:
                return y

    compiled, in_segments = (jitfuse.compile(guarded, disable={"step_aside", *off}) for off in ((), ("callbacks",)))
    for x in (np.ones(9), -np.ones(9)) * 2:
        assert_same([guarded(x)] * 2, [compiled(x), in_segments(x)])
    assert in_segments.cache_info().hits == 3


def test_a_loop_that_branches_is_checked():
    def roots(x):
        total = 0.0
        for value in x:
            if value != 0:
                total += np.sqrt(value)
        return total

    compiled, x = jitfuse.compile(roots), data(3000)
    compiled(x)
    assert jitfuse.explain(compiled, x).mode == "plan"
    with action("error"):
        assert_same([roots(x), "raised RuntimeWarning"], [compiled(x), attempt(compiled, -x)])


def test_underflow_is_left_to_numpy():
    compiled = jitfuse.compile(lambda x: x * x)
    compiled(x := np.full(9, 1e-200))
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        compiled(x)
    assert compiled.cache_info().currsize == 1
