import numpy as np
from ops.cases import case, data, raises, unsupported

V, M, INTS = data(6), data(4, 6, dtype=np.float32), data(6, dtype=np.int8)
F, MODES = np.asfortranarray(M), ("constant", "edge", "reflect", "symmetric", "wrap")

CASES = [
    *(case(lambda x, y: [np.concatenate([x, y], axis) for axis in (0, -1, None)], F, y) for y in (M, F)),
    case(lambda x, i: (np.concatenate([x, i, [1], x[:0]]), np.concatenate([i, i], dtype=np.float32)), V, INTS),
    case(lambda x, out: np.concatenate([x[:2], x[2:]], out=out), INTS, V),
    raises(lambda x, y: np.concatenate([x, y]), V, M),
    raises(lambda x: np.concatenate([x, x], dtype=int), V),
    raises(lambda x: np.concatenate([x[0], x[1]]), V),
    raises(lambda: np.concatenate([])),
    *(case(lambda x: ([np.stack([x, -x], axis) for axis in (0, 1, -1)], np.stack(x, 1)), x) for x in (M, F)),
    raises(lambda x: np.stack([x, x[1:]]), V),
    case(lambda x, v: (np.hstack([v, 1]), np.hstack([x, x]), np.vstack([x, v]), np.dstack([v, v])), F, V),
    case(lambda x, v: (np.column_stack([v, x.T]), np.append(x, 1), np.append(x, [v], 0)), M, V),
    case(lambda x, v: (np.block([[x, x[:, :1]], [v, 7]]), np.block([v, 1]), np.block(x)), F, V),
    raises(lambda v: np.block([v, [v]]), V),
    *(
        case(lambda x, m=m: (np.pad(x, 1, m), np.pad(x.T, ((0, 2), (3, 1)), m), np.pad(x, (40, 9), m)), M)
        for m in MODES
    ),
    case(lambda x, s: (np.pad(x, 1, constant_values=s), np.pad(x, 1, constant_values=((1, 2), (3, 4)))), M, 0.1),
    case(lambda x: np.pad(x, (1, 2), constant_values=(-1, 2.5)), INTS),
    raises(lambda x: np.pad(x, -1), V),
    raises(lambda x: np.pad(x, 1.0), V),
    raises(lambda x: np.pad(x, 1, "edge", constant_values=1), V),
    raises(lambda x: np.pad(x[:0], 1, "wrap"), V),
    unsupported(lambda x: np.pad(x, 1, "mean"), V),
    unsupported(lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), V),
    *(
        case(lambda x: (np.roll(x, 7), np.roll(x, -1, 1), np.roll(x, (1, 2), (0, 1)), np.roll(x, 4, 0)), x)
        for x in (M, F)
    ),
    case(lambda x: (np.stack([x[0], *x[::-2], x[1]], 1), np.concatenate([*x, *[x[3]] * 13])), data(30, 3)),
    case(lambda x: np.hstack([x[i : i + 4, ::2].T for i in range(20)]), data(30, 3)),
    case(lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x[1:], 0)), M),
    case(lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 3)), np.tile(x, 1), np.tile(x, 0)), F),
    case(
        lambda x: (np.repeat(x, 2), x.repeat(3, 0), np.repeat(x, [0, 2, 1, 3], 0), np.repeat(x, np.arange(24) % 3)), F
    ),
    case(lambda x, counts: np.repeat(x, counts), V, abs(INTS)),
    raises(lambda x: np.repeat(x, -1), V),
    raises(lambda x: np.repeat(x, [1, 2]), V),
    case(lambda x: (np.resize(x, (5, 7)), np.resize(x, 3), np.resize(x[:0], 2)), F),
    *(case(lambda x, at=at: (np.delete(x, at, 1), np.delete(x, at)), M) for at in (0, -1, [1, 3], slice(1, None, 2))),
    raises(lambda x: np.delete(x, 6), V),
    case(lambda x, v: (np.insert(x, 1, v, 0), np.insert(x, 3, 0.5), np.insert(x, [4, 0, 4], v[:3], 1)), F, V),
    raises(lambda x: np.insert(x, 7, 0), V),
]
