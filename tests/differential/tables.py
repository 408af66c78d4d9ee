"""Random programs over Series and DataFrames: formulas, writes, aliases, loops and branches, with any labels."""

from differential.labelled import Program
from differential.script import indented, names_in
from differential.table_values import CACHES_COLUMNS, Values, assert_equal, disturb
from differential.table_writer import HELPERS, TableWriter

__all__ = ["Values", "assert_equal", "disturb", "generated"]

_INDEXES = ["range"] * 4 + ["stepped", "ints", "repeated", "strings", "days", "dates", "levels"]
_RELATIONS = ["same"] * 8 + ["equal"] * 3 + ["varies", "varies", "renamed", "shuffled", "repeated", "missing"]
_DTYPES = ["float64"] * 8 + ["int64", "int64", "float32", "int32", "uint8"]
_CHANGES = ["dtype", "names", "attrs", "shared", "shared", "index", "strided"]


class _Statements(TableWriter):
    def written(self):
        return self.one_of("u", "u", "v", "v", "a", "k", "LEVEL")

    def table(self):
        return self.one_of("w", "w", "df")

    def item(self):
        return self.one_of("{constant}", "{constant}", "{scalar}", "np.nan")

    def result(self):
        kinds = ["{series}"] * 4 + ["{frame}", "{frame}", "{shorter}", "{shorter}", "{scalar}", "{mask}"]
        value = self.one_of(*kinds, *["{rounded}"] * 7 * self.may_round)
        self.made.append(name := f"y{len(self.made)}")
        return f"{name} = {value}"

    def assignment(self):
        return self.one_of(
            "u = {series}", "u = {series}", "v = {series}", "s = {scalar}", "s = s + {scalar}", "z = {frame}.abs() + z",
            "z = z.{method}", "u = {variable}", "v = u", "z = num", "v = {variable}.iloc[:]", "u = a.copy(deep=False)",
            "w = df", "w = w.assign(y={series})", "u, v = v, u", "u = pd.Series(arr, a.index)", "u = z['p']",
            "z = pd.DataFrame(dict(p=u, q=v, r=arr))", "z = num[['p', 'q', 'r']]", "w = df[{mask}]", "u = u[{mask}]",
            "z = z.iloc[{rows}]", "arr = {array}", "v = pd.Series({constant}, index=df.index)", "u = u.astype(u.dtype)",
            "z = pd.DataFrame(z.values, z.index, z.columns)", "u = pd.Series(a)", "v = +v", "w = w.drop(columns='g')",
            "z = z.dropna()", "w = df.dropna(subset=['x', 'y'])", "z = num.reset_index(drop=True)",
            "arr = {variable}.iloc[::-1].values", "arr = num[['q']].values[:, 0]", "arr = z.iloc[:].p.values",
        )  # fmt: skip

    def write(self):
        return self.one_of(
            "{table}['new'] = {series}", "{table}['x'] = {series}", "{table}['y'] = {operand}",
            "{table}['x'] += {operand}", "{table}['f'] = {mask}", "z['p'] = {series}", "num['r'] = {series}",
            "{written}[{mask}] = {item}", "{written}[{mask}] = {series}", "{written}.loc[{mask}] = {item}",
            "{written}[{mask}] *= 2", "{table}.loc[{mask}, 'x'] = {item}", "{table}.loc[{mask}, 'y'] = {series}",
            "{table}.loc[{mask}, 'i'] += 1", "w.loc[{mask}, 'made'] = {constant}", "z[z < {constant}] = {item}",
            "z.loc[{mask}, ['p', 'r']] = {constant}", "{written}.iloc[{position}] = {item}",
            "{written}.iloc[{rows}] = {constant}", "z.iloc[{position}, 0] = {item}",
            "{written}.iat[{position}] = {item}", "{written} += {operand}", "{written} *= {constant}",
            "z -= {constant}", "{written}.values[{position}] = {constant}", "arr[{position}] = {scalar}",
            "w['x'][{mask}] = 0", "{written}.fillna(0, inplace=True)", "{written}.clip(-1, 1, inplace=True)",
            "{written}.name = 'changed'", "w[['x', 'y']] = z[['q', 'p']]", "w.y = {series}", "TABLE['q'] = {series}",
            "u.attrs['step'] = count", "{written}[{array} > 0] = {item}", "{written}[:] = {constant}",
            "{written}[{position}] = {item}", "{table}.loc[:, 'x'] = {operand}",
            "{table}.loc[{mask}, 'y'] *= {constant}", "z.iloc[:, 0] = {array}", "{table}.at[df.index[0], 'x'] = {item}",
            "arr += {series}", "arr[{mask}] = {constant}", "z[{mask}] = {constant}", "{table}['i'] = {constant}",
            "{table}['new'] = {array}", "z *= z", "num += 1", "flag &= {mask}", "del w['f']", "{written} /= 2",
            "{written}.ffill(inplace=True)", "z.bfill(inplace=True)", "np.negative(arr, out=arr)", "z.values[0] = 1",
            "u.index = a.index", "z.columns = list('rqp')", "z[['p', 'r']] *= 2", "{table}[['x', 'new']] = {constant}",
            "{table}.loc[{mask}, 'x'] += {series}", "{table}.loc[:, 'new'] = {operand}",
            "num[['q', 'p']] = z[['p', 'r']]",
        ).replace("LEVEL +=", "LEVEL[:] +=").replace("LEVEL *=", "LEVEL[:] *=")  # fmt: skip

    def turn(self):
        """A statement that reads or writes one item for each turn of the innermost loop."""
        i = self.counters[-1]
        return self.one_of(
            f"s = s / 2 // 1 + {{variable}}.iloc[{i}]", f"arr[{i}] = arr[{i} - 1] + {{variable}}.values[{i}]",
            f"{{written}}.iloc[{i}] = {{variable}}.iloc[{i} - 1] + {{constant}}", f"s += num.iloc[{i}, 2]",
            f"s = max(s, df['y'].iat[{i}])", f"z.iloc[{i}, 1] = s", f"w.loc[w.index[{i}], 'x'] = {{constant}}",
        )  # fmt: skip

    def filter(self):
        """A test of the data under which a table loses rows, or the function ends."""
        test = self.one_of("u.max() > 2", "u.min() < -2", "u.isna().any()", "z.p.sum() > 0", "len(u) > 4")
        line = self.one_of(
            "u = u[u <= 2]", "u = u[u > -2]", "u = u.dropna()", "u = u.iloc[1:]", "z = z[z.p < 1]", "z = z.dropna()",
            "return [u.diff().dropna()]", "return [z[z.q > 0].p * 2]",
        )  # fmt: skip
        return [f"if {test}:", f"    {line}"]

    def block(self, count, nesting=0):
        return [line for _ in range(count) for line in self.statement(nesting)]

    def statement(self, nesting):
        weights = {"simple": 8} | (
            {"if": 1, "steps": 0.6, "items": 0.6, "columns": 0.3, "values": 0.2, "filters": 0.4} if nesting < 2 else {}
        )
        (kind,) = self.rng.choices(list(weights), weights.values())
        if kind == "simple":
            return [self.one_of("{assignment}", "{write}", *["{result}"] * 2 * (not nesting))]
        if kind == "if":
            lines = [f"if {self.condition()}:", *indented(self.block(self.rng.randint(1, 2), nesting + 1))]
            return lines + (["else:", *indented(self.block(1, nesting + 1))] if self.chance(0.4) else [])
        if kind == "filters":
            return [line for _ in range(self.rng.randint(2, 3)) for line in self.filter()]
        if kind == "columns":
            head = f"for c in {self.one_of('z.columns', 'num', 'list(z.columns)', repr(('p', 'r')))}:"
            line = self.one_of("z[c] = z[c].{method}", "w[c + '_2'] = num[c] * {operand}", "s += num[c].max()")
            return [head, *indented([line])]
        if kind == "values":
            head = self.one_of(
                "p, q in zip({variable}, {variable})", "p, q in enumerate({variable})", "q, p in enumerate(a)"
            )
            return [f"for {head}:", *indented([self.one_of("s += p * q", "s = s + 1 if p > q else s")])]
        self.counters.append(i := "ij"[len(self.counters)])
        if kind == "steps":
            head, body = f"for {i} in range({self.one_of('2', 'count')}):", self.block(self.rng.randint(1, 2), 2)
            body += [f"if {self.condition()}:", "    break"] * self.chance(0.3)
        else:
            head, body = f"for {i} in range({self.one_of('len(a)', '1, len(df)', 'n')}):", [self.turn()]
            body += [f"if {self.variable()}.iloc[{i}] > 0:", *indented([self.turn()])] * self.chance(0.4)
        self.counters.pop()
        return [head, *indented(body)]


