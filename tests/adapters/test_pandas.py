"""Series and frames. Each function gets a frame of floats `t`, a mixed one `m`, two Series and an array."""

import copy
import itertools
import operator
import warnings

import numpy as np
import pandas as pd
import pytest
from modes import assert_ran, modes_of
from parity import attempt, data

import jitfuse
from jitfuse.adapters.pandas import numpy_calls, real

ROWS = 24
WEIGHTS = pd.Series(data(ROWS, seed=9))


def inputs(seed):
    t = pd.DataFrame(data(ROWS, 3, seed=seed), columns=list("abc"))
    t.loc[3, "b"] = np.nan
    m = t.assign(k=list("xy") * (ROWS // 2), i=(data(ROWS, seed=seed) * 4).astype(int))
    m.index = np.random.default_rng(seed).permutation(ROWS) * 2
    return t.copy(), m, t["a"].copy(), t["b"].copy(), data(ROWS, seed=seed + 5)


def assert_equal(want, got):
    assert type(want) is type(got)
    if type(want) in (tuple, list):
        for pair in zip(want, got, strict=True):
            assert_equal(*pair)
    elif type(want) is pd.Series:
        pd.testing.assert_series_equal(want, got, check_index_type=True, rtol=1e-13)
    elif type(want) is pd.DataFrame:
        pd.testing.assert_frame_equal(want, got, check_index_type=True, check_column_type=True, rtol=1e-13)
    elif isinstance(want, np.ndarray | np.number | float):
        np.testing.assert_allclose(want, got, rtol=1e-13, strict=True)
    else:
        assert want == got


def compared(function, make=inputs, calls=2, **options):
    compiled = jitfuse.compile(function, **options)
    for seed in range(calls):
        theirs, ours = make(seed), make(seed)
        assert_equal([attempt(function, *theirs), theirs], [attempt(compiled, *ours), ours])
    return compiled


def one_plan(function):
    def test():
        assert compared(function, strict=True).cache_info().misses == 1, "new labels need no new plan"

    return test


def in_segments(because):
    return lambda function: (
        lambda: assert_ran(compared(function, calls=3, disable={"step_aside"}), "segments", because=because)
    )


@one_plan
def test_operators_and_ufuncs(t, m, s, u, x):
    narrow = s.astype(np.float32) * np.float64(2)
    return (
        s * 2 + u,
        1 / s**2,
        -abs(u),
        (s > 1) & ~(u < 1),
        s // u,
        m.i % 2,
        x + np.exp(s),
        np.maximum(s, WEIGHTS),
        narrow,
    )


@one_plan
def test_methods(t, m, s, u, x):
    chosen = (
        s.where(s > 1),
        s.mask(s > 1, u),
        m.i.where(m.i > 3),
        u.clip(3, 1),
        s.clip(upper=u),
        u.fillna(s),
        s.between(1, 2),
    )
    along = m.i.shift(), s.shift(-2, fill_value=0), m.i.diff(), u.cumsum(), u.cummax(), s.pct_change()
    return chosen, along, s.round(1), s.astype(int), m.i.isin([1, 2]), u.replace([np.inf, 1], np.nan), pd.isna(u)


@one_plan
def test_reductions_have_the_defaults_of_pandas(t, m, s, u, x):
    floats = (
        u.sum(),
        u.mean(),
        u.std(),
        np.std(u),
        u.var(ddof=2),
        u.min(),
        u.median(),
        u.quantile(0.3),
        u.sum(skipna=False),
    )
    return floats, u.count(), u.argmax(), (u > 1).any(), (u > 1).mean(), m.i.sum(), m.i.max(), m.i.mean()


@one_plan
def test_masks_and_slices(t, m, s, u, x):
    picked = s[s > 1] + u[s > 1], u[s > 1].max(), m.loc[m.i > 3, "b"], m[m.i > 3], u[u.notna()].mean()
    return (
        picked,
        m.iloc[2:9],
        t.iloc[::2],
        s.iloc[-1],
        t.loc[2, "c"],
        m[["a", "i"]],
        m[["a", "b"]].to_numpy(),
        t.values,
    )


@one_plan
def test_whole_frames(t, m, s, u, x):
    along = t.sum(axis=1), t.div(s, axis=0), m.drop(columns="k").mean(axis=1), t.mean()["a"]
    return (t - t.mean()) / t.std(), np.exp(t).shift(2), t.where(t > 1).cumsum(), m[["a", "i"]] * 2, along


@one_plan
def test_constructors(t, m, s, u, x):
    blank = pd.DataFrame()
    blank["p"], blank["q"] = m.a * 2, 1
    frames = (
        pd.DataFrame({"p": s * 2, "q": x}),
        pd.DataFrame(t.values * 2, t.index, t.columns),
        pd.concat([s, u], axis=1),
    )
    return blank, frames, pd.Series(x, name="z"), pd.Series(0.0, m.index), m.assign(z=m.a * 2, w=lambda d: d.z + d.i)


@one_plan
def test_columns_are_assigned_and_written(t, m, s, u, x):
    old, d = t["a"], m.copy()
    t["d"] = old * t.b
    t["a"] += 1
    t.loc[t.a > 2, "b"] = t.c * 2
    d.loc[d.i > 3, "new"] = 1.5
    for name in ("a", "c"):
        d[name] = d[name] - d[name].mean()
    u[s > 1] = 0
    s += 1
    return old, d, list(t), "d" in t, t.shape


@one_plan
def test_methods_in_place(t, m, s, u, x):
    values = u.values
    t.fillna(0, inplace=True)
    return u.fillna(-1, inplace=True) is None, s.clip(1, 2, inplace=True) is None, values.sum(), m.index.values * s.T


@one_plan
def test_loops_and_branches(t, m, s, u, x):
    for i in range(1, len(t)):
        t.loc[i, "a"] = t.loc[i - 1, "a"] * 0.5 + s.iloc[i]
    total = 0.0
    for a, c in zip(s, t.c):
        total = total * 0.5 + a * c
    while s.max() > 0.01:
        s = s * 0.5 if s.mean() > 0.3 else s * 0.25
    return total, s


@one_plan
def test_apply(t, m, s, u, x):
    rows = (
        t.apply(lambda r: r["a"] * r.c if r["a"] > 1 else r.max(), axis=1),
        m.apply(lambda r: r["a"] * r["i"], axis=1),
    )
    return s.apply(lambda v: 0 if v < 1 else v), s.map(lambda v: v > 1), m.i.apply(lambda v: v * v), rows


def test_a_ufunc_that_is_applied_to_no_items_keeps_their_dtype():
    assert compared(lambda s: s.apply(np.sin), lambda seed: [pd.Series(np.arange(seed % 2 * 3))], 3).cache_info().misses


def test_a_root_in_apply_compiles_and_is_left_to_pandas_where_it_is_complex():
    def roots(t, m, s, u, x):
        return s.apply(lambda v: v**0.5)

    assert_ran(compared(roots, strict=True), "plan")
    f, (t, m, s, u, x) = jitfuse.compile(roots), inputs(0)
    for each in (s, s.where(s.index != 7, -1), -s):
        assert_equal(roots(t, m, each, u, x), f(t, m, each, u, x))


@in_segments(because=".groupby of a DataFrame")
def test_pandas_does_the_rest_as_single_steps(t, m, s, u, x):
    column = m["a"]
    m["g"] = m.groupby("k")["a"].transform("mean")
    m.insert(0, "first", m.pop("b"))
    return np.exp(-((m.a - m.g) ** 2)) * (m.k == "x"), column * 2


@in_segments(because="a call of concat")
def test_lists_go_to_pandas_and_come_back(t, m, s, u, x):
    both = pd.concat([s * 2, u + 1])
    return [np.sqrt(both * both + 1), m.sort_values(["k", "a"]).a * 2]


def test_a_function_of_pandas_is_a_callback_even_for_a_series_that_the_call_has_made():
    def dated(t, m, s, u, x):
        return pd.to_datetime(m["i"] * 2, unit="D"), np.exp(s * u)

    assert_ran(compared(dated, disable={"step_aside"}), "plan")


@in_segments(because="labels that may have to be aligned")
def test_other_labels_are_aligned(t, m, s, u, x):
    return np.sqrt(s * 2 + m.a * 3) - 1


@in_segments(because="an assignment to .name")
def test_naming_the_index_of_a_copy_names_no_other(t, m, s, u, x):
    d = t.copy()
    d.index.name = "row"
    return d * 2


@in_segments(because="an assignment to .name")
def test_naming_an_index_names_none_that_came_from_it(t, m, s, u, x):
    earlier = t.a * 2, m.copy(), m[m.i > 3]
    t.index.name, m.index.name = "row", "key"
    return earlier


@pytest.mark.parametrize("index", [pd.date_range("2020", periods=5), pd.RangeIndex(5)], ids=["dates", "range"])
def test_each_way_of_masking_has_its_own_labels(index):
    def make(seed):
        return pd.DataFrame({"a": data(5)}, index), np.arange(5) % (seed + 1) == 0

    def masked(t, mask):
        return t[mask], t.loc[mask], t.a[mask], t.a.iloc[mask], t[mask].a.values.flags.writeable

    assert_ran(compared(masked, make, strict=True), "plan")


@one_plan
def test_the_values_of_some_columns_can_be_written_just_as_in_pandas(t, m, s, u, x):
    flag = t[["a", "c"]].values.flags.writeable
    t["p"], t["q"] = t.a * 2, t.b + 1
    chosen = t[["p", "q"]]
    features = chosen.values
    features[features < 3] = 0
    return flag, features, chosen


@pytest.mark.parametrize("options", [{}, {"disable": {"step_aside"}}])
def test_a_loop_over_a_column_sees_the_writes_that_it_does_in_pandas(options):
    def halving(t, m, s, u, x):
        for i, value in enumerate(t["a"]):
            if i + 1 < len(t) and value > 0:
                t.at[i + 1, "a"] = value * 0.5
        held = t["c"]
        for i, value in enumerate(held):
            t.at[(i + 1) % ROWS, "c"] = value * 0.5
        return held

    assert compared(halving, calls=3, **options).cache_info().misses


def test_a_loop_over_a_series_goes_on_once_numpy_has_taken_over():
    def total(t, m, s, u, x):
        found = []
        for i, value in enumerate(s * 2):
            found.append((value, np.array([None]).size if i == 3 else 0))
        return found

    assert_ran(compared(total, disable={"step_aside", "translation"}), "numpy", because="dtype object")


@one_plan
def test_the_array_of_a_slice_or_a_subset_sees_later_writes_as_in_pandas(t, m, s, u, x):
    d = t * 2
    arrays = [
        t.a.iloc[1:].values, t[["a"]].values, t[["c", "a"]].values, t.iloc[2:].values, t.iloc[::2].a.values,
        t.a.astype(float).values, t.a.head(9).values, s[2:].iloc[::2].values, s.rename("z").values, pd.Series(s).values,
        d[["a", "b"]].values, d.a.iloc[3:].values, d.reset_index(drop=True).values, t[["a", "c", "b"]].a.values,
    ]  # fmt: skip
    t.loc[t.a > 1, "a"], d.loc[d.a > 2, "a"], s[s > 1] = 0, 0, 0
    for i, value in enumerate(u.iloc[:-1]):
        u.iloc[i + 1] = value * 0.5
    return [each * 1 for each in arrays]


@one_plan
def test_a_slice_from_an_earlier_turn_shows_its_own_items(t, m, s, u, x):
    window, total = s.iloc[:4], 0.0
    for i in range(1, len(s) - 4):
        total, window = total * 0.5 + window.values.sum(), s.iloc[i : i + 4]
    return total, window.values.sum()


@pytest.mark.parametrize("off", [(), ["translation"]])
def test_a_slice_that_the_data_choose_shows_its_own_items(off):
    def chosen(t, m, s, u, x):
        window, total = s.iloc[:4], 0.0
        for i in range(1, len(s) - 4):
            total += (t.a.astype(float) if x[i] > 2 else t.c.astype(float)).values[i] + window.values.sum()
            if x[i] > 1:
                window = s.iloc[i : i + 4]
        return total, window.values.sum()

    assert compared(chosen, calls=4, disable={"step_aside", *off}).cache_info().misses


@pytest.mark.filterwarnings(r"ignore:\s*A value is trying to be set on a copy")
@pytest.mark.parametrize("is_by_pandas", [False, True])
def test_the_array_of_a_slice_that_is_in_use_sees_no_write(is_by_pandas):
    def held(t, m, s, u, x):
        first, some = t.a.iloc[:9], s.iloc[4:]
        arrays = first.values, some.values
        if is_by_pandas:
            t.loc[[1, 2], "a"] = 0
        else:
            t.loc[t.a > 1, "a"] = 0
        some[some > 1] = 0
        return [each * 1 for each in arrays], first, some

    def through_another(t, m, s, u, x):
        train, tail = t.iloc[:9], s.iloc[4:]
        arrays = train.a.values, train.values, tail.iloc[1:].values
        t["c"], train["b"] = 1.0, 2.0
        if is_by_pandas:
            t.loc[[1, 2], "a"] = 0
        t.loc[t.a > 1, "a"], s[s > 1] = 0, 0
        return [each * 1 for each in arrays], train, tail

    def of_a_whole(t, m, s, u, x):
        arrays, others = (t.a.values, s.values), (t.b, s.iloc[1:])
        t.loc[t.a > 1, "a"], s[s > 1] = 0, 0
        return [each * 1 for each in arrays], others

    for function, off in itertools.product((held, through_another, of_a_whole), ([], ["translation"])):
        assert compared(function, calls=3, disable={"step_aside", *off}).cache_info().misses


@one_plan
def test_the_values_of_one_block_are_its_memory(t, m, s, u, x):
    some = t[["a", "b"]]
    flags = [each.values.flags.writeable for each in (some * 2, some.iloc[1:], t[t.a > 1], some.abs()[["a", "b"]])]
    rows = t.loc[t.a > 1]
    if real.IS_PANDAS_2:
        rows.values[0] = 0
    return flags, rows


@pytest.mark.filterwarnings(r"ignore:\s*A value is trying to be set on a copy")
def test_a_result_has_one_block_where_it_has_in_pandas():
    def several(t):
        some = t[["c", "a"]]
        return some, t[["a", "c", "b"]], some * 2, some.iloc[1:]

    outcomes = []
    for function in (several, jitfuse.compile(several, strict=True)):
        found = function(t := inputs(0)[0])
        flags = [each.values.flags.writeable for each in found]
        t.iloc[0, 0], found[0].iloc[1, 0] = -1, -2
        outcomes.append((flags, found, t))
    assert_equal(*outcomes)


def test_the_variance_of_an_infinity_raises_where_warnings_do():
    def make(seed):
        return [pd.Series([1.0, 2.0, np.inf if seed else 3.0])]

    with warnings.catch_warnings(action="error"):
        assert compared(lambda s: s.var(), make, calls=3).cache_info().misses


@in_segments(because="an assignment to .name")
def test_the_result_of_an_operator_has_the_very_labels_of_its_operand(t, m, s, u, x):
    first = m[["a", "b"]] * 2
    second, other, scaled = first + 1, first.copy(), t * 2
    second.columns.name, second.index.name, scaled.columns.name = "name", "row", "key"
    return first, second, other, scaled


@one_plan
def test_several_columns_are_assigned(t, m, s, u, x):
    d = m.copy()
    t[["a", "c"]] *= 2
    d[["p", "a"]] = m[["a", "i"]] + 1
    m[["p", "q"]], t[["y", "z"]] = t.values[:, :2], 1
    t.loc[t.a > 2, "c"] += t.b
    d.loc[d.i > 3, "b"] *= m.i
    t.loc[:, "a"], t.loc[:, "new"], d.loc[:, "c"] = t.b * 2, s, 0.5
    return d


@one_plan
def test_rows_are_dropped_and_counted_again(t, m, s, u, x):
    numbers = m.drop(columns="k")
    dropped = t.dropna(), numbers.dropna(how="all"), m.dropna(subset=["b"]), t.dropna(subset="a")
    counted = m.reset_index(drop=True), t.dropna().reset_index(drop=True)
    return dropped, counted, numbers.sum(), numbers.max(), numbers.any(), numbers.mean()


def test_a_column_that_pandas_adds_is_not_said_to_be_missing():
    def labelled(t, m, s, u, x):
        t["kind"] = "a"
        return np.exp(t.a) * (t.kind == "a")

    assert_ran(compared(labelled, disable={"step_aside"}), "segments", because="may have added .kind")


def test_a_long_list_is_assigned_by_pandas_and_not_by_a_callback():
    def numbered(t):
        t["k"] = list(range(len(t)))
        return t.a * 2

    f = compared(numbered, lambda seed: [pd.DataFrame({"a": data(500)})], disable={"step_aside"})
    assert "plan" not in modes_of(f)


def test_a_column_is_written_after_its_frame_has_another():
    def make(seed):
        return (t := inputs(seed)[0]), t["a"]

    def write(t, given):
        fetched = t["c"]
        t["a"], t["c"] = t["a"] * 2, t["c"] * 3
        given[given > 2] = 0
        fetched.iloc[0] = 7
        d = t.copy()
        before = d.b
        d *= 2
        before.iloc[0] = 7
        return t.a + given, d

    assert compared(write, make, calls=3, disable={"step_aside"}).cache_info().misses


@pytest.mark.parametrize("order", [1, -1])
def test_the_column_of_a_new_frame_is_written_after_the_call(order):
    def both(t):
        d = t * 2
        return [d, d.a][::order]

    outcomes = []
    for function in (both, jitfuse.compile(both, strict=True)):
        d, column = function(inputs(0)[0])[::order]
        d["a"] = 1.0
        column.iloc[0] = 7
        outcomes.append((d, column))
    assert_equal(*outcomes)


def test_data_that_change_a_dtype_are_left_to_pandas():
    def make(seed):
        return pd.Series([4, 5, 6]), pd.Series([1, 2, seed - 1])

    def changing(a, b):
        return a // b, a.where(b > 0), a.apply(lambda v: v / 2 if v > b.iloc[2] + 6 else v)

    assert_ran(compared(lambda a, b: (a // b, a % b), make, calls=2), "plan")
    assert compared(changing, make, calls=4, disable={"step_aside"}).cache_info().misses


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_write_reaches_just_what_it_would_in_pandas(is_shared):
    def make(seed):
        s = pd.Series(data(6, seed=seed))
        return s, s.values, s[:] if is_shared else None

    def write(s, values, other):
        s[s > 1] = 0
        return values.sum()

    assert_ran(compared(write, make, strict=True), "plan")


def test_results_share_no_memory_that_pandas_would_not():
    def several(t):
        d = t * 2
        return d, d["a"], t["b"], t.assign(z=1.0), copy.copy(t["c"]), t["a"].iloc[1:]

    results = []
    for function in (several, jitfuse.compile(several, strict=True)):
        found = function(t := inputs(0)[0])
        for at, result in enumerate(found):
            result.iloc[1] = -at
        results.append((t, found))
    assert_equal(*results)


def test_a_missing_label_is_a_key_error():
    f = compared(lambda t, m, s, u, x: s[len(s) - int(x[0] > 1)] + t["a"].sum(), calls=6)
    assert f.cache_info().misses and attempt(jitfuse.compile(lambda t: t["z"] * 2), inputs(0)[0]) == "raised KeyError"


@pytest.mark.filterwarnings("ignore")
def test_a_function_that_is_given_the_values_would_give_no_series():
    def outcomes(function, v):
        spellings = [
            (v,), (v, v), (v, 1), (v, v, v), ([v, v],), ("i", v), (np.eye(4), v), (v, (2, 4)), (v[:3], v[:3]),
            (np.arange(9), v), (np.arange(9), v, v), (v > 1, v, 0), ([v > 1], [v]), (v, v, 1),
        ]  # fmt: skip
        return [attempt(function, *copy.deepcopy(args)) for args in spellings]

    s = pd.Series([1, 2, 3, 5], list("wxyz"))
    for function in numpy_calls.OF_VALUES | numpy_calls.OF_VIEWS:
        pairs = [
            pair for pair in zip(outcomes(function, s), outcomes(function, s.values.copy())) if type(pair[1]) is not str
        ]
        assert any(type(a) is type(b) for a, b in pairs), function
        is_of_arrays = function in (operator.getitem, operator.setitem)  # which get here only for a plain array
        assert is_of_arrays or not any(isinstance(a, pd.Series) for a, _ in pairs), function


def test_a_column_that_was_renamed_is_read_again_as_pandas_has_it():
    def rename(t, m, s, u, x):
        t["a"].name = "price"
        return t["a"] * 2

    assert "numpy" not in modes_of(compared(rename, disable={"step_aside"}))


def test_a_column_that_the_caller_holds_is_the_same_object_only_where_it_is_in_pandas():
    def copy_and_read(t):
        return t.copy(), t["a"]

    compiled = jitfuse.compile(copy_and_read, disable={"step_aside"})
    compiled(inputs(0)[0])
    held = (t := inputs(1)[0])["a"]
    assert compiled(t)[1] is not held and "plan" in modes_of(compiled)


def test_an_update_under_a_mask_leaves_the_frequency_that_pandas_leaves():
    def update(t, s):
        before = t.copy()
        t.loc[t["a"] > t["b"], "a"] += s * 2
        return [table.index.freqstr for table in (before * 2, t, s)]

    def make(seed):
        t = inputs(seed)[0].set_axis(pd.date_range("2020", periods=ROWS))
        return t, pd.Series(1.5, t.index)

    assert "numpy" not in modes_of(compared(update, make, disable={"step_aside"}))


def test_a_slice_of_a_table_on_an_array_sees_later_writes_to_that_array():
    def views(t, m, s, u, x):
        early = pd.Series(x, copy=False).iloc[1:], pd.DataFrame(x[:, None], copy=False).iloc[1:]
        array = x
        x += s
        ranks = u.rank()  # a step of pandas's own
        late = pd.Series(x)
        array[2] = 77
        return *early, late, x * 2, ranks * 2

    assert "numpy" not in modes_of(compared(views, disable={"step_aside"}))


@pytest.mark.filterwarnings("ignore")
def test_a_column_that_pandas_has_seen_stays_tied_to_its_new_frame():
    def replace(t):
        z = t.copy()
        old = z["a"]
        z["a"] = old.rank() * 2
        return old, z

    compiled = jitfuse.compile(replace, disable={"step_aside"})
    results = [function(inputs(0)[0]) for function in (replace, compiled)]
    for old, _ in results:
        old.iloc[0] = 77
    assert_equal(*results)
    assert_ran(compiled, "segments")


def test_a_guard_copes_with_a_column_that_is_read_while_it_runs(monkeypatch):
    t, compare_names = inputs(0)[0], real.is_same_name
    t["a"]
    monkeypatch.setattr(
        real, "is_same_name", lambda *names: (t["b"], compare_names(*names))[1]
    )  # as another thread may
    assert real.is_plain(t)
