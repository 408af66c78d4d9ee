"""Random programs over DataArrays and Datasets: formulas, writes, aliases, loops and branches, with any labels.

Expressions that are exact may be stored, compared and used again. One that is `rounded` only ever becomes a result.
"""

from differential.data_array_values import Values, assert_equal, disturb
from differential.labelled import Program
from differential.script import indented, names_in
from differential.table_writer import TableWriter

__all__ = ["Values", "assert_equal", "disturb", "generated"]

_LABELS = ["none", "none", "range", "stepped", "ints", "ints", "repeated", "strings", "days", "dates"]
_RELATIONS = ["same"] * 8 + ["equal"] * 6 + ["none", "varies", "shuffled", "repeated", "missing"]
_DTYPES = ["float64"] * 6 + ["int64", "int64", "float32", "int16", "uint8"]
_ATTRS = [{}, {}, {"units": "K"}, {"units": "K", "step": 1}, {"long_name": "t", "units": "m"}, {"range": [0, 1]}]
_OPTIONS = ["keep_attrs=False", "keep_attrs=True", "arithmetic_join='outer'", "arithmetic_join='exact'"]


class _Writer(TableWriter):
    """A `grid` has the dimensions x and y, in either order, and a `field` has any."""

    def dim(self):
        return self.one_of("'x'", "'y'")

    def dims(self):
        return self.one_of("{dim}", "{dim}", "{dim}", "['x', 'y']", "", "...", "dim=('y',)")

    def position(self):
        return self.one_of("0", "-1", "1", "count", *self.counters * 3)

    def written(self):
        return self.one_of("u", "u", "v", "v", "a", "d['p']", "ds.q")

    def operand(self):
        return self.one_of("{grid}", "{field}", "{field}", "{constant}", "{constant}", "{scalar}")

    def mask(self):
        return self.one_of(
            "({grid} > {operand})", "({field} <= {constant})", "{grid}.isnull()", "{field}.notnull()", "flag",
            "({grid} == {operand})", "(~flag | ({grid} != 0))", "np.isfinite({grid})", "({grid} > 0).any({dim})",
        )  # fmt: skip

    def scalar(self):
        if self.stops():
            return self.constant()
        return self.one_of(
            "{field}.sum()", "float({field}.max())", "{field}.min().item()", "{field}.count()", "np.sum({field})", "s",
            "{grid}[{position}, 0]", "{grid}.sizes['x']", "len({grid})", "{grid}.values[0, {position}]",
            "row.isel(x={position})", "np.float32(2)", "{grid}.max(skipna=False).values",
        )  # fmt: skip

    def grid(self):
        if self.stops():
            return self.one_of("a", "a", "b", "b", "u", "u", "v", "GRID", "ds.p", "ds['q']", "d['p']")
        if self.chance(self.foreign):
            return self.one_of("{grid}.sortby(row)", "{grid}.rolling(x=2).max()", "{grid}.roll(x=1, roll_coords=True)")
        return self.one_of(
            "({grid} + {operand})", "({operand} - {grid})", "({grid} * {constant})", "({field} + {grid})", "(-{grid})",
            "abs({grid})", "np.maximum({grid}, {operand})", "np.subtract({operand}, {grid})", "({grid} // 2)",
            "({grid} / 4)", "(a + arr)", "(arr - a)", "{grid}.where({mask})", "{grid}.where({mask}, {operand})",
            "xr.where({mask}, {grid}, {operand})", "xr.where({grid} > 0, {operand}, {operand})", "{grid}.T",
            "{grid}.fillna({operand})", "{grid}.clip({constant})", "{grid}.clip(-1, {operand})", "{grid}.round()",
            "np.clip({grid}, 0, 2)", "{grid}.astype(float)", "{grid}.copy()", "{grid}.copy(deep=False)",
            "{grid}.transpose('x', ...)", "{grid}.shift(x={small})", "{grid}.shift(y=1, x=-1, fill_value=0)",
            "{grid}.roll(y={small})", "{grid}.cumsum({dim})", "{grid}.cumsum(skipna=False)", "xr.zeros_like({grid})",
            "xr.full_like({grid}, {constant})", "{grid}.rename('other')", "{grid}.assign_attrs(units='s')",
            "{grid}[:, ::1]", "{dataset}.p", "{dataset}['q']", "cube.max('z')", "cube.isel(z={position})",
            "xr.DataArray(a.values + 1, coords=a.coords, dims=a.dims, attrs=b.attrs)", "a.copy(data=a.values * 2)",
            "xr.DataArray(a.values, dims=['x', 'y'], coords=dict(x=a['x']), name='made')", "np.floor({grid})",
            "{grid}.drop_vars('level', errors='ignore')", "{grid}.astype('float64', copy=False)",
            "{grid}.reset_coords(drop=True)", "{grid}.to_dataset(name='k').k", "sum(d[k] for k in d.data_vars)",
        )  # fmt: skip

    def field(self):
        if self.stops():
            return self.one_of("row", "row", "column", "{grid}", "ds.r")
        return self.one_of(
            "{grid}.sum({dims})", "{grid}.max({dims})", "{grid}.min({dim}, skipna=False)", "{grid}.count({dims})",
            "{grid}.sum({dim}, min_count=3)", "{grid}.median({dim})", "{grid}.sum({dim}, keep_attrs=False)",
            "np.max({grid}, axis=0)", "{grid}.isel(x={position})", "{grid}.isel(y={position}, drop=True)",
            "{grid}[{position}]", "{grid}[..., {position}]", "({field} + {field})", "(column - row)", "cube",
            "{grid}.dot(row)", "xr.dot({grid}, b, dim='y')", "{mask}.sum()", "(a['y'] * 2)",
            "{grid}.fillna(0).argmax('y')",
        )  # fmt: skip

    def dataset(self):
        if self.stops():
            return self.one_of("ds", "ds", "d")
        return self.one_of(
            "({dataset} * {constant})", "({dataset} + {dataset})", "({field} - {dataset})", "abs({dataset})",
            "np.floor({dataset})", "{dataset}.where({mask})", "{dataset}.fillna(0)", "{dataset}.assign(new={field})",
            "{dataset}.assign(p={grid})", "{dataset}.shift(x=1)", "{dataset}.copy(deep=True)", "{dataset}[['p', 'q']]",
            "({dataset} - {dataset}.max({dim}))", "xr.Dataset(dict(p={grid}, q={grid}))", "{dataset}.transpose()",
            "xr.ones_like({dataset})", "{dataset}.cumsum('y')", "{dataset}.roll(x=1)", "{dataset}.astype(float)",
            "xr.Dataset(dict(p=(a.dims, a.values), q={grid}), a.coords, dict(title='made'))", "{dataset}.clip(0, 1)",
        )  # fmt: skip

    def shorter(self):
        return self.one_of(
            "{grid}.diff({dim})", "{grid}.diff('x', 2, label='lower')", "{grid}.isel(x=slice(1, None))",
            "{grid}[{rows}]", "{grid}.diff('y', 2)", "(a.y[1] - a.y[0])", "{grid}.diff('x', label='lower')",
            "(a[1:] - a[:-1])", "(a[{rows}] * {grid})", "{dataset}.sum({dims})", "{dataset}.isel(y={position})",
            "{dataset}.diff('y')", "{dataset}.max('x')", "{mask}.all({dim})", "{grid}['x']", "{grid}.y[1:]",
            "{grid}.isel(x=slice(0, 1)).squeeze('x')", "{grid}.coords['level']", "a.month", "{dataset}.count('y')",
            "({grid}.name, {grid}.dims, {grid}.shape, {grid}.attrs.get('units'))", "np.asarray({field})", "{mask}",
        )  # fmt: skip

    def rounded(self):
        return self.one_of(
            "{grid}.mean({dims})", "{grid}.std({dims})", "{grid}.var({dim}, ddof=1)", "np.mean({field})",
            "({grid} - {grid}.mean({dim}))", "np.sqrt({field})", "({grid} / {operand})", "{dataset}.mean({dims})",
            "{dataset}.std('x')", "np.cos({field}) * {grid}", "{grid}.prod('y')", "{grid}.mean('x', skipna=False)",
            "{grid} ** 2", "{grid}.weighted(row.clip(0, 2).fillna(0)).mean({dims})",
            "{dataset}.weighted(flag).mean('x')", "{grid}.weighted(column.clip(-2, 2)).sum({dim})",
            "{grid}.weighted({field}.clip(1, 2).fillna(1)).std('y')",
        )  # fmt: skip

    def result(self):
        kinds = ["{grid}"] * 3 + ["{field}", "{field}", "{dataset}", "{dataset}", "{shorter}", "{shorter}", "{scalar}"]
        value = self.one_of(*kinds, *["{rounded}"] * 6 * self.may_round)
        self.made.append(name := f"y{len(self.made)}")
        return f"{name} = {value}"

    def assignment(self):
        return self.one_of(
            "u = {grid}", "u = {grid}", "u = u / 2 // 1 + {field}.sum()", "v = {grid}", "s = {scalar}", "v = u",
            "s = s + {scalar}", "u, v = v, u", "d = {dataset}", "d = ds", "v = a[...]",
        )  # fmt: skip

    def write(self):
        return self.one_of(
            "u += {operand}", "v -= {operand}", "a *= 2", "d['p'] += {operand}", "{written}[{position}] = {constant}",
            "{written}[dict(x={position})] = {grid}.isel(x={position})", "{written}[:, 0] += {constant}",
            "{written}.values[0] = {constant}", "{written}[...] = {grid}", "ds['new'] = {field}", "d['p'] = {grid}",
            "d['more'] = {mask}", "ds['q'] = {grid}", "u.name = 'changed'", "{written}.attrs['units'] = 'h'",
            "u.attrs = dict(step=2)", "v.attrs = a.attrs", "d.attrs['title'] = 'new'", "arr[0] = {constant}",
            "d += 1", "u['y'].attrs['axis'] = 'Y'", "d['t'] = (('x', 'y'), a.values)", "u.values = u.values + 1",
        )  # fmt: skip

    def block(self, count, nesting=0):
        return [line for _ in range(count) for line in self.statement(nesting)]

    def statement(self, nesting):
        kind = self.rng.choices(["simple", "if", "for"], [8, 1, 1.2] if nesting < 2 else [1, 0, 0])[0]
        if kind == "simple":
            return [self.one_of("{assignment}", "{write}", *["{result}"] * 2 * (not nesting))]
        if kind == "if":
            test = self.one_of("{field}.sum() > 0", "{mask}.any()", "float({field}.max()) < 2", "not {mask}.all()")
            lines = [f"if {test}:", *indented(self.block(self.rng.randint(1, 2), nesting + 1))]
            lines += ["    return [u.isel(x=int(a.fillna(0).sum('y').argmax('x')))]"] * self.chance(0.15)
            return lines + (["else:", *indented(self.block(1, nesting + 1))] if self.chance(0.4) else [])
        self.counters.append(i := "ij"[len(self.counters)])
        turns = self.one_of("2", "count", "a.sizes['y']", "1, min(a.shape)")
        body = self.block(self.rng.randint(1, 2), 2) + ["if u.max() > 6:", "    break"] * self.chance(0.3)
        self.counters.pop()
        return [f"for {i} in range({turns}):", *indented(body)]


