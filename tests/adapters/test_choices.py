"""Where the data choose among containers, only that of the path that was taken is made."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from modes import assert_ran, modes_of

import jitfuse
from jitfuse.adapters.pandas import real


def cleaned(s):
    if s.isna().any():
        s = s.dropna()
    if s.max() > 2:
        s = s[s <= 2]
    if s.min() < -2:
        s = s[s >= -2]
    return s


def clipped(s):
    for _ in range(3):
        if (is_near := (s - s.mean()).abs() < 2.2 * s.std()).all():
            break
        s = s[is_near]
    return s


def early(s):
    gains = s[s > 0]
    if s.sum() > 0:
        return gains * 2
    return gains.diff().dropna()


def series(seed):
    return pd.Series(np.random.default_rng(seed).normal(size=30), pd.date_range("2020", periods=30))


@pytest.mark.parametrize("function", [cleaned, clipped, early])
def test_a_selection_of_a_selection_that_was_not_made(function):
    compiled = jitfuse.compile(function, disable={"step_aside"})
    for seed in range(12):
        pd.testing.assert_series_equal(compiled(series(seed)), function(series(seed)))
    assert "plan" in modes_of(compiled)


def test_pandas_makes_one_result_a_call(monkeypatch):
    made, make = [], real.series
    monkeypatch.setattr(real, "series", lambda *args: made.append(args) or make(*args))
    compiled = jitfuse.compile(early, strict=True)
    for seed in range(6):
        compiled(series(seed))
    assert len(made) == 6


def test_a_container_that_is_an_option_and_also_a_result_is_one_object():
    @jitfuse.compile(strict=True)
    def both(s):
        gains = s[s > 0]
        if s.sum() > 0:
            return gains, gains
        return gains, None

    results = [both(series(seed)) for seed in range(6)]
    assert all(len(gains) and (chosen is None or chosen is gains) for gains, chosen in results)
    assert {chosen is None for _, chosen in results} == {False, True}


def test_a_store_on_one_path_before_a_print(capsys):
    def keep(s, kept):
        if s.sum() > 0:
            kept["rows"] = s[s > 0][s[s > 0] < 1]
        print(s.max())
        return s * 2

    compiled = jitfuse.compile(keep, disable={"step_aside"})
    for seed in range(6):
        keep(series(seed), theirs := {}), compiled(series(seed), ours := {})
        assert list(theirs) == list(ours) and all(theirs[key].equals(ours[key]) for key in ours)
    lines = capsys.readouterr().out.splitlines()
    assert lines[::2] == lines[1::2] and "numpy" not in modes_of(compiled)


def test_a_position_that_was_not_computed():
    def peak(t):
        if t.mean() > 0:
            return t.isel(time=int(t.mean("x").argmax("time")))
        return t.isel(time=0) * 2

    compiled = jitfuse.compile(peak, disable={"step_aside"})
    for seed in range(10):
        t = xr.DataArray(np.random.default_rng(seed).normal(size=(6, 4)), {"time": np.arange(6) * 10}, ("time", "x"))
        xr.testing.assert_identical(compiled(t), peak(t))
    assert_ran(compiled, "plan")
