"""Programs with Python loops."""

import contextlib

from differential.masks import masked
from differential.script import indented, names_in
from differential.sizes import around_edges
from differential.writer import SHAPES, Counter, Writer

_TRIPS = [0, 1, 2, 3, 6, 9, 12, 17, 24, 33, 40, 101, 300]
_NUMBERS = ["k", "t", "c", "n", "m", "count", "order", "chosen", "cells", "last", "log", "notes"]


def _update(g, target, shape):
    return g.one_of(f"{target} = {g.value(shape)}", f"{target} {g.one_of(*'+-')}= {g.atom(shape)}")


def _item(g):
    target = g.one_of(
        *[f"{g.variable('n')}[{g.index('n')}]"] * 2, f"{g.variable('nm')}[{g.index('n')}, {g.index('m')}]"
    )
    return [_update(g, target, "")]


def _row(g):
    p = g.variable("nm")
    if g.counter("m") and g.chance(0.6):
        return [_update(g, f"{p}[:, {g.index('m')}]", "n")]
    return [_update(g, f"{p}[{g.index('n')}]", "m")]


def _stretch(g):
    part, p, row = g.stretch("n"), g.variable("nm"), g.variable("m")
    a, b = (f"{g.variable('n')}[{part}]" for _ in range(2))
    return [g.one_of(
        f"{a} = {g.mixed(b, g.atom(''))}", f"{a} -= {b}", f"{p}[{part}] += {row}",
        f"{p}[{part}, {g.index('m')}] = {g.mixed(a, b)}",
    )]  # fmt: skip


def _whole(g):
    shape = g.one_of("n", "n", "m", "nm")
    x = g.variable(shape)
    return [g.one_of(f"{x} = {g.mixed(x, g.atom(shape))}", _update(g, x, shape), f"{x}[...] = {g.value(shape)}")]


def _stencil(g):
    shape = g.one_of("n", "nm")
    x, y = g.variable(shape), g.variable(shape)
    if shape == "n":
        lines = [f"{x}[1:-1] = {g.mixed(f'{y}[:-2]', f'{y}[2:]')}"]
    else:
        lines = [f"{x}[1:-1, 1:-1] = {g.mixed(f'{y}[:-2, 1:-1]', f'{y}[1:-1, 2:]')}"]
    return lines + [f"{x}[0] = {x}[-1]"] * g.chance(0.3) + [f"{x}, {y} = {y}, {x}"] * g.chance(0.6)


def _rotation(g):
    shape = g.one_of("n", "n", "nm")
    names = g.rng.sample(SHAPES[shape], g.one_of(2, 2, 3))
    write = g.one_of(f"{names[0]}[...] = ", f"{names[0]} += ", f"{names[0]} = ") + g.mixed(names[1], names[-1])
    return [write, f"{', '.join(names)} = {', '.join([*names[1:], names[0]])}"]


def _scalar(g):
    return [
        g.one_of(
            f"s = {g.mixed('s', g.atom(''))}",
            f"s += {g.atom('')}",
            f"s = {g.one_of('min', 'max')}({g.atom('')}, {g.atom('')})",
        )
    ]


def _number(g):
    i = counter.name if (counter := g.counter()) else "2"
    return [g.one_of(
        "t += 0.1", "t += c", "t = t * 0.5 + 1", f"t = {i} * 0.1", f"t += {i} / 8", "k += 1", "k += 2", f"k += {i}",
        "k = (k * 5 + 3) % 17", "k = -k", "k *= 2", f"k = {i}",
    )]  # fmt: skip


def _remembered(g):
    shape = g.one_of("", "n", "m")
    return [f"last = {g.one_of(g.value(shape), g.atom(shape))}"]


def _appended(g):
    shape, i = g.one_of("", "n", "m"), counter.name if (counter := g.counter()) else "2"
    x = g.variable(shape) if shape else g.one_of("s", "t")
    item = g.one_of(x, x, g.value(shape), g.atom(shape), f"{x} * 2", f"({i}, {x} + 1)", f"[k, {x}]")
    return [f"{g.one_of('log', 'log', 'notes')}.append({item})"]


def _scattered(g):
    a = g.variable("n")
    return [
        g.one_of(f"{a}[order] = {g.value('n')}", f"np.add.at({a}, order, {g.variable('n')} * 1)", f"{a}[order] += 1")
    ]


def _test(g):
    if not g.counters or g.chance(0.12):
        return g.one_of(f"{g.atom('')} > 0", f"{g.variable('n')}[{g.index('n')}] > 3", "t > 1.5", "k % 3 == 0")
    i, other, bound = g.counter().name, g.counter().name, g.one_of(0, 1, 2, 5, 8, 20, "n - 1", "n // 2", "count - 1")
    return g.one_of(
        f"{i} == {bound}", f"{i} != {bound}", f"{i} < {bound}", f"{i} >= {bound}", f"{i} % 2", f"{i} % 2 == 0",
        f"{i} % {g.one_of(3, 4, 10)} == 1", f"{i} > {other}", f"{i} == {other}", i, f"2 < {i} <= {bound}",
    )  # fmt: skip


def _branch(g):
    if g.counters and g.chance(0.35):
        return [f"if {_test(g)}:", *indented([g.one_of("break", "continue")])]
    lines = [f"if {_test(g)}:", *indented(statement(g))]
    return lines + (["else:", *indented(statement(g))] if g.chance(0.4) else [])


