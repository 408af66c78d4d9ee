"""Sorting, order statistics and sets."""
