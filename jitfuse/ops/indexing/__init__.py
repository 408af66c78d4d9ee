"""Functions that pick or place items by index or by mask."""
