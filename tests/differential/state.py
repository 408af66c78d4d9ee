"""Programs that store to objects, draw random numbers and test their data."""

from differential.loops import loop, statement
from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

# Each holds an array of n items, and may be another of them.
_PLACES = ["box.a", "box.b", "other.a", "notes['a']", "notes['b']", "slots.a", "items[0]", "items[-1]"]
_NUMBERS = ["box.t", "other.t", "notes['t']", "slots.t"]
_ARGUMENTS = {
    "box": "values.box(a=values(n), b=a, t=count)",
    "notes": "{'a': values(n), 'b': values(n), 't': count / 4}",
    "slots": "values.slots(values(n), count)",
    "items": "[values(n), values(n)]",
    "log": "[values(n)] * (count % 3)",
    "rng": "values.generator()",
    "old": "values.random_state()",
}


def _drawn(g):
    call = g.one_of(
        "rng.random(n)", "rng.standard_normal(a.shape)", "rng.integers(-3, 4, n)", "rng.integers(0, count + 1, size=n)",
        "rng.normal(0, c, n)", f"rng.normal({g.variable('n')}, 2)", "rng.permutation(n)", "rng.choice(a, n)",
        f"rng.permutation({g.variable('n')})", "rng.poisson(3, n)", "old.randn(n)", "old.randint(5, size=(n,))",
        "old.uniform(-1, c, n)", "rng.random(n, np.float32)", "rng.exponential(c - 1, n)", "np.full(n, rng.random())",
        "np.full(n, old.randint(9))", "a[rng.integers(n, size=n)]", "a[old.randint(n + 1)] + b",
    )  # fmt: skip
    return f"np.nan_to_num({call} * 4).astype(a.dtype)"


def _draw(g):
    x = g.variable("n")
    return [g.one_of(
        f"{x} = {g.mixed(x, _drawn(g))}", f"{x} += {_drawn(g)}", _drawn(g), f"rng.shuffle({x})", "old.seed(count)",
        f"{g.one_of(*_PLACES)} = {_drawn(g)}", "rng = np.random.default_rng(count)", "old.random()",
    )]  # fmt: skip


def _store(g):
    place, source, x, number = g.one_of(*_PLACES), g.one_of(*_PLACES), g.variable("n"), g.one_of(*_NUMBERS)
    return [g.one_of(
        f"{place} = {g.value('n')}", f"{place} = {g.mixed(source, x)}", f"{place} = {x}", f"{place} = {source}",
        f"{place} = {x}[::-1]", f"{place} += {source}", f"{place}[{g.index('n')}] = {g.atom('')}", f"{x} = {source}",
        f"{x} = {g.mixed(x, source)}", f"{place}, {source} = {source}, {place}", f"{number} += 1", f"k = int({number})",
        f"{number} += int(({x} > 0).sum())", "last = log[-2:]", f"log += [{x}]", "log[-1] = 1",
        f"{number} = {number} * 2 % 7", f"log.append({g.one_of(x, source, g.atom(''), number, f'({x}, 1)')})",
        f"box.new = {g.one_of(f'[{x}, {source}]', g.folded(x), 'None')}", f"notes['new'] = {g.value('m')}",
        "k = len(log) + len(notes)", "last = log[-1] if log else None", "last = list(notes)",
        "last = hasattr(box, 'new')", f"{x} = {x}[order]", f"{place} = {source}[order]",
    )]  # fmt: skip


def _test(g):
    x, place = g.variable("n"), g.one_of(*_PLACES)
    test = g.one_of(
        f"({x} > 8).any()", f"{g.folded(place)} > 2", f"{g.atom('')} < 0", f"float({x}[0]) >= 1", f"np.all({x} != 9)"
    )
    return [f"if {test}:", *indented(g.one_of(["raise KeyError"], [f"return [{x}]"], lambda: _any(g)))]


def _turns(g):
    return [f"for i0 in range({g.one_of('count', 3, 40)}):", *indented([*_any(g), *g.one_of(list, lambda: _any(g))])]


def _any(g):
    kinds = {_store: 10, _draw: 4, statement: 3, _test: 1.5}
    return g.rng.choices(list(kinds), list(kinds.values()))[0](g)


def generated(rng):
    g, body = Writer(rng), []
    for _ in range(g.one_of(0, 0, 1, 2)):
        body += _test(g)
    for _ in range(rng.randint(1, 6)):
        body += rng.choices([_any, _turns, lambda g: loop(g, 0)], [12, 3, 1])[0](g)
    n, m, growth = rng.choice([3, 6, 17, 40]), rng.choice(around_edges(1, 17)), g.chance(0.2)
    calls = [(n + number * growth, m, rng.choice([1, 2, 5, 12, 30])) for number in range(rng.randint(3, 7))]
    other = g.one_of("box", "values.box(a=values(n), t=1)", "box if count % 2 else values.box(a=values(n), t=1)")
    notes = g.one_of(*[_ARGUMENTS["notes"]] * 3, "vars(box)")
    return g.script(body, calls, more=_ARGUMENTS | {"other": other, "notes": notes})
