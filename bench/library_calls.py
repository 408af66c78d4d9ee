"""Calls of public functions of twelve libraries, which `libraries.py` times. Each takes NumPy a millisecond or more.

A builder takes a random generator, and returns its library's calls by name, each as a function and its arguments.
The first six libraries were used to find what did not compile. The other six were chosen afterwards, as a test.
"""

import functools

import numpy as np

FIRST, SECOND = {}, {}


def library(group, name):
    return functools.partial(group.setdefault, name)


@library(FIRST, "colour-science")
def colour_science(rng):
    import colour

    rgb, lab = rng.random((100_000, 3)), rng.uniform(1, 80, (2, 50_000, 3))
    return {
        "XYZ_to_Lab": (colour.XYZ_to_Lab, rgb),
        "sRGB_to_XYZ": (colour.sRGB_to_XYZ, rgb),
        "RGB_to_HSV": (colour.RGB_to_HSV, rgb),
        "delta_E_CIE2000": (colour.difference.delta_E_CIE2000, lab[0], lab[1]),
        "XYZ_to_CIECAM02": (
            colour.XYZ_to_CIECAM02,
            20 + 10 * rgb[:30_000],
            np.array([95.05, 100, 108.88]),
            318.31,
            20.0,
        ),
    }


@library(FIRST, "scikit-image")
def scikit_image(rng):
    from skimage import color, exposure, metrics

    image, other = rng.random((2, 400, 400, 3))
    return {
        "rgb2lab": (color.rgb2lab, image),
        "rgb2hsv": (color.rgb2hsv, image),
        "deltaE_ciede2000": (color.deltaE_ciede2000, 80 * image, 80 * other),
        "adjust_sigmoid": (exposure.adjust_sigmoid, image),
        "peak_signal_noise_ratio": (metrics.peak_signal_noise_ratio, *rng.random((2, 1000, 1000, 3))),
    }


@library(FIRST, "statsmodels")
def statsmodels(rng):
    from statsmodels.stats import proportion, stattools
    from statsmodels.tools import eval_measures
    from statsmodels.tsa.stattools import levinson_durbin

    x, y = rng.random((2, 1_000_000))
    return {
        "durbin_watson": (stattools.durbin_watson, x),
        "jarque_bera": (stattools.jarque_bera, x),
        "rmspe": (eval_measures.rmspe, x, y),
        "proportion_effectsize": (proportion.proportion_effectsize, x, y),
        "levinson_durbin": (levinson_durbin, 0.9 ** np.arange(101), 100, True),
    }


@library(FIRST, "scipy")
def scipy(rng):
    from scipy import integrate, signal, stats
    from scipy.spatial import distance

    x, y = rng.random((2, 500_000))
    return {
        "zscore": (stats.zscore, x),
        "skew": (stats.skew, x),
        "jensenshannon": (distance.jensenshannon, x, y),
        "simpson": (integrate.simpson, y, np.cumsum(x)),
        "chirp": (signal.chirp, x, 6.0, 1.0, 100.0),
    }


@library(FIRST, "astropy")
def astropy(rng):
    from astropy import coordinates, stats
    from astropy.modeling.models import Gaussian2D

    a, b, c, d = rng.random((4, 200_000))
    return {
        "angular_separation": (coordinates.angular_separation, a, b, c, d),
        "circmean": (stats.circmean, a),
        "circcorrcoef": (stats.circcorrcoef, a, b),
        "biweight_location": (stats.biweight_location, a),
        "Gaussian2D.evaluate": (Gaussian2D.evaluate, *rng.random((2, 600_000)), 2.0, 0.5, 0.4, 0.2, 0.3, 0.7),
    }


@library(FIRST, "pymoo")
def pymoo(rng):
    from pymoo.decomposition.tchebicheff import Tchebicheff
    from pymoo.problems import get_problem
    from pymoo.util.misc import vectorized_cdist
    from pymoo.util.normalization import normalize

    x = rng.random((20_000, 10))
    return {
        "Ackley.evaluate": (get_problem("ackley", n_var=10).evaluate, x),
        "DTLZ1.evaluate": (get_problem("dtlz1", n_var=10).evaluate, x),
        "Tchebicheff.do": (Tchebicheff().do, x[:2000], rng.random((20, 10))),
        "vectorized_cdist": (vectorized_cdist, x[:300], x[300:500]),
        "normalize": (normalize, rng.random((100_000, 10)), np.zeros(10), np.full(10, 2.0)),
    }


