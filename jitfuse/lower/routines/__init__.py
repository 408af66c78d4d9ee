"""The steps whose kernels are written out here or in the runtime, and not derived from a group of nodes."""
