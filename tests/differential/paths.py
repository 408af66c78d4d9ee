"""Programs with nested branches, loops and exits, whose arms rebind and alias arrays, store, draw, and need Python."""

import dataclasses

from differential import loops
from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

_VARIABLES = {
    "x": "0", "y": "0.5", "h": "np.float32(2)", "j": "0", "fuel": "40", "flag": "False", "pair": "(0, 1.5)",
    "best": "None", "kept": "u", "own": "{'x': 1, 'u': v + 1}", "peek": "lambda: (x, j)",
}  # fmt: skip
_HELPERS = [
    "import contextlib, math",
    "def halvings(value, limit):",
    *indented(["steps = 0", "while abs(value) > limit and steps < 9:"]),
    *indented(indented(["value, steps = value / 2, steps + 1"])),
    *indented(["return steps"]),
    "def capped(items, level):",
    *indented(["if items.max() > level:", *indented(["return np.minimum(items, 3)"]), "return items"]),
    "def bump(box, value):",
    *indented(["box.n += 1", "if value > 7:", *indented(["box.text = f'{box.n}'"]), "return box.n"]),
    "def find(items, level):",
    *indented(["for at in range(len(items)):", *indented(["if items[at] > level:", *indented(["return at"])])]),
]


def _array(g):
    return g.one_of("u", "u", "v", "v", "a", "b", "kept", "box.a", "own['u']")


def _leaf(g):
    return g.one_of(
        *[lambda: f"{_array(g)}[{g.index('n')}]"] * 4, *"xxyyhj", "flag", "box.t", "box.n", "pair[1]", "own['x']",
        "table['key']", "table.get('new', 1)", "(box.last or 0)", "getattr(box, 'extra', 2)",
        g.one_of("0", "1", "-2", "3", "0.5", "True"), f"{_array(g)}.max()", "peek()[0]",
    )  # fmt: skip


def _number(g, depth=1):
    if not depth or g.chance(0.35):
        return g.one_of("rng.random()", "rng.integers(5)", "legacy.randn()") if g.chance(0.08) else _leaf(g)
    a, b = _number(g, depth - 1), _number(g, depth - 1)
    return g.one_of(
        *[f"({a} {g.one_of(*'+-')} {b})"] * 4, f"({a} * {b} % 17)", f"{g.one_of('min', 'max')}({a}, {b})",
        f"({a} if {_test(g, 0)} else {b})", f"({a} {g.one_of('and', 'or')} {b})", f"int({a})", f"float({a})",
        f"halvings({a}, 1)", f"({a} + bump(box, {b}))", f"(find({_array(g)}, {a}) or 0)", f"(12 // int({a}))",
        f"(3, 1.5, -2)[int({a}) % 3]", f"{_array(g)}[int({a})]",
    )  # fmt: skip


def _test(g, depth=1):
    a, b = _number(g, depth), _number(g, 0)
    compared = f"{a} {g.one_of('<', '<=', '>', '>', '==', '!=')} {b}"
    return g.one_of(
        *[compared] * 6, f"not {a}", f"-2 < {a} <= {b}", f"{compared} {g.one_of('and', 'or')} {_leaf(g)} > 0",
        f"({_array(g)} > {b}).{g.one_of('any', 'all')}()", f"best is None or {a} < best", "flag",
        f"any(item > {b} for item in {_array(g)})", f"int({a}) {g.one_of('<', '==', '>=')} np.int16(j)",
        g.one_of(f"box.last is None or {a} < box.last", "'new' in table", "box.mode == 'up'", "len(table) > 1"),
    )  # fmt: skip


def _on_arrays(g):
    target, source, number = g.one_of("u", "v", "kept", "box.a", "own['u']"), _array(g), g.one_of("1", "2", "j % 3")
    return g.one_of(
        f"{target} = {source}", f"{target} = {source}", f"{target} = ({source} + {_array(g)}) % 11", "u, v = v, u",
        f"{target} = {source}.copy()", f"{target} = {source}[::-1]", f"{_array(g)} += {number}", "a, b = b, a",
        f"{source}[{g.index('n')}] = {number}", f"{source}[1:] -= {_array(g)}[:-1] // 4",
        f"{target} = capped({source}, 8)", f"p[int({_leaf(g)}) % n] += w", f"{source}[{g.index('n')}] += 1",
        f"{target} = {source} if {_leaf(g)} > 0 else {_array(g)}", f"{source}[0] += 1",
    )  # fmt: skip