def _arguments(rng):
    """Return the text that makes each input. One may be a view of another."""
    gaps = rng.choice([(), ("nan",), ("nan",), ("nan", "inf", "-inf")])
    has_attrs, is_plain = rng.random() < 0.6, rng.random() < 0.5
    known = [extra for extra in ("level", "month", "area") if rng.random() < 0.3]

    def attrs():
        return rng.choice(_ATTRS) if has_attrs else {}

    def array(labels, dims, dtype=None):
        dtype = dtype or ("float64" if is_plain else rng.choice(_DTYPES))
        name, extras = rng.choice([None, "t", "t", "w"]), [extra for extra in known if rng.random() < 0.7]
        return f"values.data_array({labels}, sizes, {tuple(dims)}, {dtype!r}, {gaps}, {name!r}, {attrs()}, {extras})"

    first = f"x=values.labels({rng.choice(_LABELS)!r}, n), y=values.labels({rng.choice(_LABELS[:6])!r}, m)"
    return {
        "sizes": "dict(x=n, y=m, z=4)",
        "labels": f"dict({first})",
        "others": f"dict(labels, x=values.relabelled(labels['x'], {rng.choice(_RELATIONS)!r}))",
        "p": array("labels", "xy", "float64"),
        "ds": f"values.dataset({attrs()}, p=p, q=p.copy(data={array('labels', 'xy')}).T, r=p.sum('y'))",
        "a": rng.choice([array("labels", "xy", "float64")] * 5 + [array("labels", "xy"), "ds['p']"]),
        "b": rng.choice([array("others", rng.choice(["xy", "yx"]))] * 12 + ["a", "a.T"]),
        "row": array(rng.choice(["labels", "others"]), "x"),
        "column": array("labels", "y"),
        "cube": array("labels", rng.choice(["zxy", "xyz", "yzx"])),
        "flag": array("labels", rng.choice(["x", "xy", "yx"]), "bool"),
        "GRID": array("labels", rng.choice(["xy", "yx"])),
        "arr": f"values.array('float64', m, {gaps})",
        "t": "values.number()",
        "count": "count",
    }


