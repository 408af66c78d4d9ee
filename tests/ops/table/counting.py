import numpy as np
from ops.cases import case, data, raises, unsupported

V, M, BYTES, ROWS = data(6), data(4, 6), data(6, dtype=np.int8), np.array([2, -1, 0, 2])
X, Y, W = (data(50, seed=seed) for seed in range(3))
SMALL, ALL, REST = data(50, dtype=np.int8), slice(None), slice(1, None)

CASES = [
    case(
        lambda x, i, y: (np.add.at(x, i, y), np.subtract.at(x, (i, i), 1), np.multiply.at(x, (ALL, i), 2)), M, ROWS, V
    ),
    case(lambda x, i: (np.maximum.at(x, i, x[:4]), np.minimum.at(x, [1, 1], [0, -9]), np.add.at(x, REST, 1)), V, ROWS),
    case(lambda x, i: [f.at(x, i, i * 99) for f in (np.bitwise_or, np.bitwise_xor, np.bitwise_and)], BYTES, ROWS),
    case(lambda x, i: [f.at(x, i, i > 0) for f in (np.logical_or, np.logical_and, np.add)], V > 0, ROWS),
    case(lambda x, i: np.add.at(x, i, 0.5), V.astype(np.float32), ROWS),
    unsupported(lambda x, i: np.add.at(x, i, 0.1), V.astype(np.float32), ROWS),
    raises(lambda x, i: np.add.at(x, i, x), V, ROWS),
    case(lambda x, b: (np.bincount([0, 3, 3, 1, 0, 3], x), np.bincount(b, minlength=256)), V, BYTES.view(np.uint8)),
    case(lambda i: np.bincount(i, minlength=99), abs(ROWS)),
    raises(lambda x: np.bincount([0, 1], x), V),
    case(lambda x, w: (np.histogram(x, 7, (-4, 3)), np.histogram(x, 4, (1, 1), True, w * w)), X, W),
    case(lambda x, i: (np.histogram(x.T, 5, (0.1, 7.3)), np.histogram(i, 3, (-9, 300))), M.astype(np.float32), SMALL),
    case(lambda x: (np.histogram(x, [-9, 0, 0, 2.5]), np.histogram(x, np.geomspace(0.25, 8, 61))), X),
    case(lambda x: (np.histogram(x, np.arange(-30, 30) / 4), np.histogram(x, np.arange(-30, 30) ** 3 / 64)), X),
    case(lambda x: (np.histogram(x[:0]), np.histogram_bin_edges(x, 3, (0, 1))), X),
    case(lambda x, y, w: np.histogram2d(x, y, [3, [-5, 0, 1]], [(-4, 4), None], weights=w), X, Y, W),
    case(lambda x: np.histogramdd(x.T, (2, 3, 1, 2), [(-8, 8)] * 4, True), M),
    raises(lambda x: np.histogram(x, 4, (1, 0)), X),
    raises(lambda x: np.histogram(x, 4, (0, np.inf)), X),
    raises(lambda x: np.histogram(x, [0, 2, 1]), X),
    raises(lambda x: np.histogram(x, 0, (0, 1)), X),
    raises(lambda i: np.histogram(i, 4, (-300, i.max())), SMALL),
    unsupported(lambda x: np.histogram(x, "auto"), X),
    unsupported(lambda x: np.histogram(x, 10, (1e16, 1e16 + 40)), X),
    case(lambda i, j: (np.ravel_multi_index((abs(i), 1), (3, 2)), np.ravel_multi_index(j, [5], "wrap")), ROWS, [[7]]),
    case(lambda i: np.ravel_multi_index((i, i[:, None]), (2, 3), ("clip", "wrap"), "F"), ROWS),
    raises(lambda i: np.ravel_multi_index((i, i), (3, 3)), ROWS),
]