def _simple(g):
    number = _number(g)
    return g.one_of(
        *[f"{g.one_of(*'xyh')} {g.one_of('=', '=', '+=', '-=')} {number}"] * 4, f"x, y = y, {number}", "j += 1",
        f"flag = {_test(g, 0)}", f"pair = (j, {number})", "j, x = pair", f"best = {number}",
        *[lambda: _on_arrays(g)] * 7, f"box.t {g.one_of('=', '+=')} {number}", "box.n += 1",
        f"table['key'] = {number}", f"table['new'] = {number}",
        f"box.last = {g.one_of('None', number)}", f"box.mode = '{g.one_of('up', 'down')}'", f"box.extra = {number}",
        f"own['x'] = {number}", f"box.t, x = x, {number}", f"assert {_test(g, 0)} or j < 5",
    )  # fmt: skip


def _leave(g, in_loop):
    jumps = ["break", "break", "continue", "continue"] * in_loop
    return [g.one_of(*jumps, "return [x, j, u]", "return best", "raise ValueError", "box.text = str(j)", "x = x[0]")]


def _if(g, depth, in_loop):
    arm = (
        _block(g, depth, in_loop) * g.chance(0.7) + _leave(g, in_loop) if g.chance(0.25) else _block(g, depth, in_loop)
    )
    lines = [f"if {_test(g)}:", *indented(arm)]
    lines += [f"elif {_test(g)}:", *indented(_block(g, 0, in_loop))] * g.chance(0.2)
    return lines + ["else:", *indented(_block(g, depth, in_loop))] * g.chance(0.4)


def _loop(g, depth, in_loop):
    orelse = ["else:", *indented(_block(g, 0, in_loop))] * g.chance(0.2)
    if g.chance(0.35) or len(g.counters) > 1:
        body = ["fuel -= 1", *_block(g, depth, True)]
        return [f"while fuel > 0 and ({_test(g)}):", *indented(body), *orelse]
    header, counter, items = loops.header(g)
    with loops.inside(g, counter, items):
        return [header, *indented([*_if(g, depth, True), *_block(g, depth, True)]), *orelse]


def _try(g, depth, in_loop):
    handler = ["except (ValueError, IndexError, ZeroDivisionError):", *indented(["j += 100"])]
    last = ["finally:", *indented(["box.n += 2"])]
    if g.chance(0.1):
        return ["with contextlib.suppress(ValueError, IndexError) as nothing:", *indented(_block(g, depth, in_loop))]
    return ["try:", *indented(_block(g, depth, in_loop)), *g.one_of(handler, last, handler + last)]


def _statement(g, depth, in_loop):
    if depth and g.chance(0.45):
        return g.one_of(*[lambda: _if(g, depth - 1, in_loop)] * 5, *[lambda: _loop(g, depth - 1, in_loop)] * 2,
                        lambda: _try(g, depth - 1, in_loop))  # fmt: skip
    return [_simple(g)]


def _block(g, depth, in_loop):
    return [line for _ in range(g.one_of(1, 1, 2)) for line in _statement(g, depth, in_loop)]


def generated(rng):
    g = Writer(rng)
    body = [f"{name} = {_array(g)} if {_test(g, 0)} else {_array(g)}" for name in ("u", "kept") if g.chance(0.25)]
    body += rng.choice([_loop, _loop, _if])(g, g.one_of(0, 1, 1), False) + _block(g, 1, False) * g.chance(0.4)
    effect = ["box.text = repr(box.n)[:0] + str(u[0])"] * g.chance(0.2)  # after which each loop is compiled by itself
    more = {
        "rng": "values.generator()", "legacy": "values.random_state()", "table": "{'key': 2}",
        "box": "values.box(a=values(n), t=1.5, n=0, text='', last=None, mode='up')",
    }  # fmt: skip
    calls = [(g.one_of(2, 5, 12, 40), rng.choice(around_edges(1, 33)), g.one_of(3, 12, 40))]
    script = g.script(effect + body, calls * 4, more=more, locals=_VARIABLES)
    options = script.options | {"disable": [], "miniature": False, "leaves_at_polls": g.chance(0.15)}
    results = tuple(name for name in script.results if name != "peek")
    return dataclasses.replace(script, helpers=(*_HELPERS, *script.helpers), results=results, options=options)
