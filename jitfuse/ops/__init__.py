"""NumPy's functions, defined over the graph's few primitives. Importing a family registers its definitions."""

from jitfuse.ops import draws, hosted
from jitfuse.ops.core import convert
from jitfuse.ops.dynamic import data_sizes, union_calls
from jitfuse.ops.elementwise import operators, pointwise, selecting, special, ufuncs
from jitfuse.ops.indexing import repetition, searching, subscripts
from jitfuse.ops.products import einsum, layers, matmul
from jitfuse.ops.reductions import calculus, folds, geometry, medians, statistics
from jitfuse.ops.scipy import box_filters, distances, linear_filters, signals
from jitfuse.ops.shapes import creation, grids, joining, memory, metadata, tables, views

__all__ = [
    "box_filters",
    "calculus",
    "convert",
    "creation",
    "data_sizes",
    "distances",
    "draws",
    "einsum",
    "folds",
    "geometry",
    "grids",
    "hosted",
    "joining",
    "layers",
    "linear_filters",
    "matmul",
    "medians",
    "memory",
    "metadata",
    "operators",
    "pointwise",
    "repetition",
    "searching",
    "selecting",
    "signals",
    "special",
    "statistics",
    "subscripts",
    "tables",
    "ufuncs",
    "union_calls",
    "views",
]
