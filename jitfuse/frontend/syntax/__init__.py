"""Reads, analyses and recompiles a function's source. Nothing here knows of tracers or graphs."""
