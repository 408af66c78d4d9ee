"""Compiles a loop by itself, when the call around it is not one plan."""
