"""Ufuncs, operators and other functions that work item by item."""
