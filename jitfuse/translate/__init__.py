"""Translates a loop that tracing cannot follow, as it branches on its data, from its source to one native function."""
