import numpy as np
from ops.cases import case, data, raises, unsupported
from ops.table.numeric_inputs import INF, NAN, with_nan

from jitfuse.ops.elementwise.ufuncs import UFUNCS

V, M, T, EMPTY = data(8), data(4, 8), data(2, 4, 4, dtype=np.float32), data(3, 0)
F, MASK, SMALL = np.asfortranarray(T), np.arange(8) % 2 == 0, np.array([[3, 1, 2], [1, 2, 2]])
INPUTS = [T, F, M[::-1, ::2], with_nan(M), *(data(2, 4, dtype=dtype) for dtype in "?bBle")]


def along_axes(name, x, ulps=0):
    function = getattr(np, name)
    return case(lambda x: (function(x), function(x, 0), function(x, axis=-1, keepdims=True)), x, ulps=ulps)


def methods_of(ufunc):
    x = SMALL > 1 if np.asarray(ufunc(1, 1)).dtype == bool else SMALL
    yield case(lambda x: ufunc.outer(x, x[0]), x, ulps=4)
    if ufunc is np.ldexp:  # its result is not of its exponent's type
        yield raises(lambda x: ufunc.accumulate(x), x)
        yield case(lambda x: ufunc.reduce(x, 1), x)
    elif ufunc.nout == 1:
        yield case(lambda x: (ufunc.reduce(x), ufunc.reduce(x, 1, keepdims=True), ufunc.accumulate(x, 1)), x)


CASES = [
    *(each for ufunc in UFUNCS if ufunc.nin == 2 for each in methods_of(ufunc)),
    *(along_axes(name, x) for name in ("sum", "any", "all", "argmax", "argmin", "mean", "nansum") for x in INPUTS),
    *(along_axes(name, x) for name in ("max", "min", "amax", "amin", "nanmax", "nanmin", "nanmean") for x in INPUTS),
    *(along_axes(name, x, 4) for name in ("var", "std", "nanvar", "nanstd", "average") for x in INPUTS),
    *(along_axes(name, x[:, :2]) for name in ("prod", "nanprod", "ptp") for x in INPUTS[2:4]),
    *(along_axes(name, with_nan(M)) for name in ("nanargmax", "nanargmin", "count_nonzero")),
    *(along_axes(name, data(2, 4, dtype=np.complex64), 4) for name in ("sum", "prod", "max", "mean", "var")),
    *(case(lambda x: (np.cumsum(x), x.cumsum(0), np.nancumsum(x, -1)), x) for x in INPUTS),
    *(case(lambda x: (np.cumprod(x, 0), x[0, :2].cumprod(), np.nancumprod(x, 0)), x) for x in INPUTS),
    case(lambda x: (np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x[0])), SMALL),
    case(lambda x: (x.sum((0, 2)), x.sum(()), x.prod(0), x.max((1, 0)), x.min(), x.argmax(1), x.argmin()), F),
    case(lambda x: (x.any(0), x.all(), x.mean(1), x.var(0), x.std(1, ddof=2)), T, ulps=4),
    case(lambda x: (x.sum(), x.sum(0), x.max(), x.mean(), x.argmax(), x.cumsum(), x.var()), np.float32(-0.0)),
    case(lambda x: (x.sum(1), x.prod(1), x.all(1), x.max(0), x.max(1, initial=2), x.cumsum(1)), EMPTY),
    case(lambda x: (x.sum(dtype=np.int8), x.mean(dtype=np.float32), x.cumsum(dtype=float)), data(64, dtype=np.int16)),
    case(lambda x, m: (x.sum(1, where=m), x.max(where=m, initial=-INF), x.mean(1, where=m), x.var(where=m)), M, MASK),
    case(lambda x, s: (x.sum(initial=s), x.min(0, initial=s), x.var(1, mean=x.mean(1, keepdims=True))), M, 0.5),
    case(lambda x, out: (x.sum(0, out=out), x.cumsum(1, out=x)), M, V),
    case(lambda x: (np.cumsum(x), x.cumsum(), x.prod(), np.linalg.norm(x)), V),
    case(lambda x: (x.var(), x.std()), V + 2.0**30),
    case(lambda x, w: np.average(x, 1, w, returned=True), M, abs(V) + 1),
    case(lambda x, y: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], y), np.cov(y)), M, V, ulps=4),
    case(lambda x: (np.corrcoef(x), np.corrcoef(x[0])), M, ulps=4),
    raises(lambda x: x.max(1), EMPTY),
    raises(lambda x: x.argmax(1), EMPTY),
    raises(lambda x: x.sum(2), M),
    raises(lambda x: x.sum((0, 0)), M),
    raises(lambda x, m: x.max(where=m), V, MASK),
    raises(lambda x: np.nanargmax(x), np.full(3, NAN)),
    raises(lambda x: np.average(x, weights=x * 0), V),
    unsupported(lambda x: x.mean(), EMPTY),
    unsupported(lambda x: x.var(ddof=8), V),
    unsupported(lambda x, out: x.sum(0, out=out), M, V.astype(np.float32)),
]
