"""Programs that work on whole rows under a branch in a loop, with rows as long as each width of vector."""

import dataclasses

from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

_LENGTHS = [*around_edges(1, 17) * 3, *around_edges(18, 260)]
_OTHER_TYPES = ["int64", "int32", "int16", "int8", "uint8", "bool_"]
_OF_ANY = ["exp", "exp2", "expm1", "sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh", "arcsinh", "cbrt"]
_OF_POSITIVE = ["log", "log2", "log10", "log1p", "sqrt", "arccosh"]


def _stored(g):
    return g.one_of("p[i]", "p[i]", "q[i]", "z[i]", "z[i - 1]", "w", "r", "p[i, ::-1]")


def _approximate(g, x, y):
    """Its operands are a few whole numbers, at none of which a small error changes how the result rounds."""
    x, y = (f"np.clip(np.rint({each}), -6, 6).astype(w.dtype)" for each in (x, y))
    value = g.one_of(
        *[f"np.{g.one_of(*_OF_ANY)}({x})"] * 3, *[f"np.{g.one_of(*_OF_POSITIVE)}(abs({x}) + 1)"] * 2,
        f"np.{g.one_of('hypot', 'arctan2', 'logaddexp')}({x}, {y})", f"1.25 ** {x}", f"(abs({x}) + 1) ** 0.3",
    )  # fmt: skip
    return f"np.rint(0.7853 * {value}).astype(w.dtype)"


def _row(g, depth=2):
    if not depth or g.chance(0.2):
        return g.one_of(*[_stored(g)] * 4, "other[i]", "q[order[i]]", "p[0]")
    x, y = f"({_row(g, depth - 1)} + {_stored(g)})", _row(g, depth - 1)
    divisor = g.one_of("3", "-7", "8", f"(abs({_stored(g)}) % 5 + 1)", "(a[i] % 4 + 1)")
    choices = [
        *[f"({g.mixed(x, y)})"] * 3, *[f"({x} {g.one_of('%', '//')} {divisor})"] * 3, f"np.fmod({x}, {divisor})",
        *[_approximate(g, x, y)] * 4, f"np.{g.one_of('maximum', 'minimum')}({x} + 0, {y} + 0)", f"np.sign({x})",
        f"np.where({x} > {y}, {x}, a[i])", f"({x} * ({y} > 0))", f"np.cumsum(np.sign({x}))", f"({x} - {_total(g, x)})",
        f"({x} + s)", f"({x} % (abs(s) + 2))",
    ]  # fmt: skip
    integers = [f"np.gcd({x}, {y})", f"{x} ** ({y} & 3)", f"({x} {g.one_of('>>', '<<', '^')} ({y} & 7))"]
    return g.one_of(*choices, *([] if g.is_float else integers))


def _total(g, x):
    return g.one_of(
        f"{g.summable(x)}.sum()", f"abs({x}).max()", f"({x} + 0).min()", f"({x} > 0).any()",
        f"int({x}.{g.one_of('argmax', 'argmin')}())", g.product(x, _stored(g)),
    )  # fmt: skip


def _statement(g):
    x, target = f"({_row(g)} + 0 * w)", g.one_of("p[i]", "z[i]", "z[i]", "r[:]", "q[i, ::-1]")
    part = g.one_of("1:", ":-1", "::2", "i % 3:", ":count")
    return g.one_of(
        *[f"{target} = {x}"] * 4, f"{target} {g.one_of(*'+-')}= {x}", f"r = {x}", f"s = {_total(g, x)}",
        f"z[i, {part}] = {x}[{part}]", f"z[:2] = {x} - q[:2]", f"z[i][q[i] > 0] = {x}[q[i] > 0]",
    )  # fmt: skip


def _block(g):
    return indented([_statement(g) for _ in range(g.one_of(1, 1, 2))])


def generated(rng):
    g = Writer(rng)
    test = g.one_of("a[i] > -4", "p[i, 0] < 5", "chosen[i] or i == 1", "(q[i] > 0).any()")
    lines = [f"if {test}:", *_block(g), *(["else:", *_block(g)] if g.chance(0.3) else [])]
    more = {"other": f"values(n, m).astype(np.{g.one_of(*_OTHER_TYPES)})"}
    calls = [(g.one_of(5, 12), rng.choice(_LENGTHS), g.one_of(3, 9, 16)) for _ in range(4)]
    script = g.script(["for i in range(n):", *indented(lines)], calls, more=more)
    options = script.options | {"disable": g.one_of([], ["step_aside"]), "miniature": False}
    return dataclasses.replace(script, options=options)
