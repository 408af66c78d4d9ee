"""Programs that work on arrays whose extents the data decide: slices that may be empty or clamped, and selections."""

import dataclasses

from differential.script import indented
from differential.writer import Writer


def _end(g):
    return g.one_of("lo", "hi", "lo", "hi", "order[i]", "int(a[i])", "max(0, i - 2)", "i", "2", "-1", "k", "")


def _part(g):
    step = g.one_of(*[""] * 8, ":2", ":-1", ":-2", ":k + 1", ":i + 1")
    return g.one_of(*["lo:hi"] * 5, f"{_end(g)}:{_end(g)}{step}", f"lo:{_end(g)}{step}", ":k", "lo:lo + 2")


def _vector(g, part, depth=2):
    """It has the extent of a slice of the vectors of length n."""
    if not depth or g.chance(0.3):
        return g.one_of(*[f"{g.one_of(*'abu')}[{part}]"] * 4, f"p[{part}, 0]", f"b[places[{part}]]")
    x, y = _vector(g, part, depth - 1), _vector(g, part, depth - 1)
    return g.one_of(
        *[f"({g.mixed(x, y)})"] * 3, f"({x} + a[i])", f"{x}[::-1]", f"np.cumsum({g.summable(x)})", f"{x}.copy()",
        f"({x} + np.arange(len({y})))", f"({x} + np.ones({y}.shape, a.dtype))", f"np.zeros_like({x})",
        f"{g.summable(f'p[{part}]')}.sum(1)", g.product(f"p[{part}]", "w"), f"np.clip({x}, -2, {y})",
    )  # fmt: skip


def _any_vector(g):
    x = _vector(g, part := _part(g))
    return g.one_of(
        *[x] * 6, f"{x}[1:]", f"{x}[:-1]", f"{x}[:2]", f"{x}[-2:]", f"{x}[{_part(g)}]", f"np.diff({x})",
        f"{x}[{_vector(g, part, 0)} > 0]", "a[b > a[i]]", f"np.flatnonzero({x} > 0)", "np.nonzero(p > a[i])[1]",
        f"np.where({x} < 0)[0]", f"np.concatenate([{x}, {_vector(g, _part(g), 0)}])", "np.arange(lo, hi)",
        "np.full(abs(hi), a[i])", "p[p > a[i]]", f"np.roll({x}, 1)", f"np.append({x}, a[i])",
        f"np.sort({x} + 0)", f"np.unique({x} + 0)", f"np.argsort({x}, kind='stable')", f"np.delete({x}, {x} > 0)" ,
        "p[a > a[i]][:, w > 0].ravel()", f"np.repeat({x}, np.isin({x}, b) + 1)", f"np.union1d({x} + 0, b[b > a[i]])",
    )  # fmt: skip


def _number(g):
    x, part = _any_vector(g), _part(g)
    item = g.one_of(f"abs({x}).min()", f"{x}.argmax()", f"{x}[0]", f"{x}[-1]")
    return g.one_of(
        *[f"{g.summable(x)}.sum()"] * 3, f"len({x})", f"{x}.size", f"({x} > 0).{g.one_of('any', 'all')}()",
        f"abs({x}).max(initial=1)", f"np.count_nonzero({x})", g.product(_vector(g, part), _vector(g, part)),
        f"({item} if {g.one_of(f'len({x})', f'{x}.size', 'i > 8')} else 0)",
        f"int(4 * {g.summable(x)}.mean()) if len({x}) else 1", f"np.searchsorted(np.cumsum(abs(np.sign({x}))), 2)",
        f"{g.summable(f'p[{part}, :k]')}.sum()", f"{g.summable(f'np.outer({x}, w)')}.sum()",
    )  # fmt: skip


def _statement(g, depth=1):
    part = _part(g)
    if depth and g.chance(0.3):
        head = g.one_of("if a[i] > 0:", "if hi > lo:", f"for item in {_any_vector(g)}:")
        first = ["s = s + np.sign(item)"] * head.startswith("for")
        return [head, *indented([*first, *_statement(g, 0)])]
    x = _vector(g, part)
    return [g.one_of(
        *[f"v[i] = {_number(g)}"] * 6, f"u[{part}] = {x}", f"u[{part}] {g.one_of(*'+-')}= {x}", f"a[{part}] = b[i]",
        f"u[places[{part}]] = {x}", f"np.add.at(u, places[{part}], np.sign({x}))", f"z[{part}] = w",
        f"r = r + {g.summable(f'p[{part}]')}.sum(0)", f"last = {_any_vector(g)}", "k = (k + int(b[i])) % (n + 1)",
        "u[b > a[i]] = np.cumsum(np.sign(a[b > a[i]]))", f"b[{part}] = b[{part}][::-1]",
        f"u[{_part(g)}] = u[{part}]",
        f"last = u[{part}] if a[i] > 0 else u[{_part(g)}]", "if last is not None: last *= -1",
        f"last = p[{part}, :k] {g.one_of('', '+ 1')}",
        "v[i] = 0 if last is None else np.sign(last).sum()",
    )]  # fmt: skip


def generated(rng):
    g = Writer(rng)
    ends = g.one_of("starts[i], starts[i + 1]", "starts[i], starts[i + 1]", "order[i], order[i - 1]", "int(b[i]), k")
    lines = [f"lo, hi = {ends}", *(line for _ in range(g.one_of(1, 2, 2)) for line in _statement(g))]
    body = ["for i in range(n):", *indented(["if b[i] > -8:", *indented(lines)])]
    more = {"starts": "np.sort(values.rng.integers(0, n + 2, n + 1))", "places": "values.rng.permutation(n)"}
    calls = [(n, g.one_of(1, 3, 8), 3) for n in g.one_of([12, 12], [1, 40], [9, 11, 14, 2, 20])]
    script = g.script(body, calls, more=more)
    options = {"disable": ["step_aside"], "miniature": False, "leaves_at_polls": g.chance(0.1)}
    return dataclasses.replace(script, options=script.options | options)
