"""Which of NumPy's callables have no effect and read no state. One that is not named here is not trusted."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitfuse.ops.core.registry import Member

_FUNCTIONS = """
    all allclose amax amin angle any append arange argmax argmin argpartition argsort argwhere around array array_equal
    array_equiv array_split asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray astype atleast_1d
    atleast_2d atleast_3d average bartlett bincount blackman block broadcast_arrays broadcast_shapes broadcast_to
    can_cast choose clip column_stack common_type compress concatenate convolve copy corrcoef correlate count_nonzero
    cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag diag_indices diag_indices_from diagflat diagonal
    diff digitize dot dsplit dstack dtype ediff1d einsum expand_dims extract eye finfo fix flatnonzero flip fliplr
    flipud full full_like geomspace gradient hamming hanning histogram histogram2d histogram_bin_edges histogramdd
    hsplit hstack i0 identity iinfo imag indices inner insert interp intersect1d isclose iscomplex iscomplexobj isdtype
    isfortran isin isneginf isposinf isreal isrealobj isscalar issubdtype ix_ kaiser kron lexsort linspace logspace
    matrix_transpose max mean median meshgrid min min_scalar_type moveaxis nan_to_num nanargmax nanargmin nancumprod
    nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar ndim nonzero ones
    ones_like outer packbits pad partition percentile poly polyadd polyder polydiv polyfit polyint polymul polysub
    polyval prod promote_types ptp quantile ravel ravel_multi_index real real_if_close repeat reshape resize result_type
    roll rollaxis roots rot90 round searchsorted select setdiff1d setxor1d shape sinc size sort sort_complex split
    squeeze stack std sum swapaxes take take_along_axis tensordot tile trace transpose trapezoid tri tril tril_indices
    tril_indices_from trim_zeros triu triu_indices triu_indices_from union1d unique unique_all unique_counts
    unique_inverse unique_values unpackbits unravel_index unstack unwrap vander var vdot vsplit vstack where zeros
    zeros_like
"""

_UFUNCS = {value for value in vars(np).values() if isinstance(value, np.ufunc)}
_PURE = frozenset({
    *_UFUNCS,
    *(getattr(np, name) for name in _FUNCTIONS.split() if hasattr(np, name)),
    *(getattr(module, name) for module in (np.linalg, np.fft, np.emath) for name in module.__all__ if name != "test"),
    *(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]),
    *(Member(ufunc, name) for ufunc in _UFUNCS for name in ("reduce", "accumulate", "reduceat", "outer")),
    *(Member(grid, "__getitem__") for grid in (np.mgrid, np.ogrid, np.s_, np.index_exp)),
    np.lib.stride_tricks.sliding_window_view,
} - {np.linalg.LinAlgError})  # fmt: skip


def is_pure(function: Any) -> bool:
    """Return whether a call depends only on its arguments, and changes none but one that it is told to.

    The caller rules out being told to (`out=`, `copy=False`, `overwrite_input=`), and callables as arguments.
    """
    try:
        return function in _PURE
    except TypeError:  # not hashable
        return False
