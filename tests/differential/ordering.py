"""Statements that sort, select, find sets, transform and solve."""

import math

from differential.builder import Rejected

_METHODS = ["linear"] * 4 + ["lower", "nearest", "midpoint", "inverted_cdf", "closest_observation", "hazen"]


def _filled(g, kinds):
    if not g[a := g.array(1, kinds)].size:
        raise Rejected
    return a


def _sort(g):
    a = _filled(g, "biufc")
    n, before = g[a].shape[axis := g.axis(a)], ":, " * axis
    k = g.rng.randrange(n)
    whole = g.one_of(
        f"np.sort({a}, {axis})", f"np.argsort({a}, {axis})", f"np.argsort({a}, {axis}, kind='stable')",
        f"np.sort({a}, {axis}, stable=True)", f"np.partition({a}, {k}, {axis})", f"np.argpartition({a}, {k}, {axis})",
    )  # fmt: skip
    part = g.one_of("", "", f"[{before}{k}].copy()", f"[{before}:3].copy()", f"[{before}:-4:-1].copy()")
    name = g.let(whole + part)
    if not part:  # a view that was all that is left of it would be dense, unlike NumPy's
        g.ends.append(name)


def _statistic(g):
    a = _filled(g, "iuf")
    axis, nan = g.one_of(g.axis(a), g.axis(a), None), g.one_of("", "nan")
    if axis is not None and g.chance(0.3):
        width = min(g[a].shape[axis], g.one_of(3, 8, 33))
        a, axis = f"np.lib.stride_tricks.sliding_window_view({a}, {width}, {axis})", -1
    if nan and axis is not None and g[a].size > 300 * g[a].shape[axis]:  # NumPy takes them a row at a time
        raise Rejected
    q, method = g.one_of(0, 30, 50, 100, 12.5, [10, 80]), g.rng.choice(_METHODS)
    result = g.one_of(f"np.{nan}median({a}, {axis}) + 0", f"np.{nan}percentile({a}, {q}, {axis}, method={method!r})")
    g.let(f"np.copy({result}, order='C')")


def _sets(g):
    a, b = _filled(g, "biuf"), _filled(g, "biuf")
    flags = ", ".join(str(g.chance(0.5)) for _ in range(3))
    found = g.one_of(
        f"np.unique({a}, {flags})", f"np.unique({a}, {flags})", f"np.unique({a}, {flags}, axis={g.axis(a)})",
        f"np.unique_all({a})", f"np.isin({a}, {b})", f"np.isin({a}, {b}[{b} > 0], invert=True)",
        f"np.{g.one_of('union1d', 'setdiff1d', 'intersect1d')}({a}, {b})",
    )  # fmt: skip
    g.ends.append(g.let(found, pool=False))


def _selection(g):
    a = _filled(g, "biuf")
    n, axis = g[a].shape[axis := g.axis(a)], axis
    at = g.index((n,), n)
    found = g.one_of(
        f"{a}[{a} > 0][1:]", f"{a}[np.where({a} > 0)] + 1", f"np.extract({a} < 1, {a})", f"np.sort({a}[{a} > 1])",
        f"np.argwhere({a} > 0)", f"np.repeat({a}, {at} % 3, {axis})", f"np.delete({a}, {at} % 2 == 0, {axis})",
        f"np.delete({a}, {at}, {axis})", f"np.{g.one_of('add', 'minimum')}.reduceat({a}, {at}[:9] % {n}, {axis})",
    )  # fmt: skip
    g.require(f"no_negative_zero({a})")
    g.ends.append(g.let(found, pool=False))


def _write(g):
    a = g.array(1, "biuf", writeable=True)
    g.do(
        g.one_of(
            f"np.place({a}, {a} > 1, {a}.flatten()[:3])",
            f"{a}.sort({g.axis(a)})",
            f"{a}[np.nonzero({a} > 0)] = 1",
            f"{a}[np.where({a} > 0)] *= {a}.dtype.type(2)",
        )
    )
    g.pool.append(a)


def _transform(g):
    a = _filled(g, "iufc")
    name, norm = g.one_of("fft", "ifft", "rfft", "irfft", "hfft"), g.one_of(None, "ortho")
    along_one = f"np.fft.{name}({a}, {g.one_of(None, None, 6, 15)}, {g.axis(a)}, {norm!r})"
    g.let(g.one_of(along_one, along_one, f"np.fft.{g.one_of('fft', 'ifft', 'rfft', 'irfft')}n({a})"))


def _matrices(g):
    """The matrices have a dominant diagonal and negative items off it, so that no step cancels digits."""
    a, n = _filled(g, "biuf"), g.one_of(2, 3, 4, 5, 9)
    shape = (*g.one_of((), (3,), (2, 9)), n, n)
    signs = f"np.resize({a} > 0, {math.prod(shape)}).reshape({shape})"
    m = g.let(f"np.where(np.eye({n}, dtype=bool), 1.5, -(1 + {signs}) / {8 * n})", pool=False)
    turned = f"{m}[..., ::-1, :]"
    result = g.one_of(
        f"inv({turned})", f"solve({turned}, np.arange(1, {n + 1}))", f"solve({m}, abs({m}))", f"det({turned})",
        f"slogdet({m})", f"cholesky({m}).sum(-1)", f"eigvalsh({m})", f"svdvals({m})",
    )  # fmt: skip
    g.let(f"np.linalg.{result}", ulps=8 * n)


def statement(g):
    g.one_of(_sort, _sort, _statistic, _statistic, _sets, _selection, _selection, _write, _transform, _matrices)(g)
