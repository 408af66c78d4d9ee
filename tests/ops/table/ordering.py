import numpy as np
from ops.cases import case, data, raises, sized_by_data, unsupported
from ops.table.numeric_inputs import routed, with_nan

V, M, KEYS = data(40), data(5, 12), data(6, 10, dtype=np.int16)
CUBE = with_nan(data(4, 11, 3))
STARTS = np.array([0, 2, 2, 4, 1])
_METHODS = """lower higher nearest midpoint inverted_cdf closest_observation averaged_inverted_cdf
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased""".split()  # noqa: SIM905

CASES = [
    case(lambda x: (np.sort(x, 0), np.sort(x.T), np.sort(x, None, "stable"), np.argsort(x, 1)), CUBE),
    case(lambda x: (np.sort(x), np.argsort(x, 0), np.argsort(x > 0, stable=True), np.sort(x * 1j)), KEYS),
    case(lambda x: (np.partition(x, [1, -2]), np.argpartition(x, 2, 0), x[1:].partition(3)), M),
    raises(lambda x: np.partition(x, 12), M),
    raises(lambda x: np.sort(x, 2), M),
    case(lambda x: (np.nanmedian(x, 1), np.nanmedian(x), np.nanpercentile(x, [10, 75], 1, keepdims=True)), CUBE),
    case(lambda x, q: (np.quantile(x, q, (0, 2)), np.nanquantile(x, q), np.percentile(x, 100, 1)), CUBE, 0.7),
    case(lambda x: [np.quantile(x, [0, 0.3, 0.5, 1], 1, method=method) for method in _METHODS], M),
    case(lambda x: (np.percentile(x, 30, 1), np.median(x.astype(np.uint64), 1)), KEYS),
    raises(lambda x: np.percentile(x, 101), V),
    case(lambda x, y: (np.isin(x, y), np.isin(x, y[:3], invert=True), np.isin(y, x.astype(int))), CUBE[1:2, :1], V),
    case(lambda x: (np.isin(x, x[0] // 2), np.isin(x, [1, 2])), KEYS),
    sized_by_data(lambda x: (np.unique(x), np.unique(x, True, True, True), np.unique(x, equal_nan=False)), CUBE),
    *(sized_by_data(routed(f), KEYS // 4) for f in (np.unique_all, np.unique_counts, np.unique_inverse)),
    sized_by_data(lambda x: np.unique(x[:, :2] // 40, True, True, True, axis=0), KEYS),
    *(sized_by_data(routed(f), KEYS, KEYS[1] // 2) for f in (np.union1d, np.setdiff1d, np.intersect1d)),
    sized_by_data(lambda x: (np.repeat(x, x[0] % 3, 1), np.delete(x, x[0] > 0, 1), np.delete(x, x[1] % 7)), KEYS),
    unsupported(lambda x: np.unique_values(x), KEYS),
    case(lambda x, v: np.place(x, x > 0, v[:3]), M, V),
    case(lambda x: np.place(x, x > 0, 7), KEYS),
    raises(lambda x: np.place(x, x[0] > 0, 7), M),
    case(lambda x, at: (np.add.reduceat(x, at, 1), np.maximum.reduceat(x.T, at, -1)), M, STARTS),
    case(lambda x, at: (np.add.reduceat(x, at), np.multiply.reduceat(x, at), np.fmin.reduceat(x, at)), KEYS, STARTS),
    case(lambda x, at: (np.maximum.reduceat(x, at), np.minimum.reduceat(x, at), np.fmax.reduceat(x, at)), V, STARTS),
    case(
        lambda x, at: (
            np.logical_and.reduceat(x, at), np.logical_or.reduceat(x, at), np.logical_xor.reduceat(x, at),
            np.bitwise_and.reduceat(x, at), np.bitwise_or.reduceat(x, at), np.bitwise_xor.reduceat(x, at),
        ),
        KEYS, STARTS,
    ),
    raises(lambda x, at: np.add.reduceat(x, at + 1), M, STARTS),
]  # fmt: skip
