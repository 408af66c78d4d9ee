"""Pure calls that NumPy or SciPy runs as a step of the plan, so that the code around them still fuses.

One that has a definition of its own comes here with the arguments that its definition refuses.
A function belongs here if the shapes and dtypes of its results follow from those of its data, and from its options.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from jitfuse.base.errors import Unsupported
from jitfuse.codegen import index as ix
from jitfuse.ops.core.array import Array, Raw, Weak, as_python
from jitfuse.ops.core.convert import asarray, is_number, leaves, static
from jitfuse.ops.core.numeric import host_step, is_inexact
from jitfuse.ops.core.registry import FINDERS

_TRANSFORMS = "fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2 irfft2 rfftn irfftn hfft ihfft"

# By module: the functions, and those of their parameters that are data. Any other argument is part of the plan.
_TABLE = {
    "numpy": (
        """argpartition argsort i0 isin lexsort median nanmedian nanpercentile nanquantile packbits
        partition percentile polyfit quantile sort sort_complex unpackbits unwrap vander""",
        "a element keys p q test_elements w weights x y",
    ),
    "numpy.fft": (f"{_TRANSFORMS} fftshift ifftshift", "a x"),
    "numpy.linalg": (
        "cond matrix_rank pinv qr svd tensorinv tensorsolve",
        "A a b x",
    ),
    "scipy.fft": (f"{_TRANSFORMS} dct dctn dst dstn idct idctn idst idstn", "x"),
    "scipy.linalg": (
        """cholesky circulant det eigh eigvalsh expm hankel inv khatri_rao lu lu_factor pinv pinvh polar qr solve
        solve_banded solve_triangular solveh_banded svd svdvals toeplitz""",
        "A a ab b c r",
    ),
    "scipy.ndimage": (
        """affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening black_tophat
        convolve convolve1d correlate correlate1d distance_transform_edt gaussian_filter gaussian_filter1d
        gaussian_gradient_magnitude gaussian_laplace grey_closing grey_dilation grey_erosion grey_opening laplace
        map_coordinates maximum_filter maximum_filter1d median_filter minimum_filter minimum_filter1d
        morphological_gradient percentile_filter prewitt rank_filter rotate shift sobel spline_filter uniform_filter
        uniform_filter1d white_tophat zoom""",
        "coordinates cval footprint input mask matrix offset shift sigma structure weights",
    ),
    "scipy.signal": (
        """convolve convolve2d correlate correlate2d detrend fftconvolve filtfilt hilbert lfilter medfilt medfilt2d
        oaconvolve resample savgol_filter sosfilt sosfiltfilt""",
        "a b data in1 in2 input sos volume x zi",
    ),
    "scipy.spatial.distance": ("cdist pdist", "X XA XB"),
}

# The names in each module, for the docs. So is any ufunc of another package, such as those of scipy.special.
HOSTED: dict[str, list[str]] = {module: sorted(names.split()) for module, (names, _) in _TABLE.items()}

# NumPy's C functions have had signatures only since 2.4.
_PARAMETERS: dict[Any, Callable[..., None]] = {
    np.lexsort: lambda keys, axis=-1: None,
    np.packbits: lambda a, /, axis=None, bitorder="big": None,
    np.unpackbits: lambda a, /, axis=None, count=None, bitorder="big": None,
}

# The parameters of which every one of these functions makes an array first.
_SAMPLES = frozenset({"a", "element", "input", "test_elements", "x", "y"})

_SIZES = ("kth", "n", "N")  # the options that may be symbolic

# Arguments that are written to, or that make a result's shape depend on the data.
_REFUSED = ("out", "overwrite", "distances", "indices", "subset_by_value", "full", "plan")


def _is_refused(name: str, value: Any) -> bool:
    if value is None or value is False or name in ("output_shape", "full_matrices"):
        return False
    if name == "output" and isinstance(value, type | np.dtype):
        return False
    return name.startswith(_REFUSED) or any(callable(item) for item in leaves(value))


def _dtype_depends_on_nan(name: str, a: Array, q: Raw) -> bool:
    is_narrow = is_inexact(a) and a.dtype != np.float64
    return is_narrow and not is_number(q) and (name.startswith("nan") or not asarray(q).ndim)


def _is_one_float(arguments: dict[str, Any]) -> bool:
    a, axis = asarray(arguments["a"]), arguments.get("axis")
    return is_inexact(a) and not asarray(arguments["q"]).ndim and (axis is None or np.size(static(axis)) == a.ndim)


def _hosted(function: Any, data: frozenset[str], /, *args: Raw, **kwargs: Raw) -> Any:
    name, signature = function.__name__, inspect.signature(_PARAMETERS.get(function, function))
    arguments = dict(signature.bind(*args, **kwargs).arguments)
    operands: dict[str, Array] = {}
    for key, value in arguments.items():
        if _is_refused(key, value) or signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
            raise Unsupported(f"{name} with {key}=")
        if key in data and any(type(item) in (Array, Weak) for item in leaves(value)):
            operands[key] = asarray(value)
        elif key in _SIZES and type(value) is ix.Expr:
            operands[key] = as_python(asarray(value))
    if "sos" in operands and not operands["sos"].is_contiguous():
        raise Unsupported(f"{name} with sections that are not in C order")
    if any(x.size == 0 for x in operands.values()):  # of which many warn
        raise Unsupported(f"{name} of an empty array")
    if "q" in arguments and _dtype_depends_on_nan(name, asarray(arguments["a"]), arguments["q"]):
        raise Unsupported(f"{name} with such a q, where a NaN in the data changes the result's dtype")
    if "q" in arguments and arguments.get("weights") is not None and _is_one_float(arguments):
        raise Unsupported(f"{name} with weights, where a NaN in the data changes the result's type")
    options = {key: None if key in operands else copy.deepcopy(static(value)) for key, value in arguments.items()}
    bound = inspect.BoundArguments(signature, options)
    first, named = bound.args, bound.kwargs
    positions = {key: at for at, key in enumerate(options) if at < len(first)}
    # SciPy changes nothing in `sos`, but refuses one that is read-only.
    converters: dict[str, Any] = {
        key: np.ndarray.item if is_number(arguments[key]) else np.copy if key == "sos" else None for key in operands
    }

    def arrange(*arrays: Any) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = list(first), named.copy()
        for (key, convert), array in zip(converters.items(), arrays):
            if type(array) is Array:  # to tell the shapes of the results
                value = arguments[key] if key in _SIZES else array
            else:
                value = convert(np.asarray(array)) if convert else array
            if key in positions:
                args[positions[key]] = value
            else:
                kwargs[key] = value
        return args, kwargs

    return host_step(name, function, list(operands.values()), arrange)


@functools.cache
def _definition(module: str, function: Any) -> Callable[..., Any]:
    return functools.partial(_hosted, function, frozenset(_TABLE[module][1].split()))


def sample_parameters(function: Any) -> list[int | str]:
    """Return the positions and names of the parameters in which a hosted function takes its samples, if it is one."""
    if not isinstance(definition := _find(function), functools.partial):
        return []
    _, data = definition.args
    names = enumerate(inspect.signature(_PARAMETERS.get(function, function)).parameters)
    return [place for at, name in names if name in data & _SAMPLES for place in (at, name)]


def _find(function: Any) -> Callable[..., Any] | None:
    """Return the definition of a hosted function, looking only in modules that the user has imported."""
    name = getattr(function, "__name__", None)
    for module, names in HOSTED.items():
        if name in names and getattr(sys.modules.get(module), name, None) is function:
            return _definition(module, function)
    return None


FINDERS.append(_find)
