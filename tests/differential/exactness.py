"""When NumPy's answer is the only right one. A statement names the conditions under which it may be compared."""

import numpy as np

ULPS = 8  # of an approximate function: four for jitfuse, and four for NumPy


def _reals(*values):
    """The floats in these values, as one float64 array."""
    arrays = [x for x in map(np.asarray, values) if x.dtype.kind in "fc"]
    parts = [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])


def _units(x):
    """The sizes of the finite items, in the largest power of two (at most 1) that divides them all, or None."""
    x = abs(_reals(x, 0.0) if np.asarray(x).dtype.kind in "fc" else np.asarray(x, float).ravel())
    x = x[np.isfinite(x)]
    return next((x * scale for scale in (1, 16, 4096) if (np.rint(x * scale) == x * scale).all()), None)


def _exact_integers(dtype):
    return 2.0 ** np.finfo(dtype).nmant if dtype.kind in "fc" else np.inf


def summable(x, dtype=None):
    """No partial sum is rounded, in any order."""
    limit = _exact_integers(np.dtype(dtype or np.asarray(x).dtype))
    return limit == np.inf or ((units := _units(x)) is not None and units.sum() <= limit)


def addable(table, values, times):
    """No sum of an item of the table and this many of the values is rounded."""
    limit, units = _exact_integers(table.dtype), _units(np.append(table, values))
    return limit == np.inf or (units is not None and (times + 1) * units.max(initial=0) <= limit)


def multipliable(x):
    """No partial product is rounded, or overflows."""
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return x.dtype.kind != "c"
    x = abs(x[np.isfinite(x) & (x != 0)]).astype(float)
    fraction, exponent = np.frexp(x)
    return (fraction == 0.5).all() and abs(exponent - 1).sum() < np.finfo(np.float16).maxexp - 2


def contractible(a, b, terms=1):
    """No sum of this many products of their items is rounded."""
    dtype = np.result_type(a, b)
    if dtype.kind not in "fc":
        return True
    p, q = _units(a), _units(b)
    if p is None or q is None or (dtype.kind == "c" and not finite(a, b)):
        return False
    small = dtype != np.float16 or all((x == np.rint(x)).all() for x in [np.nan_to_num(_reals(a, b)) * 16])
    return small and 2 * terms * p.max(initial=1) * q.max(initial=1) <= _exact_integers(dtype)


def finite(*values):
    return np.isfinite(_reals(*values)).all()


def no_nan(*values):
    """The sign and payload of a NaN depend on the platform."""
    return not np.isnan(_reals(*values)).any()


def no_negative_zero(*values):
    """Which of two zeros is the larger depends on the platform."""
    x = _reals(*values)
    return not np.signbit(x[x == 0]).any()


def castable(x, dtype):
    """So does a float that the integer type cannot hold."""
    if np.dtype(dtype).kind not in "iu":
        return True
    x, info = _reals(x), np.iinfo(dtype)
    return ((x >= info.min) & (x < info.max)).all()


def settled(x):
    """An error of `ULPS` cannot change how an item rounds to an integer."""
    x = np.asarray(x)
    x = x[np.isfinite(x)]
    return (abs(abs(x - np.rint(x)) - 0.5) > 2 * ULPS * np.spacing(abs(x))).all()


def read_first(destination, source):
    """NumPy assigns along one axis with no copy, so with overlap at other strides it reads what it has written."""
    if np.ndim(destination) != 1 or not np.may_share_memory(destination, source):
        return True
    same_type = destination.dtype == source.dtype
    return source.ndim and (destination.strides[0] * source.strides[-1] < 0 or (
        same_type and destination.strides == source.strides[-1:] and destination.shape == source.shape[-1:]
    ))  # fmt: skip


def apart(a, b):
    return not np.may_share_memory(a, b)
