"""DataArrays and Datasets. `differential/test_data_arrays.py` has random programs over them."""

import dask
import numpy as np
import pytest
import xarray as xr
from differential.data_array_values import assert_equal
from modes import assert_ran, reports

import jitfuse
from jitfuse.ir.regions import Repeat


def inputs(start=0.0, units="K", days=6):
    """Return an array with a gap and several kinds of coordinate, weights for it, and a Dataset of both."""
    values = np.random.default_rng(0).integers(-8, 8, (days, 3, 4)) / 4
    values[1, 1, 1] = np.nan
    lat = ("lat", start + np.arange(3), {"units": "degrees"})
    coords = {"time": np.datetime64("2020-01-01") + np.arange(days), "lat": lat, "height": 2.0}
    t = xr.DataArray(values, coords, ("time", "lat", "lon"), units.lower(), {"units": units, "range": [-2, 2]})
    t.encoding["zlib"] = True
    w = xr.DataArray([0.5, 1.0, 2.0], {"lat": lat}, "lat", "w", {"units": "m", "kind": "weight"})
    return t, w, xr.Dataset({"t": t.copy(), "w": w.copy(), "k": ("lon", np.arange(4))}, attrs={"title": "test"})


def assert_same(want, got):
    assert type(want) is type(got)
    if type(want) in (tuple, list):
        assert len(want) == len(got)
        for pair in zip(want, got):
            assert_same(*pair)
    else:
        assert_equal(want, got, 1e-12)


def check(function, *makers, **options):
    """Compare results and arguments for each maker of arguments, and return the compiled function."""
    compiled = jitfuse.compile(function, **(options or {"strict": True}))
    for make in makers or (inputs, inputs):
        theirs, ours = make(), make()
        assert_same((function(*theirs), theirs), (compiled(*ours), ours))
    return compiled


def has_loop(graph):
    return any(isinstance(node, Repeat) or has_loop(getattr(node, "body", ())) for node in graph)


def arithmetic(t, w, ds):
    return w * t, 2 - t, -t, t > w, np.arange(4) + t, np.hypot(w, t), t * np.cos(np.deg2rad(t.lat)), t + t["lat"]


def reductions(t, w, ds):
    spread = t.std("time", ddof=1), t.var(skipna=False), t.min(["lat", "lon"]), t.median("time", keep_attrs=False)
    return spread, t.sum("lat", min_count=3), t.count("lat"), (t > 0).any("lat"), t.cumsum("time"), np.mean(t)


def weighted(t, w, ds):
    return t.weighted(w).mean(("lat", "lon")), t.weighted(w).std("lat"), ds[["t"]].weighted(w).sum(), t.dot(w)


def choices(t, w, ds):
    kept = t.where(t > 0), ds.k.where(w > 0.5), xr.where(t > 0, t, w), t.fillna(w), t.isnull()
    return kept, t.clip(max=w), np.clip(t, 0, None), t.astype(np.float32), t.round(1)


def positions(t, w, ds):
    cut = t - t.isel(time=0), t[1:, 0] * 2, t[0] + t[1], t.T + 1, t.lat[1] - t.lat[0]
    return cut, t.shift(time=1), t.roll(lon=2), t.diff("time", 2), t.diff("lat", label="lower")


def facts(t, w, ds):
    labels = t.dims, t.shape, t.sizes["lat"], t.name, t.attrs["units"], t.units, len(t), "w" in ds, hasattr(t, "x")
    return labels, t.values * 2, np.asarray(t) + 1, float(t.sum()), t.max().item(), t.coords["lat"] * 2


def plain_functions(t, w, ds):
    sums = np.nanmean(t), np.nansum(t), np.nanstd(t, 0), np.nanvar(ds.k), np.nanmin(t, 0), np.nanmax(t), np.median(w)
    like = np.zeros_like(t), np.ones_like(t), np.full_like(t, 2), np.array(t), np.ascontiguousarray(t.T)
    sizes = np.shape(t), np.ndim(t), np.size(t), np.count_nonzero(t)
    others = np.where(t > 0, t, 0), np.dot(w, w), np.outer(w, w), np.interp(w, w.lat, w), np.gradient(w), np.diff(t)
    return sums, like, sizes, others


