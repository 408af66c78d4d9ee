"""NumPy's functions, defined over the graph's few primitives. Importing a family registers its definitions."""

from jitfuse.ops import convert

__all__ = ["convert"]
