"""What the tables of the numeric families share."""

import ml_dtypes
import numpy as np

from jitfuse.ops.core import registry
from jitfuse.ops.core.array import Array, Weak

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
NAN, INF = np.nan, np.inf


def special(dtype):
    """The values at which a function is most likely to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 3, 7, 12, 64, info.max, *([info.min, -1, -7] if info.min else [])], dtype)
    info = ml_dtypes.finfo(dtype)
    if dtype.kind == "c":
        part = np.array([0, -0.0, 1, -2.5, 89, INF, -INF, NAN], info.dtype)
        return np.stack(np.meshgrid(part, part), -1).view(dtype).ravel()
    ends = [info.max, -info.max, float(info.max) ** 0.51, float(info.max) ** 0.68, info.tiny, info.smallest_subnormal]
    return np.array([0, -0.0, 1, -1, 0.5, 2, 3, -2.5, 0.1, 7.3, -49, INF, -INF, NAN, *ends], dtype)


def every_pair(a, b):
    return np.repeat(a, len(b)), np.tile(b, len(a))


def with_nan(x):
    """A copy with a NaN in every fifth item."""
    x = x.copy("K")
    x.flat[1::5] = NAN
    return x


def routed(function, plain=None):
    """For a callable that NumPy would not hand to an `Array`: SciPy's, an in-place operator, a builtin."""

    def call(*args, **kwargs):
        is_traced = any(type(x) in (Array, Weak) for x in args)
        return registry.call(function, *args, **kwargs) if is_traced else (plain or function)(*args, **kwargs)

    return call
