"""Estimates for reports what NumPy and SciPy take for the routines that are more than one pass over an array."""

from __future__ import annotations

import math
from collections.abc import Sequence

_CALL_NS, _FACTORISATION_CALL_NS = 2_000, 10_000  # the Python around one

# For a matrix of order n: the time for each of n**3 multiplications, and for each of its n**2 items.
_FACTORISATIONS = {
    **dict.fromkeys(["cholesky", "solveh_banded"], (0.005, 2.0)),
    **dict.fromkeys(["det", "slogdet", "lu", "lu_factor", "solve", "solve1", "tensorsolve"], (0.01, 4.0)),
    **dict.fromkeys(["inv", "qr", "tensorinv", "eigvalsh"], (0.04, 12.0)),
    **dict.fromkeys(["eigh", "pinvh", "cond", "matrix_rank", "svdvals", "lstsq"], (0.08, 35.0)),
    **dict.fromkeys(["svd", "pinv", "polar", "expm", "eigvals"], (0.22, 65.0)),
    "eig": (0.3, 160.0),
}

# For each item, and each doubling of the length.
_SORTS = {"sort": 0.25, "sort_complex": 4.0, "unique": 0.35, "argsort": 0.7, "isin": 1.5, "lexsort": 2.5}
_TRANSFORM_NS = 0.9

_ITEM_NS = {
    **dict.fromkeys(["fftshift", "ifftshift", "packbits", "unpackbits", "compress", "solve_triangular"], 1.0),
    **dict.fromkeys(["partition", "argpartition", "reduceat", "expand", "fill", "toeplitz", "circulant"], 3.0),
    **dict.fromkeys(["affine_transform", "map_coordinates", "rotate", "shift", "zoom"], 70.0),
    **dict.fromkeys(["median_filter", "percentile_filter", "rank_filter", "medfilt", "medfilt2d"], 90.0),
    **dict.fromkeys(["hilbert", "resample", "fftconvolve", "oaconvolve", "i0"], 25.0),
    **dict.fromkeys(["distance_transform_edt", "polyfit", "searchsorted"], 40.0),
}
_USUAL_ITEM_NS = 10.0


def is_factorisation(name: str) -> bool:
    return name in _FACTORISATIONS


def is_sort(name: str) -> bool:
    return name in _SORTS


def is_transform(name: str) -> bool:
    return name.endswith(("fft", "fft2", "fftn", "dct", "dctn", "dst", "dstn"))


def routine_ns(name: str, shape: Sequence[int], result_items: int = 0) -> float:
    """Return the time of one call of a function, given the shape of its largest operand."""
    items, length = math.prod(shape), shape[-1] if shape else 1
    if is_factorisation(name) and len(shape) > 1:
        cubic_ns, square_ns = _FACTORISATIONS[name]
        return _FACTORISATION_CALL_NS + items * (min(shape[-2:]) * cubic_ns + square_ns)
    if is_sort(name) or is_transform(name):
        length = items if name.endswith(("2", "n")) else length
        return _CALL_NS + items * math.log2(length + 1) * _SORTS.get(name, _TRANSFORM_NS)
    return _CALL_NS + max(items, result_items) * _ITEM_NS.get(name, _USUAL_ITEM_NS)
