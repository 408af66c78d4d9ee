import numpy as np
from ops.cases import case, data, raises, unsupported

V, M, T, Z = data(6), data(4, 6), data(2, 3, 4), data(3, 4, dtype=np.complex64)
F, GAPS, ONES, EMPTY = np.asfortranarray(T), data(8, 12)[::2, ::-2], data(1, 3, 1), data(0, 3)
POINT, SCALAR = data(), np.float32(2.5)


def write_through(view, x):
    view[...] = np.arange(1, view.size + 1).reshape(view.shape)
    return x


CASES = [
    case(lambda x: (x.T, x.mT, x.transpose(1, 0, 2), x.transpose((2, 0, 1)), np.transpose(x, axes=(0, -1, 1))), T),
    case(lambda x: (np.swapaxes(x, 0, -1), x.swapaxes(1, 1), np.moveaxis(x, [0, 1], [2, 0]), np.rollaxis(x, 2)), F),
    case(lambda x: (np.matrix_transpose(x), np.linalg.matrix_transpose(x)), GAPS),
    case(lambda x: (x.T, x.transpose(), np.squeeze(x), x.reshape(()), x.reshape(1), x.ravel(), np.flip(x)), SCALAR),
    case(lambda x: (x.T, x.transpose(), np.squeeze(x), x.reshape(()), x.reshape(1), x.ravel(), np.flip(x)), POINT),
    case(lambda x, y: (x.squeeze(), np.squeeze(x, 0), np.squeeze(y), np.expand_dims(y, (0, -1))), ONES, M),
    case(lambda x, y, s: (np.atleast_1d(x), np.atleast_2d(x, y, s), np.atleast_3d(x, y, s)), V, M, SCALAR),
    raises(lambda x: x.transpose(0, 0, 1), T),
    raises(lambda x: x.squeeze(1), ONES),
    raises(lambda x: x.mT, V),
    raises(lambda x: np.expand_dims(x, 2), V),
    *(case(lambda x: (x.reshape(-1), x.reshape(2, -1), np.reshape(x, (2, 2, 6))), x) for x in (M, T, F, GAPS)),
    *(case(lambda x: [x.reshape(6, 4, order=order) for order in "CFA"], x) for x in (T, F, GAPS)),
    *(case(lambda x: [(np.ravel(x, o), x.flatten(o)) for o in "CFAK"], x) for x in (T, F, T.swapaxes(0, 1), GAPS)),
    case(lambda x: (x.reshape(3, 0, 5), x.reshape(-1, 1), x.ravel()), EMPTY),
    case(lambda x: (x[::2].ravel(), x[::2].reshape(-1)), V),
    case(lambda x: write_through(x.reshape(3, 8)[1:, 2:7], x), M),
    case(lambda x: write_through(x.T.reshape(-1), x), M),
    raises(lambda x: x.reshape(5, -1), M),
    raises(lambda x: x.reshape(-1, -1), M),
    raises(lambda x: x.reshape(0, -1), EMPTY),
    raises(lambda x: x.reshape(24.0), M),
    case(lambda x, y: (np.broadcast_to(x, (2, 4, 6)), np.broadcast_to(x, 6), np.broadcast_arrays(x, y)), V, M),
    raises(lambda x: np.broadcast_to(x, (6,)), M),
    raises(lambda x: write_through(np.broadcast_to(x, (1, 6)), x), V),
    case(lambda x: (np.flip(x), np.flip(x, (0, -1)), np.flipud(x), np.fliplr(x)), T),
    case(lambda x: [np.rot90(x, k, (2, 0)) for k in range(-1, 5)], T),
    raises(lambda x: np.fliplr(x), V),
    case(lambda x: (x.diagonal(), np.diagonal(x, -1, 2, 1), x.diagonal(9), np.linalg.diagonal(x, offset=1)), T),
    raises(lambda x: x.diagonal(0, 1, 1), M),
    case(lambda x: (np.split(x, 3, -1), np.split(x, [1, -1, 2]), np.array_split(x, 4, axis=1)), M),
    case(lambda x, v: (np.hsplit(x, 3), np.hsplit(v, 2), np.vsplit(x, 2), np.dsplit(x, [1])), T, V),
    *([case(lambda x, v: (np.unstack(x, axis=1), np.unstack(v)), T, V)] if hasattr(np, "unstack") else []),
    raises(lambda x: np.split(x, 4), V),
    raises(lambda x: np.array_split(x, 0), V),
    case(lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3))[::2], GAPS),
    case(lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 1), writeable=True), M),
    raises(lambda x: np.lib.stride_tricks.sliding_window_view(x, 7), V),
    case(lambda x: np.lib.stride_tricks.as_strided(x, (3, 2, 2, 3), (48, 16, 48, 8)).copy(), M),
    case(lambda x: np.lib.stride_tricks.as_strided(x.copy("F")[1:], (3, 2), (32, -8), writeable=False), M),
    unsupported(lambda x: np.lib.stride_tricks.as_strided(x, (4,), (8,)), V[:3]),
    unsupported(lambda x: np.lib.stride_tricks.as_strided(x, (2,), (16,)), GAPS),
    *(case(lambda z: (z.real, z.imag, np.real(z), np.imag(z)), z) for z in (Z, Z.T, M.T, SCALAR, np.complex64(1j))),
    case(lambda z: (write_through(z.imag[1:], z), write_through(z.T.real[0], z)), Z),
    case(lambda x: (x.view(), x.view(np.int64), x.view(np.int64).view(np.float64), (x > 0).view(np.uint8)), GAPS),
    case(lambda x: write_through(x.view(np.uint64)[1:], x), M),
    unsupported(lambda x: x.view(np.uint8), M),
    unsupported(lambda x: write_through(x.view(np.uint8), x), M > 0),
    case(lambda x, s: (np.shape(x), np.ndim([x, x]), np.size(x), np.size(x, 1), np.shape(s), np.isfortran(x)), F, 0.5),
    case(lambda x, s: (np.isscalar(x), np.isscalar(x[0]), np.isscalar(s), np.iterable(x), np.iterable(s)), V, 0.5),
    case(lambda z, s: (np.iscomplexobj(z), np.isrealobj(z), np.result_type(z, s), np.common_type(z)), Z, 0.5),
    case(lambda x: np.can_cast(x.dtype, np.float32), V),
]
