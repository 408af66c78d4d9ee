import copy

import numpy as np
from ops.cases import case, data, raises, unsupported
from ops.table.numeric_inputs import routed

V, M, T = data(6), data(4, 6), data(2, 3, 4, dtype=np.float32)
F, MIXED, INTS = np.asfortranarray(T), T.transpose(1, 0, 2), data(5, dtype=np.int8)
LAYOUTS = (T, F, MIXED, T[:, ::-1, ::2])
TYPES = list(dict.fromkeys(np.dtype(code).type.__name__ for code in "?bBhHiIlLqQefdFD"))

CASES = [
    *(case(lambda x: [(np.array(x, order=o), np.asarray(x, order=o), x.copy(o)) for o in "CFAK"], x) for x in LAYOUTS),
    *(case(lambda x: [(x.astype(int, o), x.astype(x.dtype, o, copy=False)) for o in "CFAK"], x) for x in LAYOUTS),
    *(case(lambda x: (np.ascontiguousarray(x), np.asfortranarray(x), np.copy(x), x.copy()), x) for x in LAYOUTS),
    case(lambda x: (np.asanyarray(x), np.array(x, np.int16, ndmin=3), np.astype(x, bool), np.array(x, copy=False)), V),
    case(lambda s: (np.asarray(s), np.array(s, int), s.copy(), s.astype(int), np.copy(s)), np.float32(2.5)),
    case(lambda x, s: (np.array([x[0], s, 1]), np.array([x, -x], np.float32), np.array([[1, 2]]), np.array(s)), V, 0.1),
    case(lambda x: np.array(x, int, order="A"), MIXED),
    *(case(routed(copy.copy), x) for x in (*LAYOUTS, np.float32(2.5))),
    case(lambda: np.indices((2,), None)),
    case(lambda x: (np.ones(3), np.full(3, 2.5), np.ones_like(x), np.zeros_like(x), np.full_like(x, 7)), V),
    case(lambda x: x.astype(np.float32), V),
    raises(lambda x: np.array([x, x[1:]]), V),
    raises(lambda x: np.array(x, int, copy=False), V),
    raises(lambda x: x.astype(int, casting="safe"), V),
    raises(lambda: np.array([300], np.int8)),
    unsupported(lambda x: x.astype(object), V),
    unsupported(lambda z: z.astype(float), data(3, dtype=complex)),
    *(case(eval(f"lambda x, s: [np.{t}(v) for v in (x[0], x[1:], s, 3)]"), abs(INTS), 2.5) for t in TYPES),
    case(lambda x: (np.float64(x), np.float64(), np.float32([1, 2])), V),
    raises(lambda: np.uint8(-1)),
    case(lambda: (np.zeros(3), np.zeros((2, 3), np.int8, "F"), np.ones((), bool), np.ones((2, 0), np.complex64))),
    case(lambda: (np.ndarray((2, 3))[:0], np.ndarray((4, 2), "i2", order="F")[:0])),
    case(lambda: (np.empty((2, 3))[:0], np.full((2, 3), 7), np.full((2, 3), [1.5, 2, 3], int), np.full(2, 1j))),
    case(lambda x, s: (np.full((2, 6), x), np.full(3, s), np.full(3, s, np.float32), np.full(3, s, np.int8)), V, 2.7),
    *(case(lambda x: [(np.zeros_like(x, order=o), np.ones_like(x, int, o)) for o in "CFAK"], x) for x in LAYOUTS),
    case(lambda x, s: (np.full_like(x, s), np.zeros_like(x, shape=(4, 3, 2)), np.ones_like(x, shape=(2, 3))), F, 0.1),
    case(lambda x: np.empty_like(x)[:0], V),
    raises(lambda: np.zeros(-1)),
    raises(lambda: np.zeros(2.0)),
    raises(lambda x: np.full(4, x), V),
    case(lambda x, y, s: (x[::2].fill(s), y.fill(s)), V, INTS, 2.5),
    raises(lambda x: x.fill(300), INTS),
    unsupported(lambda x: x[0].fill(1), V),
    case(lambda x, y: (np.copyto(x[1:], y), np.copyto(x, 0, where=y > 0)), M, V),
    raises(lambda x, y: np.copyto(x, y[:5]), INTS, V),
    raises(lambda x: np.copyto(x, 0.5), INTS),
    case(lambda: (np.arange(5), np.arange(9, -3, -2, np.int8), np.arange(0), np.arange(3, dtype=np.float16))),
    case(lambda s: (np.arange(0.1, 7, s), np.arange(1, 9, s, dtype=np.float32), np.arange(-0.0, 5)), 0.3),
    raises(lambda: np.arange(0, 5, 0)),
    case(
        lambda a, b: (np.linspace(a, b), np.linspace(a, b, 7, False, True), np.linspace(0, 9, 5, dtype=int)), 0.1, 3.3
    ),
    case(lambda: (np.linspace(1, 2, 1, retstep=True), np.linspace(1, 2, 0), np.linspace(0, 1e-323, 9))),
    case(lambda x, d: (np.fft.fftfreq(7), np.fft.fftfreq(6, x[0] + 9), np.fft.rfftfreq(9, d=d)), data(3), 0.3),
    case(lambda x: np.fft.rfftfreq(7, x[0] + 9.1), data(3, dtype=np.float32)),
    raises(lambda d: np.fft.fftfreq(4, d), 0.0),
    case(lambda x: (np.linspace(x, 1, 4), np.linspace(0, x[0], 3, axis=-1)), T[0]),
    case(lambda: (np.logspace(0, 2, 7), np.geomspace(1, 9, 4))),
    case(lambda: (np.eye(3), np.eye(2, 4, 1, int, "F"), np.identity(2, bool), np.tri(3), np.tri(2, 4, -1, np.float32))),
    case(lambda: (np.tri(-1), np.tri(2, -3))),
    case(lambda x, v: (np.tril(x), np.triu(x, 1), np.tril(v, -2), np.triu(x * np.inf)), F, V),
    case(lambda x, v: (np.diag(x, 1), np.diag(v), np.diag(v, 2), np.diag(v, -1), np.diagflat(x[:2, :2])), M, V),
    raises(lambda x: np.diag(x), T),
    case(lambda x, y: (np.meshgrid(x, y), np.meshgrid(x, y, x, indexing="ij", sparse=True)), V, INTS),
    case(lambda x, y: np.meshgrid(x, y, sparse=True, copy=False), V, INTS),
    case(lambda: (np.mgrid[:3, 1:9:2], np.mgrid[0:1:5j, -1:1:0.3], np.mgrid[0:1:4j], np.ogrid[:3, 0:1:7j])),
    case(lambda: (np.indices((2, 3)), np.indices((2, 3), np.float32, sparse=True))),
    case(lambda x, s: (np.r_[x, 0, s, x[::-1]], np.r_[1:4, 0:1:3j], np.c_[x, x], np.c_[1:5, x]), T[0, 0], 0.1),
    unsupported(lambda x: np.r_["0,2", x, x], V),
    case(lambda i: np.ix_(i, [True, False, True], []), INTS),
    case(lambda x: (np.tril_indices(3), np.triu_indices(3, 1, 4), np.tril_indices_from(x), np.triu_indices_from(x)), M),
    case(lambda x: (np.diag_indices(3), np.diag_indices_from(x[:, :4])), M),
]
