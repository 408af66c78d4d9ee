"""Lowers a group with a product in it to a generated GEMM."""