def datasets(t, w, ds):
    each = [ds[name].sum() for name in ds], [ds.data_vars[name] + 1 for name in ds.data_vars], (-t).to_dataset(name="a")
    return each, ds.t * ds["w"], ds + ds, ds - ds.mean("time"), ds.assign(z=t + 1), ds.isel(lat=0) * 2, np.exp(ds)


def constructors(t, w, ds):
    arrays = xr.DataArray(t.values * 2, t.coords, t.dims, "q", t.attrs), xr.DataArray(w.values * 2, {"x": w.values})
    arrays += xr.DataArray(w.values + 1, [w.lat], ["lat"]), xr.DataArray(w.values + 1, [("x", w.values)])
    return arrays, xr.zeros_like(t), xr.full_like(ds, 2), xr.Dataset({"a": ("lat", w.values + 1), "b": t * 2})


def writes(t, w, ds):
    t += w
    t[0] = 1
    day = t.isel(time=2)
    day -= t[3]
    ds["z"] = ds.t * 2
    ds["t"] += 1
    result = ds.z + day
    result.attrs["units"], result.name = "C", "result"
    result.values = result.values + 1
    scaled = ds * 2
    scaled += w
    return result, scaled


FORMULAS = [arithmetic, reductions, weighted, choices, positions, facts, plain_functions, datasets, constructors]


@pytest.mark.parametrize("function", [*FORMULAS, writes])
def test_it_is_one_plan_with_the_labels_that_xarray_gives(function):
    assert_ran(check(function), "plan")


def test_new_labels_names_and_attributes_need_no_new_plan():
    compiled = check(lambda t, w, ds: (t - t.mean("time")) * w, inputs, lambda: inputs(5.0, "C"))
    assert compiled.cache_info().misses == 1


def test_options_are_guarded():
    compiled, (t, w, _) = jitfuse.compile(lambda t, w: t * w + 1, disable={"step_aside"}), inputs()
    assert compiled(t, w).attrs
    with xr.set_options(keep_attrs=False):
        assert_same(t * w + 1, compiled(t, w))
    with xr.set_options(arithmetic_broadcast=False), pytest.raises(ValueError, match="Broadcasting"):
        compiled(t, w)


def test_xarray_aligns_labels_that_differ_and_the_rest_compiles():
    def shifted():
        return inputs(days=3000)[0], inputs(1.0)[1]

    def function(t, w):
        return np.sqrt(abs((np.exp(t) + 1) * w) + 1)

    compiled = check(function, lambda: inputs(days=3000)[:2], shifted, shifted, shifted, disable={"step_aside"})
    assert_ran(compiled, "plan", "segments", because="labels that differ")


def test_a_list_of_coordinates_takes_the_names_of_the_dimensions():
    def square():
        return (xr.DataArray(np.eye(2), {"x": [1, 2], "y": [3, 4]}),)

    check(lambda a: xr.DataArray(a.values * 2, [a.y, a.x], ["x", "y"]), square, disable={"step_aside"})


def test_a_missing_weight_raises():
    compiled, (t, w, _) = jitfuse.compile(lambda t, w: t.weighted(w).mean(), disable={"step_aside"}), inputs()
    compiled(t, w)
    w[1] = np.nan
    with pytest.raises(ValueError, match="missing values"):
        compiled(t, w)


def test_where_gives_its_condition_the_attributes_that_xarray_does():
    def bare():
        t, w, _ = inputs()
        t.lat.attrs.clear()
        return t, w

    check(lambda t, w: xr.where(t.isnull(), w, 0), bare, bare, disable={"step_aside"})


def test_views_share_memory_and_a_label_is_copied():
    def function(t):
        label = t.lat[1]
        label += 1
        return (t * 2).sum(), t.isel(time=0), label

    t = inputs()[0]
    _, view, label = jitfuse.compile(function, strict=True)(t)
    assert np.shares_memory(view.values, t.values) and (label, t.lat[1]) == (2, 1)


def settle(t, w, ds):
    u = t.fillna(0)
    while abs(u).max() > 1e-3:
        u = u * w / 4
    if u.sum() > 0:
        u = u + 1
    return u


