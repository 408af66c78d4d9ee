"""Extents at which the compiler changes its way.

Vector widths, unrolled bodies, tiles and the thresholds on items or bytes are nearly all a power of two or three times
one, so these do not have to follow each constant. The rest are listed.
"""

_OTHER_THRESHOLDS = [25, 80, 400, 12_000, 20_000]
_EDGES = [*(factor << power for factor in (1, 3) for power in range(19)), *_OTHER_THRESHOLDS]


def around_edges(least, most):
    """Return each edge and its two neighbours, from `least` to `most`."""
    return sorted({edge + step for edge in _EDGES for step in (-1, 0, 1) if least <= edge + step <= most})
