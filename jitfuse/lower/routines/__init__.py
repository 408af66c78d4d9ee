"""The steps whose kernels are written out here, and not derived from a group of nodes."""