def _arguments(rng, has_extras):
    """Return the text that makes each input. One may be a view of another."""
    gaps = rng.choice([(), ("nan",), ("nan",), ("nan", "inf", "-inf")])
    has_attrs, is_plain = rng.random() < 0.15, rng.random() < 0.4

    def dtype():
        return "float64" if is_plain else rng.choice(_DTYPES)

    def attrs():
        return rng.choice([{}, {"unit": "m"}, {"unit": "m"}, {"unit": "s"}]) if has_attrs else {}

    def series(index, dtype):
        return (
            f"values.series({index}, {dtype!r}, {gaps}, {rng.choice([None, None, 'x', 'x', 'price', 3])!r}, {attrs()})"
        )

    def frame(index, dtypes, *builds):
        return f"values.frame({index}, {dtypes}, {gaps}, {rng.choice(['dict', 'columns', *builds])!r}, {attrs()})"

    extras = {"s": "str", "when": "datetime", "e": rng.choice(["Int64", "Float64"]), "c": "category"}
    mixed = {"x": "float64", "y": dtype(), "i": "int64", "g": "group", "f": "bool"} | (extras if has_extras else {})
    texts = {
        "index": f"values.index({rng.choice(_INDEXES)!r}, n)",
        "other": f"values.related(index, {rng.choice(_RELATIONS)!r})",
        "df": frame("index", mixed),
        "num": frame("index", {"p": "float64", "q": dtype(), "r": dtype()}, "matrix"),
        "TABLE": frame(rng.choice(["index", "other"]), dict.fromkeys(rng.choice(["pqr", "pqr", "rqp", "qs"]), dtype())),
        "a": rng.choice([series("index", "float64")] * 5 + [series("index", dtype()), "values.column(df, 'x')"]),
        "b": rng.choice([series("other", dtype())] * 12 + [series("other", "Float64"), "a", "values.column(num, 'q')"]),
        "k": series("index", rng.choice(["int64", "int64", "int32"])),
        "flag": series(rng.choice(["index", "index", "other"]), "bool"),
        "LEVEL": series(rng.choice(["index", "other"]), dtype()),
        "arr": f"values.array('float64', n, {gaps})",
        "order": "values.rng.permutation(n)",
        "t": "values.number()",
        "n": "n",
        "count": "count",
        "kept": "values.kept",
    }
    for name in rng.sample(["df", "num", "TABLE", "a", "b", "k", "LEVEL"], rng.choice([0, 0, 2, 4])):
        texts[name] = f"values.changed({texts[name]}, {rng.choice(_CHANGES)!r})"
    return texts


