import numpy as np
from ops.cases import case, data, raises, unsupported

V, M, T, BYTES = data(6), data(4, 6), data(3, 4, 5), data(6, dtype=np.int8)
ROWS, GRID = np.array([2, -1, 0, 2]), np.array([[0, 1], [-2, 1]], np.int8)
FROZEN = np.broadcast_to(V, 6)


class Keys:
    """As `np.s_`, but traced, so that a key may hold arrays."""

    def __getitem__(self, key):
        return key


S = Keys()


def store(x, key, value):
    x[key] = value


def shifted(x):
    before = x[0, 0]
    x[1:] = x[:-1]
    x[:, ::-1] = x
    x.T[2] = -1
    return before, x[0, 0], x + x


BASIC = [0, -1, (), ..., None, S[1:], S[::-1], S[5:1], S[1, 2, 3], S[1, 2, 3, ...], S[..., None, -9:9:2], S[:, 1, ::-3]]
ADVANCED = [
    lambda i: i, lambda i: S[:, i], lambda i: S[i, i], lambda i: S[i, :, i], lambda i: S[1, :, i], lambda i: S[:, 1, i],
    lambda i: S[:, i, ..., i], lambda i: S[None, i, None], lambda i: S[i[..., None], [0, 3], ::-2], lambda i: S[[], 1],
    lambda i: S[[True, False, True], 1:], lambda i: S[True, 1], lambda i: S[..., np.arange(4, 0, -2)],
]  # fmt: skip

CASES = [
    *(case(lambda x, key=key: x[key], T) for key in BASIC),
    *(case(lambda x, s, key=key: store(x, key, s), T, 0.1) for key in BASIC),
    *(
        raises(lambda x, key=key: x[key], M)
        for key in (4, -5, S[0, 0, 0], S[..., ...], 1.0, S[::0], S[:1.0], "a", [0.5])
    ),
    case(lambda s: (s[()], s[...], s[None]), np.float32(2)),
    case(shifted, M),
    case(lambda a, b: (store(a, ..., b * 2), b + 1), V[1:], V[:-1]),
    case(lambda x, y: (store(x, S[:], y[None, None]), store(x, 0, 2.9), store(x, S[1:3], [1.5, -7])), BYTES, V),
    case(lambda x, y: (store(x, 0, y[1]), store(x, S[1:], y.sum())), BYTES, V),
    *(raises(lambda x, v=v: store(x, 0, v), BYTES) for v in (300, np.nan, 1j, [1, 2], np.int64(300))),
    *(raises(lambda x, s: store(x, S[:2], s), BYTES, s) for s in (np.float32(np.nan), np.float64(1e9), np.uint8(200))),
    raises(lambda x: store(x, S[:], x[1:]), V),
    raises(lambda x: store(x, 0, 1), FROZEN),
    *(case(lambda x, i, key=key: x[key(i)], x, i) for key in ADVANCED for x, i in ((T, ROWS), (T.copy("F"), GRID))),
    *(case(lambda x, i, key=key: store(x, key(i), x[key(i)].cumsum(0)), T, ROWS) for key in ADVANCED),
    case(lambda x, i: (x[i[0], i[1]], x[i[0]], x[i[0, ...]], x[np.arange(4), i]), M, ROWS),
    case(lambda x, i: (store(x, (i[0], i[1]), 9), store(x, i[2], x[1])), M, ROWS),
    case(lambda x, i: x[i], V, np.array([2**64 - 1, 3], np.uint64)),
    case(lambda x: (store(x, (np.arange(4), np.arange(4)), 0), store(x, [1, 1], x[2:])), M),
    *(raises(lambda x, i: x[i], V, i) for i in (np.array([0, 6]), np.array([-7]), np.uint64(2**64 - 1), V)),
    raises(lambda x, i: x[i, i[1:]], M, ROWS),
    raises(lambda x: x[[True, False]], V),
    case(lambda x, s: (store(x, x < 0, s), store(x, x[:, 0] > 1, x[0]), store(x, S[:, x[1] > 2], x[:, :1])), M, 0.5),
    case(lambda x: store(x, (1, slice(None), x[0, 0] > 0), x[0, :, 0]), T),
    raises(lambda x: store(x, x > 0, [[1]]), M),
    unsupported(lambda x: x[x > 0], V),
    unsupported(lambda x: store(x, x == x, -x), V),
    unsupported(lambda x: x[x.argmax(0)[0]], M),
    case(lambda x, i: (np.take(x, i), x.take(i, 1), np.take(x, 2, -1), x.take(i[0, 0]), x.take([1, 3], 0)), M.T, GRID),
    case(lambda x, i: (np.take(x, i, mode="wrap"), np.take(x, i, mode="clip")), V, BYTES),
    raises(lambda x, i: np.take(x, i), V, BYTES),
    case(lambda x, i: (np.take_along_axis(x, i[:, None], 1), np.take_along_axis(x, i, None)), M, ROWS),
    case(lambda x, i: np.put_along_axis(x, i[:, None], -x[:, :1], 1), M, ROWS),
    case(lambda x, i: (np.put(x, [0, 7, -1], [1, 2]), x.put(i, 5, mode="wrap")), M.T, BYTES),
    unsupported(lambda x, i: np.put(x, i, 0), V, ROWS),
    case(lambda x, v: (np.putmask(x, x > 0, v[:5]), np.putmask(v, v < 0, 0)), M, V),
    case(lambda x, y, s: (np.fill_diagonal(x, s), np.fill_diagonal(y[:, :3, :3], [1, 2])), M, T, 0.5),
    case(lambda x: (np.compress([0, 1, 1], x, 1), x.compress([True, False, True]), np.extract(np.eye(4, 6), x)), M),
    case(lambda x, i: (np.unravel_index(x.argmax(), x.shape), np.unravel_index(abs(i), (2, 2), "F")), M, GRID),
    raises(lambda i: np.unravel_index(i, (2, 2)), ROWS),
    case(lambda x: (np.put(x, [0, 0], [1, 2]), np.add.at(x[None], [0, 0, -1], 1)), data()),
    raises(lambda x: np.take_along_axis(x, [0], 0), V),
    unsupported(lambda x: np.compress(x > 0, x), V),
]
