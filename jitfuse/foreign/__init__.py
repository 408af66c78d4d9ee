"""Lets a function for the GPU use arrays of CuPy and PyTorch in place. `runtime/cuda/foreign/` does the work."""
