"""SciPy's filters and distances, defined over the primitives so that they fuse. SciPy itself is never imported."""
