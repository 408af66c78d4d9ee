import numpy as np
from ops.cases import case, data, raises


def exact(size, *stack):
    """Matrices that need pivoting, and whose elimination rounds nothing."""
    lower = np.tril(np.sign(data(*stack, size, size)), -1) / 2 + np.eye(size)
    return (lower @ lower.mT)[..., np.roll(np.arange(size), 1), :]


GENERAL = data(2, 18, 18)

CASES = [
    *(
        case(
            lambda a, b: (np.linalg.inv(a) + 0, np.linalg.solve(a, b) + 0, np.linalg.solve(a, b[:, 0]) + 0),
            a,
            data(a.shape[-1], 2),
        )
        for a in (exact(2), exact(3, 9), exact(6, 3).astype(np.float32))
    ),
    *(
        case(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), a, ulps=4)
        for a in (exact(2) * 1.5, exact(5, 2) * 1.125)
    ),
    *(
        case(lambda a: (np.linalg.cholesky(a) + 0, np.linalg.cholesky(a, upper=True) + 0), a, ulps=16)
        for a in (np.eye(3) + 0.5, (np.eye(5) + 0.5) * np.arange(1, 4)[:, None, None])
    ),
    case(
        lambda a: (np.linalg.inv(a), np.linalg.solve(a, a[0, 0]), np.linalg.det(a), np.linalg.slogdet(a * 1j)), GENERAL
    ),
    case(
        lambda a: (np.linalg.eigh(a), np.linalg.eigvalsh(a, "U"), np.linalg.eigh(a + 1j)),
        GENERAL[:, :4, :4].astype(np.float32),
    ),
    case(
        lambda a: (
            np.linalg.svd(a),
            np.linalg.svd(a * 1j, False),
            np.linalg.svdvals(a),
            np.linalg.svd(a, compute_uv=False),
        ),
        data(3, 2, 4),
    ),
    raises(lambda a: np.linalg.inv(a * 0), exact(3)),
    raises(lambda a: np.linalg.cholesky(-a), np.eye(7)),
    raises(lambda a: np.linalg.solve(a, a), data(3, 4)),
    case(lambda x: (np.fft.fft(x, 5, 0, "ortho"), np.fft.irfft(x, 7, norm="forward"), np.fft.rfft(x, 9)), data(6, 8)),
    case(lambda x: (np.fft.fft(x), np.fft.ifft2(x), np.fft.rfftn(x, (4, -1), (1, 0))), data(6, 8, dtype=np.float32)),
    raises(lambda x: np.fft.rfft(x * 1j), data(6)),
]
