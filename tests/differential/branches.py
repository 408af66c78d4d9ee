"""Programs whose loops branch on the data, with numbers that change their type, lists, helpers and random draws."""

import dataclasses

from differential import loops
from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

_TYPES = ["float64", "float32", "int64", "int32", "int8", "uint8", "uint64", "bool_"]
_VARIABLES = {"x": "0", "y": "0.5", "h": "np.float32(2)", "j": "0", "flag": "False", "pair": "(0, 1.5)"}
_LISTS = {"stack": "[1, 2.5]", "found": "[]", "pairs": "[]"}
_HELPERS = [
    "import math",
    "def clamp(value, low=-3, *, high=4.5):",
    *indented(["if value < low:", *indented(["return low"]), "return high if value > high else value"]),
    "def first_above(items, level):",
    *indented(["for at, item in enumerate(items):", *indented(["if item > level:", *indented(["return at"])])]),
]


def _leaf(g):
    return g.one_of(
        *[lambda: g.atom("")] * 3, *[lambda: f"other[{g.index('n')}]"] * 2, *"xxyyhj", "flag", "box.t", "pair[1]",
        g.one_of("0", "1", "-2", "3", "300", "0.5", "-0.0", "2.5", "1e300", "2**62", "True", "math.inf"),
    )  # fmt: skip


def _draw(g):
    return g.one_of(
        "rng.random()", "rng.normal()", "rng.normal(1, abs(y) + 1)", "rng.integers(5)", "rng.integers(-3, j + 1)",
        "rng.uniform(-1, 2)", "rng.exponential(2)", "rng.poisson(3)", "rng.random(3)[1]", "legacy.randn()",
        "legacy.rand()", "legacy.randint(1, 7)", "legacy.normal(0, 2)", "legacy.exponential()",
    )  # fmt: skip


def _number(g, depth=2):
    if not depth or g.chance(0.25):
        return _draw(g) if g.chance(0.05) else _leaf(g)
    a, b = _number(g, depth - 1), _number(g, depth - 1)
    return g.one_of(
        *[f"({a} {g.one_of(*'++--*')} {b})"] * 6, f"({a} {g.one_of('/', '//', '%')} {g.one_of(b, 3, -2, 1.5)})",
        f"{g.one_of('min', 'max')}({a}, {b})", f"{g.one_of('abs', 'float', 'int', 'round', 'bool', '-')}({a})",
        f"({a} if {_test(g, depth - 1)} else {b})", f"({a} {g.one_of('and', 'or')} {b})", f"({_test(g, depth - 1)})",
        f"math.{g.one_of('floor', 'ceil', 'sin', 'atan', 'fabs', 'isnan')}({a})", f"math.sqrt(abs({a}))",
        f"np.{g.one_of('minimum', 'maximum', 'add')}({a}, {b})", f"np.{g.one_of(*_TYPES[:2], 'abs', 'sign')}({a})",
        g.one_of(f"clamp({a})", f"clamp({a}, {b})", f"clamp({a}, high={b})", f"(first_above(a, {a}) or 0)"),
        f"(int({a}) {g.one_of('&', '|', '^', '<<', '>>')} {g.one_of(1, 3, 'j % 5')})",
        g.one_of("len(found)", "(stack[-1] if stack else 0)", "max(stack, default=0)", f"divmod({a}, 4)[1]"),
    )  # fmt: skip


def _test(g, depth=1):
    a, b = _number(g, depth), _number(g, 0)
    compared = f"{a} {g.one_of('<', '<=', '>', '>=', '==', '!=')} {b}"
    return g.one_of(
        *[compared] * 5, f"not {a}", f"-2 < {a} <= {b}", f"{compared} {g.one_of('and', 'or')} {_leaf(g)} > 0",
        f"{b} in (1, 2, -3)", f"({g.variable('m')} > {g.atom('')}).{g.one_of('any', 'all')}()", "last is None",
    )  # fmt: skip


def _simple(g):
    number, place = _number(g), g.index("n")
    return g.one_of(
        *[f"{g.one_of(*'xyh')} {g.one_of('=', '=', '+=', '-=')} {number}"] * 5, f"x, y = y, {number}", "j += 1",
        f"flag = {_test(g)}", f"pair = (j, {number})", "j, x = pair", f"last = {number}",
        *[f"{g.one_of(g.variable('n'), 'other', 'box.a')}[{place}] {g.one_of('=', '=', '+=')} {number}"] * 3,
        f"found.append({number})", f"stack.append({number})", "x = stack.pop() if stack else x",
        f"pairs.append((j, {number}))", f"a[{place}], a[0] = a[0], a[{place}]",
    )  # fmt: skip


def _statement(g, depth=2):
    if depth and g.chance(0.35):
        leave = g.one_of("break", "continue", "continue", "return [x, j]", "raise ValueError")
        lines = [f"if {_test(g)}:", *indented([leave] if g.chance(0.15) else _block(g, depth - 1))]
        lines += [f"elif {_test(g)}:", *indented(_block(g, 0))] * g.chance(0.2)
        return lines + ["else:", *indented(_block(g, depth - 1))] * g.chance(0.5)
    if depth and g.chance(0.1):
        return g.one_of(
            ["while stack and stack[-1] > x:", *indented(["stack.pop()", "j += 1"])],
            ["j = 0", f"while j < n and a[j] < {_leaf(g)}:", *indented(["j += 1"])],
            _loop(g, 0),
        )
    return loops.statement(g) if g.chance(0.25) else [_simple(g)]


def _block(g, depth):
    return [line for _ in range(g.one_of(1, 1, 2)) for line in _statement(g, depth)]


def _loop(g, depth):
    header, counter, items = loops.header(g)
    with loops.inside(g, counter, items):
        looks = [f"if {g.variable('n')}[{g.index('n')}] > {g.one_of(0, 3, 'x')}:", *indented(_block(g, depth))]
        parts = [looks, *(_statement(g, depth) for _ in range(g.one_of(0, 1, 2)))]
    g.rng.shuffle(parts)
    return [header, *indented([line for part in parts for line in part])]


def generated(rng):
    g = Writer(rng)
    body = _loop(g, g.one_of(0, 1, 1, 2))
    kind = g.one_of(*_TYPES)
    other = "abs(values(n))" if kind == "uint64" else "values(n)"  # near 2**64, a sum is a float that does not fit
    more = {
        "other": f"{other}.astype(np.{kind})", "rng": "values.generator()",
        "legacy": "values.random_state()", "box": "values.box(a=values(n), t=1.5)",
    }  # fmt: skip
    calls = [(g.one_of(1, 5, 12, 40), rng.choice(around_edges(1, 33)), g.one_of(3, 12, 40)) for _ in range(2)]
    script = g.script(body, calls * 3, more=more, locals=_VARIABLES | _LISTS)
    options = script.options | {"disable": [], "miniature": False}
    return dataclasses.replace(script, helpers=(*_HELPERS, *script.helpers), options=options)
