"""Programs that are called with many sizes of a dimension, or many values of a slice's bound."""

from differential.loops import loop, statement
from differential.masks import masked
from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

_SIZES = around_edges(2, 257)


def _sized(g):
    """An expression whose shape, values or fate depend on the sizes."""
    a, b, w, p, q = (g.atom(shape) for shape in ("n", "n", "m", "nm", "nm"))
    part, size = g.stretch("n"), g.one_of("n", "n", "m", "count", "n + 1", "n // 2", "2 * n", "n - 1", "min(n, count)")
    square = g.product(p, f"{q}.T")
    return g.one_of(
        g.value(g.one_of("n", "nm")), g.folded(p, g.one_of("", "0", "1")), f"{g.summable(p)}.mean({g.one_of(0, 1)})",
        f"{a}[{part}]", g.mixed(f"{p}[{part}]", w), f"{p}[:, {g.stretch('m')}] * 2", f"{a}[:{size}] + 1",
        f"{a}[{size}]", f"{p}[count - 1] * 2", f"{a}[1:] - {b}[:-1]", f"{a}[::2] + 1", f"{p}[::-3] * 2",
        f"{a}[-3:] + 1", f"{a}[count:] * 2", f"{p}[1:count] - 1",
        f"{a} + {w}", f"{a}[:count] + {b}", f"{p} - {a}",  # these broadcast only for some sizes
        f"np.arange({size}) * 2", f"np.zeros(({size}, m)) + {w}", f"np.tri({size})", f"np.eye(n) * {a}",
        f"np.tril({square})", f"np.where(np.tri(n, dtype=bool), {square}, -1).max(axis=-1, initial=0)",
        g.product(f"{p}.T", q), g.product(a, p), g.product(f"{p}[{part}]", w), f"np.outer({a}, {w})",
        f"np.concatenate([{a}, {w}])", f"np.concatenate([{p}, {w}[None]])", f"np.stack([{a}, {b}], {g.one_of(0, 1)})",
        f"{p}.reshape(-1) + 1", f"{p}.reshape(m, n) * 2", f"{a}.reshape(-1, 2) + 1", f"{p}.T.copy()",
        f"np.squeeze({p} + 1)", f"np.pad({a}, {g.one_of(1, '(0, count)')})", f"np.roll({a}, {size})",
        f"np.tile({a}, 2)", f"np.repeat({p}, 2, axis=0)", f"np.diff({p}, axis=0)", f"{g.summable(p)}.cumsum(0)",
        f"{p}.argmax({g.one_of('', 0, 1)})", f"np.sort(abs({a}))", f"{a} * ({size})", f"{a} / ({size})",
        f"{a} / np.sqrt(n + 1)", f"({p}.shape, {size})", f"np.split({p}, 2)", f"{p}.diagonal() + 1",
    )  # fmt: skip


def _branch(g):
    test = g.one_of("n > 8", "n == m", "n % 2", "n", "n == 1", "count < n", "n * m > 64", "n in (4, 16)", "count")
    return [f"if {test}:", *indented(statement(g))]


def generated(rng):
    g, body = Writer(rng), []
    kinds = {lambda g: [g.result(_sized(g))]: 12, statement: 4, _branch: 1.5, masked: 1, lambda g: loop(g, 0): 1}
    for kind in rng.choices(list(kinds), list(kinds.values()), k=g.one_of(1, 2, 2, 3, 4)):
        body += kind(g)
    pool = _SIZES[:13] if any("for " in line for line in (*body, *g.helpers)) else _SIZES
    sizes = [rng.choice(pool[:13]) for _ in range(3)]
    changing = g.one_of([0], [0], [0], [1], [2], [0, 2], [0, 1], [0, 1, 2])
    length, start, calls = rng.randint(6, 12), rng.choice(pool[:10]), []
    is_growing = g.chance(0.3)
    for number in range(length):
        for which in changing:
            odd_one = number > 2 and g.chance(0.35)  # once the size is symbolic
            sizes[which] = g.one_of(0, 1, *sizes) if odd_one else start + number if is_growing else rng.choice(pool)
        calls.append(tuple(sizes))
    return g.script(body, calls)
