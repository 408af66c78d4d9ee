"""Kernels that make NumPy's own random numbers, from the stream of its PCG64."""
