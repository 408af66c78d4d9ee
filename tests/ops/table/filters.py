import numpy as np
from ops.cases import case, data, raises
from ops.table.numeric_inputs import INF, routed, with_nan
from scipy import ndimage, signal
from scipy.spatial import distance

IMAGE, NARROW, LINE, KERNEL = data(5, 33) / 7, data(6, 3), data(40) / 7, data(3, 2)
PIXELS, VOLUME = data(7, 34, dtype=np.uint8), data(3, 4, 9, dtype=np.float32)
SPOILT = np.where(IMAGE > 1.1, INF, with_nan(IMAGE))
B, A = np.array([0.2, 0.3, 0.1]), np.array([1.1, -0.4, 0.3])
SECTIONS = [[0.2, 0.5, 0.3, 1, -0.6, 0.2], [1, 0.7, 0, 1, 0.1, 0.3]]
POINTS, OTHERS = data(9, 4), data(5, 4, dtype=np.int16)


def call(function, *args, ulps=0, check=case, **options):
    """Return a case in which the arrays are arguments, and the rest are constants."""
    arrays = [x for x in args if isinstance(x, np.ndarray)]

    def run(*given):
        rest = iter(given)
        return routed(function)(*(next(rest) if isinstance(x, np.ndarray) else x for x in args), **options)

    return case(run, *arrays, ulps=ulps) if check is case else check(run, *arrays)


CASES = [
    *(
        each
        for mode in ("reflect", "constant", "nearest", "mirror", "wrap")
        for each in (
            call(ndimage.gaussian_filter, PIXELS, (1.5, 0.6), mode=mode, cval=2.5),
            call(ndimage.convolve, SPOILT, KERNEL, mode=mode, origin=(1, 0)),
        )
    ),
    call(ndimage.gaussian_filter, VOLUME, 0.7, (2, 1), output=float, mode=("wrap", "mirror"), radius=2, axes=(2, 0)),
    call(ndimage.gaussian_filter1d, IMAGE.T, 1.0, 0, 3, truncate=2),
    call(ndimage.gaussian_laplace, IMAGE, 0.5, axes=1),
    call(ndimage.gaussian_gradient_magnitude, IMAGE, 0.5),
    call(ndimage.sobel, PIXELS, 0),
    call(ndimage.sobel, SPOILT, 1, mode="constant", cval=1.5),
    call(ndimage.prewitt, VOLUME),
    call(ndimage.laplace, PIXELS, output=np.int16),
    *(call(ndimage.correlate1d, IMAGE, np.array(w), origin=-1) for w in ([0.1, 0.7, 0.1], [0.3, 0, -0.3], B)),
    call(ndimage.convolve1d, LINE, [0.1, 0.2, 0.3, 0.4], mode="grid-wrap"),
    call(ndimage.correlate1d, NARROW, data(41), 0),
    call(ndimage.correlate, with_nan(data(8, 33)), np.maximum(data(7, 6), 0), mode="constant"),
    call(ndimage.correlate, SPOILT, [[0, 1e-17], [0.1, 0]]),
    call(ndimage.uniform_filter, SPOILT, (2, 5), origin=-1),
    call(ndimage.uniform_filter, PIXELS, 3, mode="constant"),
    call(ndimage.uniform_filter1d, LINE, 90, mode="mirror"),
    call(ndimage.maximum_filter, PIXELS, (3, 30), mode="constant", cval=20),
    call(ndimage.minimum_filter, IMAGE + 9, footprint=[[0, 1], [1, 1]], origin=(0, -1)),
    call(ndimage.minimum_filter1d, PIXELS > 9, 2, 0),
    call(ndimage.maximum_filter1d, data(9, dtype=np.int64) + 2**60, 3),
    call(ndimage.sobel, PIXELS, 1, data(34, 7, dtype=np.int16).T),
    case(lambda x: routed(ndimage.gaussian_filter)(x, 0.5, output=x), IMAGE),
    call(ndimage.sobel, IMAGE, 2, check=raises),
    call(ndimage.uniform_filter1d, LINE, 3, origin=2, check=raises),
    call(ndimage.correlate, IMAGE, KERNEL, mode=["wrap", "wrap"], check=raises),
    call(signal.convolve2d, data(5, 33), KERNEL, fillvalue=2),
    call(signal.convolve2d, PIXELS, PIXELS[:2, :4], "same", "symm"),
    call(signal.correlate2d, data(5, 33), data(6, 7), "same", "wrap"),
    call(signal.correlate2d, VOLUME[0], VOLUME[1, :2, :2], "valid"),
    call(signal.lfilter, B, A, SPOILT),
    call(signal.lfilter, [0.3], [1, -0.7], VOLUME, 1, data(3, 1, 9)),
    call(signal.lfilter, B.astype("f"), A[:2].astype("f"), VOLUME.T, 0),
    call(signal.lfilter, data(4), 2, data(40)),
    call(signal.lfilter, B, A * [0, 1, 1], LINE, check=raises),
    call(signal.sosfilt, SECTIONS, LINE),
    call(signal.sosfilt, SECTIONS, VOLUME, 1, data(2, 3, 2, 9)),
    call(signal.sosfilt, 2 * np.array(SECTIONS), LINE, check=raises),
    *(call(distance.cdist, POINTS, OTHERS, metric) for metric in ("euclidean", "braycurtis", "hamming", "cosine")),
    call(distance.cdist, POINTS, OTHERS, "minkowski", p=3, ulps=4),
    call(distance.cdist, POINTS, data(128, 4), "sqeuclidean"),
    call(distance.pdist, with_nan(POINTS), "chebyshev"),
    call(distance.pdist, np.maximum(POINTS, 0), "canberra", ulps=2),
    call(distance.pdist, data(4, 40).T.copy().T, "cityblock"),
    call(distance.cdist, POINTS, NARROW, check=raises),
]