def statement(g):
    is_indexed = any(counter.extent for counter in g.counters)
    weights = {
        _item: (1, 8), _row: (1, 4), _stretch: (1, 3), _whole: (6, 1), _stencil: (4, 0.3), _rotation: (3, 0.3),
        _scalar: (1, 3), _number: (3, 2), _remembered: (1, 1), _scattered: (1, 0.2), _branch: (3, 3), masked: (1, 0.2),
        _appended: (4, 3),
    }  # fmt: skip
    return g.rng.choices(list(weights), [pair[is_indexed] for pair in weights.values()])[0](g)


def header(g):
    """The line that opens a loop, with its counter and the items that it names."""
    i, extent = f"i{g.depth}", g.one_of("n", "n", "m" if g.counters else "n")
    x, row = f"x{g.depth}", f"row{g.depth}"
    if (outer := g.counter("n")) and g.chance(0.5):
        j = outer.name
        return (
            f"for {i} in range({g.one_of(j, f'{j} + 1', f'{j}, n', f'{j} + 1, n', f'{j}, -1, -1')}):",
            Counter(i, "n"),
            [],
        )
    if g.chance(0.15 if g.counters else 0.4):
        trips = g.one_of("count", "count", g.rng.choice(_TRIPS[: 5 if g.depth else None]))
        bounds = g.one_of(trips, trips, trips, f"1, {trips} + 1", f"{trips}, 0, -1", f"-3, {trips}, 2")
        return f"for {i} in range({bounds}):", Counter(i), []
    if g.chance(0.2):
        a, p = g.variable("n"), g.variable("nm")
        return g.one_of(
            (f"for {i}, {x} in enumerate({a}):", Counter(i, "n"), [(x, "")]),
            (f"for {i}, {row} in enumerate({p}):", Counter(i, "n"), [(row, "m")]),
            (f"for {x}, {row} in zip({a}, {p}):", None, [(x, ""), (row, "m")]),
            (f"for {i}, {x} in zip(range(n), {a}):", Counter(i, "n"), [(x, "")]),
            (f"for {row} in {g.one_of(p, p, f'reversed({p})')}:", None, [(row, "m")]),
            (f"for {x} in {a}:", None, [(x, "")]),
        )
    turns, margin = g.one_of(
        *[("range({})", 0)] * 3, ("range(1, {})", 0), ("range(1, {} - 1)", 1), ("range({} - 2)", 2),
        ("range({} - 2, -1, -1)", 1), ("reversed(range({}))", 0), ("range(0, {} - 1, 2)", 1),
        ("range({} - 1, 0, -3)", 0),
    )  # fmt: skip
    return f"for {i} in {turns.format(extent)}:", Counter(i, extent, margin), []


@contextlib.contextmanager
def inside(g, counter, items):
    before = g.counters, g.items, g.depth
    g.counters, g.items, g.depth = g.counters + [counter] * bool(counter), g.items + items, g.depth + 1
    yield
    g.counters, g.items, g.depth = before


def _in_helper(g, lines):
    """The same lines in a function of their own: one that is given the variables, or one that shares them."""
    known = [*(name for names in SHAPES.values() for name in names), *_NUMBERS, *g.made]
    known += [name for name, _ in g.items] + [counter.name for counter in g.counters]
    names = ", ".join(name for name in known if name in names_in(lines))
    if not names:
        return lines
    if g.chance(0.3):
        return ["def inner():", *indented([f"nonlocal {names}", *lines]), "inner()"]
    helper = f"helper{len(g.helpers)}"
    g.helpers += [f"def {helper}({names}):", *indented([*lines, f"return {names}"])]
    return [f"{names} = {helper}({names})"]


def loop(g, nests):
    """With up to this many more inside it."""
    first, counter, items = header(g)
    lines = [first]
    if g.chance(0.06):
        turn, test = f"i{g.depth}", g.one_of(f"abs({g.variable('n')}).max() > 2", f"{g.atom('')} != 4", "t < 2")
        lines, counter, items = [f"{turn} = 0", f"while ({turn} := {turn} + 1) < 9 and {test}:"], Counter(turn), []
    with inside(g, counter, items):
        parts = [statement(g) for _ in range(g.one_of(0, 1, 1) if nests else g.one_of(1, 1, 2, 2, 3))]
        if nests:
            parts.insert(g.rng.randint(0, len(parts)), loop(g, nests - 1))
    lines += indented([line for part in parts for line in part])
    if g.chance(0.07):
        lines += ["else:", *indented(_scalar(g))]
    return _in_helper(g, lines) if g.chance(0.15) else lines


def generated(rng):
    g, nests = Writer(rng), rng.choices([0, 1, 2], [14, 5, 1])[0]
    body = statement(g) if g.chance(0.2) else []
    body += loop(g, nests)
    body += g.one_of(list, list, list, lambda: statement(g), lambda: loop(g, 0))
    trips = _TRIPS[: (len(_TRIPS), 8, 6)[nests]]
    n, m = rng.choice(trips[3:]), g.one_of(1, 3, 3, 4, *[rng.choice(around_edges(5, 65 if nests < 2 else 17))] * 4)
    counts = [rng.choice(trips[4:]), *rng.choices(trips, k=g.one_of(1, 3))]
    calls = [(n, m, count) for count in counts]
    return g.script(body, calls + [(rng.choice(trips), m, counts[0])] * g.chance(0.3))
