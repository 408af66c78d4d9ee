import numpy as np
from ops.cases import case, data, deprecated, raises, unsupported
from ops.table.numeric_inputs import INF, NAN, routed, special, with_nan

from jitfuse.ops.elementwise.pointwise import Truth

V, M, INTS, Z = data(6), data(4, 6), data(4, 6, dtype=np.int16), data(6, dtype=np.complex64)
F, ODD = np.asfortranarray(data(3, 4, 5, dtype=np.float32)), special(np.float64)
TABLE = np.array([-2.5, 0, 0.5, 0.5, 2, 3, 7])


def norms(x, order, axis):
    return case(lambda x: (np.linalg.norm(x, order, axis), np.linalg.norm(x, order, axis, True)), x, ulps=4)


CASES = [
    *(case(lambda x: (np.round(x), np.around(x, 1), x.round(-1)), x) for x in (ODD, F, INTS, Z, np.float32(2.25))),
    case(routed(round), np.float64(2.675), 2),
    unsupported(routed(round), np.float64(2.5)),
    *(case(lambda x: (np.isposinf(x), np.isneginf(x)), x) for x in (ODD, INTS)),
    *(deprecated("2.5.0", lambda x: np.fix(x), x) for x in (ODD, INTS)),
    *(case(lambda x: (np.isreal(x), np.iscomplex(x), np.angle(x), np.angle(x, True)), x, ulps=4) for x in (V, Z)),
    *(case(lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2)), special(t)) for t in "befD"),
    case(lambda x, s: np.nan_to_num(x, copy=False, neginf=s), ODD, -9.0),
    case(lambda x: np.sinc(x), np.array([0, -0.0, 0.25, -1.5, INF, NAN]), ulps=4),
    case(lambda p, x: (np.polyval(p, x), np.polyval([1, 2, 3], x)), V, INTS),
    case(lambda x, s: (np.isclose(x[:, None], x, equal_nan=True), np.isclose(x, s), np.isclose(s, x, 0.5)), ODD, 0.1),
    *(
        case(routed(Truth(function), lambda a, b, function=function: np.bool(function(a, b))), a, b)
        for function in (np.allclose, np.array_equal, np.array_equiv)
        for a, b in ((V, V + 1e-9), (V, V + 0), (with_nan(V), with_nan(V)), (V, V[None]))
    ),
    case(lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x > 0), np.diff(x, prepend=0, append=x)), INTS),
    case(lambda x: (np.ediff1d(x), np.ediff1d(x, to_end=[1, 2], to_begin=0)), M),
    *(case(lambda x, h: (np.gradient(x), np.gradient(x, h, axis=0, edge_order=2)), x, 0.1) for x in (F, INTS)),
    case(lambda x: (np.gradient(x, 2, 0.3), np.gradient(x, np.array([0, 1, 3, 4.5]), axis=0)), M),
    case(lambda y, x: (np.trapezoid(y), np.trapezoid(y, x), np.trapezoid(y, dx=0.5, axis=0)), M, V),
    raises(lambda x: np.gradient(x[:1]), V),
    raises(lambda x: np.diff(x[0]), V),
    *(norms(x, order, -1) for x in (F, Z, INTS) for order in (None, 0, 1, 2, 3, -1, INF, -INF)),
    *(norms(M, order, None) for order in (None, "fro", "nuc", 1, -1, 2, INF, -INF)),
    case(lambda x: (np.linalg.matrix_norm(x), np.linalg.vector_norm(x), np.linalg.vector_norm(x, axis=1, ord=1)), F),
    raises(lambda x: np.linalg.norm(x, "fro"), V),
    *(
        case(lambda a, v: (np.searchsorted(a, v), a.searchsorted(v, "right"), np.searchsorted(a, 0.5)), a, ODD)
        for a in (TABLE, TABLE[:0], TABLE[:1], np.sort(ODD), np.arange(5))
    ),
    case(lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), V, M),
    *(case(lambda x, b: (np.digitize(x, b), np.digitize(x, b, True)), ODD, bins) for bins in (TABLE, TABLE[::-1])),
    raises(lambda x: np.digitize(x, [1, 3, 2]), V),
    case(lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(x, xp, fp, -1, 1)), ODD, TABLE, data(7)),
    case(lambda x, xp, fp: (np.interp(x, xp, fp), np.interp(1, xp[:1], fp[:1])), ODD, TABLE, ODD[7:14]),
    unsupported(lambda x: np.interp(x, [0, 1], [2, 3], period=4), V),
]
