"""NumPy's functions, defined over the graph's few primitives. Importing a family registers its definitions."""

from jitfuse.ops import (
    convert,
    creation,
    einsum,
    grids,
    indexing,
    joining,
    memory,
    metadata,
    operators,
    products,
    reductions,
    repetition,
    selecting,
    statistics,
    ufuncs,
    views,
)

__all__ = [
    "convert",
    "creation",
    "einsum",
    "grids",
    "indexing",
    "joining",
    "memory",
    "metadata",
    "operators",
    "products",
    "reductions",
    "repetition",
    "selecting",
    "statistics",
    "ufuncs",
    "views",
]
