"""Counting and grouping: totals at places that the data pick."""
