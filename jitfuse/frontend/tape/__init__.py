"""Records the NumPy operations of a trace, and builds their graph."""
