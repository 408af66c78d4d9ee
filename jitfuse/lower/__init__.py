"""Lowers groups to a plan: loop nests, library steps, and the memory that they share."""
