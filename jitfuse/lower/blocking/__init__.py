"""Reorders the work of a loop's kernels, so that one part of the arrays goes through many iterations while in cache."""
