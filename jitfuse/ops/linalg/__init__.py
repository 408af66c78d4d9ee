"""What LAPACK and the Fourier transforms do, by way of NumPy's own inner loops."""
