"""Reads Python's own objects, bytecode and frames. Nothing here knows of tracers or graphs."""