def generated(rng):
    writer, arguments = _Writer(rng), _arguments(rng)
    variables = {
        "u": rng.choice(["a * 2", "a.copy()", "a + b"]),
        "v": rng.choice(["b.copy()", "a - 1", "ds.q * 1"]),
        "d": rng.choice(["ds.copy()", "ds * 2"]),
        "s": "0.0",
    }
    body = [*writer.block(rng.randint(0, 3)), writer.result()]
    if rng.random() < 0.05:
        body[-1:] = [f"with xr.set_options({rng.choice(_OPTIONS)}):", *indented(body[-1:])]
    used = names_in(body)
    results = [*writer.made, *(name for name in variables if name in used and rng.random() < 0.7)]
    first, second = (
        (rng.choice([4, 5, 13]), rng.choice([4, 5, 12])),
        (rng.choice([0, 1, 2, 6, 13]), rng.choice([1, 4, 7])),
    )
    calls = [(*sizes, count) for sizes, count in zip([first, first, first, second], [2, 2, 2, 3])]
    is_narrow = any(dtype in str([body, arguments]) for dtype in ("float32", "int16", "uint8"))
    options = {"family": "data_arrays", "tolerance": (2e-3 if is_narrow else 1e-11) * writer.may_round}
    return Program(
        arguments, variables, (), tuple(body), tuple(results), tuple(calls), options, ("import xarray as xr",)
    )
