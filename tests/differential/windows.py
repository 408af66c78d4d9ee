"""Programs that reduce long sliding windows."""

from differential.writer import Writer

_VIEW = "np.lib.stride_tricks.sliding_window_view"


def _width(g, extent):
    """A constant, or a size that changes from call to call."""
    wanted = g.one_of(*[g.rng.randint(2, 40)] * 2, *[g.rng.randint(40, 700)] * 2, "count * 11", f"{extent} // 3 + 1")
    return f"min({wanted}, {extent})"


def _part(g):
    return g.one_of(*[":"] * 6, "::2", "::-1", "1::3", "::-5", "count:", ":-3")


def _windows(g):
    """Return a function that gives like windows over different arrays, and the axes that lie within them."""
    shape = g.one_of("n", "n", "nm", "nm")
    choices = [(_width(g, "n"), 0, -1)]
    if shape == "nm":
        both = f"({_width(g, 'n')}, {_width(g, 'm')})"
        choices += [(_width(g, "m"), 1, -1), (both, (0, 1), (-2, -1)), (both, (0, 1), -2), (_width(g, "n"), 0, (1, 2))]
    width, along, within = g.one_of(*choices)
    key = g.one_of("", f"[{_part(g)}]", f"[{_part(g)}, ..., {g.one_of(':', '::2', '::-1', '::-3')}]")
    return lambda: f"{_VIEW}({g.atom(shape)}, {width}, {along}){key}", within


def _reduced(g):
    """Only sums of signs are exact. A variance is compared by its first digits, at steps that it does not hit."""
    windows, axis = _windows(g)
    x = g.one_of(windows, windows, lambda: f"abs({windows()})", lambda: g.mixed(windows(), g.one_of(windows, g.number)))
    signs = f"np.sign({x})"
    variance = f"np.{g.one_of('var', 'nanvar')}({signs} * np.float64(1), {axis})"
    return g.one_of(
        f"{g.summable(x)}.sum({axis})", f"{signs}.mean({axis})", f"abs({x}).max({axis})", f"abs({x}).min({axis})",
        f"(({x}) > 0).sum({axis}, keepdims=True)", f"(({x}) > 8).any({axis})", f"(({x}) > -8).all({axis})",
        f"np.nansum({signs}, {axis})", f"np.nanmean({signs}, {axis})", f"np.nanmax(abs({x}), {axis})",
        f"{signs}.prod({axis})", f"{signs}.sum()", f"np.argmax({x}, -1)",
        *[f"np.floor({variance} * 1000.0123456)"] * 3,
    )  # fmt: skip


def windowed(g):
    """A reduction of windows, perhaps with a write to their array before it is used, or in an arm or a loop."""
    line = g.result(_reduced(g))
    return g.one_of(
        *[[line]] * 4,
        [line, f"{g.variable(g.one_of('n', 'nm'))} += 1"],
        ["if (a > 0).sum() % 2:", f"    {line}"],
        ["for _ in range(count + 8):", f"    {line}", "    a[::3] *= -1"],
    )


def generated(rng):
    g = Writer(rng)
    body = [line for _ in range(g.one_of(1, 1, 2)) for line in windowed(g)]
    n, m = g.one_of((rng.randint(900, 4000), rng.randint(1, 3)), (rng.randint(20, 150), rng.randint(10, 40)))
    growth = g.one_of(0, 7)
    script = g.script(body, [(n + growth * k, m, count) for k, count in enumerate((3, 3, 4, 7))], special=g.chance(0.5))
    script.options["miniature"] |= g.chance(0.5)  # in which all windows are reduced in levels
    return script
