"""The inputs of random programs over pandas, and how their results are compared.

Numbers are small multiples of 1/4, whose sums and products are exact in any order.
"""

import numpy as np
import pandas as pd
from pandas import testing

# pandas 2 gives the same Series for a column until some call clears its cache, as no plan does.
CACHES_COLUMNS = pd.__version__.startswith("2.")


class Values:
    def __init__(self, seed):
        self.rng, self.seed, self.kept = np.random.default_rng(seed), seed, []

    def changed(self, table, how):
        """From the third call on, the table may differ in a way that a plan for the first must notice."""
        if self.seed < 2 or self.rng.random() < 0.3:
            return table
        is_series = table.ndim == 1
        match how:
            case "dtype":
                dtype = self.rng.choice(["float64", "Float64", "object", "bool"])
                table = table.fillna(1) if is_series and dtype == "bool" else table  # `pd.NA` has no truth
                return table.astype(dtype if is_series else {table.columns[1]: dtype})
            case "names":
                return table.rename("other") if is_series else table.iloc[:, ::-1].copy()
            case "attrs":
                table.attrs["late"] = self.seed
            case "shared":
                self.kept.append(table[:] if is_series else table[table.columns[0]])
            case "index":
                table.index = self.index(self.rng.choice(["ints", "range", "repeated"]), len(table))
            case "strided":
                return table.iloc[::-1].copy().iloc[::-1]
        return table

    def index(self, kind, n):
        """Each call has other labels."""
        steps = self.rng.integers(1, 4, n).cumsum()
        match kind:
            case "range":
                return pd.RangeIndex(n)
            case "stepped":
                return pd.RangeIndex(start := int(self.rng.integers(5)), start + 2 * n, 2, name="row")
            case "ints":
                return pd.Index(self.rng.permutation(steps))
            case "repeated":
                return pd.Index(steps // 3, name="key")
            case "strings":
                return pd.Index([f"r{step}" for step in steps], dtype=str)
            case "days":
                return pd.date_range(f"20{self.rng.integers(10, 30)}-01-01", periods=n, freq="D", name="day")
            case "dates":
                return pd.DatetimeIndex(np.datetime64("2020-01-01", "s") + steps * 3600, tz="UTC")
        return pd.MultiIndex.from_arrays([steps // 4, steps % 4], names=["outer", "inner"])

    def related(self, index, how):
        """An index that is as long. If it `varies`, it is related in another way on each call."""
        n = len(index)
        match self.rng.choice(["same", "equal", "shuffled", "missing", "renamed"]) if how == "varies" else how:
            case "same":
                return index
            case "equal":
                return index.take(np.arange(n))
            case "renamed":
                return index.set_names([f"level{at}" for at in range(index.nlevels)])
            case "shuffled":
                return index.take(self.rng.permutation(n))
            case "repeated":
                return index.take(self.rng.integers(0, n or 1, n))
        if isinstance(index, pd.MultiIndex):
            return index.set_levels(index.levels[0] + 1, level=0)
        return index + {"i": 1, "M": pd.Timedelta(days=1)}.get(index.dtype.kind, "0")

    def array(self, dtype, n, gaps=()):
        """`gaps` are the special values that floats may hold."""
        whole = self.rng.integers(-12, 13, n)
        match dtype:
            case "bool":
                return whole > self.rng.choice([-13, 0, 0, 0, 6, 13])
            case "group":
                return whole % 3
            case "str":
                return np.array(["ab", "c", "Ad"], object)[whole % 3]
            case "datetime":
                return np.datetime64("2021-03-01", "ns") + whole * np.timedelta64(6, "h")
            case "category":
                return pd.Categorical(whole % 3)
            case "Int64" | "Float64":
                return pd.array([None if item == 5 else item for item in whole.tolist()], dtype)
        if np.dtype(dtype).kind != "f":
            return (abs(whole) if dtype.startswith("u") else whole).astype(dtype)
        items = (whole / 4).astype(dtype)
        for gap in gaps:
            items[self.rng.random(n) < self.rng.choice([0, 0.1, 0.1, 0.3, 0.3, 1] if gap == "nan" else [0, 0.1])] = gap
        return items

    def series(self, index, dtype, gaps=(), name=None, attrs=()):
        series = pd.Series(self.array(dtype, len(index), gaps), index, name=name)
        series.attrs.update(attrs)
        return series

    def frame(self, index, dtypes, gaps=(), build="dict", attrs=()):
        """Its blocks depend on how it is built: from a `dict`, column by column, or from one `matrix`."""
        columns = {name: self.array(dtype, len(index), gaps) for name, dtype in dtypes.items()}
        if build == "matrix":
            frame = pd.DataFrame(np.column_stack(list(columns.values())), index, list(columns), copy=False)
        else:
            frame = pd.DataFrame(columns if build == "dict" else {}, index)
        for name in columns if build == "columns" else ():
            frame[name] = columns[name]
        frame.attrs.update(attrs)
        return frame

    def column(self, frame, key):
        return frame[key][:] if CACHES_COLUMNS else frame[key]

    def number(self):
        return float(self.rng.integers(-6, 7) / 4)


def assert_equal(want, got, tolerance):
    closeness = {"check_exact": False, "rtol": tolerance, "atol": tolerance} if tolerance else {"check_exact": True}
    if isinstance(want, pd.Series | pd.DataFrame):
        if isinstance(want, pd.Series):
            testing.assert_series_equal(got, want, check_index_type=True, **closeness)
            assert type(got.name) is type(want.name), f"expected the name {want.name!r}, got {got.name!r}"
        else:
            testing.assert_frame_equal(got, want, check_index_type=True, check_column_type=True, **closeness)
        assert got.attrs == want.attrs, f"expected the attrs {want.attrs}, got {got.attrs}"
    elif isinstance(want, pd.Index):
        testing.assert_index_equal(got, want, exact=True)
    elif isinstance(want, pd.api.extensions.ExtensionArray):
        testing.assert_extension_array_equal(got, want, **closeness)
    elif isinstance(want, np.ndarray):
        theirs, ours = ((x.shape, x.dtype, "writeable" if x.flags.writeable else "read-only") for x in (want, got))
        assert ours == theirs, f"expected {theirs}, got {ours}"
        testing.assert_series_equal(pd.Series(got.ravel()), pd.Series(want.ravel()), **closeness)
    else:
        testing.assert_series_equal(pd.Series([got]), pd.Series([want]), **closeness)


def disturb(value):
    """Write to the first row, in place, with values of the dtypes that it has."""

    def other(item):
        return not item if isinstance(item, np.bool_) else type(item)(77) if isinstance(item, np.number) else item

    if isinstance(value, np.ndarray):
        value.flat[0] = other(value.flat[0])
    elif isinstance(value, pd.Series):
        value.iloc[0] = other(value.iloc[0])
    elif isinstance(value, pd.DataFrame):
        for column in range(value.shape[1]):
            value.iloc[0, column] = other(value.iloc[0, column])
    if isinstance(value, pd.Series | pd.DataFrame):
        value.attrs["disturbed"] = True
