"""Kernels that run several iterations of a loop on one part of its arrays before they go on to the next part."""