def generated(rng):
    writer = _Statements(rng)
    arguments = _arguments(rng, writer.has_extras)
    variables = {
        "u": rng.choice(["a * 2", "a.copy()", "a + b"]),
        "v": rng.choice(["b.copy()", "k - 1", "df['y'] * 1"]),
        "w": "df.copy()",
        "z": rng.choice(["num.copy()", "num * 2"]),
        "s": "0.0",
    }
    body = [*writer.block(rng.randint(0, 4)), writer.result()]
    used = names_in(body)
    results = [*writer.made, *(name for name in variables if name in used and rng.random() < 0.7)]
    results += ["kept"] * any("'shared'" in text for text in arguments.values())
    first, second = rng.choice([5, 8, 13, 40]), rng.choice([0, 1, 2, 6, 9, 21, 70])
    calls = [(n, 0, count) for n, count in zip([first, first, first, second, second + 3], [2, 2, 2, 2, 3])]
    is_narrow = "float32" in str([body, *(text for name, text in arguments.items())])
    options = {"family": "tables", "tolerance": (1e-4 if is_narrow else 1e-11) * writer.may_round}
    options |= {"warnings_raise": rng.random() < 0.1, "again": rng.random() < 0.2 and not CACHES_COLUMNS}
    helpers = [line for name, lines in HELPERS.items() if name in used for line in lines]
    return Program(
        arguments,
        variables,
        tuple(helpers),
        tuple(body),
        tuple(results),
        tuple(calls),
        options,
        ("import pandas as pd",),
    )
