"""Programs that select by masks which depend on the data."""

from differential.sizes import around_edges
from differential.writer import Writer

_DTYPES = ["float32", "float64", "int8", "int32", "int64", "uint8", "bool", "float16"]


class _Under:
    """Selections under one mask, which is either named or written out each time."""

    def __init__(self, g):
        self.g, self.shape = g, g.one_of("n", "n", "nm")
        x, given = g.variable(self.shape), "chosen" if self.shape == "n" else "cells"
        self.mask = g.one_of(
            given, given, f"~{given}", f"{x} > 0", f"{x} > c", f"{x} < 2.5", f"{x} > 8", f"({x} > -3) & {given}",
            f"{x} != {g.variable(self.shape)}", f"np.isfinite({x})",
        )  # fmt: skip
        self.lines = []
        if g.chance(0.5):
            self.lines, self.mask = [f"mask = {self.mask}"], "mask"
        self.has_rows = self.shape == "n" and g.chance(0.35)

    def target(self):
        g, mask = self.g, self.mask
        if self.has_rows:
            return f"{g.variable('nm')}[{mask}{g.one_of('', '', ', :', ', ::-1', ', ...')}]"
        if self.shape == "n" and g.chance(0.25):
            return f"{g.variable('nm')}[{mask}, {g.index('m')}]"
        return f"{g.variable(self.shape)}[{mask}]"

    def operand(self):
        g = self.g
        if self.has_rows:
            column = g.variable("n") + g.one_of(f"[{self.mask}, None]", f"[{self.mask}][:, None]")
            return g.one_of(self.target, self.target, g.variable("m"), column, g.number)
        return g.one_of(self.target, self.target, self.target, g.number, lambda: g.atom(""))

    def value(self):
        g, x, y = self.g, self.target(), self.operand()
        narrowed = f"np.clip(np.nan_to_num({x}), 0, 9).astype({g.one_of(*_DTYPES)!r})"
        quotient = g.one_of(f"{y} / {x}", f"np.sqrt({x})") if g.is_float else g.one_of(f"{y} // {x}", f"2 ** {x}")
        return g.one_of(x, *[lambda: g.mixed(x, y)] * 4, f"abs({x})", f"-{x}", f"{x} ** 2", narrowed, quotient)

    def folded(self):
        g = self.g
        x, axis = self.value(), g.one_of("", "axis=0", "axis=1", "0, keepdims=True") if self.has_rows else ""
        small = f"np.sign(({x}) * 1.0)"
        return g.one_of(
            g.folded(x, axis), g.folded(x, axis), f"{small}.mean({axis})", f"np.min(abs({x}), {axis})",
            f"(({x}) > 1).{g.one_of('any', 'all')}({axis})", f"np.sum({small}, {axis})", f"np.count_nonzero({x})",
            f"abs({x}).max(initial=2)", f"np.nansum({small})",
        ).replace(", )", ")")  # fmt: skip


def _round_a_loop(g, under):
    """A selection that a loop carries, or only reads."""
    head = g.one_of("for _ in range(3):", "for _ in range(40):", "for _ in range(count * 4):")
    step = g.one_of(f"taken = np.minimum(taken + 1, {under.operand()})", "taken *= -1", "s = s + (taken > s).sum()")
    last = g.one_of(f"{under.target()} = taken", lambda: g.result("taken"), lambda: g.result(g.folded("taken")))
    return [f"taken = {under.target()}", head, f"    {step}", last]


def _used_twice(g, under):
    """A selection that is needed on both sides of a step or a branch."""
    first, second = g.folded("taken"), g.one_of(lambda: g.folded("taken + 1"), "taken * 2", "(taken > 1).sum()")
    if g.chance(0.5):
        return [f"taken = {under.value()}", g.result(f"np.sort(np.ravel({first}))"), g.result(second)]
    return [f"taken = {under.value()}", "if (taken > 0).sum() % 2:", f"    s = s + (taken > {g.number()}).sum()"]


def _one_after_another(g):
    """Writes to one array, or to its inside, under two masks."""
    x, part = g.variable("n"), g.one_of("", "", "[1:]", "[1:-1]", "[::-1]")
    tests = [g.one_of("chosen", "~chosen", f"({x} > 0)", f"({g.variable('n')} < 3)") + part for _ in range(2)]
    return [f"{x}{part}[{test}] = np.minimum(abs({x}{part}[{test}]), {k})" for k, test in enumerate(tests, 2)]


def masked(g):
    """A few statements under one mask."""
    under = _Under(g)
    lines = under.lines
    for _ in range(g.one_of(1, 1, 2)):
        between = g.one_of(f"{g.variable(under.shape)} += 1", f"{under.target()} = 3", "chosen[::2] = False")
        use = g.one_of(
            "len(taken)", "taken.shape", "taken[:2]", "np.sort(abs(taken), axis=0)", "[item for item in taken]",
            *["taken"] * 3, *[g.folded("taken")] * 3,
        )  # fmt: skip
        lines += g.one_of(
            *[lambda: [f"{under.target()} = {under.value()}"]] * 3,
            *[lambda: [f"{under.target()} {g.one_of(*'+-')}= {under.operand()}"]] * 2,
            *[lambda: [g.result(under.folded())]] * 3,
            lambda: [g.result(under.value())],
            lambda between=between, use=use: [f"taken = {under.value()}", between, g.result(use)],
            lambda between=between: [f"taken = {under.target()}", between, "taken *= 2", f"{under.target()} = taken"],
            lambda: _round_a_loop(g, under),
            lambda: _used_twice(g, under),
            lambda: _one_after_another(g),
            lambda: [f"taken = {under.value()}", f"{under.target()} = taken - taken.max(initial=0)", g.result("taken")],
            lambda: ["for _ in range(count + 8):", f"    {under.target()} = np.minimum({under.value()}, 5)"],
        )
    return lines


def generated(rng):
    g = Writer(rng)
    body = [line for _ in range(g.one_of(1, 1, 2, 3)) for line in masked(g)]
    if g.chance(0.25):
        places = [at for at, line in enumerate([*body, ""]) if not line.startswith(" ")]
        body.insert(rng.choice(places), "if (a > 0).sum() % 2: k += 1")
    n, m = (rng.choice(around_edges(4, most)) for most in (2049, 65))
    sizes = g.one_of(0, 1, 2, 5, 40, n, n, n, n, n), g.one_of(1, 2, 3, 3, m, m)
    script = g.script(body, [(*sizes, count) for count in (3, 3, 4, 7)], special=g.chance(0.5))
    script.options["miniature"] |= g.chance(0.5)  # in which all work under a mask has a thin route
    return script
