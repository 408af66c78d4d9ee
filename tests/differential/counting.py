"""Programs that count and group. Floats are summed by their signs, so that any order gives one answer."""

from differential.sizes import around_edges
from differential.writer import Writer


def _keys(g, part):
    x = f"np.clip(np.nan_to_num({g.variable('n')}), 0, 9)"
    narrowed = f"{x}.astype({g.one_of('int64', 'int32', 'int8', 'uint8', 'bool')!r})"
    return f"({g.one_of('order', 'order % 7', 'order // 2', narrowed, narrowed, 'order % 5 * chosen')}){part}"


def _weights(g, part):
    return f"{g.summable(g.atom('n'))}{part}" if g.is_float else f"({g.atom('n')} % 100){part}"


def _bins(g):
    edges = g.one_of("[-3, 0, 0.5, 4]", "np.arange(-8, 9)", "np.linspace(-4, 4, 65)", "np.geomspace(0.25, 8, 6)")
    return g.one_of("1", "4", "10", "count", "m + 1", edges, edges)


def _range(g):
    return g.one_of("None", "(-4, 4)", "(0, 2.5)", "(-1, c)", "(0.1, count)")


def _counts(g, part):
    weights = g.one_of("None", lambda: _weights(g, part))
    x, y = (f"({g.atom('n')}){part}" for _ in range(2))
    return g.one_of(
        *[lambda: f"np.bincount({_keys(g, part)}, {weights}, {g.one_of(0, 0, 10, 'n', 'count')})"] * 3,
        *[lambda: f"np.histogram({x}, {_bins(g)}, {_range(g)}, weights={weights})[0]"] * 2,
        lambda: f"np.histogram({g.atom('nm')}, {_bins(g)}, {_range(g)})[0]",
        lambda: f"np.histogram2d({x}, {y}, [{_bins(g)}, 3], [{_range(g)}, {_range(g)}], weights={weights})[0]",
        lambda: f"np.histogramdd([{x}, {y}, {x}], 2, [{_range(g)}] * 3)[0]",
        lambda: f"np.bincount(np.ravel_multi_index(({_keys(g, part)}, order{part}), (3, 4), 'wrap'), {weights}, 12)",
    )


def _at(g, part):
    """Totals in an array that exists, whose floats are first made whole."""
    shape, name = g.one_of("n", "m", "nm"), g.one_of("add", "add", "subtract", "maximum", "minimum")
    table, places = g.variable(shape), f"{_keys(g, part)} % {shape[0]} - {g.one_of(0, 0, 1)}"
    values = g.one_of("1", lambda: _weights(g, part) + "[:, None]" * (shape == "nm"))
    if not g.is_float:
        return [f"np.{name}.at({table}, {places}, {values})"]
    return [f"{table}[...] = np.sign({table}) + 0", f"np.{name}.at({table}, {places}, {values} + 0)"]


def _by_group(g, part):
    """Two totals by the same keys, and a third that looks one of them up."""
    return [
        f"keys, least = {_keys(g, part)} * 1, {g.one_of(0, 'n + 10')}",
        f"sizes, sums = np.bincount(keys, None, least), np.bincount(keys, {_weights(g, part)}, least)",
        g.result("np.bincount(keys, (sums > 0)[keys] * sizes[keys], least)"),
    ]


def counted(g):
    """A few statements that count."""
    part = g.one_of("", "", "", "[chosen]", "[1:]", "[::-1]")
    head = g.one_of("for _ in range(3):", "for _ in range(count * 4):")
    return g.one_of(
        *[lambda: [g.result(_counts(g, part))]] * 4,
        *[lambda: _at(g, part)] * 2,
        lambda: _by_group(g, part),
        lambda: [head, f"    s = s + ({_counts(g, part)} > 1).sum()", "    u = np.roll(u, 1)"],
    )


def generated(rng):
    g = Writer(rng)
    body = [line for _ in range(g.one_of(1, 1, 2)) for line in counted(g)]
    n, m = (rng.choice(around_edges(4, most)) for most in (2049, 33))
    sizes = g.one_of(0, 1, 2, 5, 40, n, n, n, n, n), g.one_of(1, 2, 3, m, m)
    script = g.script(body, [(*sizes, count) for count in (3, 3, 4, 7)], special=g.chance(0.3))
    script.options["miniature"] |= g.chance(0.5)  # in which short scatters are cut into chunks
    return script
