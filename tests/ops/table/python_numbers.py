import math

import numpy as np
from ops.cases import case, data, raises
from ops.table.numeric_inputs import routed

from jitfuse.ops.core import registry
from jitfuse.ops.core.array import Array
from jitfuse.ops.scalars import python_numbers
from jitfuse.ops.shapes import tables

UNARY = "sqrt sin cos tan asin acos log log2 log10 log1p atanh exp exp2 expm1 sinh cosh atan tanh asinh cbrt fabs"


def of_a_sum(function, *more):
    return lambda x: routed(function)(x.sum(), *more)


def as_float(x):
    return routed(float)(x) if type(x) is Array else float(x)


def as_int(x):
    return routed(int)(x) if type(x) is Array else int(x)


def constant(like, *args):
    return tables.from_bytes(*args) if type(like) is np.ndarray else registry.call(tables.from_bytes, *args)


CASES = [
    *(case(of_a_sum(getattr(math, name)), np.array([0.25, 0.5]), ulps=4) for name in UNARY.split()),
    case(of_a_sum(math.acosh), np.array([2.0, 3.0]), ulps=4),
    *(case(of_a_sum(function, -1.5), data(3), ulps=4) for function in (math.atan2, math.copysign, math.hypot)),
    raises(of_a_sum(math.sqrt), np.array([-1.0])),
    raises(of_a_sum(math.exp), np.array([1e4])),
    *(case(lambda x: as_float(x.sum()), data(4, dtype=dtype)) for dtype in "fdi"),
    case(lambda x: (as_int((x > 0).sum()), as_int(x.argmax())), data(9)),
    case(lambda x: x[1:2].item(), data(3, dtype=np.float32)),
    case(lambda x: (routed(tables.rows)(x + 1, False), routed(tables.rows)(x[0] + 1, True)), data(3, 2)),
    case(lambda x: tuple(as_int(at) for at in np.unravel_index(x.argmax(), x.shape)), data(3, 4)),
    case(lambda x: x * constant(x, b"abcdef", np.dtype(np.int8), (3, 2)), data(3, 2)),
    case(lambda x: x * routed(python_numbers.carried)(x.sum()), data(3)),
]
CASES += [case(lambda x, f=f: routed(f)(x[0], x[1], x[2]), data(3, dtype=t)) for f in (min, max) for t in "fdi"]
CASES += [
    case(of_a_sum(test), np.array([x])) for test in (math.isnan, math.isinf, math.isfinite) for x in (1.0, np.inf)
]