@library(SECOND, "scikit-learn")
def scikit_learn(rng):
    from sklearn import metrics, preprocessing
    from sklearn.utils import extmath

    truth, guess = rng.random((2, 1_000_000))
    return {
        "mean_absolute_percentage_error": (metrics.mean_absolute_percentage_error, truth + 1, guess + 1),
        "r2_score": (metrics.r2_score, truth, guess),
        "mean_poisson_deviance": (metrics.mean_poisson_deviance, truth, guess + 0.1),
        "softmax": (extmath.softmax, truth.reshape(-1, 50)),
        "scale": (preprocessing.scale, truth.reshape(-1, 20)),
    }


@library(SECOND, "trimesh")
def trimesh(rng):
    from trimesh import transformations, triangles, util

    corners, points = rng.random((50_000, 3, 3)), rng.random((200_000, 3))
    return {
        "triangles.area": (triangles.area, corners),
        "triangles.angles": (triangles.angles, corners),
        "triangles.closest_point": (triangles.closest_point, corners, points[:50_000]),
        "transform_points": (transformations.transform_points, points, transformations.euler_matrix(0.1, 0.2, 0.3)),
        "unitize": (util.unitize, points),
    }


@library(SECOND, "librosa")
def librosa(rng):
    import librosa

    sound, spectrum = rng.uniform(-1, 1, 500_000), rng.random((1025, 400))
    return {
        "amplitude_to_db": (librosa.amplitude_to_db, spectrum),
        "hz_to_mel": (librosa.hz_to_mel, 4000 * abs(sound)),
        "mu_compress": (librosa.mu_compress, sound),
        "A_weighting": (librosa.A_weighting, 20 + 4000 * abs(sound)),
        "spectral_flatness": (functools.partial(librosa.feature.spectral_flatness, S=spectrum),),
    }


@library(SECOND, "pyroomacoustics")
def pyroomacoustics(rng):
    import pyroomacoustics as pra

    a, b, c, d = rng.random((4, 200_000))
    return {
        "great_circ_dist": (pra.doa.great_circ_dist, 1.0, a, b, c, d),
        "spher2cart": (pra.doa.spher2cart, a, b),
        "blackman_harris": (pra.windows.blackman_harris, 100_000),
        "dB": (pra.dB, rng.random(1_500_000)),
        "fractional_delay_filter_bank": (pra.fractional_delay_filter_bank, 10 * a[:2000]),
    }


@library(SECOND, "skyfield")
def skyfield(rng):
    from skyfield import earthlib, functions, nutationlib, precessionlib, timelib

    days = 2451545.0 + 1e4 * rng.random(100_000)
    return {
        "iau2000b": (nutationlib.iau2000b, days[:2000]),
        "compute_precession": (precessionlib.compute_precession, days[:30_000]),
        "tdb_minus_tt": (timelib.tdb_minus_tt, days),
        "to_spherical": (functions.to_spherical, rng.random((3, 100_000))),
        "refraction": (earthlib.refraction, 80 * rng.random(300_000), 10.0, 1010.0),
    }


@library(SECOND, "numpy-financial")
def numpy_financial(rng):
    import numpy_financial as npf

    rate, periods, value = (
        rng.uniform(0.001, 0.02, 200_000),
        rng.integers(12, 360, 200_000),
        rng.uniform(1e3, 1e5, 200_000),
    )
    payment = npf.pmt(rate, periods, value)
    return {
        "fv": (npf.fv, rate, periods, -100.0, -value),
        "pmt": (npf.pmt, rate, periods, value),
        "nper": (npf.nper, rate, payment, value),
        "ipmt": (npf.ipmt, rate, 5, periods, value),
        "rate": (npf.rate, periods[:20_000], payment[:20_000], value[:20_000], 0.0),
    }
