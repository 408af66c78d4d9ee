"""Moves a plan's array work to a GPU: groups become kernels, and their loops become grids of threads."""
