"""The dtype of the parts of a complex number."""

import numpy as np


def real_dtype(dtype: np.dtype) -> np.dtype:
    """Return the dtype of an inexact dtype's real part.

    Where a long double has 64 bits, `np.finfo` describes float64 by long doubles if it was first asked about those.
    So its `dtype` is never used, and its numbers are converted.
    """
    return np.dtype(f"f{np.finfo(dtype).bits // 8}")