def smooth(t, w, ds):
    out, total = xr.zeros_like(t), xr.zeros_like(t[0])
    for i in range(1, t.sizes["time"]):
        out[i] = out[i - 1] * 0.5 + t.isel(time=i)
        total += t[i]
    return out, total


def oscillate(t, w, ds):
    x = t * w
    v = x * 0
    for _ in range(300):
        x = x + 0.01 * v
        v = -0.01 * x
        if x.max() > 100:
            break
    return x, v


@pytest.mark.parametrize("function", [settle, smooth, oscillate])
def test_loops_and_branches(function):
    compiled = check(function, lambda: inputs(days=60))
    assert_ran(compiled, "plan")
    assert has_loop(reports(compiled)[0].plans[0].graph)


def test_dask_stays_lazy_and_a_chain_is_one_layer():
    def function(t, w):
        return np.sqrt(abs(t * w) + 1) * 2, (t - t.mean("time")).isel(lat=0)

    def refuse(*args, **kwargs):
        raise AssertionError("it was computed")

    t, w, _ = inputs()
    t = t.assign_coords(area=t.isel(time=0, drop=True)).chunk(time=2, lat=2)
    compiled = jitfuse.compile(function, disable={"step_aside"})
    chain = jitfuse.compile(lambda t, w: np.sqrt(abs(t * w) + 1) * 2, strict=True)
    with dask.config.set(scheduler=refuse):
        results = [compiled(t, w), compiled(t, w)]
        assert len(chain(t, w).data.dask.layers) <= len(function(t, w)[0].data.dask.layers) - 4
    for want, got in zip(function(t, w) * 2, [*results[0], *results[1]]):
        assert got.chunks == want.chunks
        assert_same(want.compute(), got.compute())


def test_where_and_fillna_join_a_chain_of_dask():
    def chosen(t, w):
        narrow, counts = t.astype(np.float32), xr.zeros_like(w, int)
        return xr.where(t > 0, t + 1, 0).where(w > 0.6).fillna(w), xr.where(w > 1, counts, t), narrow.where(t > 0, 2)

    t, w, _ = inputs()
    for args in ((t.chunk(time=2, lat=2), w), (t.chunk(time=4), w.chunk(lat=1)), (t, w.chunk(lat=2))):
        for want, got in zip(chosen(*args), jitfuse.compile(chosen, disable={"step_aside"})(*args)):
            assert got.chunks == want.chunks and got.dtype == want.dtype
            assert_same(want.compute(), got.compute())
    chain = jitfuse.compile(lambda t: xr.where(t > 0, t + 1, 0).where(t < 1).fillna(2), strict=True)
    assert len(chain(lazy := t.chunk(time=2)).data.dask.layers) == len(lazy.data.dask.layers) + 1


def test_a_file_is_read_only_where_xarray_reads_it(tmp_path):
    inputs()[2].drop_vars("time").to_netcdf(tmp_path / "data.nc", engine="scipy")
    compiled = jitfuse.compile(lambda ds: (ds.w * 2 + 1, ds.t.isel(lat=0)), disable={"step_aside"})
    with xr.open_dataset(tmp_path / "data.nc") as ds:
        results = [compiled(ds) for _ in range(3)]
        assert not ds.t.variable._in_memory and not any(cut.variable._in_memory for _, cut in results)
        assert_same((ds.w * 2 + 1, ds.t.isel(lat=0).load()), (results[-1][0], results[-1][1].load()))
    assert reports(compiled)[0].mode == "plan"


def test_small_arrays_do_not_pay_for_segments():
    def formula(t, w, ds):
        return ((t * 2 + 1) * t - np.sin(t) * w + t).sortby("lat") * 2 + 1

    assert_ran(check(formula, disable={"step_aside"}), "segments")
    assert reports(check(formula, strict=False))[0].mode == "numpy"


def test_a_whole_slice_shares_an_index_where_xarray_does():
    def shared(function):
        t = inputs()[0]
        return [cut["lat"].attrs is t["lat"].attrs for cut in function(t)]

    def cuts(t):
        return t[...], t[1:, :], t[:, 0:]

    assert shared(jitfuse.compile(cuts, strict=True)) == shared(cuts)
