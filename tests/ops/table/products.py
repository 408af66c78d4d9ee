import operator

import numpy as np
from ops.cases import case, data, raises, unsupported
from ops.table.numeric_inputs import BFLOAT16, INF, routed

V, M, S, T = data(4), data(3, 4), data(4, 4), data(2, 3, 4)
Z, LONG = data(3, 4, dtype=np.complex128), data(9)
SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (2, 4, 3)),
    ((2, 3, 4), (4,)),
    ((4,), (4,)),
    ((2, 1, 3, 4), (5, 4, 2)),
    ((3, 0), (0, 2)),
]


def einsum(subscripts, *arrays, **options):
    return case(lambda *arrays: np.einsum(subscripts, *arrays, **options), *arrays, strides=False)


def slid(a, v, mode):
    return case(lambda a, v: (np.convolve(a, v, mode), np.correlate(a, v, mode)), a, v)


CASES = [
    case(lambda x, y: (np.outer(x, y), np.cross(x, y)), data(3), data(3, seed=1)),
    *(case(lambda a, b: (a @ b, np.dot(a, b)), data(*p), data(*q, seed=1)) for p, q in SHAPES),
    *(case(lambda a: (a @ a.T, a.dot(a[0])), data(3, 4, dtype=dtype)) for dtype in [*"?bLefF", BFLOAT16]),
    case(lambda a, b: (np.matmul(a, b, dtype=np.float32), np.linalg.matmul(a, b), np.matmul(a, b, out=a)), M, S),
    case(lambda a: a @ a.mT, np.asfortranarray(data(2, 3, 2, 4))),
    case(routed(operator.imatmul), M, S),
    case(lambda a, out: (np.dot(a, 2.0), np.dot(a, a, out=out)), S, S + 1),
    case(lambda a, z: (np.inner(a, z), np.vdot(z, a), np.vdot(z, z.T), np.outer(a, z), np.kron(a, z[0])), M, Z),
    case(lambda z, v: (np.vecdot(z, v), np.linalg.vecdot(z, z, axis=0), np.linalg.outer(v, v)), Z, V),
    case(lambda z, v: (np.matvec(z, v), np.vecmat(z, z.T)), Z, V),
    case(lambda t, m: (np.tensordot(t, m), np.tensordot(m, t, ([1, 0], [2, 1])), np.tensordot(m, m, 0)), T, M),
    case(lambda m: (np.tensordot(m, m), np.linalg.tensordot(m, m.T, axes=1)), M),
    case(lambda t: (np.trace(t), t.trace(1, 1, 2), np.linalg.trace(t, offset=-1)), T),
    case(lambda v, s, m: (np.linalg.multi_dot([v, s, m.T, m]), np.linalg.multi_dot([m, v])), V, S, M),
    case(lambda s: [np.linalg.matrix_power(s, n) for n in range(7)], data(3, 3, dtype=np.int64)),
    raises(lambda a: a @ a, M),
    raises(lambda a: a @ 2, M),
    raises(lambda a: a[:, :1] @ a, M),
    raises(lambda a: np.tensordot(a, a, 1), M),
    einsum("ij,jk", M, S),
    einsum("bij,bkj->bik", T, T, optimize=True),
    einsum("...j,j", T, V),
    einsum("ij,jk,kl,l->i", M, S, S, V),
    einsum("ii,i->i", S, V),
    einsum("ij,ij->", Z, M),
    einsum("i,j", V * 0, -abs(V)),
    einsum("ij,j->ij", M[:, :1], V),
    einsum("ij,j", data(3, 4, dtype=np.int8), data(4, dtype=np.int8), dtype=np.int32),
    *(einsum(subscripts, S) for subscripts in ("ii", "ij->", "ij->j", "ji", "ii->i", "...")),
    case(lambda a, b, out: np.einsum(a, [0, 1], b, [1, 2], [0, 2], out=out), M, S, M + 1),
    raises(lambda a: np.einsum("ii", a), M),
    raises(lambda a: np.einsum("ij,jk", a, a), M),
    raises(lambda a: np.einsum("ij->k", a), M),
    *(slid(a, v, mode) for a, v in ((LONG, V), (V, LONG), (Z[0], V[:3])) for mode in ("full", "same", "valid")),
    slid(abs(LONG) + 1, np.array([1, INF, 2]), "full"),
    case(lambda a, v: (np.cross(a, v), np.cross(a.T, a.T + 1, axis=0), np.linalg.cross(v, a)), M.T, V[:3]),
    (unsupported if np.lib.NumpyVersion(np.__version__) < "2.5.0" else raises)(lambda a: np.cross(a, a), V[:2]),
]
