import importlib

import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
from ops.cases import case, data, raises, unsupported
from ops.table.numeric_inputs import INF, routed, special, with_nan

from jitfuse.ops.hosted import HOSTED

V, M, KERNEL = data(32), data(6, 8), data(3, 3)
_OF_TWO = scipy.special.rel_entr, scipy.special.xlogy, scipy.special.xlog1py
SQUARE, BITS = M @ M.T + np.eye(6), data(6, 8, dtype=np.uint8)
SECTIONS = np.array([[0.25, 0.5, 0.25, 1, -0.5, 0.25]])

# What each module's functions are called with, and then those that need something else.
ARGUMENTS = {
    "numpy": (M,), "numpy.fft": (M.T,), "scipy.fft": (M,), "numpy.linalg": (SQUARE,), "scipy.linalg": (SQUARE,),
    "scipy.ndimage": (M,), "scipy.signal": (M,), "scipy.spatial.distance": (M,),
    "argpartition partition resample": (M, 2),
    "isin": (M, V),
    "percentile quantile nanpercentile nanquantile": (with_nan(M), 0.3),
    "packbits unpackbits": (BITS,),
    "polyfit": (V, V[::-1], 2),
    "solve solve_triangular tensorsolve": (SQUARE, V[:6]),
    "tensorinv": (SQUARE, 1),
    "circulant hankel toeplitz vander": (V,),
    "khatri_rao cdist": (M, M),
    "solve_banded": ((1, 1), SQUARE[:3], V[:6]),
    "solveh_banded": (np.array([[0, 1, 1], [4, 4, 4.0]]), V[:3]),
    "affine_transform": (M, KERNEL[:2, :2] / 8),
    "convolve correlate convolve2d correlate2d fftconvolve oaconvolve": (M, KERNEL),
    "convolve1d correlate1d": (M, V[:3]),
    "gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace rotate shift zoom": (M, 1.5),
    "black_tophat white_tophat grey_closing grey_dilation grey_erosion grey_opening morphological_gradient": (M, 3),
    "maximum_filter maximum_filter1d minimum_filter minimum_filter1d median_filter uniform_filter1d": (M, 3),
    "percentile_filter rank_filter": (M, 2, 3),
    "map_coordinates": (M, abs(M[:2])),
    "filtfilt lfilter": (V[:3], [1, 0.5], V),
    "savgol_filter": (V, 5, 2),
    "sosfilt sosfiltfilt": (SECTIONS.tolist(), V),
}  # fmt: skip
BY_NAME = {name: args for names, args in ARGUMENTS.items() for name in names.split()}

CASES = [
    *(
        case(routed(getattr(importlib.import_module(module), name)), *BY_NAME.get(name, BY_NAME[module]), strides=False)
        for module, names in HOSTED.items()
        for name in names
    ),
    case(lambda x: (np.sort(x * 2, axis=0) + 1, np.fft.rfft(-x), np.linalg.qr(x).R), np.asfortranarray(M)),
    case(lambda x, q: (np.percentile(x, q), np.quantile(x, [0.1, 0.5], axis=1)), M.astype(np.float32), 30.0),
    case(lambda x: (x.argsort(kind="stable"), x.argpartition(2), x[1:].sort(0)), M),
    case(lambda s, x: routed(scipy.signal.sosfilt)(s / s[0, 3], x), SECTIONS, V),
    case(lambda x: (np.median(x), np.median(x + 1j, 0), np.median(x > 0, 1, keepdims=True)), M),
    *(
        case(
            lambda x: (np.median(x, 0), np.median(x, -1, keepdims=True), np.median(x, (0, 1)), np.median(x, (2, 0))), x
        )
        for x in (data(5, 4, 3), with_nan(data(2, 3, 4)).T, data(3, 2, 4, 2, dtype=np.int8).transpose(1, 3, 0, 2))
    ),
    *(case(lambda x: np.median(x, 1), data(40, n, dtype=dtype)) for n, dtype in zip((1, 7, 16, 25, 26), "eBfdd")),
    raises(lambda x: np.linalg.inv(x * 0), SQUARE),
    unsupported(lambda x: np.quantile(x, 0.5, weights=x * x, method="inverted_cdf"), V),
    unsupported(lambda x: np.linalg.eig(x), SQUARE),
    unsupported(lambda x: np.median(x, overwrite_input=True), V),
    unsupported(lambda x: np.fft.fft(x, out=x), V + 0j),
    unsupported(lambda x: np.fft.fftn(x, axes=()), V),
    unsupported(lambda x: np.nanquantile(x, [0.5], axis=1), M.astype(np.float32)),
    unsupported(lambda x: routed(scipy.ndimage.laplace)(x, x), M),
    unsupported(lambda x: routed(scipy.linalg.inv)(x, True), SQUARE),
    *(
        case(lambda x: (scipy.special.erf(x), scipy.special.erfc(x), scipy.special.expit(x)), x, ulps=4)
        # SciPy's erfc(7.3) is 6 ulp from the exact value, since it rounds the square.
        for x in (special("b"), special("f"), np.where(special("d") == 7.3, 7.25, special("d")))
    ),
    *(
        case(lambda x: (scipy.special.entr(x), *(f(x[:, None], x) for f in _OF_TWO)), special(code), ulps=4)
        for code in "fd"
    ),
    case(lambda x, s: (scipy.special.gammaln(x) + 1, scipy.special.beta(s, x), scipy.special.erf(x * 1j)), V, 2.0),
    *(
        case(routed(function), x, axis, ulps=4)
        for function in (scipy.special.softmax, scipy.special.log_softmax, scipy.special.logsumexp)
        for x, axis in ((M / 8, 1), (KERNEL / 8, None), (np.array([[INF, 1], [-INF, -INF], [-INF, 2]]), -1))
    ),
]
