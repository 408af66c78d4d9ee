"""Programs that are called with many sizes of a dimension, strides, lengths of a list or bounds of a slice."""

from differential.loops import loop, statement
from differential.masks import masked
from differential.script import indented
from differential.sizes import around_edges
from differential.writer import Writer

_SIZES = around_edges(2, 257)


def _seldom_symbolic(g, a, p, size):
    """Return a call whose definition has a way of its own for symbols."""
    mode, axis = g.one_of("edge", "reflect", "symmetric", "wrap"), g.one_of(0, 1)
    widths, step = g.one_of("1", "(2, 3)", "(0, count)", "(n // 2, 1)"), g.one_of("count", "-count", "n // 3 + 1")
    return g.one_of(
        f"np.pad({a}, {widths}, {mode!r})", f"np.pad({p}, {widths}, {mode!r})", f"np.linspace(0, 3, {size})",
        f"np.linspace({a}[0], 7, {size}, endpoint=False)", f"np.hanning({size})", f"np.fft.fftfreq({size}, 0.3)",
        f"np.fft.rfftfreq({size})", f"{p}[range({size})]", f"{p}[range(n), order % m]",
        f"np.array(range(1, {size}, 2))",
        f"np.delete({p}, count, {axis})", f"np.insert({p}, {size}, 7, {axis})", f"np.repeat({a}, count)",
        f"np.roll({a}, {g.one_of(70, -70)})", f"np.mgrid[:n, 1:{size}]", f"np.r_[2:{size}, {a}]", f"{p}[::{step}] * 2",
        f"{a}[2:-1:{step}]", f"{a}[:int(n * 0.7)] + 1", f"np.arange(1.0, {size})", f"np.median(abs({p}), {axis})",
        f"np.searchsorted(abs({a}).cumsum(), {p})", f"np.argsort({p}, {axis}, kind='stable') * 1",
        f"np.partition(abs({a}), {size} // 2)[{size} // 2]", f"np.fft.irfft(np.fft.rfft({a}), {size})",
        f"np.hstack(np.array_split({a}, 3)[::-1])",
    )  # fmt: skip


def _of_a_sequence(g, a, p):
    """Return a call on a list or tuple of numbers, from outside or made by the body."""
    items = g.one_of("numbers", "numbers", "places", "numbers[1:]", "places[-12:]", "[c] * 70", "[c, 1, k] * 30")
    dtype = g.one_of("None", "None", "np.float32", "np.int8", "np.uint8", "complex", "bool")
    return g.one_of(
        f"np.array({items}, {dtype})", f"np.asarray(table, {dtype})", f"{a} * {items}", f"np.subtract({items}, {a})",
        f"{p}[places]", f"{p}[places, 0] + 1", f"{p} - table", f"np.concatenate([{a}, {items}])", f"np.max({items})",
        f"np.array([numbers, {items}])", f"np.where({a} > 0, {items}, len(numbers))", f"np.take({a}, places[:count])",
    )  # fmt: skip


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
        *(lambda: _seldom_symbolic(g, a, p, size),) * 22, *(lambda: _of_a_sequence(g, a, p),) * 16,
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
    kind, step = g.one_of("list", "list", "tuple"), g.one_of("(count + 2)", "-(m + 1)", "(n % 5 + 1)")
    numbers = g.one_of("values(n).tolist()", "values(n).tolist()", "values(n)", "[*values(n).tolist()[1:], count / 2]")
    more = {"numbers": f"{kind}({numbers})", "places": "values.indices(n).tolist()", "table": "values(n, m).tolist()"}
    if g.chance(0.35):  # strides that keep changing
        more["a"] = f"values(n * abs({step}))[::{step}]"
        more["p"] = g.one_of(
            f"values(n, m * abs({step}))[:, ::{step}]", f"values(n * abs({step}), m + count)[::{step}, :m]"
        )
    return g.script(body, calls, more=more)
