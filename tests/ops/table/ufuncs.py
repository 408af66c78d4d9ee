import operator

import numpy as np
from ops.cases import case, data, raises, unsupported
from ops.table.numeric_inputs import BFLOAT16, INF, NAN, every_pair, routed, special

from jitfuse.ops.elementwise.ufuncs import UFUNCS

APPROXIMATE = """exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh
    arccosh arctanh cbrt hypot logaddexp logaddexp2 power float_power"""

V, M, INTS, BYTES = data(6), data(4, 6), data(6, dtype=np.int32), special(np.uint8)
V32, MASK, Z = data(6, dtype=np.float32), data(6, dtype=bool), data(6, dtype=np.complex64)
F, SCALAR = np.asfortranarray(data(2, 3, 4)), np.float64(2.5)


def on_special_values(ufunc, dtype):
    name, x = ufunc.__name__, special(dtype)
    if name in ("maximum", "minimum", "fmax", "fmin") and x.dtype.kind in "fV":
        x = np.delete(x, 1)  # which of two zeros wins depends on the platform
    if name == "reciprocal" and x.dtype.kind in "biu":
        x = x[1:]  # and so does infinity as an integer
    args = (x,) if ufunc.nin == 1 else every_pair(x, x[x >= 0] if name == "power" and x.dtype.kind == "i" else x)
    try:
        result = ufunc.resolve_dtypes((x.dtype,) * ufunc.nin + (None,) * ufunc.nout)[-1]
    except TypeError:
        return raises(lambda *args: ufunc(*args), *args)
    ulps = (1 if result.itemsize == 2 else 4) * (name in APPROXIMATE.split() or x.dtype.kind == "c")
    return case(lambda *args: ufunc(*args), *args, ulps=ulps)


def binary(name, *args, **options):
    return case(routed(getattr(operator, name)), *args, **options)


def raised_to(exponent, x):
    return case(lambda x: (x**exponent, np.power(x, exponent), x[1] ** exponent, x[-8] ** exponent), x, ulps=4)


ARITHMETIC = ["add", "sub", "mul", "floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift"]
EXPONENTS = [0, 1, 2, 3, 4, 5, -1, -2, -3, 0.5, -0.5, 1.5, -1.5, 2.5, 2.0, np.float32(0.5), np.int64(2)]

CASES = [
    *(on_special_values(ufunc, dtype) for ufunc in UFUNCS for dtype in [*"?bBhHiIlLefdFD", BFLOAT16]),
    # Promotion.
    *(case(lambda a, b: (a + b, a / b, a < b, a == b), *every_pair(special(p), special(q))) for p, q in
      ["bB", "lL", "Lb", "hf", "if", "?e", "fd"]),
    case(lambda x, s: (x * 0.1, x * s, s - x, x > s, x + np.float64(0.1), x * 1j, x + True), V32, 0.1),
    case(lambda x: (x < 300, x == -1, x != 2**70, np.greater(-1, x), x / 300, x + 255), BYTES),
    case(lambda x: (x + x, x * x, ~x, x + 1, x**2, abs(x)), MASK),
    case(lambda x, s: (x + s, np.sqrt(x), -x, x > 1, routed(np.square)(s), routed(np.add)(s, 1)), SCALAR, 3.0),
    case(lambda x: (x + 2048 - 2048, x * 300 / 300), special(np.float16)),
    raises(lambda x: x + 256, BYTES),
    raises(lambda x: x - x, MASK),
    raises(lambda x: np.logical_and(x, 2**70), V),
    raises(lambda x, y: x + y.T, V, M),
    # Layout and keywords.
    case(lambda x, e: (x + x, -x.T, +x, x * [1, 2, 3, 4], np.add(x, 1, order="C"), np.isnan(e), e * 2), F, INTS[:0]),
    case(lambda x, y: (np.add(x, y, dtype=np.float32), np.add(x, y, dtype=np.int8, casting="unsafe")), V, INTS),
    case(lambda x, y, out: (np.multiply(x, y, out=out), np.negative(out, out)), V32, INTS, M[::-1]),
    case(lambda x, out, mask: np.divide(1, x, out=out, where=mask), V, V32, MASK),
    case(lambda x, y: np.divmod(x, y, out=(y, x)), V, V + 100),
    case(lambda x: np.add(x[1:], x[:-1], out=x[:-1]), V),
    raises(lambda x, out: np.add(x, 1, out=out), V, INTS),
    raises(lambda x, out: np.add(x, 1, out=out), M, V),
    unsupported(lambda x, mask: np.add(x, 1, where=mask).shape, V, MASK),
    # Operators.
    *(binary(name, INTS, INTS % 5) for name in [*ARITHMETIC, "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]),
    *(binary("i" + name.rstrip("_"), INTS, INTS % 5) for name in [*ARITHMETIC, "pow"]),
    *(binary(name, INTS) for name in ("neg", "pos", "abs", "invert")),
    binary("itruediv", V32, V),
    binary("iadd", SCALAR, V),
    binary("ipow", special("f"), 1.0),  # then halved, to a square root: NumPy's other powers vary with the processor
    case(lambda x, z: (divmod(x, 0.75), divmod(7, x), x.conj(), z.conjugate()), V, Z),
    raises(routed(operator.iadd), INTS, 0.5),
    unsupported(lambda n: n * [1, 2], np.int64(2)),
    unsupported(routed(operator.mul), 1j, SCALAR),
    # Powers.
    *(raised_to(exponent, special(dtype)) for exponent in EXPONENTS for dtype in "efd"),
    *(case(lambda x, e: (x**e, x[1] ** e), special("d"), e, ulps=4) for e in (0.5, 1.7, np.float64(0.5))),
    case(lambda x: (x**0, x**1, x**13, 2 ** (x & 7)), special("l")),
    raises(lambda x: x**-1, INTS),
    raises(lambda x: 2**x, special("l")),
    # Choosing.
    case(lambda x, s: (np.where(x > 0, x, 0), np.where(x, 1, 0.5), np.where(x < 0, s, x)), special("f"), 0.1),
    case(lambda x, y: (np.where(x > 1, x, x), np.where(y > 0, y, x)), SCALAR, F),
    case(lambda x: np.where(x > 0, x, 2.5), special(BFLOAT16)),
    unsupported(lambda x: np.where(x > 0), V),
    case(lambda x: (np.clip(x, -1, 1), x.clip(2), x.clip(max=0.5)), special("f")),
    case(lambda x: (np.clip(x, 3, 2), np.clip(x, NAN, INF)), special("f")),
    case(lambda x: (np.clip(x, -5, 300), np.clip(x, 1, 7.5), np.clip(x, 1, 5, out=x)), BYTES),
    case(lambda x, y: np.select([x > 1, y > 0], [x, y], -1), M, INTS),
    case(lambda i, x: (np.choose(i % 2, [x, 7]), i.choose([x, -x, 0], mode="wrap")), INTS, V32),
    case(lambda i, x: np.choose(i, [x, 1, 2], mode="clip"), INTS, M),
    raises(lambda i, x: np.choose(i, [x, x]), INTS, V),
]  # fmt: skip
